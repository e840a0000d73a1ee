//! What `vllm bench serve` writes: its result file, and its timeline.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use serde_json::Value;
use tokentime_formats::{Measured, VllmOptions, write_vllm_result};
use tokentime_frontend::output::{deliver, say};
use tokentime_frontend::{explain, result_file};
use tokentime_record::Run;
use tokentime_report::{Format, Layout};
use tokentime_runner::Result;

use super::backend::Backend;
use crate::bench::serve_args::{Args, Saving};

impl Saving {
    fn saves(&self) -> bool {
        self.save_result || self.append_result
    }

    /// Makes the folder for the files. Gives the result's path, if the user named it.
    pub(super) fn prepare(&self) -> Result<Option<PathBuf>> {
        if !self.saves() && !self.plot_timeline {
            return Ok(None);
        }
        if let Some(folder) = &self.result_dir {
            fs::create_dir_all(folder).map_err(|error| {
                format!("cannot create --result-dir {}: {error}", folder.display())
            })?;
        }
        let folder = self.result_dir.clone().unwrap_or_default();
        Ok(self.result_filename.as_ref().map(|name| folder.join(name)))
    }
}

/// `named` is what `prepare` gave, and `run_folder` holds the run.
pub(super) fn write(
    args: &Args,
    named: Option<&Path>,
    run: &Measured,
    result: &Value,
    run_folder: &Path,
) -> Result<()> {
    let path = named.map_or_else(|| default_path(args, result), PathBuf::from);
    if args.result.saves() {
        let write =
            |out: &mut dyn Write| write_vllm_result(run, result, args.result.save_detailed, out);
        let saved = match args.result.append_result {
            true => result_file::append_line(&path, write),
            false => result_file::replace(&path, write),
        };
        saved.map_err(|error| format!("cannot write {}: {error}", path.display()))?;
        say(&format!("Wrote {}.", path.display()));
    }
    if args.result.plot_timeline {
        let run = Run::open(run_folder)?;
        let analysis = explain::analysed(&run)?;
        deliver(Some(&path.with_extension("timeline.html")), |out| {
            tokentime_report::write(&[run], &[analysis], Format::Html, Layout::default(), out)
        })?;
    }
    Ok(())
}

pub(super) fn options(
    args: &Args,
    backend: Backend,
    model: Option<&String>,
) -> Result<VllmOptions> {
    let pair = |text: &String| {
        text.split_once('=').map(|(key, value)| (key.trim().into(), value.trim().into()))
    };
    let mut metrics = args.result.percentile_metrics.clone();
    if metrics.is_empty() {
        let usual: &[&str] =
            if backend.is_pooling() { &["e2el"] } else { &["ttft", "tpot", "itl"] };
        metrics.extend(usual.iter().map(|&name| name.into()));
    }
    Ok(VllmOptions {
        backend: Some(args.backend.clone()),
        label: args.result.label.clone(),
        model: model.cloned(),
        tokenizer: args.tokenizer.clone(),
        metadata: args
            .result
            .metadata
            .iter()
            .map(pair)
            .collect::<Option<_>>()
            .ok_or("write each --metadata as KEY=VALUE")?,
        metrics,
        percentiles: args.result.metric_percentiles.clone(),
    })
}

fn default_path(args: &Args, result: &Value) -> PathBuf {
    let model =
        result["model_id"].as_str().and_then(|name| name.rsplit('/').next()).unwrap_or("model");
    // The name may be the server's.
    let model: String = model
        .chars()
        .map(|c| if c.is_alphanumeric() || "-_.".contains(c) { c } else { '_' })
        .take(100)
        .collect();
    let cap = args.load.max_concurrency.map(|cap| format!("-concurrency{cap}")).unwrap_or_default();
    let (label, date) = (
        args.result.label.as_ref().unwrap_or(&args.backend),
        result["date"].as_str().unwrap_or_default(),
    );
    let rate = match args.load.ramp() {
        Some((curve, from, to)) => format!("ramp-up-{curve}-{from}qps-{to}qps"),
        None => format!("{:?}qps", args.load.request_rate),
    };
    let stem = format!("{label}-{rate}{cap}-{model}-{date}");
    let path = |ending: String| {
        args.result.result_dir.clone().unwrap_or_default().join(format!("{stem}{ending}.json"))
    };
    // Two runs may start within a second.
    let mut names =
        [String::new()].into_iter().chain((2..).map(|number| format!("-{number}"))).map(path);
    names.find(|path| !path.exists()).unwrap_or_default()
}
