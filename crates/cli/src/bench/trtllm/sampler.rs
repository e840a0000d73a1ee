//! The file of `--sampler_options`: a YAML mapping, which becomes fields of each request.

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
    let options: Option<Map<String, Value>> = serde_saphyr::from_str(&text).map_err(|error| {
        let line = error.location().map(|at| format!("line {}: ", at.line())).unwrap_or_default();
        refusal(format!("{line}it is not a YAML mapping, with lines such as `top_p: 0.9`"))
    })?;
    let (mut options, known) =
        (options.unwrap_or_default(), [&RANDOM_SAMPLING[..], &OTHER_OPTIONS].concat());
    options.retain(|_, value| !value.is_null());
    for (name, value) in &options {
        if !known.contains(&name.as_str()) {
            let known = known.join(", ");
            return Err(refusal(format!("`{name}` is not supported; only {known} are. `tokentime run --extra-body` sends any field")).into());
        } else if value.is_string() || value.is_object() {
            return Err(refusal(format!("give `{name}` a number, true or false, or a list")).into());
        }
    }
    Ok(options)
}
