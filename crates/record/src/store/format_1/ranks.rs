//! The first runs of format 1 added up the ranks that repeat each of SGLang's series.

use crate::{Entry, ReadError, Run, RunTime, ServerSample, Status};

/// Leaves the scrapes counting them once.
pub(super) fn count_once(run: &mut Run) -> Result<(), ReadError> {
    let last = run.log.iter().rev().find_map(|entry| match entry {
        Entry::Server(sample) => Some(sample),
        _ => None,
    });
    let Some(last) = last.filter(|last| last.ranks.is_none()) else { return Ok(()) };
    let sent = Sent::of(run)?;
    let Some(ranks) = sent.ranks(last).filter(|&ranks| ranks > 1) else { return Ok(()) };
    let mut samples = Vec::from_iter(run.log.iter_mut().filter_map(|entry| match entry {
        Entry::Server(sample) => Some(sample),
        _ => None,
    }));
    // Every rank sets the gauges too, but only if SGLang has metrics on for all schedulers.
    let gauges_repeat = samples.iter().any(|sample| {
        sample.engines.unwrap_or(1) % ranks == 0 && sample.running > Some(sent.most_in_flight)
    });
    let once = |value: Option<f64>| value.map(|sum| sum / f64::from(ranks));
    for sample in &mut samples {
        (sample.ranks, sample.ranks_are_inferred) = (Some(ranks), true);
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
    Ok(())
}

/// The measured requests.
struct Sent {
    requests: f64,
    answered: f64,
    most_in_flight: f64,
    /// The record has all that the load sent.
    is_whole: bool,
}

impl Sent {
    fn of(run: &Run) -> Result<Self, ReadError> {
        let mut answered = 0.0;
        let mut changes: Vec<(RunTime, i32)> = Vec::new();
        let damage = run.for_each(|request| {
            if let Some(sent) = request.sent.filter(|_| !request.warmup) {
                answered +=
                    f64::from(request.status == Status::Ok || request.first_token.is_some());
                changes.extend([(sent, 1), (request.end, -1)]);
            }
        })?;
        changes.sort_unstable();
        let in_flight = changes.iter().scan(0, |count, (_, change)| {
            *count += change;
            Some(*count)
        });
        let lacks_a_shard = run.manifest.shard.is_some()
            || run.manifest.merged.as_ref().is_some_and(|all| all.shortfall().is_some());
        Ok(Self {
            requests: (changes.len() / 2) as f64,
            answered,
            most_in_flight: in_flight.max().unwrap_or(0).into(),
            is_whole: run.ending().is_some() && damage.is_none() && !lacks_a_shard,
        })
    }

    /// SGLang's front end counts a request once, at its end. Each rank times its wait, at its start.
    fn ranks(&self, last: &ServerSample) -> Option<u32> {
        let timed = last.counts.queue_count?;
        // A record that lacks requests cannot tell how many had started, but the gauge can.
        let unrecorded = if self.is_whole { 0.0 } else { last.running? };
        let started = (last.counts.requests? + unrecorded).max(self.answered);
        // One rank cannot have timed more requests than were sent.
        let is_repeated = timed > started.max(self.requests) && last.resets == 0;
        (is_repeated && started > 0.0).then(|| (timed / started).round() as u32)
    }
}
