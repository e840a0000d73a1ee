//! Chooses a profile's loads, each from what the ones before it showed.

use tokentime_infer::LimitKind;
use tokentime_record::{Arrival, Lengths, Load, Nanos};
use tokentime_summary::Analysis;

use crate::replay::served_per_s;
use crate::{Model, median};

/// Used if the server does not give its context. Every model of note has this much.
const USUAL_CONTEXT: u32 = 4096;
const LONGEST_PROMPT: u32 = Caps::LONGEST_PROMPT;
/// Room for the chat template, and for a length that is only estimated.
const TEMPLATE_TOKENS: u32 = 48;
const CONTEXT_SHARE: f64 = 0.9;
const SHORT_PROMPT: u32 = 32;
const MAX_REPLY: u32 = 200;
/// Each prompt of the ladder is up to this many times the one before, and each wave.
const PROMPT_GROWTH: u32 = 4;
const WAVE_GROWTH: u32 = 6;
const FIRST_WAVE: u32 = 8;
/// The check runs at this share of the load at which the model is saturated.
const CHECK_LOAD: f64 = 0.55;

/// What the user allows.
#[derive(Clone, Copy, Debug)]
pub struct Caps {
    pub duration: Nanos,
    pub concurrency: u32,
    /// Of prompts and replies together.
    pub tokens: Option<u64>,
}

impl Caps {
    pub const LONGEST_PROMPT: u32 = 16_384;
    pub const LONGEST_REPLY: u32 = 2 * MAX_REPLY;
}

#[derive(Clone, Debug)]
pub struct Probe {
    pub name: &'static str,
    pub load: Load,
    pub requests: u32,
    /// The least and the most tokens.
    pub input: [u32; 2],
    pub output: [u32; 2],
    pub prefix_tokens: Option<u32>,
    /// It takes its prompts from the built-in dataset, and its replies end by themselves.
    pub has_real_text: bool,
    /// It sends for this share of the profile's time, and may take as long again to finish.
    pub share: f64,
}

impl Probe {
    fn new(
        name: &'static str,
        load: Load,
        requests: u32,
        input: [u32; 2],
        output: [u32; 2],
        share: f64,
    ) -> Self {
        let ordered = |[least, most]: [u32; 2]| [least.min(most).max(1), most.max(1)];
        Self {
            name,
            load,
            requests,
            input: ordered(input),
            output: ordered(output),
            prefix_tokens: None,
            has_real_text: false,
            share,
        }
    }

    pub fn lengths(&self) -> [Lengths; 2] {
        [self.input, self.output].map(|[least, most]| {
            if least == most { Lengths::Fixed(most) } else { Lengths::Uniform(least, most) }
        })
    }

