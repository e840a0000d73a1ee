//! Stores settings with a run or a sweep, and takes them back. A stored run may be anyone's.

mod signature;

use std::path::Path;

use tokentime_engine::Secrets;
use tokentime_record::{Manifest, Run, SpecKind, StoredSpec, SweepFolder, SweepPlan};

use crate::predict::PredictSpec;
use crate::secrecy::{self, content_of};
use crate::settings::{Setting, Settings, Values, find, remove_displaced};
use crate::sweep::SweepSpec;
use crate::tune::TuneSpec;
use crate::{Result, RunSpec};

pub fn table_of(kind: SpecKind) -> &'static [Setting] {
    match kind {
        SpecKind::Run => RunSpec::table(),
        SpecKind::Sweep => SweepSpec::table(),
        SpecKind::Predict => PredictSpec::table(),
        SpecKind::Tune => TuneSpec::table(),
    }
}

/// `values` as they are stored: without `keys` or other secrets, and signed.
pub(crate) fn store(kind: SpecKind, values: Values, keys: &Secrets) -> StoredSpec {
    let mut spec = unsigned(kind, values, keys);
    spec.signature = signature::sign(&spec, working_directory().as_deref());
    spec
}

pub(crate) fn store_run(spec: &RunSpec) -> StoredSpec {
    store(SpecKind::Run, spec.values(), &secrecy::keys(spec))
}

fn unsigned(kind: SpecKind, mut values: Values, keys: &Secrets) -> StoredSpec {
    let table = table_of(kind);
    values.retain(|name| find(table, name).is_some_and(|setting| !setting.is_not_repeated));
    let settings = values.iter().map(|(name, texts)| {
        let content = content_of(table, name);
        let texts = texts.iter().map(|text| content.redact_with(&text.to_string_lossy(), keys));
        (name.into(), texts.collect())
    });
    StoredSpec { kind, settings: settings.collect(), signature: None }
}

pub(crate) fn working_directory() -> Option<String> {
    Some(std::env::current_dir().ok()?.to_string_lossy().into())
}

/// How a stored run or sweep says that it was made. `accept` alone makes settings to act on.
pub struct Stored {
    spec: StoredSpec,
    /// Where its relative paths start from.
    directory: Option<String>,
    seed: u64,
    /// The spec is that of one of its shards.
    is_merged: bool,
}

/// Stored settings, less those that were hidden.
pub struct Recalled {
    pub values: Values,
    /// Names each secret that was not stored, and so is left out.
    pub missing: Vec<String>,
}

impl Stored {
    pub fn open(path: &Path) -> Result<Self> {
        let stored = match SweepFolder::is_at(path) {
            true => Self::of_sweep(&SweepFolder::open(path)?.plan),
            false => Self::of_run(&Run::open(path)?.manifest),
        };
        Ok(stored.ok_or(format!("{} has no settings that could repeat it", path.display()))?)
    }

    /// `None` if a program recorded it.
    pub fn of_run(run: &Manifest) -> Option<Self> {
        let (directory, is_merged) = (run.directory.clone(), run.merged.is_some());
        Some(Self { spec: run.spec.clone()?, directory, seed: run.seed, is_merged })
    }

    pub fn of_sweep(plan: &SweepPlan) -> Option<Self> {
        let directory = plan.directory.clone();
        Some(Self { spec: plan.spec.clone()?, directory, seed: plan.seed, is_merged: false })
    }

    pub fn kind(&self) -> SpecKind {
        self.spec.kind
    }

    /// The settings, only to be shown or compared: nothing that they name may be opened.
    pub fn to_show(&self) -> Recalled {
        let table = table_of(self.kind());
        let (mut values, mut missing) = (Values::default(), Vec::new());
        for setting in table.iter().filter(|setting| !setting.is_not_repeated) {
            if let Some(texts) = self.spec.settings.get(setting.name) {
                values.add(setting.name, texts);
            }
        }
        values.edit(|name, text| {
            let mut parts = Vec::new();
            let kept = content_of(table, name).without_hidden(&text.to_string_lossy(), &mut parts);
            if kept.is_none() && parts.is_empty() {
                missing.push(format!("‹{name}›"));
            }
            missing.extend(parts.iter().map(|part| format!("`{part}` of ‹{name}›")));
            kept.map(Into::into)
        });
        if let Some(there) = &self.directory
            && self.directory != working_directory()
        {
            values.find_files_in(there.as_ref(), table);
        }
        Recalled { values, missing }
    }

    /// To show: the settings that repeat the whole load, with its seed.
    pub fn repeat_to_show(&self) -> Values {
        self.with_seed(self.to_show().values, true)
    }

    /// The settings to use beside those that the user `typed`. Only the user's own run may choose
    /// a server or a file.
    pub fn accept(&self, typed: &Values) -> Result<Recalled> {
        let table = table_of(self.kind());
        if let Some(name) = self.spec.settings.keys().find(|name| find(table, name).is_none()) {
            return Err(format!("it has the setting `{name}`, which this version lacks").into());
        }
        let without_typed =
            Self { spec: self.without(typed), directory: self.directory.clone(), ..*self };
        let Recalled { values, missing } = without_typed.to_show();
        let mut values = self.with_seed(values, self.is_merged);
        values.retain(|name| !typed.contains(name));
        remove_displaced(table, &mut values, typed);
        if !signature::is_own(&self.spec, self.directory.as_deref()) {
            check_grants_nothing(table, &values)?;
        }
        Ok(Recalled { values, missing })
    }

    fn without(&self, typed: &Values) -> StoredSpec {
        let mut spec = self.spec.clone();
        spec.settings.retain(|name, _| !typed.contains(name));
        spec
    }

    fn with_seed(&self, mut values: Values, is_whole_load: bool) -> Values {
        let is_of_shard =
            |name: &str| find(RunSpec::table(), name).is_some_and(|own| own.is_for_single_runs);
        values.retain(|name| name != "seed" && !(is_whole_load && is_of_shard(name)));
        values.add("seed", [self.seed.to_string()]);
        values
    }

    /// Whether `values` make the same load. Seeds and secrets may differ, and so may where the files are.
    pub(crate) fn has_same_load(&self, values: Values, keys: &Secrets) -> Result<bool> {
        let comparable = |spec: StoredSpec| {
            let mut values = Self { spec, directory: None, ..*self }.to_show().values;
            values.retain(|name| !["seed", "api_key"].contains(&name));
            values.edit(|name, text| {
                let content = content_of(SweepSpec::table(), name);
                let file = text.to_str().and_then(|text| content.file(text)?.file_name());
                Some(file.map_or(text.clone(), Into::into))
            });
            SweepSpec::read(&values)
        };
        Ok(comparable(self.spec.clone())? == comparable(unsigned(self.kind(), values, keys))?)
    }
}

fn check_grants_nothing(table: &[Setting], values: &Values) -> Result<()> {
    let mut wanted = Vec::new();
    for setting in table {
        let Some(texts) = values.get(setting.name) else { continue };
        let name = setting.name;
        if setting.lowers_safety {
            wanted.push(format!("‹{name}›"));
        }
        let texts = texts.iter().map(|text| text.to_string_lossy());
        let granting = texts.filter(|text| setting.content.grants_access(text));
        wanted.extend(granting.map(|text| format!("‹{name}› {}", setting.content.redact(&text))));
    }
    if wanted.is_empty() {
        return Ok(());
    }
    Err(format!(
        "it is not signed as your own, so it cannot choose a server or a file. If you trust these, give them yourself: {}",
        wanted.join(", ")
    )
    .into())
}
