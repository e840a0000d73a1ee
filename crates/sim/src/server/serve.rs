//! The simulator's event loop: requests go into the engine, and its tokens go out.

use std::collections::HashMap;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};

use slab::Slab;
use tokentime_net::{Buffers, KernelStamps, Listener, Poller, Ready, Stream};
use tokentime_record::{Nanos, RunTime};
use tokentime_wire::http::{Head, Parser, Part};

use super::Reporting;
use super::answer;
use super::api::{self, Call, Generation};
use super::log::{Log, Served};
use crate::{Config, Engine, Finish, Job, Token};

pub(super) const LISTENER: usize = usize::MAX / 2;
const MAX_BODY_BYTES: usize = 64 << 20;
const IDLE_WAIT: Nanos = Nanos::from_millis(100);
/// Engine changes in one turn, so that a backlog of tokens cannot keep requests waiting.
const CHANGES_PER_TURN: usize = 64;

struct Peer {
    stream: Stream,
    parser: Parser,
    head: Option<Head>,
    body: Vec<u8>,
    /// When the first read of the request under way arrived.
    began: Option<RunTime>,
    /// The id of the request that is being answered on it.
    serving: Option<u64>,
    /// It asked for the connection to end with the response.
    wants_close: bool,
}

struct Active {
    peer: usize,
    generation: Generation,
    served: Served,
}

pub(super) struct Serving {
    poller: Poller,
    listener: Listener,
    has_prefix_cache: bool,
    reporting: Reporting,
    engine: Engine,
    log: Log,
    step_log: Log,
    buffers: Buffers,
    peers: Slab<Peer>,
    active: HashMap<u64, Active>,
    next_id: u64,
    out: String,
}

impl Serving {
    pub(super) fn new(
        poller: Poller,
        listener: Listener,
        config: &Config,
        reporting: Reporting,
        log: Log,
        step_log: Log,
    ) -> Self {
        Self {
            poller,
            listener,
            has_prefix_cache: config.prefix_cache,
            reporting,
            engine: Engine::new(config),
            log,
            step_log,
            buffers: Buffers::default(),
            peers: Slab::new(),
            active: HashMap::new(),
            next_id: 0,
            out: String::new(),
        }
    }

    pub(super) fn run(mut self, stopping: &AtomicBool) -> io::Result<()> {
        let _stamps = KernelStamps::hold();
        let mut ready = Vec::new();
        let mut tokens = Vec::new();
        while !stopping.load(Ordering::Relaxed) {
            if self.active.is_empty() {
                self.flush_logs()?;
            }
            let idle = self.poller.clock.now() + IDLE_WAIT;
            self.poller
                .wait(self.engine.next_change().map_or(idle, |at| at.min(idle)), &mut ready)?;
            for socket in ready.drain(..) {
                self.serve(socket)?;
            }
            let now = self.poller.clock.now();
            for _ in 0..CHANGES_PER_TURN {
                if !self.engine.advance(now, &mut tokens) {
                    break;
                }
                if let Some(step) = self.engine.ended_step() {
                    self.step_log.add(&step)?;
                }
            }
            tokens.drain(..).try_for_each(|token| self.deliver(token))?;
        }
        let peers: Vec<usize> = self.peers.iter().map(|(key, _)| key).collect();
        peers.into_iter().try_for_each(|key| self.disconnect(key))?;
        self.flush_logs()
    }

    fn flush_logs(&mut self) -> io::Result<()> {
        self.log.flush()?;
        self.step_log.flush()
    }

    fn serve(&mut self, socket: Ready) -> io::Result<()> {
        if socket.key == LISTENER {
            self.accept_all();
        } else if self.peers.contains(socket.key) {
            let is_open = self.read_from(socket).is_some() && self.send(socket.key);
            if !is_open {
                self.disconnect(socket.key)?;
            }
        }
        Ok(())
    }

    fn accept_all(&mut self) {
        while let Ok(Some(stream)) = self.listener.accept(&self.poller, self.peers.vacant_key()) {
            self.peers.insert(Peer {
                stream,
                parser: Parser::request(),
                head: None,
                body: Vec::new(),
                began: None,
                serving: None,
                wants_close: false,
            });
        }
    }

