//! Whether contexts were lost from the prefix cache, and why.

use serde::Serialize;
use tokentime_analysis::thresholds::{LARGE, MIN_GROUP, MOST, NOTABLE};
use tokentime_analysis::{Figures, Row, Source, median, share};
use tokentime_record::Load;

use super::turns::{Turn, common_tokens};
use super::{BLOCK_TOKENS, PrefixCache};
use crate::Topology;
use crate::separation::separation;

/// A count of cached tokens is that of an earlier turn if it is within a block or two of it.
const MATCH_TOKENS: f64 = 64.0;

/// Why sessions did not find their contexts in the prefix cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum MissCause {
    Eviction,
    Routing,
    NoCache,
    /// Something near the start of each prompt differs from turn to turn.
    PromptChanges,
    Unknown,
}

#[derive(Clone, Copy, Debug)]
pub struct Misses {
    pub cause: MissCause,
    pub possible_hit_rate: f64,
    pub hit_rate: f64,
    pub source: Source,
    /// The turns that came back.
    pub returns: usize,
    pub lost_tokens: f64,
    pub lost_ms: Option<f64>,
    pub working_set_tokens: Option<u64>,
    /// The size of all the caches together, if the working set filled them.
    pub full_cache_tokens: Option<f64>,
    /// The tokens that every turn found, if all found the same few.
    pub constant_hit: Option<u32>,
    /// The usual pause before a miss and before a hit, if misses came after the longer ones.
    pub pauses_ms: Option<(f64, f64)>,
}

impl Misses {
    pub(crate) fn of(
        cache: &PrefixCache,
        rows: &[Row],
        figures: &Figures,
        topology: &Topology,
    ) -> Option<Self> {
        let (possible_hit_rate, (hit_rate, source)) = (cache.possible_hit_rate?, cache.hit_rate?);
        let returning = || cache.turns.iter().filter(|turn| turn.is_return);
        let returns = returning().count();
        // Times are noisy, so a few slow prompts are not yet misses.
        let is_sure = source != Source::Inferred
            || returning().filter(|turn| turn.is_miss() == Some(true)).count() >= MIN_GROUP;
        let needed: f64 = cache.turns.iter().map(|turn| turn.input - turn.resent).sum();
        // Whole blocks explain the loss of half a block in the mean turn.
        let least = (LARGE * needed).max(cache.block_tokens / 2.0 * returns as f64);
        if !is_sure || returns < MIN_GROUP || cache.lost_tokens < least {
            return None;
        }
        let case = Case { turns: &cache.turns, rows, figures };
        let engines = topology.engines.unwrap_or(1);
        let size = figures.run.server.engine.kv_cache_tokens;
        let size = size.map(|each| each as f64 * f64::from(engines));
        // Running requests take room too, so eviction starts before idle contexts fill the cache.
        let is_full = cache.working_set_tokens.zip(size).map(|(set, all)| set as f64 >= MOST * all);
        let pause = |is_miss| median(case.returns(is_miss).filter_map(|turn| case.pause_ms(turn)));
        Some(Self {
            cause: case.cause(hit_rate / possible_hit_rate, is_full, engines),
            possible_hit_rate,
            hit_rate,
            source,
            returns,
            lost_tokens: cache.lost_tokens,
            lost_ms: cache.lost_ms,
            working_set_tokens: cache.working_set_tokens,
            full_cache_tokens: size.filter(|_| is_full == Some(true)),
            constant_hit: case.constant_hit(),
            pauses_ms: pause(true).zip(pause(false)).filter(|_| case.follow_pauses()),
        })
    }
}

struct Case<'a> {
    turns: &'a [Turn],
    rows: &'a [Row],
    figures: &'a Figures,
}

impl Case<'_> {
    /// `hit_share` is the share of the possible hits that happened.
    fn cause(&self, hit_share: f64, is_full: Option<bool>, engines: u32) -> MissCause {
        // A long common start stays cached under any load, since every session uses it.
        let has_common = common_tokens(self.turns) >= 2.0 * BLOCK_TOKENS;
        let workload = &self.figures.run.workload;
        let is_alone =
            workload.load == Load::Closed { concurrency: 1 } && workload.conversations.is_some();
        // Several URLs keep each session to themselves.
        let has_replicas = (engines > 1 && self.figures.run.targets.is_empty())
            || self.figures.server.as_ref().is_some_and(|own| own.has_several_servers());
        let follow_pauses = self.follow_pauses();
        let follow_working_set = self.follow(|turn| turn.working_set);
        if self.constant_hit().is_some() && (is_full != Some(true) || has_common) {
            MissCause::PromptChanges
        } else if hit_share < NOTABLE && (has_common || is_full == Some(false) || is_alone) {
            MissCause::NoCache
        } else if is_full == Some(true) {
            MissCause::Eviction
        } else if self.found_older_turns()
            || (has_replicas && is_full == Some(false) && !follow_pauses)
        {
            MissCause::Routing
        } else if follow_working_set == Some(true) || follow_pauses {
            MissCause::Eviction
        } else if has_replicas && follow_working_set == Some(false) {
            MissCause::Routing
        } else {
            MissCause::Unknown
        }
    }

    /// A cache that loses contexts keeps the start that they have in common, and seldom loses every one.
    fn constant_hit(&self) -> Option<u32> {
        let returning = self.turns.iter().filter(|turn| turn.is_return);
        let mut hits = returning.filter_map(|turn| self.rows[turn.row].cached_tokens);
        let first = hits.next().filter(|&first| first > 0 && hits.all(|other| other == first))?;
        let common = common_tokens(self.turns);
        (common < BLOCK_TOKENS || f64::from(first) < common - BLOCK_TOKENS).then_some(first)
    }

    fn returns(&self, is_miss: bool) -> impl Iterator<Item = &Turn> {
        let later = self.turns.iter().filter(|turn| turn.previous.is_some());
        later.filter(move |turn| turn.is_miss() == Some(is_miss))
    }

    /// Whether misses have more of something than hits. `None` with too few of either.
    fn follow(&self, value: impl Fn(&Turn) -> Option<f64>) -> Option<bool> {
        let [misses, hits] =
            [true, false].map(|own| self.returns(own).filter_map(&value).collect());
        separation(misses, hits)
    }

    fn pause_ms(&self, turn: &Turn) -> Option<f64> {
        let previous = &self.rows[self.turns[turn.previous?].row];
        Some(self.rows[turn.row].sent?.past(previous.done).millis())
    }

    fn follow_pauses(&self) -> bool {
        self.follow(|turn| self.pause_ms(turn)) == Some(true)
    }

    /// Whether misses found exactly what an older turn had left, as another replica has it.
    /// Eviction cuts a context anywhere.
    fn found_older_turns(&self) -> bool {
        let turns = self.turns;
        let beyond_common = common_tokens(turns) + MATCH_TOKENS;
        let matches = Vec::from_iter(self.returns(true).filter_map(|turn| {
            let cached = f64::from(self.rows[turn.row].cached_tokens?);
            let mut earlier =
                std::iter::successors(turn.previous, |&at| turns[at].previous).map(|at| &turns[at]);
            let is_near = |tokens: f64| (cached - tokens).abs() <= MATCH_TOKENS;
            (cached > beyond_common)
                .then(|| earlier.any(|own| is_near(own.possible) || is_near(own.resent)))
        }));
        matches.len() >= MIN_GROUP && share(matches) > Some(0.5)
    }
}
