use serde_json::json;
use tokentime_workload::*;

const IN_ORDER: Selection = Selection { most: None, seed: None };

fn open(bytes: impl AsRef<[u8]>, selection: Selection) -> Result<Dataset, DatasetError> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    Dataset::open(file.path(), selection)
}

/// Each prompt's text and output length; a reply's length is its bytes over four.
fn prompts(dataset: Dataset) -> Vec<(String, u32)> {
    let count = dataset.kept() as usize;
    dataset
        .stream(None, None, 99, 0, None)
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
    let dataset = open(format!("{file:#}"), IN_ORDER).unwrap();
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
            prompts(open(bytes, IN_ORDER).unwrap()),
            [("é".into(), 5), ("b".into(), 99)],
            "{name}"
        );
    }
}

#[test]
fn a_bad_file_is_refused_with_its_line_and_cause() {
    let deep = "[".repeat(10_000);
    for (text, want) in [
        ("{\"prompt\": \"a\"}\n{\"prompt\": \"b", "line 2"),
        ("{\"prompt\": \"a\"}\n{\"prompt\": \"b\", \"max_tokens\": -1}", "not -1 at line 2"),
        ("{\"question\": \"a\"}", "has no prompts"),
        ("", "has no prompts"),
        (&deep, "recursion limit"),
    ] {
        let message = open(text, IN_ORDER).err().unwrap().to_string();
        assert!(message.contains(want), "{message}");
    }
}

#[test]
fn a_sample_comes_from_the_whole_file_and_follows_the_seed() {
    let file: String = (0..1000).map(|n| format!("{{\"prompt\": \"{n:03}\"}}\n")).collect();
    let sample =
        |seed| prompts(open(&file, Selection { most: Some(100), seed: Some(seed) }).unwrap());
    assert_eq!(sample(1), sample(1));
    assert_ne!(sample(1), sample(2));
    let late = sample(1).iter().filter(|(text, _)| text.as_str() >= "500").count();
    assert!((30..=70).contains(&late), "{late} of 100 are from the second half");
}
