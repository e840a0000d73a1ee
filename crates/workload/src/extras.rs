//! What can be added to any prompt: a system prompt, and images.

use std::io;
use std::path::Path;

use serde_json::json;

use crate::bounded::read_text;
use crate::media::unreadable;
use crate::{Images, MediaPosition, Prompt, PromptStream};

/// About four million tokens, the most that any prompt may have.
const MAX_SYSTEM_BYTES: usize = 16 << 20;

#[derive(Clone, Default)]
pub struct PromptExtras {
    pub system: Option<String>,
    pub images: Option<Images>,
    pub position: MediaPosition,
}

impl PromptExtras {
    pub fn read_system(path: &Path) -> io::Result<String> {
        read_text(path, MAX_SYSTEM_BYTES).map_err(|error| unreadable(path, &error))
    }

    /// What the system prompt and the given images add to each request.
    pub fn bytes(&self) -> u64 {
        let images = match &self.images {
            Some(Images::Given(urls)) => urls.iter().map(String::len).sum(),
            _ => 0,
        };
        (self.system.as_ref().map_or(0, String::len) + images) as u64
    }

    pub fn add_to(self, prompts: PromptStream, seed: u64) -> PromptStream {
        Box::new(prompts.map(move |prompt| prompt.map(|prompt| self.add_to_prompt(prompt, seed))))
    }

    pub fn add_to_prompt(&self, mut prompt: Prompt, seed: u64) -> Prompt {
        if let Some(images) = &self.images {
            prompt.attach(images.parts(seed, &prompt), self.position);
        }
        if let Some(system) = &self.system {
            let mut messages = prompt.take_messages();
            messages.insert(0, json!({"role": "system", "content": system}));
            prompt.messages = Some(messages.into());
            prompt.text = format!("{system}\n\n{}", prompt.text);
        }
        prompt
    }
}
