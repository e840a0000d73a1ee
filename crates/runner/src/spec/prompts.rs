//! What each request asks.

use std::path::PathBuf;

use tokentime_record::{Lengths, Nanos};

use crate::settings::{
    Content, Declaration, choice, path, share, switch, text, time, value, whole,
};

/// The name of the dataset that is part of the program.
pub const BUILTIN_DATASET: &str = "builtin";
const PREFIX_POOL: u32 = 1;
const PREFIX_HITS: f64 = 1.0;
const IMAGE_SIZE: (u32, u32) = (512, 512);

crate::settings! {
    pub struct PromptSpec under "Prompts" {
        /// The length of each synthetic prompt, before any chat template: 128, 100-200,
        /// normal:MEAN:STD, lognormal:MEAN:STD, or a mix such as 128@70+2048@30 [default: 128]
        input_tokens: Option<Lengths> = lengths().conflicts(&["dataset"]).swept(0);
        /// The length of each reply, in the same forms [default: 128, or the dataset's own]
        output_tokens: Option<Lengths> = lengths().swept(1);
        /// Both lengths, for a kind of traffic
        preset: Option<Preset> = choice("PRESET", &PRESETS).conflicts(&["dataset"]);
        /// Make ‹input_tokens› the server's own count, with the chat template that the warm-up shows
        include_template: bool = switch().conflicts(&["dataset"]).needs_server();
        /// Put a shared prefix of N tokens before each synthetic prompt
        prefix_tokens: Option<u32> = whole("N", 1..=Lengths::MAX).conflicts(&["dataset"]);
        /// How many different prefixes are shared
        prefix_pool: Option<u32> =
            whole("N", 1..=u32::MAX).default(PREFIX_POOL).requires("prefix_tokens");
        /// The share of prompts that take a prefix from the pool; the rest get a new one
        prefix_hits: Option<f64> = share().default(PREFIX_HITS).requires("prefix_tokens");
        /// A system prompt for every request, or @FILE
        system: Option<String> = text("TEXT", Content::TextOrFile);
        /// Hold conversations of up to N turns, which ‹requests›, ‹rate› and ‹concurrency› then count
        turns: Option<u32> = whole("N", 1..=1000).needs_server();
        /// From a reply to the next turn
        think_time: Option<Nanos> = time().default(Nanos::ZERO).requires_any(&["turns", "preset", "dataset"]);
        /// Put N new images in each prompt
        images: Option<u32> = whole("N", 1..=64).needs_server();
        /// Their size in pixels
        image_size: Option<(u32, u32)> =
            value("WxH", parse_size, spell_size).default(IMAGE_SIZE).requires("images");
        /// Put this image in each prompt; repeatable
        image: Vec<PathBuf> =
            path("FILE", Content::Input(&[])).conflicts(&["images"]).needs_server();
        /// Send random token ids instead of text; their number needs no tokenizer to be exact
        token_ids: bool = switch().conflicts(&["dataset"]);
        /// Let the model stop early: do not send ignore_eos
        no_ignore_eos: bool = switch();
        /// Real prompts: a JSON, CSV, Parquet or text file, hf:OWNER/NAME[/FILE], or `builtin` for twenty natural ones
        dataset: Option<PathBuf> = path("FILE", Content::Input(&[BUILTIN_DATASET]));
        /// The dataset's column of prompts [default: a usual name]
        prompt_column: Option<String> = text("NAME", Content::Public).requires("dataset");
        /// Its column of replies, or of their lengths [default: a usual name]
        output_column: Option<String> = text("NAME", Content::Public).requires("dataset");
        /// Take the dataset's prompts in the file's order
        no_shuffle: bool = switch().requires("dataset");
        /// Drop the dataset's entries whose prompt or reply is shorter than this
        min_tokens: Option<u32> = whole("N", 0..=u32::MAX).requires("dataset");
        /// Drop those whose prompt is longer than this
        max_input_tokens: Option<u32> = whole("N", 0..=u32::MAX).requires("dataset");
        /// Drop those whose prompt and reply together are longer than this
        max_total_tokens: Option<u32> = whole("N", 0..=u32::MAX).requires("dataset");
        /// A tokenizer.json, its folder, a hub name, `server` or `none` [default: the server's /tokenize, if it has one]
        tokenizer: Option<String> = text("WHICH", Content::Input(&["server", "none"]));
    }
}

impl PromptSpec {
    pub fn is_agent(&self) -> bool {
        self.preset == Some(Preset::Agent)
    }

    pub fn prefix_pool(&self) -> u32 {
        self.prefix_pool.unwrap_or(PREFIX_POOL)
    }

    pub fn prefix_hits(&self) -> f64 {
        self.prefix_hits.unwrap_or(PREFIX_HITS)
    }

    pub fn image_size(&self) -> (u32, u32) {
        self.image_size.unwrap_or(IMAGE_SIZE)
    }
}

fn lengths() -> Declaration<Lengths> {
    value("LENGTH", str::parse, Lengths::to_string)
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Preset {
    Chat,
    Retrieval,
    Code,
    Reasoning,
    Agent,
}

const PRESETS: [(Preset, &str, &str); 5] = [
    (Preset::Chat, "chat", "About 256 tokens in and 256 out"),
    (Preset::Retrieval, "retrieval", "About 4,096 in and 192 out"),
    (Preset::Code, "code", "About 2,048 in and 64 out"),
    (Preset::Reasoning, "reasoning", "About 256 in and 4,096 out"),
    (
        Preset::Agent,
        "agent",
        "Tool loops: a system prompt of 2,000 tokens, and 12 turns of about 600 in and 120 out",
    ),
];

impl Preset {
    /// Of the input and of the output.
    pub(crate) fn lengths(self) -> [Lengths; 2] {
        let spreads = match self {
            Self::Chat => [(256.0, 256.0), (256.0, 192.0)],
            Self::Retrieval => [(4096.0, 1024.0), (192.0, 96.0)],
            Self::Code => [(2048.0, 1536.0), (64.0, 64.0)],
            Self::Reasoning => [(256.0, 128.0), (4096.0, 2048.0)],
            Self::Agent => [(600.0, 600.0), (120.0, 80.0)],
        };
        spreads.map(|(mean, std)| Lengths::LogNormal { mean, std })
    }
}

fn parse_size(text: &str) -> Result<(u32, u32), &'static str> {
    let side = |text: &str| text.trim().parse().ok().filter(|pixels| (1..=8192).contains(pixels));
    let (width, height) = text.split_once(['x', 'X', '×']).unwrap_or((text, text));
    side(width).zip(side(height)).ok_or("write it like 640x480, up to 8192 a side")
}

fn spell_size((width, height): &(u32, u32)) -> String {
    format!("{width}x{height}")
}
