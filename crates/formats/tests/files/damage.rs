use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use tokentime_formats::{
    VllmOptions, trtllm_console, trtllm_report, trtllm_requests, vllm_console,
};

use crate::*;

fn fixtures() -> Vec<String> {
    let (queued, requests) = (vllm::queued(), trtllm::requests(3, true, 3));
    let report = written(&read(&requests)[0], trtllm_report);
    let block =
        vllm_console(&written(&read(&queued)[0], |run| vllm_result(run, &VllmOptions::default())));
    vec![
        format!("{queued:#}"),
        requests.to_string(),
        report.to_string(),
        trtllm_console(&report),
        block,
        flexflow::log(flexflow::v24_9),
        csv_summaries::AIPERF.into(),
        csv_summaries::guidellm(&[[10, 0, 0], [10, 2, 1]]),
        format!("{:#}", inference_perf::stage()),
        inference_perf::requests().to_string(),
        llama_bench::MARKDOWN.into(),
        llama_bench::CSV.into(),
        llmperf::responses().to_string(),
    ]
}

#[test]
fn a_file_reads_alike_however_it_was_saved() {
    for text in fixtures() {
        let want = summary(&read(&text)[0])["latency_ms"].clone();
        let utf16 = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [
            format!("\u{feff}{}", text.replace('\n', "\r\n")).into_bytes(),
            utf16,
            [b"half a character: \xe4\xb8\n", text.as_bytes()].concat(),
            format!("\x1b[1mstarting\x1b[0m\n{text}").into_bytes(),
        ] {
            assert_eq!(summary(&try_read(bytes).unwrap()[0])["latency_ms"], want, "{text}");
        }
    }
}

#[test]
fn a_truncated_file_is_read_up_to_the_cut_and_says_so() {
    let text = format!("{:#}", trtllm::requests(3, true, 9));
    let cut = &text[..text.len() - 30];
    let got = summary(&read(cut)[0]);
    expect(&got, &[("/requests/ok", 2.0)]);
    assert_eq!(got["complete"], false);
    mentions(
        &got["imported"]["skipped"],
        &format!("line {}: cut off", cut.trim_end().lines().count()),
    );

    let text = vllm::queued().to_string();
    let got = summary(&read(&text[..text.find("itls").unwrap() + 80])[0]);
    expect(
        &got,
        &[
            ("/latency_ms/ttft/mean", 500.0),
            ("/latency_ms/tpot", ABSENT),
            ("/throughput/output_tokens_per_s", 55.0),
        ],
    );
}

#[test]
fn an_unknown_file_is_refused_with_the_list_of_formats() {
    for text in ["", "hello", r#"{"a": 1}"#] {
        assert!(try_read(text).err().unwrap().to_string().contains("SGLang, AIPerf and GuideLLM"));
    }
}

proptest! {
    #![proptest_config(Config { cases: 400, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn no_damage_panics_or_gives_a_negative_figure(
        text in proptest::sample::select(fixtures()),
        place in 0.0..1.0,
        with in proptest::sample::select(vec!["-", "9999999999", "e30", "\"", "]", "null", "\n{", "\0"]),
    ) {
        let at = (text.len() as f64 * place) as usize;
        for damaged in [text[..at].to_owned(), format!("{}{with}{}", &text[..at], &text[at..])] {
            for run in try_read(&damaged).unwrap_or_default() {
                let got = summary(&run);
                prop_assert!(!format!("{}{}", got["latency_ms"], got["throughput"]).contains(":-"), "{damaged}");
                written(&run, |run| (vllm_console(&vllm_result(run, &VllmOptions::default())), trtllm_console(&trtllm_report(run)), trtllm_requests(run).unwrap()));
            }
        }
    }
}
