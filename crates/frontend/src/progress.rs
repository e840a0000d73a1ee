//! Shows how a run is going: a live view on a terminal, and a plain line now and then elsewhere.
//! It runs on the calling thread, from totals that the writer keeps.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use tokentime_analysis::linear_percentile;
use tokentime_engine::Progress;
use tokentime_record::{Nanos, Workload};
use tokentime_report::{number, printable};

use crate::output::say;

const STEPS: f64 = 1000.0;
const PLAIN_EVERY: Duration = Duration::from_secs(5);
const DRAWS_PER_SECOND: u8 = 4;
/// Rates are over about this long.
const WINDOW: Nanos = Nanos::from_secs(5);
const WIDTH: usize = 79;

pub(crate) struct LiveView {
    workload: Workload,
    /// It may end well before its bound, as a sweep's point does.
    may_end_early: bool,
    bar: ProgressBar,
    last_line: Instant,
    /// The time, the successes and the output tokens, at each recent look.
    history: VecDeque<(Nanos, u64, u64)>,
}

impl LiveView {
    pub(crate) fn new(workload: Workload, may_end_early: bool) -> Self {
        let has_colour = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        let template = if has_colour {
            "[{bar:30.cyan}] {prefix}\n{msg}"
        } else {
            "[{bar:30}] {prefix}\n{msg}"
        };
        let style = ProgressStyle::with_template(template)
            .expect("the template is valid")
            .progress_chars("=> ");
        let bar = ProgressBar::with_draw_target(
            Some(STEPS as u64),
            ProgressDrawTarget::stderr_with_hz(DRAWS_PER_SECOND),
        );
        Self {
            workload,
            may_end_early,
            bar: bar.with_style(style).with_finish(ProgressFinish::AndClear),
            last_line: Instant::now(),
            history: VecDeque::new(),
        }
    }

    pub(crate) fn show(&mut self, progress: &Progress) {
        if !progress.warmup {
            self.history.retain(|&(at, ..)| at + WINDOW >= progress.elapsed);
            self.history.push_back((progress.elapsed, progress.ok, progress.output_tokens));
        }
        let share = self.share_done(progress);
        let [time, counts, rates, latencies, error] = self.lines(progress);
        if !self.bar.is_hidden() {
            let lines =
                [counts, rates, latencies, error].into_iter().filter(|line| !line.is_empty());
            self.bar.set_prefix(time);
            self.bar.set_message(
                Vec::from_iter(lines.map(|line| format!("{:.WIDTH$}", printable(&line))))
                    .join("\n"),
            );
            self.bar.set_position((share * STEPS) as u64);
        } else if self.last_line.elapsed() >= PLAIN_EVERY {
            self.last_line = Instant::now();
            say(&format!("{time}; {counts}"));
        }
    }

    fn share_done(&self, progress: &Progress) -> f64 {
        let bound = self.workload.bound;
        let by_count = progress.planned.map_or(0.0, |most| progress.ended as f64 / most as f64);
        let by_time = bound.duration.map_or(0.0, |most| progress.elapsed.secs() / most.secs());
        if progress.warmup { 0.0 } else { by_count.max(by_time).min(1.0) }
    }

    fn lines(&self, progress: &Progress) -> [String; 5] {
        let joined = |parts: &[Option<String>]| {
            Vec::from_iter(parts.iter().flatten().map(String::as_str)).join(", ")
        };
        let share = self.share_done(progress);
        let seconds = progress.elapsed.secs();
        let clock = |seconds: f64| {
            humantime::format_duration(Duration::from_secs(seconds.round() as u64)).to_string()
        };
        let about = if self.may_end_early { "at most" } else { "about" };
        let left = match share {
            _ if progress.is_following_up => Some("asking the idle server again".into()),
            _ if progress.warmup => Some("warming up".into()),
            1.0 => Some("finishing".into()),
            _ => {
                (share > 0.0).then(|| format!("{about} {} left", clock(seconds / share - seconds)))
            }
        };
        let counts = [
            (!progress.warmup).then(|| format!("{} ok", progress.ok)),
            (progress.failed > 0).then(|| format!("{} failed", progress.failed)),
            Some(format!("{} in flight", progress.in_flight)),
            progress.server_waiting.map(|waiting| format!("{waiting:.0} in the server's queue")),
        ];
        let rates = self.history.front().filter(|&&(since, ..)| progress.elapsed > since).map(
            |&(since, ok, tokens)| {
                let per_second = |now: u64, then: u64| {
                    number(now.saturating_sub(then) as f64 / (seconds - since.secs()))
                };
                format!(
                    "{} req/s, {} output tokens/s",
                    per_second(progress.ok, ok),
                    per_second(progress.output_tokens, tokens)
                )
            },
        );
        let latencies = [("TTFT", &progress.recent_ttft_ms), ("TPOT", &progress.recent_tpot_ms)]
            .map(|(name, sorted)| {
                Some(format!(
                    "{name} p50 {} p99 {} ms",
                    number(linear_percentile(sorted, 0.5)?),
                    number(linear_percentile(sorted, 0.99)?)
                ))
            });
        let error = progress.last_error.as_ref().map(|message| format!("Last error: {message}"));
        [
            joined(&[Some(clock(seconds)), left]),
            joined(&counts),
            rates.unwrap_or_default(),
            joined(&latencies),
            error.unwrap_or_default(),
        ]
    }
}
