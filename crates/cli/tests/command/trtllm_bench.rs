//! `bench throughput` and `bench latency --dataset`, as trtllm-bench's users type them.

use serde_json::{Value, json};

use crate::mock::{Mock, fine};
use crate::tool::{Ran, Tool, files_under};

struct Bench {
    tool: Tool,
    mock: Mock,
}

impl Bench {
    /// With three requests in `d.txt`.
    fn new() -> Self {
        let tool = Tool::new();
        let line = |id: u32| json!({"task_id": id, "input_ids": [id, 8], "output_tokens": 3});
        tool.write("d.txt", &[1, 2, 3].map(|id| format!("{}\n", line(id))).concat());
        Self { tool, mock: Mock::new(fine) }
    }

    fn call(&self, line: &str) -> Ran {
        self.tool.call(&format!("bench {line} --url {}", self.mock.url))
    }

    #[track_caller]
    fn succeed(&self, line: &str) -> Ran {
        let ran = self.call(line);
        assert_eq!(ran.code, Some(0), "{line}: {}", ran.err);
        ran
    }

    #[track_caller]
    fn assert_refused(&self, line: &str, words: &str) {
        let ran = self.call(line);
        assert!(ran.code == Some(2) && ran.err.contains(words), "{line}: {}", ran.err);
        assert!(self.mock.seen().is_empty(), "{line}");
    }

    fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.tool.read(name)).unwrap()
    }

    fn summary(&self, folder: &str) -> Value {
        self.tool.call(&format!("report {folder} --format json")).json()
    }
}

#[test]
fn latency_with_a_dataset_streams_one_request_at_a_time() {
    let bench = Bench::new();
    let ran = bench.succeed("-m m --model_path /ckpt latency --dataset d.txt --backend pytorch --report_json r.json --request_json q.json");
    assert!(ran.out.contains("= PYTORCH BACKEND") && ran.out.contains("[TTFT] P99"), "{}", ran.out);
    let seen = bench.mock.seen();
    assert!(seen.iter().all(|seen| seen.body["stream"] == true && seen.body["ignore_eos"] == true));
    // Two requests warm up.
    let prompts = Vec::from_iter(seen[2..].iter().map(|seen| &seen.body["prompt"][0]));
    assert_eq!(prompts, [1, 2, 3]);
    let requests = bench.json("q.json");
    for pair in requests.as_array().unwrap().windows(2) {
        assert!(pair[0]["end_timestamp"].as_u64() <= pair[1]["start_timestamp"].as_u64());
    }
    let engine = &bench.json("r.json")["engine"];
    assert_eq!([&engine["model_path"], &engine["backend"]], ["/ckpt", "Pytorch"]);
}

#[test]
fn latency_says_that_it_cannot_limit_the_servers_batch() {
    let says_so = |flags: &str| {
        let ran = Bench::new().succeed(&format!("latency --dataset d.txt {flags}"));
        ran.err.contains("batches of 1")
    };
    assert!(says_so("--concurrency 2") && !says_so(""));
}

#[test]
fn the_flags_of_the_two_latency_commands_do_not_mix() {
    let bench = Bench::new();
    for flag in ["--batch-size 2", "--seed 1", "--output-json l.json"] {
        bench.assert_refused(&format!("latency --dataset d.txt {flag}"), "cannot be used with");
    }
    for flag in ["--tp 2", "--concurrency 1", "--warmup 2", "--beam_width 1"] {
        bench.assert_refused(&format!("latency {flag}"), "--dataset <FILE>");
    }
    for line in ["--revision a latency", "-w w serve", "--model_path p serve"] {
        bench.assert_refused(line, "`bench latency --dataset` alone");
    }
}

