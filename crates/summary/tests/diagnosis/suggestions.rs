//! What a finding suggests trying next, and the evidence that it gives.

use tokentime_findings::{Code, Finding, Suggestion};
use tokentime_record::{Arrival, Load, Nanos};
use tokentime_sim::{Drafting, Timing};
use tokentime_summary::{analyse, compare};

use crate::small_runs::five_on_one_slot;
use crate::world::*;

fn find(played: &Played, code: Code) -> Finding {
    let findings = analyse(&played.run()).unwrap().summary.findings;
    findings.into_iter().find(|finding| finding.code == code).unwrap_or_else(|| panic!("no {code}"))
}

fn one_at_a_time() -> World {
    World { reports: Reports::EachRequest, ..World::fixed_timing(1, Load::default(), 8) }
}

#[test]
fn each_cause_suggests_the_setting_that_removes_it() {
    // Requests of 500 ms, one at a time, go out at 2 per second. 80% of that is 1.6.
    let load = Load::Open { rate: 10.0, arrival: Arrival::Constant, cap: Some(1) };
    let mut capped = World { load, ..one_at_a_time() };
    capped.engine.timing = Timing::Fixed { first: MS(400), gap: MS(10) };
    let mut cached = World { distinct_prompts: 1, ..one_at_a_time() };
    cached.engine.prefix_cache = true;
    let mut speculating = one_at_a_time();
    speculating.engine.drafting =
        Some(Drafting { tokens: 1, acceptance: 1.0, decay: 1.0, cost: Nanos::ZERO });
    let natural = Suggestion::NaturalReplies { use_builtin_prompts: true, allow_eos: true };

    for (world, code, want) in [
        (five_on_one_slot(), Code::ServerQueueing, Suggestion::Concurrency(1)),
        (capped, Code::RateNotMet, Suggestion::Rate(1.6)),
        (cached, Code::WarmCache, Suggestion::FreshPrompts),
        (speculating, Code::SyntheticSpeculation, natural),
    ] {
        let finding = find(&world.play(), code);
        assert_eq!((finding.suggestion, finding.next), (Some(want), None), "{code}");
    }
}

#[test]
fn a_comparison_repeats_each_runs_warning_without_its_suggestion() {
    let run = analyse(&five_on_one_slot().play().run()).unwrap();
    let findings = compare(&run, &run, 0.03).findings;
    assert_eq!(Vec::from_iter(findings.iter().map(|finding| finding.suggestion)), [None, None]);
    assert!(findings[0].message.starts_with("Base run: 80% of TTFT is waiting"));
}

#[test]
fn evidence_is_a_flat_json_object() {
    // The five wait 0, 200, 400, 600 and 800 ms, and then take 100 ms to their first token.
    let evidence = find(&five_on_one_slot().play(), Code::ServerQueueing).evidence;
    assert_eq!(
        serde_json::to_string(&evidence).unwrap(),
        r#"{"queue_ms":400.0,"share":0.8,"source":"inferred","slots":1,"concurrency":5}"#
    );
}
