//! Migrates format 1 as it is opened. All guessing at what it did not record is done here, once.

mod command;
mod lost_lines;
mod ranks;

use std::collections::HashMap;

use super::ReadError;
use super::requests_file::Upgrade;
use crate::{Request, Run};
pub(super) use command::replace_command;
pub(super) use lost_lines::UnnumberedLines;

pub(super) fn upgrade_run(mut run: Run) -> Result<Run, ReadError> {
    let has_count = run.stored.as_ref().is_some_and(|file| file.written.is_some());
    let written = if has_count { None } else { lost_lines::requests_written(&run)? };
    if let Some(file) = &mut run.stored {
        file.written = file.written.or(written);
        if run.manifest.workload.conversations.is_some() {
            file.upgrade = Some(add_shared_tokens);
        }
    }
    ranks::count_once(&mut run)?;
    Ok(run)
}

/// Conversations were first stored without their number of turns, or what each turn shared: the
/// turn before it, and the reply to that.
fn add_shared_tokens() -> Upgrade {
    let mut histories = HashMap::new();
    Box::new(move |request| {
        let mut request = request.clone();
        if let Request { conversation: Some(number), session_turns: None, warmup: false, .. } =
            request
        {
            let lengths = request.asked_input_tokens.zip(request.output_tokens);
            let history = lengths.map(|(input, output)| input.saturating_add(output));
            let before = histories.insert(number, history).flatten();
            request.shared_tokens = request.shared_tokens.or(before);
        }
        request
    })
}
