//! Reads the engine's settings from a page of metrics.

use tokentime_record::Exporter;

use crate::prometheus;

/// The tokens that one engine's KV cache holds, from vLLM's `cache_config_info`.
///
/// Older versions give only a count of blocks. That is not used: blocks times their size is wrong
/// for models with several kinds of layer, and is a sum under data parallelism.
pub fn kv_cache_tokens(page: &str) -> Option<u64> {
    prometheus::series(page)
        .filter(|series| matches!(Exporter::of(series.name), Some((_, "cache_config_info"))))
        .find_map(|series| series.label("kv_cache_size_tokens")?.parse().ok())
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
        ("another exporter", stated.replace("vllm:", "other:"), None),
    ] {
        assert_eq!(kv_cache_tokens(&page), want, "{name}");
    }
}
