"""Whether the error bound that a run states covers its true error, in good runs and bad."""

from collections.abc import Iterator
from statistics import median

from clients import Load, closed_loop, run_tokentime
from errors import compare
from harness import Disturbance, pauses, rivals, simulator

REPEATS = 5


def streams(count: int, tokens: int = 50) -> str:
    return closed_loop(Load(count, tokens, waves=2))


CONDITIONS: list[tuple[str, str, str, Disturbance | None]] = [
    ("16 streams", "20ms", streams(16), None),
    ("1,024 streams", "20ms", streams(1024), None),
    ("2,048 streams", "20ms", streams(2048), None),
    ("1,000 requests/s", "20ms", "--rate 1000 --requests 2000 --output-tokens 20", None),
    ("8,192 streams", "20ms", streams(8192, 20), None),
    ("256 streams, 0.2 ms gaps", "200us", streams(256, 500), None),
    ("256 streams, paused once for 250 ms", "20ms", streams(256), pauses(0.25, 0.7, 1)),
    ("256 streams, paused 60 ms in every 200", "20ms", streams(256), pauses(0.06, 0.14, 8)),
    ("2,048 streams, 8 busy loops on the core", "20ms", streams(2048), rivals(8, 2.5)),
]


def trial(itl: str, flags: str, disturb: Disturbance | None) -> tuple[float, float, bool]:
    with simulator(itl=itl) as server:
        run = run_tokentime(server, flags, disturb)
        error = compare(run, server.served()).worst()
    raised = any(finding["code"] == "client-limited" for finding in run.summary["findings"])
    return error, run.summary["timing"]["error_bound_ms"], raised


def table() -> Iterator[list[str]]:
    yield ["Condition", "True error", "Stated bound", "Covered", "`client-limited`"]
    for name, itl, flags, disturb in CONDITIONS:
        trials = [trial(itl, flags, disturb) for _ in range(REPEATS)]
        error, bound = (median(one[side] for one in trials) for side in (0, 1))
        covered = sum(error <= bound for error, bound, _ in trials)
        raised = sum(raised for _, _, raised in trials)
        counts = [f"{count} of {REPEATS}" for count in (covered, raised)]
        yield [name, f"{error:.3f}", f"{bound:.3f}", *counts]
