//! Turns the bytes that passed into requests of the record. It keeps no text, and no key.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use tokentime_engine::Secrets;
use tokentime_record::{
    Api, ErrorKind, Failure, Nanos, Recent, Request, RunTime, SeenPrefixes, Status, facts,
};
use tokentime_wire::{Incoming, MemoryBudget, Reply, Stamp};

use crate::queue::{Batch, Event, Queue};

/// With the pauses between polls, a kill loses under a second.
const CHECKPOINT_INTERVAL: Nanos = Nanos::from_millis(700);
/// For the bodies of all the requests that are being uploaded.
const MAX_UPLOAD_BYTES: usize = 128 << 20;
/// A limit is often far above what a reply comes to, so no more room is set aside than this needs.
const USUAL_TOKENS: u32 = 256;
/// Some 8 MB, for prompts of 2 million tokens or more.
const REMEMBERED_BLOCKS: usize = 114_000;
const REMEMBERED_SESSIONS: usize = 14_000;
/// For a prompt that the server did not count.
const BYTES_PER_TOKEN: u32 = 4;
/// A batch that a burst has grown gives this much back.
const KEPT_BYTES: usize = 1 << 20;
const KEPT_EVENTS: usize = 1 << 14;

const BEHIND: &str = "the recorder fell behind";
const UNREADABLE: &str = "their bodies or replies could not be read";

/// Where the record goes.
pub trait Sink {
    fn request(&mut self, request: Request);
    /// What a running request has done since its previous checkpoint.
    fn checkpoint(&mut self, checkpoint: &Request);
    /// A request that may have had checkpoints will not be recorded.
    fn forget(&mut self, index: u64);
    fn unrecorded(&mut self, count: u64, cause: &str);
}

pub struct Recorder {
    queue: Arc<Queue>,
    batch: Batch,
    open: HashMap<u64, Exchange>,
    uploading_bytes: usize,
    memory: MemoryBudget,
    prefixes: SeenPrefixes,
    /// By the hash of a prompt: its session and its turn.
    sessions: Recent<(u64, u16)>,
    /// When each request's next checkpoint is due. Storing all at once would hold a shared core.
    checkpoints: VecDeque<(RunTime, u64)>,
}

struct Exchange {
    api: Api,
    keys: Secrets,
    request: Request,
    /// Until the server answers.
    body: Vec<u8>,
    reply: Option<Reply>,
    turn_hashes: Vec<u64>,
}

/// How a request ended. Without a result, it was cut off.
type Ending = (Option<Result<(), Failure>>, RunTime);

impl Recorder {
    pub(crate) fn new(queue: Arc<Queue>) -> Self {
        Self {
            queue,
            batch: Batch::default(),
            open: HashMap::new(),
            uploading_bytes: 0,
            memory: MemoryBudget::default(),
            prefixes: SeenPrefixes::remembering(REMEMBERED_BLOCKS),
            sessions: Recent::new(REMEMBERED_SESSIONS),
            checkpoints: VecDeque::new(),
        }
    }

    pub fn in_flight(&self) -> usize {
        self.open.len()
    }

    /// Records what has passed since the last call.
    pub fn poll(&mut self, now: RunTime, sink: &mut impl Sink) {
        let mut batch = std::mem::take(&mut self.batch);
        self.queue.swap(&mut batch);
        for (number, event) in batch.events.drain(..) {
            self.take(number, event, &batch.bytes, sink);
        }
        let dropped = batch
            .dropped
            .drain(..)
            .filter_map(|number| self.close(number).map(|_| sink.forget(number)))
            .count() as u64;
        sink.unrecorded(dropped + std::mem::take(&mut batch.never_begun), BEHIND);
        batch.bytes.clear();
        batch.bytes.shrink_to(KEPT_BYTES);
        batch.events.shrink_to(KEPT_EVENTS);
        self.batch = batch;
        self.store_checkpoints(now, sink);
    }

    fn store_checkpoints(&mut self, now: RunTime, sink: &mut impl Sink) {
        while let Some((_, number)) = self.checkpoints.pop_front_if(|(due, _)| *due <= now) {
            let Some(exchange) = self.open.get_mut(&number) else { continue };
            if let Some(checkpoint) = exchange.checkpoint(now) {
                sink.checkpoint(&checkpoint);
            }
            self.checkpoints.push_back((now + CHECKPOINT_INTERVAL, number));
        }
    }

