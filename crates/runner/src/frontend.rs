//! What the runner needs from the program that the user talks to.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use tokentime_engine::Progress;
use tokentime_model::{Caps, Probe};
use tokentime_record::{Manifest, RunTime};
use tokentime_summary::{Point, Summary};

use crate::ab::Round;
use crate::observe::Listening;
use crate::sweep::Estimate;

pub trait Frontend {
    /// Spells the settings that a text mentions.
    fn spell(&self, text: &str) -> String;

    /// The flag that stops the work. It is first asked for once there is something to store.
    fn stop_flag(&self) -> Arc<AtomicBool>;

    fn notify(&mut self, event: Event);

    /// Whether `Event::Lately` is worth its cost.
    fn shows_progress(&self) -> bool {
        false
    }
}

pub enum Event<'a> {
    /// A run is set up. Its measurement may wait for `start_at`.
    RunStarts {
        manifest: &'a Manifest,
        start_at: Option<RunTime>,
    },
    /// Comes about ten times a second.
    Progress(&'a Progress),
    RunEnded,
    /// A watch or a proxy has begun.
    Observing {
        manifest: &'a Manifest,
        listening: Listening,
    },
    /// Its last minute, every few seconds.
    Lately(&'a Summary),
    SweepStarts(Estimate),
    PointEnded(&'a Point),
    RoundStarts(Round<'a>),
    ProfileStarts(Caps),
    ProbeStarts(&'a Probe),
    /// A prediction is about to be measured on the real server.
    VerifyingStarts(&'a Manifest),
    /// Something that the user should hear. It may mention settings.
    Note(&'a str),
    ServerStarts {
        arm: char,
    },
    /// One of the last lines from a server that has failed.
    ServerOutput {
        arm: char,
        line: &'a str,
    },
}
