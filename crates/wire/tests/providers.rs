//! Histories and a dataset's fields, in the forms that each hosted API accepts.

use serde_json::{Value, json};
use tokentime_record::{Api, Software};
use tokentime_wire::{BodyTemplate, Field, Fields, Input, Provider};

fn body(api: Api, provider: Provider, messages: Value, own: Value) -> Value {
    let mut fields = Fields::default();
    fields.set(Field::MaxTokens, true);
    fields.set(Field::CacheControl, true);
    let template =
        BodyTemplate::new(api, None, false, &Default::default(), fields).for_provider(provider);
    let input = Input { messages: Some(&messages), fields: own.as_object(), ..Input::default() };
    let opening = template.opening(template.fields.within(template.fields_for(input)), 9);
    serde_json::from_slice(&[opening.into_bytes(), template.closing(input)].concat()).unwrap()
}

/// What is sent for a past reply.
fn sent_back(api: Api, provider: Provider, mut reply: Value) -> Value {
    reply["role"] = "assistant".into();
    let body = body(api, provider, json!([reply, {"role": "user", "content": "Go on"}]), json!({}));
    body[if api == Api::Responses { "input" } else { "messages" }][0].clone()
}

fn names(body: &Value) -> Vec<&str> {
    let mut all = Vec::from_iter(body.as_object().unwrap().keys().map(String::as_str));
    all.sort_unstable();
    all
}

#[test]
fn a_server_is_strict_unless_it_is_a_known_engine() {
    assert_eq!(Provider::of("gpu-7", Some(&Software::Vllm)), Provider::Engine);
    let hosts = ["api.openai.com", "127.0.0.1", "api.eu.mistral.ai", "api.deepseek.com"];
    let want = [Provider::Other, Provider::Other, Provider::Mistral, Provider::DeepSeek];
    assert_eq!(hosts.map(|host| Provider::of(host, None)), want);
}

#[test]
fn no_past_reply_is_empty() {
    let unsigned = json!([{"type": "thinking", "thinking": "Hm"}, {"type": "text", "text": ""}]);
    for api in [Api::Chat, Api::Anthropic, Api::Responses] {
        for content in [json!(""), json!(" \n"), json!([]), Value::Null, unsigned.clone()] {
            let got =
                sent_back(api, Provider::Other, json!({"content": content, "tool_calls": []}));
            assert_eq!((&got["content"], got.get("tool_calls")), (&json!("OK"), None), "{api}");
        }
    }
}

#[test]
fn past_reasoning_goes_only_where_it_is_taken() {
    let reply = json!({"content": "So", "reasoning_content": "Hm", "weight": 1, "name": null});
    for api in [Api::Chat, Api::Anthropic] {
        assert_eq!(names(&sent_back(api, Provider::Other, reply.clone())), ["content", "role"]);
    }
    for provider in [Provider::Engine, Provider::DeepSeek] {
        assert_eq!(sent_back(Api::Chat, provider, reply.clone())["reasoning_content"], "Hm");
    }
    assert_eq!(
        sent_back(Api::Chat, Provider::DeepSeek, json!({"content": "So"}))["reasoning_content"],
        " "
    );

    let [signed, text] = [
        json!({"type": "thinking", "thinking": "A", "signature": "s"}),
        json!({"type": "text", "text": "So"}),
    ];
    let blocks = json!({"content": [signed, {"type": "thinking", "thinking": "B"}, text]});
    assert_eq!(
        sent_back(Api::Anthropic, Provider::Other, blocks)["content"],
        json!([signed, text])
    );
}

#[test]
fn a_past_turn_of_the_responses_api_is_one_text() {
    let parts = json!({"name": "n", "content": [{"type": "text", "text": "A"}, {"type": "text", "text": "B"}]});
    let want = json!({"role": "assistant", "content": "AB", "type": "message"});
    assert_eq!(sent_back(Api::Responses, Provider::Other, parts), want);
}

#[test]
fn a_call_and_its_result_get_an_id_that_is_accepted() {
    let history = |id: &str| {
        json!([
            {"role": "assistant", "content": "", "tool_calls": [{"id": id, "function": {"name": "f", "arguments": "{}"}}]},
            {"role": "tool", "tool_call_id": id, "content": "R"},
        ])
    };
    for (provider, id) in [(Provider::Mistral, "call_98660886"), (Provider::Other, "functions.f:0")]
    {
        let got = &body(Api::Chat, provider, history(id), json!({}))["messages"];
        let sent = got[0]["tool_calls"][0]["id"].as_str().unwrap();
        assert!(
            sent.len() == 9
                && sent.chars().all(char::is_alphanumeric)
                && got[1]["tool_call_id"] == sent
        );
    }
    let got = body(Api::Chat, Provider::Gemini, history("a"), json!({}));
    assert!(
        got["messages"][0]["tool_calls"][0]["extra_content"]["google"]["thought_signature"]
            .is_string()
    );
}

#[test]
fn a_datasets_fields_take_each_apis_names_or_are_left_out() {
    let tools = json!([{"type": "function", "function": {"name": "f"}}]);
    let own = json!({"tools": tools, "parallel_tool_calls": false, "reasoning_effort": "low", "seed": 1, "presence_penalty": 1});
    let sent = |api, provider, own: &Value| body(api, provider, json!([]), own.clone());

    let got = sent(Api::Anthropic, Provider::Other, &own);
    assert_eq!(
        names(&got),
        [
            "cache_control",
            "max_tokens",
            "messages",
            "output_config",
            "stream",
            "tool_choice",
            "tools"
        ]
    );
    assert_eq!(got["tool_choice"], json!({"type": "auto", "disable_parallel_tool_use": true}));
    assert_eq!(got["output_config"], json!({"effort": "low"}));

    let got = sent(Api::Responses, Provider::Other, &own);
    assert_eq!(
        names(&got),
        ["input", "max_output_tokens", "parallel_tool_calls", "reasoning", "stream", "tools"]
    );
    assert_eq!(got["reasoning"], json!({"effort": "low"}));

    let without_tools = json!({"parallel_tool_calls": true, "tool_choice": "auto", "seed": 1});
    assert_eq!(
        names(&sent(Api::Chat, Provider::Other, &without_tools)),
        ["max_tokens", "messages", "seed", "stream"]
    );
    assert_eq!(sent(Api::Chat, Provider::Mistral, &without_tools)["random_seed"], 1);
    assert_eq!(sent(Api::Chat, Provider::Gemini, &without_tools).get("seed"), None);
}

#[test]
fn a_prompt_with_its_own_cache_marks_gets_none_of_ours() {
    let marked = json!([{"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral"}}]);
    let messages = json!([{"role": "system", "content": "S"}, {"role": "user", "content": marked}]);
    let got = body(Api::Anthropic, Provider::Other, messages, json!({}));
    assert_eq!(got.to_string().matches("cache_control").count(), 1);
}
