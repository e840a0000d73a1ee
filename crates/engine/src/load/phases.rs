//! Runs the warm-up and the measurement in turn, and starts and stops their threads.

use std::io;
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::thread;
use std::time::Duration;

use tokentime_net::{Clock, Waker};
use tokentime_record::{Ending, Entry, Failure, Nanos, RunTime, RunWriter};
use tokentime_wire::Fields;

use super::dispatcher::Dispatcher;
use super::fail_fast::FailFast;
use super::helper::Helper;
use super::progress::LiveTotals;
use super::shared::Shared;
use super::worker::{Pool, Sessions, Worker, WorkerPhase};
use super::writer::{self, Message};
use super::{EngineError, Finished, FollowUp, Phase, Plan, Progress, Stop, feeder, turn_maker};
use crate::Client;
use crate::probe::{Switch, switch_profiler};

/// How often the calling thread reports progress and looks for an interrupt.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);

/// A phase with a set start makes its prompts and connections this long before it. Servers close
/// a connection that is idle for 5 s.
const PREPARATION: Nanos = Nanos::from_secs(3);

/// Runs the phases in turn and stores them. After an error, what was stored has no end mark.
pub fn run(
    plan: &Plan,
    phases: Vec<Phase>,
    mut writer: RunWriter,
    clock: Clock,
    interrupt: &Arc<AtomicBool>,
    show: &mut dyn FnMut(&Progress) -> ControlFlow<Stop>,
) -> Result<Finished, EngineError> {
    let pools = (0..plan.workers)
        .map(|_| Pool::new(clock, plan.routes.len(), plan.max_connections.div_ceil(plan.workers)))
        .collect::<io::Result<Vec<_>>>()?;
    let wakers = pools.iter().map(|pool| pool.poller.waker()).collect::<io::Result<Vec<_>>>()?;
    let live_totals = Mutex::default();
    let (messages, inbox) = mpsc::channel();
    let finished = thread::scope(|scope| {
        let writer_thread = Helper::spawn(scope, "writer", None, || {
            writer::write(inbox, &mut writer, plan, &live_totals)
        })?;
        // The writer ends early only after an error.
        let stop = || interrupt.load(Ordering::Relaxed) || writer_thread.0.is_finished();
        let runner = PhaseRunner {
            plan,
            clock,
            pools,
            wakers: &wakers,
            messages,
            live_totals: &live_totals,
            fields: Fields::all(),
            fail_fast: FailFast::new(plan.endpoints[0].model.clone()),
            waiting: Vec::new(),
            was_cut_off: false,
            is_following_up: false,
            stop: &stop,
            interrupt,
            show,
        };
        let finished = runner.run(phases);
        writer_thread.0.thread().unpark();
        writer_thread.join()?;
        finished
    })?;
    let (ending, error) = match &finished {
        Finished::Done => (Ending::Done, None),
        Finished::Interrupted => (Ending::Interrupted, None),
        Finished::SloUnreachable => (Ending::SloUnreachable, None),
        Finished::GaveUp(failure) => (Ending::GaveUp, Some(failure.clone())),
    };
    writer.finish(&Entry::End { at: clock.now(), ending, error })?;
    Ok(finished)
}

fn template_note(template: &OnceLock<i64>) -> Entry {
    let message = match template.get() {
        Some(tokens) => format!(
            "The server counted {tokens} tokens more than the text in the warm-up, \
             so each prompt's text is that much shorter."
        ),
        None => String::from(
            "The warm-up got no count from the server, \
             so prompts have their length without the chat template.",
        ),
    };
    Entry::Note { message }
}

/// Starts each phase's threads and watches them from the calling thread.
struct PhaseRunner<'a> {
    plan: &'a Plan,
    clock: Clock,
    pools: Vec<Pool>,
    wakers: &'a [Waker],
    messages: Sender<Message>,
    live_totals: &'a Mutex<LiveTotals>,
    fields: Fields,
    fail_fast: FailFast,
    /// When each user that is waiting for a `Retry-After` may go on.
    waiting: Vec<RunTime>,
    /// The previous phase ran out of time.
    was_cut_off: bool,
    is_following_up: bool,
    stop: &'a dyn Fn() -> bool,
    interrupt: &'a Arc<AtomicBool>,
    show: &'a mut dyn FnMut(&Progress) -> ControlFlow<Stop>,
}

