"""The adapters, on stand-ins with the signatures and the rules of each engine's interface."""

import asyncio
import sys
import time
from dataclasses import dataclass
from datetime import timedelta
from types import SimpleNamespace as Shape

import pytest

import tokentime
from tokentime.adapters import FlexFlow, TensorRtLlm, Vllm


class Tokenizer:
    """A token for each word. 0 is the start token, `<s>`."""

    chat_template = None

    def encode(self, text, add_special_tokens=True):
        return [0] * add_special_tokens + [int(word != "<s>") for word in text.split()]


class ChatTokenizer(Tokenizer):
    chat_template = "a start token, the messages and a word"

    def apply_chat_template(self, conversation, *, tokenize=True, add_generation_prompt=False):
        assert add_generation_prompt and not tokenize
        return " ".join(["<s>", *(message["content"] for message in conversation), "reply:"])


@dataclass(slots=True, kw_only=True)
class TrtParams:
    """Some of TensorRT-LLM's fields. As there, any other is an error."""

    end_id: int | None = None
    max_tokens: int = 32
    stop: str | None = None
    n: int = 1
    best_of: int | None = None
    ignore_eos: bool = False
    return_perf_metrics: bool = False


@dataclass
class FlexFlowRequest:
    req_type: int
    prompt: str | None = None
    max_length: int = -1
    max_new_tokens: int = -1
    add_special_tokens: bool = True


def params(**given):
    return Shape(**{"n": 1, "best_of": None, "max_tokens": 3, "output_kind": "cumulative"} | given)


@pytest.fixture(autouse=True)
def engines(monkeypatch):
    serve = Shape(RequestType=Shape(REQ_INFERENCE=0), Request=FlexFlowRequest)
    modules = {
        "vllm": Shape(SamplingParams=params),
        "vllm.sampling_params": Shape(RequestOutputKind=Shape(CUMULATIVE="cumulative")),
        "tensorrt_llm": Shape(SamplingParams=TrtParams),
        "transformers": Shape(AutoTokenizer=Shape(from_pretrained=lambda name: Tokenizer())),
        "flexflow": Shape(serve=serve),
        "flexflow.serve": serve,
    }
    for name, module in modules.items():
        monkeypatch.setitem(sys.modules, name, module)


class VllmCore:
    """One request at a time, and a token a second. Python hears of each 250 ms late."""

    def __init__(self, clock, log_stats):
        self.clock, self.log_stats, self.queue = clock, log_stats, []
        self.model_config = Shape(model="m", skip_tokenizer_init=False)
        self.output_processor = Shape(stream_interval=1)

    def add_request(self, request_id, prompt, params):
        reply = Shape(token_ids=[], text="", finish_reason="length")
        stats = Shape(arrival_time=time.time(), scheduled_ts=0.0) if self.log_stats else None
        output = Shape(request_id=request_id, outputs=[reply], metrics=stats, num_cached_tokens=0)
        output.prompt_token_ids = [1, 2]
        self.queue.append((output, params))

    def step(self):
        output, params = self.queue[0]
        if self.log_stats:
            output.metrics.scheduled_ts = output.metrics.scheduled_ts or self.clock.now
            output.metrics.last_token_ts = self.clock.now + 0.75
        self.clock.now += 1
        output.outputs[0].token_ids.append(7)
        output.finished = len(output.outputs[0].token_ids) == params.max_tokens
        del self.queue[: output.finished]
        return [output] if output.finished or params.output_kind == "cumulative" else []


class VllmLlm:
    def __init__(self, clock, log_stats):
        self.llm_engine, self.get_tokenizer = VllmCore(clock, log_stats), Tokenizer

    def generate(self, prompts, params):
        for number, prompt in enumerate(prompts):
            params.output_kind = "final only"
            self.llm_engine.add_request(str(number), prompt, params)
        done = []
        while self.llm_engine.queue:
            done += [one for one in self.llm_engine.step() if one.finished]
        return done


@pytest.mark.parametrize(
    ("log_stats", "ttft", "source"),
    [(True, [750, 3750], "server"), (False, [1000, 4000], "inferred")],
)
def test_vllm_with_and_without_its_statistics(clock, log_stats, ttft, source):
    llm = VllmLlm(clock, log_stats)
    with tokentime.Recorder(clock=clock) as recorder:
        assert len(Vllm(llm).generate(recorder, ["a", "b"], params())) == 2
    table = recorder.result.requests
    assert (table["ttft_ms"], table["tpot_ms"], table["queue_ms"]) == (ttft, [1000] * 2, [0, 3000])
    assert table["queue_source"][1] == source and "step" not in vars(llm.llm_engine)
    assert bool(Vllm(llm).notes()) != log_stats


