//! HTTP/1.1 message framing (RFC 9112). Bodies are passed on as slices of the input.

use tokentime_record::Failure;

use crate::protocol;

/// Both are far above what servers and proxies send, and bound the memory that a head can take.
const MAX_HEAD_BYTES: usize = 1 << 20;
const MAX_HEADERS: usize = 256;

/// A message's first line and headers.
#[derive(Debug)]
pub struct Head {
    /// 0 in a request.
    pub status: u16,
    /// The method and target of a request; empty in a response.
    pub method: String,
    pub target: String,
    minor_version: u8,
    headers: Vec<(String, String)>,
}

impl Head {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, v)| v.as_str())
    }

    pub(crate) fn held_bytes(&self) -> usize {
        self.headers.iter().map(|(name, value)| name.len() + value.len()).sum()
    }

    /// The comma-separated items of every header of this name.
    pub(crate) fn items(&self, name: &'static str) -> impl Iterator<Item = &str> {
        let values = self.headers.iter().filter(move |(key, _)| key.eq_ignore_ascii_case(name));
        values.flat_map(|(_, value)| value.split(',')).map(str::trim).filter(|v| !v.is_empty())
    }

    pub fn keeps_alive(&self) -> bool {
        let says = |word| self.items("connection").any(|item| item.eq_ignore_ascii_case(word));
        !says("close") && (self.minor_version > 0 || says("keep-alive"))
    }

    fn framing(&self) -> Result<State, Failure> {
        if matches!(self.status, 204 | 304) {
            return Ok(State::Sized(0));
        }
        let mut codings =
            self.items("transfer-encoding").filter(|c| !c.eq_ignore_ascii_case("identity"));
        match (codings.next(), codings.next()) {
            (Some(coding), None) if coding.eq_ignore_ascii_case("chunked") => {
                return Ok(State::ChunkSize(None));
            }
            (Some(coding), _) => {
                return Err(protocol(format!("unsupported transfer encoding {coding:?}")));
            }
            (None, _) => {}
        }
        let mut lengths = self.items("content-length");
        match lengths.next() {
            Some(first) => match first.parse() {
                Ok(length) if lengths.all(|other| other == first) => Ok(State::Sized(length)),
                _ => Err(protocol("invalid Content-Length header")),
            },
            None if self.status == 0 => Ok(State::Sized(0)),
            None => Ok(State::UntilClose),
        }
    }
}

#[derive(Debug)]
pub enum Part<'a> {
    Head(Head),
    Body(&'a [u8]),
    End,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum State {
    #[default]
    Head,
    Sized(u64),
    UntilClose,
    ChunkSize(Option<u64>),
    /// The rest of a chunk's size line: its extensions.
    ChunkLine(u64),
    Chunk(u64),
    ChunkEnd,
    Trailers {
        line_is_empty: bool,
    },
    Done,
}

/// Splits one message into parts. Interim (1xx) responses are skipped.
#[derive(Default)]
pub struct Parser {
    is_request: bool,
    state: State,
    head: Vec<u8>,
}

impl Parser {
    pub fn response() -> Self {
        Self::default()
    }

    pub fn request() -> Self {
        Self { is_request: true, ..Self::default() }
    }

    /// Whether the peer closing the connection now is the message's proper end.
    pub fn ends_at_close(&self) -> bool {
        self.state == State::UntilClose
    }

    /// Takes the next part off the front of `input`; `None` when more bytes are needed.
    pub fn next<'a>(&mut self, input: &mut &'a [u8]) -> Result<Option<Part<'a>>, Failure> {
        loop {
            match self.state {
                State::Sized(0) => {
                    self.state = State::Done;
                    return Ok(Some(Part::End));
                }
                State::Done => return Ok(None),
                _ if input.is_empty() => return Ok(None),
                State::Head => match self.read_head(input)? {
                    Some(head) if !(100..200).contains(&head.status) => {
                        self.state = head.framing()?;
                        return Ok(Some(Part::Head(head)));
                    }
                    _ => {}
                },
                State::UntilClose => return Ok(Some(Part::Body(std::mem::take(input)))),
                State::Sized(left) | State::Chunk(left) => {
                    let (body, rest) = input.split_at(left.min(input.len() as u64) as usize);
                    *input = rest;
                    self.state = match (self.state, left - body.len() as u64) {
                        (State::Sized(_), left) => State::Sized(left),
                        (_, 0) => State::ChunkEnd,
                        (_, left) => State::Chunk(left),
                    };
                    return Ok(Some(Part::Body(body)));
                }
                state => {
                    self.state = after_framing_byte(state, input[0])?;
                    *input = &input[1..];
                }
            }
        }
    }

    pub(crate) fn held_bytes(&self) -> usize {
        self.head.capacity()
    }

    fn read_head(&mut self, input: &mut &[u8]) -> Result<Option<Head>, Failure> {
        let held = self.head.len();
        self.head.extend_from_slice(input);
        let Some((length, head)) = parse_head(&self.head, self.is_request)? else {
            *input = &[];
            if self.head.len() > MAX_HEAD_BYTES {
                return Err(protocol("the HTTP headers are longer than the limit of 1 MiB"));
            }
            return Ok(None);
        };
        *input = &input[length - held..];
        self.head = Vec::new();
        Ok(Some(head))
    }
}

