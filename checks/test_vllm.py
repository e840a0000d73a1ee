"""The vLLM adapter on the real engine. It is too large for CI, and runs where it is installed."""

import os

import pytest

import tokentime
from tokentime.adapters import Vllm

os.environ["VLLM_NO_USAGE_STATS"] = "1"
vllm = pytest.importorskip("vllm")


def one_slot(**more):
    settings = {"dtype": "float32", "enforce_eager": True, "max_model_len": 1024, "max_num_seqs": 1}
    return vllm.LLM("HuggingFaceTB/SmolLM2-135M-Instruct", **settings, **more)


def test_without_statistics_the_queue_is_inferred(tmp_path):
    engine = Vllm(one_slot())
    with engine.recorder(tmp_path / "chat") as recorder:
        talks = [[{"role": "user", "content": f"Count on from {number}."}] for number in range(4)]
        engine.chat(recorder, talks, vllm.SamplingParams(max_tokens=12, ignore_eos=True))
    found = recorder.result.findings[0]
    assert (found.code, found.evidence["source"]) == ("server-queueing", "inferred")
    result = tokentime.batch_latency(
        engine, batch=2, output_tokens=4, iterations=2, warmup_iterations=1, out=tmp_path / "batch"
    )
    assert (result.requests["input_tokens"], result.requests["output_tokens"]) == (
        [32] * 4,
        [4] * 4,
    )


def test_one_slot_queues_by_vllms_own_statistics(tmp_path):
    llm = one_slot(disable_log_stats=False)
    engine, params = Vllm(llm), vllm.SamplingParams(max_tokens=12, ignore_eos=True, temperature=0)
    prompts = [f"Count on from {number}:" for number in range(5)]
    plain = llm.generate(prompts, params)
    with engine.recorder(tmp_path / "own") as recorder:
        outputs = engine.generate(recorder, prompts, params)
    table, stats = recorder.result.requests, [output.metrics for output in outputs]
    print(recorder.result)
    assert [one.outputs[0].text for one in outputs] == [one.outputs[0].text for one in plain]
    assert table["output_tokens"] == table["token_events"] == [12] * 5
    assert table["input_tokens"] == [len(output.prompt_token_ids) for output in outputs]
    assert table["tpot_ms"] == pytest.approx(
        [(s.last_token_ts - s.first_token_ts) * 1e3 / 11 for s in stats]
    )
    assert table["ttft_ms"] == pytest.approx([s.first_token_latency * 1e3 for s in stats], abs=50)
    assert recorder.result.findings[0].code == "server-queueing"

    load = {"concurrency": 2, "input_tokens": 20, "output_tokens": 8}
    endless = {"output_tokens": 900, "warmup": 0, "duration": 1, "grace": 0}
    with pytest.raises(tokentime.Failed):
        tokentime.run(engine, **load | endless, out=tmp_path / "cut")
    assert not llm.llm_engine.has_unfinished_requests()
    result = tokentime.run(engine, **load, requests=6, out=tmp_path / "ours")
    print(result)
    assert result.summary["tokens"]["output"] == 48 and result.summary["complete"]
