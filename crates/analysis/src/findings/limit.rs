//! Words for what requests waited for, and for the setting that lifts it.

use tokentime_record::{Knob, Lengths, Software};

use super::{Suggestion, TextKind, percent, requests};
use crate::{Limit, LimitKind, Summary};

/// Prompts down to this part of their length make a full cache hold more requests than slots would.
const SHORTEST_PROMPT_DIVISOR: u32 = 4;

/// The server's own name for a setting, in brackets after a space. Nothing if it has none.
pub(crate) fn setting(summary: &Summary, knob: Knob) -> String {
    let server = &summary.run.server;
    let name = Software::setting(server.software.as_ref(), knob, server.in_process);
    name.map_or(String::new(), |name| format!(" ({name})"))
}

/// The cause and its remedy, in whole sentences.
pub(super) fn account(summary: &Summary, limit: &Limit) -> String {
    let running = requests(limit.most_running);
    let slots = setting(summary, Knob::Slots);
    let cache = setting(summary, Knob::KvCache);
    match limit.kind {
        LimitKind::Slots => {
            format!("The server ran {running} at a time: let it run more at once{slots}.")
        }
        LimitKind::KvCache => {
            let tokens =
                limit.most_tokens.map_or(String::new(), |most| format!(" at about {most} tokens"));
            format!(
                "The KV cache was full{tokens}, with up to {running} running. Give it more memory{cache}, or send fewer or shorter requests."
            )
        }
        LimitKind::Prefill => {
            let share = summary.steps.as_ref().and_then(|steps| steps.prefill_share);
            format!(
                "Prompts came faster than the engine could read them: {}, so a larger batch would not help. Send fewer or shorter prompts, or add a replica.",
                share.map_or("it was prefilling all the time".into(), |share| format!(
                    "prefill took {} of its time",
                    percent(share)
                ))
            )
        }
        LimitKind::FrontEnd => format!(
            "The engine's own queue was empty, so they waited in front of it: in the HTTP server, the tokenizer or a proxy. Add workers there{}.",
            setting(summary, Knob::FrontEnd)
        ),
        LimitKind::Unknown if limit.slots().is_some() => format!(
            "The server ran {running} at a time. With such equal lengths, that fits both a limit on running requests{slots} and a full KV cache{cache}. A run with mixed ‹input_tokens› tells them apart."
        ),
        LimitKind::Unknown => format!(
            "The token times fit neither a limit on running requests nor a full KV cache. The wait may be in the server's front end, or for other clients. {}",
            match summary.server {
                Some(_) =>
                    "The server's metrics do not settle it; a longer run at a steady load may.",
                None => "The server's metrics would tell: see ‹metrics_url›.",
            }
        ),
    }
}

/// The run that tells slots from the KV cache, where this one cannot.
pub(super) fn deciding_run(summary: &Summary, limit: &Limit) -> Option<Suggestion> {
    let Some(Lengths::Fixed(most)) = summary.run.workload.prompts.input_tokens else { return None };
    let least = most / SHORTEST_PROMPT_DIVISOR;
    let is_undecided = limit.kind == LimitKind::Unknown && limit.slots().is_some();
    (is_undecided && least > 0).then_some(Suggestion::MixedLengths {
        of: TextKind::Prompts,
        least,
        most,
    })
}
