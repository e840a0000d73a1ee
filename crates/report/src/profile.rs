//! Describes a server from its fitted model.

use std::io::{self, Write};

use tokentime_model::{Basis, Caps, Check, Known, Model, Order, Probe};
use tokentime_record::Workload;

use crate::format::{counted, joined, percent, time, whole};
use crate::page::Page;
use crate::prediction::error;
use crate::{Format, Layout, describe_traffic, number};

const BATCH_SIZES: [u64; 5] = [1, 4, 16, 64, 256];
pub(crate) const CONTEXTS: [u64; 3] = [128, 1024, 8192];
const PROMPTS: [u64; 4] = [128, 1024, 4096, 16_384];

pub fn write_profile(
    model: &Model,
    format: Format,
    layout: Layout,
    out: &mut dyn Write,
) -> io::Result<()> {
    match format {
        Format::Json => writeln!(out, "{}", serde_json::to_string_pretty(model)?),
        Format::Html => out.write_all(crate::html::profile(model, layout.title).as_bytes()),
        _ => out.write_all(layout.render(&page(model), format).as_bytes()),
    }
}

/// What a profile may send.
pub fn describe_caps(caps: Caps) -> String {
    let tokens =
        caps.tokens.map_or("There is no cap on tokens; ‹max_tokens› sets one.".into(), |most| {
            format!("It uses at most {} tokens in all.", whole(most as f64))
        });
    format!(
        "A profile sends about a dozen short loads within {}, each chosen from the last. They have up to {} at once, prompts of up to {} tokens if the model takes them, and replies of up to {}. {tokens}",
        caps.duration,
        counted(caps.concurrency.into(), "request"),
        whole(Caps::LONGEST_PROMPT.into()),
        Caps::LONGEST_REPLY,
    )
}

pub fn describe_probe(probe: &Probe) -> String {
    let [input, output] = probe.lengths();
    let input = if probe.has_real_text { "real prompts".into() } else { format!("{input} tokens") };
    let traffic = describe_traffic(&Workload { load: probe.load, ..Workload::default() });
    format!("Probe {}: {traffic}; {input} in, {output} out.", probe.name)
}

/// What one request gets, and what a full batch does.
pub(crate) fn verdict(model: &Model) -> String {
    if let Some(why) = model.refusal() {
        return format!("Nothing can be predicted from this profile, as {why}.");
    }
    let (most, tokens) = (model.seen.batch_size.max(1), CONTEXTS[0]);
    format!(
        "Alone, a prompt of {tokens} tokens gets its first token after {}. A step takes {} for one request, and {} for {most}.",
        time(model.first_token_ms(tokens as u32)),
        time(model.step_ms(1, tokens)),
        time(model.step_ms(most, tokens))
    )
}

pub(crate) fn is_seen(Model { seen, .. }: &Model, size: u64, tokens: u64) -> bool {
    tokens == CONTEXTS[0] || (tokens <= seen.context_tokens && size * tokens <= seen.held_tokens)
}

pub(crate) fn page(model: &Model) -> Page {
    let mut page = Page::default();
    crate::text::server(&model.server, &mut page);
    page.say_if_simulated(model.server.simulated);
    page.field("Accuracy", &accuracy(model));
    page.gap();
    let own = &model.scheduler;
    page.parts("Deployment", [deployment(model)], "");
    page.parts("Speculation", [drafts(model)], "");
    page.field("Slots", &limit(own.max_num_seqs, "requests at once"));
    page.field("Token budget", &budget(own.max_num_batched_tokens));
    page.field("KV cache", &limit(own.kv_tokens, "tokens"));
    page.field("Scheduling", &scheduling(model));
    page.field(
        "Prefix cache",
        match own.prefix_cache {
            Some(true) => "On: the start of a prompt that was seen before is not read again.",
            Some(false) => "Off: a repeated start took as long as a new one.",
            None => "Not known: no load showed it.",
        },
    );
    let costs = &model.costs;
    page.field(
        "Overhead",
        &format!(
            "{} for each request, outside the engine's steps (fitted).",
            time(costs.overhead_ms + costs.front_end_ms)
        ),
    );
    let lengths = PROMPTS.into_iter().filter(|&tokens| tokens <= model.seen.context_tokens);
    let first_token = |tokens: u64| {
        Some(format!(
            "{} for {} tokens",
            time(model.first_token_ms(tokens as u32)),
            whole(tokens as f64)
        ))
    };
    page.parts("Idle TTFT", lengths.map(first_token), ", ");
    steps(model, &mut page);
    page
}

