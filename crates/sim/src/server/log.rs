//! The simulator's record of what it really did: the truth that clients are checked against.

use std::fs::File;
use std::io::{self, BufWriter, Write};

use serde::{Deserialize, Serialize};
use tokentime_record::{RunTime, TextHash};

/// One line. Times are nanoseconds since the simulator started.
#[derive(Serialize, Deserialize)]
pub struct Served {
    pub id: u64,
    pub prompt_hash: TextHash,
    pub input_tokens: u32,
    /// False if the client went away first.
    pub finished: bool,
    /// When the first 64 KB of the request, or fewer, reached the kernel.
    pub began_ns: RunTime,
    /// When the request's last byte reached the kernel.
    pub arrived_ns: RunTime,
    pub scheduled_ns: Option<RunTime>,
    /// The clock just before each token was written.
    pub tokens_ns: Vec<RunTime>,
}

const BUFFER_BYTES: usize = 32 << 10;

pub(super) struct Log(Option<BufWriter<File>>);

impl Log {
    pub(super) fn new(file: Option<File>) -> Self {
        Self(file.map(|file| BufWriter::with_capacity(BUFFER_BYTES, file)))
    }

    pub(super) fn is_kept(&self) -> bool {
        self.0.is_some()
    }

    pub(super) fn add(&mut self, line: &impl Serialize) -> io::Result<()> {
        let Some(file) = &mut self.0 else { return Ok(()) };
        serde_json::to_writer(&mut *file, line)?;
        file.write_all(b"\n")
    }

    pub(super) fn flush(&mut self) -> io::Result<()> {
        self.0.as_mut().map_or(Ok(()), Write::flush)
    }
}
