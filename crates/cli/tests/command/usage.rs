//! Wrong usage exits with 2, names the flag and sends no load. Unusual paths work.

use crate::mock::{Mock, fine};
use crate::tool::Tool;

/// Each flag, with those that it cannot be used with.
const CONFLICTS: [(&str, &str); 7] = [
    ("--batch 2", "--rate 5, --concurrency 2, --ramp 1s, --shard 0/2 --seed 1"),
    (
        "--trace trace.jsonl",
        "--rate 5, --batch 2, --ramp 1s, --dataset builtin, --input-tokens 8, --output-tokens 8, \
         --preset chat, --prefix-tokens 4, --turns 2, --include-template",
    ),
    (
        "--dataset builtin",
        "--input-tokens 8, --preset chat, --include-template, --prefix-tokens 4, --token-ids",
    ),
    ("--images 1", "--image system.txt"),
    ("--no-metrics", "--metrics-url URL/metrics"),
    ("--perf-metrics", "--shard 0/2 --seed 1"),
    ("--arrival constant --rate 5", "--burstiness 2"),
];

/// Each flag, with those that need it.
const PARTNERS: [(&str, &str); 10] = [
    ("--rate", "--arrival constant, --burstiness 2, --exact-rate"),
    ("--ramp", "--ramp-from 1"),
    (
        "--trace",
        "--trace-speed 2, --trace-window 1s.., --trace-time-column t, --trace-input-column i, \
         --trace-output-column o, --trace-time-unit ms, --trace-block-size 16",
    ),
    ("--cancel", "--cancel-after 1s"),
    ("--prefix-tokens", "--prefix-pool 2, --prefix-hits 50%"),
    ("--turns", "--think-time 1s"),
    ("--images", "--image-size 8x8"),
    (
        "--dataset",
        "--prompt-column p, --output-column o, --no-shuffle, --min-tokens 1, \
         --max-input-tokens 9, --max-total-tokens 9",
    ),
    ("--seed", "--shard 0/2"),
    ("--slo", "--fail-under 99%"),
];

const BAD_VALUES: &str = "--concurrency 0, --concurrency 10000001, --rate 0, --rate nan, \
    --rate 2e6, --arrival soon --rate 5, --burstiness 0 --rate 5, --batch 0, --ramp 0s, \
    --ramp-from x --ramp 1s, --trace-speed 0 --trace trace.jsonl, \
    --trace-window 2s..1s --trace trace.jsonl, --trace-time-unit h --trace trace.jsonl, \
    --trace-block-size 0 --trace trace.jsonl, --cancel 101%, --cancel-after 0s --cancel 1%, \
    --requests 0, --requests 1073741825, --duration 0s, --duration 2years, --grace soon, \
    --warmup 2.5, --timeout 0, --seed x, --skip 1073741824, --workers 0, --workers 1025, \
    --input-tokens 0, --output-tokens many, --preset poem, --prefix-tokens 0, \
    --prefix-pool 0 --prefix-tokens 4, --prefix-hits 2 --prefix-tokens 4, --turns 0, \
    --turns 1001, --images 65, --image-size 0x8 --images 1, --api grpc, --header nameless, \
    --extra-body [1], --temperature 101, --top-p 2, --top-k x, --limit-field n, --gpus a, \
    --shard 2/2 --seed 1, --start-at soon, --slo ttft=200, --slo speed=1s, \
    --fail-under 2 --slo e2e=1s, --price-per-hour x, --format xml";

