//! Reads one of our own runs as a trace.

use tokentime_record::{Run, TraceFormat};

use super::{Trace, TraceError, TraceOptions, TraceRequest};
use crate::unused_fields::FieldCounts;

pub(super) fn read(run: &Run) -> Result<Trace, TraceError> {
    let mut measured = Vec::new();
    let mut empty = 0;
    let mut left_out = FieldCounts::default();
    let prompts = &run.manifest.workload.prompts;
    run.for_each(|request| {
        if request.warmup {
            return;
        }
        let lengths = request
            .asked_input_tokens
            .or(request.input_tokens)
            .zip(request.asked_output_tokens.or(request.output_tokens));
        match lengths.filter(|&(input, _)| input > 0) {
            Some((input, output)) => {
                measured.push((request.due, request.index, input, output.max(1)));
                let parts = [
                    ("system prompt", prompts.system_hash.is_some()),
                    ("images", prompts.images > 0),
                    ("images, audio or video", prompts.has_dataset_media),
                    ("shared prefix", request.shared_tokens > Some(0)),
                    ("text of earlier turns", request.turn > Some(1)),
                ];
                for (name, was_sent) in parts {
                    if was_sent {
                        left_out.add(name);
                    }
                }
            }
            None => empty += 1,
        }
    })?;
    measured.sort_unstable();
    let requests = measured.iter().map(|&(due, _, input, output)| TraceRequest {
        at: due.past(measured[0].0),
        input,
        output,
        block_ids: 0..0,
        row: 0,
    });
    let format = TraceFormat { left_out: left_out.without_labels(), ..TraceFormat::default() };
    Ok(Trace {
        requests: requests.collect(),
        block_ids: Vec::new(),
        links: Vec::new(),
        empty,
        format,
        options: TraceOptions::default(),
    })
}
