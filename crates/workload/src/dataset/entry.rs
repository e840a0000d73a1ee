//! Makes a dataset's entry from the text, the token ids or the conversation in one field.

use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokentime_record::Lengths;

use super::turns::{self, Role, Turn};
use super::{Replay, Selection, recorded};
use crate::Prompt;
use crate::bounded::check_json_size;
use crate::media::Media;

/// The most lists and objects in JSON that a cell holds as text. Far more than a conversation has, and about 100 MB parsed.
const MAX_CONTAINERS: usize = 200_000;

#[derive(Clone)]
pub(super) enum ReplyLength {
    Tokens(u32),
    /// As long as this reply.
    OfText(String),
    Unknown,
}

#[derive(Clone)]
pub(super) struct Entry {
    /// Its lengths are filled in when it is sent.
    pub(super) prompt: Prompt,
    /// Attached when it is sent.
    pub(super) media: Vec<Media>,
    pub(super) length: ReplyLength,
    /// The user's later turns or, if it is recorded, the messages that each turn adds.
    pub(super) later_turns: Vec<Entry>,
    /// The file's replies go back to the server, and not its own.
    pub(super) is_recorded: bool,
}

impl Entry {
    /// The kinds of turn that are not sent are added to `left_out`.
    pub(super) fn from_field(
        field_value: &Value,
        selection: &Selection,
        left_out: &mut Vec<&str>,
    ) -> Result<Option<Self>, String> {
        match field_value {
            Value::String(text) => match list_in_text(text)? {
                Some(list) => Self::from_field(&list, selection, left_out),
                None => Ok(Some(Self::from_text(text.clone()))),
            },
            Value::Array(ids) if ids.first().is_some_and(Value::is_number) => {
                if ids.len() > Lengths::MAX as usize {
                    return Err("it is over the limit of 4 million token ids".into());
                }
                let ids: Option<_> = ids.iter().map(|id| id.as_u64()?.try_into().ok()).collect();
                let ids = ids.ok_or("token ids must be whole numbers")?;
                Ok(Some(Self::new(Prompt::from_ids(ids), None)))
            }
            _ => Ok(Self::from_conversation(&turns::parse(field_value), selection, left_out)),
        }
    }

    fn from_conversation(
        all: &[Turn],
        selection: &Selection,
        left_out: &mut Vec<&str>,
    ) -> Option<Self> {
        let is_recorded = match (selection.replay, selection.turns) {
            (Replay::Never, _) => false,
            (Replay::All, _) => true,
            (Replay::Agents, None) => recorded::is_agent_session(all),
            (Replay::Agents, Some(turns)) => turns > 1 && recorded::has_tool_results(all),
        };
        match is_recorded {
            true => recorded::entry(all, selection.turns.unwrap_or(usize::MAX), left_out),
            false => Self::from_turns(all, selection.turns.unwrap_or(1), left_out),
        }
    }

    pub(super) fn from_text(text: String) -> Self {
        Self::new(Prompt::from_text(text), None)
    }

    fn new(prompt: Prompt, reply: Option<&Turn>) -> Self {
        let reply =
            reply.filter(|turn| turn.role == Role::Assistant && !turn.text.trim().is_empty());
        Self {
            prompt,
            length: reply
                .map_or(ReplyLength::Unknown, |turn| ReplyLength::OfText(turn.text.clone())),
            media: Vec::new(),
            later_turns: Vec::new(),
            is_recorded: false,
        }
    }

    fn from_turns(all: &[Turn], turns: usize, left_out: &mut Vec<&str>) -> Option<Self> {
        // A piece of a split chat need not start with the user.
        let users = (0..all.len()).filter(|&at| all[at].role == Role::User);
        let users = Vec::from_iter(users.take(turns));
        let first = *users.first()?;
        let plain = |at: usize| Self::new(Prompt::from_text(all[at].text.clone()), all.get(at + 1));
        // OpenAI messages can be sent as they are, without the final reply.
        let end = match turns {
            1 => all.iter().rposition(|turn| turn.role != Role::Assistant)?,
            _ => first,
        };
        let messages: Option<Vec<_>> =
            all[..=end].iter().map(|turn| turn.message.cloned()).collect();
        let sent_whole = messages.as_ref().map_or(0, Vec::len);
        let entry = match messages {
            Some(messages) => {
                let texts = Vec::from_iter(all[..=end].iter().map(|turn| turn.text.as_str()));
                let text = Prompt::from_text(texts.join("\n\n"));
                Self::new(Prompt { messages: Some(messages.into()), ..text }, all.get(end + 1))
            }
            None => plain(first),
        };
        name_unsent_turns(all, sent_whole, &users, left_out);
        Some(Self { later_turns: users[1..].iter().map(|&at| plain(at)).collect(), ..entry })
    }

    /// Puts a system message before its own.
    pub(super) fn add_system(&mut self, content: &Value) {
        let mut messages = self.prompt.take_messages();
        messages.insert(0, json!({"role": "system", "content": content}));
        self.prompt.messages = Some(messages.into());
        self.prompt.text = format!("{}\n\n{}", turns::text_of(content), self.prompt.text);
    }

    /// Itself, and then its later turns.
    pub(super) fn turns(&self) -> impl Iterator<Item = &Self> {
        [self].into_iter().chain(&self.later_turns)
    }

    pub(super) fn is_plain_text(&self) -> bool {
        self.prompt.messages.is_none() && self.prompt.token_ids.is_none()
    }

    /// About how much memory it takes.
    pub(super) fn bytes(&self) -> usize {
        let reply = if let ReplyLength::OfText(text) = &self.length { text.len() } else { 0 };
        size_of::<Self>()
            + self.prompt.bytes()
            + self.media.iter().map(Media::held_bytes).sum::<usize>()
            + reply
            + self.later_turns.iter().map(Self::bytes).sum::<usize>()
    }
}

/// Adds each kind of turn that the request will not have to `left_out`, once. The first
/// `sent_whole` turns are sent as they are, and the user turns at `kept` as plain text.
fn name_unsent_turns(all: &[Turn], sent_whole: usize, kept: &[usize], left_out: &mut Vec<&str>) {
    for (at, turn) in all.iter().enumerate().skip(sent_whole) {
        let kind = match turn.role {
            Role::User if !kept.contains(&at) => "later turns",
            Role::User if turn.has_media => "images or other media",
            Role::Assistant if at < kept[0] => "replies before the first prompt",
            Role::User | Role::Assistant => continue,
            Role::System => "system turns",
            Role::Other => "turns of tools or other speakers",
        };
        if !left_out.contains(&kind) {
            left_out.push(kind);
        }
    }
}

/// A table holds a list or an object as the text of its JSON. `None` for any other text.
pub(super) fn json_in_text(text: &str) -> Result<Option<Value>, String> {
    if !text.trim_start().starts_with(['[', '{'])
        || serde_json::from_str::<IgnoredAny>(text).is_err()
    {
        return Ok(None);
    }
    check_json_size(text, MAX_CONTAINERS)?;
    Ok(serde_json::from_str(text).ok())
}

/// The same, for a list of turns or of ids. `[1]` is more likely a prompt.
pub(super) fn list_in_text(text: &str) -> Result<Option<Value>, String> {
    if !text.trim_start().starts_with('[') {
        return Ok(None);
    }
    Ok(json_in_text(text)?.filter(|list| list.get(1).is_some() || list[0].is_object()))
}
