//! What a reply has said so far, and how that becomes a request's record.
//!
//! `add_chunk` runs on a measuring thread for every event. `write_to` does the slower work later.

use tokentime_record::{
    CountSource, Failure, Finish, Nanos, Reads, Request, RunTime, ServerFigures, Status, TextHash,
    ToolCalls,
};

use crate::budget::Lease;
use crate::chunk::{Choice, Chunk, Echo};
use crate::content::Channel;
use crate::counting::{self, Counted};
use crate::events::{Event, Events, Kind, MAX_RESERVED_TOKENS, Mark};
use crate::facts::KnownFacts;
use crate::hidden::{Hidden, Reasoning};
use crate::protocol;
use crate::tool_calls::{CallPieces, is_json};
use crate::usage::Reported;

/// No server drafts more tokens in a step, so a longer acceptance histogram is ignored.
const MAX_DRAFT_TOKENS: usize = 64;
/// A histogram of that many numbers is no longer than this.
const MAX_HISTOGRAM_BYTES: usize = 4096;
/// As many as the longest reply that can be asked for has tokens.
const MAX_EVENTS: u32 = 4_000_000;
/// Real ids and finish reasons are much shorter, and both are stored with every request.
const MAX_ID_BYTES: usize = 200;
const MAX_FINISH_REASON_CHARS: usize = 64;
/// More than most text needs, so that the buffer of a reply rarely has to grow.
const RESERVED_BYTES_PER_TOKEN: usize = 6;
/// English text has about this many bytes a token.
const BYTES_PER_TOKEN: u64 = 4;
/// Events longer than this on average cannot be single tokens.
const LONG_EVENT_BYTES: u64 = 16;

/// Some 60,000 tokens.
const MAX_SCANNED_BYTES: usize = 256 << 10;

const THINK_START: &str = "<think>";
const THINK_END: &str = "</think>";

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Thinking {
    /// No visible text yet, so a `<think>` tag may still open.
    #[default]
    Unknown,
    Inside,
    Over,
}

#[derive(Debug, Default)]
pub struct Trace {
    pub(crate) headers: Option<RunTime>,
    pub(crate) streamed: bool,
    pub(crate) reads: Reads,
    pub(crate) finish_reason: Option<String>,
    events: Events,
    event_count: u32,
    /// Events with output.
    pub(crate) outputs: u32,
    /// The server's latest count of the output.
    reported_tokens: u32,
    token_ids: u32,
    input_tokens: Option<u32>,
    first_answer: Option<RunTime>,
    thinking: Thinking,
    id: Option<String>,
    pub(crate) facts: KnownFacts,
    server: ServerFigures,
    histogram: Option<Vec<u32>>,
    tokens_per_pass: Option<f64>,
    hash: TextHash,
    text_bytes: u64,
    text: Option<String>,
    /// The text is kept only to be scanned, so the start of a very long one will do.
    is_text_capped: bool,
    /// Collected if the request asked for them.
    pub(crate) logprobs: Option<Vec<(TextHash, f32)>>,
    /// The text without its reasoning, where a conversation goes on.
    pub(crate) answer: Option<String>,
    /// The request asked for a reply in JSON.
    pub(crate) expects_json: bool,
    calls: CallPieces,
    first_structured: Option<RunTime>,
    is_tokenless_result: bool,
    /// The reply had text, in which the output could not be told from the prompt.
    has_uncountable_output: bool,
    reasoning: Reasoning,
    /// The events before the first answer, and how many of those had output.
    events_before_answer: u32,
    outputs_before_answer: u32,
    pub(crate) lease: Option<Lease>,
}

impl Trace {
    pub(crate) fn new(expected_tokens: u32, keep_text: bool) -> Self {
        let capacity = expected_tokens.min(MAX_RESERVED_TOKENS) as usize * RESERVED_BYTES_PER_TOKEN;
        Self {
            events: Events::for_tokens(expected_tokens),
            text: Some(String::with_capacity(capacity)),
            is_text_capped: !keep_text,
            ..Self::default()
        }
    }