/// Whole commands, with a part of the message.
const OTHER_MISTAKES: [(&str, &str); 24] = [
    ("run URL --token-ids --api chat", "--api completions"),
    ("run URL --images 1 --api completions", "--api chat"),
    ("run URL --turns 2 --api completions", "--api chat"),
    ("run URL --token-ids --system a", "--prefix-tokens"),
    ("run URL --output-tokens 8 --api embeddings", "--output-tokens"),
    ("run URL --include-template --warmup 0", "--include-template"),
    ("run URL --rate 5 --ramp 1s --ramp-from 5", "--rate"),
    ("run URL --extra-body '{\"model\":\"x\"}'", "--model"),
    ("sweep URL", "--search"),
    ("sweep URL --search rate", "--slo"),
    ("sweep URL --concurrency 1,2 --max 4", "--search"),
    ("sweep URL --concurrency 1,0", "--concurrency"),
    ("sweep URL --concurrency 1,2 --batch 2", "--batch"),
    ("sweep URL --concurrency 1,2 --arrival constant", "--rate"),
    ("sweep URL --concurrency 2,4 --shard 0/2 --seed 1", "--shard"),
    ("sweep URL --search rate --slo e2e=1s --input-tokens 8,16", "--input-tokens"),
    ("sweep --resume missing", "--resume"),
    ("ab URL", "2 to 26 arms"),
    ("ab URL URL/v1 --batch 2 --concurrency 2", "--batch"),
    ("ab URL URL/v1 --concurrency 1,0", "--concurrency"),
    ("ab URL URL/v1 --rounds 0", "--rounds"),
    ("ab URL URL/v1 --dataset builtin --input-tokens 8", "--input-tokens"),
    ("ab URL URL/v1 --think-time 1s", "--turns"),
    ("ab URL URL/v1 --fail-if speed=worse", "--fail-if"),
];

fn first_word(flags: &str) -> &str {
    flags.split(' ').next().unwrap()
}

/// Takes each command with a part of its message.
fn assert_all_refused(cases: impl IntoIterator<Item = (String, &'static str)>) {
    let (tool, mock) = (Tool::with_input_files(), Mock::new(fine));
    for (command, want) in cases {
        let ran = tool.call(&command.replace("URL", &mock.url));
        // The usage line repeats the flags that were typed, whatever the mistake is.
        let message = ran.err.split("Usage:").next().unwrap();
        assert!(ran.code == Some(2) && message.contains(want), "{command}: {}", ran.err);
        assert!(mock.seen().is_empty(), "{command}");
    }
}

#[test]
fn flags_that_conflict_are_refused() {
    assert_all_refused(CONFLICTS.into_iter().flat_map(|(flag, others)| {
        others.split(", ").map(move |other| (format!("run URL {flag} {other}"), first_word(other)))
    }));
}

#[test]
fn a_flag_without_its_partner_is_refused() {
    assert_all_refused(PARTNERS.into_iter().flat_map(|(partner, flags)| {
        flags.split(", ").map(move |flag| (format!("run URL {flag}"), partner))
    }));
}

#[test]
fn bad_values_are_refused() {
    let cases = BAD_VALUES.split(", ").map(|flags| (format!("run URL {flags}"), first_word(flags)));
    assert_all_refused(cases);
}

#[test]
fn settings_that_do_not_fit_together_are_refused() {
    assert_all_refused(OTHER_MISTAKES.map(|(command, want)| (command.into(), want)));
}

/// Other systems refuse such file names.
#[cfg(target_os = "linux")]
#[test]
fn paths_need_not_be_utf8() {
    use std::ffi::OsStr;
    use std::os::unix::ffi::OsStrExt;

    let (tool, mock) = (Tool::with_input_files(), Mock::new(fine));
    let path = |name: &[u8]| tool.path("").join(OsStr::from_bytes(name));
    let [dataset, out, output] = [path(b"\xff.txt"), path(b"\xfe"), path(b"\xfd.json")];
    std::fs::rename(tool.path("prompts.txt"), &dataset).unwrap();
    let mut command = tool.command(&format!("run {} --requests 1 --no-shuffle", mock.url));
    command.arg("--dataset").arg(&dataset).arg("--out").arg(&out).arg("--output").arg(&output);
    let ran = command.output().unwrap();
    assert!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stderr));
    assert!(out.join("manifest.json").is_file() && output.is_file());
    assert_eq!(mock.seen().last().unwrap().body["messages"][0]["content"], "one two three");
}
