//! The simulator's event loop: requests go into the engine, and its tokens go out.

use std::collections::HashMap;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};

use slab::Slab;
use tokentime_net::{Buffers, KernelStamps, Listener, Poller, Ready, Stream};
use tokentime_record::{Nanos, RunTime};
use tokentime_wire::http::{Head, Parser, Part};

use super::Telling;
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
    /// The request that it is being answered.
    serving: Option<u64>,
    /// It asked for the connection to end with the response.
    leaving: bool,
}

struct Active {
    peer: usize,
    generation: Generation,
    served: Served,
}

pub(super) struct Serving {
    poller: Poller,
    listener: Listener,
    config: Config,
    telling: Telling,
    engine: Engine,
    log: Log,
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
        config: Config,
        telling: Telling,
        log: Log,
    ) -> Self {
        let (buffers, peers, active) = (Buffers::default(), Slab::new(), HashMap::new());
        Self {
            poller,
            listener,
            config,
            telling,
            engine: Engine::new(config),
            log,
            buffers,
            peers,
            active,
            next_id: 0,
            out: String::new(),
        }
    }

    pub(super) fn run(mut self, stopping: &AtomicBool) -> io::Result<()> {
        let _stamps = KernelStamps::hold();
        let (mut ready, mut tokens) = (Vec::new(), Vec::new());
        while !stopping.load(Ordering::Relaxed) {
            if self.active.is_empty() {
                self.log.flush()?;
            }
            let idle = self.poller.clock.now() + IDLE_WAIT;
            self.poller
                .wait(self.engine.next_change().map_or(idle, |at| at.min(idle)), &mut ready)?;
            for socket in ready.drain(..) {
                self.serve(socket)?;
            }
            let now = self.poller.clock.now();
            for _ in (0..CHANGES_PER_TURN).take_while(|_| self.engine.advance(now, &mut tokens)) {}
            tokens.drain(..).try_for_each(|token| self.deliver(token))?;
        }
        let peers: Vec<usize> = self.peers.iter().map(|(key, _)| key).collect();
        peers.into_iter().try_for_each(|key| self.part_with(key))?;
        self.log.flush()
    }

    fn serve(&mut self, socket: Ready) -> io::Result<()> {
        if socket.key == LISTENER {
            while let Ok(Some(stream)) = self.listener.accept(&self.poller, self.peers.vacant_key())
            {
                let parser = Parser::request();
                self.peers.insert(Peer {
                    stream,
                    parser,
                    head: None,
                    body: Vec::new(),
                    serving: None,
                    leaving: false,
                });
            }
        } else if self.peers.contains(socket.key)
            && (self.listen_to(socket).is_none() || !self.send(socket.key))
        {
            self.part_with(socket.key)?;
        }
        Ok(())
    }

    /// Reads all that a peer has sent; `None` if the connection is over.
    fn listen_to(&mut self, socket: Ready) -> Option<()> {
        let mut more = socket.readable;
        while more {
            let peer = &mut self.peers[socket.key];
            let after = self.poller.empty_since();
            let Some(mut read) =
                peer.stream.read(&mut self.buffers, &mut self.poller.clock, after).ok()?
            else {
                break;
            };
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
            let arrived = read.arrived.unwrap_or(read.read_at);
            more = read.more || socket.closing;
            if whole {
                self.begin(socket.key, arrived)?;
            }
        }
        Some(())
    }

    fn begin(&mut self, key: usize, arrived: RunTime) -> Option<()> {
        let peer = &mut self.peers[key];
        let (head, body) = (peer.head.take()?, std::mem::take(&mut peer.body));
        (peer.parser, peer.leaving) = (Parser::request(), !head.keeps_alive());
        self.out.clear();
        match api::call(&head, &body, self.telling) {
            Call::Metrics => {
                answer::document(200, &self.engine.stats().prometheus(), &mut self.out)
            }
            Call::Answer(status, body) => {
                answer::document(status, &body.to_string(), &mut self.out)
            }
            Call::Generate(mut generation) => {
                let prompt = std::mem::take(&mut generation.prompt);
                let blocks =
                    if self.config.prefix_cache { api::blocks(&prompt) } else { Vec::new() };
                let Generation { input_tokens, output_tokens, prompt_hash, stream, .. } =
                    generation;
                let id = self.next_id;
                (self.next_id, peer.serving) = (id + 1, Some(id));
                self.out.push_str(if stream { answer::STREAM_HEAD } else { "" });
                self.engine.submit(Job { id, arrived, input_tokens, output_tokens, blocks });
                let served = Served {
                    id,
                    prompt_hash,
                    input_tokens,
                    finished: false,
                    arrived_ns: arrived,
                    scheduled_ns: None,
                    tokens_ns: Vec::new(),
                };
                self.active.insert(id, Active { peer: key, generation, served });
            }
        }
        peer.stream.queue(&[self.out.as_bytes()]).ok()
    }

    fn deliver(&mut self, token: Token) -> io::Result<()> {
        let Some(active) = self.active.get_mut(&token.id) else { return Ok(()) };
        let (key, peer) = (active.peer, &mut self.peers[active.peer]);
        self.out.clear();
        answer::token(&active.generation, &token, &mut self.out);
        let queued = peer.stream.queue(&[self.out.as_bytes()]);
        let left = self.poller.clock.now();
        let flushed = queued.and_then(|()| peer.stream.flush());
        active.served.scheduled_ns = Some(token.scheduled);
        active.served.tokens_ns.extend(self.log.is_kept().then_some(left));
        if let Some(finish) = token.finish {
            peer.leaving |= finish == Finish::Cut;
            (peer.serving, active.served.finished) = (None, true);
            self.log.add(&active.served)?;
            self.active.remove(&token.id);
        }
        if flushed.is_err() || !self.send(key) { self.part_with(key) } else { Ok(()) }
    }

    /// Sends what is queued, and says whether the connection goes on.
    fn send(&mut self, key: usize) -> bool {
        let peer = &mut self.peers[key];
        peer.stream
            .flush()
            .is_ok_and(|all_sent| !(all_sent && peer.leaving && peer.serving.is_none()))
    }

    fn part_with(&mut self, key: usize) -> io::Result<()> {
        let Some(active) = self.peers.remove(key).serving.and_then(|id| self.active.remove(&id))
        else {
            return Ok(());
        };
        self.engine.cancel(active.served.id, self.poller.clock.now());
        self.log.add(&active.served)
    }
}
