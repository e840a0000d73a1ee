//! The step ends of one engine, pieced together from its requests.
//!
//! A request that is decoding sees every step. So each new request adds only what the others have
//! not shown: the time after they ended, and the steps that they missed while they were preempted.

use tokentime_analysis::share;
use tokentime_analysis::thresholds::{MIN_GROUP, MOST};

use super::numbering;
use super::stream::{StepEnd, Stream};

/// How many of a stream's last step ends are set beside the clock's. If the first few all agree,
/// the rest are not looked at. Among several clocks, a wrong one may agree for that long by chance.
pub(super) const MAX_COMPARED: usize = 96;
pub(super) const ENOUGH_IN_PHASE: usize = 12;
/// An event this near to a step end, as a share of a step, is in phase with it.
const IN_PHASE: f64 = 0.1;
const MIN_IN_PHASE_SHARE: f64 = 0.6;
/// A clock with this share of another's streams needs only half as much to be joined to it.
const SMALL_CLOCK_SHARE: f64 = 0.05;
/// Over a few events, the drift allowed is this much and this much more for each.
const DRIFT_OF_NOISE: f64 = 0.4;
const DRIFT_PER_EVENT: f64 = 0.15;
/// Streams with a mean offset under this show that the front end does not smear.
pub(super) const SHARP_OFFSET: f64 = 0.03;
/// A gap of this many typical steps may hold step ends that the earlier streams did not see.
const LONG_GAP_STEPS: f64 = 1.5;

/// Every pair of clocks is compared, so long ones are sampled.
const MAX_SAMPLED_ENDS: usize = 2000;

#[derive(Default)]
pub(super) struct Clock {
    pub(super) ends: Vec<StepEnd>,
    /// Of its latest stream, in nanoseconds.
    pub(super) typical: i64,
    streams: u64,
    matched: u32,
    recent_offset: f64,
}

/// How a stream's events lie among a clock's step ends, where the two overlap.
#[derive(Clone, Copy, Default)]
pub(super) struct Overlap {
    pub(super) events: usize,
    in_phase: usize,
    /// The mean distance to the nearest step end, in steps: 0.25 if the two are unrelated.
    pub(super) offset: f64,
    /// The signed distance of the latest events.
    recent_lead: f64,
    /// By how many steps the stream's count and the clock's came apart.
    drift: f64,
}

impl Overlap {
    pub(super) fn is_in_phase(&self) -> bool {
        self.events > 0 && self.in_phase as f64 >= MIN_IN_PHASE_SHARE * self.events as f64
    }
}

impl Clock {
    pub(super) fn overlap(&self, stream: &Stream, enough: usize) -> Overlap {
        self.walk(stream, |found| {
            found.events == MAX_COMPARED || (found.in_phase, found.events) == (enough, enough)
        })
    }

    /// The overlap, if the stream's last events all fall sharply on step ends. It is quick to refuse.
    pub(super) fn sharp_overlap(&self, stream: &Stream, enough: usize) -> Option<Overlap> {
        let found =
            self.walk(stream, |found| found.in_phase < found.events || found.events == enough);
        (found.in_phase == found.events
            && found.events >= ENOUGH_IN_PHASE
            && found.offset < SHARP_OFFSET)
            .then_some(found)
    }

    /// Goes back from the stream's last event, through the steps that both have.
    fn walk(&self, stream: &Stream, is_enough: impl Fn(&Overlap) -> bool) -> Overlap {
        let mut found = Overlap::default();
        let last = stream.ends[stream.ends.len() - 1].at;
        let mut next =
            self.ends.partition_point(|end| end.at < last).min(self.ends.len().saturating_sub(1));
        let (mut clock_steps, mut own_steps) = (0.0, 0.0);
        let (mut least, mut most) = (f64::MAX, f64::MIN);
        for own in stream.ends.iter().rev() {
            while next > 0 && self.ends[next - 1].at >= own.at {
                clock_steps += f64::from(self.ends[next].steps);
                if self.ends[next].steps == 0 {
                    (least, most) = (f64::MAX, f64::MIN);
                }
                next -= 1;
            }
            if next == 0 || is_enough(&found) {
                break;
            }
            let end = self.ends[next];
            if end.steps > 0 && own.at <= end.at {
                let step = (end.at - self.ends[next - 1].at) as f64 / f64::from(end.steps);
                let steps_back = (end.at - own.at) as f64 / step;
                let unit = if stream.typical > 0 { step.min(stream.typical as f64) } else { step };
                let lead = ((steps_back.round() - steps_back) * step / unit).clamp(-0.5, 0.5);
                let apart = clock_steps + steps_back - own_steps;
                (least, most) = (least.min(apart), most.max(apart));
                found.add(lead, most - least);
            }
            own_steps += f64::from(own.steps);
        }
        found.offset /= found.events.max(1) as f64;
        found
    }

