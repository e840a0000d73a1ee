//! Whether a request's fields hold the model to a schema, a grammar or a tool call.

use serde_json::{Map, Value};
use tokentime_record::TextHash;

/// Each names a format by its `type`: in OpenAI's chat API, its Responses API and Anthropic's.
const FORMATS: [(&str, &str); 4] = [
    ("response_format", "/type"),
    ("text", "/format/type"),
    ("output_config", "/format/type"),
    ("output_format", "/type"),
];
/// Each holds a schema: in vLLM, llama.cpp, Ollama and SGLang.
const SCHEMAS: [(&str, &str); 6] = [
    ("guided_json", ""),
    ("structured_outputs", "/json"),
    ("structured_outputs", "/json_object"),
    ("json_schema", ""),
    ("format", ""),
    ("sampling_params", "/json_schema"),
];
/// Each holds the reply to a form that need not be JSON.
const GRAMMARS: [(&str, &str); 9] = [
    ("structured_outputs", ""),
    ("guided_regex", ""),
    ("guided_choice", ""),
    ("guided_grammar", ""),
    ("grammar", ""),
    ("regex", ""),
    ("ebnf", ""),
    ("sampling_params", "/regex"),
    ("sampling_params", "/ebnf"),
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Structure {
    #[default]
    Free,
    /// A grammar or a forced tool call. Once that is whole, the reply can only end.
    Constrained,
    /// The same, and the reply is to be JSON.
    Json,
}

impl Structure {
    /// Of the fields that hold the reply to a form. An engine compiles each such form once.
    pub(crate) fn hash(fields: &Map<String, Value>) -> Option<TextHash> {
        let names = FORMATS.iter().chain(&SCHEMAS).chain(&GRAMMARS).map(|(name, _)| *name);
        let forms = names.chain(["tools"]).filter_map(|name| fields.get(name));
        (Self::of(fields) != Self::Free)
            .then(|| TextHash::of(&String::from_iter(forms.map(Value::to_string))))
    }

    pub fn of(fields: &Map<String, Value>) -> Self {
        let at = |(name, path): &(&str, &str)| {
            fields.get(*name)?.pointer(path).filter(|value| !value.is_null() && **value != false)
        };
        let formats = || FORMATS.iter().filter_map(at).filter_map(Value::as_str);
        let forces_call = ["tool_choice", "function_call"].into_iter().any(|name| {
            at(&(name, "/type"))
                .or(at(&(name, "")))
                .is_some_and(|mode| mode != "auto" && mode != "none")
        });
        if formats().any(|kind| kind.starts_with("json"))
            || SCHEMAS.iter().any(|own| at(own).is_some())
        {
            Self::Json
        } else if forces_call
            || formats().any(|kind| kind != "text")
            || GRAMMARS.iter().any(|own| at(own).is_some())
        {
            Self::Constrained
        } else {
            Self::Free
        }
    }
}

#[test]
fn schemas_and_forced_calls_are_known_in_each_api() {
    use Structure::{Constrained, Free, Json};
    for (fields, want) in [
        (r#"{"response_format": {"type": "json_object"}}"#, Json),
        (r#"{"text": {"format": {"type": "json_schema"}}}"#, Json),
        (r#"{"output_config": {"format": {"type": "json_schema"}}}"#, Json),
        (r#"{"structured_outputs": {"json": {}}}"#, Json),
        (r#"{"format": "json"}"#, Json),
        (r#"{"structured_outputs": {"regex": "a+"}}"#, Constrained),
        (r#"{"tool_choice": "required"}"#, Constrained),
        (r#"{"tool_choice": {"type": "function", "function": {"name": "f"}}}"#, Constrained),
        (r#"{"tool_choice": {"type": "any"}}"#, Constrained),
        (r#"{"tool_choice": {"type": "auto"}, "tools": [{}]}"#, Free),
        (r#"{"tool_choice": "none", "response_format": {"type": "text"}}"#, Free),
        (r#"{"response_format": null, "text": {"verbosity": "low"}}"#, Free),
    ] {
        assert_eq!(Structure::of(&serde_json::from_str(fields).unwrap()), want, "{fields}");
    }
}
