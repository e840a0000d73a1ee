//! vLLM's benchmarks, and SGLang's, which began as a copy of them.

mod arrays;
mod console;
mod latencies;
mod offline;
mod read;
mod requests;
mod write;

pub use arrays::write_vllm_result;
pub(crate) use console::read_console;
pub use console::vllm_console;
pub(crate) use offline::{read_offline, read_offline_console};
pub use offline::{vllm_latency, vllm_latency_console};
pub(crate) use read::read_result;
pub use write::{VllmOptions, vllm_result};
