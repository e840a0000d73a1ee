//! The engine itself: a queue, a limit on running sequences, and a cost for each step.
//! It is handed the time, so it runs as well on a made-up clock as on a real one.

mod batching;
mod fixed;

use std::collections::VecDeque;

use tokentime_record::{Nanos, RunTime};

use batching::Batching;
use fixed::Fixed;

#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// The most sequences that run at once; the rest wait.
    pub max_seqs: usize,
    pub timing: Timing,
}

#[derive(Clone, Copy, Debug)]
pub enum Timing {
    /// Running sequences share steps, each of which gives every one of them a token.
    Batching(Costs),
    /// Each running sequence keeps its own time, whatever the others do.
    Fixed { first: Nanos, gap: Nanos },
}

/// A step takes `step`, plus the prefill of the sequences that join, plus a share for each other.
#[derive(Clone, Copy, Debug)]
pub struct Costs {
    pub step: Nanos,
    pub prefill_per_token: Nanos,
    pub step_per_seq: Nanos,
}

impl Default for Config {
    fn default() -> Self {
        let costs = Costs {
            step: Nanos::from_millis(4),
            prefill_per_token: Nanos::from_micros(100),
            step_per_seq: Nanos::from_micros(100),
        };
        Self { max_seqs: 256, timing: Timing::Batching(costs) }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Job {
    pub id: u64,
    pub arrived: RunTime,
    pub input_tokens: u32,
    pub output_tokens: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Token {
    pub id: u64,
    pub at: RunTime,
    /// When its sequence left the queue.
    pub scheduled: RunTime,
    /// From 1.
    pub number: u32,
    pub is_last: bool,
}

struct Sequence {
    job: Job,
    scheduled: RunTime,
    made: u32,
}

impl Sequence {
    fn next_token(&mut self, at: RunTime) -> Token {
        self.made += 1;
        let is_last = self.made >= self.job.output_tokens;
        Token { id: self.job.id, at, scheduled: self.scheduled, number: self.made, is_last }
    }
}

/// Decides when the tokens of running sequences come.
trait Runner: Send {
    /// When something next happens, given the jobs that wait.
    fn next_change(&self, waiting: &VecDeque<Job>) -> Option<RunTime>;

    /// Makes that change, which is due `at`.
    fn change(&mut self, at: RunTime, waiting: &mut VecDeque<Job>, tokens: &mut Vec<Token>);

    fn cancel(&mut self, id: u64, now: RunTime);
}

pub struct Engine {
    waiting: VecDeque<Job>,
    runner: Box<dyn Runner>,
}

impl Engine {
    pub fn new(config: Config) -> Self {
        let runner: Box<dyn Runner> = match config.timing {
            Timing::Batching(costs) => Box::new(Batching::new(config, costs)),
            Timing::Fixed { first, gap } => Box::new(Fixed::new(config, first, gap)),
        };
        Self { waiting: VecDeque::new(), runner }
    }

    pub fn submit(&mut self, job: Job) {
        self.waiting.push_back(job);
    }

    pub fn cancel(&mut self, id: u64, now: RunTime) {
        self.waiting.retain(|job| job.id != id);
        self.runner.cancel(id, now);
    }

    pub fn next_change(&self) -> Option<RunTime> {
        self.runner.next_change(&self.waiting)
    }

    /// Makes the next change if it is due by `now`, and says whether there was one.
    pub fn advance(&mut self, now: RunTime, tokens: &mut Vec<Token>) -> bool {
        let due = self.next_change().filter(|&at| at <= now);
        due.map(|at| self.runner.change(at, &mut self.waiting, tokens)).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The token times, in ms, of jobs given as arrival, input and output.
    fn play(config: Config, jobs: &[(u64, u32, u32)]) -> Vec<Vec<u64>> {
        let (mut engine, mut tokens) = (Engine::new(config), Vec::new());
        for (&(arrived, input_tokens, output_tokens), id) in jobs.iter().zip(0..) {
            engine.submit(Job {
                id,
                arrived: RunTime::from_millis(arrived),
                input_tokens,
                output_tokens,
            });
        }
        while engine.advance(RunTime::from_millis(1 << 30), &mut tokens) {}
        let times =
            |id| tokens.iter().filter(|t| t.id == id).map(|t| t.at.get() / 1_000_000).collect();
        (0..jobs.len() as u64).map(times).collect()
    }

    fn batching(max_seqs: usize) -> Config {
        let ms = Nanos::from_millis;
        let costs = Costs { step: ms(10), prefill_per_token: ms(1), step_per_seq: ms(2) };
        Config { max_seqs, timing: Timing::Batching(costs) }
    }

    #[test]
    fn a_newcomer_joins_at_the_next_step_and_slows_it() {
        // Steps: 10 + 20; 10 + 5 + 2; 10 + 2 + 2; 10 + 2.
        assert_eq!(
            play(batching(8), &[(0, 20, 4), (1, 5, 2)]),
            [vec![30, 47, 61, 73], vec![47, 61]]
        );
    }

    #[test]
    fn jobs_past_the_limit_wait_and_an_idle_engine_starts_at_once() {
        let want = [[30, 42], [72, 84], [530, 542]];
        assert_eq!(play(batching(1), &[(0, 20, 2), (0, 20, 2), (500, 20, 2)]), want);
    }

    #[test]
    fn case_21_fixed_timing_on_one_slot() {
        let timing = Timing::Fixed { first: Nanos::from_millis(100), gap: Nanos::from_millis(10) };
        let times = play(Config { max_seqs: 1, timing }, &[(0, 32, 11); 5]);
        assert_eq!(times.iter().map(|t| t[0]).collect::<Vec<_>>(), [100, 300, 500, 700, 900]);
        assert_eq!(times[4][10], 1000);
    }
}
