//! One request's figures, without its token events. Nothing changes a row once the run is read.

use std::sync::Arc;

use tokentime_record::{
    CountSource, Facts, Failure, Finish, Nanos, Origin, Request, RunTime, Stage, Status, TextHash,
    ToolCalls,
};

use crate::Text;
use crate::distribution::ratio;
use crate::drafts::StepCounts;
use crate::gaps::GapStats;

/// A server's clock and ours may differ by this much, and this factor, before a figure is impossible.
const CLOCK_TOLERANCE: Nanos = Nanos::from_millis(5);
const CLOCK_FACTOR: f64 = 1.02;

#[derive(Clone, Debug)]
pub struct Row {
    pub index: u64,
    pub wave: Option<u32>,
    pub target: Option<u16>,
    pub class: Option<u8>,
    pub conversation: Option<u32>,
    pub turn: Option<u16>,
    pub session_turns: Option<u16>,
    pub subagent: Option<u16>,
    pub shared_tokens: Option<u32>,
    pub status: Status,
    pub error: Option<Arc<Failure>>,
    /// Its times are on the run's clock. In some imported files, each request has its own zero.
    pub has_start: bool,
    /// `due` is known, and is not just a copy of `sent`.
    pub has_due: bool,
    pub due: RunTime,
    pub connect: Option<Nanos>,
    pub sent: Option<RunTime>,
    pub first_token: Option<RunTime>,
    pub first_answer: Option<RunTime>,
    /// The last token of a streamed success; otherwise when the request ended.
    pub done: RunTime,
    pub last_token: Option<RunTime>,
    pub events: u32,
    /// False if only its first and last token were timed.
    pub has_events: bool,
    /// The tokens that were streamed after the first event: the divisor of TPOT.
    pub later_tokens: u32,
    pub gap_stats: GapStats,
    /// How many of its gaps exceed the run's p99. Unknown in a very large run.
    pub long_gaps: Option<u16>,
    pub step_counts: StepCounts,
    pub asked_input_tokens: Option<u32>,
    pub asked_output_tokens: Option<u32>,
    pub input_tokens: Option<u32>,
    /// As the server counted them, with any that it never sent.
    pub output_tokens: Option<u32>,
    pub hidden_tokens: Option<u32>,
    /// The model reasoned before its first token event, and that was not sent.
    pub hides_reasoning: bool,
    /// It ended while its reasoning was still hidden, so a reader saw nothing.
    pub is_unanswered: bool,
    pub finish: Option<Finish>,
    pub tool_calls: Option<ToolCalls>,
    pub is_valid_json: Option<bool>,
    pub cached_tokens: Option<u32>,
    pub is_estimated: bool,
    /// As the server reported them.
    pub queue: Option<Nanos>,
    pub prefill: Option<Nanos>,
    /// Until a prefill server had read its prompt, where that is another server than the one that replied.
    pub prefill_pool_ms: Option<f32>,
    /// Shared with the rows that have the same.
    pub facts: Option<Arc<Facts>>,
    /// No earlier request had its schema or grammar.
    pub has_new_schema: bool,
    /// The server gave times that cannot be true; they are left out.
    pub has_impossible_server_times: bool,
    /// `None` without SLOs, or if what they limit was not measured.
    pub meets_slos: Option<bool>,
    pub prompt_hash: Option<TextHash>,
    pub reply_hash: Option<TextHash>,
    /// It is among a closed loop's first requests, which are all sent together.
    pub is_in_opening: bool,
    /// Absent if its reply was not scanned.
    pub text: Option<Text>,
    /// These two are of a question. It is load like any other request, but has no part in the latencies.
    pub stage: Option<Stage>,
    pub is_right: Option<bool>,
}

