//! What a run shows, in words. Each rule is a pure function; docs/findings.md describes them.

mod cache;
mod client;
mod cold_start;
mod drift;
mod engine;
mod evidence;
mod imported;
mod lengths;
mod limit;
mod load;
mod nagle;
mod opening;
mod queueing;
mod reasoning;
mod reuse;
mod second_token;
mod shards;
mod streams;
mod symptoms;
mod trust;

use std::fmt;

use serde::Serialize;

use crate::Summary;
use crate::scan::Scan;
pub use evidence::{ClientLimit, Evidence, MissCause, TextKind};
pub(crate) use limit::setting;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Code {
    ServerQueueing,
    PrefillInterference,
    ServerPauses,
    UnevenReplicas,
    OpeningBurst,
    Overload,
    RateNotMet,
    ClientLimited,
    WarmCache,
    ShortOutputs,
    LengthMismatch,
    BufferedStream,
    Stalls,
    Preemption,
    NotSteady,
    FewSamples,
    ImpossibleTiming,
    OtherTraffic,
    NotComparable,
    SpeculationLoses,
    SyntheticSpeculation,
    SearchCapped,
    SloNotMet,
    MissingShard,
    ShardsApart,
    HiddenReasoning,
    SlowSecondToken,
    ColdStart,
    NagleDelay,
    HeldTokens,
    StreamInterval,
    ThroughputFalls,
    LargeBatch,
    CacheMisses,
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Severity {
    Info,
    Warning,
    /// Do not quote this run.
    Invalid,
}

/// A change to a run's settings that is worth trying next.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Suggestion {
    /// A closed loop with this many requests in flight, in place of the run's load.
    Concurrency(u32),
    /// The same load at this many requests per second.
    Rate(f64),
    /// Prompts or replies of any length from `least` to `most` tokens.
    MixedLengths { of: TextKind, least: u32, most: u32 },
    /// The same run with a new seed.
    FreshPrompts,
    /// Real prompts, with replies that end where the model ends them.
    NaturalReplies { use_builtin_prompts: bool, allow_eos: bool },
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub code: Code,
    pub severity: Severity,
    /// What was seen, why it matters, and what to try. It mentions settings as `‹rate›`, which
    /// the front end spells with [`tokentime_record::spell_mentions`].
    pub message: String,
    /// The suggestion as the user would type it. Only the front end fills this in.
    pub next: Option<String>,
    pub evidence: Evidence,
    #[serde(skip)]
    pub suggestion: Option<Suggestion>,
}

impl Finding {
    pub(crate) fn warning(code: Code, message: String, evidence: Evidence) -> Self {
        Self { code, severity: Severity::Warning, message, next: None, evidence, suggestion: None }
    }

    fn with_severity(self, severity: Severity) -> Self {
        Self { severity, ..self }
    }

    /// Lowers the severity to `Info`, unless the finding `matters`.
    fn info_unless(self, matters: bool) -> Self {
        if matters { self } else { self.with_severity(Severity::Info) }
    }

    fn with_suggestion(self, suggestion: Option<Suggestion>) -> Self {
        Self { suggestion, ..self }
    }

    /// A copy for the report on several runs. `label` says which run it is about.
    pub(crate) fn labelled(&self, label: &str) -> Self {
        let message = format!("{label}: {}", self.message);
        Self { message, next: None, suggestion: None, ..self.clone() }
    }
}

type Rule = fn(&Summary, &Scan) -> Option<Finding>;

/// Causes come before their symptoms.
const RULES: &[Rule] = &[
    shards::missing,
    shards::started_apart,
    imported::impossible_time,
    trust::events_out_of_order,
    trust::impossible_timing,
    client::client_limited,
    nagle::nagle_delay,
    streams::buffered,
    imported::buffered,
    cold_start::cold_start,
    reasoning::hidden,
    load::rate_not_met,
    cache::cache_misses,
    load::overload,
    imported::behind_schedule,
    second_token::waits,
    queueing::preemption,
    queueing::server_queueing,
    engine::uneven_replicas,
    engine::server_pauses,
    engine::prefill_interference,
    opening::opening_burst,
    trust::other_traffic,
    reuse::warm_cache,
    trust::useless_drafts,
    trust::synthetic_speculation,
    lengths::short_outputs,
    lengths::mismatch,
    streams::stalls,
    streams::held_tokens,
    streams::stream_interval,
    drift::not_steady,
    trust::few_samples,
];

/// The rules that apply to a single shard. The others need the whole load.
const SHARD_RULES: &[Rule] = &[trust::impossible_timing, client::client_limited, streams::buffered];

/// The rules about the load and the scheduler. A model has none of the faults that the others look for.
const PREDICTION_RULES: &[Rule] = &[
    load::rate_not_met,
    cache::cache_misses,
    load::overload,
    queueing::preemption,
    queueing::server_queueing,
    engine::prefill_interference,
    opening::opening_burst,
    drift::not_steady,
    trust::few_samples,
];

/// Every finding of a run, the most severe first.
pub(crate) fn all(summary: &Summary, scan: &Scan) -> Vec<Finding> {
    let rules = match (&summary.run.shard, &summary.prediction) {
        (Some(_), _) => SHARD_RULES,
        (_, Some(_)) => PREDICTION_RULES,
        _ => RULES,
    };
    let found = rules.iter().filter_map(|rule| rule(summary, scan)).collect();
    let mut found = symptoms::fold(found, summary);
    // Rules that give the same code are next to each other in `RULES`. The first one wins.
    found.dedup_by_key(|finding| finding.code);
    found.sort_by_key(|finding| std::cmp::Reverse(finding.severity));
    for finding in found.iter_mut().filter(|_| summary.prediction.is_some()) {
        finding.message.insert_str(0, "Predicted: ");
    }
    found
}

/// Milliseconds as a person would say them.
pub(crate) fn duration(millis: f64) -> String {
    match millis {
        ..10.0 => format!("{millis:.1} ms"),
        ..1000.0 => format!("{millis:.0} ms"),
        _ => format!("{:.1} s", millis / 1e3),
    }
}

fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

fn requests(count: u64) -> String {
    format!("{count} request{}", if count == 1 { "" } else { "s" })
}

/// Two significant digits, as one would type a rate.
fn round_rate(per_second: f64) -> f64 {
    format!("{per_second:.1e}").parse().unwrap_or(per_second)
}
