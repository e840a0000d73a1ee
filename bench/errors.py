"""A client's figures against the simulator's log of what really happened."""

from dataclasses import dataclass
from statistics import quantiles
from typing import Any

from clients import Measured, between

Pairs = list[tuple[float, float]]


def percentile(values: list[float], p: int) -> float:
    return quantiles(values, n=100, method="inclusive")[p - 1]


def shift(pairs: Pairs, p: int) -> float:
    """How far the client's percentile is from the true one."""
    ours, truth = ([pair[side] for pair in pairs] for side in (0, 1))
    return abs(percentile(ours, p) - percentile(truth, p))


def paired(pairs: Pairs) -> float:
    """The 99th percentile of the errors of single values."""
    return percentile([abs(ours - truth) for ours, truth in pairs], 99)


@dataclass
class Errors:
    """Each pair is the client's value and the true one, with TTFTs in order of arrival."""

    ttfts: Pairs
    gaps: Pairs
    tokens_per_s: float

    @property
    def tokens(self) -> int:
        return len(self.ttfts) + len(self.gaps)

    def worst(self) -> float:
        """The largest error at the 99th percentile, by either measure."""
        return max(max(shift(pairs, 99), paired(pairs)) for pairs in (self.ttfts, self.gaps))


def compare(measured: Measured, served: list[Any]) -> Errors:
    ttfts: Pairs = []
    gaps: Pairs = []
    for line in served:
        truth = between([line["arrived_ns"], *line["tokens_ns"]])
        first, *rest = zip(measured.intervals[line["prompt_hash"]], truth, strict=True)
        ttfts.append(first)
        gaps += rest
    span_ns = max(line["tokens_ns"][-1] for line in served) - served[0]["arrived_ns"]
    return Errors(ttfts, gaps, (len(ttfts) + len(gaps)) * 1e9 / span_ns)
