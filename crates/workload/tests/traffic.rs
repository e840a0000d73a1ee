//! Traces, ramps and shared prefixes.

use std::path::Path;
use std::sync::Arc;

use serde_json::Value;
use tokentime_record::{Arrival, Lengths, Nanos, Prefixes, Ramp};
use tokentime_workload::*;

const WHOLE: (Nanos, Option<Nanos>) = (Nanos::ZERO, None);

fn maker() -> Arc<Synthetic> {
    Synthetic::new(1, None).unwrap().into()
}

/// Without a tokenizer, a token is a word or a full stop.
fn count(text: &str) -> u32 {
    (text.split(' ').count() + text.matches('.').count()) as u32
}

fn open(text: &str, window: (Nanos, Option<Nanos>), speed: f64) -> Result<Trace, TraceError> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    open_file(file.path(), window, speed)
}

fn open_file(path: &Path, window: (Nanos, Option<Nanos>), speed: f64) -> Result<Trace, TraceError> {
    match TraceFile::open(path, window, speed, &TraceOptions::default())? {
        TraceFile::Requests(trace) => Ok(trace),
        TraceFile::Sessions(_) => panic!("read as sessions"),
    }
}

/// Each request's microseconds, and the lengths of its text and its reply.
fn replayed(trace: Trace) -> Vec<(u64, u32, u32)> {
    let calls =
        trace.schedule().zip(trace.prompts(maker(), 0, Shape::default()).map(Result::unwrap));
    calls
        .map(|(at, prompt)| ((at.get() + 500) / 1000, count(&prompt.text), prompt.output_tokens))
        .collect()
}

#[test]
fn every_layout_and_spelling_gives_the_same_requests() {
    for text in [
        "{\"timestamp\": 1700000006500, \"input_length\": 1200, \"output_length\": 4}\n{\"timestamp\": 1700000005000, \"input_length\": 10, \"output_length\": 3}",
        "TIMESTAMP,ContextTokens,GeneratedTokens\r\n2023-11-16 23:59:59.0000000,10,3\r\n2023-11-17 00:00:00.5000000,1200,4\r\n",
        "\u{feff}Export\n\ntimestamp;context tokens;generated tokens\n16.11.2023 23:59:59;10;3\n;;\n17.11.2023 00:00:00,5;1.200;4\n",
        "TIMESTAMP,ContextTokens,GeneratedTokens\n11/12/2023 11:59:59 PM,10,3\n11/13/2023 12:00:00.5 AM,\"1,200\",4\n",
        "Timestamp,Model,Request tokens,Response tokens\n5,GPT-4,10,3\n6,GPT-4,99,0\n6.5,ChatGPT,1200,4\n",
    ] {
        assert_eq!(
            replayed(open(text, WHOLE, 1.0).unwrap()),
            [(0, 10, 3), (1_500_000, 1200, 4)],
            "{text}"
        );
    }
}

#[test]
fn a_window_is_cut_before_the_speed_applies() {
    let rows: String = (100..110).map(|second| format!("{second},{second},1\n")).collect();
    let trace = open(
        &format!("Timestamp,Request tokens,Response tokens\n{rows}"),
        (Nanos::from_secs(2), Some(Nanos::from_secs(5))),
        4.0,
    );
    assert_eq!(replayed(trace.unwrap()), [(0, 102, 1), (250_000, 103, 1), (500_000, 104, 1)]);
}

#[test]
fn an_ambiguous_row_is_refused_with_its_line() {
    for (rows, want) in [
        ("01/02/2024 10:00:00,1,1\n01/03/2024 10:00:00,1,1", "day or the month first"),
        ("2024-01-02 10:00:00,1,1\n45293.4,1,1", "line 3: its timestamp \"45293.4\" is not a date"),
        ("2024-01-02 10:00:00,-5,1", "line 2: ContextTokens must be"),
        ("2024-01-02 10:00:00,5", "line 2: GeneratedTokens is missing"),
    ] {
        let message = open(&format!("TIMESTAMP,ContextTokens,GeneratedTokens\n{rows}"), WHOLE, 1.0)
            .err()
            .unwrap()
            .to_string();
        assert!(message.contains(want), "{message}");
    }
}

fn common_tokens(a: &str, b: &str) -> u32 {
    let same = a.split(' ').zip(b.split(' ')).take_while(|(a, b)| a == b).map(|(word, _)| word);
    Some(Vec::from_iter(same).join(" "))
        .filter(|text| !text.is_empty())
        .map_or(0, |text| count(&text))
}

#[test]
fn equal_blocks_are_equal_text() {
    let line = |ids: &str| {
        format!(
            "{{\"timestamp\": 0, \"input_length\": 1100, \"output_length\": 1, \"hash_ids\": [{ids}]}}\n"
        )
    };
    let trace = open(&["0,1,2", "0,1,3", "0,4,5"].map(line).concat(), WHOLE, 1.0).unwrap();
    let all: Vec<Prompt> =
        trace.prompts(maker(), 0, Shape::default()).map(Result::unwrap).collect();
    for (prompt, shared) in all[1..].iter().zip([1024, 512]) {
        assert_eq!(
            (prompt.shared_tokens, common_tokens(&all[0].text, &prompt.text), count(&prompt.text)),
            (Some(shared), shared, 1100)
        );
    }
}

