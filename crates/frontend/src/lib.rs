//! What the command and the Python package share: settings files, progress, signals, gates and output.

pub mod ab_result;
pub mod command_line;
pub mod comparison;
pub mod config;
pub mod destination;
pub mod exit;
pub mod explain;
pub mod flags;
pub mod gate;
mod lately;
pub mod output;
mod progress;
pub mod result_file;
pub mod signals;
pub mod tables;
pub mod terminal;
mod toml_file;
