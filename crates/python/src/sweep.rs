//! Opens and renders a stored sweep.

use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use pyo3::prelude::*;
use tokentime_findings::Finding;
use tokentime_frontend::output::SWEEP_FORMATS;
use tokentime_frontend::{explain, output};
use tokentime_record::SweepFolder;
use tokentime_report::write_sweeps;
use tokentime_runner::settings::Settings;
use tokentime_runner::spec::Objectives;
use tokentime_runner::sweep::Sizing;
use tokentime_runner::{Result, sweep};
use tokentime_summary::Sweep;

use crate::detached;
use crate::findings::PythonFindings;
use crate::formats::{Look, own_format};
use crate::settings::{Keywords, values_of};

#[pyclass(frozen, module = "tokentime._native")]
pub(crate) struct SweepReport {
    /// With its name, as the report takes it. Each rendering first puts in its own findings.
    sweep: Mutex<[(String, Sweep); 1]>,
    /// The sweep's own findings, its cause, and then those of each point.
    for_command: Vec<Vec<Finding>>,
    for_python: Vec<PythonFindings>,
}

#[pymethods]
impl SweepReport {
    #[new]
    fn new(py: Python, path: PathBuf, objectives: Keywords) -> PyResult<Self> {
        detached(py, || {
            let name = path.display().to_string();
            if !SweepFolder::is_at(&path) {
                return Err(
                    format!("{name} is not the folder of a sweep; `load` opens a run").into()
                );
            }
            let values = values_of(objectives)?;
            let objectives = Objectives::read(&values)?;
            let (plan, mut sweep) = sweep::open(&path, &objectives, &Sizing::read(&values)?)?;
            let mut for_python = vec![PythonFindings::new(&sweep.findings, None)];
            for_python.push(PythonFindings::new(sweep.cause.as_slice(), None));
            for summary in sweep.points.iter().map(|point| &point.summary) {
                for_python.push(PythonFindings::new(&summary.findings, Some(&summary.run)));
            }
            explain::spell_sweep(&mut sweep, &plan);
            let for_command = all_findings(&mut sweep).map(|findings| findings.to_vec()).collect();
            Ok(Self { sweep: [(name, sweep)].into(), for_command, for_python })
        })
    }

    fn render(&self, py: Python, format: &str, for_python: bool, look: Look) -> PyResult<Vec<u8>> {
        detached(py, || self.rendered(format, for_python, &look))
    }

    fn write(&self, py: Python, format: &str, file: PathBuf, look: Look) -> PyResult<()> {
        detached(py, || output::write_report(&file, &self.rendered(format, false, &look)?))
    }

    fn findings(&self) -> String {
        self.for_python[0].json()
    }
}

impl SweepReport {
    fn rendered(&self, format: &str, for_python: bool, look: &Look) -> Result<Vec<u8>> {
        let format = own_format(format, &SWEEP_FORMATS)?;
        let mut named = self.sweep.lock().unwrap_or_else(PoisonError::into_inner);
        for (position, findings) in all_findings(&mut named[0].1).enumerate() {
            findings.clone_from_slice(match for_python {
                true => &self.for_python[position].findings,
                false => &self.for_command[position],
            });
        }
        let mut bytes = Vec::new();
        write_sweeps(&*named, format, look.layout(for_python), &mut bytes)?;
        Ok(bytes)
    }
}

fn all_findings(sweep: &mut Sweep) -> impl Iterator<Item = &mut [Finding]> {
    let of_points = sweep.points.iter_mut().map(|point| &mut point.summary.findings[..]);
    [&mut sweep.findings[..], sweep.cause.as_mut_slice()].into_iter().chain(of_points)
}
