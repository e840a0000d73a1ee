//! Prompts whose right answer is known. Each has a code word of its own, and the lengths of one of
//! the load's prompts. When they are asked is left to the caller.

use std::path::Path;
use std::sync::Arc;

use rand::RngExt;
use serde_json::Value;
use tokentime_input::{InputError, for_each_row, member};
use tokentime_record::{CodeWord, Question, Stage};

use crate::synthetic::{Block, QUESTION_NUMBERS};
use crate::{
    Prompt, RandomStream, Synthetic, TokenizerError, estimated_tokens, is_in_share, random,
};

/// The code word's sentence and the question about it, where each digit is a token.
const FRAME_TOKENS: u32 = 24;
/// Enough for a sentence with the code word.
const MIN_REPLY_TOKENS: u32 = 24;
/// One question in this many starts with a prefix that the others of its kind have too.
const SHARING_ONE_IN: u64 = 4;
const QUESTION_COLUMNS: [&str; 5] = ["question", "prompt", "instruction", "query", "input"];
const ANSWER_COLUMNS: [&str; 6] =
    ["expected", "expected_answer", "answer", "answers", "target", "output"];
/// No run asks more, and each is kept in memory.
const MAX_OWN_QUESTIONS: usize = 100_000;
const MAX_QUESTION_BYTES: usize = 1 << 20;
/// A longer answer would not come back word for word.
const MAX_ANSWER_CHARS: usize = 200;

/// Whether request `number` is among the `share` of requests that are questions.
pub fn is_question(number: u64, share: f64) -> bool {
    is_in_share(number, share, std::f64::consts::E)
}

/// One of the user's questions.
#[derive(Clone)]
pub struct OwnQuestion {
    text: String,
    expected: Vec<String>,
}

impl OwnQuestion {
    /// Every row must have a question and its answer, or a list of answers that are each right.
    pub fn read_all(path: &Path) -> Result<Vec<Self>, InputError> {
        let mut all = Vec::new();
        for_each_row(path, &QUESTION_COLUMNS, |row| {
            let own = Self::of_row(&row.value)?;
            all.extend((all.len() < MAX_OWN_QUESTIONS).then_some(own));
            Ok(())
        })?;
        Ok(all)
    }

    fn of_row(row: &Value) -> Result<Self, String> {
        let text = member(row, &QUESTION_COLUMNS).and_then(Value::as_str);
        let text = text.ok_or("it has no question; put its text in a field `question`")?;
        let answers = match member(row, &ANSWER_COLUMNS) {
            Some(Value::Array(any)) => any.as_slice(),
            other => other.map(std::slice::from_ref).unwrap_or_default(),
        };
        let as_text = |answer: &Value| match answer {
            Value::String(text) => Some(text.trim().to_owned()).filter(|text| !text.is_empty()),
            Value::Number(_) | Value::Bool(_) => Some(answer.to_string()),
            _ => None,
        };
        let expected = Vec::from_iter(answers.iter().filter_map(as_text));
        if expected.is_empty() {
            Err("it has no answer; put a word or a phrase in a field `expected`".into())
        } else if expected.iter().any(|answer| answer.chars().count() > MAX_ANSWER_CHARS) {
            Err(format!(
                "its answer is over the limit of {MAX_ANSWER_CHARS} characters; give only the words that a right reply must have"
            ))
        } else if text.len() > MAX_QUESTION_BYTES {
            Err("its question is over the limit of 1 MiB".into())
        } else {
            Ok(Self { text: text.into(), expected })
        }
    }
}

/// What a question takes from the prompt that it is modelled on.
#[derive(Clone, Copy)]
pub struct Model {
    input_tokens: u32,
    output_tokens: u32,
    /// The load's own prefix, if the server has had it.
    prefix: Option<(u64, u32)>,
}

impl Model {
    pub fn of(prompt: &Prompt) -> Self {
        let is_reused = prompt.shared_tokens > Some(0) && prompt.token_ids.is_none();
        Self {
            input_tokens: prompt.input_tokens,
            output_tokens: prompt.output_tokens.max(MIN_REPLY_TOKENS),
            prefix: prompt.prefix.filter(|_| is_reused),
        }
    }
}

