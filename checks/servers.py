"""Starts the built command's simulator on loopback."""

import os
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
