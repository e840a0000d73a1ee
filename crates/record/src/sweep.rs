//! A sweep's folder: its plan, a line for each point that was begun, and a run for each.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{ReadError, WriteError};

const PLAN: &str = "sweep.json";
const POINTS: &str = "points.jsonl";

/// What sets one point apart: values, by the names of their flags with `_` for `-`.
pub type Setting = Map<String, Value>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SweepPlan {
    pub format: u32,
    /// As in a run's manifest.
    pub command: Vec<String>,
    pub directory: Option<String>,
    pub seed: u64,
    /// The share of requests that must meet the SLOs.
    pub attainment: f64,
    /// The points to measure, unless it searches.
    pub settings: Vec<Setting>,
    pub search: Option<Search>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Search {
    pub axis: Axis,
    pub start: f64,
    pub least: f64,
    pub most: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Axis {
    Concurrency,
    Rate,
}

impl Axis {
    pub fn name(self) -> &'static str {
        if self == Self::Rate { "rate" } else { "concurrency" }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Begun {
    /// Of its run, inside the sweep's.
    pub folder: String,
    pub setting: Setting,
}

pub struct SweepFolder {
    pub path: PathBuf,
    pub plan: SweepPlan,
}

impl SweepFolder {
    pub fn is_at(path: &Path) -> bool {
        path.join(PLAN).is_file()
    }

    pub fn create(path: &Path, plan: SweepPlan) -> Result<Self, WriteError> {
        crate::RunWriter::check_unused(path)?;
        let write = || {
            fs::create_dir_all(path).and_then(|()| {
                fs::write(path.join(PLAN), serde_json::to_string_pretty(&plan)? + "\n")
            })
        };
        write().map_err(|source| WriteError::Io { folder: path.into(), source })?;
        Ok(Self { path: path.into(), plan })
    }

    pub fn open(folder: &Path) -> Result<Self, ReadError> {
        let plan: SweepPlan = crate::store::read_versioned(&folder.join(PLAN))?;
        Ok(Self { path: folder.into(), plan })
    }

    /// In the order in which they began. A torn line costs that point alone.
    pub fn points(&self) -> Vec<Begun> {
        let text = fs::read(self.path.join(POINTS)).unwrap_or_default();
        let all = text
            .split(|&byte| byte == b'\n')
            .filter_map(|line| serde_json::from_slice::<Begun>(line).ok());
        all.filter(|point| {
            Path::new(&point.folder).file_name().is_some_and(|name| *name == *point.folder)
        })
        .collect()
    }

    /// Notes the point, and gives the folder for its run.
    pub fn begin(&self, setting: &Setting) -> Result<PathBuf, WriteError> {
        let label: String =
            setting.iter().map(|(name, value)| format!("-{name}-{value}")).collect();
        let label: String = label
            .chars()
            .filter(|c| c.is_ascii_alphanumeric() || "-_.".contains(*c))
            .take(80)
            .collect();
        let names = (self.points().len() + 1..).map(|number| format!("{number:02}{label}"));
        let folder =
            names.into_iter().find(|name| !self.path.join(name).exists()).unwrap_or_default();
        let append = |point: &Begun| -> io::Result<()> {
            let mut file =
                OpenOptions::new().create(true).append(true).open(self.path.join(POINTS))?;
            let is_torn =
                fs::read(self.path.join(POINTS))?.last().is_some_and(|&byte| byte != b'\n');
            file.write_all(
                format!("{}{}\n", if is_torn { "\n" } else { "" }, serde_json::to_string(point)?)
                    .as_bytes(),
            )
        };
        let point = Begun { folder, setting: setting.clone() };
        append(&point).map_err(|source| WriteError::Io { folder: self.path.clone(), source })?;
        Ok(self.path.join(point.folder))
    }
}
