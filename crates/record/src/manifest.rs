//! What a run set out to do: `manifest.json`, written once before the first request.

use std::collections::BTreeMap;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{Class, DatasetFormat, Observed, Request, TraceFormat};
use crate::{
    Engine, Lengths, Merged, Nanos, Partition, Prediction, Shard, Slo, Software, StoredSpec,
    TextHash,
};

/// The version of the run folder that this build writes.
pub const FORMAT_VERSION: u32 = 2;
pub const USUAL_ATTAINMENT: f64 = 0.99;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    pub format: u32,
    /// The version of tokentime that made the run.
    pub tokentime: String,
    /// The wall-clock time, in RFC 3339, at which the run's clock read zero.
    pub started_at: String,
    /// Absent if a program recorded its own engine.
    pub spec: Option<StoredSpec>,
    /// The working directory, which the relative paths in `spec` start from.
    pub directory: Option<String>,
    pub seed: u64,
    pub server: Server,
    /// Each URL and model that requests took turns among, if there were several. `server` is the first.
    #[serde(default)]
    pub targets: Vec<Server>,
    #[serde(with = "unless_unknown")]
    pub workload: Workload,
    pub client: Client,
    /// What the user was told while the run was set up.
    pub notes: Vec<String>,
    #[serde(default)]
    pub slos: Vec<Slo>,
    /// The share of requests that must meet them, if the user chose it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attainment: Option<f64>,
    /// The user's own names and values, such as a commit or a GPU.
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    /// What the deployment costs, in any currency.
    pub price_per_hour: Option<f64>,
    /// A recent run beside this one that sent the same prompts to the same server.
    pub repeats_run: Option<String>,
    /// Of the files that its workload was made from, if it is one of a series that must share them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub files_hash: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shard: Option<Shard>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub merged: Option<Merged>,
    /// Present if nothing was measured: a model of the server played the run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prediction: Option<Prediction>,
    /// Present if other clients made the load.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed: Option<Observed>,
    /// With these, `workload` is unknown, and `slos` are for the classes that have none of their own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub classes: Vec<Class>,
}

impl Manifest {
    /// A manifest in this build's format, with only its start time filled in.
    pub fn starting_at(zero: SystemTime) -> Self {
        Self {
            format: FORMAT_VERSION,
            tokentime: env!("CARGO_PKG_VERSION").into(),
            started_at: humantime::format_rfc3339_nanos(zero).to_string(),
            ..Self::default()
        }
    }

    pub fn required_attainment(&self) -> f64 {
        self.attainment.unwrap_or(USUAL_ATTAINMENT)
    }

    /// Whether only the server's metrics were read.
    pub fn is_watched(&self) -> bool {
        matches!(self.observed, Some(Observed::Metrics { .. } | Observed::SavedMetrics { .. }))
    }

    /// Whether its requests come when their users want, whatever the server does, as far as is known.
    pub fn may_be_open_loop(&self) -> bool {
        let is_open = |workload: &Workload| matches!(workload.load, Load::Open { .. });
        is_open(&self.workload)
            || self.observed.is_some()
            || self.classes.iter().any(|class| is_open(&class.workload))
    }

    /// Its own, or those of all its classes.
    pub fn all_slos(&self) -> Vec<Slo> {
        self.slos.iter().chain(self.classes.iter().flat_map(|class| &class.slos)).copied().collect()
    }

    pub fn slos_of(&self, class: Option<u8>) -> &[Slo] {
        let own = class.and_then(|class| self.classes.get(usize::from(class)));
        own.map(|class| &class.slos).filter(|own| !own.is_empty()).unwrap_or(&self.slos)
    }

    /// Whether all its requests came from one workload of ours, which a setting can change.
    pub fn has_one_workload(&self) -> bool {
        self.observed.is_none() && self.classes.is_empty()
    }

    pub fn workload_of(&self, request: &Request) -> &Workload {
        let class = request.class.and_then(|class| self.classes.get(usize::from(class)));
        class.map_or(&self.workload, |class| &class.workload)
    }

    pub fn partition(&self) -> Partition {
        Partition::new(self.shard.as_ref(), self.workload.load)
    }
}

/// Stores an unknown workload as null. Its default values would look like real settings.
mod unless_unknown {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::{Load, Workload};

