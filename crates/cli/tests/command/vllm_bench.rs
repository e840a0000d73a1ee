//! What `bench serve` sends for each of vLLM's datasets and backends. The expected bodies are those
//! of vLLM 0.35's client.

use std::collections::BTreeSet;
use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use crate::media::{PNG, PNG_URL, any_api};
use crate::mock::{Mock, Seen, status};
use crate::tool::{Ran, Tool};

const TEMPLATE: &str = "<u>{{ messages[0].content }}</u>{{ '<think>' if thinking }}";

/// In a folder where `model` is a model with a chat template.
fn tool() -> Tool {
    let tool = Tool::new();
    fs::create_dir(tool.path("model")).unwrap();
    tool.write("model/tokenizer_config.json", &json!({"chat_template": TEMPLATE}).to_string());
    tool
}

fn try_serve(tool: &Tool, mock: &Mock, flags: &str) -> Ran {
    let line = format!("bench serve --base-url {} --model model {flags}", mock.url);
    tool.command(&line).env("HF_HUB_OFFLINE", "1").output().unwrap().into()
}

#[track_caller]
fn serve(tool: &Tool, flags: &str) -> Vec<Seen> {
    let mock = Mock::with_routes(any_api);
    let ran = try_serve(tool, &mock, &format!("--max-concurrency 1 {flags}"));
    assert_eq!(ran.code, Some(0), "{flags}: {}", ran.err);
    mock.seen()
}

fn all(seen: &[Seen], pointer: &str) -> Value {
    seen.iter().map(|seen| seen.body.pointer(pointer).cloned().unwrap_or_default()).collect()
}

fn write_lines(tool: &Tool, name: &str, rows: &[Value]) {
    fs::create_dir_all(tool.path(name).parent().unwrap()).unwrap();
    tool.write(name, &String::from_iter(rows.iter().map(|row| format!("{row}\n"))));
}

/// Without a tokenizer, each word and each full stop is a token.
fn tokens(text: &Value) -> usize {
    let text = text.as_str().unwrap();
    text.split_whitespace().count() + text.matches('.').count()
}

#[test]
fn flags_may_be_cut_short_and_the_last_of_two_wins() {
    let seen = serve(
        &tool(),
        "--num-prompt 9 --num_prompts 2 --random-input 12 --random-output 5 --model a --model b",
    );
    assert_eq!(
        [all(&seen, "/max_tokens"), all(&seen, "/model")],
        [json!([5, 5]), json!(["b", "b"])]
    );
    assert_eq!(tokens(&seen[0].body["prompt"]), 12);
}

#[test]
fn each_backend_sends_the_fields_of_vllms_client() {
    let tool = tool();
    write_lines(&tool, "d.jsonl", &[json!({"prompt": "Hi", "output_tokens": 7, "temperature": 2})]);
    let usage = json!({"include_usage": true});
    let hi = json!([{"role": "user", "content": "Hi"}]);
    for (flags, path, want) in [
        (
            "--custom-output-len -1 --logprobs 2 --chat-template-kwargs '{\"thinking\": true}'",
            "/v1/completions",
            json!({"prompt": "<u>Hi</u><think>", "repetition_penalty": 1.0, "max_tokens": 7, "logprobs": 2, "stream": true, "stream_options": usage}),
        ),
        (
            "--skip-chat-template --repetition-penalty 1.2 --ignore-eos",
            "/v1/completions",
            json!({"prompt": "Hi", "repetition_penalty": 1.2, "max_tokens": 256, "ignore_eos": true, "stream": true, "stream_options": usage}),
        ),
        (
            "--backend openai-chat --endpoint /v1/chat/completions --logprobs 2 --top-k 3",
            "/v1/chat/completions",
            json!({"messages": hi, "max_completion_tokens": 256, "top_k": 3, "stream": true, "stream_options": usage}),
        ),
        (
            "--backend openai-responses --endpoint /v1/responses --output-len 20",
            "/v1/responses",
            json!({"input": hi, "max_output_tokens": 20, "store": false, "stream": true}),
        ),
        (
            "--backend openai-embeddings --endpoint /v1/embeddings --temperature 1",
            "/v1/embeddings",
            json!({"input": "<u>Hi</u>", "truncate_prompt_tokens": -1}),
        ),
    ] {
        let seen = serve(
            &tool,
            &format!("--dataset-name custom --dataset-path d.jsonl --num-prompts -1 {flags}"),
        );
        let [Seen { head, body, .. }] = &seen[..] else {
            panic!("{flags}: {} requests", seen.len())
        };
        assert!(head.starts_with(&format!("POST {path} ")), "{flags}: {head}");
        let mut want = want;
        want["model"] = "model".into();
        assert_eq!(body, &want, "{flags}");
    }
}

