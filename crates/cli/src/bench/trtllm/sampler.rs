//! The file of `--sampler_options`: a flat YAML mapping, which becomes fields of each request.

use std::io::read_to_string;
use std::path::Path;

use serde_json::{Map, Value};
use tokentime_input::open_text;
use tokentime_runner::Result;
use tokentime_runner::spec::RequestSpec;

/// Without any of these, TensorRT-LLM's engine samples greedily, but a server may not.
const RANDOM_SAMPLING: [&str; 3] = ["temperature", "top_p", "top_k"];
/// The other sampling options that the completions API of trtllm-serve takes under the same name.
const OTHER_OPTIONS: [&str; 9] = [
    "min_p",
    "seed",
    "repetition_penalty",
    "presence_penalty",
    "frequency_penalty",
    "length_penalty",
    "min_tokens",
    "stop_token_ids",
    "ignore_eos",
];

pub(super) fn set_sampling(file: Option<&Path>, request: &mut RequestSpec) -> Result<()> {
    let options = file.map(read_options).transpose()?.unwrap_or_default();
    if !RANDOM_SAMPLING.iter().any(|name| options.contains_key(*name)) {
        request.temperature = Some(0.0);
    }
    if !options.is_empty() {
        request.extra_body = Some(Value::Object(options).to_string());
    }
    Ok(())
}

fn read_options(file: &Path) -> Result<Map<String, Value>> {
    let refusal = |fault: String| format!("--sampler_options {}: {fault}", file.display());
    let text = open_text(file).and_then(read_to_string).map_err(|e| refusal(e.to_string()))?;
    let mut options = Map::new();
    for (number, line) in (1..).zip(text.lines()) {
        let line = line.split('#').next().unwrap_or_default().trim();
        if line.is_empty() || line == "---" {
            continue;
        }
        let (name, value) =
            parse_option(line).map_err(|fault| refusal(format!("line {number}: {fault}")))?;
        if !value.is_null() {
            options.insert(name.into(), value);
        }
    }
    Ok(options)
}

fn parse_option(line: &str) -> std::result::Result<(&str, Value), String> {
    const FORM: &str = "write one option on each line, as in `top_p: 0.9`, \
        `ignore_eos: false` or `stop_token_ids: [2, 7]`";
    let (name, text) = line.split_once(':').ok_or(FORM)?;
    let (name, text) = (name.trim().trim_matches(['"', '\'']), text.trim());
    let known = [&RANDOM_SAMPLING[..], &OTHER_OPTIONS].concat();
    if !known.contains(&name) {
        return Err(format!(
            "`{name}` is not supported; only {} are. `tokentime run --extra-body` sends any field",
            known.join(", ")
        ));
    }
    // YAML also has `True` and `.5`, which JSON lacks.
    let fraction = || text.parse().ok().and_then(serde_json::Number::from_f64).map(Value::Number);
    let value = text.to_lowercase().parse::<Value>().ok().or_else(fraction);
    Ok((name, value.filter(|value| !value.is_string() && !value.is_object()).ok_or(FORM)?))
}
