"""Starts the built command's simulator on loopback."""

import json
import os
import signal
import socket
import subprocess
from contextlib import contextmanager


@contextmanager
def simulated(flags):
    command = [os.environ["TOKENTIME"], "sim", "--port", "0", *flags.split()]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.terminate()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def proxied(url, folder, flags=""):
    """Gives the proxy's URL, and a dict that gets its report once it has ended."""
    port, summary = free_port(), {}
    line = f"proxy {url} --port {port} --out {folder} --format json --no-progress {flags}"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([os.environ["TOKENTIME"], *line.split()], **pipes) as process:
        try:
            assert "Listening" in process.stderr.readline()
            yield f"http://127.0.0.1:{port}", summary
        finally:
            process.send_signal(signal.SIGINT)
            summary.update(json.loads(process.communicate(timeout=60)[0]))
