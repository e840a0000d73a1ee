//! One metric of two runs: the ratio, its interval and the verdict.

use serde::Serialize;

use super::pairing::Pairing;
use crate::interval::{MIN_VALUES, of_difference};
use crate::metric::{Basis, Estimate};
use crate::{Analysis, Metric, Summary};

/// For a ratio that lies right on the threshold, no number of requests gives a verdict. So the
/// interval is never asked to be narrower than this share of the threshold, or than the floor.
const MIN_HALF_WIDTH_SHARE: f64 = 0.25;
const MIN_HALF_WIDTH: f64 = 1e-3;
/// From 99% to 97% triples the misses, so attainment may change by at most one point as noise.
const MAX_ATTAINMENT_NOISE: f64 = 0.01;
/// One request in a thousand.
const MAX_FAILURE_NOISE: f64 = 0.001;
/// A change is large from this factor past the worst that the base shows by chance. A share is from
/// this many points.
const LARGE_FACTOR: f64 = 2.0;
const LARGE_SHARE: f64 = 0.25;
/// The waits that two paired runs missed are at most this many times the lower mean. With no bound,
/// no run near saturation could show that every request got slower.
const MAX_UNSEEN_FACTOR: f64 = 2.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Better,
    Worse,
    Same,
    Unclear,
}

impl std::fmt::Display for Verdict {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[derive(Debug, Serialize)]
pub struct Change {
    pub base: f64,
    pub new: f64,
    /// New over base. It is not finite, and so null in JSON, if no request of the base met the SLOs.
    pub ratio: f64,
    pub interval: Option<[f64; 2]>,
    pub verdict: Verdict,
    /// Requests were compared with their like in the other run.
    pub paired: bool,
    /// About how many more requests on each side would settle an `unclear`, if the ratio holds.
    pub more_requests: Option<u64>,
    /// It is `unclear`, but so much worse that a gate must not let it pass.
    pub is_far_worse: bool,
    /// Whether the interval leaves room for it to be better, and to be worse.
    #[serde(skip)]
    room: [bool; 2],
}

/// A change on the scale that it is judged on: of logarithms or, for attainment, of shares.
struct Shift {
    by: f64,
    /// How far below and above that the truth may lie.
    widths: Option<[f64; 2]>,
    noise: f64,
}

impl Change {
    pub(super) fn between(
        metric: Metric,
        [base, new]: [&Analysis; 2],
        pairing: Option<&Pairing>,
        threshold: f64,
    ) -> Option<Self> {
        let paired = pairing.filter(|_| metric.is_mean()).and_then(|all| all.widths(metric));
        let sides = [&metric.estimate_in(base)?, &metric.estimate_in(new)?];
        let paired = paired.map(|widths| with_unseen_waits(widths, metric, [base, new]));
        let change = Self::new(metric, sides, paired, threshold);
        let is_luck =
            metric == Metric::OutputTokensPerS && paired.is_none() && both_kept_up([base, new]);
        Some(if is_luck { change.within_noise() } else { change })
    }

    /// `paired` are the widths that pairing gave, if it did.
    pub(crate) fn new(
        metric: Metric,
        [base, new]: [&Estimate; 2],
        paired: Option<[f64; 2]>,
        threshold: f64,
    ) -> Self {
        let ratio = new.value / base.value;
        // Pairing can only add to what the two runs show by themselves.
        let narrower = |one: [f64; 2], other: [f64; 2]| [0, 1].map(|end| one[end].min(other[end]));
        let widths = paired.into_iter().chain(unpaired_widths(base, new)).reduce(narrower);
        let (shift, interval) = if metric.is_share() {
            let most =
                if metric == Metric::Failures { MAX_FAILURE_NOISE } else { MAX_ATTAINMENT_NOISE };
            let noise = threshold.min(most);
            let ends = widths.filter(|_| base.value > 0.0).map(|[below, above]| {
                [(new.value - below).max(0.0), new.value + above].map(|end| end / base.value)
            });
            (Shift { by: new.value - base.value, widths, noise }, ends)
        } else {
            let ends = widths.map(|[below, above]| [ratio / below.exp(), ratio * above.exp()]);
            (Shift { by: ratio.ln(), widths, noise: threshold.ln_1p() }, ends)
        };
        let has_no_failure = metric == Metric::Failures && base.value.max(new.value) == 0.0;
        let verdict = if has_no_failure { Verdict::Same } else { shift.verdict(metric) };
        let fewest = base.count.min(new.count);
        let mut room = if has_no_failure { [false; 2] } else { shift.room() };
        if metric.is_higher_better() {
            room.reverse();
        }
        Self {
            base: base.value,
            new: new.value,
            ratio,
            interval,
            verdict,
            paired: paired.is_some(),
            more_requests: (verdict == Verdict::Unclear && fewest > 0)
                .then(|| shift.more_requests(fewest)),
            is_far_worse: verdict == Verdict::Unclear && is_far_worse(metric, base, new, threshold),
            room,
        }
    }

    /// For a change that something other than the server explains, such as a noisy machine.
    pub(crate) fn within_noise(self) -> Self {
        let verdict = if self.verdict == Verdict::Same { Verdict::Same } else { Verdict::Unclear };
        Self { verdict, is_far_worse: false, ..self }
    }

