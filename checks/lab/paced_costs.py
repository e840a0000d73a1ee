"""What a step of the paced worker takes. The costs are read anew for each step."""

import json
import math
import os
import random
from pathlib import Path

Costs = dict[str, float]

GRAPH_SIZES = (1, 2, 4, 8, 16, 32, 64, 128)
TILE = 128


def read_costs() -> Costs:
    costs: Costs = json.loads(Path(os.environ["LAB_COSTS"]).read_text())
    return costs


def jumping_ms(costs: Costs, tokens: int, sequences: int) -> float:
    """Tokens are padded to a captured graph or to whole tiles, and a prompt rules out the graph."""
    padded = next((size for size in GRAPH_SIZES if size >= tokens), math.ceil(tokens / TILE) * TILE)
    launches = costs["eager_ms"] if tokens > sequences else 0
    memory_bound = costs["weights_ms"] * (1 + 0.04 * math.log2(padded))
    return max(memory_bound, costs["token_ms"] * padded) + launches


def step_ms(costs: Costs, tokens: int, sequences: int, context: int, attention: int) -> float:
    """A roofline with a soft corner: reading the weights, against computing the step's tokens."""
    if "eager_ms" in costs:
        matmuls = jumping_ms(costs, tokens, sequences)
    else:
        matmuls = math.hypot(costs["weights_ms"], costs["token_ms"] * tokens)
    total = matmuls + costs["sequence_ms"] * sequences
    total += costs["context_us"] * context / 1e3 + costs["attention_ns"] * attention / 1e6
    return total * random.lognormvariate(0, costs.get("noise", 0.02))


def accepted(costs: Costs, drafts: int) -> int:
    """Each draft is kept with the chance `acceptance`, until one is not."""
    return next((i for i in range(drafts) if random.random() >= costs["acceptance"]), drafts)
