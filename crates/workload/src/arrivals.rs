//! The schedule of an open loop. It never reads a clock.

use rand_distr::{Distribution, Gamma};
use tokentime_record::{Arrival, Nanos, Ramp, RampCurve};

use crate::{RandomStream, random};

/// When each request is due, counted from the start. It never goes backward.
pub type Schedule = Box<dyn Iterator<Item = Nanos> + Send>;

/// The first `count` arrivals, scaled so that the last comes at `count / rate`, as vLLM's do.
pub fn stretched(rate: f64, arrival: Arrival, seed: u64, count: u64) -> Schedule {
    let last = arrival_times(rate, arrival, seed).take(count as usize).last().unwrap_or_default();
    let scale = if last > Nanos::ZERO { count as f64 / rate / last.secs() } else { 1.0 };
    Box::new(
        arrival_times(rate, arrival, seed)
            .map(move |at| Nanos::new((at.get() as f64 * scale) as u64)),
    )
}

/// Moves arrivals made at `rate` so that the rate rises to that over the ramp.
pub fn ramped(arrivals: Schedule, rate: f64, ramp: Ramp) -> Schedule {
    let span = ramp.span.secs();
    let slope = (rate - ramp.from) / span;
    let requests_in_ramp = span * rate.midpoint(ramp.from);
    Box::new(arrivals.map(move |at| {
        // Solves count = from × t + slope × t² / 2 for t: when the ramp reaches this many requests.
        let count = at.secs() * rate;
        let seconds = match count {
            0.0 => 0.0,
            _ if count < requests_in_ramp => {
                2.0 * count / (ramp.from + (ramp.from.powi(2) + 2.0 * slope * count).sqrt())
            }
            _ => span + (count - requests_in_ramp) / rate,
        };
        Nanos::new((seconds * 1e9).round() as u64)
    }))
}

/// A rate that rises with each request, from the first to the last, as vLLM's ramps do.
#[derive(Clone, Copy)]
pub struct RequestRamp {
    pub curve: RampCurve,
    pub from: f64,
    pub to: f64,
    pub requests: u64,
}

impl RequestRamp {
    /// The rate during the gap before request `index`.
    fn rate(self, index: u64) -> f64 {
        let progress = (index as f64 / (self.requests.max(2) - 1) as f64).min(1.0);
        match self.curve {
            RampCurve::Linear => self.from + (self.to - self.from) * progress,
            RampCurve::Exponential => self.from * (self.to / self.from).powf(progress),
        }
    }

    /// The mean time from the first request to the last.
    pub fn span(self) -> Nanos {
        Nanos::new(((1..self.requests).map(|index| 1e9 / self.rate(index)).sum::<f64>()) as u64)
    }

    /// Stretches each gap of `arrivals`, which were made at the full rate.
    pub fn apply(self, arrivals: Schedule) -> Schedule {
        let (mut previous, mut nanos) = (Nanos::ZERO, 0.0);
        Box::new(arrivals.zip(0..).map(move |(at, index)| {
            nanos += at.saturating_sub(previous).get() as f64 * self.to / self.rate(index);
            previous = at;
            Nanos::new(nanos.round() as u64)
        }))
    }
}

/// When each concurrency slot of a closed loop opens during a ramp. At least one opens at the start.
pub fn openings(slots: u32, ramp: Ramp) -> Schedule {
    let first = (ramp.from as u32).clamp(1, slots);
    let share =
        move |slot: u32| f64::from(slot.saturating_sub(first)) / f64::from((slots - first).max(1));
    Box::new((1..=slots).map(move |slot| Nanos::new((ramp.span.get() as f64 * share(slot)) as u64)))
}

/// When each request is due, counted from the first, at a mean of `rate` per second.
///
/// # Panics
/// If the burstiness is not positive and finite.
pub fn arrival_times(rate: f64, arrival: Arrival, seed: u64) -> impl Iterator<Item = Nanos> + Send {
    let shape = match arrival {
        Arrival::Constant | Arrival::Trace => None,
        Arrival::Poisson => Some(1.0),
        Arrival::Gamma { burstiness } => Some(burstiness),
    };
    let gaps = shape.map(|shape| Gamma::new(shape, 1.0 / shape).expect("burstiness is positive"));
    let mut rng = random(seed, RandomStream::Arrivals, 0);
    // Time is summed in mean gaps and scaled last, so a constant schedule never drifts.
    std::iter::successors(Some(0.0), move |at| {
        Some(at + gaps.map_or(1.0, |gaps| gaps.sample(&mut rng)))
    })
    .map(move |at: f64| Nanos::new((at * 1e9 / rate).round() as u64))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_constant_schedule_does_not_drift() {
        assert_eq!(
            arrival_times(200.0, Arrival::Constant, 1).nth(1999),
            Some(Nanos::from_millis(9995))
        );
    }

    #[test]
    fn a_ramp_over_requests_gives_each_gap_its_own_rate() {
        // The rates are 1, 2.5, 4 and 1, 2, 4. The first request has no gap before it.
        for (curve, want_ms) in
            [(RampCurve::Linear, [0, 400, 650]), (RampCurve::Exponential, [0, 500, 750])]
        {
            let ramp = RequestRamp { curve, from: 1.0, to: 4.0, requests: 3 };
            let times = ramp.apply(Box::new(arrival_times(4.0, Arrival::Constant, 0)));
            assert_eq!(Vec::from_iter(times.take(3)), want_ms.map(Nanos::from_millis), "{curve:?}");
            assert_eq!(ramp.span(), Nanos::from_millis(want_ms[2]));
        }
    }

    #[test]
    fn gaps_have_the_mean_and_spread_of_their_distribution() {
        // A gamma distribution of shape k has a coefficient of variation of 1 / sqrt(k).
        let gamma = |burstiness| Arrival::Gamma { burstiness };
        for (arrival, variation) in [(Arrival::Poisson, 1.0), (gamma(0.25), 2.0), (gamma(4.0), 0.5)]
        {
            let times: Vec<f64> =
                arrival_times(50.0, arrival, 3).take(50_001).map(Nanos::secs).collect();
            let mean = times[50_000] / 50_000.0;
            let variance =
                times.windows(2).map(|t| (t[1] - t[0] - mean).powi(2)).sum::<f64>() / 50_000.0;
            assert!((mean / 0.02 - 1.0).abs() < 0.03, "{arrival:?}: mean {mean}");
            assert!((variance.sqrt() / mean / variation - 1.0).abs() < 0.03, "{arrival:?}");
        }
    }
}
