//! Sorts requests among engines as they are read, and keeps each engine's step ends.
//! Its memory grows with the steps, and not with the tokens.

use std::collections::HashMap;

use serde::Serialize;
use tokentime_analysis::thresholds::{MIN_GROUP, MOST};
use tokentime_analysis::{Figures, Row, Scan, ServerView};
use tokentime_record::{Request, RunTime, facts};

use super::clock::{Clock, ENOUGH_IN_PHASE, MAX_COMPARED, Overlap, SHARP_OFFSET};
use super::engine::{Engine, Placement};
use super::stream::Stream;
use crate::Events;

const MAX_ENGINES: usize = 256;
/// Streams that share no steps are slow to sort, so that is given up once so many have shown it.
const REPLIES_TO_JUDGE: u64 = 4096;
/// About a day of steps. Each takes some 80 bytes while the run is analysed.
const MAX_STEP_ENDS: usize = 4_000_000;
/// The streams must be nearer to their clocks than this share of what chance would give.
const MAX_SHARE_OF_CHANCE: f64 = 0.84;
/// From this mean distance to the nearest step end, in steps, the front end blurs the token times.
const BLURRED_OFFSET: f64 = 0.05;
/// A century. Later times are not those of a run, and would overflow.
const MAX_TIME_NS: u64 = 100 * 365 * 24 * 3600 * 1_000_000_000;

/// Why a run's steps cannot be seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Unseen {
    /// The replies were not streamed, came all at once, or have no common clock.
    NoTokenTimes,
    /// Events hold varying numbers of tokens, and the server does not speculate.
    TokensBunched,
    /// The streams' tokens do not come together.
    NoSharedSteps,
    /// One shard sees only some of the engine's requests.
    OneShard,
    TooMany,
}

#[derive(Default)]
pub struct Tracker {
    clocks: Vec<Clock>,
    /// Each request by its index, with its clock and the end of its longest gap.
    placed: Vec<(u64, u8, RunTime)>,
    /// The clock of each worker and rank that the replies named.
    named: HashMap<(String, Option<String>), usize>,
    stream: Stream,
    gave_up: Option<Unseen>,
    replies: u64,
    unusable: u64,
    uneven: u64,
    /// The sum of the streams' offsets from their clocks, and how many streams have one.
    offsets: f64,
    with_offset: u64,
}

impl Tracker {
    pub fn add(&mut self, request: &Request, row: &Row) {
        let placed = self.place(request, row);
        self.placed.extend(placed);
    }

    fn place(&mut self, request: &Request, row: &Row) -> Option<(u64, u8, RunTime)> {
        if self.gave_up.is_some() || (row.first_token.is_none() && !row.is_ok()) {
            return None;
        }
        self.replies += 1;
        let is_usable = row.has_start
            && row.has_events
            && !row.hides_reasoning
            && !row.gap_stats.is_one_burst
            // A reply that is shorter than a stream interval also comes in two events.
            && (!row.gap_stats.has_withheld_tokens || row.events <= 2)
            && !row.is_out_of_order();
        let times = row.first_token.zip(row.last_token);
        let Some((first, last)) = times.filter(|(_, last)| is_usable && last.get() < MAX_TIME_NS)
        else {
            self.unusable += 1;
            return None;
        };
        self.stream.read(request, first.get(), last.past(first).get());
        self.uneven += u64::from(self.stream.is_uneven);
        let longest_gap_end = RunTime::new(self.stream.longest_gap_end() as u64);
        if self.replies.is_multiple_of(REPLIES_TO_JUDGE) && self.lacks_shared_steps() {
            return self.give_up(Unseen::NoSharedSteps);
        }
        let (engine, overlap) = match row.fact(facts::DECODE_WORKER) {
            Some(worker) => self.named_clock(worker, row.fact(facts::DECODE_RANK))?,
            None => self.choose_clock()?,
        };
        if overlap.events >= MIN_GROUP && !self.stream.has_interval {
            self.offsets += overlap.offset;
            self.with_offset += 1;
        }
        self.clocks[engine].add(&mut self.stream, &overlap);
        if self.clocks.iter().map(|clock| clock.ends.len()).sum::<usize>() > MAX_STEP_ENDS {
            return self.give_up(Unseen::TooMany);
        }
        Some((row.index, engine as u8, longest_gap_end))
    }

    fn named_clock(&mut self, worker: &str, rank: Option<&str>) -> Option<(usize, Overlap)> {
        let name = (worker.to_owned(), rank.map(String::from));
        if let Some(&position) = self.named.get(&name) {
            return Some((position, self.clocks[position].overlap(&self.stream, ENOUGH_IN_PHASE)));
        }
        self.named.insert(name, self.clocks.len());
        self.new_clock()
    }

    fn new_clock(&mut self) -> Option<(usize, Overlap)> {
        if self.clocks.len() == MAX_ENGINES {
            return self.give_up(Unseen::NoSharedSteps);
        }
        self.clocks.push(Clock::default());
        Some((self.clocks.len() - 1, Overlap::default()))
    }

