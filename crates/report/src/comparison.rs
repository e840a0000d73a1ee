//! A comparison, as text for a terminal or as Markdown for a pull request.

use tokentime_analysis::{Change, Comparison, Gain, Metric, Severity, Source, Verdict};

use crate::text::Page;
use crate::words::{SIMULATED, counted, whole};
use crate::{number, printable};

/// A document of labelled paragraphs and tables, which either form can show.
#[derive(Default)]
pub struct Document(Vec<Block>);

enum Block {
    Field(&'static str, String),
    /// The first row is the header.
    Table(Vec<Vec<String>>),
}

fn label(metric: Metric) -> &'static str {
    match metric {
        Metric::Ttft => "TTFT, ms",
        Metric::Tpot => "TPOT, ms",
        Metric::E2e => "End to end, ms",
        Metric::PerToken => "Per token, ms",
        Metric::OutputTokensPerS => "Output tokens/s",
    }
}

impl Document {
    pub fn field(&mut self, label: &'static str, text: String) {
        self.0.push(Block::Field(label, text));
    }

    pub fn comparison(&mut self, comparison: &Comparison) {
        self.field("Verdict", verdict(comparison));
        if comparison.simulated {
            self.field("SIMULATED", SIMULATED.into());
        }
        for finding in &comparison.findings {
            self.field(
                if finding.severity == Severity::Invalid { "INVALID" } else { "Warning" },
                format!("{} [{}]", finding.message, finding.code),
            );
        }
        let row = |(&metric, change): (&Metric, &Change)| {
            let interval =
                change.interval.map_or("-".into(), |[low, high]| format!("{low:.3} to {high:.3}"));
            vec![
                label(metric).into(),
                number(change.base),
                number(change.new),
                format!("{:.3}", change.ratio),
                interval,
                change.verdict.to_string(),
            ]
        };
        self.table(
            &["Mean", "base", "new", "ratio", "95% interval", "verdict"],
            comparison.metrics.iter().map(row),
        );
        self.field("Method", method(comparison));
        comparison.speculation.iter().for_each(|gain| self.gain(gain));
        if let Some(replies) = &comparison.replies {
            let caveat = if replies.identical < replies.compared {
                " Rounding can differ between batch sizes; large differences mean other work."
            } else {
                ""
            };
            self.field(
                "Same text",
                format!(
                    "{} of {} greedy replies were identical.{caveat}",
                    replies.identical, replies.compared
                ),
            );
        }
    }

