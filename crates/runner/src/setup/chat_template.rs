//! Finds the chat template that the client wraps prompts in.

use std::path::{Path, PathBuf};

use tokentime_hub::NamedBy;
use tokentime_record::Manifest;
use tokentime_workload::ChatTemplate;

use crate::spec::AUTO_TEMPLATE;
use crate::{Result, RunSpec};

const TEMPLATE_FILE: &str = "chat_template.jinja";
const CONFIG_FILE: &str = "tokenizer_config.json";

#[derive(PartialEq)]
enum Source<'a> {
    /// A template's file, or a model's folder or a file in it. Only a setting that takes a file is one.
    Local(&'a Path),
    Hub(&'a str, NamedBy),
}

/// What was chosen is written into `run`.
pub(super) fn choose(spec: &RunSpec, run: &mut Manifest) -> Result<Option<ChatTemplate>> {
    let Some(given) = &spec.prompts.chat_template else { return Ok(None) };
    let variables = spec.prompts.chat_template_kwargs.clone().unwrap_or_default();
    let is_auto = given == AUTO_TEMPLATE;
    let server = run.server.clone();
    let mut sources = Vec::new();
    if is_auto {
        let is_named = |name: &&str| !["server", "none"].contains(name);
        sources.extend(spec.prompts.tokenizer.as_deref().filter(is_named).map(Source::of_setting));
        for name in [&server.engine.model_path, &server.model].into_iter().flatten() {
            let named_by = if spec.model.contains(name) { NamedBy::User } else { NamedBy::Server };
            sources.push(Source::Hub(name, named_by));
        }
        sources.dedup();
    } else {
        sources.push(Source::of_setting(given));
    }
    let mut causes = Vec::new();
    for source in sources {
        let failed = |cause| format!("{}: {cause}", source.name());
        match source.files() {
            // A template that is there and fails must not pass for one that is missing.
            Ok([template, config]) => {
                match ChatTemplate::open(template.as_deref(), config.as_deref(), variables.clone())
                    .map_err(|cause| format!("cannot use the ‹chat_template› {}", failed(cause)))?
                {
                    Some(template) => {
                        run.workload.prompts.chat_template = Some(source.name());
                        return Ok(Some(template));
                    }
                    None => causes.push(failed("it has no chat template".into())),
                }
            }
            Err(cause) => causes.push(failed(cause.to_string())),
        }
    }
    let causes = if causes.is_empty() { "no model is named".into() } else { causes.join("; ") };
    if !is_auto {
        return Err(format!("cannot use the ‹chat_template› {causes}").into());
    }
    run.notes.push(format!(
        "No chat template was found ({causes}), so the prompts are sent without one. Give ‹tokenizer› the model's folder or its name on the hub."
    ));
    Ok(None)
}

impl<'a> Source<'a> {
    fn of_setting(value: &'a str) -> Self {
        let path = Path::new(value);
        if path.exists() { Self::Local(path) } else { Self::Hub(value, NamedBy::User) }
    }

    fn name(&self) -> String {
        match self {
            Self::Local(path) => path.display().to_string(),
            Self::Hub(name, _) => (*name).into(),
        }
    }

    /// Its template and its tokenizer's configuration, where it has them.
    fn files(&self) -> Result<[Option<PathBuf>; 2]> {
        Ok(match *self {
            Self::Local(path) => {
                let folder = if path.is_dir() { path } else { path.parent().unwrap_or(path) };
                let existing = |file| Some(folder.join(file)).filter(|path| path.exists());
                let is_template =
                    path.is_file() && path.extension().is_none_or(|ending| ending != "json");
                let template =
                    if is_template { Some(path.into()) } else { existing(TEMPLATE_FILE) };
                [template, existing(CONFIG_FILE)]
            }
            Self::Hub(name, named_by) => {
                let config = tokentime_hub::model_file(name, CONFIG_FILE, named_by)?;
                [tokentime_hub::model_file(name, TEMPLATE_FILE, named_by).ok(), Some(config)]
            }
        })
    }
}
