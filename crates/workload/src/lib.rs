//! What to send and when: prompts and arrival times, each a function of the seed.

mod arrivals;
mod dataset;
mod synthetic;
mod tokenizer;
mod words;

pub use arrivals::arrival_times;
pub use dataset::{Dataset, DatasetError, Selection};
pub use synthetic::Synthetic;
pub use tokenizer::{LocalTokenizer, Tokenizer, TokenizerError};

use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Prompt {
    /// The whole prompt as plain text.
    pub text: String,
    /// The chat messages, where the prompt is more than one message from the user.
    pub messages: Option<serde_json::Value>,
    pub input_tokens: u32,
    pub output_tokens: u32,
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
}

fn random(seed: u64, choice: Choice, index: u64) -> ChaCha8Rng {
    let mut key = [0; 32];
    for (part, value) in key.chunks_mut(8).zip([seed, choice as u64, index]) {
        part.copy_from_slice(&value.to_le_bytes());
    }
    ChaCha8Rng::from_seed(key)
}
