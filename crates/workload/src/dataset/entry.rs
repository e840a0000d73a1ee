//! Finds the prompt, and the length of its reply, in one entry of a dataset.

use serde_json::Value;

use crate::Prompt;

const MAX_OUTPUT_TOKENS: f64 = 4e6;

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
}

impl Entry {
    /// `None` if the entry holds no prompt.
    pub(super) fn from_json(value: Value) -> Result<Option<Self>, String> {
        let plain = value.as_str().or_else(|| member(&value, &["prompt", "text"])?.as_str());
        let turns = |names| member(&value, names)?.as_array();
        if let Some(name) = ["media_paths", "lora_request"]
            .into_iter()
            .find(|name| member(&value, &[name]).is_some())
        {
            return Err(format!("`{name}` is not supported; remove it"));
        }
        let entry = match (
            turns(&["input_ids", "logits"]),
            turns(&["messages"]),
            turns(&["conversations", "conversation"]),
        ) {
            (Some(ids), ..) => Some(Self::from_ids(ids)?),
            (_, Some(messages), _) => Self::from_messages(messages),
            (_, _, Some(turns)) => Self::from_conversation(turns),
            _ => plain.map(|text| Self::new(text.into(), Length::Unknown)),
        };
        let Some(mut entry) = entry.filter(|entry| !entry.prompt.text.trim().is_empty()) else {
            return Ok(None);
        };
        if let Some(given) =
            member(&value, &["output_tokens", "max_tokens", "max_completion_tokens"])
        {
            entry.length = Length::Tokens(token_count(given)?);
        }
        Ok(Some(entry))
    }

    /// ShareGPT: the first turn of the user, which in a piece of a split chat is not the first.
    fn from_conversation(turns: &[Value]) -> Option<Self> {
        let at = turns.iter().position(is_user)?;
        Some(Self::new(text_of(&turns[at]), Length::of(turns.get(at + 1))))
    }

    fn new(text: String, length: Length) -> Self {
        Self { prompt: Prompt { text, ..Prompt::default() }, length }
    }

    fn from_ids(ids: &[Value]) -> Result<Self, String> {
        let ids: Option<_> = ids.iter().map(|id| id.as_u64()?.try_into().ok()).collect();
        Ok(Self {
            prompt: Prompt::of_ids(ids.ok_or("`input_ids` must be a list of whole numbers")?),
            length: Length::Unknown,
        })
    }

    /// OpenAI messages, sent as they are but for a closing reply, which gives the length.
    fn from_messages(messages: &[Value]) -> Option<Self> {
        messages.iter().find(|message| is_user(message))?;
        let (sent, reply) =
            messages.split_at(messages.iter().rposition(|message| !is_assistant(message))? + 1);
        let text = sent.iter().map(text_of).collect::<Vec<_>>().join("\n\n");
        Some(Self {
            prompt: Prompt { text, messages: Some(sent.into()), ..Prompt::default() },
            length: Length::of(reply.first()),
        })
    }
}

impl Length {
    fn of(reply: Option<&Value>) -> Self {
        let text = reply.filter(|turn| is_assistant(turn)).map(text_of);
        text.filter(|text| !text.trim().is_empty()).map_or(Self::Unknown, Self::Like)
    }
}

/// The first of `names` that has a value, whatever its letter case.
fn member<'a>(value: &'a Value, names: &[&str]) -> Option<&'a Value> {
    let is_set = |value: &Value| !value.is_null() && value != "";
    let named = |name: &&str| {
        value
            .as_object()?
            .iter()
            .find(|(key, value)| key.trim().eq_ignore_ascii_case(name) && is_set(value))
    };
    names.iter().find_map(named).map(|(_, value)| value)
}

fn speaks_as(turn: &Value, names: &[&str]) -> bool {
    let speaker = member(turn, &["from", "role"]).and_then(Value::as_str).unwrap_or_default();
    names.iter().any(|name| speaker.trim().eq_ignore_ascii_case(name))
}

fn is_user(turn: &Value) -> bool {
    speaks_as(turn, &["human", "user"])
}

fn is_assistant(turn: &Value) -> bool {
    speaks_as(turn, &["gpt", "chatgpt", "assistant", "bard", "bing", "model"])
}

fn text_of(turn: &Value) -> String {
    match member(turn, &["value", "content", "text"]) {
        Some(Value::Array(parts)) => parts.iter().map(text_of).collect(),
        text => text.and_then(Value::as_str).unwrap_or_default().into(),
    }
}

fn token_count(value: &Value) -> Result<u32, String> {
    let number =
        value.as_f64().or_else(|| value.as_str()?.trim().parse::<u32>().ok().map(f64::from));
    let whole = number.filter(|n| n.fract() == 0.0 && (1.0..=MAX_OUTPUT_TOKENS).contains(n));
    whole.map(|n| n as u32).ok_or_else(|| {
        format!("the output length must be a whole number from 1 to 4 million, not {value:.40}")
    })
}
