//! What grew or changed during the run.

mod cold_start;
mod drift;
mod growth;

use tokentime_analysis::{Figures, Scan};

pub use cold_start::ColdStart;
pub use drift::Drift;
pub use growth::{BUILD_UP_LATENCIES, Growth, Queue, Wait};

#[derive(Debug, Default)]
pub struct Trend {
    /// The queue that kept growing under an open load. Such a load passes only because it was short.
    pub queue: Option<Queue>,
    pub cold_start: Option<ColdStart>,
    pub drift: Option<Drift>,
}

impl Trend {
    pub(crate) fn of(scan: &Scan, figures: &Figures) -> Self {
        Self {
            queue: Queue::of(scan, figures),
            cold_start: ColdStart::of(scan, figures),
            drift: Drift::of(scan, figures),
        }
    }
}
