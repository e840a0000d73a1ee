//! The settings of each command that measures: the runner's, and those about input and output.

use std::path::PathBuf;
use std::sync::LazyLock;

use tokentime_runner::ab::AbSpec;
use tokentime_runner::export::Export;
use tokentime_runner::observe::Way;
use tokentime_runner::predict::PredictSpec;
use tokentime_runner::profile::ProfileSpec;
use tokentime_runner::settings::{Content, Setting, Settings, find, path, switch};
use tokentime_runner::sweep::SweepSpec;
use tokentime_runner::tune::TuneSpec;
use tokentime_runner::{RunSpec, settings};

use crate::comparison::Judging;
use crate::output::OutputOptions;

settings! {
    pub struct Source {
        /// Take settings from a TOML file, or repeat a stored run; flags override them
        config: Option<PathBuf> = path("FILE|DIR", Content::Input(&[])).alias("repeat");
    }
}

settings! {
    pub struct Resume under "Sweep" {
        /// Go on with the sweep or the tune in this folder
        resume: Option<PathBuf> = path("DIR", Content::Input(&[]));
    }
}

settings! {
    pub struct DryRun {
        /// Show the workload, and send no generation request
        dry_run: bool = switch();
    }
}

settings! {
    pub struct Quiet {
        /// Show no progress
        no_progress: bool = switch();
    }
}

/// The commands that are described by settings, and so can take them from a file or from Python.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Measuring {
    Run,
    Sweep,
    Ab,
    Profile,
    Predict,
    Tune,
    Watch,
    Proxy,
}

impl Measuring {
    pub const ALL: [Self; 8] = [
        Self::Run,
        Self::Sweep,
        Self::Ab,
        Self::Profile,
        Self::Predict,
        Self::Tune,
        Self::Watch,
        Self::Proxy,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Run => "run",
            Self::Sweep => "sweep",
            Self::Ab => "ab",
            Self::Profile => "profile",
            Self::Predict => "predict",
            Self::Tune => "tune",
            Self::Watch => "watch",
            Self::Proxy => "proxy",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|command| command.name() == name)
    }

    pub fn table(self) -> &'static [Setting] {
        static TABLES: LazyLock<[Vec<Setting>; 8]> = LazyLock::new(|| {
            let shared = [Source::table(), DryRun::table(), Quiet::table(), OutputOptions::table()];
            let shared = shared.concat();
            let file_only = |setting: &Setting| Setting {
                help: "Take settings from a TOML file; flags override them".into(),
                value_name: "FILE",
                alias: None,
                ..setting.clone()
            };
            let config: Vec<Setting> = Source::table().iter().map(file_only).collect();
            let observing =
                |way: Way| [way.table(), &config, Quiet::table(), OutputOptions::table()].concat();
            [
                [RunSpec::table(), &shared, Export::table()].concat(),
                [SweepSpec::table(), &shared, Resume::table()].concat(),
                [AbSpec::table(), &config, Quiet::table(), Judging::table()].concat(),
                [
                    ProfileSpec::table(),
                    &config,
                    DryRun::table(),
                    Quiet::table(),
                    OutputOptions::table(),
                ]
                .concat(),
                [PredictSpec::table(), Source::table(), Quiet::table(), OutputOptions::table()]
                    .concat(),
                [
                    TuneSpec::table(),
                    &config,
                    Quiet::table(),
                    OutputOptions::table(),
                    Resume::table(),
                ]
                .concat(),
                observing(Way::Watch),
                observing(Way::Proxy),
            ]
        });
        &TABLES[self as usize]
    }
}

/// The setting of this name, in whichever command has it.
pub fn setting(name: &str) -> Option<&'static Setting> {
    Measuring::ALL.into_iter().find_map(|command| find(command.table(), name))
}

/// Whether a setting says where the others come from. It is not stored among them.
pub fn is_source(name: &str) -> bool {
    find(Source::table(), name).or(find(Resume::table(), name)).is_some()
}
