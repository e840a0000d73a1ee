//! A measuring thread: one event loop over its own connections.

mod backlog;
mod connect;
mod exchange;
mod job;
mod pool;
mod sessions;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io;
use std::sync::mpsc::Sender;

use tokentime_net::{HAS_KERNEL_STAMPS, Ready};
use tokentime_record::{Bound, Entry, Load, Nanos, RunTime, WorkerSample};

use super::Plan;
use super::dispatcher::Next;
use super::shared::Shared;
use super::writer::Message;
use backlog::Backlog;
pub(super) use pool::Pool;
pub(super) use sessions::Sessions;

/// With requests in flight the sockets are looked at this often, even if nothing comes.
/// A longer gap then means that the client was paused, and not that the server was quiet.
const HEARTBEAT: Nanos = Nanos::from_millis(1);
/// With many streams, the replies themselves bring a look before nearly every token, and most
/// heartbeats would only cost a timer and a wake-up.
const MANY_STREAMS: usize = 128;
const SLOW_HEARTBEAT: Nanos = Nanos::from_millis(8);
/// With nothing in flight, a worker wakes only to notice the end of the duration.
const IDLE_HEARTBEAT: Nanos = Nanos::from_millis(20);
/// How often a worker logs how busy it was.
const SAMPLE_INTERVAL: Nanos = Nanos::from_secs(1);
/// The most sends or timers in one pass of the loop, so that a burst cannot keep replies waiting.
const TASKS_PER_PASS: usize = 32;
/// Nor can large requests: a pass sends no more of them after this long.
const SENDING_PER_PASS: Nanos = Nanos::from_millis(2);
/// A pass parses about this much, some 50 events, before it looks at the sockets again.
const PARSED_BYTES_PER_PASS: usize = 16 << 10;
/// More connection attempts at one time could overflow the server's accept queue.
const MAX_PENDING_CONNECTS: usize = 128;
/// If no connection opens for this long, the rest are left to the requests that need them.
const PREOPEN_TIMEOUT: Nanos = Nanos::from_secs(3);

/// What a worker needs to know of its phase.
#[derive(Clone, Copy)]
pub(super) struct WorkerPhase {
    pub(super) warmup: bool,
    pub(super) load: Load,
    pub(super) grace: Nanos,
}

pub(super) struct Worker<'a> {
    id: usize,
    warmup: bool,
    load: Load,
    grace: Nanos,
    plan: &'a Plan,
    shared: &'a Shared<'a>,
    pool: &'a mut Pool,
    messages: Sender<Message>,
    /// When to look at a request next, with its connection's key and its index.
    timers: BinaryHeap<Reverse<(RunTime, usize, u64)>>,
    /// Connections with more to read, and the time that their bytes came after.
    unread: Vec<(Ready, RunTime)>,
    backlog: Backlog,
    in_flight: usize,
    sessions: Sessions,
    /// When to ask the dispatcher next; `None` once it has nothing more.
    dispatch_at: Option<RunTime>,
    /// When requests that are still running are given up.
    cutoff: Option<RunTime>,
    sample: WorkerSample,
    woke: RunTime,
}

impl<'a> Worker<'a> {
    pub(super) fn new(
        id: usize,
        WorkerPhase { warmup, load, grace }: WorkerPhase,
        plan: &'a Plan,
        shared: &'a Shared,
        pool: &'a mut Pool,
        messages: Sender<Message>,
        sessions: Sessions,
    ) -> Self {
        Self {
            id,
            warmup,
            load,
            grace,
            plan,
            shared,
            woke: pool.poller.clock.now(),
            pool,
            messages,
            timers: BinaryHeap::new(),
            unread: Vec::new(),
            backlog: Backlog::default(),
            in_flight: 0,
            sessions,
            dispatch_at: None,
            cutoff: None,
            sample: WorkerSample::default(),
        }
    }

    pub(super) fn run(mut self, bound: Bound) -> io::Result<()> {
        let mut ready = Vec::new();
        self.preopen_connections(bound, &mut ready)?;
        self.woke = self.now();
        self.sample = WorkerSample { from: self.woke, ..WorkerSample::default() };
        self.shared.ready(self.woke);
        self.dispatch_at = Some(self.woke);
        while (self.in_flight > 0 || self.dispatch_at.is_some() || !self.sessions.is_empty())
            && !self.must_stop()
        {
            self.run_once(&mut ready)?;
            if self.woke.past(self.sample.from) >= SAMPLE_INTERVAL {
                self.report_sample();
            }
        }
        self.abandon();
        self.report_sample();
        Ok(())
    }

    fn now(&self) -> RunTime {
        self.pool.poller.clock.now()
    }

    fn must_stop(&self) -> bool {
        self.shared.is_over()
            || self.cutoff.is_some_and(|cutoff| self.pool.poller.polled_at() >= cutoff)
    }

    /// All that had arrived by this time has been parsed.
    fn parsed_until(&self) -> RunTime {
        self.backlog.since().unwrap_or(self.pool.poller.polled_at())
    }

