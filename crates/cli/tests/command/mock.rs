//! A scripted HTTP server that shares no code with the product.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::{Value, json};

#[derive(Clone)]
pub(crate) struct Seen {
    pub(crate) head: String,
    pub(crate) body: Value,
    pub(crate) bytes: Vec<u8>,
    /// Among the generation requests, from 0.
    pub(crate) number: usize,
    pub(crate) connection: usize,
}

pub(crate) enum Answer {
    Keep(String),
    Close(String),
    /// Sends this, and then nothing until the client leaves.
    Hang(String),
    /// Sends the first, and then the second again and again until the client leaves.
    Endless(String, String),
}

pub(crate) struct Mock {
    pub(crate) url: String,
    seen: Arc<Mutex<Vec<Seen>>>,
    connections: Arc<AtomicUsize>,
}

pub(crate) fn status(code: u16, body: Value) -> Answer {
    Answer::Keep(format!(
        "HTTP/1.1 {code} X\r\ncontent-length: {}\r\n\r\n{body}",
        body.to_string().len()
    ))
}

/// The head of a stream and its first tokens.
pub(crate) fn unfinished(tokens: usize) -> String {
    let events =
        format!("data: {}\n\n", json!({"choices": [{"delta": {"content": " a"}}]})).repeat(tokens);
    format!(
        "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n{:x}\r\n{events}\r\n",
        events.len()
    )
}

pub(crate) fn stream(tokens: usize) -> String {
    let finish = json!({"choices": [{"delta": {}, "finish_reason": "length"}], "usage": {"prompt_tokens": 7, "completion_tokens": tokens}});
    let end = format!("data: {finish}\n\ndata: [DONE]\n\n");
    format!("{}{:x}\r\n{end}\r\n0\r\n\r\n", unfinished(tokens), end.len())
}

/// A whole stream of these deltas.
pub(crate) fn saying(deltas: &[Value], prompt_tokens: usize) -> Answer {
    let end = json!({"choices": [{"delta": {}, "finish_reason": "length"}], "usage": {"prompt_tokens": prompt_tokens, "completion_tokens": deltas.len()}});
    let events = deltas.iter().map(|delta| json!({"choices": [{"delta": delta}]})).chain([end]);
    let body: String = events.map(|event| format!("data: {event}\n\n")).collect();
    Answer::Keep(format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{body}", body.len()))
}

pub(crate) fn fine(_: &Seen) -> Answer {
    Answer::Keep(stream(3))
}

impl Mock {
    /// `generate` answers generation requests. The model is `m`, and there is no other route.
    pub(crate) fn new(generate: impl Fn(&Seen) -> Answer + Send + Sync + 'static) -> Self {
        Self::with_routes(move |seen| match seen.head.lines().next().unwrap() {
            line if line.contains("/v1/models") => status(200, json!({"data": [{"id": "m"}]})),
            line if line.contains("completions") => generate(seen),
            _ => status(404, json!({"detail": "Not Found"})),
        })
    }

    pub(crate) fn with_routes(answer: impl Fn(&Seen) -> Answer + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mock = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            seen: Arc::default(),
            connections: Arc::default(),
        };
        let (answer, seen) = (Arc::new(answer), mock.seen.clone());
        let connections = mock.connections.clone();
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let connection = connections.fetch_add(1, Ordering::SeqCst);
                let (answer, seen) = (answer.clone(), seen.clone());
                thread::spawn(move || serve(&socket, connection, &*answer, &seen));
            }
        });
        mock
    }

    pub(crate) fn connections(&self) -> usize {
        self.connections.load(Ordering::SeqCst)
    }

    pub(crate) fn seen(&self) -> Vec<Seen> {
        self.seen.lock().unwrap().clone()
    }
}

/// Sends one request on a new connection.
pub(crate) fn send(url: &str, head: &str, body: &str) -> BufReader<TcpStream> {
    let mut socket =
        TcpStream::connect(url.trim_start_matches("http://").split('/').next().unwrap()).unwrap();
    socket.set_read_timeout(Some(std::time::Duration::from_secs(30))).unwrap();
    write!(
        socket,
        "{head}\r\nHost: x\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    )
    .unwrap();
    BufReader::new(socket)
}

pub(crate) fn fetch(url: &str, head: &str, body: &str) -> String {
    std::io::read_to_string(send(url, head, body)).unwrap()
}

pub(crate) fn read_head(reader: &mut impl BufRead) -> Option<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        reader.read_line(&mut head).ok().filter(|&count| count > 0)?;
    }
    Some(head)
}

fn serve(
    mut socket: &TcpStream,
    connection: usize,
    answer: &dyn Fn(&Seen) -> Answer,
    all: &Mutex<Vec<Seen>>,
) -> Option<()> {
    let mut reader = BufReader::new(socket);
    loop {
        let head = read_head(&mut reader)?;
        let length = head
            .lines()
            .find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
        let mut body = vec![0; length.unwrap_or(0)];
        reader.read_exact(&mut body).ok()?;
        let mut log = all.lock().unwrap();
        let seen = Seen {
            head,
            body: serde_json::from_slice(&body).unwrap_or_default(),
            bytes: body,
            number: log.len(),
            connection,
        };
        log.extend(
            (seen.head.starts_with("POST") && !seen.head.contains("/tokenize"))
                .then(|| seen.clone()),
        );
        drop(log);
        match answer(&seen) {
            Answer::Keep(text) => socket.write_all(text.as_bytes()).ok()?,
            Answer::Close(text) => return socket.write_all(text.as_bytes()).ok(),
            Answer::Endless(start, more) => {
                socket.write_all(start.as_bytes()).ok()?;
                loop {
                    socket.write_all(more.as_bytes()).ok()?;
                }
            }
            Answer::Hang(text) => {
                socket.write_all(text.as_bytes()).ok()?;
                return reader.read_to_end(&mut Vec::new()).ok().map(drop);
            }
        }
    }
}
