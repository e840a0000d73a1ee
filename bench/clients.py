"""The three clients, each asked for the same load and read into the same form."""

import json
import subprocess
import sys
import tempfile
import zipfile
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

from harness import ROOT, TOKENTIME, Cost, Disturbance, Simulator, json_lines, weigh

VLLM_VERSION = "0.35.0"
VLLM = ROOT / f"target/bench/vllm-rs-{VLLM_VERSION}"
FLOOR = ROOT / "target/release/examples/floor"
TINY_TOKENIZER = {
    "pre_tokenizer": {"type": "Whitespace"},
    "model": {"type": "WordLevel", "vocab": {"?": 0}, "unk_token": "?"},
}


@dataclass
class Load:
    streams: int
    tokens: int = 100
    waves: int = 3
    input_tokens: int = 128

    @property
    def requests(self) -> int:
        return self.streams * self.waves


@dataclass
class Measured:
    cost: Cost
    #: For each prompt's hash, its TTFT and then its gaps, in ms.
    intervals: dict[str, list[float]]
    #: tokentime's own summary.
    summary: dict[str, Any] = field(default_factory=dict)


def between(instants_ns: list[int]) -> list[float]:
    return [(later - earlier) / 1e6 for earlier, later in pairwise(instants_ns)]


def run_tokentime(server: Simulator, flags: str, disturb: Disturbance | None = None) -> Measured:
    trust = "--ca-cert cert.pem" if server.url.startswith("https") else ""
    line = f"run {server.url} --warmup 0 --out run --format json {trust} {flags}"
    cost = weigh([TOKENTIME, *line.split()], server.folder, disturb)
    intervals = {
        r["prompt_hash"]: [ns / 1e6 for ns in [r["first_token_ns"] - r["sent_ns"], *r["gaps_ns"]]]
        for r in json_lines(server.folder / "run/requests.jsonl")
        if r["status"] == "ok"
    }
    return Measured(cost, intervals, json.loads(cost.output))


def closed_loop(load: Load) -> str:
    lengths = f"--input-tokens {load.input_tokens} --output-tokens {load.tokens}"
    return f"--concurrency {load.streams} --requests {load.requests} {lengths}"


def tokentime(server: Simulator, load: Load) -> Measured:
    return run_tokentime(server, closed_loop(load))


def floor(server: Simulator, load: Load) -> Measured:
    port = server.url.rsplit(":")[-1]
    numbers = [port, load.streams, load.requests, load.input_tokens, load.tokens]
    cost = weigh([FLOOR, *map(str, numbers)], server.folder)
    lines = map(json.loads, cost.output.splitlines())
    return Measured(cost, {name: between(times) for name, times in lines})


def vllm(server: Simulator, load: Load) -> Measured:
    """It gets ready-made prompts and a tiny tokenizer, so that neither counts against it."""
    (server.folder / "tokenizer.json").write_text(json.dumps(TINY_TOKENIZER))
    words = " word" * (load.input_tokens - 1)
    prompts = (json.dumps({"prompt": f"{n}{words}"}) for n in range(load.requests))
    (server.folder / "prompts.jsonl").write_text("\n".join(prompts))
    line = (
        f"bench serve --backend openai-chat --base-url {server.url} --model simulated "
        "--tokenizer . --dataset-name custom --dataset-path prompts.jsonl "
        f"--skip-chat-template --custom-output-len {load.tokens} --num-prompts {load.requests} "
        f"--max-concurrency {load.streams} --disable-tqdm "
        "--save-result --save-detailed --result-filename result.json"
    )
    cost = weigh([VLLM, *line.split()], server.folder)
    result = json.loads((server.folder / "result.json").read_text())
    requests = zip(result["generated_texts"], result["ttfts"], result["itls"], strict=True)
    return Measured(cost, {text[:16]: [s * 1e3 for s in [a, *b]] for text, a, b in requests})


def build() -> None:
    """Builds our two programs, and takes vLLM's Rust client out of its wheel."""
    cargo = "cargo build --quiet --locked --release --bin tokentime --example floor"
    subprocess.run(cargo.split(), cwd=ROOT, check=True)
    if VLLM.exists():
        return
    with tempfile.TemporaryDirectory() as folder:
        download = f"-m pip download --quiet --no-deps vllm=={VLLM_VERSION} --dest {folder}"
        subprocess.run([sys.executable, *download.split()], check=True)
        with zipfile.ZipFile(next(Path(folder).glob("*.whl"))) as wheel:
            VLLM.parent.mkdir(parents=True, exist_ok=True)
            VLLM.write_bytes(wheel.read("vllm/vllm-rs"))
    VLLM.chmod(0o755)
