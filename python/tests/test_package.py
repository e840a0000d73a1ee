"""`run`, `load` and `compare`, against the command that shares their core."""

import html
import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from datetime import timedelta
from pathlib import Path

import pytest

import tokentime
from tokentime import _native

SHORT = {"requests": 6, "concurrency": 2, "output_tokens": 5}


def test_a_result_is_what_the_command_reports(simulator, command, capfd):
    result = tokentime.run(simulator, **SHORT, slo={"ttft": timedelta(seconds=9)}, out="r")
    assert capfd.readouterr().out == ""
    assert result.summary == json.loads(command("report r --format json"))
    assert (result.summary["tokens"]["output"], result.summary["slo"]["attainment"]) == (30, 1)
    # The findings come first, and Python spells the settings in them in its own way.
    figures = re.search(r"^TTFT .*^Decode ", str(result), re.M | re.S)[0]
    assert figures in command("report r")
    assert "few-samples" in [finding.code for finding in result.findings]
    rows = [json.loads(line) for line in command("report r --format jsonl").splitlines()]
    assert result.requests == {name: [row[name] for row in rows] for name in rows[0]}
    result.write("r.json", "vllm")
    assert tokentime.load("r.json").summary["tokens"]["output"] == 30
    with pytest.raises(tokentime.Error, match="would overwrite a file that was read"):
        result.write("r/requests.jsonl", "jsonl")


def test_tables_keep_what_was_not_measured_as_missing(simulator):
    result = tokentime.run(simulator, **SHORT, no_stream=True)
    pandas, polars = result.to_pandas(), result.to_polars()
    assert pandas["output_tokens"].sum() == polars["output_tokens"].sum() == 30
    assert pandas["ttft_ms"].isna().sum() == polars["ttft_ms"].null_count() == 6
    assert str(pandas["ttft_ms"].dtype) == str(polars["ttft_ms"].dtype) == "Float64"


def test_a_notebook_gets_the_page_in_a_frame(simulator, tmp_path):
    result = tokentime.run(simulator, **SHORT, model='"><b>', out="r")
    os.chdir(tmp_path / "r")
    framed = re.fullmatch(r'<iframe [^<>]*srcdoc="([^"<>]*)"></iframe>', result._repr_html_())
    assert html.unescape(framed[1]) == result.html()
    assert 'id="timeline"' in result.html()


def test_compare_takes_results_and_paths(simulator, command):
    base = tokentime.run(simulator, **SHORT, out="a")
    tokentime.run(simulator, **SHORT | {"output_tokens": 9}, out="b")
    comparison = tokentime.compare(base, Path("b"))
    assert comparison.summary == json.loads(command("compare a b --format json"))
    assert comparison.findings[0].code == "not-comparable"
    mean = comparison.new.summary["latency_ms"]["e2e"]["mean"]
    assert comparison.metrics["e2e"]["new"] == pytest.approx(mean)
    assert 'id="ratios"' in comparison.html() and "|---" in comparison.markdown()


def test_shards_merge(simulator):
    parts = [tokentime.run(simulator, **SHORT, seed=1, shard=f"{i}/2") for i in range(2)]
    assert tokentime.merge(parts).requests["index"] == list(range(6))


def test_a_file_of_several_runs():
    Path("two.json").write_text(
        json.dumps(
            [
                {
                    "completed": n,
                    "duration": 1,
                    "request_rate": 1,
                    "p99_ttft_ms": 9,
                    "output_throughput": 4,
                }
                for n in (3, 4)
            ]
        )
    )
    assert [one.summary["requests"]["ok"] for one in tokentime.load_all("two.json")] == [3, 4]
    assert tokentime.load("two.json#2").summary["requests"]["ok"] == 4
    with pytest.raises(tokentime.Error, match="holds 2 runs"):
        tokentime.load("two.json")


def test_the_options_are_the_runners_settings():
    # The URL is `target`, and `fail_under` sets only the command's exit status.
    names = set(_native.setting_names()) - {"url", "fail_under", "class"}
    assert names == tokentime.Options.__optional_keys__ - {"config", "progress", "classes"}


def test_classes_run_at_once(simulator):
    classes = {"a": {"requests": 2, "extra_body": {"priority": 1}}, "b": {"no_stream": True}}
    summary = tokentime.run(simulator, requests=3, output_tokens=2, classes=classes).summary
    assert [summary["classes"][name]["requests"]["ok"] for name in "ab"] == [2, 3]
    assert summary["classes"]["b"]["latency_ms"]["ttft"] is None