#[test]
fn without_a_template_the_prompts_go_as_they_are_and_a_note_says_so() {
    let (tool, mock) = (Tool::new(), Mock::with_routes(any_api));
    write_lines(&tool, "d.jsonl", &[json!({"prompt": "Hi"})]);
    let ran =
        try_serve(&tool, &mock, "--dataset-name custom --dataset-path d.jsonl --no-oversample");
    assert!(ran.err.contains("No chat template was found"), "{}", ran.err);
    assert_eq!(all(&mock.seen(), "/prompt"), json!(["Hi"]));
}

#[test]
fn files_of_questions_give_their_first_turns() {
    let tool = tool();
    let asked = |category, text| json!({"category": category, "turns": [text, "And then?"], "messages": [{"role": "user", "content": text}]});
    write_lines(
        &tool,
        "q/qualitative.jsonl",
        &[asked("math", "Add"), asked("writing", "Write"), asked("math", "Sum")],
    );
    let code = json!({"input": "x = 1", "instruction": "Rename x.", "output": "y = 1"});
    write_lines(&tool, "coder/train.json", &[code]);
    write_lines(&tool, "coder/valid.json", &[json!({"input": "", "instruction": "Other."})]);
    let edit = |distance| json!({"code": format!("c{distance}"), "change_request": "r", "norm_distance": distance});
    write_lines(&tool, "edits/train.jsonl", &[edit(0.1), edit(0.5)]);
    for (flags, starts, length) in [
        (
            "spec_bench --dataset-path q/qualitative.jsonl --spec-bench-category math",
            &["<u>Add</u>", "<u>Sum</u>"][..],
            256,
        ),
        ("speed_bench --dataset-path q --speed-bench-category writing", &["<u>Write</u>"], 4096),
        (
            "hf --dataset-path coder --hf-name likaixin/InstructCoder",
            &["<u>x = 1\n\nRename x. "],
            200,
        ),
        (
            "hf --dataset-path coder --hf-name likaixin/InstructCoder --hf-split validation --hf-output-len 9",
            &["<u>\n\nOther. "],
            9,
        ),
        (
            "hf --dataset-path edits --hf-name vdaita/edit_5k_char --blazedit-min-distance 0.2",
            &["```python\nc0.5\n```"],
            4000,
        ),
    ] {
        let seen =
            serve(&tool, &format!("--disable-shuffle --num-prompts -1 --dataset-name {flags}"));
        assert_eq!(seen.len(), starts.len(), "{flags}");
        for (seen, start) in seen.iter().zip(starts) {
            assert!(
                seen.body["prompt"].as_str().unwrap().contains(start),
                "{flags}: {}",
                seen.body
            );
            assert_eq!(seen.body["max_tokens"], length, "{flags}");
        }
    }
}

#[test]
fn vision_arena_sends_the_first_question_and_then_the_first_image() {
    let tool = tool();
    let image = json!({"bytes": PNG_URL.split_once(',').unwrap().1, "path": "a.png"});
    let row = json!({"conversation": [[{"role": "user", "content": "What?"}], [{"content": "A cat"}]], "images": [image, image]});
    write_lines(&tool, "arena/data/train-00000-of-00001.jsonl", &[row]);
    let flags = "--dataset-name hf --dataset-path arena --hf-name lmarena-ai/VisionArena-Chat --num-prompts 1";
    let image = json!({"type": "image_url", "image_url": {"url": PNG_URL}});
    let chat =
        serve(&tool, &format!("{flags} --backend openai-chat --endpoint /v1/chat/completions"));
    assert_eq!(
        chat[0].body["messages"][0]["content"],
        json!([{"type": "text", "text": "What?"}, image])
    );
    assert_eq!(chat[0].body["max_completion_tokens"], 128);
    let clip = serve(
        &tool,
        &format!("{flags} --backend openai-embeddings-clip --endpoint /v1/embeddings"),
    );
    assert_eq!(clip[0].body["messages"][0]["content"], json!([image]));

    fs::write(tool.path("cat.png"), PNG).unwrap();
    write_lines(&tool, "d.jsonl", &[json!({"prompt": "What?", "image_files": ["cat.png"]})]);
    let custom = serve(
        &tool,
        "--dataset-name custom_image --dataset-path d.jsonl --num-prompts 1 --backend openai-chat",
    );
    assert_eq!(custom[0].body["messages"], chat[0].body["messages"]);
}

