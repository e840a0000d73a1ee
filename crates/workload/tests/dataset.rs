use serde_json::json;
use tokentime_record::{Nanos, RunTime};
use tokentime_workload::*;

fn open(bytes: impl AsRef<[u8]>, selection: Selection) -> Result<Dataset, DatasetError> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    Dataset::open(file.path(), selection)
}

/// Each prompt's text and output length; a reply's length is its bytes over four.
fn prompts(dataset: Dataset) -> Vec<(String, u32)> {
    let count = dataset.kept() as usize;
    dataset
        .stream(Supply::with_fallback(99))
        .unwrap()
        .take(count)
        .map(|p| p.map(|p| (p.text, p.output_tokens)).unwrap())
        .collect()
}

#[test]
fn sharegpt_gives_the_first_human_turn_and_the_length_of_its_reply() {
    let turn = |from, value| json!({"from": from, "value": value});
    let file = json!([
        {"id": "a", "conversations": [turn("human", "Hi"), turn("gpt", "12345678"), turn("human", "More")]},
        {"id": "a_8", "conversations": [turn("gpt", "earlier"), turn("human", "Why?")]},
        {"id": "b", "conversations": []},
    ]);
    let dataset = open(format!("{file:#}"), Selection::default()).unwrap();
    assert_eq!(dataset.skipped, 1);
    assert_eq!(prompts(dataset), [("Hi".into(), 2), ("Why?".into(), 99)]);
}

#[test]
fn json_lines_read_alike_however_they_were_saved() {
    let clean = "{\"prompt\": \"é\", \"output_tokens\": 5}\n{\"messages\": [{\"role\": \"user\", \"content\": \"b\"}]}\n";
    let utf16: Vec<u8> =
        format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (name, bytes) in [
        ("clean", clean.into()),
        (
            "mark, CRLF and blank lines",
            format!("\u{feff}{}", clean.replace('\n', "\r\n\r\n")).into(),
        ),
        ("UTF-16", utf16),
        (
            "capitals and a quoted number",
            clean.replace("prompt", "Prompt").replace('5', "\"5\"").into(),
        ),
    ] {
        assert_eq!(
            prompts(open(bytes, Selection::default()).unwrap()),
            [("é".into(), 5), ("b".into(), 99)],
            "{name}"
        );
    }
}

#[test]
fn a_bad_file_is_refused_with_its_line_and_cause() {
    let deep = format!("{{\"a\":{}", "[".repeat(10_000));
    for (text, want) in [
        ("{\"prompt\": \"a\"}\n{\"prompt\": \"b", "line 2"),
        (
            "{\"prompt\": \"a\"}\n{\"prompt\": \"b\", \"max_tokens\": -1}",
            "line 2: the output length must be",
        ),
        ("{\"title\": \"a\"}", "has no prompts: its entries have title"),
        ("prompt,max_tokens\na,1\nb,c,2", "line 3: it has 3 cells"),
        ("[{\"prompt\": \"a\"},", "cut off"),
        ("prompt,max_tokens\n\"a,1\nb,2\n", "line 2: a quote opens"),
        ("", "has no prompts"),
        (&deep, "recursion limit"),
    ] {
        let message = open(text, Selection::default()).err().unwrap().to_string();
        assert!(message.contains(want), "{message}");
    }
}

#[test]
fn a_sample_comes_from_the_whole_file_and_follows_the_seed() {
    let file: String = (0..1000).map(|n| format!("{{\"prompt\": \"{n:03}\"}}\n")).collect();
    let sample = |seed| {
        prompts(
            open(
                &file,
                Selection { max_prompts: Some(100), seed: Some(seed), ..Selection::default() },
            )
            .unwrap(),
        )
    };
    assert_eq!(sample(1), sample(1));
    assert_ne!(sample(1), sample(2));
    let late = sample(1).iter().filter(|(text, _)| text.as_str() >= "500").count();
    assert!((30..=70).contains(&late), "{late} of 100 are from the second half");
}

