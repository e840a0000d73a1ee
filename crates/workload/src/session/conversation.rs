//! A session whose prompts hold the server's own replies: a chat, or a tool loop.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::sync::Arc;

use serde_json::{Map, Value, json};
use tokentime_record::Nanos;

use super::{Reply, Turn};
use crate::Prompt;
use crate::agent::stand_in_call;
use crate::dataset::text_of;
use crate::lengths::estimated_tokens;

/// One token in every common vocabulary. A skipped turn's reply is made of these.
const FILLER_WORD: &str = " the";

#[derive(Clone)]
pub(crate) struct Conversation {
    /// The first prompt, until it is sent. From then on `messages` has it.
    opening: Option<Box<Prompt>>,
    messages: Vec<Value>,
    fields: Option<Arc<Map<String, Value>>>,
    /// Of the next prompt.
    input_tokens: u32,
    output_tokens: u32,
    shared_tokens: Option<u32>,
    /// What is said after each reply, and how long after it.
    later: VecDeque<(Prompt, Nanos)>,
    /// What is said is always a tool's result, whether or not the reply called one.
    is_agent: bool,
    calls: usize,
    /// False where only lengths matter. Each prompt would otherwise copy all the turns before it.
    pub(super) has_text: bool,
}

impl Conversation {
    pub(crate) fn new(opening: Prompt, later: VecDeque<(Prompt, Nanos)>, is_agent: bool) -> Self {
        Self {
            messages: Vec::new(),
            fields: opening.fields.clone(),
            input_tokens: opening.input_tokens,
            output_tokens: opening.output_tokens,
            shared_tokens: opening.shared_tokens,
            opening: Some(opening.into()),
            later,
            is_agent,
            calls: 0,
            has_text: true,
        }
    }

    pub(super) fn turns(&self) -> Vec<Turn> {
        let mut turns = vec![Turn::in_line(0, Nanos::ZERO, self.input_tokens, self.output_tokens)];
        for (index, (said, pause)) in self.later.iter().enumerate() {
            let input_tokens = turns[index].tokens().saturating_add(said.input_tokens);
            turns.push(Turn::in_line(index + 1, *pause, input_tokens, said.output_tokens));
        }
        turns
    }

    pub(super) fn map_opening(mut self, change: &dyn Fn(Prompt) -> Prompt) -> Self {
        self.opening = self.opening.map(|opening| change(*opening).into());
        self
    }

    pub(super) fn prompt(&mut self) -> Prompt {
        if let Some(opening) = self.take_opening() {
            return opening;
        }
        if !self.has_text {
            self.messages.clear();
        }
        let texts = Vec::from_iter(self.messages.iter().map(|message| {
            let content = &message["content"];
            content.as_str().map_or_else(|| Cow::Owned(text_of(content)), Cow::Borrowed)
        }));
        Prompt {
            text: texts.join("\n\n"),
            messages: Some(self.messages.clone().into()),
            input_tokens: self.input_tokens,
            output_tokens: self.output_tokens,
            shared_tokens: self.shared_tokens,
            fields: self.fields.clone(),
            ..Prompt::default()
        }
    }

    fn take_opening(&mut self) -> Option<Prompt> {
        let opening = *self.opening.take()?;
        if !self.later.is_empty() {
            self.messages = opening.clone().take_messages();
        }
        Some(opening)
    }

    /// Adds the reply, and then what is said next.
    pub(super) fn add_reply(&mut self, reply: Reply) {
        let Some((said, _)) = self.later.pop_front() else { return };
        let sent_back = match reply.had_reasoning {
            true => estimated_tokens(&reply.text).min(reply.tokens),
            false => reply.tokens,
        };
        let so_far = self.input_tokens.saturating_add(sent_back);
        self.shared_tokens = Some(if reply.had_reasoning { self.input_tokens } else { so_far });
        self.input_tokens = so_far.saturating_add(said.input_tokens);
        self.output_tokens = said.output_tokens;
        let mut calls = reply.calls;
        if calls.is_empty() && self.is_agent {
            calls.push(stand_in_call());
        }
        if calls.is_empty() {
            self.messages.extend([
                json!({"role": "assistant", "content": reply.text}),
                json!({"role": "user", "content": said.text}),
            ]);
        } else {
            self.add_calls(&reply.text, calls, &said.text);
        }
    }

    /// `results` is shared out among the calls.
    fn add_calls(&mut self, text: &str, mut calls: Vec<Value>, mut results: &str) {
        for call in calls.iter_mut().filter(|call| call["id"].is_null()) {
            self.calls += 1;
            // Mistral's models take only ids of nine letters and digits.
            call["id"] = format!("call{:05}", self.calls).into();
        }
        self.messages.push(json!({"role": "assistant", "content": text, "tool_calls": calls}));
        for (call, unanswered) in calls.iter().zip((1..=calls.len()).rev()) {
            let share = results.len() / unanswered;
            let end = results.match_indices(' ').map(|(at, _)| at).find(|&at| at >= share);
            let (result, rest) = results.split_at(end.unwrap_or(results.len()));
            self.messages
                .push(json!({"role": "tool", "tool_call_id": call["id"], "content": result}));
            results = rest;
        }
    }

    /// Goes on as if the next prompt had been answered with so many tokens.
    pub(super) fn skip_turn(&mut self, tokens: u32) {
        self.take_opening();
        let prompt_tokens = self.input_tokens;
        self.add_reply(Reply {
            text: FILLER_WORD.repeat(tokens as usize),
            tokens,
            ..Reply::default()
        });
        // The server did not write this reply.
        self.shared_tokens = Some(prompt_tokens);
    }
}
