//! > Requests with a new schema wait: median TTFT is 320 ms for them, and 20 ms for the rest. They are 50% of the requests.
//! > The server compiles each schema or grammar that it has not seen: reuse them, or send each once beforehand.
//!
//! **What it means.** The slow or the failed requests differ from the others in something that was
//! [recorded with them](deployments.md#what-the-server-says), such as their provider, their worker or a gateway's header. That is then the
//! first place to look, so `uneven-replicas` or an unexplained queue is not reported for the same difference.
//!
//! **What to do.** Measure the two kinds apart, or change what sends requests the slow way.
//!
//! **Rule.** The requests with some property are compared with the rest, without a closed loop's first wave. One of these holds:
//!
//! - They have three or more failures, and 80% of all. That is over three standard deviations more than their share would give.
//! - There are seven or more, and their median TPOT or TTFT is 30% longer. It is also longer in 85% of all pairs. For TTFT, the
//!   difference is at least 10 ms, and longer prompts are allowed for in proportion.

use serde_json::json;
use tokentime_infer::{Contrast, Effect, Property};
use tokentime_record::facts;

use crate::words::{duration, percent};
use crate::{Case, Code, Finding};

pub(crate) fn check(case: &Case) -> Option<Finding> {
    let Contrast { property, effect, share, figures } = case.deployment.contrast.as_ref()?;
    let is_engine =
        property.is_fact(&[facts::DECODE_WORKER, facts::DECODE_RANK, facts::PREFILL_WORKER]);
    let has_own_finding = (property.is_fact(&[facts::MODEL]) && case.has(Code::OtherModel))
        || (is_engine && (*effect == Effect::Tpot || case.has(Code::CrowdedRank)));
    let (which, remedy, name, value) = match property {
        Property::NewSchema => (
            "with a new schema".into(),
            "The server compiles each schema or grammar that it has not seen: reuse them, or send each once beforehand.",
            "schema",
            "new",
        ),
        Property::Fact(name, value) => (
            format!("whose reply had {name} {value}"),
            "Look at where the router sends those, before the engine's queue or hardware.",
            name.as_str(),
            value.as_str(),
        ),
    };
    let (verb, figure, [with, without]) = match effect {
        Effect::Ttft => ("wait", "median TTFT", figures.map(duration)),
        Effect::Tpot => ("are slower", "median TPOT", figures.map(duration)),
        Effect::Failures => ("fail", "the share that failed", figures.map(percent)),
    };
    let message = format!(
        "Requests {which} {verb}: {figure} is {with} for them, and {without} for the rest. They are {} of the requests. {remedy}",
        percent(*share)
    );
    let effect = format!("{effect:?}").to_lowercase();
    let evidence = json!({
        "property": name,
        "value": value,
        "effect": effect,
        "share": share,
        "with": figures[0],
        "without": figures[1],
    });
    (!has_own_finding).then(|| Finding::warning(Code::CommonProperty, message, evidence))
}
