//! Simulated runs with known causes, on a made-up clock, and what the analysis makes of them.

mod capacity;
mod causes;
mod comparing;
mod deployments;
mod gates;
mod intervals;
mod plots;
mod point;
mod scripted;
mod server_metrics;
mod sessions;
mod small_runs;
mod stated;
mod steps;
mod study;
mod suggestions;
mod token_times;
mod verdicts;
mod world;
