//! Profiles a server, and predicts from a model of one.

use std::path::{PathBuf, absolute};

use pyo3::prelude::*;
use tokentime_frontend::output::PROFILE_FORMATS;
use tokentime_report::write_profile;
use tokentime_runner::predict::{self, PredictSpec, stored_model};
use tokentime_runner::profile::{self, ProfileSpec};

use crate::detached;
use crate::formats::{Look, own_format};
use crate::frontend::PythonFrontend;
use crate::measure::Stop;
use crate::settings::Settings;

#[pyfunction]
pub(crate) fn measure_profile(
    py: Python,
    settings: &Settings,
    stop: &Stop,
) -> PyResult<(PathBuf, Option<String>)> {
    detached(py, || {
        let spec = ProfileSpec::read(&settings.given.values)?;
        let mut frontend = PythonFrontend::new(settings, stop.0.clone());
        let folder = absolute(spec.run.folder())?;
        let outcome = profile::measure(&spec, &folder, &mut frontend)?;
        Ok((folder, frontend.failure(outcome)))
    })
}

#[pyfunction]
pub(crate) fn render_profile(
    py: Python,
    path: PathBuf,
    format: &str,
    look: Look,
) -> PyResult<Vec<u8>> {
    detached(py, || {
        let model = stored_model(&path)?
            .ok_or(format!("{} has no model; `profile` makes one", path.display()))?;
        let mut bytes = Vec::new();
        write_profile(
            &model,
            own_format(format, &PROFILE_FORMATS)?,
            look.layout(true),
            &mut bytes,
        )?;
        Ok(bytes)
    })
}

/// Gives its folder, whether it is a sweep, and what went wrong in verifying it.
#[pyfunction]
pub(crate) fn store_prediction(
    py: Python,
    settings: &Settings,
    stop: &Stop,
) -> PyResult<(PathBuf, bool, Option<String>)> {
    detached(py, || {
        let mut spec = PredictSpec::read(&settings.given.values)?;
        let mut frontend = PythonFrontend::new(settings, stop.0.clone());
        let folder = spec.sweep.run.folder();
        spec.sweep.run.out = Some(folder.clone());
        let (_, outcome) = predict::predict(&spec, &mut frontend)?;
        Ok((absolute(folder)?, spec.is_series(), frontend.failure(outcome)))
    })
}
