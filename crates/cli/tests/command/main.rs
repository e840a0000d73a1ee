//! The command as a user runs it, against servers on loopback that these tests start.
//! Nothing here asserts on speed: timing logic is tested on a supplied clock.

mod ab_loads;
mod agents;
mod answers;
mod benches;
mod classes;
mod comparing;
mod deployments;
mod documented;
mod explaining;
mod exporting;
mod extra_body;
mod failures;
mod gates;
mod grounds;
mod help;
mod hosted;
mod hub;
mod keys;
#[cfg(target_os = "linux")]
mod large_files;
mod libraries;
mod loads;
#[cfg(unix)]
mod losses;
#[cfg(target_os = "linux")]
mod media;
mod memory;
mod mock;
mod predicting;
mod profiling;
mod proxying;
mod repeating;
mod replaying;
mod routes;
mod secrets;
mod settings;
mod setup;
#[cfg(unix)]
mod shards;
mod short_report;
mod stopping;
mod stored;
mod suggestions;
mod supposing;
mod sweeps;
#[cfg(unix)]
mod templates;
mod tool;
mod trtllm_bench;
mod tuning;
mod usage;
mod vllm_bench;
mod watching;
mod wire;
mod workloads;
