//! Servers that are more than one engine: split pools, ranks and replicas.

use std::path::PathBuf;

use serde_json::{Value, json};
use tokentime_record::*;
use tokentime_sim::{Costs, Timing};
use tokentime_summary::analyse;

use crate::scripted::*;
use crate::world::{MS, World, warnings};

const STEP: f64 = 20.0;

/// Prompts of 500 to 1,500 tokens pass one prefill server and one link, at these times for a token.
fn split(users: usize, prefill_ms: f64, link_ms: f64, slots: usize) -> Script {
    let [mut prefill, mut link, mut decode] = [1, 1, slots].map(Servers::new);
    Script::users(users, 500, |asked| {
        let read = prefill.pass(asked.sent, prefill_ms * asked.input);
        decode.decode(asked, link.pass(read, link_ms * asked.input), STEP)
    })
}

fn limit(summary: &Value) -> Value {
    json!([summary["deployment"]["kind"], summary["limit"]["kind"], summary["limit"]["pool"]])
}

#[test]
fn token_times_alone_show_a_split_and_the_pool_that_is_its_limit() {
    for (script, want, words) in [
        (split(2, 0.15, 0.0, 99), json!(["split", null, null]), ""),
        (split(16, 0.15, 0.0, 99), json!(["split", "prefill", "prefill"]), "The prefill side"),
        (split(16, 0.0, 0.15, 99), json!(["split", "prefill", "prefill"]), "A slow transfer"),
        (split(8, 0.1, 0.0, 3), json!(["split", "slots", "decode"]), "The decode pool ran 3"),
    ] {
        let got = script.summary();
        assert_eq!(limit(&got), want);
        assert_eq!(got["deployment"]["source"], "inferred");
        assert!(!got["findings"].to_string().contains("separate prefill"));
        match words {
            "" => assert_eq!(warnings(&got), [""; 0]),
            _ => assert_says(&got, "server-queueing", words),
        }
    }
}

#[test]
fn a_delay_that_is_the_same_for_every_prompt_is_no_split() {
    let got = Script::users(4, 500, |asked| asked.decoded(asked.sent + 300.0, STEP)).summary();
    assert_eq!(limit(&got), json!(["unknown", null, null]));
}

#[test]
fn the_short_last_event_of_a_stream_interval_is_no_sign_of_a_split() {
    for counts in [vec![1, 20, 3], vec![1, 104, 104, 14]] {
        let got = Script::users(1, 50, |asked| {
            let mut request =
                Asked { output: counts.iter().sum(), ..asked }.decoded(asked.sent + STEP, STEP);
            request.gaps =
                counts[1..].iter().map(|&tokens| u64::from(tokens) * 20_000_000).collect();
            Request { event_tokens: Some(counts.clone()), ..request }
        })
        .summary();
        assert_eq!(
            json!([got["deployment"]["kind"], got["deployment"]["stream_interval"]]),
            json!(["single", counts[1]])
        );
        assert!(warnings(&got).is_empty() && !got["findings"].to_string().contains("held-tokens"));
    }
}

#[test]
fn a_context_that_was_transferred_is_no_cache_hit() {
    for (wait_ms, kind, want) in [(0.2, "split", &[][..]), (0.0, "single", &["warm-cache"])] {
        let got = Script::users(2, 500, |asked| {
            let mut request = asked.decoded(asked.sent + 20.0 + wait_ms * asked.input, STEP);
            request.server.cached_tokens = Some(asked.input as u32 - 1);
            request
        })
        .summary();
        assert_eq!((got["deployment"]["kind"].as_str(), &warnings(&got)[..]), (Some(kind), want));
    }
}

#[test]
fn a_link_that_is_always_busy_is_the_limit() {
    // The mean prompt has 1,000 tokens, so its transfer takes 150 ms.
    let mut script = split(8, 0.0, 0.15, 99);
    script.scrape(None, |ended, _| {
        let transfers = "vllm:nixl_xfer_time_seconds";
        format!(
            "vllm:request_success_total {ended}\n{transfers}_count {ended}\n{transfers}_sum {}\n",
            0.15 * ended
        )
    });
    let got = script.summary();
    assert_eq!(limit(&got), json!(["split", "kv-transfer", "prefill"]));
    assert_says(&got, "server-queueing", "faster link");
}

#[test]
fn a_wait_that_neither_pool_has_in_its_metrics_is_in_front_of_them() {
    for (prefill_ms, want) in [
        (1900.0, json!(["split", "prefill", "prefill"])),
        (100.0, json!(["split", "front-end", null])),
    ] {
        let mut script = split(16, 0.15, 0.0, 99);
        for (page, output_tokens, ms) in [(0, 1.0, prefill_ms), (1, 45.0, 20.0)] {
            script.scrape(Some(page), |ended, _| {
                let time = |name, ms: f64| format!("vllm:request_{name}_time_seconds_count {ended}\nvllm:request_{name}_time_seconds_sum {}\n", ended * ms / 1e3);
                let counts = format!("vllm:request_success_total {ended}\nvllm:generation_tokens_total {}\n", (ended * output_tokens * 0.99).floor());
                counts + &time("queue", 0.0) + &time("prefill", ms) + &gauges(0, 1, 0, 0.1)
            });
        }
        assert_eq!(limit(&script.summary()), want);
    }
}

#[test]
fn the_hand_over_is_what_ttft_has_beyond_the_prefill_pools_time() {
    let script = Script::users(1, 500, |asked| {
        let mut request = asked.decoded(asked.sent + 299.0, STEP);
        request.server.prefill_pool = Some(Nanos::from_millis(200));
        request
    });
    let got = script.summary();
    assert_eq!(got["deployment"]["source"], "reported");
    let parts = ["own_prefill", "hand_over"]
        .map(|part| got["ttft_parts_ms"][part].as_f64().map(f64::round));
    assert_eq!(parts, [Some(200.0), Some(99.0)]);
}

