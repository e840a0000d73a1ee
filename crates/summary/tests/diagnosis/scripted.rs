//! Runs whose times come from a few lines of arithmetic, and not from the simulator.

use serde_json::{Value, json};
use tokentime_record::*;
use tokentime_summary::analyse;
use tokentime_wire::MetricsReader;

/// A request as the scripted server sees it. Times are in milliseconds.
#[derive(Clone, Copy)]
pub(crate) struct Asked {
    pub(crate) number: usize,
    pub(crate) sent: f64,
    pub(crate) input: f64,
    pub(crate) output: u32,
}

impl Asked {
    /// Its first token comes at the first end of a step from `ready` on, and then one at each.
    pub(crate) fn decoded(&self, ready: f64, step: f64) -> Request {
        let at = |ms: f64| RunTime::new((ms * 1e6) as u64);
        let first = (ready / step).ceil() * step;
        Request {
            index: self.number as u64,
            due: at(self.sent),
            sent: Some(at(self.sent)),
            first_token: Some(at(first)),
            gaps: vec![(step * 1e6) as u64; self.output as usize - 1],
            end: at(first + step * f64::from(self.output - 1)),
            streamed: true,
            asked_input_tokens: Some(self.input as u32),
            asked_output_tokens: Some(self.output),
            input_tokens: Some(self.input as u32),
            output_tokens: Some(self.output),
            prompt_hash: Some(TextHash::of(&self.number.to_string())),
            ..Request::default()
        }
    }
}

pub(crate) fn ms(time: RunTime) -> f64 {
    time.past(RunTime::START).millis()
}

/// Does so many jobs at a time, in the order in which they come.
pub(crate) struct Servers(Vec<f64>);

impl Servers {
    pub(crate) fn new(places: usize) -> Self {
        Self(vec![0.0; places])
    }

    /// When a job that came `at` and `takes` so long is done.
    pub(crate) fn pass(&mut self, at: f64, takes: f64) -> f64 {
        self.0.sort_by(f64::total_cmp);
        self.0[0] = self.0[0].max(at) + takes;
        self.0[0]
    }

    /// The request has a place from when one is free until its last token.
    pub(crate) fn decode(&mut self, asked: Asked, at: f64, step: f64) -> Request {
        let request = asked.decoded(self.pass(at, 0.0) + step, step);
        self.0[0] = ms(request.end);
        request
    }
}

pub(crate) struct Script {
    pub(crate) manifest: Manifest,
    pub(crate) log: Vec<Entry>,
    pub(crate) requests: Vec<Request>,
}

impl Script {
    /// Each user sends a prompt of `input` to three times that, 1 ms after the last reply.
    pub(crate) fn users(
        users: usize,
        input: usize,
        mut serve: impl FnMut(Asked) -> Request,
    ) -> Self {
        let mut free = Servers::new(users);
        let request = |number: usize| {
            let (input, output) = (input + number * 317 % (2 * input), 30 + number * 13 % 31);
            let sent = free.pass(0.0, 1.0);
            let request = serve(Asked { number, sent, input: input as f64, output: output as u32 });
            free.0[0] = ms(request.end);
            request
        };
        let requests = Vec::from_iter((0..(15 * users).max(60)).map(request));
        let mut manifest = Manifest::default();
        (manifest.workload.load, manifest.workload.stream) =
            (Load::Closed { concurrency: users as u32 }, true);
        Self { manifest, log: Vec::new(), requests }
    }

    /// Adds twenty scrapes. `page` gives one from the requests that had ended, and the time.
    pub(crate) fn scrape(&mut self, number: Option<u16>, page: impl Fn(f64, f64) -> String) {
        let end = self.requests.iter().map(|request| ms(request.end)).fold(0.0, f64::max) + 1.0;
        let mut reader = MetricsReader::default();
        for at in (0..20).map(|scrape| end * f64::from(scrape) / 19.0) {
            let ended = self.requests.iter().filter(|request| ms(request.end) <= at).count();
            let text = page(ended as f64, at);
            let mut sample = reader.read(&text, RunTime::new((at * 1e6) as u64)).unwrap();
            // The first comes before the load.
            sample.waiting = sample.waiting.filter(|_| at > 0.0);
            self.log.push(Entry::Server(ServerSample { page: number, ..sample }.into()));
        }
    }

    pub(crate) fn summary(&self) -> Value {
        let at = self.requests.iter().map(|request| request.end).max().unwrap();
        let log = [&self.log[..], &[Entry::End { at, ending: Ending::Done, error: None }]].concat();
        let run = Run::new(self.manifest.clone(), log, self.requests.clone());
        json!(analyse(&run).unwrap().summary)
    }
}

pub(crate) fn gauges(engine: usize, running: u32, waiting: u32, cache: f64) -> String {
    let lines = [
        ("num_requests_running", running.into()),
        ("num_requests_waiting", waiting.into()),
        ("kv_cache_usage_perc", cache),
    ];
    String::from_iter(lines.map(|(name, n)| format!("vllm:{name}{{engine=\"{engine}\"}} {n}\n")))
}

#[track_caller]
pub(crate) fn finding<'a>(summary: &'a Value, code: &str) -> &'a Value {
    let all = summary["findings"].as_array().unwrap();
    all.iter().find(|own| own["code"] == code).unwrap_or_else(|| panic!("no {code} in {all:?}"))
}

#[track_caller]
pub(crate) fn assert_says(summary: &Value, code: &str, words: &str) {
    let message = finding(summary, code)["message"].as_str().unwrap();
    assert!(message.contains(words), "{message}");
}
