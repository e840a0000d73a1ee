"""Checks `watch`, replay and classes on the lab. It needs VLLM_PYTHON."""

import argparse
import json
import os
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from deployments import route
from lab_runs import DIRECT, Json, Server, free_port
from predicted_servers import USUAL, Lab
from record import set_costs
from vllm_client import THEIR_MAIN

SLOTS = 24
# For each planted cause: costs, and the load of vLLM's own client.
ON_ONE_ENGINE = {
    "none": ({}, "300 100 --request-rate 3"),
    "slots": ({}, "200 150 --max-concurrency 44"),
    "slots, growing": ({}, "200 150 --request-rate 9"),
    "kv-cache": ({}, "2400 200 --max-concurrency 22"),
    "prefill": ({"token_ms": 0.2}, "1500 10 --max-concurrency 20"),
    "prefill, growing": ({"token_ms": 0.2}, "1000 10 --request-rate 7"),
}
# The same, with the costs of the prefill and of the decode server.
ON_A_SPLIT: dict[str, tuple[Json, Json, str]] = {
    "none": ({}, {}, "500 60 --request-rate 2"),
    "prefill": ({"token_ms": 0.3}, {}, "1200 30 --max-concurrency 20"),
    "slots": ({"token_ms": 0.02}, {}, "200 200 --max-concurrency 40"),
    "kv-transfer": ({"token_ms": 0.02}, {"transfer_us": 300}, "1000 30 --max-concurrency 20"),
}
REPLAYED = {
    "prefixes": "--prefix-tokens 700 --prefix-pool 6 --input-tokens 100-400 --output-tokens 30",
    "chat": "--turns 4 --input-tokens 100-300 --output-tokens 60",
    "agent": "--preset agent --turns 4 --input-tokens 100-400 --output-tokens 40",
}
CLASSES = """--duration 20s --class chat.rate=2 --class chat.output_tokens=30
    --class chat.slo=ttft:p90=1s --class chat.extra_body={"priority":0}
    --class batch.concurrency=48 --class batch.output_tokens=100-200
    --class batch.extra_body={"priority":10}"""


def tokentime(line: str) -> Json:
    command = [os.environ["TOKENTIME"], *line.split(), "--format", "json", "--no-progress"]
    return dict(json.loads(subprocess.run(command, capture_output=True, timeout=300).stdout))


def warnings(summary: Json) -> list[str]:
    return [one["code"] for one in summary["findings"] if one["severity"] != "info"]


def counter(server: Server, name: str) -> float:
    lines = DIRECT.open(f"{server.url}/metrics").read().decode().splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith(f"vllm:{name}{{"))


@contextmanager
def their_load(url: str, engine: Server, load: str) -> Iterator[None]:
    prompt, reply, pace = load.split(maxsplit=2)
    flags = f"""--base-url {url} --model {engine.log.parent}/model --served-model-name lab {pace}
        --input-len {prompt} --output-len {reply} --random-range-ratio 0.3 --num-prompts 400
        --ignore-eos --seed {time.time_ns() % 10**6}"""
    command = [os.environ["VLLM_PYTHON"], "-c", THEIR_MAIN, *flags.split()]
    before, deadline = counter(engine, "request_success_total"), time.monotonic() + 200
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as client:
        try:
            while counter(engine, "request_success_total") < before + 3:
                if client.poll() is not None or time.monotonic() > deadline:
                    raise SystemExit(f"vLLM's client sent nothing with {flags}")
                time.sleep(0.5)
            yield
        finally:
            client.kill()
    time.sleep(2)


def watch(name: str, urls: str, folder: Path) -> None:
    summary = tokentime(f"watch {urls} --duration 16s --out {folder / name.replace(' ', '')}")
    limit = summary["limit"] or {}
    print(f"watch, {name}: {limit.get('kind')} {limit.get('pool')} {warnings(summary)}", flush=True)


def watch_split(out: Path) -> None:
    with ExitStack() as stack:
        lab = Lab(USUAL | {"transfer_us": 10}, SLOTS, 2048, 131_072, pools=(1, 1))
        pools = [lab.engine(stack, out / f"{role}-server") for role in ("prefill", "decode")]
        for engine in pools:
            engine.wait_until_ready()
        router = route(stack, pools[:1], pools[1:])
        for cause, (of_prefill, of_decode, load) in ON_A_SPLIT.items():
            for engine, costs in zip(pools, (of_prefill, of_decode), strict=True):
                set_costs(engine, lab.costs | costs)
            with their_load(router.url, pools[1], load):
                watch(f"split {cause}", f"{pools[0].url} {pools[1].url}", out)


def hit_rate(server: Server, line: str) -> float:
    """By the server's own counters."""
    names = ("prefix_cache_hits_total", "prefix_cache_queries_total")
    before = [counter(server, name) for name in names]
    tokentime(line)
    hits, queries = (counter(server, name) - old for name, old in zip(names, before, strict=True))
    return 100 * hits / queries


def replay(server: Server, out: Path) -> None:
    for name, workload in REPLAYED.items():
        port, own, seen = free_port(), out / name, out / f"{name}-proxied"
        line = (
            f"{os.environ['TOKENTIME']} proxy {server.url} --port {port} --out {seen} --no-progress"
        )
        with subprocess.Popen(line.split(), stdout=subprocess.DEVNULL) as proxy:
            load = f"--concurrency 6 --requests {40 if name == 'prefixes' else 12} --warmup 0"
            run = f"run http://127.0.0.1:{port} --wait 5s {workload} {load} --out {own}"
            rates = [hit_rate(server, run)]
            proxy.send_signal(signal.SIGINT)
        for source in (own, seen):
            again = f"run {server.url} --trace {source} --warmup 1 --out {source}-replayed"
            rates.append(hit_rate(server, again))
        print(f"replay, {name}: original, own, proxied {[round(x, 1) for x in rates]}", flush=True)


def classes(server: Server, folder: Path) -> None:
    summary = tokentime(f"run {server.url} {CLASSES} --out {folder}")
    chat = summary["classes"]["chat"]
    figures = f"chat's median TTFT {chat['latency_ms']['ttft']['p50']:.0f} ms, {chat['slo']['met']}"
    print(f"{folder.name}: {figures}, {summary['priority']} {warnings(summary)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--tokentime", type=Path, required=True)
    parts = ["watch", "replay", "classes", "priority", "split"]
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    args = parser.parse_args()
    out, os.environ["TOKENTIME"] = args.out.resolve(), str(args.tokentime.resolve())
    flags = "--enable-prompt-tokens-details --enable-auto-tool-choice --tool-call-parser hermes"
    if {"watch", "replay", "classes"} & set(args.only):
        with Lab(USUAL, SLOTS, 2048, 32_768, flags=flags).start(out / "one/log") as server:
            server.wait_until_ready()
            if "replay" in args.only:
                replay(server, out)
            if "classes" in args.only:
                classes(server, out / "classes-fcfs")
            for cause, (costs, load) in ON_ONE_ENGINE.items() if "watch" in args.only else []:
                set_costs(server, USUAL | costs)
                with their_load(server.url, server, load):
                    watch(cause, server.url, out)
    if "priority" in args.only:
        lab = Lab(USUAL, SLOTS, 2048, 32_768, flags="--scheduling-policy priority")
        with lab.start(out / "priority/log") as server:
            server.wait_until_ready()
            classes(server, out / "classes-priority")
    if "split" in args.only:
        watch_split(out)


if __name__ == "__main__":
    main()
