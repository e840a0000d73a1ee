//! Finds a report's format by its name.

use tokentime_frontend::output::{REPORT_FORMATS, ReportFormat};
use tokentime_report::Format;
use tokentime_runner::Result;

/// `formats` is one of the command's tables: each format with its name and its help.
pub(crate) fn named<F: Copy>(name: &str, formats: &[(F, &str, &str)]) -> Result<F> {
    let found = formats.iter().find(|(_, own, _)| own.eq_ignore_ascii_case(name));
    let &(format, ..) = found.ok_or_else(|| {
        let names: Vec<&str> = formats.iter().map(|&(_, name, _)| name).collect();
        format!("{name} is no format here; choose from {}", names.join(", "))
    })?;
    Ok(format)
}

/// Whether a report is verbose, and its title.
#[derive(pyo3::FromPyObject)]
pub(crate) struct Look(bool, Option<String>);

impl Look {
    pub(crate) fn layout(&self, for_python: bool) -> tokentime_report::Layout<'_> {
        let hint = if for_python { "print its text(verbose=True)" } else { "add --verbose" };
        tokentime_report::Layout {
            short_unless: (!self.0).then_some(hint),
            title: self.1.as_deref(),
        }
    }
}

/// The one of `allowed` that has this name.
pub(crate) fn own_format(name: &str, allowed: &[Format]) -> Result<Format> {
    let formats = REPORT_FORMATS.into_iter().filter_map(|(format, name, help)| match format {
        ReportFormat::Own(own) if allowed.contains(&own) => Some((own, name, help)),
        _ => None,
    });
    named(name, &Vec::from_iter(formats))
}
