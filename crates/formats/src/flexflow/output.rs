//! The text forms of `output_file`. No newline follows a reply, so a record may start in mid-line.

use super::field;
use super::record::{Told, run};
use crate::found::{Found, Skipped, numbered_lines};

const TOOL: &str = "FlexFlow output file";

/// Each run's first line and its requests.
type Runs = Vec<(u64, Vec<Told>)>;

pub(crate) fn read_output(text: &str, skipped: &mut Skipped) -> Vec<Found> {
    let (newer, older) = (with_ids(text, skipped), with_sums(text));
    let is_older = newer.is_empty();
    let finish = |(line, all): (u64, Vec<Told>)| {
        let mut found = run(TOOL, &all, false)?.at(line);
        if is_older {
            found.remark("Its \"end-to-end latency\" is a running sum, so each request's is the rise. A sum that falls starts a new run.");
        }
        if all.iter().any(|told| told.output.is_none()) {
            found.lack("Token counts: its token IDs run prompt and reply together. FlexFlow's log tells them apart.");
        }
        Some(found)
    };
    if is_older { older } else { newer }.into_iter().filter_map(finish).collect()
}

/// From 24.9 on. The file is appended to, and an id that comes again starts another run.
fn with_ids(text: &str, skipped: &mut Skipped) -> Runs {
    let (mut runs, mut ids) = (Runs::new(), std::collections::HashSet::new());
    for (number, line) in numbered_lines(text) {
        let Some(start) = line.rfind("[Profile] guid(").max(line.rfind("[Warmup] guid(")) else {
            continue;
        };
        let (line, mut told) = (&line[start..], Told::default());
        told.read_completion(line);
        let Some(id) = field(line, "guid").filter(|_| told.latency >= Some(0.0)) else {
            skipped.add(number, "a record with no latency");
            continue;
        };
        if !ids.insert(id as u64) || runs.is_empty() {
            ids = [id as u64].into();
            runs.push((number, Vec::new()));
        }
        runs.last_mut().into_iter().for_each(|(_, all)| all.push(told.clone()));
    }
    runs
}

/// From 23.8 to 24.1. A record counts once its second line has come.
fn with_sums(text: &str) -> Runs {
    let number_after =
        |line: &str, label: &str| line.rsplit_once(label)?.1.trim().parse::<f64>().ok();
    let (mut runs, mut before, mut latest) = (Runs::new(), f64::INFINITY, None);
    for (number, line) in numbered_lines(text) {
        if let Some(((first_line, sum), passes)) =
            latest.take().zip(number_after(line, "num decoding steps:"))
        {
            if sum < before {
                runs.push((first_line, Vec::new()));
                before = 0.0;
            }
            let told = Told {
                latency: Some((sum - before) / 1e3),
                passes: Some(passes as u32),
                ..Told::default()
            };
            runs.last_mut().into_iter().for_each(|(_, all)| all.push(told.clone()));
            before = sum;
        }
        latest = number_after(line, "end-to-end latency:").map(|sum| (number, sum));
    }
    runs
}
