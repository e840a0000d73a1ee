//! A request whose right answer is known, and what its reply was.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Request, Status, TextHash, TextScan};

/// No ordinary word starts like this, and even very small models copy it.
const CODE_PREFIX: &str = "ZQ";
const CODE_DIGITS: usize = 8;
/// This much of a wrong reply is kept, to be shown.
const KEPT_CHARS: usize = 300;
/// A reply with more code words than this has shown the fault already.
const MAX_CODE_WORDS: usize = 4;

/// A word that only one request's prompt holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CodeWord(u32);

impl CodeWord {
    /// Different numbers give different words, which are far apart: a slip in copying one gives no other.
    pub fn new(seed: u64, number: u64) -> Self {
        const WORDS: u64 = 10u64.pow(CODE_DIGITS as u32);
        /// It has no factor in common with `WORDS`.
        const STEP: u64 = 61_803_399;
        Self(((seed % WORDS + number % WORDS * STEP) % WORDS) as u32)
    }

    /// Each different one, in the order of `text`.
    fn all_in(text: &str) -> Vec<Self> {
        let mut found = Vec::new();
        for start in memchr::memmem::find_iter(text.as_bytes(), CODE_PREFIX) {
            let digits = text[start + CODE_PREFIX.len()..].get(..CODE_DIGITS);
            let word = digits.and_then(|digits| digits.parse().ok()).map(Self);
            found.extend(word.filter(|word| found.len() < MAX_CODE_WORDS && !found.contains(word)));
        }
        found
    }
}

impl fmt::Display for CodeWord {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{CODE_PREFIX}{:0CODE_DIGITS$}", self.0)
    }
}

/// When a question is asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stage {
    /// Of the idle server, before the load.
    Idle,
    /// In the place of one of the load's requests, whose lengths it has.
    Load,
    /// On top of the load, whose requests it cannot stand for.
    Extra,
    /// Of the idle server, after it has been asked before.
    Again,
}

impl Stage {
    pub fn is_under_load(self) -> bool {
        matches!(self, Self::Load | Self::Extra)
    }
}

/// How a run checked its answers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Questions {
    /// Of all the requests.
    pub share: f64,
    /// The user's own questions.
    pub file: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Question {
    pub stage: Stage,
    pub code_word: CodeWord,
    /// A right reply has one of these. Without any, it has the code word.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub expected: Vec<String>,
    /// Absent if no whole reply came.
    pub is_right: Option<bool>,
    /// The start of a wrong reply.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reply: Option<String>,
    /// The hash and the log-probability of each of the reply's first tokens, on the idle server.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub logprobs: Vec<(TextHash, f32)>,
}

impl Question {
    pub fn new(stage: Stage, code_word: CodeWord, expected: Vec<String>) -> Self {
        Self { stage, code_word, expected, is_right: None, reply: None, logprobs: Vec::new() }
    }

    fn is_answered_by(&self, reply: &str) -> bool {
        let reply = reply.to_lowercase();
        match self.expected.as_slice() {
            [] => reply.contains(&self.code_word.to_string().to_lowercase()),
            any => any.iter().any(|answer| has_phrase(&reply, &answer.trim().to_lowercase())),
        }
    }
}

/// `4` is not in `42`. Scripts without spaces have no such boundaries.
fn has_phrase(text: &str, phrase: &str) -> bool {
    let joins = |inner: Option<char>, outer: Option<char>| {
        [inner, outer].iter().all(|c| c.is_some_and(|c| c.is_ascii_alphanumeric()))
    };
    text.match_indices(phrase).any(|(start, _)| {
        !joins(phrase.chars().next(), text[..start].chars().next_back())
            && !joins(phrase.chars().next_back(), text[start + phrase.len()..].chars().next())
    })
}

impl Request {
    /// Notes what is known from the whole `text` of a reply, and from its `answer` without the
    /// reasoning. `hide` takes secrets out of the text that is kept.
    pub fn read_reply(&mut self, text: &str, answer: &str, hide: impl FnOnce(&str) -> String) {
        if self.status != Status::Ok {
            return;
        }
        self.text = Some(TextScan::of(text));
        self.code_words = CodeWord::all_in(text);
        if let Some(question) = &mut self.question {
            // A model that was still reasoning at the limit may have found the answer there.
            let judged = if answer.trim().is_empty() { text } else { answer };
            let is_right = question.is_answered_by(judged);
            question.is_right = Some(is_right);
            question.reply = (!is_right).then(|| hide(judged).chars().take(KEPT_CHARS).collect());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_counts_only_as_whole_words_in_any_case() {
        for (expected, reply, want) in [
            (vec![], "It is zq00000007.", true),
            (vec![], "It is ZQ0000007.", false),
            (vec!["4"], "That makes 42.", false),
            (vec!["4"], "42, no: 4.", true),
            (vec!["Lyon", "Paris "], "PARIS", true),
            (vec!["北京"], "首都是北京市", true),
        ] {
            let expected = expected.into_iter().map(String::from).collect();
            let question = Question::new(Stage::Load, CodeWord(7), expected);
            assert_eq!(question.is_answered_by(reply), want, "{reply}");
        }
    }

    #[test]
    fn code_words_are_found_in_any_text_and_never_repeat() {
        let found = CodeWord::all_in("ZQ ZQ1234 ZQ好好好 xZQ00000012, ZQ00000012 ZQ99999999");
        assert_eq!(found, [CodeWord(12), CodeWord(99_999_999)]);
        let words = (0..100_000).map(|number| CodeWord::new(u64::MAX, number));
        assert_eq!(std::collections::HashSet::<_>::from_iter(words).len(), 100_000);
    }
}
