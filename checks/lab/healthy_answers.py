"""Count false alarms about answers on healthy engines.

llama.cpp needs LLAMA_SERVER and LLAMA_MODEL, and vLLM, which computes here, needs VLLM_PYTHON.
"""

import argparse
import json
import os
import random
from contextlib import ExitStack
from pathlib import Path

from lab_runs import free_port, started
from planted_faults import found, start_llama

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOPICS = ["a queue", "a stack", "a clock", "a map", "a cache", "a tree", "a list", "a table"]
CHINESE_TOPICS = ["春天", "长城", "大海", "读书", "熊猫", "茶", "火车", "月亮"]
DATASETS = {
    "code": [f"Write {t} in {lang}." for t in TOPICS for lang in ["Python", "C", "SQL"]],
    "chinese": [
        f"{verb}{t}。" for t in CHINESE_TOPICS for verb in ["请介绍", "写一首诗：", "谈谈"]
    ],
    "json": [f"Describe {t} in JSON, with {n} keys." for t in TOPICS for n in [2, 3, 5]],
    "reasoning": [f"What is {a} times {a + 6}? Think step by step." for a in range(11, 35)],
}
JSON = '{"response_format":{"type":"json_object"}}'
# SmolLM2 does not reason by itself, so its template opens the tag, as those of reasoning models do.
THINKING = """{% for m in messages %}<|im_start|>{{ m.role }}
{{ m.content }}<|im_end|>
{% endfor %}<|im_start|>assistant
<think>
"""
LOADS = {
    "made-up": "--input-tokens 48 --output-tokens 48",
    "made-up-greedy": "--input-tokens 32 --output-tokens 96 --temperature 0",
    "plain-text": "--input-tokens 48 --output-tokens 48 --api completions",
    "token-ids": "--input-tokens 32 --output-tokens 48 --token-ids --temperature 0",
    "code": "--dataset code.jsonl --output-tokens 64 --no-ignore-eos",
    "code-greedy": "--dataset code.jsonl --output-tokens 96 --temperature 0",
    "chinese": "--dataset chinese.jsonl --output-tokens 64 --no-ignore-eos",
    "chinese-greedy": "--dataset chinese.jsonl --output-tokens 64 --temperature 0",
    "json": f"--dataset json.jsonl --output-tokens 64 --extra-body {JSON}",
    "reasoning": "--dataset reasoning.jsonl --output-tokens 64 --no-ignore-eos",
}


def start_vllm(stack: ExitStack, log: Path, *flags: str) -> str:
    port = free_port()
    usual = f"""-m vllm.entrypoints.openai.api_server --host 127.0.0.1 --port {port} --model {MODEL}
        --served-model-name lab --dtype float32 --enforce-eager --max-model-len 1024"""
    command = [os.environ["VLLM_PYTHON"], *usual.split(), *flags]
    variables = {"VLLM_NO_USAGE_STATS": "1", "VLLM_CPU_KVCACHE_SPACE": "1"}
    server = stack.enter_context(started(command, port, log, **variables))
    server.wait_until_ready()
    return server.url


def start(stack: ExitStack, engine: str, out: Path) -> tuple[str, str]:
    """The engine's URL, and what makes it reason."""
    if engine == "vllm":
        flags = ["--trust-request-chat-template"]
        body = json.dumps({"chat_template": THINKING})
        (out / "thinking.json").write_text(body)
        url = start_vllm(stack, out / "vllm.log", *flags)
        return url, f"{url} --extra-body @thinking.json"
    model = os.environ["LLAMA_MODEL"]
    flags = ["--chat-template", THINKING, "--reasoning-format", "deepseek"]
    thinking = start_llama(stack, out / "thinking.log", model, *flags)
    return start_llama(stack, out / "llama.log", model), thinking


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--tokentime", type=Path, required=True)
    parser.add_argument("--engine", choices=["llama", "vllm"], required=True)
    parser.add_argument("--rounds", type=int, default=2)
    args = parser.parse_args()
    out, tokentime = args.out.resolve(), args.tokentime.resolve()
    out.mkdir(parents=True, exist_ok=True)
    for name, prompts in DATASETS.items():
        lines = [json.dumps({"prompt": prompt}) for prompt in prompts]
        (out / f"{name}.jsonl").write_text("\n".join(lines))
    with ExitStack() as stack:
        usual, thinking = start(stack, args.engine, out)
        for number in range(args.rounds):
            for name, flags in LOADS.items():
                run = f"{args.engine}-{name}-{number}"
                target = thinking if name == "reasoning" else usual
                load = f"--requests 24 --concurrency {random.choice([6, 8, 12])}"
                line = f"run {target} {flags} {load} --check-answers --save-text --out {run}"
                alone = found(tokentime, line, out)
                earlier = f"{args.engine}-{name}-{max(number - 1, 0)}"
                beside = found(tokentime, f"compare {earlier} {run}", out)
                print(run, (alone | beside) or "no alarm", flush=True)


if __name__ == "__main__":
    main()
