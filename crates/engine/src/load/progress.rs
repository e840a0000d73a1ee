//! Running totals of the measured phase, for the live view. No figure of a report comes from here.

use std::collections::{HashMap, VecDeque};

use tokentime_record::{Nanos, Request, RunTime, Status};

/// The live latencies are of this many of the latest successes.
const RECENT_REQUESTS: usize = 256;

#[derive(Clone, Debug, Default)]
pub struct Progress {
    pub warmup: bool,
    /// The load is over, and the idle server is asked what it got wrong.
    pub is_following_up: bool,
    /// The most requests or conversations that the phase starts.
    pub planned: Option<u64>,
    pub elapsed: Nanos,
    pub in_flight: u64,
    /// Requests, or whole conversations, that have ended in any way.
    pub ended: u64,
    /// Requests that have been started, with every turn of a conversation.
    pub started: u64,
    pub ok: u64,
    pub failed: u64,
    /// Includes the tokens of running requests, as of their latest checkpoint.
    pub output_tokens: u64,
    /// Of the latest few hundred successes, sorted.
    pub recent_ttft_ms: Vec<f64>,
    pub recent_tpot_ms: Vec<f64>,
    pub server_waiting: Option<f64>,
    pub last_error: Option<String>,
}

impl Progress {
    /// Adds that of a load that runs beside it.
    pub fn add(&mut self, other: &Self) {
        self.warmup |= other.warmup;
        self.planned = self.planned.zip(other.planned).map(|(own, other)| own + other);
        self.elapsed = self.elapsed.max(other.elapsed);
        self.in_flight += other.in_flight;
        self.ended += other.ended;
        self.ok += other.ok;
        self.failed += other.failed;
        self.output_tokens += other.output_tokens;
        for (own, other) in [
            (&mut self.recent_ttft_ms, &other.recent_ttft_ms),
            (&mut self.recent_tpot_ms, &other.recent_tpot_ms),
        ] {
            own.extend(other);
            own.sort_unstable_by(f64::total_cmp);
        }
        self.last_error = self.last_error.take().or(other.last_error.clone());
    }
}

#[derive(Default)]
pub(super) struct LiveTotals {
    pub(super) totals: Progress,
    /// The tokens already counted for each running request.
    running: HashMap<u64, u64>,
    recent: VecDeque<Latencies>,
}

struct Latencies {
    ttft_ms: Option<f64>,
    tpot_ms: Option<f64>,
}

impl Latencies {
    fn of(request: &Request) -> Self {
        let between = |from: Option<_>, to: Option<RunTime>| to?.since(from?).map(Nanos::millis);
        let tokens = request.streamed_tokens().unwrap_or(0);
        let decode_ms = between(request.first_token, request.last_token()).filter(|_| tokens > 1);
        Self {
            ttft_ms: between(request.sent, request.first_token),
            tpot_ms: decode_ms.map(|ms| ms / f64::from(tokens - 1)),
        }
    }
}

impl LiveTotals {
    pub(super) fn add_checkpoint(&mut self, checkpoint: &Request) {
        let tokens = u64::from(checkpoint.output_tokens.unwrap_or(0));
        *self.running.entry(checkpoint.index).or_default() += tokens;
        self.totals.output_tokens += tokens;
    }

    pub(super) fn add(&mut self, request: &Request) {
        let totals = &mut self.totals;
        let already_counted = self.running.remove(&request.index).unwrap_or(0);
        totals.output_tokens +=
            u64::from(request.output_tokens.unwrap_or(0)).saturating_sub(already_counted);
        if let Some(failure) = &request.error {
            totals.failed += 1;
            totals.last_error = Some(failure.message.clone());
        } else if request.status == Status::Ok {
            totals.ok += 1;
            self.recent.truncate(RECENT_REQUESTS - 1);
            self.recent.push_front(Latencies::of(request));
        }
    }

    pub(super) fn progress(&self) -> Progress {
        let sorted = |figure: fn(&Latencies) -> Option<f64>| {
            let mut values: Vec<f64> = self.recent.iter().filter_map(figure).collect();
            values.sort_unstable_by(f64::total_cmp);
            values
        };
        Progress {
            recent_ttft_ms: sorted(|one| one.ttft_ms),
            recent_tpot_ms: sorted(|one| one.tpot_ms),
            ..self.totals.clone()
        }
    }
}
