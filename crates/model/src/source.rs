//! What a fit needs from one measured run.

use std::collections::HashMap;

use tokentime_analysis::Row;
use tokentime_findings::{Code, Severity};
use tokentime_infer::{Basis, Kind, Limit, Speculation, Turn, common_tokens};
use tokentime_record::{Engine, Load, Nanos, RunTime, Server, Status};
use tokentime_sim::Context;
use tokentime_summary::{Analysis, Summary};
use tokentime_workload::typical_arrivals;

use crate::{Seen, mean, median};

/// A longer run is cut, since a fit replays it hundreds of times.
const MAX_TOKENS: u64 = 150_000;
/// A TPOT of fewer tokens is mostly chance.
const MIN_TOKENS_FOR_TPOT: u32 = 8;
/// A summary that does not count its requests is replayed with this many.
const USUAL_REQUESTS: u64 = 100;
const MAX_SUMMARY_REQUESTS: u64 = 2000;
/// Requests that are sent closer together than this came as one burst.
const BURST_GAP: Nanos = Nanos::from_millis(10);

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Figures {
    pub(crate) ttft: Option<f64>,
    pub(crate) tpot: Option<f64>,
    pub(crate) longest_gap: Option<f64>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Asked {
    pub(crate) input_tokens: u32,
    pub(crate) output_tokens: u32,
    pub(crate) shared_tokens: u32,
    /// With this, the shared tokens are found only if the simulated cache still has them.
    pub(crate) context: Option<Context>,
    /// It is sent no sooner than this.
    pub(crate) at: RunTime,
    pub(crate) measured: Figures,
}

impl Asked {
    pub(crate) fn new(input_tokens: u32, output_tokens: u32) -> Self {
        Self { input_tokens, output_tokens, ..Self::default() }
    }
}

/// A step that only decoded.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PlainStep {
    pub(crate) decoding: u32,
    pub(crate) context_tokens: f64,
    pub(crate) ms: f64,
}

/// A run's speculation.
pub(crate) struct SeenDrafts {
    pub(crate) steps: f64,
    pub(crate) mean_accepted: f64,
    /// The length of a draft, or at least that.
    pub(crate) tokens: u32,
    pub(crate) by_position: Option<Vec<f64>>,
    pub(crate) is_of_real_text: bool,
}

impl SeenDrafts {
    fn of(own: &Speculation, summary: &Summary, rows: &[&Row]) -> Self {
        let mean_accepted = own.acceptance_length.unwrap_or(own.tokens_per_step) - 1.0;
        let by_counts = own
            .drafted_tokens
            .zip(own.draft_steps)
            .map(|(all, steps)| all.div_ceil(steps.max(1)) as u32);
        let by_events = median(
            rows.iter().filter_map(|row| row.step_counts.largest_event.get()).map(f64::from),
        );
        let by_events = by_events.map(|tokens| tokens as u32 - 1);
        Self {
            steps: own.steps as f64,
            mean_accepted,
            tokens: by_counts.or(by_events).unwrap_or(0).max(mean_accepted.ceil() as u32),
            by_position: own.acceptance_by_position.clone(),
            is_of_real_text: summary.run.workload.prompts.dataset.is_some(),
        }
    }
}

pub struct Source {
    pub(crate) server: Server,
    pub(crate) requests: Vec<Asked>,
    /// The most in flight, if a request waited for an earlier one to end.
    pub(crate) slots: Option<u32>,
    /// Its requests can be told apart in time. Otherwise only its means can be matched.
    pub(crate) is_aligned: bool,
    pub(crate) plain_steps: Vec<PlainStep>,
    pub(crate) median_gap_ms: Option<f64>,
    pub(crate) limit: Option<Limit>,
    pub(crate) found_slots: Option<u64>,
    pub(crate) chunk_tokens: Option<u64>,
    /// Those that decode, and of them those that take each step together.
    pub(crate) engines: u64,
    pub(crate) ranks: u64,
    /// The clocks that its steps are on.
    clocks: u64,
    pub(crate) kind: Kind,
    pub(crate) is_kind_reported: bool,
    pub(crate) prefill_engines: Option<u64>,
    pub(crate) stream_interval: Option<u32>,
    pub(crate) drafts: Option<SeenDrafts>,
    pub(crate) peak_in_flight: u64,
    pub(crate) peak_decoding: u64,
    /// Whether the server said that it found a shared prefix in its cache.
    pub(crate) had_cache_hits: Option<bool>,
    pub(crate) template_tokens: Option<f64>,
    seen: Seen,
}

