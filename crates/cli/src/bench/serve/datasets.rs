//! Which of vLLM's datasets is meant, and those that are read from a file.

use std::path::PathBuf;

use clap::ValueEnum;
use tokentime_frontend::output::say;
use tokentime_record::{Lengths, TimeUnit};
use tokentime_runner::spec::{AUTO_TEMPLATE, PromptSpec};
use tokentime_runner::{Result, RunSpec};
use tokentime_workload::MediaPosition;

use super::backend::Backend;
use super::data_args::{Data, Name};
use super::{hub_datasets, synthetic};
use crate::bench::only;

impl Data {
    pub(super) fn name(&self) -> Name {
        // benchmark_serving.py read ShareGPT by default.
        let usual = if self.dataset_path.is_some() { Name::Sharegpt } else { Name::Random };
        self.dataset_name.unwrap_or(usual)
    }

    fn spelled_name(&self) -> String {
        self.name().to_possible_value().map(|name| name.get_name().into()).unwrap_or_default()
    }

    pub(super) fn path(&self) -> Result<PathBuf> {
        let missing = format!("--dataset-name {} needs --dataset-path", self.spelled_name());
        Ok(self.dataset_path.clone().ok_or(missing)?)
    }

    /// `--output-len` overrules the dataset's `own` flag.
    pub(super) fn output(&self, own: Option<u32>) -> Option<Lengths> {
        self.output_len.or(own).map(Lengths::Fixed)
    }

    /// Has the client apply the chat template, as vLLM's does where the server will not.
    pub(super) fn use_chat_template(&self, backend: Backend, spec: &mut PromptSpec) -> Result<()> {
        if backend.takes_plain_text() && !self.skip_chat_template {
            spec.chat_template = Some(AUTO_TEMPLATE.into());
            let variables = self.chat_template_kwargs.as_deref().map(serde_json::from_str);
            spec.chat_template_kwargs =
                variables.transpose().map_err(|_| "--chat-template-kwargs is not a JSON object")?;
        }
        Ok(())
    }

    fn say_idle_flags(&self, spec: &RunSpec) {
        use Name::*;
        let files = &self.files;
        let with_path = [
            Sonnet,
            Burstgpt,
            TimedTrace,
            Sharegpt,
            Custom,
            CustomImage,
            CustomAudio,
            SpecBench,
            SpeedBench,
            Hf,
        ];
        let is_speed_bench_given = files.speed_bench_output_len.is_some()
            || files.speed_bench_category.is_some()
            || files.speed_bench_dataset_subset.is_some();
        let flags: [(&str, bool, &[Name]); 12] = [
            ("--dataset-path", self.dataset_path.is_some(), &with_path),
            ("--input-len", self.input_len.is_some(), &[Random, RandomMm, RandomRerank, Sonnet]),
            ("--random-*", self.random != Default::default(), &[Random, RandomMm, RandomRerank]),
            ("--random-mm-*", self.images != Default::default(), &[RandomMm]),
            (
                "--prefix-repetition-*",
                self.prefix_repetition != Default::default(),
                &[PrefixRepetition],
            ),
            ("--sonnet-*", self.sonnet != Default::default(), &[Sonnet]),
            ("--timed-trace-*", self.trace != Default::default(), &[TimedTrace]),
            ("--sharegpt-output-len", files.sharegpt_output_len.is_some(), &[Sharegpt]),
            (
                "--custom-output-len",
                files.custom_output_len.is_some(),
                &[Custom, CustomImage, CustomAudio],
            ),
            (
                "--spec-bench-*",
                files.spec_bench_output_len.is_some() || files.spec_bench_category.is_some(),
                &[SpecBench],
            ),
            ("--speed-bench-*", is_speed_bench_given, &[SpeedBench]),
            ("--hf-*", self.hub != Default::default(), &[Hf]),
        ];
        for (flag, is_given, used_by) in flags {
            if is_given && !used_by.contains(&self.name()) {
                say(&format!(
                    "{flag} has no effect on the {} dataset, as in vLLM.",
                    self.spelled_name()
                ));
            }
        }
        if self.chat_template_kwargs.is_some() && spec.prompts.chat_template.is_none() {
            say(
                "--chat-template-kwargs has no effect, since the client applies no template here. To give them to the server, put chat_template_kwargs in --extra-body.",
            );
        }
    }
}

