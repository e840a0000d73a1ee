//! Broken, wrong and crossed answers, from servers that are scripted to give them.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};

use crate::mock::{Answer, Mock, Seen, saying, status};
use crate::tool::{Tool, assert_not_revealed, codes};

const ABOUT_ANSWERS: [&str; 3] = ["crossed-answers", "degenerate-output", "wrong-answers"];

fn faults(summary: &Value) -> Vec<&str> {
    codes(summary).into_iter().filter(|code| ABOUT_ANSWERS.contains(code)).collect()
}

fn code_word(seen: &Seen) -> Option<String> {
    let body = seen.body.to_string();
    Some(body.split_once("The code word is ")?.1[..10].into())
}

/// What a healthy model would say.
fn right(seen: &Seen) -> String {
    let words = (0..24).map(|position| format!(" w{}", seen.number * 31 + position * position));
    code_word(seen).unwrap_or_default() + &String::from_iter(words)
}

fn say(text: &str) -> Answer {
    let pieces = text.split_inclusive([' ', '!']).map(|piece| json!({"content": piece}));
    saying(&Vec::from_iter(pieces), 7)
}

/// `reply` is told how many requests are running.
fn server(millis: u64, reply: impl Fn(&Seen, usize) -> String + Send + Sync + 'static) -> Mock {
    let running = AtomicUsize::new(0);
    Mock::new(move |seen| {
        let at_once = running.fetch_add(1, SeqCst) + 1;
        sleep(Duration::from_millis(millis));
        running.fetch_sub(1, SeqCst);
        let choice =
            json!({"message": {"content": reply(seen, at_once)}, "finish_reason": "length"});
        status(
            200,
            json!({"choices": [choice], "usage": {"prompt_tokens": 7, "completion_tokens": 24}}),
        )
    })
}

#[test]
fn a_quick_server_that_repeats_one_token_is_never_better() {
    let (sound, stuck) = (server(40, |seen, _| right(seen)), server(2, |_, _| "!".repeat(24)));
    let tool = Tool::new();
    let ab = |a: &Mock, b: &Mock| {
        tool.call(&format!(
            "ab {} {} --requests 24 --no-stream --fail-if worse --format json",
            a.url, b.url
        ))
    };
    let broken = ab(&sound, &stuck);
    assert_eq!((broken.code, faults(&broken.json())), (Some(1), vec!["degenerate-output"]));
    let metrics = &broken.json()["metrics"];
    assert_eq!([&metrics["answers"]["base"], &metrics["answers"]["new"]], [0.0, 1.0]);
    assert_eq!(metrics["answers"]["verdict"], "worse");
    assert!(metrics.as_object().unwrap().values().all(|change| change["verdict"] != "better"));
    let mended = ab(&stuck, &sound);
    assert_eq!(
        (mended.code, &mended.json()["metrics"]["answers"]["verdict"]),
        (Some(0), &json!("better"))
    );

    let three = tool
        .call(&format!("ab {0} {1} {0} --requests 12 --format json", sound.url, stuck.url))
        .json();
    let standing = &three["rankings"][0]["runs"][1]["metrics"]["e2e"];
    assert_eq!([&standing["is_best"], &standing["may_be_best"]], [false, false]);
}

#[test]
fn loops_on_made_up_prompts_count_only_beside_a_server_that_has_none() {
    let (sound, looping) =
        (server(0, |seen, _| right(seen)), server(0, |_, _| "and so on ".repeat(10)));
    let tool = Tool::new();
    let alone = tool.run(&looping.url, "--requests 20").json();
    assert_eq!((faults(&alone), &alone["answers"]["odd"]), (vec![], &json!(20)));
    assert_eq!(
        [&alone["answers"]["degenerate"], &alone["answers"]["wrong"]],
        [&json!(0), &Value::Null]
    );
    assert!(!tool.read("run/requests.jsonl").contains("so on"));
    for (base, want) in [(&looping, "same"), (&sound, "worse")] {
        let both = tool
            .call(&format!("ab {} {} --requests 20 --format json", base.url, looping.url))
            .json();
        assert_eq!(both["metrics"]["answers"]["verdict"], want);
    }
}

#[test]
fn broken_replies_are_said_before_a_servers_bad_timings() {
    let reply = json!({"choices": [{"text": ""}], "metrics": {"queue_time_ms": -1.0}});
    let mock = Mock::new(move |_| status(200, reply.clone()));
    let summary = Tool::new().run(&mock.url, "--requests 5 --no-stream").json();
    assert_eq!(codes(&summary)[..2], ["degenerate-output", "impossible-timing"]);
}

