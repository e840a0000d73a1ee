//! Says, before anything is sent, what will not fit the model's context.

use std::sync::Arc;

use tokentime_record::{Manifest, Nanos, SessionKind};
use tokentime_workload::{Pauses, Shape, Synthetic};

use super::sources::{Sources, limits};
use super::workload::DEFAULT_TOKENS;
use crate::{Result, RunSpec};

/// Room for a chat template.
const TEMPLATE_TOKENS: u32 = 64;
/// Where a context is made of many messages, each adds a few tokens, and its tools add some more.
const MESSAGES_SHARE: f64 = 0.02;
const TOOLS_TOKENS: u32 = 400;
/// So many synthetic sessions are drawn, to see how long they get.
const SAMPLE: u64 = 200;

/// Adds a note if some requests do not fit. Gives the most tokens of a turn, if sessions are cut.
pub(super) fn fit(
    sources: &mut Sources,
    spec: &RunSpec,
    shape: &Shape,
    run: &mut Manifest,
) -> Result<Option<u32>> {
    let Some(context) = Context::of(run, sources.system_tokens) else { return Ok(None) };
    let workload = &mut run.workload;
    let note = if let Some(trace) = &mut sources.sessions {
        let note = context.check(trace.lengths(), "of the trace")?;
        let each_once = Some(trace.sessions());
        trace.keep_within(context.capacity);
        if workload.bound.requests == each_once
            && (spec.load.requests.is_none() || workload.replays_times())
        {
            workload.bound.requests = Some(trace.sessions());
        }
        note
    } else if let Some(trace) = &sources.trace {
        context.check(trace.lengths().map(|tokens| vec![tokens]), "of the trace")?
    } else if let Some(dataset) = &sources.dataset {
        let reply = workload.prompts.output_tokens.as_ref().map(|lengths| lengths.mean() as u32);
        // The user's own limits drop long entries, and are applied later.
        let lengths = dataset
            .estimated_lengths(reply, DEFAULT_TOKENS)
            .filter(|_| limits(&spec.prompts).is_none());
        context.check(lengths, "kept from the dataset, by an estimate,")?
    } else {
        let maker = Arc::new(Synthetic::new(run.seed, None)?.without_text());
        let turns = workload.conversations.map_or(1, |each| each.turns);
        let skip = spec.load.skip.unwrap_or(0);
        let sessions =
            maker.sessions(skip, shape.clone(), turns, Pauses::Fixed(Nanos::ZERO), false);
        let first = sessions.take(workload.bound.requests.unwrap_or(SAMPLE).min(SAMPLE) as usize);
        context.check(
            first.flatten().map(|session| session.lengths().collect()),
            "that are planned first",
        )?
    };
    if let Some(each) =
        workload.conversations.as_mut().filter(|_| context.cuts_sessions && note.is_some())
    {
        each.cut_at_tokens = Some(context.limit);
    }
    run.notes.extend(note);
    Ok(context.cuts_sessions.then_some(context.capacity))
}

struct Context {
    /// As the server gives it.
    limit: u32,
    /// What is left of it for a prompt's own text and its reply.
    capacity: u32,
    /// An agent's session ends before a turn that does not fit. Any other request is sent.
    cuts_sessions: bool,
}

impl Context {
    /// `None` if the server does not say how long its context is.
    fn of(run: &Manifest, system_tokens: u32) -> Option<Self> {
        let limit = run.server.engine.max_sequence_length?;
        let kind = run.workload.conversations.map(|each| each.kind);
        let for_messages = match kind {
            Some(SessionKind::Agent | SessionKind::Recorded) => {
                (MESSAGES_SHARE * f64::from(limit)) as u32 + TOOLS_TOKENS
            }
            _ => 0,
        };
        let cuts_sessions = kind.is_some_and(|kind| kind != SessionKind::Chat);
        let template = if cuts_sessions { TEMPLATE_TOKENS } else { 0 };
        let capacity = limit.saturating_sub(template + for_messages).saturating_sub(system_tokens);
        Some(Self { limit, capacity, cuts_sessions })
    }

    /// Takes the tokens of each request of each session. `what` names those that were looked at.
    fn check(
        &self,
        sessions: impl Iterator<Item = Vec<u32>>,
        what: &str,
    ) -> Result<Option<String>> {
        let (mut all, mut lost, mut longest) = (0, 0, 0);
        for lengths in sessions {
            all += lengths.len();
            lost += lengths.iter().skip_while(|&&tokens| tokens <= self.capacity).count();
            longest = lengths.into_iter().fold(longest, u32::max);
        }
        let needed = longest.saturating_add(self.limit - self.capacity);
        let seen = format!(
            "{lost} of the {all} requests {what} will not fit the model's context of {} tokens, or follow one that will not. The longest needs about {needed}",
            self.limit
        );
        match (lost, self.cuts_sessions) {
            (0, _) => Ok(None),
            (_, true) if lost == all => Err(format!(
                "{seen}; start the server with a longer context, or use shorter prompts"
            )
            .into()),
            (_, true) => Ok(Some(format!(
                "{seen}. They are not sent: each session ends before its first such request."
            ))),
            (_, false) => {
                Ok(Some(format!("{seen}. The server may refuse them, or cut them short.")))
            }
        }
    }
}
