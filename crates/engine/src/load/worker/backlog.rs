//! What has been read from the sockets and not yet parsed.
//!
//! A token loses its own timestamp if the next one reaches its socket before it is read. Parsing it
//! late loses nothing, so a worker that is behind reads first.

use std::collections::VecDeque;
use std::io;

use tokentime_record::{Nanos, RunTime};

/// About 25,000 events. Past it, nothing more is read until some is parsed.
const MAX_BYTES: usize = 8 << 20;
/// More room than this is given back once all is parsed.
const KEPT_BYTES: usize = 128 << 10;

/// One read, without its bytes.
pub(super) struct Read {
    pub(super) key: usize,
    /// Tells its connection from a later one with the same key.
    pub(super) serial: u64,
    /// Its bytes came after this time.
    pub(super) after: RunTime,
    /// When the last of them came, or else when they were read.
    pub(super) at: RunTime,
    /// From then to the read, if the kernel stamped them.
    pub(super) lag: Option<Nanos>,
    /// The buffer was filled, so more may have been waiting.
    pub(super) is_cut_short: bool,
    /// Nothing else was waiting, and the peer had not closed.
    pub(super) is_quiet: bool,
    /// The connection was over after these bytes.
    pub(super) ending: Option<io::Result<()>>,
}

#[derive(Default)]
pub(super) struct Backlog {
    /// Each with the number of its bytes.
    reads: VecDeque<(Read, usize)>,
    bytes: Vec<u8>,
    /// How many of the bytes have been taken.
    taken: usize,
}

impl Backlog {
    pub(super) fn push(&mut self, read: Read, bytes: &[u8]) {
        if self.reads.is_empty() {
            self.bytes.clear();
            self.bytes.shrink_to(KEPT_BYTES);
            self.taken = 0;
        } else if self.taken > MAX_BYTES {
            self.bytes.drain(..std::mem::take(&mut self.taken));
        }
        self.bytes.extend_from_slice(bytes);
        self.reads.push_back((read, bytes.len()));
    }

    pub(super) fn pop(&mut self) -> Option<(Read, &[u8])> {
        let (read, length) = self.reads.pop_front()?;
        self.taken += length;
        Some((read, &self.bytes[self.taken - length..self.taken]))
    }

    /// All that arrived up to this time has been taken. `None` if nothing waits.
    pub(super) fn since(&self) -> Option<RunTime> {
        self.reads.front().map(|(read, _)| read.after)
    }

    /// With what keeping each read takes.
    pub(super) fn held_bytes(&self) -> usize {
        self.bytes.len() - self.taken + self.reads.len() * size_of::<Read>()
    }

    pub(super) fn is_full(&self) -> bool {
        self.held_bytes() > MAX_BYTES
    }
}

#[test]
fn reads_come_out_whole_and_in_order_though_it_never_empties() {
    let read = |key| Read {
        key,
        serial: 0,
        after: RunTime::new(key as u64),
        at: RunTime::START,
        lag: None,
        is_cut_short: false,
        is_quiet: true,
        ending: None,
    };
    let bytes = |key: usize| vec![key as u8; key * 997 % 60_000];
    let mut backlog = Backlog::default();
    for key in 0..1000 {
        backlog.push(read(key), &bytes(key));
        if let Some(oldest) = key.checked_sub(3) {
            assert_eq!(backlog.since(), Some(RunTime::new(oldest as u64)));
            let (read, own) = backlog.pop().unwrap();
            assert!(read.key == oldest && own == bytes(oldest), "{oldest}");
        }
        assert!(backlog.bytes.len() < 2 * MAX_BYTES && !backlog.is_full());
    }
}
