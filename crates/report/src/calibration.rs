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
        page.gap();
        let row = |cells: [String; 6], note: &str| {
            format!("{}  {note}", cells.map(|cell| format!("{cell:>11}")).concat())
        };
        page.line(&row(
            ["streams", "tokens/s", "TTFT error", "gap error", "our bound", "busy"]
                .map(String::from),
            "",
        ));
        for step in &self.steps {
            let [ttft, itl, bound] =
                [step.ttft_error_ms, step.itl_error_ms, step.error_bound_ms].map(number);
            let cells = [
                whole(step.streams.into()),
                whole(step.tokens_per_s),
                ttft,
                itl,
                bound,
                format!("{:.0}%", step.worker_load * 100.0),
            ];
            page.line(&row(cells, if step.client_limited { "too much" } else { "" }));
        }
        page.gap();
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
