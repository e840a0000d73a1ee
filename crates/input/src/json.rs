//! Finds the JSON values in a text that may be cut off, appended to, or mixed with log lines.
//!
//! This only finds where each value ends, and mends what Python writes; serde_json parses it.

use serde_json::Value;

const MAX_DEPTH: usize = 100;
/// Python writes these for numbers that JSON has no form of.
const NOT_NUMBERS: [&str; 3] = ["-Infinity", "Infinity", "NaN"];

/// Each starts at a line, counted from 1.
#[derive(Debug, PartialEq)]
pub enum Piece {
    /// Of a value that is cut off at line `cut_at`, only the members that were whole.
    Value {
        line: u64,
        value: Value,
        cut_at: Option<u64>,
    },
    Skipped {
        line: u64,
        why: String,
    },
}

/// Whether `text` opens an object, or a list of them. Log lines often open with a bracket too.
pub fn starts_like_json(text: &str) -> bool {
    let mut marks = text.bytes().filter(|byte| !byte.is_ascii_whitespace());
    matches!(
        (marks.next(), marks.next(), marks.next()),
        (Some(b'{'), Some(b'"'), _)
            | (Some(b'['), Some(b'{'), Some(b'"'))
            | (Some(b'['), Some(b']'), _)
    )
}

pub fn json_pieces(text: &str) -> impl Iterator<Item = Piece> {
    let (mut rest, mut line) = (text, 1);
    let mut advance = move |rest: &mut &str, bytes: usize| {
        line += rest[..bytes].bytes().filter(|&byte| byte == b'\n').count() as u64;
        *rest = &rest[bytes..];
        line
    };
    std::iter::from_fn(move || {
        let blank = rest.len() - rest.trim_start().len();
        let line = advance(&mut rest, blank);
        let mut openers = rest.match_indices(['{', '[']).map(|(at, _)| at);
        let start = openers.find(|&at| starts_like_json(&rest[at..])).unwrap_or(rest.len());
        if start > 0 || rest.is_empty() {
            advance(&mut rest, start);
            return (start > 0).then(|| Piece::Skipped { line, why: "not JSON".into() });
        }
        let mut scan = Scan::default();
        let length = scan.value(rest.as_bytes());
        let content = rest[..length].trim_end().len();
        let last_line = advance(&mut rest, content);
        Some(scan.into_piece(line, last_line))
    })
}

#[derive(Default)]
struct Scan {
    mended: Vec<u8>,
    /// The closing bracket of each container that is open.
    open: Vec<u8>,
    /// How much of `mended` holds whole members, and the brackets that would close it there.
    sound: Option<(usize, Vec<u8>)>,
    spans_lines: bool,
    is_too_deep: bool,
}

impl Scan {
    /// Copies the value that `text` starts with, and gives how many bytes belong to it.
    fn value(&mut self, text: &[u8]) -> usize {
        let mut at = 0;
        while let Some(&byte) = text.get(at) {
            let mut token = &text[at..=at];
            match byte {
                b'"' => match string_length(&text[at..]) {
                    Ok(length) => token = &text[at..at + length],
                    Err(length) => return at + length,
                },
                b'{' | b'[' => self.open.push(byte + 2),
                b'}' | b']' => _ = self.open.pop(),
                b'\n' if self.gives_way(&text[at + 1..]) => return at,
                b'\n' => self.spans_lines = true,
                b',' => self.mark_sound(),
                b'-' | b'I' | b'N' => {
                    let starts = |word: &&&str| text[at..].starts_with(word.as_bytes());
                    if let Some(word) = NOT_NUMBERS.iter().find(starts) {
                        self.mended.extend(if *word == "Infinity" {
                            &b"\"inf\""[..]
                        } else {
                            b"null"
                        });
                        at += word.len();
                        continue;
                    }
                }
                _ => {}
            }
            self.mended.extend(token);
            self.is_too_deep |= self.open.len() > MAX_DEPTH;
            at += token.len();
            if self.open.is_empty() {
                break;
            }
            if matches!(byte, b'}' | b']') {
                self.mark_sound();
            }
        }
        at
    }

