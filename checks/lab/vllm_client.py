"""Runs command lines with `vllm bench serve` and with `tokentime bench serve`, and compares both.

It needs VLLM_PYTHON, with pandas and datasets. VLLM_CLIENT may name the folder of another
version's `vllm` package, to take the client from.
"""

import argparse
import json
import os
import random
import re
import shlex
import subprocess
import urllib.request
from collections import Counter
from pathlib import Path
from statistics import mean

from lab_runs import DIRECT, Json, Server
from predicted_servers import USUAL, Lab
from proxy import recording

THEIR_MAIN = """
from vllm.benchmarks.serve import add_cli_args, main
from vllm.utils.argparse_utils import FlexibleArgumentParser
parser = FlexibleArgumentParser()
add_cli_args(parser)
main(parser.parse_args())
"""
CHAT = "--backend openai-chat --endpoint /v1/chat/completions"
# The two clients draw different numbers from a seed. So each line fixes what a mean depends on,
# or has so many requests that it evens out.
EVEN = "--burstiness inf --request-rate"
FILE = "--ignore-eos --disable-shuffle --dataset-path"
LINES = {
    "random": "--random-input 1500 --random-output 40 --num-prompt 12 --max-concurrency 1",
    "at once": "--input-len 1024 --output-len 64 --num-prompts 48 --num-warmups 2 --temperature 0",
    "chat": f"{CHAT} --input-len 1000 --output-len 60 --num-prompts 40 {EVEN} 3 --top-p 0.9",
    "responses": "--backend openai-responses --endpoint /v1/responses --input-len 1500"
    " --output-len 40 --num-prompts 12 --max-concurrency 1",
    "ramp": "--input-len 1200 --output-len 50 --num-prompts 40 --burstiness inf"
    " --ramp-up-strategy linear --ramp-up-start-rps 2 --ramp-up-end-rps 5",
    "prefixes": "--dataset-name prefix_repetition --prefix-repetition-prefix-len 1024"
    " --prefix-repetition-suffix-len 1024 --prefix-repetition-num-prefixes 3 --num-prompts 15"
    " --prefix-repetition-output-len 30 --max-concurrency 1 --ignore-eos",
    "custom": f"--dataset-name custom {FILE} custom.jsonl --custom-output-len -1 --num-prompts -1"
    f" {EVEN} 3 --request-id-prefix job-",
    "sharegpt": f"--dataset-name sharegpt {FILE} sharegpt.json --num-prompts 30 {EVEN} 3",
    "spec_bench": f"--dataset-name spec_bench {FILE} spec.jsonl --spec-bench-category math"
    f" --spec-bench-output-len 60 --num-prompts 100 --no-oversample {EVEN} 2 --top-k 20",
    "hf": f"{CHAT} --dataset-name hf {FILE} gsm --hf-name openai/gsm8k --hf-subset default"
    f" --hf-output-len 60 --num-prompts 30 {EVEN} 3",
}
FIGURES = ["total_input_tokens", "total_output_tokens", "mean_ttft_ms", "mean_tpot_ms"]
FIGURES += ["mean_e2el_ms", "output_throughput", "server_ttft_ms"]
PROMPT_KEYS = ("prompt", "messages", "input")
WORDS = "river stone light market winter paper engine garden window silver morning".split()


def write_datasets(folder: Path) -> None:
    draw = random.Random(1)

    def text(least: int, most: int) -> str:
        return " ".join(draw.choices(WORDS, k=draw.randint(least, most)))

    def write(name: str, rows: list[Json]) -> None:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("".join(json.dumps(row) + "\n" for row in rows))

    def chat() -> Json:
        turns = [("human", text(600, 1100)), ("gpt", text(2, 80))]
        return {"conversations": [{"from": who, "value": said} for who, said in turns]}

    lengths = [draw.randint(20, 80) for _ in range(30)]
    write("custom.jsonl", [{"prompt": text(700, 1500), "output_tokens": n} for n in lengths])
    kinds = ["math", "writing"] * 20
    write("spec.jsonl", [{"category": own, "turns": [text(700, 1500), "More"]} for own in kinds])
    write("gsm/test.jsonl", [{"question": text(700, 1500), "answer": "4"} for _ in range(40)])
    (folder / "sharegpt.json").write_text(json.dumps([chat() for _ in range(60)]))


