//! > At concurrency 16: A larger batch makes each step longer (inferred from token times): decoding took 31 ms a token with about 16
//! > requests together, and 19 ms with 4. Let fewer run at once (its --max-num-seqs), which makes the others wait, or add a replica.
//!
//! **What it means.** A sweep's lowest failing load missed its limit on TPOT because more requests shared each step. It is given as the sweep's `cause`.
//!
//! **What to do.** Stay at the best load, add a replica, or give the server fewer slots if TTFT has room.
//!
//! **Rule.** From the best load to the lowest failing one, the batch grew, and the steps without prefill explain at least half of the rise in mean TPOT.

use serde_json::json;
use tokentime_record::Knob;

use crate::words::duration;
use crate::{Case, Code, Finding};

/// One run whose batch never varied cannot show what the batch costs, but two points can.
pub fn between(best: &Case, failing: &Case) -> Option<Finding> {
    let both = |of: fn(&Case) -> Option<f64>| Some([of(best)?, of(failing)?]);
    let tpot = both(|point| Some(point.figures.latency_ms.tpot?.mean))?;
    let step_ms = both(|point| Some(point.deployment.tpot_parts_ms?.decoding))?;
    let batch_size = both(|point| point.figures.batch.mean_decoding)?;
    let rise = |[before, after]: [f64; 2]| after - before;
    if rise(batch_size) <= 0.0 || rise(tpot) <= 0.0 || rise(step_ms) < rise(tpot) / 2.0 {
        return None;
    }
    let message = format!(
        "A larger batch makes each step longer (inferred from token times): decoding took {} a token with about {:.0} requests together, and {} with {:.0}. Let fewer run at once{}, which makes the others wait, or add a replica.",
        duration(step_ms[1]),
        batch_size[1],
        duration(step_ms[0]),
        batch_size[0],
        failing.setting(Knob::Slots),
    );
    Some(Finding::warning(
        Code::LargeBatch,
        message,
        json!({"batch_size": batch_size, "step_ms": step_ms}),
    ))
}
