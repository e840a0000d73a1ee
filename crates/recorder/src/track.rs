//! Builds one request's record from its events. It is handed the times.
//!
//! A time is `None` if it is not on the run's clock. An event that cannot be true is an error that
//! says what the request had, and whatever depended on it is left out.

use tokentime_record::{CountSource, Detail, Failure, Request, RunTime, Status, TextHash};

use crate::{Outcome, Tokens};

pub(crate) type Checked = Result<(), &'static str>;

const OFF_THE_CLOCK: &str = "a time from another clock, or from before the recorder was made";
/// No draft is longer, and a histogram must not grow without bound.
const MAX_DRAFT: u32 = 4096;
/// Tokens that come quicker than this were made before, and only handed over.
const QUICKEST_TOKEN_NS: u64 = 200_000;

#[derive(Default)]
pub(crate) struct Track {
    request: Request,
    scheduled: Option<RunTime>,
    last_token: Option<RunTime>,
    /// One token's time could not be believed, so none is kept.
    is_untimed: bool,
    /// The steps after the first event; `None` once one came without its count.
    steps: Option<u32>,
    events: Vec<u32>,
    is_estimated: bool,
    pub(crate) has_ended: bool,
    pub(crate) is_flagged: bool,
}

impl Track {
    /// `plan` has no due time unless a schedule gave it one.
    pub(crate) fn new(plan: Request, is_scheduled: bool, sent: Option<RunTime>) -> (Self, Checked) {
        let due =
            sent.map_or(plan.due, |sent| if is_scheduled { plan.due.min(sent) } else { sent });
        let request = Request {
            status: Status::Unfinished,
            due,
            sent,
            end: due.max(sent.unwrap_or(due)),
            ..plan
        };
        (Self { request, steps: Some(0), ..Self::default() }, sent.map(drop).ok_or(OFF_THE_CLOCK))
    }

    pub(crate) fn estimated(&mut self) {
        self.is_estimated = true;
    }

    /// A request that is put back in the queue keeps its first time.
    pub(crate) fn scheduled(&mut self, at: Option<RunTime>) -> Checked {
        self.check_open()?;
        match at.ok_or(OFF_THE_CLOCK)? {
            _ if self.scheduled.is_some() => Ok(()),
            at if Some(at) < self.request.sent => Err("its scheduling before its submission"),
            at if self.request.first_token.is_some_and(|first| first < at) => {
                Err("its scheduling after its first token")
            }
            at => {
                (self.scheduled, self.request.end) = (Some(at), self.request.end.max(at));
                Ok(())
            }
        }
    }

    pub(crate) fn tokens(&mut self, tokens: Tokens, at: Option<RunTime>) -> Checked {
        if tokens.count == 0 {
            return Ok(());
        }
        self.check_open()?;
        let steps = tokens.steps.or(tokens.drafts.map(|_| 1));
        if !self.events.is_empty() {
            self.steps = self.steps.zip(steps).map(|(before, now)| before.saturating_add(now));
        }
        self.events.push(tokens.count);
        let drafted =
            tokens.drafts.map_or(Ok(()), |drafts| self.add_drafts(drafts, steps == Some(1)));
        self.time_token(at).and(drafted)
    }

    fn time_token(&mut self, at: Option<RunTime>) -> Checked {
        let believed = match at {
            None => Err(OFF_THE_CLOCK),
            Some(_) if at < self.request.sent => Err("a token before its submission"),
            Some(_) if at < self.last_token => Err("a token that was earlier than the one before"),
            Some(at) => Ok(at),
        };
        let at = believed.inspect_err(|_| self.is_untimed = true)?;
        match self.last_token.replace(at) {
            Some(last) => self.request.gaps.push(at.past(last).get()),
            None => self.request.first_token = Some(at),
        }
        self.request.end = self.request.end.max(at);
        let too_late = self.scheduled.take_if(|scheduled| *scheduled > at);
        too_late.map_or(Ok(()), |_| Err("its scheduling after its first token"))
    }

