//! What is asked before a run: the server's models, its tokenizer, or one from the hub.
//! None of it generates a token.

mod hub;
mod identity;
mod tokenize;

pub use hub::hub_tokenizer;
pub use identity::{Identity, identify};
pub use tokenize::ServerTokenizer;
