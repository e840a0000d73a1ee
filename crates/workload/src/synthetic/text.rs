//! Readable prompts of an exact length, no two of which begin alike.
//!
//! The tokenizer is asked once which words are single tokens. After that a prompt of n tokens
//! is n words and full stops, so making one needs no tokenizer and leaves the server alone.

use std::sync::Arc;

use rand::RngExt;

use super::vocabulary::{FIRST_WORDS, NOUN, SENTENCE_PATTERNS, WORD_CLASSES};
use super::{Block, Corpus};
use crate::{RandomStream, Tokenizer, TokenizerError, random};

/// A block starts with a title: a first word and this many nouns, which together encode its number.
const TITLE_NOUNS: u32 = 4;
/// A prime that divides no count of words, so that multiplying by it only permutes the titles.
const SHUFFLE: u128 = 2_147_483_647;
/// A sample of this many words shows whether a tokenizer works on whole words at all.
const SAMPLE_WORDS: u32 = 64;
/// More than 1.5 tokens per word means that it splits most words.
const MAX_SAMPLE_TOKENS: u32 = 96;
/// With fewer nouns, there would be too few different titles.
const MIN_NOUNS: usize = 64;
/// So many prompts of this length must be exact before the words are trusted to add up.
const TRIAL_PROMPTS: u64 = 4;
const TRIAL_TOKENS: u32 = 1024;
/// For reserving memory: a word and the space before it.
const BYTES_PER_WORD: usize = 6;
/// A text that will be cut to fit has this many words per token, and some spare, so it is long enough.
const FITTING_WORDS_PER_TOKEN: u32 = 4;
const FITTING_SPARE_WORDS: u32 = 16;
/// How far before the cut an exact length is looked for.
const MAX_BACKTRACK_BYTES: usize = 8;
/// Fitting counts a prompt some 25 times over, which takes minutes for a longer one.
const MAX_FITTED_TOKENS: u32 = 1 << 18;

