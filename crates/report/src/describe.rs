//! A run's load and prompts, in words.

use tokentime_record::{
    Arrival, Bound, Conversations, Lengths, Load, Prompts, ReplyLengths, SessionKind, Workload,
};

use crate::format::{counted, joined, percent, whole};

pub(crate) fn describe_load(load: Load) -> String {
    match load {
        Load::Closed { concurrency } => {
            format!("{} at a time", counted(concurrency.into(), "request"))
        }
        Load::Unknown => "the program's own requests".into(),
        Load::Waves { size } => format!("waves of {}", counted(size.into(), "request")),
        Load::Open { rate, arrival, cap } => {
            let spacing = match arrival {
                Arrival::Constant => "evenly spaced".into(),
                Arrival::Poisson => "Poisson".into(),
                Arrival::Trace => "a trace's mean".into(),
                Arrival::Gamma { burstiness } => format!("gamma, burstiness {burstiness}"),
            };
            let cap = cap.map(|cap| format!(", at most {} at a time", whole(cap.into())));
            format!("{rate} requests/s ({spacing}){}", cap.unwrap_or_default())
        }
    }
}

/// What the load and its bound count.
fn unit(workload: &Workload) -> &'static str {
    match workload.conversations.map(|each| each.kind) {
        None => "request",
        Some(SessionKind::Chat) => "conversation",
        Some(_) => "session",
    }
}

fn describe_turns(each: Conversations) -> String {
    let Conversations { turns, think, .. } = each;
    let pauses = match each.kind {
        SessionKind::Agent | SessionKind::Traced => format!("a mean pause of {think}"),
        SessionKind::Chat | SessionKind::Recorded => format!("a pause of {think}"),
    };
    let start = if each.start_part_way { ", the first ones started part-way" } else { "" };
    format!("up to {turns} turns, with {pauses} between them{start}")
}

/// The load with its ramp, its sessions and its cancellations.
pub fn describe_traffic(workload: &Workload) -> String {
    let parts = [
        Some(describe_load(workload.load).replace("request", unit(workload))),
        workload.ramp.map(|ramp| match ramp.over_requests {
            Some(curve) => format!("reached from {} by the last request ({curve})", ramp.from),
            None => format!("reached from {} over {}", ramp.from, ramp.span),
        }),
        workload.conversations.map(describe_turns),
        workload
            .cancel
            .map(|cancel| format!("{} dropped after {}", percent(cancel.share), cancel.after)),
    ];
    joined(parts, ", ")
}

/// The bound of the measurement.
pub fn describe_extent(workload: &Workload) -> String {
    describe_bound(workload.bound).replace("request", unit(workload))
}

pub fn describe_bound(bound: Bound) -> String {
    let limits = [
        bound.requests.map(|count| counted(count, "request")),
        bound.duration.map(|span| span.to_string()),
    ];
    joined(limits, " or ")
}

fn describe_lengths(lengths: &Lengths) -> String {
    match lengths {
        Lengths::Fixed(tokens) => counted((*tokens).into(), "token"),
        other => format!("{other} tokens"),
    }
}

pub fn describe_prompts(prompts: &Prompts) -> String {
    let source = match (
        &prompts.dataset,
        prompts.input_tokens.as_ref().map(describe_lengths),
        &prompts.tokenizer,
    ) {
        (Some(path), ..) => format!("from {path}"),
        (None, Some(length), _) if prompts.token_ids => format!("random ids, {length}"),
        (None, Some(length), Some(tokenizer)) => format!("synthetic, {length} by {tokenizer}"),
        (None, Some(length), None) => {
            format!("synthetic, about {length} (estimated: no tokenizer)")
        }
        (None, None, tokenizer) => match prompts.trace.as_ref().or(prompts.lengths_from.as_ref()) {
            Some(trace) if prompts.token_ids => format!("random ids, with the lengths in {trace}"),
            Some(trace) if tokenizer.is_some() => format!("synthetic, with the lengths in {trace}"),
            Some(trace) => {
                format!("synthetic, with about the lengths in {trace} (estimated: no tokenizer)")
            }
            None => "synthetic".into(),
        },
    };
    let additions = [
        prompts.corpus.as_ref().map(|path| format!(", of lines from {path}")),
        prompts.chat_template.as_ref().map(|name| format!(", in the chat template of {name}")),
        prompts.inputs_per_request.map(|count| format!(", {count} in each request")),
        prompts.includes_template.then(|| ", chat template included".into()),
        prompts.prefixes.map(|prefixes| {
            format!(
                ", after a prefix of {} ({} from a pool of {})",
                whole(prefixes.tokens.into()),
                percent(prefixes.hits),
                prefixes.pool
            )
        }),
        prompts.system_hash.map(|_| ", after a system prompt".into()),
        (prompts.images > 0).then(|| {
            let fewest = prompts.min_images.map(|count| format!("{count} to ")).unwrap_or_default();
            format!(", with {fewest}{}", counted(prompts.images.into(), "image"))
        }),
        prompts.has_dataset_media.then(|| ", with its images, audio or video".into()),
    ];
    let replies = describe_replies(prompts).map(|text| format!("; {text}")).unwrap_or_default();
    format!("{source}{}{replies}", String::from_iter(additions.into_iter().flatten()))
}

fn describe_replies(prompts: &Prompts) -> Option<String> {
    if let Some(lengths) = &prompts.output_tokens {
        return Some(format!("replies of {}", describe_lengths(lengths)));
    }
    let Some(format) = &prompts.dataset_format else {
        // Older runs did not record whether the file gave any.
        return prompts
            .dataset
            .as_ref()
            .map(|_| "reply lengths from the file, if it has any".into());
    };
    Some(match format.reply_lengths? {
        ReplyLengths::File => "replies as long as the file's".into(),
        ReplyLengths::FileOrDefault { tokens } => {
            format!("replies of the file's length where it gives one, or else {tokens} tokens")
        }
        ReplyLengths::Default { tokens } => {
            format!("replies of {tokens} tokens, as the file gives no length")
        }
    })
}
