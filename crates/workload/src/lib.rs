//! What to send and when: prompts and arrival times, each a function of the seed.

mod arrivals;
mod dataset;
mod lengths;
mod synthetic;
mod tokenizer;
mod words;

pub use arrivals::{Schedule, arrival_times, stretched};
pub use dataset::{Dataset, DatasetError, Limits, Selection};
pub use synthetic::{Shape, Synthetic};
pub use tokenizer::{LocalTokenizer, Tokenizer, TokenizerError};

use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Prompt {
    /// The whole prompt as plain text.
    pub text: String,
    /// The chat messages, where the prompt is more than one message from the user.
    pub messages: Option<serde_json::Value>,
    /// Sent instead of the text, which then only spells them.
    pub token_ids: Option<Vec<u32>>,
    pub input_tokens: u32,
    pub output_tokens: u32,
}

impl Prompt {
    fn of_ids(ids: Vec<u32>) -> Self {
        let text = ids.iter().map(u32::to_string).collect::<Vec<_>>().join(" ");
        Self { text, input_tokens: ids.len() as u32, token_ids: Some(ids), ..Self::default() }
    }
}

/// An endless supply of prompts.
pub type PromptStream = Box<dyn Iterator<Item = Result<Prompt, TokenizerError>> + Send>;

/// Each random choice has a stream of its own, so that changing one leaves the others alone.
#[derive(Clone, Copy)]
enum Choice {
    Arrivals,
    Openings,
    Text,
    Order,
    InputLength,
    OutputLength,
}

fn random(seed: u64, choice: Choice, index: u64) -> ChaCha8Rng {
    let mut key = [0; 32];
    for (part, value) in key.chunks_mut(8).zip([seed, choice as u64, index]) {
        part.copy_from_slice(&value.to_le_bytes());
    }
    ChaCha8Rng::from_seed(key)
}
