//! Makes runs, sweeps and `ab`s. Each gives what it stored, and what cut it short if anything did.

use std::path::{PathBuf, absolute};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use pyo3::prelude::*;
use tokentime_frontend::comparison;
use tokentime_runner::RunSpec;
use tokentime_runner::ab::{self, AbSpec};
use tokentime_runner::settings::Settings as _;
use tokentime_runner::sweep::{self, SweepSpec};
use tokentime_runner::tune::{self, TuneSpec};

use crate::ab::AbReport;
use crate::detached;
use crate::frontend::PythonFrontend;
use crate::settings::Settings;

/// Ends a measurement from another thread.
#[pyclass(frozen, module = "tokentime._native")]
pub(crate) struct Stop(pub(crate) Arc<AtomicBool>);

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
pub(crate) fn measure_run(
    py: Python,
    settings: &Settings,
    stop: &Stop,
) -> PyResult<(PathBuf, Option<String>)> {
    detached(py, || {
        let spec = RunSpec::read(&settings.given.values)?;
        let mut frontend = PythonFrontend::new(settings, stop.0.clone());
        let folder = spec.folder();
        let outcome = tokentime_runner::measure(&spec, &folder, &mut frontend)?;
        Ok((folder, frontend.failure(outcome)))
    })
}

#[pyfunction]
pub(crate) fn measure_sweep(
    py: Python,
    settings: &Settings,
    stop: &Stop,
) -> PyResult<(PathBuf, Option<String>)> {
    detached(py, || {
        let spec = SweepSpec::read(&settings.given.values)?;
        let mut frontend = PythonFrontend::new(settings, stop.0.clone());
        let folder = absolute(spec.run.folder())?;
        let outcome = sweep::measure(&spec, &folder, &mut frontend)?;
        Ok((folder, frontend.failure(outcome)))
    })
}

/// Its servers have ended when this returns.
#[pyfunction]
pub(crate) fn measure_tune(
    py: Python,
    settings: &Settings,
    stop: &Stop,
) -> PyResult<(PathBuf, Option<String>)> {
    detached(py, || {
        let spec = TuneSpec::read(&settings.given.values)?;
        let mut frontend = PythonFrontend::new(settings, stop.0.clone());
        let folder = absolute(spec.sweep.run.folder())?;
        let outcome = tune::measure(&spec, &folder, &mut frontend)?;
        Ok((folder, frontend.failure(outcome)))
    })
}

/// There is no report if no two arms were measured. Its servers have ended when this returns.
#[pyfunction]
pub(crate) fn measure_ab(
    py: Python,
    settings: &Settings,
    stop: &Stop,
) -> PyResult<(Option<AbReport>, Option<String>)> {
    detached(py, || {
        let spec = AbSpec::read(&settings.given.values)?;
        let threshold = comparison::threshold(&settings.given.values)?;
        let mut frontend = PythonFrontend::new(settings, stop.0.clone());
        let folder = absolute(spec.run.folder())?;
        let measured = ab::measure(&spec, &folder, &mut frontend)?;
        let report = AbReport::new(folder, measured.axis, measured.loads, threshold);
        Ok((report, frontend.failure(measured.outcome)))
    })
}

#[pyfunction]
pub(crate) fn merge(py: Python, shards: Vec<PathBuf>, folder: PathBuf) -> PyResult<()> {
    detached(py, || Ok(tokentime_record::merge(&shards, &folder)?))
}

#[pyfunction]
pub(crate) fn dated_folder() -> PathBuf {
    tokentime_runner::dated_folder()
}