impl Row {
    pub fn new(
        request: &Request,
        error: Option<Arc<Failure>>,
        pace: Nanos,
        origin: Option<&Origin>,
    ) -> Self {
        let last_token = request.last_token();
        let first_event = request.event_tokens.as_ref().and_then(|counts| counts.first().copied());
        // A prompt that was never answered may never have been read.
        let was_read = request.status == Status::Ok || request.first_token.is_some();
        let sources = [request.input_source.filter(|_| was_read), request.output_source];
        let mut row = Self {
            index: request.index,
            wave: request.wave.map(|wave| wave as u32),
            target: request.target,
            class: request.class,
            conversation: request.conversation.map(|number| number as u32),
            turn: request.turn,
            session_turns: request.session_turns,
            subagent: request.subagent,
            shared_tokens: request.shared_tokens,
            status: request.status,
            error,
            has_start: origin.is_none_or(|origin| origin.has_starts),
            has_due: origin.is_none_or(|origin| origin.has_due),
            due: request.due,
            connect: request.connect,
            sent: request.sent,
            first_token: request.first_token,
            first_answer: request.first_answer,
            done: last_token.filter(|_| request.status == Status::Ok).unwrap_or(request.end),
            last_token,
            events: request.event_count() as u32,
            has_events: request.detail.is_whole(),
            later_tokens: request
                .streamed_tokens()
                .unwrap_or(0)
                .saturating_sub(first_event.unwrap_or(1)),
            gap_stats: GapStats::of(request, last_token, pace),
            long_gaps: None,
            step_counts: StepCounts::of(request, last_token),
            asked_input_tokens: request.asked_input_tokens,
            asked_output_tokens: request.asked_output_tokens,
            input_tokens: request.input_tokens.filter(|_| was_read),
            output_tokens: request.output_tokens,
            hidden_tokens: request.hidden_tokens,
            hides_reasoning: request.hides_reasoning,
            is_unanswered: request.hides_reasoning
                && request.first_answer.is_none()
                && (request.streamed || request.streamed_tokens() == Some(0)),
            finish: request.finish(),
            tool_calls: request.tool_calls,
            is_valid_json: request.is_valid_json,
            cached_tokens: request.server.cached_tokens,
            is_estimated: sources.contains(&Some(CountSource::Estimated)),
            queue: None,
            prefill: None,
            prefill_pool_ms: request.server.prefill_pool.map(|span| span.millis() as f32),
            facts: None,
            has_new_schema: false,
            has_impossible_server_times: request.server.has_negative,
            meets_slos: None,
            prompt_hash: request.prompt_hash,
            reply_hash: request.reply_hash,
            is_in_opening: false,
            text: None,
            stage: request.question.as_ref().map(|question| question.stage),
            is_right: request.question.as_ref().and_then(|question| question.is_right),
        };
        if !row.set_server_times(request.server.queue, request.server.prefill) {
            row.has_impossible_server_times = true;
        }
        row
    }

    /// Takes the server's queue and prefill time. Returns false, and leaves them out, if they
    /// exceed the wait that we measured.
    pub(crate) fn set_server_times(
        &mut self,
        queue: Option<Nanos>,
        prefill: Option<Nanos>,
    ) -> bool {
        let Some(measured) = self.ttft().or(self.e2e()) else { return true };
        let reported = queue.unwrap_or_default() + prefill.unwrap_or_default();
        let fits = reported.millis() <= measured.millis() * CLOCK_FACTOR + CLOCK_TOLERANCE.millis();
        if fits {
            (self.queue, self.prefill) = (queue, prefill);
        }
        fits
    }

    /// Whether its tokens and latencies count: a failed request's do not.
    pub fn is_counted(&self) -> bool {
        self.status != Status::Failed
    }

    /// True also for a request that is not part of a conversation.
    pub fn is_first_turn(&self) -> bool {
        self.turn <= Some(1)
    }

    /// A server holds a tool call's first tokens back until it can parse them, so their times are not the engine's.
    pub fn opens_with_call(&self) -> bool {
        self.tool_calls
            .is_some_and(|calls| calls.first.is_some() && calls.first <= self.first_token)
    }

    pub fn is_ok(&self) -> bool {
        self.status == Status::Ok
    }

    /// False for a success whose tokens nobody counted. A total without it would pass for a lower one.
    pub fn has_output_count(&self) -> bool {
        !self.is_ok() || self.output_tokens.is_some()
    }

