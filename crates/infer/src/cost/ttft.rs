//! Splits each request's TTFT by what the engine was doing meanwhile.

use serde::Serialize;
use tokentime_analysis::thresholds::JOINING_STEPS;
use tokentime_analysis::{Row, mean, ratio};
use tokentime_record::{Nanos, RunTime};

use super::prefill::{Stretch, prompt_tokens, stretches};
use crate::clocks::{Engine, Member, prefix_sums};

/// They add up to the mean TTFT, in milliseconds.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct TtftParts {
    pub network: Option<f64>,
    /// The step that was under way, and the server's front end.
    pub step_under_way: f64,
    pub others_prefill: f64,
    /// The engine ran on, and did not take the request in.
    #[serde(rename = "room")]
    pub admission_wait: f64,
    pub own_prefill: f64,
    /// From a prefill server to the first token. Where it is unknown, `own_prefill` holds it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hand_over: Option<f64>,
}

/// How one request came to its first token.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FirstToken {
    /// Its position among the rows.
    pub(crate) row: usize,
    /// When the engine took it in.
    pub(crate) admitted: RunTime,
    /// The parts of its TTFT in milliseconds, but for the network, which only a mean has.
    pub(crate) step_under_way: f64,
    pub(crate) others_prefill: f64,
    pub(crate) admission_wait: f64,
    pub(crate) own_prefill: f64,
}

impl FirstToken {
    fn parts(&self) -> TtftParts {
        let Self { step_under_way, others_prefill, admission_wait, own_prefill, .. } = *self;
        TtftParts {
            network: None,
            step_under_way,
            others_prefill,
            admission_wait,
            own_prefill,
            hand_over: None,
        }
    }

    /// Where another server reads the prompt, the steps show nothing of that. It is taken to need
    /// `unqueued_ms`, and up to `joining_ms` to join the batch.
    pub(crate) fn set_remote_prefill(&mut self, unqueued_ms: f64, joining_ms: f64) {
        let beyond = (self.parts().total() - unqueued_ms).max(0.0);
        self.own_prefill = self.parts().total() - beyond;
        self.admission_wait = if beyond > joining_ms { beyond } else { 0.0 };
        (self.step_under_way, self.others_prefill) = (beyond - self.admission_wait, 0.0);
    }

    /// Takes a more exact wait for admission, and fits the other parts around it.
    pub(crate) fn set_admission_wait(&mut self, ms: f64) {
        let rest = (self.parts().total() - ms).max(0.0);
        self.admission_wait = ms;
        self.own_prefill = self.own_prefill.min(rest);
        self.others_prefill = self.others_prefill.min(rest - self.own_prefill);
        self.step_under_way = rest - self.own_prefill - self.others_prefill;
    }
}

impl TtftParts {
    pub(crate) fn mean<'a>(
        waits: impl Iterator<Item = &'a FirstToken> + Clone,
        round_trip: Option<Nanos>,
    ) -> Option<Self> {
        let parts = waits.map(|wait| wait.parts().with_network(round_trip));
        let of = |part: fn(Self) -> f64| mean(parts.clone().map(part));
        Some(Self {
            network: round_trip.and(of(|parts| parts.network.unwrap_or(0.0))),
            step_under_way: of(|parts| parts.step_under_way)?,
            others_prefill: of(|parts| parts.others_prefill)?,
            admission_wait: of(|parts| parts.admission_wait)?,
            own_prefill: of(|parts| parts.own_prefill)?,
            hand_over: None,
        })
    }

    /// Takes the round trip out of the parts that it passed for. It looks like the step under way, or
    /// else like a wait for room. At an idle engine there is neither, and it looks like prefill.
    fn with_network(mut self, round_trip: Option<Nanos>) -> Self {
        let Some(round_trip_ms) = round_trip.map(Nanos::millis) else { return self };
        let mut left = round_trip_ms;
        for part in [&mut self.step_under_way, &mut self.admission_wait, &mut self.own_prefill] {
            let taken = part.min(left);
            *part -= taken;
            left -= taken;
        }
        Self { network: Some(round_trip_ms - left), ..self }
    }

    pub fn total(&self) -> f64 {
        self.network.unwrap_or(0.0)
            + self.step_under_way
            + self.others_prefill
            + self.admission_wait
            + self.own_prefill
            + self.hand_over.unwrap_or(0.0)
    }
}

/// For each request that got a first token, in that order. None got one sooner than `least_ms`.
pub(crate) fn first_tokens(engine: &Engine, rows: &[Row], least_ms: f64) -> Vec<FirstToken> {
    let plain_steps = prefix_sums(engine.steps.iter().map(|step| {
        if step.prefill.millis() > step.earlier_steps_ms() {
            0.0
        } else {
            f64::from(step.count) - f64::from(step.has_prefill)
        }
    }));
    let prefill_ms =
        prefix_sums(engine.steps.iter().map(|step| if step.has_prefill { step.ms() } else { 0.0 }));
    let of_member = |member: &Member, stretch: &Stretch, tokens: Option<f64>| {
        let row = &rows[member.row];
        let admitted = stretch.start.max(member.sent);
        let in_stretch = row.first_token?.past(admitted).millis();
        let before = row.ttft()?.millis() - in_stretch;
        // What every request has, as from a distant server, cannot be laid on others.
        let beyond_least = row.ttft()?.millis() - least_ms;
        let own = own_prefill_ms(engine, stretch, member, tokens);
        let own_prefill = own.max(in_stretch - beyond_least).min(in_stretch);
        let end = stretch.steps.start;
        let sent_in = engine.steps.partition_point(|step| step.end <= member.sent).min(end);
        let joining_ms = JOINING_STEPS * engine.steps[end.saturating_sub(1)].ms_per_step();
        let plain =
            plain_steps[end] - plain_steps[sent_in] + f64::from(engine.steps[end].count - 1);
        let was_passed_over = plain > JOINING_STEPS && beyond_least.min(before) > joining_ms;
        let (admission_wait, earlier_prefill) = match was_passed_over {
            true => (beyond_least.min(before), 0.0),
            false => (0.0, (prefill_ms[end] - prefill_ms[sent_in]).min(before)),
        };
        Some(FirstToken {
            row: member.row,
            admitted,
            step_under_way: before - admission_wait - earlier_prefill,
            others_prefill: in_stretch - own_prefill + earlier_prefill,
            admission_wait,
            own_prefill,
        })
    };
    let mut all = Vec::with_capacity(engine.members.len());
    for stretch in stretches(engine) {
        let members = &engine.members[stretch.members.clone()];
        let tokens = prompt_tokens(members);
        all.extend(members.iter().filter_map(|member| of_member(member, &stretch, tokens)));
    }
    all
}

/// The stretch's time is shared among its prompts by their length, or evenly if that is unknown.
fn own_prefill_ms(engine: &Engine, stretch: &Stretch, member: &Member, tokens: Option<f64>) -> f64 {
    let ms = engine.steps[stretch.steps.end - 1].end.past(stretch.start).millis();
    let share = tokens.zip(member.prompt_tokens).and_then(|(all, own)| ratio(own.into(), all));
    ms * share.unwrap_or(1.0 / stretch.members.len() as f64)
}
