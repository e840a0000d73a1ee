//! Decides when each request is due, for every shape of load. The caller supplies the time.
//!
//! A request needs a free *slot* and an *arrival* time. A closed loop has slots and no schedule.
//! An open loop has a schedule, and slots only if it is capped. Waves free all their slots together.

use std::collections::VecDeque;

use tokentime_record::{Bound, Entry, Load, MAX_RETRY_WAIT, Nanos, RunTime};
use tokentime_workload::Schedule;

use super::Phase;

/// How long after the duration a request that was ready within it may still leave.
const SEND_GRACE: Nanos = Nanos::from_millis(10);

/// Permission to send one request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Ticket {
    pub(super) index: u64,
    pub(super) due: RunTime,
    /// When its slot came free, if it had to wait for one.
    pub(super) slot_freed: Option<RunTime>,
    pub(super) wave: Option<u64>,
}

#[derive(Debug, PartialEq)]
pub(super) enum Next<T> {
    Send(T),
    /// Ask again at this time; without one, when a request ends or the worker is woken.
    Wait(Option<RunTime>),
    /// Nothing more will be sent.
    Over,
}

pub(super) struct Dispatcher {
    load: Load,
    pub(super) bound: Bound,
    workers: usize,
    earliest: RunTime,
    start: Option<RunTime>,
    schedule: Schedule,
    /// The next arrival for each worker to wake for, starting with request `issued`.
    upcoming: VecDeque<Nanos>,
    /// When each slot without a request came free, or will after a ramp or a `Retry-After`. There
    /// is a sorted queue for each worker, or one for a capped open loop.
    free_slots: Vec<VecDeque<RunTime>>,
    /// When each user that is waiting for a `Retry-After` may go on. It passes to the next phase.
    pub(super) waiting: Vec<RunTime>,
    pub(super) first_index: u64,
    issued: u64,
    pub(super) in_flight: u64,
    /// When the next wave may start.
    latest_end: RunTime,
    /// A worker has been told to wait for a slot that another will free.
    blocked: bool,
    /// Something changed that waiting workers must see.
    must_wake: bool,
}

impl Dispatcher {
    /// Takes the phase's schedule.
    pub(super) fn of(phase: &mut Phase, workers: usize) -> Self {
        let schedule = phase.schedule.take().unwrap_or_else(|| Box::new(std::iter::empty()));
        let earliest = phase.start_at.unwrap_or_default();
        Self {
            earliest,
            first_index: phase.first_index,
            ..Self::new(phase.load, phase.bound, schedule, workers)
        }
    }

    pub(super) fn new(load: Load, bound: Bound, mut schedule: Schedule, workers: usize) -> Self {
        let lookahead = if matches!(load, Load::Open { .. }) { workers } else { 0 };
        let upcoming = schedule.by_ref().take(lookahead).collect();
        let queues = match load {
            Load::Open { cap, .. } => usize::from(cap.is_some()),
            _ => workers,
        };
        Self {
            load,
            bound,
            workers,
            earliest: RunTime::START,
            start: None,
            schedule,
            upcoming,
            free_slots: vec![VecDeque::new(); queues],
            waiting: Vec::new(),
            first_index: 0,
            issued: 0,
            in_flight: 0,
            latest_end: RunTime::START,
            blocked: false,
            must_wake: false,
        }
    }

    pub(super) fn start(&mut self, now: RunTime) {
        let now = now.max(self.earliest);
        self.start = Some(now);
        match self.load {
            Load::Waves { .. } => self.fill_slots(self.waiting.iter().copied().fold(now, Ord::max)),
            Load::Closed { .. } => {
                self.fill_slots(now);
                self.delay_slots(now);
            }
            _ => self.fill_slots(now),
        }
    }

    /// Delays a closed loop's slots for its ramp, and for users that are still waiting.
    fn delay_slots(&mut self, start: RunTime) {
        for (slot, offset) in self.schedule.by_ref().enumerate() {
            let queue = &mut self.free_slots[slot % self.workers];
            if offset > Nanos::ZERO && queue.pop_front_if(|at| *at == start).is_some() {
                insert_sorted(queue, start + offset);
            }
        }
        for (slot, &until) in self.waiting.iter().filter(|&&until| until > start).enumerate() {
            let queue = &mut self.free_slots[slot % self.workers];
            if let Some(at) = queue.pop_front() {
                insert_sorted(queue, at.max(until));
            }
        }
    }

    pub(super) fn ended(&self) -> u64 {
        self.issued - self.in_flight
    }

    pub(super) fn started(&self) -> Option<RunTime> {
        self.start
    }

