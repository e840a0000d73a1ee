//! What the scan and the questions found, whether or not it is a fault.

use tokentime_analysis::{Answers, Drift, Flaw};
use tokentime_summary::{LogprobDrift, Summary};

use crate::format::{counted, joined, whole};
use crate::page::Page;

/// The short report quotes this many wrong replies, and this much of each.
const SHORT: (usize, usize) = (2, 100);

/// Nothing if the replies were only scanned, and all is as usual.
pub(super) fn short(summary: &Summary, page: &mut Page) {
    let is_notable = |own: &&Answers| {
        own.checked.is_some()
            || own.degenerate > 0
            || own.odd_flaws.contains_key(&Flaw::Empty)
            || may_be_stuck(own, summary)
    };
    if let Some(answers) = summary.answers.as_ref().filter(is_notable) {
        page.field("Answers", &counts(answers, summary));
    }
}

pub(super) fn short_examples(summary: &Summary, page: &mut Page) {
    examples(summary, SHORT, page);
}

pub(super) fn full(summary: &Summary, page: &mut Page) {
    if let Some(answers) = &summary.answers {
        page.field("Answers", &counts(answers, summary));
        examples(summary, (usize::MAX, usize::MAX), page);
    }
}

/// Most replies repeat one token, and the prompts leave it open why.
fn may_be_stuck(answers: &Answers, summary: &Summary) -> bool {
    let stuck = answers.odd_flaws.get(&Flaw::RepeatedToken);
    stuck.is_some_and(|stuck| 2 * stuck > answers.scanned) && !summary.has_broken_answers()
}

/// Why the checks could not clear the answers, if they could not.
pub(crate) fn doubt(summary: &Summary) -> Option<&'static str> {
    let answers =
        summary.answers.as_ref().filter(|_| !summary.has_broken_answers() && !summary.simulated)?;
    if answers.idle.is_some_and(|idle| 2 * idle.bad >= idle.of) {
        Some(
            "The idle server got half of its questions wrong or more, so the model is too small for them, or is broken at every load. The same check in `tokentime ab`, against a server that you trust, would tell.",
        )
    } else if answers.checked.is_none() && may_be_stuck(answers, summary) {
        Some(
            "Most replies repeat one word. A healthy model may do that with made-up prompts; checking the answers would tell.",
        )
    } else {
        None
    }
}

fn counts(answers: &Answers, summary: &Summary) -> String {
    let count = |count: u64| whole(count as f64);
    let empty = answers.odd_flaws.get(&Flaw::Empty).copied().unwrap_or(0);
    let odd = [(answers.odd - empty, "looped"), (empty, "had no content")];
    let odd = joined(
        odd.map(|(many, what)| (many > 0).then(|| format!("{} {what}", count(many)))),
        " and ",
    );
    let is_fine = !summary.has_broken_answers();
    let sentences = [
        Some(format!("{} of {} replies were degenerate.", count(answers.degenerate), count(answers.scanned))),
        (!odd.is_empty() && is_fine).then(|| format!("{odd}, as a healthy model may with such prompts.")),
        questions(answers),
        answers.unanswered.filter(|&many| many > 0).map(|many| format!("{} got no whole reply.", counted(many, "question"))),
        answers.checked.filter(|&checked| is_fine && checked < Answers::ENOUGH_QUESTIONS && doubt(summary).is_none()).map(|_| {
            format!("It takes {} questions to be sure of finding a fault in one answer of ten; run for longer.", Answers::ENOUGH_QUESTIONS)
        }),
    ];
    joined(sentences, " ")
}

fn questions(answers: &Answers) -> Option<String> {
    let idle = answers.idle.map(|idle| format!(" ({} of {} when idle)", idle.bad, idle.of));
    Some(format!(
        "{} of {} went wrong under load{}, and {} crossed.",
        answers.wrong?,
        counted(answers.checked?, "question"),
        idle.unwrap_or_default(),
        answers.leaked?,
    ))
}

fn examples(summary: &Summary, (most, chars): (usize, usize), page: &mut Page) {
    for example in summary.answers.iter().flat_map(|answers| &answers.examples).take(most) {
        let who =
            example.index.map_or("The idle server".into(), |index| format!("Request {index}"));
        let reply: String = example.reply.chars().take(chars).collect();
        let more = if reply.len() < example.reply.len() { "…" } else { "" };
        let alone = if example.is_right_alone { ", and did alone" } else { "" };
        page.field(
            "Wrong reply",
            &format!("{who} should have said {}{alone}. It said {reply:?}{more}", example.expected),
        );
    }
}

pub(crate) fn logprobs(drift: &LogprobDrift) -> String {
    let describe = |drift: Drift| {
        let by = drift.mean_difference.map(|nats| {
            format!("{nats:.4} nats a token over {}, and ", counted(drift.tokens, "token"))
        });
        format!(
            "{}other tokens in {} of {} replies",
            by.unwrap_or_default(),
            drift.diverged,
            drift.replies
        )
    };
    let itself = drift
        .base_against_itself
        .map(|own| format!(" The base against itself: {}.", describe(own)));
    format!(
        "Idle, the new run differs from the base by {}.{}",
        describe(drift.new_against_base),
        itself.unwrap_or_default()
    )
}