#[test]
fn replies_with_no_content_miss_the_slos() {
    let empty = Mock::new(|_| saying(&vec![json!({"content": ""}); 20], 7));
    let ran = Tool::new().run(&empty.url, "--requests 5 --slo e2e=60s --fail-under 99%");
    assert_eq!((ran.code, &ran.json()["answers"]["flaws"]), (Some(1), &json!({"empty": 5})));
    assert_eq!(ran.json()["slo"]["reason"], "broken-answers");
}

#[test]
fn answers_that_go_wrong_from_16_at_once_fail_that_point_of_a_sweep() {
    let crowded = AtomicUsize::new(0);
    let mock = server(10, move |seen, at_once| {
        let is_bad = at_once >= 16
            && code_word(seen).is_some()
            && crowded.fetch_add(1, SeqCst).is_multiple_of(10);
        if is_bad { "I <b>cannot</b> say.".into() } else { right(seen) }
    });
    let tool = Tool::new();
    let flags = "--concurrency 8,48 --requests 400 --no-stream --slo e2e=60s --check-answers --out sweep --format json";
    let sweep = tool.call(&format!("sweep {} {flags}", mock.url)).json();
    let [light, heavy] = [0, 1].map(|point| &sweep["points"][point]);
    assert_eq!([&light["passes"], &heavy["passes"]], [true, false], "{}", light["shortfall"]);
    assert_eq!(
        (&sweep["best"], &sweep["cause"]["code"]),
        (&json!({"concurrency": 8}), &json!("wrong-answers"))
    );
    assert_eq!((faults(light), faults(heavy)), (vec![], vec!["wrong-answers"]));
    assert!(heavy["findings"][0]["evidence"]["from_in_flight"].as_u64() >= Some(16));
    assert_eq!(heavy["answers"]["idle"], json!({"bad": 0, "of": 16}));
    let page =
        tool.call(&format!("report sweep/{} --format html", heavy["folder"].as_str().unwrap())).out;
    assert!(page.contains("I &lt;b&gt;cannot") && page.contains(r#"<figure id="answers""#));
}

#[test]
fn a_model_that_always_misses_the_same_questions_is_not_blamed() {
    let is_hard = |word: String| word.ends_with(['1', '2', '3']);
    let small = server(0, move |seen, _| {
        if code_word(seen).is_some_and(is_hard) { "No idea.".into() } else { right(seen) }
    });
    let summary = Tool::new()
        .run(&small.url, "--requests 200 --concurrency 8 --check-answers --seed 1")
        .json();
    let answers = &summary["answers"];
    assert!(answers["wrong"].as_u64() > Some(10) && faults(&summary).is_empty(), "{answers}");
    assert_eq!(answers["recheck"]["only_under_load"]["bad"], 0);
}

#[test]
fn a_code_word_in_the_reply_to_an_ordinary_request_is_a_leak() {
    let kept = Mutex::new(None);
    let mock = server(0, move |seen, _| match code_word(seen) {
        Some(word) => kept.lock().unwrap().insert(word).clone(),
        None if seen.number > 40 && seen.number < 43 => {
            kept.lock().unwrap().take().unwrap_or_default() + " ZQ00000000"
        }
        None => right(seen),
    });
    let summary = Tool::new().run(&mock.url, "--requests 30 --check-answers").json();
    assert_eq!(faults(&summary), ["crossed-answers"]);
    assert_eq!([&summary["answers"]["leaked"], &summary["answers"]["wrong"]], [1, 0]);
}

#[test]
fn questions_have_the_loads_lengths_and_no_part_in_its_latencies() {
    let mock = Mock::new(|seen| {
        let is_under_load = code_word(seen).is_some() && seen.body["ignore_eos"] == true;
        say(&right(seen).repeat(if is_under_load { 2 } else { 1 }))
    });
    let flags = "--requests 30 --input-tokens 300 --output-tokens 40 --check-answers --extra-body '{\"ignore_eos\": true}'";
    let summary = Tool::new().run(&mock.url, flags).json();
    assert_eq!([&summary["requests"]["total"], &summary["latency_ms"]["e2e"]["count"]], [30, 30]);
    // Each of the load's replies has 25 events.
    assert_eq!(
        [&summary["tokens"]["output"], &summary["latency_ms"]["itl"]["count"]],
        [30 * 25, 30 * 24]
    );
    let checked = summary["answers"]["checked"].as_f64().unwrap();
    let sent = summary["throughput"]["requests_per_s"].as_f64().unwrap()
        * summary["duration_s"].as_f64().unwrap();
    assert!((9.0..=11.0).contains(&checked) && (sent - 30.0 - checked).abs() < 1e-6);
    for seen in mock.seen() {
        let words =
            seen.body["messages"][0]["content"].as_str().unwrap().split_whitespace().count();
        assert!((240..300).contains(&words) && seen.body["max_tokens"] == 40, "{words}");
        assert_eq!(seen.body.get("temperature"), code_word(&seen).map(|_| json!(0)).as_ref());
    }
}

#[test]
fn a_server_that_refuses_temperature_is_asked_without_it() {
    let mock = Mock::new(|seen| match seen.body.get("temperature") {
        Some(_) => {
            status(400, json!({"error": {"message": "Unsupported parameter: 'temperature'"}}))
        }
        None => say(&right(seen)),
    });
    let summary = Tool::new().run(&mock.url, "--requests 12 --check-answers").json();
    assert_eq!([&summary["answers"]["wrong"], &summary["answers"]["unanswered"]], [0, 0]);
}

#[test]
fn own_questions_are_graded_and_a_key_in_a_wrong_reply_is_hidden() {
    let mock = server(0, |seen, _| {
        if seen.body.to_string().contains("France") { "It is PARIS." } else { "42 sk-secret-1" }
            .into()
    });
    let tool = Tool::new();
    tool.write(
        "own.csv",
        "Question,Expected\r\nThe capital of France?,Paris\r\nTwo and two?,4\r\n",
    );
    let line =
        format!("run {} --requests 60 --questions own.csv --out out --format json", mock.url);
    let ran = tool.command(&line).env("TOKENTIME_API_KEY", "sk-secret-1").output().unwrap().into();
    assert_not_revealed("sk-secret-1", &tool, &ran, "a wrong reply");
    let under_load = |seen: &&Seen| {
        seen.body["ignore_eos"] == true && seen.body.to_string().contains("Two and two")
    };
    assert_eq!(ran.json()["answers"]["wrong"], mock.seen().iter().filter(under_load).count());
    assert_eq!(ran.json()["answers"]["examples"][0]["expected"], "4");

    tool.write("bad.jsonl", "{\"question\": \"a\", \"expected\": 1}\n{\"question\": \"b\"}\n");
    let refused = tool.run(&mock.url, "--questions bad.jsonl");
    assert!(refused.err.contains("line 2: it has no answer"), "{}", refused.err);
    assert!(
        tool.run(&mock.url, "--api embeddings --check-answers").err.contains("takes no questions")
    );
}

#[test]
fn ab_says_how_far_log_probabilities_moved() {
    let with = |logprob: f64| {
        Mock::new(move |seen| {
            let word = code_word(seen).unwrap_or("Hello".into());
            let logprobs = (seen.body["logprobs"] == true)
                .then(|| json!({"content": [{"token": word, "logprob": logprob}]}));
            status(
                200,
                json!({"choices": [{"message": {"content": word}, "logprobs": logprobs, "finish_reason": "stop"}]}),
            )
        })
    };
    let (a, b) = (with(-0.25), with(-0.75));
    let both = Tool::new()
        .call(&format!("ab {} {} --requests 8 --check-answers --format json", a.url, b.url))
        .json();
    let differences = ["new_against_base", "base_against_itself"]
        .map(|name| &both["logprobs"][name]["mean_difference"]);
    assert_eq!(differences, [0.5, 0.0]);
}

#[test]
fn questions_join_every_shape_of_load_and_leave_its_own_requests_whole() {
    let mock = server(0, |seen, _| right(seen));
    for (flags, own) in [
        ("--rate 400 --requests 30 --no-ignore-eos", 30),
        ("--turns 3 --requests 10 --concurrency 2", 30),
        ("--prefix-tokens 64 --prefix-pool 1 --requests 30 --api completions", 30),
        ("--dataset builtin --requests 30", 30),
        // A quarter of the batches' places go to questions.
        ("--batch 8 --requests 40", 30),
    ] {
        let summary = Tool::new().run(&mock.url, &format!("{flags} --check-answers")).json();
        assert_eq!([&summary["requests"]["ok"], &summary["answers"]["wrong"]], [own, 0], "{flags}");
        assert!(
            faults(&summary).is_empty() && summary["answers"]["checked"].as_u64() >= Some(3),
            "{flags}"
        );
    }
}

#[test]
fn a_model_may_end_a_few_chats_at_once_but_not_most() {
    for (every, found) in [(8, vec![]), (1, vec!["degenerate-output"])] {
        let server = Mock::new(move |seen| {
            let (text, tokens) =
                if seen.number % every == 0 { (String::new(), 1) } else { (right(seen), 24) };
            let choice = json!({"message": {"content": text}, "finish_reason": "stop"});
            let usage = json!({"prompt_tokens": 7, "completion_tokens": tokens});
            status(200, json!({"choices": [choice], "usage": usage}))
        });
        let line = format!("run {} --requests 32 --no-stream --no-ignore-eos", server.url);
        let tool = Tool::new();
        assert_eq!(faults(&tool.call(&format!("{line} --format json")).json()), found);
        assert!(tool.call(&line).out.contains("no content"));
    }
}
