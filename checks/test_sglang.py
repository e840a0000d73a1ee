"""Our figures against a real SGLang server's own, directly and through its routers.

It takes over two minutes, so it is run by hand. `lab/README.md` says how to install SGLang.
The routers are tested if ROUTER_PYTHON has the packages `sglang-router` and `vllm-router`.
"""

import os
import re
import time
from statistics import mean

import pytest
from lab import lab_runs

pytestmark = pytest.mark.skipif("SGLANG_PYTHON" not in os.environ, reason="needs SGLANG_PYTHON")

# Three requests on two slots, so that one waits.
LOAD = "--concurrency 3 --requests 3 --input-tokens 24 --output-tokens 6 --warmup 0"
# The others have no `ignore_eos`.
APIS_WITH_EXACT_LENGTHS = ["chat", "completions", "sglang"]


@pytest.fixture(scope="module")
def sglang(tmp_path_factory):
    port, log = lab_runs.free_port(), tmp_path_factory.mktemp("sglang") / "log"
    flags = f"""-m sglang.launch_server --host 127.0.0.1 --port {port} --served-model-name lab
        --model-path HuggingFaceTB/SmolLM2-135M-Instruct --device cpu --dtype float32
        --attention-backend torch_native --disable-overlap-schedule --skip-server-warmup
        --sleep-on-idle --enable-metrics --max-total-tokens 8192 --max-running-requests 2
        --chunked-prefill-size 256"""
    command = [os.environ["SGLANG_PYTHON"], *flags.split()]
    with lab_runs.started(command, port, log, SGLANG_USE_CPU_ENGINE="1") as server:
        server.wait_until_ready()
        yield server


@pytest.fixture(scope="module", params=["sglang_router", "vllm_router"])
def router(request, sglang):
    if "ROUTER_PYTHON" not in os.environ:
        pytest.skip("needs ROUTER_PYTHON")
    port, metrics_port = lab_runs.free_port(), lab_runs.free_port()
    flags = f"""-m {request.param}.launch_router --host 127.0.0.1 --port {port}
        --prometheus-host 127.0.0.1 --prometheus-port {metrics_port} --worker-urls {sglang.url}
        --health-check-endpoint /v1/models --worker-startup-check-interval 1"""
    command = [os.environ["ROUTER_PYTHON"], *flags.split()]
    with lab_runs.started(command, port, sglang.log.with_name(request.param)) as server:
        server.wait_until_ready()
        yield request.param, server.url, f"http://127.0.0.1:{metrics_port}/metrics"


def counters(sglang):
    # It counts a request a moment after it has sent the reply.
    time.sleep(0.2)
    page = lab_runs.DIRECT.open(f"{sglang.url}/metrics", timeout=60).read().decode()
    names = ["num_requests", "prompt_tokens", "generation_tokens", "cached_tokens"]
    series = {name: re.findall(rf"^sglang:{name}_total\S* (\S+)", page, re.M) for name in names}
    return {name: sum(map(float, values)) for name, values in series.items()}


def measure_and_count(sglang, measure, flags):
    """The run, and the prompt tokens that the server found in its cache."""
    before = counters(sglang)
    run = measure(flags)
    rise = {name: count - before[name] for name, count in counters(sglang).items()}
    tokens = run.summary["tokens"]
    assert (run.summary["requests"]["ok"], tokens["input"], tokens["output"], tokens["source"]) == (
        rise["num_requests"],
        rise["prompt_tokens"],
        rise["generation_tokens"],
        "server",
    )
    assert run.summary["speculation"] is None
    assert not any(request["resends"]["refused_field"] for request in run.requests)
    return run, rise["cached_tokens"]


def cached_in_replies(run):
    return sum(request["server"]["cached_tokens"] or 0 for request in run.requests)


