"""Run `tune` on a real engine, and set its answer beside a grid of settings that are all measured.

The lab's servers need VLLM_PYTHON, and llama.cpp needs LLAMA_SERVER and LLAMA_MODEL.
"""

import argparse
import json
import os
import shlex
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from lab_runs import Json, Server, free_port, started
from predicted_servers import USUAL, costs
from predictions import ask
from record import SERVE, set_costs

# The grid's loads rise by this factor.
STEP = 1.05


@dataclass
class Case:
    # None for llama.cpp.
    costs: Json | None
    # Slots and token budgets.
    own: tuple[int, int]
    grid: list[tuple[int, int]]
    load: str
    seconds: int = 30

    def command(self, folder: Path, port: object, slots: int, budget: int) -> str:
        if self.costs is None:
            return (
                f"{os.environ['LLAMA_SERVER']} --model {os.environ['LLAMA_MODEL']} --alias lab"
                f" --host 127.0.0.1 --port {port} --metrics --threads 1 --cache-ram 0"
                f" --parallel {slots} --ctx-size {512 * slots} --batch-size {budget}"
            )
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "costs.json").write_text(json.dumps(self.costs))
        return f"{SERVE} {folder} {port} --max-num-seqs {slots} --max-num-batched-tokens {budget}"


CASES = {
    "few-slots": Case(
        USUAL,
        (16, 2048),
        [(32, 512), (32, 4096), (64, 512), (64, 4096), (256, 512), (256, 4096)],
        "--input-tokens 200-1000 --output-tokens 60-140 --slo ttft:p90=1s --slo tpot:p90=60ms",
    ),
    "large-budget": Case(
        costs(11, 0.035, 0.05, 0.1, 1.5),
        (256, 8192),
        [(16, 512), (16, 2048), (256, 256), (256, 512), (256, 1024), (256, 2048)],
        "--input-tokens 1000-5000 --output-tokens 60-140 --slo ttft:p90=1s --slo itl:p99=70ms",
    ),
    "llama": Case(
        None,
        (1, 512),
        [(2, 512), (4, 512), (8, 128), (8, 512), (16, 512)],
        "--input-tokens 8-16 --output-tokens 24-40 --slo e2e:mean=4s",
    ),
}


class Grid:
    def __init__(self, case: Case, stack: ExitStack, args: argparse.Namespace) -> None:
        self.case, self.args, self.runs = case, args, 0
        self.lab = stack.enter_context(self.start(256, 16_384)) if case.costs else None

    @contextmanager
    def start(self, slots: int, budget: int) -> Iterator[Server]:
        port, folder = free_port(), self.args.out / "grid-server"
        command = shlex.split(self.case.command(folder, port, slots, budget))
        with started(command, port, folder / "server.log") as server:
            server.wait_until_ready()
            yield server

    def passes(self, server: Server, rate: float) -> bool:
        """Every setting gets the same arrivals and lengths."""
        self.runs += 1
        cycle = round(self.args.first_rate * self.case.seconds)
        flags = f"""{self.case.load} --rate {rate:.3g} --duration {self.case.seconds + 6}s --seed 1
            --fresh-text --arrival-cycle {cycle} --no-progress"""
        folder = self.args.out / f"grid-{self.runs}"
        sweep = ask(self.args.tokentime, "sweep", server.url, *flags.split(), "--out", folder)
        return sweep["points"][0]["passes"] is True

    def climb(self, slots: int, budget: int, rate: float, may_descend: bool) -> float | None:
        """The highest of the rates from `rate` up that passes."""
        with ExitStack() as stack:
            server = self.lab or stack.enter_context(self.start(slots, budget))
            # The lab's limits can be lowered without a restart.
            limits = {"max_num_seqs": slots, "max_num_batched_tokens": budget}
            if self.case.costs:
                set_costs(server, self.case.costs | limits)
            passed = None
            while self.passes(server, rate):
                passed, rate = rate, rate * STEP
            while may_descend and passed is None:
                rate /= STEP
                passed = rate if self.passes(server, rate) else None
        result = f"passes at {passed:.3g}" if passed else f"fails at {rate:.3g}"
        print(f"{slots} slots, a budget of {budget}: {result}", flush=True)
        return passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("--out", type=Path, required=True, help="a tune that it has is kept")
    parser.add_argument("--tokentime", type=Path, required=True)
    args = parser.parse_args()
    case, began = CASES[args.case], time.monotonic()
    command = case.command(args.out / "server", "{port}", *case.own)
    flags = [*case.load.split(), "--no-progress", "--out", args.out / "tune"]
    tuned = ask(args.tokentime, "tune", command, *flags)
    if "tuning" not in tuned:
        raise SystemExit(f"The profile failed: see tokentime predict {args.out}/tune/profile")
    minutes, best = (time.monotonic() - began) / 60, tuned["best"]
    print(f"tune took {minutes:.1f} minutes: {tuned['best_flags']}, gain {tuned['tuning']['gain']}")
    chosen = (
        best.get("max_num_seqs", case.own[0]),
        best.get("max_num_batched_tokens", case.own[1]),
    )
    args.first_rate = best["rate"]
    with ExitStack() as stack:
        grid = Grid(case, stack, args)
        own = grid.climb(*chosen, best["rate"] * STEP, may_descend=True)
        assert own is not None
        others = [
            grid.climb(*one, own * STEP, may_descend=False) for one in case.grid if one != chosen
        ]
    most = max([own, *filter(None, others)])
    print(f"tune's settings serve {own / most:.0%} of the grid's best, in steps of 5%")


if __name__ == "__main__":
    main()
