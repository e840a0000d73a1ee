//! The load engine: a feeder makes prompts, workers send and stamp, and a writer stores.

#[cfg(test)]
mod crash_tests;
mod dispatcher;
mod fail_fast;
mod feeder;
mod helper;
mod pacer;
mod phases;
mod progress;
mod shared;
#[cfg(test)]
mod spread_tests;
mod turn_maker;
mod worker;
mod writer;

use std::io;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use tokentime_record::{
    Api, Bound, Cancel, Failure, Load, Nanos, Partition, Question, Request, RunTime, TextHash,
    WriteError,
};
use tokentime_wire::{BodyTemplate, MemoryBudget};
use tokentime_workload::{PromptStream, Schedule, Tokenizer, TokenizerError};

use crate::{Route, Secrets, Watch};
pub use feeder::input_of;
pub use pacer::{Paced, Pacer};
pub use phases::run;
pub use progress::Progress;

/// What stays the same from the warm-up to the end.
pub struct Plan {
    /// Each must have been connected to once, by `identify`.
    pub routes: Vec<Arc<Route>>,
    /// Requests take turns among these.
    pub endpoints: Vec<Endpoint>,
    pub api: Api,
    pub stream: bool,
    /// Which of the workload's requests these are.
    pub partition: Partition,
    pub timeout: Nanos,
    pub workers: usize,
    pub max_connections: usize,
    pub save_text: bool,
    /// Prompts may begin alike, so the record gets what a replay needs to know of that.
    pub hashes_prefixes: bool,
    /// Shared by every reply of the run.
    pub memory: MemoryBudget,
    /// Counts a reply that the server did not.
    pub tokenizer: Option<Arc<dyn Tokenizer>>,
    pub secrets: Secrets,
    pub watches: Vec<Watch>,
    pub cancel: Option<Cancel>,
    pub session_header: Option<SessionHeader>,
    /// Each request's `X-Request-Id` is this and its number.
    pub request_id_prefix: Option<String>,
    /// Draws each request's endpoint. Without it they take turns.
    pub target_seed: Option<u64>,
    /// The servers' own profilers run during the measurement.
    pub profiles_servers: bool,
    /// The most requests of a trace that come due within a second.
    pub burst: usize,
    /// The warm-up sets this to the chat template's length: the server's count of a prompt minus ours.
    pub template: Option<Arc<OnceLock<i64>>>,
    /// Is told of each request after the warm-up, as it ends.
    pub observer: Option<Observer>,
}

type Observer = Box<dyn Fn(&Request) + Sync>;

/// A header that names each request's session, for a router to be sticky on.
pub struct SessionHeader {
    pub name: String,
    /// Tells this run's sessions from those of others.
    pub run: TextHash,
}

impl SessionHeader {
    fn line(&self, session: u64) -> String {
        format!("{}: {}-{session}\r\n", self.name, self.run)
    }
}

/// A model on a server.
pub struct Endpoint {
    /// Its index among the plan's routes.
    pub route: usize,
    pub model: Option<String>,
    pub body: BodyTemplate,
}

impl Plan {
    fn endpoint(&self, request: &Request) -> &Endpoint {
        &self.endpoints[usize::from(request.target.unwrap_or(0))]
    }
}

/// A part of the warm-up, or the measurement. Each starts with nothing in flight.
pub struct Phase {
    pub warmup: bool,
    /// This shard's part of the load.
    pub load: Load,
    pub bound: Bound,
    /// How long running requests may take to finish after the bound's duration.
    pub grace: Nanos,
    /// Its requests are numbered from this, so that the parts of a warm-up share one series.
    pub first_index: u64,
    /// It is left out unless the phase before it ran out of time.
    pub only_after_cutoff: bool,
    pub prompts: PromptStream,
    /// The arrivals of an open loop, or when each slot of a closed loop opens.
    pub schedule: Option<Schedule>,
    /// It starts no sooner than this.
    pub start_at: Option<RunTime>,
    /// Is asked, once the phases before it are over, until it gives that time.
    pub agree_start: Option<Box<dyn FnMut() -> Option<RunTime> + Send>>,
    pub follow_up: Option<FollowUp>,
}

/// Is given the questions that have been graded since its last call, and gives the next phase, if any.
pub type FollowUp = Box<dyn FnMut(Vec<Question>) -> Option<Phase> + Send>;

impl Phase {
    /// A measured phase with no schedule, which starts at once.
    pub fn new(load: Load, bound: Bound, grace: Nanos, prompts: PromptStream) -> Self {
        Self {
            warmup: false,
            load,
            bound,
            grace,
            first_index: 0,
            only_after_cutoff: false,
            prompts,
            schedule: None,
            start_at: None,
            agree_start: None,
            follow_up: None,
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum EngineError {
    #[error(transparent)]
    Storage(#[from] WriteError),
    #[error(transparent)]
    Prompts(#[from] TokenizerError),
    #[error("this machine refused a timer or a poll: {0}")]
    System(#[from] io::Error),
    #[error(
        "tokentime's {0} crashed, so the run ended early; please report this bug, with the message above"
    )]
    Crashed(&'static str),
}

/// Why the caller ends a run before its bound.
pub enum Stop {
    /// It has measured the requests with these numbers. The others only kept the load on.
    Measured(Range<u64>),
    SloUnreachable,
}

pub enum Finished {
    Done,
    Interrupted,
    GaveUp(Failure),
    /// The caller stopped the run, because its progress showed that the SLOs cannot be met.
    SloUnreachable,
}
