//! Predictions from a model whose answers arithmetic gives. A step takes 10 ms, 1 ms for each request
//! that decodes, and 0.1 ms for each token of a prompt.

use serde_json::{Value, json};

use crate::tool::*;

/// Alone, such a request has its first token after 20 ms, and ends after 130.
pub(crate) const SHORT: &str = "--input-tokens 100 --output-tokens 11";

pub(crate) fn with_model() -> Tool {
    let tool = Tool::new();
    copy_folder(&fixture("runs/format-1-model"), &tool.path("model"));
    tool
}

pub(crate) fn predict(tool: &Tool, flags: &str) -> Value {
    tool.call(&format!("predict model --format json {flags}")).json()
}

#[track_caller]
pub(crate) fn assert_near(got: &Value, want: f64, share: f64) {
    assert!((got.as_f64().unwrap() / want - 1.0).abs() <= share, "{got} for {want}");
}

fn width(summary: &Value, figure: &str) -> f64 {
    let range = &summary["prediction"]["ranges"][figure];
    range[1].as_f64().unwrap() / range[0].as_f64().unwrap()
}

#[test]
fn one_user_gets_the_costs_of_the_model() {
    let got = predict(&with_model(), SHORT);
    assert_near(&got["latency_ms"]["ttft"]["mean"], 20.0, 1e-9);
    assert_near(&got["latency_ms"]["tpot"]["mean"], 11.0, 1e-9);
    assert_near(&got["throughput"]["output_tokens_per_s"], 11.0 / 0.13, 0.002);
    assert_eq!([&got["simulated"], &got["prediction"]["outside"]], [&json!(true), &json!([])]);
}

/// By Pollaczek and Khinchine, a service of 130 ms at load ρ has a mean wait of 65 ρ / (1 − ρ) ms.
#[test]
fn one_slot_queues_as_theory_says_and_the_range_widens_near_saturation() {
    let tool = with_model();
    let [light, heavy] = [0.3, 0.8].map(|load| {
        predict(&tool, &format!("{SHORT} --rate {} --set max_num_seqs=1 --seed 1", load / 0.13))
    });
    assert_near(&light["latency_ms"]["ttft"]["mean"], 20.0 + 65.0 * 0.3 / 0.7, 0.06);
    assert_near(&heavy["latency_ms"]["ttft"]["mean"], 20.0 + 65.0 * 4.0, 0.15);
    assert!(width(&heavy, "ttft") > 1.15 * width(&light, "ttft"));
    assert!(heavy["findings"][0]["message"].as_str().unwrap().starts_with("Predicted: "));
}

#[test]
fn an_overloaded_servers_throughput_is_as_sure_as_its_speed() {
    let got =
        predict(&with_model(), &format!("{SHORT} --rate 9 --set max_num_seqs=1 --slo ttft=50ms"));
    assert_near(&got["throughput"]["output_tokens_per_s"], 11.0 / 0.13, 0.01);
    assert!(width(&got, "output_tokens_per_s") < 1.3);
    assert!(got["prediction"]["ranges"]["attainment"][1].as_f64() < Some(0.05));
}

#[test]
fn a_search_finds_the_limit_and_the_replicas() {
    let tool = with_model();
    // With prompts of one token, TPOT is 10 ms and 1 ms for each user.
    let got = predict(
        &tool,
        "--input-tokens 1 --output-tokens 200 --search concurrency --slo tpot=30.5ms",
    );
    assert_eq!(
        [&got["best_range"], &got["binding_slo"]],
        [&json!([20, 21]), &json!("tpot=30.5ms")]
    );
    let range = &got["prediction"]["ranges"]["best"];
    assert!(range[0].as_f64() < Some(20.0) && range[1].as_f64() > Some(21.0), "{range}");

    // One slot finishes 7.69 requests per second.
    let one_slot = format!("{SHORT} --set max_num_seqs=1 --slo ttft=1s");
    let by_trace: String = (0..600)
        .map(|number| {
            format!("{{\"timestamp\":{},\"input_length\":100,\"output_length\":11}}\n", number * 20)
        })
        .collect();
    tool.write("trace.jsonl", &by_trace);
    for flags in [
        format!("{one_slot} --rate 50 --arrival constant --search replicas"),
        format!("{one_slot} --rate 4096 --arrival constant --search rate --target-rate 50"),
        "--set max_num_seqs=1 --slo ttft=1s --trace trace.jsonl --trace-time-unit ms --search replicas".into(),
    ] {
        assert_eq!(predict(&tool, &flags)["replicas"], 7, "{flags}");
    }
}

