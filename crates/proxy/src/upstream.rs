//! Connections to the server. Each read is stamped below TLS, and copied above it.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use hyper::client::conn::http1::{Builder, SendRequest};
use hyper::header::HeaderValue;
use hyper_util::rt::TokioIo;
use tokentime_engine::Address;
use tokentime_net::{Clock, TlsClient, Trust, read_stamped, request_stamps};
use tokentime_record::RunTime;
use tokentime_wire::Stamp;
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::forward::Body;
use crate::queue::{Event, Tap};
use crate::serving::longest_unnoticed;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
/// The buffer is zeroed before each read, so this is small.
const READ_BYTES: usize = 4 << 10;

/// The one server that requests go to.
pub struct Upstream {
    address: Address,
    tls: Option<TlsClient>,
    pub(crate) host: HeaderValue,
    /// What comes before each request's own path.
    pub(crate) prefix: String,
}

impl Upstream {
    pub fn new(address: Address, trust: Trust) -> Result<Self, Box<dyn std::error::Error>> {
        if address.has_extras() {
            return Err("the proxy adds no key of its own, so its URL can have no login and no query; let the clients send theirs".into());
        }
        Ok(Self {
            tls: address
                .is_secure()
                .then(|| TlsClient::new(&address.host(), trust, false))
                .transpose()?,
            host: address.authority().parse()?,
            prefix: address.root_path("").trim_end_matches('/').into(),
            address,
        })
    }

    pub(crate) async fn connect(&self, clock: Clock) -> io::Result<Link> {
        let state = Arc::<Mutex<State>>::default();
        let opening = async {
            let socket = TcpStream::connect((self.address.host(), self.address.port())).await?;
            socket.set_nodelay(true)?;
            request_stamps(&socket);
            let socket = Stamped {
                socket,
                clock,
                last_read: clock.now(),
                is_waiting: false,
                state: state.clone(),
            };
            match self.tls.as_ref().map(TlsClient::parts) {
                Some((config, name)) => {
                    start(TlsConnector::from(config).connect(name, socket).await?, &state, clock)
                        .await
                }
                None => start(socket, &state, clock).await,
            }
        };
        let sender = tokio::time::timeout(CONNECT_TIMEOUT, opening).await??;
        Ok(Link { sender, state })
    }
}

async fn start<S>(
    stream: S,
    state: &Arc<Mutex<State>>,
    clock: Clock,
) -> io::Result<SendRequest<Body>>
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    let stream = TokioIo::new(Tapped { stream, state: state.clone(), clock });
    let (sender, connection) = Builder::new()
        .preserve_header_case(true)
        .handshake(stream)
        .await
        .map_err(io::Error::other)?;
    tokio::spawn(connection.with_upgrades());
    Ok(sender)
}

/// One connection.
pub(crate) struct Link {
    pub(crate) sender: SendRequest<Body>,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// Of the latest read.
    stamp: Stamp,
    /// The request under way, if it is recorded.
    tap: Weak<Tap>,
    is_sent: bool,
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Link {
    /// What passes from now on belongs to this request.
    pub(crate) fn record_for(&self, tap: Option<&Arc<Tap>>) {
        let mut state = lock(&self.state);
        (state.tap, state.is_sent) = (tap.map_or(Weak::new(), Arc::downgrade), false);
    }

    pub(crate) fn last_read(&self) -> RunTime {
        lock(&self.state).stamp.at
    }
}

struct Stamped {
    socket: TcpStream,
    clock: Clock,
    last_read: RunTime,
    /// It is not, while a slow client holds the reply up.
    is_waiting: bool,
    state: Arc<Mutex<State>>,
}

impl AsyncRead for Stamped {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let Self { socket, clock, last_read, is_waiting, state } = self.get_mut();
        let room = buffer.remaining().min(READ_BYTES);
        let (count, arrived) = loop {
            if socket.poll_read_ready(context)?.is_pending() {
                *is_waiting = true;
                return Poll::Pending;
            }
            let mut read = None;
            // A short read has emptied the socket. Saying so saves a system call for each token.
            let tried = socket.try_io(Interest::READABLE, || {
                let (count, _) = *read.insert(read_stamped(
                    &*socket,
                    buffer.initialize_unfilled_to(room),
                    clock,
                    *last_read,
                )?);
                if (1..room).contains(&count) {
                    Err(io::ErrorKind::WouldBlock.into())
                } else {
                    Ok(())
                }
            });
            match (read, tried) {
                (Some(read), _) => break read,
                (None, Err(error)) if error.kind() != io::ErrorKind::WouldBlock => {
                    return Poll::Ready(Err(error));
                }
                _ => {}
            }
        };
        let now = clock.now();
        let at = arrived.unwrap_or(now);
        if count > 0 {
            let lag = arrived.map(|arrived| now.past(arrived));
            let unnoticed = longest_unnoticed().filter(|_| *is_waiting);
            let earliest =
                unnoticed.map_or(*last_read, |span| now.earlier_by(span).max(*last_read));
            lock(state).stamp =
                Stamp { at, slack: at.past(earliest), lag, cut_short: count == room };
        }
        if count < room {
            *last_read = now;
        }
        *is_waiting = false;
        buffer.advance(count);
        Poll::Ready(Ok(()))
    }
}

struct Tapped<S> {
    stream: S,
    state: Arc<Mutex<State>>,
    clock: Clock,
}

impl<S: AsyncRead + Unpin> AsyncRead for Tapped<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        let read = ready!(Pin::new(&mut self.stream).poll_read(context, buffer));
        let state = lock(&self.state);
        if let Some(tap) = state.tap.upgrade() {
            tap.push(&buffer.filled()[before..], |range| Event::Read(range, state.stamp));
        }
        Poll::Ready(read)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Tapped<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let mut state = lock(&self.state);
        if let (false, Some(tap)) =
            (std::mem::replace(&mut state.is_sent, true), state.tap.upgrade())
        {
            tap.push(&[], |_| Event::Sent(self.clock.now()));
        }
        drop(state);
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

impl AsyncWrite for Stamped {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}
