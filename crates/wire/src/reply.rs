//! Follows one generation response from its first byte to its outcome.

use std::io::Write;

use flate2::write::GzDecoder;
use tokentime_record::{Api, ErrorKind, Failure, Nanos, RunTime};

use crate::budget::Lease;
use crate::chunk::Chunk;
use crate::events::Mark;
use crate::http::{Head, Parser, Part};
use crate::json::Invalid;
use crate::{
    Dialect, Framing, MAX_EVENT_BYTES, MemoryBudget, Trace, protocol, recycle, server_error,
    server_timing, sse,
};

/// Ends a reply that would never stop.
const MAX_REPLY_BYTES: u64 = 1 << 30;
/// Only the start of an error's body is needed, for its message.
const MAX_REFUSAL_BYTES: usize = 64 << 10;
/// Replacing invalid UTF-8 can triple its size, so it is done only for an event up to this long.
const MAX_LOSSY_BYTES: usize = 4 << 20;
/// The most that can follow an event in its own write: the LF of a CRLF, and a chunk's CRLF.
const TRAILING_BYTES: usize = 3;

/// When the bytes of one read arrived.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stamp {
    /// The arrival of the last byte or, with no kernel timestamp, the time of the read.
    pub at: RunTime,
    /// How much earlier the first byte may have arrived.
    pub slack: Nanos,
    /// Arrival to read; `None` with no kernel timestamp.
    pub lag: Option<Nanos>,
    /// More bytes were waiting, so `at` may belong to one of those.
    pub cut_short: bool,
}

impl Stamp {
    /// The arrival of an event that has `following` bytes after it in this read. Only the last
    /// event of a read with a kernel timestamp has an exact time.
    fn arrival(self, following: usize) -> Arrival {
        let is_last = following <= TRAILING_BYTES && !self.cut_short;
        let slack = if is_last && self.lag.is_some() { Nanos::ZERO } else { self.slack };
        Arrival { at: self.at, slack }
    }
}

/// When one event arrived.
#[derive(Clone, Copy)]
struct Arrival {
    at: RunTime,
    /// How much earlier it may have been.
    slack: Nanos,
}

#[derive(Debug, PartialEq)]
pub struct Outcome {
    pub result: Result<(), Failure>,
    /// The connection is ready for another request.
    pub reusable: bool,
}

enum Body {
    Stream(sse::Decoder),
    /// JSON Lines, with the line that has yet to end.
    Lines(Vec<u8>),
    Document(Vec<u8>),
    Refusal(Box<Head>, Vec<u8>),
}

/// Servers mislabel their content, so a body is taken to be a stream unless it starts with `{`.
impl Default for Body {
    fn default() -> Self {
        Self::Stream(sse::Decoder::default())
    }
}

#[derive(Default)]
pub struct Reply {
    api: Api,
    http: Parser,
    body: Body,
    keeps_alive: bool,
    labelled_stream: bool,
    bytes: u64,
    /// `[DONE]` has come.
    done: bool,
    last: Stamp,
    trace: Trace,
    mark: Mark,
    /// Another client may have asked for compression.
    accepts_gzip: bool,
    gzip: Option<Box<GzDecoder<Vec<u8>>>>,
}

impl Reply {
    pub fn new(expected_tokens: u32, keep_text: bool) -> Self {
        Self { trace: Trace::new(expected_tokens, keep_text), ..Self::default() }
    }

    /// For another API than OpenAI's chat or completions. `stream` is what was asked for.
    pub fn for_api(self, api: Api, stream: bool) -> Self {
        let has_lines = stream && Dialect::of(api).framing == Framing::Lines;
        Self { api, body: if has_lines { Body::Lines(Vec::new()) } else { self.body }, ..self }
    }

    /// Makes the reply fail if it holds far more than `expected_tokens` need and `budget` is used up.
    pub fn within(mut self, budget: &MemoryBudget, expected_tokens: u32) -> Self {
        self.trace.lease = Some(Lease::new(budget, expected_tokens));
        self
    }

