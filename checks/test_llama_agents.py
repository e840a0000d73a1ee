"""Tool loops and JSON schemas on a real llama.cpp server."""

import json
import shlex

import pytest

CALL = '<tool_call>\n{"name": "read_file", "arguments": {"path": "a.txt"}}\n</tool_call>'
SCHEMA = {
    "type": "object",
    "properties": {"count": {"type": "integer", "minimum": 0, "maximum": 99}},
    "required": ["count"],
    "additionalProperties": False,
}


def body(fields):
    return f"--extra-body {shlex.quote(json.dumps(fields))}"


@pytest.mark.parametrize(
    ("api", "choice"),
    [("chat", "required"), ("responses", "required"), ("anthropic", {"type": "any"})],
)
def test_a_tool_loop_goes_on_from_the_models_own_calls(measure, llama_with_tools, api, choice):
    # So small a model calls a tool only if it is shown how.
    system = shlex.quote(f"Reply only with a call such as {CALL}")
    run = measure(
        f"{llama_with_tools.url} --api {api} --preset agent --system {system} --turns 3 "
        "--input-tokens 8 --output-tokens 60 --think-time 0s --requests 2 --temperature 0 "
        f"--warmup 0 --seed 1 {body({'tool_choice': choice})}"
    )
    summary = run.summary
    print(summary["tool_calls"], summary["sessions"]["cache_hit_rate"])
    assert (summary["requests"]["ok"], summary["sessions"]["whole"]) == (6, 2)
    assert not summary["run"]["workload"]["ignore_eos"]
    assert summary["tool_calls"]["valid_calls"] >= 2
    assert summary["tool_calls"]["time_to_first_ms"]["min"] >= summary["latency_ms"]["ttft"]["min"]
    # The server's own count shows that each call and its result were in the next prompt.
    for earlier, later in zip(run.requests, run.requests[1:], strict=False):
        if later["turn"] > 1 and "tool_calls" in earlier:
            assert later["input_tokens"] >= earlier["input_tokens"] + 20 + 8
            assert later["server"]["cached_tokens"] >= earlier["input_tokens"] - 1
    assert "slow-second-token" not in [finding["code"] for finding in summary["findings"]]


@pytest.mark.parametrize(("tokens", "valid"), [(60, 4), (3, 0)])
def test_replies_to_a_schema_are_counted(measure, llama, tokens, valid):
    wanted = {"type": "json_schema", "json_schema": {"name": "count", "schema": SCHEMA}}
    run = measure(
        f"{llama.url} --requests 4 --input-tokens 16 --output-tokens {tokens} --temperature 0 "
        f"--seed 1 --save-text {body({'response_format': wanted})}"
    )
    assert run.summary["json_replies"] == {"replies": 4, "valid": valid, "cut_off": 4 - valid}
    if valid:
        assert all(0 <= json.loads(request["reply"])["count"] <= 99 for request in run.requests)
