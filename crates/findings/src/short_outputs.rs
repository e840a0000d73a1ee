//! > Replies had 40 tokens on average, 31% of the 128 asked for. The server ignores ignore_eos, or its context was full.
//! > Shorter replies mean a lighter load: compare only with runs of the same lengths, or lower --output-tokens.
//!
//! **What it means.** The server did less work than you asked for. The message names the likely cause, which may also be
//! a content filter, a tool call or repetition.
//!
//! **What to do.** Compare only runs whose replies had the same lengths, or lower `--output-tokens`.
//!
//! **Rule.**
//!
//! - By the server's count, successful replies average under 90% of the length asked for.
//! - It is only `info` if the model was allowed to stop early, as with `--no-ignore-eos`.
//! - Another tool's file must state the length that was asked for. It is a warning there if replies average under half of that.

use serde_json::json;
use tokentime_analysis::Row;
use tokentime_analysis::thresholds::NOTABLE;
use tokentime_record::{Api, Finish};

use crate::words::percent;
use crate::{Case, Code, Finding};

pub(crate) fn check(case: &Case) -> Option<Finding> {
    // A transcript is as long as what was said.
    if case.figures.run.workload.api == Api::Transcription {
        return None;
    }
    let stated = || {
        case.figures
            .tokens
            .output_per_request
            .zip(case.figures.imported.as_ref()?.origin.asked_output_tokens)
    };
    let (got, asked) = case
        .mean_lengths(|row| row.output_tokens.zip(row.asked_output_tokens))
        .or_else(stated)
        .filter(|&(got, asked)| got < asked * (1.0 - NOTABLE))?;
    let ignore_eos = case.figures.run.workload.ignore_eos;
    // Another tool's file does not say whether the model could stop early.
    let matters = ignore_eos || (case.figures.imported.is_some() && got < asked / 2.0);
    let usual_cause = match (ignore_eos, case.figures.outcome.dropped("ignore_eos")) {
        _ if case.figures.imported.is_some() => {
            "The model stopped early, or the server cut the replies short."
        }
        (false, _) => "The model was allowed to stop early.",
        (true, true) => "The server refused ignore_eos.",
        (true, false) => "The server ignores ignore_eos, or its context was full.",
    };
    let cause = early_ending(case).unwrap_or(usual_cause);
    let message = format!(
        "Replies had {got:.0} tokens on average, {} of the {asked:.0} asked for. {cause} Shorter replies mean a lighter load: compare only with runs of the same lengths, or lower ‹output_tokens›.",
        percent(got / asked)
    );
    let evidence = json!({"output_tokens": got, "asked": asked});
    Some(Finding::warning(Code::ShortOutputs, message, evidence).info_unless(matters))
}

/// What ended most of the short replies, if it was not the model's own stop or a limit.
fn early_ending(case: &Case) -> Option<&'static str> {
    let is_short = |row: &&Row| row.is_ok() && row.output_tokens < row.asked_output_tokens;
    let short = || case.rows.iter().filter(is_short);
    let causes = [
        (Finish::Filter, "A content filter ended most of the short ones."),
        (Finish::ToolCall, "Most of the short ones ended with a tool call."),
        (Finish::Repetition, "The server ended most of the short ones for repeating themselves."),
    ];
    let is_majority =
        |finish| short().filter(|row| row.finish == Some(finish)).count() * 2 > short().count();
    causes.into_iter().find(|&(finish, _)| is_majority(finish)).map(|(_, cause)| cause)
}
