//! Wraps a prompt in a model's chat template, as `transformers` does, for an API that takes plain text.

mod render;
mod sandbox;

use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use serde_json::{Map, Value};

use crate::bounded::read_text;
use crate::{Prompt, PromptStream, TokenizerError};
use sandbox::Sandbox;
pub use sandbox::{SANDBOX_COMMAND, serve_sandbox, set_sandbox_program};

/// The largest `tokenizer_config.json` files list thousands of added tokens, in about 1 MiB.
const MAX_FILE_BYTES: usize = 8 << 20;

type Variables = Map<String, Value>;

#[derive(Clone)]
pub struct ChatTemplate {
    sandbox: Arc<Mutex<Sandbox>>,
    /// The special tokens, and the user's own.
    variables: Variables,
}

impl ChatTemplate {
    /// `template` is a `chat_template.jinja`, and `config` a `tokenizer_config.json`, which may hold
    /// the template too. `None` if neither has one.
    pub fn open(
        template: Option<&Path>,
        config: Option<&Path>,
        own: Variables,
    ) -> Result<Option<Self>, String> {
        let read = |path: &Path| {
            read_text(path, MAX_FILE_BYTES)
                .map_err(|e| format!("cannot read {}: {e}", path.display()))
        };
        let config = config.map(read).transpose()?.unwrap_or("{}".into());
        let config = serde_json::from_str(&config).map_err(|_| "its configuration is not JSON")?;
        let source = template.map(read).transpose()?.or_else(|| template_in(&config));
        let Some(source) = source else { return Ok(None) };
        let sandbox = Sandbox::start(&source)?;
        let template =
            Self { sandbox: Arc::new(sandbox.into()), variables: variables(&config, own) };
        template.wrap(Prompt::from_text("Hello".into())).map_err(|error| error.0)?;
        Ok(Some(template))
    }

    pub fn apply_to(self, prompts: PromptStream) -> PromptStream {
        Box::new(prompts.map(move |prompt| self.wrap(prompt?)))
    }

    fn wrap(&self, mut prompt: Prompt) -> Result<Prompt, TokenizerError> {
        let mut variables = self.variables.clone();
        variables.insert("messages".into(), prompt.take_messages().into());
        let text = self.sandbox.lock().unwrap_or_else(PoisonError::into_inner).render(&variables);
        let text =
            text.map_err(|error| TokenizerError(format!("the chat template failed: {error}")))?;
        Ok(Prompt { text, ..prompt })
    }
}

fn variables(config: &Value, own: Variables) -> Variables {
    let mut variables = special_tokens(config);
    variables.insert("add_generation_prompt".into(), true.into());
    variables.extend(["tools", "documents"].map(|name| (name.into(), Value::Null)));
    variables.extend(own);
    variables
}

/// Some models have several, of which the usual one is called `default`.
fn template_in(config: &Value) -> Option<String> {
    let template = match &config["chat_template"] {
        Value::Array(all) => &all.iter().find(|one| one["name"] == "default")?["template"],
        only => only,
    };
    template.as_str().map(String::from)
}

/// Such as `bos_token`. Each is a text, or an object that holds one.
fn special_tokens(config: &Value) -> Map<String, Value> {
    let members = config.as_object().into_iter().flatten();
    let tokens =
        members.filter(|(name, _)| name.ends_with("_token")).filter_map(|(name, token)| {
            Some((name.clone(), token.as_str().or(token["content"].as_str())?.into()))
        });
    tokens.collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn render(source: &str) -> Result<String, String> {
        let config =
            json!({"bos_token": {"content": "<s>"}, "eos_token": "</s>", "pad_token": null});
        let own = json!({"thinking": true}).as_object().cloned().unwrap();
        let mut variables = variables(&config, own);
        variables.insert("messages".into(), json!([{"role": "user", "content": " <a> "}]));
        render::Template::compile(source)?.render(&variables)
    }

    #[test]
    fn templates_see_what_transformers_gives_them() {
        for (source, want) in [
            (
                "{{ bos_token }}{{ messages[0].role }}:{{ messages[0]['content'] }}{{ eos_token }}",
                "<s>user: <a> </s>",
            ),
            ("  {% if add_generation_prompt and thinking %}\nyes\n  {% endif %}\n", "yes\n"),
            ("{{ messages[-1].content.strip().startswith('<') and 'y' }}{{ pad_token }}", "y"),
            (
                "{% set own = namespace(n=0) %}{% for m in messages[::-1] %}{% set own.n = 2 %}{% break %}{% endfor %}{{ own.n }}",
                "2",
            ),
            ("{% generation %}a{%- endgeneration -%} b{{ 'c' if tools is none }}", "abc"),
            ("{{ tools is iterable and tools | length > 0 or 'no' }}", "no"),
            ("{{ strftime_now('%Y')[:2] }}", "20"),
        ] {
            assert_eq!(render(source).as_deref(), Ok(want), "{source}");
        }
    }

    #[test]
    fn a_template_that_refuses_or_never_ends_is_an_error() {
        let endless =
            "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}";
        for (source, want) in [("{{ raise_exception('no users') }}", "no users"), (endless, "fuel")]
        {
            assert!(render(source).unwrap_err().contains(want), "{source}");
        }
    }
}
