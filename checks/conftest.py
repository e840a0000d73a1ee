"""Starts llama.cpp on loopback and runs the built command against it. `.ci/run` sets the paths."""

import json
import os
import shlex
import socket
import subprocess
import time
import urllib.request
from dataclasses import dataclass
from pathlib import Path

import pytest
from servers import simulated

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass
class Llama:
    url: str

    def get(self, path, body=None):
        data = body and json.dumps(body).encode()
        return DIRECT.open(self.url + path, data, timeout=60).read().decode()

    def counter(self, name):
        lines = self.get("/metrics").splitlines()
        return next(float(x.split()[1]) for x in lines if x.startswith(f"llamacpp:{name} "))


@pytest.fixture(scope="session")
def llama():
    yield from serve_llama()


@pytest.fixture(scope="module")
def llama_with_tools():
    yield from serve_llama("--chat-template-file", Path(__file__).with_name("tool_template.jinja"))


def serve_llama(*more):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    flags = f"--host 127.0.0.1 --port {port} --alias smollm2 --metrics -np 1 -c 4096 -t 1"
    command = [os.environ["LLAMA_SERVER"], "-m", os.environ["LLAMA_MODEL"], *flags.split()]
    process = subprocess.Popen(
        [*command, *more], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    server = Llama(f"http://127.0.0.1:{port}")
    try:
        for _ in range(300):
            try:
                server.get("/health")
                break
            except OSError:
                time.sleep(0.2)
        yield server
    finally:
        process.kill()
        process.wait()


@pytest.fixture
def simulator():
    with simulated("--ttft 1ms --itl 1ms") as url:
        yield url


@dataclass
class Measured:
    summary: dict
    folder: Path

    @property
    def requests(self):
        lines = map(json.loads, (self.folder / "requests.jsonl").read_text().splitlines())
        return sorted((x for x in lines if not x["warmup"]), key=lambda x: x["index"])


@pytest.fixture
def tokentime(tmp_path):
    def call(line):
        command = [os.environ["TOKENTIME"], *line.split()]
        env = {**os.environ, "no_proxy": "127.0.0.1"}
        return subprocess.check_output(command, cwd=tmp_path, env=env, text=True, timeout=400)

    return call


@pytest.fixture
def measure(tmp_path):
    def run(flags):
        folder = tmp_path / "run"
        command = [os.environ["TOKENTIME"], "run", *shlex.split(flags), "--out", folder]
        done = subprocess.run(
            [*command, "--format", "json"],
            stdout=subprocess.PIPE,
            check=True,
            timeout=400,
            env={**os.environ, "no_proxy": "127.0.0.1"},
        )
        return Measured(json.loads(done.stdout), folder)

    return run
