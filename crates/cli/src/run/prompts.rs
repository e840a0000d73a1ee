//! Chooses the tokenizer and the prompts of a run.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokentime_engine::{Client, ServerTokenizer, hub_tokenizer};
use tokentime_record::{Lengths, Manifest};
use tokentime_workload::{
    Dataset, Limits, LocalTokenizer, PromptStream, Selection, Shape, Synthetic, Tokenizer,
};

use super::args::Args;
use super::target::Target;
use super::workload::{BUILTIN, DEFAULT_TOKENS};
use crate::exit::Result;

/// Entries read for each that is wanted, when some will be dropped for their length.
const SPARE: u64 = 10;
/// Counting more before a run would take too long.
const MAX_WITHIN_LIMITS: u64 = 10_000;
const SERVER: &str = "the server's tokenizer";

/// What can be read before the server is asked anything, so that a bad file is told first.
pub(super) struct Sources {
    dataset: Option<Dataset>,
    pub(super) local: Option<Arc<dyn Tokenizer>>,
}

impl Sources {
    pub(super) fn load(args: &Args, seed: u64) -> Result<Self> {
        let selection = Selection {
            most: wanted(args)
                .map(|most| if limits(args).is_some() { most * SPARE + 1000 } else { most }),
            seed: (!args.prompts.no_shuffle).then_some(seed),
        };
        let open = |path: &PathBuf| {
            if path == Path::new(BUILTIN) {
                Dataset::builtin(selection)
            } else {
                Dataset::open(path, selection)
            }
        };
        let dataset = args.prompts.dataset.as_ref().map(open).transpose()?;
        let local = match args.prompts.tokenizer.as_deref() {
            None | Some("server" | "none") => None,
            Some(path) if Path::new(path).exists() => Some(LocalTokenizer::open(path.as_ref())?),
            Some(name) => Some(LocalTokenizer::open(&hub_tokenizer(name)?)?),
        };
        Ok(Self { dataset, local: local.map(|tokenizer| Arc::new(tokenizer) as _) })
    }

    pub(super) fn has_token_ids(&self, args: &Args) -> bool {
        args.prompts.token_ids || self.dataset.as_ref().is_some_and(Dataset::has_token_ids)
    }

    /// The prompts of the warm-up and of the measurement. What was chosen is written into `manifest`.
    pub(super) fn into_streams(
        self,
        args: &Args,
        target: &Target,
        manifest: &mut Manifest,
    ) -> Result<[PromptStream; 2]> {
        let prompts = &manifest.workload.prompts;
        let mut tokenizer =
            if prompts.token_ids { self.local.clone() } else { self.tokenizer(args, target)? };
        let or_default =
            |lengths: &Option<Lengths>| lengths.clone().unwrap_or(Lengths::Fixed(DEFAULT_TOKENS));
        let shape = Shape {
            prefix_tokens: prompts.prefix_tokens.unwrap_or(0),
            token_ids: prompts.token_ids,
            ..Shape::new(or_default(&prompts.input_tokens), or_default(&prompts.output_tokens))
        };
        let (skip, seed) = (args.load.skip.unwrap_or(0), manifest.seed);
        let synthetic = |tokenizer| Synthetic::new(seed, tokenizer).map(Arc::new);
        let (warmup, measured) = match self.dataset {
            // A synthetic warm-up neither uses up the file's prompts nor leaves them in a cache.
            Some(dataset) => {
                tokenizer = tokenizer.filter(|tokenizer| dataset.suits(&**tokenizer, wanted(args)));
                (synthetic(None)?, from_dataset(dataset, tokenizer.clone(), args, manifest)?)
            }
            None => {
                let mut maker = synthetic(tokenizer.clone())?;
                if maker.tokenizes_each_prompt() && args.prompts.tokenizer.is_none() {
                    // Fitting every prompt would load the server that is being measured.
                    (maker, tokenizer) = (synthetic(None)?, None);
                }
                (maker.clone(), maker.stream(false, skip, shape.clone()))
            }
        };
        manifest.workload.prompts.tokenizer =
            tokenizer.map(|tokenizer| match &args.prompts.tokenizer {
                Some(name) if tokenizer.is_local() => name.clone(),
                _ => SERVER.into(),
            });
        Ok([warmup.stream(true, skip, shape), measured])
    }