    pub(crate) fn add_chunk(
        &mut self,
        chunk: &Chunk,
        at: RunTime,
        slack: Nanos,
    ) -> Result<(), Failure> {
        if self.id.is_none() {
            self.id = chunk.id.filter(|id| id.len() <= MAX_ID_BYTES).map(String::from);
        }
        self.facts.add_names(&chunk.names);
        self.is_tokenless_result |= chunk.is_tokenless_result;
        self.input_tokens = chunk.input_tokens.or(self.input_tokens);
        self.take_figures(&chunk.reported);
        self.calls.add(chunk.finished_item.0, at);
        if !chunk.logprobs.0.is_empty()
            && let Some(all) = &mut self.logprobs
        {
            crate::logprobs::add(chunk.logprobs.0, all);
        }
        let kind = self.read_choice(chunk, at);
        let total = chunk.output_tokens.or_else(|| self.count_ids(chunk));
        let delta = total.map(|total| total.saturating_sub(self.reported_tokens));
        // A count on the opening role event belongs to the token that follows it.
        let opens = chunk.choice.is_some() && self.outputs == 0 && self.finish_reason.is_none();
        if kind == Kind::Count && (delta.is_none() || opens) {
            return Ok(());
        }
        self.reported_tokens += delta.unwrap_or(0);
        self.events.push(Event { at, kind, delta, slack });
        self.event_count += 1;
        if self.first_answer.is_none() {
            self.events_before_answer = self.event_count;
            self.outputs_before_answer = self.outputs;
        }
        if self.event_count > MAX_EVENTS {
            self.discard();
            return Err(protocol("the reply passed the limit of 4 million events"));
        }
        Ok(())
    }

    pub(crate) fn add_figures(&mut self, figures: ServerFigures) {
        self.server = figures.or(self.server);
    }

    fn take_figures(&mut self, reported: &Reported) {
        if reported.server != ServerFigures::default() {
            self.add_figures(reported.server);
        }
        self.tokens_per_pass = reported.tokens_per_pass.or(self.tokens_per_pass);
        self.reasoning.counted = reported.reasoning_tokens.or(self.reasoning.counted);
        self.reasoning.rejected_tokens =
            reported.rejected_tokens.or(self.reasoning.rejected_tokens);
        if let Some(histogram) = reported.histogram.filter(|raw| raw.0.len() <= MAX_HISTOGRAM_BYTES)
        {
            self.histogram = serde_json::from_str(histogram.0)
                .ok()
                .filter(|steps: &Vec<u32>| steps.len() <= MAX_DRAFT_TOKENS);
        }
    }

    fn count_ids(&mut self, chunk: &Chunk) -> Option<u32> {
        let ids = chunk.choice.as_ref()?.token_ids;
        self.token_ids = self.token_ids.saturating_add(ids);
        (ids > 0).then_some(self.token_ids)
    }

    fn read_choice(&mut self, chunk: &Chunk, at: RunTime) -> Kind {
        let Some(choice) = &chunk.choice else { return Kind::Count };
        let reasoning_bytes = self.reasoning.bytes;
        let has_output = match chunk.echo {
            Echo::Nothing => self.add_pieces(choice, at),
            echo => self.add_text_after(echo, choice, at),
        };
        self.outputs += u32::from(has_output);
        self.calls.add(choice.calls.0, at);
        self.reasoning.events += u32::from(self.reasoning.bytes > reasoning_bytes);
        self.reasoning.is_opaque |= choice.is_opaque;
        let had_finished = self.finish_reason.is_some();
        if let Some(reason) = choice.finish_reason {
            self.finish_reason = Some(reason.chars().take(MAX_FINISH_REASON_CHARS).collect());
        }
        match choice.finish_reason.map(Finish::of) {
            _ if has_output => Kind::Output,
            // Gateways put an empty choice on the usage event.
            _ if had_finished => Kind::Count,
            Some(Finish::Stop | Finish::ToolCall | Finish::Other) => Kind::Stop,
            Some(_) => Kind::Finish,
            None if choice.has_role || choice.is_opaque => Kind::Count,
            None => Kind::Blank,
        }
    }

