//! Decides, while a point runs, when it has measured enough. The caller supplies the time.
//!
//! The load stays on until then. Only requests that have ended are measured, and only up to the first
//! that has not, so long replies are not left out and none meets an emptying server.

use std::collections::BTreeMap;
use std::ops::Range;

use tokentime_analysis::slo::latency_ms;
use tokentime_analysis::{Answers, Row, mean};
use tokentime_infer::{BUILD_UP_LATENCIES, Growth, Wait};
use tokentime_record::{
    Arrival, Load, Manifest, Nanos, PointSetting, Request, RunTime, Slo, SweepPlan, Workload,
};

use super::candidates;
use super::point::Point;
use super::target::{MIN_REQUESTS, Target};

/// Without SLOs, this many requests give the rates and the medians.
const REQUESTS_WITHOUT_SLOS: usize = 10;
/// A search leaves a load after this many requests, if they are clearly within the SLOs.
const SCOUTING_REQUESTS: usize = 20;
/// A point near its limits gets this many times the requests that it needs. With no miss among
/// them, the attainment is then shown at 95% confidence (the rule of three).
const FULL_FACTOR: usize = 3;
const MIN_CLOSED_WINDOW: Nanos = Nanos::from_secs(10);
/// A queue that grows slowly needs this long to show.
const MIN_OPEN_WINDOW: Nanos = Nanos::from_secs(30);
/// A window lasts at least this many times a request's time.
const WINDOW_LATENCIES: f64 = 2.0;
/// A cache that is too small may show it only after a session's length, or else this many turns.
const MAX_WINDOW_TURNS: u32 = 12;
/// Bursts matter over about a request's time, so random arrivals are followed for many of those.
const CYCLE_LATENCIES: f64 = 10.0;
const MAX_CYCLE: f64 = 100_000.0;
/// A search is narrowing when it has already tried a load within this factor.
const NEAR_LIMIT_FACTOR: f64 = 1.8;
/// Judging takes time from the measuring threads, so it is done this seldom.
const JUDGE_EVERY: Nanos = Nanos::from_secs(1);
/// A point is given up from this many misses, and when this share more than is allowed have missed.
const MIN_MISSES: f64 = 6.0;
const HOPELESS_EXCESS: f64 = 0.25;
/// Or when the wait grows by this share of the time that passes.
const HOPELESS_GROWTH: f64 = 0.1;
/// A closed loop may yet speed up, so its count of requests is guessed this much too high.
const GUESS_FACTOR: f64 = 2.0;

/// How long a point is.
#[derive(Clone, Copy, Debug)]
pub struct PointLength {
    /// The user gave the duration. Otherwise that is only the most that it may be.
    pub is_fixed: bool,
    pub is_search: bool,
    pub is_confirming: bool,
    pub attainment: f64,
    /// Its arrivals repeat after this many, and a point near its limits measures them all.
    pub cycle: Option<u64>,
    /// The search is narrowing, and a few requests would pass or fail by chance.
    pub is_near_limit: bool,
    /// The search needs to know by how much a point misses.
    pub measures_misses: bool,
}

impl PointLength {
    /// The fewest finished requests that a point of the default length measures, if time allows.
    pub fn needed_requests(slos: &[Slo], attainment: f64) -> usize {
        let needs = Target::all(slos, attainment).into_iter().map(Target::needed_requests);
        needs.max().unwrap_or(REQUESTS_WITHOUT_SLOS)
    }

    /// The requests of a point near its limit that is to last about `seconds`.
    pub fn cycle(rate: f64, seconds: f64, slos: &[Slo], attainment: f64) -> u64 {
        let by_count = FULL_FACTOR * Self::needed_requests(slos, attainment);
        (rate * seconds.max(MIN_OPEN_WINDOW.secs())).max(by_count as f64).min(MAX_CYCLE).ceil()
            as u64
    }

