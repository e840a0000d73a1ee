//! Other benchmarks' files: read into our record, and written from it under their own formulas.
//! docs/other-tools.md has each tool's definitions.

mod aiperf;
mod console;
mod flexflow;
mod guidellm;
mod imported;
mod in_order;
mod inference_perf;
mod llama_bench;
mod llmperf;
mod measured;
mod memory;
mod read;
mod request;
mod skipped;
mod table;
mod text;
mod trtllm;
mod unsupported;
mod values;
mod vllm;

pub use measured::Measured;
pub use read::{ImportError, read};
pub use trtllm::{trtllm_console, trtllm_outputs, trtllm_report, trtllm_requests};
pub use vllm::{
    VllmOptions, vllm_console, vllm_latency, vllm_latency_console, vllm_result, write_vllm_result,
};
