"""Runs and comparisons as objects. Every figure in them comes from the Rust core."""

from __future__ import annotations

import html
import json
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tokentime import _native
from tokentime._options import Slos, StrPath, flags
from tokentime._waiting import interruptible

if TYPE_CHECKING:
    import pandas
    import polars


@dataclass(frozen=True)
class Finding:
    code: str
    severity: str
    """`info`, `warning`, or `invalid`: do not quote the run."""
    message: str
    next: str | None
    """A command that tries the remedy."""
    evidence: dict[str, Any]


class _Report:
    def _render(self, format: str) -> str:
        raise NotImplementedError

    @cached_property
    def summary(self) -> dict[str, Any]:
        """What `--format json` prints. What was not measured is `None`."""
        return dict(json.loads(self._render("json")))

    @property
    def findings(self) -> list[Finding]:
        """The gravest first."""
        return [
            Finding(one["code"], one["severity"], one["message"], one["next"], one["evidence"])
            for one in self.summary["findings"]
        ]

    def html(self) -> str:
        """A whole page, with charts."""
        return interruptible(lambda: self._render("html"))

    def __repr__(self) -> str:
        return self._render("text").rstrip()

    def _repr_html_(self) -> str:
        # The frame keeps the page's styles and script out of the notebook.
        page = html.escape(self.html())
        style = "width:100%;height:720px;border:0;resize:vertical"
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'


class Result(_Report):
    """One run. It prints as its report, and a notebook shows its page."""

    def __init__(self, opened: _native.Opened, path: Path) -> None:
        self._opened = opened
        self.path = path
        """Its folder, or the file that it was read from."""

    def _render(self, format: str) -> str:
        return self._opened.render(format).decode()

    @cached_property
    def _columns(self) -> list[tuple[str, str, list[Any]]]:
        return self._opened.columns()

    @property
    def requests(self) -> dict[str, list[Any]]:
        """The columns of `--format csv`, with a value for each measured request."""
        return {name: values for name, _, values in self._columns}

    def to_pandas(self) -> pandas.DataFrame:
        import pandas

        types = {"int": "Int64", "float": "Float64", "str": "string", "bool": "boolean"}
        return pandas.DataFrame(
            {name: pandas.array(values, dtype=types[kind]) for name, kind, values in self._columns}
        )

    def to_polars(self) -> polars.DataFrame:
        import polars

        types = {"int": int, "float": float, "str": str, "bool": bool}
        return polars.DataFrame(
            self.requests, {name: types[kind] for name, kind, _ in self._columns}
        )

    def write(self, file: StrPath, format: str) -> None:
        """In any format of `tokentime report`, such as "html", "csv" or "vllm"."""
        interruptible(lambda: self._opened.write(format, Path(file)))


class Comparison(_Report):
    """Whether `new` differs from `base`, by how much, and how surely."""

    def __init__(self, base: Result, new: Result, threshold: float) -> None:
        self.base, self.new, self._threshold = base, new, threshold

    def _render(self, format: str) -> str:
        return self.base._opened.compare(self.new._opened, self._threshold, format)

    @property
    def metrics(self) -> dict[str, dict[str, Any]]:
        """For each metric its `base`, `new`, `ratio`, `interval` and `verdict`."""
        return dict(self.summary["metrics"])

    def markdown(self) -> str:
        return self._render("markdown")


def load_all(
    path: StrPath, *, slo: Slos | None = None, price_per_hour: float | None = None
) -> list[Result]:
    """Every run in another tool's file."""
    words = ["report", *flags({"slo": slo, "price_per_hour": price_per_hour})]
    opened = interruptible(lambda: _native.open_all(Path(path), words))
    return [Result(one, Path(path).absolute()) for one in opened]


def load(path: StrPath, *, slo: Slos | None = None, price_per_hour: float | None = None) -> Result:
    """Opens a stored run, or another tool's file. "FILE#2" is a file's second run."""
    results = load_all(path, slo=slo, price_per_hour=price_per_hour)
    if len(results) != 1:
        advice = f"choose one, as in {path}#1, or use load_all"
        raise _native.Error(f"{path} holds {len(results)} runs; {advice}")
    return results[0]


def compare(
    base: Result | StrPath, new: Result | StrPath, *, threshold: float = 0.03
) -> Comparison:
    """Changes under `threshold`, a fraction, count as noise."""
    base, new = (side if isinstance(side, Result) else load(side) for side in (base, new))
    comparison = Comparison(base, new, threshold)
    interruptible(lambda: comparison.summary)
    return comparison


def merge(shards: Iterable[Result | StrPath], *, out: StrPath | None = None) -> Result:
    """Joins the shards of one run in the new folder `out`."""
    paths = [one.path if isinstance(one, Result) else Path(one) for one in shards]
    folder = new_folder(out)
    interruptible(lambda: _native.merge(paths, folder))
    return load(folder)


def new_folder(out: StrPath | None) -> Path:
    return (_native.dated_folder() if out is None else Path(out)).absolute()