impl Source {
    /// The error says why the run cannot be used.
    pub fn of(analysis: &Analysis) -> Result<Self, &'static str> {
        let summary = &analysis.summary;
        if summary.prediction.is_some() {
            return Err("it is itself a prediction");
        }
        if summary
            .findings
            .iter()
            .any(|found| found.severity == Severity::Invalid || found.code == Code::OtherTraffic)
        {
            return Err("its report says that it is invalid, or that the server had other clients");
        }
        if summary.run.shard.is_some() {
            return Err("it is one shard; merge the shards first");
        }
        if summary.run.workload.cancel.is_some() || summary.run.workload.prompts.has_media() {
            return Err("it has images or cancelled requests, which the model lacks");
        }
        let origin = summary.imported.as_ref().map(|file| &file.origin);
        let load = origin
            .map_or(Some(summary.run.workload.load), |origin| origin.load)
            .unwrap_or(Load::Unknown);
        let rows = Vec::from_iter(
            analysis
                .rows_if_complete()
                .iter()
                .filter(|row| row.status != Status::Failed && row.sent.is_some()),
        );
        let has_starts = rows.first().is_some_and(|row| row.has_start);
        let cached = cached_in_sessions(analysis);
        let mut requests =
            if rows.is_empty() { from_summary(summary) } else { from_rows(&rows, &cached) }
                .ok_or("it does not give the lengths of its prompts and replies")?;
        // A user's next request follows the reply before it, so that is replayed as a rule and not as a time.
        let is_closed = matches!(load, Load::Closed { .. })
            && summary.run.workload.conversations.is_none()
            && summary.run.workload.ramp.is_none();
        let slots = load.slots().filter(|_| is_closed || !has_starts);
        if is_closed || !has_starts {
            set_arrivals(&mut requests, load)?;
        }
        cut(&mut requests, slots);
        if requests.iter().all(|asked| asked.measured.ttft.is_none())
            || summary.latency_stats.ttft.is_none()
        {
            return Err("it has no times of first tokens");
        }
        let steps = summary.deployment.steps.as_ref();
        let is_speculating = summary.deployment.speculation.is_some();
        let engine: Engine =
            origin.map_or(summary.run.server.engine.clone(), |origin| origin.engine.clone());
        let model =
            summary.run.server.model.clone().or(origin.and_then(|origin| origin.model.clone()));
        // A system prompt, and the messages of later turns, are not counted in what was asked either.
        let has_system = summary.run.workload.prompts.system_hash.is_some();
        let openings = rows.iter().filter(|row| !has_system && row.turn <= Some(1));
        let templates = openings.filter_map(|row| template_tokens(row)).map(f64::from);
        let hit_rate =
            summary.deployment.sessions.as_ref().and_then(|sessions| sessions.cache_hit_rate);
        let counted = summary.server.as_ref().and_then(|server| server.prefix_hit_rate);
        let counted_hits = counted.is_some_and(|rate| rate > 0.0).then_some(true);
        let topology = &summary.deployment.topology;
        let engines = topology.engines.unwrap_or(1).into();
        let stream_interval = topology
            .stream_interval
            .filter(|_| requests.iter().any(|asked| asked.measured.tpot.is_some()));
        Ok(Self {
            server: Server { engine, model, ..summary.run.server.clone() },
            slots,
            is_aligned: has_starts,
            plain_steps: plain_steps(analysis),
            median_gap_ms: summary
                .latency_stats
                .itl
                .and_then(|itl| itl.p50)
                .filter(|_| !is_speculating && stream_interval <= Some(1) && !has_starts),
            limit: summary.deployment.limit,
            found_slots: summary.batch.slots.map(|all| all.div_ceil(engines)),
            chunk_tokens: steps.and_then(|steps| steps.prefill_chunk_tokens),
            engines,
            ranks: topology.ranks().into(),
            clocks: topology.replicas.len().max(1) as u64,
            kind: topology.kind,
            is_kind_reported: topology.source == Some(Basis::Reported),
            prefill_engines: topology.prefill_engines.map(u64::from),
            stream_interval,
            drafts: summary
                .deployment
                .speculation
                .as_ref()
                .map(|own| SeenDrafts::of(own, summary, &rows)),
            peak_decoding: summary.batch.peak_decoding.unwrap_or(0),
            peak_in_flight: summary.concurrency.peak.unwrap_or(0),
            had_cache_hits: had_cache_hits(&rows)
                .or(hit_rate.map(|rate| rate > 0.0))
                .or(counted_hits),
            template_tokens: median(templates),
            seen: Seen::of(analysis, &requests),
            requests,
        })
    }

    /// What one engine had. A run that seemed to have more than `replicas` has its batches split among them.
    pub(crate) fn seen_on(&self, replicas: u64, ranks: u64) -> Seen {
        let batch_size = if self.clocks > replicas {
            self.peak_decoding / replicas
        } else {
            self.seen.batch_size
        };
        Seen {
            batch_size: batch_size.div_ceil(ranks),
            held_tokens: self.seen.held_tokens / ranks,
            ..self.seen
        }
    }

    /// Those of the busiest rank, if they share a step's requests evenly. None if clocks were split up.
    pub(crate) fn steps_on(&self, replicas: u64, ranks: u64) -> Vec<PlainStep> {
        let of_rank = |step: &PlainStep| {
            let decoding = step.decoding.div_ceil(ranks as u32);
            let context_tokens =
                step.context_tokens * f64::from(decoding) / f64::from(step.decoding);
            PlainStep { decoding, context_tokens, ..*step }
        };
        self.plain_steps.iter().filter(|_| self.clocks <= replicas).map(of_rank).collect()
    }
}