    fn add_drafts(&mut self, (drafted, accepted): (u32, u32), is_one_step: bool) -> Checked {
        check_drafts((drafted, accepted))?;
        let Request { server, acceptance_histogram: histogram, .. } = &mut self.request;
        let had_all_steps = histogram.is_some() || server.drafted_tokens.unwrap_or(0) == 0;
        for (total, more) in
            [(&mut server.drafted_tokens, drafted), (&mut server.accepted_tokens, accepted)]
        {
            *total = Some(total.unwrap_or(0).saturating_add(more));
        }
        if !(is_one_step && had_all_steps && drafted <= MAX_DRAFT) {
            *histogram = None;
        } else if drafted > 0 {
            let steps = histogram.get_or_insert_default();
            steps.resize(steps.len().max(drafted as usize + 1), 0);
            steps[accepted as usize] += 1;
        }
        Ok(())
    }

    pub(crate) fn learn(&mut self, outcome: Outcome, save_text: bool) -> Checked {
        self.check_open()?;
        let request = &mut self.request;
        request.finish_reason = outcome.reason.map(String::from);
        request.reply_hash = outcome.reply.map(TextHash::of);
        request.reply = outcome.reply.filter(|_| save_text).map(String::from);
        request.input_tokens = outcome.input_tokens.or(request.input_tokens);
        (request.output_tokens, request.server.cached_tokens) =
            (outcome.output_tokens, outcome.cached_tokens);
        if let Some((drafted, accepted)) = outcome.drafts {
            check_drafts((drafted, accepted))?;
            (request.server.drafted_tokens, request.server.accepted_tokens) =
                (Some(drafted), Some(accepted));
        }
        if let Some(steps) = outcome.histogram {
            request.acceptance_histogram = Some(steps.into());
        }
        Ok(())
    }

    pub(crate) fn end(
        &mut self,
        status: Status,
        error: Option<Failure>,
        at: Option<RunTime>,
    ) -> Checked {
        self.check_open()?;
        (self.has_ended, self.request.status, self.request.error) = (true, status, error);
        let believed = match at {
            None => Err(OFF_THE_CLOCK),
            Some(at) if at < self.request.end => Err("its end before another of its events"),
            Some(at) => Ok(at),
        };
        // With no token to end on, nothing then tells how long it took.
        let is_lost = self.is_untimed || self.last_token.is_none();
        self.request.end = believed.inspect_err(|_| _ = self.request.sent.take_if(|_| is_lost))?;
        Ok(())
    }

    fn check_open(&self) -> Checked {
        if self.has_ended { Err("an event after its end") } else { Ok(()) }
    }

    /// Ends it, and takes its record out.
    pub(crate) fn take(&mut self) -> Request {
        self.has_ended = true;
        if self.is_untimed {
            (self.request.first_token, self.request.gaps) = (None, Vec::new());
        }
        self.count_tokens();
        let mut request = std::mem::take(&mut self.request);
        (request.streamed, request.first_answer) =
            (request.first_token.is_some(), request.first_token);
        let between = |from: Option<RunTime>, to: Option<RunTime>| to?.since(from?);
        request.server.queue = between(request.sent, self.scheduled);
        request.server.prefill = between(self.scheduled, request.first_token);
        let histogram = request.acceptance_histogram.iter().flatten().copied();
        request.server.draft_steps = histogram.reduce(u32::saturating_add);
        request
    }

    fn count_tokens(&mut self) {
        let (request, events) = (&mut self.request, std::mem::take(&mut self.events));
        let (told, seen) =
            (request.output_tokens, events.iter().copied().reduce(u32::saturating_add));
        let source = if self.is_estimated { CountSource::Estimated } else { CountSource::Server };
        request.output_tokens = told.or(seen);
        request.output_source = request.output_tokens.map(|_| source);
        request.input_source = request.input_tokens.map(|_| CountSource::Server);
        let (Some(first), Some(seen)) = (request.first_token, seen) else { return };
        let unseen = u64::from(told.unwrap_or(0).saturating_sub(seen));
        if told.is_none_or(|told| told == seen) {
            request.server.decode_steps = self.steps;
        } else if events.len() == 1
            && unseen > 0
            && request.end.past(first).get() > unseen * QUICKEST_TOKEN_NS
        {
            // Only the first token was told of, and the rest were made between it and the end.
            request.detail = Detail::Ends;
        } else {
            // The events did not each hold the number of tokens that they said.
            return;
        }
        request.event_tokens = Some(events).filter(|counts| counts.iter().any(|&count| count != 1));
    }
}

fn check_drafts((drafted, accepted): (u32, u32)) -> Checked {
    if accepted > drafted { Err("more tokens accepted than were drafted") } else { Ok(()) }
}