def test_several_replies_are_refused(clock):
    with tokentime.Recorder() as recorder, pytest.raises(tokentime.Error, match="several replies"):
        Vllm(VllmLlm(clock, True)).generate(recorder, ["a"], params(n=2))


class TrtResult:
    """It is its own stream. A first token, and then pairs; its clock began a day before ours."""

    def __init__(self, prompt, params):
        self.loop, self.params, self.finished = asyncio.get_running_loop(), params, False
        self.prompt, self.prompt_token_ids, self.error = prompt, [1, 2], None
        self.outputs = [Shape(token_ids=[], text="t", finish_reason=None)]

    def __aiter__(self):
        return self

    async def __anext__(self):
        if self.finished:
            raise StopAsyncIteration
        if self.prompt == "broken":
            raise RuntimeError("out of memory")
        if self.prompt == "refused":
            self.finished, self.error = True, "no room for it"
            return self
        await asyncio.sleep(0.01)
        reply = self.outputs[0]
        reply.token_ids += [7, 7] if reply.token_ids else [7]
        if self.params.stop and len(reply.token_ids) == 5:
            # The stop word has three tokens, of which one was streamed before.
            reply.token_ids, reply.finish_reason = reply.token_ids[:-3], "stop"
        elif len(reply.token_ids) >= self.params.max_tokens:
            reply.finish_reason = "length"
        self.finished = reply.finish_reason is not None
        if self.params.return_perf_metrics:
            day = timedelta(days=1)
            scheduled = timedelta(0) if self.prompt == "unset" else day + timedelta(milliseconds=4)
            reply.request_perf_metrics = Shape(
                timing_metrics=Shape(arrival_time=day, first_scheduled_time=scheduled),
                speculative_decoding=Shape(total_draft_tokens=6, total_accepted_draft_tokens=2),
            )
        return self

    def abort(self):
        self.finished = True


class TrtLlm:
    def __init__(self, tokenizer):
        self.args, self.calls = Shape(model="m"), []
        self.tokenizer = tokenizer and Shape(tokenizer=tokenizer)

    def generate_async(
        self,
        inputs,
        sampling_params=None,
        lora_request=None,
        prompt_adapter_request=None,
        streaming=False,
        kv_cache_retention_config=None,
        disaggregated_params=None,
        trace_headers=None,
        _postproc_params=None,
        scheduling_params=None,
        conversation_params=None,
        cache_salt=None,
        priority=0.5,
    ):
        assert streaming and isinstance(inputs, str | list | dict)
        if self.tokenizer is None and sampling_params.end_id is None:
            raise ValueError("it needs a tokenizer or an end_id")
        self.calls.append(Shape(inputs=inputs, lora=lora_request, salt=cache_salt))
        return TrtResult(inputs, sampling_params)


def trt():
    return TensorRtLlm(TrtLlm(Tokenizer()))


def test_tensorrt_llm():
    with trt().recorder() as recorder:
        outputs = trt().generate(recorder, ["a", "unset"], TrtParams(max_tokens=5))
        with pytest.raises(RuntimeError):
            trt().generate(recorder, "broken")
    table = recorder.result.requests
    assert [output.prompt for output in outputs] == ["a", "unset"]
    assert table["status"] == ["ok", "ok", "failed"] and table["token_events"][:2] == [3, 3]
    assert table["queue_ms"][0] == pytest.approx(4) and table["queue_source"][1] != "server"
    assert (table["tokens_per_step"][0], table["acceptance_rate"][0]) == (2, 1 / 3)


def test_tensorrt_llm_runs_a_workload():
    summary = tokentime.run(trt(), concurrency=3, requests=7, output_tokens=5).summary
    assert (summary["tokens"]["output"], summary["concurrency"]["peak"]) == (35, 3)


def test_tensorrt_llm_takes_the_arguments_of_its_generate():
    llm = TrtLlm(Tokenizer())
    with tokentime.Recorder() as recorder:
        settings = {"use_tqdm": False, "lora_request": ["x", "y"], "cache_salt": "s"}
        TensorRtLlm(llm).generate(recorder, ("a", "b"), TrtParams(max_tokens=1), **settings)
    calls = [(call.inputs, call.lora, call.salt) for call in llm.calls]
    assert calls == [("a", "x", "s"), ("b", "y", "s")]


def test_tensorrt_llm_may_trim_a_stop_word_or_end_with_an_error():
    with trt().recorder() as recorder:
        stopped, _ = trt().generate(recorder, ["a", "refused"], TrtParams(stop="the end now"))
    table = recorder.result.requests
    assert len(stopped.outputs[0].token_ids) == 2
    assert (table["status"], table["output_tokens"][0]) == (["ok", "failed"], 3)


def test_tensorrt_llm_needs_no_tokenizer_for_token_ids():
    result = tokentime.run(TensorRtLlm(TrtLlm(None)), requests=2, token_ids=True, output_tokens=3)
    assert result.requests["status"] == ["ok"] * 2


