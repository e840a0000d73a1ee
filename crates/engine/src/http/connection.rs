//! Takes a connection through TCP, a proxy's tunnel and TLS, without blocking.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use tokentime_net::{Buffers, Clock, Poller, Received, Stream};
use tokentime_record::{ErrorKind, Failure, Nanos, RunTime};
use tokentime_wire::http::{Parser, Part};

use super::Route;
use super::http2::{Session, not_http2};

enum Stage {
    Connecting,
    Tunnelling(Parser),
    Handshaking,
    /// Waiting for the first frame of HTTP/2.
    AwaitingSettings,
    Open,
}

pub(crate) struct Connection {
    stream: Stream,
    http2: Option<Box<Session>>,
    stage: Stage,
}

impl Connection {
    pub(crate) fn start(socket: SocketAddr, poller: &Poller, key: usize) -> io::Result<Self> {
        Ok(Self {
            stream: Stream::connect(socket, poller, key)?,
            http2: None,
            stage: Stage::Connecting,
        })
    }

    pub(crate) fn is_open(&self) -> bool {
        matches!(self.stage, Stage::Open)
    }

    pub(crate) fn round_trip(&self) -> Option<Nanos> {
        self.stream.round_trip()
    }

    /// Makes a whole HTTP/1.1 request ready to send.
    pub(crate) fn queue(&mut self, parts: &[&[u8]]) -> io::Result<()> {
        let Some(session) = &mut self.http2 else { return self.stream.queue(parts) };
        session.start_request(parts.concat())?;
        self.stream.queue(&[&session.take_frames()])
    }

    /// The same, for a request that ends with `body`.
    pub(crate) fn queue_with_body(&mut self, head: &[u8], body: &Arc<Vec<u8>>) -> io::Result<()> {
        match self.http2 {
            Some(_) => self.queue(&[head, body]),
            None => self.stream.queue_with_body(head, body),
        }
    }

    pub(crate) fn flush_start(&mut self) -> io::Result<bool> {
        self.stream.flush_start()
    }

    pub(crate) fn flush(&mut self) -> io::Result<bool> {
        self.stream.flush()
    }

    /// Besides a request, that may be an answer to the peer, or what HTTP/2's flow control held back.
    pub(crate) fn has_unsent(&self) -> bool {
        self.stream.has_unsent()
    }

    /// Reads once, as `Stream::read` does. The bytes are HTTP/1.1.
    pub(crate) fn read<'a>(
        &'a mut self,
        buffers: &'a mut Buffers,
        clock: &mut Clock,
        after: RunTime,
    ) -> io::Result<Option<Received<'a>>> {
        match (self.stream.read(buffers, clock, after)?, &mut self.http2) {
            (Some(read), Some(session)) => {
                session.receive(read.bytes)?;
                // A failure to answer the peer shows in the next read.
                _ = self.stream.queue(&[&session.take_frames()]).and_then(|()| self.stream.flush());
                Ok(Some(Received {
                    bytes: &session.translated,
                    closed: read.closed || session.is_over,
                    ..read
                }))
            }
            (read, _) => Ok(read),
        }
    }

    /// Does what can be done now, and says whether the connection is open.
    pub(crate) fn advance(
        &mut self,
        route: &Route,
        buffers: &mut Buffers,
        poller: &mut Poller,
    ) -> Result<bool, Failure> {
        self.step(route, buffers, poller).map_err(|error| {
            match (route.unreachable(&error), &self.stage) {
                (Failure { kind: ErrorKind::Connect, .. }, Stage::Handshaking) => Failure::new(
                    ErrorKind::Tls,
                    format!("TLS with {} failed: {error}", route.address.authority),
                ),
                (failure, _) => failure,
            }
        })
    }

    fn step(
        &mut self,
        route: &Route,
        buffers: &mut Buffers,
        poller: &mut Poller,
    ) -> io::Result<bool> {
        if let Stage::Connecting = self.stage {
            if !self.stream.is_connected()? {
                return Ok(false);
            }
            match route.tunnel() {
                Some(request) => {
                    self.stream.queue(&[request.as_bytes()])?;
                    self.stage = Stage::Tunnelling(Parser::response());
                }
                None => self.start_protocols(route)?,
            }
        }
        while !self.is_open() {
            self.stream.flush()?;
            let after = poller.empty_since();
            let Some(read) = self.read(buffers, &mut poller.clock, after)? else {
                return Ok(false);
            };
            let bytes = read.bytes.to_vec();
            let closed = read.closed;
            match &mut self.stage {
                Stage::AwaitingSettings if closed => return Err(not_http2()),
                _ if closed => {
                    return Err(io::Error::other("the other side closed the connection"));
                }
                Stage::Tunnelling(parser) => {
                    if is_tunnel_open(parser, &bytes)? {
                        self.start_protocols(route)?;
                    }
                }
                _ => self.update_stage(),
            }
        }
        Ok(true)
    }

    fn start_protocols(&mut self, route: &Route) -> io::Result<()> {
        if let Some(tls) = &route.tls {
            self.stream.start_tls(tls)?;
        }
        if route.http2 {
            let session = self.http2.insert(Session::new(route.tls.is_some())?.into());
            self.stream.queue(&[&session.take_frames()])?;
        }
        self.update_stage();
        Ok(())
    }

    fn update_stage(&mut self) {
        self.stage = match &self.http2 {
            _ if self.stream.is_handshaking() => Stage::Handshaking,
            Some(session) if !session.has_settings() => Stage::AwaitingSettings,
            _ => Stage::Open,
        };
    }
}

/// Reads more of a proxy's answer to `CONNECT`. False while its head is incomplete.
fn is_tunnel_open(parser: &mut Parser, mut bytes: &[u8]) -> io::Result<bool> {
    match parser.next(&mut bytes).map_err(io::Error::other)? {
        Some(Part::Head(head)) if (200..300).contains(&head.status) => Ok(true),
        Some(Part::Head(head)) => {
            Err(io::Error::other(format!("it answered HTTP {}", head.status)))
        }
        _ => Ok(false),
    }
}
