//! `tokentime._native`. It converts values and releases the GIL; the package around it is the interface.

mod ab;
mod findings;
mod formats;
mod frontend;
mod measure;
mod offline;
mod predict;
mod recorder;
mod results;
mod settings;
mod spelling;
mod sweep;
mod token_times;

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

/// The text of an error or a warning. All of them pass through here on their way to Python.
fn message(cause: impl Display) -> String {
    tokentime_report::printable(&spelling::spell(&cause.to_string()))
}

fn error(cause: impl Display) -> PyErr {
    Error::new_err(message(cause))
}

/// Does `work` without the GIL.
fn detached<T: Send>(
    py: Python,
    work: impl FnOnce() -> tokentime_runner::Result<T> + Send,
) -> PyResult<T> {
    py.detach(|| work().map_err(error))
}

/// `program` starts another process that runs `main`.
#[pyfunction]
fn set_program(program: Vec<OsString>) {
    tokentime_workload::set_sandbox_program(&program);
}

#[pyfunction]
fn main(py: Python, argv: Vec<OsString>, program: Vec<OsString>) -> u8 {
    py.detach(|| tokentime::main(argv, &program))
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{
        Error,
        ab::AbReport,
        main,
        measure::{
            Stop, dated_folder, measure_ab, measure_run, measure_sweep, measure_tune, merge,
        },
        offline::Workload,
        predict::{measure_profile, render_profile, store_prediction},
        recorder::{Recorder, Request},
        results::{RunReport, open_runs},
        set_program,
        settings::{Settings, key_variables, setting_names},
        sweep::SweepReport,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
