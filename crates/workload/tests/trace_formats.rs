//! The columns, time unit and block size that a trace is read with.

use serde_json::json;
use tokentime_record::{Nanos, TimeUnit};
use tokentime_workload::*;

fn open_until(
    text: &str,
    until: Option<Nanos>,
    options: TraceOptions,
) -> Result<Trace, TraceError> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    match TraceFile::open(file.path(), (Nanos::ZERO, until), 1.0, &options)? {
        TraceFile::Requests(trace) => Ok(trace),
        TraceFile::Sessions(_) => panic!("read as sessions"),
    }
}

fn open(text: &str) -> Result<Trace, TraceError> {
    open_until(text, None, TraceOptions::default())
}

/// A prompt of 502 tokens at each time, with `ids` block ids.
fn mooncake_keys(times: &[f64], ids: u32) -> String {
    let ids = Vec::from_iter(0..ids);
    let row =
        |time| json!({"timestamp": time, "input_length": 502, "output_length": 9, "hash_ids": ids});
    times.iter().map(|time| format!("{}\n", row(time))).collect()
}

#[test]
fn the_unit_and_block_size_follow_the_evidence() {
    let bailian = mooncake_keys(&[0.0, 61.0], 0).replace('{', "{\"parent_chat_id\":-1,");
    let vidur = "arrived_at,num_prefill_tokens,num_decode_tokens\n0.0,3,4\n4.314,5,6\n";
    // 502 tokens are 31 blocks of 16 and a part, or a part of one block of 512.
    let cases = [
        (mooncake_keys(&[0.0, 61.114], 32), 61_114, Some(16), "Bailian"),
        (mooncake_keys(&[0.0, 61.114], 31), 61_114, Some(16), "Bailian"),
        (mooncake_keys(&[0.0, 61.0], 1).replace("[0]", "[0.0]"), 61, Some(512), "Mooncake"),
        (bailian, 61_000, None, "Bailian"),
        (mooncake_keys(&[0.0, 61.0], 1), 61, Some(512), "Mooncake"),
        (mooncake_keys(&[1.7e9, 1.7e9 + 2.0], 1), 2_000, Some(512), "Unix time"),
        (mooncake_keys(&[1.7e12, 1.7e12 + 2.0], 0), 2, None, "Unix time"),
        (vidur.into(), 4_314, None, "Vidur"),
    ];
    for (text, millis, block_size, evidence) in cases {
        let trace = open(&text).unwrap();
        let got = (trace.span().millis().round() as u64, trace.format.block_size);
        assert_eq!(got, (millis, block_size), "{text}");
        assert!(trace.notes()[0].contains(evidence), "{:?}", trace.notes());
    }
}

#[test]
fn a_window_counts_in_the_unit_that_was_inferred() {
    let text = mooncake_keys(&[0.0, 1.5, 61.114], 32);
    let trace = open_until(&text, Some(Nanos::from_secs(2)), TraceOptions::default()).unwrap();
    assert_eq!((trace.requests(), trace.span()), (2, Nanos::from_millis(1500)));
}

#[test]
fn what_the_file_does_not_show_is_asked_for() {
    for (text, want) in [
        (mooncake_keys(&[0.0, 61.114], 0).as_str(), TraceSetting::TimeUnit),
        (mooncake_keys(&[0.0, 10.0, 60.0], 0).as_str(), TraceSetting::TimeUnit),
        (mooncake_keys(&[0.0, 61.0], 8).as_str(), TraceSetting::TimeUnit),
        // Ten ids for 1,000 tokens are blocks of 100, which no known trace has.
        (mooncake_keys(&[1.7e9], 10).replace("502", "1000").as_str(), TraceSetting::BlockSize),
        ("TIMESTAMP,ContextTokens,GeneratedTokens\n45293.4,1,1\n", TraceSetting::TimeUnit),
        ("timestamp,in,out\n0,1,1\n", TraceSetting::Columns),
    ] {
        let error = open(text).err().unwrap();
        assert!(matches!(error, TraceError::Unclear { setting, .. } if setting == want), "{error}");
    }
}

#[test]
fn options_overrule_the_file_and_other_columns_are_named() {
    let options = TraceOptions {
        filters: Vec::new(),
        time_column: Some("t".into()),
        input_column: Some("in".into()),
        output_column: Some("out".into()),
        time_unit: Some(TimeUnit::Microseconds),
        block_size: Some(4),
        ..TraceOptions::default()
    };
    let text = "t,in,out,hash_ids,images\n0,10,1,[7],\n5000,10,2,[7],3\n";
    let trace = open_until(text, None, options).unwrap();
    assert_eq!(trace.span(), Nanos::from_millis(5));
    assert_eq!(json!(trace.format.left_out), json!({"images": 1}));
    assert_eq!(shared_tokens(trace), [0, 4]);
}

fn shared_tokens(trace: Trace) -> Vec<u32> {
    let prompts = trace.prompts(Synthetic::new(1, None).unwrap().into(), 0, Shape::default());
    prompts.map(|prompt| prompt.unwrap().shared_tokens.unwrap()).collect()
}

#[test]
fn a_block_is_shared_only_after_the_same_prefix() {
    let row =
        |ids| json!({"timestamp": 1.7e9, "input_length": 48, "output_length": 1, "hash_ids": ids});
    let text = [[1, 2, 3], [2, 3, 4], [1, 3, 2], [1, 2, 9]].map(|ids| row(ids).to_string());
    assert_eq!(shared_tokens(open(&text.join("\n")).unwrap()), [0, 0, 16, 32]);
}

#[test]
fn the_notes_name_a_setting_only_for_what_was_inferred() {
    let text = r#"{"timestamp": 0, "input_length": 512, "output_length": 1, "hash_ids": [0]}"#;
    let advice = |options| {
        let notes = open_until(text, None, options).unwrap().notes();
        notes.into_iter().find(|note| note.starts_with("To read"))
    };
    let both = advice(TraceOptions::default()).unwrap();
    assert!(both.ends_with("give ‹trace_time_unit› or ‹trace_block_size›."), "{both}");
    let sized = TraceOptions { block_size: Some(512), ..TraceOptions::default() };
    assert!(advice(sized.clone()).unwrap().ends_with("give ‹trace_time_unit›."));
    let time_unit = Some(tokentime_record::TimeUnit::Seconds);
    assert_eq!(advice(TraceOptions { time_unit, ..sized }), None);
}
