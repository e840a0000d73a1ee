"""Our figures against a real llama.cpp server's own."""

import json
import os
from statistics import mean

import pytest


def tokens_in(llama, text):
    return len(json.loads(llama.get("/tokenize", {"content": text}))["tokens"])


def check_against_the_server(llama, measure, flags):
    names = ["prompt_tokens_total", "tokens_predicted_total"]
    before = [llama.counter(name) for name in names]
    run = measure(f"{llama.url} --warmup 0 --save-text {flags}")
    read, made = (llama.counter(name) - start for name, start in zip(names, before, strict=True))

    # The server's counter leaves out the tokens that it found in its cache.
    cached = sum(request["server"]["cached_tokens"] for request in run.requests)
    tokens, latency = run.summary["tokens"], run.summary["latency_ms"]
    assert (tokens["input"], tokens["output"], tokens["source"]) == (read + cached, made, "server")
    # Only newer builds count the cached tokens too.
    counts_hits = "prompt_tokens_cached_total" in llama.get("/metrics")
    hit_rate = pytest.approx(cached / (read + cached)) if counts_hits else None
    assert run.summary["server"]["prefix_hit_rate"] == hit_rate

    # Its prefill leaves out parsing and tokenizing the request, so ours is a little longer.
    prefill = mean(request["server"]["prefill_ns"] / 1e6 for request in run.requests)
    tpot = mean(r["server"]["decode_ns"] / 1e6 / (r["output_tokens"] - 1) for r in run.requests)
    print(f"TTFT {latency['ttft']['mean']:.2f} against {prefill:.2f} ms;", end=" ")
    print(f"TPOT {latency['tpot']['mean']:.3f} against {tpot:.3f} ms")
    assert prefill <= latency["ttft"]["mean"] <= prefill * 1.15 + 50
    assert latency["tpot"]["mean"] == pytest.approx(tpot, rel=0.03)
    return run


def test_synthetic_prompts(llama, measure):
    flags = "--requests 6 --input-tokens 100 --output-tokens 32"
    run = check_against_the_server(llama, measure, flags)
    assert [tokens_in(llama, request["prompt"]) for request in run.requests] == [100] * 6
    assert run.summary["tokens"]["output"] == 6 * 32


def test_completions_have_exactly_the_length_asked_for(llama, measure):
    flags = "--api completions --requests 3 --input-tokens 77 --output-tokens 16"
    run = check_against_the_server(llama, measure, flags)
    assert run.summary["tokens"]["input"] == 3 * 77


@pytest.mark.skipif("TOKENTIME_SHARED" not in os.environ, reason="needs TOKENTIME_SHARED")
def test_sharegpt_prompts(llama, measure):
    path = os.environ["TOKENTIME_SHARED"] + "/samples/sharegpt/original-4.json"
    run = check_against_the_server(llama, measure, f"--dataset {path} --no-shuffle --requests 4")
    with open(path) as file:
        turns = [entry["conversations"] for entry in json.load(file)]
    want = [(chat[0]["value"], tokens_in(llama, chat[1]["value"])) for chat in turns]
    assert [(request["prompt"], request["output_tokens"]) for request in run.requests] == want


def test_five_at_once_on_one_slot_is_called_queueing(llama, measure):
    run = measure(f"{llama.url} --batch 5 --requests 5 --input-tokens 32 --output-tokens 32")
    summary, latency = run.summary, run.summary["latency_ms"]
    assert "server-queueing" in [finding["code"] for finding in summary["findings"]]
    assert (summary["batch"]["slots"], summary["server"]["peak_running"]) == (1, 1)
    assert (latency["queue"]["source"], latency["prefill"]["source"]) == ("inferred", "server")
    # It tells no queue time, but a request waits for the work of those before it.
    order = sorted(run.requests, key=lambda request: request["first_token_ns"])
    work = [(r["server"]["prefill_ns"] + r["server"]["decode_ns"]) / 1e6 for r in order]
    assert latency["queue"]["mean"] == pytest.approx(mean(sum(work[:n]) for n in range(5)), rel=0.1)


def test_a_conversation_shows_the_prefix_cache_by_turn(measure, llama):
    run = measure(f"{llama.url} --turns 3 --requests 2 --input-tokens 100 --output-tokens 8")
    turns = run.summary["groups"]
    print([(t["input_tokens_per_request"], t["cached_tokens_per_request"]) for t in turns])
    assert turns[0]["cached_tokens_per_request"] < 40
    for earlier, later in zip(turns, turns[1:], strict=False):
        assert later["cached_tokens_per_request"] >= earlier["input_tokens_per_request"]
    assert "warm-cache" not in [finding["code"] for finding in run.summary["findings"]]


@pytest.mark.parametrize("api", ["responses", "anthropic"])
def test_other_apis_count_as_the_server_does(measure, llama, api):
    before = llama.counter("tokens_predicted_total")
    run = measure(f"{llama.url} --api {api} --requests 3 --warmup 0 --output-tokens 12")
    assert run.summary["tokens"]["output"] == llama.counter("tokens_predicted_total") - before
    assert run.summary["tokens"]["source"] == "server"
    assert all(len(r["gaps_ns"]) >= r["output_tokens"] - 3 for r in run.requests)


def test_the_servers_count_can_be_aimed_at(measure, llama):
    run = measure(
        f"{llama.url} --input-tokens 200 --include-template --requests 3 --output-tokens 2"
    )
    assert [r["input_tokens"] for r in run.requests] == [200] * 3
