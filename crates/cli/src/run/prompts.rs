//! Chooses the tokenizer and the prompts of a run.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokentime_engine::{Client, Phase, ServerTokenizer, hub_tokenizer};
use tokentime_record::Manifest;
use tokentime_workload::{Dataset, LocalTokenizer, Selection, Synthetic, Tokenizer};

use super::args::Args;
use super::target::Target;
use super::workload::{BUILTIN, DEFAULT_TOKENS};
use crate::exit::Result;

const SERVER: &str = "the server's tokenizer";

/// What can be read before the server is asked anything, so that a bad file is told first.
pub(super) struct Sources {
    dataset: Option<Dataset>,
    pub(super) local: Option<Arc<dyn Tokenizer>>,
}

impl Sources {
    pub(super) fn load(args: &Args, seed: u64) -> Result<Self> {
        let selection = Selection {
            most: args.load.requests.filter(|_| args.load.skip.is_none()),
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

    /// The warm-up and the measurement. What was chosen is written into `manifest`.
    pub(super) fn into_phases(
        self,
        args: &Args,
        target: &Target,
        manifest: &mut Manifest,
    ) -> Result<Vec<Phase>> {
        let mut tokenizer = self.tokenizer(args, target)?;
        let (workload, notes) = (&mut manifest.workload, &mut manifest.notes);
        let output = workload.prompts.output_tokens;
        let input = workload.prompts.input_tokens.unwrap_or(DEFAULT_TOKENS);
        let skip = args.load.skip.unwrap_or(0);
        let synthetic = |tokenizer| Synthetic::new(manifest.seed, tokenizer).map(Arc::new);
        let (warmup, measured) = match self.dataset {
            // A synthetic warm-up neither uses up the file's prompts nor leaves them in a cache.
            Some(dataset) => {
                tokenizer = tokenizer.filter(|tokenizer| dataset.suits(&**tokenizer));
                if args.load.requests.is_none() && args.load.duration.is_none() {
                    workload.bound.requests =
                        Some(workload.bound.requests.unwrap_or(u64::MAX).min(dataset.kept()));
                }
                notes.extend(dataset_notes(
                    &dataset,
                    args.load.skip.map_or(workload.bound.requests, |_| Some(0)),
                    tokenizer.is_none() && output.is_none(),
                ));
                (
                    synthetic(None)?,
                    dataset.stream(tokenizer.clone(), output, DEFAULT_TOKENS, args.load.skip)?,
                )
            }
            None => {
                let mut maker = synthetic(tokenizer.clone())?;
                if maker.tokenizes_each_prompt() && args.prompts.tokenizer.is_none() {
                    // Fitting every prompt would load the server that is being measured.
                    (maker, tokenizer) = (synthetic(None)?, None);
                }
                (maker.clone(), maker.stream(false, skip, input, output.unwrap_or(DEFAULT_TOKENS)))
            }
        };
        workload.prompts.tokenizer = tokenizer.map(|tokenizer| match &args.prompts.tokenizer {
            Some(name) if tokenizer.is_local() => name.clone(),
            _ => SERVER.into(),
        });
        Ok(vec![
            Phase {
                warmup: true,
                bound: workload.warmup,
                prompts: warmup.stream(true, skip, input, output.unwrap_or(DEFAULT_TOKENS)),
            },
            Phase { warmup: false, bound: workload.bound, prompts: measured },
        ])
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
        (lengths_are_guessed && dataset.has_replies()).then(|| {
            "The lengths of the dataset's replies are estimated, at four bytes a token; --tokenizer makes them exact.".into()
        }),
    ];
    notes.into_iter().flatten()
}
