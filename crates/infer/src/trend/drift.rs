//! Whether the server's speed changed during the run.

use tokentime_analysis::thresholds::{CLEARLY_LONGER, MIN_GROUP, MOST, NOISE_MS, NOTABLE};
use tokentime_analysis::{Distribution, Figures, Row, Scan, mean, median, ratio, share};
use tokentime_record::{Load, Nanos};

/// The first and the last of this many parts of the steady window are compared.
const PARTS: usize = 5;
/// Matching is quadratic, so a larger part is sampled.
const MAX_MATCHED_REQUESTS: usize = 100;
/// Shorter gaps move by a tenth with the scheduling of the machines alone.
const MIN_GAP_MS: f64 = 2.0;

/// A latency's median at the start and at the end.
#[derive(Clone, Copy, Debug)]
pub struct Drift {
    /// `TPOT` or `TTFT`.
    pub latency: &'static str,
    pub early_ms: f64,
    pub late_ms: f64,
}

impl Drift {
    pub(super) fn of(scan: &Scan, figures: &Figures) -> Option<Self> {
        let workload = &figures.run.workload;
        // A trace changes its own load, and a conversation its own lengths.
        let is_even = workload.prompts.trace.is_none() && workload.conversations.is_none();
        let steady = figures.steady.as_ref().filter(|_| is_even)?;
        // Requests that run together share their luck, and chance bursts last for several of them.
        let needed = if matches!(workload.load, Load::Open { .. }) { MIN_GROUP } else { 1 };
        let lifetimes = (steady.to_s - steady.from_s) * 1e3 / steady.e2e_ms?.p50;
        let rows = Vec::from_iter(scan.rows.iter().filter(|row| steady.contains(row)));
        let part = (rows.len() / PARTS).max(2 * MIN_GROUP);
        if rows.len() < 3 * part || lifetimes < (PARTS * needed) as f64 {
            return None;
        }
        let ends = [&rows[..part], &rows[rows.len() - part..]];
        Self::of_tpot(ends, scan).or_else(|| Self::of_ttft(ends))
    }

    /// Sets each request beside those that ran under a like load, by their usual gaps, which others'
    /// prefill does not move.
    fn of_tpot(ends: [&[&Row]; 2], scan: &Scan) -> Option<Self> {
        let [early, late] = ends.map(|rows| median(rows.iter().filter_map(|row| row.tpot_ms())));
        let (early_ms, late_ms) = (early?, late?);
        let [fast, slow] = if early_ms < late_ms { ends } else { [ends[1], ends[0]] };
        let [fast, slow] = [fast, slow].map(|rows| Pace::sample(rows, scan));
        let factors = Vec::from_iter(slow.iter().filter_map(|pace| pace.slowdown(&fast)));
        let has_drifted = early_ms.max(late_ms) >= (1.0 + NOTABLE) * early_ms.min(late_ms)
            && factors.len() >= (slow.len() / 2).max(MIN_GROUP)
            && share(factors.iter().map(|&factor| factor > 1.0 + NOTABLE / 2.0))? >= MOST
            && median(factors)? >= 1.0 + NOTABLE;
        has_drifted.then_some(Self { latency: "TPOT", early_ms, late_ms })
    }

    fn of_ttft(ends: [&[&Row]; 2]) -> Option<Self> {
        let [early, late] = ends.map(|rows| {
            let all = Distribution::of(rows.iter().filter_map(|row| row.ttft()).map(Nanos::millis));
            all.zip(mean(rows.iter().map(|row| row.mean_context())))
        });
        let (early, late) = (early?, late?);
        let [(fast, shorter), (slow, longer)] =
            if early.0.p50 < late.0.p50 { [early, late] } else { [late, early] };
        // Longer prompts are slower on a server whose speed has not changed.
        let expected_ms = fast.p50 * ratio(longer, shorter).unwrap_or(1.0).max(1.0);
        (slow.p50 > CLEARLY_LONGER * expected_ms && slow.p50 > fast.max + fast.std + NOISE_MS)
            .then_some(Self { latency: "TTFT", early_ms: early.0.p50, late_ms: late.0.p50 })
    }
}

/// A request's usual gap, and the load that it ran under.
struct Pace {
    gap_ms: f64,
    batch: f64,
    context: f64,
}

impl Pace {
    fn sample(rows: &[&Row], scan: &Scan) -> Vec<Self> {
        let pace = |row: &&Row| {
            Some(Self {
                gap_ms: Some(row.gap_stats.typical_gap_ms.into()).filter(|&ms| ms >= MIN_GAP_MS)?,
                batch: scan.decoding.mean(row.first_token?, row.done)?,
                context: row.mean_context(),
            })
        };
        rows.iter().step_by(rows.len().div_ceil(MAX_MATCHED_REQUESTS)).filter_map(pace).collect()
    }

    /// Its gap over that of the `others` whose load was no lighter.
    fn slowdown(&self, others: &[Self]) -> Option<f64> {
        let is_match = |other: &&Self| {
            other.batch >= (1.0 - NOTABLE / 2.0) * self.batch
                && other.context >= (1.0 - NOTABLE / 2.0) * self.context
        };
        ratio(self.gap_ms, median(others.iter().filter(is_match).map(|other| other.gap_ms))?)
    }
}
