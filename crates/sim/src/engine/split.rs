//! The prefill pool of a split deployment, and the links from it to the engines that decode.

use std::collections::HashMap;

use tokentime_record::{Nanos, RunTime};

use super::pool::Pool;
use super::{Config, Curve, Curves, Finish, Job, Sequence, Split};

pub(super) struct PrefillPool {
    split: Split,
    pub(super) pool: Pool,
    /// The jobs that it has, as the decode pool will get them.
    pub(super) jobs: HashMap<u64, (Job, Finish)>,
    /// By the engine that they lead to.
    links_free: HashMap<usize, RunTime>,
}

impl PrefillPool {
    /// With the pool that decodes. Measured costs give a prefill server's step as `prompt_step_ms`.
    pub(super) fn new(config: &Config, split: Split) -> (Self, Pool) {
        let speed = config.replica_speeds.first().copied().unwrap_or(1.0);
        let prefill = Config {
            max_seqs: usize::MAX,
            curves: config.curves.clone().map(|own| Curves { decode: Curve::default(), ..own }),
            replica_speeds: vec![speed; split.prefill_replicas.max(1) as usize],
            ranks: 1,
            ..config.clone()
        };
        let decode = Config {
            curves: config.curves.clone().map(|own| Curves { prompt_step_ms: 0.0, ..own }),
            max_batched_tokens: None,
            cpu_cache: None,
            ..config.clone()
        };
        let (jobs, links_free) = Default::default();
        (Self { split, pool: Pool::new(&prefill), jobs, links_free }, Pool::new(&decode))
    }

    pub(super) fn submit(&mut self, job: Job, finish: Finish) {
        let later = Job { blocks: Vec::new(), context: None, prefix: None, ..job };
        self.jobs.insert(job.id, (later, finish));
        let engine = self.pool.route(&job);
        self.pool.engines[engine].submit(Job { output_tokens: 1, ..job }, Finish::Length);
    }

    /// Makes a change, and hands the prompts that it finished over to `decode`.
    pub(super) fn change(&mut self, engine: usize, at: RunTime, decode: &mut Pool) {
        let mut read = Vec::new();
        self.pool.change(engine, at, &mut read);
        for token in read {
            let Some((job, finish)) = self.jobs.remove(&token.id) else { continue };
            let engine = decode.route(&job);
            let step = decode.engines[engine].step_under_way().unwrap_or_default();
            let times = |time: Nanos, count: f64| Nanos::new((time.get() as f64 * count) as u64);
            let link_free = self.links_free.entry(engine).or_default();
            *link_free = (at + times(step.duration, self.split.hand_over_steps)).max(*link_free)
                + times(self.split.transfer_per_1k_tokens, f64::from(job.input_tokens) / 1e3);
            let mut sequence =
                Sequence::new(Job { arrived: *link_free, ..job }, finish, token.cached_tokens);
            sequence.handed_over = Some(at);
            decode.engines[engine].receive(sequence);
        }
    }
}