    /// Records the requests that are still running as unfinished.
    pub fn finish(mut self, now: RunTime, sink: &mut impl Sink) {
        self.poll(now, sink);
        for number in Vec::from_iter(self.open.keys().copied()) {
            self.end(number, (None, now), Status::Unfinished, sink);
        }
    }

    fn take(&mut self, number: u64, event: Event, bytes: &[u8], sink: &mut impl Sink) {
        if let Event::Begun(begun) = event {
            let (api, due, keys) = *begun;
            self.checkpoints.push_back((due + CHECKPOINT_INTERVAL, number));
            let request = Request { index: number, due, ..Request::default() };
            self.open.insert(
                number,
                Exchange {
                    api,
                    keys,
                    request,
                    body: Vec::new(),
                    reply: None,
                    turn_hashes: Vec::new(),
                },
            );
            return;
        }
        let Some(exchange) = self.open.get_mut(&number) else { return };
        let ending = match event {
            Event::Uploaded(range) if self.uploading_bytes + range.len() > MAX_UPLOAD_BYTES => {
                self.close(number);
                sink.forget(number);
                return sink.unrecorded(1, UNREADABLE);
            }
            Event::Uploaded(range) if exchange.reply.is_none() => {
                self.uploading_bytes += range.len();
                return exchange.body.extend_from_slice(&bytes[range]);
            }
            Event::Sent(at) => return exchange.request.sent = Some(at),
            Event::Begun(_) | Event::Uploaded(_) => return,
            Event::Read(range, stamp) => {
                self.uploading_bytes -= exchange.body.len();
                exchange.read(&bytes[range], stamp, &self.memory)
            }
            Event::Failed(failure) => {
                Some((Some(Err(*failure)), exchange.request.sent.unwrap_or(exchange.request.due)))
            }
            // Clients hang up as soon as they have read the end of the stream.
            Event::Left(at) => {
                Some(match exchange.reply.as_mut().filter(|reply| reply.is_done()) {
                    Some(reply) => (Some(reply.close().result), reply.last_read()),
                    None => (None, at),
                })
            }
        };
        if let Some(ending) = ending {
            self.end(number, ending, Status::Cancelled, sink);
        }
    }

    fn close(&mut self, number: u64) -> Option<Exchange> {
        let exchange = self.open.remove(&number)?;
        self.uploading_bytes -= exchange.body.len();
        Some(exchange)
    }

    fn end(&mut self, number: u64, (result, at): Ending, if_cut_off: Status, sink: &mut impl Sink) {
        let Some(mut exchange) = self.close(number) else { return };
        if matches!(&result, Some(Err(failure)) if failure.kind == ErrorKind::Protocol) {
            sink.forget(number);
            return sink.unrecorded(1, UNREADABLE);
        }
        exchange.reply(&self.memory);
        let Exchange { mut request, reply, keys, turn_hashes, .. } = exchange;
        request.end = at.max(request.sent.unwrap_or(request.due));
        request.status = result
            .as_ref()
            .map_or(if_cut_off, |own| if own.is_ok() { Status::Ok } else { Status::Failed });
        request.error = result.and_then(Result::err).map(without_servers_words);
        let mut trace = reply.unwrap_or_default().into_trace();
        trace.read_text(&mut request, |_| String::new());
        trace.write_to(&mut request, |_| None);
        if request.status != Status::Failed {
            self.place(&mut request, &turn_hashes);
        }
        sink.request(private(request, &keys));
    }

    /// Finds what the prompt shares with earlier ones, and the session that it continues.
    fn place(&mut self, request: &mut Request, turn_hashes: &[u64]) {
        let Some((prefix, tokens)) = request.prefix.as_ref().zip(request.input_tokens) else {
            return;
        };
        request.shared_tokens =
            Some(self.prefixes.add(prefix, tokens, 0).map_or(0, |shared| shared.tokens));
        let Some((&own, earlier)) = turn_hashes.split_last() else { return };
        let before = earlier.iter().rev().find_map(|&hash| self.sessions.take(hash));
        let (session, turn) =
            before.map_or((request.index, 1), |(session, turn)| (session, turn.saturating_add(1)));
        self.sessions.insert(own, (session, turn));
        (request.conversation, request.turn) = (Some(session), Some(turn));
    }
}

