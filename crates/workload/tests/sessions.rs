//! Sessions, played on a made-up clock on which every reply takes a second.

use std::path::Path;
use std::sync::Arc;

use serde_json::{Value, json};
use tokentime_record::{Lengths, Nanos, RunTime};
use tokentime_workload::*;

const REPLY: Nanos = Nanos::from_secs(1);

fn maker() -> Arc<Synthetic> {
    Synthetic::new(1, None).unwrap().into()
}

/// Without a tokenizer, a token is a word or a full stop.
fn count(text: &str) -> u32 {
    (text.split(' ').count() + text.matches('.').count()) as u32
}

fn open_path(path: &Path) -> Result<SessionTrace, TraceError> {
    Ok(match TraceFile::open(path, (Nanos::ZERO, None), 1.0, &TraceOptions::default())? {
        TraceFile::Sessions(sessions) => sessions,
        TraceFile::Requests(trace) => trace.into_sessions(),
    })
}

fn open(text: impl AsRef<[u8]>) -> Result<SessionTrace, TraceError> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    open_path(file.path())
}

fn sessions(trace: SessionTrace) -> impl Iterator<Item = Session> {
    trace.stream(maker(), 0, Shape::default(), true).map(Result::unwrap)
}

/// Each turn with the second at which it is due, in the order of their numbers.
fn play(session: Session) -> Vec<(f64, Prompt)> {
    let mut first = session.start().unwrap();
    let mut session = first.session.take().unwrap();
    let (mut ready, mut all) = (vec![(RunTime::START, first)], Vec::new());
    while let Some((due, prompt)) = ready.pop() {
        let ended = Ended { turn: prompt.position.unwrap().turn, due, end: due + REPLY };
        let reply = Reply { text: "said".into(), tokens: 1, ..Reply::default() };
        ready.extend(session.next_turns(ended, reply).unwrap());
        ready.sort_by_key(|(due, _)| std::cmp::Reverse(*due));
        all.push((due.past(RunTime::START).secs(), prompt));
    }
    all.sort_by_key(|(_, prompt)| prompt.position.unwrap().turn);
    all
}

fn times(session: Session) -> Vec<f64> {
    play(session).into_iter().map(|(due, _)| due).collect()
}

fn request(t: f64, think: f64, input: u32, ids: &[u32]) -> Value {
    json!({"t": t, "type": "n", "in": input, "out": 5, "hash_ids": ids, "api_time": 2, "think_time": think})
}

/// A parent with two subagents. `zero` is what the first subagent's times count from.
fn family(zero: f64) -> Value {
    let first = [request(zero, 0.0, 8, &[7, 8]), request(zero + 9.0, 7.0, 12, &[7, 8, 9])];
    json!({"block_size": 4, "hash_id_scope": "local", "requests": [
        request(0.0, 0.0, 9, &[1, 2]),
        {"type": "subagent", "t": 5.0, "requests": first},
        {"type": "subagent", "t": 6.0, "requests": [request(0.0, 0.0, 8, &[7, 10])]},
        {"type": "subagent", "t": 7.0, "requests": []},
        request(30.0, 2.0, 14, &[1, 2, 3]),
        request(99.0, 60.0, 14, &[1, 4, 5]),
    ]})
}

#[test]
fn a_parent_waits_for_its_subagents_whatever_their_times_count_from() {
    for zero in [0.0, 5.0] {
        let session = || sessions(open(family(zero).to_string()).unwrap()).next().unwrap();
        // The subagents start 3 and 4 s after the parent's reply, and the first ends at 13 s.
        assert_eq!(times(session()), [0.0, 4.0, 12.0, 5.0, 13.0, 74.0]);
        let capped = session().with_max_pause(Some(Nanos::from_secs(2)));
        assert_eq!(times(capped), [0.0, 3.0, 6.0, 3.0, 7.0, 10.0]);
    }
}

#[test]
fn equal_ids_give_equal_text_within_a_session_only() {
    let mut all = sessions(open(family(0.0).to_string()).unwrap());
    let [one, again] = [(); 2].map(|()| play(all.next().unwrap()));
    let seen = |(_, prompt): &(f64, Prompt)| {
        (prompt.position.unwrap().subagent, count(&prompt.text), prompt.shared_tokens.unwrap())
    };
    let want = [
        (None, 9, 0),
        (Some(1), 8, 0),
        (Some(1), 12, 8),
        (Some(2), 8, 4),
        (None, 14, 8),
        (None, 14, 4),
    ];
    assert_eq!(Vec::from_iter(one.iter().map(seen)), want);
    assert_eq!(Vec::from_iter(again.iter().map(seen)), want);
    assert_eq!(common_tokens(&one[0].1.text, &one[4].1.text), 8);
    assert!(common_tokens(&one[0].1.text, &again[0].1.text) < 4);
}

