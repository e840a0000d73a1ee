"""Starts servers on loopback, runs the command against them, and stores a run with its truth."""

import json
import os
import signal
import socket
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

Json = dict[str, Any]

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
START_LIMIT_S = 300
RUN_LIMIT_S = 120


def free_port() -> int:
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        return int(free.getsockname()[1])


@dataclass
class Server:
    port: int
    process: subprocess.Popen[bytes]
    log: Path
    # What tokentime needs in order to measure it.
    flags: str = ""

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def wait_until_ready(self, settle_s: float = 0) -> None:
        """Wait for a first reply, so that no run meets a cold server, and then `settle_s`."""
        deadline = time.monotonic() + START_LIMIT_S
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(OSError):
                self.generate()
                return time.sleep(settle_s)
            time.sleep(0.5)
        raise SystemExit(f"The server did not start: see {self.log}")

    def generate(self) -> None:
        body = {"model": "lab", "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 2}
        request = urllib.request.Request(
            f"{self.url}/v1/chat/completions",
            json.dumps(body).encode(),
            {"Content-Type": "application/json"},
        )
        DIRECT.open(request, timeout=60).read()


@contextmanager
def started(command: list[str], port: int, log: Path, **variables: str) -> Iterator[Server]:
    """Run a server in a process group of its own, since engines start further processes."""
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("wb") as output:
        process = subprocess.Popen(
            command,
            stdout=output,
            stderr=output,
            env=os.environ | variables,
            start_new_session=True,
        )
    try:
        yield Server(port, process, log)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def measure(
    tokentime: Path, url: str, flags: str, folder: Path, limit_s: int = RUN_LIMIT_S
) -> None:
    command = [str(tokentime), "run", url, *flags.split(), "--no-progress", "--out", str(folder)]
    ran = subprocess.run(command, capture_output=True, text=True, timeout=limit_s)
    if not (folder / "log.jsonl").exists():
        raise SystemExit(f"{' '.join(command)} stored nothing:\n{ran.stderr}")


def read_lines(path: Path) -> list[Json]:
    """Leave out a last line that is still being written."""
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]]


def write_lines(path: Path, lines: list[Json]) -> None:
    path.write_text("".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines))


def measured_span(folder: Path) -> tuple[float, float]:
    """The Unix times at which a run's measured phase began and its last request ended."""
    manifest = json.loads((folder / "manifest.json").read_text())
    zero = datetime.fromisoformat(manifest["started_at"]).timestamp()
    starts = [line for line in read_lines(folder / "log.jsonl") if line["entry"] == "start"]
    if not starts:
        raise SystemExit(f"Nothing was measured: see tokentime report {folder}")
    end_ns = max(request["end_ns"] for request in read_lines(folder / "requests.jsonl"))
    return zero + starts[0]["at_ns"] / 1e9, zero + end_ns / 1e9


def store_truth(folder: Path, steps: list[Json], truth: Json) -> None:
    write_lines(folder / "steps.jsonl", steps)
    (folder / "truth.json").write_text(json.dumps(truth, indent=1) + "\n")
    print(
        f"{folder.name:28} {truth['cause']:21} {truth['steps']:5} steps,",
        f"prefill {truth['prefill_share']:.0%}, paused {truth['paused_share']:.0%}",
        *(f"+{cause}" for cause in truth["also"]),
        flush=True,
    )
