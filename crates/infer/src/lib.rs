//! Infers, once, what served a run. Each stage is the only answer to its question:
//!
//! | Stage | Question |
//! |---|---|
//! | `events` | What did the server send together, and who bunched it? |
//! | `clocks` | Which streams shared an engine's steps? |
//! | `cost` | What does a step cost, and where did each request's time go? |
//! | `topology` | How many engines are there, and how do they work together? |
//! | `admission` | What did requests wait for? |
//! | `common` | What do the slow or failed requests have in common? |
//! | `classes` | Did one class of traffic delay another, and was priority honoured? |
//! | `cache` | What did the prefix cache give, and why did it miss? |
//! | `trend` | What grew or changed during the run? |
//!
//! What the server states is evidence to these stages. Putting it into words is left to the findings.

mod admission;
mod breakdown;
mod cache;
mod classes;
mod clocks;
mod common;
mod cost;
mod events;
mod separation;
mod sessions;
mod topology;
mod trend;
mod unqueued;

use serde::Serialize;
use tokentime_analysis::{Figures, Scan};

pub use admission::{Crowding, Limit, LimitKind, Opening};
pub use breakdown::{Breakdown, QueueTimes, RequestParts, Share};
pub use cache::{MissCause, Misses, Reuse, Turn, common_tokens, turn_of};
pub use classes::{Interference, Priority, Resource};
pub use clocks::{Step, Tracker, Unseen};
pub use common::{Contrast, Effect, Property, StreamCut};
pub use cost::{Pauses, Replica, Steps, TpotParts, TtftParts};
pub use events::{Events, SlowSecondToken, Speculation, pooled_tpot_ms};
pub use sessions::{Session, SessionPart, Sessions, TimeParts, spans};
pub use topology::{Basis, Kind, Topology};
pub use trend::{BUILD_UP_LATENCIES, ColdStart, Drift, Growth, Queue, Trend, Wait};

use cache::PrefixCache;
use cost::Engines;

/// The server as the run shows it, in the shape of the JSON report.
#[derive(Debug, Serialize)]
pub struct Deployment {
    #[serde(rename = "deployment")]
    pub topology: Topology,
    pub steps: Option<Steps>,
    /// Why there are no `steps`.
    pub steps_unseen: Option<Unseen>,
    pub tpot_parts_ms: Option<TpotParts>,
    pub ttft_parts_ms: Option<TtftParts>,
    /// What requests waited for; absent if nothing waited.
    pub limit: Option<Limit>,
    pub breakdown: Breakdown,
    pub speculation: Option<Speculation>,
    pub sessions: Option<Sessions>,
    /// Present if classes with different priorities met in the queue.
    pub priority: Option<Priority>,
    #[serde(skip)]
    pub interference: Option<Interference>,
    #[serde(skip)]
    pub events: Events,
    #[serde(skip)]
    pub opening: Option<Opening>,
    #[serde(skip)]
    pub crowding: Option<Crowding>,
    #[serde(skip)]
    pub contrast: Option<Contrast>,
    #[serde(skip)]
    pub stream_cut: Option<StreamCut>,
    /// Prompts that the server had seen before, though they were meant to be new.
    #[serde(skip)]
    pub reuse: Option<Reuse>,
    /// Tokens that were meant to be found in the prefix cache, and were not.
    #[serde(skip)]
    pub misses: Option<Misses>,
    #[serde(skip)]
    pub trend: Trend,
}

/// What was inferred for each step and each request. A sweep does not keep it for its points.
pub struct Detail {
    /// Each engine's steps in turn. Empty if they cannot be seen.
    pub steps: Vec<Step>,
    pub queue_times: QueueTimes,
}

/// `tracker` has been shown each request of `scan`.
pub fn infer(scan: &Scan, figures: &Figures, tracker: Tracker) -> (Deployment, Detail) {
    let speculation = Speculation::of(scan, figures);
    let events = Events::of(scan, figures, speculation.is_some());
    let engines = Engines::of(tracker.finish(scan, figures, &events), scan);
    let topology = Topology::of(scan, figures, &engines, &events);
    let waits = admission::Waits::of(scan, figures, &engines, &topology);
    let queue_times = QueueTimes::new(&scan.rows, waits.in_engine(), topology.is_split());
    let mut breakdown = Breakdown::of(scan, figures, &queue_times);
    let limit = match figures.run.is_watched() {
        true => admission::watched::limit(figures),
        false => waits.limit(breakdown.queue_part),
    };
    let parts = waits.mean_parts(scan, figures, &topology);
    let ttft_parts_ms = parts.filter(|_| engines.has_costs() || topology.is_split());
    breakdown.set_hand_over(ttft_parts_ms, &topology);
    let cache = PrefixCache::of(scan, figures, &engines, &queue_times, &topology, limit.is_some());
    let tpot_parts_ms = figures.latency_ms.tpot.and_then(|tpot| engines.tpot_parts(tpot.mean));
    let deployment = Deployment {
        steps: Steps::of(&engines),
        steps_unseen: engines.unseen,
        tpot_parts_ms,
        priority: Priority::of(&scan.rows, &figures.run),
        interference: Interference::of(&scan.rows, figures, limit, &queue_times, tpot_parts_ms),
        opening: Opening::of(&scan.rows, figures, ttft_parts_ms),
        crowding: figures.server.as_ref().and_then(Crowding::of),
        contrast: Contrast::of(&scan.rows),
        stream_cut: StreamCut::of(&scan.rows),
        reuse: Reuse::of(&scan.rows, figures, topology.hits_are_transfers),
        misses: cache.as_ref().and_then(|cache| Misses::of(cache, &scan.rows, figures, &topology)),
        sessions: cache.and_then(|cache| Sessions::of(cache, &scan.rows, &figures.run)),
        trend: Trend::of(scan, figures),
        topology,
        ttft_parts_ms,
        limit,
        breakdown,
        speculation,
        events,
    };
    (deployment, Detail { steps: engines.into_steps(), queue_times })
}
