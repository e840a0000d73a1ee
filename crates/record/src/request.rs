//! One request as it happened: a line of `requests.jsonl`.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{CodeWord, Facts, Finish, Nanos, PrefixHashes, Question, RunTime, TextHash, TextScan};

/// The instants and counts of one request. docs/run-format.md describes each field.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Request {
    /// Position in the schedule. Warm-up requests are numbered apart.
    pub index: u64,
    #[serde(default)]
    pub warmup: bool,
    pub wave: Option<u64>,
    /// Its index among the manifest's `targets`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<u16>,
    /// Its index among the manifest's `classes`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub class: Option<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub conversation: Option<u64>,
    /// From 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub turn: Option<u16>,
    /// The turns that its session was to have, with those of subagents.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session_turns: Option<u16>,
    /// Which of its session's subagents sent it, from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subagent: Option<u16>,
    /// If prefixes are shared on purpose, how many of its first tokens an earlier request had too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shared_tokens: Option<u32>,
    /// How long the audio in its prompt plays, if the file's header says.
    #[serde(rename = "audio_ns", skip_serializing_if = "Option::is_none")]
    pub audio: Option<Nanos>,
    pub status: Status,
    pub error: Option<Failure>,
    /// How long the server, in refusing it, asked the client to wait.
    #[serde(rename = "retry_after_ns", skip_serializing_if = "Option::is_none")]
    pub retry_after: Option<Nanos>,
    #[serde(rename = "due_ns")]
    pub due: RunTime,
    /// When a slot under the cap came free, if the request had to wait for one.
    #[serde(rename = "place_ns")]
    pub slot_freed: Option<RunTime>,
    /// Time spent opening connections between `due` and `sent`.
    #[serde(rename = "connect_ns")]
    pub connect: Option<Nanos>,
    #[serde(rename = "sent_ns")]
    pub sent: Option<RunTime>,
    #[serde(rename = "headers_ns")]
    pub headers: Option<RunTime>,
    #[serde(rename = "first_token_ns")]
    pub first_token: Option<RunTime>,
    #[serde(rename = "first_answer_ns")]
    pub first_answer: Option<RunTime>,
    #[serde(rename = "end_ns")]
    pub end: RunTime,
    /// False when the reply came as one document, whatever was asked for.
    pub streamed: bool,
    #[serde(default, skip_serializing_if = "Detail::is_whole")]
    pub detail: Detail,
    /// The prompt's length by the workload's own count, without a chat template.
    pub asked_input_tokens: Option<u32>,
    pub asked_output_tokens: Option<u32>,
    pub input_tokens: Option<u32>,
    pub input_source: Option<CountSource>,
    pub output_tokens: Option<u32>,
    pub output_source: Option<CountSource>,
    /// The part of `output_tokens` that the server counted and never sent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hidden_tokens: Option<u32>,
    /// The model reasoned, and that was not sent. Without `hidden_tokens`, its length is unknown.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub hides_reasoning: bool,
    pub finish_reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool_calls: Option<ToolCalls>,
    /// Whether the reply was valid JSON, if the request asked for that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub is_valid_json: Option<bool>,
    pub response_id: Option<String>,
    #[serde(default, skip_serializing_if = "Facts::is_empty")]
    pub facts: Facts,
    pub prompt_hash: Option<TextHash>,
    /// Present where prompts may begin alike.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prefix: Option<PrefixHashes>,
    pub reply_hash: Option<TextHash>,
    /// Absent unless the reply was whole, and was text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<TextScan>,
    /// Those that the reply held.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub code_words: Vec<CodeWord>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub question: Option<Box<Question>>,
    #[serde(default)]
    pub resends: Resends,
    #[serde(default)]
    pub server: ServerFigures,
    #[serde(default)]
    pub reads: Reads,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prompt: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reply: Option<String>,
    /// How many steps accepted no drafted token, one, and so on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub acceptance_histogram: Option<Vec<u32>>,
    /// Tokens in each event, if the server reported them and some event did not hold exactly one.
    pub event_tokens: Option<Vec<u32>>,
    /// Nanoseconds from each token event to the next.
    #[serde(rename = "gaps_ns", default)]
    pub gaps: Vec<u64>,
}

