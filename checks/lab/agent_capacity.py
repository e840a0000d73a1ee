"""Asks how many agents a server can take: first of `predict`, and then of a real search."""

import argparse
from pathlib import Path

from lab_runs import Json
from predicted_servers import USUAL, Lab
from predictions import ask

# Short replies keep the search brief. The cache holds about twenty of these sessions.
WORKLOAD = "--preset agent --output-tokens 20-60 --think-time 1s"
SEARCH = "--search concurrency --slo ttft:p90=1s"
LAB = Lab(USUAL, 96, 2048, 81_920)


def figures(summary: Json) -> str:
    latency, rate = summary["latency_ms"], summary["sessions"]["cache_hit_rate"]
    return (
        f"hits {rate:.0%}, TTFT {latency['ttft']['mean']:.0f} ms,"
        f" TPOT {latency['tpot']['mean']:.1f} ms"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokentime", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    out = args.out.resolve()
    question = f"{WORKLOAD} {SEARCH}".split()
    with LAB.start(out / "server/server.log") as server:
        server.wait_until_ready()
        ask(args.tokentime, "profile", server.url, "--out", out / "profile")
        predicted = ask(args.tokentime, "predict", out / "profile", *question)
        measured = ask(args.tokentime, "sweep", server.url, *question, "--out", out / "sweep")
    print(f"Agents: predicted {predicted['best_range']}, measured {measured['best_range']}")
    for point in measured["points"]:
        agents = point["run"]["workload"]["load"]["concurrency"]
        load = f"{WORKLOAD} --concurrency {agents}".split()
        model = ask(args.tokentime, "predict", out / "profile", *load)
        print(f"{agents:3} predicted {figures(model)}; measured {figures(point)}")


if __name__ == "__main__":
    main()
