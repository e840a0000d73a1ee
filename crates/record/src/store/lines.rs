//! Reads a JSON Lines file any number of times, in bounded memory, skipping damaged lines.
//! Blocks of it are parsed on several cores and visited in order.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Take};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::thread;

use super::limits::{MAX_DAMAGED_BYTES, MAX_DAMAGED_LINES, MAX_LINE_BYTES, size_of_file};
use super::read::without_bom;
use super::{ReadError, request_line};
use crate::{Damage, Request};

/// Large enough that handing a block between threads costs little, and small in memory.
const BLOCK_BYTES: u64 = 256 << 10;
/// One thread visits every value, so more parsers would only wait for it.
const MAX_THREADS: usize = 4;
/// How many parsed blocks each thread may have waiting.
const BLOCKS_AHEAD: usize = 2;

/// Gives `None` for a damaged line. It may change the bytes.
type Parse<T> = fn(&mut [u8]) -> Option<T>;

/// The lines that start in one block of the file.
struct Block<T> {
    values: Vec<T>,
    counts: LineCounts,
    /// Where its last line starts, if that runs on for more than another block. Such lines are left
    /// to the visiting thread, so that only one is in memory at a time.
    long_line: Option<u64>,
}

#[derive(Default)]
struct LineCounts {
    lines: u64,
    damage: Damage,
    damaged_bytes: u64,
}

impl LineCounts {
    fn parse<T>(&mut self, line: &mut [u8], parse: Parse<T>) -> Option<T> {
        self.lines += 1;
        let text = line.len() - without_bom(line).len()..line.trim_ascii_end().len();
        if text.is_empty() {
            return None;
        }
        let value = parse(&mut line[text]);
        if value.is_none() {
            self.mark_damaged(line.len() as u64);
        }
        value
    }

    /// Marks the line that was counted last.
    fn mark_damaged(&mut self, bytes: u64) {
        self.damage.lines += 1;
        self.damage.first_line.get_or_insert(self.lines);
        self.damaged_bytes += bytes;
    }

    fn append(&mut self, later: &Self) {
        let first_later = later.damage.first_line.map(|line| self.lines + line);
        self.damage.first_line = self.damage.first_line.or(first_later);
        self.damage.lines += later.damage.lines;
        self.damaged_bytes += later.damaged_bytes;
        self.lines += later.lines;
    }
}

pub(super) struct Lines {
    path: PathBuf,
    /// Fixed when opened, so that every pass over a growing file sees the same lines.
    len: u64,
}

impl Lines {
    pub(super) fn open(path: &Path) -> Result<Self, ReadError> {
        Ok(Self { path: path.into(), len: size_of_file(path)? })
    }

    pub(super) fn requests(
        &self,
        visit: impl FnMut(&Request) -> Result<(), ReadError>,
    ) -> Result<Damage, ReadError> {
        self.try_for_each(request_line::parse, visit)
    }

    pub(super) fn try_for_each<T: Send>(
        &self,
        parse: Parse<T>,
        mut visit: impl FnMut(&T) -> Result<(), ReadError>,
    ) -> Result<Damage, ReadError> {
        let failed = |source| ReadError::io(&self.path, source);
        let mut counts = LineCounts::default();
        self.each_block(parse, |block| {
            let block = block.map_err(failed)?;
            block.values.iter().try_for_each(&mut visit)?;
            counts.append(&block.counts);
            if let Some(start) = block.long_line
                && let Some(value) =
                    self.parse_long_line(start, &mut counts, parse).map_err(failed)?
            {
                visit(&value)?;
            }
            if counts.damage.lines > MAX_DAMAGED_LINES || counts.damaged_bytes > MAX_DAMAGED_BYTES {
                let mebibytes = MAX_DAMAGED_BYTES >> 20;
                let limit =
                    format!("{MAX_DAMAGED_LINES} damaged lines, or {mebibytes} MiB of them");
                return Err(ReadError::over_limit(&self.path, limit));
            }
            Ok(())
        })?;
        Ok(counts.damage)
    }

