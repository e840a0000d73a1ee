"""Two shards and the simulator on three hosts, 20 ms apart, against the simulator's own log.

Each host is a network namespace, so this needs root and iproute2:

    TOKENTIME_NAMESPACES=1 TOKENTIME=target/release/tokentime pytest -s checks/test_namespaces.py

A relay of Ethernet frames adds the delay, since not every kernel has netem. TCP runs from end to
end through it. The simulator listens only on 127.0.0.1, so the shards' hosts route that address.
"""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

pytestmark = pytest.mark.skipif(
    not os.environ.get("TOKENTIME_NAMESPACES") or os.geteuid() != 0,
    reason="needs TOKENTIME_NAMESPACES=1, and root",
)

ROUND_TRIP_MS = 20
REQUESTS = 600
OUTPUT_TOKENS = 20
SHARDS = 2
# The relay is a Python process, and wakes a little late.
RELAY_SLACK_MS = 2
RELAY = Path(__file__).with_name("delay_frames.py")

Json = dict[str, Any]


@dataclass
class Host:
    """A network namespace. `cleanup` ends what was started on it, and then removes it."""

    name: str
    cleanup: ExitStack

    @classmethod
    def create(cls, role: str, cleanup: ExitStack) -> "Host":
        name = f"tokentime-{os.getpid()}-{role}"
        subprocess.run(["ip", "netns", "add", name], check=True)
        cleanup.callback(subprocess.run, ["ip", "netns", "delete", name], check=True)
        return cls(name, cleanup)

    def ip(self, arguments: str) -> None:
        subprocess.run(["ip", "-netns", self.name, *arguments.split()], check=True)

    def start(self, *command: str | Path) -> subprocess.Popen[str]:
        process = subprocess.Popen(
            ["ip", "netns", "exec", self.name, *command],
            stdout=subprocess.PIPE,
            text=True,
            env={**os.environ, "no_proxy": "127.0.0.1"},
        )
        self.cleanup.enter_context(process)
        self.cleanup.callback(process.kill)
        return process

    def plug(self, device: str, address: str, relay: "Host", relay_device: str) -> None:
        self.ip(f"link add {device} type veth peer name {relay_device} netns {relay.name}")
        self.ip(f"address add {address}/24 dev {device}")
        self.ip(f"link set {device} up")
        relay.ip(f"link set {relay_device} up")
        setting = f"/proc/sys/net/ipv4/conf/{device}/route_localnet"
        assert self.start("sh", "-c", f"echo 1 > {setting}").wait() == 0


def first_line(process: subprocess.Popen[str]) -> str:
    assert process.stdout
    line = process.stdout.readline().strip()
    assert line, f"{process.args!r} did not start"
    return line


def connect(server: Host, relay: Host, shard: int, cleanup: ExitStack) -> Host:
    client = Host.create(f"shard{shard}", cleanup)
    server.plug(f"eth{shard}", f"10.0.{shard}.1", relay, f"server{shard}")
    client.plug("eth0", f"10.0.{shard}.2", relay, f"shard{shard}")
    client.ip(f"route add 127.0.0.1 via 10.0.{shard}.1 src 10.0.{shard}.2")
    one_way_ms = str(ROUND_TRIP_MS / 2)
    first_line(relay.start(sys.executable, RELAY, f"server{shard}", f"shard{shard}", one_way_ms))
    return client


@dataclass
class Merged:
    summary: Json
    requests: list[Json]
    served: list[Json]

    def pairs(self) -> Iterator[tuple[Json, Json]]:
        """Each of our requests, with the server's record of it."""
        by_hash = {entry["prompt_hash"]: entry for entry in self.served}
        return ((request, by_hash[request["prompt_hash"]]) for request in self.requests)


def run_shards(command: str, folder: Path, engine: str, load: str) -> None:
    with ExitStack() as cleanup:
        server, relay = Host.create("server", cleanup), Host.create("relay", cleanup)
        server.ip("link set lo up")
        clients = [connect(server, relay, shard, cleanup) for shard in range(SHARDS)]
        log = f"--log={folder}/served.jsonl"
        url = first_line(server.start(command, "sim", "--port=0", *engine.split(), log))
        size = f"--requests {REQUESTS} --output-tokens {OUTPUT_TOKENS}"
        flags = f"{load} {size} --seed 7 --start-at {int(time.time()) + 5}".split()
        shards = [
            client.start(
                command, "run", url, *flags, f"--shard={n}/{SHARDS}", f"--out={folder}/shard-{n}"
            )
            for n, client in enumerate(clients)
        ]
        for shard in shards:
            shard.communicate(timeout=120)
            assert shard.returncode == 0
        # The simulator writes its log a little after each reply.
        time.sleep(1)


def json_lines(path: Path) -> list[Json]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def measure(folder: Path, engine: str, load: str) -> Merged:
    command = os.environ["TOKENTIME"]
    run_shards(command, folder, engine, load)
    out = folder / "merged"
    subprocess.run([command, "merge", *folder.glob("shard-*"), "--out", out], check=True)
    summary = json.loads(subprocess.check_output([command, "report", out, "--format", "json"]))
    requests = [line for line in json_lines(out / "requests.jsonl") if not line["warmup"]]
    return Merged(summary, requests, json_lines(folder / "served.jsonl"))