    /// Adds a choice's output, and says whether it had any.
    fn add_pieces(&mut self, choice: &Choice, at: RunTime) -> bool {
        let mut has_output = false;
        choice.output(|channel, piece| {
            if channel == Channel::Opaque {
                self.reasoning.is_opaque = true;
                return;
            }
            has_output = true;
            self.add_output(channel, piece, at);
        });
        has_output
    }

    /// The same, for a choice whose text starts with something else than new output.
    fn add_text_after(&mut self, echo: Echo, choice: &Choice, at: RunTime) -> bool {
        let mut text = String::new();
        choice.output(|_, piece| text.push_str(piece));
        self.has_uncountable_output |= echo == Echo::Inseparable;
        let new_text = match echo {
            Echo::Nothing => &text,
            Echo::Output => self.unseen(&text),
            Echo::Prompt(bytes) => text.get(bytes..).unwrap_or_default(),
            Echo::Inseparable => "",
        };
        if new_text.is_empty() {
            return false;
        }
        self.add_output(Channel::Answer, new_text, at);
        true
    }

    /// The part of `text` after the reply so far, or all of it if it does not start with that.
    fn unseen<'a>(&self, text: &'a str) -> &'a str {
        let parts = text.split_at_checked(self.text_bytes as usize);
        parts.filter(|(seen, _)| TextHash::of(seen) == self.hash).map_or(text, |(_, fresh)| fresh)
    }

    fn add_output(&mut self, channel: Channel, piece: &str, at: RunTime) {
        if self.first_answer.is_none() && self.is_answer(channel, piece) {
            self.first_answer = Some(at);
        }
        self.note_reasoning(channel, piece);
        if let Some(answer) = self.answer.as_mut().filter(|_| channel == Channel::Answer) {
            answer.push_str(piece);
        }
        // A tool call's JSON holds random ids and framing, which are not the model's text.
        if channel == Channel::Structured {
            self.first_structured.get_or_insert(at);
        } else {
            self.hash.add(piece);
            self.text_bytes += piece.len() as u64;
            if let Some(text) = &mut self.text {
                let room =
                    if self.is_text_capped { MAX_SCANNED_BYTES - text.len() } else { piece.len() };
                text.push_str(&piece[..piece.floor_char_boundary(room)]);
            }
        }
    }

    fn note_reasoning(&mut self, channel: Channel, piece: &str) {
        match channel {
            Channel::Reasoning | Channel::Summary => {
                self.reasoning.bytes += piece.len() as u64;
                self.reasoning.is_summary |= channel == Channel::Summary;
            }
            Channel::Answer if self.thinking == Thinking::Inside => {
                self.reasoning.bytes += piece.len() as u64;
            }
            // A chat template may have opened the tag, so all the text so far was reasoning.
            Channel::Answer if piece.len() >= THINK_END.len() && piece.contains(THINK_END) => {
                self.reasoning.bytes = self.text_bytes + piece.len() as u64;
            }
            _ => {}
        }
    }

    /// Whether a reader would see an answer here. A server with no reasoning parser leaves
    /// the reasoning in the text, between `<think>` tags.
    fn is_answer(&mut self, channel: Channel, piece: &str) -> bool {
        if channel != Channel::Answer {
            return channel == Channel::Structured;
        }
        let mut visible = piece.trim();
        if self.thinking == Thinking::Unknown && visible.starts_with(THINK_START) {
            self.thinking = Thinking::Inside;
        }
        if self.thinking == Thinking::Inside {
            let Some((_, after)) = visible.split_once(THINK_END) else { return false };
            visible = after.trim();
            self.thinking = Thinking::Over;
        }
        !visible.is_empty()
    }

    /// Charges the budget for what this holds, and for `buffered` more bytes.
    pub(crate) fn account_for(&mut self, buffered: usize) -> Result<(), Failure> {
        let Some(lease) = &mut self.lease else { return Ok(()) };
        let texts: usize =
            [&self.text, &self.answer].into_iter().flatten().map(String::capacity).sum();
        let held = buffered + texts + self.events.held_bytes() + self.calls.held_bytes();
        lease.hold(held).inspect_err(|_| self.discard())
    }

    /// A reply that passed a limit has failed, and its events would be too large to store.
    fn discard(&mut self) {
        self.events = Events::default();
        self.event_count = 0;
        self.text = None;
        self.answer = None;
        self.calls = CallPieces::default();
        self.first_answer = None;
    }

    pub(crate) fn generated_anything(&self) -> bool {
        self.outputs > 0
            || self.reported_tokens > 0
            || self.is_tokenless_result
            || self.has_uncountable_output
    }

    /// A copy with only the events after `mark`, which is then moved past them.
    pub(crate) fn since(&self, mark: &mut Mark) -> Self {
        Self {
            events: self.events.since(mark),
            event_count: 0,
            reads: self.reads.clone(),
            id: self.id.clone(),
            facts: self.facts.clone(),
            finish_reason: None,
            histogram: None,
            text: None,
            logprobs: None,
            answer: None,
            expects_json: false,
            calls: CallPieces::default(),
            // Only the whole reply shows what was hidden.
            reasoning: Reasoning::default(),
            lease: None,
            text_bytes: 0,
            ..*self
        }
    }

    /// What a reader saw of the reply: not its reasoning, whether that had a field or tags.
    pub fn answer(&self) -> &str {
        let text = self.answer.as_deref().unwrap_or_default();
        match text.rsplit_once(THINK_END) {
            Some((_, after)) => after.trim_start(),
            None if text.trim_start().starts_with(THINK_START) => "",
            None => text,
        }
    }

    pub fn calls(&self) -> &CallPieces {
        &self.calls
    }

    /// Whether the model reasoned, so that its answer is not all that it generated.
    pub fn has_reasoning(&self) -> bool {
        self.reasoning.bytes > 0 || self.reasoning.is_opaque || self.reasoning.counted > Some(0)
    }

    /// The server's counts of the prompt and of the reply, as far as it has reported them.
    pub fn counts(&self) -> (Option<u32>, u32) {
        (self.input_tokens, self.reported_tokens.max(self.outputs))
    }

    pub fn has_events(&self) -> bool {
        !self.events.is_empty()
    }

    /// Fills in the reply's side of `request`. `tokenize` is asked only if the server gave no count.
    pub fn write_to(self, request: &mut Request, tokenize: impl FnOnce(&str) -> Option<u32>) {
        self.write_structure(request);
        let hidden =
            self.reasoning.hidden(self.reported_tokens.saturating_sub(self.answer_events()));
        let counted = counting::count(self.sent_events(&hidden), hidden.tokens.unwrap_or(0));
        (request.output_tokens, request.output_source) =
            self.output_count(&counted, tokenize).unzip();
        request.hidden_tokens = hidden.tokens.filter(|_| counted.reported.is_some());
        request.hides_reasoning = hidden.holds_reasoning;
        let asked = request.asked_input_tokens.map(|n| (n, CountSource::Estimated));
        let input = self.input_tokens.map(|n| (n, CountSource::Server)).or(asked);
        (request.input_tokens, request.input_source) = input.unzip();
        request.reply_hash = (self.text_bytes > 0).then_some(self.hash);
        request.reads = Reads { send_slack: request.reads.send_slack, ..self.reads };
        request.headers = self.headers;
        request.streamed = self.streamed;
        request.finish_reason = self.finish_reason;
        request.response_id = self.id;
        request.facts.extend(self.facts.all);
        request.server = self.server;
        // Each pass gives one token of its own; the rest were accepted drafts.
        let implied_accepted = self.tokens_per_pass.filter(|&mean| mean > 1.0).map(|mean| {
            self.reported_tokens - (f64::from(self.reported_tokens) / mean).round() as u32
        });
        request.server.accepted_tokens = self.server.accepted_tokens.or(implied_accepted);
        request.acceptance_histogram = self.histogram;
        request.reply = self.text.filter(|_| !self.is_text_capped);
        if self.streamed {
            request.first_answer = self.first_answer;
            write_events(&counted, request);
        }
    }

    /// Scans the reply, and grades it if it answers a question. A reply that is not text, or whose
    /// text we cannot see, is left unscanned.
    pub fn read_text(&mut self, request: &mut Request, hide: impl FnOnce(&str) -> String) {
        let is_not_text = self.is_tokenless_result
            || self.first_structured.is_some()
            || self.token_ids > 0
            || self.has_reasoning()
            || self.has_uncountable_output;
        let Some(text) =
            self.text.as_deref().filter(|text| !(is_not_text && text.trim().is_empty()))
        else {
            return;
        };
        request.read_reply(text, self.answer(), hide);
        if let Some(question) = &mut request.question {
            question.logprobs = self.logprobs.take().unwrap_or_default();
        }
    }

    fn write_structure(&self, request: &mut Request) {
        // Some APIs stream a call's arguments first, and describe the call when it is whole.
        let calls = self.calls.count(self.first_structured);
        let timed =
            |calls: ToolCalls| ToolCalls { first: calls.first.filter(|_| self.streamed), ..calls };
        request.tool_calls = calls.map(timed);
        // A reply that calls a tool need not follow the schema.
        let is_judged =
            self.expects_json && request.status == Status::Ok && request.tool_calls.is_none();
        request.is_valid_json = is_judged.then(|| is_json(self.answer()));
    }

    fn answer_events(&self) -> u32 {
        self.outputs - self.outputs_before_answer
    }

    /// Where the reasoning is hidden, what came before the answer is at most a summary of it.
    fn sent_events(&self, hidden: &Hidden) -> Vec<Event> {
        let mut events: Vec<Event> = Vec::with_capacity(self.event_count as usize);
        events.extend(self.events.iter());
        if hidden.holds_reasoning {
            for event in events.iter_mut().take(self.events_before_answer as usize) {
                event.kind = Kind::Count;
            }
        }
        events
    }

    fn output_count(
        &self,
        counted: &Counted,
        tokenize: impl FnOnce(&str) -> Option<u32>,
    ) -> Option<(u32, CountSource)> {
        let events = counted.events.len() as u32;
        match (counted.reported, counted.unreported) {
            (Some(reported_tokens), 0) => Some((reported_tokens, CountSource::Server)),
            (Some(reported_tokens), unreported) => {
                Some((reported_tokens.saturating_add(unreported), CountSource::Estimated))
            }
            (None, 0) => self.is_tokenless_result.then_some((0, CountSource::Server)),
            (None, _) => {
                let long = !self.streamed || self.text_bytes > LONG_EVENT_BYTES * u64::from(events);
                let by_size = long.then_some(self.text_bytes.div_ceil(BYTES_PER_TOKEN) as u32);
                let guess = self
                    .text
                    .as_deref()
                    .filter(|_| !self.is_text_capped)
                    .and_then(tokenize)
                    .or(by_size);
                Some((guess.unwrap_or(0).max(events), CountSource::Estimated))
            }
        }
    }
}

fn write_events(counted: &Counted, request: &mut Request) {
    let events = &counted.events;
    request.first_token = events.first().map(|first| first.event.at);
    request.gaps =
        events.windows(2).map(|pair| pair[1].event.at.past(pair[0].event.at).get()).collect();
    if events.iter().any(|one| one.tokens.is_some_and(|tokens| tokens != 1)) {
        request.event_tokens = events.iter().map(|one| one.tokens).collect();
    }
    let slacks = events.iter().zip(0..).map(|(one, position)| (position, one.event.slack));
    request.reads.slack = slacks.filter(|&(_, slack)| slack > Nanos::ZERO).collect();
}