    /// Of the point at `setting`, which follows `earlier`.
    pub fn of(
        plan: &SweepPlan,
        slos: &[Slo],
        setting: &PointSetting,
        earlier: &[Point],
        is_fixed: bool,
    ) -> Self {
        let passing = || earlier.iter().filter(|point| point.passes == Some(true));
        let latencies = passing().filter_map(|point| point.summary.latency_ms.e2e);
        let latency_s = latencies.map(|e2e| e2e.mean / 1e3).fold(0.0, f64::max);
        let candidate =
            plan.candidates.iter().flatten().find(|own| candidates::is_of(own, setting));
        let search = plan.search.or(candidate.map(|own| own.search));
        let aim = search.and_then(|search| search.aim);
        let cycle = |rate: f64| {
            let usual = || Self::cycle(rate, CYCLE_LATENCIES * latency_s, slos, plan.attainment);
            aim.map_or_else(usual, |aim| aim.requests)
        };
        let axis = search.filter(|search| search.is_noisy).map(|search| search.axis.name());
        let rate = axis.and_then(|axis| setting.get(axis)?.as_f64());
        let mut factors = earlier.iter().filter_map(|point| Some(point.load(axis?)? / rate?));
        Self {
            is_fixed,
            is_search: search.is_some(),
            is_confirming: search.is_some() && passing().any(|point| point.setting == *setting),
            attainment: plan.attainment,
            cycle: rate.map(cycle),
            measures_misses: rate.is_some() && aim.is_none(),
            is_near_limit: (aim.is_some() && rate.is_some())
                || factors.any(|factor| factor.max(1.0 / factor) < NEAR_LIMIT_FACTOR),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Decision {
    GoOn,
    /// The figures are of the requests with these numbers.
    Measured(Range<u64>),
    /// So many requests have missed the SLOs that the rest cannot make up for it.
    Hopeless,
}

/// A request that has ended.
struct Ended {
    due: RunTime,
    e2e: Option<Nanos>,
    wait: Option<Wait>,
    /// For each target.
    values: Vec<Option<f64>>,
}

pub struct Watcher {
    length: PointLength,
    workload: Workload,
    targets: Vec<Target>,
    needed_requests: usize,
    /// Every request up to the first that has not ended, by its number.
    in_order: Vec<Ended>,
    ahead: BTreeMap<u64, Ended>,
    /// The requests that have ended after the opening burst, and the misses of each target among them.
    judged: u64,
    misses: Vec<u64>,
    /// How many requests had been started when the duration ended.
    started_in_time: Option<usize>,
    next_judgement: Nanos,
}

impl Watcher {
    pub fn new(run: &Manifest, length: PointLength) -> Self {
        let targets = Target::all(&run.slos, length.attainment);
        let question_share = run.workload.questions.as_ref().map_or(0.0, |own| own.share);
        let needed = PointLength::needed_requests(&run.slos, length.attainment) as f64;
        Self {
            length,
            workload: run.workload.clone(),
            needed_requests: (needed / (1.0 - question_share)).ceil() as usize,
            in_order: Vec::new(),
            ahead: BTreeMap::new(),
            judged: 0,
            misses: vec![0; targets.len()],
            started_in_time: None,
            next_judgement: Nanos::ZERO,
            targets,
        }
    }

    /// A point with a number of requests sends no others, so it has no window.
    pub fn keeps_load_on(workload: &Workload) -> bool {
        workload.bound.requests.is_none() || workload.replays_times()
    }

    pub fn add(&mut self, request: &Request) {
        let row = Row::new(request, None, Nanos::new(u64::MAX), None);
        let value = |own: &Target| latency_ms(&row, own.slo.metric).filter(|_| row.stage.is_none());
        let values = Vec::from_iter(self.targets.iter().map(value));
        let is_past_opening =
            row.index >= self.opening_requests() as u64 || !Self::keeps_load_on(&self.workload);
        if is_past_opening && row.stage.is_none() {
            self.judged += 1;
            for ((target, value), misses) in self.targets.iter().zip(&values).zip(&mut self.misses)
            {
                *misses += u64::from(*value > Some(target.slo.limit.millis()));
            }
        }
        self.ahead.insert(
            row.index,
            Ended { due: row.due, e2e: row.e2e(), wait: Wait::of(&row), values },
        );
        while let Some(next) = self.ahead.remove(&(self.in_order.len() as u64)) {
            self.in_order.push(next);
        }
    }

    /// `started` requests have been started so far.
    pub fn decide(&mut self, elapsed: Nanos, started: u64) -> Decision {
        let PointLength { is_fixed, is_search, .. } = self.length;
        let is_open = matches!(self.workload.load, Load::Open { .. });
        // A list of loads is there for its figures, so even a failing point runs for a while.
        let may_give_up = is_search || (!is_fixed && is_open && elapsed >= MIN_OPEN_WINDOW);
        if may_give_up && self.is_hopeless(elapsed, started) {
            return Decision::Hopeless;
        }
        let duration = self.workload.bound.duration.unwrap_or_default();
        let window = if !Self::keeps_load_on(&self.workload) {
            None
        } else if elapsed >= duration {
            let started = *self.started_in_time.get_or_insert(started as usize);
            let is_over =
                self.in_order.len() >= started || elapsed >= duration + self.workload.grace;
            is_over.then(|| self.sent_within(duration, started))
        } else if !is_fixed && elapsed >= self.next_judgement {
            self.next_judgement = elapsed + JUDGE_EVERY;
            self.settled_window().or_else(|| self.overloaded(elapsed).filter(|_| is_open))
        } else {
            None
        };
        window.map_or(Decision::GoOn, |all| Decision::Measured(all.start as u64..all.end as u64))
    }

    fn turns(&self) -> u32 {
        self.workload.conversations.map_or(1, |each| each.turns)
    }

    fn starts_part_way(&self) -> bool {
        self.workload.conversations.is_some_and(|each| each.start_part_way)
    }

    /// A closed loop's users all start together, which they never do again.
    fn opening_requests(&self) -> usize {
        match self.workload.load {
            Load::Closed { concurrency } if self.starts_part_way() => concurrency as usize,
            Load::Closed { concurrency: users @ 2.. } => users as usize * self.turns() as usize,
            _ => 0,
        }
    }

    fn since_start(&self, request: &Ended) -> f64 {
        request.due.past(self.in_order[0].due).secs()
    }

    /// The mean time of the latest third of the requests, in seconds.
    fn latency_s(&self) -> f64 {
        let latest = &self.in_order[self.in_order.len() * 2 / 3..];
        mean(latest.iter().filter_map(|request| request.e2e).map(Nanos::secs)).unwrap_or(0.0)
    }

    /// The first request that met the steady load, waiting no longer than `most_s` for that.
    fn first_steady(&self, most_s: f64) -> usize {
        let think = self.workload.conversations.map_or(0.0, |each| each.think.secs());
        let build_up = match self.workload.load {
            Load::Open { arrival, .. } if arrival != Arrival::Trace => {
                BUILD_UP_LATENCIES * f64::from(self.turns()) * (self.latency_s() + think)
            }
            _ => 0.0,
        };
        let lead_in =
            (build_up + self.workload.ramp.map_or(0.0, |ramp| ramp.span.secs())).min(most_s);
        let by_time = self.in_order.partition_point(|request| self.since_start(request) < lead_in);
        by_time.max(self.opening_requests())
    }

    /// The requests that were due within `duration`, without the build-up if that leaves some.
    fn sent_within(&self, duration: Nanos, started: usize) -> Range<usize> {
        let is_late = |request: &Ended| self.since_start(request) >= duration.secs();
        let end = self.in_order.iter().position(is_late).unwrap_or(started).min(started);
        let first = self.first_steady(duration.secs() / 2.0);
        if first + MIN_REQUESTS <= end { first..end } else { 0..end }
    }

    fn full_requests(&self) -> usize {
        self.length.cycle.map_or(FULL_FACTOR * self.needed_requests, |cycle| cycle as usize)
    }

    fn settled_window(&self) -> Option<Range<usize>> {
        let first = self.first_steady(f64::INFINITY);
        let window = self.in_order.get(first..)?;
        let seconds = window.last()?.due.past(window.first()?.due).secs();
        let least = match self.workload.load {
            Load::Open { .. } => MIN_OPEN_WINDOW,
            _ => MIN_CLOSED_WINDOW,
        };
        let is_scouting = self.length.is_search && !self.length.is_confirming;
        let needed = if is_scouting { SCOUTING_REQUESTS } else { self.needed_requests };
        let sessions = self.workload.load.slots().filter(|_| self.starts_part_way());
        let turns = self.turns().min(MAX_WINDOW_TURNS) as usize;
        let for_questions = self
            .workload
            .questions
            .as_ref()
            .map_or(0.0, |own| Answers::ENOUGH_QUESTIONS as f64 / own.share);
        let needed = needed.max(for_questions as usize).max(turns * sessions.unwrap_or(0) as usize);
        if window.len() < needed || seconds < least.secs().max(WINDOW_LATENCIES * self.latency_s())
        {
            return None;
        }
        let values =
            |position: usize| Vec::from_iter(window.iter().filter_map(|own| own.values[position]));
        let targets = || self.targets.iter().enumerate();
        let is_lost = |(position, target): (usize, &Target)| {
            let misses =
                values(position).iter().filter(|&&ms| ms > target.slo.limit.millis()).count();
            !self.length.measures_misses
                && misses as f64 > target.allowance() * self.full_requests() as f64
        };
        let is_clear =
            || targets().all(|(position, target)| target.is_clearly_met(&values(position)));
        let is_settled = window.len() >= self.full_requests()
            || (!self.length.is_near_limit && is_clear())
            || targets().any(is_lost);
        is_settled.then_some(first..self.in_order.len())
    }

    /// A queue that keeps growing never comes to a steady state, so all that has ended is measured.
    fn overloaded(&self, elapsed: Nanos) -> Option<Range<usize>> {
        let waits = Vec::from_iter(self.in_order.iter().filter_map(|request| request.wait));
        (elapsed >= MIN_OPEN_WINDOW && Growth::of(&waits)?.slope > HOPELESS_GROWTH)
            .then_some(0..self.in_order.len())
    }

    /// The most requests that the point may come to measure.
    fn most_requests(&self, elapsed: Nanos, started: u64) -> f64 {
        if !self.length.is_fixed {
            return self.full_requests() as f64;
        }
        let turns = f64::from(self.turns());
        let by_time = self.workload.bound.duration.map(|duration| match self.workload.load {
            Load::Open { rate, .. } => rate * duration.secs() * turns,
            _ => GUESS_FACTOR * started as f64 * duration.secs() / elapsed.secs(),
        });
        let by_count = self.workload.bound.requests.map(|count| count as f64 * turns);
        by_count.into_iter().chain(by_time).fold(f64::INFINITY, f64::min)
    }

    fn is_hopeless(&self, elapsed: Nanos, started: u64) -> bool {
        let most = self.most_requests(elapsed, started);
        self.targets.iter().zip(&self.misses).any(|(target, &misses)| {
            let (misses, allowance) = (misses as f64, target.allowance());
            // Where only the verdict is wanted, the longest replies need not be waited for.
            let is_plain = self.length.cycle.is_some()
                && !self.length.measures_misses
                && misses > 2.0 * allowance * most.max(self.judged as f64);
            let is_far = misses >= (allowance + HOPELESS_EXCESS).min(1.0) * self.judged as f64;
            misses >= MIN_MISSES && misses > allowance * most && (is_plain || is_far)
        })
    }
}
