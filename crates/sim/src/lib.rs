//! A simulated inference engine, and an OpenAI-compatible server around it.

mod engine;
mod server;

pub use engine::{
    BLOCK_TOKENS, Config, Context, Costs, CpuCache, Curve, Curves, Drafting, Drafts, Engine,
    Faults, Finish, Job, Pauses, Policy, Prefix, Split, Step, Timing, Token,
};
pub use server::{Options, Reporting, Served, Server};