@pytest.fixture(scope="module")
def merged(tmp_path_factory: pytest.TempPathFactory) -> Merged:
    return measure(tmp_path_factory.mktemp("steady"), "--ttft 50ms --itl 10ms", "--rate 40")


def shown(name: str, values_ms: list[float]) -> float:
    """Prints a distribution, and gives its median."""
    cuts = statistics.quantiles(values_ms, n=100)
    print(f"\n{name}, ms: p1 {cuts[0]:.3f}, median {cuts[49]:.3f}, p99 {cuts[98]:.3f}")
    return cuts[49]


def warnings(merged: Merged) -> list[str]:
    return [x["code"] for x in merged.summary["findings"] if x["severity"] != "info"]


def test_each_request_is_sent_once(merged: Merged) -> None:
    assert sorted(request["index"] for request in merged.requests) == list(range(REQUESTS))
    hashes = [entry["prompt_hash"] for entry in merged.served]
    assert len(set(hashes)) == len(hashes)
    assert merged.summary["complete"]
    assert merged.summary["requests"]["ok"] == REQUESTS
    tokens = sum(len(theirs["tokens_ns"]) for _, theirs in merged.pairs())
    assert merged.summary["tokens"]["output"] == tokens == REQUESTS * OUTPUT_TOKENS


def test_ttft_is_the_servers_and_one_round_trip(merged: Merged) -> None:
    served = [(x["tokens_ns"][0] - x["arrived_ns"]) / 1e6 for _, x in merged.pairs()]
    ours = [(x["first_token_ns"] - x["sent_ns"]) / 1e6 for x in merged.requests]
    extra = [a - b for a, b in zip(ours, served, strict=True)]
    assert min(extra) >= ROUND_TRIP_MS
    assert shown("TTFT less the server's", extra) < ROUND_TRIP_MS + RELAY_SLACK_MS
    reported = merged.summary["latency_ms"]["ttft"]["p50"] - statistics.median(served)
    assert ROUND_TRIP_MS <= reported < ROUND_TRIP_MS + RELAY_SLACK_MS


def test_tpot_and_throughput_are_the_servers(merged: Merged) -> None:
    served = [theirs for _, theirs in merged.pairs()]
    decode_ms = [(x["tokens_ns"][-1] - x["tokens_ns"][0]) / 1e6 for x in served]
    tpot = statistics.mean(decode_ms) / (OUTPUT_TOKENS - 1)
    span_ns = max(x["tokens_ns"][-1] for x in served) - min(x["arrived_ns"] for x in served)
    rate = REQUESTS * OUTPUT_TOKENS / (span_ns / 1e9 + ROUND_TRIP_MS / 1e3)
    our_tpot = merged.summary["latency_ms"]["tpot"]["mean"]
    our_rate = merged.summary["throughput"]["output_tokens_per_s"]
    print(f"\nTPOT {our_tpot:.4f} and {tpot:.4f} ms; {our_rate:.2f} and {rate:.2f} tokens/s")
    assert our_tpot == pytest.approx(tpot, rel=0.005)
    assert our_rate == pytest.approx(rate, rel=0.005)


def test_the_shards_share_one_timeline(merged: Merged) -> None:
    """A send and its arrival are the same time apart, whichever shard sent it."""
    offsets: list[list[float]] = [[] for _ in range(SHARDS)]
    for ours, theirs in merged.pairs():
        offsets[ours["index"] % SHARDS].append((theirs["arrived_ns"] - ours["sent_ns"]) / 1e6)
    medians = [statistics.median(shard) for shard in offsets]
    print(f"\nThe shards are {max(medians) - min(medians):.3f} ms apart")
    assert max(medians) - min(medians) < 0.5


def test_the_network_is_not_blamed_on_the_server(merged: Merged) -> None:
    outside = merged.summary["breakdown"]["outside"]["ms"]
    print(f"\nOutside the engine: {outside:.3f} ms")
    assert ROUND_TRIP_MS <= outside < ROUND_TRIP_MS + RELAY_SLACK_MS
    assert warnings(merged) == []


def test_a_queue_is_inferred_from_both_shards_without_metrics(tmp_path: Path) -> None:
    engine = "--no-metrics --max-num-seqs 8 --step 5ms --prefill-per-token 0.05ms"
    merged = measure(tmp_path, engine, "--concurrency 16")
    queue = statistics.mean((x["scheduled_ns"] - x["arrived_ns"]) / 1e6 for _, x in merged.pairs())
    inferred = merged.summary["latency_ms"]["queue"]["mean"]
    print(f"\nQueue {inferred:.2f} and {queue:.2f} ms; {merged.summary['ttft_parts_ms']}")
    assert merged.summary["batch"]["slots"] == 8
    assert "server-queueing" in warnings(merged)
    assert inferred == pytest.approx(queue, rel=0.05)
    network = merged.summary["ttft_parts_ms"]["network"]
    assert ROUND_TRIP_MS <= network < ROUND_TRIP_MS + RELAY_SLACK_MS
