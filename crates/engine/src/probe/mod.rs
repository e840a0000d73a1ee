//! What is asked before a run: the server's models, its tokenizer and its profiler.
//! None of it generates a token.

mod addresses;
mod identity;
mod profiler;
mod setup;
mod tokenize;

pub use addresses::spread_connections;
pub use identity::{Identity, identify};
pub(crate) use profiler::{Switch, switch_profiler};
pub use setup::{engine_setup, router_workers};
pub use tokenize::ServerTokenizer;

/// A tree of JSON takes up to 300 bytes a value. The longest lists of models have half as many.
const MAX_JSON_VALUES: usize = 500_000;

/// What a server says about itself; null if that is not JSON, or is too large to hold.
fn parse_json(body: &[u8]) -> serde_json::Value {
    let values = body.iter().filter(|byte| matches!(byte, b',' | b'[' | b'{')).count();
    if values > MAX_JSON_VALUES {
        return serde_json::Value::Null;
    }
    serde_json::from_slice(body).unwrap_or_default()
}
