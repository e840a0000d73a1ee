//! What is put around any prompt: a system prompt, and images.

use std::io;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use rand::RngExt;
use serde_json::{Value, json};

use crate::{Choice, Prompt, PromptStream, random};

const MAX_IMAGE_BYTES: u64 = 20 << 20;
const TILE: u32 = 32;
const KINDS: [(&[u8], &str); 4] =
    [(b"\x89PNG", "png"), (b"\xff\xd8\xff", "jpeg"), (b"GIF8", "gif"), (b"RIFF", "webp")];

#[derive(Clone, Default)]
pub struct Dressing {
    pub system: Option<String>,
    pub images: Option<Images>,
}

#[derive(Clone)]
pub enum Images {
    /// Each is new, so that no cache of images can help.
    Made { count: u32, width: u32, height: u32 },
    /// The same in every prompt, as `data:` URLs.
    Given(Vec<String>),
}

impl Images {
    pub fn read(path: &Path) -> io::Result<String> {
        if path.metadata()?.len() > MAX_IMAGE_BYTES {
            return Err(io::Error::other("it is over the limit of 20 MiB"));
        }
        let bytes = std::fs::read(path)?;
        let kind = KINDS.iter().find(|(magic, _)| bytes.starts_with(magic));
        Ok(data_url(
            kind.ok_or(io::Error::other("it is not a PNG, JPEG, GIF or WebP image"))?.1,
            &bytes,
        ))
    }

    fn urls(&self, seed: u64, prompt: &Prompt) -> Vec<String> {
        match *self {
            Self::Given(ref urls) => urls.clone(),
            Self::Made { count, width, height } => {
                let own = prompt
                    .text
                    .bytes()
                    .fold(0u64, |sum, byte| sum.wrapping_mul(31).wrapping_add(byte.into()));
                let mut rng = random(seed, Choice::Image, own);
                (0..count).map(|_| data_url("png", &tiles(width, height, &mut rng))).collect()
            }
        }
    }
}

fn data_url(kind: &str, bytes: &[u8]) -> String {
    format!("data:image/{kind};base64,{}", BASE64_STANDARD.encode(bytes))
}

/// Squares of random colours: a model's work depends on the size alone, and these take few bytes.
fn tiles(width: u32, height: u32, rng: &mut impl rand::Rng) -> Vec<u8> {
    let mut pixels = Vec::new();
    for top in (0..height).step_by(TILE as usize) {
        let colours: Vec<[u8; 3]> = (0..width.div_ceil(TILE)).map(|_| rng.random()).collect();
        let row: Vec<u8> = (0..width).flat_map(|x| colours[(x / TILE) as usize]).collect();
        pixels.extend(row.repeat(TILE.min(height - top) as usize));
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

impl Dressing {
    pub fn put_on(self, prompts: PromptStream, seed: u64) -> PromptStream {
        if self.system.is_none() && self.images.is_none() {
            return prompts;
        }
        Box::new(prompts.map(move |prompt| prompt.map(|prompt| self.dress(prompt, seed))))
    }

    fn dress(&self, mut prompt: Prompt, seed: u64) -> Prompt {
        let mut messages = prompt.take_messages();
        if let Some((images, last)) = self.images.as_ref().zip(messages.last_mut()) {
            let image = |url: String| json!({"type": "image_url", "image_url": {"url": url}});
            let own = match last["content"].take() {
                Value::Array(parts) => parts,
                text => vec![json!({"type": "text", "text": text})],
            };
            last["content"] =
                images.urls(seed, &prompt).into_iter().map(image).chain(own).collect();
        }
        if let Some(system) = &self.system {
            messages.insert(0, json!({"role": "system", "content": system}));
            prompt.text = format!("{system}\n\n{}", prompt.text);
        }
        Prompt { messages: Some(messages.into()), ..prompt }
    }
}
