//! Wraps a prompt in a model's chat template, as `transformers` does, for an API that takes plain text.

use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use chrono::{DateTime, Utc};
use minijinja::{Environment, Error, ErrorKind};
use serde_json::{Map, Value};

use crate::bounded::read_text;
use crate::{Prompt, PromptStream, TokenizerError};

/// The largest `tokenizer_config.json` files list thousands of added tokens, in about 1 MiB.
const MAX_FILE_BYTES: usize = 8 << 20;
/// A template is someone else's program. Real ones take some hundred steps for a message.
const MAX_STEPS: u64 = 5_000_000;
const NAME: &str = "chat template";

#[derive(Clone)]
pub struct ChatTemplate {
    environment: Arc<Environment<'static>>,
    /// The special tokens, and the user's own.
    variables: Map<String, Value>,
}

impl ChatTemplate {
    /// `template` is a `chat_template.jinja`, and `config` a `tokenizer_config.json`, which may hold
    /// the template too.
    pub fn open(
        template: Option<&Path>,
        config: Option<&Path>,
        variables: Map<String, Value>,
    ) -> Result<Self, String> {
        let read = |path: &Path| {
            read_text(path, MAX_FILE_BYTES)
                .map_err(|e| format!("cannot read {}: {e}", path.display()))
        };
        let config = config.map(read).transpose()?.unwrap_or("{}".into());
        let config = serde_json::from_str(&config).map_err(|_| "its configuration is not JSON")?;
        let source = template.map(read).transpose()?.or_else(|| template_in(&config));
        Self::new(&source.ok_or("it has no chat template")?, &config, variables)
    }

    fn new(source: &str, config: &Value, own: Map<String, Value>) -> Result<Self, String> {
        let mut variables = special_tokens(config);
        variables.insert("add_generation_prompt".into(), true.into());
        variables.extend(["tools", "documents"].map(|name| (name.into(), Value::Null)));
        variables.extend(own);
        let environment = environment(source).map_err(|error| error.to_string())?.into();
        let template = Self { environment, variables };
        template.wrap(Prompt::from_text("Hello".into())).map_err(|error| error.0)?;
        Ok(template)
    }

    pub fn apply_to(self, prompts: PromptStream) -> PromptStream {
        Box::new(prompts.map(move |prompt| self.wrap(prompt?)))
    }

    fn wrap(&self, mut prompt: Prompt) -> Result<Prompt, TokenizerError> {
        let mut variables = self.variables.clone();
        variables.insert("messages".into(), prompt.take_messages().into());
        let text = self.environment.get_template(NAME).and_then(|own| own.render(variables));
        let text =
            text.map_err(|error| TokenizerError(format!("the chat template failed: {error}")))?;
        Ok(Prompt { text, ..prompt })
    }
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

fn environment(source: &str) -> Result<Environment<'static>, Error> {
    let mut environment = Environment::new();
    environment.set_trim_blocks(true);
    environment.set_lstrip_blocks(true);
    environment.set_fuel(Some(MAX_STEPS));
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    // As in Python, where nothing is not a list. Templates ask this of `tools`.
    environment.add_test("iterable", |value: minijinja::Value| {
        !value.is_none() && value.try_iter().is_ok()
    });
    environment.add_function("raise_exception", |message: String| {
        Err::<String, _>(Error::new(ErrorKind::InvalidOperation, message))
    });
    environment.add_function("strftime_now", |format: &str| {
        let mut text = String::new();
        let written = DateTime::<Utc>::from(SystemTime::now()).format(format).write_to(&mut text);
        written.map(|()| text).map_err(Error::from)
    });
    // `{% generation %}` only marks the assistant's text for training.
    let source = source.replace(" endgeneration ", " endwith ");
    let source = ["{% ", "{%- "].iter().fold(source, |source, start| {
        source.replace(&format!("{start}generation "), &format!("{start}with "))
    });
    environment.add_template_owned(NAME, source)?;
    Ok(environment)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn render(source: &str) -> Result<String, String> {
        let config =
            json!({"bos_token": {"content": "<s>"}, "eos_token": "</s>", "pad_token": null});
        let own = json!({"thinking": true}).as_object().cloned().unwrap();
        let template = ChatTemplate::new(source, &config, own)?;
        Ok(template.wrap(Prompt::from_text(" <a> ".into())).unwrap().text)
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