pub struct Quiz {
    pub maker: Arc<Synthetic>,
    /// Without any, the question is what the code word is.
    pub own: Arc<[OwnQuestion]>,
    /// The model continues the text, with no chat template around it.
    pub is_plain_text: bool,
}

impl Quiz {
    /// The same `number` and `model` always give the same prompt.
    pub fn ask(&self, number: u64, model: Model, stage: Stage) -> Result<Prompt, TokenizerError> {
        let mut rng = random(self.maker.text_seed, RandomStream::Question, number);
        let first_word = random(self.maker.text_seed, RandomStream::Question, u64::MAX).random();
        let code_word = CodeWord::new(first_word, number);
        let own = (!self.own.is_empty()).then(|| &self.own[rng.random_range(0..self.own.len())]);
        let (question, lead) = own
            .map_or(("What is the code word?", "The code word is"), |own| (&own.text, "Answer:"));
        let frame = FRAME_TOKENS + own.map_or(0, |own| estimated_tokens(&own.text));
        let room = model.input_tokens.saturating_sub(frame);
        let prefix = match model.prefix {
            Some((number, tokens)) => Some(Block { number, tokens }),
            None => (rng.random_range(0..SHARING_ONE_IN) == 0)
                .then_some(Block { number: QUESTION_NUMBERS, tokens: room / 2 }),
        };
        let shared_tokens = prefix.map(|block| block.tokens);
        let filler = room.saturating_sub(shared_tokens.unwrap_or(0));
        let depth = rng.random_range(0..=filler);
        let block = |part, tokens| Block { number: QUESTION_NUMBERS + 2 * number + part, tokens };
        let before = self.words(prefix.into_iter().chain([block(1, depth)]))?;
        let after = self.words([block(2, filler - depth)])?;
        let mut text = format!("{before} The code word is {code_word}. {after}").trim().to_owned();
        text.extend(["\n\n", question]);
        if self.is_plain_text {
            text.extend(["\n", lead]);
        }
        let expected = own.map(|own| own.expected.clone()).unwrap_or_default();
        Ok(Prompt {
            text,
            input_tokens: shared_tokens.unwrap_or(0) + filler + frame,
            output_tokens: model.output_tokens,
            shared_tokens,
            question: Some(Question::new(stage, code_word, expected).into()),
            ..Prompt::default()
        })
    }

    /// Filler that ends like a sentence.
    fn words(&self, blocks: impl IntoIterator<Item = Block>) -> Result<String, TokenizerError> {
        let blocks = Vec::from_iter(blocks.into_iter().filter(|block| block.tokens > 0));
        let text = self.maker.write(&blocks)?;
        Ok(if text.is_empty() || text.ends_with('.') { text } else { text + "." })
    }
}

#[test]
fn questions_have_the_loads_length_and_their_code_words_at_every_depth() {
    let maker = Synthetic::new(1, None).unwrap().into();
    let quiz = Quiz { maker, own: [].into(), is_plain_text: false };
    let model = Model::of(&Prompt { input_tokens: 1000, output_tokens: 50, ..Prompt::default() });
    let all = Vec::from_iter((0..200).map(|number| quiz.ask(number, model, Stage::Load).unwrap()));
    let mut in_each_fifth = [0; 5];
    for prompt in &all {
        // Without a tokenizer, each word and each full stop stands for a token.
        let tokens = prompt.text.split_whitespace().count() + prompt.text.matches('.').count();
        assert!((985..=1000).contains(&tokens) && prompt.output_tokens == 50, "{tokens}");
        let word = prompt.question.as_ref().unwrap().code_word.to_string();
        assert_eq!(all.iter().filter(|other| other.text.contains(&word)).count(), 1);
        in_each_fifth[prompt.text.find(&word).unwrap() * 5 / prompt.text.len()] += 1;
    }
    assert!(in_each_fifth.iter().all(|&count| count >= 15), "{in_each_fifth:?}");
    let sharing = Vec::from_iter(all.iter().filter(|prompt| prompt.shared_tokens == Some(488)));
    assert!((30..70).contains(&sharing.len()));
    assert!(sharing.iter().all(|prompt| prompt.text[..1500] == sharing[0].text[..1500]));
}
