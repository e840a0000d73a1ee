"""Runs several servers on the same prompts in interleaved rounds, and compares them."""

from __future__ import annotations

import json
from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from tokentime import _native, _tables
from tokentime._measuring import Failed, Interrupted, measure, read_settings
from tokentime._options import Share, StrPath, Time, measuring_keywords
from tokentime._reports import PLAIN, Finding, Look, Tabled, finding_of
from tokentime._results import Result, load
from tokentime._waiting import interruptible

SEVERITIES = ["invalid", "warning", "info"]


class AbResult(Tabled):
    """Each arm against the first, at each load. It prints as its report."""

    def __init__(self, report: _native.AbReport) -> None:
        self._report = report
        self.path = report.path
        """Its folder, which holds a run for each load and arm."""
        self.axis = report.axis
        """The keyword that tells the loads apart, such as "concurrency"."""

    def _render(self, format: str, for_python: bool, look: Look = PLAIN) -> str:
        return self._report.render(format, for_python, look)

    @property
    def findings(self) -> list[Finding]:
        """Those of every arm and load, the most severe first."""
        points = json.loads(self._render("json", for_python=True))["points"]
        found = []
        for point in points:
            label = f"Arm {point['arm']} against A, at {self.axis} {point[self.axis]}. "
            for entry in point["findings"]:
                message = (label if len(points) > 1 else "") + entry["message"]
                found.append(finding_of(entry | {"message": message}))
        return sorted(found, key=lambda finding: SEVERITIES.index(finding.severity))

    @cached_property
    def points(self) -> dict[float, dict[str, Result]]:
        """The runs by load and by arm, as in `points[4]["B"]`."""
        return {
            json.loads(value): {arm: load(folder) for arm, folder in arms}
            for value, arms in self._report.loads
        }

    @cached_property
    def _columns(self) -> _tables.Columns:
        """A row for each load, arm after the first, and metric."""
        rows = [
            {self.axis: point[self.axis], "arm": point["arm"], "metric": metric, **_row(change)}
            for point in self.summary["points"]
            for metric, change in point["metrics"].items()
        ]
        return _tables.columns_of(rows, {})

    def write(
        self, file: StrPath, format: str, *, verbose: bool = False, title: str | None = None
    ) -> None:
        """As "text", "json", "markdown" or "html"."""
        interruptible(lambda: self._report.write(format, Path(file), (verbose, title)))


def _row(change: dict[str, Any]) -> dict[str, Any]:
    low, high = change["interval"] or (None, None)
    figures = {name: change[name] for name in ("base", "new", "ratio")}
    return {**figures, "ratio_low": low, "ratio_high": high, "verdict": change["verdict"]}


def ab(
    arms: Sequence[str] = (),
    *,
    rounds: int | None = None,
    one_at_a_time: bool = False,
    ready_timeout: Time | None = None,
    threshold: Share | None = None,
    **options: Any,
) -> AbResult:
    """Compares servers, as `tokentime ab` does. The first arm is the base.

    Each arm is a URL, or a shell command that starts a server on `{port}`. `options` are those of
    `run`, and one load may be a list, as in `concurrency=[1, 2, 4]`.
    """
    if not isinstance(arms, Sequence) or not all(isinstance(arm, str) for arm in arms):
        raise TypeError("give a list of arms: each a URL, or a command that starts a server")
    own = {
        "arms": arms,
        "rounds": rounds,
        "one_at_a_time": one_at_a_time,
        "ready_timeout": ready_timeout,
        "threshold": threshold,
    }
    settings = read_settings("ab", measuring_keywords(own, options))
    work = partial(_native.measure_ab, settings)
    (report, error), was_interrupted = measure(work, has_servers_to_stop=True)
    if report is None:
        raise KeyboardInterrupt if was_interrupted else Failed(error or "no two arms were measured")
    result = AbResult(report)
    if was_interrupted:
        raise Interrupted(result)
    error = error or _arm_without_success(result)
    if error is not None:
        raise Failed(error, result)
    return result


def _arm_without_success(result: AbResult) -> str | None:
    for point in result.summary["points"]:
        for arm, successes in [
            ("A", point["base_requests"]),
            (point["arm"], point["new_requests"]),
        ]:
            if successes == 0:
                return f"no request succeeded on arm {arm} at {result.axis} {point[result.axis]}"
    return None
