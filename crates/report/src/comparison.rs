//! A comparison, in sentences and tables.

use tokentime_analysis::Source;
use tokentime_summary::{Change, Comparison, Gain, Metric, SloPair, Verdict};

use crate::format::{counted, joined, percent, whole};
use crate::page::Page;
use crate::text::{answers, finding};
use crate::{number, slo};

/// A tail that is this much higher is mentioned even if that may be chance.
const NOTABLE_TAIL_RATIO: f64 = 1.25;

pub(crate) fn label(metric: Metric) -> &'static str {
    match metric {
        Metric::Ttft => "TTFT, ms",
        Metric::Tpot => "TPOT, ms",
        Metric::E2e => "End to end, ms",
        Metric::PerToken => "Per token, ms",
        Metric::OutputTokensPerS => "Output tokens/s",
        Metric::TtftP50 => "TTFT p50, ms",
        Metric::TtftP99 => "TTFT p99, ms",
        Metric::TpotP99 => "TPOT p99, ms",
        Metric::ItlP99 => "ITL p99, ms",
        Metric::E2eP99 => "End to end p99, ms",
        Metric::Attainment => "SLOs met, %",
        Metric::Failures => "Failed, %",
        Metric::Answers => "Bad answers, %",
    }
}

/// As it reads inside a sentence.
pub(crate) fn name(metric: Metric) -> &'static str {
    match metric {
        Metric::Ttft => "TTFT",
        Metric::Tpot => "TPOT",
        Metric::E2e => "end-to-end time",
        Metric::PerToken => "time per token",
        Metric::OutputTokensPerS => "throughput",
        Metric::TtftP50 => "median TTFT",
        Metric::TtftP99 => "p99 TTFT",
        Metric::TpotP99 => "p99 TPOT",
        Metric::ItlP99 => "p99 ITL",
        Metric::E2eP99 => "p99 end-to-end time",
        Metric::Attainment => "SLO attainment",
        Metric::Failures => "failed requests",
        Metric::Answers => "bad answers",
    }
}

/// In the unit of its label.
pub(crate) fn shown(metric: Metric, value: f64) -> String {
    match metric {
        _ if metric.is_share() => percent(value).trim_end_matches('%').into(),
        _ => number(value),
    }
}

/// Such as `p99 TTFT (+12.5%)`.
pub(crate) fn describe_change(metric: Metric, change: &Change) -> String {
    let size = match (metric, change.ratio) {
        _ if metric.is_share() => {
            format!("from {} to {}", percent(change.base), percent(change.new))
        }
        (_, ratio @ 2.0..) => format!("{ratio:.1}×"),
        (_, ratio) => format!("{:+.1}%", (ratio - 1.0) * 100.0).replace("-0.0%", "+0.0%"),
    };
    format!("{} ({size})", name(metric))
}

impl Page {
    fn sentence(&mut self, label: &str, text: String) {
        self.field(label, &text);
    }

    pub(crate) fn say_if_a_side_is_not_measured(&mut self, comparison: &Comparison) {
        let sides = ["the base", "the new run"].into_iter().zip(comparison.predicted);
        let predicted =
            Vec::from_iter(sides.filter_map(|(name, is_predicted)| is_predicted.then_some(name)));
        self.say_which_are_predicted(&predicted, comparison.simulated);
    }

    pub fn comparison(&mut self, comparison: &Comparison) {
        self.sentence("Verdict", verdict(comparison));
        self.say_if_a_side_is_not_measured(comparison);
        for one in &comparison.findings {
            finding(one, self);
        }
        self.comparison_figures(comparison);
    }

    pub fn titled_comparison(&mut self, title: &str, comparison: &Comparison) {
        self.gap();
        self.field("Compared", title);
        self.comparison(comparison);
    }

    pub(crate) fn comparison_figures(&mut self, comparison: &Comparison) {
        let ratio = |ratio: f64| if ratio < 10.0 { format!("{ratio:.3}") } else { number(ratio) };
        let row = |(&metric, change): (&Metric, &Change)| {
            let interval = change
                .interval
                .map_or("-".into(), |[low, high]| format!("{} to {}", ratio(low), ratio(high)));
            vec![
                label(metric).into(),
                shown(metric, change.base),
                shown(metric, change.new),
                Some(change.ratio).filter(|ratio| ratio.is_finite()).map_or("-".into(), ratio),
                interval,
                change.verdict.to_string(),
            ]
        };
        let has_figures = |(metric, change): &(&Metric, &Change)| {
            !matches!(metric, Metric::Failures | Metric::Answers)
                || change.base.max(change.new) > 0.0
        };
        self.table(
            ["Mean, or tail", "base", "new", "ratio", "95% CI", "verdict"],
            comparison.metrics.iter().filter(has_figures).map(row),
        );
        if let Some(pair) = &comparison.slo {
            self.sentence("SLOs, base", slo::result(&pair.base));
            self.sentence("SLOs, new", slo::result(&pair.new));
        }
        self.sentence("Method", method(comparison));
        if let Some(gain) = &comparison.speculation {
            self.gain(gain);
        }
        if let Some(drift) = &comparison.logprobs {
            self.sentence("Logprobs", answers::logprobs(drift));
        }
        if let Some(replies) = &comparison.replies {
            let caveat = if replies.identical < replies.compared {
                " Rounding can differ between batch sizes; large differences mean that the runs did different work."
            } else {
                ""
            };
            self.sentence(
                "Same text",
                format!(
                    "{} of {} greedy replies were identical.{caveat}",
                    replies.identical, replies.compared
                ),
            );
        }
    }

