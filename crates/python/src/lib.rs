//! `tokentime._native`. It converts values and lets go of the GIL; the package around it is the interface.

mod offline;
mod recorder;
mod results;

use std::ffi::OsString;
use std::fmt::Display;

use pyo3::exceptions::PyException;
use pyo3::prelude::*;

pyo3::create_exception!(
    tokentime,
    Error,
    PyException,
    "Wrong usage, unreadable input, or a run that could not be made."
);

fn error(cause: impl Display) -> PyErr {
    Error::new_err(tokentime_report::printable(&cause.to_string()))
}

/// Does `work` without the GIL.
fn detached<T: Send>(
    py: Python,
    work: impl FnOnce() -> tokentime::embed::Result<T> + Send,
) -> PyResult<T> {
    py.detach(|| work().map_err(error))
}

#[pyfunction]
fn main(py: Python, words: Vec<OsString>, program: Vec<OsString>) -> u8 {
    py.detach(|| tokentime::main(words, &program))
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{
        Error, main,
        offline::Script,
        recorder::{Recorder, Request},
        results::{Opened, Stop, dated_folder, measure, merge, open_all},
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
