"""Measures a series of loads, or searches for the highest that meets the SLOs."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal

from tokentime import _native, _tables
from tokentime._measuring import Failed, Interrupted, measure, read_settings
from tokentime._options import Share, Slos, StrPath, Time, keywords, measuring_keywords, urls
from tokentime._reports import PLAIN, Look, Tabled
from tokentime._results import Result, load
from tokentime._waiting import interruptible
from tokentime.adapters import Engine


class SweepResult(Tabled):
    """A sweep. It prints as its report, and a notebook shows its page."""

    def __init__(
        self, path: StrPath, objectives: dict[str, Any], target_rate: float | None = None
    ) -> None:
        given = keywords(objectives | {"target_rate": target_rate})
        self._report = _native.SweepReport(Path(path), given)
        self._objectives = objectives
        self.path = Path(path).absolute()
        """Its folder."""

    def _render(self, format: str, for_python: bool, look: Look = PLAIN) -> str:
        return self._report.render(format, for_python, look).decode()

    def _python_findings(self) -> list[dict[str, Any]]:
        return list(json.loads(self._report.findings()))

    @cached_property
    def points(self) -> list[Result]:
        """The run of each point, in the order of the table's rows."""
        folders = [point["folder"] for point in self.summary["points"]]
        return [load(self.path / folder, **self._objectives) for folder in folders]

    @cached_property
    def _columns(self) -> _tables.Columns:
        lines = self._report.render("jsonl", False, PLAIN).splitlines()
        rows = [json.loads(line) for line in lines]
        return _tables.columns_of(rows, {"passes": "bool", "shortfall": "str"})

    def write(
        self, file: StrPath, format: str, *, verbose: bool = False, title: str | None = None
    ) -> None:
        """As "text", "markdown", "json", "html", "jsonl" or "csv"."""
        interruptible(lambda: self._report.write(format, Path(file), (verbose, title)))


def load_sweep(
    path: StrPath,
    *,
    slo: Slos | None = None,
    price_per_hour: float | None = None,
    target_rate: float | None = None,
) -> SweepResult:
    """Opens a stored sweep. With `slo`, its points are judged by those limits instead."""
    objectives = {"slo": slo, "price_per_hour": price_per_hour}
    return interruptible(lambda: SweepResult(path, objectives, target_rate))


def sweep(
    target: str | Sequence[str] | None = None,
    *,
    search: Literal["concurrency", "rate"] | None = None,
    max: float | None = None,
    attainment: Share | None = None,
    target_rate: float | None = None,
    resume: StrPath | None = None,
    **options: Any,
) -> SweepResult:
    """Measures a run for each point, as `tokentime sweep` does, and stores them.

    `options` are those of `run`. Give lists, as in `concurrency=[1, 2, 4]`, or `search` with `slo`.
    `resume` is the folder of a sweep to go on with.
    """
    if isinstance(target, Engine):
        raise TypeError("a sweep needs a server; for an engine, call `run` once for each load")
    own = {
        "search": search,
        "max": max,
        "attainment": attainment,
        "target_rate": target_rate,
        "resume": resume,
    }
    settings = read_settings("sweep", measuring_keywords({"url": urls(target), **own}, options))
    return _measured(partial(_native.measure_sweep, settings))


def tune(
    command: str,
    *,
    search: Literal["concurrency", "rate"] | None = None,
    time_limit: Time | None = None,
    max: float | None = None,
    attainment: Share | None = None,
    resume: StrPath | None = None,
    **options: Any,
) -> SweepResult:
    """Finds the settings that serve the most within `slo`, as `tokentime tune` does.

    `command` starts the server on `{port}`. `options` are those of `run`.
    The flags to add are in `summary["best_flags"]`, which is None if no gain is clear.
    """
    own = {
        "command": command,
        "search": search,
        "time_limit": time_limit,
        "max": max,
        "attainment": attainment,
        "resume": resume,
    }
    settings = read_settings("tune", measuring_keywords(own, options))
    return _measured(partial(_native.measure_tune, settings))


def _measured(work: Callable[[_native.Stop], tuple[Path, str | None]]) -> SweepResult:
    (folder, error), was_interrupted = measure(work)
    result = load_sweep(folder)
    if was_interrupted:
        raise Interrupted(result)
    if error is None and not any(point["requests"]["ok"] for point in result.summary["points"]):
        error = "no request succeeded"
    if error is not None:
        raise Failed(error, result)
    return result
