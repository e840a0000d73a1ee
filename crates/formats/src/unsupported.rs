//! Files that people take for results and that cannot be read, so that a refusal can say what they are.

/// A file is recognised from this much of its start.
const SNIFF_BYTES: usize = 64 << 10;

/// The markers that such a file has, all of them, and what to call it.
const KINDS: [(&[&str], &str); 11] = [
    (&["Run Id,Id,Name,"], "the CSV summary of GuideLLM before 0.4; give its benchmarks.json"),
    (&["INSERT INTO", "avg_ts"], "llama-bench's SQL; run it with `-o jsonl`"),
    (&["avg_ts", "n_gen"], "llama-bench's output with no whole test"),
    (&["Metric,avg"], "AIPerf's CSV summary with no latency or throughput"),
    (&["Metric,", "Request Latency"], "AIPerf's CSV summary without its avg column"),
    (&["Run Info", "Request Counts"], "GuideLLM's CSV summary with no run in it"),
    (&["# TYPE ", "# HELP "], "a page of Prometheus metrics, which holds no requests"),
    (
        &["(APIServer pid="],
        "the log of vLLM's server; give the output of the benchmark that loaded it",
    ),
    (&["\"hash_ids\""], "a trace, which a run replays when it is given as ‹trace›"),
    (&["\"conversations\""], "a dataset, which a run sends when it is given as ‹dataset›"),
    (
        &["\"task_id\"", "\"output_tokens\""],
        "a dataset, which a run sends when it is given as ‹dataset›",
    ),
];

pub(crate) fn describe(text: &str) -> Option<String> {
    if text.trim().is_empty() {
        return Some("it is empty".into());
    }
    let start = &text[..text.floor_char_boundary(SNIFF_BYTES)];
    let (_, kind) =
        KINDS.iter().find(|(markers, _)| markers.iter().all(|marker| start.contains(marker)))?;
    Some(format!("it looks like {kind}"))
}
