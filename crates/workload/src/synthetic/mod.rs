//! Synthetic prompts: which blocks each has, and how long it and its reply are.

mod corpus;
mod text;
mod vocabulary;

use std::sync::{Arc, OnceLock};

use rand::RngExt;
use rand::seq::IndexedRandom;
use tokentime_record::{Lengths, Nanos, Partition, Prefixes};

use crate::lengths::draw;
use crate::session::Conversation;
use crate::{
    GOLDEN_RATIO, Prompt, PromptStream, RandomStream, Session, SessionStream, TokenizerError,
    is_in_share, random,
};
pub use corpus::Corpus;
pub use text::Synthetic;

// Each kind of block takes its numbers from a range of its own, so that the kinds never share text.
const WARMUP_NUMBERS: u64 = 1 << 31;
const PREFIX_NUMBERS: u64 = 1 << 32;
pub(crate) const TRACE_NUMBERS: u64 = 1 << 33;
const QUERY_NUMBER: u64 = PREFIX_NUMBERS - 1;
const TURN_NUMBERS: u64 = 1 << 34;
pub(crate) const QUESTION_NUMBERS: u64 = 1 << 62;
/// Token ids that are safe to send: every vocabulary has these, and none keeps its special tokens among them.
const PLAIN_IDS: std::ops::Range<u32> = 1_000..10_000;

/// A piece of a prompt. Its text depends only on the seed, its number and its length.
#[derive(Clone, Copy)]
pub(crate) struct Block {
    pub(crate) number: u64,
    pub(crate) tokens: u32,
}

#[derive(Clone, Debug)]
pub struct Shape {
    pub input: Lengths,
    pub output: Lengths,
    /// Each prompt takes one of these pairs of lengths, in place of `input` and `output`.
    pub pairs: Option<Arc<[(u32, u32)]>>,
    pub prefixes: Option<Prefixes>,
    pub token_ids: bool,
    pub partition: Partition,
    /// The tokens that the server's chat template adds, once known. They are subtracted from each length.
    pub template: Option<Arc<OnceLock<i64>>>,
}

/// From a reply to the next turn.
#[derive(Clone, Copy, Debug)]
pub enum Pauses {
    Fixed(Nanos),
    /// Log-normal, with this mean and as large a standard deviation.
    Varied(Nanos),
}

impl Default for Shape {
    /// For a trace, which has lengths of its own.
    fn default() -> Self {
        Self::new(Lengths::Fixed(1), Lengths::Fixed(1))
    }
}

impl Shape {
    pub fn new(input: Lengths, output: Lengths) -> Self {
        Self {
            input,
            output,
            pairs: None,
            prefixes: None,
            token_ids: false,
            partition: Partition::WHOLE,
            template: None,
        }
    }

    pub(crate) fn template_tokens(&self) -> u32 {
        self.template.as_ref().and_then(|known| u32::try_from(*known.get()?).ok()).unwrap_or(0)
    }
}

impl Synthetic {
    pub fn stream(self: Arc<Self>, warmup: bool, skip: u64, shape: Shape) -> PromptStream {
        let first = skip + if warmup { WARMUP_NUMBERS } else { 0 };
        Box::new(
            shape.partition.numbers(first).map(move |number| self.opening(first, number, &shape)),
        )
    }

    /// Conversations of so many turns. In an agent's, each turn after the first is a tool's result.
    pub fn sessions(
        self: Arc<Self>,
        skip: u64,
        shape: Shape,
        turns: u32,
        pauses: Pauses,
        is_agent: bool,
    ) -> SessionStream {
        Box::new(shape.partition.numbers(skip).map(move |number| {
            let later = (1..turns).map(|turn| {
                let number = number + u64::from(turn) * TURN_NUMBERS;
                Ok((self.turn(number, None, 0, &shape)?, self.pause(pauses, number)))
            });
            let later = later.collect::<Result<_, _>>()?;
            Ok(Session::from(Conversation::new(
                self.opening(skip, number, &shape)?,
                later,
                is_agent,
            )))
        }))
    }

