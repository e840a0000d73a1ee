//! Finds the prompt, and the length of its reply, in one entry of a dataset.

use serde_json::Value;
use tokentime_input::{Row, member};
use tokentime_record::Lengths;

use super::turns::{self, Turn};
use crate::Prompt;

/// The usual names, the likeliest first. Each may hold text, messages or token ids.
pub(super) const PROMPTS: [&str; 18] = [
    "prompt",
    "messages",
    "text",
    "conversations",
    "conversation",
    "question",
    "instruction",
    "query",
    "problem",
    "turns",
    "input",
    "inputs",
    "content",
    "items",
    "data",
    "chat",
    "dialog",
    "dialogue",
];
const IDS: [&str; 3] = ["input_ids", "logits", "prompt_token_ids"];
const LIMITS: [&str; 7] = [
    "output_tokens",
    "max_tokens",
    "max_completion_tokens",
    "max_output_tokens",
    "max_new_tokens",
    "output_len",
    "output_length",
];
const REPLIES: [&str; 7] =
    ["completion", "response", "answer", "output", "reply", "solution", "target"];
const UNSUPPORTED: [&str; 2] = ["media_paths", "lora_request"];

/// The columns that the user names, where the usual ones will not do.
#[derive(Clone, Debug, Default)]
pub struct Columns {
    pub prompt: Option<String>,
    /// The length of the reply, or a reply of that length.
    pub output: Option<String>,
}

pub(super) enum Length {
    Tokens(u32),
    /// As long as this reply.
    Like(String),
    Unknown,
}

pub(super) struct Entry {
    /// Its lengths are filled in when it is sent.
    pub(super) prompt: Prompt,
    pub(super) length: Length,
    /// The user's later turns.
    pub(super) later: Vec<Entry>,
}

impl Entry {
    /// With up to `turns` turns of the user. `None` if the entry holds no prompt.
    pub(super) fn of(row: &Row, columns: &Columns, turns: usize) -> Result<Option<Self>, String> {
        // A line of an OpenAI batch file wraps its request.
        let value =
            member(&row.value, &["body"]).filter(|body| body.is_object()).unwrap_or(&row.value);
        if let Some(name) = UNSUPPORTED
            .into_iter()
            .find(|name| value.get(name).is_some_and(|given| !given.is_null()))
        {
            return Err(format!("`{name}` is not supported; remove it"));
        }
        let is_list = |held: &&Value| held.is_array();
        let usual = || {
            member(value, &IDS)
                .or(member(value, &["messages", "conversations"]).filter(is_list))
                .or(member(value, &PROMPTS))
        };
        let held = match &columns.prompt {
            Some(name) => member(value, &[name]),
            None => usual().or(value.as_object().is_none().then_some(value)),
        };
        let Some(mut entry) = held.map(|held| Self::holding(held, turns)).transpose()?.flatten()
        else {
            return Ok(None);
        };
        // Alpaca's and Dolly's instructions go with a text to work on.
        let is_instruction = columns.prompt.is_none() && held == member(value, &["instruction"]);
        if let Some(Value::String(context)) =
            member(value, &["input", "context"]).filter(|_| is_instruction)
        {
            entry.prompt.text = format!("{}\n\n{context}", entry.prompt.text);
        }
        entry.length = given_length(row, value, columns)?.unwrap_or(entry.length);
        Ok(Some(entry).filter(|entry| !entry.prompt.text.trim().is_empty()))
    }

    fn holding(held: &Value, turns: usize) -> Result<Option<Self>, String> {
        Ok(match held {
            // A table holds a list as the text of its JSON.
            Value::String(text) => match serde_json::from_str::<Vec<Value>>(text) {
                Ok(list)
                    if list.first().is_some_and(|first| first.is_object() || list.len() > 1) =>
                {
                    Self::holding(&list.into(), turns)?
                }
                _ => Some(Self::new(Prompt::of_text(text.clone()), None)),
            },
            Value::Array(ids) if ids.first().is_some_and(Value::is_number) => {
                let ids: Option<_> = ids.iter().map(|id| id.as_u64()?.try_into().ok()).collect();
                Some(Self::new(Prompt::of_ids(ids.ok_or("token ids must be whole numbers")?), None))
            }
            _ => Self::of_turns(&turns::all(held), turns),
        })
    }

    fn new(prompt: Prompt, reply: Option<&Turn>) -> Self {
        let reply = reply.filter(|turn| turn.role == "assistant" && !turn.text.trim().is_empty());
        Self {
            prompt,
            length: reply.map_or(Length::Unknown, |turn| Length::Like(turn.text.clone())),
            later: Vec::new(),
        }
    }

    fn of_turns(all: &[Turn], turns: usize) -> Option<Self> {
        // A piece of a split chat need not start with the user.
        let mut users = (0..all.len()).filter(|&at| all[at].role == "user");
        let (first, plain) = (users.next()?, |at: usize| {
            Self::new(Prompt::of_text(all[at].text.clone()), all.get(at + 1))
        });
        // OpenAI messages are a request as they stand, less a closing reply.
        let end = if turns > 1 {
            first
        } else {
            all.iter().rposition(|turn| turn.role != "assistant")?
        };
        let entry = match all[..=end]
            .iter()
            .map(|turn| turn.message.cloned())
            .collect::<Option<Vec<_>>>()
        {
            Some(messages) => {
                let text =
                    Vec::from_iter(all[..=end].iter().map(|turn| turn.text.as_str())).join("\n\n");
                Self::new(
                    Prompt { messages: Some(messages.into()), ..Prompt::of_text(text) },
                    all.get(end + 1),
                )
            }
            None => plain(first),
        };
        Some(Self { later: users.take(turns - 1).map(plain).collect(), ..entry })
    }
}

fn given_length(row: &Row, value: &Value, columns: &Columns) -> Result<Option<Length>, String> {
    let (limit, reply) = match columns.output.as_ref().map(|name| member(value, &[name])) {
        Some(named) => {
            (named.filter(|held| row.number(held).is_some() || row.whole(held).is_some()), named)
        }
        None => (member(value, &LIMITS), member(value, &REPLIES)),
    };
    let Some(limit) = limit else {
        return Ok(reply.and_then(Value::as_str).map(|text| Length::Like(text.into())));
    };
    let tokens = row.whole(limit).filter(|tokens| (1..=Lengths::MAX.into()).contains(tokens));
    let refusal = || {
        format!(
            "the output length must be a plain whole number from 1 to 4 million, not {:.40}",
            limit.to_string()
        )
    };
    tokens.map(|tokens| Some(Length::Tokens(tokens as u32))).ok_or_else(refusal)
}