#[test]
fn the_best_setting_is_given_as_the_servers_flags() {
    let tool = with_model();
    let flags = "--input-tokens 1 --output-tokens 50 --concurrency 32 --set max_num_seqs=4,16,32 --slo tpot=30ms";
    let got = predict(&tool, &format!("{flags} --out stored"));
    let passes =
        Vec::from_iter(got["points"].as_array().unwrap().iter().map(|point| &point["passes"]));
    assert_eq!(passes, [true, true, false]);
    assert_eq!(
        [&got["best"], &got["best_flags"]],
        [&json!({"max_num_seqs": 16}), &json!("--max-num-seqs 16")]
    );
    assert_eq!(tool.call("report stored --format json").json(), got);
    assert_eq!(
        tool.call("report stored --slo tpot=15ms --format json").json()["best_flags"],
        "--max-num-seqs 4"
    );
}

#[test]
fn a_conversation_reads_only_what_is_new() {
    let tool = with_model();
    // The second turn has 96 + 16 tokens in the cache, and 96 new ones.
    let rows = tool.call("predict model --input-tokens 96 --output-tokens 16 --turns 2 --think-time 1s --requests 1 --format jsonl").out;
    let rows = Vec::from_iter(rows.lines().map(|line| line.parse::<Value>().unwrap()));
    assert_eq!(
        [&rows[1]["input_tokens"], &rows[1]["cached_tokens"], &rows[1]["predicted"]],
        [&json!(208), &json!(112), &json!(true)]
    );
    assert_near(&rows[1]["ttft_ms"], 19.6, 1e-9);
    assert_near(&rows[1]["sent_ms"], 19.6 + 15.0 * 11.0 + 1000.0, 1e-9);
}

#[test]
fn a_question_beyond_the_measurements_names_the_run_that_settles_it() {
    let tool = with_model();
    for (flags, code, advice) in [
        ("--input-tokens 9000", "longer-context", "--input-tokens 9000"),
        (
            "--input-tokens 2000 --concurrency 40 --output-tokens 100",
            "cache-not-reached",
            "--concurrency 40",
        ),
        ("--concurrency 100 --set max_num_seqs=128", "larger-batch", "profile the server"),
    ] {
        let got = predict(&tool, &format!("{flags} --requests 100"));
        let outside = &got["prediction"]["outside"][0];
        assert!(
            outside["code"] == code && outside["message"].as_str().unwrap().contains(advice),
            "{outside}"
        );
        assert!(width(&got, "tpot") > 1.15);
    }
}

#[test]
fn every_report_says_that_it_is_predicted() {
    let tool = with_model();
    for name in ["a", "b", "c"] {
        predict(&tool, &format!("{SHORT} --requests 20 --out runs/{name}"));
    }
    predict(&tool, &format!("{SHORT} --requests 20 --concurrency 1,2 --out series"));
    for command in [
        "report runs/a",
        "report runs",
        "report series",
        "compare runs/a runs/b",
        "compare runs/a runs/b runs/c",
    ] {
        for format in ["text", "markdown", "html"] {
            let page = tool.call(&format!("{command} --format {format}")).out;
            assert!(
                page.contains("PREDICTED") && !page.contains("SIMULATED"),
                "{command} as {format}"
            );
        }
    }
    assert!(tool.call("report runs/a --format perfetto").out.contains("(predicted)"));
    assert!(
        tool.call("report runs/a --format vllm")
            .err
            .contains("cannot say that its figures are predicted")
    );
    assert!(tool.call("predict runs/a").err.contains("it is itself a prediction"));
}

/// Stores a prediction as if it had been measured.
pub(crate) fn store_as_measured(tool: &Tool, name: &str, flags: &str) {
    predict(tool, &format!("{flags} --seed 1 --out {name}"));
    let file = format!("{name}/manifest.json");
    let mut manifest: Value = tool.read(&file).parse().unwrap();
    manifest["prediction"].take();
    tool.write(&file, &manifest.to_string());
}

#[test]
fn a_model_is_fitted_to_ordinary_runs() {
    let tool = with_model();
    store_as_measured(&tool, "runs/a", "--input-tokens 50-1000 --output-tokens 20 --requests 20");
    store_as_measured(
        &tool,
        "runs/b",
        "--input-tokens 50-300 --output-tokens 20-100 --concurrency 16 --requests 48",
    );
    let got = tool.call("predict runs --input-tokens 600 --output-tokens 100 --batch 1 --requests 3 --format json").json();
    assert_near(&got["latency_ms"]["ttft"]["mean"], 70.0, 0.03);
    assert_near(&got["latency_ms"]["tpot"]["mean"], 11.0, 0.02);
}

#[test]
fn runs_that_no_one_server_could_give_predict_nothing() {
    let tool = with_model();
    let flags = "--input-tokens 50-300 --output-tokens 20 --requests 20";
    store_as_measured(&tool, "runs/a", flags);
    tool.write(
        "model/model.json",
        &tool.read("model/model.json").replace("[[0, 10], [1, 11]]", "[[0, 30], [1, 33]]"),
    );
    store_as_measured(&tool, "runs/b", flags);
    let ran = tool.call("predict runs");
    assert!(
        ran.code == Some(2)
            && ran.out.is_empty()
            && ran.err.contains("cannot reproduce its own sources"),
        "{}",
        ran.err
    );
}