#[test]
fn every_shape_of_file_gives_the_same_prompt() {
    let reply = "12345678";
    let files = [
        json!({"conversations": [{"role": "human", "content": "Hi, you"}, {"role": "gpt", "content": reply}]}).to_string(),
        json!({"conversation": [{"human": "Hi, you", "assistant": reply}]}).to_string(),
        json!({"conversations": {"from": ["system", "human", "gpt"], "value": ["S", "Hi, you", reply]}}).to_string(),
        json!({"custom_id": "1", "body": {"messages": [{"role": "user", "content": "Hi, you"}], "max_tokens": 2}}).to_string(),
        json!({"turns": ["Hi, you", "More"], "max_new_tokens": 2}).to_string(),
        json!({"Question": "Hi, you", "answer": reply}).to_string(),
        "id,prompt,output_tokens\n1,\"Hi, you\",2\n".into(),
        "My prompts\r\n\r\nID;Prompt;Output Tokens\r\n;;\r\n1;Hi, you;2,0\r\n".into(),
        "messages\tresponse\n[{\"role\": \"user\", \"content\": \"Hi, you\"}]\t12345678\n".into(),
    ];
    for file in files {
        assert_eq!(
            prompts(open(&file, Selection::default()).unwrap()),
            [("Hi, you".into(), 2)],
            "{file}"
        );
    }
    assert_eq!(
        prompts(open("Hi, you\n\n[1] More\n", Selection::default()).unwrap()),
        [("Hi, you".into(), 99), ("[1] More".into(), 99)]
    );
    let columns =
        Columns { prompt: Some("Ask".into()), output: Some("n".into()), ..Columns::default() };
    assert_eq!(
        prompts(
            open("text,ask,n\nno,Hi,5\n", Selection { columns, ..Selection::default() }).unwrap()
        ),
        [("Hi".into(), 5)]
    );
}

#[test]
fn entries_that_straddle_the_readers_window_are_whole() {
    let file = json!(Vec::from_iter(
        (0..50).map(|n| json!({"prompt": "é".repeat(n * 1001 + 1), "max_tokens": n + 1}))
    ))
    .to_string();
    let got = prompts(open(file, Selection::default()).unwrap());
    assert!(
        got.len() == 50
            && got
                .iter()
                .all(|(text, tokens)| text.len() == 2 * ((*tokens as usize - 1) * 1001 + 1))
    );
}

#[test]
fn a_conversation_takes_the_users_turns_and_the_lengths_of_the_replies() {
    let turns =
        [("human", "a"), ("gpt", "1234"), ("human", "b"), ("gpt", "12345678"), ("human", "c")];
    let file =
        json!({"conversations": turns.map(|(from, value)| json!({"from": from, "value": value}))})
            .to_string();
    let dataset = open(file, Selection { turns: Some(2), ..Selection::default() }).unwrap();
    let mut sessions = dataset.sessions(Supply::with_fallback(99), Nanos::ZERO).unwrap();
    let mut first = sessions.next().unwrap().unwrap().start().unwrap();
    let ended = Ended { turn: 1, due: RunTime::START, end: RunTime::START };
    let reply = Reply { text: "real".into(), tokens: 1, ..Reply::default() };
    let (_, second) = first.session.take().unwrap().next_turns(ended, reply).unwrap().remove(0);
    assert_eq!(
        (first.output_tokens, second.output_tokens, second.text.as_str()),
        (1, 2, "a\n\nreal\n\nb")
    );
    assert!(!second.position.unwrap().is_followed);
}

#[test]
fn several_files_read_as_the_one_file_that_they_make_together() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, numbers: std::ops::Range<u32>| {
        let rows: String = numbers.map(|number| format!("p{number}\n")).collect();
        let path = folder.path().join(name);
        std::fs::write(&path, format!("prompt\n{rows}")).unwrap();
        path
    };
    let whole = write("whole.csv", 0..100);
    let parts = [write("a.csv", 0..0), write("b.csv", 0..30), write("c.csv", 30..100)];
    for seed in [None, Some(1)] {
        let selection = Selection { max_prompts: Some(40), seed, ..Selection::default() };
        let joined = Dataset::open_all(&parts, selection.clone()).unwrap();
        assert_eq!(joined.found, 100);
        assert_eq!(prompts(joined), prompts(Dataset::open(&whole, selection).unwrap()));
    }
}