fn template_tokens(row: &Row) -> Option<u32> {
    row.input_tokens?.checked_sub(row.asked_input_tokens?)
}

/// Any hit shows a cache. A miss shows that there is none only if a prefix was shared.
fn had_cache_hits(rows: &[&Row]) -> Option<bool> {
    let verdict = |row: &&Row| {
        Some(row.cached_tokens? > 0).filter(|&is_hit| is_hit || row.shared_tokens > Some(0))
    };
    rows.iter().filter_map(verdict).max()
}

/// Hits on the chat template come with every request, predicted ones too, so the costs take them in.
fn skipped_tokens(row: &Row) -> u32 {
    match row.cached_tokens {
        Some(cached) if cached > template_tokens(row).unwrap_or(0) => cached,
        Some(_) => 0,
        None => row.shared_tokens.unwrap_or(0),
    }
}

type Cached = HashMap<u64, (u32, Option<Context>)>;

/// What each turn of a session found in the cache, by its request's index. Where the replies do not
/// count that and the size of the cache is known, the simulated cache decides.
fn cached_in_sessions(analysis: &Analysis) -> Cached {
    let summary = &analysis.summary;
    let turns = summary.deployment.sessions.as_ref().map_or(&[][..], |sessions| &sessions.turns);
    let is_simulated = summary.run.server.engine.kv_cache_tokens.is_some()
        && summary.deployment.topology.engines == Some(1);
    let common_tokens = common_tokens(turns) as u32;
    let cached = |turn: &Turn| {
        let row = &analysis.rows[turn.row];
        let context = Context { id: turn.context as u64, common_tokens, route: None };
        let found = match row.cached_tokens {
            Some(tokens) => (tokens, None),
            // A session that began in the warm-up has a context that the replay never made.
            None if is_simulated && turn.previous.is_some() == turn.is_return => {
                (turn.possible as u32, Some(context))
            }
            None => (turn.cached_tokens().unwrap_or(turn.possible) as u32, None),
        };
        (row.index, found)
    };
    turns.iter().map(cached).collect()
}

