//! The body of a generation request.

use serde_json::{Map, Value, json};
use tokentime_record::Api;

use crate::api::tools;
use crate::{Dialect, Field, Fields, Framing, Input, Provider, Structure, Takes, form};
use tokentime_record::TextHash;

/// Sampling options. Some APIs want them in a nested object, together with the output limit.
const SAMPLING: [&str; 4] = ["temperature", "top_p", "top_k", "ignore_eos"];
/// Where there is such an object, these fields of a prompt stay outside it.
const BESIDE_OPTIONS: [&str; 3] = ["tools", "format", "think"];

/// Everything in a request's body but its prompt and its output limit.
#[derive(Clone, Debug)]
pub struct BodyTemplate {
    api: Api,
    provider: Provider,
    /// Members that every request has, each followed by a comma. If the API has an object
    /// for sampling options, that comes last and is left open.
    fixed: String,
    /// What the user's fields ask of every reply.
    structure: Structure,
    /// The names that the user set, which no prompt's own fields replace.
    given: Vec<String>,
    /// Our own tools as members, for a model that may call them and for one that may not.
    tools: [String; 2],
    /// The optional fields to start a run with.
    pub fields: Fields,
}

/// Removes the user's object called `name` and the sampling options from `members`, and joins them.
fn take_options(members: &mut Map<String, Value>, name: &str) -> Map<String, Value> {
    let mut options = match members.shift_remove(name) {
        Some(Value::Object(given)) => given,
        _ => Map::new(),
    };
    options.extend(SAMPLING.iter().filter_map(|name| members.shift_remove_entry(*name)));
    options
}

/// JSON members, each followed by a comma.
fn listed(members: &Map<String, Value>) -> String {
    members.iter().map(|(name, value)| format!("{}:{value},", json!(name))).collect()
}

impl BodyTemplate {
    /// `extra` is the user's own: its fields replace ours and are never dropped.
    pub fn new(
        api: Api,
        model: Option<&str>,
        stream: bool,
        extra: &Map<String, Value>,
        mut fields: Fields,
    ) -> Self {
        let dialect = Dialect::of(api);
        let mut members = Map::new();
        if dialect.has_model
            && let Some(model) = model
        {
            members.insert("model".into(), model.into());
        }
        if dialect.framing != Framing::None {
            members.insert("stream".into(), stream.into());
        }
        members.extend(extra.clone());
        for field in Field::all() {
            let suits = match field {
                Field::IgnoreEos | Field::MaxTokens | Field::DraftDetails | Field::CacheDetails => {
                    true
                }
                Field::CacheControl | Field::WorkerDetails | Field::Greedy | Field::Logprobs => {
                    true
                }
                Field::Tools | Field::ToolChoice => false,
                Field::MetaInfo => !stream,
                _ => stream,
            };
            let nested = dialect.options_object.and_then(|name| extra.get(name)?.get(field.name()));
            if extra.contains_key(field.name())
                || nested.is_some()
                || !suits
                || !dialect.has_field(field)
            {
                fields.set(field, false);
            }
        }
        let mut options = String::new();
        if let Some(name) = dialect.options_object {
            options = format!("\"{name}\":{{{}", listed(&take_options(&mut members, name)));
        }
        let nested = dialect.options_object.and_then(|name| extra.get(name)?.as_object());
        let given = extra.keys().chain(nested.into_iter().flat_map(Map::keys)).cloned().collect();
        let fixed = match dialect.takes {
            Takes::Audio => form::fields(&members),
            _ => listed(&members) + &options,
        };
        let structure = Structure::of(extra);
        Self {
            api,
            provider: Provider::default(),
            fixed,
            structure,
            given,
            tools: Default::default(),
            fields,
        }
    }

    pub fn for_provider(self, provider: Provider) -> Self {
        Self { provider, ..self }
    }

