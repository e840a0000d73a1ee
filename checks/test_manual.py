"""Runs the manual's commands, and checks its links and its generated page.

A block marked `sh` is run, with the simulator as URL. One marked `shell` needs a real server.
"""

import json
import os
import re
import runpy
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from servers import free_port, simulated

ROOT = Path(__file__).parent.parent
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "checks/lab/README.md"]
SENDERS = ("run", "sweep", "watch", "proxy")


def write_inputs(folder):
    turns = [{"from": "human", "value": "Why?"}, {"from": "gpt", "value": "It is so."}]
    call = {"id": "a", "type": "function", "function": {"name": "ls", "arguments": "{}"}}
    messages = [
        {"role": "user", "content": "List the files."},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "a", "content": "none"},
        {"role": "assistant", "content": "There are none."},
    ]
    result = {"completed": 2, "duration": 1, "output_lens": [2, 2], "input_lens": [9, 9]}
    result |= {"ttfts": [0.1, 0.3], "itls": [[0.1], [0.1]], "output_throughput": 4}
    for name, content in [
        ("ShareGPT.json", [{"conversations": turns}]),
        ("sessions.jsonl", {"messages": messages}),
        ("vllm-result.json", result),
    ]:
        (folder / name).write_text(json.dumps(content))
    rows = "".join(f"{second / 4},20,5\n" for second in range(5000))
    (folder / "trace.csv").write_text("arrived_at,num_prefill_tokens,num_decode_tokens\n" + rows)


def shortened(line, url):
    """The same command on the simulator, in a few seconds."""
    line = re.sub(r" +#.*| --duration \S+", "", line).replace("URL", url)
    line = line.replace("--port 8001", f"--port {free_port()}").replace(
        "-prompts 200", "-prompts 9"
    )
    command = line.split()[1]
    if command == "profile":
        return f"{line} --duration 25s --max-concurrency 32"
    if "--search" in line:
        return f"{line} --duration 2s --max 4"
    return f"{line} --duration 2s" if command in SENDERS else line


def failures(page, folder):
    blocks = re.findall(r"```sh\n(.*?)```", page.read_text().replace("\\\n", ""), re.S)
    lines = [line for line in "".join(blocks).splitlines() if line.startswith("tokentime ")]
    if not lines:
        return []
    folder.mkdir()
    write_inputs(folder)
    path = f"{Path(os.environ['TOKENTIME']).resolve().parent}:{os.environ['PATH']}"
    env = os.environ | {"PATH": path, "no_proxy": "127.0.0.1"}
    failed = []
    with simulated("--max-num-seqs 16 --step 5ms --prefill-per-token 20us") as url:
        for line in lines:
            shell = ["sh", "-c", shortened(line, url)]
            done = subprocess.run(shell, cwd=folder, env=env, capture_output=True, timeout=200)
            # On a busy machine a gate may fail, once it has judged, and a client may fall behind.
            may_fail = ("--fail-" in line and done.stdout) or b"client-limited" in done.stdout
            if done.returncode not in ([0, 1] if may_fail else [0]):
                failed.append((page.name, line, (done.stderr + done.stdout).decode()))
    return failed


def test_its_commands_run(tmp_path):
    # A profile needs a quiet machine.
    alone, others = ROOT / "docs/predicting.md", [x for x in PAGES if x.name != "predicting.md"]
    with ThreadPoolExecutor(4) as pool:
        failed = sum(pool.map(lambda page: failures(page, tmp_path / page.name), others), [])
    assert failed + failures(alone, tmp_path / "alone") == []


def test_its_links_lead_somewhere():
    def anchors(page):
        headings = re.findall("^#+ (.*)", page.read_text(), re.M)
        return [re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings]

    broken = []
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((page.name, file, anchor))
    assert broken == []


def test_the_page_of_keys_is_fresh_and_has_a_real_runs_keys(tokentime, simulator):
    page = (ROOT / "docs/json.md").read_text()
    script = runpy.run_path(str(ROOT / "scripts/json_keys.py"))
    assert page == script["fresh_page"](), "run scripts/json_keys.py"
    summary = json.loads(tokentime(f"run {simulator} --requests 9 --output-tokens 5 --format json"))
    for name in ["tokens", "batch", "timing", "conduct", "run", "answers", "server"]:
        line = re.search(f"- In `{name}`: .*", page)[0]
        assert [key for key in summary[name] if f"`{key}`" not in line] == []
    assert [key for key in summary if f"`{key}`" not in page] == []
