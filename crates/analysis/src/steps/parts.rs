//! Splits each request's TPOT and TTFT by what the engine was doing meanwhile.

use serde::Serialize;
use tokentime_record::{Nanos, RunTime};

use super::Step;
use super::decode_cost::DecodeCost;
use super::engine::{Engine, Member, prefix_sums};
use super::prefill::{Stretch, prompt_tokens, stretches};
use crate::Row;
use crate::distribution::{mean, ratio};
use crate::scan::Scan;

/// A request may miss the start of one step, and an engine may plan one ahead.
pub(super) const JOINING_STEPS: usize = 2;

/// They add up to the mean TPOT, in milliseconds.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct TpotParts {
    /// What a request would take by itself. This and `batch` are unknown if the batch never varied.
    pub alone: Option<f64>,
    /// What the other requests in the batch, and their context, add.
    pub batch: Option<f64>,
    /// Other requests' prompts.
    pub prefill: f64,
    /// Pauses of the engine, and time spent preempted.
    pub other: f64,
    /// `alone` and `batch` together.
    #[serde(skip)]
    pub decoding: f64,
}

/// They add up to the mean TTFT, in milliseconds.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct TtftParts {
    pub network: Option<f64>,
    /// The step that was under way, and the server's front end.
    pub step_under_way: f64,
    pub others_prefill: f64,
    /// The engine ran on, and did not take the request in.
    pub room: f64,
    pub own_prefill: f64,
}

/// How one request came to its first token.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Wait {
    /// Its position among the rows.
    pub(crate) row: usize,
    /// The parts but for the network, which only a mean has.
    ms: [f64; 4],
    /// A moment shortly before it was taken in, if it waited for room and was the next to be.
    pub(super) blocked_at: Option<RunTime>,
}

impl Wait {
    pub(super) fn new(row: usize, parts: TtftParts, blocked_at: Option<RunTime>) -> Self {
        let ms = [parts.step_under_way, parts.others_prefill, parts.room, parts.own_prefill];
        Self { row, ms, blocked_at }
    }

    pub(crate) fn parts(&self) -> TtftParts {
        let [step_under_way, others_prefill, room, own_prefill] = self.ms;
        TtftParts { network: None, step_under_way, others_prefill, room, own_prefill }
    }

    /// For room, and for the prefill of others.
    pub(crate) fn queued_ms(&self) -> f64 {
        self.parts().room + self.parts().others_prefill
    }
}

/// The parts of some requests' TPOTs, added up.
#[derive(Clone, Copy)]
pub(super) struct TpotSums {
    requests: f64,
    alone: Option<f64>,
    decoding: f64,
    prefill: f64,
}

/// Over the measured requests that have a TPOT.
pub(super) fn tpot_sums(engine: &Engine, cost: &DecodeCost, scan: &Scan) -> Option<TpotSums> {
    let (rows, measured) = (&scan.rows, scan.measured_positions());
    let sums = |of: fn(&Step) -> f64| prefix_sums(engine.steps.iter().map(of));
    let prefill = sums(|step| step.prefill.millis());
    let decoding = sums(|step| step.ms() - step.prefill.millis() - step.pause.millis());
    let steps = sums(|step| if step.decoding > 0 { step.count.into() } else { 0.0 });
    let parts = |member: &Member| {
        let row = &rows[member.row];
        let tpot = row.tpot_ms()?;
        let per_token = |sums: &[f64]| {
            let between = |(from, to): (usize, usize)| sums[to + 1] - sums[from + 1];
            let absent = member.absence().map_or(0.0, between);
            (between((member.first, member.last)) - absent) / f64::from(row.later_tokens)
        };
        let prefill = per_token(&prefill).min(tpot);
        let decoding = per_token(&decoding).min(tpot - prefill);
        let context = f64::from(row.input_tokens.unwrap_or(0)) + f64::from(row.later_tokens) / 2.0;
        let alone = cost.alone(context).map(|step| (step * per_token(&steps)).min(decoding));
        Some(TpotSums { requests: 1.0, alone, decoding, prefill })
    };
    engine
        .members
        .iter()
        .filter(|member| member.first < engine.steps.len() && measured.contains(&member.row))
        .filter_map(parts)
        .reduce(TpotSums::and)
}

impl TpotSums {
    pub(super) fn and(self, other: Self) -> Self {
        Self {
            requests: self.requests + other.requests,
            alone: self.alone.zip(other.alone).map(|(own, other)| own + other),
            decoding: self.decoding + other.decoding,
            prefill: self.prefill + other.prefill,
        }
    }

    /// `other` takes what the rest leave of `mean_tpot_ms`, since a few requests may have no parts.
    pub(super) fn mean(self, mean_tpot_ms: f64) -> TpotParts {
        let [decoding, prefill] = [self.decoding, self.prefill].map(|sum| sum / self.requests);
        let alone = self.alone.map(|sum| sum / self.requests);
        let batch = alone.map(|alone| decoding - alone);
        TpotParts { alone, batch, prefill, other: mean_tpot_ms - decoding - prefill, decoding }
    }
}

