"""Record runs with known causes on real vLLM in each kind of deployment, one kind at a time.

VLLM_PYTHON must have vLLM, with vllm-router beside it.
"""

import argparse
import os
import zlib
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

import truth
from lab_runs import Json, Server, free_port, measure, started, store_truth
from record import record, set_costs, start, steps_of
from scenarios import BLOCK_TOKENS, Draw, Scenario, decode_ms, load_flag

RANKS = 2


@dataclass
class Kind:
    """One vLLM server, and the runs to make on it."""

    topology: str
    scenarios: list[Scenario]
    flags: str = ""
    variables: dict[str, str] = field(default_factory=dict)


def usual_faults(draw: Draw) -> list[Scenario]:
    return [
        draw.healthy(0),
        draw.healthy(1),
        draw.slots(draw.random.choice([0, 2])),
        draw.prefill_interference(0),
    ]


def single(draw: Draw) -> Kind:
    more = [draw.slots(4), draw.prefill_overload(0), draw.pauses(0)]
    return Kind("single", usual_faults(draw) + more)


def interval(draw: Draw, least: int, most: int) -> Kind:
    tokens = draw.random.randint(least, most)
    draw.reply_tokens = (max(80, 3 * tokens), max(130, 4 * tokens))
    duration = f"--duration {12 + tokens // 6}s --grace 3s"
    runs = [replace(own, duration=duration) for own in [*usual_faults(draw), draw.pauses(0)]]
    return Kind("single", runs, f"--stream-interval {tokens}")


def speculation(draw: Draw) -> Kind:
    draw.reply_tokens = (120, 200)
    runs = [*usual_faults(draw), draw.pauses(0)]
    return Kind("single", runs, variables={"LAB_DRAFTS": str(draw.random.randint(2, 4))})


