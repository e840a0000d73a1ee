"""The clients side by side, in turn, each against a fresh simulator."""

from collections.abc import Callable, Iterator
from statistics import median

import clients
from clients import Load, Measured
from errors import compare, paired, shift
from harness import Simulator, simulator

REPEATS = 3

Client = Callable[[Simulator, Load], Measured]


def long_prompts(server: Simulator, load: Load) -> Measured:
    return clients.run_tokentime(server, f"{clients.closed_loop(load)} --input-tokens 8000")


def figures(client: Client, streams: int, tls: bool) -> list[float]:
    with simulator(tls=tls) as server:
        measured = client(server, Load(streams))
        errors = compare(measured, server.served())
    ttfts = [errors.ttfts, errors.ttfts[:streams], errors.ttfts[streams:]]
    return [
        errors.tokens_per_s,
        shift(errors.ttfts, 50),
        *(shift(pairs, 99) for pairs in ttfts),
        shift(errors.gaps, 99),
        paired(errors.ttfts),
        paired(errors.gaps),
        measured.cost.cpu_s * 1e6 / errors.tokens,
        measured.cost.memory_mb,
    ]


def table() -> Iterator[list[str]]:
    yield (
        "Streams|Client|Tokens/s|TTFT p50|TTFT p99|opening wave|later waves|Gap p99|"
        "Each TTFT|Each gap|CPU µs a token|× floor|Memory MB"
    ).split("|")
    for streams in [256, 1024, 1536, 2048]:
        entrants: list[tuple[str, Client, bool]] = [
            ("floor", clients.floor, False),
            ("tokentime", clients.tokentime, False),
            ("vLLM", clients.vllm, False),
        ]
        if streams == 1024:
            entrants.append(("tokentime, TLS", clients.tokentime, True))
            entrants.append(("tokentime, 8,000-token prompts", long_prompts, False))
        rounds = [[figures(c, streams, tls) for _, c, tls in entrants] for _ in range(REPEATS)]
        for position, (name, _, _) in enumerate(entrants):
            runs = [one[position] for one in rounds]
            rate, *errors, cpu, memory = map(median, zip(*runs, strict=True))
            ratio = median(one[position][-2] / one[0][-2] for one in rounds)
            shown = [f"{error:.3f}" if error < 10 else f"{error:.0f}" for error in errors]
            costs = [f"{cpu:.1f}", f"{ratio:.2f}", f"{memory:.0f}"]
            yield [f"{streams:,}", name, f"{rate:,.0f}", *shown, *costs]
