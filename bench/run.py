"""Measures tokentime's error and cost, beside vLLM's Rust client and a bare read loop.

Usage: python3 bench/run.py [clients] [targets] [sessions] [report] [page] [recorder] [bound]
[proxy] [proxy-memory]
With no name it runs them all; the last takes an hour.
Needs Linux, two cores, GNU time and openssl; `clients` and `proxy` need nginx, `page` Chromium and
Playwright, and `recorder` the Python package. It prints Markdown tables; times are in ms.
"""

import sys
from importlib import import_module

import clients

# A part is imported only when it runs, so that what it needs is not needed by the others.
PARTS = {
    "clients": ("comparison", "table"),
    "targets": ("targets", "table"),
    "sessions": ("sessions", "table"),
    "report": ("large_run", "table"),
    "page": ("page", "table"),
    "recorder": ("recorder", "table"),
    "bound": ("bound", "table"),
    "proxy": ("through_proxy", "table"),
    "proxy-memory": ("through_proxy", "memory_table"),
}


def main(names: list[str]) -> None:
    if not set(names) <= PARTS.keys():
        sys.exit(__doc__)
    clients.build()
    for name in names or PARTS:
        print()
        module, function = PARTS[name]
        for position, row in enumerate(getattr(import_module(module), function)()):
            print("| " + " | ".join(row) + " |", flush=True)
            if position == 0:
                print("|---" * len(row) + "|")


if __name__ == "__main__":
    main(sys.argv[1:])
