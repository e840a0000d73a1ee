"""Measures a server, or an engine in this process."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from concurrent.futures import wait
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tokentime import _native
from tokentime._driver import Driver
from tokentime._options import Options, run_words
from tokentime._results import Result, load
from tokentime._waiting import awaited, started
from tokentime.adapters import Engine

if TYPE_CHECKING:
    from typing_extensions import Unpack

# A run stores itself within this long of being stopped, unless it was still being set up.
STORING_S = 3


class Failed(_native.Error):
    """No request succeeded, or the run could not be stored whole."""

    def __init__(self, message: str, result: Result | None = None) -> None:
        super().__init__(message)
        self.result = result
        """What was stored."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C ended a run."""

    def __init__(self, result: Result) -> None:
        super().__init__(f"the run so far is stored in {result.path}")
        self.result = result
        """The partial run."""


def run(target: str | Sequence[str] | Engine | None = None, **options: Unpack[Options]) -> Result:
    """Measures one load, as `tokentime run` does, and stores it.

    `target` is a URL, several, an adapter around an engine, or `None` for the simulator.
    """
    if isinstance(target, Engine):
        return checked(_drive(target, options))
    folder, error = _measure(run_words(urls(target), options))
    return checked(load(folder), error)


def batch_latency(
    target: Engine | str,
    *,
    iterations: int = 30,
    warmup_iterations: int = 10,
    **options: Unpack[Options],
) -> Result:
    """Times one fixed batch again and again: by default 8 prompts of 32 tokens, and replies of 128.

    `summary["batch"]` has each batch's time and the time per token of the whole.
    """
    size = options.get("batch", 8)
    own: dict[str, Any] = {
        "batch": size,
        "requests": size * iterations,
        "warmup": size * warmup_iterations,
    }
    if not {"dataset", "preset"} & options.keys():
        takes_ids = not isinstance(target, Engine) or target.takes_token_ids
        own |= {
            "input_tokens": 32,
            "output_tokens": 128,
            "token_ids": takes_ids,
            "api": "completions",
        }
    own.update(options)
    return run(target, **own)


def urls(given: str | Sequence[str] | None) -> list[str]:
    if given is None or isinstance(given, str | Sequence):
        return [given] if isinstance(given, str) else list(given or [])
    kind = type(given).__name__
    raise TypeError(f"cannot measure a {kind}; give a URL, or wrap it in one of tokentime.adapters")


def checked(result: Result, error: str | None = None) -> Result:
    if error is None and result.summary["requests"]["ok"] == 0:
        causes = [group["message"] for group in result.summary["errors"][:1]]
        error = ": ".join(["no request succeeded", *causes])
    if error is not None:
        raise Failed(error, result)
    return result


def _measure(words: list[str]) -> tuple[Path, str | None]:
    stop = _native.Stop()
    future = started(lambda: _native.measure(words, stop))
    try:
        return awaited(future)
    except KeyboardInterrupt:
        stop.set()
        if wait([future], STORING_S).done and future.exception() is None:
            raise Interrupted(load(future.result()[0])) from None
        raise
    finally:
        # Whatever else ended the wait, such as another signal's handler, must end the load too.
        stop.set()


def _drive(engine: Engine, options: Mapping[str, Any]) -> Result:
    driver = Driver(engine, options)
    try:
        driver.play()
    except KeyboardInterrupt:
        raise Interrupted(load(driver.folder)) from None
    return load(driver.folder)
