//! Predictions for other deployments. The models have the costs of those in `predicting`.

use serde_json::json;

use crate::predicting::{assert_near, predict, with_model};
use crate::tool::*;

/// A prefill server takes 10 ms and 0.1 ms a token, and the link 5 ms for 1,000 tokens.
fn with_split_model() -> Tool {
    let tool = Tool::new();
    copy_folder(&fixture("runs/format-2-model"), &tool.path("model"));
    tool
}

#[test]
fn a_split_model_has_a_hand_over_and_each_prefill_server_adds_its_share() {
    let tool = with_split_model();
    let alone = predict(&tool, "--input-tokens 2000 --output-tokens 11 --requests 3 --seed 1");
    assert_near(&alone["latency_ms"]["ttft"]["mean"], 210.0 + 10.0 + 10.1, 1e-6);
    assert_eq!(alone["deployment"]["kind"], "split");
    for servers in [1, 2] {
        let flags =
            "--input-tokens 2048 --output-tokens 11 --concurrency 16 --requests 400 --seed 1";
        let got = predict(&tool, &format!("{flags} --set prefill_replicas={servers}"));
        assert_near(&got["throughput"]["requests_per_s"], f64::from(servers) / 0.2148, 0.02);
        assert_eq!([&got["limit"]["kind"], &got["limit"]["pool"]], ["prefill", "prefill"]);
    }
}

/// One prefill server reads 4.66 prompts a second. TPOT is 20 ms at a batch of 10, which is 4.5 replies a second.
#[test]
fn a_target_rate_gets_the_fewest_servers_of_each_pool() {
    let load = "--input-tokens 2048 --output-tokens 111 --arrival constant --duration 60s --seed 1";
    for (tpot, want) in
        [(20, json!({"prefill": 3, "decode": 3})), (60, json!({"prefill": 3, "decode": 2}))]
    {
        let got = predict(
            &with_split_model(),
            &format!("{load} --slo ttft=1s --slo tpot={tpot}ms --target-rate 12"),
        );
        assert_eq!(got["pools"], want);
    }
}

#[test]
fn ranks_share_the_batch_and_say_what_they_assume() {
    let got = predict(
        &with_model(),
        "--input-tokens 1 --output-tokens 200 --concurrency 20 --requests 40 --seed 1 --set ranks=2",
    );
    assert_near(&got["latency_ms"]["tpot"]["mean"], 10.0 + 10.0, 0.01);
    assert_eq!(
        [&got["deployment"]["kind"], &got["prediction"]["outside"][0]["code"]],
        ["lockstep", "ranks"]
    );
}

#[test]
fn drafts_gain_what_their_acceptance_gives_less_what_they_cost() {
    let flags =
        "--input-tokens 1 --output-tokens 4000 --requests 4 --seed 1 --set acceptance_rate=50%";
    let got = predict(&with_model(), &format!("{flags} --set draft_tokens=0,3"));
    // Three drafts each cost 5% of a step of 11 ms, and 0.1 ms to check.
    for (point, want) in [(0, 11.0), (1, (11.0 + 3.0 * 0.65) / (1.0 + 0.5 + 0.25 + 0.125))] {
        assert_near(&got["points"][point]["latency_ms"]["tpot"]["mean"], want, 0.02);
    }
    assert_eq!(got["best"], json!({"draft_tokens": 3}));
    assert_eq!(got["prediction"]["changed"], json!({"draft_tokens": 3, "acceptance_rate": 0.5}));
}

#[test]
fn a_stream_interval_lengthens_the_gaps_and_not_tpot() {
    let got = predict(
        &with_model(),
        "--input-tokens 1 --output-tokens 101 --requests 3 --seed 1 --set stream_interval=20",
    );
    assert_near(&got["latency_ms"]["tpot"]["mean"], 11.0, 1e-6);
    assert_near(&got["latency_ms"]["itl"]["mean"], 220.0, 0.01);
}

#[test]
fn a_pool_of_prefixes_is_evicted_unless_cpu_memory_holds_it() {
    let flags = "--prefix-tokens 1024 --prefix-pool 20 --input-tokens 16 --output-tokens 2 --requests 300 --seed 1 --set kv_tokens=4000";
    let ttft = |more: &str| {
        predict(&with_model(), &format!("{flags} {more}"))["latency_ms"]["ttft"]["p50"].take()
    };
    assert_near(&ttft(""), 10.0 + 104.0, 0.01);
    assert_near(&ttft("--set cpu_cache_tokens=100000"), 10.0 + 1.6 + 10.2, 0.01);
}

#[test]
fn what_the_measured_server_lacks_is_refused() {
    for (flags, words) in [
        ("prefill_replicas=2", "does not split prefill and decode"),
        ("draft_tokens=3", "suppose both draft_tokens and acceptance_rate"),
        ("acceptance_rate=2", "give a share"),
        ("ranks=256 --set replicas=1024", "up to 4,096 engines"),
    ] {
        let ran = with_model().call(&format!("predict model --set {flags}"));
        assert!(ran.code == Some(2) && ran.err.contains(words), "{}", ran.err);
    }
}