    /// Parses blocks on several threads, which take them in turn, and visits them in order.
    fn each_block<T: Send>(
        &self,
        parse: Parse<T>,
        visit: impl FnMut(io::Result<Block<T>>) -> Result<(), ReadError>,
    ) -> Result<(), ReadError> {
        let blocks = self.len.div_ceil(BLOCK_BYTES) as usize;
        let readers = thread::available_parallelism()
            .map_or(1, usize::from)
            .min(MAX_THREADS)
            .min(blocks)
            .max(1);
        let blocks_of = |reader: usize| {
            let mut bytes = Vec::new();
            (reader..blocks)
                .step_by(readers)
                .map(move |block| self.parse_block(block as u64, &mut bytes, parse))
        };
        if readers == 1 {
            return blocks_of(0).try_for_each(visit);
        }
        thread::scope(|scope| {
            let start = |reader| {
                let (sender, receiver) = mpsc::sync_channel(BLOCKS_AHEAD);
                scope
                    .spawn(move || blocks_of(reader).try_for_each(|block| sender.send(block).ok()));
                receiver
            };
            let receivers: Vec<_> = (0..readers).map(start).collect();
            let mut in_order =
                (0..blocks).filter_map(|block| receivers[block % readers].recv().ok());
            in_order.try_for_each(visit)
        })
    }

    fn parse_block<T>(
        &self,
        number: u64,
        bytes: &mut Vec<u8>,
        parse: Parse<T>,
    ) -> io::Result<Block<T>> {
        let mut block =
            Block { values: Vec::new(), counts: LineCounts::default(), long_line: None };
        // The byte before the block tells whether a line starts right at it.
        let from = (number * BLOCK_BYTES).saturating_sub(1);
        let mut file = self.read_from(from)?;
        bytes.clear();
        file.by_ref().take((number + 1) * BLOCK_BYTES - from).read_to_end(bytes)?;
        let first =
            if number == 0 { Some(0) } else { memchr::memchr(b'\n', bytes).map(|end| end + 1) };
        let Some(first) = first else { return Ok(block) };
        if bytes.last() != Some(&b'\n') {
            let overrun = BufReader::new(file).take(BLOCK_BYTES).read_until(b'\n', bytes)?;
            if overrun as u64 == BLOCK_BYTES && bytes.last() != Some(&b'\n') {
                let start = memchr::memrchr(b'\n', bytes).map_or(0, |end| end + 1);
                block.long_line = Some(from + start as u64);
                bytes.truncate(start);
            }
        }
        let mut rest = &mut bytes[first..];
        while !rest.is_empty() {
            let (line, after) =
                rest.split_at_mut(memchr::memchr(b'\n', rest).map_or(rest.len(), |end| end + 1));
            block.values.extend(block.counts.parse(line, parse));
            rest = after;
        }
        Ok(block)
    }

    /// A line over the limit counts as damaged.
    fn parse_long_line<T>(
        &self,
        start: u64,
        counts: &mut LineCounts,
        parse: Parse<T>,
    ) -> io::Result<Option<T>> {
        let file = self.read_from(start)?.take(MAX_DAMAGED_BYTES + 1);
        let length = BufReader::with_capacity(BLOCK_BYTES as usize, file).skip_until(b'\n')?;
        if length as u64 > MAX_LINE_BYTES {
            counts.lines += 1;
            counts.mark_damaged(length as u64);
            return Ok(None);
        }
        let mut line = vec![0; length];
        self.read_from(start)?.read_exact(&mut line)?;
        Ok(counts.parse(&mut line, parse))
    }

    fn read_from(&self, start: u64) -> io::Result<Take<File>> {
        let mut file = crate::inputs::open(&self.path)?;
        file.seek(SeekFrom::Start(start))?;
        Ok(file.take(self.len - start))
    }
}

#[test]
fn each_line_comes_once_and_in_order_wherever_blocks_end() {
    let block = BLOCK_BYTES as usize;
    // With their newlines these end on a block's edge, either side of one, and blocks later.
    let lengths = [block - 1, block - 2, 1, 3 * block, 5, block - 9, 7];
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, lengths.map(|length| "x".repeat(length)).join("\n")).unwrap();
    let mut seen = Vec::new();
    let parse = |line: &mut [u8]| (line.len() != 5).then_some(line.len());
    let keep = |&length: &usize| {
        seen.push(length);
        Ok(())
    };
    let damage = Lines::open(file.path()).unwrap().try_for_each(parse, keep).unwrap();
    assert_eq!(seen, lengths.into_iter().filter(|&length| length != 5).collect::<Vec<_>>());
    assert_eq!(damage, Damage { lines: 1, first_line: Some(5), ..Damage::default() });
}