#[test]
fn random_mm_varies_the_number_of_images_within_its_limit() {
    let flags = r#"--dataset-name random-mm --backend openai-chat --num-prompts 40 --random-input-len 9 --random-mm-base-items-per-request 2
        --random-mm-num-mm-items-range-ratio 1 --random-mm-limit-mm-per-prompt '{"image": 3}' --random-mm-bucket-config '{(8, 16, 1): 1}'"#;
    let parts = all(&serve(&tool(), flags), "/messages/0/content");
    let counts = parts.as_array().unwrap().iter().map(|parts| parts.as_array().unwrap().len() - 1);
    assert_eq!(BTreeSet::from_iter(counts), [0, 1, 2, 3].into());
}

#[test]
fn prefix_repetition_shares_its_prefixes() {
    let flags = "--dataset-name prefix_repetition --num-prompts 14 --prefix-repetition-num-prefixes 3 --prefix-repetition-prefix-len 30 --prefix-repetition-suffix-len 10";
    let seen = serve(&tool(), flags);
    let starts = seen.iter().map(|seen| &seen.body["prompt"].as_str().unwrap()[..60]);
    assert_eq!((seen.len(), BTreeSet::from_iter(starts).len()), (12, 3));
    assert!(
        seen.iter()
            .all(|seen| tokens(&seen.body["prompt"]) == 40 && seen.body["ignore_eos"].is_null())
    );
}

#[test]
fn burstgpt_draws_the_lengths_of_answered_gpt_4_requests() {
    let tool = tool();
    let rows = "5,ChatGPT,11,2,13,API log\n9,GPT-4,12,3,15,API log\n20,GPT-4,13,0,13,API log\n31,GPT-4,14,5,19,API log\n";
    tool.write(
        "b.csv",
        &format!("Timestamp,Model,Request tokens,Response tokens,Total tokens,Log Type\n{rows}"),
    );
    let seen = serve(&tool, "--dataset-name burstgpt --dataset-path b.csv --num-prompts 20");
    let pairs = seen
        .iter()
        .map(|seen| (tokens(&seen.body["prompt"]), seen.body["max_tokens"].as_u64().unwrap()));
    assert_eq!((seen.len(), BTreeSet::from_iter(pairs)), (20, [(12, 3), (14, 5)].into()));
}

#[test]
fn sonnet_prompts_are_the_files_lines_after_a_shared_start() {
    let tool = tool();
    // Each line is estimated at four tokens.
    tool.write(
        "poem.txt",
        &String::from_iter((10..90).map(|number| format!("line number {number}\n"))),
    );
    let seen = serve(
        &tool,
        "--dataset-name sonnet --dataset-path poem.txt --num-prompts 2 --sonnet-input-len 200 --sonnet-prefix-len 53",
    );
    let lines = |at: usize| Vec::from_iter(seen[at].body["prompt"].as_str().unwrap().lines());
    // The first request is the warm-up. The instruction has 13 tokens.
    assert_eq!((seen.len(), &lines(1)[..11]), (3, &lines(2)[..11]));
    assert_ne!(lines(1)[11..], lines(2)[11..]);
    assert!(
        lines(1)[0].starts_with("<u>")
            && lines(1)[1..40].iter().all(|line| line.starts_with("line number "))
    );
}

#[test]
fn rerank_splits_the_input_length_between_query_and_document() {
    let tool = tool();
    let flags = "--backend vllm-rerank --endpoint /v1/rerank --dataset-name random-rerank --random-input-len 40 --num-prompts 6 --random-batch-size 3";
    let seen = serve(&tool, &format!("{flags} --save-result --result-filename r.json"));
    let documents =
        Vec::from_iter(seen[1].body["documents"].as_array().unwrap().iter().map(tokens));
    assert_eq!((seen.len(), tokens(&seen[1].body["query"]), documents), (2, 19, vec![20; 3]));
    let result = &tool.lines("r.json")[0];
    assert_eq!([&result["total_input_sequences"], &result["total_input_tokens"]], [6, 2 * 11]);
    assert!(result["mean_e2el_ms"].is_number() && result.get("mean_ttft_ms").is_none());
}

