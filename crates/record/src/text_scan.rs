//! The few numbers that are kept of a reply's text. What they mean is decided when a run is read.

use serde::{Deserialize, Serialize};

/// A loop is looked for in this much of a reply's end, so the time that it takes is bounded.
const TAIL_BYTES: usize = 1024;
/// Text that occurs fewer times in a row is no loop.
const MIN_REPEATS: usize = 3;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct TextScan {
    /// In UTF-8, as are the others.
    pub bytes: u32,
    /// Whitespace at its end.
    #[serde(skip_serializing_if = "is_zero")]
    pub blank_bytes: u32,
    /// Replacement characters, and control characters that are not whitespace.
    #[serde(skip_serializing_if = "is_zero")]
    pub garbled_bytes: u32,
    /// The longest stretch at its end in which one piece of text repeats, and that piece's length.
    #[serde(skip_serializing_if = "is_zero")]
    pub loop_bytes: u32,
    #[serde(skip_serializing_if = "is_zero")]
    pub loop_period: u32,
    /// That piece has a letter or a digit.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub loop_has_word: bool,
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

impl TextScan {
    pub fn of(text: &str) -> Self {
        let is_garbled = |c: &char| *c == '\u{fffd}' || (c.is_control() && !c.is_whitespace());
        // The limit on a reply's length may cut its last character in half.
        let whole = text.strip_suffix('\u{fffd}').unwrap_or(text);
        let (loop_bytes, period) = final_loop(whole.as_bytes());
        let piece = &whole[whole.floor_char_boundary(whole.len() - period)..];
        Self {
            bytes: text.len() as u32,
            blank_bytes: (text.len() - text.trim_end().len()) as u32,
            garbled_bytes: whole.chars().filter(is_garbled).map(char::len_utf8).sum::<usize>()
                as u32,
            loop_bytes: loop_bytes as u32,
            loop_period: period as u32,
            loop_has_word: piece.chars().any(char::is_alphanumeric),
        }
    }
}

/// The length of the loop that `text` ends in and its period, or zeros. Knuth, Morris and Pratt's
/// table, made from the end, gives the period of each ending.
fn final_loop(text: &[u8]) -> (usize, usize) {
    let back = |position: usize| text[text.len() - 1 - position];
    let mut borders = [0u16; TAIL_BYTES];
    let (mut border, mut length, mut period) = (0, 0, 0);
    for position in 1..text.len().min(TAIL_BYTES) {
        while border > 0 && back(position) != back(border) {
            border = borders[border - 1].into();
        }
        border += usize::from(back(position) == back(border));
        borders[position] = border as u16;
        if position + 1 >= MIN_REPEATS * (position + 1 - border) {
            (length, period) = (position + 1, position + 1 - border);
        }
    }
    while period > 0 && length < text.len() && back(length) == back(length - period) {
        length += 1;
    }
    (length, period)
}

#[test]
fn a_loop_is_measured_from_the_end_of_the_text() {
    let long = format!("Well, {}", "ab ".repeat(1000));
    for (text, want) in [
        ("", (0, 0, false)),
        ("Nothing repeats here.", (0, 0, false)),
        ("No!!!!!", (5, 1, false)),
        ("I say: go on, go on, go on, go", (24, 7, true)),
        ("好的的的的\u{fffd}", (12, 3, true)),
        ("again again, and then no more", (0, 0, false)),
        (&long, (3001, 3, true)),
    ] {
        let scan = TextScan::of(text);
        assert_eq!((scan.loop_bytes, scan.loop_period, scan.loop_has_word), want, "{text:.40}");
    }
}

#[test]
fn a_last_character_that_was_cut_in_half_is_not_garbled() {
    let scan = TextScan::of("a\u{fffd}\u{0}\tb \n\u{fffd}");
    assert_eq!((scan.garbled_bytes, scan.blank_bytes), (4, 0));
    assert_eq!(TextScan::of("a b \n").blank_bytes, 2);
}
