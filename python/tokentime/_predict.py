"""Profiles a server, and predicts what a load would give."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal

from tokentime import _native
from tokentime._measuring import Failed, measure, read_settings
from tokentime._options import Share, StrPath, measuring_keywords, urls
from tokentime._reports import PLAIN
from tokentime._results import Result, load
from tokentime._sweep import SweepResult, load_sweep


class Profile:
    """A model of one server. It prints as the server's description, and `predict` takes it."""

    def __init__(self, path: StrPath) -> None:
        self.path = Path(path).absolute()
        """Its folder, with the runs and `model.json`."""
        self._text = self._render("text")

    def _render(self, format: str) -> str:
        return _native.render_profile(self.path, format, PLAIN).decode()

    @cached_property
    def model(self) -> dict[str, Any]:
        """What `model.json` holds."""
        return dict(json.loads(self._render("json")))

    def html(self) -> str:
        """A whole page, with charts."""
        return self._render("html")

    def __repr__(self) -> str:
        return self._text.rstrip()


Source = Profile | Result | SweepResult | StrPath


def profile(
    target: str | None = None,
    *,
    max_concurrency: int | None = None,
    max_tokens: int | None = None,
    **options: Any,
) -> Profile:
    """Probes a server, as `tokentime profile` does, and stores a model of it.

    `options` are `duration`, `out`, and those of `run` that say how to reach the server.
    """
    own = {"url": urls(target), "max_concurrency": max_concurrency, "max_tokens": max_tokens}
    settings = read_settings("profile", measuring_keywords(own, options))
    (folder, error), was_interrupted = measure(partial(_native.measure_profile, settings))
    if was_interrupted:
        raise KeyboardInterrupt(f"the runs so far are stored in {folder}")
    if error is not None:
        raise Failed(f"{error}; the runs are stored in {folder}")
    return Profile(folder)


def predict(
    sources: Source | Sequence[Source],
    *,
    set: Mapping[str, float | Sequence[float]] | None = None,
    search: Literal["concurrency", "rate", "replicas"] | None = None,
    max: float | None = None,
    attainment: Share | None = None,
    target_rate: float | None = None,
    verify: str | None = None,
    **options: Any,
) -> Result | SweepResult:
    """Says what a load would give, as `tokentime predict` does, and stores the answer.

    `options` are those of `run`. With a list or a search, the answer is a `SweepResult`.
    `set` supposes other limits, as in `{"max_num_seqs": [64, 128]}`.
    """
    is_list = isinstance(sources, Sequence) and not isinstance(sources, str)
    each: Any = sources if is_list else [sources]
    own = {
        "source": [getattr(source, "path", source) for source in each],
        "set": {name: _listed(values) for name, values in (set or {}).items()},
        "search": search,
        "max": max,
        "attainment": attainment,
        "target_rate": target_rate,
        "verify": verify,
    }
    settings = read_settings("predict", measuring_keywords(own, options))
    (folder, is_sweep, error), was_interrupted = measure(
        partial(_native.store_prediction, settings)
    )
    if was_interrupted:
        raise KeyboardInterrupt(f"the prediction is stored in {folder}")
    result = load_sweep(folder) if is_sweep else load(folder)
    if error is not None:
        raise Failed(error, result)
    return result


def _listed(values: float | Sequence[float]) -> str:
    return ",".join(map(str, values)) if isinstance(values, (list, tuple, range)) else str(values)
