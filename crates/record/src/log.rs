//! What happened to the run as a whole: the lines of `log.jsonl`.

use serde::{Deserialize, Serialize};

use crate::{Failure, GpuSample, Nanos, RunTime, ServedRequest, ServerSample};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "entry", rename_all = "kebab-case")]
pub enum Entry {
    /// The measured phase began.
    Start {
        #[serde(rename = "at_ns")]
        at: RunTime,
    },
    /// A recorder got an event of this request that cannot be true, and left it out.
    OutOfOrder {
        index: u64,
        message: String,
    },
    /// The server refused a field that we added, so later requests go without it.
    FieldDropped {
        field: String,
        message: String,
    },
    /// Requests that came due but were still waiting for a slot when the duration ended.
    Unsent {
        count: u64,
        #[serde(rename = "first_due_ns")]
        first_due: RunTime,
        #[serde(rename = "until_ns")]
        until: RunTime,
        #[serde(skip_serializing_if = "Option::is_none")]
        class: Option<u8>,
    },
    /// The proxy passed so many requests on without recording them.
    Unrecorded {
        count: u64,
        cause: String,
    },
    /// The figures are of the requests numbered from `first`, up to but not with `end`. Those
    /// before and after them only kept the load on.
    Window {
        first: u64,
        end: u64,
    },
    /// In pooled rounds, the requests from number `first` on began again on an idle server.
    Round {
        first: u64,
    },
    Worker(WorkerSample),
    Server(Box<ServerSample>),
    Served(ServedRequest),
    Gpu(Box<GpuSample>),
    /// The share of the model that the server says is in GPU memory.
    Placement {
        gpu_share: f64,
    },
    /// Something that the user should know, found after the manifest was written.
    Note {
        message: String,
    },
    /// The last entry. A run without one was killed, or is still going.
    End {
        #[serde(rename = "at_ns")]
        at: RunTime,
        ending: Ending,
        error: Option<Failure>,
    },
    /// An entry from a later version, which this one can do without.
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Ending {
    Done,
    Interrupted,
    /// No request could succeed, for the reason in `error`.
    GaveUp,
    /// So many requests had missed the SLOs that the rest could not make up for it.
    #[serde(rename = "hopeless")]
    SloUnreachable,
}

/// How busy one measuring thread was, over about a second of the measured phase.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct WorkerSample {
    pub worker: u32,
    #[serde(rename = "from_ns")]
    pub from: RunTime,
    #[serde(rename = "to_ns")]
    pub to: RunTime,
    /// Time not spent waiting for the network or the schedule.
    #[serde(rename = "busy_ns")]
    pub busy: Nanos,
    /// The longest that it was kept from looking at its sockets and its schedule.
    #[serde(rename = "longest_pause_ns")]
    pub longest_pause: Nanos,
    /// Times the wall clock was set.
    pub clock_steps: u32,
    /// Times a request was due before its prompt was ready.
    pub prompt_waits: u32,
    /// Connections that could not be opened because no file or no local port was free.
    pub out_of_files: u32,
    pub out_of_ports: u32,
}
