//! Accepts connections on a thread of its own.

use std::cell::Cell;
use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http_body_util::Full;
use hyper::Response;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokentime_record::Nanos;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::oneshot;

/// Accepting fails when no file is free, and only a closed connection changes that.
const ACCEPT_RETRY: Duration = Duration::from_millis(20);
const BACKLOG: u32 = 4096;
const PROMETHEUS_TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";

thread_local! {
    /// When this thread woke the time before last, and the last time.
    static WOKE: Cell<[Option<Instant>; 2]> = const { Cell::new([None; 2]) };
}

fn note_waking() {
    WOKE.set([WOKE.get()[1], Some(Instant::now())]);
}

/// Bytes that a task was waiting for are no older than this, or the waking before would have had them.
pub(crate) fn longest_unnoticed() -> Option<Nanos> {
    Some(WOKE.get()[0]?.elapsed().into())
}

/// With room for a burst of clients, which the standard library's listener lacks.
pub fn listen(address: SocketAddr) -> io::Result<std::net::TcpListener> {
    tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(async {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(cfg!(unix))?;
        socket.bind(address)?;
        socket.listen(BACKLOG)?.into_std()
    })
}

/// Dropping it closes every connection.
pub struct Serving(Option<(oneshot::Sender<()>, JoinHandle<()>)>);

impl Serving {
    pub(crate) fn start<F: Future<Output = ()> + Send + 'static>(
        listener: std::net::TcpListener,
        serve: impl Fn(TcpStream) -> F + Send + 'static,
    ) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .on_thread_unpark(note_waking)
            .build()?;
        let listener = runtime.block_on(async { TcpListener::from_std(listener) })?;
        runtime.spawn(async move {
            loop {
                match listener.accept().await {
                    Ok((client, _)) => _ = tokio::spawn(serve(client)),
                    Err(_) => tokio::time::sleep(ACCEPT_RETRY).await,
                }
            }
        });
        let (stop, stopped) = oneshot::channel();
        let thread = thread::Builder::new().name("serving".into()).spawn(move || {
            tokentime_net::shorten_time_slices();
            _ = runtime.block_on(stopped);
        })?;
        Ok(Self(Some((stop, thread))))
    }
}

impl Drop for Serving {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            _ = thread.join();
        }
    }
}

/// Answers every request with the Prometheus text that `page` holds at the time.
pub fn serve_page(
    listener: std::net::TcpListener,
    page: Arc<Mutex<String>>,
) -> io::Result<Serving> {
    Serving::start(listener, move |client| {
        let page = page.clone();
        let answer = service_fn(move |_| {
            let text = page.lock().unwrap_or_else(PoisonError::into_inner).clone();
            let mut response = Response::new(Full::<Bytes>::from(text));
            response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(PROMETHEUS_TEXT));
            async { Ok::<_, Infallible>(response) }
        });
        async { _ = http1::Builder::new().serve_connection(TokioIo::new(client), answer).await }
    })
}