    pub fn accepting_gzip(self) -> Self {
        Self { accepts_gzip: true, ..self }
    }

    pub fn keep_answer(&mut self) {
        self.trace.answer = Some(String::new());
    }

    pub fn keep_logprobs(&mut self) {
        self.trace.logprobs = Some(Vec::new());
    }

    /// Its record will say whether the answer is valid JSON.
    pub fn expect_json(&mut self) {
        self.keep_answer();
        self.trace.expects_json = true;
    }

    pub fn trace(&self) -> &Trace {
        &self.trace
    }

    /// Takes the bytes of one read. Gives the outcome once there is one.
    pub fn feed(&mut self, input: &[u8], stamp: Stamp) -> Option<Outcome> {
        let before = self.trace.outputs;
        self.last = stamp;
        let outcome = self.parse(input).unwrap_or_else(|failure| Some(self.fail(failure)));
        self.note_read(stamp, self.trace.outputs - before);
        outcome
    }

    /// The outcome, given that the connection has closed or that the caller waits no longer.
    pub fn close(&mut self) -> Outcome {
        let is_whole = self.http.ends_at_close();
        Outcome { result: self.conclude(is_whole), reusable: false }
    }

    pub fn has_begun(&self) -> bool {
        self.bytes > 0
    }

    /// Whether the stream has said `[DONE]`, so that only the end of the HTTP message is left.
    pub fn is_done(&self) -> bool {
        self.done
    }

    /// Whether the server has answered with a status of success.
    pub fn is_accepted(&self) -> bool {
        self.trace.headers.is_some() && !matches!(self.body, Body::Refusal(..))
    }

    /// The head of a response with an error status.
    pub fn refusal_head(&self) -> Option<&Head> {
        if let Body::Refusal(head, _) = &self.body { Some(head) } else { None }
    }

    /// When the latest bytes arrived.
    pub fn last_read(&self) -> RunTime {
        self.last.at
    }

    /// What has come since the previous call.
    pub fn checkpoint(&mut self) -> Trace {
        self.trace.since(&mut self.mark)
    }

    pub fn into_trace(mut self) -> Trace {
        // The buffers are freed now, and the trace keeps its part of the budget until it is stored.
        _ = self.trace.account_for(0);
        self.trace
    }

    fn note_read(&mut self, stamp: Stamp, outputs: u32) {
        let reads = &mut self.trace.reads;
        reads.count += 1;
        reads.shared_events += if outputs > 1 { outputs } else { 0 };
        if let Some(lag) = stamp.lag {
            reads.stamped += 1;
            reads.total_lag = reads.total_lag + lag;
            reads.max_lag = reads.max_lag.max(lag);
        }
    }

    fn fail(&self, failure: Failure) -> Outcome {
        let result = match &self.body {
            Body::Refusal(head, body) => Err(server_error::refusal(head, body)),
            _ if self.done => self.check_not_empty(),
            _ => Err(failure),
        };
        Outcome { result, reusable: false }
    }

    fn parse(&mut self, mut input: &[u8]) -> Result<Option<Outcome>, Failure> {
        self.bytes += input.len() as u64;
        if self.bytes > MAX_REPLY_BYTES {
            return Err(protocol("the reply passed the limit of 1 GiB"));
        }
        while let Some(part) = self.http.next(&mut input)? {
            match part {
                Part::Head(head) => self.begin(head)?,
                Part::Body(bytes) if self.gzip.is_some() => {
                    self.add_compressed(bytes, input.len())?
                }
                Part::Body(bytes) => self.add(bytes, input.len())?,
                Part::End => {
                    let reusable = self.keeps_alive && input.is_empty();
                    return Ok(Some(Outcome { result: self.conclude(true), reusable }));
                }
            }
        }
        self.trace.account_for(self.buffered_bytes())?;
        Ok(None)
    }

    fn buffered_bytes(&self) -> usize {
        let body = match &self.body {
            Body::Stream(decoder) => decoder.held_bytes(),
            Body::Lines(bytes) | Body::Document(bytes) => bytes.capacity(),
            Body::Refusal(head, bytes) => head.held_bytes() + bytes.capacity(),
        };
        body + self.http.held_bytes()
    }

