//! A non-blocking TCP connection, with or without TLS. Reads are stamped below TLS.

use std::io::{self, BufRead, ErrorKind, Write};
use std::net::SocketAddr;
use std::sync::Arc;

use mio::Interest;
use mio::net::{TcpListener, TcpStream};
use socket2::{Domain, Socket, Type};
use tokentime_record::{Nanos, RunTime};

use crate::{Clock, Poller, TlsClient, TlsServer, prefetch, sys};

/// The most that one read takes, so that one connection cannot hold up the others.
const READ_BYTES: usize = 64 << 10;
/// A larger send buffer is given back once it is empty. This holds an event, but not a request.
const KEPT_BYTES: usize = 512;
/// A write of more than this takes long enough to blur when its first byte left.
const START_BYTES: usize = 64 << 10;
/// A short backlog would drop connections when thousands open at once.
const LISTEN_BACKLOG: i32 = 65_535;

/// Scratch space that all the streams of a thread share.
pub struct Buffers {
    raw: Box<[u8]>,
    plain: Vec<u8>,
}

impl Default for Buffers {
    fn default() -> Self {
        Self { raw: vec![0; READ_BYTES].into(), plain: Vec::new() }
    }
}

/// One read.
pub struct Received<'a> {
    /// May be empty: TLS has bytes of its own.
    pub bytes: &'a [u8],
    /// When the last byte reached the kernel, if it said.
    pub arrived: Option<RunTime>,
    pub read_at: RunTime,
    /// The buffer was filled, so more may be waiting.
    pub more: bool,
    pub closed: bool,
}

pub struct Stream {
    tcp: TcpStream,
    tls: Option<Box<rustls::Connection>>,
    /// Bytes for the socket, already encrypted, and how many of them it has taken.
    out: Vec<u8>,
    taken: usize,
    /// A large body that follows them, and how much of it is sent or in `out`.
    body: Option<(Arc<Vec<u8>>, usize)>,
}

impl Stream {
    /// Starts to connect. The poller tells when `is_connected` is worth asking.
    pub fn connect(address: SocketAddr, poller: &Poller, key: usize) -> io::Result<Self> {
        Self::new(TcpStream::connect(address)?, poller, key)
    }

    fn new(mut tcp: TcpStream, poller: &Poller, key: usize) -> io::Result<Self> {
        // Some systems refuse this on a socket that has already failed; that shows up later.
        let _ = tcp.set_nodelay(true);
        sys::request_stamps(&tcp);
        poller.watch(&mut tcp, key, Interest::READABLE | Interest::WRITABLE)?;
        Ok(Self { tcp, tls: None, out: Vec::new(), taken: 0, body: None })
    }

    pub fn is_connected(&self) -> io::Result<bool> {
        if let Some(error) = self.tcp.take_error()? {
            return Err(error);
        }
        match self.tcp.peer_addr() {
            Err(error) if error.kind() == ErrorKind::NotConnected => Ok(false),
            result => result.map(|_| true),
        }
    }

    /// The shortest round trip to the peer so far, where the kernel reports it.
    pub fn round_trip(&self) -> Option<Nanos> {
        sys::round_trip(&self.tcp).map(Nanos::from)
    }

    pub fn start_tls(&mut self, client: &TlsClient) -> io::Result<()> {
        self.tls = Some(Box::new(client.connection()?));
        self.queue(&[])
    }