def test_answers_are_checked(simulator):
    summary = tokentime.run(simulator, requests=12, output_tokens=2, check_answers=True).summary
    assert summary["answers"]["checked"] >= 3 and summary["answers"]["leaked"] == 0


def test_extra_body_can_be_a_file(simulator):
    Path("body.json").write_text('{"min_p": 0.25}')
    result = tokentime.run(simulator, **SHORT, extra_body="@body.json")
    assert '"min_p": 0.25' in json.dumps(result.summary["run"]["workload"])


def test_a_repeat_warns_of_the_key_that_was_not_stored(simulator):
    first = tokentime.run(simulator, **SHORT, api_key="sk-hush-hush")
    with pytest.warns(UserWarning, match="goes without `api_key`") as caught:
        again = tokentime.run(config=first.path)
    assert caught[0].filename == __file__
    assert again.requests["prompt_hash"] == first.requests["prompt_hash"]


def test_a_run_can_be_compared_with_itself(simulator):
    result = tokentime.run(simulator, **SHORT)
    assert tokentime.compare(result, result).metrics["e2e"]["ratio"] == 1


def test_mistakes_are_named():
    with pytest.raises(TypeError, match="did you mean 'concurrency'"):
        tokentime.run(concurency=2)
    with pytest.raises(TypeError, match="tokentime.adapters"):
        tokentime.run(object())
    with pytest.raises(tokentime.Error, match="for `rate`"):
        tokentime.run(rate=-1)
    with pytest.raises(tokentime.Error, match="nowhere"):
        tokentime.load("nowhere")


def test_a_server_that_is_not_there_fails_and_no_key_is_kept():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(tokentime.Failed, match="is running") as caught:
            tokentime.run(f"127.0.0.1:{closed.getsockname()[1]}", api_key="sk-hush-hush", out="r")
    assert caught.value.result.summary["requests"]["ok"] == 0
    assert "hush" not in Path("r/manifest.json").read_text()


def wait_for_a_request(folder):
    deadline, file = time.monotonic() + 30, Path(folder, "requests.jsonl")
    while time.monotonic() < deadline and not (
        file.exists() and '"warmup":false' in file.read_text()
    ):
        time.sleep(0.02)


def test_other_threads_go_on_and_ctrl_c_keeps_the_run(simulator):
    def interrupt():
        wait_for_a_request("r")
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt) as caught:
        tokentime.run(simulator, duration="60s", output_tokens=5, out="r")
    summary = caught.value.result.summary
    assert summary["conduct"]["ending"] == "interrupted" and summary["requests"]["ok"] > 0
    assert tokentime.run(simulator, **SHORT).summary["complete"]


def test_ctrl_c_ends_a_load_that_is_still_reading():
    os.mkfifo("pipe")

    def interrupt():
        # Opening returns once the reader is there, which then waits for the text.
        with open("pipe", "w"):
            os.kill(os.getpid(), signal.SIGINT)
            caught.wait(30)

    caught = threading.Event()
    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        tokentime.load("pipe")
    caught.set()


def test_the_command_keeps_its_exit_statuses(simulator):
    command = [sys.executable, "-m", "tokentime"]
    assert subprocess.run([*command, "report", "nowhere"], capture_output=True).returncode == 2
    refused = subprocess.run(
        [*command, "bench", "serve", "--plot-dataset-stats"], capture_output=True
    )
    assert b"--plot-dataset-stats is not supported" in refused.stderr
    flags = f"run {simulator} --duration 60s --output-tokens 5 --out r".split()
    with subprocess.Popen(command + flags, stdout=subprocess.PIPE, text=True) as process:
        wait_for_a_request("r")
        process.send_signal(signal.SIGINT)
        assert "PARTIAL" in process.communicate()[0] and process.returncode == 130


def test_calibrate_starts_the_command_again(command):
    assert (
        json.loads(command("calibrate --max-streams 1 --format json"))["steps"][0]["streams"] == 1
    )


def test_no_engine_is_imported():
    heavy = "{'torch', 'transformers', 'vllm', 'ray', 'pandas', 'polars'}"
    code = f"import sys, tokentime.adapters; sys.exit(bool({heavy} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
