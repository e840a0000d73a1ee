//! What to send and when: prompts and arrival times, each a function of the seed.

mod agent;
mod arrivals;
mod bounded;
mod chat_template;
mod columns;
mod dataset;
mod extras;
mod lengths;
mod media;
mod prefixes;
mod prompt;
mod questions;
mod session;
mod synthetic;
mod tokenizer;
mod trace;
mod typical;
mod unused_fields;

pub use agent::{AGENT_SYSTEM_TOKENS, agent_system_prompt, agent_tools};
pub use arrivals::{RequestRamp, Schedule, arrival_times, openings, ramped, stretched};
pub use chat_template::{ChatTemplate, SANDBOX_COMMAND, serve_sandbox, set_sandbox_program};
pub use columns::{Filter, PromptFormat};
pub use dataset::{
    Columns, Dataset, DatasetError, Limits, Replay, Selection, Supply, Usage, is_media_file,
    with_number,
};
pub use extras::PromptExtras;
pub use lengths::estimated_tokens;
pub use media::{ImageSizes, Images, MediaPosition};
pub use prompt::{Prompt, grouped};
pub use questions::{Model, OwnQuestion, Quiz, is_question};
pub use session::{Ended, Position, Reply, Session, SessionStream, first_turns, start_part_way};
pub use synthetic::{Corpus, Pauses, Shape, Synthetic, rerank_query};
pub use tokenizer::{LocalTokenizer, Tokenizer, TokenizerError};
pub use trace::{SessionTrace, Trace, TraceError, TraceFile, TraceOptions, TraceSetting};
pub use typical::typical_arrivals;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

/// An endless supply of prompts.
pub type PromptStream = Box<dyn Iterator<Item = Result<Prompt, TokenizerError>> + Send>;

/// Each random choice has a stream of its own, so that changing one leaves the others alone.
#[derive(Clone, Copy)]
enum RandomStream {
    Arrivals,
    Openings,
    Text,
    Order,
    InputLength,
    OutputLength,
    Prefix,
    Image,
    Cycle,
    Pause,
    ImageSize,
    Target,
    Question,
}

fn random(seed: u64, stream: RandomStream, index: u64) -> ChaCha8Rng {
    let mut key = [0; 32];
    for (part, value) in key.chunks_mut(8).zip([seed, stream as u64, index]) {
        part.copy_from_slice(&value.to_le_bytes());
    }
    ChaCha8Rng::from_seed(key)
}

const GOLDEN_RATIO: f64 = 1.618_033_988_749_895;

/// Numbers from 0 to 1 that are spread evenly, however many are taken.
fn spread(number: u64, step: f64) -> f64 {
    ((number + 1) as f64 * step).fract()
}

/// Whether item `number` belongs to an evenly spread `share` of all items. `step` is irrational, so
/// the chosen items never line up with a round robin, or with a choice that uses another step.
fn is_in_share(number: u64, share: f64, step: f64) -> bool {
    spread(number, step) < share
}

/// Which of `count` targets request `number` goes to, when they do not take turns.
pub fn random_target(seed: u64, number: u64, count: u64) -> u64 {
    random(seed, RandomStream::Target, number).random_range(0..count)
}

/// Whether request `number` is among the `share` of requests that the client cancels.
pub fn is_cancelled(number: u64, share: f64) -> bool {
    is_in_share(number, share, std::f64::consts::SQRT_2)
}
