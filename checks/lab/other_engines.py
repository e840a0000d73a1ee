"""Record a few runs on real llama.cpp and SGLang, with the truth from their own logs.

llama.cpp needs LLAMA_SERVER and LLAMA_MODEL, and SGLang needs SGLANG_PYTHON.
"""

import argparse
import os
import re
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import truth
from lab_runs import Json, Server, free_port, measure, measured_span, started, store_truth

SLOTS = 4
TOKEN_BUDGET = 256
SGLANG_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Both engines write their logs a moment late.
LOG_DELAY_S = 0.5


def step(end_s: float, ms: float, decoding: int, prefill_tokens: int, waiting: int) -> Json:
    return {
        "end_unix_s": round(end_s, 4),
        "ms": round(ms, 2),
        "decoding": decoding,
        "prefill_tokens": prefill_tokens,
        "waiting": waiting,
        "waits_for": "slots" if waiting else None,
        "preempted": 0,
        "pause_ms": 0,
    }


def start_llama(log: Path) -> AbstractContextManager[Server]:
    port = free_port()
    flags = f"""--host 127.0.0.1 --port {port} --alias lab --metrics --threads 1 --ctx-size 8192
        --parallel {SLOTS} --batch-size {TOKEN_BUDGET} --cache-ram 0
        --verbose --log-prefix --log-timestamps --log-colors off"""
    command = [os.environ["LLAMA_SERVER"], "--model", os.environ["LLAMA_MODEL"], *flags.split()]
    return started(command, port, log)


def llama_steps(log: str, begin_s: float) -> list[Json]:
    """Its clock counts from its own start, so the log's first line is taken to be at `begin_s`."""
    steps: list[Json] = []
    deferred: set[str] = set()
    zero = None
    decoding = tokens = 0
    started_s = 0.0
    for *clock, text in re.findall(r"^(\d+)\.(\d\d)\.(\d{3})\.(\d{3}) (.*)", log, re.MULTILINE):
        at = sum(int(part) * unit for part, unit in zip(clock, [60, 1, 1e-3, 1e-6], strict=True))
        zero = begin_s - at if zero is None else zero
        if "slot decode token" in text:
            decoding += 1
        elif match := re.search(r"defer task, id_task = (\d+)", text):
            deferred.add(match[1])
        elif match := re.search(r"task (\d+) \| processing task", text):
            deferred.discard(match[1])
        elif match := re.search(r"decoding batch, n_tokens = (\d+)", text):
            started_s, tokens = at, int(match[1])
        elif "run slots completed" in text:
            if tokens:
                ms = (at - started_s) * 1e3
                steps.append(step(zero + at, ms, decoding, tokens - decoding, len(deferred)))
            decoding = tokens = 0
    return steps


def start_sglang(log: Path) -> AbstractContextManager[Server]:
    port = free_port()
    flags = f"""-m sglang.launch_server --host 127.0.0.1 --port {port} --model-path {SGLANG_MODEL}
        --served-model-name lab --device cpu --attention-backend torch_native --dtype float32
        --disable-overlap-schedule --enable-metrics --max-total-tokens 8192 --skip-server-warmup
        --max-running-requests {SLOTS} --chunked-prefill-size {TOKEN_BUDGET}
        --decode-log-interval 1"""
    command = [os.environ["SGLANG_PYTHON"], *flags.split()]
    return started(command, port, log, SGLANG_USE_CPU_ENGINE="1", SGLANG_LOG_MS="1", TZ="UTC")


def sglang_steps(log: str, begin_s: float) -> list[Json]:
    """It logs only when a step ends. In a closed loop, that is when the next one starts."""
    steps: list[Json] = []
    last_s = begin_s
    pattern = r"^\[([\d-]+ [\d:.]+)[^\]]*\] (Prefill|Decode) batch(.*)"
    for clock, kind, text in re.findall(pattern, log, re.MULTILINE):
        at = datetime.fromisoformat(clock).replace(tzinfo=UTC).timestamp()
        counts = {name: int(count) for name, count in re.findall(r"#([\w-]+): (\d+)", text)}
        decoding = counts["running-req"] if kind == "Decode" else 0
        prefill = counts.get("new-token", 0)
        line = step(at, (at - last_s) * 1e3, decoding, prefill, counts["queue-req"])
        line["held"] = counts["running-req"] - decoding
        if line["waiting"] and counts["running-req"] + counts.get("new-seq", 0) < SLOTS:
            line["waits_for"] = "prefill"
        steps.append(line)
        last_s = at
    return steps


@dataclass
class Engine:
    start: Callable[[Path], AbstractContextManager[Server]]
    read_steps: Callable[[str, float], list[Json]]
    duration: str
    # Prompts that take this engine about as long as a reply does, on a CPU.
    long_prompts: str


ENGINES = {
    "llama": Engine(start_llama, llama_steps, "30s", "50-150"),
    "sglang": Engine(start_sglang, sglang_steps, "40s", "300-700"),
}
LOADS = {
    "healthy": f"--concurrency {SLOTS - 1} --input-tokens 4-10",
    "slots": f"--concurrency {SLOTS * 2} --input-tokens 4-16",
    "prefill-interference": f"--concurrency {SLOTS} --input-tokens {{long}}",
}


def record(engine: Engine, server: Server, planted: str, tokentime: Path, folder: Path) -> None:
    # With no warm-up, all that the log gains belongs to the measured phase.
    time.sleep(LOG_DELAY_S)
    offset = server.log.stat().st_size
    flags = LOADS[planted].format(long=engine.long_prompts)
    flags += " --output-tokens 20-60 --api completions --warmup 0"
    measure(tokentime, server.url, f"{flags} --duration {engine.duration} --grace 5s", folder)
    time.sleep(LOG_DELAY_S)
    begin, end = measured_span(folder)
    steps = engine.read_steps(server.log.read_bytes()[offset:].decode(errors="replace"), begin)
    steps = [step for step in steps if step["end_unix_s"] <= end]
    if not steps:
        raise SystemExit(f"No steps were found in {server.log}: has its wording changed?")
    found = truth.describe(steps, truth.observed_decode_time(steps), is_open_loop=False)
    store_truth(folder, steps, {"planted": planted} | found)
    # This waits behind any requests that were dropped.
    server.generate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--tokentime", type=Path, required=True)
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=list(ENGINES))
    parser.add_argument("--only", nargs="+", choices=LOADS, default=list(LOADS))
    args = parser.parse_args()
    for name in args.engines:
        engine = ENGINES[name]
        with engine.start(args.out / "servers" / f"{name}.log") as server:
            server.wait_until_ready()
            for planted in args.only:
                record(engine, server, planted, args.tokentime, args.out / f"{name}-{planted}")


if __name__ == "__main__":
    main()
