//! What a `tune` found, in words.

use tokentime_summary::{Sweep, Tried, Tuning};

use crate::format::{joined, percent};
use crate::number;

/// Each line with its label.
pub(crate) fn answer(sweep: &Sweep, tuning: &Tuning) -> Vec<(&'static str, String)> {
    let axis = sweep.axis.unwrap_or("load");
    let each = tuning.candidates.iter().enumerate().map(|(position, own)| match position {
        0 => ("Your own", format!("{}.", measured(own, axis))),
        _ => ("Tried", format!("{}: {}.", own.flags, measured(own, axis))),
    });
    let was_tried = |own: &Tried| own.is_broken || own.passed.or(own.failed).is_some();
    let each = each.zip(&tuning.candidates).filter(|(_, own)| was_tried(own)).map(|(line, _)| line);
    [("Verdict", verdict(sweep, tuning))].into_iter().chain(each).collect()
}

fn verdict(sweep: &Sweep, tuning: &Tuning) -> String {
    let Some(flags) = &sweep.best_flags else {
        return match tuning.candidates.len() {
            1 => "Keep your settings. The model found no number of slots and no token budget that would serve clearly more.",
            _ => "No gain is clear: no other settings were shown to pass a load that yours fail.",
        }
        .into();
    };
    let gain = match (tuning.gain, tuning.least_gain) {
        (Some(gain), Some(0.0)) => format!(
            "With that, it passed a load that your own settings failed: {} above their highest.",
            percent(gain)
        ),
        (Some(gain), Some(least)) => format!(
            "With that, the highest load that passed is {} higher than with your own settings, and {} above the lowest that those failed.",
            percent(gain),
            percent(least)
        ),
        _ => "With that, a load met the SLOs. With your own settings, none was shown to.".into(),
    };
    format!("Add {flags} to the command. {gain}")
}

fn measured(own: &Tried, axis: &str) -> String {
    let parts = [
        own.is_broken.then(|| "the server did not start, or went down".into()),
        own.passed.map(|load| format!("passed at {axis} {load}")),
        own.failed.map(|load| format!("failed at {axis} {load}")),
    ];
    let predicted = own.predicted_limit.map(|load| format!("(predicted limit: {})", number(load)));
    joined([Some(joined(parts, ", ")), predicted], " ")
}
