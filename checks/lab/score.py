"""Score the command's reports on recorded runs against the truth from the engines' logs."""

import argparse
import json
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

from lab_runs import Json, read_lines, write_lines
from truth import INTERFERENCE_SHARE

STEP_COUNT_TOLERANCE = 0.03
PREFILL_SHARE_TOLERANCE = 0.05

SOURCES = {
    "metrics": "With the server's metrics",
    "replies": "Without them",
    "times": "Without the worker ids and timings in Dynamo's replies either",
}
# The first recordings have their cause only in their name.
CAUSE_BY_NAME = {
    "healthy": "healthy",
    "healthy-busy": "healthy",
    "interval": "healthy",
    "slots": "slots",
    "kv": "kv-cache",
    "overload": "prefill-overload",
    "prefill": "prefill-interference",
    "pauses": "pauses",
    "slow-replica": "uneven-replicas",
}
CAUSE_BY_CODE = {
    "prefill-interference": "prefill-interference",
    "server-pauses": "pauses",
    "uneven-replicas": "uneven-replicas",
    "preemption": "kv-cache",
    "crowded-rank": "crowded-rank",
}
# These take their cause from the report's `limit`.
QUEUE_CODES = {"server-queueing", "overload"}
# These name a cause that no recording has.
NEVER_TRUE = {
    "buffered-stream",
    "cache-misses",
    "cold-start",
    "common-property",
    "other-model",
    "other-traffic",
    "partly-on-cpu",
    "slow-second-token",
    "speculation-loses",
    "stream-cut",
    "warm-cache",
}
# The paced worker's drafts are accepted by chance, whatever the prompts.
IGNORED = {"synthetic-speculation"}
STATED_IN_METRICS = ("kv_cache_tokens", "block_tokens", "max_batch_size", "max_num_tokens")
# The causes that have a setting as their remedy.
SETTINGS = {
    "vLLM": {
        "slots": "--max-num-seqs",
        "kv-cache": "--gpu-memory-utilization",
        "prefill-interference": "--max-num-batched-tokens",
    },
    "Dynamo": {"slots": "--max-num-seqs", "kv-cache": "--gpu-memory-utilization"},
    "SGLang": {
        "slots": "--max-running-requests",
        "kv-cache": "--mem-fraction-static",
        "prefill-interference": "--enable-mixed-chunk",
    },
    "llama.cpp": {
        "slots": "--parallel",
        "kv-cache": "--ctx-size",
        "prefill-interference": "--batch-size",
    },
}


def read_truth(folder: Path) -> Json:
    truth: Json = json.loads((folder / "truth.json").read_text())
    if "cause" not in truth:
        interferes = truth.get("prefill_share", 0) > INTERFERENCE_SHARE
        truth["cause"] = CAUSE_BY_NAME[folder.name]
        truth["also"] = ["prefill-interference"] if interferes else []
    return truth


def true_causes(truth: Json) -> set[str]:
    causes = {truth["cause"], *truth["also"]}
    if causes & {"prefill-overload", "prefill-interference"} or truth.get("limit") == "prefill":
        causes.add("prefill-queue")
    if truth.get("pool") == "prefill":
        causes.add("prefill-side")
    return causes


def copy_without_metrics(folder: Path, copy: Path, keeps_facts: bool = False) -> None:
    """Make the run that the same server would have given with --no-metrics."""
    requests = read_lines(folder / "requests.jsonl")
    for request in [] if keeps_facts else requests:
        request.pop("facts", None)
        request.get("server", {}).pop("prefill_pool_ns", None)
    write_lines(copy / "requests.jsonl", requests)
    manifest = json.loads((folder / "manifest.json").read_text())
    manifest["server"].pop("workers", None)
    if manifest["server"]["software"] in ("vLLM", "Dynamo"):
        for name in STATED_IN_METRICS:
            manifest["server"]["engine"].pop(name, None)
    (copy / "manifest.json").write_text(json.dumps(manifest))
    lines = [line for line in read_lines(folder / "log.jsonl") if line["entry"] != "server"]
    # A gap in the numbers would be reported as damage.
    for number, line in enumerate(lines, start=1):
        if "line" in line:
            line["line"] = number
    write_lines(copy / "log.jsonl", lines)


def report(tokentime: Path, folder: Path, sources: str) -> Json:
    with tempfile.TemporaryDirectory() as scratch:
        if sources != "metrics":
            copy_without_metrics(folder, Path(scratch), keeps_facts=sources == "replies")
        source = str(folder) if sources == "metrics" else scratch
        command = [str(tokentime), "report", source, "--format", "json"]
        ran = subprocess.run(command, capture_output=True, text=True)
    if not ran.stdout:
        raise SystemExit(f"No report on {folder}:\n{ran.stderr}")
    summary: Json = json.loads(ran.stdout)
    return summary


def limit_kind(summary: Json) -> str | None:
    return summary["limit"]["kind"] if summary.get("limit") else None


def limit_pool(summary: Json) -> str | None:
    return summary["limit"]["pool"] if summary.get("limit") else None


