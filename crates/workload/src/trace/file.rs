//! Opens a trace, whichever kind it is: a table of requests, Weka's sessions, or a stored run.

use std::path::{Path, PathBuf};

use tokentime_input::for_each_row;
use tokentime_record::{Nanos, Run, is_run_file, names_a_run};

use super::{SessionTrace, Trace, TraceError, TraceOptions, read, stored, weka};

/// What a trace's file holds.
pub enum TraceFile {
    Requests(Trace),
    Sessions(SessionTrace),
}

impl TraceFile {
    /// The requests within `window` of the first, made to start at once and to come `speed` times as fast.
    pub fn open(
        path: &Path,
        window: (Nanos, Option<Nanos>),
        speed: f64,
        options: &TraceOptions,
    ) -> Result<Self, TraceError> {
        let unusable =
            |cause: &str| Err(TraceError::Unusable { path: path.into(), cause: cause.into() });
        let until = window.1.unwrap_or(Nanos::new(u64::MAX - 1));
        let mut agents = weka::Reader::new(speed, options);
        let requests = if is_weka_folder(path) {
            for file in weka::files_in(path)? {
                for_each_row(&file, &[], |row| agents.add(&row))?;
            }
            None
        } else if !names_a_run(path) {
            read::read(path, until, options, &mut agents)?
        } else if *options == TraceOptions::default() {
            Some(stored::read(&Run::open(path)?)?)
        } else {
            return unusable(
                "a stored run has no columns, filter, time unit or block size to choose; leave them out",
            );
        };
        let only_blocks =
            TraceOptions { block_size: options.block_size, ..TraceOptions::default() };
        match requests {
            Some(trace) => trace.within(path, window.0..until, speed).map(Self::Requests),
            None if window != (Nanos::ZERO, None) || *options != only_blocks => unusable(
                "a Weka trace has no window, columns, filter or time unit to choose; leave them out, and limit it with ‹requests› or ‹duration›",
            ),
            None => agents.finish(path).map(Self::Sessions),
        }
    }

    /// Whether it is a Weka trace, whose sessions have no start times. This reads only its first
    /// entry, and nothing of a pipe.
    pub fn holds_agents(path: &Path) -> bool {
        let mut is_weka = is_weka_folder(path);
        if path.is_file() {
            _ = for_each_row(path, &[], |row| {
                is_weka = weka::is_session(&row);
                Err("enough is read".into())
            });
        }
        is_weka
    }
}

fn is_weka_folder(path: &Path) -> bool {
    let is_ours = |file: &PathBuf| is_run_file(file);
    weka::files_in(path).is_ok_and(|files| !files.is_empty() && !files.iter().any(is_ours))
}
