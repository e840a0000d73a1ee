//! Describes a run, sets it up and makes it: alone, as a part of a sweep, an `ab`, a profile or a `tune`, or on a model.
//!
//! Nothing here parses a command line or prints. A front end builds a `RunSpec`, and is told what
//! happens through `Frontend`.

pub mod ab;
mod classes;
pub mod export;
mod frontend;
pub mod history;
pub mod observe;
mod offline;
pub mod open;
pub mod predict;
mod preview;
pub mod profile;
mod run;
mod secrecy;
pub mod settings;
mod setup;
pub mod spec;
pub mod stored;
pub mod suggestion;
pub mod sweep;
pub mod tune;
mod waiting;

pub use frontend::{Event, Frontend};
pub use offline::{Offline, OwnEngine};
pub use preview::preview;
pub use run::{Outcome, dated_folder, measure};
pub use setup::{dataset_size, key_variables, read_extra_body};
pub use spec::RunSpec;

/// One line that names the cause and the fix. It may mention settings, for the front end to spell.
pub type Error = Box<dyn std::error::Error>;
pub type Result<T> = std::result::Result<T, Error>;