@pytest.mark.parametrize("api", ["chat", "completions"])
def test_tensorrt_llm_and_vllm_get_one_start_token(api):
    llm = TrtLlm(ChatTokenizer())
    tokentime.run(TensorRtLlm(llm), requests=1, output_tokens=1, api=api)
    sent = [call.inputs for call in llm.calls]
    core = VllmCore(Shape(now=0), log_stats=False)
    core.add_request = lambda name, prompt, params: (
        sent.append(prompt["prompt_token_ids"]),
        VllmCore.add_request(core, name, prompt, params),
    )
    engine = Vllm(Shape(llm_engine=core, get_tokenizer=ChatTokenizer))
    tokentime.run(engine, requests=1, output_tokens=1, api=api)
    assert len(sent) > len(llm.calls) > 0 and {ids.count(0) for ids in sent} == {1}


class FlexFlowLlm:
    """As `compile` leaves it by default. It has no tokenizer until its first chat."""

    def __init__(self, max_seq_length=256):
        self.model_name, self.max_seq_length, self.tokenizer = "m", max_seq_length, None
        self.model_type, self.hf_config = Shape(name="LLAMA"), Shape(bos_token_id=0)
        self.prompts = []

    def generate(self, requests_or_prompts, max_length=-1, max_new_tokens=-1):
        given = requests_or_prompts
        is_one = isinstance(given, str) or isinstance(given[0], dict)
        return [self._result(one, max_new_tokens) for one in ([given] if is_one else given)]

    def _result(self, request, max_new_tokens):
        is_chat = isinstance(request, list)
        if is_chat:
            settings = {"tokenize": False, "add_generation_prompt": True}
            request = ChatTokenizer().apply_chat_template(request, **settings)
        if isinstance(request, str):
            request = FlexFlowRequest(0, request, -1, max_new_tokens, not is_chat)
        if len(request.prompt.split()) + request.max_new_tokens >= self.max_seq_length:
            pytest.fail("the engine would drop this request, and read past its results")
        self.prompts.append("<s> " * request.add_special_tokens + request.prompt)
        text = (self.prompts[-1] + " w" * request.max_new_tokens).encode()
        return Shape(output_text=text[len(request.prompt) :] if is_chat else text, output_tokens=[])


def test_flexflow_has_no_first_token():
    engine = FlexFlow(FlexFlowLlm())
    with engine.recorder() as recorder:
        engine.generate(recorder, ["a b", "c"], max_new_tokens=4)
    assert recorder.result.requests["input_tokens"] == [3, 2]
    batch = tokentime.batch_latency(engine, batch=2, output_tokens=4, iterations=1)
    for result in (recorder.result, batch):
        table = result.requests
        assert (table["ttft_ms"], table["output_tokens"]) == ([None] * 2, [4] * 2)
        assert result.summary["tokens"]["source"] == "estimated"
        assert result.summary["latency_ms"]["e2e"]["count"] == 2 and "output_file" in str(result)
        assert [finding.code for finding in result.findings] == ["few-samples"]


@pytest.mark.parametrize("api", ["chat", "completions"])
@pytest.mark.parametrize(("max_seq_length", "length"), [(256, 64), (512, 128)])
def test_flexflows_defaults_fit_and_have_one_start_token(api, max_seq_length, length):
    llm = FlexFlowLlm(max_seq_length)
    table = tokentime.run(FlexFlow(llm, ChatTokenizer()), requests=2, api=api).requests
    assert table["output_tokens"] == [length] * 2
    assert {prompt.count("<s>") for prompt in llm.prompts} == {1}
    assert table["input_tokens"] == [len(prompt.split()) for prompt in llm.prompts[-2:]]


def test_flexflow_is_given_chats_as_messages():
    llm, chat = FlexFlowLlm(), [{"role": "user", "content": "é ü"}]
    engine = FlexFlow(llm, ChatTokenizer())
    with engine.recorder() as recorder:
        engine.generate(recorder, chat, max_new_tokens=3)
        engine.generate(recorder, [chat, chat], max_new_tokens=3)
    table = recorder.result.requests
    assert llm.prompts == ["<s> é ü reply:"] * 3
    assert (table["input_tokens"], table["output_tokens"]) == ([4] * 3, [3] * 3)


def test_flexflow_is_never_given_a_request_that_is_too_long():
    engine = FlexFlow(FlexFlowLlm())
    with engine.recorder() as recorder:
        engine.generate(recorder, "a b", max_new_tokens=252)
        with pytest.raises(tokentime.Error, match="3 tokens and a reply of 253 .* of 256"):
            engine.generate(recorder, "a b", max_new_tokens=253)
    with pytest.raises(tokentime.Error, match="max_seq_length of 256"):
        tokentime.run(engine, requests=1, input_tokens=200, output_tokens=128)