    /// Whether a stream that is not in phase can still be of this engine, behind a slow front end.
    pub(super) fn may_be_smeared(
        &self,
        stream: &Stream,
        overlap: &Overlap,
        are_many: bool,
    ) -> bool {
        if stream.has_interval {
            // Within one event, the times of the steps are only interpolated.
            let interval = stream.ends[stream.ends.len() / 2].steps;
            return overlap.drift <= 2.0 * f64::from(interval);
        }
        let is_sharp = self.matched >= MIN_GROUP as u32 && self.recent_offset < SHARP_OFFSET;
        let is_sharp = is_sharp || are_many;
        // A front end that smears a step moves a stream by less than one step. Another engine drifts on.
        let allowed = (DRIFT_OF_NOISE + DRIFT_PER_EVENT * overlap.events as f64).min(1.0);
        overlap.drift <= allowed && !(is_sharp && overlap.events >= ENOUGH_IN_PHASE)
    }

    pub(super) fn add(&mut self, stream: &mut Stream, overlap: &Overlap) {
        self.streams += 1;
        if overlap.events >= ENOUGH_IN_PHASE {
            self.matched += 1;
            let weight = 1.0 / f64::from(self.matched.min(MIN_GROUP as u32));
            self.recent_offset += weight * (overlap.offset - self.recent_offset);
        }
        if stream.typical > 0 {
            self.typical = stream.typical;
        }
        if stream.has_interval {
            return numbering::add(&mut self.ends, stream);
        }
        // A stream that is always served late in a step would otherwise seem to add a step.
        let lead = overlap.recent_lead - overlap.recent_lead.clamp(-IN_PHASE, IN_PHASE);
        if lead != 0.0 {
            let shift = (lead * stream.typical as f64) as i64;
            stream.ends.iter_mut().for_each(|end| end.at -= shift);
        }
        let from = self.ends.partition_point(|end| end.at < stream.ends[0].at);
        let to = self.ends.partition_point(|end| end.at < stream.ends[stream.ends.len() - 1].at);
        let long_gap = (self.typical as f64 * LONG_GAP_STEPS) as i64;
        // From the back, so that what is inserted does not move the gaps that are still to come.
        for next in (from..=to).rev() {
            let is_known = next > 0
                && self.ends.get(next).is_some_and(|end| {
                    end.steps > 0 && end.at - self.ends[next - 1].at <= long_gap
                });
            if !is_known {
                self.fill(next, stream);
            }
        }
    }

    /// Whether it is of the same engine as `other`, by the steps that end together.
    /// A front end that blurs the times can set them up to a quarter of a step apart.
    pub(super) fn keeps_time_with(&self, other: &Self, is_blurred: bool) -> bool {
        let typical = other.typical.min(self.typical);
        let distance = |own: &StepEnd| {
            let next = other.ends.partition_point(|end| end.at < own.at);
            let after = other.ends.get(next).filter(|end| next > 0 && end.steps == 1)?.at;
            let before = other.ends[next - 1].at;
            Some(((after - own.at).min(own.at - before) as f64, (after - before) as f64))
        };
        let sample = self.ends.iter().step_by(self.ends.len() / MAX_SAMPLED_ENDS + 1);
        let all = Vec::from_iter(sample.filter(|end| end.steps == 1).filter_map(distance));
        let in_phase = share(all.iter().map(|&(apart, _)| apart <= IN_PHASE * typical as f64));
        let near = share(all.iter().map(|&(apart, step)| apart <= step / 4.0));
        let is_small = self.streams as f64 <= SMALL_CLOCK_SHARE * other.streams as f64;
        let needed = if is_small { MIN_IN_PHASE_SHARE / 2.0 } else { MIN_IN_PHASE_SHARE };
        all.len() >= 2 * ENOUGH_IN_PHASE
            && (in_phase >= Some(needed) || (is_blurred && near >= Some(MOST)))
    }

