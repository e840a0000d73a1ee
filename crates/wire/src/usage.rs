//! Reads the counts and timings that servers and services add to a reply, each under its own names.

use tokentime_record::{Nanos, ServerFigures};

use crate::chunk::{Chunk, count, positive, set};
use crate::json::{Cursor, JsonResult, Raw};

/// The server's own figures. They are running totals, so a later chunk's replace an earlier one's.
#[derive(Default)]
pub(crate) struct Reported<'a> {
    pub(crate) server: ServerFigures,
    pub(crate) histogram: Option<Raw<'a>>,
    /// TensorRT-LLM's mean, which counts the prefill as a pass.
    pub(crate) tokens_per_pass: Option<f64>,
    pub(crate) reasoning_tokens: Option<u32>,
    pub(crate) rejected_tokens: Option<u32>,
}

impl<'a> Reported<'a> {
    /// Takes a member about speculation, under vLLM's, TensorRT-LLM's or SGLang's name.
    pub(crate) fn read_speculation(&mut self, key: &str, cursor: &mut Cursor<'a>) -> JsonResult {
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
            "acceptance_histogram" | "spec_correct_drafts_histogram" => {
                set(&mut self.histogram, cursor, Some)
            }
            _ => cursor.skip(),
        }
    }

    /// The details of an input or output count, which OpenAI's and Anthropic's APIs nest in `usage`.
    pub(crate) fn read_token_details(&mut self, cursor: &mut Cursor<'a>) -> JsonResult {
        cursor.object(|key, cursor| match key {
            "cached_tokens" => set(&mut self.server.cached_tokens, cursor, count),
            "reasoning_tokens" | "thinking_tokens" => {
                set(&mut self.reasoning_tokens, cursor, count)
            }
            "rejected_prediction_tokens" => set(&mut self.rejected_tokens, cursor, count),
            _ => cursor.skip(),
        })
    }

    /// Takes a member that is a time in seconds, under Groq's, Cerebras's or Fireworks's name.
    pub(crate) fn read_service_time(&mut self, key: &str, cursor: &mut Cursor<'a>) -> JsonResult {
        let field: TimeField = match key {
            "queue_time" | "prefill-queue-duration" => |s| &mut s.queue,
            "prompt_time" | "prefill-duration" => |s| &mut s.prefill,
            "completion_time" | "generation-duration" => |s| &mut s.decode,
            _ => return cursor.skip(),
        };
        set_time(&mut self.server, field, cursor.raw()?.number().map(|seconds| seconds * 1e3))
    }

    /// SGLang's figures, in seconds.
    pub(crate) fn read_meta_info(&mut self, cursor: &mut Cursor<'a>) -> JsonResult {
        let mut began = None;
        let mut ended = None;
        cursor.object(|key, cursor| match key {
            "queue_time" => self.read_service_time(key, cursor),
            "forward_entry_time" => set(&mut began, cursor, Raw::number),
            "prefill_finished_time" => set(&mut ended, cursor, Raw::number),
            "cached_tokens" => set(&mut self.server.cached_tokens, cursor, count),
            _ => self.read_speculation(key, cursor),
        })?;
        // An instant that was never stamped reads as zero.
        let stamped = began.filter(|&began| began > 0.0).zip(ended);
        let millis = stamped.map(|(began, ended)| (ended - began) * 1e3);
        set_time(&mut self.server, |s| &mut s.prefill, millis)
    }

    /// The `sglext` that SGLang adds to OpenAI's replies when asked.
    pub(crate) fn read_sglang_details(&mut self, cursor: &mut Cursor<'a>) -> JsonResult {
        cursor.object(|key, cursor| match key {
            "spec_tokens_details" => {
                cursor.object(|key, cursor| self.read_speculation(key, cursor))
            }
            "cached_tokens_details" => self.read_cache_tiers(cursor),
            _ => cursor.skip(),
        })
    }

    /// Each cached token is counted once, under the tier where it was found.
    fn read_cache_tiers(&mut self, cursor: &mut Cursor<'a>) -> JsonResult {
        let mut total: Option<u32> = None;
        cursor.object(|tier, cursor| {
            if let ("device" | "host" | "storage", Some(tokens)) = (tier, count(cursor.raw()?)) {
                total = Some(tokens.saturating_add(total.unwrap_or(0)));
            }
            Ok(())
        })?;
        self.server.cached_tokens = total.or(self.server.cached_tokens);
        Ok(())
    }

    /// vLLM's figures. Its time to the first token runs from scheduling, so it is our prefill.
    pub(crate) fn read_vllm_metrics(&mut self, cursor: &mut Cursor<'a>) -> JsonResult {
        cursor.object(|key, cursor| {
            let field: TimeField = match key {
                "queue_time_ms" => |s| &mut s.queue,
                "time_to_first_token_ms" => |s| &mut s.prefill,
                "generation_time_ms" => |s| &mut s.decode,
                "speculative_decoding" => {
                    return cursor.object(|key, cursor| self.read_speculation(key, cursor));
                }
                _ => return cursor.skip(),
            };
            set_time(&mut self.server, field, cursor.raw()?.number())
        })
    }
}

type TimeField = fn(&mut ServerFigures) -> &mut Option<Nanos>;

