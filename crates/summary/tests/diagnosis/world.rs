//! Plays a load against the simulated engine and writes down what a client would have seen.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};
use tokentime_record::*;
use tokentime_sim::{BLOCK_TOKENS, Config, Engine, Job, Step, Timing, Token};
use tokentime_summary::{Analysis, analyse};
use tokentime_wire::MetricsReader;
use tokentime_workload::{Schedule, arrival_times, stretched, typical_arrivals};

pub(crate) const MS: fn(u64) -> Nanos = Nanos::from_millis;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Reports {
    Nothing,
    Metrics,
    EachRequest,
}

#[derive(Clone, Debug)]
pub(crate) struct World {
    pub(crate) engine: Config,
    pub(crate) reports: Reports,
    /// With `Reports::Metrics`, the time between scrapes. There is always one at each end.
    pub(crate) scrape_interval: Option<Nanos>,
    pub(crate) load: Load,
    /// Each request's input and output.
    pub(crate) lengths: Vec<(u32, u32)>,
    /// Prompts repeat after this many.
    pub(crate) distinct_prompts: u64,
    /// The server reads no more of a prompt than this.
    pub(crate) context: u32,
    /// The second half of the run is slower by this factor.
    pub(crate) slowdown: f64,
    /// The most that the network adds to each step's tokens.
    pub(crate) jitter: Nanos,
    pub(crate) seed: u64,
    pub(crate) has_exact_rate: bool,
    pub(crate) arrival_cycle: Option<u64>,
}

pub(crate) struct Played {
    pub(crate) manifest: Manifest,
    pub(crate) log: Vec<Entry>,
    pub(crate) requests: Vec<Request>,
    pub(crate) true_queue_ms: f64,
    pub(crate) preemptions: u64,
    /// Fixed timing has none. They leave out `World::slowdown`.
    pub(crate) true_steps: Option<TrueSteps>,
}

/// The engine's own account of its steps, over all replicas.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TrueSteps {
    pub(crate) count: usize,
    /// Those that gave no request a token: they held only an early chunk of a prompt.
    pub(crate) tokenless: usize,
    /// Of the engine's busy time: what steps took beyond their decoding alone.
    pub(crate) prefill_share: f64,
    /// Of the same.
    pub(crate) paused_share: f64,
    /// Of mean TPOT: the prefill that came between a request's first and last tokens.
    pub(crate) prefill_share_of_tpot: f64,
}

impl TrueSteps {
    fn new(steps: &[Step], last_tokens: &[&Token], replicas: usize) -> Option<Self> {
        let total =
            |part: fn(&Step) -> Nanos| steps.iter().map(|step| part(step).secs()).sum::<f64>();
        let busy = total(|step| step.duration);
        let is_tokenless = |step: &&Step| step.decoding + step.first_tokens == 0;
        (busy > 0.0).then(|| Self {
            count: steps.len(),
            tokenless: steps.iter().filter(is_tokenless).count(),
            prefill_share: total(|step| step.prefill) / busy,
            paused_share: total(|step| step.pause) / busy,
            prefill_share_of_tpot: prefill_share_of_tpot(steps, last_tokens, replicas),
        })
    }
}

fn prefill_share_of_tpot(steps: &[Step], last_tokens: &[&Token], replicas: usize) -> f64 {
    // For each replica, its total time in prefill by the end of each step that had some.
    let mut totals = vec![vec![(RunTime::START, 0.0)]; replicas];
    for step in steps.iter().filter(|step| step.prefill_tokens > 0) {
        let totals = &mut totals[step.replica as usize];
        totals.push((step.end, totals[totals.len() - 1].1 + step.prefill.secs()));
    }
    let (mut prefill, mut tpot) = (0.0, 0.0);
    for last in last_tokens.iter().filter(|last| last.number > 1) {
        let totals = &totals[last.id as usize % replicas];
        let total_by = |at| totals[totals.partition_point(|&(end, _)| end <= at) - 1].1;
        let gaps = f64::from(last.number - 1);
        prefill += (total_by(last.at) - total_by(last.first)) / gaps;
        tpot += last.at.past(last.first).secs() / gaps;
    }
    if tpot > 0.0 { prefill / tpot } else { 0.0 }
}

