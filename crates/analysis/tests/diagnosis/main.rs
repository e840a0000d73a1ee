//! Simulated runs with known causes, on a made-up clock, and what the analysis makes of them.

mod capacity;
mod cases;
mod comparing;
mod intervals;
mod plots;
mod study;
mod watched;
mod world;
