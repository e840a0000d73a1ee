//! A run as a reader builds it from another tool's file, and how that becomes our own `Run`.

use tokentime_record::{
    Counts, Detail, Ending, Entry, Manifest, Origin, Request, Run, RunTime, Software, Statistics,
};

/// No engine makes 20,000 tokens per second for one request.
const MIN_TPOT_MS: f64 = 0.05;
/// Fewer tokens may well come in one event.
const MIN_STREAMED_TOKENS: f64 = 4.0;

pub(crate) struct ImportedRun {
    pub(crate) origin: Origin,
    pub(crate) requests: Vec<Request>,
}

impl ImportedRun {
    /// It is only a summary until `set_all_requests` is called.
    pub(crate) fn new(tool: &'static str) -> Self {
        Self { origin: Origin { tool, ..Origin::default() }, requests: Vec::new() }
    }

    pub(crate) fn at_line(mut self, line: u64) -> Self {
        self.origin.line = line;
        self
    }

    /// For a file that has every request of the run, so that figures are computed from them.
    pub(crate) fn set_all_requests(&mut self, requests: Vec<Request>) {
        self.origin.covers_run = true;
        self.requests = requests;
    }

    /// Tells the user how the file was interpreted.
    pub(crate) fn add_note(&mut self, text: impl Into<String>) {
        self.origin.remarks.push(text.into());
    }

    /// Tells the user what the file does not have, and how to get it.
    pub(crate) fn note_missing(&mut self, text: impl Into<String>) {
        self.origin.lacks.push(text.into());
    }

    /// For a summary with no TPOT of our kind: the time after first tokens, over the tokens in it.
    pub(crate) fn infer_mean_tpot(&mut self) {
        let stated = &self.origin.stated;
        let mean = || {
            let decode_ms = stated.e2e_ms?.mean? - stated.ttft_ms?.mean?;
            let later_tokens = self.tokens_per_reply()? - 1.0;
            (later_tokens > 0.0 && decode_ms >= 0.0).then(|| decode_ms / later_tokens)
        };
        let tpot = mean().map(|mean| Statistics { mean: Some(mean), ..Statistics::default() });
        self.origin.stated.tpot_ms = tpot;
        if tpot.is_some() {
            self.add_note("Mean TPOT is inferred from the means of TTFT, latency and output length, so longer replies weigh more in it.");
        }
    }

    pub(crate) fn into_run(mut self, file: &str, skipped: &[String]) -> Run {
        self.origin.file = file.into();
        self.origin.skipped.extend_from_slice(skipped);
        if !self.origin.covers_run && self.origin.stated.ok.is_none() {
            self.origin.counts = Counts::None;
        }
        self.origin.came_whole |= self.summary_shows_no_streaming();
        self.merge_replies_that_came_at_once();
        self.rebase_times_and_indexes();
        let mut manifest = Manifest::default();
        manifest.workload.load = self.origin.load.unwrap_or_default();
        manifest.workload.stream =
            self.requests.iter().any(|request| request.first_token.is_some());
        manifest.server.model = self.origin.model.clone();
        manifest.server.engine = self.origin.engine.clone();
        manifest.server.software = software_of(self.origin.tool);
        let at = self.requests.iter().map(|request| request.end).max().unwrap_or_default();
        let end = Entry::End { at, ending: Ending::Done, error: None };
        let mut run = Run::new(manifest, vec![end], self.requests);
        run.origin = Some(self.origin);
        run
    }

    /// Whether the file's usual reply was long enough to stream, and took no time after its first token.
    pub(crate) fn replies_came_at_once(&self, tpot_ms: f64) -> bool {
        self.origin.stated.ttft_ms.is_some()
            && self.tokens_per_reply() >= Some(MIN_STREAMED_TOKENS)
            && tpot_ms < MIN_TPOT_MS
    }

    fn tokens_per_reply(&self) -> Option<f64> {
        let stated = &self.origin.stated;
        Some(stated.output_tokens? as f64 / stated.ok.filter(|&ok| ok > 0)? as f64)
    }

    fn summary_shows_no_streaming(&self) -> bool {
        let stated = &self.origin.stated;
        let by_medians = || {
            let decode = stated.e2e_ms?.p50? - stated.ttft_ms?.p50?;
            Some(decode.abs() / (self.tokens_per_reply()? - 1.0))
        };
        let tpot = stated.tpot_ms.and_then(|tpot| tpot.p50.or(tpot.mean));
        tpot.or_else(by_medians).is_some_and(|tpot| self.replies_came_at_once(tpot))
    }

    /// If only the first and last token were timed, an impossibly low TPOT shows that the reply was
    /// not streamed. Such a reply becomes a single event, which has no TPOT.
    fn merge_replies_that_came_at_once(&mut self) {
        let mut merged = 0;
        for request in self.requests.iter_mut().filter(|request| request.detail == Detail::Ends) {
            let tokens = f64::from(request.output_tokens.unwrap_or(0));
            if let Some(first) = request.first_token
                && let Some(decode) = request.end.since(first)
                && tokens >= MIN_STREAMED_TOKENS
                && decode.millis() < MIN_TPOT_MS * (tokens - 1.0)
            {
                request.first_token = Some(request.end);
                request.first_answer = request.first_answer.and(Some(request.end));
                merged += 1;
            }
        }
        if merged > 0 {
            self.add_note(format!(
                "Replies that came all at once ({merged}) have their end as TTFT, and no TPOT."
            ));
        }
    }

    /// Files count from the epoch or from the machine's boot, and number their requests as they like.
    fn rebase_times_and_indexes(&mut self) {
        let zero = self.requests.iter().map(|request| request.due).min().unwrap_or_default();
        // Measured and warm-up requests are numbered separately.
        let mut counts = [0, 0];
        for request in &mut self.requests {
            request.move_times(|at| RunTime::START + at.past(zero));
            let count = &mut counts[usize::from(request.warmup)];
            request.index = *count;
            *count += 1;
        }
    }
}

/// A tool's name starts with that of its maker. Two tools measure only one engine each.
fn software_of(tool: &str) -> Option<Software> {
    match tool.split(' ').next()? {
        "trtllm-bench" => Some(Software::TensorRtLlm),
        "llama-bench" => Some(Software::LlamaCpp),
        maker => Some(maker.into()),
    }
}
