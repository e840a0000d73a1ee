//! `tune`, on simulators that it starts.

use serde_json::{Value, json};

use crate::tool::*;

/// A request takes 20 ms to its first token and 130 ms in all, so one that waits for a slot misses this.
const LOAD: &str = "--input-tokens 100 --output-tokens 11 --slo ttft:p50=90ms --search concurrency --max 6 --duration 700ms --grace 1s --format json";

/// A tune of a server with two slots, which was cut off after its profile.
fn profiled() -> Tool {
    let tool = Tool::new();
    let ran = tool.call(&format!("tune 'exit 3 {{port}}' {LOAD} --out out"));
    assert!(
        ran.err.contains("ended (exit status: 3)") && ran.err.contains("--resume out"),
        "{}",
        ran.err
    );
    copy_folder(&fixture("runs/format-1-model"), &tool.path("out/profile"));
    let model = tool.read("out/profile/model.json").replacen("\"value\": 64", "\"value\": 2", 1);
    tool.write("out/profile/model.json", &model);
    tool
}

fn resume(tool: &Tool, before: &str) -> Ran {
    let server = format!(
        "{BINARY} sim --port {{port}} --step 10ms --step-per-seq 1ms --max-num-seqs 2 {{flags}}"
    );
    tool.call(&format!("tune '{before} {server}' --resume out --format json"))
}

fn candidates(sweep: &Value, key: &str) -> Vec<Value> {
    sweep["tuning"]["candidates"].as_array().unwrap().iter().map(|own| own[key].clone()).collect()
}

#[cfg(unix)]
#[test]
fn more_slots_are_found_and_proved_and_the_command_is_not_stored() {
    let tool = profiled();
    let ran = resume(&tool, "KEY=SECRET-1");
    let got = ran.json();
    assert!(got["best_flags"].as_str().unwrap().starts_with("--max-num-seqs "), "{}", ran.err);
    assert_eq!(json!([got["best"]["concurrency"], got["complete"]]), json!([6, true]));
    assert!(candidates(&got, "passed")[0].as_f64() <= Some(4.0));
    assert_not_revealed("SECRET-1", &tool, &ran, "the command");
    assert!(tool.call("report out").out.contains("Add --max-num-seqs "));
}

#[cfg(unix)]
#[test]
fn settings_that_do_not_start_are_left_out_and_stored_flags_never_reach_a_shell() {
    let tool = profiled();
    let only_own = "[ -z \"{flags}\" ] &&";
    let got = resume(&tool, only_own).json();
    assert_eq!(got["best_flags"], Value::Null);
    assert_eq!(candidates(&got, "is_broken")[..2], [false, true]);

    let plan = tool.read("out/sweep.json").replace("\"is_broken\": true", "\"is_broken\": false");
    tool.write("out/sweep.json", &plan.replace("--max-num-seqs", "$(touch pwned)"));
    assert_eq!(candidates(&resume(&tool, only_own).json(), "is_broken")[1], true);
    assert!(!tool.path("pwned").exists());
}

#[test]
fn a_tune_that_cannot_work_is_refused_before_anything_starts() {
    for (line, words) in [
        ("http://127.0.0.1:1 --slo ttft=1s", "give the command that starts the server"),
        ("'serve --port {port}'", "add one such as --slo"),
        ("'serve --port {port} | tee log' --slo ttft=1s", "put {flags} where"),
        ("'serve --port {port}' --slo e2e=1s --api embeddings", "cannot predict"),
    ] {
        let ran = Tool::new().call(&format!("tune {line}"));
        assert!(ran.code == Some(2) && ran.err.contains(words), "{line}: {}", ran.err);
    }
}

#[test]
fn a_stored_tune_opens() {
    let got = Tool::new()
        .call(&format!("report {} --format json", fixture("runs/format-2-tune").display()))
        .json();
    assert_eq!(json!([got["best_flags"], got["tuning"]["gain"]]), json!(["--max-num-seqs 4", 1.0]));
}
