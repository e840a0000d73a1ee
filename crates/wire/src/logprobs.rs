//! The log-probabilities of a reply's tokens, as OpenAI's chat and completions APIs write them.

use serde_json::Value;
use tokentime_record::TextHash;

/// Two servers' replies part soon after they first differ, so later tokens would not be compared.
const MAX_TOKENS: usize = 64;
/// Far more than that many tokens take.
const MAX_JSON_BYTES: usize = 1 << 20;

/// Appends each token's hash and log-probability from the `logprobs` of one event.
pub(crate) fn add(json: &str, all: &mut Vec<(TextHash, f32)>) {
    if all.len() >= MAX_TOKENS || json.len() > MAX_JSON_BYTES {
        return;
    }
    let given: Value = serde_json::from_str(json).unwrap_or_default();
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let listed = list(&given["content"]);
    let of_chat = listed.iter().map(|one| (one["token"].clone(), one["logprob"].clone()));
    let of_completions = list(&given["tokens"]).into_iter().zip(list(&given["token_logprobs"]));
    all.extend(of_chat.chain(of_completions).filter_map(|(token, logprob)| {
        let logprob = Some(logprob.as_f64()? as f32).filter(|own| own.is_finite())?;
        Some((TextHash::of(token.as_str()?), logprob))
    }));
    all.truncate(MAX_TOKENS);
}

#[test]
fn each_form_gives_the_same_tokens() {
    for json in [
        r#"{"content": [{"token": "a", "logprob": -0.5, "top_logprobs": []}]}"#,
        r#"{"tokens": ["a", "b"], "token_logprobs": [-0.5, null]}"#,
    ] {
        let mut all = Vec::new();
        add(json, &mut all);
        assert_eq!(all, [(TextHash::of("a"), -0.5)], "{json}");
    }
}
