"""Profile real engines, measure loads that the profile never saw, and score the predictions.

The lab's servers need VLLM_PYTHON. The others need what other_engines.py needs.
"""

import argparse
import json
import random
import subprocess
from pathlib import Path
from statistics import median

import other_engines
from lab_runs import Json, measure
from predicted_servers import SINGLE, labs

FIGURES = {
    "tpot": ("latency_ms", "tpot", "mean"),
    "output_tokens_per_s": ("throughput", "output_tokens_per_s"),
    "ttft": ("latency_ms", "ttft", "mean"),
}


def ask(tokentime: Path, *words: str | Path) -> Json:
    command = [str(tokentime), *map(str, words), "--format", "json"]
    ran = subprocess.run(command, capture_output=True, text=True)
    if not ran.stdout:
        raise SystemExit(f"{' '.join(command)} gave nothing:\n{ran.stderr}")
    answer: Json = json.loads(ran.stdout)
    return answer


def draw_load(rng: random.Random, number: int, is_lab: bool, predict: list[str | Path]) -> str:
    """Users, or a rate at 30% to 85% of what the server can finish."""
    prompt = rng.choice([200, 500, 900, 1500, 2600] if is_lab else [20, 40, 80, 150])
    reply = rng.choice([50, 90, 150, 240] if is_lab else [20, 40])
    lengths = f"--input-tokens {prompt // 2}-{prompt * 3 // 2}"
    lengths += f" --output-tokens {reply // 2}-{reply * 3 // 2}"
    if number % 2 == 0:
        load = f"--concurrency {rng.choice([5, 10, 18, 28, 44] if is_lab else [2, 3, 6])}"
    else:
        full = ask(Path(predict[0]), *predict[1:], "--concurrency", "48", *lengths.split())
        rate = full["throughput"]["requests_per_s"] * rng.uniform(0.3, 0.85)
        load = f"--rate {rate:.3g} --exact-rate"
    return f"{load} {lengths} --duration 18s --grace 20s --seed {rng.randrange(1 << 31)}"


def predict_words(name: str, args: argparse.Namespace) -> list[str | Path]:
    lab, out = labs(args.seed).get(name), args.out
    if lab is None or lab.like is None:
        return ["predict", out / name / "profile"]
    before = labs(args.seed)[lab.like].settings()
    changes = [
        f"--set={key}={value}" for key, value in lab.settings().items() if before[key] != value
    ]
    return ["predict", out / lab.like / "profile", *changes]


def record(name: str, args: argparse.Namespace) -> None:
    lab, folder = labs(args.seed).get(name), args.out / name
    start = lab.start if lab else other_engines.ENGINES[name].start
    rng = random.Random(f"{args.seed} {name}")
    with start(folder / "server" / "server.log") as server:
        server.wait_until_ready()
        if lab is None or lab.like is None:
            ask(
                args.tokentime,
                "profile",
                server.url,
                *server.flags.split(),
                "--out",
                folder / "profile",
            )
        predict = [args.tokentime, *predict_words(name, args)]
        for number in range(args.loads):
            flags = draw_load(rng, number, lab is not None, predict)
            measure(
                args.tokentime, server.url, f"{flags} {server.flags}", folder / f"load-{number}"
            )
            (folder / f"load-{number}.txt").write_text(flags)
            # This waits behind any requests that were dropped.
            server.generate()


def figure(summary: Json, path: tuple[str, ...]) -> float:
    return float(summary[path[0]]) if len(path) == 1 else figure(summary[path[0]], path[1:])


def score(name: str, args: argparse.Namespace) -> None:
    folder, lab = args.out / name, labs(args.seed).get(name)
    if (folder / "profile").exists():
        found = ask(args.tokentime, "report", folder / "profile")["scheduler"]
        for key, value in (lab.limits() if lab else {}).items():
            print(f"{name}: {key} is {value}, and the profile has", *found[key].values())
    errors: dict[str, list[float]] = {key: [] for key in FIGURES}
    held = 0
    for file in sorted(folder.glob("load-*.txt")):
        flags = file.read_text().split()
        measured = ask(args.tokentime, "report", file.with_suffix(""))
        predicted = ask(args.tokentime, *predict_words(name, args), *flags)
        cells = []
        for key, path in FIGURES.items():
            truth, (low, high) = figure(measured, path), predicted["prediction"]["ranges"][key]
            errors[key].append(figure(predicted, path) / truth - 1)
            held += low <= truth <= high
            cells.append(
                f"{truth:8.1f} {errors[key][-1]:+6.1%}{' ' if low <= truth <= high else '!'}"
            )
        print(f"  {' '.join(flags[: flags.index('--duration')]):84}", *cells)
    if errors["tpot"]:
        medians = [f"{key} {median(map(abs, own)):.1%}" for key, own in errors.items()]
        print(f"{name}:", *medians, f"ranges held {held} of {3 * len(errors['tpot'])}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--out", type=Path, required=True, help="servers that it has are kept")
    parser.add_argument("--tokentime", type=Path, required=True)
    parser.add_argument(
        "--servers", nargs="+", choices=[*labs(0), *other_engines.ENGINES], default=list(SINGLE)
    )
    parser.add_argument("--loads", type=int, default=10)
    args = parser.parse_args()
    for name in args.servers:
        if not (args.out / name).exists():
            record(name, args)
        score(name, args)


if __name__ == "__main__":
    main()
