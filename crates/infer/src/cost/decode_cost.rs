//! What a step costs when it only decodes: `a + b × requests + c × context tokens`.
//!
//! That is the form of the published step models. It is fitted to the run's own steps, so it
//! assumes nothing about the hardware.

use std::collections::BTreeMap;

use tokentime_analysis::thresholds::{CLEARLY_LONGER, MIN_GROUP};
use tokentime_analysis::{Row, Scan, median, ratio};

use crate::clocks::{Engine, Step, prefix_sums};

/// No engine's token budget is smaller, so a prompt takes no more steps than its tokens over this.
const LEAST_BUDGET: u32 = 128;
/// The steps that a prompt of unknown length is allowed.
const STEPS_OF_UNKNOWN_PROMPT: u32 = 8;
const MAX_FITTED_STEPS: usize = 20_000;
const REFITS: usize = 3;

pub(crate) struct DecodeCost {
    /// Milliseconds for a step, for each request and for each token of context.
    weights: [f64; 3],
    /// Real engines bend and jump, as at the sizes of their CUDA graphs.
    corrections: BTreeMap<u32, f64>,
    /// The smallest and the largest batch that the fit saw.
    sizes: (u32, u32),
    /// It rests on the warm-up, and is too rough to tell a pause from a prompt.
    pub(super) is_rough: bool,
}

impl DecodeCost {
    /// `None` if hardly a step was free of prefill.
    pub(super) fn fit(engine: &Engine) -> Option<Self> {
        let (ends_prompt, may_prefill) = near_prompts(engine);
        let those_without = |marks: &[bool]| -> Vec<&Step> {
            let unmarked = engine
                .steps
                .iter()
                .zip(marks)
                .filter(|(step, marked)| !**marked && step.decoding > 0);
            let steps: Vec<&Step> = unmarked.map(|(step, _)| step).collect();
            let every = steps.len().div_ceil(MAX_FITTED_STEPS).max(1);
            steps.into_iter().step_by(every).collect()
        };
        // The first fit has only steps that no prompt can have been in. Later ones take any that agree.
        let mut cost = Self::through(&without_outliers(those_without(&may_prefill)))?;
        let candidates = those_without(&ends_prompt);
        for _ in 0..REFITS {
            let is_usual = |step: &&Step| step.ms_per_step() <= CLEARLY_LONGER * cost.of(step);
            let usual: Vec<&Step> = candidates.iter().copied().filter(is_usual).collect();
            cost = Self::through(&usual).unwrap_or(cost);
        }
        Some(cost)
    }

    /// For an engine whose every step is full of prompts. Those add the same to each, so the steps
    /// still show what a request and its context add. The warm-up gives the step of one request alone.
    pub(super) fn under_prefill(engine: &Engine, scan: &Scan) -> Option<Self> {
        let (alone_ms, context) = lone_step(engine, scan)?;
        let mut steps = Vec::from_iter(engine.steps.iter().filter(|step| step.decoding > 0));
        // The first few were not yet full.
        let usual_ms = median(steps.iter().map(|step| step.ms_per_step()))?;
        steps.retain(|step| step.ms_per_step() * CLEARLY_LONGER >= usual_ms);
        let mut cost = Self::through(&steps).filter(|_| engine.has_many_steps())?;
        cost.corrections.clear();
        cost.is_rough = true;
        cost.weights[0] = (cost.weights[0] + alone_ms - cost.at(1, context)).max(0.0);
        Some(cost)
    }

    /// Under a long stream interval, hardly a gap is free of chunks. The fit then takes them for
    /// decoding, and gives a lone request a far longer step than it had in the warm-up.
    pub(super) fn hides_prefill(&self, engine: &Engine, scan: &Scan) -> bool {
        engine.has_interval()
            && lone_step(engine, scan)
                .is_some_and(|(ms, context)| self.at(1, context) > CLEARLY_LONGER * ms)
    }

    fn through(steps: &[&Step]) -> Option<Self> {
        if steps.len() < MIN_GROUP {
            return None;
        }
        let sizes = || steps.iter().map(|step| step.decoding);
        let mut cost = Self {
            weights: least_squares(steps),
            corrections: BTreeMap::new(),
            is_rough: false,
            sizes: (sizes().min()?, sizes().max()?),
        };
        let ratios =
            by_size(steps, |step| step.ms_per_step() / cost.of(step).max(f64::MIN_POSITIVE));
        let common = ratios.into_iter().filter(|(_, ratios)| ratios.len() >= 2 * MIN_GROUP);
        cost.corrections =
            common.filter_map(|(size, ratios)| Some((size, median(ratios)?))).collect();
        Some(cost)
    }

    /// The milliseconds of one such step, had it only decoded.
    pub(crate) fn of(&self, step: &Step) -> f64 {
        self.at(step.decoding, step.context_tokens as f64)
    }