impl Request {
    /// The output tokens that were sent to us.
    pub fn streamed_tokens(&self) -> Option<u32> {
        match self.hidden_tokens {
            Some(hidden) => Some(self.output_tokens?.saturating_sub(hidden)),
            None if self.hides_reasoning => None,
            None => self.output_tokens,
        }
    }

    pub fn finish(&self) -> Option<Finish> {
        self.finish_reason.as_deref().map(Finish::of)
    }

    /// Turns a recorded success into a failure, if its finish reason says that the server aborted it.
    pub(crate) fn fail_if_aborted(&mut self) {
        if self.status == Status::Ok
            && let Some(failure) = self.finish_reason.as_deref().and_then(Failure::of_finish)
        {
            self.status = Status::Failed;
            self.error = Some(failure);
        }
    }

    pub fn event_count(&self) -> usize {
        self.first_token.map_or(0, |_| self.gaps.len() + 1)
    }

    /// The instant of each token event.
    pub fn event_times(&self) -> impl Iterator<Item = RunTime> + '_ {
        self.first_token.into_iter().flat_map(|first| {
            let later = self.gaps.iter().scan(first, |at, &gap| {
                *at = *at + Nanos::new(gap);
                Some(*at)
            });
            std::iter::once(first).chain(later)
        })
    }

    pub fn last_token(&self) -> Option<RunTime> {
        match self.detail {
            Detail::Events => {}
            Detail::Ends => return self.first_token.map(|_| self.end),
            Detail::Apart => return None,
        }
        let span = self.gaps.iter().fold(0u64, |sum, &gap| sum.saturating_add(gap));
        self.first_token.map(|first| first + Nanos::new(span))
    }

    /// Puts every instant on another clock.
    pub fn move_times(&mut self, moved: impl Fn(RunTime) -> RunTime) {
        let instants = [
            &mut self.slot_freed,
            &mut self.sent,
            &mut self.headers,
            &mut self.first_token,
            &mut self.first_answer,
        ];
        let first_call = self.tool_calls.as_mut().and_then(|calls| calls.first.as_mut());
        let always = [&mut self.due, &mut self.end];
        for at in instants.into_iter().flatten().chain(first_call).chain(always) {
            *at = moved(*at);
        }
    }

    /// Joins two checkpoints of a running request: `self`, and the one that followed it.
    pub fn followed_by(self, mut later: Self) -> Self {
        if self.event_tokens.is_some() || later.event_tokens.is_some() {
            let counts = |r: &Self| r.event_tokens.clone().unwrap_or(vec![1; r.event_count()]);
            later.event_tokens = Some([counts(&self), counts(&later)].concat());
        }
        let Some(last) = self.last_token() else { return later };
        let gap_between = later.first_token.map(|first| first.past(last).get());
        let shift = self.event_count() as u32;
        let moved = later.reads.slack.iter().map(|&(event, slack)| (event + shift, slack));
        later.reads.slack = self.reads.slack.iter().copied().chain(moved).collect();
        later.gaps = self.gaps.into_iter().chain(gap_between).chain(later.gaps).collect();
        later.first_token = self.first_token;
        later.output_tokens =
            self.output_tokens.map(|n| n.saturating_add(later.output_tokens.unwrap_or(0)));
        if later.output_source != Some(CountSource::Estimated) {
            later.output_source = self.output_source;
        }
        later
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    #[default]
    Ok,
    Failed,
    /// Dropped on purpose, as part of the workload.
    Cancelled,
    /// Still running when the run stopped.
    Unfinished,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CountSource {
    Server,
    Estimated,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub kind: ErrorKind,
    pub message: String,
    pub http_status: Option<u16>,
}

impl Failure {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), http_status: None }
    }

    /// The failure that a finish reason stands for, if it says that the server gave up.
    pub fn of_finish(reason: &str) -> Option<Self> {
        (Finish::of(reason) == Finish::Abort).then(|| {
            let message = format!("the server gave up the reply (finish reason: {reason})");
            Self::new(ErrorKind::StreamError, message)
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ErrorKind {
    Connect,
    Tls,
    Status,
    StreamError,
    Protocol,
    Timeout,
    Truncated,
    Empty,
}

impl fmt::Display for ErrorKind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

/// The tool calls in a reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ToolCalls {
    pub count: u16,
    /// Those whose arguments are valid JSON.
    pub valid: u16,
    /// When the first began to arrive, in a streamed reply.
    #[serde(rename = "first_ns")]
    pub first: Option<RunTime>,
}

/// How often a request was sent again, by cause.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Resends {
    pub closed_socket: u32,
    pub refused_field: u32,
}

/// What the server said of this request, translated to our definitions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ServerFigures {
    #[serde(rename = "queue_ns")]
    pub queue: Option<Nanos>,
    /// Scheduling to first token.
    #[serde(rename = "prefill_ns")]
    pub prefill: Option<Nanos>,
    /// First token to last.
    #[serde(rename = "decode_ns")]
    pub decode: Option<Nanos>,
    /// The wait for the model to be in memory, before anything else.
    #[serde(rename = "load_ns", skip_serializing_if = "Option::is_none")]
    pub load: Option<Nanos>,
    /// Where prefill has servers of its own: the time until one of them had read the prompt.
    #[serde(rename = "prefill_pool_ns", skip_serializing_if = "Option::is_none")]
    pub prefill_pool: Option<Nanos>,
    pub cached_tokens: Option<u32>,
    pub drafted_tokens: Option<u32>,
    pub accepted_tokens: Option<u32>,
    /// Steps that had a draft.
    pub draft_steps: Option<u32>,
    /// All of the engine's steps after the first token event.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decode_steps: Option<u32>,
    /// The server gave a negative time, which is left out.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_negative: bool,
}