fn accuracy(model: &Model) -> String {
    let own = [("TPOT", model.error.tpot), ("TTFT", model.error.ttft)]
        .map(|(name, share)| Some(format!("{} in {name}", percent(share?))));
    let fitted = format!(
        "On the loads that it was fitted to, the model is typically off by {}.",
        joined(own, " and ")
    );
    let Some(Check { requests, ttft_ms, tpot_ms }) = model.check else {
        return format!("{fitted} It was not checked on another load.");
    };
    let mean = |name: &str, [predicted, measured]: [f64; 2]| {
        format!(
            "a mean {name} of {} for a measured {} ({})",
            time(predicted),
            time(measured),
            error(predicted, measured)
        )
    };
    format!(
        "On a new load of {}, the model gave {}, and {}.",
        counted(requests, "request"),
        mean("TPOT", tpot_ms),
        mean("TTFT", ttft_ms)
    )
}

fn limit(Known { value, basis }: Known, unit: &str) -> String {
    let value = whole(value as f64);
    match basis {
        Basis::Reported => format!("{value} {unit}, as the server says."),
        Basis::Found => format!("{value} {unit}, found by measuring."),
        Basis::NotFound => {
            format!("Not found: {value} {unit} fits best and is used, but another value would do.")
        }
        Basis::Supposed => format!("{value} {unit}, as supposed."),
        Basis::NotReached => format!("Not reached: {value} {unit} or more."),
    }
}

/// Chunks show only while other requests decode, so a long prompt proves no large budget.
fn budget(known: Known) -> String {
    match known.basis {
        Basis::NotReached => format!(
            "Not found: prompts of up to {} tokens were not seen to be cut. A longer profile may find it.",
            whole(known.value as f64)
        ),
        _ => limit(known, "tokens in a step"),
    }
}

fn scheduling(model: &Model) -> String {
    let own = &model.scheduler;
    let order = match (own.order, own.max_num_batched_tokens.limit()) {
        _ if own.prefill_replicas.is_some() => "Prompts are read apart, and hold up no stream.",
        (Order::PrefillFirst, _) => "Prefill goes first, and decoding waits for it (fitted).",
        (Order::Mixed, Some(_)) => "Prompts are read in chunks, in the steps that decode (fitted).",
        (Order::Mixed, None) => "Prompts are read in the steps that decode (fitted).",
    };
    let interval = own.stream_interval.map(|tokens| format!("Tokens are sent {tokens} at a time."));
    joined([Some(order.into()), interval], " ")
}

fn deployment(model: &Model) -> Option<String> {
    let own = &model.scheduler;
    let replicas = counted(
        own.replicas,
        if own.prefill_replicas.is_some() { "decode server" } else { "replica" },
    );
    let prefill = own.prefill_replicas.map(|count| match count.basis {
        Basis::NotFound => "prefill servers whose number is not known (they count as one)".into(),
        _ => counted(count.value, "prefill server"),
    });
    let ranks = own.ranks.map(|count| format!(" of {} in lockstep", counted(count, "rank")));
    let all = joined([Some(replicas + &ranks.unwrap_or_default()), prefill], ", and ");
    (own.engines() > 1).then(|| format!("{all}. The figures below are of one engine."))
}

fn drafts(model: &Model) -> Option<String> {
    let Some(drafts) = model.scheduler.drafts else {
        return model.seen.speculation.then(|| "A step here is the time for one token.".into());
    };
    Some(format!(
        "Drafts of {}, of which {} were accepted on {} prompts. A step gives {:.2} tokens.",
        counted(drafts.tokens.into(), "token"),
        percent(drafts.mean_accepted() / f64::from(drafts.tokens)),
        if drafts.is_of_real_text { "real" } else { "made-up" },
        1.0 + drafts.mean_accepted()
    ))
}

/// Only the cells that lie within what was measured are filled.
fn steps(model: &Model, page: &mut Page) {
    let seen = model.seen;
    let mut sizes = Vec::from_iter(BATCH_SIZES.into_iter().filter(|&size| size < seen.batch_size));
    sizes.push(seen.batch_size.max(1));
    let row = |tokens: u64| {
        let cell = |&size: &u64| {
            if is_seen(model, size, tokens) {
                number(model.step_ms(size, tokens))
            } else {
                "-".into()
            }
        };
        [format!("{} tokens each", whole(tokens as f64))]
            .into_iter()
            .chain(sizes.iter().map(cell))
            .collect()
    };
    let header = ["A decoding step in ms, by batch size".into()]
        .into_iter()
        .chain(sizes.iter().map(u64::to_string));
    page.table(header, CONTEXTS.into_iter().filter(|&tokens| is_seen(model, 1, tokens)).map(row));
}
