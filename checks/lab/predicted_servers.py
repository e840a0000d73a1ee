"""The servers that predictions.py profiles, and those that it predicts from their profiles."""

import json
import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from deployments import route
from dynamo_runs import dynamo
from lab_runs import Json, Server, free_port, started
from record import SERVE
from scenarios import BLOCK_TOKENS, Draw


@dataclass
class Lab:
    """A server of the lab. One with `like` is predicted from that server's profile."""

    costs: Json
    slots: int
    budget: int
    kv_tokens: int
    like: str | None = None
    flags: str = ""
    ranks: int = 1
    drafts: int = 0
    # The numbers of prefill and of decode servers.
    pools: tuple[int, int] | None = None
    # With this, Dynamo's mock engines take the place of vLLM.
    dynamo_speed: float | None = None

    def limits(self) -> dict[str, int]:
        return {
            "max_num_seqs": self.slots,
            "max_num_batched_tokens": self.budget,
            "kv_tokens": self.kv_tokens,
        }

    def settings(self) -> dict[str, int]:
        pools = dict(zip(["prefill_replicas", "decode_replicas"], self.pools or (), strict=False))
        return self.limits() | pools | {"ranks": self.ranks, "draft_tokens": self.drafts}

    def engine_flags(self) -> str:
        return f"""--max-num-seqs {self.slots} --max-num-batched-tokens {self.budget}
            --num-gpu-blocks-override {self.kv_tokens // BLOCK_TOKENS} {self.flags}"""

    def engine(self, stack: ExitStack, folder: Path) -> Server:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "costs.json").write_text(json.dumps(self.costs))
        flags, port = self.engine_flags(), free_port()
        if self.ranks > 1:
            flags += f" --data-parallel-size {self.ranks} --data-parallel-address 127.0.0.1"
        wanted = {"LAB_EXPERTS": self.ranks > 1, "LAB_DRAFTS": self.drafts, "LAB_SPLIT": self.pools}
        variables = {name: str(value) for name, value in wanted.items() if value}
        command = [str(SERVE), str(folder), str(port), *flags.split()]
        return stack.enter_context(started(command, port, folder / "server.log", **variables))

    @contextmanager
    def start(self, log: Path) -> Iterator[Server]:
        with ExitStack() as stack:
            if self.pools is None:
                yield self.engine(stack, log.parent)
                return
            roles = ["prefill"] * self.pools[0] + ["decode"] * self.pools[1]
            if self.dynamo_speed:
                flags = f"--speedup-ratio {self.dynamo_speed} {self.engine_flags()}"
                workers = [f"--disaggregation-mode {role} {flags}" for role in roles]
                yield stack.enter_context(dynamo(workers, "vllm", log.parent))
                return
            engines = [self.engine(stack, log.parent / str(n)) for n in range(len(roles))]
            for engine in engines:
                engine.wait_until_ready()
            yield route(stack, engines[: self.pools[0]], engines[self.pools[0] :])


def costs(weights: float, token: float, sequence: float, context: float, attention: float) -> Json:
    names = ["weights_ms", "token_ms", "sequence_ms", "context_us", "attention_ns"]
    return dict(zip(names, [weights, token, sequence, context, attention], strict=True))


USUAL = costs(20, 0.08, 0.1, 0.15, 3)
SINGLE = {
    "usual": Lab(USUAL, 96, 2048, 262_144),
    "quick": Lab(costs(11, 0.035, 0.05, 0.1, 1.5), 40, 1024, 40_960),
    "large": Lab(costs(36, 0.2, 0.2, 0.3, 6), 20, 512, 65_536, flags="--no-enable-prefix-caching"),
    "jumps": Lab(costs(16, 0.07, 0.04, 0.2, 4) | {"eager_ms": 6}, 64, 2048, 131_072),
    "budget": Lab(USUAL, 96, 384, 262_144, like="usual"),
    "slots": Lab(USUAL, 10, 2048, 262_144, like="usual"),
    "cache": Lab(USUAL, 96, 2048, 20_480, like="usual"),
}


def labs(seed: int) -> dict[str, Lab]:
    """The other deployments have costs that are drawn from the seed."""
    draw = Draw(seed)

    def drawn(slots: int = 64) -> Lab:
        own = draw.costs()
        del own["max_num_batched_tokens"]
        return Lab(own, slots, 2048, 262_144)

    split, drafts = replace(drawn(), pools=(1, 1)), replace(drawn(), drafts=3)
    speed = round(random.Random(seed).uniform(0.3, 0.5), 2)
    mocked = Lab({}, 64, 8192, 1_048_576, pools=(1, 1), dynamo_speed=speed)
    return SINGLE | {
        "ranks": replace(drawn(16), ranks=2),
        "interval": replace(drawn(), flags="--stream-interval 20"),
        "drafts": drafts,
        "drafts-1": replace(drafts, like="drafts", drafts=1),
        "drafts-5": replace(drafts, like="drafts", drafts=5),
        "split": split,
        "split-2p1d": replace(split, like="split", pools=(2, 1)),
        "split-1p2d": replace(split, like="split", pools=(1, 2)),
        "dynamo": mocked,
        "dynamo-2p1d": replace(mocked, like="dynamo", pools=(2, 1)),
        "dynamo-1p2d": replace(mocked, like="dynamo", pools=(1, 2)),
    }
