//! > In 100% of the replies the model first thought for 320 tokens on average, which the server counted and did not send.
//! > TTFT holds that thinking, as well as the queue and the prefill. TPOT is of the streamed tokens alone, and throughput is
//! > of all tokens.
//!
//! **What it means.** TTFT includes [reasoning that was not sent](metrics.md#tokens), so it is not
//! only queue and prefill. tokentime then infers no part of TTFT.
//!
//! **What to do.** Compare TTFT only between runs with the same reasoning effort. If reasoning used up the token limit and
//! no answer came, raise `--output-tokens` or ask for less reasoning.
//!
//! **Rule.**
//!
//! - A successful reply began with hidden reasoning: 8 or more tokens, an unknown number, or so many that no answer came.
//! - It is only `info` if under 1% of the successful replies did.
//! - It is also only `info` if none of them has a TTFT and none ran out of tokens.

use serde_json::json;
use tokentime_analysis::thresholds::RARE;
use tokentime_analysis::{Row, mean, ratio};
use tokentime_record::Finish;

use crate::words::{percent, requests};
use crate::{Case, Code, Finding};

/// The tags around empty reasoning take a few tokens. Fewer than this is not thinking.
const MIN_TOKENS: u32 = 8;

pub(crate) fn check(case: &Case) -> Option<Finding> {
    let is_notable = |row: &&Row| {
        row.is_unanswered || row.hidden_tokens.is_none_or(|tokens| tokens >= MIN_TOKENS)
    };
    let hiding = case.rows.iter().filter(|row| row.is_ok() && row.hides_reasoning);
    let hiding: Vec<&Row> = hiding.filter(is_notable).collect();
    let share = ratio(hiding.len() as f64, case.figures.requests.ok as f64).filter(|&s| s > 0.0)?;
    let tokens = mean(hiding.iter().filter_map(|row| row.hidden_tokens).map(f64::from));
    let is_out_of_tokens = |row: &&&Row| row.is_unanswered && row.finish == Some(Finish::Length);
    let out_of_tokens = hiding.iter().filter(is_out_of_tokens).count() as u64;

    let mut message = match tokens {
        Some(tokens) => format!(
            "In {} of the replies the model first thought for {tokens:.0} tokens on average, which the server counted and did not send.",
            percent(share)
        ),
        None => format!(
            "In {} of the replies the model first thought, and the server neither sent that nor said how many tokens it took.",
            percent(share)
        ),
    };
    let is_timed = hiding.iter().any(|row| row.ttft().is_some());
    if is_timed {
        message += " TTFT holds that thinking, as well as the queue and the prefill.";
        message += match tokens {
            Some(_) => " TPOT is of the streamed tokens alone, and throughput is of all tokens.",
            None => " TPOT is unknown for those replies.",
        };
    }
    if out_of_tokens > 0 {
        message += &format!(
            " For {}, the whole token limit was spent on thinking, so no answer came. Raise ‹output_tokens›, or ask for less reasoning.",
            requests(out_of_tokens)
        );
    }
    let evidence = json!({
        "share": share,
        "hidden_tokens_per_request": tokens,
        "unanswered_requests": out_of_tokens,
    });
    let matters = share >= RARE && (is_timed || out_of_tokens > 0);
    Some(Finding::warning(Code::HiddenReasoning, message, evidence).info_unless(matters))
}
