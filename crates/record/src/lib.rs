//! What happened in a run, and its folder on disk. Figures are derived elsewhere.

mod buckets;
mod classes;
mod damage;
mod engine;
pub mod facts;
mod file_formats;
mod finish;
mod hash;
pub mod inputs;
mod lengths;
mod log;
mod manifest;
mod mention;
mod merge;
mod origin;
mod pool;
mod prediction;
mod prefix;
mod question;
mod refusal;
mod request;
mod run;
mod samples;
mod shard;
mod slo;
mod software;
mod spec;
mod store;
mod sweep;
mod text_scan;
mod time;
mod traffic;

pub use buckets::{Buckets, Histograms};
pub use classes::join_classes;
pub use damage::Damage;
pub use engine::{Engine, Worker};
pub use facts::Facts;
pub use file_formats::{DatasetFormat, ReplyLengths, TimeUnit, TraceFormat};
pub use finish::Finish;
pub use hash::TextHash;
pub use lengths::Lengths;
pub use log::{Ending, Entry, WorkerSample};
pub use manifest::{
    Api, Arrival, Bound, Cancel, Client, Conversations, FORMAT_VERSION, Load, Manifest, Prefixes,
    Prompts, Ramp, RampCurve, Server, SessionKind, USUAL_ATTAINMENT, Workload,
};
pub use mention::spell_mentions;
pub use merge::{MergeError, merge};
pub use origin::{Counts, Origin, PercentileRule, Stated, Statistics};
pub use pool::pool;
pub use prediction::{Changes, Checked, Outside, Pools, Prediction, Tunable, Verified};
pub use prefix::{PrefixHashes, Recent, SeenPrefixes, Shared, salted_hasher};
pub use question::{CodeWord, Question, Questions, Stage};
pub use refusal::{MAX_RETRY_WAIT, Refusal};
pub use request::{
    CountSource, Detail, ErrorKind, Failure, Reads, Request, Resends, ServerFigures, Status,
    ToolCalls,
};
pub use run::Run;
pub use samples::{
    Adapters, EngineGauges, GpuSample, Pool, ServedRequest, ServerCounts, ServerSample,
};
pub use shard::{MAX_SHARDS, Merged, Partition, Shard};
pub use slo::{Slo, SloMetric, Statistic};
pub use software::{Exporter, Formula, Knob, Metric, RequestExtensions, Software};
pub use spec::{SpecKind, StoredSpec};
pub use store::{FolderLock, ReadError, RunWriter, WriteError, is_run_file, names_a_run};
pub use sweep::{Aim, Axis, Candidate, PointSetting, Search, StartedPoint, SweepFolder, SweepPlan};
pub use text_scan::TextScan;
pub use time::{Nanos, RunTime};
pub use traffic::{Class, Observed};