/// What happened at the server, on its own clock.
#[derive(Default)]
struct History {
    requests: Vec<Request>,
    tokens: Vec<Token>,
    steps: Vec<Step>,
    /// The text of `/metrics` at each scrape.
    pages: Vec<(RunTime, String)>,
}

impl Played {
    pub(crate) fn run(&self) -> Run {
        Run::new(self.manifest.clone(), self.log.clone(), self.requests.clone())
    }

    pub(crate) fn analysis(&self) -> Analysis {
        analyse(&self.run()).unwrap()
    }

    pub(crate) fn summary(&self) -> Value {
        json!(self.analysis().summary)
    }
}

/// The codes of a summary's warnings and worse.
pub(crate) fn warnings(summary: &Value) -> Vec<&str> {
    let findings = summary["findings"].as_array().unwrap().iter();
    findings
        .filter(|finding| finding["severity"] != "info")
        .map(|finding| finding["code"].as_str().unwrap())
        .collect()
}

impl World {
    /// Requests like the reference stream: a first token after 100 ms, and ten more 10 ms apart.
    pub(crate) fn fixed_timing(max_seqs: usize, load: Load, requests: usize) -> Self {
        Self {
            engine: Config {
                max_seqs,
                timing: Timing::Fixed { first: MS(100), gap: MS(10) },
                ..Config::default()
            },
            reports: Reports::Nothing,
            scrape_interval: None,
            load,
            lengths: vec![(32, 11); requests],
            distinct_prompts: u64::MAX,
            context: u32::MAX,
            slowdown: 1.0,
            jitter: Nanos::ZERO,
            seed: 0,
            has_exact_rate: false,
            arrival_cycle: None,
        }
    }

    pub(crate) fn play(&self) -> Played {
        let mut engine = Engine::new(&self.engine);
        let History { mut requests, tokens, steps, mut pages } = self.drive(&mut engine);
        let middle = requests[requests.len() / 2].due;
        let end = tokens.last().unwrap().at;
        if self.reports == Reports::Metrics {
            pages.push((end, engine.prometheus()));
        }
        let mut reader = MetricsReader::default();
        let scrapes =
            pages.iter().filter_map(|(at, page)| reader.read(page, self.slowed(*at, middle)));
        let log = scrapes
            .map(|sample| Entry::Server(sample.into()))
            .chain([Entry::End { at: self.slowed(end, middle), ending: Ending::Done, error: None }])
            .collect();
        let lasts: Vec<_> = tokens.iter().filter(|token| token.finish.is_some()).collect();
        let true_queue_ms =
            lasts.iter().map(|token| token.scheduled.past(token.queued).millis()).sum::<f64>()
                / lasts.len() as f64;
        let true_steps = TrueSteps::new(&steps, &lasts, self.engine.replica_speeds.len());
        self.observe(&mut requests, &tokens, middle);
        let workload =
            Workload { load: self.load, stream: true, ignore_eos: true, ..Workload::default() };
        let manifest = Manifest { workload, ..Manifest::default() };
        Played {
            manifest,
            log,
            requests,
            true_queue_ms,
            preemptions: engine.preemptions(),
            true_steps,
        }
    }

    /// When the client sees what happened `at`, if the slowdown began at `middle`.
    fn slowed(&self, at: RunTime, middle: RunTime) -> RunTime {
        at + Nanos::new((at.past(middle).get() as f64 * (self.slowdown - 1.0)) as u64)
    }

    fn arrivals(&self, rate: f64, arrival: Arrival) -> Schedule {
        match (self.arrival_cycle, self.has_exact_rate) {
            (Some(cycle), _) => typical_arrivals(rate, arrival, self.seed, cycle),
            (None, true) => stretched(rate, arrival, self.seed, self.lengths.len() as u64),
            (None, false) => Box::new(arrival_times(rate, arrival, self.seed)),
        }
    }