    fn tokenizer(&self, args: &Args, target: &Target) -> Result<Option<Arc<dyn Tokenizer>>> {
        let choice = args.prompts.tokenizer.as_deref();
        if !matches!(choice, None | Some("server")) {
            return Ok(self.local.clone());
        }
        match ServerTokenizer::new(Client::new(target.route.clone())?, target.model.as_deref()) {
            Ok(tokenizer) => Ok(Some(Arc::new(tokenizer))),
            Err(_) if choice.is_none() => Ok(None),
            Err(failure) => Err(format!(
                "the server's /tokenize failed: {failure}; give --tokenizer a file or a hub name"
            )
            .into()),
        }
    }
}

/// How many of a dataset's entries the run can use.
fn wanted(args: &Args) -> Option<u64> {
    args.load.requests.filter(|_| args.load.skip.is_none())
}

fn limits(args: &Args) -> Option<Limits> {
    let flags = &args.prompts;
    Some(Limits {
        least: flags.min_tokens,
        most_input: flags.max_input_tokens,
        most_total: flags.max_total_tokens,
    })
    .filter(|limits| *limits != Limits::default())
}

fn from_dataset(
    mut dataset: Dataset,
    tokenizer: Option<Arc<dyn Tokenizer>>,
    args: &Args,
    manifest: &mut Manifest,
) -> Result<PromptStream> {
    let Manifest { workload, notes, .. } = manifest;
    let output = workload.prompts.output_tokens.clone();
    let lengths_are_guessed = tokenizer.is_none() && output.is_none() && dataset.has_replies();
    if let Some(limits) = limits(args) {
        let dropped = dataset.keep_within(
            limits,
            tokenizer.as_deref(),
            output.as_ref(),
            wanted(args).unwrap_or(MAX_WITHIN_LIMITS),
        )?;
        let causes =
            Vec::from_iter(dropped.iter().map(|(why, count)| format!("{count} with {why}")))
                .join("; ");
        if dataset.kept() == 0 {
            return Err(format!("none of the dataset's entries is within the limits on length: {causes}; loosen them").into());
        }
        notes.extend((!dropped.is_empty()).then(|| {
            format!(
                "Kept {} of the dataset's entries, and on the way dropped {causes}.",
                dataset.kept()
            )
        }));
    }
    if args.load.requests.is_none() && args.load.duration.is_none() {
        workload.bound.requests =
            Some(workload.bound.requests.unwrap_or(u64::MAX).min(dataset.kept()));
    }
    notes.extend(dataset_notes(
        &dataset,
        args.load.skip.map_or(workload.bound.requests, |_| Some(0)),
        lengths_are_guessed,
    ));
    Ok(dataset.stream(tokenizer, output, DEFAULT_TOKENS, manifest.seed, args.load.skip)?)
}

fn dataset_notes(
    dataset: &Dataset,
    requests: Option<u64>,
    lengths_are_guessed: bool,
) -> impl Iterator<Item = String> {
    let (kept, skipped) = (dataset.kept(), dataset.skipped);
    let notes = [
        (skipped > 0).then(|| format!("Skipped {skipped} of the dataset's {} entries: no prompt in them.", skipped + dataset.found)),
        requests.is_none_or(|requests| requests > kept).then(|| {
            format!("After {kept} requests the dataset's prompts repeat, and may then be in the server's prefix cache.")
        }),
        lengths_are_guessed.then(|| {
            "The lengths of the dataset's replies are estimated, at four bytes a token; --tokenizer makes them exact.".into()
        }),
    ];
    notes.into_iter().flatten()
}