#[test]
fn engine_flags_are_stored_and_said_to_configure_nothing() {
    let bench = Bench::new();
    let flags = "--tp 2 --cluster_size 4 --max_input_len 9 --target_input_len 5 --target_output_len 6 \
        --enable_chunked_context --disable_chunked_context --extra_llm_api_options c.yml --medusa_choices t.yml \
        --custom_module_dirs a --custom_module_dirs b --custom_tokenizer k --no_skip_tokenizer_init";
    let ran = bench.succeed(&format!("--revision v2 --no-telemetry throughput --dataset d.txt --out run --report_json r.json {flags}"));
    let labels = json!({
        "model_revision": "v2", "cluster_size": "4", "max_input_len": "9", "target_input_len": "5", "target_output_len": "6",
        "chunked_context": "false", "config": "c.yml", "medusa_choices": "t.yml", "custom_module_dirs": "a:b",
        "custom_tokenizer": "k", "skip_tokenizer_init": "false",
    });
    assert_eq!(bench.summary("run")["run"]["labels"], labels);
    let note = ran.err.lines().find(|line| line.contains("does not configure")).unwrap();
    assert!(labels.as_object().unwrap().keys().all(|name| note.contains(name)), "{note}");
    assert!(note.contains("tp_size=2") && ran.err.contains("c.yml is not read"), "{}", ran.err);
    assert_eq!(bench.json("r.json")["engine"]["revision"], "v2");
}

#[test]
fn the_run_is_stored_under_the_workspace() {
    let bench = Bench::new();
    bench.assert_refused("-w w throughput --dataset d.txt --out run", "give one");
    let ran = bench.succeed("-w w --log_level debug throughput --dataset d.txt");
    assert!(files_under(&bench.tool.path("w")).iter().any(|file| file.ends_with("manifest.json")));
    assert!(ran.err.contains("--log_level adds nothing"), "{}", ran.err);
}

#[test]
fn duration_stops_the_sending_and_cuts_off_no_request() {
    let tool = Tool::new();
    // Each takes at least 1.1 s, so the second is never due.
    let simulator = tool.simulator("--ttft 1100ms --itl 1ms");
    tool.write("d.txt", &"{\"input_ids\": [1], \"output_tokens\": 2}\n".repeat(3));
    let flags = "--dataset d.txt --warmup 0 --duration 1";
    let ran = tool.call(&format!("bench latency --url {} {flags}", simulator.url));
    assert!(ran.out.contains("Number of requests:             1\n"), "{}{}", ran.out, ran.err);
}

#[test]
fn sampling_is_greedy_unless_the_options_say_otherwise() {
    let cases = [
        ("", json!({"temperature": 0.0, "ignore_eos": true})),
        (
            "---\n# Mine\ntop_p: .9  # most\nseed: null\n",
            json!({"top_p": 0.9, "temperature": null, "seed": null}),
        ),
        ("\u{feff}temperature: 0.7\r\n'top_k': 5\r\n", json!({"temperature": 0.7, "top_k": 5})),
        (
            "ignore_eos: False\nstop_token_ids:\n  - 2\n  - 7",
            json!({"temperature": 0.0, "ignore_eos": false, "stop_token_ids": [2, 7]}),
        ),
    ];
    for (options, fields) in cases {
        let bench = Bench::new();
        bench.tool.write("s.yml", options);
        bench.succeed("latency --dataset d.txt --sampler_options s.yml");
        let body = &bench.mock.seen().pop().unwrap().body;
        for (name, value) in fields.as_object().unwrap() {
            assert_eq!(&body[name], value, "{name} for {options:?}");
        }
    }
}

#[test]
fn what_cannot_be_done_is_refused_with_the_reason() {
    let bench = Bench::new();
    bench.tool.write("beams.yml", "top_k: 1\nuse_beam_search: true");
    bench.tool.write("list.yml", "- 2");
    bench.tool.write("fine.yml", "top_k: 1");
    let cases = [
        ("--eos_id 2", "`ignore_eos: false`"),
        ("--beam_width 2", "several beams"),
        ("--iteration_log i.log", "only the engine can write"),
        ("--modality image", "tokentime run --images"),
        ("--image_data_format pil", "--image_data_format is not supported"),
        ("--data_device cpu", "--data_device is not supported"),
        ("--sampler_options beams.yml", "`use_beam_search` is not supported"),
        ("--sampler_options list.yml", "line 1: it is not a YAML mapping"),
        ("--sampler_options absent.yml", "--sampler_options absent.yml: "),
        ("--sampler_options fine.yml --report_json fine.yml", "a file that was read"),
    ];
    for command in ["throughput", "latency"] {
        for (flags, reason) in cases {
            bench.assert_refused(&format!("{command} --dataset d.txt {flags}"), reason);
        }
    }
}