pub struct Synthetic {
    pub(super) seed: u64,
    /// Decides the text. It is `seed`, unless the same lengths are to get other text.
    pub(crate) text_seed: u64,
    /// Each first word with its tokens.
    first_words: Vec<(&'static str, u32)>,
    classes: [Vec<&'static str>; WORD_CLASSES.len()],
    /// Set when words do not simply add up under this tokenizer, so each prompt must be fitted.
    fit_with: Option<Arc<dyn Tokenizer>>,
    pub(super) has_text: bool,
    /// Its lines take the place of the words.
    pub(super) corpus: Option<Corpus>,
}

impl Synthetic {
    /// Without a tokenizer every word is taken for one token, and lengths are estimates.
    pub fn new(seed: u64, tokenizer: Option<Arc<dyn Tokenizer>>) -> Result<Self, TokenizerError> {
        let first_words = FIRST_WORDS.split_whitespace().map(|word| (word, 1)).collect();
        let classes = WORD_CLASSES.map(|words| words.split_whitespace().collect());
        let plain = Self {
            seed,
            text_seed: seed,
            first_words,
            classes,
            fit_with: None,
            has_text: true,
            corpus: None,
        };
        let Some(tokenizer) = tokenizer else { return Ok(plain) };
        Ok(plain
            .with_single_token_words(&*tokenizer)?
            .unwrap_or(Self { fit_with: Some(tokenizer), ..plain }))
    }

    /// Whether making a prompt asks the tokenizer.
    pub fn tokenizes_each_prompt(&self) -> bool {
        self.fit_with.is_some()
    }

    pub fn with_text_seed(self, text_seed: Option<u64>) -> Self {
        Self { text_seed: text_seed.unwrap_or(self.seed), ..self }
    }

    pub fn with_corpus(self, corpus: Corpus) -> Self {
        Self { corpus: Some(corpus), ..self }
    }

    /// Its prompts have only their lengths, which is all that a prediction needs.
    pub fn without_text(self) -> Self {
        Self { has_text: false, ..self }
    }

    /// The blocks, one after another. Equal blocks at the start of two prompts give equal text.
    pub(crate) fn write(&self, blocks: &[Block]) -> Result<String, TokenizerError> {
        match &self.fit_with {
            Some(tokenizer) => self.fit_to_length(blocks, &**tokenizer),
            None => Ok(self.join_blocks(blocks)),
        }
    }

    fn join_blocks(&self, blocks: &[Block]) -> String {
        let mut text = String::with_capacity(
            blocks.iter().map(|block| block.tokens as usize * BYTES_PER_WORD).sum(),
        );
        for &block in blocks.iter().filter(|block| block.tokens > 0) {
            self.append(block, &mut text);
        }
        text
    }

    pub(crate) fn text(&self, number: u64, tokens: u32) -> String {
        self.join_blocks(&[Block { number, tokens }])
    }

    /// Keeps the words that are single tokens; `None` if prompts made of them do not add up.
    fn with_single_token_words(
        &self,
        tokenizer: &dyn Tokenizer,
    ) -> Result<Option<Self>, TokenizerError> {
        if tokenizer.count(&self.text(0, SAMPLE_WORDS))? > MAX_SAMPLE_TOKENS {
            return Ok(None);
        }
        let mut filtered = Self {
            seed: self.seed,
            text_seed: self.text_seed,
            first_words: Vec::new(),
            classes: Default::default(),
            fit_with: None,
            has_text: true,
            corpus: None,
        };
        for &(word, _) in &self.first_words {
            filtered.first_words.push((word, tokenizer.count(word)?));
        }
        for (kept, words) in filtered.classes.iter_mut().zip(&self.classes) {
            keep_single_tokens(words, filtered.first_words[0], tokenizer, kept)?;
        }
        let fewest_tokens = filtered.first_words.iter().map(|&(_, tokens)| tokens).min();
        if filtered.classes.iter().any(Vec::is_empty)
            || filtered.classes[NOUN].len() < MIN_NOUNS
            || fewest_tokens != Some(1)
        {
            return Ok(None);
        }
        for number in 0..TRIAL_PROMPTS {
            if tokenizer.count(&filtered.text(number, TRIAL_TOKENS))? != TRIAL_TOKENS {
                return Ok(None);
            }
        }
        Ok(Some(filtered))
    }

    /// Appends a title and then random sentences, and stops after exactly the block's tokens.
    fn append(&self, block: Block, text: &mut String) {
        let mut writer = TokenWriter { text, tokens_left: block.tokens };
        self.write_title(block, &mut writer);
        let mut rng = random(self.text_seed, RandomStream::Text, block.number);
        writer.push("", ".");
        while writer.tokens_left > 0 {
            let pattern = rng.random_range(0..SENTENCE_PATTERNS.len() as u32);
            for &class in SENTENCE_PATTERNS[pattern as usize] {
                let words = &self.classes[class];
                writer.push(" ", words[rng.random_range(0..words.len() as u32) as usize]);
            }
            writer.push("", ".");
        }
    }

    /// Writes the block's shuffled number with words as its digits, so no two blocks begin alike.
    fn write_title(&self, block: Block, writer: &mut TokenWriter) {
        let first_words: Vec<_> =
            self.first_words.iter().filter(|&&(_, tokens)| tokens <= block.tokens).collect();
        let nouns = &self.classes[NOUN];
        let starts_text = writer.text.is_empty();
        let first_choices = if starts_text { first_words.len() } else { nouns.len() };
        let titles = first_choices as u128 * (nouns.len() as u128).pow(TITLE_NOUNS);
        let offset = u128::from(random(self.text_seed, RandomStream::Openings, 0).random::<u64>());
        let mut title = (u128::from(block.number) * SHUFFLE + offset) % titles;
        let mut next_digit = |base: usize| {
            let digit = title % base as u128;
            title /= base as u128;
            digit as usize
        };
        if starts_text {
            let &(word, tokens) = first_words[next_digit(first_words.len())];
            writer.text.push_str(word);
            writer.tokens_left -= tokens;
        } else {
            // A first word's length is known only at the start of a text, so a noun takes its place.
            writer.push(" ", nouns[next_digit(nouns.len())]);
        }
        for _ in 0..TITLE_NOUNS {
            writer.push(" ", nouns[next_digit(nouns.len())]);
        }
    }

    /// Cuts a longer text where the tokenizer counts exactly `tokens`.
    fn fit_to_length(
        &self,
        blocks: &[Block],
        tokenizer: &dyn Tokenizer,
    ) -> Result<String, TokenizerError> {
        let tokens: u32 = blocks.iter().map(|block| block.tokens).sum();
        if tokens > MAX_FITTED_TOKENS {
            return Err(TokenizerError(format!(
                "this tokenizer needs each prompt cut to fit, and {tokens} tokens is over the limit of {MAX_FITTED_TOKENS} for that; use shorter prompts, token ids or no tokenizer"
            )));
        }
        let mut text = String::new();
        for (done, block) in blocks.iter().enumerate() {
            self.append(
                Block {
                    tokens: block.tokens * FITTING_WORDS_PER_TOKEN + FITTING_SPARE_WORDS,
                    ..*block
                },
                &mut text,
            );
            let so_far = tokens - blocks[done + 1..].iter().map(|block| block.tokens).sum::<u32>();
            text = Self::cut_to_tokens(text, so_far, tokenizer)?;
        }
        Ok(text)
    }

    fn cut_to_tokens(
        mut text: String,
        tokens: u32,
        tokenizer: &dyn Tokenizer,
    ) -> Result<String, TokenizerError> {
        let mut fitting = 0;
        let mut too_long = text.len();
        while too_long - fitting > 1 {
            let middle = fitting.midpoint(too_long);
            match tokenizer.count(&text[..middle])? {
                count if count <= tokens => fitting = middle,
                _ => too_long = middle,
            }
        }
        // The count does not rise by one with every letter, so try a few ends near the cut.
        for end in (fitting.saturating_sub(MAX_BACKTRACK_BYTES).max(1)..=fitting).rev() {
            for suffix in ["", ".", " a"] {
                text.truncate(end);
                text.push_str(suffix);
                if tokenizer.count(&text)? == tokens {
                    return Ok(text);
                }
            }
        }
        Err(TokenizerError(format!(
            "cannot make a prompt of exactly {tokens} tokens with this tokenizer; try another length, or ‹tokenizer=none›"
        )))
    }
}

/// Appends single tokens to a text, and ignores those past its length.
struct TokenWriter<'a> {
    text: &'a mut String,
    tokens_left: u32,
}

impl TokenWriter<'_> {
    fn push(&mut self, space: &str, token: &str) {
        if self.tokens_left > 0 {
            self.text.extend([space, token]);
            self.tokens_left -= 1;
        }
    }
}

/// Tests many words in one call, and halves a group that has a longer word in it.
fn keep_single_tokens(
    words: &[&'static str],
    (first_word, word_tokens): (&str, u32),
    tokenizer: &dyn Tokenizer,
    kept: &mut Vec<&'static str>,
) -> Result<(), TokenizerError> {
    if tokenizer.count(&format!("{first_word} {}", words.join(" ")))?
        == word_tokens + words.len() as u32
    {
        kept.extend(words);
    } else if words.len() > 1 {
        let (first, second) = words.split_at(words.len() / 2);
        keep_single_tokens(first, (first_word, word_tokens), tokenizer, kept)?;
        keep_single_tokens(second, (first_word, word_tokens), tokenizer, kept)?;
    }
    Ok(())
}
