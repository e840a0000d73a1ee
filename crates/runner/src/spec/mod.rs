//! `RunSpec`: all that describes a run. Each setting is declared in this folder, and only here.

mod answers;
mod check;
mod classes;
mod engine;
mod labels;
mod load;
mod objectives;
mod prompts;
mod request;
mod sessions;
mod shard;

use std::path::PathBuf;

use tokentime_engine::Address;
use tokentime_record::Api;
use tokentime_wire::APIS;

use crate::settings::{Content, choice, path, switch, text};
pub use answers::AnswerSpec;
pub(crate) use check::check_workload;
pub(crate) use classes::hoist_list;
pub use classes::{ClassSpec, ClassValue};
pub use engine::EngineSpec;
pub use labels::{Labels, parse_label};
pub use load::{ArrivalKind, LoadSpec, remove_displaced_by_trace};
pub use objectives::{Objectives, parse_slo};
pub use prompts::{AUTO_TEMPLATE, BUILTIN_DATASET, Preset, PromptSpec};
pub use request::{LimitField, RequestSpec, WatchSpec};
pub use sessions::SessionSpec;
pub use shard::ShardSpec;

crate::settings! {
    /// A field that is `None`, empty or false takes its default. `check` finds what is wrong with it.
    pub struct RunSpec {
        /// The server, with or without /v1; requests take turns among several [default: the built-in simulator]
        url: Vec<String> = text("URL", Content::Url).positional().needs_server();
        /// The model to ask for; requests take turns among several, such as LoRA adapters [default: the server's first]
        model: Vec<String> = text("MODEL", Content::Public).comma_separated();
        /// Draw each request's server and model at random, instead of in turn
        random_targets: bool = switch().needs_server();
        /// The API to load [default: the one that the URL names, or chat]
        api: Option<Api> = choice("API", &APIS.map(|api| (api, api, "")));
        /// The new folder to store the run in [default: a dated one under tokentime-runs/]
        out: Option<PathBuf> = path("DIR", Content::Output).not_repeated().not_suggested();
        /// Store the text of prompts and replies too
        save_text: bool = switch();
    }
    includes {
        labels: Labels;
        load: LoadSpec;
        prompts: PromptSpec;
        sessions: SessionSpec;
        request: RequestSpec;
        watch: WatchSpec;
        sharding: ShardSpec;
        objectives: Objectives;
        answers: AnswerSpec;
        classes: ClassSpec;
        engine: EngineSpec;
    }
}

impl RunSpec {
    /// The API that `api` or the first URL names.
    pub(crate) fn named_api(&self) -> Option<Api> {
        self.api.or_else(|| self.url.first()?.parse::<Address>().ok()?.named_api())
    }

    /// Such sessions are long, so a steady load is reached much sooner by starting them part-way.
    pub(crate) fn has_agents_in_closed_loop(&self) -> bool {
        let load = &self.load;
        let is_closed = load.rate.is_none() && load.batch.is_none() && !load.replays_times();
        // A trace without times is Weka's.
        is_closed && (self.prompts.is_agent() || self.sessions.replay || load.trace.is_some())
    }

    /// Where it is to be stored. Without `out`, each call gives a new folder.
    pub fn folder(&self) -> PathBuf {
        self.out.clone().unwrap_or_else(crate::dated_folder)
    }
}
