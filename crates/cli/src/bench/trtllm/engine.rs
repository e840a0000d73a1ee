//! The flags that configure trtllm-bench's own engine. A server is already running, so here they
//! only describe it.

use tokentime_frontend::output::say;
use tokentime_record::Engine;
use tokentime_runner::spec::parse_label;
use tokentime_runner::{Result, RunSpec};

use super::GlobalArgs;

#[derive(clap::Args)]
#[group(requires = "dataset")]
#[command(
    rename_all = "snake_case",
    next_help_heading = "For trtllm-bench's report, or the run's labels (these do not configure the server)"
)]
pub(super) struct EngineArgs {
    /// Tensor parallelism
    #[arg(long, value_name = "N")]
    tp: Option<u32>,
    /// Pipeline parallelism
    #[arg(long, value_name = "N")]
    pp: Option<u32>,
    /// Expert parallelism
    #[arg(long, value_name = "N")]
    ep: Option<u32>,
    /// Expert cluster parallelism
    #[arg(long, value_name = "N")]
    cluster_size: Option<u32>,
    /// The engine's largest batch
    #[arg(long, value_name = "N")]
    max_batch_size: Option<u32>,
    /// The most tokens in a step
    #[arg(long, value_name = "N")]
    max_num_tokens: Option<u32>,
    /// The longest sequence
    #[arg(long, value_name = "N")]
    max_seq_len: Option<u32>,
    /// The longest prompt of a multimodal model
    #[arg(long, value_name = "N")]
    max_input_len: Option<u32>,
    /// The length of prompt that the engine is tuned for
    #[arg(long, value_name = "N")]
    target_input_len: Option<u32>,
    /// The length of reply that it is tuned for
    #[arg(long, value_name = "N")]
    target_output_len: Option<u32>,
    /// The share of free memory that the KV cache takes
    #[arg(long, value_name = "SHARE", value_parser = tokentime_runner::settings::parse::share)]
    kv_cache_free_gpu_mem_fraction: Option<f64>,
    /// Such as pytorch
    #[arg(long, value_name = "NAME")]
    backend: Option<String>,
    /// Such as guaranteed_no_evict
    #[arg(long, value_name = "NAME")]
    scheduler_policy: Option<String>,
    /// The engine splits long prefills into chunks
    #[arg(long, overrides_with = "disable_chunked_context")]
    enable_chunked_context: bool,
    /// The engine does not split them
    #[arg(long)]
    disable_chunked_context: bool,
    /// Where the engine is
    #[arg(long, value_name = "DIR")]
    engine_dir: Option<String>,
    /// The engine's YAML settings; only the file's name is kept
    #[arg(long, value_name = "FILE", visible_alias = "extra_llm_api_options")]
    #[arg(alias = "extra-llm-api-options")]
    config: Option<String>,
    /// Its Medusa tree; only the file's name is kept
    #[arg(long, value_name = "FILE")]
    medusa_choices: Option<String>,
    /// A folder of modules that it imports; repeatable
    #[arg(long, value_name = "DIR")]
    custom_module_dirs: Vec<String>,
    /// Its tokenizer's alias or class
    #[arg(long, value_name = "NAME")]
    custom_tokenizer: Option<String>,
    /// It loads its tokenizer
    #[arg(long)]
    no_skip_tokenizer_init: bool,
}

impl EngineArgs {
    /// The settings that trtllm-bench's report has a place for.
    fn engine(&self, global: &GlobalArgs) -> Engine {
        Engine {
            tp_size: self.tp,
            pp_size: self.pp,
            ep_size: self.ep,
            max_batch_size: self.max_batch_size,
            max_num_tokens: self.max_num_tokens,
            max_sequence_length: self.max_seq_len,
            kv_cache_fraction: self.kv_cache_free_gpu_mem_fraction,
            backend: self.backend.clone(),
            scheduling_policy: self.scheduler_policy.as_ref().map(|name| name.to_uppercase()),
            engine_dir: self.engine_dir.clone(),
            model_path: global.model_path.clone(),
            ..Engine::default()
        }
    }

    /// The other settings, as `NAME=VALUE`.
    fn labels(&self, global: &GlobalArgs) -> Vec<String> {
        let number = |value: Option<u32>| value.map(|value| value.to_string());
        let switch = |is_given: bool, value: bool| is_given.then(|| value.to_string());
        let names_chunking = self.enable_chunked_context || self.disable_chunked_context;
        let modules = Some(self.custom_module_dirs.join(":")).filter(|dirs| !dirs.is_empty());
        let all = [
            ("model_revision", global.revision.clone()),
            ("cluster_size", number(self.cluster_size)),
            ("max_input_len", number(self.max_input_len)),
            ("target_input_len", number(self.target_input_len)),
            ("target_output_len", number(self.target_output_len)),
            ("chunked_context", switch(names_chunking, self.enable_chunked_context)),
            ("config", self.config.clone()),
            ("medusa_choices", self.medusa_choices.clone()),
            ("custom_module_dirs", modules),
            ("custom_tokenizer", self.custom_tokenizer.clone()),
            ("skip_tokenizer_init", switch(self.no_skip_tokenizer_init, false)),
        ];
        all.into_iter().filter_map(|(name, value)| Some(format!("{name}={}", value?))).collect()
    }
}

/// Puts the settings in `spec`, and tells the user that they change nothing.
pub(super) fn describe(args: &EngineArgs, global: &GlobalArgs, spec: &mut RunSpec) -> Result<()> {
    let engine = args.engine(global);
    if engine != Engine::default() {
        spec.engine.engine.push(engine);
    }
    let labels = args.labels(global);
    for label in &labels {
        spec.labels.label.push(parse_label(label).map_err(|fault| format!("{label}: {fault}"))?);
    }
    let settings = [spec.engine.describe(), labels].concat();
    if !settings.is_empty() {
        let settings = settings.join(", ");
        say(&format!(
            "The report takes your word for {settings}; that does not configure the server."
        ));
    }
    if let Some(file) = &args.config {
        say(&format!("{file} is not read. To apply it, start trtllm-serve with it."));
    }
    Ok(())
}
