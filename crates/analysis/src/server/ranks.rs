//! Corrects stored runs whose scrapes added up the ranks that repeat each of SGLang's series.

use tokentime_record::ServerSample;

use super::traffic::Completeness;
use crate::Row;
use crate::overlap::Overlap;

/// Gives the number of ranks that repeat a series, and leaves `samples` counting them once.
pub(super) fn count_once(samples: &mut [ServerSample], rows: &[Row], record: Completeness) -> u32 {
    if let Some(ranks) = samples.iter().filter_map(|sample| sample.ranks).max() {
        return ranks;
    }
    let inferred = samples.last().and_then(|last| infer(last, rows, record));
    let Some(ranks) = inferred.filter(|&ranks| ranks > 1) else { return 1 };
    // Every rank sets the gauges too, but only if SGLang has metrics on for all schedulers.
    let in_flight = Overlap::of_in_flight(rows);
    let most = in_flight.peak().unwrap_or(0) as f64;
    let gauges_repeat = samples
        .iter()
        .any(|sample| sample.engines.unwrap_or(1) % ranks == 0 && sample.running > Some(most));
    let once = |value: Option<f64>| value.map(|sum| sum / f64::from(ranks));
    for sample in samples {
        let counts = &mut sample.counts;
        counts.preemptions = once(counts.preemptions);
        counts.queue_s = once(counts.queue_s);
        counts.queue_count = once(counts.queue_count);
        if gauges_repeat {
            sample.running = once(sample.running);
            sample.waiting = once(sample.waiting);
            sample.engines = sample.engines.map(|engines| (engines / ranks).max(1));
        }
    }
    ranks
}

/// SGLang's front end counts a request once, at its end. Each rank times its wait, at its start.
fn infer(last: &ServerSample, rows: &[Row], record: Completeness) -> Option<u32> {
    let timed = last.counts.queue_count?;
    let finished = last.counts.requests?;
    let answered = rows.iter().filter(|row| row.is_ok() || row.first_token.is_some()).count();
    // A record that lacks requests cannot tell how many had started, but the gauge can.
    let unrecorded = if record == Completeness::Whole { 0.0 } else { last.running? };
    let started = (finished + unrecorded).max(answered as f64);
    // One rank cannot have timed more requests than were sent.
    let is_repeated = timed > started.max(rows.len() as f64) && last.resets == 0;
    (is_repeated && started > 0.0).then(|| (timed / started).round() as u32)
}
