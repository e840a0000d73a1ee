//! Plans the warm-up. By default it reaches every target, and then the load's concurrency.

use tokentime_engine::Phase;
use tokentime_record::{Bound, Lengths, Load, Nanos, Workload};
use tokentime_workload::{PromptStream, Schedule, Shape};

/// The wave's prompts are short, so that all of its requests are soon decoding together.
const WAVE_INPUT_TOKENS: u32 = 32;
/// OpenAI's Responses API accepts no lower limit.
const WAVE_OUTPUT_TOKENS: u32 = 16;
/// A server that runs few requests at a time could otherwise take minutes.
const WAVE_LIMIT: Nanos = Nanos::from_secs(5);
/// An open loop's concurrency is not known before it runs. Its wave is one second of arrivals,
/// up to the default batch size of most engines.
const MAX_OPEN_LOOP_WAVE: u32 = 256;
/// With these in a request, a server refuses a low limit on the output.
const FIELDS_THAT_NEED_LONG_OUTPUT: [&str; 2] = ["min_tokens", "thinking"];
const ONE_AT_A_TIME: Load = Load::Closed { concurrency: 1 };

/// Replaces the warm-up of one request with the default for this load.
pub(super) fn set_default(workload: &mut Workload, targets: usize) {
    workload.warmup.requests = Some(targets.max(1) as u64);
    workload.warmup_wave = wave_size(workload);
}

/// `None` if requests go one at a time, or if the user asked for the load to rise slowly.
fn wave_size(workload: &Workload) -> Option<u32> {
    let concurrency = match workload.load {
        Load::Open { rate, cap, .. } => {
            (rate.ceil() as u32).min(cap.unwrap_or(u32::MAX)).min(MAX_OPEN_LOOP_WAVE)
        }
        closed => closed.slots()?,
    };
    let size = u64::from(concurrency).min(workload.bound.requests.unwrap_or(u64::MAX)) as u32;
    (size > 1 && workload.ramp.is_none()).then_some(size)
}

/// Makes the warm-up's phases.
pub(super) struct Warmup<'a> {
    /// This shard's part of the workload.
    pub(super) workload: &'a Workload,
    pub(super) shape: Shape,
    pub(super) prompts: &'a dyn Fn(Shape) -> PromptStream,
}

impl Warmup<'_> {
    /// The warm-up that the user asked for, which has the load's own shape.
    pub(super) fn given(&self, schedule: Option<Schedule>) -> Vec<Phase> {
        vec![Phase { load: self.workload.load, schedule, ..self.phase(0, self.workload.warmup) }]
    }

    /// The first request is a phase of its own, so that a fatal error ends the run at once.
    pub(super) fn by_default(&self) -> Vec<Phase> {
        let bound = self.workload.warmup;
        let targets = bound.requests.unwrap_or(1);
        let mut phases = vec![
            self.phase(0, Bound { requests: Some(1), ..bound }),
            self.phase(1, Bound { requests: Some(targets - 1), ..bound }),
        ];
        if let Some(size) = wave_size(self.workload) {
            let wave = Bound { requests: Some(size.into()), duration: Some(WAVE_LIMIT) };
            phases.push(Phase {
                load: Load::Waves { size },
                grace: Nanos::ZERO,
                ..self.short_phase(targets, wave)
            });
            // These wait behind what is left of the wave, so that measuring starts on idle servers.
            let last = self.short_phase(targets + u64::from(size), bound);
            phases.push(Phase { only_after_cutoff: true, ..last });
        }
        phases
    }

    fn phase(&self, first_index: u64, bound: Bound) -> Phase {
        self.phase_of(self.shape.clone(), first_index, bound)
    }

    fn short_phase(&self, first_index: u64, bound: Bound) -> Phase {
        let at_most = |most: u32, usual: &Lengths| Lengths::Fixed(most.min(usual.mean() as u32));
        let mut shape = Shape { prefixes: None, pairs: None, ..self.shape.clone() };
        shape.input = at_most(WAVE_INPUT_TOKENS, &shape.input);
        let body = &self.workload.body;
        if !FIELDS_THAT_NEED_LONG_OUTPUT.iter().any(|field| body.contains_key(*field)) {
            shape.output = at_most(WAVE_OUTPUT_TOKENS, &shape.output);
        }
        self.phase_of(shape, first_index, bound)
    }

    fn phase_of(&self, shape: Shape, first_index: u64, bound: Bound) -> Phase {
        let prompts = Box::new((self.prompts)(shape).skip(first_index as usize));
        Phase {
            warmup: true,
            first_index,
            ..Phase::new(ONE_AT_A_TIME, bound, self.workload.grace, prompts)
        }
    }
}

#[cfg(test)]
mod tests {
    use tokentime_record::{Arrival, Ramp};

    use super::*;

    #[test]
    fn the_wave_is_as_large_as_the_load_gets() {
        let closed = |concurrency| Load::Closed { concurrency };
        let open = |rate, cap| Load::Open { rate, arrival: Arrival::Poisson, cap };
        for (name, load, requests, want) in [
            ("one user", closed(1), None, None),
            ("many users", closed(24), None, Some(24)),
            ("fewer requests than users", closed(24), Some(5), Some(5)),
            ("batches", Load::Waves { size: 8 }, None, Some(8)),
            ("a low rate", open(0.5, None), None, None),
            ("a second of arrivals", open(7.5, Some(1000)), None, Some(8)),
            ("a capped rate", open(50.0, Some(4)), None, Some(4)),
            ("a very high rate", open(1e6, None), None, Some(256)),
        ] {
            let bound = Bound { requests, duration: None };
            let mut workload = Workload { load, bound, ..Workload::default() };
            assert_eq!(wave_size(&workload), want, "{name}");
            workload.ramp =
                Some(Ramp { from: 0.0, span: Nanos::from_secs(1), over_requests: None });
            assert_eq!(wave_size(&workload), None, "{name}, with a ramp");
        }
    }
}
