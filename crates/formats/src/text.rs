//! Loads a file's text without colour codes. The text is never copied, since it may be very large.

use std::io::{self, BufRead, Read};

use tokentime_input::Budget;

const ESCAPE: u8 = 0x1b;
/// A line is taken in pieces of this size, since a whole result may be one line.
const PIECE_BYTES: usize = 1 << 20;
/// Every reader may pass over every line. Real files of the largest size have fewer.
const MAX_LINES: usize = 20_000_000;

/// The buffer grows by this fraction of its size. Doubling would waste up to half of the budget.
const GROWTH_DIVISOR: usize = 32;

/// If `budget` runs out, the text is empty, and the caller must refuse the file.
pub(crate) fn load(mut file: impl BufRead, budget: &Budget) -> io::Result<String> {
    let mut bytes = Vec::new();
    let mut piece = Vec::new();
    while file.by_ref().take(PIECE_BYTES as u64).read_until(b'\n', &mut piece)? > 0 {
        if piece.contains(&ESCAPE) {
            piece = strip_ansi_escapes::strip(&piece);
        }
        if bytes.capacity() - bytes.len() < piece.len() {
            let more = piece.len().max(bytes.len() / GROWTH_DIVISOR);
            if !budget.reserve(more) {
                return Ok(String::new());
            }
            bytes.reserve_exact(bytes.capacity() - bytes.len() + more);
        }
        bytes.append(&mut piece);
    }
    if bytes.iter().filter(|&&byte| byte == b'\n').count() > MAX_LINES {
        return Err(io::Error::other("it is over the limit of 20 million lines; split it by run"));
    }
    String::from_utf8(bytes).map_err(io::Error::other)
}

/// The lines of a text with their numbers, from 1, until `budget` is exhausted.
pub(crate) fn numbered_lines<'a>(
    text: &'a str,
    budget: &Budget,
) -> impl Iterator<Item = (u64, &'a str)> {
    (1..).zip(text.lines()).take_while(move |_| !budget.is_exhausted())
}
