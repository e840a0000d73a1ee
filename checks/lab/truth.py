"""Says what really happened in a run, from the engine's log of steps alone."""

import math
from collections import Counter
from collections.abc import Callable
from statistics import mean, median

from lab_runs import Json

# What a step would have taken with only its decoding requests.
DecodeTime = Callable[[Json], float]

# Prefill interferes when it is more than this share of TPOT.
INTERFERENCE_SHARE = 0.2
PAUSED_SHARE = 0.03
# A limit held when requests waited for this share of the time. Short queues come and go in any run.
WAITING_SHARE = 0.3
# A closed loop's users all start together, and that queue is the load's own doing.
OPENING_SHARE = 0.2
# An open loop overloads a server when this many more requests wait at its end than at its start.
QUEUE_GROWTH = 3
UNEVEN_RATIO = 1.25
# A prefill server or a link that works for this share of the time has a queue for most of it.
BUSY_SHARE = 0.8


def paced_decode_time(costs: list[Json]) -> DecodeTime:
    """The paced worker's own formula. `costs` has an item for each replica."""

    def decode_ms(step: Json) -> float:
        own, count = costs[step.get("replica", 0)], step["decoding"]
        matmuls = math.hypot(own["weights_ms"], own["token_ms"] * (count + step.get("drafted", 0)))
        context = own["context_us"] * step["context_tokens"] / 1e3
        drafting = own.get("draft_ms", 0) * step.get("drafted", 0) / count
        return float(matmuls + own["sequence_ms"] * count + context + drafting)

    return decode_ms


def observed_decode_time(steps: list[Json]) -> DecodeTime:
    """The median of the steps without prefill, at the nearest batch size that has any."""
    times: dict[int, list[float]] = {}
    for step in steps:
        if not step["prefill_tokens"]:
            times.setdefault(step["decoding"], []).append(step["ms"])
    medians = {size: median(all_ms) for size, all_ms in times.items()}
    return lambda step: medians[min(medians, key=lambda size: abs(size - step["decoding"]))]


def prefill_ms(step: Json, decode_ms: DecodeTime) -> float:
    """What a step took beyond its decoding alone."""
    waits_for_rank = step["ms"] - step["pause_ms"] > UNEVEN_RATIO * step.get("own_ms", math.inf)
    if not step["prefill_tokens"] and not waits_for_rank:
        return 0
    return float(step["ms"] - step["pause_ms"] - (decode_ms(step) if step["decoding"] else 0))


def streams(step: Json) -> int:
    """The requests that waited for this step. One that only prefills has them as `held`."""
    return int(step["decoding"] + step.get("held", 0))


def figures(steps: list[Json], decode_ms: DecodeTime) -> Json:
    busy_ms = sum(step["ms"] for step in steps)
    streams_ms = sum(step["ms"] * streams(step) for step in steps)
    streams_prefill_ms = sum(prefill_ms(step, decode_ms) * streams(step) for step in steps)
    return {
        "steps": len(steps),
        "prefill_share": round(sum(prefill_ms(step, decode_ms) for step in steps) / busy_ms, 3),
        "paused_share": round(sum(step["pause_ms"] for step in steps) / busy_ms, 3),
        "prefill_share_of_tpot": round(streams_prefill_ms / streams_ms, 3),
        "preemptions": sum(step["preempted"] for step in steps),
        "most_decoding": max(step["decoding"] for step in steps),
    }


def between(steps: list[Json], low: float, high: float) -> list[Json]:
    """The steps that ended between two shares of the run's length."""
    first, last = steps[0]["end_unix_s"], steps[-1]["end_unix_s"]
    return [step for step in steps if low <= (step["end_unix_s"] - first) / (last - first) <= high]


def limit(steps: list[Json]) -> str | None:
    """What requests mostly waited for, if they waited for much of the run."""
    later = between(steps, OPENING_SHARE, 1)
    waited_ms: Counter[str] = Counter()
    for step in later:
        if step["waiting"]:
            waited_ms[step["waits_for"]] += step["ms"]
    if waited_ms.total() < WAITING_SHARE * sum(step["ms"] for step in later):
        return None
    return waited_ms.most_common(1)[0][0]


def queue_grows(steps: list[Json]) -> bool:
    early, late = between(steps, 0, 0.3), between(steps, 0.6, 0.9)
    growth = mean(step["waiting"] for step in late) - mean(step["waiting"] for step in early)
    return bool(growth >= QUEUE_GROWTH)


def replicas_are_uneven(steps: list[Json]) -> bool:
    times: dict[int, list[float]] = {}
    for step in steps:
        times.setdefault(step.get("replica", 0), []).append(step["ms"])
    medians = [median(all_ms) for all_ms in times.values()]
    return max(medians) >= UNEVEN_RATIO * min(medians)


def rank_is_crowded(steps: list[Json]) -> bool:
    """Whether one of several ranks decoded less than half of an even share."""
    ranks = steps[0].get("ranks", 1)
    tokens = (
        [sum(step["decoding"] for step in steps if step["rank"] == own) for own in range(ranks)]
        if ranks > 1
        else [1]
    )
    return min(tokens) < mean(tokens) / 2


def describe(steps: list[Json], decode_ms: DecodeTime, is_open_loop: bool) -> Json:
    """The figures, the main `cause`, and the other causes that were `also` present."""
    found, kind = figures(steps, decode_ms), limit(steps)
    present = {
        "uneven-replicas": replicas_are_uneven(steps),
        "crowded-rank": kind is not None and rank_is_crowded(steps),
        "slots": kind == "slots",
        "kv-cache": kind == "kv-cache" or found["preemptions"] > 0,
        "prefill-overload": kind == "prefill" and is_open_loop and queue_grows(steps),
        "pauses": found["paused_share"] >= PAUSED_SHARE,
        "prefill-interference": found["prefill_share_of_tpot"] > INTERFERENCE_SHARE,
    }
    cause, *also = [name for name, holds in present.items() if holds] or ["healthy"]
    return found | {"limit": kind, "cause": cause, "also": also}


def describe_split(prefill: list[Json], decode: list[Json], decode_ms: DecodeTime) -> Json:
    """The same for one prefill server and one decode server, with the `pool` that was the limit."""
    found = describe(decode, decode_ms, is_open_loop=False)
    seconds = decode[-1]["end_unix_s"] - decode[0]["end_unix_s"]
    busy = sum(step["ms"] for step in prefill) / 1e3 / seconds
    found["prefill_pool_busy"] = round(busy, 2)
    link_busy = (decode[-1]["link_ms"] - decode[0]["link_ms"]) / 1e3 / seconds
    found["link_busy"] = round(link_busy, 2)
    if found["limit"]:
        return found | {"pool": "decode"}
    if link_busy >= BUSY_SHARE:
        return found | {"cause": "kv-transfer", "limit": "kv-transfer", "pool": "prefill"}
    if busy >= BUSY_SHARE:
        return found | {"cause": "prefill-pool", "limit": "prefill", "pool": "prefill"}
    return found
