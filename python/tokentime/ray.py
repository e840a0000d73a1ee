"""Runs the shards of one load on a Ray cluster, and merges them. Needs `tokentime[ray]`."""

from __future__ import annotations

import os
import random
import tempfile
import time
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tokentime import _native
from tokentime._measuring import Interrupted
from tokentime._options import Keywords, Options, keywords, measuring_keywords, urls
from tokentime._results import Result, merge, new_folder
from tokentime._run import checked

try:
    import ray
except ImportError as error:
    raise ImportError("this needs Ray: pip install 'tokentime[ray]'") from error

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["run"]

READY_S = 120
STOPPING_S = 15

_Files = dict[str, bytes]


class ShardWorker:
    """A Ray actor. `stop` runs beside `measure`, on a second thread."""

    def __init__(self) -> None:
        self._stop = _native.Stop()

    def ready(self) -> None:
        pass

    def measure(self, given: Keywords, keys: dict[str, str]) -> tuple[_Files, list[str]]:
        """The shard's files, and what went wrong or is worth a warning."""
        os.environ.update(keys)
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch, "run")
            try:
                settings = _native.Settings("run", given + keywords({"out": folder}))
                _, error = _native.measure_run(settings, self._stop)
            except _native.Error as refusal:
                return {}, [str(refusal)]
            files = {file.name: file.read_bytes() for file in folder.iterdir()}
            return files, settings.notes + ([] if error is None else [error])

    def stop(self) -> None:
        self._stop.set()


def run(
    url: str | Sequence[str],
    *,
    shards: int,
    start_in: float = 10.0,
    actor_options: dict[str, Any] | None = None,
    **options: Unpack[Options],
) -> Result:
    """Like `tokentime.run`, with the load split among `shards` actors.

    They start together, `start_in` seconds after all are up, which must cover their warm-up.
    `out` gets a folder for each shard, and `merged`. If a worker is lost, the result is partial.
    """
    folder = new_folder(options.pop("out", None))
    shard_keywords = _shard_keywords(url, shards, options)
    if folder.exists() and any(folder.iterdir()):
        raise _native.Error(
            f"{folder} is not empty, and a run is never overwritten; give another out"
        )
    # A shard that ran twice would send its requests twice.
    settings = {"num_cpus": 1, "scheduling_strategy": "SPREAD", **(actor_options or {})}
    kind: Any = ray.remote(ShardWorker)
    kind = kind.options(**(settings | {"max_restarts": 0, "max_concurrency": 2}))
    actors = [kind.remote() for _ in range(shards)]
    try:
        _wait_until_ready(actors)
        start = [] if options.get("start_at") else keywords({"start_at": time.time() + start_in})
        # The actors get only the keys that may go to these servers.
        names = _native.key_variables(list(urls(url)))
        keys = {name: os.environ[name] for name in names if name in os.environ}
        calls = [
            actor.measure.remote(given + start, keys)
            for actor, given in zip(actors, shard_keywords, strict=True)
        ]
        was_stopped = _wait_for(calls, actors)
        stored, errors = _collect(calls, folder)
    finally:
        for actor in actors:
            ray.kill(actor)
    if not stored:
        raise _native.Error(f"no shard was stored; {errors[0]}")
    for error in errors:
        warnings.warn(error, stacklevel=2)
    result = merge(stored, out=folder / "merged")
    if was_stopped:
        raise Interrupted(result)
    return checked(result)


def _shard_keywords(url: str | Sequence[str], shards: int, options: Options) -> list[Keywords]:
    if shards < 1 or "shard" in options or not urls(url):
        raise _native.Error("give a URL and `shards`, of 1 or more, and leave out `shard`")
    own: dict[str, Any] = {**options}
    if own.get("seed") is None:
        own["seed"] = random.SystemRandom().getrandbits(32)
    return [
        measuring_keywords({"url": urls(url)}, own | {"shard": f"{index}/{shards}"})
        for index in range(shards)
    ]


def _wait_until_ready(actors: list[Any]) -> None:
    calls = [actor.ready.remote() for actor in actors]
    ready, _ = ray.wait(calls, num_returns=len(calls), timeout=READY_S)
    if len(ready) < len(calls):
        raise _native.Error(
            f"Ray placed only {len(ready)} of {len(calls)} shards in {READY_S} s; "
            "add workers, or lower `shards` or the num_cpus of `actor_options`"
        )


def _wait_for(calls: list[Any], actors: list[Any]) -> bool:
    """True if Ctrl-C stopped them."""
    try:
        ray.wait(calls, num_returns=len(calls))
    except KeyboardInterrupt:
        for actor in actors:
            actor.stop.remote()
        ray.wait(calls, num_returns=len(calls), timeout=STOPPING_S)
        return True
    return False


def _collect(calls: list[Any], folder: Path) -> tuple[list[Path], list[str]]:
    """The folder of each shard that came back, and what went wrong with any."""
    stored: list[Path] = []
    errors: list[str] = []
    for index, call in enumerate(calls):
        try:
            files, messages = ray.get(call, timeout=STOPPING_S)
        except ray.exceptions.RayError as loss:
            files, messages = {}, [f"its worker was lost ({type(loss).__name__})"]
        errors += [f"shard {index}: {message}" for message in messages]
        if files:
            stored.append(folder / f"shard-{index}")
            stored[-1].mkdir(parents=True)
        for name, content in files.items():
            (stored[-1] / name).write_bytes(content)
    return stored, errors
