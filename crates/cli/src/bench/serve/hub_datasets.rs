//! How vLLM makes prompts of each dataset on the hub that it knows.

use tokentime_frontend::output::say;
use tokentime_record::Nanos;
use tokentime_runner::Result;
use tokentime_runner::spec::PromptSpec;

use super::backend::Backend;
use super::data_args::{Data, Hub};
use super::datasets::{SHAREGPT_LIMITS, keep_within};

#[derive(Clone, Copy)]
struct Recipe {
    names: &'static [&'static str],
    /// Without one, the prompt is in a column with a usual name.
    format: Option<&'static str>,
    media: Option<&'static str>,
    /// Without a number, replies are as long as the dataset's.
    output_tokens: Option<u32>,
    /// The column of those replies, where it is not the one with a usual name.
    replies: Option<&'static str>,
    /// On the lengths of the entries, where the dataset's own replies set them.
    limits: Option<(u32, u32)>,
    has_chat_template: bool,
    subset: Option<&'static str>,
    split: Option<&'static str>,
}

const PLAIN: Recipe = Recipe {
    names: &[],
    format: None,
    media: None,
    output_tokens: None,
    replies: None,
    limits: None,
    has_chat_template: false,
    subset: None,
    split: None,
};
const QUESTIONS: Recipe = Recipe { output_tokens: Some(256), has_chat_template: true, ..PLAIN };
const IMAGES: Recipe = Recipe { media: Some("images.0"), output_tokens: Some(128), ..PLAIN };
const BLAZEDIT: [&str; 2] = ["vdaita/edit_5k_char", "vdaita/edit_10k_char"];

const RECIPES: [Recipe; 11] = [
    Recipe {
        names: &["lmarena-ai/VisionArena-Chat"],
        format: Some("{conversation.0.0.content}"),
        ..IMAGES
    },
    Recipe {
        names: &["lmarena-ai/vision-arena-bench-v0.1"],
        format: Some("{turns.0.0.content}"),
        ..IMAGES
    },
    Recipe {
        names: &["lmms-lab/LLaVA-OneVision-Data"],
        media: Some("image"),
        limits: Some(SHAREGPT_LIMITS),
        ..PLAIN
    },
    Recipe { names: &["Aeala/ShareGPT_Vicuna_unfiltered"], limits: Some(SHAREGPT_LIMITS), ..PLAIN },
    Recipe {
        names: &["AI-MO/aimo-validation-aime", "AI-MO/NuminaMath-1.5", "AI-MO/NuminaMath-CoT"],
        format: Some("{problem}"),
        replies: Some("solution"),
        limits: Some((2048, 32_000)),
        ..PLAIN
    },
    Recipe { names: &["philschmid/mt-bench"], format: Some("{turns.0}"), ..QUESTIONS },
    Recipe { names: &["openai/openai_humaneval"], format: Some("{prompt}"), ..QUESTIONS },
    Recipe {
        names: &["openai/gsm8k"],
        format: Some("{question}"),
        subset: Some("main"),
        split: Some("test"),
        ..QUESTIONS
    },
    Recipe {
        names: &["likaixin/InstructCoder"],
        format: Some(
            r"{input}\n\n{instruction} Reply with the code alone, and add no explanation.",
        ),
        output_tokens: Some(200),
        ..QUESTIONS
    },
    Recipe {
        names: &BLAZEDIT,
        format: Some(
            r"Make the requested changes to this file.\n\nThe file as it is:\n```python\n{code}\n```\n\nThe changes:\n{change_request}\n\nNow write out the whole of the changed file, from its first line to its last.",
        ),
        output_tokens: Some(4000),
        ..QUESTIONS
    },
    Recipe {
        names: &[
            "openslr/librispeech_asr",
            "facebook/voxpopuli",
            "LIUM/tedlium",
            "edinburghcstr/ami",
            "speechcolab/gigaspeech",
            "kensho/spgispeech",
            "D4nt3/esb-datasets-earnings22-validation-tiny-filtered",
        ],
        format: Some(""),
        media: Some("audio"),
        output_tokens: Some(1024),
        ..PLAIN
    },
];

pub(super) fn set_prompts(data: &Data, backend: Backend, spec: &mut PromptSpec) -> Result<()> {
    let (path, flags) = (data.path()?, &data.hub);
    let name = flags.hf_name.clone().unwrap_or(path.display().to_string());
    let recipe = RECIPES.into_iter().find(|own| own.names.contains(&name.as_str())).ok_or(format!(
        "--dataset-name hf does not know how vLLM makes prompts of {name}. For a folder, give its name on the hub with --hf-name. `tokentime run --dataset hf:OWNER/NAME` reads any dataset, with --prompt-format and --media-column"
    ))?;
    if !path.exists() {
        spec.dataset = Some(format!("hf:{}", path.display()).into());
    }
    let part =
        [flags.hf_subset.as_deref().or(recipe.subset), flags.hf_split.as_deref().or(recipe.split)];
    let part = Vec::from_iter(part.into_iter().flatten()).join("/");
    spec.dataset_part = Some(part).filter(|part| !part.is_empty() && !path.is_file());
    spec.prompt_format = recipe.format_for(backend).map(String::from);
    spec.media_column.extend(recipe.media.map(String::from));
    spec.output_tokens = data.output(flags.hf_output_len.or(recipe.output_tokens));
    spec.output_column = recipe.replies.map(String::from);
    if let Some(limits) = recipe.limits.filter(|_| spec.output_tokens.is_none()) {
        keep_within(spec, limits);
    }
    if recipe.has_chat_template {
        data.use_chat_template(backend, spec)?;
    }
    set_filters(flags, recipe, spec)
}

impl Recipe {
    fn format_for(self, backend: Backend) -> Option<&'static str> {
        match (backend, self.media) {
            (Backend::Clip, Some(_)) => Some(""),
            (Backend::Vlm2Vec, Some(_)) => {
                say(
                    "Each request embeds its image alone. vLLM's client adds the question to every second one.",
                );
                // The model was trained with this instruction.
                Some("Represent the given image.")
            }
            _ => self.format,
        }
    }
}

fn set_filters(flags: &Hub, recipe: Recipe, spec: &mut PromptSpec) -> Result<()> {
    if recipe.names == BLAZEDIT {
        let (low, high) = (
            flags.blazedit_min_distance.unwrap_or(0.0),
            flags.blazedit_max_distance.unwrap_or(1.0),
        );
        spec.filter.push(format!("norm_distance={low}..{high}").parse()?);
    }
    let span = |seconds: f64| Nanos::new((seconds * 1e9) as u64);
    let shortest = flags.asr_min_audio_len_sec.filter(|&seconds| seconds > 0.0);
    let longest = flags.asr_max_audio_len_sec.filter(|seconds| seconds.is_normal());
    if recipe.media == Some("audio") && shortest.or(longest).is_some() {
        spec.audio_length = Some((shortest.map_or(Nanos::ZERO, span), longest.map(span)));
    }
    Ok(())
}
