//! trtllm-bench's report, its console form, and its files of requests and outputs.

mod console;
mod read;
mod requests;
mod write;

pub(crate) use console::read_console;
pub use console::trtllm_console;
pub(crate) use read::read_report;
pub(crate) use requests::read_requests;
pub use requests::{trtllm_outputs, trtllm_requests};
pub use write::trtllm_report;
