"""Shards on a Ray cluster on loopback, against the simulator's own log."""

import json
import os
import signal
import threading
import time
from collections import Counter
from pathlib import Path

import pytest
from servers import simulated

# Ray reads these as it is imported. The second keeps it on 127.0.0.1.
os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
os.environ["no_proxy"] = "127.0.0.1,localhost"

import ray  # noqa: E402

import tokentime.ray  # noqa: E402

LOAD = {"shards": 2, "start_in": 4, "rate": 40, "output_tokens": 10}


@pytest.fixture(scope="module", autouse=True)
def cluster(tmp_path_factory):
    # Without this file Ray asks the clouds' metadata addresses, even with statistics off.
    home = tmp_path_factory.mktemp("home")
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(home))
        sizes = {"num_cpus": 2, "object_store_memory": 100 << 20}
        ray.init("local", include_dashboard=False, _node_ip_address="127.0.0.1", **sizes)
    yield
    ray.shutdown()


@pytest.fixture
def served(tmp_path, monkeypatch):
    """The simulator's URL, and a reader of its log."""
    monkeypatch.chdir(tmp_path)
    with simulated("--ttft 50ms --itl 10ms --log served.jsonl") as url:
        lines = lambda: Path("served.jsonl").read_text().split("\n")[:-1]  # noqa: E731
        yield url, lambda: list(map(json.loads, lines()))


def once(condition, act):
    def watch():
        deadline = time.monotonic() + 60
        while not condition() and time.monotonic() < deadline:
            time.sleep(0.05)
        act()

    threading.Thread(target=watch).start()


def test_two_workers_send_each_request_once(served):
    url, log = served
    result = tokentime.ray.run(url, **LOAD, requests=120, warmup=0, out="r")
    time.sleep(1)
    table, truth = result.requests, {line["prompt_hash"]: line for line in log()}
    assert result.summary["complete"] and table["index"] == list(range(120))
    assert Counter(table["prompt_hash"]) == Counter(line["prompt_hash"] for line in log())
    assert len(truth) == 120 and result.summary["tokens"]["output"] == 1200
    lines = [truth[one] for one in table["prompt_hash"]]
    ttft = [
        abs(ours - (line["tokens_ns"][0] - line["arrived_ns"]) / 1e6)
        for ours, line in zip(table["ttft_ms"], lines, strict=True)
    ]
    # The two shards lie on one clock: each send is as far from the server's stamp as the next.
    offsets = sorted(
        line["arrived_ns"] / 1e6 - sent for sent, line in zip(table["sent_ms"], lines, strict=True)
    )
    assert sorted(ttft)[60] < 1 and offsets[90] - offsets[30] < 1
    assert sorted(path.name for path in Path("r").iterdir()) == ["merged", "shard-0", "shard-1"]


def test_a_lost_worker_leaves_a_partial_result(served):
    url, log = served

    def kill_one():
        actors = ray._private.state.actors().values()
        os.kill(next(one["Pid"] for one in actors if one["State"] == "ALIVE"), signal.SIGKILL)

    once(lambda: len(log()) > 10, kill_one)
    with pytest.warns(UserWarning, match="worker was lost"):
        result = tokentime.ray.run(url, **LOAD, requests=200)
    assert not result.summary["complete"] and result.summary["requests"]["ok"] == 100
    assert result.findings[0].code == "missing-shard" and "PARTIAL" in str(result)


def test_ctrl_c_stops_the_workers_and_keeps_their_runs(served):
    url, log = served
    once(lambda: len(log()) > 10, lambda: os.kill(os.getpid(), signal.SIGINT))
    with pytest.raises(tokentime.Interrupted) as caught:
        tokentime.ray.run(url, **LOAD, duration="60s")
    assert caught.value.result.summary["run"]["merged"]["partial"] == [0, 1]