    /// Each load's comparison in a row, as in the SpecInfer paper.
    pub fn series<'a>(&mut self, what: &str, points: impl Iterator<Item = (u32, &'a Comparison)>) {
        let row = |(load, comparison): (u32, &Comparison)| {
            let of = |metric, pick: fn(&Change) -> String| {
                comparison.metrics.get(&metric).map_or("-".into(), pick)
            };
            let both =
                |change: &Change| format!("{} → {}", number(change.base), number(change.new));
            let per_step = comparison
                .speculation
                .as_ref()
                .map_or("-".into(), |gain| format!("{:.2}", gain.tokens_per_step));
            let (speed_up, verdict) = (
                of(Metric::Tpot, |change| format!("{:.2}×", 1.0 / change.ratio)),
                of(Metric::Tpot, |change| change.verdict.to_string()),
            );
            vec![
                load.to_string(),
                of(Metric::PerToken, both),
                of(Metric::Tpot, both),
                per_step,
                speed_up,
                verdict,
            ]
        };
        self.table(
            &[what, "per token, ms", "TPOT, ms", "tokens/step", "speed-up", "TPOT"],
            points.map(row),
        );
    }

    fn table(&mut self, header: &[&str], rows: impl Iterator<Item = Vec<String>>) {
        self.0.push(Block::Table(
            std::iter::once(header.iter().map(|&name| name.into()).collect()).chain(rows).collect(),
        ));
    }

    fn gain(&mut self, gain: &Gain) {
        let share = |share: f64| format!("{:.0}%", share * 100.0);
        let inferred = if gain.source == Source::Inferred {
            " Steps are inferred from how tokens arrived."
        } else {
            ""
        };
        let whole_requests = if gain.includes_prefill {
            " With no TPOT, whole requests were timed, prefill included."
        } else {
            ""
        };
        let (plain, step) = (number(gain.plain_step_ms), number(gain.step_ms));
        self.field("Speculation", format!(
            "{:.2}× the plain decoding speed = {:.2} tokens a step / {:.2} times the cost of a plain step ({step} against {plain} ms).{inferred}{whole_requests}",
            gain.speed_up, gain.tokens_per_step, gain.relative_step_cost
        ));
        let rates =
            gain.break_even_acceptance_rate.zip(gain.acceptance_rate).map(|(needed, had)| {
                format!(", which is {} acceptance; it had {}", share(needed), share(had))
            });
        self.field(
            "Break-even",
            format!(
                "{:.2} tokens a step{}.",
                gain.break_even_tokens_per_step,
                rates.unwrap_or_default()
            ),
        );
        if let Some(untouched) = gain.untouched_share {
            let startup = gain
                .untouched_share_with_startup
                .map(|all| format!(" ({} with the server's start-up)", share(all)));
            self.field(
                "Untouched",
                format!(
                    "{} of the time is queue and prefill{}, which speculation cannot shorten.",
                    share(untouched),
                    startup.unwrap_or_default()
                ),
            );
        }
        match gain.estimated_best_draft_length.zip(gain.estimated_best_speed_up) {
            Some((0, _)) => self
                .field("Estimate", "No draft length would pay at this cost and acceptance.".into()),
            Some((length, speed_up)) => self.field(
                "Estimate",
                format!("The best draft length is about {length}, for {speed_up:.2}×."),
            ),
            None => {}
        }
    }

    pub fn text(&self) -> String {
        let mut page = Page::default();
        for block in &self.0 {
            match block {
                Block::Field(label, text) => page.field(label, text),
                Block::Table(rows) => page.table(rows),
            }
        }
        page.0
    }

    pub fn markdown(&self) -> String {
        let block = |block: &Block| match block {
            Block::Field(label, text) => format!("**{label}:** {}\n", escaped(text)),
            Block::Table(rows) => {
                let mut lines: Vec<String> =
                    rows.iter().map(|row| format!("| {} |\n", row.join(" | "))).collect();
                lines.insert(1, format!("|---{}|\n", "|---:".repeat(rows[0].len() - 1)));
                lines.concat()
            }
        };
        self.0.iter().map(block).collect::<Vec<_>>().join("\n")
    }
}

/// Text from a server must not become a link, a picture, a mention or HTML.
fn escaped(text: &str) -> String {
    printable(text)
        .chars()
        .flat_map(|c| "\\`*_[]<>&|~@#!".contains(c).then_some('\\').into_iter().chain([c]))
        .collect()
}

fn verdict(comparison: &Comparison) -> String {
    let group = |verdict, words: &str| {
        let named = comparison.metrics.iter().filter(|(_, change)| change.verdict == verdict);
        let names: Vec<String> = named
            .map(|(metric, change)| format!("{metric} ({:+.1}%)", (change.ratio - 1.0) * 100.0))
            .collect();
        (!names.is_empty()).then(|| format!("{words} {}.", names.join(", ")))
    };
    let groups = [
        (Verdict::Worse, "New is worse in"),
        (Verdict::Better, "New is better in"),
        (Verdict::Same, "The same in"),
        (Verdict::Unclear, "Unclear in"),
    ];
    let said: Vec<String> =
        groups.into_iter().filter_map(|(verdict, words)| group(verdict, words)).collect();
    if said.is_empty() { "The runs have no figure in common.".into() } else { said.join(" ") }
}

fn method(comparison: &Comparison) -> String {
    let pairing = if comparison.metrics.values().any(|change| change.paired) {
        "paired by prompt"
    } else {
        "not paired"
    };
    let has_no_requests = comparison.metrics.values().any(|change| change.interval.is_none());
    let more = comparison.metrics.iter().filter_map(|(metric, change)| {
        Some(format!("{} for {metric}", whole(change.more_requests? as f64)))
    });
    let more = Some(more.collect::<Vec<_>>().join(", ")).filter(|more| !more.is_empty());
    format!(
        "{} against {}, {pairing}; changes under {:.1}% count as noise.{}",
        comparison.base_requests.map_or("One file".into(), |count| counted(count, "request")),
        comparison.new_requests.map_or("another".into(), |count| whole(count as f64)),
        comparison.threshold * 100.0,
        more.map(|more| format!(" More requests on each side would help: about {more}."))
            .or(has_no_requests
                .then(|| " A summary alone gives no interval; that needs each request's times."
                    .into()))
            .unwrap_or_default(),
    )
}

#[test]
fn markdown_keeps_a_servers_words_as_text() {
    assert_eq!(escaped("<img> [a](b)|"), r"\<img\> \[a\](b)\|");
}
