//! The questions of a run and the code words in its replies, gathered while the run is read.

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;
use tokentime_record::{CodeWord, Question, Request, Stage, TextHash};

use super::Tally;
use crate::mean;

pub(super) struct Asked {
    pub(super) index: u64,
    input_tokens: Option<u32>,
    prompt: Option<TextHash>,
    pub(super) question: Question,
}

/// A reply that held a code word other than its own.
struct Sighting {
    index: Option<u64>,
    word: CodeWord,
}

#[derive(Default)]
pub(crate) struct Exam {
    asked: Vec<Asked>,
    sightings: Vec<Sighting>,
}

/// The wrong answers under load, asked for again of the idle server.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Recheck {
    /// The questions that were wrong under load and right alone, of all but those wrong in both.
    pub only_under_load: Tally,
    /// Further askings of those, alone.
    pub repeats: Tally,
    #[serde(skip)]
    pub(super) indexes: Vec<u64>,
}

/// The tokens of the idle server's replies, by their prompts.
#[derive(Clone, Debug, Default)]
pub struct Logprobs(HashMap<TextHash, Vec<(TextHash, f32)>>);

/// How far two sets of replies to the same prompts lie apart.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Drift {
    pub replies: u64,
    /// Those that went on with another token. Only the tokens before that are compared.
    pub diverged: u64,
    pub tokens: u64,
    /// The mean absolute difference of a token's log-probability, in nats.
    pub mean_difference: Option<f64>,
}

impl Logprobs {
    /// `None` if no prompt has them on both sides.
    pub fn drift(&self, other: &Self) -> Option<Drift> {
        let (mut replies, mut diverged, mut differences) = (0, 0, Vec::new());
        for (own, other) in
            self.0.iter().filter_map(|(prompt, own)| Some((own, other.0.get(prompt)?)))
        {
            let before = differences.len();
            let alike = own.iter().zip(other).take_while(|(a, b)| a.0 == b.0);
            differences.extend(alike.map(|(a, b)| f64::from(a.1 - b.1).abs()));
            replies += 1;
            diverged += u64::from(differences.len() - before < own.len().max(other.len()));
        }
        // Sorted, so that the sum does not depend on the map's order.
        differences.sort_by(f64::total_cmp);
        let tokens = differences.len() as u64;
        (replies > 0).then(|| Drift {
            replies,
            diverged,
            tokens,
            mean_difference: mean(differences),
        })
    }
}

impl Exam {
    pub(crate) fn add(&mut self, request: &Request) {
        let own = request.question.as_ref().map(|question| question.code_word);
        let index = (!request.warmup).then_some(request.index);
        let others = request.code_words.iter().filter(|&&word| Some(word) != own);
        self.sightings.extend(others.map(|&word| Sighting { index, word }));
        self.asked.extend(request.question.as_deref().map(|question| Asked {
            index: request.index,
            input_tokens: request.asked_input_tokens,
            prompt: request.prompt_hash,
            question: question.clone(),
        }));
    }

    /// Puts the questions in the order in which they were sent.
    pub(crate) fn sort(&mut self) {
        self.asked.sort_by_key(|asked| asked.index);
    }

    pub(super) fn at(&self, is_stage: impl Fn(Stage) -> bool) -> impl Iterator<Item = &Asked> {
        self.asked.iter().filter(move |asked| is_stage(asked.question.stage))
    }

    pub(super) fn tally<'a>(asked: impl Iterator<Item = &'a Asked>) -> Tally {
        asked.filter_map(|asked| asked.question.is_right).map(|is_right| !is_right).collect()
    }

    /// Longer prompts are harder, so the idle server's answers say nothing of those.
    pub(super) fn comparable_under_load(&self) -> Tally {
        let longest =
            self.at(|stage| stage == Stage::Idle).filter_map(|asked| asked.input_tokens).max();
        Self::tally(self.at(Stage::is_under_load).filter(|asked| asked.input_tokens <= longest))
    }

    /// Each reply that held another request's code word: its request, if that was one of the
    /// load's, and the word. A word that nobody was given is a slip in copying.
    pub(super) fn leaks(&self) -> Vec<(Option<u64>, CodeWord)> {
        let given = std::collections::HashSet::<_>::from_iter(
            self.asked.iter().map(|asked| asked.question.code_word),
        );
        let known = self.sightings.iter().filter(|seen| given.contains(&seen.word));
        let mut leaks = Vec::from_iter(known.map(|seen| (seen.index, seen.word)));
        leaks.dedup_by(|a, b| a.0.is_some() && a.0 == b.0);
        leaks
    }

    pub(super) fn recheck(&self) -> Option<Recheck> {
        let mut again = BTreeMap::<CodeWord, Vec<bool>>::new();
        for Asked { question, .. } in self.at(|stage| stage == Stage::Again) {
            again.entry(question.code_word).or_default().extend(question.is_right);
        }
        let all = Self::tally(self.at(Stage::is_under_load));
        let (mut recheck, mut rechecked) = (Recheck::default(), 0);
        for asked in
            self.at(Stage::is_under_load).filter(|own| own.question.is_right == Some(false))
        {
            let answers = again.get(&asked.question.code_word).and_then(|all| all.split_first());
            rechecked += u64::from(answers.is_some());
            if let Some((true, later)) = answers {
                recheck.indexes.push(asked.index);
                recheck.repeats =
                    recheck.repeats + later.iter().map(|is_right| !is_right).collect();
            }
        }
        // If only some of the wrong ones were asked again, they stand beside as large a part of the right ones.
        let right =
            ((all.of - all.bad) * rechecked).checked_div(all.bad).filter(|_| rechecked > 0)?;
        let bad = recheck.indexes.len() as u64;
        Some(Recheck { only_under_load: Tally { bad, of: bad + right }, ..recheck })
    }

    pub(super) fn logprobs(&self, stage: Stage) -> Logprobs {
        let given = self.at(|own| own == stage).filter(|asked| !asked.question.logprobs.is_empty());
        Logprobs(
            given
                .filter_map(|asked| Some((asked.prompt?, asked.question.logprobs.clone())))
                .collect(),
        )
    }
}