fn common_tokens(one: &str, other: &str) -> usize {
    let [one, other] = [one, other].map(|text| text.replace('.', " ."));
    one.split(' ').zip(other.split(' ')).take_while(|(a, b)| a == b).count()
}

#[test]
fn a_file_a_list_json_lines_and_a_folder_read_alike() {
    let (one, other) = (family(0.0), json!({"requests": [request(0.0, 0.0, 70, &[1])]}));
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in [
        ("a.json", format!("{one:#}")),
        ("b.JSON", format!("\u{feff}{other}")),
        ("._a.json", "x".into()),
        ("notes.txt", "x".into()),
    ] {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    for trace in [
        open(format!("{one}\r\n\r\n{other}")),
        open(json!([one, other]).to_string()),
        open_path(folder.path()),
    ] {
        assert_eq!(
            Vec::from_iter(trace.unwrap().lengths()),
            [vec![14, 13, 17, 13, 19, 19], vec![75]]
        );
    }
}

#[test]
fn a_bad_weka_trace_is_refused_with_its_place_and_cause() {
    let good = family(0.0).to_string();
    for (text, want) in [
        (good.replace("\"in\":14", "\"in\":-1"), "request 5 of a session: in must be"),
        (good.replace("\"out\":5", "\"o\":5"), "request 1 of a session: `out` is missing"),
        (
            good.replace("\"think_time\":60.0", "\"think_time\":\"long\""),
            "think_time must be a number",
        ),
        (format!("{good}\n{{\"a\":1}}"), "line 2: it has no list of `requests`"),
        (r#"{"requests": []}"#.into(), "no session with a request"),
        (
            json!({"requests": vec![request(0.0, 0.0, 1, &[]); 20_001]}).to_string(),
            "20,000 requests",
        ),
    ] {
        let message = open(text).err().unwrap().to_string();
        assert!(message.contains(want), "{message}");
    }
}

#[test]
fn bailians_turns_keep_their_gaps_and_never_overtake_a_parent() {
    let row = |id: i32, parent: i32, time: f64, ids: &[u32]| {
        let length = 16 * ids.len();
        json!({"chat_id": id, "parent_chat_id": parent, "timestamp": time, "input_length": length, "output_length": 3, "turn": 1, "hash_ids": ids})
            .to_string()
    };
    let rows = [
        row(1, -1, 0.0, &[1, 2]),
        row(2, 1, 0.5, &[1, 2, 3]),
        row(3, -1, 2.0, &[1, 9]),
        row(4, 2, 10.5, &[1, 2, 3, 4]),
        row(5, 2, 4.5, &[1, 2, 3, 5]),
        row(6, 77, 11.0, &[8]),
    ];
    let trace = open(rows.join("\n")).unwrap();
    assert_eq!(trace.starts().unwrap(), [0, 2, 11].map(Nanos::from_secs));
    assert!(trace.format.left_out.is_empty());
    assert!(
        trace
            .notes(None)
            .iter()
            .any(|note| note.starts_with("1 of the trace's requests name a parent"))
    );
    let mut all = sessions(trace);
    assert_eq!(times(all.next().unwrap()), [0.0, 1.0, 5.0, 11.0]);
    assert_eq!(play(all.next().unwrap())[0].1.shared_tokens, Some(16));
}

fn agents(turns: u32) -> SessionStream {
    let shape = Shape::new(Lengths::Fixed(20), Lengths::Fixed(4));
    maker().sessions(0, shape, turns, Pauses::Fixed(Nanos::ZERO), true)
}

#[test]
fn every_call_gets_a_result_and_the_results_have_the_turns_length() {
    let call = |id: Value| json!({"id": id, "type": "function", "function": {"name": "f", "arguments": "{}"}});
    let mut first = agents(2).next().unwrap().unwrap().start().unwrap();
    let reply =
        Reply { calls: vec![call("a".into()), call(Value::Null)], tokens: 9, ..Reply::default() };
    let ended = Ended { turn: 1, due: RunTime::START, end: RunTime::START };
    let (_, next) = first.session.take().unwrap().next_turns(ended, reply).unwrap().remove(0);
    let messages = next.messages.unwrap();
    assert_eq!(messages[1]["tool_calls"], json!([call("a".into()), call("call00001".into())]));
    assert_eq!([&messages[2]["tool_call_id"], &messages[3]["tool_call_id"]], ["a", "call00001"]);
    let results = [2, 3].map(|at| messages[at]["content"].as_str().unwrap());
    assert!(results.iter().all(|result| !result.is_empty()) && count(&results.concat()) == 20);
    assert_eq!((next.input_tokens, next.shared_tokens), (20 + 9 + 20, Some(20 + 9)));
}

#[test]
fn sessions_start_at_turns_spread_evenly_after_the_turn_before_is_sent() {
    let (started, primers, count) = start_part_way(agents(4), 0..8).unwrap();
    let firsts = Vec::from_iter(first_turns(started).take(9).map(Result::unwrap));
    let mut turns = Vec::from_iter(firsts.iter().map(|prompt| prompt.position.unwrap().turn));
    assert_eq!(turns.pop(), Some(1));
    let starting_at = |turn| turns.iter().filter(|&&own| own == turn).count();
    assert!((1..=4).all(|turn| (1..=3).contains(&starting_at(turn))), "{turns:?}");
    assert_eq!(count as usize, 8 - starting_at(1));
    for primer in primers.map(Result::unwrap) {
        let measured = &firsts[primer.primes.unwrap() as usize];
        assert!(measured.text.starts_with(&primer.text));
        assert_eq!(
            (measured.shared_tokens, measured.input_tokens),
            (Some(primer.input_tokens), primer.input_tokens + 24)
        );
    }
}

#[test]
fn a_session_ends_before_a_turn_that_does_not_fit() {
    let turns = |max_tokens| {
        agents(4).next().unwrap().unwrap().within(max_tokens).map(|own| play(own).len())
    };
    assert_eq!([23, 24, 71, 72, 500].map(turns), [None, Some(1), Some(2), Some(3), Some(4)]);
}

/// Each request of a Weka file in its order, with its subagent's number.
fn requests_of(
    owner: &Value,
    subagent: Option<u16>,
    subagents: &mut u16,
) -> Vec<(Option<u16>, Value)> {
    let mut all = Vec::new();
    for entry in owner["requests"].as_array().unwrap() {
        if entry["type"] == "subagent" {
            *subagents += 1;
            all.extend(requests_of(entry, Some(*subagents), subagents));
        } else {
            all.push((subagent, entry.clone()));
        }
    }
    all
}

#[test]
#[ignore = "needs TOKENTIME_SHARED"]
fn the_public_weka_traces_keep_their_lengths_order_and_prefixes() {
    let folder = Path::new(&std::env::var("TOKENTIME_SHARED").unwrap()).join("samples/weka");
    for name in ["trace_0187.json", "trace_0291.json"] {
        let file: Value =
            serde_json::from_slice(&std::fs::read(folder.join(name)).unwrap()).unwrap();
        let want = requests_of(&file, None, &mut 0);
        let got = play(sessions(open_path(&folder.join(name)).unwrap()).next().unwrap());
        assert_eq!(got.len(), want.len());
        let total: u32 = got.iter().map(|(_, prompt)| count(&prompt.text)).sum();
        assert_eq!(total, file["totals"]["combined_tokens"]["input"]);
        for (at, ((due, prompt), (subagent, entry))) in got.iter().zip(&want).enumerate() {
            let own = json!([
                prompt.position.unwrap().subagent,
                count(&prompt.text),
                prompt.output_tokens
            ]);
            assert_eq!(own, json!([subagent, entry["in"], entry["out"]]));
            let mut longest = 0;
            for ((earlier_due, earlier), (other, earlier_entry)) in got.iter().zip(&want).take(at) {
                let [ids, earlier_ids] =
                    [entry, earlier_entry].map(|own| own["hash_ids"].as_array().unwrap());
                let tokens = 64 * ids.iter().zip(earlier_ids).take_while(|(a, b)| a == b).count();
                // Two different blocks may start with the same word.
                assert!((tokens..tokens + 4).contains(&common_tokens(&prompt.text, &earlier.text)));
                assert!(due > earlier_due || (subagent.is_some() && other != subagent));
                longest = longest.max(tokens);
            }
            assert_eq!(prompt.shared_tokens, Some(longest as u32));
        }
    }
}
