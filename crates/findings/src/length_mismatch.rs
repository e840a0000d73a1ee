//! > Prompts had 2048 tokens by the server's count, not the 8000 intended, so this was another workload. The server may be
//! > cutting them to fit its context, or counts with another tokenizer: check both.
//!
//! **What it means.** The prompts or replies did not have the lengths that you asked for.
//!
//! **What to do.** For short prompts, check the server's context length and the tokenizer. For long prompts, give
//! `--tokenizer` the model's own, and look for a long system prompt in its chat template. For long replies, try the other
//! `--limit-field`.
//!
//! **Rule.** By the server's count, one of these holds on average:
//!
//! - Prompts are shorter than intended by more than 10% plus one token.
//! - Prompts are longer by more than 10% plus 100 tokens, which allows for a chat template. This is not checked with
//!   `--system`, images or `--include-template`.
//! - The streamed part of the replies is longer by more than 10% plus one token.
//!
//! Only the first turn of a conversation is checked for prompt length. A dataset's prompts are checked only if a tokenizer
//! counted them.

use serde_json::json;
use tokentime_analysis::thresholds::NOTABLE;

use crate::{Case, Code, Finding, TextKind};

/// A chat template, with its default system prompt, may add this many tokens.
const TEMPLATE_TOKENS: f64 = 100.0;
/// Very short texts may also be off by a start or a stop token.
const SPECIAL_TOKENS: f64 = 1.0;

pub(crate) fn check(case: &Case) -> Option<Finding> {
    long_replies(case).or_else(|| wrong_prompt_lengths(case))
}

fn long_replies(case: &Case) -> Option<Finding> {
    // Some services do not apply the limit to hidden reasoning, so only streamed tokens count.
    let (got, asked) =
        case.mean_lengths(|row| row.streamed_tokens().zip(row.asked_output_tokens))?;
    let advice = "The server ignored the limit: try the other ‹limit_field›.";
    let is_too_long = got > asked * (1.0 + NOTABLE) + SPECIAL_TOKENS;
    is_too_long.then(|| mismatch_finding(TextKind::Replies, got, asked, advice))
}

fn wrong_prompt_lengths(case: &Case) -> Option<Finding> {
    let prompts = &case.figures.run.workload.prompts;
    // Without a tokenizer, a dataset's lengths are only estimates.
    let is_real_text = prompts.dataset.is_some() || prompts.corpus.is_some();
    if is_real_text && prompts.tokenizer.is_none() {
        return None;
    }
    let (got, asked) = case.mean_lengths(|row| {
        row.input_tokens.zip(row.asked_input_tokens).filter(|_| row.is_first_turn())
    })?;
    let has_extras = prompts.system_hash.is_some()
        || prompts.has_media()
        || prompts.includes_template
        || prompts.inputs_per_request.is_some();
    let advice = if got < asked * (1.0 - NOTABLE) - SPECIAL_TOKENS {
        "The server may be cutting them to fit its context, or counts with another tokenizer: check both."
    } else if !has_extras && got > asked * (1.0 + NOTABLE) + TEMPLATE_TOKENS {
        "Give ‹tokenizer› the model's own, and look for a long system prompt in its chat template."
    } else {
        return None;
    };
    Some(mismatch_finding(TextKind::Prompts, got, asked, advice))
}

fn mismatch_finding(of: TextKind, got: f64, asked: f64, advice: &str) -> Finding {
    let subject = match of {
        TextKind::Prompts => "Prompts",
        TextKind::Replies => "Replies",
    };
    let message = format!(
        "{subject} had {got:.0} tokens by the server's count, not the {asked:.0} intended, so this was another workload. {advice}"
    );
    Finding::warning(
        Code::LengthMismatch,
        message,
        json!({"of": of, "tokens": got, "asked": asked}),
    )
}
