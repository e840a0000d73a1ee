//! What each request asks.

use std::path::PathBuf;

use clap::{ValueEnum, value_parser};
use tokentime_record::{Lengths, Nanos};

use crate::parse;

const MAX_TOKENS: i64 = Lengths::MAX as i64;

#[derive(clap::Args)]
#[command(next_help_heading = "Prompts")]
pub(crate) struct PromptArgs {
    /// The length of each synthetic prompt, before any chat template: 128, 100-200,
    /// normal:MEAN:STD, lognormal:MEAN:STD, or a mix such as 128@70+2048@30 [default: 128]
    #[arg(long, value_name = "LENGTH", conflicts_with = "dataset")]
    pub(crate) input_tokens: Option<Lengths>,
    /// The length of each reply, in the same forms [default: 128, or the dataset's own]
    #[arg(long, value_name = "LENGTH")]
    pub(crate) output_tokens: Option<Lengths>,
    /// Both lengths, for a kind of traffic
    #[arg(long, value_enum, conflicts_with = "dataset")]
    pub(crate) preset: Option<Preset>,
    /// Make --input-tokens the server's own count, with the chat template that the warm-up shows
    #[arg(long, conflicts_with = "dataset")]
    pub(crate) include_template: bool,
    /// Put a shared prefix of N tokens before each synthetic prompt
    #[arg(long, value_name = "N", conflicts_with = "dataset", value_parser = value_parser!(u32).range(1..=MAX_TOKENS))]
    pub(crate) prefix_tokens: Option<u32>,
    /// How many different prefixes are shared
    #[arg(long, value_name = "N", default_value_t = 1, requires = "prefix_tokens", value_parser = value_parser!(u32).range(1..))]
    pub(crate) prefix_pool: u32,
    /// The share of prompts that take a prefix from the pool; the rest get a new one
    #[arg(long, value_name = "SHARE", default_value = "100%", requires = "prefix_tokens", value_parser = parse::share)]
    pub(crate) prefix_hits: f64,
    /// A system prompt for every request, or @FILE
    #[arg(long, value_name = "TEXT")]
    pub(crate) system: Option<String>,
    /// Hold conversations of up to N turns, which --requests, --rate and --concurrency then count
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1000))]
    pub(crate) turns: Option<u32>,
    /// From a reply to the next turn
    #[arg(long, value_name = "TIME", default_value = "0s", requires = "turns", value_parser = parse::span)]
    pub(crate) think_time: Nanos,
    /// Put N new images in each prompt
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=64))]
    pub(crate) images: Option<u32>,
    /// Their size in pixels
    #[arg(long, value_name = "WxH", default_value = "512x512", requires = "images", value_parser = image_size)]
    pub(crate) image_size: (u32, u32),
    /// Put this image in each prompt; repeatable
    #[arg(long, value_name = "FILE", conflicts_with = "images")]
    pub(crate) image: Vec<PathBuf>,
    /// Send random token ids instead of text; their number needs no tokenizer to be exact
    #[arg(long, conflicts_with = "dataset")]
    pub(crate) token_ids: bool,
    /// Let the model stop early: do not send ignore_eos
    #[arg(long)]
    pub(crate) no_ignore_eos: bool,
    /// Real prompts: a JSON, CSV, Parquet or text file, hf:OWNER/NAME[/FILE], or `builtin` for twenty natural ones
    #[arg(long, value_name = "FILE")]
    pub(crate) dataset: Option<PathBuf>,
    /// The dataset's column of prompts [default: a usual name]
    #[arg(long, value_name = "NAME", requires = "dataset")]
    pub(crate) prompt_column: Option<String>,
    /// Its column of replies, or of their lengths [default: a usual name]
    #[arg(long, value_name = "NAME", requires = "dataset")]
    pub(crate) output_column: Option<String>,
    /// Take the dataset's prompts in the file's order
    #[arg(long, requires = "dataset")]
    pub(crate) no_shuffle: bool,
    /// Drop the dataset's entries whose prompt or reply is shorter than this
    #[arg(long, value_name = "N", requires = "dataset")]
    pub(crate) min_tokens: Option<u32>,
    /// Drop those whose prompt is longer than this
    #[arg(long, value_name = "N", requires = "dataset")]
    pub(crate) max_input_tokens: Option<u32>,
    /// Drop those whose prompt and reply together are longer than this
    #[arg(long, value_name = "N", requires = "dataset")]
    pub(crate) max_total_tokens: Option<u32>,
    /// A tokenizer.json, its folder, a hub name, `server` or `none` [default: the server's /tokenize, if it has one]
    #[arg(long, value_name = "WHICH")]
    pub(crate) tokenizer: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Preset {
    /// About 256 tokens in and 256 out
    Chat,
    /// About 4,096 in and 192 out
    Retrieval,
    /// About 2,048 in and 64 out
    Code,
    /// About 256 in and 4,096 out
    Reasoning,
}

impl Preset {
    /// Of the input and of the output.
    pub(crate) fn lengths(self) -> [Lengths; 2] {
        let spreads = match self {
            Self::Chat => [(256.0, 256.0), (256.0, 192.0)],
            Self::Retrieval => [(4096.0, 1024.0), (192.0, 96.0)],
            Self::Code => [(2048.0, 1536.0), (64.0, 64.0)],
            Self::Reasoning => [(256.0, 128.0), (4096.0, 2048.0)],
        };
        spreads.map(|(mean, std)| Lengths::LogNormal { mean, std })
    }
}

fn image_size(text: &str) -> Result<(u32, u32), &'static str> {
    let side = |text: &str| text.trim().parse().ok().filter(|pixels| (1..=8192).contains(pixels));
    let (width, height) = text.split_once(['x', 'X', '×']).unwrap_or((text, text));
    side(width).zip(side(height)).ok_or("write it like 640x480, up to 8192 a side")
}
