//! Making, opening and rendering runs.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use tokentime::embed;
use tokentime_report::Values;

use crate::detached;

/// Ends a `measure` from another thread.
#[pyclass(frozen, module = "tokentime._native")]
pub(crate) struct Stop(Arc<AtomicBool>);

#[pymethods]
impl Stop {
    #[new]
    fn new() -> Self {
        Self(Arc::default())
    }

    fn set(&self) {
        self.0.store(true, Ordering::SeqCst);
    }
}

#[pyfunction]
pub(crate) fn measure(
    py: Python,
    words: Vec<String>,
    stop: &Stop,
) -> PyResult<(PathBuf, Option<String>)> {
    detached(py, || embed::measure(&words, stop.0.clone()))
}

#[pyfunction]
pub(crate) fn merge(py: Python, shards: Vec<PathBuf>, folder: PathBuf) -> PyResult<()> {
    detached(py, || Ok(tokentime_record::merge(&shards, &folder)?))
}

#[pyfunction]
pub(crate) fn dated_folder() -> PathBuf {
    embed::dated_folder()
}

#[pyfunction]
pub(crate) fn open_all(py: Python, path: PathBuf, flags: Vec<String>) -> PyResult<Vec<Opened>> {
    detached(py, || Ok(embed::Opened::all(&path, &flags)?.into_iter().map(Opened).collect()))
}

#[pyclass(frozen, module = "tokentime._native")]
pub(crate) struct Opened(embed::Opened);

#[pymethods]
impl Opened {
    fn render(&self, py: Python, format: &str) -> PyResult<Vec<u8>> {
        detached(py, || self.0.render(format))
    }

    fn write(&self, py: Python, format: &str, file: PathBuf) -> PyResult<()> {
        detached(py, || self.0.write(format, &file))
    }

    fn compare(&self, py: Python, new: &Self, threshold: f64, format: &str) -> PyResult<String> {
        detached(py, || self.0.compare(&new.0, threshold, format))
    }

    /// Each column's name, its type's name and its values.
    fn columns(&self, py: Python) -> PyResult<Vec<(&'static str, &'static str, Py<PyAny>)>> {
        let convert = |(name, values)| {
            py.check_signals()?;
            Ok(match values {
                Values::Counts(all) => (name, "int", all.into_py_any(py)?),
                Values::Numbers(all) => (name, "float", all.into_py_any(py)?),
                Values::Texts(all) => (name, "str", all.into_py_any(py)?),
                Values::Flags(all) => (name, "bool", all.into_py_any(py)?),
            })
        };
        tokentime_report::columns(std::slice::from_ref(&self.0.analysis)).map(convert).collect()
    }
}
