"""Record runs with known causes on real vLLM at a GPU's pace. VLLM_PYTHON must have vLLM."""

import argparse
import json
import os
import zlib
from contextlib import ExitStack
from pathlib import Path

import truth
from lab_runs import (
    Json,
    Server,
    free_port,
    measure,
    measured_span,
    read_lines,
    started,
    store_truth,
)
from proxy import round_robin
from scenarios import Draw, Scenario

SERVE = Path(__file__).resolve().with_name("serve")
# A scenario can only lower the token budget that its server started with.
LARGEST_BUDGET = "--max-num-batched-tokens 4096"


def start(stack: ExitStack, folder: Path, flags: str, **variables: str) -> Server:
    port = free_port()
    command = [str(SERVE), str(folder), str(port), *f"{LARGEST_BUDGET} {flags}".split()]
    return stack.enter_context(started(command, port, folder / "server.log", **variables))


def set_costs(server: Server, costs: Json) -> None:
    """The worker reads the file at every step, so it is replaced whole."""
    draft = server.log.with_name("costs.new")
    draft.write_text(json.dumps(costs))
    draft.replace(server.log.with_name("costs.json"))


def steps_of(servers: list[Server], folder: Path) -> list[Json]:
    begin, end = measured_span(folder)
    steps = [
        step | {"replica": replica}
        for replica, server in enumerate(servers)
        for step in read_lines(server.log.with_name("steps.jsonl"))
        if begin <= step["end_unix_s"] <= end
    ]
    return sorted(steps, key=lambda step: step["end_unix_s"])


def record(scenario: Scenario, servers: list[Server], tokentime: Path, folder: Path) -> list[Json]:
    for server, costs in zip(servers, scenario.costs, strict=True):
        set_costs(server, costs)
    with ExitStack() as stack:
        url = servers[0].url
        if len(servers) > 1:
            url = stack.enter_context(round_robin([server.port for server in servers]))
        measure(tokentime, url, f"{scenario.flags} {scenario.duration}", folder)
    # The engine may still be in a long step for requests that were dropped.
    for server in servers:
        server.generate()
    return steps_of(servers, folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--out", type=Path, required=True, help="runs that it has are kept")
    parser.add_argument("--tokentime", type=Path, required=True)
    parser.add_argument("--only", nargs="+", default=[""], help="starts of names, as in slots-02")
    args = parser.parse_args()
    if "VLLM_PYTHON" not in os.environ:
        parser.error("set VLLM_PYTHON to a Python that has vLLM; see README.md")

    draw = Draw(args.seed)
    wanted = {
        name: scenario
        for name, scenario in draw.scenarios().items()
        if name.startswith(tuple(args.only)) and not (args.out / name / "truth.json").exists()
    }
    flags = draw.server_flags()
    with ExitStack() as stack:
        # All start before the first run, since a start beside a run would pause it.
        names = {name for scenario in wanted.values() for name in scenario.servers}
        running = {name: start(stack, args.out / "servers" / name, flags[name]) for name in names}
        for server in running.values():
            server.wait_until_ready()
        for name, scenario in wanted.items():
            scenario.flags += f" --seed {zlib.crc32(f'{args.seed} {name}'.encode())}"
            servers = [running[server] for server in scenario.servers]
            steps = record(scenario, servers, args.tokentime, args.out / name)
            decode_ms = truth.paced_decode_time(scenario.costs)
            setup = {
                "planted": scenario.planted,
                "server_flags": [flags[server] for server in scenario.servers],
                "costs": scenario.costs,
            }
            found = truth.describe(steps, decode_ms, is_open_loop="--rate" in scenario.flags)
            store_truth(args.out / name, steps, setup | found)


if __name__ == "__main__":
    main()
