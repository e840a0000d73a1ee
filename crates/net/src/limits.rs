//! What this machine can hold, checked before anything is sent.

use crate::sys;

/// Files that a run needs besides its connections.
const OTHER_FILES: u64 = 64;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum LimitError {
    #[error(
        "{streams} streams need {needed} open files, but the limit is {limit}; \
         raise it with `ulimit -n {needed}` or lower the concurrency"
    )]
    Files { streams: u64, needed: u64, limit: u64 },
    #[error(
        "{streams} streams need as many local ports, but this machine has {ports}; \
         widen net.ipv4.ip_local_port_range or lower the concurrency"
    )]
    Ports { streams: u64, ports: u64 },
    #[error(
        "this run needs about {} MB of memory, but {} MB is available; \
         ask for fewer streams, fewer requests or shorter prompts", needed >> 20, available >> 20
    )]
    Memory { needed: u64, available: u64 },
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    files: u64,
    ports: Option<u64>,
    memory: Option<u64>,
}

/// Raises the soft limit on open files as far as it goes, and gives the result.
/// It is quickest before any thread is started.
pub fn make_room_for_files() -> u64 {
    let limit = rlimit::increase_nofile_limit(u64::MAX).unwrap_or(u64::MAX);
    sys::reserve_files(limit);
    limit
}

impl Limits {
    pub fn of_this_machine() -> Self {
        Self {
            files: make_room_for_files(),
            ports: sys::local_ports(),
            memory: sys::available_memory(),
        }
    }

    pub fn max_connections(self, files_each: u64) -> usize {
        (self.files.saturating_sub(OTHER_FILES) / files_each).min(u32::MAX.into()) as usize
    }

    /// `files_each` is 2 when the server is in this process too.
    pub fn check(self, streams: u64, files_each: u64, memory: u64) -> Result<(), LimitError> {
        let needed = streams * files_each + OTHER_FILES;
        match self {
            Self { files: limit, .. } if needed > limit => {
                Err(LimitError::Files { streams, needed, limit })
            }
            Self { ports: Some(ports), .. } if streams > ports => {
                Err(LimitError::Ports { streams, ports })
            }
            Self { memory: Some(available), .. } if memory > available => {
                Err(LimitError::Memory { needed: memory, available })
            }
            _ => Ok(()),
        }
    }
}

#[test]
fn each_limit_is_named() {
    let limits = Limits { files: 1024, ports: Some(500), memory: Some(100) };
    assert_eq!(limits.check(500, 1, 100), Ok(()));
    assert_eq!(
        limits.check(500, 2, 0),
        Err(LimitError::Files { streams: 500, needed: 1064, limit: 1024 })
    );
    assert_eq!(limits.check(501, 1, 0), Err(LimitError::Ports { streams: 501, ports: 500 }));
    assert_eq!(limits.check(1, 1, 101), Err(LimitError::Memory { needed: 101, available: 100 }));
}
