//! The prompts of a gateway's log, which are sent as they are, at the log's own times.

use std::sync::Arc;

use serde_json::{Map, Value};
use tokentime_record::{Partition, PrefixHashes, SeenPrefixes};

use super::Trace;
use crate::columns::lookup;
use crate::dataset::text_of;
use crate::lengths::estimated_tokens;
use crate::{Prompt, PromptStream};

/// Where gateways put a request's body in a row.
const BODIES: [&str; 6] =
    ["", "request.", "body.", "request.body.", "request_body.", "proxy_server_request."];
const REMEMBERED_BLOCKS: usize = 1_000_000;

/// A prompt as JSON text, which takes far less memory than its values: a string, or `{"messages", "tools"}`.
pub(super) struct Logged(pub(super) Box<str>);

pub(super) fn usual_column(row: &Value) -> Option<String> {
    let names =
        BODIES.iter().flat_map(|body| ["messages", "prompt"].map(|name| format!("{body}{name}")));
    names
        .into_iter()
        .find(|name| lookup(row, name).is_some_and(|own| own.is_string() || own.is_array()))
}

impl Logged {
    /// With an estimate of its tokens. `None` if the row has no prompt there.
    pub(super) fn of(row: &Value, column: &str) -> Option<(Self, u32)> {
        let given = lookup(row, column)?;
        // A table's cell holds a list as text.
        let parsed = given
            .as_str()
            .filter(|text| text.starts_with('['))
            .and_then(|text| serde_json::from_str::<Value>(text).ok());
        let is_chat = |own: &&Value| {
            own.as_array()
                .is_some_and(|all| !all.is_empty() && all.iter().all(|one| one["role"].is_string()))
        };
        let value = match parsed.iter().chain([given]).find(is_chat) {
            Some(messages) => {
                let beside = column
                    .rsplit_once('.')
                    .map_or("tools".into(), |(body, _)| format!("{body}.tools"));
                serde_json::json!({"messages": messages, "tools": lookup(row, &beside).filter(|own| own.is_array())})
            }
            None => given.as_str().filter(|text| !text.is_empty())?.into(),
        };
        let text = value.to_string().into();
        Some((Self(text), estimated_tokens(&prompt_of(value).text)))
    }
}

fn prompt_of(mut value: Value) -> Prompt {
    let Some(messages) = value.get_mut("messages").map(Value::take) else {
        return Prompt::from_text(value.as_str().unwrap_or_default().into());
    };
    let texts = Vec::from_iter(
        messages.as_array().into_iter().flatten().map(|message| text_of(&message["content"])),
    );
    let fields = value["tools"]
        .is_array()
        .then(|| Arc::new(Map::from_iter([("tools".into(), value["tools"].take())])));
    Prompt { text: texts.join("\n\n"), messages: Some(messages), fields, ..Prompt::default() }
}

impl Trace {
    pub(super) fn logged_prompts(self, partition: Partition) -> PromptStream {
        let mut seen = SeenPrefixes::remembering(REMEMBERED_BLOCKS);
        let prompts = self.requests.into_iter().map(move |request| {
            let prompt = prompt_of(
                serde_json::from_str(&self.logged[request.row as usize].0).unwrap_or_default(),
            );
            let shared = seen.add(&PrefixHashes::of(&prompt.text), request.input, request.row);
            Ok(Prompt {
                input_tokens: request.input,
                output_tokens: request.output,
                shared_tokens: Some(shared.map_or(0, |own| own.tokens)),
                ..prompt
            })
        });
        Box::new(partition.pick(prompts))
    }
}
