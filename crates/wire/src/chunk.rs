//! The parts of an OpenAI chat or completions reply that timing needs, borrowed from the input.

use std::fmt;

use serde::de::{IgnoredAny, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;
use tokentime_record::{Nanos, ServerFigures};

use crate::json_text;

/// One streamed event, or a whole reply.
#[derive(Deserialize)]
pub(crate) struct Chunk<'a> {
    #[serde(borrow)]
    pub(crate) id: Option<&'a RawValue>,
    #[serde(borrow, default, rename = "choices", deserialize_with = "first_choice")]
    pub(crate) choice: Option<Choice<'a>>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
    #[serde(borrow)]
    object: Option<&'a RawValue>,
    usage: Option<Usage>,
    /// llama.cpp's figures.
    timings: Option<Timings>,
    /// vLLM's figures. Other servers use this name for other shapes, so it is read apart.
    #[serde(borrow)]
    metrics: Option<&'a RawValue>,
}

#[derive(Deserialize)]
pub(crate) struct Choice<'a> {
    #[serde(borrow)]
    delta: Option<Message<'a>>,
    #[serde(borrow)]
    message: Option<Message<'a>>,
    #[serde(borrow)]
    text: Option<&'a RawValue>,
    #[serde(borrow)]
    finish_reason: Option<&'a RawValue>,
    pub(crate) token_ids: Option<Vec<IgnoredAny>>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Message<'a> {
    role: Option<&'a RawValue>,
    content: Option<&'a RawValue>,
    refusal: Option<&'a RawValue>,
    reasoning: Option<&'a RawValue>,
    reasoning_content: Option<&'a RawValue>,
    reasoning_text: Option<&'a RawValue>,
    reasoning_details: Option<&'a RawValue>,
    thinking: Option<&'a RawValue>,
    tool_calls: Option<&'a RawValue>,
    function_call: Option<&'a RawValue>,
    audio: Option<&'a RawValue>,
}

// Counts are read as floats because some gateways write `12.0`, or -1 for "unknown".
#[derive(Deserialize)]
struct Usage {
    prompt_tokens: Option<f64>,
    completion_tokens: Option<f64>,
    prompt_tokens_details: Option<PromptDetails>,
}

#[derive(Deserialize)]
struct PromptDetails {
    cached_tokens: Option<f64>,
}

#[derive(Deserialize)]
struct Timings {
    cache_n: Option<f64>,
    prompt_n: Option<f64>,
    prompt_ms: Option<f64>,
    predicted_n: Option<f64>,
    predicted_ms: Option<f64>,
    draft_n: Option<f64>,
    draft_n_accepted: Option<f64>,
}

#[derive(Deserialize)]
struct Metrics {
    queue_time_ms: Option<f64>,
    /// Runs from scheduling, so it is our prefill.
    time_to_first_token_ms: Option<f64>,
    generation_time_ms: Option<f64>,
    speculative_decoding: Option<Speculation>,
}

#[derive(Deserialize)]
struct Speculation {
    num_draft_tokens: Option<f64>,
    num_accepted_draft_tokens: Option<f64>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Channel {
    Answer,
    Reasoning,
    /// A tool call or audio: an answer, but not one made of plain text.
    Structured,
}

fn count(value: Option<f64>) -> Option<u32> {
    value.filter(|n| (0.0..=f64::from(u32::MAX)).contains(n)).map(|n| n as u32)
}

/// Ollama puts all-zero usage on every event, so zero means "not told".
fn positive(value: Option<f64>) -> Option<u32> {
    count(value).filter(|&n| n > 0)
}

fn has_content(raw: &RawValue) -> bool {
    !matches!(raw.get(), "false")
        && !raw.get().trim_matches(['"', '[', ']', '{', '}', ' ']).is_empty()
}

impl Chunk<'_> {
    pub(crate) fn is_error(&self) -> bool {
        self.error.is_some_and(has_content)
            || self.object.and_then(json_text::inside) == Some("error")
            || self.choice.as_ref().and_then(Choice::finish_reason) == Some("error")
    }

    pub(crate) fn input_tokens(&self) -> Option<u32> {
        // `prompt_n` leaves out the cached tokens.
        let timed = |t: &Timings| positive(Some(t.prompt_n? + t.cache_n?));
        let used = self.usage.as_ref().and_then(|usage| positive(usage.prompt_tokens));
        used.or_else(|| self.timings.as_ref().and_then(timed))
    }

    /// The server's count of the output so far.
    pub(crate) fn output_tokens(&self) -> Option<u32> {
        let used = self.usage.as_ref().and_then(|usage| positive(usage.completion_tokens));
        used.or_else(|| positive(self.timings.as_ref()?.predicted_n))
    }

