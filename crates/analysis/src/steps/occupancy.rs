//! Tests what an engine held while requests waited: a constant count, or a constant sum of tokens.

use tokentime_record::RunTime;

use super::Step;
use crate::Row;

/// A limit on slots shows as the largest batch at this share of the waits.
const MIN_FULL_SHARE: f64 = 0.8;
/// A full cache has no room for the next prompt. So it is ruled out if at more than this share of
/// the waits, that prompt would have fitted beside as many tokens as were held at another time.
const MAX_FITTING_SHARE: f64 = 0.05;
/// Where the count varies, blocks and shared prefixes blur that sum. It then needs to come within
/// this share of the most, at this share of the waits.
const NEARLY_FULL: f64 = 0.85;
const MIN_NEARLY_FULL_SHARE: f64 = 0.7;
/// If the batch grew through this many waits in a row, the engine had room at each.
const GROWING_WAITS: usize = 3;

/// What the engine held at one moment, or the most that it ever held.
#[derive(Clone, Copy, Default)]
struct Held {
    requests: f64,
    /// The prompts and the output so far, which is what vLLM allots.
    tokens: f64,
    /// The prompts and all the output asked for, which is what TensorRT-LLM allots.
    reserved: f64,
}

/// A wait: what was held, and what the next request needed.
struct Probe {
    held: Held,
    needed: Held,
}

/// A request, and between which times it was taken in.
pub(super) struct Holder<'a> {
    pub(super) row: &'a Row,
    pub(super) earliest_start: RunTime,
    pub(super) latest_start: RunTime,
}

pub(super) struct Occupancy {
    probes: Vec<Probe>,
    most: Held,
    /// Tokens are known only from steps, and only with the prompts' lengths.
    knows_tokens: bool,
}

impl Occupancy {
    /// `blocked` has each moment at which a request was the next to be taken in, in order.
    pub(super) fn of(holders: &[Holder], steps: &[Step], blocked: &[(&Row, RunTime)]) -> Self {
        let (_, mut most) = held_at(holders, |holder| holder.latest_start, &[]);
        let (held, _) = held_at(holders, |holder| holder.earliest_start, blocked);
        let probe = |(mut held, &(row, at)): (Held, &(&Row, RunTime))| {
            if let Some(step) = steps.get(steps.partition_point(|step| step.end < at)) {
                (held.requests, held.tokens) =
                    ((step.decoding + step.prompts).into(), step.context_tokens as f64);
            }
            Probe { held, needed: needs(row) }
        };
        let probes = held.into_iter().zip(blocked).map(probe).collect();
        if let Some(largest) = steps.iter().map(|step| step.decoding).max() {
            most.requests = largest.into();
            most.tokens = steps.iter().map(|step| step.context_tokens).max().unwrap_or(0) as f64;
        }
        let knows_tokens = holders.iter().all(|holder| holder.row.input_tokens.is_some());
        Self { probes, most, knows_tokens }
    }

    pub(super) fn most_requests(&self) -> u64 {
        (self.most.requests as u64).max(1)
    }

    /// About how many tokens the cache holds, if it is the limit.
    pub(super) fn most_tokens(&self) -> Option<u64> {
        (self.knows_tokens && self.most.tokens > 0.0).then_some(self.most.tokens as u64)
    }

    /// The most that was ever held, and the largest request that waited, each with all its output.
    pub(super) fn most_needed(&self) -> Option<f64> {
        self.knows_tokens.then(|| self.most.reserved * (1.0 + self.largest_need()))
    }

    /// The largest prompt that waited, over the most that was held.
    pub(super) fn largest_need(&self) -> f64 {
        let largest = self.probes.iter().map(|probe| probe.needed.reserved).fold(0.0, f64::max);
        largest / self.most.reserved.max(1.0)
    }

    fn share(&self, holds: impl Fn(&Probe) -> bool) -> f64 {
        self.probes.iter().filter(|probe| holds(probe)).count() as f64
            / self.probes.len().max(1) as f64
    }

    pub(super) fn has_constant_count(&self) -> bool {
        self.share(|probe| probe.held.requests >= self.most.requests) >= MIN_FULL_SHARE
    }

    /// Whether requests waited while the batch was still filling, one by one.
    pub(super) fn had_room(&self) -> bool {
        let waits =
            GROWING_WAITS.min(self.most.requests as usize - usize::from(self.most.requests > 0.0));
        let Some(first) = self.probes.get(..waits).filter(|first| first.len() > 1) else {
            return false;
        };
        let is_far_from_full =
            first[0].held.reserved + first[0].needed.reserved < NEARLY_FULL * self.most.reserved;
        is_far_from_full
            && first.is_sorted_by(|a, b| a.held.requests < b.held.requests)
            && first.iter().all(|probe| probe.held.requests < self.most.requests)
    }

    /// Whether a limit on tokens explains the waits exactly. Without the prompts' lengths, it may.
    pub(super) fn has_constant_tokens(&self) -> bool {
        !self.knows_tokens || self.share_full(1.0) >= 1.0 - MAX_FITTING_SHARE
    }

    pub(super) fn has_nearly_constant_tokens(&self) -> bool {
        self.knows_tokens && self.share_full(NEARLY_FULL) >= MIN_NEARLY_FULL_SHARE
    }

    /// The share of waits at which the next request would have passed `level` of the most held.
    fn share_full(&self, level: f64) -> f64 {
        let by = |tokens: fn(&Held) -> f64| match tokens(&self.most) {
            0.0 => 0.0,
            most => self.share(|probe| tokens(&probe.held) + tokens(&probe.needed) > level * most),
        };
        by(|held| held.tokens).max(by(|held| held.reserved))
    }
}

/// What was held at each of the `moments`, and the most that ever was.
fn held_at(
    holders: &[Holder],
    start: fn(&Holder) -> RunTime,
    moments: &[(&Row, RunTime)],
) -> (Vec<Held>, Held) {
    let edges = |holder: &Holder| {
        let reserved = needs(holder.row).reserved as u32;
        [(start(holder), 1_i8, reserved), (holder.row.done, -1, reserved)]
    };
    let mut edges: Vec<_> = holders.iter().flat_map(edges).collect();
    edges.sort_unstable_by_key(|&(at, sign, _)| (at, sign));
    let (mut now, mut most) = (Held::default(), Held::default());
    let mut held = Vec::with_capacity(moments.len());
    for (at, sign, reserved) in edges {
        while moments.get(held.len()).is_some_and(|&(_, moment)| moment < at) {
            held.push(now);
        }
        now.requests += f64::from(sign);
        now.reserved += f64::from(sign) * f64::from(reserved);
        most.requests = most.requests.max(now.requests);
        most.reserved = most.reserved.max(now.reserved);
    }
    (held, most)
}

fn needs(row: &Row) -> Held {
    let prompt = f64::from(row.input_tokens.or(row.asked_input_tokens).unwrap_or(0));
    let output = f64::from(row.asked_output_tokens.or(row.output_tokens).unwrap_or(0));
    Held { requests: 1.0, tokens: prompt, reserved: prompt + output }
}
