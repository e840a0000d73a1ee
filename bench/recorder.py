"""What an event costs a Python program. Needs the package: `pip install .`"""

import tempfile
import time
from collections.abc import Callable
from statistics import median

import tokentime
from targets import HEADER, Rows

EVENTS = 200_000


def tokens(recorder: tokentime.Recorder) -> None:
    request = recorder.submitted()
    for _ in range(EVENTS):
        request.tokens()


def drafts(recorder: tokentime.Recorder) -> None:
    request = recorder.submitted()
    for _ in range(EVENTS):
        request.tokens(3, drafted=4, accepted=2)


def stream(recorder: tokentime.Recorder) -> None:
    for _ in recorder.stream("a" for _ in range(EVENTS)):
        pass


def short_requests(recorder: tokentime.Recorder) -> None:
    for _ in range(EVENTS // 4):
        request = recorder.submitted(input_tokens=8)
        request.scheduled()
        request.tokens()
        request.finished()


def micros_each(record: Callable[[tokentime.Recorder], None]) -> float:
    with tempfile.TemporaryDirectory() as folder, tokentime.Recorder(folder) as recorder:
        started = time.perf_counter()
        record(recorder)
        return (time.perf_counter() - started) * 1e6 / EVENTS


def table() -> Rows:
    yield HEADER
    cases = {
        "a token": tokens,
        "a step with drafts": drafts,
        "an item of a wrapped generator": stream,
        "each event of a one-token request": short_requests,
    }
    for what, record in cases.items():
        micros = median(micros_each(record) for _ in range(5))
        yield [f"Recording {what} from Python", "< 2 µs", f"{micros:.2f} µs"]
