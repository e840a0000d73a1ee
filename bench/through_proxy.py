"""What the proxy adds to each token's time, beside nginx in the same run, and its memory."""

import os
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from statistics import median

import clients
from errors import Pairs, compare, percentile
from harness import CLIENT_CORE, TOKENTIME, Simulator, on_core, simulator
from nginx import behind_nginx, free_port

REPEATS = 5
STREAMS = 1024
# Three programs share two cores, so streams are slower than in the other benchmarks.
GAP = "60ms"
# They open over three seconds, as other clients' streams do not all start in one instant.
LOAD = f"--concurrency {STREAMS} --ramp 3s --requests {2 * STREAMS} --output-tokens 100"


@contextmanager
def behind_proxy(flags: str = "") -> Iterator[tuple[Simulator, subprocess.Popen[str]]]:
    with simulator(itl=GAP) as server:
        port = free_port()
        line = f"proxy {server.url} --port {port} --out proxied {flags}"
        command = on_core(CLIENT_CORE, [TOKENTIME, *line.split()])
        with subprocess.Popen(
            command, cwd=server.folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        ) as proxy:
            assert proxy.stderr and "Listening" in proxy.stderr.readline()
            try:
                yield replace(server, url=f"http://127.0.0.1:{port}"), proxy
            finally:
                proxy.send_signal(signal.SIGKILL)


def added(server: Simulator) -> list[float]:
    """By how much the client saw TTFTs and gaps to be longer than the server made them."""
    errors = compare(clients.run_tokentime(server, f"{LOAD} --no-metrics"), server.served())

    def excess(pairs: Pairs, p: int) -> float:
        return percentile([ours - truth for ours, truth in pairs], p)

    return [excess(errors.ttfts, 50), excess(errors.ttfts, 99), excess(errors.gaps, 99)]


def one_round() -> list[list[float]]:
    with simulator(itl=GAP) as server:
        direct = added(server)
    with behind_nginx(GAP, http2=False, core=CLIENT_CORE) as server:
        nginx = added(server)
    with behind_proxy() as (server, _):
        return [direct, nginx, added(server)]


def table() -> Iterator[list[str]]:
    yield ["Through", "TTFT p50", "TTFT p99", "Gap p99"]
    rounds = [one_round() for _ in range(REPEATS)]
    for position, name in enumerate(["nothing", "nginx", "tokentime proxy"]):
        columns = zip(*(one[position] for one in rounds), strict=True)
        yield [name, *(f"{median(column):.3f}" for column in columns)]


def memory_table() -> Iterator[list[str]]:
    """An hour of conversations, with the page for Prometheus on."""
    yield ["Minute", "Requests recorded", "Memory MB"]
    load = "--rate 5 --turns 4 --input-tokens 200-600 --output-tokens 30 --duration 61m"
    with behind_proxy("--metrics-port 0 --no-progress") as (server, proxy):
        line = f"{TOKENTIME} run {server.url} {load} --out run --no-progress"
        with subprocess.Popen(line.split(), cwd=server.folder, stderr=subprocess.DEVNULL) as client:
            for minute in range(5, 65, 5):
                time.sleep(300)
                pages = int(Path(f"/proc/{proxy.pid}/statm").read_text().split()[1])
                with (server.folder / "proxied/requests.jsonl").open() as file:
                    count = sum(1 for _ in file)
                yield [str(minute), f"{count:,}", f"{pages * os.sysconf('SC_PAGESIZE') / 1e6:.1f}"]
            client.kill()
