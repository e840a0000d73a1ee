//! Takes a connection through TCP, a proxy's tunnel and TLS, without blocking.

use std::io;
use std::net::SocketAddr;

use tokentime_net::{Buffers, Poller, Stream};
use tokentime_record::{ErrorKind, Failure};
use tokentime_wire::http::{Parser, Part};

use super::Route;

enum Stage {
    Connecting,
    Tunnelling(Parser),
    Handshaking,
    Open,
}

pub(crate) struct Link {
    pub(crate) stream: Stream,
    stage: Stage,
}

impl Link {
    pub(crate) fn start(socket: SocketAddr, poller: &Poller, key: usize) -> io::Result<Self> {
        Ok(Self { stream: Stream::connect(socket, poller, key)?, stage: Stage::Connecting })
    }

    pub(crate) fn is_open(&self) -> bool {
        matches!(self.stage, Stage::Open)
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
            let Some(mut read) = self.stream.read(buffers, &mut poller.clock, after)? else {
                return Ok(false);
            };
            if read.closed {
                return Err(io::Error::other("the other side closed the connection"));
            }
            match &mut self.stage {
                Stage::Tunnelling(parser) => match parser
                    .next(&mut read.bytes)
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
                _ if self.stream.is_handshaking() => {}
                _ => self.stage = Stage::Open,
            }
        }
        Ok(true)
    }

    fn secure(&mut self, route: &Route) -> io::Result<()> {
        self.stage = if route.tls.is_some() { Stage::Handshaking } else { Stage::Open };
        route.tls.as_ref().map_or(Ok(()), |tls| self.stream.start_tls(tls))
    }
}