def prompt_of(body: Json) -> str:
    """A message with one text part is the same to a server as one with that text."""
    prompt = next(body[key] for key in PROMPT_KEYS if key in body)
    while not isinstance(prompt, str):
        (only,) = prompt
        prompt = only.get("content", only.get("text"))
    return prompt


def fields_of(body: Json) -> str:
    """All but the prompt, what is null, and what only adds counts to a reply."""
    left_out = (*PROMPT_KEYS, "cache_salt")
    fields = {key: value for key, value in body.items() if key not in left_out}
    fields.get("stream_options", {}).pop("continuous_usage_stats", None)
    return json.dumps({key: own for key, own in fields.items() if own is not None}, sort_keys=True)


def server_ttft(server: Server) -> tuple[float, float]:
    """The sum in seconds and the count of the server's own times to the first token."""
    page = DIRECT.open(f"{server.url}/metrics").read().decode()
    total, count = (
        re.findall(rf"time_to_first_token_seconds_{part}\S* (\S+)", page)[0]
        for part in ("sum", "count")
    )
    return float(total), float(count)


def run(command: list[str], line: str, server: Server, folder: Path) -> tuple[Json, list[Json]]:
    """Give the client's result, and the bodies that it sent."""
    DIRECT.open(urllib.request.Request(f"{server.url}/reset_prefix_cache", b"")).read()
    environment = os.environ | {"PYTHONPATH": os.environ.get("VLLM_CLIENT", "")}
    before = server_ttft(server)
    with recording(server.port) as (url, requests):
        flags = f"""{line} --base-url {url} --model server/model --served-model-name lab
            --percentile-metrics ttft,tpot,e2el --save-result --result-filename result.json"""
        ran = subprocess.run(
            command + shlex.split(flags), cwd=folder, env=environment, capture_output=True
        )
    if ran.returncode:
        raise SystemExit(f"{line} failed:\n{ran.stderr.decode()[-2000:]}")
    bodies = [json.loads(body) for path, body in requests if path.startswith("/v1/")]
    total, count = (now - then for now, then in zip(server_ttft(server), before, strict=True))
    result = json.loads((folder / "result.json").read_text())
    return result | {"server_ttft_ms": 1000 * total / count}, bodies


def compare_bodies(theirs: list[Json], ours: list[Json]) -> str:
    their_fields, our_fields = Counter(map(fields_of, theirs)), Counter(map(fields_of, ours))
    if their_fields != our_fields:
        return f"DIFFERENT: {dict(their_fields - our_fields)} / {dict(our_fields - their_fields)}"
    is_same_text = Counter(map(prompt_of, theirs)) == Counter(map(prompt_of, ours))
    return f"{len(ours)} requests with the same fields" + (" and prompts" if is_same_text else "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokentime", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--only", nargs="+", default=LINES)
    parser.add_argument("--rounds", type=int, default=1)
    args = parser.parse_args()
    out = args.out.resolve()
    write_datasets(out)
    clients = [[os.environ["VLLM_PYTHON"], "-c", THEIR_MAIN]]
    clients.append([str(args.tokentime.resolve()), "bench", "serve"])
    # It gives the server the route that empties its prefix cache.
    os.environ["VLLM_SERVER_DEV_MODE"] = "1"
    with Lab(USUAL, 96, 2048, 262_144).start(out / "server/server.log") as server:
        server.wait_until_ready()
        for name in args.only:
            # The first request to a route is slow, whichever client sends it.
            run(clients[1], f"{LINES[name]} --num-prompts 3", server, out)
            rounds = [
                [run(client, LINES[name], server, out) for client in clients]
                for _ in range(args.rounds)
            ]
            print(f"{name}: {compare_bodies(rounds[0][0][1], rounds[0][1][1])}")
            for figure in FIGURES:
                theirs, ours = (mean(both[own][0][figure] for both in rounds) for own in (0, 1))
                print(f"  {figure:20} {theirs:9.1f} {ours:9.1f} {ours / theirs - 1:+7.1%}")


if __name__ == "__main__":
    main()
