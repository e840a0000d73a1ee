//! Takes Python's keywords as the runner's settings.

use std::ffi::OsString;

use pyo3::prelude::*;
use tokentime_frontend::config::Given;
use tokentime_frontend::tables::{Measuring, setting};
use tokentime_runner::settings::{Arity, Settings as _, Values};
use tokentime_runner::{Result, RunSpec};

use crate::{detached, message};

/// Each setting's name, with its values as text. A switch that is on has none.
pub(crate) type Keywords = Vec<(String, Vec<OsString>)>;

pub(crate) fn values_of(keywords: Keywords) -> Result<Values> {
    let mut values = Values::default();
    for (name, texts) in keywords {
        let setting = setting(&name).ok_or(format!("there is no option {name}"))?;
        if texts.is_empty() && setting.arity != Arity::Switch {
            return Err(format!("‹{name}› takes a value, not True").into());
        }
        values.add(&name, texts);
    }
    Ok(values)
}

/// The settings of one call of `run`, `sweep` or the like, with what `config` adds.
#[pyclass(frozen, module = "tokentime._native")]
pub(crate) struct Settings {
    pub(crate) given: Given,
}

#[pymethods]
impl Settings {
    #[new]
    fn new(py: Python, command: &str, keywords: Keywords) -> PyResult<Self> {
        detached(py, || {
            let command = Measuring::named(command).ok_or(format!("{command} does not measure"))?;
            let values = values_of(keywords)?;
            let given = Given::new(command, values)?;
            if given.values.contains("dry_run") {
                return Err("a dry run gives no result; use `tokentime run --dry-run`".into());
            }
            Ok(Self { given })
        })
    }

    /// What the user should hear before the work starts.
    #[getter]
    fn notes(&self) -> Vec<String> {
        self.given.notes.iter().map(message).collect()
    }
}

/// The runner's table, which `tokentime.Options` is tested against.
#[pyfunction]
pub(crate) fn setting_names() -> Vec<&'static str> {
    RunSpec::table().iter().map(|setting| setting.name).collect()
}

/// The variables that another machine needs in order to send `urls` the keys that this one would.
#[pyfunction]
pub(crate) fn key_variables(urls: Vec<String>) -> Vec<&'static str> {
    tokentime_runner::key_variables(&urls)
}
