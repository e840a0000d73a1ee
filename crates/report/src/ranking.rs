//! Several runs in one table, with the best marked. The runs are called A, B, C and so on.

use tokentime_findings::Code;
use tokentime_summary::{Comparison, Metric, Ranked, Ranking};

use crate::comparison::{name, shown, verdict_on};
use crate::format::joined;
use crate::page::Page;
use crate::text::finding;

/// As many as fit in 80 columns, each with its heading.
pub(crate) const COLUMNS: [(Metric, &str); 7] = [
    (Metric::Ttft, "TTFT\nmean"),
    (Metric::TtftP99, "TTFT\np99"),
    (Metric::Tpot, "TPOT\nmean"),
    (Metric::TpotP99, "TPOT\np99"),
    (Metric::E2e, "E2E\nmean"),
    (Metric::OutputTokensPerS, "output\ntok/s"),
    (Metric::Attainment, "SLOs\nmet, %"),
];

/// Which run is clearly best in which of the table's metrics.
pub(crate) fn verdict(ranking: &Ranking) -> String {
    let contenders = |metric: Metric| {
        let may_be_best =
            |run: &&Ranked| run.metrics.get(&metric).is_some_and(|own| own.may_be_best);
        ranking.runs.iter().filter(may_be_best).count()
    };
    let wins = |(run, letter): (&Ranked, char)| {
        let has_won = |metric: &Metric| {
            run.metrics.get(metric).is_some_and(|own| own.is_best) && contenders(*metric) == 1
        };
        let names = joined(
            COLUMNS
                .iter()
                .map(|(metric, _)| *metric)
                .filter(has_won)
                .map(|metric| Some(name(metric).into())),
            ", ",
        );
        (!names.is_empty()).then(|| format!("{letter} is best in {names}."))
    };
    let text = joined(ranking.runs.iter().zip('A'..).map(wins), " ");
    if text.is_empty() {
        "No run is clearly better than all the others in any figure.".into()
    } else {
        text
    }
}

impl Page {
    /// `comparisons` are of each later run against the first.
    pub fn several(&mut self, ranking: &Ranking, comparisons: &[&Comparison]) {
        self.field("Verdict", &verdict(ranking));
        let flags = comparisons
            .iter()
            .take(1)
            .map(|one| one.predicted[0])
            .chain(comparisons.iter().map(|one| one.predicted[1]));
        let predicted = Vec::from_iter(
            ranking
                .runs
                .iter()
                .zip(flags)
                .filter(|(_, is_predicted)| *is_predicted)
                .map(|(run, _)| run.name.as_str()),
        );
        self.say_which_are_predicted(
            &predicted,
            comparisons.iter().any(|comparison| comparison.simulated),
        );
        self.ranking(ranking);
        for (comparison, letter) in comparisons.iter().zip('B'..) {
            self.gap();
            self.field(
                &format!("{letter} against A"),
                &verdict_on(&letter.to_string(), comparison),
            );
            if let Some(gain) = &comparison.speculation {
                self.gain(gain);
            }
            let is_of_both = |code| matches!(code, Code::NotComparable | Code::SpeculationLoses);
            for one in comparison.findings.iter().filter(|one| is_of_both(one.code)) {
                finding(one, self);
            }
        }
        self.gap();
        for (run, letter) in
            ranking.runs.iter().zip('A'..).filter(|(run, _)| !run.warnings.is_empty())
        {
            let codes = joined(run.warnings.iter().map(|code| Some(code.to_string())), ", ");
            self.field("Warning", &format!("In {letter}: {codes}. Its own report says more."));
        }
    }

    pub fn ranking(&mut self, ranking: &Ranking) {
        let is_measured =
            |metric: &Metric| ranking.runs.iter().any(|run| run.metrics.contains_key(metric));
        let columns = Vec::from_iter(COLUMNS.into_iter().filter(|(metric, _)| is_measured(metric)));
        let cell = |run: &Ranked, metric: Metric| match run.metrics.get(&metric) {
            Some(own) if own.is_best => format!("*{}", shown(metric, own.value)),
            Some(own) if own.may_be_best => format!("~{}", shown(metric, own.value)),
            Some(own) => shown(metric, own.value),
            None => "-".into(),
        };
        let row = |(run, letter): (&Ranked, char)| {
            let cells = columns.iter().map(|&(metric, _)| cell(run, metric));
            let name =
                if run.name == letter.to_string() { String::new() } else { run.name.clone() };
            [letter.to_string()].into_iter().chain(cells).chain([name]).collect()
        };
        let header =
            ["Run"].into_iter().chain(columns.iter().map(|&(_, heading)| heading)).chain([""]);
        self.table(header, ranking.runs.iter().zip('A'..).map(row));
        self.field("Key", "* is the best, and ~ is not clearly worse than that. Times are in ms.");
    }
}