impl TtftParts {
    pub(super) fn mean<'a>(
        waits: impl Iterator<Item = &'a Wait> + Clone,
        round_trip: Option<Nanos>,
    ) -> Option<Self> {
        let parts = waits.map(|wait| wait.parts().with_network(round_trip));
        let of = |part: fn(Self) -> f64| mean(parts.clone().map(part));
        Some(Self {
            network: round_trip.and(of(|parts| parts.network.unwrap_or(0.0))),
            step_under_way: of(|parts| parts.step_under_way)?,
            others_prefill: of(|parts| parts.others_prefill)?,
            room: of(|parts| parts.room)?,
            own_prefill: of(|parts| parts.own_prefill)?,
        })
    }

    /// Takes the round trip out of the parts that it passed for. It looks like the step under way, or
    /// else like a wait for room. At an idle engine there is neither, and it looks like prefill.
    fn with_network(mut self, round_trip: Option<Nanos>) -> Self {
        let Some(round_trip_ms) = round_trip.map(Nanos::millis) else { return self };
        let mut left = round_trip_ms;
        for part in [&mut self.step_under_way, &mut self.room, &mut self.own_prefill] {
            let taken = part.min(left);
            *part -= taken;
            left -= taken;
        }
        Self { network: Some(round_trip_ms - left), ..self }
    }

    pub(crate) fn total(&self) -> f64 {
        self.network.unwrap_or(0.0)
            + self.step_under_way
            + self.others_prefill
            + self.room
            + self.own_prefill
    }
}

/// The wait of each request that got a first token. No request got one sooner than `least_ttft_ms`.
pub(super) fn waits(engine: &Engine, rows: &[Row], least_ttft_ms: f64) -> Vec<Wait> {
    let plain_steps = prefix_sums(
        engine.steps.iter().map(|step| if step.has_prefill { 0.0 } else { step.count.into() }),
    );
    let prefill_ms =
        prefix_sums(engine.steps.iter().map(|step| if step.has_prefill { step.ms() } else { 0.0 }));
    let mut all = Vec::with_capacity(engine.members.len());
    for stretch in stretches(engine) {
        let mut has_blocked = false;
        let members = &engine.members[stretch.members.clone()];
        let began = engine.steps[stretch.steps.start].start;
        let tokens = prompt_tokens(members);
        for member in members {
            let row = &rows[member.row];
            let Some((ttft, first_token)) = row.ttft().zip(row.first_token) else { continue };
            let sent_in =
                engine.steps.partition_point(|step| step.end <= member.sent).min(member.first);
            let in_stretch = first_token.past(began.max(member.sent)).millis();
            // No request was quicker than the least TTFT, so that much cannot be laid on others.
            let least_own = in_stretch - (ttft.millis() - least_ttft_ms);
            let own_prefill =
                own_prefill_ms(engine, &stretch, member, tokens).max(least_own).min(in_stretch);
            let before = ttft.millis() - in_stretch;
            let earlier = sent_in.min(stretch.steps.start)..stretch.steps.start;
            let mut parts = TtftParts {
                own_prefill,
                others_prefill: in_stretch - own_prefill,
                ..TtftParts::default()
            };
            // A delay that every request has, as from a distant server, is no wait for room.
            let beyond_least = (ttft.millis() - least_ttft_ms).min(before);
            let step_ms = engine.steps[earlier.end.saturating_sub(1)].ms_per_step();
            let passed_over = plain_steps[earlier.end] - plain_steps[earlier.start];
            let mut blocked_at = None;
            if passed_over > JOINING_STEPS as f64 && beyond_least > JOINING_STEPS as f64 * step_ms {
                parts.room = beyond_least;
                // One step earlier, the request that made room had surely not ended.
                let step = &engine.steps[earlier.end.saturating_sub(JOINING_STEPS)];
                blocked_at = (!std::mem::replace(&mut has_blocked, true)).then(|| step.middle());
            } else {
                parts.others_prefill +=
                    (prefill_ms[earlier.end] - prefill_ms[earlier.start]).min(before);
            }
            parts.step_under_way = (ttft.millis() - parts.total()).max(0.0);
            all.push(Wait::new(member.row, parts, blocked_at));
        }
    }
    all
}

/// The stretch's time is shared among its prompts by their length, or evenly if that is unknown.
fn own_prefill_ms(engine: &Engine, stretch: &Stretch, member: &Member, tokens: Option<f64>) -> f64 {
    let steps = &engine.steps[stretch.steps.clone()];
    let ms = steps[steps.len() - 1].end.past(steps[0].start).millis();
    let share = tokens.zip(member.prompt_tokens).and_then(|(all, own)| ratio(own.into(), all));
    ms * share.unwrap_or(1.0 / stretch.members.len() as f64)
}
