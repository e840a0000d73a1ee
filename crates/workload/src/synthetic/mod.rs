//! Made-up prompts: which blocks each has, and how long it and its reply are.

mod text;

use std::sync::Arc;

use rand::RngExt;
use tokentime_record::Lengths;

use crate::lengths::draw;
use crate::{Choice, Prompt, PromptStream, TokenizerError, random};
pub use text::Synthetic;

/// Warm-up prompts take their numbers from here up, so the measured ones never depend on them.
const WARMUP_NUMBERS: u64 = 1 << 31;
const PREFIX_NUMBERS: u64 = 3 << 30;
/// Every vocabulary has these, and none keeps its special tokens among them.
const PLAIN_IDS: std::ops::Range<u32> = 1_000..10_000;

/// A stretch of text that its number decides.
#[derive(Clone, Copy)]
pub(crate) struct Block {
    pub(crate) number: u64,
    pub(crate) tokens: u32,
}

#[derive(Clone, Debug)]
pub struct Shape {
    pub input: Lengths,
    pub output: Lengths,
    /// A start that all prompts share, on top of their own length.
    pub prefix_tokens: u32,
    pub token_ids: bool,
}

impl Shape {
    pub fn new(input: Lengths, output: Lengths) -> Self {
        Self { input, output, prefix_tokens: 0, token_ids: false }
    }
}

impl Synthetic {
    pub fn stream(self: Arc<Self>, warmup: bool, skip: u64, shape: Shape) -> PromptStream {
        let first = skip + if warmup { WARMUP_NUMBERS } else { 0 };
        Box::new((first..).map(move |number| self.prompt(number, &shape)))
    }

    fn prompt(&self, number: u64, shape: &Shape) -> Result<Prompt, TokenizerError> {
        let length = |lengths, choice| draw(lengths, &mut random(self.seed, choice, number));
        let own = Block { number, tokens: length(&shape.input, Choice::InputLength) };
        let prefix = Block { number: PREFIX_NUMBERS, tokens: shape.prefix_tokens };
        let prompt =
            self.compose(&[prefix, own][usize::from(prefix.tokens == 0)..], shape.token_ids)?;
        Ok(Prompt { output_tokens: length(&shape.output, Choice::OutputLength), ..prompt })
    }

    pub(crate) fn compose(&self, blocks: &[Block], as_ids: bool) -> Result<Prompt, TokenizerError> {
        let ids = |block: &Block| {
            let mut rng = random(self.seed, Choice::Text, block.number);
            (0..block.tokens).map(move |_| rng.random_range(PLAIN_IDS))
        };
        if as_ids {
            return Ok(Prompt::of_ids(blocks.iter().flat_map(ids).collect()));
        }
        let input_tokens = blocks.iter().map(|block| block.tokens).sum();
        Ok(Prompt { text: self.write(blocks)?, input_tokens, ..Prompt::default() })
    }
}

pub(crate) fn plain_id(number: u64) -> u32 {
    PLAIN_IDS.start + (number % PLAIN_IDS.len() as u64) as u32
}
