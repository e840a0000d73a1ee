//! What a profile sends and stores. What it finds is tested on a virtual clock, in the runner.

use crate::mock::*;
use crate::tool::*;

#[test]
fn a_profile_keeps_to_its_caps() {
    let tool = Tool::new();
    let server = tool.simulator("--step 10ms --log served.jsonl");
    let ran = tool.call(&format!(
        "profile {} --duration 10s --max-concurrency 5 --max-tokens 9000 --out out",
        server.url
    ));
    assert!(
        ran.err.starts_with("A profile sends") && ran.err.contains("at most 9,000 tokens"),
        "{}",
        ran.err
    );
    let folders = Vec::from_iter(
        std::fs::read_dir(tool.path("out"))
            .unwrap()
            .flatten()
            .filter(|entry| entry.path().is_dir()),
    );
    let mut tokens = 0;
    for name in folders.iter().map(|entry| format!("out/{}", entry.file_name().display())) {
        let peak = tool.call(&format!("report {name} --format json")).json()["concurrency"]["peak"]
            .as_u64();
        assert!(peak <= Some(5), "{name}");
        for request in tool.lines(&format!("{name}/requests.jsonl")) {
            tokens += ["input_tokens", "output_tokens"]
                .iter()
                .filter_map(|key| request[key].as_u64())
                .sum::<u64>();
        }
    }
    assert!(folders.len() >= 3 && (1..=9000).contains(&tokens), "{tokens}");
}

#[test]
fn a_dry_run_and_a_refusal_leave_no_model() {
    let (tool, mock) =
        (Tool::new(), Mock::new(|_| status(401, serde_json::json!({"error": "no"}))));
    let dry = tool.call(&format!("profile {} --dry-run --out out", mock.url));
    assert!(dry.out.contains("within 2m") && !tool.path("out").exists());
    let refused = tool.call(&format!("profile {} --model m --out out", mock.url));
    assert!(
        refused.code == Some(1)
            && refused.err.contains("401")
            && !tool.path("out/model.json").exists(),
        "{}",
        refused.err
    );
}

#[test]
fn the_description_says_how_each_limit_is_known() {
    let text =
        Tool::new().call(&format!("report {}", fixture("runs/format-1-model").display())).out;
    for want in [
        "64 requests at once, found by measuring",
        "Not reached: 50,000 tokens or more",
        "22.8 ms for 128 tokens",
    ] {
        assert!(text.contains(want), "{text}");
    }
}

#[cfg(unix)]
#[test]
fn a_server_that_dies_in_a_later_load_leaves_no_model() {
    let tool = Tool::new();
    let server = tool.simulator("--step 5ms");
    let profile =
        tool.command(&format!("profile {} --duration 20s --out out", server.url)).spawn().unwrap();
    wait_until("the fourth load", || {
        let is_of_it = |file: &std::path::PathBuf| {
            file.to_string_lossy().contains("/04-") && file.ends_with("requests.jsonl")
        };
        files_under(&tool.path("out")).iter().any(is_of_it)
    });
    drop(server);
    let ran = Ran::from(profile.wait_with_output().unwrap());
    assert!(ran.code == Some(1) && ran.err.contains("the server went down"), "{}", ran.err);
    assert!(!tool.path("out/model.json").exists());
}
