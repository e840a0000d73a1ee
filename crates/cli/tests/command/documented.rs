//! The flags, JSON keys and CSV columns that the manual shows exist.

use std::collections::BTreeSet;

use crate::help::entries;
use crate::tool::{Tool, copy_folder, files_under, fixture};

/// Each command, the object in its JSON, and keys of that object.
const KEYS: [(&str, &str, &str); 12] = [
    (
        "report run",
        "",
        "schema complete simulated duration_s requests errors tokens throughput concurrency latency_ms batch speculation findings intervals breakdown groups cost steady stalls slo server gpu timing conduct imported run command steps limit prediction",
    ),
    ("report run", "/requests", "total ok failed cancelled unfinished"),
    (
        "report run",
        "/latency_ms",
        "ttft first_answer tpot itl e2e per_token client_wait connect queue prefill ttft_from_due e2e_from_due",
    ),
    ("report run", "/latency_ms/ttft", "count mean std min p50 p90 p95 p99 max"),
    (
        "report run",
        "/throughput",
        "requests_per_s output_tokens_per_s total_tokens_per_s peak_output_tokens_per_s",
    ),
    (
        "report run",
        "/slo",
        "met attainment goodput_requests_per_s goodput_output_tokens_per_s objectives",
    ),
    (
        "report run",
        "/run",
        "format tokentime started_at spec directory seed server targets workload client notes slos labels price_per_hour repeats_run",
    ),
    (
        "report format-1-sweep",
        "",
        "schema complete attainment command axis best best_range binding_slo cause knee findings points",
    ),
    ("report format-1-sweep", "/points/0", "setting folder passes shortfall is_knee latency_ms"),
    (
        "compare format-1 format-1-counted",
        "",
        "schema threshold base_requests new_requests metrics speculation replies findings",
    ),
    (
        "compare format-1 format-1-counted",
        "/metrics/ttft",
        "base new ratio interval verdict paired more_requests",
    ),
    ("run --dry-run --requests 1", "", "schema run first_body requests"),
];

const COLUMNS: [(&str, &str); 3] = [
    (
        "report run",
        "index,status,input_tokens,output_tokens,ttft_ms,tpot_ms,e2e_ms,queue_ms,prefill_ms,first_answer_ms,client_wait_ms,connect_ms,due_ms,sent_ms,",
    ),
    (
        "report format-1-sweep",
        "concurrency,requests_per_s,output_tokens_per_s,per_user_tokens_per_s,ttft_p50_ms,ttft_p99_ms,tpot_p50_ms,",
    ),
    (
        "run --dry-run --requests 1",
        "index,due_ms,input_tokens,output_tokens,shared_tokens,turns,prompt_hash",
    ),
];

#[test]
fn json_has_its_keys_and_csv_its_columns() {
    let tool = Tool::new();
    copy_folder(&fixture("runs"), &tool.path(""));
    tool.run("", "--requests 2 --output-tokens 3 --slo e2e=9s");
    for (command, pointer, keys) in KEYS {
        let json = tool.call(&format!("{command} --format json")).json();
        let object = json.pointer(pointer).unwrap();
        let missing = Vec::from_iter(keys.split(' ').filter(|key| object.get(key).is_none()));
        assert_eq!(missing, [""; 0], "{command}: {pointer}");
    }
    for (command, columns) in COLUMNS {
        let csv = tool.call(&format!("{command} --format csv")).out;
        assert!(csv.starts_with(columns), "{command}: {csv}");
    }
}

#[test]
fn each_flag_in_a_command_of_the_manual_exists() {
    let root = fixture("../../..");
    let mut pages = files_under(&root.join("docs"));
    pages.retain(|page| page.extension().is_some_and(|ending| ending == "md"));
    pages.extend(["README.md", "CHANGELOG.md"].map(|name| root.join(name)));
    let text = String::from_iter(pages.iter().map(|page| std::fs::read_to_string(page).unwrap()));
    let text = text.replace("\\\n", " ");
    for command in
        "run report compare ab sweep profile predict tune watch proxy merge sim".split(' ')
    {
        let known = BTreeSet::from_iter(entries(command).iter().flat_map(|entry| entry.names()));
        let start = format!("tokentime {command} ");
        let lines = Vec::from_iter(text.lines().filter(|line| line.starts_with(&start)));
        assert!(!lines.is_empty(), "the manual shows no {start}");
        for line in lines {
            let words = shlex::split(line).unwrap_or_default();
            for flag in words.iter().filter_map(|word| word.strip_prefix("--")?.split('=').next()) {
                assert!(known.contains(flag), "--{flag} in `{line}`");
            }
        }
    }
}
