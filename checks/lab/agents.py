"""Records agent sessions on vLLM with a known cache and router, and scores the cache's figures.

vLLM gives each request's cached tokens. Each run is scored with those, with only the server's
metrics, and with neither.
"""

import argparse
import json
import random
import shutil
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from lab_runs import Json, free_port, measure, read_lines, started, write_lines
from proxy import nginx
from score import copy_without_metrics

SERVE = Path(__file__).with_name("serve")
HEADER = "X-Session-ID"
SMALL_CACHE = "--num-gpu-blocks-override 1250"
LONG_CONTEXT = '--max-model-len 131072 --hf-overrides {"max_position_embeddings":131072}'
VIEWS = ("counts", "metrics", "times")


@dataclass
class Scenario:
    name: str
    cause: str | None
    flags: str
    router: str | None = None


def scenarios(rng: random.Random, traces: Path | None) -> dict[tuple[str, int], list[Scenario]]:
    """Give the runs for each server's flags and number of replicas."""

    def agents(least: int, most: int, more: str = "") -> str:
        start = rng.choice(["", "--start-part-way"])
        load = f"--concurrency {rng.randint(least, most)} --duration 35s --grace 10s"
        return f"--preset agent {load} {start} {more}"

    def chats(least: int, most: int) -> str:
        shape = f"--turns {rng.randint(4, 6)} --input-tokens {rng.randint(700, 1200)}"
        load = f"--concurrency {rng.randint(least, most)} --duration 35s --grace 10s"
        return f"{shape} --output-tokens 40-100 --think-time 2s {load}"

    sticky = f"--session-header {HEADER}"
    weka = f"--trace {traces} --concurrency 2 --max-think-time 1s"
    return {
        (LONG_CONTEXT, 1): [
            Scenario("large", None, agents(4, 12)),
            Scenario("large-busy", None, agents(24, 40)),
            Scenario("large-chat", None, chats(8, 24)),
            *([Scenario("large-weka", None, weka)] if traces else []),
        ],
        (SMALL_CACHE, 1): [
            Scenario("small", "eviction", agents(11, 14)),
            Scenario("small-busy", "eviction", agents(18, 24)),
            Scenario("small-chat", "eviction", chats(18, 24)),
            Scenario("small-few", None, agents(2, 3)),
        ],
        ("--no-enable-prefix-caching", 1): [Scenario("off", "no-cache", agents(2, 4))],
        ("", 2): [
            Scenario("round-robin", "routing", agents(4, 10), "round-robin"),
            Scenario("round-robin-busy", "routing", agents(16, 28), "round-robin"),
            Scenario("round-robin-chat", "routing", chats(8, 16), "round-robin"),
            Scenario("sticky", None, agents(4, 10, sticky), "sticky"),
            Scenario("sticky-busy", None, agents(16, 28, sticky), "sticky"),
        ],
    }


@contextmanager
def replicas(flags: str, count: int, folder: Path) -> Iterator[list[int]]:
    with ExitStack() as stack:
        ports = []
        for number in range(count):
            port, own = free_port(), folder / f"replica-{number}"
            command = [str(SERVE), str(own), str(port), "--enable-prompt-tokens-details"]
            log = own / "server.log"
            stack.enter_context(started(command + flags.split(), port, log)).wait_until_ready()
            ports.append(port)
        yield ports


def record(tokentime: Path, scenario: Scenario, ports: list[int], out: Path) -> None:
    with ExitStack() as stack:
        url = f"http://127.0.0.1:{ports[0]}"
        if scenario.router:
            sticky_on = HEADER if scenario.router == "sticky" else None
            router = stack.enter_context(nginx(ports, out / "servers/nginx", sticky_on))
            router.wait_until_ready()
            url = router.url
        measure(tokentime, url, scenario.flags, out / scenario.name, limit_s=1200)


def report(tokentime: Path, folder: Path, view: str) -> Json:
    """Report on a copy of the run that has only what `view` may see."""
    requests = read_lines(folder / "requests.jsonl")
    if view != "counts":
        for request in requests:
            request["server"]["cached_tokens"] = None
    with tempfile.TemporaryDirectory() as scratch:
        if view == "times":
            copy_without_metrics(folder, Path(scratch))
        else:
            shutil.copytree(folder, scratch, dirs_exist_ok=True)
        write_lines(Path(scratch, "requests.jsonl"), requests)
        command = [str(tokentime), "report", scratch, "--format", "json"]
        summary: Json = json.loads(subprocess.run(command, capture_output=True).stdout)
    return summary


def true_rate(folder: Path) -> float:
    done = [r for r in read_lines(folder / "requests.jsonl") if r["status"] == "ok"]
    done = [r for r in done if not r["warmup"]]
    cached: int = sum(r["server"]["cached_tokens"] or 0 for r in done)
    prompts: int = sum(r["input_tokens"] for r in done)
    return cached / prompts


def verdict(summary: Json, cause: str | None) -> tuple[str, str]:
    found = [f["evidence"]["cause"] for f in summary["findings"] if f["code"] == "cache-misses"]
    named = found[0] if found else None
    if named == cause:
        return "right", named or "-"
    return ("undecided" if cause and named in (None, "unknown") else "wrong"), named or "-"


def score(tokentime: Path, runs: list[Scenario], out: Path) -> None:
    totals: dict[str, Counter[str]] = {view: Counter() for view in VIEWS}
    for scenario in runs:
        folder = out / scenario.name
        print(f"{scenario.name:17} vLLM {true_rate(folder):.3f}", end="")
        for view in VIEWS:
            summary = report(tokentime, folder, view)
            result, named = verdict(summary, scenario.cause)
            totals[view][result] += 1
            sessions = summary["sessions"]
            if view == "counts":
                print(f" possible {sessions['possible_cache_hit_rate']:.3f}", end="")
            rate = sessions["cache_hit_rate"]
            shown = "    -" if rate is None else f"{rate:.3f}"
            print(f" | {shown} {named:8} {result:9}", end="")
        print()
    for view, counts in totals.items():
        print(f"With {view}: {dict(counts)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokentime", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True, help="runs that are there are kept")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--traces", type=Path, help="a folder of Weka traces to replay too")
    args = parser.parse_args()
    out = args.out.resolve()
    groups = scenarios(random.Random(args.seed), args.traces)
    for (flags, count), runs in groups.items():
        missing = [run for run in runs if not (out / run.name).exists()]
        if missing:
            with replicas(flags, count, out / "servers") as ports:
                for scenario in missing:
                    record(args.tokentime, scenario, ports, out)
    score(args.tokentime, [run for runs in groups.values() for run in runs], out)


if __name__ == "__main__":
    main()