    /// Offers `tools`, which are in OpenAI's chat form, unless the user has set others.
    pub fn with_tools(mut self, tools: &Value) -> Self {
        if !self.is_given("tools") {
            let offer = |members| listed(&self.own_fields(Value::as_object(&members)));
            self.tools = [json!({"tools": tools}), json!({"tools": tools, "tool_choice": "none"})]
                .map(offer);
            let may_forbid = Dialect::of(self.api).has_field(Field::ToolChoice);
            self.fields.set(Field::Tools, true);
            self.fields.set(Field::ToolChoice, may_forbid && !self.is_given("tool_choice"));
            if !may_forbid {
                self.tools[1] = self.tools[0].clone();
            }
        }
        self
    }

    /// What a request with this prompt asks of its reply.
    pub fn structure(&self, input: Input) -> Structure {
        self.structure.max(Structure::of(&self.own_fields(input.fields)))
    }

    /// A hash of the schema or grammar that this prompt itself brings.
    pub fn own_schema(&self, input: Input) -> Option<TextHash> {
        Structure::hash(&self.own_fields(input.fields))
    }

    /// The optional fields that suit this prompt. `ignore_eos` would pad a structured reply, and
    /// has crashed llama.cpp.
    pub fn fields_for(&self, input: Input) -> Fields {
        let own = self.own_fields(input.fields);
        let mut fields = Fields::all();
        let is_free = Structure::of(&own) == Structure::Free;
        fields.set(Field::IgnoreEos, is_free && !own.contains_key(Field::IgnoreEos.name()));
        fields.set(Field::CacheControl, self.asks_for_caching(input));
        // Nothing is timed on the idle server, so a reply may end early there, and cost more.
        let is_alone = input.stage.is_some_and(|stage| !stage.is_under_load());
        fields.set(Field::IgnoreEos, fields.has(Field::IgnoreEos) && !is_alone);
        fields.set(Field::Greedy, input.stage.is_some());
        fields.set(Field::Logprobs, is_alone);
        fields
    }

    /// A request may have only four marks, so a prompt that has its own gets none of ours.
    fn asks_for_caching(&self, input: Input) -> bool {
        self.fields.has(Field::CacheControl) && !input.has_cache_marks()
    }

    fn is_given(&self, name: &str) -> bool {
        self.given.iter().any(|given| given == name)
    }

    /// A prompt's fields in this API's form, without those that the user has set.
    fn own_fields(&self, fields: Option<&Map<String, Value>>) -> Map<String, Value> {
        let mut fields = fields.cloned().unwrap_or_default();
        let has_tools = fields.get("tools").is_some_and(|all| *all != json!([]));
        if !has_tools && !self.is_given("tools") && self.tools[0].is_empty() {
            tools::remove(&mut fields);
        }
        self.provider.fit_fields(&mut fields);
        (Dialect::of(self.api).translate)(&mut fields);
        fields.retain(|name, _| !self.is_given(name));
        fields
    }