    fn begin(&mut self, head: Head) -> Result<(), Failure> {
        self.trace.headers = Some(self.last.at);
        self.trace.facts.add_headers(&head);
        self.keeps_alive = head.keeps_alive();
        let label = head.header("content-type").unwrap_or_default();
        self.labelled_stream = label.to_ascii_lowercase().contains("event-stream");
        if !(200..300).contains(&head.status) {
            self.body = Body::Refusal(Box::new(head), Vec::new());
            return Ok(());
        }
        self.trace.add_figures(server_timing::of_items(head.items(server_timing::HEADER)));
        match head.header("content-encoding") {
            Some(coding) if self.accepts_gzip && coding.eq_ignore_ascii_case("gzip") => {
                self.gzip = Some(GzDecoder::new(Vec::new()).into());
                Ok(())
            }
            Some(coding) if !coding.eq_ignore_ascii_case("identity") => Err(protocol(format!(
                "the reply is compressed ({coding}) though we asked for none; turn that off in the server or proxy"
            ))),
            _ => Ok(()),
        }
    }

    fn add_compressed(&mut self, bytes: &[u8], following: usize) -> Result<(), Failure> {
        let Some(gzip) = &mut self.gzip else { return Ok(()) };
        gzip.write_all(bytes)
            .and_then(|()| gzip.flush())
            .map_err(|error| protocol(format!("bad gzip: {error}")))?;
        let plain = std::mem::take(gzip.get_mut());
        self.bytes += plain.len() as u64;
        self.add(&plain, following)
    }

    /// Takes part of the body, which has `following` more bytes after it in the same read.
    fn add(&mut self, mut bytes: &[u8], following: usize) -> Result<(), Failure> {
        if matches!(self.body, Body::Stream(_)) && !self.trace.streamed {
            match bytes.trim_ascii_start().first() {
                Some(b'{' | b'[') => {
                    self.body = Body::Document(Vec::new());
                    bytes = bytes.trim_ascii_start();
                }
                first => self.trace.streamed = first.is_some(),
            }
        }
        let Self { api, body, trace, done, last, .. } = self;
        match body {
            Body::Stream(decoder) => decoder.feed(bytes, |event, rest| {
                read_event(*api, trace, done, event, last.arrival(rest + following))
            }),
            Body::Lines(line) => {
                trace.streamed = true;
                while let Some(end) = memchr::memchr(b'\n', bytes) {
                    append(line, &bytes[..end], MAX_EVENT_BYTES)?;
                    bytes = &bytes[end + 1..];
                    if !*done {
                        *done =
                            read_line(*api, trace, line, last.arrival(bytes.len() + following))?;
                    }
                    recycle(line);
                }
                append(line, bytes, MAX_EVENT_BYTES)
            }
            Body::Document(body) => append(body, bytes, MAX_EVENT_BYTES),
            Body::Refusal(_, body) => append(body, bytes, MAX_REFUSAL_BYTES),
        }
    }

