//! What can be added to any prompt: a system prompt, and images.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use rand::RngExt;
use serde_json::{Value, json};

use crate::bounded::{read_bytes, read_text};
use crate::{Prompt, PromptStream, RandomStream, random};

const MAX_IMAGE_BYTES: usize = 20 << 20;
/// Measured in base64, as they are sent. Every request carries them all, and several requests are held at once.
const MAX_ALL_IMAGES_BYTES: usize = 64 << 20;
/// About four million tokens, the most that any prompt may have.
const MAX_SYSTEM_BYTES: usize = 16 << 20;
const TILE_PIXELS: u32 = 32;
const IMAGE_SIGNATURES: [(&[u8], &str); 4] =
    [(b"\x89PNG", "png"), (b"\xff\xd8\xff", "jpeg"), (b"GIF8", "gif"), (b"RIFF", "webp")];

#[derive(Clone, Default)]
pub struct PromptExtras {
    pub system: Option<String>,
    pub images: Option<Images>,
}

#[derive(Clone)]
pub enum Images {
    /// Generated for each prompt, so that the server's image cache cannot help.
    Made { count: u32, width: u32, height: u32 },
    /// The same in every prompt, as `data:` URLs.
    Given(Vec<String>),
}

impl Images {
    pub fn open(paths: &[PathBuf]) -> io::Result<Self> {
        let mut urls: Vec<String> = Vec::new();
        for path in paths {
            urls.push(Self::read(path).map_err(|error| unreadable(path, &error))?);
            if urls.iter().map(String::len).sum::<usize>() > MAX_ALL_IMAGES_BYTES {
                return Err(io::Error::other(format!(
                    "in base64 the images are over the limit of {} MiB in all; give fewer or smaller ones",
                    MAX_ALL_IMAGES_BYTES >> 20
                )));
            }
        }
        Ok(Self::Given(urls))
    }

    fn read(path: &Path) -> io::Result<String> {
        let bytes = read_bytes(File::open(path)?, MAX_IMAGE_BYTES)?;
        let (_, kind) = IMAGE_SIGNATURES
            .iter()
            .find(|(signature, _)| bytes.starts_with(signature))
            .ok_or(io::Error::other("it is not a PNG, JPEG, GIF or WebP image"))?;
        Ok(data_url(kind, &bytes))
    }

    fn urls(&self, seed: u64, prompt: &Prompt) -> Vec<String> {
        match *self {
            Self::Given(ref urls) => urls.clone(),
            Self::Made { count, width, height } => {
                let text_hash = prompt
                    .text
                    .bytes()
                    .fold(0u64, |sum, byte| sum.wrapping_mul(31).wrapping_add(byte.into()));
                let mut rng = random(seed, RandomStream::Image, text_hash);
                (0..count).map(|_| data_url("png", &random_png(width, height, &mut rng))).collect()
            }
        }
    }
}

fn unreadable(path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot read {}: {error}", path.display()))
}

fn data_url(kind: &str, bytes: &[u8]) -> String {
    format!("data:image/{kind};base64,{}", BASE64_STANDARD.encode(bytes))
}

/// Squares of random colours: a model's work depends on the size alone, and these take few bytes.
fn random_png(width: u32, height: u32, rng: &mut impl rand::Rng) -> Vec<u8> {
    let mut pixels = Vec::new();
    for top in (0..height).step_by(TILE_PIXELS as usize) {
        let colours: Vec<[u8; 3]> =
            (0..width.div_ceil(TILE_PIXELS)).map(|_| rng.random()).collect();
        let row: Vec<u8> = (0..width).flat_map(|x| colours[(x / TILE_PIXELS) as usize]).collect();
        pixels.extend(row.repeat(TILE_PIXELS.min(height - top) as usize));
    }
    let mut file = Vec::new();
    let mut encoder = png::Encoder::new(&mut file, width, height);
    encoder.set_color(png::ColorType::Rgb);
    encoder.set_compression(png::Compression::Fast);
    encoder
        .write_header()
        .and_then(|mut writer| writer.write_image_data(&pixels))
        .expect("the pixels fill the image");
    file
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
        if self.system.is_none() && self.images.is_none() {
            return prompt;
        }
        let mut messages = prompt.take_messages();
        if let Some(images) = &self.images
            && let Some(last) = messages.last_mut()
        {
            let image = |url: String| json!({"type": "image_url", "image_url": {"url": url}});
            let text_parts = match last["content"].take() {
                Value::Array(parts) => parts,
                text => vec![json!({"type": "text", "text": text})],
            };
            last["content"] =
                images.urls(seed, &prompt).into_iter().map(image).chain(text_parts).collect();
        }
        if let Some(system) = &self.system {
            messages.insert(0, json!({"role": "system", "content": system}));
            prompt.text = format!("{system}\n\n{}", prompt.text);
        }
        Prompt { messages: Some(messages.into()), ..prompt }
    }
}
