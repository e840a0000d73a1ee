//! Prompts made of random lines of a text, for when a model should have something to quote.

use std::io;
use std::path::Path;

use rand::seq::IndexedRandom;

use super::Block;
use crate::bounded::read_text;
use crate::media::unreadable;
use crate::{Prompt, RandomStream, Tokenizer, TokenizerError, estimated_tokens, random};

const MAX_FILE_BYTES: usize = 16 << 20;
/// Each line is counted before the run, perhaps by the server.
const MAX_LINES: usize = 2_000;
const INSTRUCTION: &str = "Copy out as many of the following lines as you can:\n";

#[derive(Clone)]
pub struct Corpus {
    /// Each with its newline and its tokens. The first is the instruction.
    lines: Vec<(String, u32)>,
}

impl Corpus {
    /// Takes the file's first lines that are not empty. Their lengths are estimates until `counted`.
    pub fn open(path: &Path) -> io::Result<Self> {
        let text = read_text(path, MAX_FILE_BYTES).map_err(|error| unreadable(path, &error))?;
        let own = text.lines().filter(|line| !line.trim().is_empty()).take(MAX_LINES);
        let all = [INSTRUCTION.into()].into_iter().chain(own.map(|line| format!("{line}\n")));
        let lines = Vec::from_iter(all.map(|line: String| {
            let tokens = estimated_tokens(&line);
            (line, tokens)
        }));
        if lines.len() == 1 {
            return Err(unreadable(path, &io::Error::other("it has no text")));
        }
        Ok(Self { lines })
    }

    pub fn counted(mut self, tokenizer: &dyn Tokenizer) -> Result<Self, TokenizerError> {
        for (line, tokens) in &mut self.lines {
            *tokens = tokenizer.count(line)?.max(1);
        }
        Ok(self)
    }

    /// Each block ends with the line that brings the prompt nearest to its length so far.
    pub(super) fn write(&self, blocks: &[Block], seed: u64) -> Prompt {
        let (mut text, mut input_tokens) = self.lines[0].clone();
        let mut wanted = 0;
        for block in blocks {
            wanted += block.tokens;
            let mut rng = random(seed, RandomStream::Text, block.number);
            while let Some((line, tokens)) = self.lines[1..].choose(&mut rng)
                && input_tokens + tokens / 2 < wanted
            {
                text += line;
                input_tokens += tokens;
            }
        }
        Prompt { text, input_tokens, ..Prompt::default() }
    }
}
