//! What differs between the APIs: where a request goes, what it holds, and how a reply is read.

mod anthropic;
mod embeddings;
mod flexflow;
mod ollama;
mod openai;
mod rerank;
mod responses;
mod sglang;
mod system;
pub(crate) mod tools;
mod transcription;

use serde_json::{Map, Value, json};
use tokentime_record::Api;

use crate::chunk::Chunk;
use crate::json::JsonResult;
use crate::{Field, Provider};

pub const APIS: [Api; 11] = [
    Api::Chat,
    Api::Completions,
    Api::Responses,
    Api::Embeddings,
    Api::Anthropic,
    Api::Sglang,
    Api::Ollama,
    Api::Flexflow,
    Api::Rerank,
    Api::Transcription,
    Api::ChatEmbeddings,
];

pub struct Dialect {
    pub path: &'static str,
    /// The path is under `/v1`.
    pub is_versioned: bool,
    pub framing: Framing,
    pub takes: Takes,
    /// The field that limits a reply's length, if it has one.
    pub limit: Option<&'static str>,
    /// The object that holds the limit and the sampling options, if it is not the body itself.
    pub(crate) options_object: Option<&'static str>,
    pub(crate) has_model: bool,
    /// The optional fields that it may understand.
    pub(crate) fields: &'static [Field],
    /// The members of a body that hold the prompt.
    pub(crate) prompt: fn(&Input) -> Value,
    /// Rewrites a prompt's own fields from the form of OpenAI's chat API.
    pub(crate) translate: fn(&mut Map<String, Value>),
    pub(crate) read: for<'a> fn(&mut Chunk<'a>, &'a str) -> JsonResult,
}

/// How a streamed reply is cut into events.
#[derive(Clone, Copy, PartialEq)]
pub enum Framing {
    Events,
    Lines,
    /// It does not stream.
    None,
}

/// What a prompt may be, besides text.
#[derive(Clone, Copy, PartialEq)]
pub enum Takes {
    Messages,
    TokenIds,
    TextOnly,
    /// One sound file, and no text. The body is a form.
    Audio,
}

impl Dialect {
    pub fn of(api: Api) -> &'static Self {
        match api {
            Api::Chat => &openai::CHAT,
            Api::Completions => &openai::COMPLETIONS,
            Api::Responses => &responses::DIALECT,
            Api::Embeddings => &embeddings::DIALECT,
            Api::ChatEmbeddings => &embeddings::OF_MESSAGES,
            Api::Rerank => &rerank::DIALECT,
            Api::Transcription => &transcription::DIALECT,
            Api::Anthropic => &anthropic::DIALECT,
            Api::Sglang => &sglang::DIALECT,
            Api::Ollama => &ollama::DIALECT,
            Api::Flexflow => &flexflow::DIALECT,
        }
    }

    pub fn content_type(&self) -> &'static str {
        if self.takes == Takes::Audio { crate::form::CONTENT_TYPE } else { "application/json" }
    }

    pub fn has_field(&self, field: Field) -> bool {
        self.fields.contains(&field)
    }
}

/// A prompt. Its messages, in OpenAI's chat form, or its ids are sent where the API takes them.
#[derive(Clone, Copy, Default)]
pub struct Input<'a> {
    pub text: &'a str,
    pub messages: Option<&'a Value>,
    pub ids: Option<&'a [u32]>,
    /// Where one request embeds or ranks several.
    pub texts: &'a [String],
    /// Its own tools, schema and sampling, in the form of OpenAI's chat API or in the API's own.
    pub fields: Option<&'a Map<String, Value>>,
    /// When it is asked, if its answer is known.
    pub stage: Option<tokentime_record::Stage>,
    /// These two are set by the body's template.
    pub provider: Provider,
    pub asks_for_caching: bool,
}

impl Input<'_> {
    fn ids_or_text(&self) -> Value {
        self.ids.map_or_else(|| self.text.into(), Value::from)
    }

    fn chat(&self) -> Vec<Value> {
        let mut given = self.messages.and_then(Value::as_array).cloned();
        given.iter_mut().flatten().for_each(|message| self.provider.fit_message(message));
        given.unwrap_or_else(|| vec![json!({"role": "user", "content": self.text})])
    }

    /// Whether it says itself what Anthropic is to cache.
    pub(crate) fn has_cache_marks(&self) -> bool {
        let messages = self.messages.and_then(Value::as_array).into_iter().flatten();
        let parts = messages.filter_map(|message| message["content"].as_array()).flatten();
        let tools = self.fields.and_then(|own| own.get("tools")?.as_array()).into_iter().flatten();
        parts.chain(tools).any(|one| one.get(Field::CacheControl.name()).is_some())
            || self.fields.is_some_and(|own| own.contains_key(Field::CacheControl.name()))
    }

    /// The messages, with each text and each image of a list of parts rewritten.
    fn chat_with(&self, text: fn(&mut Value), image: fn(&str) -> Value) -> Vec<Value> {
        let mut messages = self.chat();
        let lists =
            messages.iter_mut().filter_map(|message| message.get_mut("content")?.as_array_mut());
        for part in lists.flatten() {
            match (part["image_url"]["url"].as_str(), part.get("text")) {
                (Some(url), _) => *part = image(url),
                (_, Some(_)) => text(part),
                _ => {}
            }
        }
        messages
    }
}

/// Fields of OpenAI's chat API that neither Anthropic's nor the Responses API has.
const ONLY_IN_CHAT: [&str; 9] = [
    "seed",
    "frequency_penalty",
    "presence_penalty",
    "logit_bias",
    "logprobs",
    "n",
    "functions",
    "function_call",
    "reasoning_effort",
];

fn remove_fields(fields: &mut Map<String, Value>, names: &[&str]) {
    fields.retain(|name, _| !names.contains(&name.as_str()));
}

fn keep_members(message: &mut Value, names: &[&str]) {
    if let Some(members) = message.as_object_mut().filter(|all| all.contains_key("role")) {
        members.retain(|name, _| names.contains(&name.as_str()));
    }
}

/// The media type and the base64 of a `data:` URL.
fn embedded(url: &str) -> Option<(&str, &str)> {
    url.strip_prefix("data:")?.split_once(";base64,")
}
