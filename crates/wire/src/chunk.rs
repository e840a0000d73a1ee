//! The parts of an OpenAI chat or completions reply that timing needs, borrowed from the input.

use serde_json::Value;
use tokentime_record::{Nanos, ServerFigures};

use crate::json::{Cursor, Raw, Walked};
use crate::json_text;

/// One streamed event, or a whole reply.
#[derive(Default)]
pub(crate) struct Chunk<'a> {
    pub(crate) id: Option<&'a str>,
    /// The first; more than one is never asked for.
    pub(crate) choice: Option<Choice<'a>>,
    pub(crate) is_error: bool,
    /// The API's own mark of the end, where it has no `[DONE]`.
    pub(crate) is_last: bool,
    /// It is a whole answer, of a kind that has no tokens.
    pub(crate) is_result: bool,
    /// Its text may repeat all that came before.
    pub(crate) may_repeat: bool,
    pub(crate) input_tokens: Option<u32>,
    /// The server's count of the output so far.
    pub(crate) output_tokens: Option<u32>,
    pub(crate) told: Told<'a>,
}

/// The server's own figures. They are running totals, so a later chunk's replace an earlier one's.
#[derive(Default)]
pub(crate) struct Told<'a> {
    pub(crate) server: ServerFigures,
    pub(crate) histogram: Option<Raw<'a>>,
    /// TensorRT-LLM's mean, which counts the prefill as a pass.
    pub(crate) tokens_per_pass: Option<f64>,
}

impl<'a> Told<'a> {
    /// Takes a member that tells of speculation, under vLLM's, TensorRT-LLM's or SGLang's name.
    fn read_speculation(&mut self, key: &str, cursor: &mut Cursor<'a>) -> Walked {
        let server = &mut self.server;
        match key {
            "num_draft_tokens"
            | "total_draft_tokens"
            | "spec_num_proposed_drafts"
            | "spec_draft_token_num" => set(&mut server.drafted_tokens, cursor, count),
            "num_accepted_draft_tokens"
            | "total_accepted_draft_tokens"
            | "spec_num_correct_drafts"
            | "spec_accept_token_num" => set(&mut server.accepted_tokens, cursor, count),
            "num_spec_steps" | "spec_verify_ct" => set(&mut server.draft_steps, cursor, count),
            "acceptance_histogram" => set(&mut self.histogram, cursor, Some),
            _ => cursor.skip(),
        }
    }
}

#[derive(Default)]
pub(crate) struct Choice<'a> {
    pub(crate) reasoning: Raw<'a>,
    pub(crate) answer: Raw<'a>,
    pub(crate) structured: Raw<'a>,
    pub(crate) has_role: bool,
    pub(crate) finish_reason: Option<&'a str>,
    pub(crate) token_ids: u32,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Channel {
    Answer,
    Reasoning,
    /// A tool call or audio: an answer, but not one made of plain text.
    Structured,
}

/// Some gateways write a count as `12.0`, or as -1 for "unknown".
pub(crate) fn count(value: Raw) -> Option<u32> {
    value.number().filter(|n| (0.0..=f64::from(u32::MAX)).contains(n)).map(|n| n as u32)
}

/// Ollama puts all-zero usage on every event, so zero means "not told".
pub(crate) fn positive(value: Raw) -> Option<u32> {
    count(value).filter(|&n| n > 0)
}

/// Takes a value, and keeps it if `read` makes something of it.
pub(crate) fn set<'a, T>(
    field: &mut Option<T>,
    cursor: &mut Cursor<'a>,
    read: impl Fn(Raw<'a>) -> Option<T>,
) -> Walked {
    *field = read(cursor.raw()?).or(field.take());
    Ok(())
}

pub(crate) fn set_time(
    server: &mut ServerFigures,
    field: fn(&mut ServerFigures) -> &mut Option<Nanos>,
    millis: Option<f64>,
) -> Walked {
    server.has_negative |= millis.is_some_and(|millis| millis < 0.0);
    *field(server) = millis.and_then(Nanos::from_millis_f64);
    Ok(())
}