    /// When the duration ends.
    pub(super) fn end(&self) -> Option<RunTime> {
        Some(self.start? + self.bound.duration?)
    }

    /// Whether waiting workers should ask again.
    pub(super) fn take_wakeup(&mut self) -> bool {
        std::mem::take(&mut self.must_wake)
    }

    fn fill_slots(&mut self, at: RunTime) {
        let left = self.bound.requests.map_or(u64::MAX, |most| most - self.issued);
        let queues = self.free_slots.len();
        for slot in 0..u64::from(self.load.slots().unwrap_or(0)).min(left) {
            self.free_slots[slot as usize % queues].push_back(at);
        }
        self.must_wake = true;
    }

    fn queue(&mut self, worker: usize) -> Option<&mut VecDeque<RunTime>> {
        let queue = worker.checked_rem(self.free_slots.len())?;
        self.free_slots.get_mut(queue)
    }

    /// What `worker` should do now. A ticket is only an offer until it is passed to `issue`.
    pub(super) fn offer(&mut self, worker: usize, now: RunTime) -> Next<Ticket> {
        let Some(start) = self.start else { return Next::Wait(None) };
        if now < start {
            return Next::Wait(Some(start));
        }
        let arrival = self.upcoming.front().map(|&offset| start + offset);
        let end = self.end();
        let is_late = |at: RunTime| end.is_some_and(|end| at >= end);
        if self.bound.requests == Some(self.issued)
            || arrival.is_some_and(is_late)
            || is_late(now.earlier_by(SEND_GRACE))
        {
            return Next::Over;
        }
        if arrival.is_some_and(|arrival| arrival > now) {
            return Next::Wait(Some(start + self.next_wake(worker)));
        }
        // An open loop without a cap has no queue, and needs no slot.
        let mut free_at = None;
        if let Some(queue) = self.queue(worker) {
            match queue.front().copied() {
                None => {
                    self.blocked = arrival.is_some();
                    return Next::Wait(None);
                }
                Some(at) if at > now => return Next::Wait(Some(at)),
                Some(at) if is_late(at) => return Next::Over,
                Some(at) => free_at = Some(at),
            }
        }
        let due = arrival.or(free_at).unwrap_or(start);
        let wave = match self.load {
            Load::Waves { size } => Some(self.issued / u64::from(size)),
            _ => None,
        };
        Next::Send(Ticket {
            index: self.first_index + self.issued,
            due,
            slot_freed: free_at.filter(|&at| at > due),
            wave,
        })
    }

    /// The arrival that `worker` should wake for, when none is due yet. Workers take turns, which
    /// spreads the requests over them.
    fn next_wake(&mut self, worker: usize) -> Nanos {
        // The backlog is over, so a worker that waited for a slot must return to the schedule.
        self.must_wake |= self.blocked;
        self.blocked = false;
        let turn = (worker + self.workers - self.issued as usize % self.workers) % self.workers;
        self.upcoming[turn]
    }

    /// Accepts the ticket just offered to `worker`.
    pub(super) fn issue(&mut self, worker: usize) {
        if let Some(queue) = self.queue(worker) {
            queue.pop_front();
        }
        self.upcoming.pop_front();
        self.upcoming.extend(self.schedule.next());
        self.issued += 1;
        self.in_flight += 1;
        self.must_wake |= self.bound.requests == Some(self.issued);
    }

    /// One of `worker`'s requests ended `at`. Its user waits for `retry_after`, but an open loop
    /// keeps its schedule.
    pub(super) fn release(&mut self, worker: usize, at: RunTime, retry_after: Option<Nanos>) {
        self.in_flight -= 1;
        let mut free_at = at;
        if let Some(wait) = retry_after.filter(|_| !matches!(self.load, Load::Open { .. })) {
            free_at = at + wait.min(MAX_RETRY_WAIT);
            // Waits that are over are dropped only when the list is full, so that it costs little.
            if self.waiting.len() == self.waiting.capacity() {
                self.waiting.retain(|&until| until > at);
            }
            self.waiting.push(free_at);
        }
        self.latest_end = self.latest_end.max(free_at);
        if !matches!(self.load, Load::Waves { .. }) {
            if let Some(queue) = self.queue(worker) {
                insert_sorted(queue, free_at);
            }
        } else if self.in_flight == 0 && self.free_slots.iter().all(VecDeque::is_empty) {
            self.fill_slots(self.latest_end);
        }
    }

    /// The log entries of a measured phase that is over.
    pub(super) fn entries(&mut self) -> impl Iterator<Item = Entry> + use<> {
        self.start.map(|at| Entry::Start { at }).into_iter().chain(self.unsent())
    }

