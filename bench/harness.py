"""Runs the simulator on one core and a client on another, and weighs the client."""

import json
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
TOKENTIME = ROOT / "target/release/tokentime"
SERVER_CORE, CLIENT_CORE = sorted(os.sched_getaffinity(0))[:2]
LIMIT_S = 300

Command = list[str | Path]


def on_core(core: int | str, command: Command) -> Command:
    return ["taskset", "--cpu-list", str(core), *command]


def json_lines(path: Path) -> Iterator[Any]:
    with path.open() as file:
        yield from map(json.loads, file)


@dataclass
class Simulator:
    url: str
    folder: Path
    process: subprocess.Popen[str]

    def stop(self) -> None:
        self.process.terminate()
        self.process.wait()

    def served(self) -> list[Any]:
        """Stops the simulator and gives its log, in the order that requests arrived."""
        self.stop()
        lines = json_lines(self.folder / "served.jsonl")
        return sorted(lines, key=lambda line: line["arrived_ns"])


@contextmanager
def simulator(ttft: str = "50ms", itl: str = "20ms", tls: bool = False) -> Iterator[Simulator]:
    with tempfile.TemporaryDirectory() as name:
        flags = f"sim --port 0 --ttft {ttft} --itl {itl} --log served.jsonl"
        if tls:
            make = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem"
            names = "-subj /CN=sim -addext subjectAltName=IP:127.0.0.1"
            subprocess.run(f"{make} {names}".split(), cwd=name, check=True, capture_output=True)
            flags += " --tls-cert cert.pem --tls-key key.pem"
        command = on_core(SERVER_CORE, [TOKENTIME, *flags.split()])
        process = subprocess.Popen(
            command, cwd=name, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
        )
        assert process.stdout
        server = Simulator(process.stdout.readline().strip(), Path(name), process)
        try:
            yield server
        finally:
            server.stop()


@dataclass
class Cost:
    """Of a whole process, from its start to its exit."""

    cpu_s: float
    memory_mb: float
    wall_s: float
    #: Of the wall time, what a virtual machine's host withheld from the client's core.
    stolen_s: float
    output: str


Disturbance = Callable[[int], None]


def stolen_s() -> float:
    lines = map(str.split, Path("/proc/stat").read_text().splitlines())
    ticks = next(line[8] for line in lines if line[0] == f"cpu{CLIENT_CORE}")
    return int(ticks) / os.sysconf("SC_CLK_TCK")


def weigh(
    command: Command, folder: Path, disturb: Disturbance | None = None, both_cores: bool = False
) -> Cost:
    """GNU time does the weighing, since a child of Python would inherit Python's peak memory."""
    timed: Command = ["/usr/bin/time", "-f", "%U %S %M %e", "-o", "cost.txt", *command]
    environment = {**os.environ, "no_proxy": "*", "HF_HUB_OFFLINE": "1"}
    stolen_before = stolen_s()
    with (folder / "out.txt").open("w") as out, (folder / "err.txt").open("w") as err:
        process = subprocess.Popen(
            on_core(f"{SERVER_CORE},{CLIENT_CORE}" if both_cores else CLIENT_CORE, timed),
            cwd=folder,
            env=environment,
            stdout=out,
            stderr=err,
            process_group=0,
        )
        try:
            if disturb:
                disturb(process.pid)
            process.wait(LIMIT_S)
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
    # tokentime exits with 1 if it could not keep up, which a benchmark wants to see.
    is_spoiled = process.returncode == 1 and "client-limited" in (folder / "out.txt").read_text()
    if process.returncode and not is_spoiled:
        raise RuntimeError(f"{command[0]} failed: {(folder / 'err.txt').read_text()[-2000:]}")
    user, system, peak_kb, wall = map(float, (folder / "cost.txt").read_text().split()[-4:])
    stolen, output = stolen_s() - stolen_before, (folder / "out.txt").read_text()
    return Cost(user + system, peak_kb * 1024 / 1e6, wall, stolen, output)


def pauses(pause_s: float, every_s: float, count: int) -> Disturbance:
    def disturb(group: int) -> None:
        for _ in range(count):
            time.sleep(every_s)
            os.killpg(group, signal.SIGSTOP)
            time.sleep(pause_s)
            os.killpg(group, signal.SIGCONT)

    return disturb


def rivals(count: int, seconds: float) -> Disturbance:
    """Busy loops that compete for the client's core."""

    def disturb(_group: int) -> None:
        spin: Command = ["timeout", str(seconds), "sh", "-c", "while :; do :; done"]
        for rival in [subprocess.Popen(on_core(CLIENT_CORE, spin)) for _ in range(count)]:
            rival.wait()

    return disturb