    /// A file's own members are kept, and the items of its lists; half a record is not.
    fn mark_sound(&mut self) {
        if matches!(self.open[..], [_] | [b'}', b']']) {
            self.sound = Some((self.mended.len(), self.open.iter().rev().copied().collect()));
        }
    }

    /// Whether the next line starts another value, as when a program appended after being killed.
    fn gives_way(&self, next_line: &[u8]) -> bool {
        let awaits_a_value = || match self.mended.trim_ascii_end().last() {
            Some(b':') => self.spans_lines,
            Some(b'[' | b',') => {
                self.open.last() == Some(&b']') && (self.spans_lines || self.open.len() == 1)
            }
            _ => false,
        };
        matches!(next_line.first(), Some(b'{' | b'[')) && !awaits_a_value()
    }

    fn into_piece(mut self, line: u64, last_line: u64) -> Piece {
        let is_cut = !self.open.is_empty();
        let skipped = |why: &str| Piece::Skipped { line, why: why.into() };
        match self.sound {
            _ if self.is_too_deep => return skipped("nested more than 100 deep"),
            Some((length, closers)) if is_cut => {
                self.mended.truncate(length);
                self.mended.extend(closers);
            }
            None if is_cut => return skipped("cut off"),
            _ => {}
        }
        match serde_json::from_slice(&self.mended) {
            Ok(value) => Piece::Value { line, value, cut_at: is_cut.then_some(last_line) },
            Err(error) => {
                let fault = line + error.line().max(1) as u64 - 1;
                skipped(&format!("not valid JSON at line {fault}"))
            }
        }
    }
}

/// With its quotes. The error is how far a string that never closes goes on its line.
fn string_length(text: &[u8]) -> Result<usize, usize> {
    let mut is_escaped = false;
    for (at, &byte) in text.iter().enumerate().skip(1) {
        match byte {
            b'\n' => return Err(at),
            b'"' if !is_escaped => return Ok(at + 1),
            _ => is_escaped = byte == b'\\' && !is_escaped,
        }
    }
    Err(text.len())
}

#[test]
fn keeps_what_is_whole() {
    let cases = [
        (
            r#"{"a":Infinity,"b":[NaN,-1],"c":"NaN\"}"}"#,
            r#"1 {"a":"inf","b":[null,-1],"c":"NaN\"}"}"#,
        ),
        ("[{\"a\":1}][{\"a\":2}]", r#"1 [{"a":1}]|1 [{"a":2}]"#),
        ("[\n{\"a\":1},\n{\"a\":2,\"b\":3", r#"1 [{"a":1}] cut 3"#),
        (r#"{"a":1,"b":12.3"#, r#"1 {"a":1} cut 1"#),
        (r#"{"a":[[1,2],[3,"#, r#"1 {"a":[[1,2]]} cut 1"#),
        ("{\"a\":1,\"b\":\"x\r\n{\"a\":2}", r#"1 {"a":1} cut 1|2 {"a":2}"#),
        ("{\"a\":[1,\n{\"a\":2}", r#"1 {"a":[1]} cut 1|2 {"a":2}"#),
        ("[INFO] go\n{\"a\":1}\n{\"a\"}", r#"1 not JSON|2 {"a":1}|3 not valid JSON at line 3"#),
        (&format!("{{\"a\":{}", "[".repeat(200)), "1 nested more than 100 deep"),
    ];
    for (text, want) in cases {
        let shown = json_pieces(text).map(|piece| match piece {
            Piece::Value { line, value, cut_at: None } => format!("{line} {value}"),
            Piece::Value { line, value, cut_at: Some(cut) } => format!("{line} {value} cut {cut}"),
            Piece::Skipped { line, why } => format!("{line} {why}"),
        });
        assert_eq!(shown.collect::<Vec<_>>().join("|"), want, "{text}");
    }
}
