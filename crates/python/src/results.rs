//! Opens, renders and compares runs.

use std::path::{Path, PathBuf};
use std::slice::from_ref;
use std::sync::{Mutex, MutexGuard, PoisonError};

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use tokentime_findings::Finding;
use tokentime_frontend::comparison::COMPARISON_FORMATS;
use tokentime_frontend::output::REPORT_FORMATS;
use tokentime_frontend::{comparison, explain, output};
use tokentime_record::{Run, SweepFolder};
use tokentime_report::Values;
use tokentime_runner::settings::Settings;
use tokentime_runner::spec::Objectives;
use tokentime_runner::{Result, open};
use tokentime_summary::{Analysis, analyse};

use crate::findings::PythonFindings;
use crate::formats::{Look, named};
use crate::settings::{Keywords, values_of};
use crate::{detached, token_times};

/// Each column's name, its type's name and its values.
type Columns = Vec<(&'static str, &'static str, Py<PyAny>)>;

#[pyfunction]
pub(crate) fn open_runs(
    py: Python,
    path: PathBuf,
    objectives: Keywords,
) -> PyResult<Vec<RunReport>> {
    detached(py, || {
        if SweepFolder::is_at(&path) {
            let advice = "use load_sweep, or name the folder of one of its points";
            return Err(format!("{} is a sweep; {advice}", path.display()).into());
        }
        let objectives = Objectives::read(&values_of(objectives)?)?;
        // Its requests are read again for a page, perhaps from another working directory.
        let path = std::path::absolute(path)?;
        open::runs(&path)?.into_iter().map(|run| RunReport::new(&path, run, &objectives)).collect()
    })
}

/// A run with its figures.
#[pyclass(frozen, module = "tokentime._native")]
pub(crate) struct RunReport {
    path: PathBuf,
    run: Run,
    /// Each rendering first puts in one of the three lists of findings below.
    analysis: Mutex<Analysis>,
    unspelled: Vec<Finding>,
    for_command: Vec<Finding>,
    for_python: PythonFindings,
}

impl RunReport {
    fn new(path: &Path, mut run: Run, objectives: &Objectives) -> Result<Self> {
        objectives.apply(&mut run.manifest)?;
        let mut analysis = analyse(&run)?;
        let unspelled = analysis.summary.findings.clone();
        let for_python = PythonFindings::new(&unspelled, Some(&run.manifest));
        explain::spell_summary(&mut analysis.summary);
        let for_command = analysis.summary.findings.clone();
        Ok(Self {
            path: path.into(),
            run,
            analysis: analysis.into(),
            unspelled,
            for_command,
            for_python,
        })
    }

    fn analysis_with(&self, findings: &[Finding]) -> MutexGuard<'_, Analysis> {
        let mut analysis = self.analysis.lock().unwrap_or_else(PoisonError::into_inner);
        analysis.summary.findings = findings.to_vec();
        analysis
    }

    fn rendered(&self, format: &str, for_python: bool, look: &Look) -> Result<Vec<u8>> {
        let format = named(format, &REPORT_FORMATS)?;
        let findings = if for_python { &self.for_python.findings } else { &self.for_command };
        let mut bytes = Vec::new();
        output::render(
            format,
            look.layout(for_python),
            from_ref(&self.run),
            from_ref(&*self.analysis_with(findings)),
            &mut bytes,
        )?;
        Ok(bytes)
    }

    /// Gives `work` the analyses of this run and of `other`, which may be the same run.
    fn with_both<T>(&self, other: &Self, work: impl FnOnce(&Analysis, &Analysis) -> T) -> T {
        // Two threads must not each hold one of a pair and wait for the other.
        static PAIRS: Mutex<()> = Mutex::new(());
        let _turn = PAIRS.lock().unwrap_or_else(PoisonError::into_inner);
        let own = self.analysis_with(&self.unspelled);
        if std::ptr::eq(self, other) {
            return work(&own, &own);
        }
        work(&own, &other.analysis_with(&other.unspelled))
    }
}

#[pymethods]
impl RunReport {
    fn render(&self, py: Python, format: &str, for_python: bool, look: Look) -> PyResult<Vec<u8>> {
        detached(py, || self.rendered(format, for_python, &look))
    }

    fn write(&self, py: Python, format: &str, file: PathBuf, look: Look) -> PyResult<()> {
        detached(py, || output::write_report(&file, &self.rendered(format, false, &look)?))
    }

    fn findings(&self) -> String {
        self.for_python.json()
    }

    /// The comparison of `new` against this, in one of `compare`'s formats.
    fn compare(
        &self,
        py: Python,
        new: &Self,
        judging: Keywords,
        format: &str,
        for_python: bool,
        look: Look,
    ) -> PyResult<String> {
        detached(py, || {
            let threshold = comparison::threshold(&values_of(judging)?)?;
            let format = named(format, &COMPARISON_FORMATS)?;
            self.with_both(new, |before, after| {
                let comparison = if for_python {
                    let mut comparison = tokentime_summary::compare(before, after, threshold);
                    comparison.findings = PythonFindings::new(&comparison.findings, None).findings;
                    comparison
                } else {
                    explain::compared(before, after, threshold)
                };
                let sides = [(self.path.as_path(), before), (new.path.as_path(), after)];
                Ok(comparison::render(&[comparison], &sides, format, look.layout(for_python)))
            })
        })
    }

    fn requests(&self, py: Python) -> PyResult<Columns> {
        let columns = py.detach(|| {
            let analysis = self.analysis_with(&self.unspelled);
            tokentime_report::columns(from_ref(&*analysis)).collect()
        });
        converted(py, columns)
    }

    fn token_times(&self, py: Python) -> PyResult<Columns> {
        converted(py, detached(py, || token_times::columns(&self.run))?)
    }
}

fn converted(py: Python, columns: Vec<(&'static str, Values)>) -> PyResult<Columns> {
    let convert = |(name, values)| {
        py.check_signals()?;
        Ok(match values {
            Values::Counts(all) => (name, "int", all.into_py_any(py)?),
            Values::Numbers(all) => (name, "float", all.into_py_any(py)?),
            Values::Texts(all) => (name, "str", all.into_py_any(py)?),
            Values::Flags(all) => (name, "bool", all.into_py_any(py)?),
        })
    };
    columns.into_iter().map(convert).collect()
}
