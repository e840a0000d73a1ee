//! The time of a step by its batch size, from the steps that were seen. It assumes only that a larger
//! batch is never quicker, so the jumps and corners of a real GPU are kept.

use std::collections::BTreeMap;

use tokentime_sim::Curve;

use crate::source::PlainStep;
use crate::{mean, median};

/// With fewer steps, a straight line is fitted to the requests instead.
const MIN_STEPS: usize = 50;
/// Sizes are pooled until they have this many steps, or span this factor.
const STEPS_PER_POINT: f64 = 12.0;
const MAX_POOLED_SPAN: f64 = 1.25;
/// A step this far from its neighbours in time was merged with another, or cut by a late stream.
const OUTLIER_FACTOR: f64 = 1.4;
const NEIGHBOURS: usize = 4;
const MAX_SLOPE_ERROR: f64 = 0.05;
/// What a request is taken to add to a step past the largest batch, if that was never seen.
const USUAL_SHARE_PER_REQUEST: f64 = 0.005;

/// The means of some steps.
#[derive(Clone, Copy, Debug, Default)]
struct Pool {
    count: f64,
    size: f64,
    context_tokens: f64,
    ms: f64,
}

impl Pool {
    fn join(self, other: Self) -> Self {
        let count = self.count + other.count;
        let mix =
            |of: fn(&Self) -> f64| (of(&self) * self.count + of(&other) * other.count) / count;
        Self {
            count,
            size: mix(|own| own.size),
            context_tokens: mix(|own| own.context_tokens),
            ms: mix(|own| own.ms),
        }
    }
}

pub(crate) struct StepTable {
    pools: Vec<Pool>,
    /// As `Costs::noise`.
    pub(crate) noise: f64,
    /// What 1,000 tokens of context add to a step, if steps of one size had enough variety to show it.
    pub(crate) per_1k_context_ms: Option<f64>,
}

/// The slope of time on context among steps of the same size, which no batch's cost can distort.
fn context_slope(steps: &[Pool], by_size: &BTreeMap<u32, Pool>) -> Option<f64> {
    let (mut xx, mut xy, mut yy) = (0.0, 0.0, 0.0);
    for step in steps {
        let usual = by_size[&(step.size as u32)];
        let (x, y) = ((step.context_tokens - usual.context_tokens) / 1e3, step.ms - usual.ms);
        (xx, xy, yy) = (xx + x * x, xy + x * y, yy + y * y);
    }
    // Contexts that differ by less than a token differ only by rounding.
    let slope = Some(xy / xx).filter(|_| xx > 1e-6)?;
    let error = ((yy - slope * xy).max(0.0) / steps.len() as f64 / xx).sqrt();
    Some(slope).filter(|&slope| slope > 0.0 && error <= MAX_SLOPE_ERROR * slope)
}

impl StepTable {
    /// `runs` has each run's steps, in their order.
    pub(crate) fn of<'a>(runs: impl Iterator<Item = &'a [PlainStep]>) -> Option<Self> {
        let mut by_size = BTreeMap::<u32, Pool>::new();
        let (mut deviations, mut kept) = (Vec::new(), Vec::new());
        for steps in runs {
            for (position, step) in steps.iter().enumerate() {
                let near = &steps[position.saturating_sub(NEIGHBOURS)
                    ..steps.len().min(position + NEIGHBOURS + 1)];
                let factor = step.ms / median(near.iter().map(|step| step.ms))?;
                if (1.0 / OUTLIER_FACTOR..OUTLIER_FACTOR).contains(&factor) {
                    let own = Pool {
                        count: 1.0,
                        size: step.decoding.into(),
                        context_tokens: step.context_tokens,
                        ms: step.ms,
                    };
                    by_size
                        .entry(step.decoding)
                        .and_modify(|pool| *pool = pool.join(own))
                        .or_insert(own);
                    kept.push(own);
                    deviations.push((factor - 1.0).powi(2));
                }
            }
        }
        let per_1k_context_ms = context_slope(&kept, &by_size);
        let mut pools: Vec<(f64, Pool)> = Vec::new();
        for own in by_size.into_values() {
            match pools.last_mut() {
                Some((least, last))
                    if last.count < STEPS_PER_POINT && own.size <= *least * MAX_POOLED_SPAN =>
                {
                    *last = last.join(own)
                }
                _ => pools.push((own.size, own)),
            }
        }
        let noise =
            mean(deviations.iter().copied()).filter(|_| deviations.len() >= MIN_STEPS)?.sqrt();
        Some(Self {
            pools: pools.into_iter().map(|(_, pool)| pool).collect(),
            noise,
            per_1k_context_ms,
        })
    }

    /// What is left of the steps, times `scale`, without what `other_ms` gives for a size and a context.
    pub(crate) fn curve(&self, scale: f64, other_ms: impl Fn(f64, f64) -> f64) -> Curve {
        // Pooling neighbours that are out of order gives the nearest rising curve.
        let mut rising: Vec<Pool> = Vec::new();
        for pool in &self.pools {
            let rest = pool.ms - other_ms(pool.size, pool.context_tokens);
            let mut own = Pool { ms: rest.max(pool.ms * 0.01) * scale, ..*pool };
            while let Some(last) = rising.pop_if(|last| last.ms > own.ms) {
                own = own.join(last);
            }
            rising.push(own);
        }
        let mut curve = Curve(rising.iter().map(|pool| [pool.size, pool.ms]).collect());
        // The last two points are too close to give the slope beyond them.
        let [size, ms] = curve.0[curve.0.len() - 1];
        let from = (size / 2.0).max(curve.0[0][0]);
        let slope = if size >= 1.5 * from {
            (ms - curve.at(from)) / (size - from)
        } else {
            ms * USUAL_SHARE_PER_REQUEST
        };
        curve.0.push([2.0 * size, ms + slope * size]);
        curve
    }
}

#[test]
fn a_jump_is_kept_and_the_context_is_taken_out() {
    let step = |decoding: u32| PlainStep {
        decoding,
        context_tokens: 1000.0 * f64::from(decoding),
        ms: if decoding <= 8 { 20.0 } else { 24.0 } + 0.125 * f64::from(decoding),
    };
    let steps = Vec::from_iter((1..=16).flat_map(|size| [step(size); 20]));
    let curve = StepTable::of([&steps[..]].into_iter())
        .unwrap()
        .curve(1.0, |_, context| 0.125 * context / 1e3);
    for (size, want) in [(1.0, 20.0), (8.0, 20.0), (9.0, 24.0), (16.0, 24.0), (32.0, 32.0)] {
        assert!((curve.at(size) - want).abs() < 1e-9, "{size}: {}", curve.at(size));
    }
}

#[test]
fn the_cost_of_context_comes_from_steps_of_one_size() {
    let run = |each: f64| {
        let step = move |decoding: u32| {
            let context_tokens = each * f64::from(decoding);
            let ms = 20.0 + f64::from(decoding) + 0.2 * context_tokens / 1e3;
            PlainStep { decoding, context_tokens, ms }
        };
        Vec::from_iter((1..=8).flat_map(|size| [step(size); 20]))
    };
    let (short, long) = (run(100.0), run(4000.0));
    let slope = |runs: &[&[PlainStep]]| StepTable::of(runs.iter().copied())?.per_1k_context_ms;
    assert!((slope(&[&short, &long]).unwrap() - 0.2).abs() < 1e-9);
    assert_eq!(slope(&[&short]), None);
}