    /// The arrivals before the end of the duration that were never sent.
    fn unsent(&mut self) -> Option<Entry> {
        let start = self.start?;
        let duration = self.bound.duration?;
        let first = *self.upcoming.front()?;
        let left = self.bound.requests.map_or(usize::MAX, |most| (most - self.issued) as usize);
        let arrivals = self.upcoming.iter().copied().chain(&mut self.schedule);
        let count = arrivals.take(left).take_while(|&offset| offset < duration).count() as u64;
        (count > 0).then_some(Entry::Unsent {
            count,
            first_due: start + first,
            until: start + duration,
            class: None,
        })
    }
}

fn insert_sorted(queue: &mut VecDeque<RunTime>, at: RunTime) {
    queue.insert(queue.partition_point(|&other| other <= at), at);
}

#[cfg(test)]
mod tests {
    use tokentime_record::Arrival;

    use super::*;

    fn dispatcher_for(load: Load, bound: Bound, seed: u64, workers: usize) -> Dispatcher {
        let schedule: Schedule = match load {
            Load::Open { rate, arrival, .. } => {
                Box::new(tokentime_workload::arrival_times(rate, arrival, seed))
            }
            _ => Box::new(std::iter::empty()),
        };
        Dispatcher::new(load, bound, schedule, workers)
    }

    const MS: u64 = 1_000_000;

    fn requests(count: u64) -> Bound {
        Bound { requests: Some(count), duration: None }
    }

    fn constant(rate: f64, cap: Option<u32>) -> Load {
        Load::Open { rate, arrival: Arrival::Constant, cap }
    }

    /// Simulates workers that ask only when the real ones would. Gives each request's due and sent, in ms.
    fn simulate(dispatcher: &mut Dispatcher, service_ms: impl Fn(u64) -> u64) -> Vec<(u64, u64)> {
        simulate_refusals(dispatcher, service_ms, |_| None)
    }

    fn simulate_refusals(
        dispatcher: &mut Dispatcher,
        service_ms: impl Fn(u64) -> u64,
        retry_after_ms: impl Fn(u64) -> Option<u64>,
    ) -> Vec<(u64, u64)> {
        let mut sent = Vec::new();
        let mut running = Vec::<(RunTime, (usize, u64))>::new();
        let mut asks = vec![Some(RunTime::START); dispatcher.workers];
        dispatcher.start(RunTime::START);
        while let Some(now) =
            asks.iter().flatten().chain(running.iter().map(|(end, _)| end)).min().copied()
        {
            for (_, (worker, index)) in running.extract_if(.., |(end, _)| *end == now) {
                dispatcher.release(worker, now, retry_after_ms(index).map(Nanos::from_millis));
                asks[worker] = Some(now);
            }
            for (worker, ask) in asks.iter_mut().enumerate().filter(|(_, ask)| **ask == Some(now)) {
                *ask = match dispatcher.offer(worker, now) {
                    Next::Send(ticket) => {
                        dispatcher.issue(worker);
                        sent.push((ticket.due.get() / MS, now.get() / MS));
                        let end = now + Nanos::from_millis(service_ms(ticket.index));
                        running.push((end, (worker, ticket.index)));
                        Some(now)
                    }
                    Next::Wait(until) => until,
                    Next::Over => None,
                };
            }
            if dispatcher.take_wakeup() {
                asks.fill(Some(now));
            }
        }
        sent
    }

    fn check(load: Load, bound: Bound, service_ms: fn(u64) -> u64, want: &[(u64, u64)]) {
        for workers in 1..=3 {
            assert_eq!(
                simulate(&mut dispatcher_for(load, bound, 0, workers), service_ms),
                want,
                "{workers} workers"
            );
        }
    }

    #[test]
    fn a_closed_loop_is_due_when_a_slot_comes_free() {
        let want = [(0, 0), (0, 0), (100, 100), (200, 200), (250, 250)];
        check(
            Load::Closed { concurrency: 2 },
            requests(5),
            |i| if i == 1 { 250 } else { 100 },
            &want,
        );
    }

