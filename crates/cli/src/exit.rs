//! How the command ends.

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Exit {
    Done = 0,
    /// No request succeeded, or a gate failed.
    Failed = 1,
    /// Wrong usage, or a file that cannot be read or written.
    Unusable = 2,
    Interrupted = 130,
}

/// An error is one line that names the cause and the fix.
pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;