    /// `is_whole` says whether the HTTP message reached its proper end.
    fn conclude(&mut self, is_whole: bool) -> Result<(), Failure> {
        let truncated = |message| Err(Failure::new(ErrorKind::Truncated, message));
        let Self { api, labelled_stream, last, .. } = *self;
        let Self { body, trace, done, .. } = self;
        match body {
            Body::Refusal(head, body) => return Err(server_error::refusal(head, body)),
            _ if trace.headers.is_none() => {
                return truncated("the server closed the connection without a reply");
            }
            Body::Document(_) if !is_whole => {
                return truncated("the connection closed before the reply was whole");
            }
            Body::Document(body) => {
                read_json(api, trace, body, Arrival { at: last.at, slack: Nanos::ZERO })?;
            }
            Body::Lines(_) if *done => {}
            Body::Lines(line) => match read_line(api, trace, line, last.arrival(0)) {
                Ok(true) => {}
                Err(failure) if failure.kind != ErrorKind::Protocol => return Err(failure),
                _ => return truncated("the stream ended before its last line"),
            },
            Body::Stream(_) if is_whole && !trace.streamed && !labelled_stream => {}
            Body::Stream(decoder) => {
                let rest =
                    decoder.finish(|event| read_event(api, trace, done, event, last.arrival(0)));
                // A last event that does not parse was cut off; one that reports an error counts.
                if let Err(failure) = rest
                    && failure.kind != ErrorKind::Protocol
                {
                    return Err(failure);
                }
                if !*done && trace.finish_reason.is_none() {
                    if trace.streamed && !labelled_stream && !trace.has_events() {
                        return Err(protocol(
                            "the reply is neither JSON nor an event stream; check the URL",
                        ));
                    }
                    return truncated("the stream ended with neither a finish reason nor [DONE]");
                }
            }
        }
        self.check_not_empty()
    }

    fn check_not_empty(&self) -> Result<(), Failure> {
        if self.trace.generated_anything() {
            return Ok(());
        }
        let reason = self.trace.finish_reason.as_ref();
        let reason = reason.map(|reason| format!(" (finish reason: {reason})")).unwrap_or_default();
        let message = format!("the reply had no output and no positive token count{reason}");
        Err(Failure::new(ErrorKind::Empty, message))
    }
}

fn append(body: &mut Vec<u8>, bytes: &[u8], limit: usize) -> Result<(), Failure> {
    body.extend_from_slice(bytes);
    if body.len() > limit {
        return Err(protocol(format!("the reply is longer than the limit of {} MiB", limit >> 20)));
    }
    Ok(())
}

fn read_event(
    api: Api,
    trace: &mut Trace,
    done: &mut bool,
    event: sse::Event,
    arrival: Arrival,
) -> Result<(), Failure> {
    match event.data.trim_ascii() {
        // What follows the end is no part of the reply, so its arrival is not recorded.
        data if *done => {
            trace.add_figures(server_timing::of_event(data).unwrap_or_default());
            Ok(())
        }
        data if event.is_error => Err(stream_error(data)),
        b"[DONE]" => {
            *done = true;
            Ok(())
        }
        // Gateways keep a stream alive with these.
        b"" | b"ping" | b"keep-alive" => Ok(()),
        data => {
            *done = read_json(api, trace, data, arrival)?;
            Ok(())
        }
    }
}

fn read_line(api: Api, trace: &mut Trace, line: &[u8], arrival: Arrival) -> Result<bool, Failure> {
    if line.trim_ascii().is_empty() { Ok(false) } else { read_json(api, trace, line, arrival) }
}

/// Says whether the reply is now over.
fn read_json(api: Api, trace: &mut Trace, data: &[u8], arrival: Arrival) -> Result<bool, Failure> {
    // The SSE standard replaces invalid UTF-8, which some servers send for half a character.
    let text = match str::from_utf8(data) {
        Ok(text) => text.into(),
        Err(_) if data.len() <= MAX_LOSSY_BYTES => String::from_utf8_lossy(data),
        Err(_) => return Err(protocol("an event of over 4 MiB is not UTF-8")),
    };
    let mut chunk = Chunk::default();
    if let Err(Invalid(at)) = (Dialect::of(api).read)(&mut chunk, &text) {
        let message = server_error::message(data);
        return Err(protocol(format!("not a JSON object (at byte {at}): {message}")));
    }
    trace.add_chunk(&chunk, arrival.at, arrival.slack)?;
    if let Some(error) = chunk.error {
        return Err(stream_error(error.0.as_bytes()));
    }
    let reason = chunk.choice.and_then(|choice| choice.finish_reason);
    reason.and_then(Failure::of_finish).map_or(Ok(chunk.is_last), Err)
}

fn stream_error(data: &[u8]) -> Failure {
    let failure = Failure::new(ErrorKind::StreamError, server_error::message(data));
    crate::error_code::with_code(failure, data)
}