    #[test]
    fn a_refused_user_is_due_after_its_wait_and_a_schedule_is_kept() {
        let cases: [(Load, u64, &[u64]); 6] = [
            (Load::Closed { concurrency: 2 }, 250, &[0, 0, 100, 200, 300, 350]),
            (Load::Closed { concurrency: 1 }, 3_600_000, &[0, 120_100]),
            (Load::Waves { size: 2 }, 250, &[0, 0, 350, 350, 450, 450]),
            (Load::Waves { size: 1 }, 3_600_000, &[0, 120_100]),
            (constant(10.0, None), 250, &[0, 100, 200]),
            (constant(10.0, Some(1)), 250, &[0, 100, 200]),
        ];
        for (load, wait, due) in cases {
            for workers in 1..=3 {
                let mut dispatcher = dispatcher_for(load, requests(due.len() as u64), 0, workers);
                let sent =
                    simulate_refusals(&mut dispatcher, |_| 100, |i| (i == 0).then_some(wait));
                assert_eq!(sent, Vec::from_iter(due.iter().map(|&at| (at, at))), "{load:?}");
            }
        }
    }

    #[test]
    fn a_wait_ends_with_the_duration() {
        let second = Bound { requests: None, duration: Some(Nanos::from_secs(1)) };
        for load in [Load::Closed { concurrency: 1 }, Load::Waves { size: 1 }] {
            let mut dispatcher = dispatcher_for(load, second, 0, 1);
            dispatcher.start(RunTime::START);
            dispatcher.issue(0);
            dispatcher.release(0, RunTime::START, Some(Nanos::from_secs(60)));
            assert!(matches!(dispatcher.offer(0, RunTime::from_millis(999)), Next::Wait(_)));
            assert_eq!(dispatcher.offer(0, RunTime::from_millis(1010)), Next::Over);
        }
    }

    #[test]
    fn a_wait_from_the_warm_up_goes_on_in_the_measurement() {
        for (load, want) in [
            (Load::Closed { concurrency: 2 }, [0, 100, 150]),
            (Load::Waves { size: 2 }, [150, 150, 250]),
        ] {
            let mut dispatcher = dispatcher_for(load, requests(3), 0, 2);
            dispatcher.waiting = vec![RunTime::from_millis(150)];
            assert_eq!(simulate(&mut dispatcher, |_| 100), want.map(|at| (at, at)), "{load:?}");
        }
    }

    #[test]
    fn a_ramp_opens_its_slots_in_turn() {
        let ramp = Box::new([0, 30, 250].map(Nanos::from_millis).into_iter());
        let mut dispatcher = Dispatcher::new(Load::Closed { concurrency: 3 }, requests(7), ramp, 2);
        let want = [0, 30, 100, 130, 200, 230, 250];
        assert_eq!(simulate(&mut dispatcher, |_| 100), want.map(|at| (at, at)));
    }

    #[test]
    fn nothing_is_due_before_a_set_start() {
        for load in [Load::Closed { concurrency: 1 }, constant(10.0, None)] {
            let mut later = dispatcher_for(load, requests(2), 0, 2);
            later.earliest = RunTime::from_millis(700);
            assert_eq!(simulate(&mut later, |_| 100), [(700, 700), (800, 800)]);
        }
    }

    #[test]
    fn a_wave_waits_for_the_slowest_of_the_one_before() {
        let want = [(0, 0), (0, 0), (250, 250), (250, 250), (350, 350)];
        check(Load::Waves { size: 2 }, requests(5), |i| if i == 1 { 250 } else { 100 }, &want);
    }

    #[test]
    fn an_open_loop_keeps_its_schedule_however_slow_the_server_is() {
        let want: Vec<_> = (0..2000).map(|i| (i * 5, i * 5)).collect();
        check(constant(200.0, None), requests(2000), |_| 300, &want);
    }

    #[test]
    fn a_cap_delays_sending_but_not_the_schedule() {
        let want: Vec<_> = (0..8).map(|i| (i * 100, i * 500)).collect();
        check(constant(10.0, Some(1)), requests(8), |_| 500, &want);
    }

    #[test]
    fn the_schedule_resumes_after_a_backlog() {
        let want = [(0, 0), (100, 250), (200, 260), (300, 300), (400, 400), (500, 500)];
        check(constant(10.0, Some(1)), requests(6), |i| if i == 0 { 250 } else { 10 }, &want);
    }

    #[test]
    fn nothing_is_sent_after_the_duration_and_what_was_left_is_counted() {
        let second = Bound { requests: None, duration: Some(Nanos::from_secs(1)) };
        check(Load::Closed { concurrency: 1 }, second, |_| 500, &[(0, 0), (500, 500)]);
        let mut capped = dispatcher_for(constant(10.0, Some(1)), second, 0, 2);
        assert_eq!(simulate(&mut capped, |_| 400), [(0, 0), (100, 400), (200, 800)]);
        let first_due = RunTime::from_millis(300);
        let until = RunTime::from_millis(1000);
        assert_eq!(
            capped.unsent(),
            Some(Entry::Unsent { count: 7, first_due, until, class: None })
        );
    }
}
