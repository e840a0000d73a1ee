//! Plays several classes of traffic on one simulated server.

use tokentime_model::{Client, Next, Peak};
use tokentime_record::{Manifest, Nanos, Run, RunTime, join_classes};
use tokentime_sim::{Config, Context, Job, Prefix, Token};

use super::question::Question;
use super::users::{Users, play_with};
use crate::setup::for_model::ModelSetup;
use crate::setup::sources::Sources;
use crate::{Result, RunSpec};

/// Classes have no common number of requests to be measured over, so they are played for this long.
const USUAL_DURATION: Nanos = Nanos::from_secs(300);

/// Gives `spec` its length, and reads each class's files.
pub(super) fn prepare(spec: &mut RunSpec, seed: u64) -> Result<Vec<Sources>> {
    if spec.has_classes() && spec.load.requests.is_none() {
        spec.load.duration.get_or_insert(USUAL_DURATION);
    }
    spec.class_specs(seed)?
        .iter()
        .map(|(_, own)| Sources::load(own, own.load.seed_or_fresh()))
        .collect()
}

pub(super) fn record(
    question: &Question,
    config: &Config,
    keeps_gaps: bool,
) -> Result<(Run, Peak)> {
    let specs = question.spec.class_specs(question.seed)?;
    let setup = |((_, spec), sources): (&(String, RunSpec), &Sources)| {
        ModelSetup::new(spec, spec.load.seed_or_fresh(), sources.clone(), &question.model)
    };
    let setups =
        specs.iter().zip(&question.class_sources).map(setup).collect::<Result<Vec<_>>>()?;
    let named = Vec::from_iter(
        specs.iter().zip(&setups).map(|((name, _), setup)| (name.as_str(), &setup.manifest)),
    );
    let mut manifest = crate::classes::manifest(&question.spec, question.seed, &named)?;
    note_priority(&mut manifest);
    let each =
        setups.into_iter().map(|setup| Ok((Users::new(setup, config, None, keeps_gaps)?, None)));
    let mut crowd = Crowd(each.collect::<Result<_>>()?);
    let (end, peak) = play_with(config, keeps_gaps, &mut crowd);
    let runs = crowd
        .0
        .into_iter()
        .map(|(users, ended)| users.into_run(ended.unwrap_or(end)))
        .collect::<Result<Vec<_>>>()?;
    Ok((join_classes(manifest, &runs)?, peak))
}

fn note_priority(run: &mut Manifest) {
    if run.classes.windows(2).any(|pair| pair[0].priority() != pair[1].priority()) {
        run.notes.push("The model serves requests in the order of arrival, so this is what a server that ignores priority would give.".into());
    }
}

/// Each class's users, and when they were done. The engine sees each class's numbers interleaved with the others'.
struct Crowd(Vec<(Users, Option<RunTime>)>);

impl Client for Crowd {
    fn next(&mut self, now: RunTime) -> Next {
        let (count, mut wake, mut is_over) = (self.0.len() as u64, None, true);
        for ((users, ended), class) in
            self.0.iter_mut().zip(0..).filter(|((_, ended), _)| ended.is_none())
        {
            let shared = |own: u64| own.wrapping_mul(count).wrapping_add(class);
            match users.next(now) {
                Next::Send(job) => {
                    let context = job.context.map(|own| Context { id: shared(own.id), ..own });
                    let prefix = job.prefix.map(|own| Prefix { id: shared(own.id), ..own });
                    return Next::Send(Job { id: shared(job.id), context, prefix, ..job });
                }
                Next::TimeOut(id) => return Next::TimeOut(shared(id)),
                Next::Wait(until) => (wake, is_over) = (wake.into_iter().chain(until).min(), false),
                Next::Over => *ended = Some(now),
            }
        }
        if is_over { Next::Over } else { Next::Wait(wake) }
    }

    fn receive(&mut self, token: &Token) {
        let count = self.0.len() as u64;
        if let (users, None) = &mut self.0[(token.id % count) as usize] {
            users.receive(&Token { id: token.id / count, ..*token });
        }
    }
}
