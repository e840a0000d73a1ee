"""tokentime's own targets: many streams, pacing, start-up and memory."""

import json
import time
from collections.abc import Iterator
from datetime import datetime
from statistics import median

from clients import Load, Measured, closed_loop, run_tokentime
from harness import TOKENTIME, json_lines, simulator, weigh

Rows = Iterator[list[str]]
HEADER = ["What", "Target", "Measured"]


def measure(flags: str, ttft: str = "50ms", itl: str = "20ms") -> Measured:
    with simulator(ttft, itl) as server:
        return run_tokentime(server, flags)


def many_streams() -> list[str]:
    run = measure(closed_loop(Load(15_000, tokens=10, waves=1)), "1s", "1s")
    failed, peak = run.summary["requests"]["failed"], run.summary["concurrency"]["peak"]
    found = f"{peak:,} at once, {failed} failed, {run.cost.memory_mb * 1e3 / 15_000:.1f} KB"
    return ["15,000 streams, a token a second", "no failure, ≤ 20 KB a stream", found]


def lateness(rate: int, input_tokens: int, target: str) -> list[str]:
    flags = f"--rate {rate} --duration 5s --input-tokens {input_tokens} --output-tokens 10"
    runs = [measure(flags) for _ in range(3)]
    p50, p99 = (
        median(run.summary["latency_ms"]["client_wait"][key] for run in runs)
        for key in ("p50", "p99")
    )
    memory = median(run.cost.memory_mb for run in runs)
    stolen = median(run.cost.stolen_s / run.cost.wall_s for run in runs)
    what = f"Due to sent, {rate:,} requests/s of {input_tokens:,} tokens"
    return [
        what,
        target,
        f"p50 {p50:.3f} ms, p99 {p99:.2f} ms, {memory:.0f} MB, {stolen:.0%} stolen",
    ]


def start_ms(streams: int) -> float:
    """From starting the process to the first request's send, the default warm-up included."""
    with simulator() as server:
        line = f"run {server.url} --out run {closed_loop(Load(streams, tokens=1, waves=1))}"
        started = time.time()
        weigh([TOKENTIME, *line.split()], server.folder)
        manifest = json.loads((server.folder / "run/manifest.json").read_text())
        first_ns = min(r["sent_ns"] for r in json_lines(server.folder / "run/requests.jsonl"))
        zero = datetime.fromisoformat(manifest["started_at"]).timestamp()
        return float((zero - started) * 1e3 + first_ns / 1e6)


def growth(what: str, base: float, load: Load) -> list[str]:
    memory = measure(closed_loop(load)).cost.memory_mb
    found = f"{memory / base:.2f}× ({base:.1f} to {memory:.1f} MB)"
    return [f"Memory at 1,024 streams, {what}", "≤ 1.5×", found]


def table() -> Rows:
    yield HEADER
    yield many_streams()
    yield lateness(2000, 128, "p50 ≤ 0.1 ms, p99 ≤ 1 ms")
    yield lateness(500, 8000, "keeps its schedule")
    yield [
        "Start to first request",
        "≤ 50 ms",
        f"{median(start_ms(1024) for _ in range(5)):.0f} ms",
    ]
    base = measure(closed_loop(Load(1024))).cost.memory_mb
    yield growth("replies ten times as long", base, Load(1024, tokens=1000))
    yield growth("ten times as many requests", base, Load(1024, waves=30))
