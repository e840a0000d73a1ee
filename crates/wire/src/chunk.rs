//! The parts of an OpenAI chat or completions reply that timing needs, borrowed from the input.

use crate::content::{Channel, emit_content};
use crate::facts::Names;
use crate::json::{Cursor, JsonResult, Raw};
use crate::usage::Reported;

/// One streamed event, or a whole reply.
#[derive(Default)]
pub(crate) struct Chunk<'a> {
    pub(crate) id: Option<&'a str>,
    pub(crate) names: Names<'a>,
    /// The first choice. More than one is never asked for.
    pub(crate) choice: Option<Choice<'a>>,
    /// The server says that the request has failed. This is the part that says why.
    pub(crate) error: Option<Raw<'a>>,
    /// The API's own mark of the end, where it has no `[DONE]`.
    pub(crate) is_last: bool,
    /// It is a whole answer, of a kind that has no tokens.
    pub(crate) is_tokenless_result: bool,
    /// A whole part of the reply, which may be a tool call. Its tokens came in other events.
    pub(crate) finished_item: Raw<'a>,
    pub(crate) echo: Echo,
    pub(crate) logprobs: Raw<'a>,
    pub(crate) input_tokens: Option<u32>,
    /// The server's count of the output so far.
    pub(crate) output_tokens: Option<u32>,
    pub(crate) reported: Reported<'a>,
}

/// What a choice's text has before its new output.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Echo {
    #[default]
    Nothing,
    /// It may have all the output so far.
    Output,
    /// This many bytes of the prompt.
    Prompt(usize),
    /// Some of the prompt, which cannot be told from the output.
    Inseparable,
}

#[derive(Default)]
pub(crate) struct Choice<'a> {
    pub(crate) reasoning: Raw<'a>,
    pub(crate) summary: Raw<'a>,
    /// It has reasoning that cannot be read, such as an encrypted form or only a signature.
    pub(crate) is_opaque: bool,
    pub(crate) answer: Raw<'a>,
    pub(crate) structured: Raw<'a>,
    /// JSON with tool calls, or with pieces of them, as the API writes those.
    pub(crate) calls: Raw<'a>,
    pub(crate) has_role: bool,
    pub(crate) finish_reason: Option<&'a str>,
    pub(crate) token_ids: u32,
}

/// Some gateways write a count as `12.0`, or as -1 for "unknown".
pub(crate) fn count(value: Raw) -> Option<u32> {
    value.number().filter(|n| (0.0..=f64::from(u32::MAX)).contains(n)).map(|n| n as u32)
}

/// Ollama puts all-zero usage on every event, so zero means "not reported".
pub(crate) fn positive(value: Raw) -> Option<u32> {
    count(value).filter(|&n| n > 0)
}

/// Consumes a value, and stores it in `field` if `read` can convert it.
pub(crate) fn set<'a, T>(
    field: &mut Option<T>,
    cursor: &mut Cursor<'a>,
    read: impl Fn(Raw<'a>) -> Option<T>,
) -> JsonResult {
    *field = read(cursor.raw()?).or(field.take());
    Ok(())
}

/// Consumes a value, and stores whether it has content.
pub(crate) fn set_flag(flag: &mut bool, cursor: &mut Cursor) -> JsonResult {
    *flag = cursor.raw()?.has_content();
    Ok(())
}

impl<'a> Chunk<'a> {
    pub(crate) fn read(&mut self, text: &'a str) -> JsonResult {
        Cursor::document(text, |key, cursor| match key {
            "id" => set(&mut self.id, cursor, Raw::string_content),
            "choices" => cursor.array(|cursor| match self.choice {
                None => self.read_choice(cursor),
                Some(_) => cursor.skip(),
            }),
            "usage" => self.read_usage(cursor),
            "timings" => self.read_timings(cursor),
            "meta_info" => self.reported.read_meta_info(cursor),
            "sglext" => self.reported.read_sglang_details(cursor),
            "metrics" => self.reported.read_vllm_metrics(cursor),
            "nvext" => self.read_dynamo_details(cursor),
            "x_groq" | "time_info" | "perf_metrics" => self.read_service_fields(cursor),
            "error" => self.read_error(cursor),
            "object" => {
                if cursor.raw()?.string_content() == Some("error") {
                    self.error = Some(Raw(text));
                }
                Ok(())
            }
            _ => self.names.read(key, cursor),
        })
    }

    pub(crate) fn read_error(&mut self, cursor: &mut Cursor<'a>) -> JsonResult {
        set(&mut self.error, cursor, |error| error.has_content().then_some(error))
    }

    fn read_choice(&mut self, cursor: &mut Cursor<'a>) -> JsonResult {
        let mut choice = Choice::default();
        let mut has_delta = false;
        let mut whole = None;
        cursor.object(|key, cursor| match key {
            "delta" => {
                has_delta = true;
                cursor.object(|key, cursor| choice.read_message(key, cursor))
            }
            "message" => {
                set(&mut whole, cursor, |message| message.0.starts_with('{').then_some(message))
            }
            "text" => keep(&mut choice.answer, cursor),
            "logprobs" => keep(&mut self.logprobs, cursor),
            "finish_reason" => set(&mut choice.finish_reason, cursor, |reason| {
                reason.string_content().filter(|text| !text.is_empty())
            }),
            "token_ids" => cursor.array(|cursor| {
                choice.token_ids += 1;
                cursor.skip()
            }),
            "usage" => self.read_usage(cursor),
            "error" => self.read_error(cursor),
            "meta_info" => self.reported.read_meta_info(cursor),
            "speculative_decoding" => {
                cursor.object(|key, cursor| self.reported.read_speculation(key, cursor))
            }
            "avg_decoded_tokens_per_iter" => {
                set(&mut self.reported.tokens_per_pass, cursor, Raw::number)
            }
            _ => cursor.skip(),
        })?;
        // Beside a delta, a message repeats all that came before.
        if let Some(message) = whole.filter(|_| !has_delta) {
            Cursor::document(message.0, |key, cursor| choice.read_message(key, cursor))?;
        }
        self.choice = Some(choice);
        Ok(())
    }
}

/// Keeps the first value that has content: some servers send the same output under two names.
pub(crate) fn keep<'a>(field: &mut Raw<'a>, cursor: &mut Cursor<'a>) -> JsonResult {
    let value = cursor.raw()?;
    if field.0.is_empty() && value.has_content() {
        *field = value;
    }
    Ok(())
}

impl<'a> Choice<'a> {
    pub(crate) fn read_message(&mut self, key: &str, cursor: &mut Cursor<'a>) -> JsonResult {
        match key {
            "role" => set_flag(&mut self.has_role, cursor),
            "content" | "refusal" => keep(&mut self.answer, cursor),
            "reasoning" | "reasoning_content" | "reasoning_text" | "reasoning_details"
            | "thinking" => keep(&mut self.reasoning, cursor),
            "tool_calls" | "function_call" => {
                keep(&mut self.calls, &mut cursor.clone())?;
                keep(&mut self.structured, cursor)
            }
            "audio" => keep(&mut self.structured, cursor),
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
        emit_content(self.reasoning, Channel::Reasoning, &mut emit);
        emit_content(self.summary, Channel::Summary, &mut emit);
        emit_content(self.answer, Channel::Answer, &mut emit);
        emit(Channel::Structured, self.structured.0);
    }
}
