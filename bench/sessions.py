"""Memory and timing error with many sessions whose contexts are long."""

import json
import random
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path
from statistics import median

from clients import run_tokentime
from errors import compare, paired
from harness import simulator

SESSIONS, CONTEXT, TURNS = 256, 100_000, 6
BLOCK_TOKENS, TURN_TOKENS = 64, 640
RUNS = 3
COMMON = f"--output-tokens 100 --requests {SESSIONS}"
OWN_PREFIX = f"--prefix-tokens {CONTEXT} --prefix-hits 0"
WORKLOADS = {
    "A Weka trace": "--trace trace.jsonl",
    "Tool loops": f"--preset agent {OWN_PREFIX} --turns {TURNS} {COMMON}",
    "A dataset": f"--dataset dataset.jsonl --replay --think-time 1s --tokenizer none {COMMON}",
}
HEADER = ["Sessions", "Memory MB", "Each gap", "Each TTFT", "Stated bound"]


def write_trace(path: Path) -> None:
    rng = random.Random(1)

    def request(turn: int) -> dict[str, object]:
        tokens = CONTEXT + turn * TURN_TOKENS
        ids = list(range(tokens // BLOCK_TOKENS))
        return {"in": tokens, "out": 100, "hash_ids": ids, "think_time": rng.uniform(0, 2)}

    sessions = ({"requests": [request(turn) for turn in range(TURNS)]} for _ in range(SESSIONS))
    path.write_text("\n".join(map(json.dumps, sessions)))


def write_dataset(path: Path) -> None:
    def session(number: int) -> str:
        texts = [f"{number}{' word' * CONTEXT}", *["word " * TURN_TOKENS] * (2 * TURNS - 1)]
        said = zip(cycle(["user", "assistant"]), texts, strict=False)
        return json.dumps({"messages": [{"role": role, "content": text} for role, text in said]})

    path.write_text("\n".join(map(session, range(SESSIONS))))


def measure(flags: str) -> list[float]:
    with simulator() as server:
        write_trace(server.folder / "trace.jsonl")
        write_dataset(server.folder / "dataset.jsonl")
        # A simulator that is behind stamps a request's start with the time of later bytes.
        run = run_tokentime(server, f"{flags} --concurrency {SESSIONS} --ramp 3s")
        served = server.served()
    # TTFT counts from a request's first byte, and a body this long takes time to arrive.
    from_start = [line | {"arrived_ns": line["began_ns"]} for line in served]
    errors = compare(run, from_start)
    return [
        run.cost.memory_mb,
        paired(errors.gaps),
        paired(errors.ttfts),
        run.summary["timing"]["error_bound_ms"],
    ]


def table() -> Iterator[list[str]]:
    yield HEADER
    for name, flags in WORKLOADS.items():
        memory, *times = map(median, zip(*(measure(flags) for _ in range(RUNS)), strict=True))
        yield [name, f"{memory:.0f}", *(f"{ms:.3f}" for ms in times)]
