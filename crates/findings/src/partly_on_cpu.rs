//! > The server says that only 62% of the model is on the GPU, so each step waits for the CPU. Use a smaller model, a lower
//! > precision or a shorter context, or free some GPU memory.
//!
//! **What it means.** The model and its cache did not fit into GPU memory, so some layers run on the CPU, which is far slower.
//!
//! **What to do.** Make it fit. In Ollama, a shorter context and fewer parallel requests both need less memory.
//!
//! **Rule.** After the run, Ollama's `/api/ps` gives the model a `size_vram` above zero and below its `size`.

use serde_json::json;

use crate::words::percent;
use crate::{Case, Code, Finding};

pub(crate) fn check(case: &Case) -> Option<Finding> {
    let share = case.figures.gpu_share.filter(|&share| share > 0.0 && share < 1.0)?;
    let message = format!(
        "The server says that only {} of the model is on the GPU, so each step waits for the CPU. Use a smaller model, a lower precision or a shorter context, or free some GPU memory.",
        percent((share * 100.0).floor() / 100.0)
    );
    Some(Finding::warning(Code::PartlyOnCpu, message, json!({"gpu_share": share})))
}
