//! > In 100% of the replies the second token came about 300 ms after the first, and later ones 10 ms apart. TTFT leaves that
//! > wait out, and TPOT spreads it over the reply. That happens when prefill and decode are on different servers: look at the
//! > transfer of the KV cache between them.
//!
//! **What it means.** The reply starts later than TTFT suggests. Either the request moves to a decode server after its first
//! token, or it waits in a queue for decoding.
//!
//! **What to do.** Measure with `--concurrency 1`. If the wait remains, look at the transfer of the KV cache. If it goes away,
//! add capacity for decoding.
//!
//! **Rule.** All of these hold in at least half of the replies, and in three or more:
//!
//! - The first gap is at least three times the mean of the later gaps, and at least 50 ms longer.
//! - It is at least 1.3 times the longest later gap.
//! - It is not a wait for other requests' prefill. Such a gap ends with another request's first token, and no request gets its
//!   second token during it.
//! - The server has no stream interval.
//! - The reply does not open with a tool call, whose first tokens a parser holds back.
//!
//! If the wait grows through an open loop, the finding is [overload](#overload) instead.

use serde_json::json;
use tokentime_infer::{Queue, SlowSecondToken};

use crate::words::{duration, percent};
use crate::{Case, Code, Finding, Suggestion};

pub(crate) fn check(case: &Case) -> Option<Finding> {
    let is_overload = matches!(case.deployment.trend.queue, Some(Queue::BeforeSecondToken(_)));
    let SlowSecondToken { share, first_gap_ms, later_gap_ms } =
        case.deployment.events.slow_second_token.filter(|_| !is_overload)?;
    let was_alone = case.figures.concurrency.peak == Some(1);
    let remedy = if was_alone {
        "That happens when prefill and decode are on different servers: look at the transfer of the KV cache between them."
    } else {
        "Either the KV cache is moved from a prefill server to a decode server, or requests queue for decoding. With ‹concurrency=1›, only the first would remain."
    };
    let message = format!(
        "In {} of the replies the second token came about {} after the first, and later ones {} apart. TTFT leaves that wait out, and TPOT spreads it over the reply. {remedy}",
        percent(share),
        duration(first_gap_ms),
        duration(later_gap_ms),
    );
    let evidence = json!({
        "share": share,
        "first_gap_ms": first_gap_ms,
        "later_gap_ms": later_gap_ms,
    });
    let suggestion = (!was_alone).then_some(Suggestion::Concurrency(1));
    Some(Finding::warning(Code::SlowSecondToken, message, evidence).with_suggestion(suggestion))
}
