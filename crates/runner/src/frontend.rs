//! What the runner needs from the program that the user talks to.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use tokentime_engine::Progress;
use tokentime_model::{Caps, Probe};
use tokentime_record::{Manifest, RunTime};
use tokentime_summary::Point;

use crate::ab::Round;
use crate::sweep::Estimate;

pub trait Frontend {
    /// Spells the settings that a text mentions.
    fn spell(&self, text: &str) -> String;

    /// The flag that stops the work. It is first asked for once there is something to store.
    fn stop_flag(&self) -> Arc<AtomicBool>;

    fn notify(&mut self, event: Event);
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