    /// Each load's comparison in a row, as in the SpecInfer paper.
    pub fn series<'a, L: ToString>(
        &mut self,
        what: &str,
        points: impl Iterator<Item = (L, &'a Comparison)>,
    ) {
        let row = |(load, comparison): (L, &Comparison)| {
            let of = |metric, pick: fn(&Change) -> String| {
                comparison.metrics.get(&metric).map_or("-".into(), pick)
            };
            let both =
                |change: &Change| format!("{} → {}", number(change.base), number(change.new));
            let per_step = comparison
                .speculation
                .as_ref()
                .map_or("-".into(), |gain| format!("{:.2}", gain.tokens_per_step));
            let speed_up = of(Metric::Tpot, |change| format!("{:.2}×", 1.0 / change.ratio));
            let verdict = of(Metric::Tpot, |change| change.verdict.to_string());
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
            [what, "per token, ms", "TPOT, ms", "tokens/step", "speed-up", "TPOT"],
            points.map(row),
        );
    }

    pub(crate) fn gain(&mut self, gain: &Gain) {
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
        let plain = number(gain.plain_step_ms);
        let step = number(gain.step_ms);
        self.sentence("Speculation", format!(
            "{:.2}× the plain decoding speed = {:.2} tokens per step / {:.2} times the cost of a plain step ({step} against {plain} ms).{inferred}{whole_requests}",
            gain.speed_up, gain.tokens_per_step, gain.relative_step_cost
        ));
        self.break_even(gain);
        self.outside_decoding(gain);
        self.best_draft(gain);
    }

    fn break_even(&mut self, gain: &Gain) {
        let rates =
            gain.break_even_acceptance_rate.zip(gain.acceptance_rate).map(|(needed, had)| {
                format!(
                    ", which is {} acceptance; it had {}",
                    rounded_percent(needed),
                    rounded_percent(had)
                )
            });
        self.sentence(
            "Break-even",
            format!(
                "{:.2} tokens per step{}.",
                gain.break_even_tokens_per_step,
                rates.unwrap_or_default()
            ),
        );
    }

    fn outside_decoding(&mut self, gain: &Gain) {
        if let Some(untouched) = gain.untouched_share {
            let startup = gain
                .untouched_share_with_startup
                .map(|all| format!(" ({} with the server's start-up)", rounded_percent(all)));
            self.sentence(
                "Not decoding",
                format!(
                    "{} of the time is queue and prefill{}, which speculation cannot shorten.",
                    rounded_percent(untouched),
                    startup.unwrap_or_default()
                ),
            );
        }
    }

    fn best_draft(&mut self, gain: &Gain) {
        match gain.estimated_best_draft_length.zip(gain.estimated_best_speed_up) {
            Some((0, _)) => self.sentence(
                "Estimate",
                "No draft length gives a speed-up at this cost and acceptance rate.".into(),
            ),
            Some((length, speed_up)) => self.sentence(
                "Estimate",
                format!("The best draft length is about {length}, for {speed_up:.2}×."),
            ),
            None => {}
        }
    }
}

pub(crate) fn verdict(comparison: &Comparison) -> String {
    verdict_on("New", comparison)
}

