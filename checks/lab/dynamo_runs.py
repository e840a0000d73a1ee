"""Record runs on NVIDIA Dynamo's front end and router, over mock engines with its three schedulers.

Its workers listen on every address, so this runs only in a network namespace that has nothing but
loopback. The mock engines keep no log, so the truth is the limit that was planted.
"""

import argparse
import json
import random
import socket
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from lab_runs import free_port, measure, started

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


def record(run: Run, scheduler: str, args: argparse.Namespace, folder: Path) -> None:
    logs, port = args.out / "servers" / folder.name, free_port()
    with ExitStack() as stack:
        variables = dict.fromkeys(HOSTS, "127.0.0.1") | {
            "DYN_DISCOVERY_BACKEND": "file",
            "DYN_FILE_KV": stack.enter_context(tempfile.TemporaryDirectory()),
        }
        mocker = f"{args.python} -m dynamo.mocker --model-path {args.model} --model-name lab"
        pages = []
        for number, flags in enumerate(run.workers):
            own_port = FIRST_WORKER_PORT + number
            command = f"{mocker} --engine-type {scheduler} --block-size {BLOCK_TOKENS} {flags}"
            own = variables | {"DYN_SYSTEM_PORT": str(own_port)}
            stack.enter_context(started(command.split(), own_port, logs / f"{number}.log", **own))
            if "prefill" not in flags:
                pages.append(f"--metrics-url http://127.0.0.1:{own_port}")
        command = f"{args.python} -m dynamo.frontend --http-host 127.0.0.1 --http-port {port}"
        front = stack.enter_context(started(command.split(), port, logs / "front.log", **variables))
        front.wait_until_ready(settle_s=3)
        flags = f"{run.flags} --duration 12s --grace 3s --tokenizer {args.model} {' '.join(pages)}"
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
    parser.add_argument("--python", type=Path, required=True, help="one that has ai-dynamo")
    parser.add_argument("--model", type=Path, required=True, help="a folder with a tokenizer")
    args = parser.parse_args()
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        parser.error("run this in a network namespace that has only loopback; see README.md")
    draw = random.Random(args.seed)
    for scheduler in SCHEDULERS:
        for number, run in enumerate(draw_runs(draw)):
            folder = args.out / f"dynamo-{scheduler}-{number:02}-{run.cause}"
            if not (folder / "truth.json").exists():
                record(run, scheduler, args, folder)


if __name__ == "__main__":
    main()
