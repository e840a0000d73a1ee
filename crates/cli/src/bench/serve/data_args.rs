//! The flags of `vllm bench serve` that choose its prompts. A default is applied where it is used,
//! so that a flag of another dataset can be told from one that was not given.

use std::path::PathBuf;

use clap::builder::RangedI64ValueParser;
use clap::{ValueEnum, value_parser};
use tokentime_runner::settings::parse;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
#[value(rename_all = "snake_case")]
pub(super) enum Name {
    Random,
    Sharegpt,
    Custom,
    #[value(name = "random-mm")]
    RandomMm,
    #[value(name = "random-rerank")]
    RandomRerank,
    PrefixRepetition,
    Sonnet,
    Burstgpt,
    TimedTrace,
    CustomImage,
    CustomAudio,
    SpecBench,
    SpeedBench,
    Hf,
}

fn positive() -> RangedI64ValueParser<u32> {
    value_parser!(u32).range(1..)
}

#[derive(clap::Args)]
#[command(next_help_heading = "Dataset")]
pub(in crate::bench) struct Data {
    /// [default: random, or sharegpt with a path]
    #[arg(long)]
    pub(super) dataset_name: Option<Name>,
    /// Its file, its folder, or its name on the hub
    #[arg(long, alias = "dataset", value_name = "FILE")]
    pub(super) dataset_path: Option<PathBuf>,
    /// Tokens in each random or sonnet prompt
    #[arg(long, value_name = "N", value_parser = positive())]
    pub(super) input_len: Option<u32>,
    /// Tokens in each reply, whichever the dataset
    #[arg(long, value_name = "N", value_parser = positive())]
    pub(super) output_len: Option<u32>,
    /// Take the prompts in the file's order
    #[arg(long)]
    pub(super) disable_shuffle: bool,
    /// Send fewer than --num-prompts, if the dataset has fewer
    #[arg(long)]
    pub(super) no_oversample: bool,
    /// Do not wrap prompts in the model's chat template
    #[arg(long, alias = "custom-skip-chat-template")]
    pub(super) skip_chat_template: bool,
    /// Variables for that template
    #[arg(long, value_name = "JSON")]
    pub(super) chat_template_kwargs: Option<String>,
    /// Changes nothing: a chat backend always gets media as parts of a message
    #[arg(long)]
    enable_multimodal_chat: bool,
    /// Changes nothing: a dataset is always downloaded first. Replies are still streamed
    #[arg(long)]
    no_stream: bool,
    #[command(flatten)]
    pub(super) random: Random,
    #[command(flatten)]
    pub(super) images: RandomImages,
    #[command(flatten)]
    pub(super) prefix_repetition: PrefixRepetition,
    #[command(flatten)]
    pub(super) sonnet: Sonnet,
    #[command(flatten)]
    pub(super) trace: TimedTrace,
    #[command(flatten)]
    pub(super) files: Files,
    #[command(flatten)]
    pub(super) hub: Hub,
}

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "The random datasets")]
pub(super) struct Random {
    /// Tokens in each random prompt [default: 1024]
    #[arg(long, value_name = "N", value_parser = positive())]
    pub(super) random_input_len: Option<u32>,
    /// Tokens in each reply to one [default: 128]
    #[arg(long, value_name = "N", value_parser = positive())]
    pub(super) random_output_len: Option<u32>,
    /// Both lengths vary by up to this share either way; or '{"input": 0.3, "output": 0.5}'
    #[arg(long, value_name = "SHARE", value_parser = range_ratios)]
    pub(super) random_range_ratio: Option<[f64; 2]>,
    /// Tokens that all random prompts start with
    #[arg(long, value_name = "N")]
    pub(super) random_prefix_len: Option<u32>,
    /// Prompts in each request that embeds or ranks [default: 1]
    #[arg(long, value_name = "N", value_parser = positive())]
    pub(super) random_batch_size: Option<u32>,
    /// Embed the query and the documents, instead of ranking them
    #[arg(long)]
    pub(super) no_reranker: bool,
}

