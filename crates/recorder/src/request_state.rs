//! Builds one request's record from its events. The caller supplies the times.
//!
//! A time is `None` if it is not on the run's clock. An event that cannot be true is an error that
//! says what the request had, and whatever depended on it is left out.

use tokentime_record::{CountSource, Detail, Failure, Request, RunTime, Status, TextHash};

use crate::{Outcome, Tokens};

pub(crate) type Checked = Result<(), &'static str>;

const OFF_THE_CLOCK: &str = "a time from another clock, or from before the recorder was made";
/// No draft is longer, and a histogram must not grow without bound.
const MAX_DRAFT_TOKENS: u32 = 4096;
/// No engine makes a token faster than this. Tokens that seem faster were made earlier.
const QUICKEST_TOKEN_NS: u64 = 200_000;

#[derive(Default)]
pub(crate) struct RequestState {
    request: Request,
    scheduled: Option<RunTime>,
    last_token: Option<RunTime>,
    /// One token's time could not be believed, so none is kept.
    is_untimed: bool,
    /// The steps after the first event; `None` once one came without its count.
    steps: Option<u32>,
    events: Vec<u32>,
    is_estimated: bool,
    /// Held until the writer has scanned it.
    reply: Option<String>,
    pub(crate) has_ended: bool,
    pub(crate) is_flagged: bool,
}

impl RequestState {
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
        let checked = if sent.is_some() { Ok(()) } else { Err(OFF_THE_CLOCK) };
        (Self { request, steps: Some(0), ..Self::default() }, checked)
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
                self.scheduled = Some(at);
                self.request.end = self.request.end.max(at);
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
        let valid_time = match at {
            None => Err(OFF_THE_CLOCK),
            Some(_) if at < self.request.sent => Err("a token before its submission"),
            Some(_) if at < self.last_token => Err("a token that was earlier than the one before"),
            Some(at) => Ok(at),
        };
        self.is_untimed |= valid_time.is_err();
        let at = valid_time?;
        match self.last_token.replace(at) {
            Some(last) => self.request.gaps.push(at.past(last).get()),
            None => self.request.first_token = Some(at),
        }
        self.request.end = self.request.end.max(at);
        if self.scheduled.is_some_and(|scheduled| scheduled > at) {
            self.scheduled = None;
            return Err("its scheduling after its first token");
        }
        Ok(())
    }

    fn add_drafts(&mut self, (drafted, accepted): (u32, u32), is_one_step: bool) -> Checked {
        check_drafts((drafted, accepted))?;
        let Request { server, acceptance_histogram: histogram, .. } = &mut self.request;
        let had_all_steps = histogram.is_some() || server.drafted_tokens.unwrap_or(0) == 0;
        let add = |total: Option<u32>, more| Some(total.unwrap_or(0).saturating_add(more));
        server.drafted_tokens = add(server.drafted_tokens, drafted);
        server.accepted_tokens = add(server.accepted_tokens, accepted);
        if !(is_one_step && had_all_steps && drafted <= MAX_DRAFT_TOKENS) {
            *histogram = None;
        } else if drafted > 0 {
            let steps = histogram.get_or_insert_default();
            steps.resize(steps.len().max(drafted as usize + 1), 0);
            steps[accepted as usize] += 1;
        }
        Ok(())
    }

    pub(crate) fn apply_outcome(&mut self, outcome: Outcome, save_text: bool) -> Checked {
        self.check_open()?;
        let request = &mut self.request;
        request.finish_reason = outcome.reason.map(String::from);
        // An engine that was told not to detokenize gives an empty text.
        self.reply = outcome.reply.filter(|text| !text.is_empty()).map(String::from);
        request.reply_hash = outcome.reply.map(TextHash::of);
        request.reply = outcome.reply.filter(|_| save_text).map(String::from);
        request.input_tokens = outcome.input_tokens.or(request.input_tokens);
        request.output_tokens = outcome.output_tokens;
        request.server.cached_tokens = outcome.cached_tokens;
        if let Some((drafted, accepted)) = outcome.drafts {
            check_drafts((drafted, accepted))?;
            request.server.drafted_tokens = Some(drafted);
            request.server.accepted_tokens = Some(accepted);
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
        self.has_ended = true;
        self.request.status = status;
        self.request.error = error;
        let valid_time = match at {
            None => Err(OFF_THE_CLOCK),
            Some(at) if at < self.request.end => Err("its end before another of its events"),
            Some(at) => Ok(at),
        };
        // With neither an end nor a last token, its latency is unknown. Dropping `sent` says so.
        let has_last_token = !self.is_untimed && self.last_token.is_some();
        if valid_time.is_err() && !has_last_token {
            self.request.sent = None;
        }
        self.request.end = valid_time?;
        Ok(())
    }

    fn check_open(&self) -> Checked {
        if self.has_ended { Err("an event after its end") } else { Ok(()) }
    }

    /// Ends it, and takes its record out.
    pub(crate) fn take(&mut self) -> Request {
        self.has_ended = true;
        if self.is_untimed {
            self.request.first_token = None;
            self.request.gaps = Vec::new();
        }
        self.count_tokens();
        if let Some(text) = self.reply.take() {
            self.request.read_reply(&text, &text, str::to_owned);
        }
        let mut request = std::mem::take(&mut self.request);
        request.streamed = request.first_token.is_some();
        request.first_answer = request.first_token;
        let between = |from: Option<RunTime>, to: Option<RunTime>| to?.since(from?);
        request.server.queue = between(request.sent, self.scheduled);
        request.server.prefill = between(self.scheduled, request.first_token);
        let histogram = request.acceptance_histogram.iter().flatten().copied();
        request.server.draft_steps = histogram.reduce(u32::saturating_add);
        request
    }

    fn count_tokens(&mut self) {
        let events = std::mem::take(&mut self.events);
        let request = &mut self.request;
        let reported = request.output_tokens;
        let seen = events.iter().copied().reduce(u32::saturating_add);
        let source = if self.is_estimated { CountSource::Estimated } else { CountSource::Server };
        request.output_tokens = reported.or(seen);
        request.output_source = request.output_tokens.map(|_| source);
        request.input_source = request.input_tokens.map(|_| CountSource::Server);
        let (Some(first), Some(seen)) = (request.first_token, seen) else { return };
        let unseen = u64::from(reported.unwrap_or(0).saturating_sub(seen));
        if reported.is_none_or(|reported| reported == seen) {
            request.server.decode_steps = self.steps;
        } else if events.len() == 1
            && unseen > 0
            && request.end.past(first).get() > unseen * QUICKEST_TOKEN_NS
        {
            // Only the first token was reported, and the rest were made between it and the end.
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
