//! Whether prompts and replies had the lengths that were asked for.

use tokentime_record::{Api, Finish};

use super::{Code, Evidence, Finding, TextKind, percent};
use crate::distribution::mean;
use crate::scan::Scan;
use crate::{Row, Summary};

/// A mean length may differ from the one asked for by this share, as tokenizers differ.
const TOLERANCE: f64 = 0.1;
const FAR_SHORT_SHARE: f64 = 0.5;
/// A chat template, with its default system prompt, may add this many tokens.
const TEMPLATE_TOKENS: f64 = 100.0;
/// Very short texts may also be off by a start or a stop token.
const SPECIAL_TOKENS: f64 = 1.0;

/// The mean length counted and the mean length asked for, over successes that the server counted.
fn means(scan: &Scan, lengths: fn(&Row) -> Option<(u32, u32)>) -> Option<(f64, f64)> {
    let pairs =
        || scan.rows.iter().filter(|row| row.is_ok() && !row.is_estimated).filter_map(lengths);
    let got = mean(pairs().map(|(got, _)| f64::from(got)))?;
    let asked = mean(pairs().map(|(_, asked)| f64::from(asked)))?;
    Some((got, asked))
}

fn outputs(row: &Row) -> Option<(u32, u32)> {
    row.output_tokens.zip(row.asked_output_tokens)
}

pub(super) fn short_outputs(summary: &Summary, scan: &Scan) -> Option<Finding> {
    // A transcript is as long as what was said.
    if summary.run.workload.api == Api::Transcription {
        return None;
    }
    let stated = || {
        summary.tokens.output_per_request.zip(summary.imported.as_ref()?.origin.asked_output_tokens)
    };
    let (got, asked) = means(scan, outputs)
        .or_else(stated)
        .filter(|&(got, asked)| got < asked * (1.0 - TOLERANCE))?;
    let ignore_eos = summary.run.workload.ignore_eos;
    // Another tool's file does not say whether the model could stop early.
    let matters = ignore_eos || (summary.imported.is_some() && got < asked * FAR_SHORT_SHARE);
    let usual_cause = match (ignore_eos, summary.conduct.dropped("ignore_eos")) {
        _ if summary.imported.is_some() => {
            "The model stopped early, or the server cut the replies short."
        }
        (false, _) => "The model was allowed to stop early.",
        (true, true) => "The server refused ignore_eos.",
        (true, false) => "The server ignores ignore_eos, or its context was full.",
    };
    let cause = early_ending(scan).unwrap_or(usual_cause);
    let message = format!(
        "Replies had {got:.0} tokens on average, {} of the {asked:.0} asked for. {cause} Shorter replies mean a lighter load: compare only with runs of the same lengths, or lower ‹output_tokens›.",
        percent(got / asked)
    );
    let evidence = Evidence::ShortOutputs { output_tokens: got, asked };
    Some(Finding::warning(Code::ShortOutputs, message, evidence).info_unless(matters))
}

/// What ended most of the short replies, if it was not the model's own stop or a limit.
fn early_ending(scan: &Scan) -> Option<&'static str> {
    let is_short = |row: &&Row| row.is_ok() && row.output_tokens < row.asked_output_tokens;
    let short = || scan.rows.iter().filter(is_short);
    let causes = [
        (Finish::Filter, "A content filter ended most of the short ones."),
        (Finish::ToolCall, "Most of the short ones ended with a tool call."),
        (Finish::Repetition, "The server ended most of the short ones for repeating themselves."),
    ];
    let is_majority =
        |finish| short().filter(|row| row.finish == Some(finish)).count() * 2 > short().count();
    causes.into_iter().find(|&(finish, _)| is_majority(finish)).map(|(_, cause)| cause)
}

pub(super) fn mismatch(summary: &Summary, scan: &Scan) -> Option<Finding> {
    long_replies(scan).or_else(|| wrong_prompt_lengths(summary, scan))
}

fn long_replies(scan: &Scan) -> Option<Finding> {
    // Some services do not apply the limit to hidden reasoning, so only streamed tokens count.
    let (got, asked) = means(scan, |row| row.streamed_tokens().zip(row.asked_output_tokens))?;
    let advice = "The server ignored the limit: try the other ‹limit_field›.";
    let is_too_long = got > asked * (1.0 + TOLERANCE) + SPECIAL_TOKENS;
    is_too_long.then(|| mismatch_finding(TextKind::Replies, got, asked, advice))
}

fn wrong_prompt_lengths(summary: &Summary, scan: &Scan) -> Option<Finding> {
    let prompts = &summary.run.workload.prompts;
    // Without a tokenizer, a dataset's lengths are only estimates.
    let is_real_text = prompts.dataset.is_some() || prompts.corpus.is_some();
    if is_real_text && prompts.tokenizer.is_none() {
        return None;
    }
    let (got, asked) = means(scan, |row| {
        row.input_tokens.zip(row.asked_input_tokens).filter(|_| row.is_first_turn())
    })?;
    let has_extras = prompts.system_hash.is_some()
        || prompts.has_media()
        || prompts.includes_template
        || prompts.inputs_per_request.is_some();
    let advice = if got < asked * (1.0 - TOLERANCE) - SPECIAL_TOKENS {
        "The server may be cutting them to fit its context, or counts with another tokenizer: check both."
    } else if !has_extras && got > asked * (1.0 + TOLERANCE) + TEMPLATE_TOKENS {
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
        Evidence::LengthMismatch { of, tokens: got, asked },
    )
}