    /// Opens this worker's share of the connections before the clock starts.
    fn preopen_connections(&mut self, bound: Bound, ready: &mut Vec<Ready>) -> io::Result<()> {
        let slots = match self.load {
            Load::Open { cap, .. } => self.plan.workers.min(cap.unwrap_or(u32::MAX) as usize),
            closed => closed.slots().unwrap_or(1) as usize,
        };
        let slots = slots.min(bound.requests.unwrap_or(u64::MAX) as usize);
        let share = (self.id..slots)
            .step_by(self.plan.workers)
            .len()
            .next_multiple_of(self.plan.routes.len());
        let mut to_open = share.saturating_sub(self.pool.connections.len());
        let mut most_idle = 0;
        let mut deadline = self.now() + PREOPEN_TIMEOUT;
        while self.now() < deadline && !self.shared.is_over() {
            let opening = |pool: &Pool| pool.connections.len() - pool.idle_count();
            while to_open > 0 && opening(self.pool) < MAX_PENDING_CONNECTS {
                // A failure here is met again, and recorded, by the request that needs the connection.
                _ = self.open((self.id + to_open) % self.plan.routes.len());
                to_open -= 1;
            }
            if opening(self.pool) == 0 {
                break;
            }
            self.run_once(ready)?;
            if self.pool.idle_count() > most_idle {
                most_idle = self.pool.idle_count();
                deadline = self.now() + PREOPEN_TIMEOUT;
            }
        }
        Ok(())
    }

    fn run_once(&mut self, ready: &mut Vec<Ready>) -> io::Result<()> {
        if self.wait(ready)? {
            self.dispatch_soon();
        }
        let after = self.pool.poller.empty_since();
        let unread = std::mem::take(&mut self.unread);
        self.take_made_turns();
        self.send_due_turns(TASKS_PER_PASS);
        // Most passes have nothing to send, and need not read the clock to see that.
        if self.dispatch_at.is_some_and(|at| at <= self.woke) {
            self.dispatch(TASKS_PER_PASS);
        }
        for (socket, after) in
            unread.into_iter().chain(ready.drain(..).map(|socket| (socket, after)))
        {
            self.on_ready(socket, after);
            while self.backlog.is_full() {
                self.parse();
            }
            self.keep_schedule();
        }
        let left = self.backlog.held_bytes().saturating_sub(PARSED_BYTES_PER_PASS);
        while self.backlog.held_bytes() > left {
            self.parse();
            self.keep_schedule();
        }
        self.run_timers();
        Ok(())
    }

    /// A long batch of reads must not hold up a schedule. Without one, reads come first:
    /// a late send is recorded as such, but a late read blurs a token's time.
    fn keep_schedule(&mut self) {
        if matches!(self.load, Load::Open { .. }) {
            self.dispatch(1);
        }
    }

    /// Waits for the next thing to do, and adds the time since the last wait to the worker's sample.
    /// True if another thread woke it.
    fn wait(&mut self, ready: &mut Vec<Ready>) -> io::Result<bool> {
        let now = self.now();
        let heartbeat = now
            + match self.in_flight {
                0 => IDLE_HEARTBEAT,
                MANY_STREAMS.. if HAS_KERNEL_STAMPS => SLOW_HEARTBEAT,
                _ => HEARTBEAT,
            };
        let timer = self.timers.peek().map(|&Reverse((at, ..))| at);
        let next_turn = self.sessions.next_due();
        let next_task =
            [timer, self.dispatch_at, next_turn].into_iter().flatten().fold(heartbeat, Ord::min);
        let has_work = !self.unread.is_empty() || self.backlog.since().is_some();
        let deadline = if has_work { now } else { next_task };
        let woken = self.pool.poller.wait(deadline, ready)?;
        let busy = now.past(self.woke);
        let woke = self.now();
        self.sample.busy = self.sample.busy + busy;
        self.sample.longest_pause =
            self.sample.longest_pause.max(busy + woke.past(deadline.max(now)));
        self.woke = woke;
        Ok(woken)
    }

    fn dispatch_soon(&mut self) {
        if let Some(at) = &mut self.dispatch_at {
            *at = RunTime::START;
        }
    }

    /// Whether the sockets have waited long enough, after `sent` requests in this pass.
    fn must_read(&self, sent: usize, now: RunTime) -> bool {
        sent > 0 && now.past(self.woke) > SENDING_PER_PASS
    }

    /// Sends up to `most` requests that are due.
    fn dispatch(&mut self, most: usize) {
        for sent in 0..most {
            let now = self.now();
            if self.dispatch_at.is_none_or(|at| at > now)
                || self.must_read(sent, now)
                || self.shared.is_over()
            {
                return;
            }
            let (next, lacks_prompt) = self.shared.next(self.id, now);
            self.sample.prompt_waits += u32::from(lacks_prompt);
            match next {
                Next::Send(assignment) => {
                    self.in_flight += 1;
                    self.start_request(job::Job::new(assignment, self.warmup, self.plan), true);
                }
                // Asking now and then also notices the end of the duration.
                Next::Wait(until) => {
                    let latest = now + IDLE_HEARTBEAT;
                    self.dispatch_at = Some(until.map_or(latest, |at| at.min(latest)));
                }
                Next::Over => {
                    self.dispatch_at = None;
                    self.cutoff = self.shared.lock().dispatcher.end().map(|end| end + self.grace);
                }
            }
        }
    }

    fn run_timers(&mut self) {
        // A timer waits until the sockets have been looked at: the reply may already be there.
        for _ in 0..TASKS_PER_PASS {
            match self.timers.peek() {
                Some(&Reverse((at, key, index))) if at <= self.parsed_until() => {
                    self.timers.pop();
                    self.on_timer(key, index);
                }
                _ => return,
            }
        }
    }

    fn report_sample(&mut self) {
        let to = self.woke;
        let clock_steps = self.pool.poller.clock.take_steps();
        let sample = std::mem::replace(
            &mut self.sample,
            WorkerSample { from: to, ..WorkerSample::default() },
        );
        if !self.warmup {
            self.send_to_writer(Message::Log(Entry::Worker(WorkerSample {
                worker: self.id as u32,
                to,
                clock_steps,
                ..sample
            })));
        }
    }

    fn send_to_writer(&self, message: Message) {
        // The writer is gone only after a storage error, which ends the run by itself.
        _ = self.messages.send(message);
    }
}
