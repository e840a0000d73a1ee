"""Count how often planted faults of llama.cpp are caught. It needs LLAMA_SERVER and LLAMA_MODEL."""

import argparse
import json
import os
import random
import re
import shutil
import subprocess
import tempfile
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from faulty_gateway import Fault, Gateway, served_by, serving, with_body, with_text
from lab_runs import Json, free_port, started

CODES = {"degenerate-output", "wrong-answers", "crossed-answers"}
WORKLOAD = "--no-stream --input-tokens 64 --output-tokens 24 --concurrency 8 --check-answers"
# These bring 80 questions.
REQUESTS = 240
BUSY = 4
BAD_SHARE = 0.1


def start_llama(stack: ExitStack, log: Path, model: str, *flags: str) -> str:
    port = free_port()
    usual = f"--host 127.0.0.1 --port {port} --alias lab --parallel 8 --ctx-size 8192 --threads 1"
    command = [os.environ["LLAMA_SERVER"], "--model", model, *usual.split(), *flags]
    server = stack.enter_context(started(command, port, log))
    server.wait_until_ready()
    return server.url


def damaged_copy(model: str, path: Path) -> str:
    """Zero 32 megabytes in the middle of the file, as a download with a hole in it would."""
    shutil.copy(model, path)
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 3)
        file.write(bytes(32 << 20))
    return str(path)


def cut_context(body: Json) -> Json:
    words = body["messages"][0]["content"].split(" ")
    return {"messages": [{"role": "user", "content": " ".join(words[len(words) * 2 // 3 :])}]}


def garble(gateway: Gateway, text: str) -> str:
    return "".join("\ufffd" if gateway.random.random() < 0.1 else letter for letter in text)


def faults(stack: ExitStack, out: Path, model: str) -> dict[str, Fault]:
    def llama(name: str, model: str, *flags: str) -> Fault:
        return served_by(start_llama(stack, out / f"{name}.log", model, *flags))

    return {
        "damaged weights": llama("weights", damaged_copy(model, out / "damaged.gguf")),
        "wrong RoPE base": llama("rope", model, "--rope-freq-base", "500"),
        "wrong chat template": llama("template", model, "--no-jinja", "--chat-template", "llama3"),
        "context cut to a third": with_body(cut_context),
        "one token, by a logit bias": with_body(lambda _: {"logit_bias": [["!", 100]]}),
        "whitespace, by a logit bias": with_body(lambda _: {"logit_bias": [["\n", 100]]}),
        "swapped replies": with_text(lambda gateway, _: gateway.last_text),
        "garbled replies": with_text(garble),
        "empty replies": with_text(lambda _gateway, _text: ""),
    }


def result(tokentime: Path, line: str, folder: Path) -> Json:
    command = [str(tokentime), *line.split(), "--format", "json"]
    done = subprocess.run(command, cwd=folder, capture_output=True, timeout=1200, check=False)
    if not done.stdout:
        raise SystemExit(done.stderr.decode())
    summary: Json = json.loads(done.stdout)
    return summary


def alarms(summary: Json) -> set[str]:
    return {finding["code"] for finding in summary["findings"]} & CODES


def found(tokentime: Path, line: str, folder: Path) -> set[str]:
    return alarms(result(tokentime, line, folder))


def trial(tokentime: Path, url: str, seed: int, base: Path) -> tuple[Json, set[str]]:
    """One run's summary, and what its comparison with `base` finds."""
    with tempfile.TemporaryDirectory() as folder:
        line = f"run {url} {WORKLOAD} --requests {REQUESTS} --seed {seed} --out run"
        summary = result(tokentime, line, Path(folder))
        return summary, found(tokentime, f"compare {base} run", Path(folder))


def bad_share(answers: Json) -> float:
    """A fault of the model leaves some replies sound and right."""
    return float(
        max(
            answers["degenerate"] / answers["scanned"], (answers["wrong"] or 0) / answers["checked"]
        )
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--tokentime", type=Path, required=True)
    parser.add_argument("--seed", type=int, default=random.randrange(1000))
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--only", default="", help="A pattern for the names of the faults to plant")
    args = parser.parse_args()
    out, tokentime, model = args.out.resolve(), args.tokentime.resolve(), os.environ["LLAMA_MODEL"]
    with ExitStack() as stack:
        gateway = Gateway(start_llama(stack, out / "healthy.log", model))
        url = stack.enter_context(serving(gateway))
        line = f"run {url} {WORKLOAD} --requests {REQUESTS} --seed {args.seed} --out base"
        print("healthy:", found(tokentime, line, out) or "nothing found", flush=True)
        for name, fault in faults(stack, out, model).items():
            if not re.search(args.only, name):
                continue
            gateway.plant(fault, share=1, from_running=0, seed=0)
            summary, beside = trial(tokentime, url, args.seed, out / "base")
            spoilt = bad_share(summary["answers"])
            print(
                f"{name}: spoils {spoilt:.0%}; {alarms(summary)} alone, {beside} beside", flush=True
            )
            caught: Counter[str] = Counter()
            for number in range(args.trials):
                share = BAD_SHARE / max(spoilt, BAD_SHARE)
                gateway.plant(fault, share, from_running=BUSY, seed=hash((args.seed, number)))
                codes = alarms(trial(tokentime, url, args.seed, out / "base")[0])
                caught.update([*codes, *(["caught"] if codes else [])])
            print(f"{name}: with one reply in ten bad, {dict(caught)}", flush=True)


if __name__ == "__main__":
    main()
