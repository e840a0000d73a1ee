//! Takes a connection through TCP, a proxy's tunnel and TLS, without blocking.

use std::io;
use std::net::SocketAddr;

use tokentime_net::{Buffers, Clock, Poller, Received, Stream};
use tokentime_record::{ErrorKind, Failure, RunTime};
use tokentime_wire::http::{Parser, Part};

use super::Route;
use super::two::Session;

enum Stage {
    Connecting,
    Tunnelling(Parser),
    Handshaking,
    /// Waiting for the first frame of HTTP/2.
    Greeting,
    Open,
}

pub(crate) struct Link {
    stream: Stream,
    http2: Option<Box<Session>>,
    stage: Stage,
}

impl Link {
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

    /// Makes a whole HTTP/1.1 request ready to send.
    pub(crate) fn queue(&mut self, parts: &[&[u8]]) -> io::Result<()> {
        let Some(session) = &mut self.http2 else { return self.stream.queue(parts) };
        session.ask(parts.concat())?;
        self.stream.queue(&[&session.take_frames()])
    }

    pub(crate) fn flush(&mut self) -> io::Result<bool> {
        self.stream.flush()
    }

    /// Under HTTP/2 a read may let more of a request go, so there may be bytes to send at any time.
    pub(crate) fn writes_unasked(&self) -> bool {
        self.http2.is_some()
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

    /// Does what can be done now, and says whether the link is open.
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
                None => self.secure(route)?,
            }
        }
        while !self.is_open() {
            self.stream.flush()?;
            let after = poller.empty_since();
            let Some(read) = self.read(buffers, &mut poller.clock, after)? else {
                return Ok(false);
            };
            let (bytes, closed) = (read.bytes.to_vec(), read.closed);
            match &mut self.stage {
                Stage::Greeting if closed => {
                    return Err(io::Error::other(
                        "the server does not speak HTTP/2; leave out --http2",
                    ));
                }
                _ if closed => {
                    return Err(io::Error::other("the other side closed the connection"));
                }
                Stage::Tunnelling(parser) => match parser
                    .next(&mut &bytes[..])
                    .map_err(io::Error::other)?
                {
                    Some(Part::Head(head)) if (200..300).contains(&head.status) => {
                        self.secure(route)?
                    }
                    Some(Part::Head(head)) => {
                        return Err(io::Error::other(format!("it answered HTTP {}", head.status)));
                    }
                    _ => {}
                },
                _ => self.settle(),
            }
        }
        Ok(true)
    }

    fn secure(&mut self, route: &Route) -> io::Result<()> {
        route.tls.iter().try_for_each(|tls| self.stream.start_tls(tls))?;
        if route.http2 {
            let session = self.http2.insert(Session::new(route.tls.is_some())?.into());
            self.stream.queue(&[&session.take_frames()])?;
        }
        self.settle();
        Ok(())
    }

    fn settle(&mut self) {
        self.stage = match &self.http2 {
            _ if self.stream.is_handshaking() => Stage::Handshaking,
            Some(session) if !session.is_greeted() => Stage::Greeting,
            _ => Stage::Open,
        };
    }
}