fn from_rows(rows: &[&Row], cached: &Cached) -> Option<Vec<Asked>> {
    let start = rows.iter().filter_map(|row| row.sent).min()?;
    let asked = |row: &&Row| {
        let output_tokens = row.output_tokens.unwrap_or(0).max(1);
        let (shared_tokens, context) =
            cached.get(&row.index).copied().unwrap_or((skipped_tokens(row), None));
        let has_tpot = output_tokens >= MIN_TOKENS_FOR_TPOT;
        Some(Asked {
            input_tokens: row.input_tokens.or(row.asked_input_tokens)?.max(1),
            output_tokens,
            shared_tokens,
            context,
            at: RunTime::START + row.sent?.past(start),
            measured: Figures {
                ttft: row.ttft().map(Nanos::millis),
                tpot: row.tpot_ms().filter(|_| has_tpot),
                longest_gap: row
                    .longest_gap()
                    .map(Nanos::millis)
                    .filter(|_| has_tpot && row.status == Status::Ok),
            },
        })
    };
    let mut all: Vec<Asked> = rows.iter().map(asked).collect::<Option<_>>()?;
    all.sort_by_key(|asked| asked.at);
    all.chunk_by_mut(|a, b| b.at.past(a.at) < BURST_GAP).for_each(order_as_served);
    Some(all)
}

/// A front end shuffles requests that come together. Their first tokens show the engine's order.
fn order_as_served(burst: &mut [Asked]) {
    let times = Vec::from_iter(burst.iter().map(|asked| asked.at));
    let first_token_ms = |asked: &Asked| {
        asked.at.past(times[0]).millis() + asked.measured.ttft.unwrap_or(f64::INFINITY)
    };
    burst.sort_by(|a, b| first_token_ms(a).total_cmp(&first_token_ms(b)));
    for (asked, at) in burst.iter_mut().zip(&times) {
        asked.at = *at;
    }
}

/// Equal requests, each with the summary's means.
fn from_summary(summary: &Summary) -> Option<Vec<Asked>> {
    let stats = &summary.latency_stats;
    let asked = Asked {
        input_tokens: (summary.tokens.input_per_request?.round() as u32).max(1),
        output_tokens: (summary.tokens.output_per_request?.round() as u32).max(1),
        shared_tokens: 0,
        context: None,
        at: RunTime::START,
        measured: Figures {
            ttft: stats.ttft.and_then(|all| all.mean),
            tpot: stats.tpot.and_then(|all| all.mean),
            longest_gap: None,
        },
    };
    let count = summary.requests.successes().unwrap_or(USUAL_REQUESTS).min(MAX_SUMMARY_REQUESTS);
    Some(vec![asked; count as usize])
}

/// For a run whose own times of sending are unknown, or are not to be used.
fn set_arrivals(requests: &mut [Asked], load: Load) -> Result<(), &'static str> {
    let times: Box<dyn Iterator<Item = Nanos>> = match load {
        Load::Open { rate, arrival, .. } if rate.is_finite() && rate > 0.0 => {
            typical_arrivals(rate, arrival, 0, requests.len() as u64)
        }
        Load::Closed { .. } | Load::Waves { .. } => Box::new(std::iter::repeat(Nanos::ZERO)),
        _ => return Err("it gives neither its load nor the times at which requests were sent"),
    };
    for (asked, time) in requests.iter_mut().zip(times) {
        asked.at = RunTime::START + time;
    }
    Ok(())
}

