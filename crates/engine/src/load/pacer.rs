//! Paces a phase for a caller that has its own engine. The caller gives the time and asks what is due.

use std::sync::mpsc;
use std::thread;

use tokentime_record::{Entry, Nanos, Request, RunTime, TextHash};
use tokentime_workload::{Prompt, PromptStream, TokenizerError};

use super::dispatcher::{Dispatcher, Next};
use super::{Phase, feeder};

pub struct Pacer {
    dispatcher: Dispatcher,
    warmup: bool,
    grace: Nanos,
    prompts: PromptStream,
}

pub enum Paced {
    /// With as much of its record as the schedule knows.
    Send(Box<(Prompt, Request)>),
    /// Nothing is due until then; without a time, until a request ends.
    Wait(Option<RunTime>),
    /// Nothing is running or to come, or the duration and its grace have passed.
    Over,
}

impl Pacer {
    /// Prompts are made on another thread, so that they take none of the engine's time.
    pub fn new(mut phase: Phase, burst: usize) -> Self {
        let most = phase.bound.requests.map_or(usize::MAX, |most| most as usize);
        let mut prompts = phase.prompts.take(most);
        let initial =
            Vec::from_iter(prompts.by_ref().take(feeder::initial_prompts(phase.load, burst)));
        let (sender, later) = mpsc::sync_channel(feeder::buffer_size(phase.load, burst));
        thread::spawn(move || prompts.try_for_each(|prompt| sender.send(prompt).ok()));
        phase.prompts = Box::new(initial.into_iter().chain(later));
        Self::on_virtual_clock(phase)
    }

    /// Each prompt is made when it is due.
    pub fn on_virtual_clock(mut phase: Phase) -> Self {
        let dispatcher = Dispatcher::of(&mut phase, 1);
        Self { dispatcher, warmup: phase.warmup, grace: phase.grace, prompts: phase.prompts }
    }

    /// When its duration ends, once it has started.
    pub fn end(&self) -> Option<RunTime> {
        self.dispatcher.end()
    }

    /// The first call starts the phase.
    pub fn next(&mut self, now: RunTime) -> Result<Paced, TokenizerError> {
        if self.dispatcher.started().is_none() {
            self.dispatcher.start(now);
        }
        let cutoff = self.dispatcher.end().map(|end| end + self.grace);
        let ticket = match self.dispatcher.offer(0, now) {
            Next::Send(ticket) => ticket,
            Next::Wait(until) => return Ok(Paced::Wait(until.or(cutoff))),
            Next::Over if self.dispatcher.in_flight == 0 => return Ok(Paced::Over),
            Next::Over if cutoff.is_some_and(|cutoff| now >= cutoff) => return Ok(Paced::Over),
            Next::Over => return Ok(Paced::Wait(cutoff)),
        };
        let made = self.prompts.next();
        let prompt = made.ok_or_else(|| TokenizerError("the prompts ran out".into()))??;
        self.dispatcher.issue(0);
        let request = Request {
            warmup: self.warmup,
            wave: ticket.wave,
            due: ticket.due,
            slot_freed: ticket.slot_freed,
            shared_tokens: prompt.shared_tokens,
            asked_input_tokens: Some(prompt.input_tokens),
            asked_output_tokens: Some(prompt.output_tokens),
            question: prompt.question.clone(),
            prompt_hash: Some(TextHash::of(&prompt.text)),
            ..Request::default()
        };
        Ok(Paced::Send(Box::new((prompt, request))))
    }

    /// A request ended `at`.
    pub fn release(&mut self, at: RunTime) {
        if self.dispatcher.in_flight > 0 {
            self.dispatcher.release(0, at, None);
        }
    }

    /// The phase's log entries. A warm-up has none.
    pub fn finish(mut self) -> impl Iterator<Item = Entry> {
        self.dispatcher.entries().filter(move |_| !self.warmup)
    }
}
