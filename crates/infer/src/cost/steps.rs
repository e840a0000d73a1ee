//! The figures of a run's steps.

use serde::Serialize;
use tokentime_analysis::{Source, StepTime, median, ratio};
use tokentime_record::Nanos;

use super::prefill::{self, period_s};
use super::{CostedEngine, Engines, share_of_time};
use crate::clocks::Step;

#[derive(Debug, Serialize)]
pub struct Steps {
    pub source: Source,
    pub count: u64,
    /// Of the engine's busy time. These are unknown if hardly a step was free of prefill.
    pub prefill_share: Option<f64>,
    pub paused_share: Option<f64>,
    /// The token budget of a step, if prompts were seen to be cut into chunks.
    pub prefill_chunk_tokens: Option<u64>,
    /// Prompts get steps of their own, in which nothing is decoded. Unknown if none held up a stream.
    pub prefill_first: Option<bool>,
    /// The longest that streams waited for a token while the engine read prompts.
    pub longest_prefill_stall_ms: Option<f64>,
    /// The requests that missed several steps while others decoded.
    pub interrupted_requests: u64,
    pub pauses: Option<Pauses>,
    /// One for each engine whose steps keep their own time, if there are several.
    pub replicas: Vec<Replica>,
    /// From the steps that did nothing but decode, if those are known.
    #[serde(skip)]
    pub times: Option<Vec<StepTime>>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Pauses {
    pub count: u64,
    /// Those that stopped two or more streams.
    pub shared_count: u64,
    pub median_ms: f64,
    pub longest_ms: f64,
    pub period_s: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Replica {
    pub requests: u64,
    pub tpot_ms: Option<f64>,
    /// The median of its steps.
    pub step_ms: Option<f64>,
    /// The mean over its steps.
    pub batch_size: Option<f64>,
    /// What one request alone would take for a step on it.
    pub alone_step_ms: Option<f64>,
}

impl Steps {
    pub(crate) fn of(all: &Engines) -> Option<Self> {
        let engines = &all.each;
        let busiest = engines.iter().max_by_key(|own| own.engine.members.len())?;
        let share = |part| share_of_time(all.steps(), part).filter(|_| all.has_costs());
        let held_up = || engines.iter().flat_map(|own| prefill::stalls(&own.engine.steps));
        Some(Self {
            source: Source::Inferred,
            count: all.steps().map(|step| u64::from(step.count)).sum(),
            prefill_share: share(|step| step.prefill),
            paused_share: share(|step| step.pause),
            prefill_chunk_tokens: prefill::chunk_tokens(&busiest.engine),
            prefill_first: prefill::is_prefill_first(held_up()),
            longest_prefill_stall_ms: held_up()
                .map(|gap| gap.iter().map(|step| step.ms() - step.earlier_steps_ms()).sum())
                .reduce(f64::max),
            interrupted_requests: engines.iter().map(CostedEngine::absences).sum::<usize>() as u64,
            pauses: Pauses::of(engines),
            times: all.has_costs().then(|| decoding_times(all.steps())),
            replicas: if engines.len() > 1 {
                engines.iter().map(Replica::of).collect()
            } else {
                Vec::new()
            },
        })
    }
}

/// Each step gave one gap to every request in it.
fn decoding_times<'a>(steps: impl Iterator<Item = &'a Step>) -> Vec<StepTime> {
    let plain = steps.filter(|step| step.is_plain());
    let mut times = StepTime::medians(plain.map(|step| (step.decoding.into(), step.ms_per_step())));
    for time in &mut times {
        time.count *= time.batch_size;
    }
    times
}

impl Pauses {
    fn of(engines: &[CostedEngine]) -> Option<Self> {
        let paused = |own: &CostedEngine| -> Vec<Step> {
            own.engine.steps.iter().copied().filter(|step| step.pause > Nanos::ZERO).collect()
        };
        let each: Vec<Vec<Step>> = engines.iter().map(paused).collect();
        let all = || each.iter().flatten();
        Some(Self {
            count: all().count() as u64,
            shared_count: all().filter(|step| step.decoding > 1).count() as u64,
            median_ms: median(all().map(|step| step.pause.millis()))?,
            longest_ms: all().map(|step| step.pause).max()?.millis(),
            period_s: period_s(each.iter().max_by_key(|pauses| pauses.len())?),
        })
    }
}

impl Replica {
    pub(crate) fn of(own: &CostedEngine) -> Self {
        let sum = |of: fn(&Step) -> f64| -> f64 {
            own.engine.steps.iter().map(|step| of(step) * f64::from(step.count)).sum()
        };
        let decoded = sum(|step| step.decoding.into());
        let context = ratio(sum(|step| step.context_tokens as f64), decoded);
        Self {
            requests: own.engine.members.len() as u64,
            tpot_ms: own.mean_tpot_ms,
            step_ms: median(
                own.engine.steps.iter().filter(|step| step.decoding > 0).map(Step::ms_per_step),
            ),
            batch_size: ratio(decoded, sum(|_| 1.0)),
            alone_step_ms: own
                .cost
                .as_ref()
                .zip(context)
                .and_then(|(cost, context)| cost.alone(context)),
        }
    }
}