impl ServerFigures {
    /// Each figure of `self`, or of `earlier` where `self` lacks it.
    pub fn or(self, earlier: Self) -> Self {
        Self {
            queue: self.queue.or(earlier.queue),
            prefill: self.prefill.or(earlier.prefill),
            decode: self.decode.or(earlier.decode),
            load: self.load.or(earlier.load),
            prefill_pool: self.prefill_pool.or(earlier.prefill_pool),
            cached_tokens: self.cached_tokens.or(earlier.cached_tokens),
            drafted_tokens: self.drafted_tokens.or(earlier.drafted_tokens),
            accepted_tokens: self.accepted_tokens.or(earlier.accepted_tokens),
            draft_steps: self.draft_steps.or(earlier.draft_steps),
            decode_steps: self.decode_steps.or(earlier.decode_steps),
            has_negative: self.has_negative || earlier.has_negative,
        }
    }
}

/// How promptly the client handled this request's bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reads {
    pub count: u32,
    /// Reads that the kernel timestamped.
    pub stamped: u32,
    /// Token events that came in one read with another.
    pub shared_events: u32,
    /// Arrival to read, over the stamped reads.
    #[serde(rename = "total_lag_ns")]
    pub total_lag: Nanos,
    #[serde(rename = "max_lag_ns")]
    pub max_lag: Nanos,
    /// How long after `sent` the first byte may really have left.
    #[serde(rename = "send_slack_ns")]
    pub send_slack: Nanos,
    /// Token events, by position, that may have arrived this much before their recorded time.
    #[serde(rename = "slack_ns")]
    pub slack: Vec<(u32, Nanos)>,
}

/// How much is known of a request's token times.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Detail {
    #[default]
    Events,
    /// The first token, and the last at `end`.
    Ends,
    /// The first token and the end were timed from different starts, so nothing lies between them.
    Apart,
}

impl Detail {
    pub fn is_whole(&self) -> bool {
        *self == Self::Events
    }
}