#[test]
fn a_pool_gives_the_share_of_hits_and_each_hit_has_been_sent_before() {
    let prefixes = Some(Prefixes { tokens: 40, pool: 4, hits: 0.75 });
    let shape = Shape { prefixes, ..Shape::new(Lengths::Fixed(10), Lengths::Fixed(1)) };
    let all: Vec<Prompt> = maker().stream(false, 0, shape).take(204).map(Result::unwrap).collect();
    for (at, prompt) in all.iter().enumerate() {
        let was_sent =
            all[..at].iter().any(|earlier| common_tokens(&earlier.text, &prompt.text) >= 40);
        assert_eq!(
            (prompt.shared_tokens, count(&prompt.text)),
            (Some(if was_sent { 40 } else { 0 }), 50)
        );
    }
    assert!(all.iter().filter(|prompt| prompt.shared_tokens > Some(0)).count().abs_diff(150) <= 2);
}

#[test]
fn a_ramp_sends_as_many_requests_as_the_integral_of_its_rate() {
    let ramp = Ramp { from: 0.0, span: Nanos::from_secs(10), over_requests: None };
    let times: Vec<Nanos> =
        ramped(Box::new(arrival_times(20.0, Arrival::Constant, 0)), 20.0, ramp).take(121).collect();
    // By t there are t² requests, up to 100; then 20 more a second.
    assert_eq!([times[1], times[25], times[100], times[120]], [1, 5, 10, 11].map(Nanos::from_secs));
    assert_eq!(Vec::from_iter(openings(3, ramp)), [0, 5, 10].map(Nanos::from_secs));
    assert_eq!(
        stretched(10.0, Arrival::Poisson, 1, 50).nth(49).map(|at| at.millis().round()),
        Some(5000.0)
    );
}

#[test]
#[ignore = "needs TOKENTIME_SHARED"]
fn the_public_traces_and_datasets_replay_as_they_are_written() {
    let samples = Path::new(&std::env::var_os("TOKENTIME_SHARED").unwrap()).join("samples");
    let text = |name: &str| std::fs::read_to_string(samples.join(name)).unwrap();
    let objects = |name: &str| {
        Vec::from_iter(text(name).lines().map(|line| serde_json::from_str::<Value>(line).unwrap()))
    };
    let rows = |name: &str| {
        Vec::from_iter(
            text(name)
                .lines()
                .skip(1)
                .map(|line| Vec::from_iter(line.split(',').map(String::from))),
        )
    };
    let number = |text: &str| text.parse::<f64>().unwrap();
    let clock = |stamp: &str| {
        stamp[11..].split(':').fold(0.0, |seconds, part| seconds * 60.0 + number(part))
    };
    let (mooncake, azure, burst) = (
        "traces/mooncake-conversation-head.jsonl",
        "traces/azure-2023-conv-head.csv",
        "traces/burstgpt-3-rows.csv",
    );
    let vidur = "traces/vidur-splitwise-head.csv";
    let fields = |row: &Value| {
        ["timestamp", "input_length", "output_length"].map(|key| row[key].as_f64().unwrap())
    };
    let cases: [(&str, Vec<[f64; 3]>); 4] = [
        (vidur, rows(vidur).iter().map(|row| [0, 1, 2].map(|at| number(&row[at]))).collect()),
        (
            mooncake,
            objects(mooncake)
                .iter()
                .map(fields)
                .map(|[ms, input, output]| [ms / 1e3, input, output])
                .collect(),
        ),
        (
            azure,
            rows(azure)
                .iter()
                .map(|row| [clock(&row[0]), number(&row[1]), number(&row[2])])
                .collect(),
        ),
        (burst, rows(burst).iter().map(|row| [0, 2, 3].map(|at| number(&row[at]))).collect()),
    ];
    for (name, rows) in cases {
        let want = rows.iter().map(|row| {
            (((row[0] - rows[0][0]) * 1e6).round() as u64, row[1] as u32, row[2] as u32)
        });
        assert_eq!(
            replayed(open_file(&samples.join(name), WHOLE, 1.0).unwrap()),
            Vec::from_iter(want),
            "{name}"
        );
    }

    let prompts = |name: &str| {
        Dataset::open(&samples.join(name), Selection::default())
            .unwrap()
            .stream(Supply::with_fallback(0))
            .unwrap()
    };
    for (row, got) in objects("trtllm/dataset-in8-out40.jsonl")
        .iter()
        .zip(prompts("trtllm/dataset-in8-out40.jsonl").map(Result::unwrap))
    {
        assert_eq!(
            (&row["input_ids"], got.input_tokens, got.output_tokens),
            (&got.token_ids.into(), 8, 40)
        );
    }
    let chats: Vec<Value> = serde_json::from_str(&text("sharegpt/original-4.json")).unwrap();
    for (chat, got) in chats.iter().zip(prompts("sharegpt/original-4.json").map(Result::unwrap)) {
        let mut turns = chat["conversations"]
            .as_array()
            .unwrap()
            .iter()
            .skip_while(|turn| turn["from"] != "human")
            .map(|turn| turn["value"].as_str().unwrap());
        assert_eq!(
            (got.text.as_str(), got.output_tokens as usize),
            (turns.next().unwrap(), turns.next().unwrap().len().div_ceil(4))
        );
    }
}
