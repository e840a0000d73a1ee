//! Public result files, from the folder that `TOKENTIME_SHARED` names.

use std::path::PathBuf;

use tokentime_formats::{VllmOptions, trtllm_console};

use crate::*;

fn sample(name: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("TOKENTIME_SHARED").expect("TOKENTIME_SHARED is set"))
        .join("samples")
        .join(name)
}

fn json(name: &str) -> Value {
    serde_json::from_slice(&std::fs::read(sample(name)).unwrap()).unwrap()
}

#[test]
#[ignore = "needs TOKENTIME_SHARED"]
fn every_result_is_read_whole() {
    let mut count = 0;
    for folder in
        ["aiperf/2025-11-c2", "flexflow", "guidellm", "others", "sglang", "trtllm", "vllm"]
    {
        for file in std::fs::read_dir(sample(folder)).unwrap().map(Result::unwrap) {
            let name = file.file_name().into_string().unwrap();
            if ["dataset-", "metrics-", "server-"].iter().any(|other| name.starts_with(other)) {
                continue;
            }
            for got in open(&file.path()).iter().map(summary) {
                // These count about 165 ms in which none of their requests ran.
                let is_padded = name.starts_with("split-");
                let imported = &got["imported"];
                let differences = imported["differences"].as_array().unwrap();
                assert_eq!(
                    (&got["complete"], differences.len()),
                    (&json!(true), is_padded.into()),
                    "{name}"
                );
                assert_eq!(
                    imported["remarks"].to_string().contains("165 ms longer"),
                    is_padded,
                    "{name}"
                );
                count += 1;
            }
        }
    }
    // Three files hold 7, 9 and 23 runs.
    assert!(count >= 24 + 7 + 9 + 23, "{count}");
}

#[test]
#[ignore = "needs TOKENTIME_SHARED"]
fn vllms_arrays_give_its_own_summary() {
    let options =
        VllmOptions { percentiles: vec![50.0, 80.0, 90.0, 95.0, 99.0], ..VllmOptions::default() };
    for name in [
        "2025-03-h100-70b-c1",
        "2025-03-h100-70b-c8",
        "2025-03-h100-70b-c64",
        "2026-03-rtx3090-start-times",
    ] {
        let name = format!("vllm/serve-{name}.json");
        let (theirs, ours) =
            (json(&name), written(&open(&sample(&name))[0], |run| vllm_result(run, &options)));
        let figures = theirs.as_object().unwrap().iter().filter(|(key, _)| {
            key.ends_with("_ms") || key.ends_with("put") || key.starts_with("total")
        });
        let figures: Vec<_> =
            figures.filter_map(|(key, value)| Some((format!("/{key}"), value.as_f64()?))).collect();
        assert!(figures.len() >= 17);
        figures.iter().for_each(|(pointer, want)| expect(&ours, &[(pointer, *want)]));
    }
    let name = "vllm/latency-h100-405b-b16.json";
    let ms = |seconds: &Value| seconds.as_f64().unwrap() * 1e3;
    let (got, theirs) = (summary(&open(&sample(name))[0]), json(name));
    expect(
        &got["latency_ms"]["e2e"],
        &[
            ("/mean", ms(&theirs["avg_latency"])),
            ("/p90", ms(&theirs["percentiles"]["90"])),
            ("/count", 2.0),
        ],
    );
}

#[test]
#[ignore = "needs TOKENTIME_SHARED"]
fn aiperfs_and_guidellms_records_give_their_own_derived_figures() {
    let path = sample("aiperf/2025-11-c2/profile_export.jsonl");
    let lines = std::fs::read_to_string(&path).unwrap();
    let mut records: Vec<Value> =
        lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    records.sort_by_key(|record| record["metadata"]["request_start_ns"].as_u64());
    for (row, record) in analyse(&open(&path)[0]).unwrap().rows.iter().zip(&records) {
        expect(
            &record["metrics"],
            &[
                ("/inter_token_latency/value", row.tpot_ms().unwrap()),
                ("/request_latency/value", row.e2e().unwrap().millis()),
            ],
        );
    }
    let name = "guidellm/benchmarks-2025-06.json";
    let row = analyse(&open(&sample(name))[0]).unwrap().rows.remove(0);
    expect(
        &json(name)["benchmarks"][0]["requests"]["successful"][0],
        &[
            ("/inter_token_latency_ms", row.tpot_ms().unwrap()),
            ("/time_to_first_token_ms", row.ttft().unwrap().millis()),
        ],
    );
}

