//! Reads one of our own runs as a trace: its arrivals, lengths, shared prefixes and sessions.

use std::collections::HashMap;

use tokentime_record::{
    Manifest, PrefixHashes, Request, Run, RunTime, SeenPrefixes, SessionKind, TraceFormat,
};

use super::links::Link;
use super::{Trace, TraceError, TraceRequest};
use crate::unused_fields::FieldCounts;

/// As in most servers' caches. A large run gets larger blocks, so that it has no more than `MAX_BLOCKS`.
const LEAST_BLOCK_TOKENS: u32 = 16;
const MAX_BLOCKS: u64 = 20_000_000;
/// Some 250 MB, for the starts of 60 million tokens or more.
const REMEMBERED_BLOCKS: usize = 3_500_000;
/// A count of cached tokens that is this far past the prompt before it has some of that one's reply.
const BLOCK_SLACK: u32 = 32;
/// The marks that a chat template puts around a prompt are fewer than this.
const MAX_TEMPLATE_TOKENS: u32 = 48;

struct Recorded {
    due: RunTime,
    index: u64,
    input: u32,
    output: u32,
    /// The server's count of the prompt.
    counted: Option<u32>,
    cached: Option<u32>,
    prefix: Option<PrefixHashes>,
    /// Its session, and the agent in that.
    thread: Option<(u64, Option<u16>)>,
    /// Where only the server's count can tell, `None`.
    sends_replies_back: Option<bool>,
}

impl Recorded {
    fn of(request: &Request, run: &Manifest) -> Option<Self> {
        let input =
            request.asked_input_tokens.or(request.input_tokens).filter(|&tokens| tokens > 0)?;
        let output = match run.observed {
            // Another client's limit is not the length that it got, and a refused request did no work.
            Some(_) => request.output_tokens.filter(|_| request.error.is_none()),
            None => request.asked_output_tokens.or(request.output_tokens),
        };
        let kind = run
            .workload_of(request)
            .conversations
            .map(|each| each.kind)
            .filter(|&kind| kind != SessionKind::Traced);
        Some(Self {
            due: request.due,
            index: request.index,
            input,
            output: output?.max(1),
            counted: request.input_tokens.filter(|&tokens| tokens > 0),
            cached: request.server.cached_tokens,
            prefix: request.prefix.clone(),
            thread: request.conversation.map(|session| (session, request.subagent)),
            sends_replies_back: kind.map(|kind| kind != SessionKind::Recorded),
        })
    }

    /// Whether its prompt is that of `before`, then that one's reply, and then more.
    fn holds_reply_of(&self, before: &Self, shared_tokens: u32) -> bool {
        let slack = BLOCK_SLACK + before.input / 32;
        let missed_only_reply = self.cached.is_some_and(|cached| {
            cached.abs_diff(before.input) <= BLOCK_SLACK && before.output > 2 * BLOCK_SLACK
        });
        self.sends_replies_back.unwrap_or(
            shared_tokens + slack >= before.input
                && self.input >= before.input + before.output
                && !missed_only_reply,
        )
    }
}

pub(super) fn read(run: &Run) -> Result<Trace, TraceError> {
    let (mut recorded, mut empty, mut left_out) = (Vec::new(), 0, FieldCounts::default());
    run.for_each(|request| match Recorded::of(request, &run.manifest) {
        _ if request.warmup => {}
        Some(own) => {
            not_replayed(request, &run.manifest).for_each(|name| left_out.add(name));
            recorded.push(own);
        }
        None => empty += 1,
    })?;
    recorded.sort_unstable_by_key(|own| (own.due, own.index));
    // A workload's own count leaves out a system prompt and tools, which the hashes cover.
    let has_more = |own: &Recorded| {
        own.prefix.is_some() && own.counted > Some(own.input + MAX_TEMPLATE_TOKENS)
    };
    let counts_template = run.manifest.observed.is_some() || recorded.iter().any(has_more);
    if counts_template {
        recorded.iter_mut().for_each(|own| own.input = own.counted.unwrap_or(own.input));
    }
    let hashed: u64 =
        recorded.iter().filter(|own| own.prefix.is_some()).map(|own| u64::from(own.input)).sum();
    let block_size =
        (hashed.div_ceil(MAX_BLOCKS) as u32).next_power_of_two().max(LEAST_BLOCK_TOKENS);
    let format = TraceFormat {
        left_out: left_out.without_labels(),
        block_size: (hashed > 0).then_some(block_size),
        ..TraceFormat::default()
    };
    let mut trace = Trace { empty, format, counts_template, ..Trace::default() };
    add_requests(&mut trace, &recorded, block_size);
    Ok(trace)
}

fn not_replayed(request: &Request, run: &Manifest) -> impl Iterator<Item = &'static str> {
    let (prompts, is_hashed) = (&run.workload_of(request).prompts, request.prefix.is_some());
    let parts = [
        ("system prompt", prompts.system_hash.is_some() && !is_hashed),
        ("images", prompts.images > 0),
        ("images, audio or video", prompts.has_dataset_media),
        ("shared prefix", request.shared_tokens > Some(0) && !is_hashed),
        ("text of earlier turns", request.turn > Some(1) && !is_hashed),
    ];
    parts.into_iter().filter(|&(_, was_sent)| was_sent).map(|(name, _)| name)
}

/// Each gets the blocks of the earlier prompt that it shared the most with, and new ones for the rest.
fn add_requests(trace: &mut Trace, recorded: &[Recorded], block_size: u32) {
    let mut seen = SeenPrefixes::remembering(REMEMBERED_BLOCKS);
    let (mut latest, mut next_id) = (HashMap::new(), 0);
    for (own, row) in recorded.iter().zip(0..) {
        let first_id = trace.block_ids.len();
        let shared = own.prefix.as_ref().and_then(|prefix| seen.add(prefix, own.input, row));
        let blocks = if own.prefix.is_some() { (own.input / block_size) as usize } else { 0 };
        if let Some(shared) = shared {
            // The hashes end up to a block short of what was shared, so this rounds up.
            let ids = trace.requests[shared.owner as usize].block_ids.clone();
            let count = (shared.tokens.div_ceil(block_size) as usize).min(ids.len()).min(blocks);
            trace.block_ids.extend_from_within(ids.start as usize..ids.start as usize + count);
        }
        trace.block_ids.resize_with(first_id + blocks, || {
            next_id += 1;
            next_id
        });
        let parent = own
            .thread
            .filter(|_| own.prefix.is_some())
            .and_then(|thread| latest.insert(thread, row));
        let holds_reply = parent.is_some_and(|parent| {
            own.holds_reply_of(&recorded[parent as usize], shared.map_or(0, |own| own.tokens))
        });
        trace.links.push(Link { id: Some(row.into()), parent: parent.map(i64::from), holds_reply });
        let block_ids = first_id as u32..trace.block_ids.len() as u32;
        trace.requests.push(TraceRequest {
            at: own.due.past(recorded[0].due),
            input: own.input,
            output: own.output,
            block_ids,
            row,
        });
    }
}
