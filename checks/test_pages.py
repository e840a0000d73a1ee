"""Opens each kind of page in headless Chromium."""

import json
import shutil

import pytest
from playwright.sync_api import sync_playwright
from servers import simulated

from tokentime import run

MARKUP = "</script><img/src=x/onerror=alert(1)>"
IDS = "all => all.map(figure => figure.id)"
# How many pixels of a chart have a colour, and not a grey of its axes.
COLOURED = """canvas => {
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  let count = 0;
  for (let at = 0; at < data.length; at += 4) count += Math.abs(data[at] - data[at + 2]) > 40;
  return count;
}"""


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        flags = ["--disable-background-networking", "--disable-component-update"]
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)


@pytest.fixture
def show(browser, tokentime, tmp_path):
    """Opens the page that a command writes, and checks what every page must do."""

    def open_page(line, charts, **settings):
        tokentime(f"{line} --format html --output page.html")
        page, trouble = browser.new_page(**settings), []
        page.on("console", lambda message: trouble.append(message.text))
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("dialog", lambda dialog: trouble.append(dialog.message))
        url = (tmp_path / "page.html").as_uri()
        page.on("request", lambda request: request.url == url or trouble.append(request.url))
        page.goto(url)
        assert set(charts.split()) <= set(page.locator("figure").evaluate_all(IDS))
        for figure in page.locator("figure").all():
            exercise(page, figure)
        for link in page.locator(".finding a").all():
            assert page.locator(link.get_attribute("href")).count() == 1
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert trouble == []
        return page

    return open_page


def exercise(page, figure):
    name = figure.get_attribute("id")
    figure.scroll_into_view_if_needed()
    assert figure.locator("canvas").evaluate(COLOURED) > 20, name
    area = figure.locator(".u-over").bounding_box()

    def move(across, down):
        page.mouse.move(area["x"] + area["width"] * across, area["y"] + area["height"] * down)

    places = ((across / 20, down) for down in (0.1, 0.5, 0.9) for across in range(19, 0, -1))
    assert any(move(*place) or figure.locator(".tip").is_visible() for place in places), name
    whole = figure.get_attribute("data-range")
    move(0.4, 0.5)
    page.mouse.down()
    move(0.7, 0.5)
    page.mouse.up()
    low, high = map(float, figure.get_attribute("data-range").split())
    assert float(whole.split()[0]) < low < high < float(whole.split()[1]), name
    figure.locator(".reset").click()
    assert figure.get_attribute("data-range") == whole


def test_sessions_are_rows(show, tokentime):
    with simulated("--prefix-cache --replicas 2") as url:
        shape = "--turns 5 --input-tokens 400-800 --output-tokens 10 --think-time 50ms"
        tokentime(f"run {url} --preset agent {shape} --concurrency 3 --requests 6 --out r")
    page = show("report r", "sessions ttft-by-new-tokens")
    assert "Prefill after a cache miss" in page.locator("#sessions .legend").inner_text()
    assert page.locator('.finding a[href="#sessions"]').count() == 1


def test_a_queue_shows_in_the_timeline(show, tokentime):
    with simulated("--ttft 100ms --itl 10ms --max-num-seqs 1") as url:
        tokentime(f"run {url} --batch 5 --requests 5 --output-tokens 11 --model {MARKUP} --out r")
    page = show("report r --slo ttft=200ms", "timeline ttft tpot itl e2e throughput requests")
    queueing = page.locator(".finding.warning", has_text="server-queueing")
    assert queueing.locator("a").get_attribute("href") == "#timeline"
    assert MARKUP in page.locator(".finding.warning", has_text="other-model").inner_text()
    assert "Queue" in page.locator("#timeline .legend").inner_text()
    assert MARKUP in page.locator("h1").inner_text() and page.locator("img").count() == 0
    assert page.locator("#ttft-by-length, #acceptance, #gpu-power").count() == 0


def test_speculation_errors_and_a_comparison_on_a_dark_narrow_screen(show, tokentime):
    load = "--rate 60 --duration 2s --input-tokens 10-200 --output-tokens 30 --seed 1"
    drafts = "--draft-tokens 3 --kv-tokens 9000 --stream-error --every 9"
    for name, flags in [("base", ""), ("new", drafts)]:
        with simulated(f"--prefill-per-token 10us {flags}") as url:
            tokentime(f"run {url} {load} --out {name}")
    phone = {"viewport": {"width": 380, "height": 800}, "color_scheme": "dark"}
    page = show("report new", "ttft-by-length tokens-per-step step-time kv-cache", **phone)
    assert "failed on purpose" in page.locator("body").inner_text()
    show("compare base new", "ratios speculation ttft tpot e2e", **phone)


def test_a_notebooks_frame_draws_and_follows_links(browser, simulator, tmp_path):
    result = run(simulator, requests=3, output_tokens=3, out=tmp_path / "r")
    page = browser.new_page()
    page.set_content(result._repr_html_())
    frame = page.frames[1]
    frame.locator(".finding a").last.click()
    assert frame.locator("#ttft canvas").evaluate(COLOURED) > 20 and frame.evaluate("scrollY") > 0


def test_sweeps_share_their_charts(show, tokentime):
    for name, slots in [("a", 2), ("b", 4)]:
        with simulated(f"--ttft 20ms --itl 2ms --max-num-seqs {slots}") as url:
            load = "--concurrency 1,2,4,8 --duration 300ms --output-tokens 9 --slo ttft=50ms"
            tokentime(f"sweep {url} {load} --out {name}")
    page = show("report a b", "ttft e2e speeds")
    assert page.locator("#speeds .legend span").all_inner_texts() == ["a", "b"]


def test_other_tools_files(show, tmp_path):
    result = {"completed": 3, "duration": 1, "request_rate": "inf", "p99_ttft_ms": 9}
    result |= {"output_lens": [2, 2, 0], "errors": ["", "", MARKUP], "output_throughput": 4}
    detailed = {**result, "ttfts": [0.1, 0.3, 0], "itls": [[0.1], [0.1], []]}
    detailed |= {"total_output_tokens": 4, "spec_decode_num_drafts": 1}
    detailed |= {
        "spec_decode_accepted_tokens": 0,
        "spec_decode_per_position_acceptance_rates": [0.7, 0.2],
    }
    (tmp_path / "one.json").write_text(json.dumps(detailed))
    (tmp_path / "two.json").write_text(json.dumps([result, result]))
    assert (
        MARKUP in show("report one.json", "timeline ttft acceptance").locator("body").inner_text()
    )
    show("report two.json", "ttft")


def test_a_folder_and_several_runs_and_a_saved_chart(show, tokentime):
    for name, gap in [("a", 2), ("b", 2), ("c", 8)]:
        with simulated(f"--ttft 10ms --itl {gap}ms") as url:
            tokentime(
                f"run {url} --requests 12 --output-tokens 5 --label n={name} --out all/{name}"
            )
    show("compare all/a all/b all/c --slo ttft=1s", "ratios ttft")
    page = show("report all", "tpot-1")
    with page.expect_download() as download:
        page.locator("#tpot-1 .save").click()
    assert download.value.path().read_bytes().startswith(b"\x89PNG")
