//! A dataset's conversation that is replayed as it was recorded, one assistant turn at a time.

use std::sync::{Arc, Mutex, PoisonError};

use serde_json::{Value, json};
use tokentime_record::{Nanos, TextHash};

use super::entry::{Entry, ReplyLength};
use super::turns::{Role, Turn};
use crate::prefixes::SentPrefixes;
use crate::session::{self, MAX_TURNS};
use crate::{Prompt, Session};

/// Where each reply starts. Several messages of the assistant in a row are one reply.
fn replies(all: &[Turn]) -> impl Iterator<Item = usize> {
    let first_user = all.iter().position(|turn| turn.role == Role::User).unwrap_or(all.len());
    let is_reply = |at: usize| all[at].role == Role::Assistant;
    (first_user + 1..all.len()).filter(move |&at| is_reply(at) && !is_reply(at - 1))
}

/// It has tool results and ends with a reply. One that ends with a result is a single request.
pub(super) fn is_agent_session(all: &[Turn]) -> bool {
    has_tool_results(all) && all.last().is_some_and(|last| last.role == Role::Assistant)
}

pub(super) fn has_tool_results(all: &[Turn]) -> bool {
    all.iter().any(Turn::is_tool_result)
}

/// An entry whose later turns each hold the messages that they add. Keeps up to `turns`.
pub(super) fn entry(all: &[Turn], turns: usize, left_out: &mut Vec<&str>) -> Option<Entry> {
    let is_unanswered = all.last()?.role != Role::Assistant;
    let mut ends = Vec::from_iter(replies(all).chain(is_unanswered.then_some(all.len())));
    if ends.len() > turns.min(MAX_TURNS) {
        ends.truncate(turns.min(MAX_TURNS));
        left_out.push("later turns");
    }
    let sent = &all[..*ends.last()?];
    if sent.iter().any(|turn| message(turn).is_none()) {
        left_out.push("turns of tools or other speakers");
    }
    if sent.iter().any(|turn| turn.has_media && turn.message.is_none()) {
        left_out.push("images or other media");
    }
    let mut entries = [0].iter().chain(&ends).zip(&ends).map(|(&start, &end)| {
        let added =
            all[start..end].iter().filter_map(|turn| Some((message(turn)?, turn.whole_text())));
        let (messages, texts): (Vec<_>, Vec<_>) = added.unzip();
        let reply = all[end..].iter().take_while(|turn| turn.role == Role::Assistant);
        let reply = String::from_iter(reply.map(Turn::whole_text));
        Entry {
            prompt: Prompt {
                messages: Some(messages.into()),
                ..Prompt::from_text(texts.join("\n\n"))
            },
            length: if reply.trim().is_empty() {
                ReplyLength::Unknown
            } else {
                ReplyLength::OfText(reply)
            },
            later_turns: Vec::new(),
            is_recorded: true,
        }
    });
    let first = entries.next()?;
    Some(Entry { later_turns: entries.collect(), ..first })
}

fn message(turn: &Turn) -> Option<Value> {
    let role = match turn.role {
        _ if turn.message.is_some() => return turn.message.cloned(),
        Role::User => "user",
        Role::Assistant => "assistant",
        Role::System => "system",
        Role::Other => return None,
    };
    Some(json!({"role": role, "content": turn.text}))
}

/// `added` is what each turn adds to the prompt, counted. `sent` has the openings of other sessions.
pub(super) fn session(added: Vec<Prompt>, pause: Nanos, sent: Arc<Mutex<SentPrefixes>>) -> Session {
    let mut input_tokens: u32 = 0;
    let turns = Vec::from_iter(added.iter().enumerate().map(|(index, own)| {
        input_tokens = input_tokens.saturating_add(own.input_tokens);
        session::Turn::in_line(index, pause, input_tokens, own.output_tokens)
    }));
    let lengths = Vec::from_iter(turns.iter().map(|turn| turn.input_tokens));
    Session::fixed(turns, move |index| {
        let so_far = &added[..=index];
        let shared_tokens = match index.checked_sub(1) {
            Some(previous) => lengths[previous],
            None => sent.lock().unwrap_or_else(PoisonError::into_inner).add(pieces(&added[0])),
        };
        Ok(Prompt {
            text: Vec::from_iter(so_far.iter().map(|own| own.text.as_str())).join("\n\n"),
            messages: Some(so_far.iter().flat_map(messages).cloned().collect()),
            input_tokens: lengths[index],
            output_tokens: added[index].output_tokens,
            shared_tokens: Some(shared_tokens),
            fields: added[0].fields.clone(),
            ..Prompt::default()
        })
    })
}

fn messages(prompt: &Prompt) -> impl Iterator<Item = &Value> {
    prompt.messages.iter().filter_map(Value::as_array).flatten()
}

/// The tools, which templates put first, and then each message with its share of the tokens.
fn pieces(opening: &Prompt) -> impl Iterator<Item = (u64, u32)> {
    let id = |value: &Value| TextHash::of(&value.to_string()).get();
    let tools =
        opening.fields.as_ref().and_then(|fields| fields.get("tools")).map(|tools| (id(tools), 0));
    let tokens_per_byte = f64::from(opening.input_tokens) / opening.text.len().max(1) as f64;
    let tokens = move |message| (super::text_of(message).len() as f64 * tokens_per_byte) as u32;
    tools.into_iter().chain(messages(opening).map(move |message| (id(message), tokens(message))))
}