    fn drive(&self, engine: &mut Engine) -> History {
        let arrivals: Vec<RunTime> = match self.load {
            Load::Open { rate, arrival, .. } => self
                .arrivals(rate, arrival)
                .take(self.lengths.len())
                .map(|at| RunTime::START + at)
                .collect(),
            _ => Vec::new(),
        };
        let slots = self.load.slots().map_or(self.lengths.len(), |slots| slots as usize);
        let mut freed = vec![RunTime::START; slots];
        let mut history = History::default();
        let mut next_scrape = (self.reports == Reports::Metrics).then_some(RunTime::START);
        loop {
            let index = history.requests.len();
            let ready = freed
                .get(index)
                .filter(|_| index < self.lengths.len())
                .map(|&free_at| arrivals.get(index).map_or(free_at, |&due| due.max(free_at)));
            let Some(now) = engine.next_change().into_iter().chain(ready).min() else {
                return history;
            };
            let seen = history.tokens.len();
            if let Some(at) = next_scrape.filter(|&at| at <= now) {
                history.pages.push((at, engine.prometheus()));
                next_scrape = self.scrape_interval.map(|interval| at + interval);
            } else if engine.advance(now, &mut history.tokens) {
                history.steps.extend(engine.ended_step());
                // A client takes a moment to send the next request.
                let lasts = history.tokens[seen..].iter().filter(|token| token.finish.is_some());
                freed.extend(lasts.map(|token| token.at + self.jitter));
            } else {
                let due = arrivals.get(index).copied().unwrap_or(now);
                history.requests.push(self.submit(engine, index, due, now));
            }
        }
    }

    fn submit(&self, engine: &mut Engine, index: usize, due: RunTime, sent: RunTime) -> Request {
        let ((asked, output_tokens), id) = (self.lengths[index], index as u64);
        let (input_tokens, prompt) = (asked.min(self.context), id % self.distinct_prompts);
        let blocks =
            (0..u64::from(input_tokens / BLOCK_TOKENS)).map(|block| prompt << 20 | block).collect();
        engine.submit(Job {
            id,
            arrived: sent,
            input_tokens,
            output_tokens,
            blocks,
            shared_tokens: 0,
            context: None,
            prefix: None,
        });
        Request {
            index: id,
            due,
            slot_freed: Some(sent).filter(|&sent| sent > due),
            sent: Some(sent),
            streamed: true,
            asked_input_tokens: Some(asked),
            asked_output_tokens: Some(output_tokens),
            input_tokens: Some(input_tokens),
            input_source: Some(CountSource::Server),
            output_source: Some(CountSource::Server),
            prompt_hash: Some(TextHash::of(&prompt.to_string())),
            ..Request::default()
        }
    }

    fn observe(&self, requests: &mut [Request], tokens: &[Token], middle: RunTime) {
        let stretch = |at| self.slowed(at, middle);
        let mut rng = ChaCha8Rng::seed_from_u64(self.seed);
        for step in tokens.chunk_by(|a, b| a.at == b.at) {
            let delay = rng.random_range(0..=self.jitter.get());
            for (token, written_before) in step.iter().zip(0..) {
                let request = &mut requests[token.id as usize];
                let at = request.end.max(
                    stretch(token.at)
                        + Nanos::new(delay + written_before * (self.jitter.get() / 100)),
                );
                request.gaps.extend(request.first_token.map(|_| at.past(request.end).get()));
                request.first_token.get_or_insert(at);
                (request.end, request.output_tokens) = (at, Some(token.number));
                // The server gives a running count of tokens with each event, as vLLM does.
                if self.engine.stream_interval > 1 {
                    request.event_tokens.get_or_insert_default().push(token.count);
                }
                if self.reports == Reports::EachRequest {
                    let (queue, prefill) =
                        (token.scheduled.since(token.queued), token.first.since(token.scheduled));
                    let drafts = Some(token.drafts).filter(|drafts| drafts.steps > 0);
                    request.server = ServerFigures {
                        draft_steps: drafts.map(|drafts| drafts.steps),
                        drafted_tokens: drafts.map(|drafts| drafts.drafted),
                        accepted_tokens: drafts.map(|drafts| drafts.accepted),
                        queue,
                        prefill,
                        cached_tokens: Some(token.cached_tokens),
                        ..ServerFigures::default()
                    };
                }
            }
        }
        for request in requests {
            (request.due, request.sent, request.slot_freed) =
                (stretch(request.due), request.sent.map(stretch), request.slot_freed.map(stretch));
        }
    }
}