    /// A change whose verdict was reached by another test.
    pub(super) fn decided(base: f64, new: f64, verdict: Verdict) -> Self {
        Self {
            base,
            new,
            ratio: new / base,
            interval: None,
            verdict,
            paired: false,
            more_requests: None,
            is_far_worse: false,
            room: [false; 2],
        }
    }

    /// For a change that no number of requests would give a meaning.
    pub(super) fn without_verdict(self) -> Self {
        Self { room: [false; 2], ..self.within_noise() }
    }

    /// It is worse, or so much worse that a gate must not let it pass.
    pub fn is_regression(&self) -> bool {
        self.verdict == Verdict::Worse || self.is_far_worse
    }

    /// Whether more requests might show it to be `Better` or `Worse`.
    pub fn may_be(&self, verdict: Verdict) -> bool {
        match verdict {
            Verdict::Better => self.room[0],
            Verdict::Worse => self.room[1],
            _ => false,
        }
    }
}

/// Two servers that took all of one random load have the throughput of their arrivals.
fn both_kept_up(sides: [&Analysis; 2]) -> bool {
    let [base, new] = sides.map(|side| &side.summary);
    let kept_up = |run: &&Summary| !run.queue_grows() && run.requests.unfinished == 0;
    base.run.workload.load == new.run.workload.load
        && Metric::Ttft.has_rare_waits(base)
        && sides.iter().all(|side| !side.rows.is_empty())
        && [base, new].iter().all(kept_up)
}

fn is_far_worse(metric: Metric, base: &Estimate, new: &Estimate, threshold: f64) -> bool {
    let factor = LARGE_FACTOR.max(1.0 + threshold);
    match metric {
        Metric::Failures => new.value >= base.worst_by_chance + LARGE_SHARE,
        Metric::Attainment => new.value <= base.worst_by_chance - LARGE_SHARE,
        Metric::OutputTokensPerS => new.value * factor <= base.worst_by_chance,
        _ => new.value >= base.worst_by_chance * factor,
    }
}

/// Paired runs share their luck. Waits that both missed would add to both means, and so bring the
/// ratio nearer to 1.
fn with_unseen_waits(mut widths: [f64; 2], metric: Metric, sides: [&Analysis; 2]) -> [f64; 2] {
    let nearer = || {
        let [base, new] = sides.map(|side| metric.value_in(&side.summary));
        let (base, new) = (base?, new?);
        let quicker = sides[usize::from(new < base)];
        let least = base.min(new);
        let unseen = (metric.interval_in(quicker)?[1] - least).min(MAX_UNSEEN_FACTOR * least);
        Some((new / base).ln() - ((new + unseen) / (base + unseen)).ln())
    };
    if let Some(by) = nearer().filter(|_| metric.has_rare_waits(&sides[0].summary)) {
        let end = &mut widths[usize::from(by < 0.0)];
        *end = end.max(by.abs());
    }
    widths
}

fn unpaired_widths(base: &Estimate, new: &Estimate) -> Option<[f64; 2]> {
    Some(of_difference(widths_beside(new, base)?, widths_beside(base, new)?))
}

/// How far below and above `own` its truth may lie, when it is compared with `other`.
fn widths_beside(own: &Estimate, other: &Estimate) -> Option<[f64; 2]> {
    Some(match (own.basis.as_ref()?, other.basis.as_ref()?) {
        (Basis::Mean(series), Basis::Mean(other)) => series.widths_beside(other),
        (Basis::Share(share), Basis::Share(other)) => share.widths_beside(other),
        (Basis::Percentile(sample, share), _) => {
            // A shorter run has a lower p99, since it meets fewer of the rare long waits.
            let part = (other.count as f64 / own.count as f64).min(1.0);
            let [low, high] = sample.bounds(*share, part);
            let low = Some(low).filter(|&low| low > 0.0)?;
            [(own.value / low).ln().max(0.0), (high / own.value).ln().max(0.0)]
        }
        _ => return None,
    })
}

impl Shift {
    fn ends(&self) -> Option<[f64; 2]> {
        self.widths.map(|[below, above]| [self.by - below, self.by + above])
    }

    /// Whether it may be lower, and higher, by more than the noise.
    fn room(&self) -> [bool; 2] {
        self.ends().map_or([true; 2], |[low, high]| [low < -self.noise, high > self.noise])
    }

    /// A change counts only if its whole interval lies beyond the noise.
    fn verdict(&self, metric: Metric) -> Verdict {
        let (higher, lower) = match metric.is_higher_better() {
            true => (Verdict::Better, Verdict::Worse),
            false => (Verdict::Worse, Verdict::Better),
        };
        match self.ends() {
            Some([low, _]) if low > self.noise => higher,
            Some([_, high]) if high < -self.noise => lower,
            _ if self.room() == [false; 2] => Verdict::Same,
            _ => Verdict::Unclear,
        }
    }

    /// An interval narrows with the square root of the number of requests. This many more would make
    /// it fit on one side of the noise.
    fn more_requests(&self, requests: usize) -> u64 {
        let Some([below, above]) = self.widths else {
            return MIN_VALUES.saturating_sub(requests).max(1) as u64;
        };
        let distance = (self.by.abs() - self.noise).abs();
        let wanted = distance.max(self.noise * MIN_HALF_WIDTH_SHARE).max(MIN_HALF_WIDTH);
        let factor = (below.midpoint(above) / wanted).powi(2);
        (requests as f64 * (factor - 1.0)).round().max(1.0) as u64
    }
}