    /// The start of a body, which `closing` completes.
    pub fn opening(&self, fields: Fields, output_tokens: u32) -> String {
        let dialect = Dialect::of(self.api);
        let optional = |field, text| if fields.has(field) { text } else { "" };
        if dialect.takes == Takes::Audio {
            return self.form_opening(fields, output_tokens);
        }
        let usage = if fields.has(Field::ContinuousUsage) {
            r#""stream_options":{"include_usage":true,"continuous_usage_stats":true},"#
        } else {
            r#""stream_options":{"include_usage":true},"#
        };
        let is_renamed = dialect.has_field(Field::MaxTokens) && !fields.has(Field::MaxTokens);
        let limit = dialect.limit.map(|name| {
            let name = if is_renamed { "max_completion_tokens" } else { name };
            format!("\"{name}\":{output_tokens}{}", dialect.options_object.map_or(",", |_| ""))
        });
        let logprobs =
            if self.api == Api::Chat { r#""logprobs":true,"# } else { r#""logprobs":1,"# };
        format!(
            "{{{}{}{}{}{}{}{}{}{}{}{}{}{}",
            optional(Field::Tools, &self.tools[usize::from(!fields.has(Field::ToolChoice))]),
            self.fixed,
            optional(Field::StreamOptions, usage),
            optional(Field::TimingsPerToken, r#""timings_per_token":true,"#),
            optional(Field::MetaInfo, r#""return_meta_info":true,"#),
            optional(Field::DraftDetails, r#""return_spec_tokens_details":true,"#),
            optional(Field::CacheDetails, r#""return_cached_tokens_details":true,"#),
            optional(Field::WorkerDetails, r#""nvext":{"extra_fields":["worker_id","timing"]},"#),
            optional(Field::IgnoreEos, r#""ignore_eos":true,"#),
            optional(Field::CacheControl, r#""cache_control":{"type":"ephemeral"},"#),
            optional(Field::Greedy, r#""temperature":0,"#),
            optional(Field::Logprobs, logprobs),
            limit.unwrap_or_default(),
        )
    }

    fn form_opening(&self, fields: Fields, output_tokens: u32) -> String {
        let mut opening = self.fixed.clone();
        opening.extend(Dialect::of(self.api).limit.map(|name| form::field(name, output_tokens)));
        if fields.has(Field::ContinuousUsage) {
            let names = ["stream_include_usage", "stream_continuous_usage_stats"];
            opening.extend(names.map(|name| form::field(name, true)));
        }
        opening
    }

    /// The end of a body: the prompt's own fields, the prompt, and the closing brace.
    pub fn closing(&self, input: Input) -> Vec<u8> {
        let dialect = Dialect::of(self.api);
        if dialect.takes == Takes::Audio {
            let (format, bytes) = input.sound();
            return form::sound_file(format, &bytes);
        }
        let mut own = self.own_fields(input.fields);
        let mut options = String::new();
        if dialect.options_object.is_some() {
            let beside = BESIDE_OPTIONS.iter().filter_map(|name| own.shift_remove_entry(*name));
            let beside = beside.collect();
            options = format!(",{}", listed(&std::mem::replace(&mut own, beside)));
            options.pop();
            options.push_str("},");
        }
        let asks_for_caching = self.asks_for_caching(input);
        let input = Input { provider: self.provider, asks_for_caching, ..input };
        let prompt = (dialect.prompt)(&input).to_string();
        // A copy takes no more room than it needs, and thousands are held at once.
        [&options, &listed(&own), &prompt[1..]].concat().into_bytes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn body(api: Api, stream: bool, extra: Value) -> Value {
        let template =
            BodyTemplate::new(api, Some("m"), stream, extra.as_object().unwrap(), Fields::all());
        let text = [
            template
                .opening(template.fields.within(template.fields_for(Input::default())), 9)
                .into_bytes(),
            template.closing(Input { text: "a \"b\"", ..Input::default() }),
        ];
        serde_json::from_slice(&text.concat()).unwrap()
    }

    #[test]
    fn a_streamed_chat_body_asks_for_counts() {
        let want = json!({
            "model": "m", "stream": true, "max_tokens": 9, "ignore_eos": true, "timings_per_token": true,
            "stream_options": {"include_usage": true, "continuous_usage_stats": true},
            "return_spec_tokens_details": true, "return_cached_tokens_details": true, "nvext": {"extra_fields": ["worker_id", "timing"]},
            "messages": [{"role": "user", "content": "a \"b\""}],
        });
        assert_eq!(body(Api::Chat, true, json!({})), want);
    }

    #[test]
    fn the_users_fields_win_and_stream_options_need_a_stream() {
        let want = json!({
            "model": "m", "stream": false, "max_tokens": 9, "ignore_eos": false, "prompt": "a \"b\"",
            "return_meta_info": true, "return_spec_tokens_details": true, "return_cached_tokens_details": true, "nvext": {"extra_fields": ["worker_id", "timing"]},
        });
        assert_eq!(body(Api::Completions, false, json!({"ignore_eos": false})), want);
    }
}
