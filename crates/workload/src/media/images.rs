//! Images that are added to every prompt: the user's own, or new ones.

use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::{fmt, io};

use rand::RngExt;
use serde_json::Value;

use super::{Kind, data_url, format_of, link_part, unreadable};
use crate::bounded::read_bytes;
use crate::lengths::pick_by_weight;
use crate::{Prompt, RandomStream, random};

const MAX_IMAGE_BYTES: usize = 20 << 20;
/// Measured in base64, as they are sent. Every request carries them all, and several requests are held at once.
const MAX_ALL_IMAGES_BYTES: usize = 64 << 20;
const MAX_SIDE_PIXELS: u32 = 8192;
const TILE_PIXELS: u32 = 32;

/// Widths and heights, each with its weight: `640x480`, or a mix such as `256x256@3+1280x720@1`.
#[derive(Clone, Debug, PartialEq)]
pub struct ImageSizes(pub Vec<((u32, u32), f64)>);

impl FromStr for ImageSizes {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let side = |text: &str| {
            text.trim().parse().ok().filter(|pixels| (1..=MAX_SIDE_PIXELS).contains(pixels))
        };
        let part = |text: &str| {
            let (size, weight) = text.split_once('@').unwrap_or((text, "1"));
            let (width, height) = size.split_once(['x', 'X', '×']).unwrap_or((size, size));
            let weight =
                weight.trim().parse().ok().filter(|own: &f64| own.is_finite() && *own > 0.0);
            side(width).zip(side(height)).zip(weight)
        };
        let parts = text.split('+').map(part).collect::<Option<_>>();
        parts.map(Self).ok_or(
            "write it like 640x480, up to 8192 a side, or mix sizes like 256x256@3+640x480@1",
        )
    }
}

impl fmt::Display for ImageSizes {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let spell = |&((width, height), weight): &((u32, u32), f64)| match self.0.len() {
            1 => format!("{width}x{height}"),
            _ => format!("{width}x{height}@{weight}"),
        };
        f.write_str(&Vec::from_iter(self.0.iter().map(spell)).join("+"))
    }
}

#[derive(Clone)]
pub enum Images {
    /// Generated for each prompt, so that the server's image cache cannot help.
    Made { fewest: u32, most: u32, sizes: ImageSizes },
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
        let bytes = read_bytes(tokentime_record::inputs::open(path)?, MAX_IMAGE_BYTES)?;
        match format_of(&bytes) {
            Some((Kind::Image, format)) => Ok(data_url(Kind::Image, format, &bytes)),
            _ => Err(io::Error::other("it is not a PNG, JPEG, GIF or WebP image")),
        }
    }

    /// This prompt's images, as parts of a message.
    pub(crate) fn parts(&self, seed: u64, prompt: &Prompt) -> Vec<Value> {
        let part = |url: &String| link_part(Kind::Image, url);
        match self {
            Self::Given(urls) => urls.iter().map(part).collect(),
            Self::Made { fewest, most, sizes } => {
                let text_hash = prompt
                    .text
                    .bytes()
                    .fold(0u64, |sum, byte| sum.wrapping_mul(31).wrapping_add(byte.into()));
                let mut pixels = random(seed, RandomStream::Image, text_hash);
                let mut shapes = random(seed, RandomStream::ImageSize, text_hash);
                let count = shapes.random_range(*fewest..=*most);
                let sizes = (0..count).filter_map(|_| pick_by_weight(&sizes.0, &mut shapes));
                let files = sizes.map(|&(width, height)| random_png(width, height, &mut pixels));
                files.map(|file| part(&data_url(Kind::Image, "png", &file))).collect()
            }
        }
    }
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
