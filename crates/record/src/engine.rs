//! How the engine under test was set up, as far as it or the user tells.

use serde::{Deserialize, Serialize};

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
    pub max_batch_size: Option<u32>,
    pub max_num_tokens: Option<u32>,
    pub max_sequence_length: Option<u32>,
    pub scheduling_policy: Option<String>,
    /// The share of free memory that the KV cache may take, from 0 to 1.
    pub kv_cache_fraction: Option<f64>,
    pub decoding_mode: Option<String>,
    pub max_draft_tokens: Option<u32>,
}

impl Engine {
    /// Takes each detail that `told` has, under our name or SGLang's. One of another type is passed over.
    pub fn learn(&mut self, told: &serde_json::Value) {
        const OTHER_NAMES: [(&str, &str); 4] = [
            ("max_batch_size", "max_running_requests"),
            ("max_sequence_length", "context_length"),
            ("scheduling_policy", "schedule_policy"),
            ("decoding_mode", "speculative_algorithm"),
        ];
        let Ok(serde_json::Value::Object(names)) = serde_json::to_value(&*self) else { return };
        for name in names.keys() {
            let other = OTHER_NAMES.iter().find(|(ours, _)| ours == name).map_or("", |pair| pair.1);
            // Python's missing value ends up in files as a word.
            let given = [&told[name], &told[other]]
                .into_iter()
                .find(|value| !value.is_null() && *value != "None");
            if let Some(value) = given {
                let mut changed = serde_json::json!(self);
                changed[name] = value.clone();
                *self = serde_json::from_value(changed).unwrap_or_else(|_| self.clone());
            }
        }
    }

    /// Each detail of this, or else of `other`.
    pub fn or(&self, other: &Self) -> Self {
        let mut both = other.clone();
        both.learn(&serde_json::json!(self));
        both
    }
}
