//! The reasons that a server's metrics may not be one server's figures for the run.

use serde::Serialize;
use tokentime_record::ServerSample;

use super::traffic::{Completeness, Traffic};
use super::{freshness, replicas};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Caveat {
    /// Replicas behind one URL took turns to answer.
    SeveralServers,
    Restarted,
    /// The page is cached, or refreshed only now and then.
    Stale,
    /// The run's record lacks some of the requests that were sent.
    IncompleteRecord,
    /// The counters lack some of the run's requests.
    Undercounted,
}

impl Caveat {
    /// The first that applies; each can also look like those after it.
    pub(super) fn of(samples: &[ServerSample], traffic: &Traffic) -> Option<Self> {
        let last = samples.last()?;
        let lacks_requests = match traffic.completeness {
            Completeness::Whole => false,
            Completeness::Suspect => traffic.is_exceeded_by(&last.counts),
            Completeness::Incomplete => true,
        };
        if replicas::are_several(samples, traffic) {
            Some(Self::SeveralServers)
        } else if last.resets > 0 {
            Some(Self::Restarted)
        } else if freshness::is_stale(samples, traffic) {
            Some(Self::Stale)
        } else if lacks_requests {
            Some(Self::IncompleteRecord)
        } else if !traffic.is_counted_by(&last.counts, traffic.end.min(last.at)) {
            Some(Self::Undercounted)
        } else {
            None
        }
    }

    /// Whether a count, such as that of preemptions, is only a lower bound.
    pub fn loses_counts(self) -> bool {
        self != Self::IncompleteRecord
    }

    pub(super) fn message(self, replicas: Option<u32>) -> String {
        match self {
            Self::SeveralServers => {
                let evidence = match replicas {
                    Some(count) => format!("{count} different processes answered"),
                    None => "inferred from counters that went back and forth".into(),
                };
                format!(
                    "The metrics come from several servers ({evidence}). Each gauge is of one server, and the totals are left out. To watch one server, use its own address as the metrics URL."
                )
            }
            Self::Restarted => "The counters were reset during the run: the server restarted, or another took its place. Some of what they counted is lost.".into(),
            Self::Stale => "The page stayed the same while requests finished, so it is cached, refreshed slowly, or another server's. Only refreshed gauges are used, and the totals are left out. Use the server's own address as the metrics URL.".into(),
            Self::IncompleteRecord => "This record may not have every request that was sent, so the counters cannot show whether the server had other clients.".into(),
            Self::Undercounted => "The counters missed some of the run's requests. The page may be of one replica among several, or of another server, or out of date.".into(),
        }
    }
}
