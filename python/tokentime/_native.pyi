from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, final

__all__ = [
    "VERSION",
    "Error",
    "Opened",
    "Recorder",
    "Request",
    "Script",
    "Stop",
    "dated_folder",
    "main",
    "measure",
    "merge",
    "open_all",
]

VERSION: str

class Error(Exception): ...

def main(words: list[str], program: list[str]) -> int: ...
def measure(words: list[str], stop: Stop) -> tuple[Path, str | None]: ...
def merge(shards: list[Path], folder: Path) -> None: ...
def dated_folder() -> Path: ...
def open_all(path: Path, flags: list[str]) -> list[Opened]: ...

@final
class Stop:
    def set(self) -> None: ...

@final
class Opened:
    def render(self, format: str) -> bytes: ...
    def write(self, format: str, file: Path) -> None: ...
    def compare(self, new: Opened, threshold: float, format: str) -> str: ...
    def columns(self) -> list[tuple[str, str, list[Any]]]: ...

@final
class Recorder:
    def __new__(
        cls,
        folder: Path,
        model: str | None,
        engine: str | None,
        save_text: bool,
        clock: Callable[[], float],
    ) -> Recorder: ...
    def submitted(
        self,
        prompt: str | None,
        input_tokens: int | None,
        max_tokens: int | None,
        warmup: bool,
        at: float | None,
    ) -> Request: ...
    def note(self, message: str) -> None: ...
    def close(self, is_whole: bool) -> None: ...

@final
class Request:
    @property
    def submitted_at(self) -> float: ...
    @property
    def has_ended(self) -> bool: ...
    def scheduled(self, *, at: float | None = None) -> None: ...
    def tokens(
        self,
        count: int = 1,
        *,
        steps: int | None = None,
        drafted: int | None = None,
        accepted: int | None = None,
        at: float | None = None,
    ) -> None: ...
    def estimated(self) -> None: ...
    def finished(
        self,
        *,
        reason: str | None = None,
        reply: str | None = None,
        input_tokens: int | None = None,
        output_tokens: int | None = None,
        cached_tokens: int | None = None,
        drafted: int | None = None,
        accepted: int | None = None,
        acceptance_histogram: Sequence[int] | None = None,
        at: float | None = None,
    ) -> None: ...
    def failed(self, error: BaseException | str, *, at: float | None = None) -> None: ...
    def cancelled(self, *, at: float | None = None) -> None: ...
    def unfinished(self, *, at: float | None = None) -> None: ...

@final
class Script:
    def __new__(
        cls,
        words: list[str],
        model: str | None,
        software: str | None,
        tokenizer: str | None,
        has_chat_template: bool,
    ) -> Script: ...
    def start(self, clock: Callable[[], float]) -> tuple[Recorder, Path]: ...
    def next_phase(self, recorder: Recorder) -> bool: ...
    def next(self, recorder: Recorder) -> str | float | None: ...
    def submit(self, recorder: Recorder, input_tokens: int | None) -> Request: ...
    def release(self, recorder: Recorder) -> None: ...