    /// Overwrites the figures that this chunk gives; all of them are running totals.
    pub(crate) fn update(&self, figures: &mut ServerFigures) {
        fn set<T>(figure: &mut Option<T>, value: Option<T>) {
            *figure = value.or(figure.take());
        }
        let span = |millis: Option<f64>| millis.and_then(Nanos::from_millis_f64);
        if let Some(timings) = &self.timings {
            set(&mut figures.prefill, span(timings.prompt_ms));
            set(&mut figures.decode, span(timings.predicted_ms));
            set(&mut figures.cached_tokens, count(timings.cache_n));
            set(&mut figures.drafted_tokens, count(timings.draft_n));
            set(&mut figures.accepted_tokens, count(timings.draft_n_accepted));
        }
        if let Some(Ok(metrics)) =
            self.metrics.map(|raw| serde_json::from_str::<Metrics>(raw.get()))
        {
            set(&mut figures.queue, span(metrics.queue_time_ms));
            set(&mut figures.prefill, span(metrics.time_to_first_token_ms));
            set(&mut figures.decode, span(metrics.generation_time_ms));
            if let Some(speculation) = metrics.speculative_decoding {
                set(&mut figures.drafted_tokens, count(speculation.num_draft_tokens));
                set(&mut figures.accepted_tokens, count(speculation.num_accepted_draft_tokens));
            }
        }
        if let Some(Usage { prompt_tokens_details: Some(details), .. }) = &self.usage {
            set(&mut figures.cached_tokens, count(details.cached_tokens));
        }
    }
}

impl<'a> Choice<'a> {
    fn message(&self) -> Option<&Message<'a>> {
        self.delta.as_ref().or(self.message.as_ref())
    }

    pub(crate) fn finish_reason(&self) -> Option<&'a str> {
        self.finish_reason.and_then(json_text::inside).filter(|reason| !reason.is_empty())
    }

    pub(crate) fn has_role(&self) -> bool {
        self.message().and_then(|message| message.role).is_some_and(has_content)
    }

    /// Emits the choice's output, wherever the server put it, in pieces that are never empty.
    pub(crate) fn output(&self, mut emit: impl FnMut(Channel, &str)) {
        let mut emit = |channel, piece: &str| {
            if !piece.is_empty() {
                emit(channel, piece);
            }
        };
        let Some(m) = self.message() else {
            return text_of(self.text, Channel::Answer, &mut emit);
        };
        // Some servers send the same reasoning under two names.
        let names =
            [m.reasoning, m.reasoning_content, m.reasoning_text, m.thinking, m.reasoning_details];
        let reasoning = names.into_iter().flatten().find(|raw| raw.get() != "\"\"");
        text_of(reasoning, Channel::Reasoning, &mut emit);
        text_of(m.content, Channel::Answer, &mut emit);
        text_of(m.refusal, Channel::Answer, &mut emit);
        for raw in [m.tool_calls, m.function_call, m.audio].into_iter().flatten() {
            if has_content(raw) {
                emit(Channel::Structured, raw.get());
            }
        }
    }
}

fn text_of(raw: Option<&RawValue>, channel: Channel, emit: &mut impl FnMut(Channel, &str)) {
    let Some(raw) = raw else { return };
    match json_text::inside(raw) {
        Some(escaped) => json_text::unescape(escaped, |piece| emit(channel, piece)),
        None if has_content(raw) => {
            parts(&serde_json::from_str(raw.get()).unwrap_or_default(), channel, emit)
        }
        None => {}
    }
}

/// Content given as a list of typed parts.
fn parts(value: &Value, channel: Channel, emit: &mut impl FnMut(Channel, &str)) {
    match value {
        Value::String(text) => emit(channel, text),
        Value::Array(items) => items.iter().for_each(|item| parts(item, channel, emit)),
        Value::Object(_) => {
            parts(&value["thinking"], Channel::Reasoning, emit);
            parts(&value["summary"], channel, emit);
            parts(&value["text"], channel, emit);
        }
        _ => {}
    }
}

/// Reads the first choice without building a list. More than one is never asked for.
fn first_choice<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Choice<'de>>, D::Error> {
    struct First;

    impl<'de> Visitor<'de> for First {
        type Value = Option<Choice<'de>>;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("a list of choices")
        }

        fn visit_unit<E>(self) -> Result<Self::Value, E> {
            Ok(None)
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
            let first = items.next_element()?;
            while first.is_some() && items.next_element::<IgnoredAny>()?.is_some() {}
            Ok(first)
        }
    }

    input.deserialize_any(First)
}
