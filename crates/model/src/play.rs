//! Runs a client against the simulated engine, on a virtual clock.

use tokentime_record::RunTime;
use tokentime_sim::{Config, Engine, Job, Token};

pub enum Next {
    Send(Job),
    /// Give up this request, which is the oldest in flight.
    TimeOut(u64),
    /// Ask again at this time; without one, after the next token.
    Wait(Option<RunTime>),
    Over,
}

pub trait Client {
    fn next(&mut self, now: RunTime) -> Next;
    fn receive(&mut self, token: &Token);
}

/// The most that one replica had in a step.
#[derive(Clone, Copy, Debug, Default)]
pub struct Peak {
    pub batch_size: u64,
    pub held_tokens: u64,
}

/// Gives the time at which it ended.
pub fn play(config: &Config, client: &mut impl Client) -> (RunTime, Peak) {
    let mut engine = Engine::new(config);
    let (mut now, mut tokens, mut peak) = (RunTime::START, Vec::new(), Peak::default());
    loop {
        let wake = match client.next(now) {
            Next::Send(job) => {
                engine.submit(job);
                continue;
            }
            Next::TimeOut(id) => {
                engine.cancel_oldest(id, now);
                continue;
            }
            Next::Wait(until) => until,
            Next::Over => return (now, peak),
        };
        let Some(next) = engine.next_change().into_iter().chain(wake).min() else {
            return (now, peak);
        };
        now = now.max(next);
        while engine.advance(now, &mut tokens) {
            if let Some(step) = engine.ended_step() {
                peak.batch_size = peak.batch_size.max(step.decoding);
                peak.held_tokens = peak.held_tokens.max(step.context_tokens);
            }
        }
        for token in tokens.drain(..) {
            client.receive(&token);
        }
    }
}
