//! Each part of a dataset's entry is sent, or named as left out.

use serde_json::{Value, json};
use tokentime_workload::*;

fn open(entry: &Value) -> Result<Dataset, DatasetError> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, entry.to_string()).unwrap();
    Dataset::open(file.path(), Selection::default())
}

#[test]
fn what_is_not_sent_is_named() {
    let user = json!({"role": "user", "content": "a"});
    let turn = |from| json!({"from": from, "value": "a"});
    let image = json!({"from": "human", "value": [{"text": "a"}, {"image_url": "b"}]});
    let call = json!({"role": "assistant", "tool_calls": [{"id": "1"}]});
    let cases: [(Value, &[&str]); 8] = [
        (
            json!({"id": 1, "prompt": "a", "answer": "b", "max_tokens": 1, "tools": [], "stop": null}),
            &[],
        ),
        (
            json!({"messages": [user], "tools": [{}], "Response Format": {"type": "x"}, "temperature": 0}),
            &[],
        ),
        (json!({"question": "a", "passage": "b", "system": "c"}), &["passage", "system"]),
        (json!({"instruction": "a", "input": "b", "context": "c"}), &["context"]),
        (
            json!({"custom_id": "1", "url": "/v1/embeddings", "body": {"model": "m", "input": "a"}}),
            &["model", "url"],
        ),
        (
            json!({"conversations": (["system", "human", "gpt", "observation", "human"].map(turn))}),
            &["later turns", "system turns", "turns of tools or other speakers"],
        ),
        (json!({"conversations": [image]}), &["images or other media"]),
        (json!({"messages": [user, call, {"role": "tool", "content": "b"}]}), &[]),
    ];
    for (entry, want) in cases {
        let left_out = open(&entry).unwrap().format(&Usage::default()).left_out;
        assert_eq!(Vec::from_iter(left_out.keys()), want, "{entry}");
    }
}

#[test]
fn an_instruction_is_sent_with_its_input() {
    let instance = json!({"input": "b", "output": "12345678"});
    for entry in [
        json!({"instruction": "a", "input": "b", "output": "12345678"}),
        json!({"instruction": "a", "instances": [instance]}),
        json!({"instruction": "a", "instances": json!([instance]).to_string()}),
        json!({"instruction": "a", "instances": {"input": ["b", "c"], "output": ["12345678", "d"]}}),
    ] {
        let mut prompts = open(&entry).unwrap().stream(Supply::with_fallback(99)).unwrap();
        let prompt = prompts.next().unwrap().unwrap();
        assert_eq!((prompt.text.as_str(), prompt.output_tokens), ("a\n\nb", 2), "{entry}");
    }
}

#[test]
fn a_huge_list_written_as_text_is_not_parsed() {
    let entry = json!({"prompt": format!("[{}[0]]", "[0],".repeat(200_000))});
    let message = open(&entry).err().unwrap().to_string();
    assert!(message.contains("over the limit of 200000 lists"), "{message}");
}