@pytest.mark.parametrize("flag", ["", "--no-stream"])
@pytest.mark.parametrize("api", [*APIS_WITH_EXACT_LENGTHS, "responses", "anthropic"])
def test_every_route_counts_as_the_server_does(sglang, measure, api, flag):
    run, cached = measure_and_count(sglang, measure, f"{sglang.url} {LOAD} --api {api} {flag}")
    server = run.summary["server"]
    assert (server["requests"], server["caveat"], server["other_traffic"]) == (3, None, False)
    assert (server["prefix_hit_rate"] or 0) == pytest.approx(
        cached / run.summary["tokens"]["input"]
    )
    assert cached_in_replies(run) == (0 if api == "anthropic" else cached)
    assert all(request["streamed"] == (not flag) for request in run.requests)
    if api in APIS_WITH_EXACT_LENGTHS:
        assert run.summary["tokens"]["output"] == 3 * 6


@pytest.mark.parametrize("flags", ["--api sglang", "--api sglang --no-stream", "--no-stream"])
def test_the_times_in_its_replies_agree_with_its_metrics(sglang, measure, flags):
    # These prompts are prefilled in two chunks.
    summary = measure(f"{sglang.url} {LOAD.replace('24', '300')} {flags}").summary
    for part in ["queue", "prefill"]:
        from_metrics = pytest.approx(summary["server"][f"{part}_ms"], abs=0.1)
        assert summary["breakdown"][part] == {"ms": from_metrics, "source": "server"}


def test_one_request_at_a_time_takes_as_long_as_the_server_says(sglang, measure):
    run = measure(f"{sglang.url} --api sglang --requests 3 --input-tokens 50 --output-tokens 8")
    prefill = mean(request["server"]["prefill_ns"] / 1e6 for request in run.requests)
    ttft = run.summary["latency_ms"]["ttft"]["mean"]
    print(f"TTFT {ttft:.1f} against a prefill of {prefill:.1f} ms")
    assert prefill <= ttft <= prefill + 50
    assert [len(request["gaps_ns"]) for request in run.requests] == [7] * 3


def test_its_settings_are_stored_and_its_slots_are_named(sglang, measure):
    summary = measure(f"{sglang.url} {LOAD}").summary
    server = summary["run"]["server"]
    limits = [server["engine"][key] for key in ["max_batch_size", "max_num_tokens"]]
    assert (server["software"], limits) == ("SGLang", [2, 256])
    assert server["engine"]["kv_cache_tokens"] == 8192
    assert (summary["limit"]["kind"], summary["batch"]["slots"]) == ("slots", 2)
    assert {summary["breakdown"][part]["source"] for part in ["queue", "prefill"]} == {"prometheus"}
    assert summary["server"]["peak_running"] in [None, 1, 2]


def test_a_hit_rate_counts_the_requests_that_missed(sglang, measure):
    flags = "--api completions --prefix-tokens 60 --prefix-hits 0.5 --requests 8 --warmup 0"
    flags += " --input-tokens 24 --output-tokens 2"
    run, cached = measure_and_count(sglang, measure, f"{sglang.url} {flags}")
    assert cached_in_replies(run) == cached
    assert "warm-cache" not in [finding["code"] for finding in run.summary["findings"]]


def test_a_conversation_finds_its_history_cached(sglang, measure):
    flags = "--turns 3 --requests 2 --input-tokens 24 --output-tokens 6 --warmup 0"
    run, cached = measure_and_count(sglang, measure, f"{sglang.url} {flags}")
    want = cached / run.summary["tokens"]["input"]
    assert run.summary["sessions"]["cache_hit_rate"] == pytest.approx(want)


@pytest.mark.parametrize("api", ["chat", "completions", "sglang", "responses"])
def test_through_a_router_the_counts_are_the_servers(sglang, router, measure, api):
    name, url, _ = router
    summary = measure_and_count(sglang, measure, f"{url} {LOAD} --api {api}")[0].summary
    # vLLM's router passes every route on to a worker. SGLang's hides what is behind it.
    is_transparent = name == "vllm_router"
    assert summary["run"]["server"]["software"] == ("SGLang" if is_transparent else None)
    assert (summary["server"] is not None) == is_transparent


def test_a_routers_own_metrics_are_not_taken_for_an_engines(router, measure):
    _, url, metrics_url = router
    summary = measure(f"{url} {LOAD} --metrics-url {metrics_url}").summary
    assert summary["server"] is None
    assert "no metric that tokentime knows" in " ".join(summary["conduct"]["notes"])
