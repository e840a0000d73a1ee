"""Record runs on NVIDIA Dynamo's front end and router, over mock engines with its three schedulers.

Its workers listen on every address, so this runs only in a network namespace that has nothing but
loopback. The mock engines keep no log, so the truth is the limit that was planted.
DYNAMO_PYTHON must have ai-dynamo, and DYNAMO_MODEL is a folder with a tokenizer's files.
"""

import argparse
import json
import os
import random
import socket
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from lab_runs import Server, free_port, measure, started

SCHEDULERS = ("vllm", "sglang", "trtllm")
BLOCK_TOKENS = 32
# Dynamo takes no port above 32767, and the namespace has no other server.
FIRST_WORKER_PORT = 8101
HOSTS = (
    "DYN_TCP_RPC_HOST",
    "DYN_TCP_RESPONSE_STREAM_HOST",
    "DYN_EVENT_PLANE_HOST",
    "DYN_SYSTEM_HOST",
)


@dataclass
class Run:
    cause: str
    pool: str | None
    flags: str
    # The flags of each worker.
    workers: list[str]


def draw_runs(draw: random.Random) -> list[Run]:
    def run(cause: str, pool: str | None, users: int, prompt: int, workers: list[str]) -> Run:
        output = draw.randint(100, 160)
        lengths = f"--input-tokens {prompt * 6 // 10}-{prompt * 14 // 10}"
        lengths += f" --output-tokens {output // 2}-{output * 3 // 2}"
        return Run(cause, pool, f"--concurrency {users} {lengths}", workers)

    def decode(flags: str = "", speed: float = 1) -> str:
        speed *= draw.uniform(0.35, 0.6)
        return f"--disaggregation-mode decode --speedup-ratio {speed:.2f} {flags}"

    prefill = "--disaggregation-mode prefill"
    slow_prefill = f"{prefill} --speedup-ratio {draw.uniform(0.15, 0.25):.2f}"
    slots, prompt = draw.randint(5, 12), draw.randint(800, 1500)
    cache = f"--num-gpu-blocks-override {slots * prompt // BLOCK_TOKENS}"
    return [
        run("healthy", None, draw.randint(4, 8), prompt, [prefill, decode()]),
        run("prefill-pool", "prefill", draw.randint(20, 28), 2 * prompt, [slow_prefill, decode()]),
        run("slots", "decode", 2 * slots, prompt, [prefill, decode(f"--max-num-seqs {slots}")]),
        # A mock engine's steps slow down as its cache fills.
        run("kv-cache", "decode", 2 * slots, prompt, [prefill, decode(cache, speed=4)]),
        run("healthy", None, draw.randint(9, 15), 200, ["--speedup-ratio 0.5"] * 3),
    ]


@contextmanager
def dynamo(workers: list[str], scheduler: str, logs: Path) -> Iterator[Server]:
    """Its front end, ready. Each worker is given by its flags."""
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        raise SystemExit("Run this in a network namespace that has only loopback; see README.md")
    python, model, port = os.environ["DYNAMO_PYTHON"], os.environ["DYNAMO_MODEL"], free_port()
    with ExitStack() as stack:
        variables = dict.fromkeys(HOSTS, "127.0.0.1") | {
            "DYN_DISCOVERY_BACKEND": "file",
            "DYN_FILE_KV": stack.enter_context(tempfile.TemporaryDirectory()),
        }
        mocker = f"{python} -m dynamo.mocker --model-path {model} --model-name lab"
        needs = f"--tokenizer {model}"
        for number, flags in enumerate(workers):
            own_port = FIRST_WORKER_PORT + number
            command = f"{mocker} --engine-type {scheduler} --block-size {BLOCK_TOKENS} {flags}"
            own = variables | {"DYN_SYSTEM_PORT": str(own_port)}
            stack.enter_context(started(command.split(), own_port, logs / f"{number}.log", **own))
            if "prefill" not in flags:
                needs += f" --metrics-url http://127.0.0.1:{own_port}"
        command = f"{python} -m dynamo.frontend --http-host 127.0.0.1 --http-port {port}"
        front = stack.enter_context(started(command.split(), port, logs / "front.log", **variables))
        front.wait_until_ready(settle_s=3)
        yield replace(front, flags=needs)


def record(run: Run, scheduler: str, args: argparse.Namespace, folder: Path) -> None:
    with dynamo(run.workers, scheduler, args.out / "servers" / folder.name) as front:
        flags = f"{run.flags} --duration 12s --grace 3s {front.flags}"
        measure(args.tokentime, front.url, flags, folder)
    is_split = "prefill" in run.workers[0]
    # Its front end does not set TCP_NODELAY, so that warning is true of every run.
    truth = {
        "cause": run.cause,
        "also": [],
        "ignored": ["nagle-delay"],
        "pool": run.pool,
        "workers": run.workers,
    }
    truth["topology"] = "split" if is_split else "replicas"
    (folder / "truth.json").write_text(json.dumps(truth, indent=1) + "\n")
    print(folder.name, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--out", type=Path, required=True, help="runs that it has are kept")
    parser.add_argument("--tokentime", type=Path, required=True)
    args = parser.parse_args()
    draw = random.Random(args.seed)
    for scheduler in SCHEDULERS:
        for number, run in enumerate(draw_runs(draw)):
            folder = args.out / f"dynamo-{scheduler}-{number:02}-{run.cause}"
            if not (folder / "truth.json").exists():
                record(run, scheduler, args, folder)


if __name__ == "__main__":
    main()