impl Exchange {
    /// The first call reads the request's body, which is whole once the server answers.
    fn reply(&mut self, memory: &MemoryBudget) -> &mut Reply {
        let Self { api, request, body, reply, turn_hashes, .. } = self;
        reply.get_or_insert_with(|| {
            request.facts.insert(facts::API.into(), api.to_string());
            let Some(asked) = Incoming::read(*api, &std::mem::take(body)) else {
                return Reply::new(0, false);
            };
            request.facts.extend(asked.model.map(|name| (facts::ASKED_MODEL.into(), name)));
            request.facts.extend(asked.schema.map(|hash| (facts::SCHEMA.into(), hash.to_string())));
            request.prompt_hash = asked.turn_hashes.last().map(|&hash| hash.into());
            request.asked_input_tokens = Some(asked.prefix.bytes.div_ceil(BYTES_PER_TOKEN));
            (request.asked_output_tokens, request.prefix, *turn_hashes) =
                (asked.max_tokens, Some(asked.prefix), asked.turn_hashes);
            let tokens = asked.max_tokens.unwrap_or(u32::MAX).min(USUAL_TOKENS);
            let mut reply = Reply::new(tokens, false)
                .for_api(*api, asked.stream)
                .within(memory, tokens)
                .accepting_gzip();
            if asked.expects_json {
                reply.expect_json();
            }
            reply
        })
    }

    fn read(&mut self, bytes: &[u8], mut stamp: Stamp, memory: &MemoryBudget) -> Option<Ending> {
        // Nothing of a reply can have come before its request left.
        stamp.slack = stamp.slack.min(stamp.at.past(self.request.sent.unwrap_or_default()));
        let reply = self.reply(memory);
        let outcome = if bytes.is_empty() { reply.close() } else { reply.feed(bytes, stamp)? };
        Some((Some(outcome.result), stamp.at))
    }

    fn checkpoint(&mut self, now: RunTime) -> Option<Request> {
        let trace = self.reply.as_mut().map(Reply::checkpoint).unwrap_or_default();
        // Until its first checkpoint, a request has no end.
        if self.request.end > RunTime::START && !trace.has_events() {
            return None;
        }
        self.request.end = now;
        let mut request =
            Request { status: Status::Unfinished, prefix: None, ..self.request.clone() };
        trace.write_to(&mut request, |_| None);
        Some(private(request, &self.keys))
    }
}

/// A server's error may quote the prompt, or a key.
fn without_servers_words(failure: Failure) -> Failure {
    let message = match (failure.kind, failure.http_status) {
        (ErrorKind::Status | ErrorKind::StreamError, Some(status)) => {
            format!("HTTP {status}; its message is not stored")
        }
        (ErrorKind::Status | ErrorKind::StreamError, None) => {
            "an error in the stream; its message is not stored".into()
        }
        _ => failure.message,
    };
    Failure { message, ..failure }
}

fn private(mut request: Request, keys: &Secrets) -> Request {
    // That hash has no salt, so a guess at a short reply could be tested against it.
    (request.reply_hash, request.code_words) = (None, Vec::new());
    // Our estimate was needed only for want of the server's count.
    request
        .asked_input_tokens
        .take_if(|_| request.input_source == Some(tokentime_record::CountSource::Server));
    keys.hide_in(&mut request);
    request
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Sink for Vec<(u64, RunTime)> {
        fn request(&mut self, _: Request) {}
        fn checkpoint(&mut self, checkpoint: &Request) {
            self.push((checkpoint.index, checkpoint.end));
        }
        fn forget(&mut self, _: u64) {}
        fn unrecorded(&mut self, _: u64, _: &str) {}
    }

    #[test]
    fn each_running_request_is_stored_at_its_own_time() {
        let at = |ms| RunTime::START + Nanos::from_millis(ms);
        let (mut recorder, mut stored) = (Recorder::new(Arc::default()), Vec::new());
        for (number, ms) in [(0, 0), (1, 100), (2, 300)] {
            let begun = Event::Begun((Api::Chat, at(ms), Secrets::default()).into());
            recorder.take(number, begun, &[], &mut stored);
        }
        recorder.take(1, Event::Left(at(400)), &[], &mut stored);
        (4..20).for_each(|tenth| recorder.poll(at(100 * tenth), &mut stored));
        assert_eq!(stored, [(0, at(700)), (2, at(1000))]);
    }
}