/// The last requests that are kept would meet an emptying server, so their figures are dropped.
fn cut(requests: &mut Vec<Asked>, slots: Option<u32>) {
    let mut tokens = 0;
    let fits = |asked: &&Asked| {
        tokens += u64::from(asked.output_tokens);
        tokens <= MAX_TOKENS
    };
    let kept = requests.iter().take_while(fits).count().max(3 * slots.unwrap_or(1) as usize);
    if kept >= requests.len() {
        return;
    }
    let usual =
        |of: fn(&Asked) -> Option<f64>| mean(requests[..kept].iter().filter_map(of)).unwrap_or(0.0);
    let lifetime_ms = usual(|one| one.measured.ttft)
        + usual(|one| Some(one.measured.tpot? * f64::from(one.output_tokens)));
    let last_whole =
        requests[kept].at.earlier_by(Nanos::from_millis_f64(lifetime_ms).unwrap_or_default());
    let first_late = match slots {
        Some(slots) => kept - slots as usize,
        None => requests.partition_point(|asked| asked.at <= last_whole),
    };
    // If it takes that long to see one request end, the run is replayed whole.
    if first_late >= kept / 4 {
        requests.truncate(kept);
        requests[first_late.min(kept)..]
            .iter_mut()
            .for_each(|asked| asked.measured = Figures::default());
    }
}

fn plain_steps(analysis: &Analysis) -> Vec<PlainStep> {
    let can_tell = analysis
        .summary
        .deployment
        .steps
        .as_ref()
        .is_some_and(|steps| steps.prefill_share.is_some());
    let plain = analysis.steps.iter().filter(|step| can_tell && step.is_plain());
    plain
        .map(|step| PlainStep {
            decoding: step.decoding,
            context_tokens: step.context_tokens as f64,
            ms: step.ms_per_step(),
        })
        .collect()
}

impl Seen {
    fn of(analysis: &Analysis, requests: &[Asked]) -> Self {
        let summary = &analysis.summary;
        let length = |asked: &Asked| u64::from(asked.input_tokens) + u64::from(asked.output_tokens);
        let by_steps = analysis.steps.iter().map(|step| u64::from(step.decoding)).max();
        let in_flight = summary.concurrency.mean.map(|mean| mean.ceil() as u64);
        let batch_size = by_steps.or(summary.batch.peak_decoding).or(in_flight).unwrap_or(1);
        let usual_length = mean(requests.iter().map(|asked| length(asked) as f64)).unwrap_or(0.0);
        Self {
            batch_size,
            prompt_tokens: requests.iter().map(|asked| asked.input_tokens.into()).max(),
            context_tokens: requests.iter().map(length).max().unwrap_or(0),
            held_tokens: analysis
                .steps
                .iter()
                .map(|step| step.context_tokens)
                .max()
                .unwrap_or(batch_size * usual_length as u64),
            ..Self::default()
        }
    }

    pub(crate) fn and(self, other: Self) -> Self {
        Self {
            batch_size: self.batch_size.max(other.batch_size),
            prompt_tokens: self.prompt_tokens.max(other.prompt_tokens),
            context_tokens: self.context_tokens.max(other.context_tokens),
            held_tokens: self.held_tokens.max(other.held_tokens),
            ..self
        }
    }
}

#[test]
fn a_burst_is_replayed_in_the_order_of_its_first_tokens() {
    let asked = |(at_ms, ttft): (u64, f64)| Asked {
        input_tokens: 1,
        output_tokens: 1,
        shared_tokens: 0,
        context: None,
        at: RunTime::from_millis(at_ms),
        measured: Figures { ttft: Some(ttft), ..Figures::default() },
    };
    let mut burst = [(0, 90.0), (1, 30.0), (2, 60.0)].map(asked);
    order_as_served(&mut burst);
    let want =
        [(0, 30.0), (1, 60.0), (2, 90.0)].map(|(at, ms)| (RunTime::from_millis(at), Some(ms)));
    assert_eq!(burst.map(|one| (one.at, one.measured.ttft)), want);
}
