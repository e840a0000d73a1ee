//! How many engines served the run, and how they work together.

mod split;

use std::collections::HashSet;

use serde::Serialize;
use tokentime_analysis::thresholds::{MIN_GROUP, MOST};
use tokentime_analysis::{Figures, Row, Scan, ServerView, Source};
use tokentime_record::{Pool, facts};

use crate::cost::{CostedEngine, Engines};
use crate::{Events, Replica};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Single,
    /// Each engine takes its steps in its own time.
    Replicas,
    /// Each rank has its own requests, slots and cache, and all take each step together.
    Lockstep,
    /// Some servers read the prompts, and hand each context over to one that decodes.
    Split,
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Basis {
    Inferred,
    /// By the server's replies or metrics, by its router, or by the user.
    Reported,
}

#[derive(Debug, Serialize)]
pub struct Topology {
    pub kind: Kind,
    pub source: Option<Basis>,
    /// Those that decode.
    pub engines: Option<u32>,
    /// Those of a split deployment that only read prompts, if the server says.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prefill_engines: Option<u32>,
    /// The tokens that the server holds back for one event.
    pub stream_interval: Option<u32>,
    /// The engines whose steps keep their own time, if there are several.
    #[serde(skip)]
    pub replicas: Vec<Replica>,
    /// The mean time from the end of a prefill to the first token, with any wait for the decode pool.
    #[serde(skip)]
    pub(crate) hand_over_ms: Option<(f64, Source)>,
    /// What the replies count as cached tokens came from a prefill server.
    #[serde(skip)]
    pub(crate) hits_are_transfers: bool,
}

impl Topology {
    pub(crate) fn of(scan: &Scan, figures: &Figures, engines: &Engines, events: &Events) -> Self {
        let replicas = replicas(engines, &scan.rows);
        let clocks = engines.unseen.is_none().then_some(replicas.len().max(1) as u32);
        let stated = stated_engines(scan, figures);
        // A router may add its replicas' metrics up, but engines that are listed one by one are all there.
        let lists_all = figures
            .server
            .as_ref()
            .is_some_and(|own| own.caveat.is_none() && own.engines > Some(1));
        let count = if lists_all { stated } else { clocks.max(stated) };
        let is_stated_split = split::is_reported(scan, figures);
        let hits_are_transfers = split::hits_are_transfers(scan, figures, is_stated_split);
        let prompts_are_unseen =
            split::prompts_are_unseen(scan, engines) && !reads_own_prompts(figures);
        let is_inferred_split = || {
            hits_are_transfers
                || events.slow_second_token.is_some()
                || (prompts_are_unseen && split::prompts_took_time(scan, figures, engines))
        };
        let (kind, is_reported) = match count {
            _ if is_stated_split => (Kind::Split, true),
            _ if is_inferred_split() => (Kind::Split, false),
            None => (Kind::Unknown, false),
            // They may have been cached, or a quick prefill server may have read them.
            Some(1) if prompts_are_unseen && stated.is_none() => (Kind::Unknown, false),
            Some(1) => (Kind::Single, stated.is_some()),
            Some(count) => (kind_of_several(count, clocks, scan, figures), stated == Some(count)),
        };
        let source = if is_reported { Basis::Reported } else { Basis::Inferred };
        Self {
            kind,
            source: (kind != Kind::Unknown || is_reported).then_some(source),
            engines: count,
            prefill_engines: split::stated_engines(scan, figures).filter(|_| kind == Kind::Split),
            stream_interval: events.tokens_per_event(),
            replicas,
            hand_over_ms: split::hand_over_ms(scan, figures).filter(|_| kind == Kind::Split),
            hits_are_transfers,
        }
    }

    pub fn is_split(&self) -> bool {
        self.kind == Kind::Split
    }

    /// The engines that take each step together.
    pub fn ranks(&self) -> u32 {
        let engines = self.engines.filter(|_| self.kind == Kind::Lockstep).unwrap_or(1);
        engines.div_ceil(self.replicas.len().max(1) as u32)
    }

