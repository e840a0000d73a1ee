//! Finds the chat template that the client wraps prompts in.

use std::path::Path;

use tokentime_record::Manifest;
use tokentime_workload::ChatTemplate;

use crate::Result;
use crate::spec::{AUTO_TEMPLATE, PromptSpec};

const TEMPLATE_FILE: &str = "chat_template.jinja";
const CONFIG_FILE: &str = "tokenizer_config.json";

/// What was chosen is written into `run`.
pub(super) fn choose(spec: &PromptSpec, run: &mut Manifest) -> Result<Option<ChatTemplate>> {
    let Some(given) = &spec.chat_template else { return Ok(None) };
    let variables = spec.chat_template_kwargs.clone().unwrap_or_default();
    let is_auto = given == AUTO_TEMPLATE;
    let tokenizer =
        spec.tokenizer.as_ref().filter(|name| !["server", "none"].contains(&name.as_str()));
    let names = match is_auto {
        true => vec![tokenizer, run.server.engine.model_path.as_ref(), run.server.model.as_ref()],
        false => vec![Some(given)],
    };
    let mut names = Vec::from_iter(names.into_iter().flatten());
    names.dedup();
    let mut causes = Vec::new();
    for name in names {
        match open(name, variables.clone()) {
            Ok(template) => {
                run.workload.prompts.chat_template = Some(name.clone());
                return Ok(Some(template));
            }
            Err(cause) => causes.push(format!("{name}: {cause}")),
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

/// `name` is a template's file, a model's folder or a file in it, or a model on the hub.
fn open(name: &str, variables: serde_json::Map<String, serde_json::Value>) -> Result<ChatTemplate> {
    let path = Path::new(name);
    let (template, config) = if path.exists() {
        let folder = if path.is_dir() { path } else { path.parent().unwrap_or(path) };
        let existing = |file| Some(folder.join(file)).filter(|path| path.exists());
        let is_template = path.is_file() && path.extension().is_none_or(|ending| ending != "json");
        (
            is_template.then(|| path.into()).or_else(|| existing(TEMPLATE_FILE)),
            existing(CONFIG_FILE),
        )
    } else {
        let config = tokentime_hub::model_file(name, CONFIG_FILE)?;
        (tokentime_hub::model_file(name, TEMPLATE_FILE).ok(), Some(config))
    };
    Ok(ChatTemplate::open(template.as_deref(), config.as_deref(), variables)?)
}