#[test]
fn adapters_take_turns_or_are_drawn() {
    let tool = tool();
    let models = |more: &str| {
        all(
            &serve(&tool, &format!("--input-len 4 --num-prompts 16 --lora-modules a b {more}")),
            "/model",
        )
    };
    let in_turn = Value::from_iter(["a", "b"].repeat(8));
    assert_eq!(models("--lora-assignment round-robin"), in_turn);
    let drawn = models("");
    assert_ne!(drawn, in_turn);
    assert_eq!(
        BTreeSet::from_iter(drawn.as_array().unwrap().iter().map(Value::as_str)),
        [Some("a"), Some("b")].into()
    );
}

#[test]
fn a_ramp_raises_the_rate_with_each_request() {
    let tool = tool();
    let flags = "--ramp-up-strategy exponential --ramp-up-start-rps 100 --ramp-up-end-rps 400 --burstiness inf";
    serve(
        &tool,
        &format!(
            "{flags} --num-prompts 3 --input-len 4 --out r --save-result --result-filename r.json"
        ),
    );
    let due = Vec::from_iter(
        tool.lines("r/requests.jsonl").iter().map(|line| line["due_ns"].as_u64().unwrap()),
    );
    assert_eq!([due[1] - due[0], due[2] - due[1]], [5_000_000, 2_500_000]);
    let result = &tool.lines("r.json")[0];
    assert_eq!([&result["request_rate"], &result["ramp_up_strategy"]], ["inf", "exponential"]);
}

#[test]
fn the_profiler_runs_between_the_warm_up_and_the_end() {
    let seen = serve(
        &tool(),
        "--profile --num-warmups 1 --num-prompts 1 --input-len 4 --request-id-prefix job-",
    );
    let paths = Vec::from_iter(seen.iter().map(|seen| seen.head.split(' ').nth(1).unwrap()));
    assert_eq!(paths, ["/v1/completions", "/start_profile", "/v1/completions", "/stop_profile"]);
    assert!(
        seen[0].head.contains("X-Request-Id: job-warmup-0\r\n")
            && seen[2].head.contains("X-Request-Id: job-0\r\n")
    );
}

#[test]
fn the_ready_check_waits_for_a_server_that_is_loading() {
    let asked = AtomicUsize::new(0);
    let mock = Mock::with_routes(move |seen| match asked.fetch_add(1, Ordering::SeqCst) {
        0..3 => status(503, json!({"error": {"message": "Loading model"}})),
        _ => any_api(seen),
    });
    let ran =
        try_serve(&tool(), &mock, "--ready-check-timeout-sec 60 --num-prompts 2 --input-len 4");
    assert!(ran.code == Some(0) && ran.err.contains("Waiting up to 60s for"), "{}", ran.err);
    assert_eq!(mock.seen().len(), 3);
}

#[test]
fn what_is_not_supported_is_refused_with_a_way_on() {
    let (tool, mock) = (tool(), Mock::with_routes(|_| status(404, json!({}))));
    for (flags, want) in [
        ("--probe-request-rate 5", "tokentime run URL --input-tokens 1"),
        ("--backend vllm-pooling", "--api"),
        (
            "--backend openai-audio --endpoint /v1/audio/translations",
            "must end in /audio/transcriptions",
        ),
        ("--dataset-name hf --dataset-path some/other", "tokentime run --dataset hf:"),
        ("--dataset-name random-mm", "takes no images"),
        ("--ramp-up-strategy linear --ramp-up-start-rps 0 --ramp-up-end-rps 4", "must be above 0"),
        ("--num-prompts -1", "1 or more"),
        ("--random 5", "spell it out"),
    ] {
        let ran = try_serve(&tool, &mock, flags);
        assert!(ran.code == Some(2) && ran.err.contains(want), "{flags}: {}", ran.err);
    }
    assert!(mock.seen().is_empty());
}
