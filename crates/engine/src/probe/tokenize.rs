//! Counts tokens with a server's `/tokenize`.

use std::sync::{Mutex, PoisonError};

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;
use tokentime_record::{ErrorKind, Failure, Nanos};
use tokentime_workload::{Tokenizer, TokenizerError};

use crate::Client;

/// The first request only checks that the route exists, so it gets little time.
const FIRST_TIMEOUT: Nanos = Nanos::from_secs(2);
const TIMEOUT: Nanos = Nanos::from_secs(30);
const SAMPLE: &str = "The capital of France is";

#[derive(Default, Deserialize)]
struct Tokenized {
    /// Only their number is kept.
    tokens: Option<Vec<IgnoredAny>>,
    count: Option<u64>,
}

pub struct ServerTokenizer {
    client: Mutex<Client>,
    model: Option<String>,
}

impl ServerTokenizer {
    /// Fails if the server has no `/tokenize` that works.
    pub fn new(client: Client, model: Option<&str>) -> Result<Self, Failure> {
        let tokenizer = Self { client: client.into(), model: model.map(String::from) };
        // llama.cpp answers a request that it did not understand with no tokens.
        match tokenizer.request_count(SAMPLE, false, FIRST_TIMEOUT)? {
            0 => Err(Failure::new(ErrorKind::Empty, "it found no tokens in a sentence")),
            _ => Ok(tokenizer),
        }
    }

    fn request_count(
        &self,
        text: &str,
        adds_special: bool,
        timeout: Nanos,
    ) -> Result<u32, Failure> {
        // vLLM and SGLang read `prompt` and llama.cpp reads `content`; each ignores the other.
        let mut body = json!({"prompt": text, "content": text, "add_special_tokens": adds_special});
        if adds_special {
            body["add_special"] = true.into();
        }
        if let Some(model) = &self.model {
            body["model"] = model.as_str().into();
        }
        let mut client = self.client.lock().unwrap_or_else(PoisonError::into_inner);
        let path = client.route.address.root_path("tokenize");
        let reply = client.fetch(&path, Some(body.to_string().as_bytes()), timeout)?.into_body()?;
        let reply: Tokenized = serde_json::from_slice(&reply).unwrap_or_default();
        let count = reply.tokens.map(|tokens| tokens.len() as u64).or(reply.count);
        count
            .map(|count| count as u32)
            .ok_or_else(|| Failure::new(ErrorKind::Protocol, "its reply has no tokens"))
    }
}

fn failed(failure: Failure) -> TokenizerError {
    TokenizerError(format!(
        "the server's /tokenize failed: {failure}; give ‹tokenizer› a file, or use ‹tokenizer=none›"
    ))
}

impl Tokenizer for ServerTokenizer {
    fn count(&self, text: &str) -> Result<u32, TokenizerError> {
        self.request_count(text, false, TIMEOUT).map_err(failed)
    }

    fn added_tokens(&self) -> Result<u32, TokenizerError> {
        let with_added = self.request_count(SAMPLE, true, TIMEOUT).map_err(failed)?;
        Ok(with_added.saturating_sub(self.count(SAMPLE)?))
    }

    fn is_local(&self) -> bool {
        false
    }
}
