//! Whether sessions lost their contexts from the prefix cache, and why.

use tokentime_record::{Knob, Load};

use super::evidence::MissCause;
use super::limit::setting;
use super::{Code, Evidence, Finding, Suggestion, duration, percent, round_rate};
use crate::distribution::{median, ratio};
use crate::scan::Scan;
use crate::{Row, Sessions, Source, Summary, Turn};

/// Misses matter when they add this share to the prefill that had to be done,
const MIN_EXTRA_PREFILL: f64 = 0.3;
/// and are more than whole blocks explain: this many tokens for each returning turn.
const MIN_LOST_PER_TURN: f64 = 128.0;
/// A pattern needs this many misses, and as many hits to set against them.
const MIN_TURNS: usize = 4;
/// Running requests take room in the cache too, so eviction starts before this share of it is idle.
const FULL_SHARE: f64 = 0.8;
/// Misses follow something if it is larger for a miss than for a hit in this share of all pairs.
const MIN_SEPARATION: f64 = 0.85;
/// Below this share of the possible hits, nothing was cached.
const NO_CACHE_SHARE: f64 = 0.1;
/// A common start of this length stays cached under any load, since every session uses it.
const LONG_COMMON_TOKENS: f64 = 512.0;
/// A count of cached tokens is that of an earlier turn if it is within a block or two of it.
const MATCH_TOKENS: f64 = 64.0;
const MIN_MATCHING_SHARE: f64 = 0.6;

pub(super) fn cache_misses(summary: &Summary, scan: &Scan) -> Option<Finding> {
    let sessions = summary.sessions.as_ref()?;
    let (possible, (rate, source)) = (sessions.possible_cache_hit_rate?, sessions.cache.hit_rate?);
    let lost = sessions.cache.lost_tokens;
    let returns = sessions.turns.iter().filter(|turn| turn.is_return).count();
    let needed: f64 = sessions.turns.iter().map(|turn| turn.input - turn.resent).sum();
    let misses =
        sessions.turns.iter().filter(|turn| turn.is_return && turn.is_miss() == Some(true));
    // Times are noisy, so a few slow prompts are not yet misses.
    let is_sure = source != Source::Inferred || misses.count() >= MIN_TURNS;
    if !is_sure
        || returns < MIN_TURNS
        || lost < (MIN_EXTRA_PREFILL * needed).max(MIN_LOST_PER_TURN * returns as f64)
    {
        return None;
    }
    let case = Case { summary, sessions, rows: &scan.rows };
    let cause = case.cause(rate / possible);
    let how = if source == Source::Inferred { " (inferred from prefill times)" } else { "" };
    let cost = sessions.cache.lost_ms.map(|ms| {
        format!(", which took about {}, or {} a turn", duration(ms), duration(ms / returns as f64))
    });
    let message = format!(
        "The prefix cache could have had {} of the prompts' tokens, and had {}{how}. The server read {} tokens again{}. {}",
        percent(possible),
        percent(rate),
        tokens(lost),
        cost.unwrap_or_default(),
        case.account(cause)
    );
    let evidence = Evidence::CacheMisses {
        cause,
        possible_hit_rate: possible,
        hit_rate: rate,
        source,
        recomputed_tokens: lost.round() as u64,
        cost_ms: sessions.cache.lost_ms,
        working_set_tokens: sessions.working_set_tokens,
        kv_cache_tokens: summary.run.server.engine.kv_cache_tokens,
    };
    let alone =
        (cause == MissCause::Unknown && !case.is_alone()).then_some(Suggestion::Concurrency(1));
    Some(Finding::warning(Code::CacheMisses, message, evidence).with_suggestion(alone))
}

/// Two significant digits.
fn tokens(count: f64) -> String {
    let rounded = round_rate(count).round() as u64;
    match rounded {
        ..1000 => rounded.to_string(),
        1000..1_000_000 => format!("{},{:03}", rounded / 1000, rounded % 1000),
        _ => format!("{} million", rounded as f64 / 1e6),
    }
}

struct Case<'a> {
    summary: &'a Summary,
    sessions: &'a Sessions,
    rows: &'a [Row],
}

