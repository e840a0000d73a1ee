//! What is sent, and the only two reasons to send it again.

use serde_json::json;

use crate::mock::*;
use crate::tool::*;

#[test]
fn options_reach_the_server() {
    let mock = Mock::new(fine);
    let flags = r#"--requests 1 --warmup 0 --output-tokens 9 --temperature 0 --extra-body '{"min_p":0.5}' --header 'X-Team: a' --api-key k-123"#;
    Tool::new().run(&format!("{}/v1/", mock.url), flags);
    let Seen { head, mut body, .. } = mock.seen().remove(0);
    assert!(
        head.starts_with("POST /v1/chat/completions ")
            && head.contains("X-Team: a\r\n")
            && head.contains("Authorization: Bearer k-123\r\n")
    );
    body.as_object_mut().unwrap().remove("messages");
    let want = json!({"model": "m", "stream": true, "stream_options": {"include_usage": true}, "max_tokens": 9, "ignore_eos": true, "temperature": 0.0, "min_p": 0.5});
    assert_eq!(body, want);
}

fn strict(seen: &Seen) -> Answer {
    match seen.body.get("ignore_eos") {
        Some(_) => {
            status(422, json!({"detail": "Unexpected fields in the request: {'ignore_eos'}"}))
        }
        None => fine(seen),
    }
}

#[test]
fn a_refused_field_of_ours_is_dropped_once_and_reported() {
    let mock = Mock::new(strict);
    let got = Tool::new().run(&mock.url, "--requests 3").json();
    assert_eq!((mock.seen().len(), &got["requests"]["ok"]), (5, &json!(3)));
    assert_eq!(
        (&got["conduct"]["dropped_fields"], &got["conduct"]["resends"]["refused_field"]),
        (&json!(["ignore_eos"]), &json!(1))
    );
}

#[test]
fn a_refused_field_of_the_users_is_a_failure() {
    let mock = Mock::new(strict);
    let ran =
        Tool::new().run(&mock.url, r#"--requests 2 --warmup 0 --extra-body '{"ignore_eos":true}'"#);
    assert_eq!((ran.code, mock.seen().len()), (Some(1), 2));
}

#[test]
fn a_kept_socket_that_turns_out_closed_costs_one_counted_resend() {
    let mock =
        Mock::new(|seen| if seen.number == 1 { Answer::Close(String::new()) } else { fine(seen) });
    let got = Tool::new().run(&mock.url, "--requests 3 --warmup 0").json();
    assert_eq!(
        (&got["requests"]["ok"], &got["conduct"]["resends"]["closed_socket"]),
        (&json!(3), &json!(1))
    );
}

#[test]
fn a_server_that_closes_after_each_stream_fails_nothing() {
    let mock = Mock::new(|_| Answer::Close(stream(3)));
    let got = Tool::new().run(&mock.url, "--requests 20").json();
    assert_eq!((&got["requests"]["ok"], mock.seen().len()), (&json!(20), 21));
}

#[test]
fn a_stream_left_open_after_done_is_a_success() {
    let mock = Mock::new(|_| Answer::Hang(stream(3).trim_end_matches("0\r\n\r\n").into()));
    assert_eq!(Tool::new().run(&mock.url, "--requests 2 --warmup 0").json()["requests"]["ok"], 2);
}

#[test]
fn megabytes_pass_in_both_directions() {
    let mock = Mock::new(|_| Answer::Keep(stream(50_000)));
    let got = Tool::new().run(&mock.url, "--requests 1 --warmup 0 --input-tokens 1000000").json();
    assert_eq!(got["latency_ms"]["itl"]["count"], 49_999);
    assert!(mock.seen()[0].body["messages"][0]["content"].as_str().unwrap().len() > 4_000_000);
}