#[test]
#[ignore = "needs TOKENTIME_SHARED"]
fn flexflows_samples_are_read_and_its_negative_ttft_is_left_out() {
    let got = summary(&open(&sample("flexflow/output-negative-ttft.json"))[0]);
    expect(
        &got,
        &[
            ("/latency_ms/ttft", ABSENT),
            ("/latency_ms/e2e/mean", 92_884.467),
            ("/speculation/tokens_per_step", 443.0 / 311.0),
        ],
    );
    assert_eq!(got["findings"][0]["code"], "impossible-timing");
    mentions(&got["findings"][0], "never sets the first token's timestamp");

    // Without the queue, each latency is the one that the log prints.
    let rows = analyse(&open(&sample("flexflow/spec-2023-batch3.log"))[0]).unwrap().rows;
    let own =
        rows.iter().map(|row| (row.e2e().unwrap().get() - row.queue.unwrap().get() + 500) / 1000);
    assert_eq!(Vec::from_iter(own), [2_548_907, 2_093_880, 2_687_794]);
}

#[test]
#[ignore = "needs TOKENTIME_SHARED"]
fn trtllms_console_report_is_written_line_for_line() {
    let mut report = json("trtllm/report-0.20-throughput.json");
    report["world_info"]["kv_cache_percentage"] = json!(0.8);
    let theirs = std::fs::read_to_string(sample("trtllm/console-0.20-throughput.log")).unwrap();
    // Later versions dropped the hyphen.
    assert!(
        theirs
            .replace("TensorRT-LLM Version", "TensorRT LLM Version")
            .contains(&trtllm_console(&report)),
        "{}",
        trtllm_console(&report)
    );
}

#[test]
#[ignore = "needs TOKENTIME_SHARED"]
fn summaries_give_only_what_they_support() {
    let got = summary(&open(&sample("others/inferencex-seconds.json"))[0]);
    expect(&got["latency_ms"], &[("/ttft/p50", 901.5303), ("/tpot/p50", 87.86178)]);
    for got in open(&sample("others/sglang-whole-replies.md")).iter().map(summary) {
        expect(&got, &[("/latency_ms/tpot", ABSENT)]);
        assert_eq!(got["findings"].as_array().unwrap().len(), 1);
        assert_eq!(got["findings"][0]["code"], "buffered-stream");
    }
    for got in open(&sample("others/guidellm-v2.json")).iter().map(summary) {
        assert!(!got["findings"].to_string().contains("rate-not-met"));
    }
}

#[test]
#[ignore = "needs TOKENTIME_SHARED"]
fn a_varying_batch_on_a_real_gpu_is_a_full_cache_and_not_slots() {
    let got = summary(&open(&sample("vllm/serve-2026-03-rtx3090-start-times.json"))[0]);
    assert_eq!((&got["limit"]["kind"], &got["batch"]["slots"]), (&json!("kv-cache"), &Value::Null));
    let said = got["findings"].to_string();
    assert!(!said.contains("--max-num-seqs") && !said.contains("server-pauses"), "{said}");
}

#[test]
#[ignore = "needs TOKENTIME_SHARED"]
fn split_runs_on_real_gpus_are_limited_by_their_prefill_side() {
    for (name, kind, pool) in [
        ("1p1d", "split", Some("prefill")),
        ("2p1d", "split", Some("prefill")),
        ("colocated", "single", None),
    ] {
        let got = summary(&open(&sample(&format!("vllm/split-4096-{name}.json")))[0]);
        assert_eq!(
            json!([got["deployment"]["kind"], got["limit"]["pool"]]),
            json!([kind, pool]),
            "{name}"
        );
    }
}

#[test]
#[ignore = "needs TOKENTIME_SHARED"]
fn flexflows_requests_show_the_steps_of_its_step_profile() {
    let got = summary(&open(&sample("flexflow/request-profiling-yi-34b.csv"))[0]);
    // Over the time of these requests, the step profile has 824 steps, and prefill takes 4.5% of them.
    assert_eq!(got["steps"]["count"], 824);
    assert!((got["steps"]["prefill_share"].as_f64().unwrap() - 0.045).abs() < 0.05);
    // The file's own max_requests_per_batch.
    assert_eq!((&got["limit"]["kind"], &got["batch"]["slots"]), (&json!("slots"), &json!(8)));
}

