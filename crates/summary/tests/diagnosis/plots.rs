//! What the charts are drawn from.

use tokentime_record::Load;
use tokentime_summary::{Phase, Plots, analyse};

use crate::world::{MS, World};

#[test]
fn the_last_of_five_on_one_slot_waits_for_the_other_four() {
    let run = World::fixed_timing(1, Load::Waves { size: 5 }, 5).play().run();
    let plots = Plots::of(&run, &analyse(&run).unwrap()).unwrap();
    let last = &plots.timeline.unwrap().bars[4];
    assert_eq!(
        last.phases,
        [(Phase::Queue, 0.0, 0.8), (Phase::Prefill, 0.8, 0.9), (Phase::Decode, 0.9, 1.0)]
    );
    assert_eq!((last.ticks[0], &last.ticks[1..]), (900_000, &[10_000; 10][..]));
    assert_eq!(plots.curves.ttft[..3], [[100.0, 0.0], [100.0, 20.0], [300.0, 40.0]]);
    let rates = plots.over_time.unwrap().output_tokens_per_s;
    assert!(
        (rates.iter().map(|point| point[1]).sum::<f64>() / rates.len() as f64 - 55.0).abs() < 1e-6
    );
}

#[test]
fn a_large_run_is_sampled_and_keeps_its_outlier() {
    let mut played = World::fixed_timing(64, Load::Closed { concurrency: 64 }, 20_000).play();
    played.requests[12_345].gaps[3] = MS(7_000).get();
    let run = played.run();
    let plots = Plots::of(&run, &analyse(&run).unwrap()).unwrap();
    let bars = plots.timeline.unwrap().bars;
    assert!(bars.len() <= 3_000 && bars.iter().any(|bar| bar.index == 12_345));
    assert_eq!(plots.curves.e2e.last(), Some(&[7_190.0, 100.0]));
}
