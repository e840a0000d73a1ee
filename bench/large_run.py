"""The speed and memory of reporting on a million requests."""

import json
import random
import shutil
import tempfile
from pathlib import Path

from harness import ROOT, TOKENTIME, json_lines, simulator, weigh
from targets import HEADER, Rows

# The one request of the large run that waits nine seconds.
OUTLIER = 654_321


def write_large_run(folder: Path, requests: int, tokens: int) -> None:
    """A request each millisecond, shaped like the stored run that the tests keep."""
    shutil.copytree(ROOT / "crates/cli/tests/runs/format-1", folder)
    request = next(json_lines(folder / "requests.jsonl"))
    del request["gaps_ns"]
    rng = random.Random(1)
    pool = [[int(rng.gauss(20e6, 2e6)) for _ in range(tokens - 1)] for _ in range(997)]
    gaps = [(json.dumps(one, separators=(",", ":")), sum(one)) for one in pool]
    with (folder / "requests.jsonl").open("w") as file:
        for index in range(requests):
            text, total = gaps[index % len(gaps)]
            sent = index * 1_000_000
            first = sent + rng.randrange(40_000_000, 60_000_000) + (index == OUTLIER) * 9 * 10**9
            request |= {"index": index, "warmup": False, "output_tokens": tokens}
            request |= {"asked_output_tokens": tokens, "due_ns": sent, "sent_ns": sent}
            request |= {"first_token_ns": first, "first_answer_ns": first, "end_ns": first + total}
            file.write(f'{json.dumps(request, separators=(",", ":"))[:-1]},"gaps_ns":{text}}}\n')


def table() -> Rows:
    yield HEADER
    with tempfile.TemporaryDirectory() as name:
        write_large_run(Path(name) / "run", 1_000_000, 200)
        for cores, both in [("two cores", True), ("one core", False)]:
            cost = weigh([TOKENTIME, *"report run --format json".split()], Path(name), None, both)
            rate = json.loads(cost.output)["tokens"]["output"] / cost.wall_s / 1e6
            what = f"`report` on a million requests of 200 tokens, {cores}"
            found = f"{rate:.0f} million tokens/s, {cost.memory_mb:.0f} MB"
            yield [what, "≥ 20 million/s, < 500 MB", found]
        line = "report run --format vllm --output result.json"
        cost = weigh([TOKENTIME, *line.split()], Path(name), both_cores=True)
        found = f"{cost.wall_s:.0f} s, {cost.memory_mb:.0f} MB"
        yield ["The same with `--format vllm`, two cores", "≤ 500 MB", found]
    yield bench_serve()


def bench_serve() -> list[str]:
    """The replies are short only so that it ends in minutes."""
    with simulator(ttft="5ms", itl="2ms") as server:
        line = (
            f"bench serve --base-url {server.url} --num-prompts 1000000 --max-concurrency 128 "
            "--random-input-len 32 --random-output-len 8 --save-result --save-detailed"
        )
        cost = weigh([TOKENTIME, *line.split()], server.folder)
    what = "`bench serve --save-detailed` with a million requests of 8 tokens"
    return [what, "≤ 500 MB", f"{cost.memory_mb:.0f} MB"]
