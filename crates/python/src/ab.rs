//! The reports of an `ab`.

use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use pyo3::prelude::*;
use tokentime_findings::Finding;
use tokentime_frontend::ab_result::AbResult;
use tokentime_frontend::comparison::COMPARISON_FORMATS;
use tokentime_frontend::output;
use tokentime_runner::Result;
use tokentime_runner::ab::AtLoad;

use crate::detached;
use crate::findings::PythonFindings;
use crate::formats::{Look, named};

#[pyclass(frozen, module = "tokentime._native")]
pub(crate) struct AbReport {
    #[pyo3(get)]
    path: PathBuf,
    /// The name of the setting that tells the loads apart.
    #[pyo3(get)]
    axis: &'static str,
    /// Each load as JSON, with the name and the folder of each arm that was measured at it.
    #[pyo3(get)]
    loads: Vec<(String, Vec<(char, PathBuf)>)>,
    threshold: f64,
    /// Each rendering first puts in the arms' findings, spelled in its own way.
    measured: Mutex<Vec<AtLoad>>,
    unspelled: Vec<Vec<Finding>>,
}

impl AbReport {
    /// `None` if no two arms were measured.
    pub(crate) fn new(
        path: PathBuf,
        axis: &'static str,
        measured: Vec<AtLoad>,
        threshold: f64,
    ) -> Option<Self> {
        AbResult::new(axis, &measured, threshold)?;
        let folders = |at: &AtLoad| {
            (
                at.load.to_string(),
                at.arms.iter().map(|arm| (arm.name, arm.folder.clone())).collect(),
            )
        };
        let loads = measured.iter().map(folders).collect();
        let arms = measured.iter().flat_map(|at| &at.arms);
        let unspelled = arms.map(|arm| arm.analysis.summary.findings.clone()).collect();
        Some(Self { path, axis, loads, threshold, measured: measured.into(), unspelled })
    }

    fn rendered(&self, format: &str, for_python: bool, look: &Look) -> Result<String> {
        let format = named(format, &COMPARISON_FORMATS)?;
        let mut measured = self.measured.lock().unwrap_or_else(PoisonError::into_inner);
        for (arm, findings) in measured.iter_mut().flat_map(|at| &mut at.arms).zip(&self.unspelled)
        {
            arm.analysis.summary.findings = match for_python {
                true => PythonFindings::new(findings, None).findings,
                false => findings.clone(),
            };
        }
        let result = AbResult::new(self.axis, &measured, self.threshold)
            .ok_or("no two arms were measured")?;
        Ok(result.render(format, look.layout(for_python)))
    }
}

#[pymethods]
impl AbReport {
    fn render(&self, py: Python, format: &str, for_python: bool, look: Look) -> PyResult<String> {
        detached(py, || self.rendered(format, for_python, &look))
    }

    fn write(&self, py: Python, format: &str, file: PathBuf, look: Look) -> PyResult<()> {
        detached(py, || {
            output::write_report(&file, self.rendered(format, false, &look)?.as_bytes())
        })
    }
}
