//! What each request asks.

use std::path::PathBuf;

use serde_json::{Map, Value};
use tokentime_record::{Lengths, Nanos};
use tokentime_workload::{Filter, ImageSizes, MediaPosition, PromptFormat};

use super::load::spell_window;
use crate::settings::{
    Content, Declaration, choice, parse, path, share, switch, text, time, value, whole,
};

/// The name of the dataset that is part of the program.
pub const BUILTIN_DATASET: &str = "builtin";
/// Stands for the chat template of the tokenizer, or else of the server's model.
pub const AUTO_TEMPLATE: &str = "auto";
const MAX_IMAGES: u32 = 64;
const MAX_INPUTS: u32 = 10_000;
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
        /// Draw both lengths of each request from the rows of a trace, and ignore its times
        lengths_from: Option<PathBuf> = path("PATH", Content::Input(&[]))
            .conflicts(&["dataset", "input_tokens", "output_tokens", "preset"]);
        /// Make synthetic prompts of this text's lines, with an instruction to copy them
        corpus: Option<PathBuf> =
            path("FILE", Content::Input(&[])).conflicts(&["dataset", "token_ids", "trace"]);
        /// Count a start token that the tokenizer adds as one of ‹input_tokens›
        include_start_token: bool = switch().conflicts(&["dataset", "include_template", "token_ids"]);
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
        images: Option<u32> = whole("N", 1..=MAX_IMAGES).needs_server();
        /// Vary their number, from this to ‹images›
        min_images: Option<u32> = whole("N", 0..=MAX_IMAGES).requires("images");
        /// Their size in pixels, or a mix such as 256x256@3+1280x720@1
        image_size: Option<ImageSizes> =
            value("WxH", str::parse, ImageSizes::to_string).default(usual_size()).requires("images");
        /// Put this image in each prompt; repeatable
        image: Vec<PathBuf> =
            path("FILE", Content::Input(&[])).conflicts(&["images"]).needs_server();
        /// Where images, audio and video go in their message
        media_position: Option<MediaPosition> =
            choice("WHERE", &MEDIA_POSITIONS).default(MediaPosition::default()).needs_server();
        /// Embed N prompts in each request, or rank N as its documents [default: 1, or 8 to rank]
        inputs_per_request: Option<u32> =
            whole("N", 1..=MAX_INPUTS).conflicts(&["token_ids", "system"]).needs_server();
        /// The length of the query that documents are ranked by [default: 32, unless ‹extra_body› has a `query`]
        query_tokens: Option<u32> = whole("N", 1..=100_000).needs_server();
        /// Wrap each prompt in a chat template, for an API that takes plain text: a .jinja file, a model's
        /// folder or hub name, or `auto` for that of ‹tokenizer› or of the server's model on the hub
        chat_template: Option<String> =
            text("WHICH", Content::Input(&[AUTO_TEMPLATE])).conflicts(&["token_ids"]).needs_server();
        /// Variables for that template, such as '{"enable_thinking": false}'
        chat_template_kwargs: Option<Map<String, Value>> =
            value("JSON", parse_object, |members| Value::from(members.clone()).to_string())
                .requires("chat_template");
        /// Send random token ids instead of text; their number needs no tokenizer to be exact
        token_ids: bool = switch().conflicts(&["dataset"]);
        /// Let the model stop early: do not send ignore_eos
        no_ignore_eos: bool = switch();
        /// Real prompts: a JSON, CSV, Parquet or text file, a folder, hf:OWNER/NAME[/FILE], or `builtin` for twenty natural ones
        dataset: Option<PathBuf> = path("FILE", Content::Input(&[BUILTIN_DATASET]));
        /// Which configuration, split or file of a folder or a hub dataset to read
        dataset_part: Option<String> = text("PART", Content::Public).requires("dataset");
        /// The column of prompts in the dataset, or in a log that is the trace; a dot leads into a nested field [default: a usual name]
        prompt_column: Option<String> = text("NAME", Content::Public).requires_any(&["dataset", "trace"]);
        /// Make each prompt of several columns, such as '{context}\n{question}'
        prompt_format: Option<String> = value("TEXT", parse_format, String::clone)
            .public().requires("dataset").conflicts(&["prompt_column"]);
        /// Its columns of images, audio or video [default: none, or `audio` to transcribe]
        media_column: Vec<String> =
            text("NAME", Content::Public).comma_separated().requires("dataset").needs_server();
        /// The folder of the files that those columns name [default: the dataset's own]
        media_folder: Option<PathBuf> =
            path("DIR", Content::Input(&[])).requires("dataset").needs_server();
        /// Its column of replies, or of their lengths [default: a usual name]
        output_column: Option<String> = text("NAME", Content::Public).requires("dataset");
        /// Keep only the rows of a dataset or trace with this value, or with a number in LOW..HIGH; repeatable
        filter: Vec<Filter> = value("COLUMN=VALUE", str::parse, Filter::to_string)
            .public().requires_any(&["dataset", "trace", "lengths_from"]);
        /// Keep only the dataset's entries whose audio is this long, such as 1s..30s
        audio_length: Option<(Nanos, Option<Nanos>)> =
            value("FROM..TO", parse::window, spell_window).requires("dataset").needs_server();
        /// Send each entry as one prompt, without its tools, schema or sampling
        prompts_only: bool = switch().requires("dataset").conflicts(&["replay"]);
        /// End the run when the dataset is used up, and send no prompt twice
        no_repeat: bool = switch().requires("dataset");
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

    pub fn image_size(&self) -> ImageSizes {
        self.image_size.clone().unwrap_or_else(usual_size)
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

const MEDIA_POSITIONS: [(MediaPosition, &str, &str); 2] =
    [(MediaPosition::BeforeText, "before-text", ""), (MediaPosition::AfterText, "after-text", "")];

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

fn usual_size() -> ImageSizes {
    ImageSizes(vec![(IMAGE_SIZE, 1.0)])
}

fn parse_format(text: &str) -> Result<String, &'static str> {
    text.parse::<PromptFormat>().map(|_| text.into())
}

fn parse_object(text: &str) -> Result<Map<String, Value>, &'static str> {
    serde_json::from_str(text).map_err(|_| r#"write a JSON object, such as {"thinking": true}"#)
}
