//! What a server or a gateway says about where and how it served a request.

use std::collections::BTreeMap;

/// Short texts by their names: those below, and the headers in `GATEWAY_HEADERS`.
pub type Facts = BTreeMap<String, String>;

pub const MODEL: &str = "model";
/// These two are what another client asked for, through the proxy.
pub const ASKED_MODEL: &str = "asked_model";
pub const API: &str = "api";
pub const PROVIDER: &str = "provider";
pub const SERVICE_TIER: &str = "service_tier";
/// The engines that read its prompt and wrote its reply.
pub const PREFILL_WORKER: &str = "prefill_worker";
pub const DECODE_WORKER: &str = "decode_worker";
/// The data-parallel rank of that decode worker.
pub const DECODE_RANK: &str = "decode_rank";
/// A hash of the schema or grammar that the request itself brought.
pub const SCHEMA: &str = "schema";

/// Real names are much shorter, and each is stored with every request.
pub const MAX_BYTES: usize = 200;

/// Headers that say which of a few ways a request went. Others are not kept: they may hold secrets.
pub const GATEWAY_HEADERS: [&str; 17] = [
    "x-litellm-model-id",
    "x-litellm-model-group",
    "x-litellm-attempted-fallbacks",
    "x-litellm-attempted-retries",
    "x-portkey-last-used-option-index",
    "x-portkey-retry-attempt-count",
    "x-portkey-cache-status",
    "cf-aig-step",
    "cf-aig-cache-status",
    "helicone-cache",
    "helicone-fallback-index",
    "ngrok-aig-model",
    "ngrok-aig-attempts",
    "x-bifrost-provider",
    "x-ms-deployment-name",
    "x-ms-region",
    "x-envoy-attempt-count",
];
