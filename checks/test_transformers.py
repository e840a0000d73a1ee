"""The transformers adapter on real models, against their own outputs and forward passes."""

from contextlib import contextmanager

import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer

import tokentime
from tokentime.adapters import Transformers

SMALL, LARGE = (f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M"))


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def tokenizer():
    return AutoTokenizer.from_pretrained(SMALL, padding_side="left")


@pytest.fixture(scope="module")
def small():
    return AutoModelForCausalLM.from_pretrained(SMALL, dtype="float32")


@contextmanager
def passes_of(model):
    passes = []
    with model.register_forward_hook(lambda *_: passes.append(1)):
        yield passes


def chats(tokenizer, *questions):
    talks = [[{"role": "user", "content": question}] for question in questions]
    settings = {"padding": True, "return_tensors": "pt", "return_dict": True}
    return tokenizer.apply_chat_template(talks, add_generation_prompt=True, **settings)


@pytest.mark.parametrize("stops", [{}, {"stop_strings": [" is"]}])
def test_each_row_of_a_batch_is_counted_to_its_own_end(small, tokenizer, stops):
    questions = ["What is the capital of France? Answer in one word.", "Write a long poem."]
    settings = {"max_new_tokens": 24, "do_sample": False, "tokenizer": tokenizer, **stops}
    alone = [chats(tokenizer, question) for question in questions]
    lengths = [one.input_ids.shape[1] for one in alone]
    made = [small.generate(**one, **settings).shape[1] - one.input_ids.shape[1] for one in alone]
    engine, inputs = Transformers(small, tokenizer), chats(tokenizer, *questions)
    with engine.recorder() as recorder, passes_of(small) as passes:
        output = engine.generate(recorder, **inputs, **settings)
    table = recorder.result.requests
    assert made[0] < made[1] == len(passes) == output.shape[1] - inputs.input_ids.shape[1]
    assert (table["input_tokens"], table["output_tokens"], table["token_events"]) == (
        lengths,
        made,
        made,
    )
    assert recorder.result.summary["speculation"] is None


def test_assisted_steps_are_the_targets_passes(small, tokenizer):
    large = AutoModelForCausalLM.from_pretrained(LARGE, dtype="float32")
    inputs, results = chats(tokenizer, "Explain why the sky is blue."), []
    for settings in ({}, {"assistant_model": small}):
        engine = Transformers(large, tokenizer, do_sample=False, **settings)
        with engine.recorder() as recorder, passes_of(large) as passes, passes_of(small) as drafts:
            output = engine.generate(recorder, **inputs, max_new_tokens=32)
        results.append(recorder.result)
        assert recorder.result.requests["output_tokens"] == [
            output.shape[1] - inputs.input_ids.shape[1]
        ]
        assert recorder.result.requests["token_events"] == [len(passes)]
    figures = results[1].summary["speculation"]
    # The first pass is the prefill, which is no decode step.
    assert figures["steps"] + 1 == len(passes) < 32
    assert (figures["drafted_tokens"], figures["accepted_tokens"]) == (
        len(drafts),
        32 - len(passes),
    )
    assert figures["tokens_per_pass"] == 32 / len(passes)
    assert tokentime.compare(*results).summary["speculation"]["tokens_per_step"] > 1


def test_workloads_have_their_lengths(small, tokenizer):
    engine = Transformers(small, tokenizer)
    load = {"batch": 3, "requests": 6, "input_tokens": "10-30", "output_tokens": "3-9"}
    table = tokentime.run(engine, **load, api="completions", temperature=0).requests
    assert table["input_tokens"] == table["asked_input_tokens"]
    assert table["output_tokens"] == table["asked_output_tokens"]
    with passes_of(small) as passes:
        result = tokentime.batch_latency(engine, output_tokens=5, iterations=2, warmup_iterations=1)
    assert len(passes) == 3 * 5 and result.summary["tokens"]["output"] == 2 * 8 * 5


def test_one_at_a_time_is_found_to_queue(small, tokenizer):
    engine = Transformers(small, tokenizer, max_batch=1)
    result = tokentime.run(engine, concurrency=4, requests=4, input_tokens=8, output_tokens=8)
    assert result.findings[0].code == "server-queueing"
