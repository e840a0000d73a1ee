//! How the engine under test was set up, as far as the engine or the user reports it.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Pool, Software};

/// A server that a router says it sends requests to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Worker {
    pub url: String,
    pub pool: Option<Pool>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Engine {
    pub version: Option<String>,
    pub backend: Option<String>,
    pub model_path: Option<String>,
    pub engine_dir: Option<String>,
    pub dtype: Option<String>,
    pub kv_cache_dtype: Option<String>,
    pub quantization: Option<String>,
    pub tp_size: Option<u32>,
    pub pp_size: Option<u32>,
    pub ep_size: Option<u32>,
    /// The most requests that run together.
    pub max_batch_size: Option<u32>,
    /// The most tokens in one step, which is also the largest prefill chunk.
    pub max_num_tokens: Option<u32>,
    pub max_sequence_length: Option<u32>,
    pub scheduling_policy: Option<String>,
    /// The share of free memory that the KV cache may take, from 0 to 1.
    pub kv_cache_fraction: Option<f64>,
    /// The tokens that the KV cache holds. With data parallelism, that of one engine.
    pub kv_cache_tokens: Option<u64>,
    /// The cache keeps whole blocks of this many tokens.
    pub block_tokens: Option<u32>,
    pub decoding_mode: Option<String>,
    pub max_draft_tokens: Option<u32>,
}

impl Engine {
    /// Copies each field that `reported` has, under our name or a server's.
    /// A value of the wrong type is ignored.
    pub fn update_from(&mut self, reported: &Value) {
        let Value::Object(fields) = json!(self) else { return };
        // Python's missing value ends up in files as the word "None".
        let is_present = |value: &&Value| !value.is_null() && **value != "None";
        for field in fields.keys() {
            let aliased = Software::setting_aliases(field).map(|alias| &reported[alias]);
            let Some(value) = [&reported[field]].into_iter().chain(aliased).find(is_present) else {
                continue;
            };
            let mut changed = json!(self);
            changed[field] = value.clone();
            if let Ok(engine) = serde_json::from_value(changed) {
                *self = engine;
            }
        }
    }

    /// Each field of `self`, or of `other` where `self` lacks it.
    pub fn or(&self, other: &Self) -> Self {
        let mut both = other.clone();
        both.update_from(&json!(self));
        both
    }
}