impl PhaseRunner<'_> {
    fn run(mut self, phases: Vec<Phase>) -> Result<Finished, EngineError> {
        for mut phase in phases {
            let follow_up = phase.follow_up.take();
            let stopped = self.play(phase)?;
            if let (Some(follow_up), None | Some(Finished::Done)) = (follow_up, &stopped) {
                self.follow_up(follow_up)?;
            }
            if let Some(stopped) = stopped {
                return Ok(stopped);
            }
        }
        Ok(Finished::Done)
    }

    /// The measurement is whole by now, so nothing that goes wrong here changes how the run ended.
    fn follow_up(&mut self, mut next_phase: FollowUp) -> Result<(), EngineError> {
        self.is_following_up = true;
        loop {
            let (answer, graded) = mpsc::channel();
            _ = self.messages.send(Message::TakeGraded(answer));
            let Some(phase) = graded.recv().ok().and_then(&mut next_phase) else { return Ok(()) };
            if self.play(phase)?.is_some() {
                return Ok(());
            }
        }
    }

    /// Says why no phase may follow this one, if none may.
    fn play(&mut self, mut phase: Phase) -> Result<Option<Finished>, EngineError> {
        // A server that has asked us to wait gets no more of the warm-up.
        let is_refused = phase.warmup && !self.waiting.is_empty();
        if phase.bound.is_empty() || is_refused || (phase.only_after_cutoff && !self.was_cut_off) {
            return Ok(None);
        }
        if let Some(template) = self.plan.template.as_ref().filter(|_| !phase.warmup) {
            self.log(template_note(template));
        }
        if let Some(mut agree) = phase.agree_start.take() {
            while phase.start_at.is_none()
                && self.wait_for(self.clock.now() + Nanos::from_millis(5))
            {
                phase.start_at = agree();
            }
        }
        if (self.stop)()
            || !self.wait_for(phase.start_at.unwrap_or_default().earlier_by(PREPARATION))
        {
            return Ok(Some(Finished::Interrupted));
        }
        let mut dispatcher = Dispatcher::of(&mut phase, self.plan.workers);
        dispatcher.waiting = std::mem::take(&mut self.waiting);
        let buffer_size = feeder::buffer_size(phase.load, self.plan.burst);
        let shared =
            Shared::new(dispatcher, self.fields, self.fail_fast.clone(), buffer_size, self.wakers);
        let warmup = phase.warmup;
        if let Some(stopped) = self.run_profiled_phase(phase, &shared)? {
            return Ok(Some(stopped));
        }
        let mut state = shared.lock();
        if let Some(failure) = state.gave_up.take().or_else(|| state.fail_fast.never_worked()) {
            let message = self.plan.secrets.message(&failure.message);
            return Ok(Some(Finished::GaveUp(Failure { message, ..failure })));
        }
        if !warmup {
            for entry in state.dispatcher.entries() {
                self.log(entry);
            }
        }
        self.was_cut_off = state.dispatcher.end().is_some_and(|end| self.clock.now() >= end);
        self.waiting = std::mem::take(&mut state.dispatcher.waiting);
        self.fields = state.fields;
        self.fail_fast = state.fail_fast.clone();
        Ok(None)
    }

    fn log(&self, entry: Entry) {
        // The writer is gone only after a storage error, which ends the run by itself.
        _ = self.messages.send(Message::Log(entry));
    }

    /// False if the run was stopped first.
    fn wait_for(&self, time: RunTime) -> bool {
        while let Some(left) = time.since(self.clock.now()) {
            if (self.stop)() {
                return false;
            }
            thread::sleep(PROGRESS_INTERVAL.min(left.into()));
        }
        true
    }

    fn run_profiled_phase(
        &mut self,
        phase: Phase,
        shared: &Shared,
    ) -> Result<Option<Finished>, EngineError> {
        if phase.warmup || !self.plan.profiles_servers {
            return self.run_watched_phase(phase, shared);
        }
        self.switch_profilers(Switch::Start)?;
        let stopped = self.run_watched_phase(phase, shared);
        self.switch_profilers(Switch::Stop)?;
        stopped
    }

    fn switch_profilers(&self, switch: Switch) -> io::Result<()> {
        for route in &self.plan.routes {
            let note =
                switch_profiler(Client::new(route.clone())?.aborted_by(self.interrupt), switch);
            self.log(Entry::Note { message: self.plan.secrets.message(&note) });
        }
        Ok(())
    }

    /// The warm-up is not watched, so the server's counters cover the measured phase alone.
    fn run_watched_phase(
        &mut self,
        phase: Phase,
        shared: &Shared,
    ) -> Result<Option<Finished>, EngineError> {
        let clock = self.clock;
        let messages = &self.messages.clone();
        let mut log = |entry| _ = messages.send(Message::Log(entry));
        let watches = self.plan.watches.iter().filter(|_| !phase.warmup);
        let watchers: Vec<_> =
            watches.filter_map(|watch| watch.begin(clock, self.interrupt, &mut log)).collect();
        thread::scope(|scope| {
            // Dropping these senders tells the watchers to take their last sample.
            let (mut loading, mut threads) = (Vec::new(), Vec::new());
            for watcher in watchers {
                let (sender, receiver) = mpsc::channel();
                loading.push(sender);
                threads.push(Helper::spawn(scope, "watcher", Some(shared), move || {
                    watcher.run(clock, receiver, log);
                    Ok::<_, EngineError>(())
                })?);
            }
            let stopped = self.run_phase(phase, shared);
            drop(loading);
            threads.into_iter().try_for_each(Helper::join).and(stopped)
        })
    }

    /// Says why the phase was stopped from outside, if it was.
    fn run_phase(
        &mut self,
        phase: Phase,
        shared: &Shared,
    ) -> Result<Option<Finished>, EngineError> {
        let Self { plan, clock, .. } = *self;
        let Phase { warmup, load, bound, grace, .. } = phase;
        thread::scope(|scope| {
            let feeder = Helper::spawn(scope, "feeder", Some(shared), move || {
                feeder::feed(phase, plan, shared, clock)
            })?;
            // Nothing is sent on this channel: it closes when the last worker returns.
            let (alive, ended) = mpsc::channel::<()>();
            let mut workers = Vec::new();
            let (to_maker, ended_turns) = mpsc::channel();
            let mut to_workers = Vec::new();
            for (id, pool) in self.pools.iter_mut().enumerate() {
                let own = WorkerPhase { warmup, load, grace };
                let (to_worker, from_maker) = mpsc::channel();
                to_workers.push(to_worker);
                let sessions = Sessions::new(to_maker.clone(), from_maker);
                let worker =
                    Worker::new(id, own, plan, shared, pool, self.messages.clone(), sessions);
                let alive = alive.clone();
                workers.push(Helper::spawn(scope, "worker", Some(shared), move || {
                    let _alive = alive;
                    worker.run(bound)
                })?);
            }
            drop((alive, to_maker));
            let maker = Helper::spawn(scope, "turn maker", Some(shared), move || {
                turn_maker::make_turns(ended_turns, &to_workers, plan, shared)
            })?;
            let mut stopped = None;
            while stopped.is_none()
                && ended.recv_timeout(PROGRESS_INTERVAL) == Err(mpsc::RecvTimeoutError::Timeout)
            {
                if (self.stop)() {
                    stopped = Some(Finished::Interrupted);
                } else if let ControlFlow::Break(stop) = (self.show)(&Progress {
                    is_following_up: self.is_following_up,
                    ..progress(warmup, shared, self.live_totals, clock)
                }) {
                    stopped = Some(finish(stop, shared, &self.messages));
                }
            }
            shared.end();
            workers.into_iter().chain([feeder, maker]).try_for_each(Helper::join)?;
            if stopped.is_none() && warmup && (self.stop)() {
                stopped = Some(Finished::Interrupted);
            }
            Ok(stopped)
        })
    }
}

fn finish(stop: Stop, shared: &Shared, messages: &Sender<Message>) -> Finished {
    let Stop::Measured(numbers) = stop else { return Finished::SloUnreachable };
    let start = shared.lock().dispatcher.started().map(|at| Entry::Start { at });
    for entry in start.into_iter().chain([Entry::Window { first: numbers.start, end: numbers.end }])
    {
        _ = messages.send(Message::Log(entry));
    }
    Finished::Done
}

fn progress(
    warmup: bool,
    shared: &Shared,
    live_totals: &Mutex<LiveTotals>,
    clock: Clock,
) -> Progress {
    let totals = live_totals.lock().unwrap_or_else(PoisonError::into_inner).progress();
    let state = shared.lock();
    let dispatcher = &state.dispatcher;
    let elapsed = dispatcher.started().map_or(Nanos::ZERO, |start| clock.now().past(start));
    Progress {
        warmup,
        elapsed,
        in_flight: dispatcher.in_flight,
        ended: dispatcher.ended(),
        started: state.assigned,
        planned: dispatcher.bound.requests,
        ..totals
    }
}