    /// The pool that decodes, where there are two.
    pub(crate) fn decode_pool(&self) -> Option<Pool> {
        self.is_split().then_some(Pool::Decode)
    }
}

fn replicas(engines: &Engines, rows: &[Row]) -> Vec<Replica> {
    // Replicas that start together are in step at first, so the first wave may seem to have a clock of its own.
    let later = |own: &CostedEngine| {
        own.engine.members.iter().filter(|one| !rows[one.row].is_in_opening).count()
    };
    let counts = Vec::from_iter(engines.each.iter().map(later));
    let has_later = counts.iter().sum::<usize>() >= MIN_GROUP * counts.len();
    // A few streams that the front end delayed also keep a time of their own.
    let even_share = engines.requests() as f64 / counts.len() as f64;
    let least = MIN_GROUP.max(((1.0 - MOST) * even_share) as usize);
    let is_real = |(own, later): &(&CostedEngine, usize)| {
        own.engine.members.len() >= least && (!has_later || *later >= MIN_GROUP)
    };
    let all = Vec::from_iter(
        engines.each.iter().zip(counts).filter(is_real).map(|(own, _)| Replica::of(own)),
    );
    if all.len() > 1 { all } else { Vec::new() }
}

/// The most engines that the metrics, the replies, the router or the URLs show.
fn stated_engines(scan: &Scan, figures: &Figures) -> Option<u32> {
    let scraped = figures.server.as_ref().and_then(|own| {
        let is_whole = own.caveat.is_none() || own.replicas.is_some() || own.engines > Some(1);
        Some(own.replicas.unwrap_or(1).saturating_mul(own.engines?)).filter(|_| is_whole)
    });
    let workers = scan
        .rows
        .iter()
        .filter_map(|row| Some((row.fact(facts::DECODE_WORKER)?, row.fact(facts::DECODE_RANK))));
    let listed = figures.run.server.workers.iter().filter(|own| own.pool != Some(Pool::Prefill));
    let urls = HashSet::<_>::from_iter(figures.run.targets.iter().map(|target| &target.url)).len();
    let counts =
        [HashSet::<_>::from_iter(workers).len(), listed.count(), if urls > 1 { urls } else { 0 }];
    counts.into_iter().filter(|&count| count > 0).map(|count| count as u32).chain(scraped).max()
}

/// Engines are in lockstep if they have fewer clocks than were busy at once.
fn kind_of_several(count: u32, clocks: Option<u32>, scan: &Scan, figures: &Figures) -> Kind {
    let Some(server) = figures.server.as_ref().filter(|own| own.engines > Some(1)) else {
        let has_ranks = scan
            .rows
            .iter()
            .any(|row| row.fact(facts::DECODE_RANK).is_some_and(|rank| rank != "0"));
        let was_busy = figures.batch.peak_decoding >= Some(count.into());
        return if has_ranks && was_busy && clocks == Some(1) {
            Kind::Lockstep
        } else {
            Kind::Replicas
        };
    };
    let busy = server.fresh_samples.iter().filter(|sample| !sample.each_engine.is_empty());
    let busy = busy.map(|own| own.each_engine.iter().filter(|engine| engine.running > 0.0).count());
    let most_busy = busy.max().map(|most| most as u64).or(figures.batch.peak_decoding);
    match clocks {
        Some(1) if most_busy > Some(1) => Kind::Lockstep,
        Some(clocks @ 2..) if clocks * 2 <= count && most_busy >= Some(count.into()) => {
            Kind::Lockstep
        }
        Some(clocks @ 2..) if clocks <= count => Kind::Replicas,
        _ => Kind::Unknown,
    }
}

/// Whether the metrics show that the engines that decode spent most of the quickest TTFT on prefill.
fn reads_own_prompts(figures: &Figures) -> bool {
    let prefill_ms = figures.server.as_ref().and_then(|own: &ServerView| own.own.prefill_ms);
    prefill_ms.zip(figures.latency_ms.ttft).is_some_and(|(own, ttft)| own >= MOST * ttft.min)
}