def named_cause(finding: Json, summary: Json) -> str | None:
    code, kind = finding["code"], limit_kind(summary)
    if code in NEVER_TRUE:
        return str(code)
    if code not in QUEUE_CODES:
        return CAUSE_BY_CODE.get(code)
    if kind == "prefill" and summary["limit"]["pool"]:
        return "prefill-side" if "prefill side" in finding["message"] else "prefill-pool"
    if kind == "prefill":
        return "prefill-overload" if code == "overload" else "prefill-queue"
    if kind is None:
        # With no limit given, advice to change the slots is the claim.
        settings = SETTINGS[summary["run"]["server"]["software"]]
        return "slots" if settings["slots"] in finding["message"] else None
    return None if kind == "unknown" else kind


def verdict(summary: Json, warnings: list[Json], truth: Json) -> str:
    """One of right, side, no-pool, no-remedy, unknown, missed, wrong, clean and warned.

    `side` is the right pool, with prefill and its transfer both named as possible.
    """
    cause, true = truth["cause"], true_causes(truth)
    settings = SETTINGS[summary["run"]["server"]["software"]]
    named = [(named_cause(finding, summary), finding["message"]) for finding in warnings]
    for claim, message in named:
        advised = {name for name, setting in settings.items() if setting in message}
        has_wrong_remedy = advised == {"slots"} and claim != "slots" and "slots" not in true
        if claim and (claim not in true or has_wrong_remedy):
            return "wrong"
    if cause == "healthy":
        return "warned" if warnings else "clean"
    if any(claim for claim, _ in named) and limit_pool(summary) != truth.get("pool"):
        return "wrong" if limit_pool(summary) else "no-pool"
    if any(claim == "prefill-side" for claim, _ in named):
        return "side"
    messages = [message for claim, message in named if claim == cause]
    if not messages:
        is_queue = cause in ("slots", "kv-cache", "prefill-overload")
        return "unknown" if is_queue and limit_kind(summary) == "unknown" else "missed"
    has_remedy = cause not in settings or any(settings[cause] in text for text in messages)
    return "right" if has_remedy else "no-remedy"


def compare_steps(summary: Json, truth: Json, totals: Counter[str]) -> str:
    # Each rank logs the steps in which it had work.
    if "steps" not in truth or truth.get("topology") == "lockstep":
        return "no log to compare"
    totals["logs"] += 1
    steps = summary.get("steps")
    if not steps:
        return "steps not seen"
    totals["seen"] += 1
    error = steps["count"] / truth["steps"] - 1
    totals["count"] += abs(error) <= STEP_COUNT_TOLERANCE
    if steps["prefill_share"] is None:
        return f"steps {error:+.1%}, no prefill share"
    difference = steps["prefill_share"] - truth["prefill_share"]
    totals["prefill"] += abs(difference) <= PREFILL_SHARE_TOLERANCE
    return f"steps {error:+.1%}, prefill {difference * 100:+.1f} points"


def print_totals(totals: Counter[str]) -> None:
    def show(label: str, count: int, of: int) -> None:
        print(f"  {label:38} {count:3} of {of:3}", f"{count / of:4.0%}" if of else "")

    healthy, with_cause = totals["healthy"], totals["runs"] - totals["healthy"]
    show("right cause and remedy", totals["right"], with_cause)
    show("  the prefill side, not which part", totals["side"], with_cause)
    show("  right cause, but no pool", totals["no-pool"], with_cause)
    show("  right cause, but no remedy", totals["no-remedy"], with_cause)
    show("  unknown", totals["unknown"], with_cause)
    show("  missed", totals["missed"], with_cause)
    show("right, or healthy and clean", totals["right"] + totals["clean"], totals["runs"])
    show("wrong cause or remedy", totals["wrong"], totals["runs"])
    show("a warning on a healthy run", healthy - totals["clean"], healthy)
    show("more warnings than causes", totals["extra"], with_cause)
    show("the kind of deployment", totals["topology"], totals["runs"])
    show("steps seen", totals["seen"], totals["logs"])
    show("count of steps within 3%", totals["count"], totals["logs"])
    show("prefill's share within 5 points", totals["prefill"], totals["logs"])


def score(tokentime: Path, folders: list[Path], sources: str) -> None:
    totals: Counter[str] = Counter()
    for folder in folders:
        truth, summary = read_truth(folder), report(tokentime, folder, sources)
        warnings = [finding for finding in summary["findings"] if finding["severity"] != "info"]
        ignored = {*IGNORED, *truth.get("ignored", [])}
        warnings = [finding for finding in warnings if finding["code"] not in ignored]
        topology = summary["deployment"]["kind"]
        totals["topology"] += topology == truth.get("topology", topology)
        result = verdict(summary, warnings, truth)
        totals.update(["runs", result])
        if truth["cause"] == "healthy":
            totals["healthy"] += 1
        else:
            totals["extra"] += len(warnings) > len({truth["cause"], *truth["also"]})
        print(
            f"{folder.name:28} {truth['cause']:21} {result:10}",
            f"{compare_steps(summary, truth, totals):35} {topology:9}",
            f"limit {limit_kind(summary) or '-':11}",
            *(finding["code"] for finding in warnings),
        )
    print_totals(totals)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a folder of recorded runs")
    parser.add_argument("--tokentime", type=Path, required=True)
    args = parser.parse_args()
    folders = sorted(path.parent for path in args.folder.glob("*/truth.json"))
    if not folders:
        parser.error(f"no run in {args.folder} has a truth.json")
    for sources, heading in SOURCES.items():
        print(f"\n{heading}:")
        score(args.tokentime, folders, sources)


if __name__ == "__main__":
    main()
