//! A dataset's conversation that is replayed as it was recorded, one assistant turn at a time.

use std::sync::{Arc, Mutex, PoisonError};

use serde_json::{Value, json};
use tokentime_record::{Nanos, TextHash};

use super::entry::{Entry, ReplyLength};
use super::prompts::{Drawn, with_number};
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
            media: Vec::new(),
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

/// After the first pass over the dataset, each prompt starts with the number of its `pass`.
/// `sent` has the openings of other sessions.
pub(super) fn session(
    drawn: Drawn,
    pass: u64,
    pause: Nanos,
    sent: Arc<Mutex<SentPrefixes>>,
) -> Session {
    let Drawn { entry, output_tokens, .. } = drawn;
    let mut so_far: u32 = 0;
    let turns = Vec::from_iter(entry.turns().zip(output_tokens).enumerate().map(
        |(index, (own, output))| {
            so_far = so_far.saturating_add(own.prompt.input_tokens);
            session::Turn::in_line(index, pause, so_far, output)
        },
    ));
    Session::fixed(turns.clone(), move |index| {
        let added = || entry.turns().take(index + 1).map(|turn| &turn.prompt);
        let shared_tokens = match index.checked_sub(1) {
            Some(previous) => turns[previous].input_tokens,
            None => {
                let pieces = [(pass, 0)].into_iter().chain(pieces(&entry.prompt));
                sent.lock().unwrap_or_else(PoisonError::into_inner).add(pieces)
            }
        };
        let prompt = Prompt {
            text: Vec::from_iter(added().map(|own| own.text.as_str())).join("\n\n"),
            messages: Some(added().flat_map(messages).cloned().collect()),
            input_tokens: turns[index].input_tokens,
            output_tokens: turns[index].output_tokens,
            shared_tokens: Some(shared_tokens),
            fields: entry.prompt.fields.clone(),
            ..Prompt::default()
        };
        Ok(if pass > 0 { with_number(prompt, pass) } else { prompt })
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
