//! What the server's gauges say that requests waited for. They count other clients' requests too.

use tokentime_analysis::thresholds::{MIN_CASES, MOST, RARE};
use tokentime_analysis::{ServerView, engine_gauges, mean, share};
use tokentime_record::ServerSample;

use super::limit::LimitKind;

/// A cache this full has no room for another prompt.
pub(super) const FULL_CACHE: f64 = 0.9;

/// The scrapes at which requests waited, if there are enough to go by.
fn with_queue(server: &ServerView) -> Option<Vec<&ServerSample>> {
    let all = Vec::from_iter(server.fresh_samples.iter().filter(|own| own.waiting > Some(0.0)));
    (all.len() >= MIN_CASES && !server.has_several_servers()).then_some(all)
}

/// The limit, with the slots of one engine if it is those.
pub(super) fn limit(server: &ServerView) -> Option<(LimitKind, Option<u64>)> {
    limit_at(server, &with_queue(server)?)
}

/// `samples` are the scrapes at which requests waited.
pub(super) fn limit_at(
    server: &ServerView,
    samples: &[&ServerSample],
) -> Option<(LimitKind, Option<u64>)> {
    let lacks_adapter = |own: &&ServerSample| own.adapters.is_some_and(|all| all.wanted > all.most);
    let engines = Vec::from_iter(samples.iter().flat_map(|sample| engine_gauges(sample)));
    let all_running = server.fresh_samples.iter().flat_map(engine_gauges).map(|own| own.running);
    let peak = all_running.fold(0.0, f64::max);
    let waiting = || engines.iter().filter(|engine| engine.waiting > 0.0);
    // A gauge may be read between the end of one request and the start of the next.
    let was_full =
        share(waiting().map(|own| own.running >= peak * (1.0 - MIN_CASES as f64 * RARE)));
    let usage = mean(waiting().filter_map(|engine| engine.kv_cache_usage));
    let was_preempted = server.preemptions > Some(0.0);
    // The next request is taken to be twice as large as the mean one.
    let had_room = usage.is_some_and(|usage| usage * (1.0 + 2.0 / peak) < FULL_CACHE);
    if share(samples.iter().map(lacks_adapter)) > Some(0.5) {
        Some((LimitKind::Adapters, None))
    } else if server.mean_transferring >= server.mean_waiting.map(|all| all / 2.0) {
        None
    } else if was_full >= Some(MOST) && had_room && !was_preempted {
        Some((LimitKind::Slots, Some(peak as u64)))
    } else {
        (usage >= Some(FULL_CACHE) || was_preempted).then_some((LimitKind::KvCache, None))
    }
}

/// One engine had the queue, while others had room. The figures are means over the scrapes with a queue.
#[derive(Clone, Copy, Debug)]
pub struct Crowding {
    /// Its position among the engines, in the order of the pages and their labels.
    pub engine: usize,
    pub engines: usize,
    pub running: f64,
    pub waiting: f64,
    pub others_running: f64,
}

impl Crowding {
    pub(crate) fn of(server: &ServerView) -> Option<Self> {
        let mut samples = with_queue(server)?;
        let engines =
            samples.iter().map(|own| own.each_engine.len()).max().filter(|&all| all > 1)?;
        samples.retain(|sample| sample.each_engine.len() == engines);
        let usual = |engine: usize| {
            let each = || samples.iter().map(|sample| sample.each_engine[engine]);
            Some((mean(each().map(|own| own.running))?, mean(each().map(|own| own.waiting))?))
        };
        let all: Vec<(f64, f64)> = (0..engines).map(usual).collect::<Option<_>>()?;
        let (engine, &(running, waiting)) =
            all.iter().enumerate().max_by(|a, b| a.1.1.total_cmp(&b.1.1))?;
        let others = || all.iter().enumerate().filter(|&(other, _)| other != engine);
        let others_running = mean(others().map(|(_, own)| own.0))?;
        let others_waiting = mean(others().map(|(_, own)| own.1))?;
        (waiting >= 1.0
            && others_waiting <= (1.0 - MOST) * waiting
            && others_running < MOST * running)
            .then_some(Self { engine, engines, running, waiting, others_running })
    }
}