#[test]
fn a_rank_that_gets_most_requests_is_crowded() {
    for (is_even, want) in [(false, "crowded-rank"), (true, "server-queueing")] {
        let mut ranks = [4; 4].map(Servers::new);
        let mut script = Script::users(if is_even { 32 } else { 12 }, 50, |asked| {
            let is_spread = is_even || asked.number % 5 == 4;
            ranks[if is_spread { asked.number % 4 } else { 0 }].decode(asked, asked.sent, STEP)
        });
        let own = |rank| {
            if is_even {
                gauges(rank, 4, 4, 0.1)
            } else if rank == 0 {
                gauges(0, 4, 6, 0.1)
            } else {
                gauges(rank, 1, 0, 0.02)
            }
        };
        script.scrape(None, |_, _| (0..4).map(own).collect());
        let got = script.summary();
        assert_eq!(warnings(&got), [want]);
        assert_eq!(limit(&got), json!(["lockstep", "slots", null]));
        assert_eq!([&got["deployment"]["engines"], &got["batch"]["slots"]], [4, 16]);
    }
}

#[test]
fn any_number_of_replicas_is_counted() {
    for replicas in [2, 11, 24] {
        let mut world = World::fixed_timing(64, Load::Closed { concurrency: 6 * replicas }, 0);
        world.engine.timing = Timing::Batching(Costs { step: MS(20), ..Costs::default() });
        world.engine.replica_speeds = vec![1.0; replicas as usize];
        world.lengths =
            (0..40 * replicas).map(|n| (100 + n * 317 % 400, 60 + n * 13 % 61)).collect();
        world.jitter = Nanos::from_micros(300);
        let want = json!({"kind": "replicas", "source": "inferred", "engines": replicas, "stream_interval": 1});
        let got = world.play().summary();
        assert_eq!(got["deployment"], want);
    }
}

#[test]
fn the_gauges_name_the_limit_of_a_server_with_other_clients() {
    let mut slots = Servers::new(32);
    let mut script = Script::users(69, 50, |asked| slots.decode(asked, asked.sent, STEP));
    script.scrape(None, |ended, _| {
        format!("vllm:request_success_total {ended}\n{}", gauges(0, 32, 37, 0.1))
    });
    script.requests.retain(|request| request.index % 2 == 0);
    script.requests.iter_mut().for_each(|request| request.index /= 2);
    let got = script.summary();
    assert_eq!(warnings(&got), ["server-queueing", "other-traffic"]);
    assert_eq!(json!([got["limit"]["kind"], got["batch"]["slots"]]), json!(["slots", 32]));
}

#[test]
fn more_adapters_than_a_batch_may_have_are_the_limit() {
    for (most, want) in [(1, "adapters"), (3, "slots")] {
        let mut slots = Servers::new(3);
        let mut script = Script::users(9, 50, |asked| slots.decode(asked, asked.sent, STEP));
        let series = |running, waiting, time| {
            format!(
                "vllm:lora_requests_info{{max_lora=\"{most}\",running_lora_adapters=\"{running}\",waiting_lora_adapters=\"{waiting}\"}} {time}\n"
            )
        };
        script.scrape(None, |_, at| {
            series("sql", "law,med", 1.7e9 + at)
                + &series("a,b", "c,d,e", 1.6e9)
                + &gauges(0, 3, 6, 0.1)
        });
        assert_eq!(script.summary()["limit"]["kind"], want);
    }
}

#[test]
#[ignore = "needs the recorded runs under TOKENTIME_SHARED"]
fn real_deployments_get_their_cause_and_pool_with_and_without_metrics() {
    let runs = PathBuf::from(std::env::var_os("TOKENTIME_SHARED").unwrap()).join("lab/deployments");
    let (queue, prefill) = (&["server-queueing"][..], &["prefill-interference"][..]);
    for (name, codes, kind, pool, slots) in [
        ("interval-healthy", &[][..], None, None, None),
        ("interval-pauses", &["server-pauses"], None, None, None),
        ("interval-prefill", prefill, None, None, None),
        ("interval-slots", queue, Some("slots"), None, Some(40)),
        ("ranks-healthy", &[], None, None, None),
        ("ranks-prefill", prefill, None, None, None),
        ("ranks-slots", queue, Some("slots"), None, Some(32)),
        ("spec-healthy", &[], None, None, None),
        ("spec-prefill", prefill, None, None, None),
        ("split-healthy", &[], None, None, None),
        ("split-prefill", queue, Some("prefill"), Some("prefill"), None),
        ("split-slots", queue, Some("slots"), Some("decode"), Some(14)),
    ] {
        for has_metrics in [true, false] {
            let mut run = Run::open(&runs.join(name)).unwrap();
            run.log.retain(|entry| has_metrics || !matches!(entry, Entry::Server(_)));
            let got = json!(analyse(&run).unwrap().summary);
            let mut found = warnings(&got);
            found.retain(|&code| code != "synthetic-speculation");
            let deployment = match name.split('-').next() {
                Some("split") => "split",
                Some("ranks") if has_metrics => "lockstep",
                _ => "single",
            };
            let want = json!([codes, [deployment, kind, pool], slots]);
            assert_eq!(json!([found, limit(&got), got["batch"]["slots"]]), want, "{name}");
            // From the engine's log.
            let near = |got: &Value, want: f64| (got.as_f64().unwrap() / want - 1.0).abs() < 0.1;
            assert!(name != "interval-prefill" || near(&got["steps"]["prefill_share"], 0.35));
            assert!(name != "interval-pauses" || near(&got["steps"]["pauses"]["median_ms"], 350.0));
        }
    }
}
