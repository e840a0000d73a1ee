//! A load on a host name with several addresses. The test stands in for the resolver, with a
//! loopback port for each address.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc;
use std::thread;

use tokentime_net::Clock;
use tokentime_record::{Entry, ErrorKind, Status};
use tokentime_wire::Fields;
use tokentime_workload::Prompt;

use super::dispatcher::Dispatcher;
use super::fail_fast::FailFast;
use super::shared::Shared;
use super::worker::{Pool, Sessions, Worker, WorkerPhase};
use super::writer::Message;
use super::*;
use crate::{Client, identify, spread_connections};

const REPLY: &str = r#"{"choices":[{"text":"a","finish_reason":"stop"}]}"#;
const REQUESTS: u32 = 6;

pub(super) struct Server {
    pub(super) socket: SocketAddr,
    requests: Arc<AtomicUsize>,
    thread: thread::JoinHandle<()>,
}

/// A server that stops listening after so many connections.
pub(super) fn server(connections: usize) -> Server {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let socket = listener.local_addr().unwrap();
    let requests = Arc::<AtomicUsize>::default();
    let counted = requests.clone();
    let thread = thread::spawn(move || {
        for stream in listener.incoming().take(connections).flatten() {
            let counted = counted.clone();
            thread::spawn(move || serve(&stream, &counted));
        }
    });
    Server { socket, requests, thread }
}

fn serve(mut stream: &TcpStream, requests: &AtomicUsize) -> Option<()> {
    let mut reader = BufReader::new(stream);
    loop {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            reader.read_line(&mut head).ok().filter(|&count| count > 0)?;
        }
        let length = head.lines().find_map(|line| line.strip_prefix("Content-Length: "));
        reader.read_exact(&mut vec![0; length.unwrap_or("0").parse().ok()?]).ok()?;
        requests.fetch_add(usize::from(length.is_some()), Ordering::Relaxed);
        let reply = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{REPLY}", REPLY.len());
        stream.write_all(reply.as_bytes()).ok()?;
    }
}

fn dead_address() -> SocketAddr {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap()
}

pub(super) fn reach(sockets: &[SocketAddr]) -> (Arc<Route>, Option<String>) {
    let route = Arc::new(
        Route::new("h.test".parse().unwrap(), None, &[], crate::Trust::System, false).unwrap(),
    );
    route.resolved.set(sockets.into()).unwrap();
    let mut client = Client::new(route.clone()).unwrap();
    identify(&mut client).unwrap();
    (route, spread_connections(&mut client))
}

pub(super) fn plan(route: Arc<Route>) -> Plan {
    let body = BodyTemplate::new(Api::Chat, None, false, &Default::default(), Fields::default());
    Plan {
        hashes_prefixes: false,
        routes: vec![route],
        endpoints: vec![Endpoint { route: 0, model: None, body }],
        api: Api::Chat,
        stream: false,
        partition: tokentime_record::Manifest::default().partition(),
        timeout: Nanos::from_secs(30),
        workers: 1,
        max_connections: 100,
        save_text: false,
        memory: Default::default(),
        tokenizer: None,
        secrets: Secrets::default(),
        watches: Vec::new(),
        cancel: None,
        session_header: None,
        request_id_prefix: None,
        target_seed: None,
        profiles_servers: false,
        burst: 0,
        template: None,
        observer: None,
    }
}

/// Sends `REQUESTS` at the same time. Gives them, and the notes.
fn send_all(route: Arc<Route>) -> (Vec<Request>, Vec<String>) {
    let plan = plan(route);
    let clock = Clock::start();
    let bound = Bound { requests: Some(REQUESTS.into()), duration: None };
    let load = Load::Closed { concurrency: REQUESTS };
    let dispatcher = Dispatcher::new(load, bound, Box::new(std::iter::empty()), 1);
    let mut pool = Pool::new(clock, 1, plan.max_connections).unwrap();
    let wakers = [pool.poller.waker().unwrap()];
    let shared = Shared::new(dispatcher, Fields::default(), FailFast::default(), 100, &wakers);
    for _ in 0..REQUESTS {
        shared.supply(feeder::prepare(Prompt::default(), &plan));
    }
    shared.ready(clock.now());
    let (messages, inbox) = mpsc::channel();
    let phase = WorkerPhase { warmup: false, load, grace: Nanos::ZERO };
    let sessions = Sessions::new(mpsc::channel().0, mpsc::channel().1);
    Worker::new(0, phase, &plan, &shared, &mut pool, messages, sessions).run(bound).unwrap();
    let mut requests = Vec::new();
    let mut notes = Vec::new();
    for message in inbox {
        match message {
            Message::Ended(parts) => requests.push(parts.0),
            Message::Log(Entry::Note { message }) => notes.push(message),
            _ => {}
        }
    }
    (requests, notes)
}

fn successes(requests: &[Request]) -> usize {
    requests.iter().filter(|request| request.status == Status::Ok).count()
}

#[test]
fn connections_are_spread_evenly_over_the_addresses_that_answer() {
    let servers = [server(usize::MAX), server(usize::MAX)];
    let (route, note) =
        reach(&[dead_address(), servers[0].socket, dead_address(), servers[1].socket]);
    let note = note.unwrap();
    assert!(note.starts_with("h.test has 4 addresses. Connections are spread over"), "{note}");
    assert!(note.contains("no answer from"), "{note}");
    let (requests, notes) = send_all(route);
    assert_eq!((successes(&requests), notes.len()), (6, 0));
    assert_eq!(servers.map(|server| server.requests.load(Ordering::Relaxed)), [3, 3]);
}

#[test]
fn an_address_that_dies_fails_no_request_and_is_noted() {
    let dying = server(1);
    let living = server(usize::MAX);
    let (route, _) = reach(&[dying.socket, living.socket]);
    dying.thread.join().unwrap();
    let (requests, notes) = send_all(route);
    assert_eq!((successes(&requests), living.requests.load(Ordering::Relaxed)), (6, 6));
    assert!(notes.len() == 1 && notes[0].contains("failed during the run"), "{notes:?}");
}

#[test]
fn requests_fail_once_every_address_has_died() {
    let servers = [server(1), server(1)];
    let (route, _) = reach(&[servers[0].socket, servers[1].socket]);
    for server in servers {
        server.thread.join().unwrap();
    }
    let (requests, _) = send_all(route);
    assert_eq!(successes(&requests), 0);
    assert_eq!(requests[0].error.as_ref().unwrap().kind, ErrorKind::Connect);
}

#[test]
fn one_address_of_each_family_is_one_server() {
    let ipv4 = server(usize::MAX).socket;
    // It listens too, where this machine has IPv6.
    let listener = TcpListener::bind((Ipv6Addr::LOCALHOST, 0));
    let ipv6 =
        listener.as_ref().map_or((Ipv6Addr::LOCALHOST, 0).into(), |own| own.local_addr().unwrap());
    let (route, note) = reach(&[ipv4, ipv6]);
    assert_eq!((route.address_count(), note), (1, None));
    drop(listener);
    let (route, note) = reach(&[ipv6, ipv4]);
    assert_eq!((route.socket.get(), note), (Some(&ipv4), None));
}