    /// The output tokens that were sent to us; as `Request::streamed_tokens`.
    pub fn streamed_tokens(&self) -> Option<u32> {
        let hidden = if self.hides_reasoning {
            self.hidden_tokens?
        } else {
            self.hidden_tokens.unwrap_or(0)
        };
        Some(self.output_tokens?.saturating_sub(hidden))
    }

    /// The tokens that the engine made in its decode steps, which its own counts of drafts cover.
    pub fn decoded_tokens(&self) -> u32 {
        self.later_tokens.saturating_add(self.hidden_tokens.unwrap_or(0))
    }

    /// The tokens that `steps` covers. Steps that show only in the token times leave out hidden ones.
    fn stepped_tokens(&self) -> u32 {
        if self.step_counts.is_counted() { self.decoded_tokens() } else { self.later_tokens }
    }

    /// Its own instants are out of order, so some of its latencies are absent.
    pub fn is_out_of_order(&self) -> bool {
        self.sent.is_some_and(|sent| {
            sent < self.due
                || self.done < sent
                || self.first_token.is_some_and(|first| first < sent)
        })
    }

    fn since_sent(&self, at: Option<RunTime>) -> Option<Nanos> {
        at.filter(|_| self.is_counted())?.since(self.sent?)
    }

    pub fn ttft(&self) -> Option<Nanos> {
        self.since_sent(self.first_token)
    }

    pub fn time_to_answer(&self) -> Option<Nanos> {
        self.since_sent(self.first_answer)
    }

    pub fn time_to_tool_call(&self) -> Option<Nanos> {
        self.since_sent(self.tool_calls?.first)
    }

    pub fn e2e(&self) -> Option<Nanos> {
        self.since_sent(self.is_ok().then_some(self.done))
    }

    pub fn ttft_from_due(&self) -> Option<Nanos> {
        Some(self.client_wait()? + self.ttft()?)
    }

    pub fn e2e_from_due(&self) -> Option<Nanos> {
        Some(self.client_wait()? + self.e2e()?)
    }

    /// First token to last; absent if they did not come as they were made.
    pub fn decode(&self) -> Option<Nanos> {
        self.last_token
            .filter(|_| self.is_ok() && !self.gap_stats.is_one_burst)?
            .since(self.first_token?)
    }

    pub fn tpot_ms(&self) -> Option<f64> {
        let span = self.decode().filter(|&span| span > Nanos::ZERO && self.later_tokens > 0)?;
        self.gap_stats.tpot_ms(span, self.later_tokens)
    }

    pub fn per_token_ms(&self) -> Option<f64> {
        ratio(self.e2e()?.millis(), self.output_tokens?.into())
    }

    /// Decode steps, by the server's draft counts or else by the token times.
    pub fn steps(&self) -> Option<u32> {
        self.step_counts.steps(self.stepped_tokens()).filter(|_| self.is_ok())
    }

    pub fn tokens_per_step(&self) -> Option<f64> {
        Some(f64::from(self.stepped_tokens()) / f64::from(self.steps()?))
    }

    /// The steps that had a draft.
    pub fn draft_steps(&self) -> Option<u32> {
        self.step_counts.draft_steps.get()
    }

    /// Tokens drafted, and accepted.
    pub fn drafts(&self) -> (Option<u32>, Option<u32>) {
        (self.step_counts.drafted.get(), self.step_counts.accepted.get())
    }

    pub fn longest_gap(&self) -> Option<Nanos> {
        self.gap_stats.longest_gap.filter(|_| self.is_counted())
    }

    pub fn client_wait(&self) -> Option<Nanos> {
        self.sent.filter(|_| self.has_due)?.since(self.due)
    }

    pub fn fact(&self, name: &str) -> Option<&str> {
        self.facts.as_ref()?.get(name).map(String::as_str)
    }

    /// The mean length of its context while it decoded.
    pub fn mean_context(&self) -> f64 {
        f64::from(self.input_tokens.unwrap_or(0)) + f64::from(self.later_tokens) / 2.0
    }
}
