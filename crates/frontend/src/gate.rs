//! What `--fail-if` watches in a comparison or a history.

use tokentime_findings::Code;
use tokentime_runner::settings;
use tokentime_runner::settings::{share, value};
use tokentime_summary::{Change, Comparison, History, Metric, Verdict};

use crate::output::say;

const THRESHOLD: f64 = 0.03;

settings! {
    pub struct Gates under "Verdict" {
        /// Changes smaller than this count as noise
        threshold: Option<f64> = share().default(THRESHOLD);
        /// Exit with 1 on this: worse, better, unclear or not-comparable, for any metric or as in
        /// tpot=worse; repeatable. `worse` also fails on a large change that is not yet certain
        fail_if: Vec<Gate> = value("[METRIC=]WHAT", Gate::parse, Gate::spell).comma_separated();
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Condition {
    Is(Verdict),
    NotComparable,
}

const CONDITIONS: [(Condition, &str); 4] = [
    (Condition::Is(Verdict::Worse), "worse"),
    (Condition::Is(Verdict::Better), "better"),
    (Condition::Is(Verdict::Unclear), "unclear"),
    (Condition::NotComparable, "not-comparable"),
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Gate {
    metric: Option<Metric>,
    condition: Condition,
}

impl Gate {
    fn parse(text: &str) -> std::result::Result<Self, String> {
        let (metric, condition) = match text.split_once(['=', ':']) {
            Some((metric, condition)) => (Some(metric), condition),
            None => (None, text),
        };
        let known = CONDITIONS.iter().find(|(_, name)| name.eq_ignore_ascii_case(condition));
        let &(condition, _) = known.ok_or("write it like worse, or tpot=worse")?;
        let named = |name: &str| {
            let names = Vec::from_iter(Metric::all().map(|metric| metric.to_string()));
            let found = Metric::all().find(|metric| metric.to_string() == name);
            found.ok_or(format!("the metrics are {}", names.join(", ")))
        };
        Ok(Self { metric: metric.map(named).transpose()?, condition })
    }

    fn spell(&self) -> String {
        let known = CONDITIONS.iter().find(|(condition, _)| *condition == self.condition);
        let metric = self.metric.map(|metric| format!("{metric}=")).unwrap_or_default();
        metric + known.map_or("", |(_, name)| name)
    }

    /// Why it fails, if it does. A gate fails unless it can vouch for what it watches.
    fn failure(self, judged: &Judged) -> Option<String> {
        if let Some(why) = judged.unusable {
            return Some(why.into());
        }
        let Condition::Is(verdict) = self.condition else {
            return (!judged.is_comparable).then(|| "the runs are not comparable".into());
        };
        if judged.has_broken_answers && verdict == Verdict::Worse {
            return Some("the new run's answers are broken".into());
        }
        if self.watched(judged).all(|(metric, _)| {
            matches!(metric, Metric::Failures | Metric::Answers) && self.metric.is_none()
        }) {
            let missing = self.metric.map(|metric| format!("{metric} was not measured"));
            return Some(missing.unwrap_or("the runs have no figure in common".into()));
        }
        if let Some((metric, _)) =
            self.watched(judged).find(|(_, change)| change.verdict == verdict)
        {
            return Some(format!("{metric} is {verdict}"));
        }
        let is_far_worse =
            |(_, change): &(_, &Change)| change.is_far_worse && verdict == Verdict::Worse;
        let (metric, Change { base, new, .. }) = self.watched(judged).find(is_far_worse)?;
        Some(format!(
            "{metric} went from {base:.2} to {new:.2}, which is too much to pass with so few requests to judge it"
        ))
    }

    fn watched<'a>(self, judged: &'a Judged) -> impl Iterator<Item = (Metric, &'a Change)> {
        // A tail is nearly always unclear, so only `worse` and `better` watch them all.
        let watches_all = self.condition != Condition::Is(Verdict::Unclear);
        let is_watched = move |metric: Metric| {
            self.metric.map_or(watches_all || metric.is_mean(), |only| only == metric)
        };
        judged.changes.iter().copied().filter(move |&(metric, _)| is_watched(metric))
    }

    /// What it could not rule out, though it did not fail.
    fn doubts(self, judged: &Judged) -> Option<String> {
        let Condition::Is(verdict @ (Verdict::Better | Verdict::Worse)) = self.condition else {
            return None;
        };
        let open = self.watched(judged).filter(|(_, change)| change.may_be(verdict));
        let describe = |(metric, change): (Metric, &Change)| match change.interval {
            Some([low, high]) => format!("{metric} ({low:.2} to {high:.2} times the base)"),
            None => format!("{metric} (no interval)"),
        };
        let list = Vec::from_iter(open.map(describe)).join(", ");
        (!list.is_empty()).then(|| format!("{list} may or may not be {verdict}"))
    }
}

/// What a gate looks at: a comparison, or the newest run of a history.
pub struct Judged<'a> {
    changes: Vec<(Metric, &'a Change)>,
    is_comparable: bool,
    /// Of the new run. No speed makes up for that.
    has_broken_answers: bool,
    /// Why no gate can pass it.
    unusable: Option<&'static str>,
}

impl<'a> Judged<'a> {
    pub fn of_comparison(comparison: &'a Comparison) -> Self {
        Self {
            changes: comparison.metrics.iter().map(|(&metric, change)| (metric, change)).collect(),
            is_comparable: comparison
                .findings
                .iter()
                .all(|found| found.code != Code::NotComparable),
            has_broken_answers: comparison.broken_answers[1],
            unusable: (!comparison.is_sound)
                .then_some("one of the runs is partial, or must not be quoted"),
        }
    }

    pub fn of_history(history: &'a History) -> Self {
        let why = "the newest run is partial or invalid, has broken answers, or no sound run before it has its model and workload";
        Self {
            changes: history.newest.iter().map(|one| (one.metric, &one.change)).collect(),
            is_comparable: true,
            has_broken_answers: false,
            unusable: history.newest.is_empty().then_some(why),
        }
    }
}

impl Gates {
    pub fn threshold(&self) -> f64 {
        self.threshold.unwrap_or(THRESHOLD)
    }

    /// Says why not. `which` names what is judged, if there are several.
    pub fn pass(&self, which: &str, judged: &Judged) -> bool {
        if let Some(why) = self.fail_if.iter().find_map(|gate| gate.failure(judged)) {
            say(&format!("The gate failed{which}: {why}."));
            return false;
        }
        for doubt in self.fail_if.iter().filter_map(|gate| gate.doubts(judged)) {
            say(&format!(
                "The gate could not judge{which}: {doubt}. Measure more requests, or add --fail-if METRIC=unclear to fail on this."
            ));
        }
        true
    }
}
