//! What an engine held while a request was the next to be taken in: a constant count of requests,
//! a constant sum of tokens, or neither.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use tokentime_analysis::thresholds::{CLEARLY_LONGER, JOINING_STEPS, MOST, NOTABLE};
use tokentime_analysis::{Overlap, Row, mean, ratio};
use tokentime_record::{Nanos, RunTime};

use crate::clocks::Step;
use crate::cost::FirstToken;

#[derive(Clone, Copy, Default)]
struct Held {
    requests: f64,
    /// The prompts and the output so far, which is what vLLM allots.
    tokens: f64,
    /// The prompts and all the output asked for, which is what TensorRT-LLM allots.
    reserved: f64,
}

/// A request's time at the head of the queue.
struct Probe {
    ms: f64,
    /// What the engine held just before it made room.
    held: Held,
    /// The fewest tokens that it held meanwhile.
    least_tokens: f64,
    needed: Held,
}

pub(super) struct Occupancy {
    probes: Vec<Probe>,
    most: Held,
    knows_tokens: bool,
    /// Shorter waits are those of any request that joins a batch.
    joining_ms: f64,
    has_lag: bool,
}

impl Occupancy {
    /// `admissions` are in the order of their first tokens. `steps` is empty if they cannot be seen.
    /// A request is taken to have had its place for `lag_ms` before the steps show it, as during a transfer.
    pub(super) fn of(
        admissions: &[FirstToken],
        rows: &[Row],
        steps: &[Step],
        step_ms: f64,
        lag_ms: f64,
    ) -> Self {
        let joining_ms = JOINING_STEPS * step_ms;
        let mut running = Running { rows, ..Running::default() };
        let mut at_first_tokens = Running { rows, ..Running::default() };
        let mut most = Held::default();
        let mut probes = Vec::new();
        let mut previous = RunTime::START;
        for admission in admissions {
            let row = &rows[admission.row];
            let from = previous.max(row.sent.unwrap_or(previous));
            previous = before(admission.admitted, lag_ms).max(from);
            if admission.admission_wait > 0.0 {
                let first = running.at(from);
                let ms = previous.past(from).millis();
                // Under a stream interval, the start of a prefill is not known to the step.
                let held = running.at(before(previous, joining_ms + NOTABLE * ms).max(from));
                let least_tokens = first.tokens.min(held.tokens);
                probes.push(Probe { ms, held, least_tokens, needed: needs(row) });
            }
            running.add(admission.row);
            at_first_tokens.add(admission.row);
            let held = at_first_tokens.at(row.first_token.unwrap_or(previous));
            (most.tokens, most.reserved) =
                (most.tokens.max(held.tokens), most.reserved.max(held.reserved));
        }
        let knows_tokens = admissions.iter().all(|one| rows[one.row].input_tokens.is_some());
        let by_steps = steps.iter().map(|step| step.context_tokens as f64).reduce(f64::max);
        most.tokens = by_steps.unwrap_or(most.tokens);
        most.requests = most_running(admissions, rows, steps).max(1) as f64;
        Self { probes, most, knows_tokens, joining_ms, has_lag: lag_ms > 0.0 }
    }

    /// The share of the time at the head of the queue for which something `holds`.
    fn share(&self, holds: impl Fn(&Probe) -> bool) -> f64 {
        let holding = self.probes.iter().filter(|probe| holds(probe));
        ratio(holding.map(|probe| probe.ms).sum(), self.waiting_ms()).unwrap_or(0.0)
    }

    /// For how long some request was waiting.
    pub(super) fn waiting_ms(&self) -> f64 {
        self.probes.iter().map(|probe| probe.ms).sum()
    }

    pub(super) fn most_requests(&self) -> u64 {
        self.most.requests as u64
    }

    /// About how many tokens the cache holds, if it is the limit.
    pub(super) fn most_tokens(&self) -> Option<u64> {
        (self.knows_tokens && self.most.tokens > 0.0).then_some(self.most.tokens as u64)
    }

    /// The most that was ever held, and the largest request that waited, each with all its output.
    pub(super) fn most_needed(&self) -> Option<f64> {
        self.knows_tokens.then(|| self.most.reserved * (1.0 + self.largest_need()))
    }

    /// The largest request that waited, over the most that was held.
    pub(super) fn largest_need(&self) -> f64 {
        let largest = self.probes.iter().map(|probe| probe.needed.reserved).fold(0.0, f64::max);
        largest / self.most.reserved.max(1.0)
    }