    /// Takes in the steps of another clock of the same engine.
    pub(super) fn absorb(&mut self, other: &Self) {
        for busy in other.ends.chunk_by(|_, next| next.steps > 0) {
            let mut stream =
                Stream { ends: busy.into(), typical: other.typical, ..Stream::default() };
            self.add(&mut stream, &Overlap::default());
        }
    }

    /// Inserts the stream's step ends that lie well inside the gap before `next`.
    fn fill(&mut self, next: usize, stream: &Stream) {
        let own = &stream.ends;
        let before = next.checked_sub(1).map(|previous| self.ends[previous].at);
        let after = self.ends.get(next).copied();
        let half_step = |position: usize| match position {
            position if position == 0 || position >= own.len() => self.typical / 2,
            position => stream.step_before(position).min(self.typical) / 2,
        };
        let mut from = before.map_or(0, |at| own.partition_point(|end| end.at <= at));
        while from < own.len() && before.is_some_and(|at| own[from].at - at <= half_step(from)) {
            from += 1;
        }
        let mut to = after.map_or(own.len(), |next| own.partition_point(|end| end.at < next.at));
        while to > 0 && after.is_some_and(|next| next.at - own[to - 1].at <= half_step(to)) {
            to -= 1;
        }
        let mut inside = own[from.min(to)..to].to_vec();
        let known_steps = after.map_or(0, |next| next.steps);
        let own_steps = inside.iter().fold(0, |sum: u32, end| sum.saturating_add(end.steps.max(1)));
        if known_steps > 0 && own_steps <= known_steps {
            if from == 0 && to > 0 {
                self.split_at_first_token(next, own[0]);
            }
            return;
        }
        if let Some(first) = inside.first_mut() {
            first.steps = match before {
                Some(at) if from > 0 => steps_within(stream, from, at, first.at),
                _ => known_steps.min(1),
            };
        }
        if let Some(end) = self.ends.get_mut(next) {
            let since = inside.last().map(|last| last.at).or(before.filter(|_| from > 0));
            match since.filter(|_| to > 0 && to < own.len()) {
                Some(since) => {
                    let has_token_then = (own[to].at - end.at).abs() <= self.typical / 2;
                    end.is_prefill_only = end.steps == 0 && !has_token_then;
                    end.steps = steps_within(stream, to, since, end.at);
                }
                None => end.steps = end.steps.min(1),
            }
        }
        self.ends.splice(next..next, inside);
    }

    /// A first token inside a gap ended a step of its own, or one of those of a stream interval.
    fn split_at_first_token(&mut self, next: usize, first: StepEnd) {
        let end = &mut self.ends[next];
        let steps = end.steps;
        let later = ((end.at - first.at) as f64 / self.typical.max(1) as f64).round() as u32;
        end.steps = later.clamp(1, (steps - 1).max(1));
        let earlier = (steps - end.steps).max(1);
        self.ends.insert(next, StepEnd { steps: earlier, is_prefill_only: steps == 1, ..first });
    }
}

impl Overlap {
    fn add(&mut self, lead: f64, drift: f64) {
        self.events += 1;
        self.in_phase += usize::from(lead.abs() <= IN_PHASE);
        self.offset += lead.abs();
        self.drift = self.drift.max(drift);
        // Leads of nearly half a step either way are the same phase, so they are not averaged.
        if self.events == 1 {
            self.recent_lead = lead;
        }
    }
}

/// The share of the steps before the stream's `position` that falls between two times; at least one.
fn steps_within(stream: &Stream, position: usize, from: i64, to: i64) -> u32 {
    let steps = (to - from) as f64 / stream.step_before(position).max(1) as f64;
    (steps.round() as u32).clamp(1, stream.ends[position].steps.max(1))
}