def ranks(draw: Draw) -> Kind:
    def with_slots(number: int) -> Scenario:
        run = draw.slots(number)
        run.costs[0]["max_num_seqs"] = max(2, run.costs[0]["max_num_seqs"] // RANKS)
        return run

    crowded = with_slots(0)
    crowded.planted, crowded.flags = (
        "crowded-rank",
        f"{crowded.flags} --header X-data-parallel-rank:1",
    )
    runs = [draw.healthy(0), draw.healthy(1), with_slots(0), with_slots(2), crowded]
    flags = f"--data-parallel-size {RANKS} --data-parallel-address 127.0.0.1"
    return Kind("lockstep", [*runs, draw.prefill_interference(0)], flags, {"LAB_EXPERTS": "1"})


KINDS: dict[str, Callable[[Draw], Kind]] = {
    "single": single,
    "short-interval": lambda draw: interval(draw, 10, 32),
    "long-interval": lambda draw: interval(draw, 50, 128),
    "speculation": speculation,
    "ranks": ranks,
}


def split_run(draw: Draw, planted: str, is_open: bool, equal: bool = False) -> Scenario:
    """Each stage but the planted one is busy for at most 40% of the time."""
    costs, output, users = draw.costs(), draw.output_tokens(), draw.random.randint(12, 24)
    prompt = float(draw.random.randint(900, 2000))
    costs |= {"attention_ns": 1, "max_num_batched_tokens": 4096}
    running = users // 2 if planted in ("slots", "kv-cache") else users
    if planted == "kv-cache":
        prompt = draw.small_cache_blocks * BLOCK_TOKENS / running - output
    each_ms = decode_ms(costs, running, output) / running
    busy = {"prefill": draw.random.uniform(0.2, 0.4), "transfer": draw.random.uniform(0.05, 0.2)}
    if planted in ("prefill-pool", "kv-transfer"):
        busy["prefill" if planted == "prefill-pool" else "transfer"] = draw.random.uniform(1.7, 2.6)
    prefill = costs | {"token_ms": busy["prefill"] * each_ms / prompt, "weights_ms": 8}
    decode = costs | {"transfer_us": busy["transfer"] * each_ms * 1e3 / prompt}
    if planted == "slots":
        decode["max_num_seqs"] = running
    flags = f"{load_flag(users, costs, output, is_open)} {draw.lengths(prompt, output, equal)}"
    servers = ["prefill", "small-decode" if planted == "kv-cache" else "decode"]
    return Scenario(planted, flags, [prefill, decode], servers, "--duration 14s --grace 3s")


def split_runs(draw: Draw) -> list[Scenario]:
    causes = ["healthy", "prefill-pool", "kv-transfer", "slots", "kv-cache"]
    runs = [split_run(draw, cause, is_open) for cause in causes for is_open in (False, True)]
    return runs + [split_run(draw, cause, False, equal=True) for cause in causes[:2]]


def route(stack: ExitStack, prefill: list[Server], decode: list[Server]) -> Server:
    port, program = free_port(), Path(os.environ["VLLM_PYTHON"]).with_name("vllm-router")
    pools = [f"--prefill {own.url}" for own in prefill] + [f"--decode {own.url}" for own in decode]
    flags = (
        f"--vllm-pd-disaggregation {' '.join(pools)}"
        f" --policy round_robin --host 127.0.0.1 --port {port}"
        f" --prometheus-host 127.0.0.1 --prometheus-port {free_port()}"
    )
    log = decode[0].log.with_name("router.log")
    router = stack.enter_context(started([str(program), *flags.split()], port, log))
    router.wait_until_ready()
    return router


def named(kind: str, runs: list[Scenario], seed: int, out: Path) -> list[tuple[Path, Scenario]]:
    """The runs that are not recorded yet, each with its folder and a seed of its own."""
    folders = [out / f"{kind}-{number:02}-{run.planted}" for number, run in enumerate(runs)]
    for folder, run in zip(folders, runs, strict=True):
        run.flags += f" --seed {zlib.crc32(f'{seed} {folder.name}'.encode())}"
    return [own for own in zip(folders, runs, strict=True) if not (own[0] / "truth.json").exists()]


def setup(run: Scenario, topology: str) -> Json:
    return {"planted": run.planted, "costs": run.costs, "topology": topology}


def record_kind(name: str, seed: int, out: Path, tokentime: Path) -> None:
    kind = KINDS[name](Draw(zlib.crc32(f"{seed} {name}".encode())))
    if not (runs := named(name, kind.scenarios, seed, out)):
        return
    with ExitStack() as stack:
        server = start(stack, out / "servers" / name, kind.flags, **kind.variables)
        server.wait_until_ready()
        for folder, run in runs:
            steps = record(run, [server], tokentime, folder)
            steps[0]["ranks"] = RANKS if kind.topology == "lockstep" else 1
            found = truth.describe(steps, truth.paced_decode_time(run.costs), "--rate" in run.flags)
            store_truth(folder, steps, setup(run, kind.topology) | found)


def record_split(seed: int, out: Path, tokentime: Path) -> None:
    draw = Draw(seed)
    if not (runs := named("split", split_runs(draw), seed, out)):
        return
    flags = {"prefill": "", "decode": "", "small-decode": draw.server_flags()["small-cache"]}
    with ExitStack() as stack:
        servers = {
            name: start(stack, out / "servers" / name, own, LAB_SPLIT="1")
            for name, own in flags.items()
        }
        for server in servers.values():
            server.wait_until_ready()
        routers = {
            name: route(stack, [servers["prefill"]], [servers[name]]) for name in [*flags][1:]
        }
        for number, (folder, run) in enumerate(runs):
            prefill, decode = pools = [servers[name] for name in run.servers]
            for server, costs in zip(pools, run.costs, strict=True):
                set_costs(server, costs)
            # In every second run, the roles are left to be worked out.
            roles = ("prefill=", "decode=") if number % 2 else ("", "")
            pages = f"--metrics-url {roles[0]}{prefill.url} --metrics-url {roles[1]}{decode.url}"
            router = routers[run.servers[1]]
            measure(tokentime, router.url, f"{run.flags} {run.duration} {pages}", folder)
            router.generate()
            steps = steps_of([decode], folder)
            decode_time = truth.paced_decode_time(run.costs[1:])
            found = truth.describe_split(steps_of([prefill], folder), steps, decode_time)
            store_truth(folder, steps, setup(run, "split") | found)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--out", type=Path, required=True, help="runs that it has are kept")
    parser.add_argument("--tokentime", type=Path, required=True)
    parser.add_argument("--only", nargs="+", choices=["split", *KINDS], default=["split", *KINDS])
    args = parser.parse_args()
    for name in args.only:
        if name == "split":
            record_split(args.seed, args.out, args.tokentime)
        else:
            record_kind(name, args.seed, args.out, args.tokentime)


if __name__ == "__main__":
    main()
