//! The engine's steps, rebuilt from token times, and what they explain.
//!
//! A batching engine gives each running request a token at the end of a step. `tracker` finds those
//! ends while the run is read. The rest is worked out here from the ends and the rows.

mod clock;
mod decode_cost;
mod engine;
mod limit;
mod occupancy;
mod parts;
mod prefill;
mod standstill;
mod stream;
mod summary;
mod tracker;

use serde::Serialize;
use tokentime_record::{Nanos, Run, RunTime};

use crate::distribution::{mean, ratio};
use crate::scan::Scan;
use crate::{Row, ServerView};
use decode_cost::DecodeCost;
use engine::Engine;
pub use limit::{Limit, LimitKind};
use parts::TpotSums;
pub(crate) use parts::Wait;
pub use parts::{TpotParts, TtftParts};
pub use summary::{Pauses, Replica, Steps};
pub(crate) use tracker::Tracker;

/// If so many steps hold too few to fit a cost for decoding, over three in four were near a prompt.
const MIN_STEPS_WITHOUT_COST: usize = 4 * decode_cost::MIN_STEPS;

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

    fn middle(&self) -> RunTime {
        self.start + Nanos::new(self.end.past(self.start).get() / 2)
    }
}

/// Where the tracker put a request.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Placement {
    pub(crate) engine: u8,
    longest_gap_end: RunTime,
}

/// Why a run's steps cannot be seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Unseen {
    /// The replies were not streamed, came all at once, or have no common clock.
    NoTokenTimes,
    /// Events hold varying numbers of tokens, and the server does not speculate.
    TokensBunched,
    /// The streams' tokens do not come together.
    NoSharedSteps,
    /// One shard sees only some of the engine's requests.
    OneShard,
    TooMany,
}

/// All that the steps show of a run.
#[derive(Default)]
pub(crate) struct Explanation {
    engines: Vec<EngineView>,
    pub(crate) unseen: Option<Unseen>,
    pub(crate) limit: Option<Limit>,
}

/// One engine's steps, and the parts of its requests. Those are known only with a cost for decoding.
struct EngineView {
    steps: Vec<Step>,
    requests: u64,
    mean_tpot_ms: Option<f64>,
    cost: Option<DecodeCost>,
    chunk_tokens: Option<u64>,
    /// The requests that left the batch for a while, as preempted ones do.
    absences: usize,
    tpot_sums: Option<TpotSums>,
    waits: Vec<Wait>,
}

impl Explanation {
    /// `found_slots` says whether replaying the run's first tokens showed a limit on running requests.
    pub(crate) fn of(
        run: &Run,
        scan: &Scan,
        server: Option<&ServerView>,
        speculates: bool,
        found_slots: bool,
    ) -> Self {
        if run.manifest.shard.is_some() {
            return Self { unseen: Some(Unseen::OneShard), ..Self::default() };
        }
        let ttfts = scan.rows.iter().filter_map(Row::ttft).chain(scan.warmup_ttft);
        let least_ttft_ms = ttfts.min().unwrap_or_default().millis();
        let is_bunched = !speculates && scan.delivery.burst_size().is_some();
        let unseen =
            scan.tracker.obstacle(speculates).or(is_bunched.then_some(Unseen::TokensBunched));
        let engines =
            if unseen.is_some() { Vec::new() } else { engines(scan, speculates, least_ttft_ms) };
        let known = limit::Known { run: &run.manifest, server, scan };
        let by_ttft = |always_prefills| {
            limit::without_cost(&known, least_ttft_ms, found_slots, always_prefills)
        };
        let limit = match unseen {
            Some(Unseen::NoTokenTimes) if !found_slots => None,
            _ if engines.iter().any(|engine| engine.cost.is_some()) => {
                let by_steps = limit::from_steps(&engines, &known);
                // A server that prefills beside its steps holds slots that no step shows.
                let is_unexplained = by_steps.is_none_or(|limit| {
                    limit.kind == LimitKind::Unknown && limit.slots().is_none()
                });
                let slots = (found_slots && is_unexplained).then(|| by_ttft(false)).flatten();
                slots.filter(|limit| limit.slots().is_some()).or(by_steps)
            }
            _ => by_ttft(engines.iter().any(|engine| engine.steps.len() >= MIN_STEPS_WITHOUT_COST)),
        };
        let limit = limit.map(|limit| limit::settled_by_gauges(limit, &known));
        Self { engines, unseen, limit }
    }

    pub(crate) fn steps(&self) -> impl Iterator<Item = &Step> {
        self.engines.iter().flat_map(|engine| &engine.steps)
    }

