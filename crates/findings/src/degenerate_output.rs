//! > 40 of 200 replies (20%) were broken: 31 repeated one token, 9 had garbled characters. It starts at 16 requests in flight:
//! > all 85 replies at a lighter load were fine. They made 20% of the output tokens, so the throughput is too high.
//! > Turn off quantization, speculation and prefix caching in turn, and bypass any proxy.
//!
//! **What it means.** The server sent text that no healthy model would. Broken text is often quick to make, and drafts of it
//! are always accepted, so the figures flatter the server. The run misses its SLOs, and is never the better one of two.
//!
//! **What to do.** Find the setting that breaks the replies. `--save-text` stores them.
//!
//! **Rule.** [The scan](answers.md#the-scan) calls each reply sound, odd or degenerate. One of these holds:
//!
//! - More replies are degenerate than one in a hundred, and chance would give so many under 1% of the time.
//! - Odd and degenerate replies together are clearly more common than at a lighter load of the same run or sweep, or
//!   than in the other run of a comparison. That is twice the share plus 5 points, at a chance under 0.1%.

use std::collections::BTreeMap;

use serde_json::json;
use tokentime_analysis::thresholds::{CLEARLY_LONGER, RARE};
use tokentime_analysis::{Answers, Flaw, Row, Tally, Text, mean, ratio};

use crate::broken_answers::{CHANCE, SMALL_CHANCE, SUSPECTS, count, onset};
use crate::words::percent;
use crate::{Case, Code, Finding};

/// A healthy model's loops vary with the prompts and the rounding, so a rise must be this factor and these points.
const RISE: (f64, f64) = (2.0, 0.05);

pub(crate) fn check(case: &Case) -> Option<Finding> {
    let answers = case.figures.answers.as_ref()?;
    by_itself(case, answers).or_else(|| rising_with_load(case, answers))
}

fn by_itself(case: &Case, answers: &Answers) -> Option<Finding> {
    let broken = Some(answers.degenerate())
        .filter(|own| own.bad > 0 && (own.bad == own.of || own.chance_at(RARE) <= CHANCE))?;
    let message = format!(
        "{} were broken: {}.{}{} {SUSPECTS}",
        count(broken, "replies"),
        kinds(&[&answers.flaws]),
        onset(answers.starts.degenerate, false),
        flattery(case.rows, Text::is_degenerate),
    );
    let evidence = json!({
        "degenerate": broken.bad, "scanned": broken.of, "flaws": answers.flaws,
        "from_in_flight": answers.starts.degenerate.map(|start| start.in_flight),
    });
    Some(Finding::warning(Code::DegenerateOutput, message, evidence))
}

fn rising_with_load(case: &Case, answers: &Answers) -> Option<Finding> {
    let sum = |groups: &[tokentime_analysis::AtLoad]| {
        groups.iter().fold(Tally::default(), |sum, own| sum + own.flawed)
    };
    let splits = (1..answers.by_load.len()).map(|at| answers.by_load.split_at(at));
    let rises = splits.map(|(light, heavy)| (sum(light), sum(heavy), heavy[0].in_flight[0]));
    let (light, heavy, from) = rises
        .filter(|&(light, heavy, _)| has_risen(light, heavy))
        .min_by(|a, b| a.1.chance_beside(a.0).total_cmp(&b.1.chance_beside(b.0)))?;
    let mut finding = rise(
        case,
        answers,
        [light, heavy],
        &format!(" with {from} or more requests in flight"),
        "with fewer",
    );
    finding.evidence["from_in_flight"] = from.into();
    Some(finding)
}

/// Of `own` beside `other`, which is `other_name` in the message.
pub(crate) fn beside(own: &Case, other: &Case, other_name: &str) -> Option<Finding> {
    // The simulator says the same sentence again and again.
    let [answers, others] =
        [own, other].map(|side| side.figures.answers.as_ref().filter(|_| !side.figures.simulated));
    let tallies = [others?.flawed(), answers?.flawed()];
    has_risen(tallies[0], tallies[1]).then(|| Some(rise(own, answers?, tallies, "", other_name)))?
}

fn has_risen(usual: Tally, own: Tally) -> bool {
    let least = usual.share().map(|share| RISE.0 * share + RISE.1);
    least.is_some() && own.share() >= least && own.chance_beside(usual) <= SMALL_CHANCE
}

fn rise(
    case: &Case,
    answers: &Answers,
    [usual, own]: [Tally; 2],
    when: &str,
    otherwise: &str,
) -> Finding {
    let message = format!(
        "{}{when} looped or were broken, against {} {otherwise}. In all, {}.{} {SUSPECTS}",
        count(own, "replies"),
        percent(usual.share().unwrap_or(0.0)),
        kinds(&[&answers.flaws, &answers.odd_flaws]),
        flattery(case.rows, |text| text != Text::Sound),
    );
    Finding::warning(Code::DegenerateOutput, message, json!({"flawed": own, "usual": usual}))
}

fn kinds(counts: &[&BTreeMap<Flaw, u64>]) -> String {
    let phrases = [
        (Flaw::RepeatedToken, "repeated one token"),
        (Flaw::RepeatedPhrase, "repeated a phrase"),
        (Flaw::Garbled, "had garbled characters"),
        (Flaw::Whitespace, "ran on in whitespace"),
        (Flaw::Empty, "had no content"),
    ];
    let phrase = |(flaw, words): (Flaw, &str)| {
        let count: u64 = counts.iter().filter_map(|all| all.get(&flaw)).sum();
        (count > 0).then(|| format!("{count} {words}"))
    };
    Vec::from_iter(phrases.into_iter().filter_map(phrase)).join(", ")
}

/// How the bad replies have raised the figures.
fn flattery(rows: &[Row], is_bad: fn(Text) -> bool) -> String {
    let side =
        |wanted| rows.iter().filter(move |row| row.is_ok() && row.text.map(is_bad) == Some(wanted));
    let tokens =
        |wanted| side(wanted).filter_map(|row| row.output_tokens).map(f64::from).sum::<f64>();
    let Some(share) =
        ratio(tokens(true), tokens(true) + tokens(false)).filter(|&share| share >= RARE)
    else {
        return String::new();
    };
    let per_step = [true, false].map(|wanted| mean(side(wanted).filter_map(Row::tokens_per_step)));
    let drafts = match per_step {
        [Some(bad), Some(sound)] if bad >= sound * CLEARLY_LONGER => {
            format!(
                " So is draft acceptance: they had {bad:.1} tokens a step, and the others {sound:.1}."
            )
        }
        [Some(bad), None] if bad >= CLEARLY_LONGER => {
            " So is draft acceptance, since such text is easy to guess.".into()
        }
        _ => String::new(),
    };
    format!(
        " They made {} of the output tokens, so the throughput is too high.{drafts}",
        percent(share)
    )
}
