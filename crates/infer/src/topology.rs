//! How many engines served the run, and how they work together.

use serde::Serialize;
use tokentime_analysis::Figures;
use tokentime_analysis::thresholds::{MIN_GROUP, MOST};

use crate::cost::Engines;
use crate::{Events, Replica};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Single,
    Replicas,
    Unknown,
}

#[derive(Debug, Serialize)]
pub struct Topology {
    pub kind: Kind,
    /// Those that decode.
    pub engines: Option<u32>,
    /// The tokens that the server holds back for one event.
    pub stream_interval: Option<u32>,
    /// The engines whose steps keep their own time, if there are several.
    #[serde(skip)]
    pub replicas: Vec<Replica>,
}

impl Topology {
    pub(crate) fn of(figures: &Figures, engines: &Engines, events: &Events) -> Self {
        let mut replicas = Vec::from_iter(engines.each.iter().map(Replica::of));
        // A few streams that the front end delayed also keep a time of their own.
        let even_share = engines.requests() as f64 / replicas.len() as f64;
        let least = (MIN_GROUP as u64).max(((1.0 - MOST) * even_share) as u64);
        replicas.retain(|replica| replica.requests >= least);
        let by_clocks = engines.unseen.is_none().then_some(replicas.len().max(1) as u32);
        let scraped =
            figures.server.as_ref().and_then(|own| Some(own.replicas.unwrap_or(1) * own.engines?));
        let mut urls = Vec::from_iter(figures.run.targets.iter().map(|target| &target.url));
        urls.dedup();
        let count = by_clocks.max(scraped).max((urls.len() > 1).then_some(urls.len() as u32));
        if replicas.len() < 2 {
            replicas.clear();
        }
        let kind = match count {
            None => Kind::Unknown,
            Some(1) => Kind::Single,
            Some(_) => Kind::Replicas,
        };
        let stream_interval = events.interval.as_ref().map(|fitting| *fitting.end());
        Self { kind, engines: count, stream_interval, replicas }
    }
}