    /// The steps that did nothing but decode. `None` if those cannot be told from the others.
    pub(crate) fn decoding_steps(&self) -> Option<impl Iterator<Item = &Step>> {
        let is_plain = |step: &&Step| !step.has_prefill && step.pause == Nanos::ZERO;
        self.has_parts().then(|| self.steps().filter(is_plain))
    }

    /// The steps that carried a prompt, each engine's in turn. `None` as for `decoding_steps`.
    pub(crate) fn prefill_steps(&self) -> Option<Vec<&Step>> {
        self.has_parts().then(|| self.steps().filter(|step| step.has_prefill).collect())
    }

    pub(crate) fn into_steps(self) -> Vec<Step> {
        self.engines.into_iter().flat_map(|engine| engine.steps).collect()
    }

    /// The requests that left the batch while it went on.
    pub(crate) fn absences(&self) -> usize {
        self.engines.iter().map(|engine| engine.absences).sum()
    }

    pub(crate) fn waits(&self) -> impl Iterator<Item = &Wait> + Clone {
        self.engines.iter().flat_map(|engine| &engine.waits)
    }

    /// Whether nearly all requests ran on engines whose cost of decoding is known.
    fn has_parts(&self) -> bool {
        const MAX_UNEXPLAINED_SHARE: f64 = 0.05;
        let all: u64 = self.engines.iter().map(|engine| engine.requests).sum();
        let without_cost = self.engines.iter().filter(|engine| engine.cost.is_none());
        let unexplained: u64 = without_cost.map(|engine| engine.requests).sum();
        all > 0 && unexplained as f64 <= MAX_UNEXPLAINED_SHARE * all as f64
    }

    pub(crate) fn tpot_parts(&self, mean_tpot_ms: f64) -> Option<TpotParts> {
        let sums =
            self.engines.iter().filter_map(|engine| engine.tpot_sums).reduce(TpotSums::and)?;
        self.has_parts().then(|| sums.mean(mean_tpot_ms))
    }

    pub(crate) fn ttft_parts(&self, scan: &Scan, round_trip: Option<Nanos>) -> Option<TtftParts> {
        let measured = scan.measured_positions();
        let waits = self.waits().filter(|wait| measured.contains(&wait.row));
        TtftParts::mean(waits, round_trip).filter(|_| self.has_parts())
    }
}

fn engines(scan: &Scan, speculates: bool, least_ttft_ms: f64) -> Vec<EngineView> {
    let clocks = &scan.tracker.clocks;
    let mut positions = vec![Vec::new(); clocks.len()];
    for (position, row) in scan.rows.iter().enumerate() {
        match row.placement {
            Some(placement) => positions[usize::from(placement.engine)].push(position),
            // It was still waiting at the end, and the engine may have been working on its prompt.
            None if clocks.len() == 1
                && row.is_counted()
                && !row.is_ok()
                && row.first_token.is_none() =>
            {
                positions[0].push(position);
            }
            None => {}
        }
    }
    let view = |((clock, positions), number): ((&clock::Clock, Vec<usize>), u8)| {
        let engine = Engine::new(number, &clock.ends, &scan.rows, positions, speculates);
        EngineView::new(engine, scan, least_ttft_ms)
    };
    clocks.iter().zip(positions).zip(0..).map(view).collect()
}

impl EngineView {
    fn new(mut engine: Engine, scan: &Scan, least_ttft_ms: f64) -> Self {
        let rows = &scan.rows;
        let cost = DecodeCost::fit(&engine);
        let (mut chunk_tokens, mut tpot_sums, mut waits) = (None, None, Vec::new());
        if let Some(cost) = &cost {
            prefill::attribute(&mut engine, cost);
            chunk_tokens = prefill::chunk_tokens(&engine);
            tpot_sums = parts::tpot_sums(&engine, cost, scan);
            waits = parts::waits(&engine, rows, least_ttft_ms);
        }
        Self {
            requests: engine.members.len() as u64,
            mean_tpot_ms: mean(
                engine.members.iter().filter_map(|member| rows[member.row].tpot_ms()),
            ),
            absences: engine.members.iter().filter(|member| member.absence().is_some()).count(),
            steps: engine.steps,
            cost,
            chunk_tokens,
            tpot_sums,
            waits,
        }
    }

    fn prefill_share(&self) -> Option<f64> {
        share_of_time(self.steps.iter(), |step| step.prefill)
    }
}

/// Of the time that the steps took.
fn share_of_time<'a>(
    steps: impl Iterator<Item = &'a Step>,
    part: fn(&Step) -> Nanos,
) -> Option<f64> {
    let (own, all) =
        steps.fold((0.0, 0.0), |(own, all), step| (own + part(step).millis(), all + step.ms()));
    ratio(own, all)
}
