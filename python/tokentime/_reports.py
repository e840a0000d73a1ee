"""What the results of runs, comparisons, sweeps and `ab` have in common."""

from __future__ import annotations

import html
import json
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from tokentime import _tables
from tokentime._waiting import interruptible

if TYPE_CHECKING:
    import pandas
    import polars

Look = tuple[bool, str | None]
"""Whether a report is verbose, and its title."""
PLAIN: Look = (False, None)


@dataclass(frozen=True)
class Finding:
    code: str
    severity: str
    """`info`, `warning`, or `invalid`: do not quote the run."""
    message: str
    next: str | None
    """A shell command that tries the suggestion."""
    evidence: dict[str, Any]
    options: dict[str, Any] | None = None
    """The keywords of `run` that try the suggestion. For an engine in this process, only those
    that change."""


class Report:
    def _render(self, format: str, for_python: bool, look: Look = PLAIN) -> str:
        """Settings are spelled as keywords `for_python`, and otherwise as the command's flags."""
        raise NotImplementedError

    def _python_findings(self) -> list[dict[str, Any]]:
        """For each finding of `summary`, its `message` in Python's terms, and any `options`."""
        return list(json.loads(self._render("json", for_python=True))["findings"])

    @cached_property
    def summary(self) -> dict[str, Any]:
        """What `--format json` prints. What was not measured is `None`."""
        return dict(json.loads(self._render("json", for_python=False)))

    @property
    def findings(self) -> list[Finding]:
        """The most severe first."""
        pairs = zip(self.summary["findings"], self._python_findings(), strict=True)
        return [finding_of(entry | in_python) for entry, in_python in pairs]

    def html(self, *, title: str | None = None) -> str:
        """A whole page, with charts."""
        return interruptible(lambda: self._render("html", for_python=True, look=(False, title)))

    def text(self, *, verbose: bool = False) -> str:
        """The report as it prints. With `verbose`, it has every figure and finding."""
        return self._render("text", for_python=True, look=(verbose, None))

    def markdown(self, *, verbose: bool = False, title: str | None = None) -> str:
        return self._render("markdown", for_python=False, look=(verbose, title))

    def __repr__(self) -> str:
        return self.text().rstrip()

    def _repr_html_(self) -> str:
        # The frame keeps the page's styles and script out of the notebook.
        page = html.escape(self.html())
        style = "width:100%;height:720px;border:0;resize:vertical"
        sandbox = "allow-scripts allow-downloads"
        return f'<iframe sandbox="{sandbox}" style="{style}" srcdoc="{page}"></iframe>'


class Tabled(Report):
    """A report of several loads, with a row for each point of a sweep, or each metric of an arm."""

    @cached_property
    def _columns(self) -> _tables.Columns:
        raise NotImplementedError

    @property
    def table(self) -> dict[str, list[Any]]:
        """The rows, as a dictionary of columns."""
        return _tables.as_dict(self._columns)

    def to_pandas(self) -> pandas.DataFrame:
        return _tables.as_pandas(self._columns)

    def to_polars(self) -> polars.DataFrame:
        return _tables.as_polars(self._columns)


def finding_of(entry: dict[str, Any]) -> Finding:
    return Finding(
        code=entry["code"],
        severity=entry["severity"],
        message=entry["message"],
        next=entry["next"],
        evidence=entry["evidence"],
        options=entry.get("options"),
    )
