"""The recorder, on a clock that the tests move."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import tokentime


def row(result, *names):
    return [result.requests[name][0] for name in names]


def test_events_become_figures(clock):
    with tokentime.Recorder(model="m", clock=clock) as recorder:
        request = recorder.submitted("hello", input_tokens=7)
        clock.now += 1
        request.scheduled(at=100.25)
        request.tokens()
        for accepted in (3, 1):
            clock.now += 0.75
            request.tokens(accepted + 1, drafted=4, accepted=accepted)
        request.finished(reason="length")
    names = (
        "ttft_ms queue_ms prefill_ms tpot_ms e2e_ms output_tokens tokens_per_step acceptance_rate"
    )
    assert row(recorder.result, *names.split()) == [1000, 250, 750, 250, 2500, 7, 3, 0.5]
    judged = tokentime.load(recorder.path, slo="ttft=999ms")
    assert judged.summary["slo"]["attainment"] == 0 and 'id="ttft"' in judged.html()
    with pytest.raises(tokentime.Error, match="has finished"):
        recorder.submitted()


@pytest.mark.parametrize(
    "wrong",
    [0, -1441.0, time.time(), float("nan"), float("inf")],
    ids=["unset", "negative", "wall clock", "nan", "inf"],
)
def test_a_time_from_no_clock_of_ours_is_flagged(clock, wrong):
    recorder = tokentime.Recorder(clock=clock)
    request = recorder.submitted()
    clock.now += 2
    request.tokens(3, at=wrong)
    request.finished()
    result = recorder.finish()
    assert row(result, "ttft_ms", "e2e_ms", "output_tokens") == [None, 2000, 3]
    assert (result.findings[0].code, result.findings[0].severity) == (
        "impossible-timing",
        "invalid",
    )


def test_an_exception_leaves_a_partial_run():
    with pytest.raises(ZeroDivisionError), tokentime.Recorder() as recorder:
        recorder.submitted().tokens()
        1 / 0  # noqa: B018
    assert not recorder.result.summary["complete"]
    assert row(recorder.result, "status") == ["unfinished"]


def words(clock, error=None):
    for word in ["", "a", "bb", "cc"]:
        clock.now += 0.5
        yield word
    if error:
        raise error


async def async_words(clock, error=None):
    for word in words(clock, error):
        await asyncio.sleep(0)
        yield word


def drain(stream):
    async def collect():
        return [item async for item in stream]

    return asyncio.run(collect()) if hasattr(stream, "__aiter__") else list(stream)


@pytest.mark.parametrize("make", [words, async_words])
def test_one_line_wraps_a_generator(clock, make):
    with tokentime.Recorder(clock=clock) as recorder:
        streams = [recorder.stream(make(clock)), recorder.stream(make(clock), count=len)]
        clock.now += 64
        assert [drain(stream) for stream in streams] == [["", "a", "bb", "cc"]] * 2
        with pytest.raises(MemoryError):
            drain(recorder.stream(make(clock, MemoryError("full"))))
    table = recorder.result.requests
    assert table["ttft_ms"] == [1000, 1000, None] and table["tpot_ms"] == [500, 250, None]
    assert table["token_source"][:2] == ["estimated", "server"]
    assert table["error"][2] == "MemoryError: full"


def test_a_function_that_starts_a_stream_is_timed_too(clock):
    def connect():
        clock.now += 4
        return words(clock)

    async def async_connect():
        clock.now += 4
        return async_words(clock)

    with tokentime.Recorder(clock=clock) as recorder:
        drain(recorder.stream(connect))
        drain(recorder.stream(async_connect))
        drain(recorder.stream(iter([])))
    assert recorder.result.requests["ttft_ms"] == [5000, 5000, None]
    assert recorder.result.requests["status"] == ["ok", "ok", "failed"]
    assert "already under way" in recorder.result.summary["conduct"]["notes"][0]


def test_a_reader_that_leaves_cancels(clock):
    with tokentime.Recorder(clock=clock) as recorder:
        source = words(clock)
        for word in recorder.stream(source):
            if word:
                break
    assert row(recorder.result, "status", "output_tokens") == ["cancelled", 1]
    assert list(source) == []


def test_threads_and_tasks_share_a_recorder():
    async def tokens():
        for _ in range(20):
            await asyncio.sleep(0)
            yield "x"

    async def one():
        async for _ in recorder.stream(tokens(), count=len):
            shared.tokens()

    async def many():
        await asyncio.gather(*(one() for _ in range(50)))

    with tokentime.Recorder() as recorder, ThreadPoolExecutor(4) as pool:
        shared = recorder.submitted()
        list(pool.map(lambda _: asyncio.run(many()), range(4)))
        shared.finished()
    assert recorder.result.requests["output_tokens"] == [4000] + [20] * 200
    assert "impossible-timing" not in [finding.code for finding in recorder.result.findings]
