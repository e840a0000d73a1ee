"""The clients side by side, in turn, each against a fresh simulator."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from statistics import median

import clients
from clients import Load, Measured
from errors import compare, paired, shift
from harness import Simulator, simulator
from nginx import behind_nginx

REPEATS = 5
# With shorter gaps, nginx and the simulator would need more than their one core.
PROXIED_GAP = "60ms"


@dataclass
class Entrant:
    name: str
    client: Callable[[Simulator, Load], Measured]
    server: Callable[[], AbstractContextManager[Simulator]] = simulator
    #: The simulator's log does not show when a proxy passed a token on.
    has_truth: bool = True


def over_http2(server: Simulator, load: Load) -> Measured:
    return clients.run_tokentime(server, f"{clients.closed_loop(load)} --http2")


FLOOR = Entrant("floor", clients.floor)
TOKENTIME = Entrant("tokentime", clients.tokentime)
VLLM = Entrant("vLLM", clients.vllm)
TLS = Entrant("tokentime, TLS", clients.tokentime, lambda: simulator(tls=True))
PROXIED = [
    Entrant("floor", clients.floor, lambda: behind_nginx(PROXIED_GAP, http2=False), False),
    Entrant("tokentime, HTTP/2", over_http2, lambda: behind_nginx(PROXIED_GAP, http2=True), False),
]
# The first entrant of each group is the floor of its ratios.
GROUPS = [
    ("256", Load(256), [FLOOR, TOKENTIME, VLLM]),
    ("1,024", Load(1024), [FLOOR, TOKENTIME, TLS, VLLM]),
    ("1,024, long prompts", Load(1024, input_tokens=8000), [FLOOR, TOKENTIME]),
    ("1,024, nginx", Load(1024, waves=2), PROXIED),
    *((f"{n:,}", Load(n), [FLOOR, TOKENTIME, VLLM]) for n in (1536, 2048, 3072)),
]


def figures(entrant: Entrant, load: Load) -> list[float]:
    with entrant.server() as server:
        measured = entrant.client(server, load)
        errors = compare(measured, server.served())
    return [
        errors.tokens_per_s,
        shift(errors.ttfts, 50),
        shift(errors.ttfts, 99),
        shift(errors.gaps, 99),
        paired(errors.ttfts),
        paired(errors.gaps),
        measured.cost.cpu_s * 1e6 / errors.tokens,
        measured.cost.memory_mb,
    ]


def table() -> Iterator[list[str]]:
    yield (
        "Streams|Client|Tokens/s|TTFT p50|TTFT p99|Gap p99|"
        "Each TTFT|Each gap|CPU µs per token|× floor|Memory MB"
    ).split("|")
    for name, load, entrants in GROUPS:
        rounds = [[figures(entrant, load) for entrant in entrants] for _ in range(REPEATS)]
        for position, entrant in enumerate(entrants):
            runs = [one[position] for one in rounds]
            rate, *errors, cpu, memory = map(median, zip(*runs, strict=True))
            ratio = median(one[position][-2] / one[0][-2] for one in rounds)
            shown = [f"{error:.3f}" if error < 10 else f"{error:.0f}" for error in errors]
            shown = shown if entrant.has_truth else [""] * len(shown)
            costs = [f"{cpu:.1f}", f"{ratio:.2f}", f"{memory:.1f}"]
            yield [name, entrant.name, f"{rate:,.0f}", *shown, *costs]