/// SGLang's figures, in seconds.
pub(crate) fn read_meta_info<'a>(told: &mut Told<'a>, cursor: &mut Cursor<'a>) -> Walked {
    let (mut queue, mut began, mut ended) = (None, None, None);
    cursor.object(|key, cursor| match key {
        "queue_time" => set(&mut queue, cursor, Raw::number),
        "forward_entry_time" => set(&mut began, cursor, Raw::number),
        "prefill_finished_time" => set(&mut ended, cursor, Raw::number),
        "cached_tokens" => set(&mut told.server.cached_tokens, cursor, count),
        _ => told.read_speculation(key, cursor),
    })?;
    let server = &mut told.server;
    set_time(server, |s| &mut s.queue, queue.map(|seconds| seconds * 1e3))?;
    // An instant that was never stamped reads as zero.
    let stamped = began.filter(|&began| began > 0.0).zip(ended);
    set_time(server, |s| &mut s.prefill, stamped.map(|(began, ended)| (ended - began) * 1e3))
}

impl<'a> Chunk<'a> {
    pub(crate) fn read(&mut self, text: &'a str) -> Walked {
        Cursor::document(text, |key, cursor| match key {
            "id" => set(&mut self.id, cursor, Raw::inside),
            "choices" => cursor.array(|cursor| match self.choice {
                None => self.choice.insert(Choice::default()).read(cursor, &mut self.told),
                Some(_) => cursor.skip(),
            }),
            "usage" => self.read_usage(cursor),
            "timings" => self.read_timings(cursor),
            "meta_info" => read_meta_info(&mut self.told, cursor),
            "metrics" => self.read_metrics(cursor),
            "error" => cursor.raw().map(|error| self.is_error |= error.has_content()),
            "object" => cursor.raw().map(|kind| self.is_error |= kind.inside() == Some("error")),
            _ => cursor.skip(),
        })?;
        self.is_error |=
            self.choice.as_ref().is_some_and(|choice| choice.finish_reason == Some("error"));
        Ok(())
    }

    pub(crate) fn read_usage(&mut self, cursor: &mut Cursor<'a>) -> Walked {
        cursor.object(|key, cursor| match key {
            "prompt_tokens" => set(&mut self.input_tokens, cursor, positive),
            "completion_tokens" => set(&mut self.output_tokens, cursor, positive),
            "prompt_tokens_details" => cursor.object(|key, cursor| match key {
                "cached_tokens" => set(&mut self.told.server.cached_tokens, cursor, count),
                _ => cursor.skip(),
            }),
            _ => cursor.skip(),
        })
    }

    /// llama.cpp's figures. Its `prompt_n` leaves out the cached tokens.
    pub(crate) fn read_timings(&mut self, cursor: &mut Cursor<'a>) -> Walked {
        let (server, mut uncached, mut made) = (&mut self.told.server, None, None);
        cursor.object(|key, cursor| match key {
            "cache_n" => set(&mut server.cached_tokens, cursor, count),
            "prompt_n" => set(&mut uncached, cursor, positive),
            "prompt_ms" => set_time(server, |s| &mut s.prefill, cursor.raw()?.number()),
            "predicted_n" => set(&mut made, cursor, positive),
            "predicted_ms" => set_time(server, |s| &mut s.decode, cursor.raw()?.number()),
            "draft_n" => set(&mut server.drafted_tokens, cursor, count),
            "draft_n_accepted" => set(&mut server.accepted_tokens, cursor, count),
            _ => cursor.skip(),
        })?;
        self.input_tokens =
            self.input_tokens.or_else(|| uncached?.checked_add(server.cached_tokens?));
        self.output_tokens = self.output_tokens.or(made);
        Ok(())
    }

    /// vLLM's figures. Its time to the first token runs from scheduling, so it is our prefill.
    fn read_metrics(&mut self, cursor: &mut Cursor<'a>) -> Walked {
        let told = &mut self.told;
        cursor.object(|key, cursor| match key {
            "queue_time_ms" => set_time(&mut told.server, |s| &mut s.queue, cursor.raw()?.number()),
            "time_to_first_token_ms" => {
                set_time(&mut told.server, |s| &mut s.prefill, cursor.raw()?.number())
            }
            "generation_time_ms" => {
                set_time(&mut told.server, |s| &mut s.decode, cursor.raw()?.number())
            }
            "speculative_decoding" => {
                cursor.object(|key, cursor| told.read_speculation(key, cursor))
            }
            _ => cursor.skip(),
        })
    }
}

