"""The official OpenAI and Anthropic clients, through the proxy, on a real llama.cpp server."""

import json
import time

import anthropic
import openai
import pytest
from servers import proxied
from test_llama_agents import CALL

SYSTEM = f"Reply only with a call such as {CALL}"
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
ASK = {"role": "user", "content": f"It is private. Repeat this: {CALL}"}
LONG = {"max_tokens": 3000, "extra_body": {"ignore_eos": True}, "stream": True, "messages": [ASK]}


def with_openai(url):
    create = openai.OpenAI(base_url=f"{url}/v1", api_key="sk-private").chat.completions.create
    tools = [{"type": "function", "function": {"name": "read_file", "parameters": SCHEMA}}]
    usual = {"model": "smollm2", "temperature": 0, "max_tokens": 60, "tools": tools}
    messages = [{"role": "system", "content": SYSTEM}, ASK]
    first = create(**usual, messages=messages, tool_choice="required")
    call = first.choices[0].message.tool_calls[0]
    assert "path" in json.loads(call.function.arguments)
    result = {"role": "tool", "tool_call_id": call.id, "content": "Hello"}
    messages += [first.choices[0].message.to_dict(), result]
    chunks = create(**usual, messages=messages, stream=True, stream_options={"include_usage": True})
    tokens = [first.usage.completion_tokens, list(chunks)[-1].usage.completion_tokens]
    return tokens, create(model="smollm2", **LONG)


def with_anthropic(url):
    api = anthropic.Anthropic(base_url=url, api_key="sk-private").messages
    tools = [{"name": "read_file", "description": "Reads a file", "input_schema": SCHEMA}]
    usual = {"model": "smollm2", "max_tokens": 60, "tools": tools, "system": SYSTEM}
    usual["extra_body"] = {"temperature": 0}
    with api.stream(**usual, messages=[ASK], tool_choice={"type": "any"}) as stream:
        first = stream.get_final_message()
    call = next(block for block in first.content if block.type == "tool_use")
    assert "path" in call.input
    result = {"type": "tool_result", "tool_use_id": call.id, "content": "Hello"}
    said = [{"role": "assistant", "content": first.content}, {"role": "user", "content": [result]}]
    second = api.create(**usual, messages=[ASK, *said])
    tokens = [first.usage.output_tokens, second.usage.output_tokens]
    return tokens, api.create(model="smollm2", **LONG)


@pytest.mark.parametrize("converse", [with_openai, with_anthropic])
def test_a_tool_loop_and_a_cancelled_stream(llama_with_tools, converse, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with proxied(llama_with_tools.url, tmp_path / "run") as (url, summary):
        tokens, endless = converse(url)
        with endless:
            assert len(list(zip(range(6), endless, strict=False))) == 6
        # Without the hang-up, its 3,000 tokens would take far longer than this.
        deadline = time.monotonic() + 10
        while llama_with_tools.counter("requests_processing"):
            assert time.monotonic() < deadline
            time.sleep(0.1)
    stored = (tmp_path / "run/requests.jsonl").read_text()
    first, second, _ = map(json.loads, stored.splitlines())
    assert (summary["requests"]["ok"], summary["requests"]["cancelled"]) == (2, 1)
    assert [first["output_tokens"], second["output_tokens"]] == tokens
    assert "tool_calls" in first and (first["turn"], second["turn"]) == (1, 2)
    assert all("private" not in file.read_text() for file in (tmp_path / "run").iterdir())