    /// The clock that is in phase with the stream, or keeps step with it, or was idle; or a new one.
    fn choose_clock(&mut self) -> Option<(usize, Overlap)> {
        let stream = &self.stream;
        let are_many = self.clocks.len() >= MIN_GROUP;
        let enough = if self.clocks.len() > 1 { MAX_COMPARED } else { ENOUGH_IN_PHASE };
        // Among many replicas, following each wrong one to the end would take most of a report's time.
        let sharp =
            self.clocks.iter().enumerate().filter_map(|(position, clock)| {
                Some((position, clock.sharp_overlap(stream, enough)?))
            });
        if let Some(best) = sharp.min_by(|(_, a), (_, b)| a.offset.total_cmp(&b.offset)) {
            return Some(best);
        }
        let rank = |(position, clock): (usize, &Clock)| {
            let overlap = clock.overlap(stream, enough);
            let rank = if overlap.is_in_phase() {
                (0, overlap.offset)
            } else if overlap.events == 0 {
                (2, (clock.typical - stream.typical).abs() as f64)
            } else if clock.may_be_smeared(stream, &overlap, are_many) {
                (1, overlap.offset)
            } else {
                return None;
            };
            Some((rank, position, overlap))
        };
        let ranked = self.clocks.iter().enumerate().filter_map(rank);
        match ranked.min_by(|(a, ..), (b, ..)| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1))) {
            Some((_, position, overlap)) => Some((position, overlap)),
            None => self.new_clock(),
        }
    }

    /// Each engine's steps with its requests, or why they cannot be seen.
    pub(crate) fn finish(
        mut self,
        scan: &Scan,
        figures: &Figures,
        events: &Events,
    ) -> Result<Vec<Engine>, Unseen> {
        if figures.run.shard.is_some() {
            return Err(Unseen::OneShard);
        }
        let engine_of = self.join_clocks(figures.server.as_ref());
        let is_bunched = !events.speculates && scan.delivery.burst_size().is_some();
        let obstacle = self.obstacle(events.speculates);
        if let Some(why) = obstacle.or(is_bunched.then_some(Unseen::TokensBunched)) {
            return Err(why);
        }
        self.placed.sort_unstable();
        let mut placed = self.placed.into_iter().peekable();
        let mut members = vec![Vec::new(); self.clocks.len()];
        for (position, row) in scan.rows.iter().enumerate() {
            let still_waited = row.is_counted() && !row.is_ok() && row.first_token.is_none();
            if let Some((_, clock, end)) = placed.next_if(|&(index, ..)| index == row.index) {
                let placement = Placement { row: position, longest_gap_end: Some(end) };
                members[engine_of[usize::from(clock)]].push(placement);
            } else if still_waited && members.len() == 1 {
                // The engine may have been working on its prompt at the end.
                members[0].push(Placement { row: position, longest_gap_end: None });
            }
        }
        let engine = |((clock, members), number): ((Clock, Vec<Placement>), u8)| {
            Engine::new(number, &clock.ends, &scan.rows, members, events.speculates)
        };
        Ok(self.clocks.into_iter().zip(members).zip(0..=u8::MAX).map(engine).collect())
    }

    /// A stream that a busy front end held up may have started a clock of its own, which later streams
    /// then shared with the true one. This joins such clocks, and gives the new position of each.
    fn join_clocks(&mut self, server: Option<&ServerView>) -> Vec<usize> {
        // A router may add its replicas' metrics up, but then each replica's clock is sharp. Those of a stream interval never are.
        let is_one_engine = server.is_some_and(ServerView::is_one_engine)
            && self.offsets >= BLURRED_OFFSET * self.with_offset as f64;
        let is_blurred = self.offsets > SHARP_OFFSET * self.with_offset as f64;
        let mut positions = Vec::from_iter(0..self.clocks.len());
        for extra in (1..self.clocks.len()).rev() {
            let is_host = |host: &Clock| {
                is_one_engine || self.clocks[extra].keeps_time_with(host, is_blurred)
            };
            let Some(host) = self.clocks[..extra].iter().position(is_host) else { continue };
            let clock = self.clocks.remove(extra);
            self.clocks[host].absorb(&clock);
            for position in positions.iter_mut().filter(|position| **position >= extra) {
                *position = if *position == extra { host } else { *position - 1 };
            }
        }
        positions
    }

    fn give_up<T>(&mut self, why: Unseen) -> Option<T> {
        (self.gave_up, self.clocks) = (Some(why), Vec::new());
        None
    }

    fn lacks_shared_steps(&self) -> bool {
        // The mean distance, in steps, from an unrelated event to the nearest end on any clock.
        let chance = 0.5 / (self.clocks.len() + 1) as f64;
        self.offsets > (MAX_SHARE_OF_CHANCE * chance).max(SHARP_OFFSET) * self.with_offset as f64
    }

    /// Why the clocks cannot be believed, if they cannot.
    fn obstacle(&self, speculates: bool) -> Option<Unseen> {
        let too_many = (1.0 - MOST) * self.replies as f64;
        if self.gave_up.is_some() {
            self.gave_up
        } else if self.clocks.is_empty() || self.unusable as f64 > too_many {
            Some(Unseen::NoTokenTimes)
        } else if !speculates && self.uneven as f64 > too_many {
            Some(Unseen::TokensBunched)
        } else if self.lacks_shared_steps() {
            Some(Unseen::NoSharedSteps)
        } else {
            None
        }
    }
}
