//! The audit's figures, and when it blames the client.

use serde_json::{Value, json};
use tokentime_record::*;
use tokentime_summary::analyse;

use crate::script::{b, streamed};

/// A hundred requests like B, one after another, with one worker's sample; `change` spoils them.
fn audited(change: impl Fn(&mut Request, &mut WorkerSample)) -> Value {
    let mut sample = WorkerSample {
        to: RunTime::from_millis(20_000),
        busy: Nanos::from_secs(2),
        ..WorkerSample::default()
    };
    let request = |index| {
        let at = RunTime::from_millis(index * 200);
        let mut request = Request {
            index,
            due: at,
            sent: Some(at),
            first_token: Some(at + Nanos::from_millis(100)),
            ..streamed(b())
        };
        change(&mut request, &mut sample);
        request
    };
    let requests = (0..100).map(request).collect();
    json!(
        analyse(&Run::new(Manifest::default(), vec![Entry::Worker(sample)], requests))
            .unwrap()
            .summary
    )
}

#[test]
fn the_bound_is_the_uncertainty_that_one_value_in_a_hundred_exceeds() {
    let bound = |uncertain| {
        let got = audited(|request, _| {
            request
                .reads
                .slack
                .extend((request.index < uncertain).then_some((5, Nanos::from_millis(3))))
        });
        got["timing"]["error_bound_ms"].as_f64().unwrap()
    };
    // Each uncertain event spoils two of the thousand gaps.
    assert_eq!(bound(4), 0.05);
    assert!((3.05..3.054).contains(&bound(6)));
}

#[test]
fn each_symptom_of_a_limited_client_is_named_and_a_healthy_one_has_none() {
    type Spoil = fn(&mut Request, &mut WorkerSample);
    fn delay(request: &mut Request) {
        request.due = request.due.earlier_by(Nanos::from_millis(50));
    }
    let cases: [(Value, Spoil); 9] = [
        (json!(null), |_, sample| sample.longest_pause = Nanos::from_millis(30)),
        (json!(null), |request, _| {
            delay(request);
            request.slot_freed = request.sent;
        }),
        (json!(["paused"]), |_, sample| sample.longest_pause = Nanos::from_millis(250)),
        (json!(["busy"]), |_, sample| sample.busy = Nanos::from_secs(19)),
        (json!(["files"]), |_, sample| sample.out_of_files = 1),
        (json!(["ports"]), |_, sample| sample.out_of_ports = 1),
        (json!(["read-lag"]), |request, _| request.reads.slack = vec![(3, Nanos::from_millis(20))]),
        (json!(["send-lateness"]), |request, _| delay(request)),
        (json!(["prompts"]), |request, sample| {
            delay(request);
            sample.prompt_waits = 1;
        }),
    ];
    for (want, spoil) in cases {
        let got = audited(spoil);
        let finding = got["findings"]
            .as_array()
            .unwrap()
            .iter()
            .find(|finding| finding["code"] == "client-limited");
        assert_eq!(finding.map_or(&Value::Null, |finding| &finding["evidence"]["causes"]), &want);
    }
}
