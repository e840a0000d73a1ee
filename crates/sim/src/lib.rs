//! A simulated inference engine, and an OpenAI-compatible server around it.

mod engine;
mod server;

pub use engine::{Config, Costs, Engine, Job, Timing, Token};
pub use server::{Options, Served, Server};
