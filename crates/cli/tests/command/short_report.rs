//! The default report, its other forms, and the report of a folder of runs.

use serde_json::json;

use crate::gates::{store, store_with};
use crate::mock::*;
use crate::tool::*;

#[test]
fn the_first_line_is_the_slo_result() {
    let tool = Tool::new();
    store(&tool, "run", 100, |index| (if index * 7 % 100 < 56 { 100 } else { 300 }, 10));
    for (slo, want) in [
        (
            "ttft=200ms",
            "SLOs         MISSED, since 99% of requests must meet them. 56% of requests met",
        ),
        ("ttft:p99=200ms", "SLOs         MISSED: p99 TTFT ≤ 200ms (300 ms)."),
    ] {
        let text = tool.call(&format!("report run --slo {slo}")).out;
        assert_eq!(text.lines().next(), Some(want));
        assert!(!text.contains("Nothing was found"), "{text}");
    }
}

#[test]
fn a_busy_report_fits_32_lines_and_names_every_finding() {
    let tool = Tool::new();
    let simulator = tool.simulator(
        "--ttft 20ms --itl 2ms --max-num-seqs 1 --draft-tokens 2 --stream-error --every 5",
    );
    let flags =
        "--batch 6 --requests 12 --output-tokens 9 --slo ttft=30ms --price-per-hour 2 --label a=b";
    let summary = tool.run(&simulator.url, flags).json();
    let (short, full) = (tool.call("report run").out, tool.call("report run --verbose").out);
    assert!(short.lines().count() <= 32 && full.lines().count() > 40, "{short}");
    assert!(
        codes(&summary).len() > 1 && codes(&summary).iter().all(|code| short.contains(code)),
        "{short}"
    );
    assert!(short.ends_with("add --verbose.\n") && full.contains("Our timing"));
}

#[test]
fn markdown_and_pages_take_a_title_as_text() {
    let tool = Tool::new();
    store(&tool, "runs/a", 10, |_| (100, 10));
    let markdown = tool.call("report runs/a --format markdown --title '<b>'").out;
    assert!(
        markdown.starts_with("# \\<b\\>\n\n**Result:** ")
            && markdown.contains("\n| TTFT | 100.0 |"),
        "{markdown}"
    );
    copy_folder(&fixture("runs/format-1-sweep"), &tool.path("sweep"));
    for command in ["report runs/a", "report runs", "report sweep", "compare runs/a runs/a"] {
        let page = tool.call(&format!("{command} --format html --title '<b>'")).out;
        assert!(
            page.contains("<title>&lt;b&gt;</title>") && page.contains("<h1>&lt;b&gt;</h1>"),
            "{command}"
        );
    }
}

#[test]
fn a_folder_is_listed_in_order_and_filtered_by_label() {
    let tool = Tool::new();
    for (name, day, gpu, gap) in
        [("z", 1, "a100", 10), ("deep/y", 2, "h100", 5), ("x", 3, "a100", 10), ("w", 4, "a100", 13)]
    {
        store_with(
            &tool,
            &format!("runs/{name}"),
            20,
            |_| (100, gap),
            |run| {
                run.started_at = format!("2027-01-0{day}T00:00:00Z");
                run.labels.insert("gpu".into(), gpu.into());
            },
        );
    }
    std::fs::create_dir(tool.path("runs/broken")).unwrap();
    tool.write("runs/broken/manifest.json", "{");
    let ran = tool.call("report runs --label gpu=a100 --format json");
    let got = ran.json();
    let names = Vec::from_iter(got["runs"].as_array().unwrap().iter().map(|run| &run["name"]));
    assert_eq!(names, ["z", "x", "w"]);
    assert_eq!(
        [&got["changes"][0]["run"], &got["changes"][0]["metric"], &got["changes"][0]["ratio"]],
        [&json!("w"), &json!("tpot"), &json!(1.3)]
    );
    assert!(
        ran.code == Some(0) && ran.err.starts_with("Left out: ") && ran.err.contains("broken"),
        "{}",
        ran.err
    );
    assert_eq!(tool.call("report runs --format csv").out.lines().count(), 5);
    let none = tool.call("report runs --label gpu=b200");
    assert!(none.code == Some(2) && none.err.contains("no run with those labels"), "{}", none.err);
}

#[test]
fn labels_are_stored_without_keys() {
    let (tool, mock) = (Tool::new(), Mock::new(fine));
    let line = format!(
        "run {} --requests 1 --label 'note=a, b=c' --label oops=sk-0123456789abcdef --out out --format json",
        mock.url
    );
    let ran = tool.call_with_key("sk-0123456789abcdef", &line);
    assert_eq!(ran.json()["run"]["labels"], json!({"note": "a, b=c", "oops": "[hidden]"}));
    assert_not_revealed("sk-0123456789abcdef", &tool, &ran, "a label");
}
