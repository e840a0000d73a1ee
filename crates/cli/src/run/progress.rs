//! Shows how a run is going: a bar on a terminal, and a plain line now and then elsewhere.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tokentime_engine::Progress;
use tokentime_record::Workload;
use tokentime_report::number;

use crate::output::say;

const STEPS: f64 = 1000.0;
const PLAIN_EVERY: Duration = Duration::from_secs(5);

pub(super) struct Display<'a> {
    workload: &'a Workload,
    bar: ProgressBar,
    last_line: Instant,
}

impl<'a> Display<'a> {
    pub(super) fn new(workload: &'a Workload) -> Self {
        let style =
            ProgressStyle::with_template("[{bar:14}] {wide_msg}").expect("the template is valid");
        let bar = ProgressBar::new(STEPS as u64)
            .with_style(style.progress_chars("=> "))
            .with_finish(ProgressFinish::AndClear);
        Self { workload, bar, last_line: Instant::now() }
    }

    pub(super) fn show(&mut self, progress: &Progress) {
        if !self.bar.is_hidden() {
            self.bar.set_position((self.share_done(progress) * STEPS) as u64);
            self.bar.set_message(line(progress));
        } else if self.last_line.elapsed() >= PLAIN_EVERY {
            self.last_line = Instant::now();
            say(&format!("{:3.0}% {}", self.share_done(progress) * 100.0, line(progress)));
        }
    }

    fn share_done(&self, progress: &Progress) -> f64 {
        let bound = self.workload.bound;
        let by_count = bound.requests.map_or(0.0, |most| progress.ended as f64 / most as f64);
        let by_time = bound.duration.map_or(0.0, |most| progress.elapsed.secs() / most.secs());
        if progress.warmup { 0.0 } else { by_count.max(by_time).min(1.0) }
    }
}

fn line(progress: &Progress) -> String {
    let seconds = progress.elapsed.secs();
    if progress.warmup {
        return format!("{seconds:.0}s warming up, {} in flight", progress.in_flight);
    }
    let parts = [
        Some(format!("{seconds:.0}s {} ok", progress.ok)),
        (progress.failed > 0).then(|| format!("{} failed", progress.failed)),
        Some(format!("{} in flight", progress.in_flight)),
        (progress.ok > 0).then(|| format!("{:.0} tok/s", progress.output_tokens as f64 / seconds)),
        progress.recent_ttft.map(|ttft| format!("TTFT {} ms", number(ttft.millis()))),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}
