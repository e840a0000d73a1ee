//! What a run's charts draw. Its size is bounded, however large the run.

mod curves;
mod lanes;
mod over_time;
mod timeline;
mod watched;

use tokentime_analysis::Histogram;
use tokentime_infer::turn_of;
use tokentime_record::{Entry, ReadError, Run, Status};

use crate::{Analysis, Summary};

pub use curves::{Curve, Curves};
pub use lanes::Lane;
pub use over_time::OverTime;
pub use timeline::{Bar, Phase, Timeline, phases};

pub use watched::Watched;

pub struct Plots {
    pub curves: Curves,
    /// These two need start times.
    pub timeline: Option<Timeline>,
    pub over_time: Option<OverTime>,
    /// Prompt tokens and TTFT, for a sample of the requests that has the extremes in it.
    pub ttft_by_length: Curve,
    /// The same by the tokens that were new in a session's turn: first the others, then the cache misses.
    pub ttft_by_new_tokens: [Curve; 2],
    pub lanes: Vec<Lane>,
    /// For each pool of a watched server.
    pub watched: Vec<Watched>,
    /// For each class, its TTFT from due and its TPOT.
    pub classes: Vec<[Curve; 2]>,
}

impl Plots {
    pub fn of(run: &Run, analysis: &Analysis) -> Result<Self, ReadError> {
        let rows = analysis.rows_if_complete();
        let chosen = timeline::choose(rows);
        let mut timeline = Timeline::of(rows, &analysis.queue_times, &chosen);
        let mut over_time = OverTime::of(
            analysis.summary.charted_samples(run),
            rows,
            analysis.summary.latency_ms.itl.map(|itl| itl.mean.max(itl.p90)),
        );
        let mut gaps = Histogram::default();
        run.for_each(|request| {
            if request.warmup || rows.is_empty() {
                return;
            }
            if let Some(timeline) = &mut timeline {
                timeline.add_ticks(request);
            }
            if request.status == Status::Failed {
                return;
            }
            gaps.add(&request.gaps);
            if let Some(over_time) = &mut over_time {
                over_time.add_tokens(request);
            }
        })?;
        let pair =
            |&at: &usize| Some([f64::from(rows[at].input_tokens?), rows[at].ttft()?.millis()]);
        let sessions = analysis.summary.deployment.sessions.as_ref();
        let by_new_tokens = |is_miss: bool| {
            let turns = chosen.iter().filter_map(|&at| turn_of(&sessions?.turns, at));
            let alike = turns.filter(|turn| (turn.is_miss() == Some(true)) == is_miss);
            alike
                .filter_map(|turn| Some([turn.new_tokens(), rows[turn.row].ttft()?.millis()]))
                .collect()
        };
        let summary = &analysis.summary;
        let views = [&summary.server, &summary.prefill_server].into_iter().flatten();
        Ok(Self {
            watched: views.filter(|_| summary.run.is_watched()).filter_map(Watched::of).collect(),
            classes: (0..=u8::MAX)
                .take(summary.run.classes.len())
                .map(|class| curves::of_class(rows, class))
                .collect(),
            ttft_by_new_tokens: [false, true].map(by_new_tokens),
            lanes: sessions.map(|all| lanes::of(rows, all)).unwrap_or_default(),
            curves: Curves::of(analysis).with_gaps(&gaps),
            timeline,
            over_time,
            ttft_by_length: chosen.iter().filter_map(pair).collect(),
        })
    }
}

impl Summary {
    /// The samples of the server and its GPUs that are sound enough to draw against time.
    pub fn charted_samples<'a>(&'a self, run: &'a Run) -> impl Iterator<Item = Entry> + 'a {
        // A line through the gauges of several replicas would be no server's.
        let server = self.server.iter().filter(|view| !view.has_several_servers());
        let scrapes = server.flat_map(|view| &view.fresh_samples);
        let is_fresh_gpu = |entry: &&Entry| match (entry, &self.gpu) {
            (Entry::Gpu(sample), Some(gpu)) => gpu.is_fresh(sample),
            _ => false,
        };
        scrapes
            .map(|sample| Entry::Server(sample.clone().into()))
            .chain(run.log.iter().filter(is_fresh_gpu).cloned())
    }
}