    pub fn is_handshaking(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.is_handshaking())
    }

    /// Makes `parts` ready to send, doing all the work but the system call.
    pub fn queue(&mut self, parts: &[&[u8]]) -> io::Result<()> {
        let Some(tls) = &mut self.tls else {
            self.out.reserve(parts.iter().map(|part| part.len()).sum());
            for part in parts {
                self.out.extend_from_slice(part);
            }
            return Ok(());
        };
        match parts {
            [only] => tls.writer().write_all(only)?,
            _ => tls.writer().write_all(&parts.concat())?,
        }
        while tls.wants_write() {
            tls.write_tls(&mut self.out)?;
        }
        Ok(())
    }

    /// The same with `body` last. Without TLS, most of a large one is not copied.
    pub fn queue_with_body(&mut self, head: &[u8], body: &Arc<Vec<u8>>) -> io::Result<()> {
        if self.tls.is_some() || body.len() <= START_BYTES {
            return self.queue(&[head, body]);
        }
        // A head that leaves alone makes the receiver's window grow more slowly.
        let start = START_BYTES.saturating_sub(head.len());
        self.body = Some((body.clone(), start));
        self.queue(&[head, &body[..start]])
    }

    pub fn has_unsent(&self) -> bool {
        !self.out.is_empty()
    }

    /// Sends the start of what is queued. That is all of it, unless there is much.
    /// Says whether much is left.
    pub fn flush_start(&mut self) -> io::Result<bool> {
        let start = &self.out[..self.out.len().min(START_BYTES)];
        write_rest(&self.tcp, start, &mut self.taken)?;
        Ok(self.body.is_some() || self.out.len() > START_BYTES)
    }

    /// Sends what the socket will take, and says whether that was everything.
    pub fn flush(&mut self) -> io::Result<bool> {
        if !write_rest(&self.tcp, &self.out, &mut self.taken)? {
            return Ok(false);
        }
        if let Some((body, taken)) = &mut self.body
            && !write_rest(&self.tcp, body, taken)?
        {
            return Ok(false);
        }
        self.body = None;
        self.taken = 0;
        self.out.clear();
        if self.out.capacity() > KEPT_BYTES {
            self.out = Vec::new();
        }
        Ok(true)
    }

    /// Reads once; `None` if nothing is waiting. The bytes are known to have come `after` then.
    pub fn read<'a>(
        &mut self,
        buffers: &'a mut Buffers,
        clock: &mut Clock,
        after: RunTime,
    ) -> io::Result<Option<Received<'a>>> {
        self.tls.as_deref().inspect(|tls| prefetch(*tls));
        let (count, stamp) = match sys::receive(&self.tcp, &mut buffers.raw) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
            result => result?,
        };
        let read_at = clock.now();
        let arrived = stamp.and_then(|stamp| clock.convert(stamp, after, read_at));
        let mut bytes = &buffers.raw[..count];
        let mut closed = count == 0;
        if let Some(tls) = &mut self.tls {
            closed |= decrypt(tls, bytes, &mut buffers.plain)?;
            bytes = &buffers.plain;
            if tls.wants_write() {
                self.queue(&[])?;
                // A failure to answer the peer shows in the next read.
                let _ = self.flush();
            }
        }
        Ok(Some(Received { bytes, arrived, read_at, more: count == READ_BYTES, closed }))
    }
}

/// Writes `bytes` from `taken` on, and says whether the socket took them all.
fn write_rest(mut tcp: &TcpStream, bytes: &[u8], taken: &mut usize) -> io::Result<bool> {
    while *taken < bytes.len() {
        match tcp.write(&bytes[*taken..]) {
            Ok(count) => *taken += count,
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(false),
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(true)
}

/// Replaces `plain` with what `raw` completes, and says whether the peer has closed.
fn decrypt(tls: &mut rustls::Connection, mut raw: &[u8], plain: &mut Vec<u8>) -> io::Result<bool> {
    plain.clear();
    let mut closed = false;
    while !raw.is_empty() && !closed {
        tls.read_tls(&mut raw)?;
        let state =
            tls.process_new_packets().map_err(|e| io::Error::new(ErrorKind::InvalidData, e))?;
        let goal = plain.len() + state.plaintext_bytes_to_read();
        let mut reader = tls.reader();
        while plain.len() < goal {
            let piece = reader.fill_buf()?;
            plain.extend_from_slice(piece);
            let count = piece.len();
            reader.consume(count);
        }
        closed = state.peer_has_closed();
    }
    Ok(closed)
}

pub struct Listener {
    tcp: TcpListener,
    tls: Option<TlsServer>,
}

impl Listener {
    pub fn bind(
        address: SocketAddr,
        tls: Option<TlsServer>,
        poller: &Poller,
        key: usize,
    ) -> io::Result<Self> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        socket.set_reuse_address(cfg!(unix))?;
        socket.set_nonblocking(true)?;
        // The simulator logs a token as gone when it is written, so it must really go then.
        sys::send_unpaced(&socket);
        socket.bind(&address.into())?;
        socket.listen(LISTEN_BACKLOG)?;
        let mut tcp = TcpListener::from_std(socket.into());
        poller.watch(&mut tcp, key, Interest::READABLE)?;
        Ok(Self { tcp, tls })
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.tcp.local_addr()
    }

    /// `None` if nobody is waiting.
    pub fn accept(&self, poller: &Poller, key: usize) -> io::Result<Option<Stream>> {
        let tcp = match self.tcp.accept() {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
            result => result?.0,
        };
        let tls = self.tls.as_ref().map(TlsServer::connection).transpose()?.map(Box::new);
        Ok(Some(Stream { tls, ..Stream::new(tcp, poller, key)? }))
    }
}