    /// With a quarter more for a prompt, whose length may be an estimate.
    fn most_tokens_each(&self) -> u64 {
        u64::from(
            (self.input[1] + self.prefix_tokens.unwrap_or(0)) * 5 / 4
                + TEMPLATE_TOKENS
                + self.output[1],
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stage {
    Alone,
    /// With the least length of its prompts.
    Prefill(u32),
    Prefix,
    Drafts,
    Interval,
    /// With its size.
    Batch(u32),
    Chunks,
    Context,
    Mixed,
    Short,
    Done,
}

pub struct Prober {
    caps: Caps,
    stage: Stage,
    tokens_left: u64,
    context: u32,
    /// The longest prompt that was tried and answered.
    longest: u32,
    step_s: f64,
    token_s: f64,
    slots: Option<u32>,
    /// Of one engine.
    kv_tokens: Option<u64>,
    /// Those that decode.
    engines: u32,
    is_split: bool,
    speculates: bool,
    /// A reply came in too few events to show how many tokens the server holds back.
    has_few_events: bool,
}

fn users(concurrency: u32) -> Load {
    Load::Closed { concurrency }
}

impl Prober {
    pub fn new(caps: Caps) -> Self {
        Self {
            caps,
            stage: Stage::Alone,
            tokens_left: caps.tokens.unwrap_or(u64::MAX),
            context: USUAL_CONTEXT,
            longest: SHORT_PROMPT,
            step_s: 0.0,
            token_s: 0.0,
            slots: None,
            kv_tokens: None,
            engines: 1,
            is_split: false,
            speculates: false,
            has_few_events: false,
        }
    }

    fn seconds(&self, share: f64) -> f64 {
        self.caps.duration.secs() * share
    }

    /// The reply that takes this share of the time, at `slowdown` times a lone request's step.
    fn reply_within(&self, share: f64, slowdown: f64) -> u32 {
        ((self.seconds(share) / (self.step_s * slowdown)) as u32)
            .clamp(12, MAX_REPLY.min(self.context / 4).max(12))
    }

    /// The longest prompt that fits the context and the KV cache, and takes at most this share of the time.
    fn prompt_within(&self, share: f64) -> u32 {
        let cache =
            self.kv_tokens.map_or(u32::MAX, |tokens| (tokens / 2).try_into().unwrap_or(u32::MAX));
        let capacity = ((f64::from(self.context) * CONTEXT_SHARE) as u32)
            .saturating_sub(TEMPLATE_TOKENS + MAX_REPLY.min(self.context / 4));
        ((self.seconds(share) / self.token_s) as u32).min(capacity).min(cache).min(LONGEST_PROMPT)
    }

    fn most_users(&self) -> u32 {
        self.caps.concurrency.min(self.slots.unwrap_or(u32::MAX))
    }

    /// `None` when all that the caps allow has been tried.
    pub fn next_probe(&mut self) -> Option<Probe> {
        while self.stage != Stage::Done {
            match self.planned().and_then(|probe| self.afford(probe)) {
                Some(probe) => return Some(probe),
                None => self.advance(false),
            }
        }
        None
    }

    fn planned(&self) -> Option<Probe> {
        Some(match self.stage {
            Stage::Alone => Probe::new("alone", users(1), 4, [SHORT_PROMPT; 2], [24; 2], 0.03),
            Stage::Prefill(least) => {
                let most = self.prompt_within(0.025).min(least.max(64) * PROMPT_GROWTH);
                Some(Probe::new("prefill", users(1), 10, [least, most], [2; 2], 0.025))
                    .filter(|_| most > least * 5 / 4)?
            }
            // The first prompt must leave time for one that repeats it.
            Stage::Prefix => {
                let whole = self.longest.min(self.prompt_within(0.012)).min(1024);
                Probe {
                    prefix_tokens: whole.checked_sub(SHORT_PROMPT).filter(|&tokens| tokens > 0),
                    ..Probe::new(
                        "prefix",
                        users(1),
                        2 + self.engines.min(8),
                        [SHORT_PROMPT / 2; 2],
                        [2; 2],
                        0.03,
                    )
                }
            }
            Stage::Drafts if self.speculates => Probe {
                has_real_text: true,
                ..Probe::new(
                    "drafts",
                    users(self.most_users().min(16)),
                    100,
                    [MAX_REPLY; 2],
                    [MAX_REPLY; 2],
                    0.07,
                )
            },
            Stage::Interval if self.has_few_events => {
                let reply = (2 * MAX_REPLY).min(self.context / 2);
                Probe::new(
                    "interval",
                    users(self.most_users().min(4)),
                    4,
                    [SHORT_PROMPT; 2],
                    [reply * 3 / 4, reply],
                    0.06,
                )
            }
            // Replies of different lengths take the batch down through every size.
            Stage::Batch(size) => {
                let share = if size > FIRST_WAVE * WAVE_GROWTH { 0.12 } else { 0.05 };
                let reply = self.reply_within(share, 1.5 + f64::from(size) / 64.0);
                let least = if size > FIRST_WAVE * WAVE_GROWTH { reply / 2 } else { reply / 6 };
                Probe::new(
                    "batch",
                    Load::Waves { size },
                    size,
                    [SHORT_PROMPT / 2, SHORT_PROMPT],
                    [least.max(8), reply],
                    share * 1.2,
                )
            }
            // With replies this short, only the prefill pool and the link are busy.
            Stage::Chunks if self.is_split => {
                let longest = self.longest.min(self.prompt_within(0.005));
                Probe::new(
                    "prompts",
                    users(self.most_users().min(6)),
                    200,
                    [longest / 8, longest],
                    [2; 2],
                    0.06,
                )
            }
            Stage::Chunks => {
                let (longest, reply) =
                    (self.longest.min(self.prompt_within(0.012)), self.reply_within(0.02, 1.0));
                Probe::new(
                    "chunks",
                    users(self.most_users().min(3 * self.engines)),
                    24 * self.engines,
                    [longest / 3, longest],
                    [reply / 3, reply],
                    0.09,
                )
            }
            Stage::Context => self.full_cache(),
            Stage::Mixed => {
                let (longest, reply) = (
                    self.longest.min(self.prompt_within(0.004)).min(1000),
                    self.reply_within(0.015, 1.0),
                );
                Probe::new(
                    "mixed",
                    users(self.most_users().min(12)),
                    200,
                    [longest / 16, longest],
                    [reply / 4, reply],
                    0.07,
                )
            }
            // A short prompt may ride along with a step for next to nothing, or cost a step's worth.
            Stage::Short => {
                let (longest, reply) = (self.longest.min(256), self.reply_within(0.008, 1.0));
                let load = users(self.most_users().min(16));
                Probe::new("short", load, 300, [longest / 4, longest], [reply / 2, reply], 0.06)
            }
            Stage::Drafts | Stage::Interval | Stage::Done => return None,
        })
    }

    /// As many long prompts as the time allows, all held at once, to time the context and fill the cache.
    fn full_cache(&self) -> Probe {
        let by_time = self.seconds(0.09) / self.token_s;
        let total = self
            .kv_tokens
            .map_or(by_time, |tokens| by_time.min(1.3 * tokens as f64 * f64::from(self.engines)));
        let longest = ((total / 0.75 / 24.0) as u32)
            .max((total / 0.75 / f64::from(self.most_users())) as u32)
            .clamp(SHORT_PROMPT, self.longest);
        let size = ((total / 0.75 / f64::from(longest)) as u32).clamp(1, self.most_users());
        let reply = self.reply_within(0.06, 2.0);
        Probe::new(
            "context",
            Load::Waves { size },
            size,
            [longest / 2, longest],
            [reply / 2, reply],
            0.16,
        )
    }

    /// Cuts its requests down to its share of the cap on tokens. `None` if not one fits.
    fn afford(&mut self, mut probe: Probe) -> Option<Probe> {
        let allowed = self
            .caps
            .tokens
            .map_or(u64::MAX, |all| (all as f64 * probe.share * 1.2) as u64)
            .min(self.tokens_left);
        // The first probe has a warm-up request too.
        let warmup = u64::from(self.stage == Stage::Alone);
        let fitting = (allowed / probe.most_tokens_each())
            .max(2 * warmup)
            .min(self.tokens_left / probe.most_tokens_each());
        probe.requests = u64::from(probe.requests).min(fitting.checked_sub(warmup)?) as u32;
        if let Load::Waves { size } = &mut probe.load {
            *size = probe.requests.min(*size);
        }
        let is_useful = probe.requests > 0
            && (probe.name != "prefix" || (probe.requests > 1 && probe.prefix_tokens.is_some()));
        is_useful.then(|| {
            self.tokens_left -= (u64::from(probe.requests) + warmup) * probe.most_tokens_each();
            probe
        })
    }

    /// Takes in what the last probe showed.
    pub fn learn(&mut self, probe: &Probe, run: &Analysis) {
        let summary = &run.summary;
        let engine = &summary.run.server.engine;
        self.context = engine.max_sequence_length.unwrap_or(self.context);
        self.kv_tokens = engine.kv_cache_tokens.or(self.kv_tokens);
        let deployment = &summary.deployment;
        self.engines = self.engines.max(deployment.topology.engines.unwrap_or(1));
        self.is_split |= deployment.topology.is_split();
        self.speculates |= deployment.speculation.is_some();
        let has_worked = summary.requests.ok > 0 && summary.requests.failed == 0;
        let mut goes_on = has_worked;
        match self.stage {
            Stage::Alone | Stage::Prefill(_) if has_worked => {
                if self.stage == Stage::Alone {
                    self.step_s = summary.latency_ms.tpot.map_or(0.02, |tpot| tpot.p50 / 1e3);
                    self.has_few_events =
                        run.rows.iter().all(|row| row.events == 2 && row.later_tokens > 8);
                }
                let per_token = run
                    .rows
                    .iter()
                    .filter_map(|row| Some(row.ttft()?.secs() / f64::from(row.input_tokens?)));
                self.token_s = median(per_token).unwrap_or(self.token_s);
                self.longest = self.longest.max(probe.input[1]);
            }
            Stage::Batch(size) => {
                let waited = summary.deployment.limit.filter(|limit| {
                    matches!(limit.kind, LimitKind::Slots | LimitKind::KvCache | LimitKind::Unknown)
                });
                let slots = engine
                    .max_batch_size
                    .map(|each| each.saturating_mul(self.engines))
                    .or(summary.batch.slots.map(|slots| slots as u32));
                self.slots = slots.filter(|&slots| slots <= size);
                let is_full = waited.is_some_and(|limit| {
                    limit.most_running * (deployment.topology.replicas.len().max(1) as u64)
                        < u64::from(size) * 3 / 4
                });
                goes_on &= self.slots.is_none()
                    && !is_full
                    && probe.requests == size
                    && size < self.caps.concurrency
                    && summary.requests.unfinished == 0;
            }
            _ => {}
        }
        self.advance(goes_on);
    }

    /// `goes_on` is whether a ladder may take another step.
    fn advance(&mut self, goes_on: bool) {
        let cap = self.caps.concurrency;
        self.stage = match self.stage {
            Stage::Alone if goes_on => Stage::Prefill(SHORT_PROMPT),
            Stage::Prefill(_) if goes_on => Stage::Prefill(self.longest),
            Stage::Prefill(_) => Stage::Prefix,
            Stage::Prefix => Stage::Drafts,
            Stage::Drafts => Stage::Interval,
            Stage::Interval => Stage::Batch(FIRST_WAVE.min(cap)),
            Stage::Batch(size) if goes_on => {
                Stage::Batch(if size * WAVE_GROWTH * 2 > cap { cap } else { size * WAVE_GROWTH })
            }
            Stage::Batch(_) => Stage::Chunks,
            Stage::Chunks => Stage::Context,
            Stage::Context => Stage::Mixed,
            Stage::Mixed => Stage::Short,
            Stage::Alone | Stage::Short | Stage::Done => Stage::Done,
        };
    }

    /// A load of another kind and with other lengths, to try the fitted model on.
    pub fn check(&mut self, model: &Model) -> Option<Probe> {
        const SHARE: f64 = 0.12;
        let (longest, reply) =
            (self.longest.min(self.prompt_within(0.005)).min(1500), self.reply_within(0.02, 1.0));
        let (input, output) = ([longest / 3, longest], [reply / 2, reply]);
        let users = self.most_users().min(32 * self.engines);
        let rate = CHECK_LOAD
            * served_per_s(&model.config(1.0), users, (longest * 2 / 3).max(1), reply * 3 / 4);
        let rate = format!("{rate:.1e}").parse().unwrap_or(rate);
        let load = Load::Open { rate, arrival: Arrival::Poisson, cap: Some(self.caps.concurrency) };
        let requests = ((rate * self.seconds(SHARE)) as u32).max(3);
        self.afford(Probe::new("check", load, requests, input, output, SHARE * 1.3))
    }
}