impl Case<'_> {
    /// `hit_share` is the share of the possible hits that happened.
    fn cause(&self, hit_share: f64) -> MissCause {
        let is_full = self.is_cache_full();
        let has_common = self.sessions.cache.common_tokens >= LONG_COMMON_TOKENS;
        let has_replicas = self.replicas() > 1
            || self.summary.server.as_ref().is_some_and(|own| own.has_several_servers());
        let follow_pauses = self.follow_pauses();
        let follow_working_set = self.follow(|turn| turn.working_set);
        if hit_share < NO_CACHE_SHARE && (has_common || is_full == Some(false) || self.is_alone()) {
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

    fn is_alone(&self) -> bool {
        self.summary.run.workload.load == Load::Closed { concurrency: 1 }
    }

    /// Behind one URL. Several URLs keep each session to themselves.
    fn replicas(&self) -> u32 {
        let scraped = self
            .summary
            .server
            .as_ref()
            .and_then(|own| Some(own.replicas.unwrap_or(1) * own.engines?));
        let by_steps = self.summary.steps.as_ref().map(|steps| steps.replicas.len() as u32);
        scraped.or(by_steps.filter(|_| self.summary.run.targets.is_empty())).unwrap_or(1).max(1)
    }

    /// The size of all the caches together, if the server gives it.
    fn capacity(&self) -> Option<f64> {
        let run = &self.summary.run;
        let mut urls = Vec::from_iter(run.targets.iter().map(|target| &target.url));
        urls.dedup();
        Some(
            run.server.engine.kv_cache_tokens? as f64
                * f64::from(self.replicas())
                * urls.len().max(1) as f64,
        )
    }

    fn is_cache_full(&self) -> Option<bool> {
        Some(self.sessions.working_set_tokens? as f64 >= FULL_SHARE * self.capacity()?)
    }

    fn returns(&self, is_miss: bool) -> impl Iterator<Item = &Turn> {
        self.sessions
            .turns
            .iter()
            .filter(move |turn| turn.previous.is_some() && turn.is_miss() == Some(is_miss))
    }

    /// Whether misses have more of something than hits. `None` with too few of either.
    fn follow(&self, value: impl Fn(&Turn) -> Option<f64>) -> Option<bool> {
        let mut hits = Vec::from_iter(self.returns(false).filter_map(&value));
        hits.sort_by(f64::total_cmp);
        let below = Vec::from_iter(
            self.returns(true).filter_map(&value).map(|own| hits.partition_point(|&hit| hit < own)),
        );
        let share = ratio(below.iter().sum::<usize>() as f64, (below.len() * hits.len()) as f64)?;
        (below.len().min(hits.len()) >= MIN_TURNS).then_some(share >= MIN_SEPARATION)
    }

    fn pause_ms(&self, turn: &Turn) -> Option<f64> {
        let previous = &self.rows[self.sessions.turns[turn.previous?].row];
        Some(self.rows[turn.row].sent?.past(previous.done).millis())
    }

    fn follow_pauses(&self) -> bool {
        self.follow(|turn| self.pause_ms(turn)) == Some(true)
    }

    /// Whether misses found exactly what an older turn had left, as another replica has it.
    /// Eviction cuts a context anywhere.
    fn found_older_turns(&self) -> bool {
        let turns = &self.sessions.turns;
        let beyond_common = self.sessions.cache.common_tokens + MATCH_TOKENS;
        let matches = Vec::from_iter(self.returns(true).filter_map(|turn| {
            let cached = f64::from(self.rows[turn.row].cached_tokens?);
            let mut earlier =
                std::iter::successors(turn.previous, |&at| turns[at].previous).map(|at| &turns[at]);
            let is_near = |tokens: f64| (cached - tokens).abs() <= MATCH_TOKENS;
            (cached > beyond_common)
                .then(|| earlier.any(|own| is_near(own.possible) || is_near(own.resent)))
        }));
        let count = matches.iter().filter(|&&does| does).count();
        count >= MIN_TURNS && count as f64 >= MIN_MATCHING_SHARE * matches.len() as f64
    }

    /// The cause and its remedy, in whole sentences.
    fn account(&self, cause: MissCause) -> String {
        match (cause, &self.summary.run.workload.session_header) {
            (MissCause::NoCache, _) => "It seems to keep no prefix cache: turn that on. If it is on, look for a chat template that changes how each prompt starts.".into(),
            (MissCause::Eviction, _) => self.eviction(),
            (MissCause::Routing, None) => "Turns went to another replica than the one that had their context. Route each session to one replica; ‹session_header› gives the router a header to be sticky on.".into(),
            (MissCause::Routing, Some(name)) => format!("Turns went to another replica than the one that had their context. Make the router sticky on the header {name}, which named each session."),
            (MissCause::Unknown, _) if self.is_alone() => "One session ran at a time, so look for a router in front of several replicas, for other clients, or for a chat template that rewrites earlier turns.".into(),
            (MissCause::Unknown, _) => "This run cannot tell whether contexts were evicted or turns went to another replica. With one session at a time, eviction ends and routing does not.".into(),
        }
    }

    fn eviction(&self) -> String {
        let remedy = format!(
            "Give the cache more memory{}, offload it, or run fewer sessions.",
            setting(self.summary, Knob::PrefixCache)
        );
        let needed = tokens(self.sessions.working_set_tokens.unwrap_or(0) as f64);
        let pause = |is_miss| {
            median(self.returns(is_miss).filter_map(|turn| self.pause_ms(turn))).map(duration)
        };
        match (
            self.capacity().filter(|_| self.is_cache_full() == Some(true)),
            pause(true),
            pause(false),
        ) {
            (Some(size), ..) => format!(
                "Contexts were evicted: the sessions' working set is about {needed} tokens, and the KV cache holds {}. {remedy}",
                tokens(size)
            ),
            (_, Some(miss), Some(hit)) if self.follow_pauses() => format!(
                "Contexts were evicted: misses came after pauses of about {miss}, and hits after {hit}. The working set is about {needed} tokens. Keep entries for longer. {remedy}"
            ),
            _ => format!(
                "Contexts were evicted: a turn missed when other sessions had used more of the cache since its last one. The working set is about {needed} tokens. {remedy}"
            ),
        }
    }
}
