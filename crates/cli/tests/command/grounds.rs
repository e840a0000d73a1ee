//! A prediction is refused where the model has no ground. The model is that of `predicting`.

use serde_json::{Value, json};

use crate::predicting::{SHORT, assert_near, predict, store_as_measured, with_model};
use crate::tool::*;

fn edit(tool: &Tool, file: &str, change: impl FnOnce(&mut Value)) {
    let mut value: Value = tool.read(file).parse().unwrap();
    change(&mut value);
    tool.write(file, &value.to_string());
}

#[track_caller]
fn assert_refused(tool: &Tool, line: &str, want: &str) {
    let ran = tool.call(line);
    assert!(
        ran.code == Some(2) && ran.out.is_empty() && ran.err.contains(want),
        "{line}: {}",
        ran.err
    );
}

#[test]
fn a_model_that_failed_its_check_predicts_nothing() {
    for (ttft, tpot) in [([168, 100], [10, 10]), ([32, 100], [10, 10]), ([100, 100], [10, 13])] {
        let tool = with_model();
        store_as_measured(&tool, "run", "--requests 5");
        edit(&tool, "model/model.json", |model| {
            model["check"] = json!({"requests": 50, "ttft_ms": ttft, "tpot_ms": tpot})
        });
        for line in [
            "predict model",
            "predict model/model.json",
            "predict model run",
            "sim --like model --port 0",
        ] {
            assert_refused(&tool, line, "failed its own check");
        }
        assert_eq!(tool.call("report model").code, Some(1));
    }
}

#[test]
fn a_model_that_contradicts_the_server_predicts_nothing() {
    let tool = with_model();
    store_as_measured(&tool, "a", "--requests 5");
    store_as_measured(&tool, "b", "--requests 5 --set max_num_seqs=8");
    assert_refused(&tool, "predict a b", "max_num_seqs of 64 in one source and of 8");
    edit(&tool, "model/model.json", |model| {
        model["server"]["engine"] = json!({"max_batch_size": 16})
    });
    assert_refused(&tool, "predict model", "states 16 slots, and was seen to run 64");
}

#[test]
fn what_the_model_lacks_is_refused() {
    let tool = with_model();
    for flags in ["--api embeddings", "--api rerank", "--images 1"] {
        assert_refused(&tool, &format!("predict model {flags}"), "cannot predict");
    }
}

#[test]
fn requests_fail_that_do_not_fit_or_take_too_long() {
    let tool = with_model();
    edit(&tool, "model/model.json", |model| {
        model["server"]["engine"] = json!({"max_sequence_length": 4096})
    });
    for (flags, failed) in [
        (format!("{SHORT} --set kv_tokens=1"), 4),
        (format!("{SHORT} --set kv_tokens=111"), 0),
        ("--input-tokens 5000".into(), 4),
        ("--input-tokens 5000 --turns 3".into(), 4),
        (format!("{SHORT} --timeout 100ms"), 4),
        // On one slot, the four would end after 130, 260, 390 and 520 ms.
        (format!("{SHORT} --timeout 300ms --batch 4 --set max_num_seqs=1"), 2),
    ] {
        let got = predict(&tool, &format!("{flags} --requests 4 --seed 1"));
        assert_eq!(
            [&got["requests"]["failed"], &got["requests"]["ok"]],
            [failed, 4 - failed],
            "{flags}"
        );
        assert_eq!(got["latency_ms"]["tpot"].is_null(), failed == 4);
    }
    for flags in ["--set kv_tokens=1", "--timeout 100ms --rate 2"] {
        assert_eq!(tool.call(&format!("predict model {SHORT} {flags}")).code, Some(1), "{flags}");
    }
}

/// Alone a request has its first token after 20 ms. One that meets a step waits up to 13 ms more.
#[test]
fn a_short_run_with_no_seed_has_a_range_that_other_seeds_bear_out() {
    let got = predict(&with_model(), &format!("{SHORT} --rate 2 --requests 20"));
    let range = &got["prediction"]["ranges"]["ttft"];
    assert!(range[0].as_f64() > Some(13.0) && range[1].as_f64() < Some(45.0), "{range}");
}

#[test]
fn an_edited_model_is_used_or_said_not_to_be() {
    let tool = with_model();
    store_as_measured(&tool, "model/01", "--input-tokens 50-1000 --output-tokens 20 --requests 20");
    store_as_measured(&tool, "more", "--input-tokens 50-300 --output-tokens 20 --requests 9");
    edit(&tool, "model/model.json", |model| {
        model["costs"]["overhead_ms"] = 5.into();
        model["scheduler"]["kv_tokens"]["value"] = 500.into();
    });
    assert_near(
        &predict(&tool, &format!("{SHORT} --requests 1"))["latency_ms"]["ttft"]["mean"],
        25.0,
        1e-9,
    );
    assert_eq!(predict(&tool, "--input-tokens 600 --requests 1")["requests"]["failed"], 1);
    let ran = tool.call("predict model more --requests 1");
    assert!(
        ran.code == Some(0) && ran.err.contains("edit of model/model.json is not used"),
        "{}",
        ran.err
    );
}

#[test]
fn equal_settings_are_a_tie() {
    let got = predict(&with_model(), &format!("{SHORT} --rate 2 --set max_num_seqs=64,128,256"));
    assert_eq!([&got["best"], &got["best_flags"]], [&Value::Null; 2]);
    assert_eq!(got["tied"].as_array().unwrap().len(), 3);
}

#[test]
fn vllm_is_never_given_a_budget_below_its_slots() {
    let (tool, load) = (with_model(), "--requests 2 --seed 1 --output-tokens 2");
    for (set, slots, budget) in
        [("max_num_batched_tokens=32", 32, 32), ("max_num_seqs=4096", 4096, 4096)]
    {
        let changed = &predict(&tool, &format!("{load} --set {set}"))["prediction"]["changed"];
        assert_eq!(*changed, json!({"max_num_seqs": slots, "max_num_batched_tokens": budget}));
    }
    let both = "--set max_num_batched_tokens=256 --set max_num_seqs=512";
    assert_refused(&tool, &format!("predict model {both}"), "vLLM does not start");
    assert_eq!(
        predict(&tool, &format!("{load} {both},64,128"))["points"].as_array().unwrap().len(),
        2
    );
}

#[test]
fn a_long_conversation_is_predicted_and_too_large_a_load_is_refused() {
    let tool = with_model();
    let got =
        predict(&tool, "--requests 1 --turns 1000 --input-tokens 1 --output-tokens 2 --seed 1");
    assert_eq!(got["requests"]["ok"], 1000);
    for load in ["--requests 200000", "--rate 100 --duration 1h", "--requests 20000 --turns 10"] {
        let line = format!("predict model {load} --output-tokens 1000");
        assert_refused(&tool, &line, "over a prediction's limit");
    }
}

#[test]
fn a_points_throughput_lies_within_its_own_range() {
    let got = predict(&with_model(), "--output-tokens 200 --rate 2,4 --requests 20 --seed 1");
    for point in got["points"].as_array().unwrap() {
        let range = &point["prediction"]["ranges"]["output_tokens_per_s"];
        let rate = point["throughput"]["output_tokens_per_s"].as_f64();
        assert!(range[0].as_f64() < rate && rate < range[1].as_f64(), "{rate:?} in {range}");
    }
}
