//! Blocking requests for everything but the load, over the same route as the load.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokentime_net::{Buffers, Clock, Poller};
use tokentime_record::{ErrorKind, Failure, Nanos, RunTime};
use tokentime_wire::http::{Head, Parser, Part};

use super::{Connection, Route};

const CONNECT_TIMEOUT: Nanos = Nanos::from_secs(4);
/// How often a wait checks whether it should abort.
const ABORT_CHECK: Nanos = Nanos::from_millis(100);
const MAX_BODY_BYTES: usize = 256 << 20;

pub(crate) struct Response {
    pub(crate) head: Head,
    pub(crate) body: Vec<u8>,
}

impl Response {
    /// The body of a success.
    pub(crate) fn into_body(self) -> Result<Vec<u8>, Failure> {
        match self.head.status {
            200..300 => Ok(self.body),
            _ => Err(tokentime_wire::refusal(&self.head, &self.body)),
        }
    }
}

pub struct Client {
    pub(crate) route: Arc<Route>,
    poller: Poller,
    buffers: Buffers,
    kept: Option<Connection>,
    abort: Arc<AtomicBool>,
    pub(crate) max_body_bytes: usize,
    round_trip: Option<Nanos>,
}

impl Client {
    pub fn new(route: Arc<Route>) -> io::Result<Self> {
        Ok(Self {
            route,
            poller: Poller::new(Clock::start())?,
            buffers: Buffers::default(),
            kept: None,
            abort: Arc::default(),
            max_body_bytes: MAX_BODY_BYTES,
            round_trip: None,
        })
    }

    /// Gives up waiting for an answer once `abort` is raised.
    pub(crate) fn aborted_by(self, abort: &Arc<AtomicBool>) -> Self {
        Self { abort: abort.clone(), ..self }
    }

    /// The shortest round trip of the requests so far. Through a proxy it would only be the proxy's.
    pub fn round_trip(&self) -> Option<Nanos> {
        self.round_trip.filter(|_| self.route.proxy.is_none())
    }

    /// Closes the kept connection, which on some servers ties up a thread.
    pub(crate) fn hang_up(&mut self) {
        self.kept = None;
    }

    /// POSTs `body`, or GETs without one. These requests change nothing, so one that meets a
    /// closed socket is simply sent again.
    pub(crate) fn fetch(
        &mut self,
        path: &str,
        body: Option<&[u8]>,
        limit: Nanos,
    ) -> Result<Response, Failure> {
        let kind = body.map(|_| self.route.line_unless_given("Content-Type", "application/json"));
        let head = self.route.head(path, &kind.unwrap_or_default(), body.map(<[u8]>::len));
        let request = [head.as_bytes(), body.unwrap_or_default()].concat();
        if let Some(connection) = self.kept.take() {
            match self.exchange(connection, &request, limit, None) {
                Err(failure) if failure.kind == ErrorKind::Truncated => {}
                result => return result,
            }
        }
        let connection = self.connect()?;
        self.exchange(connection, &request, limit, None)
    }

    /// POSTs `body`, and expects a success.
    pub fn post(&mut self, path: &str, body: &[u8], limit: Nanos) -> Result<Vec<u8>, Failure> {
        self.fetch(path, Some(body), limit)?.into_body()
    }

    /// GETs a body of any size. That of a success goes to `sink`, and `limit` is on each silence.
    pub fn download(
        &mut self,
        path: &str,
        limit: Nanos,
        sink: &mut dyn io::Write,
    ) -> Result<Head, Failure> {
        let connection = self.connect()?;
        Ok(self
            .exchange(connection, self.route.head(path, "", None).as_bytes(), limit, Some(sink))?
            .head)
    }

    /// Sends a HEAD request.
    pub fn head(&mut self, path: &str, limit: Nanos) -> Result<Head, Failure> {
        let request = self.route.head(path, "", None).replacen("GET", "HEAD", 1);
        let connection = self.connect()?;
        Ok(self.exchange(connection, request.as_bytes(), limit, None)?.head)
    }

