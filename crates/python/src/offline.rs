//! One of our workloads, handed out a request at a time to an engine that Python drives.

use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use pyo3::prelude::*;
use serde_json::json;
use tokentime_engine::{Paced, Pacer};
use tokentime_record::{Api, Stage};
use tokentime_recorder::Submission;
use tokentime_runner::settings::Settings as _;
use tokentime_runner::{Offline, OwnEngine, RunSpec};

use crate::recorder::{Recorder, Request};
use crate::settings::Settings;
use crate::spelling::spell;
use crate::{detached, error};

#[pyclass(frozen, module = "tokentime._native")]
pub(crate) struct Workload(Mutex<State>);

struct State {
    offline: Offline,
    pacer: Option<Pacer>,
    /// The request that was last handed out, and its text.
    due: Option<(tokentime_record::Request, String)>,
}

#[derive(IntoPyObject)]
enum Next {
    /// The prompt, as JSON.
    Send(String),
    /// Seconds.
    Wait(f64),
}

impl Workload {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[pymethods]
impl Workload {
    #[new]
    fn new(
        py: Python,
        settings: &Settings,
        model: Option<String>,
        software: Option<String>,
        tokenizer: Option<String>,
        has_chat_template: bool,
    ) -> PyResult<Self> {
        let engine = OwnEngine { model, software, tokenizer, has_chat_template };
        let offline =
            detached(py, || Offline::new(&RunSpec::read(&settings.given.values)?, engine, spell))?;
        Ok(Self(State { offline, pacer: None, due: None }.into()))
    }

    /// Stores the manifest and starts the clock.
    fn start(&self, py: Python, clock: Py<PyAny>) -> PyResult<(Recorder, PathBuf)> {
        let Offline { folder, manifest, save_text, .. } = &self.state().offline;
        let create =
            || tokentime_recorder::Recorder::of_manifest(folder, manifest.clone(), *save_text);
        Ok((Recorder::with_clock(py, clock, create)?, folder.clone()))
    }

    /// Ends the phase under way and readies the next. False if there is none.
    fn next_phase(&self, py: Python, recorder: &Recorder) -> bool {
        py.detach(|| {
            let mut state = self.state();
            if let Some(pacer) = state.pacer.take() {
                for entry in pacer.finish() {
                    recorder.inner.log(entry);
                }
            }
            state.pacer = state.offline.next_phase(|| recorder.inner.take_graded());
            state.pacer.is_some()
        })
    }

    /// `None` when the phase is over.
    fn next(&self, py: Python, recorder: &Recorder) -> PyResult<Option<Next>> {
        let now = recorder.clock.run_time(py)?;
        let State { offline, pacer, due } = &mut *self.state();
        let paced = pacer.as_mut().map_or(Ok(Paced::Over), |pacer| pacer.next(now));
        let (prompt, plan) = match paced.map_err(error)? {
            Paced::Send(both) => *both,
            Paced::Wait(until) => {
                return Ok(Some(Next::Wait(until.map_or(f64::INFINITY, |at| at.past(now).secs()))));
            }
            Paced::Over => return Ok(None),
        };
        let workload = &offline.manifest.workload;
        let one_message = || json!([{"role": "user", "content": prompt.text}]);
        let stage = prompt.question.as_ref().map(|question| question.stage);
        let mut sampling = offline.body.clone();
        if stage.is_some() {
            sampling.entry("temperature").or_insert(0.into());
        }
        let ignore_eos = workload.ignore_eos && stage.is_none_or(Stage::is_under_load);
        let fields = json!({
            "text": prompt.text, "token_ids": prompt.token_ids,
            "messages": (workload.api == Api::Chat).then(|| prompt.messages.unwrap_or_else(one_message)),
            "max_tokens": prompt.output_tokens, "ignore_eos": ignore_eos, "sampling": sampling,
        });
        *due = Some((plan, prompt.text));
        Ok(Some(Next::Send(fields.to_string())))
    }

    /// Submits the request that `next` handed out.
    fn submit(
        &self,
        py: Python,
        recorder: &Recorder,
        input_tokens: Option<u32>,
    ) -> PyResult<Request> {
        let (plan, text) = self.state().due.take().ok_or_else(|| error("no request is due"))?;
        recorder.submit(
            py,
            Some(plan),
            Submission::default().prompt(&*text).input_tokens(input_tokens),
            None,
        )
    }

    /// One request has ended.
    fn release(&self, py: Python, recorder: &Recorder) -> PyResult<()> {
        let now = recorder.clock.run_time(py)?;
        if let Some(pacer) = &mut self.state().pacer {
            pacer.release(now);
        }
        Ok(())
    }
}