    /// Whether the engine had its largest batch whenever requests waited, and that is why they did.
    pub(super) fn is_limited_by_count(&self) -> bool {
        // With too long a lag, any engine would seem to hold that many or more.
        let is_full = |count: f64| {
            count == self.most.requests || (count > self.most.requests && !self.has_lag)
        };
        self.share(|probe| is_full(probe.held.requests)) >= MOST && !self.is_paced_elsewhere()
    }

    /// Whether the sum of tokens was near its highest. Blocks and shared prefixes blur that sum.
    pub(super) fn has_nearly_constant_tokens(&self) -> bool {
        self.knows_tokens && self.share(|probe| self.is_nearly_full(probe)) >= MOST
    }

    fn is_nearly_full(&self, Probe { held, needed, .. }: &Probe) -> bool {
        held.requests > 0.0
            && (held.tokens + needed.tokens > MOST * self.most.tokens
                || held.reserved + needed.reserved > MOST * self.most.reserved)
    }

    /// Whether a full cache is ruled out: prompts waited that would have fitted beside as many
    /// tokens as were held at another time. `may_reserve` if the engine may allot all the output.
    pub(super) fn prompts_had_room(&self, may_reserve: bool) -> bool {
        let often = |fits: &dyn Fn(&Probe) -> bool| {
            self.share(|probe| probe.ms > self.joining_ms && fits(probe)) > NOTABLE / 2.0
        };
        self.knows_tokens
            && often(&|own| own.least_tokens + own.needed.tokens <= self.most.tokens)
            && (!may_reserve
                || often(&|own| own.held.reserved + own.needed.reserved <= self.most.reserved))
    }

    /// Whether requests got in no sooner while the engine had room than while it was full. They then
    /// came at the pace of something before it, which with equal replies also keeps the count constant.
    pub(super) fn is_paced_elsewhere(&self) -> bool {
        let has_room = |probe: &&Probe| {
            probe.held.requests < self.most.requests && !self.is_nearly_full(probe)
        };
        let with_room = || self.probes.iter().filter(has_room).map(|probe| probe.ms);
        let usual = mean(self.probes.iter().map(|probe| probe.ms));
        with_room().count() > 1 && mean(with_room()).map(|ms| ms * CLEARLY_LONGER) >= usual
    }
}

/// The requests that were taken in and have not ended, at times that never go back.
#[derive(Default)]
struct Running<'a> {
    rows: &'a [Row],
    /// With each one's position among the rows.
    ends: BinaryHeap<Reverse<(RunTime, usize)>>,
    /// With the tokens that they would have held at time zero.
    held: Held,
    tokens_per_ms: f64,
}

impl Running<'_> {
    fn add(&mut self, position: usize) {
        let row = &self.rows[position];
        self.ends.push(Reverse((row.done, position)));
        self.count(row, 1.0);
    }

    fn count(&mut self, row: &Row, sign: f64) {
        let first = row.first_token.unwrap_or(row.done);
        let pace = ratio(row.later_tokens.into(), row.done.past(first).millis()).unwrap_or(0.0);
        let own = needs(row);
        self.held.requests += sign;
        self.held.reserved += sign * own.reserved;
        self.held.tokens += sign * (own.tokens - pace * first.past(RunTime::START).millis());
        self.tokens_per_ms += sign * pace;
    }

    fn at(&mut self, time: RunTime) -> Held {
        while let Some(&Reverse((_, position))) = self.ends.peek().filter(|end| end.0.0 <= time) {
            self.ends.pop();
            self.count(&self.rows[position], -1.0);
        }
        let grown = self.tokens_per_ms * time.past(RunTime::START).millis();
        Held { tokens: self.held.tokens + grown, ..self.held }
    }
}

fn most_running(admissions: &[FirstToken], rows: &[Row], steps: &[Step]) -> usize {
    // From the middle of its prefill, a request does not overlap the one that it replaced.
    let held = |one: &FirstToken| {
        let row = &rows[one.row];
        Some((before(row.first_token?, one.own_prefill / 2.0), row.done))
    };
    let by_steps = steps.iter().map(|step| step.decoding as usize).max();
    by_steps.or_else(|| Overlap::of(admissions.iter().filter_map(held)).peak()).unwrap_or(0)
}

fn needs(row: &Row) -> Held {
    let prompt = f64::from(row.input_tokens.or(row.asked_input_tokens).unwrap_or(0));
    let output = f64::from(row.asked_output_tokens.or(row.output_tokens).unwrap_or(0));
    Held { requests: 1.0, tokens: prompt, reserved: prompt + output }
}

pub(super) fn before(time: RunTime, ms: f64) -> RunTime {
    time.earlier_by(Nanos::from_millis_f64(ms).unwrap_or_default())
}