    fn connect(&mut self) -> Result<Connection, Failure> {
        let mut failure = self.route.unreachable(&io::Error::other("the host has no address"));
        for socket in self.route.sockets()?.to_vec() {
            match self.open(socket) {
                Ok(connection) => {
                    self.route.socket.get_or_init(|| socket);
                    return Ok(connection);
                }
                Err(error) if error.kind == ErrorKind::Tls => return Err(error),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    fn open(&mut self, socket: SocketAddr) -> Result<Connection, Failure> {
        let deadline = self.poller.clock.now() + CONNECT_TIMEOUT;
        let mut connection =
            Connection::start(socket, &self.poller, 0).map_err(|e| self.route.unreachable(&e))?;
        while !connection.advance(&self.route, &mut self.buffers, &mut self.poller)? {
            if !self.wait(deadline) {
                return Err(self.route.unreachable(&io::Error::other(format!(
                    "no answer within {CONNECT_TIMEOUT}"
                ))));
            }
        }
        Ok(connection)
    }

    /// Connects to all of `sockets` at the same time, and gives those that opened.
    pub(crate) fn answering(
        &mut self,
        sockets: impl Iterator<Item = SocketAddr>,
    ) -> Vec<SocketAddr> {
        let deadline = self.poller.clock.now() + CONNECT_TIMEOUT;
        let mut connections: Vec<(SocketAddr, Connection)> = sockets
            .filter_map(|socket| Some((socket, Connection::start(socket, &self.poller, 0).ok()?)))
            .collect();
        loop {
            connections.retain_mut(|(_, connection)| {
                connection.advance(&self.route, &mut self.buffers, &mut self.poller).is_ok()
            });
            if connections.iter().all(|(_, connection)| connection.is_open())
                || !self.wait(deadline)
            {
                connections.retain(|(_, connection)| connection.is_open());
                return connections.into_iter().map(|(socket, _)| socket).collect();
            }
        }
    }

    fn exchange(
        &mut self,
        mut connection: Connection,
        request: &[u8],
        limit: Nanos,
        mut sink: Option<&mut dyn io::Write>,
    ) -> Result<Response, Failure> {
        let mut deadline = self.poller.clock.now() + limit;
        let broken = |error: io::Error| match tokentime_net::is_tls_error(&error) {
            true => Failure::new(ErrorKind::Tls, format!("TLS failed: {error}")),
            false => Failure::new(ErrorKind::Truncated, format!("the connection broke: {error}")),
        };
        connection.queue(&[request]).map_err(broken)?;
        let mut parser = Parser::response();
        let mut head = None;
        let mut body = Vec::new();
        let mut ended = false;
        while !ended {
            connection.flush().map_err(broken)?;
            let read = connection
                .read(&mut self.buffers, &mut self.poller.clock, RunTime::START)
                .map_err(broken)?;
            let Some(mut read) = read.filter(|read| read.read_at < deadline) else {
                if self.wait(deadline) {
                    continue;
                }
                return Err(Failure::new(ErrorKind::Timeout, format!("no answer within {limit}")));
            };
            while let Some(part) = parser.next(&mut read.bytes)? {
                match part {
                    // The reply to HEAD states the length of a body that does not follow.
                    Part::Head(head) if request.starts_with(b"HEAD ") => {
                        return Ok(Response { head, body });
                    }
                    Part::Head(found) => head = Some(found),
                    Part::Body(bytes) => body.extend_from_slice(bytes),
                    Part::End => ended = true,
                }
            }
            if let Some(sink) =
                sink.as_mut().filter(|_| head.as_ref().is_some_and(|head| head.status == 200))
            {
                sink.write_all(&body).map_err(|error| {
                    Failure::new(ErrorKind::Protocol, format!("cannot store it: {error}"))
                })?;
                body.clear();
                deadline = read.read_at + limit;
            }
            if body.len() > self.max_body_bytes {
                return Err(Failure::new(
                    ErrorKind::Protocol,
                    format!("the reply passed the limit of {} MiB", self.max_body_bytes >> 20),
                ));
            }
            if read.closed {
                break;
            }
        }
        let head = head
            .filter(|_| ended || parser.ends_at_close())
            .ok_or_else(|| broken(io::ErrorKind::UnexpectedEof.into()))?;
        self.round_trip = self.round_trip.into_iter().chain(connection.round_trip()).min();
        self.kept = (ended && head.keeps_alive()).then_some(connection);
        Ok(Response { head, body })
    }

    /// False once the deadline has passed, or on an abort.
    fn wait(&mut self, deadline: RunTime) -> bool {
        let now = self.poller.clock.now();
        let mut ready = Vec::new();
        let waited =
            now < deadline && self.poller.wait(deadline.min(now + ABORT_CHECK), &mut ready).is_ok();
        waited && !(ready.is_empty() && self.abort.load(Ordering::Relaxed))
    }
}
