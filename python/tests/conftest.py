"""Tests of the installed package. `scripts/test` builds it first."""

import subprocess
import sys
from pathlib import Path

import pytest

COMMAND = Path(sys.executable).with_name("tokentime")


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)


@pytest.fixture
def command():
    return lambda line: subprocess.check_output([COMMAND, *line.split()], text=True, timeout=120)


@pytest.fixture
def simulator():
    flags = "sim --port 0 --ttft 1ms --itl 1ms".split()
    with subprocess.Popen([COMMAND, *flags], stdout=subprocess.PIPE, text=True) as process:
        yield process.stdout.readline().strip()
        process.terminate()


class Clock:
    """Seconds that pass only when a test says so. Halves and quarters keep sums exact."""

    now = 100.0

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()
