//! Shows the last minute of a watch or a proxy: in place on a terminal, and a line now and then elsewhere.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tokentime_findings::Code;
use tokentime_summary::Summary;

use crate::flags::spell;
use crate::output::say;

const PLAIN_EVERY: Duration = Duration::from_secs(600);
/// A warning may come and go with each window.
const PLAIN_CHANGE_EVERY: Duration = Duration::from_secs(30);

pub(crate) struct LatelyView {
    area: ProgressBar,
    /// When a plain report was last printed, and its warnings.
    printed: Option<(Instant, Vec<Code>)>,
}

impl LatelyView {
    pub(crate) fn new() -> Self {
        let style =
            ProgressStyle::with_template("\nThe last minute, after {elapsed_precise}\n{msg}")
                .expect("the template is valid");
        Self {
            area: ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear),
            printed: None,
        }
    }

    pub(crate) fn show(&mut self, summary: &Summary) {
        let text = tokentime_report::live_view(summary, spell);
        if !self.area.is_hidden() {
            return self.area.set_message(text);
        }
        let warnings = Vec::from_iter(summary.warnings().map(|finding| finding.code));
        let is_due = |(at, earlier): &(Instant, _)| {
            at.elapsed() >= if *earlier == warnings { PLAIN_EVERY } else { PLAIN_CHANGE_EVERY }
        };
        if self.printed.as_ref().is_none_or(is_due) {
            say(&format!("The last minute, after {} s:", self.area.elapsed().as_secs()));
            text.lines().filter(|line| !line.is_empty()).for_each(|line| say(&format!("  {line}")));
            self.printed = Some((Instant::now(), warnings));
        }
    }

    pub(crate) fn say(&self, message: &str) {
        self.area.suspend(|| say(message));
    }
}
