"""Measures tokentime's error and cost, beside vLLM's Rust client and a bare read loop.

Usage: python3 bench/run.py [clients] [targets] [report] [page] [bound]   (all by default)
Needs Linux, two cores, GNU time, openssl, Chromium and Playwright.
It prints Markdown tables; times are in ms.
"""

import sys

import bound
import clients
import comparison
import page
import targets

PARTS = {
    "clients": comparison.table,
    "targets": targets.table,
    "report": targets.report_table,
    "page": page.table,
    "bound": bound.table,
}


def main(names: list[str]) -> None:
    if not set(names) <= PARTS.keys():
        sys.exit(__doc__)
    clients.build()
    for name in names or PARTS:
        print()
        for position, row in enumerate(PARTS[name]()):
            print("| " + " | ".join(row) + " |", flush=True)
            if position == 0:
                print("|---" * len(row) + "|")


if __name__ == "__main__":
    main(sys.argv[1:])
