//! What replies say of themselves comes before what their times suggest.

use serde_json::json;
use tokentime_record::*;

use crate::scripted::*;
use crate::world::warnings;

fn with_fact(mut request: Request, name: &str, value: &str) -> Request {
    request.facts.insert(name.into(), value.into());
    request
}

/// Every third reply has steps of 27 ms and the value `odd`, and the others 10 ms and `usual`.
fn every_third(name: &str, usual: &str, odd: &str) -> Script {
    let mut script = Script::users(9, 50, |asked| {
        let (step, value) = if asked.number % 3 == 2 { (27.0, odd) } else { (10.0, usual) };
        with_fact(asked.decoded(asked.sent + step, step), name, value)
    });
    script.manifest.server.model = Some("big-70b".into());
    script
}

#[test]
fn a_fallback_model_is_named_with_its_figures_and_no_replica_is_blamed() {
    let got = every_third(facts::MODEL, "big-70b", "backup-70b").summary();
    assert_eq!(warnings(&got), ["other-model"]);
    let each = got["served_by"].as_array().unwrap().iter();
    let each =
        each.map(|own| json!([own["model"], own["requests"], own["latency_ms"]["tpot"]["p50"]]));
    assert_eq!(
        Vec::from_iter(each),
        [json!(["big-70b", 90, 10.0]), json!(["backup-70b", 45, 27.0])]
    );
}

#[test]
fn every_reply_may_be_of_another_model_but_a_dated_alias_is_none() {
    let got = every_third(facts::MODEL, "tiny-1b", "tiny-1b").summary();
    assert_says(&got, "other-model", "135 of 135 replies named another model");
    let got = every_third(facts::MODEL, "big-70b-2026-01-31", "big-70b-2026-01-31").summary();
    assert_eq!(warnings(&got), ["uneven-replicas"]);
}

#[test]
fn a_gateways_header_that_the_slow_requests_share_is_named() {
    let got = every_third("x-ms-region", "East", "West").summary();
    assert_eq!(warnings(&got), ["common-property"]);
    assert_says(&got, "common-property", "x-ms-region West are slower: median TPOT is 27 ms");
}

#[test]
fn a_property_that_makes_no_difference_is_not_named() {
    let script = Script::users(9, 50, |asked| {
        let region = ["East", "West"][asked.number % 2];
        with_fact(asked.decoded(asked.sent + 10.0, 10.0), "x-ms-region", region)
    });
    assert_eq!(warnings(&script.summary()), [""; 0]);
}

#[test]
fn requests_with_a_new_schema_wait() {
    let mut compiler = Servers::new(1);
    let script = Script::users(4, 50, |asked| {
        let schema = if asked.number % 2 == 1 { asked.number } else { 0 };
        let is_new = schema > 0 || asked.number == 0;
        let ready = if is_new { compiler.pass(asked.sent, 300.0) } else { asked.sent };
        with_fact(asked.decoded(ready + 10.0, 10.0), facts::SCHEMA, &schema.to_string())
    });
    let got = script.summary();
    assert_eq!(warnings(&got), ["common-property"]);
    assert_says(&got, "common-property", "Requests with a new schema wait");
}

fn failed(request: Request, kind: ErrorKind) -> Request {
    Request { status: Status::Failed, error: Some(Failure::new(kind, "closed")), ..request }
}

#[test]
fn failures_that_all_have_one_provider_name_it() {
    let script = Script::users(4, 50, |asked| {
        let provider = ["A", "B", "C"][asked.number % 3];
        let request = with_fact(asked.decoded(asked.sent + 10.0, 10.0), facts::PROVIDER, provider);
        if asked.number % 6 == 1 { failed(request, ErrorKind::StreamError) } else { request }
    });
    assert_says(&script.summary(), "common-property", "provider B fail");
}

#[test]
fn streams_that_end_at_one_age_were_cut_by_a_timeout() {
    for (spread_ms, is_timer) in [(0, true), (70, false)] {
        let script = Script::users(4, 50, |asked| {
            let mut request = asked.decoded(asked.sent + 70.0, 70.0);
            let age = Nanos::from_millis(3000 - asked.number as u64 % 10 * spread_ms);
            if request.end <= request.due + age {
                return request;
            }
            request.end = request.due + age;
            request.gaps.truncate(
                (request.end.past(request.first_token.unwrap()).millis() / 70.0) as usize,
            );
            failed(Request { output_tokens: None, ..request }, ErrorKind::Truncated)
        });
        let got = script.summary();
        assert_eq!(warnings(&got).contains(&"stream-cut"), is_timer);
        if is_timer {
            assert_eq!(finding(&got, "stream-cut")["evidence"]["after_ms"], 3000.0);
        }
    }
}

#[test]
fn prefixes_that_are_shared_without_sessions_can_miss_the_cache() {
    for (is_cached, want) in [(true, &[][..]), (false, &["cache-misses"])] {
        let mut script = Script::users(1, 2000, |asked| {
            let shared = if asked.number == 0 { 0 } else { 1984 };
            let cached = if is_cached { shared } else { 0 };
            let mut request = asked.decoded(asked.sent + 10.0, 10.0);
            (request.shared_tokens, request.server.cached_tokens) = (Some(shared), Some(cached));
            request
        });
        script.manifest.workload.prompts.prefixes =
            Some(Prefixes { pool: 1, tokens: 1984, hits: 1.0 });
        assert_eq!(warnings(&script.summary()), want);
    }
}
