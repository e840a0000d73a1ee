//! LLMPerf's `*_summary.json` and `*_individual_responses.json`.

use serde_json::Value;
use tokentime_input::Budget;
use tokentime_record::{Detail, Load, Nanos, Request, RunTime, Stated};

use crate::imported::ImportedRun;
use crate::memory::reserve_request;
use crate::request::{mark_failed, set_http_status, success};
use crate::values::{count, name, number, positive, seconds, statistics, total};

const LATENCY: &str = "end_to_end_latency_s";
const NOTES: [&str; 2] = [
    "Its inter_token_latency includes the wait for the first token, and is not used. Its latency ends with the response, not the last token.",
    "It counts tokens with Llama 2's tokenizer whatever the model, and adds a start token to each reply. The server's own counts may differ, and TPOT and throughput with them.",
];

fn new_run(tool: &'static str) -> ImportedRun {
    let mut imported = ImportedRun::new(tool);
    imported.origin.remarks.extend(NOTES.map(String::from));
    imported
}

pub(crate) fn read_summary(file: &Value) -> Option<ImportedRun> {
    let result = |key: &str| &file[format!("results_{key}")];
    file.get("results_ttft_s_mean")?;
    let ok = total(result("num_completed_requests"));
    let figures = |metric: &str| {
        let mut figures = statistics(|statistic| {
            let key = match statistic {
                "std" => "stddev".into(),
                "mean" | "min" | "max" => statistic.into(),
                _ => format!("quantiles_{statistic}"),
            };
            Some(number(result(&format!("{metric}_{key}")))? * 1e3)
        })?;
        // Its standard deviation is that of a sample, and ours that of the population.
        let factor = ok.filter(|&ok| ok > 0).map(|ok| (1.0 - 1.0 / ok as f64).sqrt());
        figures.std = figures.std.zip(factor).map(|(std, factor)| std * factor);
        Some(figures)
    };
    let tokens = |key: &str| total(&(number(result(key))? * ok? as f64).into());
    let requests_per_s = positive(result("num_completed_requests_per_min")).map(|rate| rate / 60.0);
    let mut imported = new_run("LLMPerf summary");
    let origin = &mut imported.origin;
    origin.model = name(&file["model"]);
    origin.asked_output_tokens = positive(&file["mean_output_tokens"]);
    origin.load =
        count(&file["num_concurrent_requests"]).map(|concurrency| Load::Closed { concurrency });
    origin.stated = Stated {
        duration_s: ok.zip(requests_per_s).map(|(ok, rate)| ok as f64 / rate),
        ok,
        failed: total(result("number_errors")),
        input_tokens: tokens("number_input_tokens_mean"),
        output_tokens: tokens("number_output_tokens_mean"),
        requests_per_s,
        output_tokens_per_s: positive(result("mean_output_throughput_token_per_s")),
        ttft_ms: figures("ttft_s"),
        e2e_ms: figures(LATENCY),
        ..Stated::default()
    };
    imported.infer_mean_tpot();
    imported.add_note("Its duration includes its own work between requests, so the server may be able to do more.");
    imported.note_missing("Each request's times, which intervals and TPOT's percentiles need: give its individual_responses.json.");
    Some(imported)
}

pub(crate) fn read_responses(
    items: &[Value],
    skip: &mut dyn FnMut(&str),
    budget: &Budget,
) -> Option<ImportedRun> {
    items.first()?.get(LATENCY)?;
    let mut requests = Vec::new();
    for item in items {
        match request(item) {
            Some(request) if reserve_request(budget, &request) => requests.push(request),
            Some(_) => return None,
            None => skip("a response with neither a latency nor an error"),
        }
    }
    let mut imported = new_run("LLMPerf responses");
    imported.note_missing("When each request was sent, and so the throughput, which its summary.json has. Also the gaps between tokens.");
    imported.set_all_requests(Some(requests).filter(|requests| !requests.is_empty())?);
    Some(imported)
}

fn request(item: &Value) -> Option<Request> {
    let instant = |key: &str| {
        seconds(&item[key]).filter(|&span| span > Nanos::ZERO).map(|span| RunTime::START + span)
    };
    let end = instant(LATENCY);
    let output = count(&item["number_output_tokens"]);
    let input = count(&item["number_input_tokens"]);
    let mut request = success(RunTime::START, end.unwrap_or(RunTime::START), input, output);
    request.first_token = instant("ttft_s");
    request.streamed = request.first_token.is_some();
    request.detail = Detail::Ends;
    match &item["error_code"] {
        Value::Null if end.is_none() => return None,
        // An empty reply counts as its start token alone.
        Value::Null if !request.streamed && output.is_some_and(|tokens| tokens <= 1) => {
            mark_failed(&mut request, "no output");
        }
        Value::Null => {}
        code => {
            let message = item["error_msg"].as_str().filter(|text| !text.trim().is_empty());
            mark_failed(&mut request, message.unwrap_or(&format!("error code {code}")));
            set_http_status(&mut request, code);
        }
    }
    Some(request)
}
