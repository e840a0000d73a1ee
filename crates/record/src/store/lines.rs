//! Reads a JSON Lines file any number of times, in bounded memory, skipping damaged lines.
//! Blocks of it are parsed on several cores and visited in order.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::thread;

use super::read::without_bom;
use super::{ReadError, request_line};
use crate::{Damage, Request};

const BLOCK_BYTES: u64 = 256 << 10;
const MAX_LINE_BYTES: u64 = 1 << 30;
const MAX_THREADS: usize = 4;

enum Line<T> {
    Read(T),
    Blank,
    Damaged,
}

type Block<T> = io::Result<Vec<Line<T>>>;

/// Gives `None` for a damaged line. It may change the bytes.
type Parse<T> = fn(&mut [u8]) -> Option<T>;

pub(crate) struct Lines {
    path: PathBuf,
    /// Fixed when opened, so that every pass over a growing file sees the same lines.
    len: u64,
}

impl Lines {
    pub(super) fn open(path: &Path) -> Result<Self, ReadError> {
        let size =
            fs::metadata(path).map_err(|source| ReadError::Io { path: path.into(), source })?;
        Ok(Self { path: path.into(), len: size.len() })
    }

    pub(crate) fn requests(&self, visit: impl FnMut(&Request)) -> Result<Damage, ReadError> {
        self.for_each(request_line::parse, visit)
    }

    pub(super) fn for_each<T: Send>(
        &self,
        parse: Parse<T>,
        mut visit: impl FnMut(&T),
    ) -> Result<Damage, ReadError> {
        let (mut number, mut damage) = (0, Damage::default());
        let read = self.each_block(parse, |lines| {
            for line in lines {
                number += 1;
                match line {
                    Line::Read(value) => visit(value),
                    Line::Blank => {}
                    Line::Damaged => {
                        damage = Damage {
                            lines: damage.lines + 1,
                            first_line: damage.first_line.or(Some(number)),
                        }
                    }
                }
            }
        });
        read.map(|()| damage).map_err(|source| ReadError::Io { path: self.path.clone(), source })
    }

    /// Readers take blocks in turn.
    fn each_block<T: Send>(
        &self,
        parse: Parse<T>,
        mut visit: impl FnMut(&[Line<T>]),
    ) -> io::Result<()> {
        let blocks = self.len.div_ceil(BLOCK_BYTES) as usize;
        let readers = thread::available_parallelism()
            .map_or(1, usize::from)
            .min(MAX_THREADS)
            .min(blocks)
            .max(1);
        let share = |reader: usize| {
            let mut bytes = Vec::new();
            (reader..blocks)
                .step_by(readers)
                .map(move |block| self.parse_block(block as u64, &mut bytes, parse))
        };
        if readers == 1 {
            return share(0).try_for_each(|lines| lines.map(|lines| visit(&lines)));
        }
        thread::scope(|scope| {
            let start = |reader| {
                let (sender, receiver) = mpsc::sync_channel(2);
                scope.spawn(move || share(reader).all(|block| sender.send(block).is_ok()));
                receiver
            };
            let shares: Vec<_> = (0..readers).map(start).collect();
            let mut in_order = (0..blocks).filter_map(|block| shares[block % readers].recv().ok());
            in_order.try_for_each(|lines| lines.map(|lines| visit(&lines)))
        })
    }

    /// The lines that start in a block.
    fn parse_block<T>(&self, block: u64, bytes: &mut Vec<u8>, parse: Parse<T>) -> Block<T> {
        // The byte before the block tells whether a line starts right at it.
        let from = (block * BLOCK_BYTES).saturating_sub(1);
        let mut file = File::open(&self.path)?;
        file.seek(SeekFrom::Start(from))?;
        let mut file = file.take(self.len - from);
        bytes.clear();
        file.by_ref().take((block + 1) * BLOCK_BYTES - from).read_to_end(bytes)?;
        let first =
            if block == 0 { Some(0) } else { memchr::memchr(b'\n', bytes).map(|end| end + 1) };
        let Some(first) = first else { return Ok(Vec::new()) };
        if bytes.last() != Some(&b'\n') {
            BufReader::new(file).take(MAX_LINE_BYTES).read_until(b'\n', bytes)?;
        }
        let (mut rest, mut lines) = (&mut bytes[first..], Vec::new());
        while !rest.is_empty() {
            let (line, after) =
                rest.split_at_mut(memchr::memchr(b'\n', rest).map_or(rest.len(), |end| end + 1));
            let text = line.len() - without_bom(line).len()..line.trim_ascii_end().len();
            lines.push(if text.is_empty() {
                Line::Blank
            } else {
                parse(&mut line[text]).map_or(Line::Damaged, Line::Read)
            });
            rest = after;
        }
        Ok(lines)
    }
}

#[test]
fn each_line_comes_once_and_in_order_wherever_blocks_end() {
    let block = BLOCK_BYTES as usize;
    // With their newlines these end on a block's edge, either side of one, and blocks later.
    let lengths = [block - 1, block - 2, 1, 3 * block, 5, block - 9, 7];
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, lengths.map(|length| "x".repeat(length)).join("\n")).unwrap();
    let mut seen = Vec::new();
    let parse = |line: &mut [u8]| (line.len() != 5).then_some(line.len());
    let damage =
        Lines::open(file.path()).unwrap().for_each(parse, |&length| seen.push(length)).unwrap();
    assert_eq!(seen, lengths.into_iter().filter(|&length| length != 5).collect::<Vec<_>>());
    assert_eq!(damage, Damage { lines: 1, first_line: Some(5) });
}
