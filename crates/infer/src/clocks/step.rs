//! One step of an engine.

use tokentime_record::{Nanos, RunTime};

/// One step of an engine or, where an event stands for several, those steps together.
#[derive(Clone, Copy, Debug, Default)]
pub struct Step {
    /// From 0. Replicas are told apart only by their token times, so the order means nothing.
    pub engine: u8,
    pub start: RunTime,
    pub end: RunTime,
    pub count: u32,
    /// The requests that it gave a later token to, and the tokens of context that they had.
    pub decoding: u32,
    pub context_tokens: u64,
    /// The requests that it gave a first token to.
    pub prompts: u32,
    /// Whether it carried a prompt, and how much longer that made it.
    pub has_prefill: bool,
    pub prefill: Nanos,
    /// How long all streams stood still, with no prompt to explain it.
    pub pause: Nanos,
}

impl Step {
    pub fn ms(&self) -> f64 {
        self.end.past(self.start).millis()
    }

    pub fn ms_per_step(&self) -> f64 {
        self.ms() / f64::from(self.count)
    }

    /// The time of the steps before the last, where it stands for several, had they only decoded.
    pub(crate) fn earlier_steps_ms(&self) -> f64 {
        (self.ms() - self.prefill.millis()) * f64::from(self.count - 1) / f64::from(self.count)
    }

    /// Whether it did nothing but decode.
    pub fn is_plain(&self) -> bool {
        self.decoding > 0 && !self.has_prefill && self.pause == Nanos::ZERO
    }
}