    pub(super) fn serialize<S: Serializer>(own: &Workload, out: S) -> Result<S::Ok, S::Error> {
        (own.load != Load::Unknown).then_some(own).serialize(out)
    }

    pub(super) fn deserialize<'a, D: Deserializer<'a>>(from: D) -> Result<Workload, D::Error> {
        Ok(Option::deserialize(from)?.unwrap_or_else(Workload::unknown))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Server {
    pub url: String,
    pub model: Option<String>,
    pub software: Option<Software>,
    pub simulated: bool,
    /// It was an engine in the measuring program, and has no URL.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub in_process: bool,
    pub proxy: Option<String>,
    /// How long it took to get ready, if tokentime started it.
    #[serde(rename = "startup_ns")]
    pub startup: Option<Nanos>,
    /// The shortest TCP round trip to it during setup, as the kernel measured it.
    #[serde(rename = "round_trip_ns", skip_serializing_if = "Option::is_none")]
    pub round_trip: Option<Nanos>,
    #[serde(default)]
    pub engine: Engine,
    /// Those that it lists, if it is a router.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub workers: Vec<crate::Worker>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Workload {
    pub api: Api,
    pub stream: bool,
    pub load: Load,
    pub bound: Bound,
    pub warmup: Bound,
    /// The default warm-up ends with this many short requests, sent together.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warmup_wave: Option<u32>,
    /// How long running requests may take to finish after the duration ends.
    #[serde(rename = "grace_ns")]
    pub grace: Nanos,
    #[serde(rename = "timeout_ns")]
    pub timeout: Nanos,
    pub prompts: Prompts,
    pub ignore_eos: bool,
    /// Sampling options and extra fields sent with each request.
    pub body: Map<String, Value>,
    pub ramp: Option<Ramp>,
    pub cancel: Option<Cancel>,
    pub conversations: Option<Conversations>,
    #[serde(default)]
    pub http2: bool,
    /// The header that names each request's session.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session_header: Option<String>,
    /// Present if requests with known answers were mixed in. `bound` does not count them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub questions: Option<crate::Questions>,
}

impl Workload {
    pub fn unknown() -> Self {
        Self { load: Load::Unknown, stream: true, ..Self::default() }
    }

    /// Whether the model continues a prompt as it is, with no chat template around it.
    pub fn sends_plain_text(&self) -> bool {
        matches!(self.api, Api::Completions | Api::Sglang | Api::Flexflow)
            && self.prompts.chat_template.is_none()
    }

    /// Whether a trace gives its arrival times.
    pub fn replays_times(&self) -> bool {
        matches!(self.load, Load::Open { arrival: Arrival::Trace, .. })
    }
}

/// The load rises from `from` to its full rate or concurrency.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ramp {
    pub from: f64,
    #[serde(rename = "span_ns")]
    pub span: Nanos,
    /// The rate rises with each request, and `span` is what that takes on average. Without this
    /// the load rises evenly with time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub over_requests: Option<RampCurve>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RampCurve {
    Linear,
    Exponential,
}

impl std::fmt::Display for RampCurve {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// This share of requests is dropped, this long after being sent.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cancel {
    pub share: f64,
    #[serde(rename = "after_ns")]
    pub after: Nanos,
}

/// With these, the load and its bound count sessions and not requests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Conversations {
    /// The most that a session has.
    pub turns: u32,
    /// From a reply to the next turn. Where the pauses differ, their mean.
    #[serde(rename = "think_ns")]
    pub think: Nanos,
    #[serde(default)]
    pub kind: SessionKind,
    /// A closed loop's first sessions start at a later turn, and the warm-up sends the turn before it.
    #[serde(default)]
    pub start_part_way: bool,
    /// The model's context length, if some sessions end early because they would not fit it.
    pub cut_at_tokens: Option<u32>,
}

/// Where the turns of a run's sessions come from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum SessionKind {
    /// A user's messages, and the server's own replies.
    #[default]
    Chat,
    /// Synthetic tool results, and the server's own replies.
    Agent,
    /// A dataset's messages, with its replies.
    Recorded,
    /// A trace's lengths and shared blocks.
    Traced,
}

