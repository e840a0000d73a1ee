//! Counts tokens. Where the count comes from is the caller's choice.

use std::path::Path;

use tokenizers::PostProcessor;

use crate::bounded::{check_json_size, read_text};

/// About twice the file of a vocabulary of 262,144 tokens.
const MAX_FILE_BYTES: usize = 64 << 20;
/// Each merge is a JSON list. This is about twice the merges of such a vocabulary.
const MAX_CONTAINERS: usize = 1_000_000;
/// Tokenizing takes over 100 times the text's memory, so a longer text is counted in pieces.
const MAX_PIECE_BYTES: usize = 1 << 20;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct TokenizerError(pub String);

pub trait Tokenizer: Send + Sync {
    /// The tokens in `text`, without a start token or any other that the tokenizer would add.
    fn count(&self, text: &str) -> Result<u32, TokenizerError>;

    /// How many tokens it adds to a prompt, such as a start token. Zero if it cannot tell.
    fn added_tokens(&self) -> Result<u32, TokenizerError> {
        Ok(0)
    }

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
                "cannot load a tokenizer from {}: {cause}; give ‹tokenizer› a tokenizer.json, its folder or a hub name",
                file.display()
            ))
        };
        let text = read_text(&file, MAX_FILE_BYTES).map_err(|e| unusable(&e))?;
        check_json_size(&text, MAX_CONTAINERS).map_err(|e| unusable(&e))?;
        Self::parse(&text).map_err(|e| unusable(&e))
    }

    /// Takes the file's text.
    pub fn parse(text: &str) -> Result<Self, TokenizerError> {
        let unusable = |cause: tokenizers::Error| TokenizerError(cause.to_string());
        // `from_bytes` is generic, so its whole reader would be compiled here a second time.
        let mut tokenizer: tokenizers::Tokenizer = text.parse().map_err(unusable)?;
        // Some files ask for every text to be cut or padded to a fixed length.
        tokenizer.with_padding(None).with_truncation(None).map_err(unusable)?;
        Ok(Self(tokenizer))
    }
}

impl Tokenizer for LocalTokenizer {
    fn count(&self, text: &str) -> Result<u32, TokenizerError> {
        let mut rest = text;
        let mut tokens = 0;
        while !rest.is_empty() {
            let (piece, after) = rest.split_at(piece_length(rest, MAX_PIECE_BYTES));
            let encoding = self.0.encode_fast(piece, false);
            let encoding =
                encoding.map_err(|e| TokenizerError(format!("the tokenizer failed: {e}")))?;
            tokens += encoding.len() as u32;
            rest = after;
        }
        Ok(tokens)
    }

    fn added_tokens(&self) -> Result<u32, TokenizerError> {
        Ok(self.0.get_post_processor().map_or(0, |added| added.added_tokens(false)) as u32)
    }

    fn is_local(&self) -> bool {
        true
    }
}

/// Ends before a space where it can, since tokens seldom span that point.
fn piece_length(text: &str, max_bytes: usize) -> usize {
    if text.len() <= max_bytes {
        return text.len();
    }
    let end = (0..=max_bytes).rfind(|&at| text.is_char_boundary(at)).unwrap_or(0);
    text[..end].rfind(' ').filter(|&at| at > 0).unwrap_or(end)
}

#[test]
fn a_long_text_is_cut_before_a_space_or_between_characters() {
    for (text, want) in [("ab cd", 5), ("ab cd ef", 2), (" abcdef", 5), ("ééé", 4)] {
        assert_eq!(piece_length(text, 5), want, "{text}");
    }
}
