//! vLLM's datasets whose prompts are made up.

use serde_json::Value;
use tokentime_record::{Api, Lengths};
use tokentime_runner::{Result, RunSpec};
use tokentime_workload::ImageSizes;

use super::backend::Backend;
use super::data_args::Data;

const USUAL_BUCKETS: &str = "{(256, 256, 1): 0.5, (720, 1280, 1): 0.5}";
const USUAL_IMAGE_LIMIT: u64 = 255;

/// A ratio of 1, which vLLM now refuses, meant a fixed length up to early 2025.
fn range(length: u32, ratio: f64) -> Lengths {
    let ratio = ratio % 1.0;
    let low = (f64::from(length) * (1.0 - ratio)).floor().max(1.0) as u32;
    let high = (f64::from(length) * (1.0 + ratio)).ceil() as u32;
    if low == high { Lengths::Fixed(low) } else { Lengths::Uniform(low, high) }
}

fn input_len(data: &Data) -> u32 {
    data.input_len.or(data.random.random_input_len).unwrap_or(1024)
}

pub(super) fn random(data: &Data, spec: &mut RunSpec) {
    let flags = &data.random;
    let [input_ratio, output_ratio] = flags.random_range_ratio.unwrap_or_default();
    let output = data.output_len.or(flags.random_output_len).unwrap_or(128);
    spec.prompts.input_tokens = Some(range(input_len(data), input_ratio));
    spec.prompts.output_tokens = Some(range(output, output_ratio));
    spec.prompts.prefix_tokens = flags.random_prefix_len.filter(|&tokens| tokens > 0);
    spec.prompts.include_start_token = true;
    if let Some(size) = flags.random_batch_size.filter(|&size| size > 1) {
        spec.prompts.inputs_per_request = Some(size);
        spec.load.requests = spec.load.requests.map(|prompts| prompts.div_ceil(size.into()));
    }
}

/// A query and a document together have the input length.
pub(super) fn random_documents(data: &Data, spec: &mut RunSpec) -> Result<()> {
    let (prompts, size) =
        (spec.load.requests.unwrap_or(1), data.random.random_batch_size.unwrap_or(1));
    random(data, spec);
    (spec.prompts.prefix_tokens, spec.prompts.inputs_per_request) = (None, Some(size));
    if data.random.no_reranker {
        if prompts < 2 || size < 2 {
            return Err(
                "--no-reranker needs a --num-prompts and a --random-batch-size of 2 or more".into(),
            );
        }
        // The query takes one place in each request.
        spec.load.requests = Some((prompts - 1).div_ceil(u64::from(size) - 1));
    } else if spec.api == Some(Api::Rerank) {
        let query = (input_len(data) / 2).saturating_sub(1).max(1);
        let ratio = data.random.random_range_ratio.unwrap_or_default()[0];
        spec.prompts.query_tokens = Some(query);
        spec.prompts.input_tokens =
            Some(range(input_len(data).saturating_sub(query + 1).max(1), ratio));
    }
    Ok(())
}

pub(super) fn random_with_images(data: &Data, spec: &mut RunSpec) -> Result<()> {
    random(data, spec);
    let flags = &data.images;
    let limits = flags.random_mm_limit_mm_per_prompt.as_deref().unwrap_or("{}");
    let limits: Value =
        serde_json::from_str(limits).map_err(|_| "--random-mm-limit-mm-per-prompt is not JSON")?;
    let usual = f64::from(flags.random_mm_base_items_per_request.unwrap_or(1));
    let ratio = flags.random_mm_num_mm_items_range_ratio.unwrap_or(0.0);
    let limit = limits["image"].as_u64().unwrap_or(USUAL_IMAGE_LIMIT);
    let (fewest, most) =
        ((usual * (1.0 - ratio)).floor(), (usual * (1.0 + ratio)).ceil().min(limit as f64));
    let buckets = flags.random_mm_bucket_config.as_deref().unwrap_or(USUAL_BUCKETS);
    let sizes = image_sizes(buckets, limits["video"] == 0)?;
    if fewest > most {
        return Err(format!("each prompt is to have {fewest} images or more, but --random-mm-limit-mm-per-prompt allows {limit}; raise it").into());
    }
    if most > 0.0 {
        spec.prompts.images = Some(most as u32);
        spec.prompts.min_images = (fewest < most).then_some(fewest as u32);
        spec.prompts.image_size = Some(sizes);
    }
    Ok(())
}