    /// Reads all that a peer has sent; `None` if the connection is over.
    fn read_from(&mut self, socket: Ready) -> Option<()> {
        let mut more = socket.readable;
        while more {
            let peer = &mut self.peers[socket.key];
            let after = self.poller.empty_since();
            let Some(mut read) =
                peer.stream.read(&mut self.buffers, &mut self.poller.clock, after).ok()?
            else {
                break;
            };
            let arrived = read.arrived.unwrap_or(read.read_at);
            if !read.bytes.is_empty() {
                peer.began.get_or_insert(arrived);
            }
            let mut whole = false;
            while let Some(part) = peer.parser.next(&mut read.bytes).ok()? {
                match part {
                    Part::Head(head) => peer.head = Some(head),
                    Part::Body(bytes) => peer.body.extend_from_slice(bytes),
                    Part::End => whole = true,
                }
            }
            // Pipelined requests are not supported.
            if read.closed || peer.body.len() > MAX_BODY_BYTES || (whole && peer.serving.is_some())
            {
                return None;
            }
            more = read.more || socket.closing;
            if whole {
                self.begin(socket.key, arrived)?;
            }
        }
        Some(())
    }

    fn begin(&mut self, key: usize, arrived: RunTime) -> Option<()> {
        let peer = &mut self.peers[key];
        let head = peer.head.take()?;
        let body = std::mem::take(&mut peer.body);
        let began = peer.began.take().unwrap_or(arrived);
        peer.parser = Parser::request();
        peer.wants_close = !head.keeps_alive();
        self.out.clear();
        match api::call(&head, &body, self.reporting) {
            Call::Metrics => answer::document(200, &self.engine.prometheus(), &mut self.out),
            Call::Answer(status, body) => {
                answer::document(status, &body.to_string(), &mut self.out)
            }
            Call::Generate(generation) => {
                if generation.stream {
                    self.out.push_str(answer::STREAM_HEAD);
                }
                self.submit(key, generation, [began, arrived]);
            }
        }
        self.peers[key].stream.queue(&[self.out.as_bytes()]).ok()
    }

    /// Gives the engine a request from the peer at `key`.
    fn submit(&mut self, key: usize, mut generation: Generation, [began, arrived]: [RunTime; 2]) {
        let prompt = std::mem::take(&mut generation.prompt);
        let blocks = if self.has_prefix_cache { api::blocks(&prompt) } else { Vec::new() };
        let Generation { input_tokens, output_tokens, prompt_hash, .. } = generation;
        let id = self.next_id;
        self.next_id += 1;
        self.peers[key].serving = Some(id);
        self.engine.submit(Job {
            id,
            arrived,
            input_tokens,
            output_tokens,
            blocks,
            shared_tokens: 0,
            context: None,
            prefix: None,
        });
        let served = Served {
            id,
            prompt_hash,
            input_tokens,
            finished: false,
            began_ns: began,
            arrived_ns: arrived,
            scheduled_ns: None,
            tokens_ns: Vec::new(),
        };
        self.active.insert(id, Active { peer: key, generation, served });
    }

    fn deliver(&mut self, token: Token) -> io::Result<()> {
        let Some(active) = self.active.get_mut(&token.id) else { return Ok(()) };
        let key = active.peer;
        let peer = &mut self.peers[key];
        self.out.clear();
        answer::token(&active.generation, &token, &mut self.out);
        let queued = peer.stream.queue(&[self.out.as_bytes()]);
        let written_at = self.poller.clock.now();
        let flushed = queued.and_then(|()| peer.stream.flush());
        active.served.scheduled_ns = Some(token.scheduled);
        if self.log.is_kept() {
            active.served.tokens_ns.resize(token.number as usize, written_at);
        }
        if let Some(finish) = token.finish {
            peer.wants_close |= finish == Finish::Cut;
            peer.serving = None;
            active.served.finished = true;
            self.log.add(&active.served)?;
            self.active.remove(&token.id);
        }
        if flushed.is_err() || !self.send(key) { self.disconnect(key) } else { Ok(()) }
    }

    /// Sends what is queued, and says whether the connection goes on.
    fn send(&mut self, key: usize) -> bool {
        let peer = &mut self.peers[key];
        let Ok(all_sent) = peer.stream.flush() else { return false };
        let is_finished = all_sent && peer.wants_close && peer.serving.is_none();
        !is_finished
    }

    fn disconnect(&mut self, key: usize) -> io::Result<()> {
        let Some(active) = self.peers.remove(key).serving.and_then(|id| self.active.remove(&id))
        else {
            return Ok(());
        };
        self.engine.cancel(active.served.id, self.poller.clock.now());
        self.log.add(&active.served)
    }
}
