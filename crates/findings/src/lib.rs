//! What a run shows, in words. Each finding is one file, which holds its entry in the manual, its
//! rule, its message and its evidence. A rule reads the figures and the deployment, and infers nothing.

mod advice;
mod broken_answers;
mod case;
mod finding;
#[cfg(test)]
mod manual;
mod words;

mod buffered_stream;
mod cache_misses;
mod class_interference;
pub mod client_limited;
mod cold_start;
mod common_property;
mod crossed_answers;
mod crowded_rank;
mod degenerate_output;
pub mod few_samples;
mod held_tokens;
mod hidden_reasoning;
mod impossible_timing;
pub mod large_batch;
mod length_mismatch;
mod missing_shard;
mod nagle_delay;
pub mod not_comparable;
mod not_steady;
mod opening_burst;
mod other_model;
mod other_traffic;
mod overload;
mod partly_on_cpu;
mod preemption;
mod prefill_interference;
mod priority_ignored;
mod rate_not_met;
pub mod search_capped;
mod server_pauses;
mod server_queueing;
mod shards_apart;
mod short_outputs;
pub mod slo_not_met;
mod slow_second_token;
pub mod speculation_loses;
mod stalls;
mod stream_cut;
mod stream_interval;
mod synthetic_speculation;
pub mod throughput_falls;
mod uneven_replicas;
mod warm_cache;
mod wrong_answers;

use serde::Serialize;

pub use broken_answers::answers_beside;
pub use case::Case;
pub use finding::{Finding, Severity, Suggestion, TextKind};

/// Gives each finding its code and its place in the order.
macro_rules! findings {
    (of_runs { $($code:ident: $rule:ident in $scope:ident,)* } others { $($other:ident,)* }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
        #[serde(rename_all = "kebab-case")]
        pub enum Code { $($code,)* $($other,)* }

        #[cfg(test)]
        impl Code {
            const ALL: &[Self] = &[$(Self::$code,)* $(Self::$other,)*];
        }

        const RULES: &[(Code, Rule, Scope)] = &[$((Code::$code, $rule::check, Scope::$scope),)*];
    };
}

// The one order: causes come before their symptoms, and a rule sees what those before it found.
findings! {
    of_runs {
        MissingShard: missing_shard in Measured,
        ShardsApart: shards_apart in Measured,
        CrossedAnswers: crossed_answers in ShardsToo,
        DegenerateOutput: degenerate_output in ShardsToo,
        WrongAnswers: wrong_answers in ShardsToo,
        ImpossibleTiming: impossible_timing in ShardsToo,
        ClientLimited: client_limited in ShardsToo,
        NagleDelay: nagle_delay in Measured,
        BufferedStream: buffered_stream in ShardsToo,
        ColdStart: cold_start in Measured,
        OtherModel: other_model in Measured,
        StreamCut: stream_cut in Measured,
        PartlyOnCpu: partly_on_cpu in Measured,
        HiddenReasoning: hidden_reasoning in Measured,
        RateNotMet: rate_not_met in PredictionsToo,
        CacheMisses: cache_misses in PredictionsToo,
        CrowdedRank: crowded_rank in Measured,
        CommonProperty: common_property in Measured,
        PriorityIgnored: priority_ignored in Measured,
        ClassInterference: class_interference in PredictionsToo,
        Overload: overload in PredictionsToo,
        SlowSecondToken: slow_second_token in Measured,
        OpeningBurst: opening_burst in PredictionsToo,
        ServerQueueing: server_queueing in PredictionsToo,
        Preemption: preemption in PredictionsToo,
        UnevenReplicas: uneven_replicas in Measured,
        ServerPauses: server_pauses in Measured,
        PrefillInterference: prefill_interference in PredictionsToo,
        OtherTraffic: other_traffic in Measured,
        WarmCache: warm_cache in Measured,
        SpeculationLoses: speculation_loses in Measured,
        SyntheticSpeculation: synthetic_speculation in Measured,
        ShortOutputs: short_outputs in Measured,
        LengthMismatch: length_mismatch in Measured,
        Stalls: stalls in Measured,
        HeldTokens: held_tokens in Measured,
        StreamInterval: stream_interval in Measured,
        NotSteady: not_steady in PredictionsToo,
        FewSamples: few_samples in PredictionsToo,
    }
    others {
        NotComparable,
        SearchCapped,
        SloNotMet,
        ThroughputFalls,
        LargeBatch,
    }
}

impl std::fmt::Display for Code {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(f)
    }
}

type Rule = fn(&Case) -> Option<Finding>;

/// The runs that a rule applies to.
#[derive(PartialEq)]
enum Scope {
    /// Those with the whole load, on a real server.
    Measured,
    ShardsToo,
    /// It is about the load or the scheduler. A model has none of the other faults.
    PredictionsToo,
}

const FROM_METRICS_ALONE: [Code; 4] =
    [Code::CrowdedRank, Code::Overload, Code::ServerQueueing, Code::Preemption];
/// These say that a load was not what was meant. Other clients' traffic is what it is.
const ABOUT_OUR_WORKLOAD: [Code; 4] =
    [Code::WarmCache, Code::ShortOutputs, Code::LengthMismatch, Code::NotSteady];

/// Every finding of a run, the most severe first.
pub fn of_run(case: Case) -> Vec<Finding> {
    let is_prediction = case.figures.prediction.is_some();
    let mut found = Vec::new();
    let run = &case.figures.run;
    for (code, check, scope) in RULES {
        let applies = match run.shard {
            _ if run.is_watched() => FROM_METRICS_ALONE.contains(code),
            _ if run.observed.is_some() && ABOUT_OUR_WORKLOAD.contains(code) => false,
            Some(_) => *scope == Scope::ShardsToo,
            None => !is_prediction || *scope == Scope::PredictionsToo,
        };
        if applies && let Some(finding) = check(&Case { found: &found, ..case }) {
            let suggestion = finding.suggestion.filter(|_| run.has_one_workload());
            let finding = finding.with_suggestion(suggestion);
            found.push(if is_prediction { finding.starting_with("Predicted") } else { finding });
        }
    }
    found.sort_by_key(|finding| std::cmp::Reverse(finding.severity));
    found
}
