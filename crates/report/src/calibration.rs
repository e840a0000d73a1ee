//! The result of `tokentime calibrate`.

use serde::Serialize;

use crate::number;
use crate::page::Page;
use crate::words::{counted, whole};

#[derive(Debug, Serialize)]
pub struct Calibration {
    pub schema: u32,
    pub cores: u32,
    pub steps: Vec<CalibrationStep>,
    /// The heaviest step that was measured well.
    pub best: Option<CalibrationStep>,
    pub limit: CalibrationLimit,
}

#[derive(Clone, Debug, Serialize)]
pub struct CalibrationStep {
    pub streams: u32,
    pub tokens_per_s: f64,
    /// The 99th percentiles of the true errors, against the simulator's log.
    pub ttft_error_ms: f64,
    pub itl_error_ms: f64,
    /// What the run said of itself.
    pub error_bound_ms: f64,
    pub worker_load: f64,
    pub client_limited: bool,
}

/// What ended the series.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum CalibrationLimit {
    Client,
    Simulator,
    /// Open files, local ports or memory.
    Machine,
    MaxStreams,
    Interrupted,
}

impl Calibration {
    pub fn text(&self) -> String {
        let mut page = Page::default();
        page.hanging("", &self.verdict());
        let row = |step: &CalibrationStep| {
            let errors = [step.ttft_error_ms, step.itl_error_ms, step.error_bound_ms].map(number);
            let (busy, note) = (
                format!("{:.0}%", step.worker_load * 100.0),
                if step.client_limited { "too much" } else { "" },
            );
            [
                &[step.streams.into(), step.tokens_per_s].map(whole)[..],
                &errors,
                &[busy, note.into()],
            ]
            .concat()
        };
        let header = ["streams", "tokens/s", "TTFT error", "gap error", "our bound", "busy", ""];
        page.table(header, self.steps.iter().map(row));
        page.hanging(
            "",
            "Errors are in ms, at the 99th percentile, against the simulator's own log.",
        );
        page.text()
    }

    fn verdict(&self) -> String {
        let Some(best) = &self.best else {
            return "No load was measured well. Try again when this machine is quieter.".into();
        };
        let beyond = match self.limit {
            CalibrationLimit::Client => "The next step was too much for it.",
            CalibrationLimit::Simulator => "It may manage more: the simulator could go no faster.",
            CalibrationLimit::Machine => {
                "More streams would not fit in this machine's files, ports or memory."
            }
            CalibrationLimit::MaxStreams | CalibrationLimit::Interrupted => "More was not tried.",
        };
        format!(
            "One worker measured {} and {} tokens/s, with errors up to {} ms. {beyond} A run can have a worker on each core, and this machine has {}.",
            counted(best.streams.into(), "stream"),
            whole(best.tokens_per_s),
            number(best.ttft_error_ms.max(best.itl_error_ms)),
            self.cores,
        )
    }
}
