"""The HTML report of a million requests: its size, how soon it is drawn, and its outlier."""

import shutil
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from harness import TOKENTIME, weigh
from large_run import OUTLIER, write_large_run
from targets import HEADER, Rows

DRAWN = "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"
BARS = "JSON.parse(document.querySelector('#timeline script').textContent).bars"


def table() -> Rows:
    yield HEADER
    with tempfile.TemporaryDirectory() as name, sync_playwright() as playwright:
        folder = Path(name)
        write_large_run(folder / "run", 1_000_000, 200)
        weigh([TOKENTIME, *"report run --format html --output p.html".split()], folder, None, True)
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        started = time.perf_counter()
        page.goto((folder / "p.html").as_uri())
        page.evaluate(DRAWN)
        seconds, size = time.perf_counter() - started, (folder / "p.html").stat().st_size
        shown = page.evaluate(f"{BARS}.some(bar => bar.index === {OUTLIER})")
        found = f"{size / 1e6:.1f} MB, {seconds:.1f} s, outlier {'shown' if shown else 'missing'}"
        yield ["The page of a million requests", "< 5 MB, drawn in 2 s", found]