/// `spec.load.requests` is the number of prompts, and becomes that of requests.
pub(super) fn set_prompts(
    data: &Data,
    backend: Backend,
    ignore_eos: bool,
    spec: &mut RunSpec,
) -> Result<()> {
    let is_random = matches!(data.name(), Name::Random | Name::RandomMm | Name::TimedTrace);
    spec.prompts.no_ignore_eos = !ignore_eos && !is_random;
    match data.name() {
        Name::Random => synthetic::random(data, spec),
        Name::RandomMm => synthetic::random_with_images(data, spec)?,
        Name::RandomRerank => synthetic::random_documents(data, spec)?,
        Name::PrefixRepetition => synthetic::prefix_repetition(data, spec)?,
        Name::Sonnet => synthetic::sonnet(data, backend, spec)?,
        Name::Burstgpt => burstgpt(data, &mut spec.prompts)?,
        Name::TimedTrace => timed_trace(data, spec)?,
        _ => real_prompts(data, backend, &mut spec.prompts)?,
    }
    let prompts = &mut spec.prompts;
    if backend.is_pooling() {
        prompts.output_tokens = None;
    }
    let has_media = prompts.images.is_some() || !prompts.media_column.is_empty();
    if has_media && backend != Backend::Vlm2Vec {
        prompts.media_position = Some(MediaPosition::AfterText);
    }
    data.say_idle_flags(spec);
    Ok(())
}

fn real_prompts(data: &Data, backend: Backend, spec: &mut PromptSpec) -> Result<()> {
    let files = &data.files;
    spec.dataset = Some(data.path()?);
    (spec.no_shuffle, spec.no_repeat, spec.prompts_only) =
        (data.disable_shuffle, data.no_oversample, true);
    match data.name() {
        Name::Hf => return hub_datasets::set_prompts(data, backend, spec),
        Name::Sharegpt => {
            spec.output_tokens = data.output(files.sharegpt_output_len);
            keep_within(spec, SHAREGPT_LIMITS);
            if backend.takes_media() {
                spec.media_column = vec!["image".into(), "video".into()];
            }
            return Ok(());
        }
        Name::SpecBench => {
            spec.prompt_format = Some("{turns.0}".into());
            spec.output_tokens = data.output(files.spec_bench_output_len.or(Some(256)));
            keep_category(spec, files.spec_bench_category.as_ref())?;
        }
        Name::SpeedBench => {
            let subset = files.speed_bench_dataset_subset.as_deref().unwrap_or("qualitative");
            spec.dataset = Some(data.path()?.join(format!("{subset}.jsonl")));
            spec.prompt_format = Some("{messages.0.content}".into());
            spec.output_tokens = data.output(files.speed_bench_output_len.or(Some(4096)));
            keep_category(spec, files.speed_bench_category.as_ref())?;
        }
        name => {
            spec.output_tokens =
                data.output(files.custom_output_len.unwrap_or(256).try_into().ok());
            let media = [(Name::CustomImage, "image_files"), (Name::CustomAudio, "audio")];
            let column = media.into_iter().find(|&(own, _)| own == name);
            spec.media_column.extend(column.map(|(_, column)| column.into()));
        }
    }
    data.use_chat_template(backend, spec)
}

/// The most tokens of a prompt, and of it with its reply, that vLLM keeps.
pub(super) const SHAREGPT_LIMITS: (u32, u32) = (1024, 2048);

pub(super) fn keep_within(spec: &mut PromptSpec, (input, total): (u32, u32)) {
    (spec.min_tokens, spec.max_input_tokens, spec.max_total_tokens) =
        (Some(4), Some(input), Some(total));
}

fn keep_category(spec: &mut PromptSpec, category: Option<&String>) -> Result<()> {
    spec.filter.extend(category.map(|name| format!("category={name}").parse()).transpose()?);
    Ok(())
}

fn burstgpt(data: &Data, spec: &mut PromptSpec) -> Result<()> {
    spec.lengths_from = Some(data.path()?);
    spec.filter.push("Model=GPT-4".parse()?);
    Ok(())
}

fn timed_trace(data: &Data, spec: &mut RunSpec) -> Result<()> {
    let (flags, load) = (&data.trace, &mut spec.load);
    let ids_column = flags.timed_trace_label_hash_ids.as_deref().unwrap_or("hash_ids");
    only("--timed-trace-label-hash-ids", ids_column, "hash_ids")?;
    load.trace = Some(data.path()?);
    load.trace_block_size = flags.timed_trace_chunk_hash_size.or(Some(16));
    load.trace_time_column = flags.timed_trace_label_timestamp.clone();
    load.trace_input_column = flags.timed_trace_label_input_length.clone();
    load.trace_output_column = flags.timed_trace_label_output_length.clone();
    (load.trace_time_unit, load.trace_speed) = match flags.timed_trace_sec_multiplier.unwrap_or(1.0)
    {
        1.0 => (Some(TimeUnit::Seconds), None),
        1e-3 => (Some(TimeUnit::Milliseconds), None),
        1e-6 => (Some(TimeUnit::Microseconds), None),
        1e-9 => (Some(TimeUnit::Nanoseconds), None),
        seconds => (Some(TimeUnit::Milliseconds), Some(1e-3 / seconds)),
    };
    spec.prompts.token_ids = true;
    Ok(())
}
