//! What one request asks.

use std::fmt::Write;
use std::sync::Arc;

use serde_json::{Map, Value, json};
use tokentime_record::{Nanos, Question};

use crate::{Position, PromptStream, Session};

#[derive(Clone, Default)]
pub struct Prompt {
    /// The whole prompt as plain text.
    pub text: String,
    /// The chat messages, where the prompt is more than one text from the user.
    pub messages: Option<Value>,
    /// Sent instead of the text. The text is then these ids in decimal.
    pub token_ids: Option<Vec<u32>>,
    /// The separate texts of a request that embeds or ranks several. The text is then all of them.
    pub texts: Vec<String>,
    /// How long its audio plays.
    pub audio: Option<Nanos>,
    pub input_tokens: u32,
    pub output_tokens: u32,
    /// How many of its first tokens an earlier prompt also had. Set only if prefixes are shared on purpose.
    pub shared_tokens: Option<u32>,
    /// The number and the tokens of the prefix that it drew from a pool.
    pub prefix: Option<(u64, u32)>,
    /// Its own tools, schema and sampling.
    pub fields: Option<Arc<Map<String, Value>>>,
    /// Its place in a session.
    pub position: Option<Position>,
    /// The rest of the session, if this prompt starts one.
    pub session: Option<Box<Session>>,
    /// The number of the session that this prompt of the warm-up fills the cache for.
    pub primes: Option<u64>,
    pub question: Option<Box<Question>>,
}

impl Prompt {
    pub(crate) fn from_text(text: String) -> Self {
        Self { text, ..Self::default() }
    }

    pub(crate) fn from_ids(ids: Vec<u32>) -> Self {
        let mut text = String::new();
        for id in &ids {
            _ = write!(text, "{id} ");
        }
        text.pop();
        Self { text, input_tokens: ids.len() as u32, token_ids: Some(ids), ..Self::default() }
    }

    /// About how much memory its text, messages, ids and fields take.
    pub fn bytes(&self) -> usize {
        self.text.len()
            + self.texts.iter().map(String::len).sum::<usize>()
            + self.messages.as_ref().map_or(0, json_bytes)
            + self.token_ids.as_deref().map_or(0, size_of_val)
            + self.fields.iter().flat_map(|all| all.values()).map(json_bytes).sum::<usize>()
    }

    /// Takes its messages out, to be changed and put back.
    pub(crate) fn take_messages(&mut self) -> Vec<Value> {
        match self.messages.take() {
            Some(Value::Array(messages)) => messages,
            _ => vec![json!({"role": "user", "content": self.text})],
        }
    }
}

/// Makes one request of every `size` prompts. A model reads a query of `query_tokens` with each.
pub fn grouped(mut prompts: PromptStream, size: u32, query_tokens: u32) -> PromptStream {
    Box::new(std::iter::from_fn(move || {
        let mut group = Prompt::default();
        for prompt in prompts.by_ref().take(size as usize) {
            let Ok(prompt) = prompt else { return Some(prompt) };
            group.input_tokens =
                group.input_tokens.saturating_add(prompt.input_tokens + query_tokens);
            group.texts.push(prompt.text);
        }
        group.text = group.texts.join("\n\n");
        (!group.texts.is_empty()).then_some(Ok(group))
    }))
}

fn json_bytes(value: &Value) -> usize {
    // Twice the value's own size allows for a member's key and hash, and for spare capacity.
    let overhead = 2 * size_of::<Value>();
    overhead
        + match value {
            Value::String(text) => text.len(),
            Value::Array(items) => items.iter().map(json_bytes).sum(),
            Value::Object(members) => {
                members.iter().map(|(key, value)| key.len() + json_bytes(value)).sum()
            }
            _ => 0,
        }
}