/// Keeps the first value that has content: some servers send the same output under two names.
pub(crate) fn keep<'a>(field: &mut Raw<'a>, cursor: &mut Cursor<'a>) -> Walked {
    let value = cursor.raw()?;
    if field.0.is_empty() && value.has_content() {
        *field = value;
    }
    Ok(())
}

impl<'a> Choice<'a> {
    fn read(&mut self, cursor: &mut Cursor<'a>, told: &mut Told<'a>) -> Walked {
        let (mut has_delta, mut whole) = (false, None);
        cursor.object(|key, cursor| match key {
            "delta" => {
                has_delta = true;
                cursor.object(|key, cursor| self.read_message(key, cursor))
            }
            "message" => {
                set(&mut whole, cursor, |message| message.0.starts_with('{').then_some(message))
            }
            "meta_info" => read_meta_info(told, cursor),
            "speculative_decoding" => {
                cursor.object(|key, cursor| told.read_speculation(key, cursor))
            }
            "avg_decoded_tokens_per_iter" => set(&mut told.tokens_per_pass, cursor, Raw::number),
            "text" => keep(&mut self.answer, cursor),
            "finish_reason" => set(&mut self.finish_reason, cursor, |reason| {
                reason.inside().filter(|text| !text.is_empty())
            }),
            "token_ids" => cursor.array(|cursor| cursor.skip().map(|()| self.token_ids += 1)),
            _ => cursor.skip(),
        })?;
        // Beside a delta, a message repeats all that came before.
        match whole {
            Some(message) if !has_delta => {
                Cursor::document(message.0, |key, cursor| self.read_message(key, cursor))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn read_message(&mut self, key: &str, cursor: &mut Cursor<'a>) -> Walked {
        match key {
            "role" => cursor.raw().map(|role| self.has_role = role.has_content()),
            "content" | "refusal" => keep(&mut self.answer, cursor),
            "reasoning" | "reasoning_content" | "reasoning_text" | "reasoning_details"
            | "thinking" => keep(&mut self.reasoning, cursor),
            "tool_calls" | "function_call" | "audio" => keep(&mut self.structured, cursor),
            _ => cursor.skip(),
        }
    }

    /// Emits the choice's output, wherever the server put it, in pieces that are never empty.
    pub(crate) fn output(&self, mut emit: impl FnMut(Channel, &str)) {
        let mut emit = |channel, piece: &str| {
            if !piece.is_empty() {
                emit(channel, piece);
            }
        };
        for (raw, channel) in [(self.reasoning, Channel::Reasoning), (self.answer, Channel::Answer)]
        {
            match raw.inside() {
                Some(escaped) => json_text::unescape(escaped, |piece| emit(channel, piece)),
                None if raw.0.is_empty() => {}
                None => parts(&serde_json::from_str(raw.0).unwrap_or_default(), channel, &mut emit),
            }
        }
        emit(Channel::Structured, self.structured.0);
    }
}

/// Content given as a list of typed parts.
fn parts(value: &Value, channel: Channel, emit: &mut impl FnMut(Channel, &str)) {
    match value {
        Value::String(text) => emit(channel, text),
        Value::Array(items) => items.iter().for_each(|item| parts(item, channel, emit)),
        Value::Object(_) => {
            let channel = if value["type"] == "reasoning" { Channel::Reasoning } else { channel };
            parts(&value["thinking"], Channel::Reasoning, emit);
            parts(&value["summary"], channel, emit);
            parts(&value["text"], channel, emit);
            parts(&value["content"], channel, emit);
            if matches!(value["type"].as_str(), Some("tool_use" | "function_call")) {
                emit(Channel::Structured, "call");
            }
        }
        _ => {}
    }
}
