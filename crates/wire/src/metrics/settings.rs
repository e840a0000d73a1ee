//! Reads the engine's settings from a page of metrics.

use serde_json::{Value, json};
use tokentime_record::Exporter;

use crate::prometheus;

/// One engine's settings under the names of `Engine`, from vLLM's `cache_config_info` or Dynamo's gauges.
///
/// Older versions of vLLM give only a count of blocks. That is not used: blocks times their size is wrong
/// for models with several kinds of layer, and is a sum under data parallelism.
pub fn engine_settings(page: &str) -> Value {
    let mut found = json!({});
    for series in prometheus::series(page) {
        let label = |name| series.label(name).and_then(|text| text.parse::<u64>().ok());
        let gauge = Some(series.value as u64).filter(|&value| value > 0);
        let settings: &[_] = match Exporter::of(series.name).map(|(_, name)| name) {
            Some("cache_config_info") => &[
                ("kv_cache_tokens", label("kv_cache_size_tokens")),
                ("block_tokens", label("block_size")),
            ],
            Some("model_max_num_seqs") => &[("max_batch_size", gauge)],
            Some("model_max_num_batched_tokens") => &[("max_num_tokens", gauge)],
            Some("model_kv_cache_block_size") => &[("block_tokens", gauge)],
            Some("model_total_kv_blocks") => &[("blocks", gauge)],
            _ => &[],
        };
        for &(name, value) in settings.iter().filter(|(_, value)| value.is_some()) {
            found[name] = json!(value);
        }
    }
    if let Some((blocks, size)) = found["blocks"].as_u64().zip(found["block_tokens"].as_u64()) {
        found["kv_cache_tokens"] = json!(blocks.checked_mul(size));
    }
    found
}

#[test]
fn the_cache_size_is_what_one_engine_states() {
    let line = |labels: &str| format!("vllm:cache_config_info{{{labels}}} 1.0\n");
    let stated = line(r#"block_size="128",kv_cache_size_tokens="23296",num_gpu_blocks="182""#);
    for (name, page, want) in [
        ("stated", stated.clone(), Some(23_296)),
        ("two engines", stated.repeat(2), Some(23_296)),
        ("unset", line(r#"kv_cache_size_tokens="None""#), None),
        ("only blocks", line(r#"block_size="16",num_gpu_blocks="100""#), None),
        (
            "Dynamo",
            "dynamo_frontend_model_kv_cache_block_size 64\ndynamo_frontend_model_total_kv_blocks 100\n".into(),
            Some(6400),
        ),
        ("another exporter", stated.replace("vllm:", "other:"), None),
    ] {
        assert_eq!(engine_settings(&page)["kv_cache_tokens"].as_u64(), want, "{name}");
    }
}
