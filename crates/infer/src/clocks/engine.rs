//! One engine's steps, with the requests that were in each.

use tokentime_analysis::Row;
use tokentime_analysis::thresholds::{MIN_CASES, MIN_GROUP};
use tokentime_record::{Nanos, RunTime};

use super::Step;
use super::stream::StepEnd;

/// A request that ran on an engine.
#[derive(Clone, Copy)]
pub(super) struct Placement {
    /// Its position among the rows.
    pub(super) row: usize,
    pub(super) longest_gap_end: Option<RunTime>,
}

pub(crate) struct Engine {
    pub(crate) steps: Vec<Step>,
    /// In the order of their first tokens.
    pub(crate) members: Vec<Member>,
}

/// A request, by the positions of its steps.
pub(crate) struct Member {
    /// Its position among the rows.
    pub(crate) row: usize,
    pub(crate) sent: RunTime,
    /// The step that gave its first token. One past the last step, if none did.
    pub(crate) first: usize,
    pub(crate) last: usize,
    /// Boxed, since few have one.
    absence: Option<Box<(usize, usize)>>,
    /// The tokens that its prefill had to compute.
    pub(crate) prompt_tokens: Option<u32>,
}

impl Member {
    /// The step of its last token before it was preempted, and that of its next.
    pub(crate) fn absence(&self) -> Option<(usize, usize)> {
        self.absence.as_deref().copied()
    }
}

impl Engine {
    /// Under speculation an event is one step, however many tokens it has.
    pub(super) fn new(
        number: u8,
        ends: &[StepEnd],
        rows: &[Row],
        placements: Vec<Placement>,
        speculates: bool,
    ) -> Self {
        let step = |(position, end): (usize, &StepEnd)| Step {
            engine: number,
            start: time(ends[position.saturating_sub(1)].at),
            end: time(end.at),
            count: if speculates { 1 } else { end.steps.max(1) },
            ..Step::default()
        };
        let mut engine =
            Self { steps: ends.iter().enumerate().map(step).collect(), members: Vec::new() };
        let steps_before = prefix_sums(engine.steps.iter().map(|step| f64::from(step.count)));
        // Every stream misses a step that only prefills.
        let decoded = |(step, end): (&Step, &StepEnd)| {
            if end.is_prefill_only { 0.0 } else { step.count.into() }
        };
        let decoded_before = prefix_sums(engine.steps.iter().zip(ends).map(decoded));
        let members =
            placements.into_iter().filter_map(|own| engine.member(own, rows, &decoded_before));
        let mut members: Vec<Member> = members.collect();
        members.sort_unstable_by_key(|member| (member.first, member.sent));
        for member in &members {
            if let Some(step) = engine.steps.get_mut(member.first) {
                step.prompts += 1;
            }
        }
        engine.members = members;
        engine.count_decoding(rows, &steps_before);
        engine.start_after_idle(ends);
        engine
    }

    /// If so many steps give no cost for decoding, nearly all of them were near a prompt.
    pub(crate) fn has_many_steps(&self) -> bool {
        self.steps.len() >= MIN_GROUP * MIN_GROUP
    }

    /// Whether most steps were seen only together with others.
    pub(crate) fn has_interval(&self) -> bool {
        let count: usize = self.steps.iter().map(|step| step.count as usize).sum();
        count >= 2 * self.steps.len()
    }

    /// The step that ended nearest to `at`.
    fn nearest(&self, at: RunTime) -> usize {
        let next = self.steps.partition_point(|step| step.end < at).min(self.steps.len() - 1);
        let is_previous_nearer =
            next > 0 && at.past(self.steps[next - 1].end) < self.steps[next].end.past(at);
        next - usize::from(is_previous_nearer)
    }

    fn member(&self, placement: Placement, rows: &[Row], decoded_before: &[f64]) -> Option<Member> {
        let row = &rows[placement.row];
        let step_of = |at: Option<RunTime>| at.map_or(self.steps.len(), |at| self.nearest(at));
        let (first, last) = (step_of(row.first_token), step_of(row.last_token));
        let absence = placement.longest_gap_end.zip(row.longest_gap()).and_then(|(end, gap)| {
            let left = self.nearest(RunTime::new(end.get().saturating_sub(gap.get())));
            let back = self.nearest(end);
            let missed = (decoded_before[back + 1] - decoded_before[left + 1]) as u64;
            let per_event =
                u64::from(row.later_tokens.div_ceil(row.events.saturating_sub(1).max(1)));
            (missed >= 2 * per_event + MIN_CASES as u64).then(|| (left, back).into())
        });
        // A session's turn may have computed all of its context, or none.
        let is_known = row.cached_tokens.is_some() || row.conversation.is_none();
        let prompt = row.input_tokens.or(row.asked_input_tokens).filter(|_| is_known);
        Some(Member {
            row: placement.row,
            sent: row.sent?,
            first,
            last,
            absence,
            prompt_tokens: prompt.map(|all| all.saturating_sub(row.cached_tokens.unwrap_or(0))),
        })
    }

    /// Each request adds its prompt to the context, and its output at an even pace.
    fn count_decoding(&mut self, rows: &[Row], steps_before: &[f64]) {
        // How the requests, their context at step zero, and their tokens per step change at each step.
        let mut changes = vec![[0.0; 3]; self.steps.len() + 2];
        for member in self.members.iter().filter(|member| member.first < member.last) {
            let row = &rows[member.row];
            let start = steps_before[member.first + 1];
            let pace = f64::from(row.later_tokens) / (steps_before[member.last + 1] - start);
            let own = [1.0, f64::from(row.input_tokens.unwrap_or(0)) - pace * start, pace];
            let (left, back) = member.absence().unwrap_or((member.last, member.last));
            for (step, sign) in
                [(member.first, 1.0), (left, -1.0), (back, 1.0), (member.last, -1.0)]
            {
                for (change, value) in changes[step + 1].iter_mut().zip(own) {
                    *change += sign * value;
                }
            }
        }
        let [mut requests, mut context, mut pace] = [0.0; 3];
        for ((step, change), steps_so_far) in
            self.steps.iter_mut().zip(changes).zip(&steps_before[1..])
        {
            requests += change[0];
            context += change[1];
            pace += change[2];
            step.decoding = requests as u32;
            step.context_tokens = (context + pace * steps_so_far).round() as u64;
        }
    }

    /// After a time with no step, work began when the first of the next prompts was sent.
    fn start_after_idle(&mut self, ends: &[StepEnd]) {
        for (position, end) in ends.iter().enumerate() {
            let step = &mut self.steps[position];
            if end.is_prefill_only {
                (step.decoding, step.context_tokens) = (0, 0);
            }
            if end.steps == 0 {
                let next = self.members.partition_point(|member| member.first < position);
                let sent = self.members.get(next).map_or(step.end, |member| member.sent);
                let earliest = if position == 0 { RunTime::START } else { step.start };
                step.start = sent.max(earliest).min(step.end);
            }
        }
    }
}

fn time(nanos: i64) -> RunTime {
    RunTime::START + Nanos::new(nanos.max(0) as u64)
}

/// The sum of the values before each position, and last the sum of all.
pub(crate) fn prefix_sums(values: impl Iterator<Item = f64>) -> Vec<f64> {
    let mut sums = vec![0.0];
    for value in values {
        sums.push(sums[sums.len() - 1] + value);
    }
    sums
}