    fn at(&self, requests: u32, context: f64) -> f64 {
        if requests == 0 {
            return 0.0;
        }
        let [fixed, per_request, per_token] = self.weights;
        let line = fixed + per_request * f64::from(requests) + per_token * context;
        line * self.corrections.get(&requests).copied().unwrap_or(1.0)
    }

    /// The step of one request alone. `None` if the batch never varied enough to tell.
    pub(super) fn alone(&self, context: f64) -> Option<f64> {
        let (least, most) = self.sizes;
        (least == 1 || 2 * least <= most).then(|| self.at(1, context))
    }
}

/// The time and the context of the quickest step of a request that ran alone in the warm-up.
fn lone_step(engine: &Engine, scan: &Scan) -> Option<(f64, f64)> {
    // Under speculation an event is one step, with several tokens.
    let tokens = |row: &Row| match engine.has_interval() {
        true => Some(1.0),
        false => ratio(row.later_tokens.into(), row.step_counts.seen_steps.into()),
    };
    let each = scan
        .lone_warmups
        .iter()
        .filter_map(|row| Some((row.tpot_ms()? * tokens(row)?, row.mean_context())));
    each.min_by(|a, b| a.0.total_cmp(&b.0))
}

/// For each step: whether a prompt ended in it, and whether one may have been in it.
fn near_prompts(engine: &Engine) -> (Vec<bool>, Vec<bool>) {
    let count = engine.steps.len();
    let (mut ends_prompt, mut may_prefill) = (vec![false; count + 1], vec![false; count + 1]);
    let steps_before = prefix_sums(engine.steps.iter().map(|step| f64::from(step.count)));
    for member in &engine.members {
        let chunks =
            member.prompt_tokens.map_or(STEPS_OF_UNKNOWN_PROMPT, |all| all.div_ceil(LEAST_BUDGET));
        let sent_in = engine.steps.partition_point(|step| step.end <= member.sent);
        for end in [member.first].into_iter().chain(member.absence().map(|(_, back)| back)) {
            ends_prompt[end] = true;
            let first_chunk = steps_before[(end + 1).min(count)] - f64::from(chunks + 1);
            let from =
                steps_before.partition_point(|&steps| steps <= first_chunk).saturating_sub(1);
            may_prefill[from.max(sent_in).min(end)..=end].fill(true);
        }
    }
    (ends_prompt, may_prefill)
}

fn by_size(steps: &[&Step], value: impl Fn(&Step) -> f64) -> BTreeMap<u32, Vec<f64>> {
    let mut groups = BTreeMap::<u32, Vec<f64>>::new();
    for step in steps {
        groups.entry(step.decoding).or_default().push(value(step));
    }
    groups
}

/// Drops pauses. Decoding is never slower in a smaller batch, so larger ones also set a bound.
fn without_outliers(mut steps: Vec<&Step>) -> Vec<&Step> {
    let mut bounds = BTreeMap::new();
    let mut bound = f64::MAX;
    for (size, times) in by_size(&steps, Step::ms_per_step).into_iter().rev() {
        let is_reliable = times.len() >= MIN_GROUP;
        let own = median(times).unwrap_or(bound).min(bound);
        bounds.insert(size, own);
        if is_reliable {
            bound = own;
        }
    }
    steps.retain(|step| {
        step.ms_per_step() <= CLEARLY_LONGER * CLEARLY_LONGER * bounds[&step.decoding]
    });
    steps
}

/// The best line with no negative weight: with both variables, or else with the better one.
fn least_squares(steps: &[&Step]) -> [f64; 3] {
    let point =
        |step: &Step| [f64::from(step.decoding), step.context_tokens as f64, step.ms_per_step()];
    let mean =
        |axis: usize| steps.iter().map(|step| point(step)[axis]).sum::<f64>() / steps.len() as f64;
    let means = [0, 1, 2].map(mean);
    let covariance = |a: usize, b: usize| {
        let product = |step: &&Step| (point(step)[a] - means[a]) * (point(step)[b] - means[b]);
        steps.iter().map(product).sum::<f64>()
    };
    let (nn, nc, cc) = (covariance(0, 0), covariance(0, 1), covariance(1, 1));
    let (nt, ct) = (covariance(0, 2), covariance(1, 2));
    let determinant = nn * cc - nc * nc;
    let both = ((nt * cc - ct * nc) / determinant, (ct * nn - nt * nc) / determinant);
    // Where one variable is a multiple of the other, rounding alone would decide between them.
    let both = if determinant > 1e-6 * nn * cc { both } else { (0.0, 0.0) };
    let line = |(b, c): (f64, f64)| [means[2] - b * means[0] - c * means[1], b, c];
    let explained = |weights: &[f64; 3]| weights[1] * nt + weights[2] * ct;
    let lines = [both, (nt / nn, 0.0), (0.0, ct / cc)].map(line).into_iter();
    let possible =
        lines.filter(|weights| weights.iter().all(|weight| weight.is_finite() && *weight >= 0.0));
    possible.max_by(|a, b| explained(a).total_cmp(&explained(b))).unwrap_or([means[2], 0.0, 0.0])
}
