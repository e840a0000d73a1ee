//! Replicas that take requests in turn. Each is one engine, or several ranks in lockstep.

use tokentime_record::RunTime;

use super::replica::Replica;
use super::{Config, Job, Step, Token};

pub(super) struct Pool {
    /// The ranks of each replica in turn.
    pub(super) engines: Vec<Replica>,
    ranks: usize,
    submitted: usize,
}

impl Pool {
    pub(super) fn new(config: &Config) -> Self {
        let speeds =
            if config.replica_speeds.is_empty() { &[1.0] } else { &config.replica_speeds[..] };
        let ranks = config.ranks.max(1) as usize;
        let each = speeds.iter().flat_map(|&speed| std::iter::repeat_n(speed, ranks));
        let engines = each.zip(0..).map(|(speed, number)| Replica::new(config, number, speed));
        Self { engines: engines.collect(), ranks, submitted: 0 }
    }

    /// The engine that gets a job. Within a replica, that is the least busy rank.
    pub(super) fn route(&mut self, job: &Job) -> usize {
        let (turn, replicas) = (self.submitted, self.engines.len() / self.ranks);
        self.submitted += 1;
        if let Some(route) = job.context.and_then(|context| context.route) {
            return route as usize % self.engines.len();
        }
        let first = turn % replicas * self.ranks;
        let ranks = (0..self.ranks).map(|rank| first + (rank + turn / replicas) % self.ranks);
        ranks.min_by_key(|&engine| self.engines[engine].load()).unwrap_or(first)
    }

    /// With the engine that makes it.
    pub(super) fn next_change(&self) -> Option<(RunTime, usize)> {
        let each = self.engines.iter().enumerate();
        each.filter_map(|(position, own)| Some((own.next_change()?, position))).min()
    }

    /// Makes that change, and gives the step that it ended. Among ranks, that is the largest.
    pub(super) fn change(
        &mut self,
        engine: usize,
        at: RunTime,
        tokens: &mut Vec<Token>,
    ) -> Option<Step> {
        if self.ranks == 1 {
            return self.engines[engine].change(at, tokens);
        }
        let first = engine - engine % self.ranks;
        let ranks = &mut self.engines[first..first + self.ranks];
        let is_end = ranks.iter().any(|rank| rank.step_under_way().is_some());
        let is_due = |rank: &&mut Replica| match is_end {
            true => rank.step_under_way().is_some(),
            false => rank.next_change().is_some_and(|own| own <= at),
        };
        let ended = ranks.iter_mut().filter(is_due).filter_map(|rank| rank.change(at, tokens));
        let largest = ended.max_by_key(|step| step.decoding);
        if let Some(end) = ranks.iter().filter_map(|rank| Some(rank.step_under_way()?.end)).max() {
            ranks.iter_mut().for_each(|rank| rank.hold_until(end));
        }
        largest
    }
}