/// Steps through the bytes around chunks. A lone LF ends a line, as RFC 9112 permits.
fn after_framing_byte(state: State, byte: u8) -> Result<State, Failure> {
    let invalid = || protocol("invalid chunked encoding");
    Ok(match (state, byte) {
        (State::ChunkSize(size), _) if let Some(digit) = char::from(byte).to_digit(16) => {
            let size = size.unwrap_or(0).checked_mul(16).ok_or_else(invalid)?;
            State::ChunkSize(Some(size + u64::from(digit)))
        }
        (State::ChunkSize(Some(0)) | State::ChunkLine(0), b'\n') => {
            State::Trailers { line_is_empty: true }
        }
        (State::ChunkSize(Some(size)) | State::ChunkLine(size), b'\n') => State::Chunk(size),
        (State::ChunkSize(Some(size)), b'\r' | b';' | b' ' | b'\t') => State::ChunkLine(size),
        (State::ChunkLine(_), _) | (State::ChunkEnd | State::Trailers { .. }, b'\r') => state,
        (State::ChunkEnd, b'\n') => State::ChunkSize(None),
        (State::Trailers { line_is_empty: true }, b'\n') => State::Sized(0),
        (State::Trailers { .. }, _) => State::Trailers { line_is_empty: byte == b'\n' },
        _ => return Err(invalid()),
    })
}

/// The length of the head at the start of `bytes`, and the head; `None` if it is incomplete.
fn parse_head(bytes: &[u8], is_request: bool) -> Result<Option<(usize, Head)>, Failure> {
    let mut slots = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let head = |status, version: Option<u8>, headers: &[httparse::Header]| Head {
        status,
        method: String::new(),
        target: String::new(),
        minor_version: version.unwrap_or(1),
        headers: headers
            .iter()
            .map(|h| (h.name.into(), String::from_utf8_lossy(h.value).into()))
            .collect(),
    };
    let parsed = if is_request {
        let mut request = httparse::Request::new(&mut slots);
        request.parse(bytes).map(complete).map(|length| {
            let (method, target) = (request.method?.into(), request.path?.into());
            Some((length?, Head { method, target, ..head(0, request.version, request.headers) }))
        })
    } else {
        let mut response = httparse::Response::new(&mut slots);
        let mut config = httparse::ParserConfig::default();
        config.allow_obsolete_multiline_headers_in_responses(true);
        config
            .parse_response(&mut response, bytes)
            .map(complete)
            .map(|length| Some((length?, head(response.code?, response.version, response.headers))))
    };
    parsed.map_err(|error| match bytes {
        // A TLS alert or handshake record.
        [0x15 | 0x16, 3, ..] => protocol("the other side speaks TLS; use an https:// URL"),
        _ => protocol(format!("not an HTTP/1.1 message: {error}")),
    })
}

fn complete(status: httparse::Status<usize>) -> Option<usize> {
    match status {
        httparse::Status::Complete(length) => Some(length),
        httparse::Status::Partial => None,
    }
}

#[cfg(test)]
mod tests {
    use tokentime_record::ErrorKind;

    use super::*;

    /// The status, the body and whether the end was seen, reading `size` bytes at a time.
    fn parse(wire: &str, size: usize) -> Result<(u16, String, bool), Failure> {
        let mut parser = Parser::response();
        let mut got = (0, String::new(), false);
        for mut read in wire.as_bytes().chunks(size) {
            while let Some(part) = parser.next(&mut read)? {
                match part {
                    Part::Head(head) => got.0 = head.status,
                    Part::Body(body) => got.1 += str::from_utf8(body).unwrap(),
                    Part::End => got.2 = true,
                }
            }
        }
        Ok(got)
    }

    #[test]
    fn every_framing_gives_the_body() {
        let chunked = "HTTP/1.1 200 OK\r\nTransfer-Encoding: Chunked\r\n\r\n";
        let cases = [
            ("sized", "HTTP/1.1 200 OK\r\ncontent-length: 5\r\n\r\nhello".into(), true),
            ("repeated length", "HTTP/1.1 200\r\nContent-Length: 5, 5\r\n\r\nhello".into(), true),
            ("until close", "HTTP/1.0 200 OK\r\n\r\nhello".into(), false),
            ("chunks", format!("{chunked}2\r\nhe\r\n003\r\nllo\r\n0\r\n\r\n"), true),
            ("extensions", format!("{chunked}5 ;a=\"b\"\r\nhello\r\n0;c\r\n\r\n"), true),
            ("trailers", format!("{chunked}5\r\nhello\r\n0\r\nA: b\r\nC: d\r\n\r\n"), true),
            ("lone LF", "HTTP/1.1 200 OK\nTransfer-Encoding: chunked\n\n5\nhello\n0\n\n".into(), true),
            ("interim", format!("HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Hints\r\nA: b\r\n\r\n{chunked}5\r\nhello\r\n0\r\n\r\n"), true),
            ("folded header", "HTTP/1.1 200 OK\r\nA: b\r\n c\r\nContent-Length: 5\r\n\r\nhello".into(), true),
            ("chunked wins", "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nhello\r\n0\r\n\r\n".into(), true),
        ];
        for (name, wire, ended) in cases {
            for size in 1..=wire.len() {
                assert_eq!(
                    parse(&wire, size),
                    Ok((200, "hello".into(), ended)),
                    "{name}, {size} a read"
                );
            }
        }
    }

    #[test]
    fn broken_framing_is_a_protocol_error() {
        let chunked = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";
        for wire in [
            "SSH-2.0-OpenSSH\r\n".into(),
            "HTTP/1.1 200 OK\r\nContent-Length: 5, 6\r\n\r\n".into(),
            "HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip, chunked\r\n\r\n".into(),
            format!("{chunked}xyz\r\n"),
            format!("{chunked}1\r\nhello\r\n"),
            format!("{chunked}{}\r\n", "f".repeat(17)),
            format!("HTTP/1.1 200 OK\r\nA: {}", "b".repeat(MAX_HEAD_BYTES)),
        ] {
            assert_eq!(parse(&wire, 1 << 16).unwrap_err().kind, ErrorKind::Protocol, "{wire:.60}");
        }
    }
}
