//! A request inside the engine, and the tokens that each step gives it.

use tokentime_record::RunTime;

use super::{Config, Drafting, Drafts, Finish, Job, Token, chance};

/// The settings that decide how many tokens a step makes, and when they are sent.
#[derive(Clone, Copy)]
pub(super) struct Streaming {
    drafting: Option<Drafting>,
    interval: u32,
}

impl Streaming {
    pub(super) fn new(config: &Config) -> Self {
        Self { drafting: config.drafting, interval: config.stream_interval }
    }

    /// What one decoding sequence takes from a step's token budget.
    pub(super) fn tokens_per_step(self) -> u64 {
        1 + self.drafting.map_or(0, |drafting| u64::from(drafting.tokens))
    }
}

pub(super) struct Sequence {
    pub(super) job: Job,
    pub(super) cached_tokens: u32,
    pub(super) scheduled: Option<RunTime>,
    pub(super) generated: u32,
    pub(super) tokens_to_prefill: u64,
    /// The size of the KV blocks that it has.
    pub(super) reserved_tokens: u64,
    /// When a prefill server had read its prompt.
    pub(super) handed_over: Option<RunTime>,
    pub(super) engine: u32,
    finish: Finish,
    first: Option<RunTime>,
    sent: u32,
    drafts: Drafts,
}

impl Sequence {
    pub(super) fn new(job: Job, finish: Finish, cached_tokens: u32) -> Self {
        Self {
            job,
            cached_tokens,
            scheduled: None,
            generated: 0,
            tokens_to_prefill: 0,
            reserved_tokens: 0,
            handed_over: None,
            engine: 0,
            finish,
            first: None,
            sent: 0,
            drafts: Drafts::default(),
        }
    }

    /// Adds the tokens that one step sends, and says whether the sequence goes on.
    pub(super) fn step(
        &mut self,
        at: RunTime,
        streaming: Streaming,
        tokens: &mut Vec<Token>,
    ) -> bool {
        let drafting = streaming.drafting.filter(|_| self.generated > 0);
        let accepted = drafting.map_or(0, |drafting| self.check_draft(drafting));
        self.generated += accepted + 1;
        let goes_on = self.generated < self.job.output_tokens;
        if streaming.interval <= 1 {
            while self.sent < self.generated {
                tokens.push(self.send(at, 1));
            }
        } else if self.sent == 0 || !goes_on || self.generated - self.sent >= streaming.interval {
            // vLLM and SGLang both send the first and the last token without waiting.
            tokens.push(self.send(at, self.generated - self.sent));
        }
        goes_on
    }

    /// Gives the number of drafted tokens that were accepted.
    fn check_draft(&mut self, drafting: Drafting) -> u32 {
        // The step's own token always follows, so the draft stops one short of the limit.
        let drafted = drafting.tokens.min(self.job.output_tokens - self.generated - 1);
        let is_accepted = |&(position, own): &(u32, f64)| {
            chance(self.job.id, self.generated + position, self.drafts.steps) < own
        };
        let accepted = (0..drafted).zip(drafting.chances()).take_while(is_accepted).count() as u32;
        self.drafts.steps += u32::from(drafted > 0);
        self.drafts.drafted += drafted;
        self.drafts.accepted += accepted;
        accepted
    }

    fn send(&mut self, at: RunTime, count: u32) -> Token {
        self.sent += count;
        Token {
            at,
            id: self.job.id,
            number: self.sent,
            count,
            finish: (self.sent >= self.job.output_tokens).then_some(self.finish),
            engine: self.engine,
            queued: self.handed_over.unwrap_or(self.job.arrived),
            scheduled: self.scheduled.unwrap_or(at),
            first: *self.first.get_or_insert(at),
            cached_tokens: self.cached_tokens,
            drafts: self.drafts,
        }
    }

    /// What it takes of the KV cache beyond the start that it has in common with others.
    pub(super) fn own_tokens(&self) -> u64 {
        self.held_tokens() - u64::from(self.common_tokens())
    }

    /// Outside a session, its context is its own. Those count down, and sessions' count up.
    pub(super) fn context_id(&self) -> u64 {
        self.job.context.map_or(!self.job.id, |context| context.id)
    }

    pub(super) fn common_tokens(&self) -> u32 {
        self.job.context.map_or(0, |context| context.common_tokens.min(self.job.input_tokens))
    }

    pub(super) fn output_to_come(&self) -> u64 {
        self.job.output_tokens.saturating_sub(self.generated).into()
    }

    /// Its prompt and its output so far.
    pub(super) fn held_tokens(&self) -> u64 {
        u64::from(self.job.input_tokens) + u64::from(self.generated)
    }
}