/// A prefix that prompts share on purpose. It is added to their own length.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Prefixes {
    pub tokens: u32,
    pub pool: u32,
    /// The share of prompts that take one from the pool; the rest get one of their own.
    pub hits: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Api {
    #[default]
    Chat,
    Completions,
    Responses,
    Embeddings,
    /// vLLM's embeddings of chat messages.
    ChatEmbeddings,
    Rerank,
    Transcription,
    /// Anthropic's Messages.
    Anthropic,
    Sglang,
    Ollama,
    Flexflow,
}

impl Api {
    /// Whether a reply holds no text, but vectors or scores.
    pub fn is_pooling(self) -> bool {
        matches!(self, Self::Embeddings | Self::ChatEmbeddings | Self::Rerank)
    }
}

impl std::fmt::Display for Api {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "shape", rename_all = "kebab-case")]
pub enum Load {
    /// A request is due whenever one of `concurrency` slots comes free.
    Closed { concurrency: u32 },
    /// Requests are due on a schedule, whatever the server does.
    Open { rate: f64, arrival: Arrival, cap: Option<u32> },
    /// `size` requests are due together when the previous wave has ended.
    Waves { size: u32 },
    /// The program that recorded the run made its own requests.
    Unknown,
}

impl Load {
    /// The most requests that can be in flight at once.
    pub fn slots(self) -> Option<u32> {
        match self {
            Self::Closed { concurrency } => Some(concurrency),
            Self::Open { cap, .. } => cap,
            Self::Waves { size } => Some(size),
            Self::Unknown => None,
        }
    }
}

impl Default for Load {
    fn default() -> Self {
        Self::Closed { concurrency: 1 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Arrival {
    Constant,
    Poisson,
    /// As they were recorded; the rate is their mean.
    Trace,
    /// Gaps from a gamma distribution of this shape: below 1 is burstier than Poisson.
    Gamma {
        burstiness: f64,
    },
}

/// Sending stops at whichever limit is reached first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bound {
    pub requests: Option<u64>,
    #[serde(rename = "duration_ns")]
    pub duration: Option<Nanos>,
}

impl Bound {
    pub fn is_empty(self) -> bool {
        self.requests == Some(0) || self.duration == Some(Nanos::ZERO)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Prompts {
    /// The file of real prompts; synthetic without one.
    pub dataset: Option<String>,
    pub input_tokens: Option<Lengths>,
    /// Absent when a dataset gives each request its own length.
    pub output_tokens: Option<Lengths>,
    /// What counted the prompts' tokens; lengths are estimates without one.
    pub tokenizer: Option<String>,
    /// How many prompts of the seed's order were skipped.
    pub skip: Option<u64>,
    /// Decides the prompts' text in place of the run's seed, which still decides their lengths.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text_seed: Option<u64>,
    /// Prompts were sent as lists of token ids.
    pub token_ids: bool,
    pub prefixes: Option<Prefixes>,
    /// The file that gives each request its time and its lengths.
    pub trace: Option<String>,
    /// The hash of the system prompt.
    pub system_hash: Option<TextHash>,
    /// The number of images in each prompt; the most, if it varies.
    pub images: u32,
    /// The fewest images in a prompt, if their number varies.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_images: Option<u32>,
    /// The dataset's prompts have images, audio or video.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_dataset_media: bool,
    /// The trace that each request's lengths are drawn from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lengths_from: Option<String>,
    /// The text whose lines make up synthetic prompts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub corpus: Option<String>,
    /// Where the chat template is from, if the client wrapped each prompt in one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub chat_template: Option<String>,
    /// How many prompts each request embeds or ranks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inputs_per_request: Option<u32>,
    /// `input_tokens` is the server's count, with its chat template.
    pub includes_template: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dataset_format: Option<DatasetFormat>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace_format: Option<TraceFormat>,
}

impl Prompts {
    pub fn may_begin_alike(&self) -> bool {
        self.dataset.is_some()
            || self.trace.is_some()
            || self.prefixes.is_some()
            || self.system_hash.is_some()
    }

    /// Whether the server reads more than text, which costs tokens and time that we do not count.
    pub fn has_media(&self) -> bool {
        self.images > 0 || self.has_dataset_media
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Client {
    pub workers: u32,
    pub cores: u32,
    pub os: String,
}

impl Client {
    /// This machine, with one measuring thread.
    pub fn here() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32);
        Self { workers: 1, cores, os: std::env::consts::OS.into() }
    }
}