/// Reads a Python dictionary from (height, width, frames) to a weight.
fn image_sizes(buckets: &str, forbids_video: bool) -> Result<ImageSizes> {
    let words = buckets.split(|c: char| c.is_whitespace() || "{}():,'\"".contains(c));
    let numbers: Option<Vec<f64>> =
        words.filter(|word| !word.is_empty()).map(|word| word.parse().ok()).collect();
    let misspelled =
        format!("write --random-mm-bucket-config like '{USUAL_BUCKETS}', with at least one image");
    let Some((buckets, [])) = numbers.as_deref().map(<[f64]>::as_chunks) else {
        return Err(misspelled.into());
    };
    let mut sizes = Vec::new();
    for &[height, width, frames, weight] in buckets.iter().filter(|bucket| bucket[3] != 0.0) {
        if frames == 1.0 {
            sizes.push(format!("{width}x{height}@{weight}"));
        } else if !forbids_video {
            return Err("--random-mm-bucket-config asks for video, which tokentime cannot make. It sends real videos: `tokentime run --dataset FOLDER --prompt-format 'Describe it.'`".into());
        }
    }
    Ok(sizes.join("+").parse().map_err(|_| misspelled)?)
}

pub(super) fn prefix_repetition(data: &Data, spec: &mut RunSpec) -> Result<()> {
    let flags = &data.prefix_repetition;
    let pool = flags.num_prefixes.unwrap_or(10);
    // vLLM sends as many prompts with each prefix.
    let requests = spec.load.requests.unwrap_or(0) / u64::from(pool) * u64::from(pool);
    if requests == 0 {
        return Err(format!("--num-prompts must be at least the number of prefixes, {pool}").into());
    }
    spec.load.requests = Some(requests);
    spec.prompts.prefix_tokens = Some(flags.prefix_len.unwrap_or(256)).filter(|&tokens| tokens > 0);
    spec.prompts.prefix_pool = spec.prompts.prefix_tokens.and(Some(pool));
    spec.prompts.input_tokens = Some(Lengths::Fixed(flags.suffix_len.unwrap_or(256)));
    spec.prompts.output_tokens = data.output(flags.reply_len.or(Some(128)));
    Ok(())
}

pub(super) fn sonnet(data: &Data, backend: Backend, spec: &mut RunSpec) -> Result<()> {
    let flags = &data.sonnet;
    let input = data.input_len.or(flags.sonnet_input_len).unwrap_or(550);
    let prefix = flags.sonnet_prefix_len.unwrap_or(200);
    if prefix >= input {
        return Err(format!(
            "--sonnet-input-len must be above --sonnet-prefix-len, which is {prefix}"
        )
        .into());
    }
    spec.prompts.corpus = Some(data.path()?);
    spec.prompts.prefix_tokens = Some(prefix).filter(|&tokens| tokens > 0);
    spec.prompts.input_tokens = Some(Lengths::Fixed(input - prefix));
    spec.prompts.output_tokens = data.output(flags.sonnet_output_len.or(Some(150)));
    spec.prompts.include_template = true;
    data.use_chat_template(backend, &mut spec.prompts)
}

#[test]
fn buckets_are_heights_then_widths() {
    let sizes = |buckets, forbids_video| {
        image_sizes(buckets, forbids_video)
            .map_or_else(|error| error.to_string(), |own| own.to_string())
    };
    for (buckets, forbids_video, want) in [
        (
            "{(720, 1280, 1): 0.75, (64,32,1): .25, (720, 1280, 16): 0.0}",
            false,
            "1280x720@0.75+32x64@0.25",
        ),
        (r#"{"(8, 9, 1)": 1, "(8, 8, 4)": 1}"#, true, "9x8"),
        ("{(8, 9, 1): 1, (8, 8, 4): 1}", false, "asks for video"),
        ("{(8, 9): 1}", false, "write --random-mm-bucket-config like"),
        ("{}", false, "at least one image"),
    ] {
        assert!(
            sizes(buckets, forbids_video).contains(want),
            "{buckets}: {}",
            sizes(buckets, forbids_video)
        );
    }
}
