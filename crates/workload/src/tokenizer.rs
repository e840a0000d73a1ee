//! Counts tokens. Where the count comes from is the caller's choice.

use std::path::Path;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct TokenizerError(pub String);

pub trait Tokenizer: Send + Sync {
    /// The tokens in `text`, without a start token or any other that the tokenizer would add.
    fn count(&self, text: &str) -> Result<u32, TokenizerError>;

    /// Whether it can be asked during a run without loading the server that is being measured.
    fn is_local(&self) -> bool;
}

/// A Hugging Face `tokenizer.json`.
pub struct LocalTokenizer(tokenizers::Tokenizer);

impl LocalTokenizer {
    /// Takes the file, or a folder that holds it.
    pub fn open(path: &Path) -> Result<Self, TokenizerError> {
        let file = if path.is_dir() { path.join("tokenizer.json") } else { path.into() };
        let unusable = |cause: &dyn std::fmt::Display| {
            TokenizerError(format!(
                "cannot load a tokenizer from {}: {cause}; give --tokenizer a tokenizer.json, its folder or a hub name",
                file.display()
            ))
        };
        let text = tokentime_input::open_text(&file)
            .and_then(std::io::read_to_string)
            .map_err(|e| unusable(&e))?;
        Self::parse(&text).map_err(|e| unusable(&e))
    }

    /// Takes the file's text.
    pub fn parse(text: &str) -> Result<Self, TokenizerError> {
        let unusable = |cause: tokenizers::Error| TokenizerError(cause.to_string());
        let mut tokenizer = tokenizers::Tokenizer::from_bytes(text).map_err(unusable)?;
        // Some files ask for every text to be cut or padded to a fixed length.
        tokenizer.with_padding(None).with_truncation(None).map_err(unusable)?;
        Ok(Self(tokenizer))
    }
}

impl Tokenizer for LocalTokenizer {
    fn count(&self, text: &str) -> Result<u32, TokenizerError> {
        let encoding = self.0.encode_fast(text, false);
        encoding
            .map(|tokens| tokens.len() as u32)
            .map_err(|e| TokenizerError(format!("the tokenizer failed: {e}")))
    }

    fn is_local(&self) -> bool {
        true
    }
}
