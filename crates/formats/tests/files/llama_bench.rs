use serde_json::json;
use tokentime_summary::compare;

use crate::*;

pub(crate) const MARKDOWN: &str = "\
| model    | threads |         test |           t/s |
| -------- | ------: | -----------: | ------------: |
| tiny F16 |       2 |        pp100 | 400.00 ± 1.00 |
| tiny F16 |       2 |  tg10 @ d64 |  50.00 ± 0.50 |
| tiny F16 |       4 |   pp100+tg10 | 220.00 ± 0.50 |

build: abc (1)
";

pub(crate) const CSV: &str = r#"model_type,n_threads,n_prompt,n_gen,n_depth,avg_ns,stddev_ns,avg_ts
"tiny F16","2","100","0","0","250000000","1","400.0"
"tiny F16","2","0","10","64","200000000","1","50.0"
"tiny F16","4","100","10","0","500000000","1","220.0"
"#;

fn tests() -> [Value; 3] {
    [(100, 0, 0, 250e6), (0, 10, 64, 200e6), (100, 10, 0, 500e6)].map(|(prompt, generated, depth, ns)| {
        json!({"model_type": "tiny F16", "n_prompt": prompt, "n_gen": generated, "n_depth": depth,
            "avg_ns": ns, "samples_ns": [0.9 * ns, 1.1 * ns]})
    })
}

#[test]
fn every_form_gives_the_same_figures_and_no_requests() {
    let lines = tests().map(|test| format!("{test}\n")).concat();
    for text in [MARKDOWN, CSV, &lines, &format!("{:#}", json!(tests()))] {
        let runs: Vec<Value> = read(text).iter().map(summary).collect();
        let want = [
            ("pp100", [250.0, ABSENT, ABSENT, 400.0]),
            ("tg10 @ d64", [200.0, 20.0, 50.0, ABSENT]),
            ("pp100+tg10", [500.0, ABSENT, ABSENT, 220.0]),
        ];
        assert_eq!(runs.len(), want.len(), "{text}");
        for (got, (test, [whole, tpot, output, total])) in runs.iter().zip(want) {
            assert_eq!((&got["imported"]["test"], &got["complete"]), (&json!(test), &json!(true)));
            assert_eq!(got["imported"]["model"], "tiny F16");
            expect(&json!([got["latency_ms"]["tpot"]["mean"]]), &[("/0", tpot)]);
            expect(
                got,
                &[
                    ("/latency_ms/e2e/mean", whole),
                    ("/latency_ms/ttft", ABSENT),
                    ("/throughput/output_tokens_per_s", output),
                    ("/throughput/total_tokens_per_s", total),
                    ("/throughput/requests_per_s", ABSENT),
                    ("/requests/ok", ABSENT),
                ],
            );
        }
    }
}

#[test]
fn repetitions_give_the_spread() {
    let got = summary(&read(&tests()[1])[0]);
    expect(
        &got["latency_ms"]["tpot"],
        &[("/min", 18.0), ("/max", 22.0), ("/std", 2.0), ("/count", 2.0)],
    );
}

#[test]
fn a_row_that_was_cut_off_is_named() {
    for (text, end) in [(MARKDOWN, "220."), (CSV, "5000")] {
        let runs = read(&text[..text.rfind(end).unwrap() + 2]);
        assert_eq!(runs.len(), 2, "{text}");
        mentions(&summary(&runs[0])["imported"]["skipped"], "cut off");
    }
}

#[test]
fn a_row_of_totals_is_no_test() {
    assert_eq!(read(format!("{CSV},8,200,20,64,950000000,3,670\n")).len(), 3);
}

#[test]
fn different_tests_are_not_comparable() {
    let runs: Vec<_> = read(MARKDOWN).iter().map(|run| analyse(run).unwrap()).collect();
    assert_eq!(json!(runs[2].summary)["imported"]["settings"], json!({"threads": "4"}));
    assert!(compare(&runs[0], &runs[0], 0.03).findings.is_empty());
    mentions(&json!(compare(&runs[0], &runs[2], 0.03).findings), "differ in the test");
}
