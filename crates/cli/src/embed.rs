//! What the Python package shares with the command: settings files, suggested runs and reports.

use std::path::Path;

use tokentime_runner::Result;
use tokentime_runner::settings::{Settings, Values};

pub use crate::ab_result::AbResult;
use crate::compare::Judging;
pub use crate::compare::{COMPARISON_FORMATS, ComparisonFormat, render as render_comparison};
pub use crate::config::Given;
use crate::destination;
pub use crate::explain::{Suggested, compared, spell_summary, spell_sweep, suggested_run};
use crate::output::deliver;
pub use crate::output::{ForeignFormat, REPORT_FORMATS, ReportFormat, render};
pub use crate::profile::FORMATS as PROFILE_FORMATS;
pub use crate::signals::Signals;
pub use crate::sweep::FORMATS as SWEEP_FORMATS;
pub use crate::tables::{Measuring, setting};
pub use crate::terminal::Terminal;
pub use tokentime_workload::set_sandbox_program;

/// The noise threshold of a comparison: the one among `values`, or the default.
pub fn threshold(values: &Values) -> Result<f64> {
    Ok(Judging::read(values)?.threshold())
}

/// Writes a report to `file`, unless that would overwrite a file that was read or a stored run.
pub fn write_report(file: &Path, report: &[u8]) -> Result<()> {
    destination::check("the file", file, None)?;
    deliver(Some(file), |out| out.write_all(report))
}
