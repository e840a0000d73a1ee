//! Matches trtllm-serve's `/perf_metrics` to our requests, with which it shares no id.

use tokentime_record::{Entry, Nanos, Run, ServedRequest};

use crate::{Row, ServerView};

/// First tokens this close came from one step.
const SAME_STEP: Nanos = Nanos::from_millis(1);

/// Both sides saw first tokens in the same order, and within a step, arrivals in the same order.
/// That pairs them only if the server lists exactly our successful requests.
pub(crate) fn attach(run: &Run, rows: &mut [Row], server: Option<&ServerView>) {
    let theirs = run.log.iter().filter_map(|entry| match entry {
        Entry::Served(served) => Some(*served),
        _ => None,
    });
    let mut theirs: Vec<ServedRequest> = theirs.collect();
    // Replicas have different clocks, so the order of their requests cannot be matched with ours.
    if theirs.is_empty() || server.is_some_and(ServerView::has_several_servers) {
        return;
    }
    let mut ours: Vec<&mut Row> =
        rows.iter_mut().filter(|row| row.is_ok() && row.ttft().is_some()).collect();
    if theirs.len() != ours.len() {
        return;
    }
    theirs.sort_by_key(|served| served.first_token);
    ours.sort_by_key(|row| row.first_token);
    let mut rest = &mut ours[..];
    for step in theirs.chunk_by_mut(|a, b| b.first_token.saturating_sub(a.first_token) < SAME_STEP)
    {
        let Some(same) = rest.split_off_mut(..step.len()) else { return };
        step.sort_by_key(|served| served.arrived);
        same.sort_by_key(|row| row.sent);
        for (row, served) in same.iter_mut().zip(step) {
            row.set_server_times(
                served.scheduled.checked_sub(served.arrived),
                served.first_token.checked_sub(served.scheduled),
            );
            // Those in a reply are known to be that request's.
            let counts = &mut row.step_counts;
            if counts.drafted.get().is_none() && served.drafted_tokens.is_some() {
                (counts.drafted, counts.accepted) =
                    (served.drafted_tokens.into(), served.accepted_tokens.into());
            }
        }
    }
}
