//! Which streams shared an engine's steps.
//!
//! A batching engine gives each running request a token at the end of a step. `tracker` finds those
//! ends while the run is read, and `engine` then puts each request into its steps.

mod clock;
mod engine;
mod numbering;
mod step;
mod stream;
mod tracker;

pub(crate) use engine::{Engine, Member, prefix_sums};
pub use step::Step;
pub use tracker::{Tracker, Unseen};
