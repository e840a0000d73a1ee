"""Draws the lab's runs from a seed. Each plants one cause, or none."""

import random
from dataclasses import dataclass, field

from lab_runs import Json

BLOCK_TOKENS = 32
# With the time for requests to finish, a run is measured for 12 to 14 s.
DURATION = "--duration 12s --grace 1500ms"


@dataclass
class Scenario:
    planted: str
    flags: str
    # One for each server.
    costs: list[Json]
    servers: list[str] = field(default_factory=lambda: ["plain"])
    duration: str = DURATION


class Draw:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.small_cache_blocks = self.random.randint(200, 320)
        self.reply_tokens = (50, 100)
        self.stream_interval = self.random.choice([3, 4, 5, 8])

    def server_flags(self) -> dict[str, str]:
        """Only these settings need a server of their own."""
        blocks = self.small_cache_blocks
        return {
            "plain": "",
            "small-cache": f"--num-gpu-blocks-override {blocks} --max-model-len 4096",
            "interval": f"--stream-interval {self.stream_interval}",
        }

    def costs(self) -> Json:
        ranges = {
            "weights_ms": (11, 26),
            "token_ms": (0.05, 0.12),
            "sequence_ms": (0.04, 0.2),
            "context_us": (0.05, 0.25),
            "attention_ns": (1, 5),
            "noise": (0.01, 0.05),
            "acceptance": (0.5, 0.85),
            "draft_ms": (0.5, 1.5),
            "transfer_us": (3, 15),
        }
        costs = {name: round(self.random.uniform(*ends), 3) for name, ends in ranges.items()}
        return costs | {"max_num_batched_tokens": self.random.choice([512, 1024, 3072, 4096])}

    def output_tokens(self) -> int:
        return self.random.randint(*self.reply_tokens)

    def lengths(self, prompt: float, output: int, equal: bool = False) -> str:
        def around(middle: float) -> str:
            spread = self.random.uniform(0.3, 0.6)
            low, high = round(middle * (1 - spread)), round(middle * (1 + spread))
            return str(round(middle)) if equal else f"{low}-{high}"

        return f"--input-tokens {around(prompt)} --output-tokens {around(output)}"

    def light_load(self, costs: Json, users: int, is_open: bool, equal: bool = False) -> str:
        """About `users` requests in flight, with prompts too short to matter."""
        output = self.output_tokens()
        prompt = prompt_for(self.random.uniform(0.04, 0.1), costs, users, output)
        load = load_flag(users, costs, output, is_open)
        return f"{load} {self.lengths(min(max(prompt, 30), 500), output, equal)}"

    def healthy(self, number: int) -> Scenario:
        costs, users = self.costs(), self.random.randint(2, 20)
        flags = self.light_load(costs, users, is_open=number % 2 == 1, equal=number % 3 == 2)
        return Scenario("healthy", flags, [costs], ["interval" if number % 5 == 4 else "plain"])

    def slots(self, number: int) -> Scenario:
        slots = self.random.randint(3, 16)
        costs, output = self.costs() | {"max_num_seqs": slots}, self.output_tokens()
        users = round(slots * self.random.uniform(1.5, 2.5))
        is_open = number % 3 == 2
        load = load_flag(users, costs, output, is_open)
        prompt = prompt_for(self.random.uniform(0.08, 0.16), costs, slots, output)
        return Scenario("slots", f"{load} {self.lengths(prompt, output, number == 4)}", [costs])

    def kv_cache(self, number: int) -> Scenario:
        costs, output, fit = self.costs(), self.output_tokens(), self.random.randint(6, 14)
        prompt = self.small_cache_blocks * BLOCK_TOKENS / fit - output
        users = round(fit * self.random.uniform(1.6, 2.5))
        is_open = number % 6 == 5
        load = load_flag(users, costs, output, is_open)
        flags = f"{load} {self.lengths(prompt, output)}"
        return Scenario("kv-cache", flags, [costs], ["small-cache"])

    def prefill_overload(self, _: int) -> Scenario:
        costs, prompt = self.costs(), self.random.randint(1500, 3500)
        rate = self.random.uniform(1.3, 1.8) * 1000 / (prompt * costs["token_ms"])
        flags = f"--rate {rate:.2f} {self.lengths(prompt, self.random.randint(20, 40))}"
        return Scenario("prefill-overload", flags, [costs])

    def prefill_interference(self, number: int) -> Scenario:
        costs, output, users = self.costs(), self.output_tokens(), self.random.randint(8, 24)
        share = self.random.uniform(0.38, 0.55)
        rate = rate_of(users, costs, output) * (1 - share)
        load = f"--rate {rate:.2f}" if number % 3 == 2 else f"--concurrency {users}"
        flags = f"{load} {self.lengths(prompt_for(share, costs, users, output), output)}"
        return Scenario("prefill-interference", flags, [costs])

    def pauses(self, number: int) -> Scenario:
        every_s = round(self.random.uniform(1.2, 3), 2)
        pause_ms = round(every_s * 1000 * self.random.uniform(0.07, 0.16))
        costs = self.costs() | {"pause_every_s": every_s, "pause_ms": pause_ms}
        flags = self.light_load(costs, self.random.randint(4, 16), is_open=number % 3 == 2)
        return Scenario("pauses", flags, [costs])

    def uneven_replicas(self, _: int) -> Scenario:
        fast = self.costs()
        slow = fast | {"weights_ms": round(fast["weights_ms"] * self.random.uniform(1.6, 2.6), 3)}
        flags = self.light_load(fast, self.random.randint(8, 16), is_open=False)
        return Scenario("uneven-replicas", flags, [fast, slow], ["plain", "small-cache"])

    def scenarios(self) -> dict[str, Scenario]:
        counts = [
            (self.healthy, 14),
            (self.slots, 6),
            (self.kv_cache, 6),
            (self.prefill_overload, 6),
            (self.prefill_interference, 6),
            (self.pauses, 6),
            (self.uneven_replicas, 4),
        ]
        drawn = [(number, draw(number)) for draw, count in counts for number in range(count)]
        return {f"{scenario.planted}-{number:02}": scenario for number, scenario in drawn}


def decode_ms(costs: Json, users: int, output: int) -> float:
    """Roughly how long a request takes without any prefill."""
    return float(output * (costs["weights_ms"] + costs["sequence_ms"] * users))


def rate_of(users: int, costs: Json, output: int) -> float:
    """The rate that keeps about `users` requests in flight, by Little's law."""
    return users * 1000 / decode_ms(costs, users, output)


def load_flag(users: int, costs: Json, output: int, is_open: bool) -> str:
    return f"--rate {rate_of(users, costs, output):.2f}" if is_open else f"--concurrency {users}"


def prompt_for(share: float, costs: Json, users: int, output: int) -> float:
    """The prompt length at which prefill takes at most about `share` of the engine's time."""
    prefill_ms = decode_ms(costs, users, output) * share / (1 - share)
    return float(prefill_ms / users / costs["token_ms"])
