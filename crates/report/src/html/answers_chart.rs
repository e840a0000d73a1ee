//! The share of bad answers against the load.

use tokentime_analysis::{Answers, AtLoad, Tally};

use super::chart::{Chart, Kind, Limit};

pub(super) const TITLE: &str = "Answers against load";
pub(super) const AXIS: &str = "Bad replies, %";
pub(super) const CAPTION: &str =
    "Wrong answers are a share of the questions, and the others of all replies.";

/// Whether a chart would show more than a line of zeros that nobody asked for.
pub(super) fn is_worth_drawing(answers: &Answers) -> bool {
    answers.degenerate > 0 || answers.checked.is_some()
}

pub(super) fn of_run(answers: &Answers) -> Chart {
    let mut chart = Chart::new("answers", TITLE, ["Requests in flight", AXIS]).caption(CAPTION);
    let tallies = |group: &AtLoad| {
        let crossed = answers.leaked.map(|_| Tally { bad: group.leaked, of: group.degenerate.of });
        [group.degenerate, group.wrong, crossed.unwrap_or_default()]
    };
    for (kind, name) in ["Degenerate", "Wrong", "Crossed"].into_iter().enumerate() {
        let (points, labels): (Vec<_>, _) = answers
            .by_load
            .iter()
            .filter_map(|group| {
                let ([least, most], tally) = (group.in_flight, tallies(group)[kind]);
                let label =
                    format!("{} of {} with {least} to {most} in flight", tally.bad, tally.of);
                Some(([(least + most) as f64 / 2.0, 100.0 * tally.share()?], label))
            })
            .unzip();
        chart = chart.with(name, Kind::Path, &points).labelled(labels, Vec::new());
    }
    let floor = answers.idle.and_then(Tally::share).filter(|&share| share > 0.0);
    chart.limits.extend(floor.map(|share| Limit {
        is_x: false,
        at: 100.0 * share,
        label: "Wrong when idle".into(),
    }));
    chart
}