/// `subject` stands for the new run.
pub(crate) fn verdict_on(subject: &str, comparison: &Comparison) -> String {
    let group = |verdict, lead: String| {
        let named = comparison.metrics.iter().filter(|&(&metric, change)| {
            change.verdict == verdict && is_worth_naming(metric, change, comparison)
        });
        let names =
            joined(named.map(|(&metric, change)| Some(describe_change(metric, change))), ", ");
        (!names.is_empty()).then(|| format!("{lead} {names}."))
    };
    let failures = comparison.metrics.get(&Metric::Failures);
    let better = match failures.is_some_and(|change| change.new > change.base) {
        true => "Counting only the requests that succeeded, it is better in".into(),
        false => format!("{subject} is better in"),
    };
    let far_worse = comparison.metrics.iter().filter(|(_, change)| change.is_far_worse);
    let far_worse =
        joined(far_worse.map(|(&metric, change)| Some(describe_change(metric, change))), ", ");
    let sentences = [
        (!comparison.is_sound).then(|| "One of the runs is partial, or must not be quoted.".into()),
        comparison.broken_answers[1].then(|| format!("{subject} has broken answers, so it is not better, however fast it is.")),
        comparison.broken_answers[0].then(|| "The base has broken answers, so its speed is no standard.".into()),
        failed_requests(subject, comparison),
        comparison.slo.as_ref().and_then(|pair| crossed_slos(subject, pair)),
        group(Verdict::Worse, format!("{subject} is worse in")),
        (!far_worse.is_empty())
            .then(|| format!("{subject} looks far worse in {far_worse}, though the runs are too short to be sure.")),
        group(Verdict::Better, better),
        group(Verdict::Same, "The same in".into()),
        group(Verdict::Unclear, if comparison.broken_answers == [false; 2] { "Unclear in" } else { "No verdict on" }.into()),
    ];
    Some(joined(sentences, " "))
        .filter(|text| !text.is_empty())
        .unwrap_or("The runs have no figure in common.".into())
}

fn failed_requests(subject: &str, comparison: &Comparison) -> Option<String> {
    let change = comparison.metrics.get(&Metric::Failures)?;
    let (base, new) = (comparison.base_failed?, comparison.new_failed?);
    (base + new > 0).then(|| {
        format!(
            "{subject} failed {} ({}), and the base {} ({}).",
            counted(new, "request"),
            percent(change.new),
            whole(base as f64),
            percent(change.base)
        )
    })
}

/// A tail is named only if it tells more than its mean does.
fn is_worth_naming(metric: Metric, change: &Change, comparison: &Comparison) -> bool {
    let mean = match metric {
        _ if change.is_far_worse => return false,
        Metric::Failures | Metric::Answers => {
            return matches!(change.verdict, Verdict::Better | Verdict::Worse);
        }
        Metric::TtftP50 | Metric::TtftP99 => Metric::Ttft,
        Metric::TpotP99 | Metric::ItlP99 => Metric::Tpot,
        Metric::E2eP99 => Metric::E2e,
        Metric::Attainment => return change.base != change.new,
        _ => return true,
    };
    let of_mean = comparison.metrics.get(&mean).map(|change| change.verdict);
    match change.verdict {
        Verdict::Same => false,
        Verdict::Unclear => {
            change.ratio >= NOTABLE_TAIL_RATIO
                && matches!(of_mean, Some(Verdict::Better | Verdict::Same))
        }
        clear => of_mean != Some(clear),
    }
}

/// The limits on a statistic that only one of the runs met.
fn crossed_slos(subject: &str, pair: &SloPair) -> Option<String> {
    let sentences = pair.base.objectives.iter().zip(&pair.new.objectives).map(|(base, new)| {
        let [own, other] = match (base.met?, new.met?) {
            (true, false) => ["misses", "meets"],
            (false, true) => ["meets", "misses"],
            _ => return None,
        };
        Some(format!(
            "{subject} {own} the SLO {} ({}), which the base {other} ({}).",
            slo::describe(&new.slo),
            slo::figure(new)?,
            slo::figure(base)?
        ))
    });
    let of_whole = || {
        let why = slo::why_unmet(&pair.new).filter(|_| pair.is_newly_missed())?;
        Some(format!("{subject} misses the SLOs, which the base meets: {why}."))
    };
    Some(joined(sentences, " ")).filter(|text| !text.is_empty()).or_else(of_whole)
}

fn method(comparison: &Comparison) -> String {
    let pairing = if comparison.metrics.values().any(|change| change.paired) {
        "paired request by request"
    } else {
        "not paired"
    };
    format!(
        "{} against {}, {pairing}; changes under {:.1}% count as noise.{}",
        comparison.base_requests.map_or("One file".into(), |count| counted(count, "request")),
        comparison.new_requests.map_or("another".into(), |count| whole(count as f64)),
        comparison.threshold * 100.0,
        how_to_be_surer(comparison),
    )
}

fn how_to_be_surer(comparison: &Comparison) -> String {
    let means = comparison.metrics.iter().filter(|(metric, _)| metric.is_mean());
    let needed = means.map(|(&metric, change)| {
        Some(format!("{} for {}", whole(change.more_requests? as f64), name(metric)))
    });
    let needed = joined(needed, ", ");
    if !needed.is_empty() {
        format!(" More requests on each side would help: about {needed}.")
    } else if comparison
        .metrics
        .iter()
        .any(|(metric, change)| metric.is_mean() && change.interval.is_none())
    {
        " A summary alone gives no interval; that needs each request's times.".into()
    } else {
        String::new()
    }
}

fn rounded_percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}
