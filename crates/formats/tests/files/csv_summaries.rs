//! AIPerf's and GuideLLM's CSV files.

use serde_json::json;

use crate::*;

pub(crate) const AIPERF: &str = "\
Metric,avg,min,max,p50,p99,std
Inter Chunk Latency (ms),30.00,1.00,90.00,29.00,80.00,5.00
Inter Token Latency (ms),15.00,10.00,20.00,14.00,19.00,2.00
Request Latency (sec),2.00,1.00,3.00,1.90,2.90,0.50
Time to First Token (ms),500.00,100.00,\"1,200.00\",450.00,1100.00,80.00

Metric,Value
Benchmark Duration (sec),80.00
Error Request Count,2.00
Request Throughput (requests/sec),0.12
Total Output Sequence Length (tokens),1010.00
Request Count,10.00
";

#[test]
fn aiperfs_rows_are_read_in_their_units() {
    let runs = read(AIPERF.repeat(2));
    assert_eq!(runs.len(), 2);
    expect(
        &summary(&runs[1]),
        &[
            ("/latency_ms/ttft/max", 1200.0),
            ("/latency_ms/tpot/p99", 19.0),
            ("/latency_ms/itl/mean", 30.0),
            ("/latency_ms/e2e/p50", 1900.0),
            ("/requests/total", 12.0),
            ("/throughput/requests_per_s", 0.125),
            ("/throughput/output_tokens_per_s", 12.625),
        ],
    );
}

#[test]
fn half_a_number_in_aiperfs_last_row_is_not_read() {
    expect(&summary(&read(AIPERF.trim_end())[0]), &[("/requests/ok", 10.0)]);
    let got = summary(&read(AIPERF.strip_suffix("0.00\n").unwrap())[0]);
    expect(&got, &[("/requests/ok", ABSENT)]);
    mentions(&got["imported"]["skipped"], "line 12: cut off");
}

/// The group, field and statistic of each column, with its cell. `totals` counts each status.
fn guidellm_columns(totals: [u32; 3], omitted: &str) -> Vec<[String; 4]> {
    let mut columns = Vec::new();
    let mut add = |names: [&str; 3], cell: String| {
        let [group, field, statistic] = names.map(String::from);
        columns.push([group, field, statistic, cell]);
    };
    add(["Run Info", "Run Index", ""], "0".into());
    add(["Benchmark", "Strategy", ""], "constant@2.00".into());
    add(["Timings", "Duration", "Sec"], "5.0".into());
    let statuses = ["Successful", "Incomplete", "Errored"].into_iter().zip(totals);
    for (status, count) in statuses.clone().chain([("Total", totals.iter().sum())]) {
        add(["Request Counts", status, ""], count.to_string());
    }
    let metrics = [
        ("Request Latency", "Sec", 0.3),
        ("Streaming Iterations", "Count", 26.0),
        ("Time to First Token", "ms", 100.0),
        ("Time per Output Token", "ms", 300.0 / 11.0),
        ("Inter Token Latency", "ms", 20.0),
        ("Server Throughput", "Requests/Sec", 2.0),
        ("Server Throughput", "Concurrency", 0.6),
        ("Token Metrics", "Input Tokens", 40.0),
        ("Token Metrics", "Output Tokens", 11.0),
        ("Token Metrics", "Total Tokens", 51.0),
    ];
    for (group, unit, usual) in metrics {
        for (index, (status, count)) in statuses.clone().enumerate() {
            let is_zero = (index > 0 && [omitted, "Request Latency"].contains(&group))
                || (status, unit) == ("Incomplete", "Requests/Sec");
            if count == 0 || is_zero {
                continue;
            }
            let mean = usual / (index + 1) as f64;
            let list =
                json!((0..11).map(|rank| mean * f64::from(95 + rank) / 100.0).collect::<Vec<_>>());
            let cells = [json!(mean), json!(mean), json!(0), list];
            for (name, cell) in ["Mean", "Median", "Std Dev", "Percentiles"].into_iter().zip(cells)
            {
                add([group, &format!("{status} {unit}"), name], format!("\"{cell}\""));
            }
        }
    }
    add(["Runtime Info", "Metadata", ""], r#""{""guidellm_version"":""0.5.3""}""#.into());
    columns
}

fn guidellm_line(columns: &[[String; 4]], line: usize) -> String {
    Vec::from_iter(columns.iter().map(|column| column[line].as_str())).join(",") + "\n"
}

/// As version 0.5 writes it: the header is that of the first run.
pub(crate) fn guidellm(runs: &[[u32; 3]]) -> String {
    let header = (0..3).map(|line| guidellm_line(&guidellm_columns(runs[0], ""), line));
    header.chain(runs.iter().map(|&run| guidellm_line(&guidellm_columns(run, ""), 3))).collect()
}

#[test]
fn guidellms_rows_are_read_whether_or_not_they_fit_the_header() {
    let totals = [[10, 0, 0], [10, 2, 0], [10, 2, 1], [10, 0, 1]];
    for first in [0, 2] {
        let runs = read(guidellm(&[&[totals[first]], &totals[..]].concat()));
        assert_eq!(runs.len(), 5);
        for (got, [_, unfinished, failed]) in runs[1..].iter().map(summary).zip(totals) {
            expect(
                &got,
                &[
                    ("/latency_ms/ttft/p90", 102.0),
                    ("/latency_ms/ttft/max", 105.0),
                    ("/latency_ms/tpot/mean", 20.0),
                    ("/latency_ms/e2e/p50", 300.0),
                    ("/concurrency/mean", 0.6),
                    ("/tokens/input", 400.0),
                    ("/throughput/output_tokens_per_s", 22.0),
                    ("/requests/unfinished", unfinished.into()),
                    ("/requests/failed", failed.into()),
                    ("/imported/load/rate", 2.0),
                ],
            );
        }
    }
}

#[test]
fn guidellms_columns_are_not_guessed_if_a_distribution_is_missing() {
    let row = guidellm_line(&guidellm_columns([10, 2, 0], "Time to First Token"), 3);
    let got = summary(&read(guidellm(&[[10, 0, 0]]) + &row)[1]);
    expect(
        &got,
        &[
            ("/latency_ms/e2e/mean", 300.0),
            ("/latency_ms/ttft", ABSENT),
            ("/tokens/output", ABSENT),
        ],
    );
    mentions(&got["imported"]["lacks"], "does not fit the file's header");
}