    fn opening(&self, first: u64, number: u64, shape: &Shape) -> Result<Prompt, TokenizerError> {
        let prefix = shape.prefixes.map(|prefixes| self.prefix(prefixes, first, number));
        let template = shape.template.as_ref().and_then(|known| known.get().copied()).unwrap_or(0);
        let prompt = self.turn(number, prefix.map(|(block, _)| block), template, shape)?;
        Ok(Prompt {
            shared_tokens: prefix.map(|(_, shared)| shared),
            prefix: prefix.map(|(block, _)| (block.number, block.tokens)),
            ..prompt
        })
    }

    fn pause(&self, pauses: Pauses, number: u64) -> Nanos {
        match pauses {
            Pauses::Fixed(pause) => pause,
            Pauses::Varied(mean) => {
                let millis = Lengths::LogNormal { mean: mean.millis(), std: mean.millis() };
                let mut rng = random(self.seed, RandomStream::Pause, number);
                Nanos::from_millis(draw(&millis, &mut rng).into())
            }
        }
    }

    /// A prompt's prefix, and how many of its tokens were sent before. The first prompts each
    /// introduce one prefix of the pool. A later prompt reuses one of those, or has a new one.
    fn prefix(&self, prefixes: Prefixes, first: u64, number: u64) -> (Block, u32) {
        let block = |owner: u64| Block { number: owner + PREFIX_NUMBERS, tokens: prefixes.tokens };
        let pool = u64::from(prefixes.pool);
        let is_hit = number - first >= pool && is_in_share(number, prefixes.hits, GOLDEN_RATIO);
        if !is_hit {
            return (block(number), 0);
        }
        let reused = random(self.seed, RandomStream::Prefix, number).random_range(0..pool);
        (block(first + reused), prefixes.tokens)
    }

    fn turn(
        &self,
        number: u64,
        prefix: Option<Block>,
        template: i64,
        shape: &Shape,
    ) -> Result<Prompt, TokenizerError> {
        let length = |lengths, choice| draw(lengths, &mut random(self.seed, choice, number));
        let pair = shape.pairs.as_ref().and_then(|pairs| {
            pairs.choose(&mut random(self.seed, RandomStream::InputLength, number))
        });
        let (input, output_tokens) = pair.copied().unwrap_or_else(|| {
            let input = length(&shape.input, RandomStream::InputLength);
            (input, length(&shape.output, RandomStream::OutputLength))
        });
        let tokens = (i64::from(input) - template).clamp(1, Lengths::MAX.into()) as u32;
        let prompt = self.compose(
            &Vec::from_iter(prefix.into_iter().chain([Block { number, tokens }])),
            shape.token_ids,
        )?;
        Ok(Prompt { output_tokens, ..prompt })
    }

    pub(crate) fn compose(&self, blocks: &[Block], as_ids: bool) -> Result<Prompt, TokenizerError> {
        let ids = |block: &Block| {
            let mut rng = random(self.text_seed, RandomStream::Text, block.number);
            (0..block.tokens).map(move |_| rng.random_range(PLAIN_IDS))
        };
        let input_tokens = blocks.iter().map(|block| block.tokens).sum();
        if !self.has_text {
            return Ok(Prompt { input_tokens, ..Prompt::default() });
        }
        if as_ids {
            return Ok(Prompt::from_ids(blocks.iter().flat_map(ids).collect()));
        }
        if let Some(corpus) = &self.corpus {
            return Ok(corpus.write(blocks, self.text_seed));
        }
        Ok(Prompt { text: self.write(blocks)?, input_tokens, ..Prompt::default() })
    }
}

/// Text of about this length, which is the same in every run.
pub fn rerank_query(tokens: u32) -> Result<String, TokenizerError> {
    Ok(Synthetic::new(0, None)?.text(QUERY_NUMBER, tokens))
}

pub(crate) fn plain_id(number: u64) -> u32 {
    PLAIN_IDS.start + (number % PLAIN_IDS.len() as u64) as u32
}
