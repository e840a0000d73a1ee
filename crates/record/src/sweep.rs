//! A sweep's folder: its plan, a line for each point that was begun, and a run for each.

use std::collections::HashSet;
use std::fs::{self, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::store::read_document;
use crate::{Prediction, ReadError, StoredSpec, WriteError};

const PLAN: &str = "sweep.json";
const POINTS: &str = "points.jsonl";
/// Five times the most that a sweep plans, since a point that was cut short is begun again.
const MAX_POINTS: usize = 5_000;
/// The longest label in a point's folder name, which must fit any file system.
const MAX_LABEL_CHARS: usize = 80;

/// What sets one point apart: the values that vary, by the names of their settings.
pub type PointSetting = Map<String, Value>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SweepPlan {
    pub format: u32,
    /// As in a run's manifest.
    pub spec: Option<StoredSpec>,
    pub directory: Option<String>,
    pub seed: u64,
    /// The share of requests that must meet the SLOs.
    pub attainment: f64,
    /// The points to measure, unless it searches.
    pub settings: Vec<PointSetting>,
    pub search: Option<Search>,
    /// A point that the client spoiled is measured again, and a search confirms its answer.
    #[serde(default)]
    pub rechecks: bool,
    /// The requests per second that the user wants to serve.
    #[serde(default)]
    pub target_rate: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prediction: Option<Prediction>,
    /// For a `tune`: the user's own settings, and then the others. It is empty until the profile is done.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub candidates: Option<Vec<Candidate>>,
}

/// Settings of the server, whose highest load is to be measured.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Candidate {
    pub setting: PointSetting,
    /// What it adds to the user's command. Only to be shown: a stored plan may be anyone's.
    pub flags: String,
    pub search: Search,
    /// The server did not start with it, or went down.
    pub is_broken: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Search {
    pub axis: Axis,
    pub start: f64,
    pub least: f64,
    pub most: f64,
    /// Its arrivals are random, so a load near the limit passes or fails by chance.
    #[serde(default)]
    pub is_noisy: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub aim: Option<Aim>,
}

/// Where a model of the server puts the limit. A search tries either side of that first.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Aim {
    pub limit: f64,
    /// Those two loads lie this factor from it.
    pub margin: f64,
    /// With random arrivals, each measures this many requests.
    pub requests: u64,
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
pub struct StartedPoint {
    /// The name of its run's folder, inside the sweep's.
    pub folder: String,
    pub setting: PointSetting,
}

pub struct SweepFolder {
    pub path: PathBuf,
    pub plan: SweepPlan,
}

impl SweepFolder {
    pub fn is_at(path: &Path) -> bool {
        path.join(PLAN).is_file()
    }

    /// The caller holds the folder's lock, for as long as it adds points.
    pub fn create(path: &Path, plan: SweepPlan) -> Result<Self, WriteError> {
        crate::RunWriter::check_unused(path)?;
        let folder = Self { path: path.into(), plan };
        folder.write_plan().map(|()| folder)
    }

    /// A predicted sweep's plan is whole only once its points are, so it is written again then.
    pub fn write_plan(&self) -> Result<(), WriteError> {
        let write = || {
            fs::create_dir_all(&self.path)?;
            fs::write(self.path.join(PLAN), serde_json::to_string_pretty(&self.plan)? + "\n")
        };
        write().map_err(|source| WriteError::Io { folder: self.path.clone(), source })
    }

    pub fn open(folder: &Path) -> Result<Self, ReadError> {
        let plan: SweepPlan = crate::store::read_versioned(&folder.join(PLAN))?;
        if plan.settings.len() > MAX_POINTS {
            return Err(ReadError::over_limit(&folder.join(PLAN), format!("{MAX_POINTS} points")));
        }
        Ok(Self { path: folder.into(), plan })
    }

    /// Each point once, in the order in which they began. A damaged line loses only its own point.
    pub fn points(&self) -> Result<Vec<StartedPoint>, ReadError> {
        let path = self.path.join(POINTS);
        if !path.exists() {
            return Ok(Vec::new());
        }
        let sweep = self.path.canonicalize().map_err(|source| ReadError::io(&self.path, source))?;
        let mut folders = HashSet::new();
        let mut points = Vec::new();
        for line in read_document(&path)?.split(|&byte| byte == b'\n') {
            let Ok(point) = serde_json::from_slice::<StartedPoint>(line) else { continue };
            let Some(folder) = folder_inside(&sweep, &point.folder) else {
                let folder = point.folder.chars().take(MAX_LABEL_CHARS).collect();
                return Err(ReadError::PointOutside { path, folder });
            };
            if folders.insert(folder) {
                points.push(point);
            }
            if points.len() > MAX_POINTS {
                return Err(ReadError::over_limit(&path, format!("{MAX_POINTS} points")));
            }
        }
        Ok(points)
    }

    /// Notes the point, and gives the folder for its run.
    pub fn begin(&self, setting: &PointSetting) -> Result<PathBuf, WriteError> {
        let label: String =
            setting.iter().map(|(name, value)| format!("-{name}-{value}")).collect();
        let label: String = label
            .chars()
            .filter(|c| c.is_ascii_alphanumeric() || "-_.".contains(*c))
            .take(MAX_LABEL_CHARS)
            .collect();
        let failed = |source| WriteError::Io { folder: self.path.clone(), source };
        let begun = self.points().map_err(|error| failed(io::Error::other(error)))?.len();
        let mut names = (begun + 1..).map(|number| format!("{number:02}{label}"));
        let folder = names.find(|name| self.path.join(name).symlink_metadata().is_err());
        let point = StartedPoint { folder: folder.unwrap_or_default(), setting: setting.clone() };
        append(&self.path.join(POINTS), &point).map_err(failed)?;
        Ok(self.path.join(point.folder))
    }
}

/// Where a point's folder really is, unless its name or a symbolic link leads out of `sweep`.
fn folder_inside(sweep: &Path, name: &str) -> Option<PathBuf> {
    let folder = sweep.join(Path::new(name).file_name().filter(|own| *own == name)?);
    // A point that was stopped before its first request has no folder.
    let folder = folder.canonicalize().unwrap_or(folder);
    folder.starts_with(sweep).then_some(folder)
}

fn append(path: &Path, point: &StartedPoint) -> io::Result<()> {
    // A symbolic link could lead to any file of the user who resumes the sweep.
    if path.is_symlink() {
        return Err(io::Error::other(format!("its {POINTS} is a symbolic link")));
    }
    let mut file = OpenOptions::new().create(true).read(true).append(true).open(path)?;
    let mut last = [b'\n'];
    if file.metadata()?.len() > 0 {
        file.seek(SeekFrom::End(-1))?;
        file.read_exact(&mut last)?;
    }
    let end_of_torn_line = if last == [b'\n'] { "" } else { "\n" };
    file.write_all(format!("{end_of_torn_line}{}\n", serde_json::to_string(point)?).as_bytes())
}