/// Of the input and of the output.
fn range_ratios(text: &str) -> Result<[f64; 2], String> {
    let share = parse::within(0.0, 1.0);
    match serde_json::from_str::<serde_json::Map<_, _>>(text) {
        Ok(both) => {
            let of =
                |name| share(&both.get(name).ok_or("give both `input` and `output`")?.to_string());
            Ok([of("input")?, of("output")?])
        }
        Err(_) => Ok([share(text)?; 2]),
    }
}

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "The random-mm dataset")]
pub(super) struct RandomImages {
    /// Images in each prompt [default: 1]
    #[arg(long, value_name = "N")]
    pub(super) random_mm_base_items_per_request: Option<u32>,
    /// Their number varies by up to this share either way
    #[arg(long, value_name = "SHARE", value_parser = parse::within(0.0, 1.0))]
    pub(super) random_mm_num_mm_items_range_ratio: Option<f64>,
    /// The most in a prompt, such as '{"image": 3, "video": 0}'
    #[arg(long, value_name = "JSON")]
    pub(super) random_mm_limit_mm_per_prompt: Option<String>,
    /// Each height, width and 1 frame, with its weight [default: '{(256, 256, 1): 0.5, (720, 1280, 1): 0.5}']
    #[arg(long, value_name = "SIZES")]
    pub(super) random_mm_bucket_config: Option<String>,
    /// Changes nothing: no video is made
    #[arg(long, value_name = "FPS")]
    random_mm_video_encode_fps: Option<f64>,
}

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "The prefix_repetition dataset")]
pub(super) struct PrefixRepetition {
    /// Tokens in each prefix [default: 256]
    #[arg(long = "prefix-repetition-prefix-len", value_name = "N")]
    pub(super) prefix_len: Option<u32>,
    /// Tokens after it [default: 256]
    #[arg(long = "prefix-repetition-suffix-len", value_name = "N", value_parser = positive())]
    pub(super) suffix_len: Option<u32>,
    /// How many prefixes there are [default: 10]
    #[arg(long = "prefix-repetition-num-prefixes", value_name = "N", value_parser = positive())]
    pub(super) num_prefixes: Option<u32>,
    /// Tokens in each reply [default: 128]
    #[arg(long = "prefix-repetition-output-len", value_name = "N", value_parser = positive())]
    pub(super) reply_len: Option<u32>,
}

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "The sonnet dataset")]
pub(super) struct Sonnet {
    /// Tokens in each prompt, with its chat template [default: 550]
    #[arg(long, value_name = "N", value_parser = positive())]
    pub(super) sonnet_input_len: Option<u32>,
    /// Tokens in each reply [default: 150]
    #[arg(long, value_name = "N", value_parser = positive())]
    pub(super) sonnet_output_len: Option<u32>,
    /// How many of a prompt's tokens are the same in all [default: 200]
    #[arg(long, value_name = "N")]
    pub(super) sonnet_prefix_len: Option<u32>,
}

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "The timed_trace dataset")]
pub(super) struct TimedTrace {
    /// Send requests at the trace's times, as is always done
    #[arg(long)]
    self_timed: bool,
    /// The tokens that each hash id stands for [default: 16]
    #[arg(long, value_name = "N", value_parser = positive())]
    pub(super) timed_trace_chunk_hash_size: Option<u32>,
    /// Seconds in one unit of its times [default: 1]
    #[arg(long, value_name = "X", value_parser = parse::within(1e-9, 1e6))]
    pub(super) timed_trace_sec_multiplier: Option<f64>,
    /// Its column of times
    #[arg(long, value_name = "NAME")]
    pub(super) timed_trace_label_timestamp: Option<String>,
    /// Its column of input lengths
    #[arg(long, value_name = "NAME")]
    pub(super) timed_trace_label_input_length: Option<String>,
    /// Its column of output lengths
    #[arg(long, value_name = "NAME")]
    pub(super) timed_trace_label_output_length: Option<String>,
    /// Only hash_ids is supported
    #[arg(long, value_name = "NAME")]
    pub(super) timed_trace_label_hash_ids: Option<String>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Datasets in files")]
pub(super) struct Files {
    /// Tokens in each reply [default: the file's own]
    #[arg(long, value_name = "N", value_parser = positive())]
    pub(super) sharegpt_output_len: Option<u32>,
    /// Tokens in each reply; -1 takes the file's output_tokens [default: 256]
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = value_parser!(i32).range(-1..))]
    pub(super) custom_output_len: Option<i32>,
    /// Changes nothing: a local image is always sent itself, and a URL as a URL
    #[arg(long)]
    custom_ensure_client_side_data: bool,
    /// Tokens in each reply [default: 256]
    #[arg(long, value_name = "N", value_parser = positive())]
    pub(super) spec_bench_output_len: Option<u32>,
    /// Take only this category
    #[arg(long, value_name = "NAME")]
    pub(super) spec_bench_category: Option<String>,
    /// The file to read in the folder [default: qualitative]
    #[arg(long, value_name = "NAME")]
    pub(super) speed_bench_dataset_subset: Option<String>,
    /// Tokens in each reply [default: 4096]
    #[arg(long, value_name = "N", value_parser = positive())]
    pub(super) speed_bench_output_len: Option<u32>,
    /// Take only this category
    #[arg(long, value_name = "NAME")]
    pub(super) speed_bench_category: Option<String>,
}

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "The hf dataset")]
pub(super) struct Hub {
    /// Its name on the hub, if --dataset-path is a folder
    #[arg(long, value_name = "NAME")]
    pub(super) hf_name: Option<String>,
    /// Its configuration
    #[arg(long, value_name = "NAME")]
    pub(super) hf_subset: Option<String>,
    /// Its split
    #[arg(long, value_name = "NAME")]
    pub(super) hf_split: Option<String>,
    /// Tokens in each reply [default: vLLM's for that dataset]
    #[arg(long, value_name = "N", value_parser = positive())]
    pub(super) hf_output_len: Option<u32>,
    /// Of Blazedit's edits, take none smaller than this [default: 0]
    #[arg(long, value_name = "SHARE")]
    pub(super) blazedit_min_distance: Option<f64>,
    /// And none larger than this [default: 1]
    #[arg(long, value_name = "SHARE")]
    pub(super) blazedit_max_distance: Option<f64>,
    /// Of recordings, take none shorter than this
    #[arg(long, value_name = "SECONDS", value_parser = parse::within(0.0, 1e9))]
    pub(super) asr_min_audio_len_sec: Option<f64>,
    /// And none longer than this
    #[arg(long, value_name = "SECONDS")]
    pub(super) asr_max_audio_len_sec: Option<f64>,
}
