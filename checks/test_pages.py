"""Opens each kind of page in headless Chromium. With SCREENSHOTS, it saves them in that folder."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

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
# The plain words of headings that lie on two lines.
BROKEN_WORDS = """() => [...document.querySelectorAll("h1, h2, h3, th, dt")].flatMap((heading) =>
  [...heading.childNodes].filter((node) => node.data).flatMap((node) =>
    [...node.data.matchAll(/(?<!\\S)[A-Za-z]{2,16}(?!\\S)/g)].filter((word) => {
      const range = new Range();
      range.setStart(node, word.index);
      range.setEnd(node, word.index + word[0].length);
      return new Set([...range.getClientRects()].map((box) => box.top)).size > 1;
    }).map((word) => word[0])))"""


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        flags = ["--disable-background-networking", "--disable-component-update"]
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)


@pytest.fixture
def show(browser, tokentime, tmp_path, request):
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
        assert not any("--format" in line for line in page.locator("code").all_inner_texts())
        fits_every_screen(
            page, "-".join([request.node.name[5:20], *line.replace("/", "").split()[:2]])
        )
        assert trouble == []
        return page

    return open_page


def fits_every_screen(page, name):
    own = page.viewport_size
    for width, scheme in [(1280, "light"), (360, "dark")]:
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(color_scheme=scheme)
        page.wait_for_function("document.documentElement.scrollWidth <= innerWidth", timeout=3000)
        assert page.evaluate(BROKEN_WORDS) == []
        if folder := os.environ.get("SCREENSHOTS"):
            page.mouse.move(0, 0)
            page.screenshot(path=f"{folder}/{name}-{width}.png", full_page=True)
    page.set_viewport_size(own)


def ranges(page, *names):
    return {page.locator(f"#{name}").get_attribute("data-range") for name in names}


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
    page = show("compare all/a all/b all/c --slo ttft=1s", "ratios ttft")
    assert len(set(ids := page.locator("[id]").evaluate_all(IDS))) == len(ids)
    page = show("report all", "tpot-1")
    with page.expect_download() as download:
        page.locator("#tpot-1 .save").click()
    assert download.value.path().read_bytes().startswith(b"\x89PNG")


def test_charts_of_time_zoom_together_by_mouse_and_by_touch(show, tokentime):
    with simulated("--max-num-seqs 2 --replicas 2 --step 8ms") as url:
        tokentime(f"run {url} --concurrency 12 --duration 3s --output-tokens 10-30 --out r")
    page = show("report r", "timeline throughput requests", has_touch=True)
    charts, others = ("timeline", "throughput", "requests"), ranges(page, "ttft")
    (whole,) = ranges(page, *charts)
    page.locator("#requests").scroll_into_view_if_needed()
    area, touch = (
        page.locator("#requests .u-over").bounding_box(),
        page.context.new_cdp_session(page),
    )
    for kind, across in [("Start", 0.25), ("Move", 0.4), ("Move", 0.5), ("End", None)]:
        at = [{"x": area["x"] + area["width"] * across, "y": area["y"] + 40}] if across else []
        touch.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": at})
    page.locator("#timeline .reset").wait_for(timeout=3000)
    (zoomed,) = ranges(page, *charts)
    end = float(whole.split()[1])
    assert [float(x) / end for x in zoomed.split()] == pytest.approx([0.25, 0.5], abs=0.01)
    assert ranges(page, "ttft") == others
    page.locator("#throughput .reset").click()
    assert ranges(page, *charts) == {whole}

    plot = page.locator("#timeline .u-over")
    start, stop = ({"x": plot.bounding_box()["width"] * share, "y": 40} for share in (0.5, 0.75))
    plot.drag_to(plot, source_position=start, target_position=stop)
    (zoomed,) = ranges(page, *charts)
    assert [float(x) / end for x in zoomed.split()] == pytest.approx([0.5, 0.75], abs=0.01)

    rows = map(json.loads, tokentime("report r --format jsonl").splitlines())
    slowest = max(rows, key=lambda row: row["e2e_from_due_ms"] or 0)
    assert f"number {slowest['index']}," in page.locator("#slowest").inner_text()
    assert page.locator(".deployment .pool.limit .engines span").count() == 2


def test_a_profile_and_its_predictions_say_what_they_are(show, tokentime):
    with simulated("--max-num-seqs 8 --step 6ms") as url:
        tokentime(f"profile {url} --duration 25s --max-concurrency 24 --out p")
    assert "8 requests at once" in show("report p", "step-time").locator("body").inner_text()
    load = "--output-tokens 30 --slo ttft=300ms"
    for out, question in [
        ("one", "--rate 20 --duration 10s"),
        ("grid", "--rate 10,30,50 --set max_num_seqs=8,16"),
    ]:
        tokentime(f"predict p {question} {load} --out {out}")
        page = show(f"report {out}", "ttft")
        titles = page.locator("figure h3").all_inner_texts()
        assert all(title.startswith("PREDICTED") for title in titles)


def test_classes_and_a_watched_server(show, tokentime):
    with simulated("--max-num-seqs 4 --step 8ms") as url:
        classes = "--class chat.rate=2 --class chat.arrival=constant --class batch.concurrency=12"
        line = f"run {url} {classes} --duration 6s --output-tokens 10-90 --slo ttft=50ms --out r"
        with ThreadPoolExecutor() as pool:
            load = pool.submit(tokentime, line)
            tokentime(f"watch {url} --duration 6s --out w")
        load.result()
    assert "batch delays class chat" in show("report r", "timeline").inner_text("body")
    assert show("report w", "requests").locator(".deployment .limit").count() == 1
