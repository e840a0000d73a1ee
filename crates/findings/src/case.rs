//! All that a rule may read.

use tokentime_analysis::{Figures, Row, mean};
use tokentime_infer::{Deployment, Effect, LimitKind};
use tokentime_record::{Knob, Software};

use crate::{Code, Finding, Severity};

#[derive(Clone, Copy)]
pub struct Case<'a> {
    pub figures: &'a Figures,
    pub deployment: &'a Deployment,
    /// Empty for a file's summary, and for a sweep's point.
    pub rows: &'a [Row],
    /// What the rules before this one have found.
    pub found: &'a [Finding],
}

impl Case<'_> {
    pub(crate) fn has(&self, code: Code) -> bool {
        self.found.iter().any(|finding| finding.code == code)
    }

    pub(crate) fn warns(&self, codes: &[Code]) -> bool {
        self.found.iter().any(|own| codes.contains(&own.code) && own.severity > Severity::Info)
    }

    /// Whether a warning has named one of these as what requests waited for.
    pub(crate) fn waits_for(&self, kinds: &[LimitKind]) -> bool {
        self.deployment.limit.is_some_and(|limit| kinds.contains(&limit.kind))
            && self.warns(&[Code::Overload, Code::ServerQueueing, Code::CrowdedRank])
    }

    /// The mean length counted and the mean length asked for, over successes that the server counted.
    pub(crate) fn mean_lengths(&self, of: fn(&Row) -> Option<(u32, u32)>) -> Option<(f64, f64)> {
        let pairs =
            || self.rows.iter().filter(|row| row.is_ok() && !row.is_estimated).filter_map(of);
        let got = mean(pairs().map(|(got, _)| f64::from(got)))?;
        Some((got, mean(pairs().map(|(_, asked)| f64::from(asked)))?))
    }

    /// Whether a warning has named what sets the requests with this `effect` apart.
    pub(crate) fn explains(&self, effect: Effect) -> bool {
        self.deployment
            .contrast
            .as_ref()
            .is_some_and(|own| own.effect >= effect && own.effect != Effect::Failures)
            && self.warns(&[Code::CommonProperty, Code::OtherModel])
    }

    /// Whether the streams have gaps that are not the engine's.
    pub(crate) fn has_false_gaps(&self) -> bool {
        use Code::{BufferedStream, ClientLimited, NagleDelay, SlowSecondToken};
        self.warns(&[BufferedStream, NagleDelay, SlowSecondToken, ClientLimited])
    }

    /// The server's own name for a setting, in brackets after a space. Nothing if it has none.
    pub(crate) fn setting(&self, knob: Knob) -> String {
        let server = &self.figures.run.server;
        let name = Software::setting(server.software.as_ref(), knob, server.in_process);
        name.map_or(String::new(), |name| format!(" ({name})"))
    }
}
