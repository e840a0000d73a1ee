//! Adds a stream that is seen only every so many steps to its engine's clock.
//!
//! The stream counts the steps between its own events exactly, and so does the clock. So only one
//! number is unknown: how the two counts lie against each other. Events that came close together tell
//! that best, since hardly a prompt or a pause can lie between them.

use tokentime_analysis::median;
use tokentime_analysis::thresholds::MIN_CASES;

use super::stream::{StepEnd, Stream};

/// A step end, and the steps since some start.
type Numbered = (StepEnd, i64);

pub(super) fn add(ends: &mut Vec<StepEnd>, stream: &Stream) {
    let (first, last) = (stream.ends[0].at, stream.ends[stream.ends.len() - 1].at);
    let step = (1..stream.ends.len()).map(|at| stream.step_before(at)).min().unwrap_or(0);
    let step = step.clamp(stream.typical / 2, stream.typical).max(1);
    // The gaps that the stream began and ended in count too, if their steps are known.
    let is_known = |at: usize| usize::from(at > 0 && ends.get(at).is_some_and(|end| end.steps > 0));
    let from = ends.partition_point(|end| end.at < first - step / 2);
    let to = ends.partition_point(|end| end.at <= last + step / 2);
    let window = from - is_known(from)..to + is_known(to);
    let own = numbered(&stream.ends);
    let mut all = own.clone();
    for busy in ends[window.clone()].chunk_by(|_, next| next.steps > 0) {
        let known = numbered(busy);
        let offset = offset(&own, &known, step);
        all.extend(known.into_iter().map(|(end, number)| (end, number + offset)));
    }
    all.sort_by_key(|(end, _)| end.at);
    let opening_steps = ends[window.clone()].first().map_or(0, |end| end.steps);
    ends.splice(window, counted(all, opening_steps, step));
}

fn numbered(ends: &[StepEnd]) -> Vec<Numbered> {
    let mut number = -i64::from(ends[0].steps);
    let next = |end: &StepEnd| {
        number += i64::from(end.steps);
        (*end, number)
    };
    ends.iter().map(next).collect()
}

/// What to add to the numbers of `known`, to put them on the count of `own`.
fn offset(own: &[Numbered], known: &[Numbered], step: i64) -> i64 {
    let (mut least, mut most) = (i64::MIN, i64::MAX);
    let mut guesses = Vec::new();
    for &(end, number) in own {
        let next = known.partition_point(|(other, _)| other.at < end.at);
        for &(other, other_number) in &known[next.saturating_sub(1)..known.len().min(next + 1)] {
            let (apart, level) = (other.at - end.at, number - other_number);
            let steps = (apart as f64 / step as f64).round() as i64;
            // Whatever lies between them, the later one is of a later step.
            match steps {
                1.. => least = least.max(level + 1),
                ..0 => most = most.min(level - 1),
                0 => {}
            }
            let ends_prompt = if apart > 0 { other.is_first_token } else { end.is_first_token };
            guesses.push((ends_prompt && steps != 0, apart.abs(), level + steps));
        }
    }
    guesses.sort_unstable();
    let best = guesses.first().map_or((false, 0), |&(ends_prompt, apart, _)| (ends_prompt, apart));
    let as_good =
        guesses.iter().take(MIN_CASES).filter(|own| own.0 == best.0 && own.1 <= best.1 + step);
    let guess = median(as_good.map(|own| own.2 as f64)).unwrap_or(0.0).round() as i64;
    if least <= most { guess.clamp(least, most) } else { guess }
}

/// Turns numbers back into the steps since the end before. Ends of one step become one.
fn counted(all: Vec<Numbered>, opening_steps: u32, step: i64) -> Vec<StepEnd> {
    let mut ends: Vec<StepEnd> = Vec::with_capacity(all.len());
    let mut reached = all[0].1;
    for (end, number) in all {
        match ends.last_mut() {
            None => ends.push(StepEnd { steps: opening_steps, ..end }),
            Some(last) if end.at - last.at <= step / 2 => last.is_first_token |= end.is_first_token,
            Some(_) => {
                let steps = (number - reached).clamp(1, u32::MAX.into());
                reached += steps;
                ends.push(StepEnd { steps: steps as u32, ..end });
            }
        }
    }
    ends
}