#[test]
fn bad_questions_and_bad_models_name_the_cause() {
    let tool = with_model();
    let model = tool.read("model/model.json");
    tool.write("negative.json", &model.replace("\"overhead_ms\": 0", "\"overhead_ms\": -1"));
    tool.write("later.json", &model.replace("\"format\": 1", "\"format\": 3"));
    for (line, want) in [
        ("", "name what to predict from"),
        ("model --set slots=4", "the names are max_num_seqs"),
        ("model --set replicas=0", "from 1 to 1024"),
        ("model --set replicas=1 --set replicas=2", "names one setting twice"),
        ("model --set replicas=1,2 --verify http://127.0.0.1:1", "cannot try several"),
        ("model --search replicas --rate 5", "needs an objective"),
        ("model --rate 5 --target-rate 9 --slo ttft=1s", "--search replicas"),
        (
            "model --requests 99999999 --output-tokens 1000000 --rate 1000000",
            "over a prediction's limit",
        ),
        ("negative.json", "one of its costs is negative"),
        ("later.json", "a later tokentime"),
    ] {
        let ran = tool.call(&format!("predict {line}"));
        assert!(ran.code == Some(2) && ran.err.contains(want), "{line}: {}", ran.err);
    }
}

#[test]
fn verifying_measures_the_same_requests_and_stores_no_key() {
    let tool = with_model();
    let server = tool.simulator("--like model");
    let url = server.url.replace("://", "://user:pass-0123456789@");
    let ran = tool.call(&format!("predict model --input-tokens 50-150 --output-tokens 5-15 --requests 6 --verify {url} --out out --format json"));
    let got = ran.json();
    let verified = &got["prediction"]["verified"];
    let measured = tool.call(&format!("report {} --format json", verified["folder"])).json();
    assert_eq!(measured["tokens"]["output"], got["tokens"]["output"]);
    assert_eq!(verified["figures"]["tpot"]["measured"], measured["latency_ms"]["tpot"]["mean"]);
    assert_near(&verified["figures"]["tpot"]["predicted"], 11.0, 1e-9);
    assert!(tool.call("report out").out.contains("Verified "));
    assert_not_revealed("pass-0123456789", &tool, &ran, "verifying");
}

#[test]
#[ignore = "needs TOKENTIME_SHARED"]
fn three_runs_on_an_l40s_predict_the_other_45() {
    let folder = format!("{}/samples/l40s", std::env::var("TOKENTIME_SHARED").unwrap());
    let names = ["in512-out170-c1", "in512-out170-c32", "in1536-out256-c32"];
    let files =
        Vec::from_iter(names.map(|name| std::path::PathBuf::from(format!("{folder}/{name}.json"))));
    let tool = Tool::new();
    let model = tokentime_runner::predict::model_of(&files).unwrap().model;
    tool.write("model.json", &json!(model).to_string());
    let (mut errors, mut held) = ([vec![], vec![], vec![]], [0; 3]);
    for line in
        std::fs::read_to_string(format!("{folder}/all-48-runs.csv")).unwrap().lines().skip(1)
    {
        let cells = Vec::from_iter(line.split(',').map(|cell| cell.parse::<f64>().unwrap()));
        let [asked, output, users, rate, requests, input, _, ttft, tpot, throughput] = cells[..]
        else {
            panic!("{line}")
        };
        if names.contains(&format!("in{asked}-out{output}-c{users}").as_str()) {
            continue;
        }
        let load =
            format!("--rate {rate} --exact-rate --concurrency {users} --requests {requests}");
        let got = tool.call(&format!("predict model.json {load} --input-tokens {input:.0} --output-tokens {output} --seed 1 --format json")).json();
        let figures = [
            ("tpot", &got["latency_ms"]["tpot"]["mean"], tpot),
            ("output_tokens_per_s", &got["throughput"]["output_tokens_per_s"], throughput),
            ("ttft", &got["latency_ms"]["ttft"]["mean"], ttft),
        ];
        for (position, (name, predicted, truth)) in figures.into_iter().enumerate() {
            errors[position].push((predicted.as_f64().unwrap() / truth - 1.0).abs());
            let range = &got["prediction"]["ranges"][name];
            held[position] +=
                u32::from(range[0].as_f64() <= Some(truth) && Some(truth) <= range[1].as_f64());
        }
    }
    let medians = errors.map(|mut all| *all.select_nth_unstable_by(22, f64::total_cmp).1);
    println!(
        "TPOT, throughput and TTFT: median errors {medians:.4?}, and ranges held {held:?} of 45"
    );
    assert!(medians[0] <= 0.025 && medians[1] <= 0.025);
}
