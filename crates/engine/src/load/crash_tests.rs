//! A panic in one of a run's threads ends the run, and leaves a record that can be read.

use std::ops::ControlFlow;

use tokentime_net::Clock;
use tokentime_record::{Manifest, Run, RunWriter, Status};
use tokentime_workload::Prompt;

use super::spread_tests::{plan, reach, server};
use super::*;

/// Far more than the test could wait for.
const ENDLESS: Bound = Bound { requests: Some(1 << 30), duration: None };

/// Gives the thread that the error names, and how many successes were stored.
fn crash(change: impl FnOnce(&mut Plan, &mut Phase)) -> (&'static str, usize) {
    let mut plan = plan(reach(&[server(usize::MAX).socket]).0);
    let prompts = Box::new(std::iter::repeat_with(|| Ok(Prompt::default())));
    let mut phase = Phase::new(Load::default(), ENDLESS, Nanos::ZERO, prompts);
    change(&mut plan, &mut phase);
    let folder = tempfile::tempdir().unwrap();
    let manifest = Manifest::starting_at(std::time::SystemTime::now());
    let writer = RunWriter::create(folder.path(), &manifest).unwrap();
    let mut show = |_: &Progress| ControlFlow::Continue(());
    let ended = run(&plan, vec![phase], writer, Clock::start(), &Arc::default(), &mut show);
    let Err(EngineError::Crashed(thread)) = ended else { panic!("it did not say that it crashed") };
    let mut successes = 0;
    let count = |request: &Request| successes += usize::from(request.status == Status::Ok);
    Run::open(folder.path()).unwrap().for_each(count).unwrap();
    (thread, successes)
}

fn prompts_that_panic_at(number: u32) -> PromptStream {
    Box::new((0..).map(move |made| {
        assert!(made < number, "planted");
        Ok(Prompt::default())
    }))
}

#[test]
fn a_feeder_may_crash_before_the_start_or_later() {
    assert_eq!(crash(|_, phase| phase.prompts = prompts_that_panic_at(0)), ("feeder", 0));
    // It is at most 33 prompts ahead of the requests.
    let (thread, successes) = crash(|_, phase| phase.prompts = prompts_that_panic_at(100));
    assert!(thread == "feeder" && successes >= 60, "{thread}, {successes}");
}

#[test]
fn a_writer_that_crashes_leaves_what_it_had_stored() {
    let observer = Box::new(|request: &Request| assert!(request.index < 5, "planted"));
    assert_eq!(crash(|plan, _| plan.observer = Some(observer)), ("writer", 5));
}

#[test]
fn a_worker_that_crashes_does_not_leave_the_others_waiting() {
    let ended = crash(|plan, phase| {
        plan.workers = 2;
        phase.load =
            Load::Open { rate: 1000.0, arrival: tokentime_record::Arrival::Constant, cap: None };
        phase.schedule = Some(Box::new((0..).map(|number| {
            assert!(number != 50, "planted");
            Nanos::from_millis(number)
        })));
    });
    assert_eq!(ended.0, "worker");
}
