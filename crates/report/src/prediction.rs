//! What a report says of a prediction: that it is one, how far off it may be, and how it was verified.

use tokentime_record::{Checked, Prediction, Verified};
use tokentime_summary::Metric;

use crate::comparison::name;
use crate::format::{counted, joined, percent, time};
use crate::number;
use crate::page::Page;

const HEADLINE: [(Metric, &str); 6] = [
    (Metric::Ttft, "mean TTFT"),
    (Metric::TtftP99, "p99 TTFT"),
    (Metric::Tpot, "mean TPOT"),
    (Metric::E2e, "mean E2E"),
    (Metric::OutputTokensPerS, "output tokens/s"),
    (Metric::Attainment, "SLOs met"),
];
/// More sources are counted, and not named.
const MAX_NAMED_SOURCES: usize = 2;

fn with_unit(metric: Metric, value: f64) -> String {
    match metric {
        Metric::Attainment => percent(value),
        Metric::OutputTokensPerS => number(value),
        _ => time(value),
    }
}

fn range(metric: Metric, [low, high]: [f64; 2]) -> String {
    format!("{} to {}", with_unit(metric, low), with_unit(metric, high))
}

/// Such as `+3.1%`.
pub(crate) fn error(predicted: f64, measured: f64) -> String {
    format!("{:+.1}%", (predicted / measured - 1.0) * 100.0)
}

impl Page {
    /// Says that the figures are predicted or, failing that, simulated.
    pub(crate) fn say_if_not_measured(
        &mut self,
        prediction: Option<&Prediction>,
        is_simulated: bool,
    ) {
        let Some(prediction) = prediction else { return self.say_if_simulated(is_simulated) };
        let sources = match &prediction.sources[..] {
            few if few.len() <= MAX_NAMED_SOURCES => few.join(" and "),
            many => counted(many.len() as u64, "source"),
        };
        let changes = joined(
            prediction.changed.iter().map(|(name, value)| Some(format!("{name}={value}"))),
            ", ",
        );
        let changes = if changes.is_empty() { changes } else { format!(", with {changes}") };
        self.field(
            "PREDICTED",
            &format!("Not measured: a model fitted to {sources} gave these figures{changes}."),
        );
        let ranges = HEADLINE.map(|(metric, label)| {
            Some(format!("{label} {}", range(metric, *prediction.ranges.get(&metric.to_string())?)))
        });
        self.parts("Ranges", ranges, "; ");
        for outside in &prediction.outside {
            self.field("Beyond data", &format!("{} [{}]", outside.message, outside.code));
        }
        if let Some(verified) = &prediction.verified {
            self.verified(verified);
        }
    }

    /// For a report on several runs. `predicted` names those that were not measured.
    pub(crate) fn say_which_are_predicted(&mut self, predicted: &[&str], is_simulated: bool) {
        match predicted {
            [] => self.say_if_simulated(is_simulated),
            _ => self.field("PREDICTED", &format!("Not measured: {}. The model's own error is not in the intervals here; each prediction's report has its ranges.", predicted.join(", "))),
        }
    }

    fn verified(&mut self, verified: &Verified) {
        let checked = |(metric, label): (Metric, &'static str)| {
            Some((metric, label, *verified.figures.get(&metric.to_string())?))
        };
        let figures = Vec::from_iter(HEADLINE.into_iter().filter_map(checked));
        let is_within = |one: &Checked| (one.range[0]..=one.range[1]).contains(&one.measured);
        let outside = joined(
            figures.iter().map(|(metric, _, one)| (!is_within(one)).then(|| name(*metric).into())),
            ", ",
        );
        let verdict = match (figures.is_empty(), outside.is_empty()) {
            (true, _) => "The measured run did not finish, so there is nothing to compare.".into(),
            (_, true) => format!(
                "Over {}, every measured figure is within its range.",
                counted(verified.requests, "request")
            ),
            _ => format!(
                "Over {}, the prediction MISSED in {outside}.",
                counted(verified.requests, "request")
            ),
        };
        self.field("Verified", &format!("{verdict} The measured run is in {}.", verified.folder));
        self.parts("Its warnings", verified.warnings.iter().cloned().map(Some), ", ");
        let row = |&(metric, label, one): &(Metric, &str, Checked)| {
            let error =
                if one.measured > 0.0 { error(one.predicted, one.measured) } else { "-".into() };
            vec![
                label.into(),
                with_unit(metric, one.predicted),
                range(metric, one.range),
                with_unit(metric, one.measured),
                error,
            ]
        };
        if !figures.is_empty() {
            self.table(
                ["That run", "predicted", "range", "measured", "error"],
                figures.iter().map(row),
            );
        }
    }
}
