//! What classes of traffic did to one another.

use serde::Serialize;
use tokentime_analysis::thresholds::{CLEARLY_LONGER, JOINING_STEPS, LARGE, MIN_GROUP, NOISE_MS};
use tokentime_analysis::{Figures, Row, mean, median, ratio};
use tokentime_record::{Class, Manifest, Nanos, Software};

use crate::unqueued::new_tokens;
use crate::{Limit, LimitKind, QueueTimes, TpotParts};

/// What the classes share.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Resource {
    Slots,
    KvCache,
    Prefill,
    /// The steps, which prompts lengthen for everyone.
    Steps,
}

/// One class was delayed by something of which another took most.
#[derive(Clone, Debug)]
pub struct Interference {
    pub delayed: String,
    pub cause: String,
    pub resource: Resource,
    pub cause_share: f64,
    /// Of the delayed class's mean TTFT or, for the steps, of the mean TPOT.
    pub delay_ms: f64,
    pub delay_share: f64,
}

fn rows_of(rows: &[Row], class: usize) -> impl Iterator<Item = &Row> {
    rows.iter().filter(move |row| row.class.map(usize::from) == Some(class) && row.is_counted())
}

impl Resource {
    fn used_by(self, row: &Row) -> Option<f64> {
        let running_s = || Some(row.done.past(row.first_token?).secs());
        match self {
            Self::Slots => running_s(),
            Self::KvCache => {
                Some(running_s()? * f64::from(row.input_tokens? + row.output_tokens? / 2))
            }
            Self::Prefill | Self::Steps => row.first_token.map(|_| new_tokens(row)),
        }
    }
}

impl Interference {
    pub(crate) fn of(
        rows: &[Row],
        figures: &Figures,
        limit: Option<Limit>,
        times: &QueueTimes,
        tpot: Option<TpotParts>,
    ) -> Option<Self> {
        let classes = &figures.run.classes;
        let in_queue = |class| {
            let waited = |row| times.parts(row).queue.map(|(span, _)| span.millis());
            let ms = mean(rows_of(rows, class).filter_map(waited)).filter(|&ms| ms >= NOISE_MS)?;
            Some((
                ms,
                ratio(ms, mean(rows_of(rows, class).filter_map(Row::ttft).map(Nanos::millis))?)?,
            ))
        };
        let in_steps = |_| {
            tpot.map(|parts| parts.prefill)
                .zip(figures.latency_ms.tpot)
                .map(|(ms, all)| (ms, ms / all.mean))
        };
        let waited_for = limit.and_then(|limit| match limit.kind {
            LimitKind::KvCache => Some(Resource::KvCache),
            LimitKind::Prefill | LimitKind::KvTransfer => Some(Resource::Prefill),
            _ => limit.slots.map(|_| Resource::Slots),
        });
        waited_for
            .and_then(|own| Self::over(own, rows, classes, in_queue))
            .or_else(|| Self::over(Resource::Steps, rows, classes, in_steps))
    }

    /// `delay` gives a class's delay, and what share that is of its latency.
    fn over(
        resource: Resource,
        rows: &[Row],
        classes: &[Class],
        delay: impl Fn(usize) -> Option<(f64, f64)>,
    ) -> Option<Self> {
        let used = Vec::from_iter((0..classes.len()).map(|class| {
            rows_of(rows, class).filter_map(|row| resource.used_by(row)).sum::<f64>()
        }));
        let cause = (0..classes.len()).max_by(|&a, &b| used[a].total_cmp(&used[b]))?;
        // Classes that take about as much as each other are all the cause.
        let takes_little = |&class: &usize| {
            2.0 * used[class] < used[cause] && rows_of(rows, class).count() >= MIN_GROUP
        };
        let delays = (0..classes.len())
            .filter(takes_little)
            .filter_map(|class| Some((class, delay(class)?)));
        let (delayed, (delay_ms, delay_share)) = delays.max_by(|a, b| a.1.1.total_cmp(&b.1.1))?;
        let cause_share = ratio(used[cause], used.iter().sum())?;
        (delay_share >= LARGE && cause_share >= 0.5).then(|| Self {
            delayed: classes[delayed].name.clone(),
            cause: classes[cause].name.clone(),
            resource,
            cause_share,
            delay_ms,
            delay_share: delay_share.min(1.0),
        })
    }
}

/// Whether the most urgent class went ahead of the least urgent.
#[derive(Clone, Debug, Serialize)]
pub struct Priority {
    pub honoured: bool,
    pub urgent: String,
    pub other: String,
    /// The urgent requests that came while one of the other class was waiting, and those of them that began first.
    pub contests: u64,
    pub went_ahead: u64,
}

impl Priority {
    pub(crate) fn of(rows: &[Row], run: &Manifest) -> Option<Self> {
        let value = |class: usize| run.classes[class].priority().unwrap_or(0.0);
        let low = (0..run.classes.len()).min_by(|&a, &b| value(a).total_cmp(&value(b)))?;
        let high = (0..run.classes.len()).max_by(|&a, &b| value(a).total_cmp(&value(b)))?;
        let between = |urgent, other| {
            (value(low) < value(high)).then(|| Self::between(urgent, other, rows, run)).flatten()
        };
        match run.server.software {
            Some(Software::Vllm) => between(low, high),
            Some(Software::Sglang | Software::TensorRtLlm) => between(high, low),
            // Servers differ in which end is urgent.
            _ => [between(low, high), between(high, low)]
                .into_iter()
                .flatten()
                .max_by_key(|own| own.honoured),
        }
    }

    fn between(urgent: usize, other: usize, rows: &[Row], run: &Manifest) -> Option<Self> {
        let mut others = Vec::from_iter(rows_of(rows, other).filter(|row| row.sent.is_some()));
        others.sort_by_key(|row| row.sent);
        // A request that is this close to its first token is no longer in the queue.
        let least = others.iter().filter_map(|row| row.ttft()).min()?.millis();
        let margin_ms = CLEARLY_LONGER * least
            + JOINING_STEPS * median(rows.iter().filter_map(Row::tpot_ms))?
            + NOISE_MS;
        let went_ahead = |row: &Row| {
            let (sent, first) = row.sent.zip(row.first_token)?;
            let last_in_queue = others[others
                .partition_point(|own| own.sent.is_some_and(|at| sent.past(at).millis() > NOISE_MS))
                .checked_sub(1)?];
            let began = last_in_queue.first_token.unwrap_or(last_in_queue.done);
            (began.past(sent).millis() > margin_ms).then(|| began.past(first).millis() > NOISE_MS)
        };
        let results = Vec::from_iter(rows_of(rows, urgent).filter_map(went_ahead));
        let (contests, went_ahead) =
            (results.len() as u64, results.iter().filter(|&&won| won).count() as u64);
        (results.len() >= 2 * MIN_GROUP).then(|| Self {
            honoured: 2 * went_ahead >= contests,
            urgent: run.classes[urgent].name.clone(),
            other: run.classes[other].name.clone(),
            contests,
            went_ahead,
        })
    }
}
