//! Plays a sweep on a simulated clock, with each point as long as its watcher decides.

use tokentime_record::*;
use tokentime_summary::{Decision, Point, PointLength, Sweep, Watcher, next_setting};

use crate::world::{MS, Played, World};

const LONGEST: Nanos = Nanos::from_secs(600);

pub(crate) struct Sweeper<'a> {
    pub(crate) plan: SweepPlan,
    pub(crate) slos: Vec<Slo>,
    pub(crate) duration: Option<Nanos>,
    /// The world at a load. Its first request's lengths are those of all.
    pub(crate) world: &'a dyn Fn(f64) -> World,
}

pub(crate) fn search_plan(axis: Axis, is_noisy: bool, seed: u64) -> SweepPlan {
    let search =
        Some(Search { axis, start: 1.0, least: 1.0 / 64.0, most: 1024.0, is_noisy, aim: None });
    SweepPlan { search, seed, ..list_plan("", &[]) }
}

pub(crate) fn list_plan(axis: &str, loads: &[f64]) -> SweepPlan {
    let settings = loads.iter().map(|&load| PointSetting::from_iter([(axis.into(), load.into())]));
    SweepPlan {
        settings: settings.collect(),
        attainment: 0.99,
        rechecks: true,
        ..SweepPlan::default()
    }
}

impl Sweeper<'_> {
    pub(crate) fn sweep(&self) -> Sweep {
        self.sweep_with(|_, _| {})
    }

    /// `alter` gets each point's number, and its record before it is judged.
    pub(crate) fn sweep_with(&self, alter: impl Fn(usize, &mut Played)) -> Sweep {
        let mut points: Vec<Point> = Vec::new();
        while let Some(setting) = next_setting(&self.plan, &points) {
            let mut played = self.play(&setting, &points);
            alter(points.len(), &mut played);
            let begun = StartedPoint { folder: String::new(), setting };
            played.manifest.attainment = Some(self.plan.attainment);
            points.push(Point::new(begun, played.analysis()));
        }
        Sweep::new(&self.plan, points)
    }

    /// Plays ever more requests, until the watcher decides before they run out.
    fn play(&self, setting: &PointSetting, earlier: &[Point]) -> Played {
        let load = setting.values().next().unwrap().as_f64().unwrap();
        let length =
            PointLength::of(&self.plan, &self.slos, setting, earlier, self.duration.is_some());
        let mut world = World { arrival_cycle: length.cycle, ..(self.world)(load) };
        world.seed = self.plan.seed + u64::from(length.is_confirming);
        let cycle = length.cycle.filter(|_| length.is_near_limit).unwrap_or(0) as usize;
        world.lengths = vec![world.lengths[0]; 64 + 4 * load as usize + cycle];
        loop {
            let mut played = world.play();
            let duration = self.duration.unwrap_or(LONGEST);
            let workload = &mut played.manifest.workload;
            (workload.bound.duration, workload.grace) =
                (Some(duration), duration.min(Nanos::from_secs(300)));
            played.manifest.slos = self.slos.clone();
            if let Some((at, decision)) = watch(&played, length) {
                stop(&mut played, at, decision);
                return played;
            }
            world.lengths = world.lengths.repeat(2);
        }
    }
}

fn watch(played: &Played, length: PointLength) -> Option<(RunTime, Decision)> {
    let mut by_end = Vec::from_iter(&played.requests);
    by_end.sort_by_key(|request| request.end);
    let mut ending = by_end.into_iter().peekable();
    let mut watcher = Watcher::new(&played.manifest, length);
    let ticks = (1..).map(|tick| RunTime::START + MS(100 * tick));
    ticks.take_while(|&now| Some(now) < played.requests.last().unwrap().sent).find_map(|now| {
        while let Some(request) = ending.next_if(|request| request.end <= now) {
            watcher.add(request);
        }
        let started = played.requests.partition_point(|request| request.sent <= Some(now));
        Some((now, watcher.decide(now.past(RunTime::START), started as u64)))
            .filter(|(_, decision)| *decision != Decision::GoOn)
    })
}

/// Leaves what a client would have stored, had it stopped `at`.
pub(crate) fn stop_at(played: &mut Played, at: RunTime) {
    played.requests.retain(|request| request.sent <= Some(at));
    for request in played.requests.iter_mut().filter(|request| request.end > at) {
        let tokens = request.event_times().filter(|&time| time <= at).count();
        request.gaps.truncate(tokens.saturating_sub(1));
        request.first_token = request.first_token.filter(|_| tokens > 0);
        (request.status, request.end, request.output_tokens) =
            (Status::Unfinished, at, Some(tokens as u32));
    }
    played.log.retain(|entry| matches!(entry, Entry::Server(sample) if sample.at <= at));
    played.log.push(Entry::End { at, ending: Ending::Done, error: None });
}

fn stop(played: &mut Played, at: RunTime, decision: Decision) {
    stop_at(played, at);
    let end = |ending| Entry::End { at, ending, error: None };
    played.log = match decision {
        Decision::Measured(all) => {
            vec![Entry::Window { first: all.start, end: all.end }, end(Ending::Done)]
        }
        _ => vec![end(Ending::SloUnreachable)],
    };
}