pub(crate) fn set_time(
    server: &mut ServerFigures,
    field: TimeField,
    millis: Option<f64>,
) -> JsonResult {
    server.has_negative |= millis.is_some_and(|millis| millis < 0.0);
    *field(server) = millis.and_then(Nanos::from_millis_f64);
    Ok(())
}

impl<'a> Chunk<'a> {
    /// The `usage` of OpenAI's APIs, with what other services add to it.
    pub(crate) fn read_usage(&mut self, cursor: &mut Cursor<'a>) -> JsonResult {
        let reported = &mut self.reported;
        let mut total = None;
        let mut cache_writes = None;
        cursor.object(|key, cursor| match key {
            "prompt_tokens" | "input_tokens" => set(&mut self.input_tokens, cursor, positive),
            "completion_tokens" | "output_tokens" => set(&mut self.output_tokens, cursor, positive),
            "total_tokens" => set(&mut total, cursor, positive),
            "prompt_tokens_details"
            | "input_tokens_details"
            | "completion_tokens_details"
            | "output_tokens_details" => reported.read_token_details(cursor),
            "reasoning_tokens" => set(&mut reported.reasoning_tokens, cursor, count),
            "cached_tokens" | "prompt_cache_hit_tokens" | "cache_read_input_tokens" => {
                set(&mut reported.server.cached_tokens, cursor, count)
            }
            "cache_creation_input_tokens" => set(&mut cache_writes, cursor, positive),
            _ => reported.read_service_time(key, cursor),
        })?;
        if let Some(total) = total.filter(|_| cache_writes.is_none()) {
            self.add_reasoning_from(total);
        }
        Ok(())
    }

    /// xAI and Gemini leave reasoning out of the output's count, and have it only in the total.
    fn add_reasoning_from(&mut self, total: u32) {
        let output = self.output_tokens.unwrap_or(0);
        let excess =
            self.input_tokens.and_then(|input| total.checked_sub(input)?.checked_sub(output));
        let Some(excess) = excess.filter(|&excess| excess > 0) else { return };
        let is_reasoning = match self.reported.reasoning_tokens {
            Some(reasoning) => reasoning == excess,
            // Some gateways leave cached tokens out of the input's count in the same way.
            None => self.reported.server.cached_tokens != Some(excess),
        };
        if is_reasoning {
            self.reported.reasoning_tokens = Some(excess);
            self.output_tokens = Some(output + excess);
        }
    }

    /// llama.cpp's figures. Its `prompt_n` leaves out the cached tokens.
    pub(crate) fn read_timings(&mut self, cursor: &mut Cursor<'a>) -> JsonResult {
        let server = &mut self.reported.server;
        let mut uncached = None;
        let mut generated = None;
        cursor.object(|key, cursor| match key {
            "cache_n" => set(&mut server.cached_tokens, cursor, count),
            "prompt_n" => set(&mut uncached, cursor, positive),
            "prompt_ms" => set_time(server, |s| &mut s.prefill, cursor.raw()?.number()),
            "predicted_n" => set(&mut generated, cursor, positive),
            "predicted_ms" => set_time(server, |s| &mut s.decode, cursor.raw()?.number()),
            "draft_n" => set(&mut server.drafted_tokens, cursor, count),
            "draft_n_accepted" => set(&mut server.accepted_tokens, cursor, count),
            _ => cursor.skip(),
        })?;
        self.input_tokens =
            self.input_tokens.or_else(|| uncached?.checked_add(server.cached_tokens?));
        self.output_tokens = self.output_tokens.or(generated);
        Ok(())
    }

    /// Dynamo's `nvext`. Its prefill time includes the prefill worker's queue, and its estimate of the
    /// transfer includes the decode worker's, so neither is what we call by those names.
    pub(crate) fn read_dynamo_details(&mut self, cursor: &mut Cursor<'a>) -> JsonResult {
        let (mut routing, mut prefill, mut hand_over) = (None, None, None);
        cursor.object(|key, cursor| match key {
            "worker_id" => set(&mut self.names.workers, cursor, Some),
            "timing" => cursor.object(|key, cursor| match key {
                "prefill_wait_time_ms" => set(&mut routing, cursor, Raw::number),
                "prefill_time_ms" => set(&mut prefill, cursor, Raw::number),
                "kv_transfer_estimated_latency_ms" => set(&mut hand_over, cursor, Raw::number),
                _ => cursor.skip(),
            }),
            _ => cursor.skip(),
        })?;
        let millis = hand_over.and(prefill).map(|ms| ms + routing.unwrap_or(0.0));
        set_time(&mut self.reported.server, |s| &mut s.prefill_pool, millis)
    }

    /// An object of a service's own: Groq's `x_groq`, Cerebras's `time_info` or Fireworks's `perf_metrics`.
    pub(crate) fn read_service_fields(&mut self, cursor: &mut Cursor<'a>) -> JsonResult {
        cursor.object(|key, cursor| match key {
            "usage" => self.read_usage(cursor),
            "error" => self.read_error(cursor),
            "prompt-tokens" => set(&mut self.input_tokens, cursor, positive),
            "cached-prompt-tokens" => set(&mut self.reported.server.cached_tokens, cursor, count),
            _ => self.reported.read_service_time(key, cursor),
        })
    }
}
