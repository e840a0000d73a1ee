//! Passes each request of one client to the server, and its reply back.
//!
//! A client's connection has one connection to the server to itself, so closing either closes the other.

use std::convert::Infallible;
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::{Frame, Incoming};
use hyper::header::{CONNECTION, CONTENT_TYPE, EXPECT, HOST, HeaderMap, HeaderValue, UPGRADE};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokentime_engine::Secrets;
use tokentime_net::{Clock, is_tls_error};
use tokentime_record::{ErrorKind, Failure, Nanos};
use tokio::net::TcpStream;

use crate::queue::{Event, Queue, Tap};
use crate::upstream::{Link, Upstream};

/// Servers close a connection that is idle for 5 s, and a request sent just then would be lost.
const MAX_IDLE: Nanos = Nanos::from_secs(4);
/// They describe one connection, and not the message.
const HOP_BY_HOP: [&str; 4] =
    ["connection", "keep-alive", "proxy-connection", "proxy-authorization"];
const KEY_HEADERS: [&str; 4] = ["authorization", "x-api-key", "api-key", "x-goog-api-key"];

pub(crate) type Body = BoxBody<Bytes, hyper::Error>;

pub(crate) struct Shared {
    pub(crate) upstream: Upstream,
    pub(crate) queue: Arc<Queue>,
    pub(crate) clock: Clock,
}

pub(crate) async fn serve(client: TcpStream, shared: Arc<Shared>) {
    _ = client.set_nodelay(true);
    let kept = Arc::new(Mutex::new(None));
    let service = service_fn(|request| answer(request, shared.clone(), kept.clone()));
    let mut server = http1::Builder::new();
    server.preserve_header_case(true).auto_date_header(false).writev(false);
    _ = server.serve_connection(TokioIo::new(client), service).with_upgrades().await;
}

async fn answer(
    request: Request<Incoming>,
    shared: Arc<Shared>,
    kept: Arc<Mutex<Option<Link>>>,
) -> Result<Response<Body>, Infallible> {
    if request.method() == Method::CONNECT {
        return Ok(refusal(
            StatusCode::METHOD_NOT_ALLOWED,
            "this proxy serves one server; use its address as the base URL",
        ));
    }
    let api = tokentime_wire::Incoming::api_of(request.uri().path())
        .filter(|_| request.method() == Method::POST);
    let tap = api.map(|api| Tap::begin(&shared.queue, shared.clock, api, keys(request.headers())));
    Ok(forward(request, &shared, &kept, tap.clone()).await.unwrap_or_else(|failure| {
        let response = refusal(StatusCode::BAD_GATEWAY, &failure.message);
        if let Some(tap) = tap {
            tap.push(&[], |_| Event::Failed(failure.into()));
        }
        response
    }))
}

async fn forward(
    mut request: Request<Incoming>,
    shared: &Shared,
    kept: &Mutex<Option<Link>>,
    tap: Option<Arc<Tap>>,
) -> Result<Response<Body>, Failure> {
    let kept = || kept.lock().unwrap_or_else(PoisonError::into_inner);
    let upgrade = request.headers().contains_key(UPGRADE).then(|| hyper::upgrade::on(&mut request));
    address_to(&shared.upstream, &mut request)?;
    let earlier = kept().take();
    let mut link = link(earlier, shared).await?;
    link.record_for(tap.as_ref());
    let uploads = tap.as_ref().map(Arc::downgrade);
    let copy = move |frame: &Frame<Bytes>| {
        if let Some((tap, bytes)) =
            uploads.as_ref().and_then(|tap| tap.upgrade()).zip(frame.data_ref())
        {
            tap.push(bytes, Event::Uploaded);
        }
    };
    let sent = link.sender.send_request(request.map(|body| body.inspect_frame(copy).boxed())).await;
    let mut response = sent.map_err(|error| {
        Failure::new(ErrorKind::Truncated, format!("the server gave no reply: {error}"))
    })?;
    *kept() = Some(link);
    match upgrade.filter(|_| response.status() == StatusCode::SWITCHING_PROTOCOLS) {
        Some(client) => _ = tokio::spawn(tunnel(client, hyper::upgrade::on(&mut response))),
        None => remove_hop_by_hop(response.headers_mut()),
    }
    // The body holds the tap, so the recorder learns when the client is done with it.
    Ok(response.map(|body| body.inspect_frame(move |_| _ = &tap).boxed()))
}

/// Only the path and the query of the client's target are used, so no request can name another host.
fn address_to(upstream: &Upstream, request: &mut Request<Incoming>) -> Result<(), Failure> {
    let target = request.uri().path_and_query().map_or("/", |own| own.as_str());
    let uri = hyper::Uri::builder().path_and_query(format!("{}{target}", upstream.prefix)).build();
    *request.uri_mut() =
        uri.map_err(|_| Failure::new(ErrorKind::Protocol, "the request's path is not valid"))?;
    let headers = request.headers_mut();
    let connection = headers.get(CONNECTION).cloned().filter(|_| headers.contains_key(UPGRADE));
    remove_hop_by_hop(headers);
    headers.extend(connection.map(|value| (CONNECTION, value)));
    // The client has been told to go on by now.
    headers.remove(EXPECT);
    headers.insert(HOST, upstream.host.clone());
    Ok(())
}

fn remove_hop_by_hop(headers: &mut HeaderMap) {
    for name in HOP_BY_HOP {
        headers.remove(name);
    }
}

async fn link(earlier: Option<Link>, shared: &Shared) -> Result<Link, Failure> {
    if let Some(mut link) =
        earlier.filter(|link| shared.clock.now().past(link.last_read()) < MAX_IDLE)
        && link.sender.ready().await.is_ok()
    {
        return Ok(link);
    }
    shared.upstream.connect(shared.clock).await.map_err(|error| {
        let kind = if is_tls_error(&error) { ErrorKind::Tls } else { ErrorKind::Connect };
        Failure::new(kind, format!("cannot connect to the server: {error}"))
    })
}

async fn tunnel(client: OnUpgrade, server: OnUpgrade) {
    if let (Ok(client), Ok(server)) = (client.await, server.await) {
        _ = tokio::io::copy_bidirectional(&mut TokioIo::new(client), &mut TokioIo::new(server))
            .await;
    }
}

/// To be hidden, should the server repeat them in what is recorded.
fn keys(headers: &HeaderMap) -> Secrets {
    let mut keys = Secrets::default();
    for value in KEY_HEADERS.iter().filter_map(|name| headers.get(*name)?.to_str().ok()) {
        keys.add(value);
    }
    keys
}

/// In the form of OpenAI's errors, which every client can show.
fn refusal(status: StatusCode, message: &str) -> Response<Body> {
    let body = serde_json::json!({"error": {"type": "proxy_error", "message": format!("tokentime proxy: {message}")}});
    let mut response =
        Response::new(Full::from(body.to_string()).map_err(|never| match never {}).boxed());
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}