#[test]
#[ignore = "needs TOKENTIME_SHARED"]
fn llmperfs_responses_give_its_own_summary() {
    let theirs = json("others/llmperf-summary.json");
    let ms = |key: &str| 1e3 * theirs[format!("results_{key}")].as_f64().unwrap();
    let [stated, ours] = ["summary", "individual"]
        .map(|kind| summary(&open(&sample(&format!("others/llmperf-{kind}.json")))[0]));
    for got in [&stated, &ours] {
        expect(
            got,
            &[("/requests/ok", 20.0), ("/requests/failed", 130.0), ("/tokens/output", 3020.0)],
        );
        for (latency, key) in [("ttft", "ttft_s"), ("e2e", "end_to_end_latency_s")] {
            let [mean, p99] = ["mean", "quantiles_p99"].map(|name| ms(&format!("{key}_{name}")));
            expect(&got["latency_ms"][latency], &[("/mean", mean), ("/p99", p99)]);
        }
    }
    for pointer in ["/latency_ms/tpot/mean", "/latency_ms/ttft/std"] {
        expect(&stated, &[(pointer, ours.pointer(pointer).unwrap().as_f64().unwrap())]);
    }
}

#[test]
#[ignore = "needs TOKENTIME_SHARED"]
fn inference_perfs_totals_give_its_own_throughput() {
    let name = "others/inference-perf-stage.json";
    let got = summary(&open(&sample(name))[0]);
    let ours = |key: &str| got["throughput"][key].as_f64().unwrap();
    expect(
        &json(name)["successes"]["throughput"],
        &[
            ("/output_tokens_per_sec", ours("output_tokens_per_s")),
            ("/total_tokens_per_sec", ours("total_tokens_per_s")),
        ],
    );
    // Its own is 9.5 ms, since it timed each token's empty line too.
    expect(&got, &[("/latency_ms/tpot/mean", (3844.011 - 2616.535) / 61.39932)]);
    assert_eq!(got["findings"][0]["code"], "rate-not-met");
}

#[test]
#[ignore = "needs TOKENTIME_SHARED"]
fn llama_benchs_repetitions_give_its_own_means() {
    let path = sample("others/llama-bench.jsonl");
    let (lines, runs) = (std::fs::read_to_string(&path).unwrap(), open(&path));
    assert_eq!(runs.len(), 9);
    for (line, got) in lines.lines().zip(runs.iter().map(summary)) {
        let theirs: Value = serde_json::from_str(line).unwrap();
        let [ns, rate] = ["avg_ns", "avg_ts"].map(|key| theirs[key].as_f64().unwrap());
        expect(&got, &[("/latency_ms/e2e/mean", ns / 1e6)]);
        // Its speed is the mean of the repetitions' speeds.
        assert!(
            (got["throughput"]["total_tokens_per_s"].as_f64().unwrap() / rate - 1.0).abs() < 1e-3
        );
    }
    let runs = json!(Vec::from_iter(open(&sample("others/llama-bench.log")).iter().map(summary)));
    expect(
        &runs,
        &[("/0/throughput/total_tokens_per_s", 704.46), ("/1/latency_ms/tpot/mean", 1e3 / 40.54)],
    );
}

#[test]
#[ignore = "needs TOKENTIME_SHARED"]
fn the_csv_summaries_agree_with_their_own_totals() {
    // AIPerf's sums of all requests' values, which are not read.
    expect(
        &summary(&open(&sample("others/aiperf-summary.csv"))[0]),
        &[
            ("/latency_ms/ttft/mean", 69_339_992.61 / 504.0),
            ("/latency_ms/e2e/mean", 152_103_151.92 / 504.0),
            ("/tokens/output", 302_450.0),
            ("/throughput/requests_per_s", 504.0 / 3627.76),
        ],
    );
    // Nine of GuideLLM's ten rows do not fit its header. Its own rates of output tokens are not read.
    let runs = Vec::from_iter(open(&sample("others/guidellm-benchmarks.csv")).iter().map(summary));
    assert_eq!(runs.len(), 10);
    assert!(runs.iter().all(|got| got["latency_ms"]["tpot"]["p99"].is_number()));
    for (got, rate) in runs.iter().zip([88.4115, 7772.05, 1048.72]) {
        assert!(
            (got["throughput"]["output_tokens_per_s"].as_f64().unwrap() / rate - 1.0).abs() < 2e-3
        );
    }
    expect(
        &runs[2],
        &[("/latency_ms/ttft/mean", 34.766_587), ("/latency_ms/tpot/mean", 11.476_551)],
    );
}
