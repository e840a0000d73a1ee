//! The best of several settings of the server that a prediction tried.

use tokentime_record::Tunable;

use super::{Point, Sweep};

/// Among throughputs within this share the lower latency wins, and latencies within it are a tie.
const TIE: f64 = 0.02;

impl Point {
    /// The server's settings that set it apart.
    fn tunables(&self) -> impl Iterator<Item = (Tunable, f64)> {
        self.setting.iter().filter_map(|(name, value)| Tunable::named(name).zip(value.as_f64()))
    }

    pub(super) fn replicas(&self) -> Option<u64> {
        self.summary.prediction.as_ref()?.changed.get(&Tunable::Replicas).map(|&count| count as u64)
    }

    fn throughput_per_replica(&self) -> f64 {
        self.summary.throughput.output_tokens_per_s.unwrap_or(0.0)
            / self
                .summary
                .prediction
                .as_ref()
                .and_then(|own| own.engines)
                .or(self.replicas())
                .unwrap_or(1) as f64
    }
}

impl Sweep {
    /// Of the points that meet the SLOs and keep up, the one that gets most from each replica.
    pub(super) fn choose_settings(&mut self) {
        let varies_lengths = |point: &Point| {
            point
                .setting
                .keys()
                .any(|name| matches!(name.as_str(), "input_tokens" | "output_tokens"))
        };
        if self
            .points
            .iter()
            .all(|point| point.tunables().next().is_none() || varies_lengths(point))
        {
            return;
        }
        let sound = || self.points.iter().filter(|point| point.shortfall.is_none());
        let most = sound().map(Point::throughput_per_replica).fold(0.0, f64::max);
        let latency =
            |point: &Point| point.summary.latency_ms.e2e_from_due.map_or(f64::MAX, |e2e| e2e.mean);
        let leaders = sound().filter(|point| point.throughput_per_replica() >= most * (1.0 - TIE));
        let quickest = leaders.clone().map(latency).fold(f64::MAX, f64::min);
        let leaders =
            Vec::from_iter(leaders.filter(|point| latency(point) <= quickest * (1.0 + TIE)));
        let Some(best) = leaders.iter().min_by(|a, b| latency(a).total_cmp(&latency(b))) else {
            return;
        };
        let is_tie = leaders.iter().any(|other| !other.tunables().eq(best.tunables()));
        let tied = Vec::from_iter(leaders.iter().map(|point| point.setting.clone()));
        let flags = best
            .summary
            .prediction
            .as_ref()
            .map(|own| own.changes_as_flags(&best.summary.run.server));
        let replicas = best.replicas();
        (self.best, self.best_flags) = (Some(best.setting.clone()), flags);
        self.replicas = self.axis.and_then(|axis| self.needed_replicas(axis)).or(replicas);
        if is_tie {
            (self.best, self.best_flags, self.tied) = (None, None, tied);
        }
    }
}
