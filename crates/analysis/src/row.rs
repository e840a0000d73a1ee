//! One request's figures, without its token events.

use std::sync::Arc;

use tokentime_record::{
    CountSource, Failure, Nanos, Request, RunTime, ServerFigures, Status, TextHash,
};

#[derive(Clone, Debug)]
pub struct Row {
    pub index: u64,
    pub wave: Option<u32>,
    pub status: Status,
    pub error: Option<Arc<Failure>>,
    pub due: RunTime,
    pub connect: Option<Nanos>,
    pub sent: Option<RunTime>,
    pub first_token: Option<RunTime>,
    pub first_answer: Option<RunTime>,
    /// The last token of a streamed success; otherwise when the request ended.
    pub done: RunTime,
    pub last_token: Option<RunTime>,
    pub events: u32,
    /// The divisor of TPOT.
    pub later_tokens: u32,
    pub input_tokens: Option<u32>,
    pub output_tokens: Option<u32>,
    pub is_estimated: bool,
    pub server: ServerFigures,
    pub prompt_hash: Option<TextHash>,
    pub reply_hash: Option<TextHash>,
}

impl Row {
    pub(crate) fn new(request: &Request, error: Option<Arc<Failure>>) -> Self {
        let last_token = request.last_token();
        let first_event = request.event_tokens.as_ref().and_then(|counts| counts.first().copied());
        // A prompt that was never answered may never have been read.
        let was_read = request.status == Status::Ok || request.first_token.is_some();
        let sources = [request.input_source.filter(|_| was_read), request.output_source];
        Self {
            index: request.index,
            wave: request.wave.map(|wave| wave as u32),
            status: request.status,
            error,
            due: request.due,
            connect: request.connect,
            sent: request.sent,
            first_token: request.first_token,
            first_answer: request.first_answer,
            done: last_token.filter(|_| request.status == Status::Ok).unwrap_or(request.end),
            last_token,
            events: request.event_count() as u32,
            later_tokens: request
                .output_tokens
                .unwrap_or(0)
                .saturating_sub(first_event.unwrap_or(1)),
            input_tokens: request.input_tokens.filter(|_| was_read),
            output_tokens: request.output_tokens,
            is_estimated: sources.contains(&Some(CountSource::Estimated)),
            server: request.server,
            prompt_hash: request.prompt_hash,
            reply_hash: request.reply_hash,
        }
    }

    /// Whether its tokens and latencies count: a failed request's do not.
    pub fn counts(&self) -> bool {
        self.status != Status::Failed
    }

    fn since_sent(&self, at: Option<RunTime>) -> Option<Nanos> {
        at.filter(|_| self.counts())?.since(self.sent?)
    }

    pub fn ttft(&self) -> Option<Nanos> {
        self.since_sent(self.first_token)
    }

    pub fn time_to_answer(&self) -> Option<Nanos> {
        self.since_sent(self.first_answer)
    }

    pub fn e2e(&self) -> Option<Nanos> {
        self.since_sent((self.status == Status::Ok).then_some(self.done))
    }

    pub fn tpot_ms(&self) -> Option<f64> {
        let span = self.last_token?.since(self.first_token?)?;
        let is_defined = self.status == Status::Ok && span > Nanos::ZERO && self.later_tokens > 0;
        is_defined.then(|| span.millis() / f64::from(self.later_tokens))
    }

    pub fn client_wait(&self) -> Option<Nanos> {
        self.sent?.since(self.due)
    }
}
