"""Runs one of our workloads on an engine in this process. The Rust core says what is due."""

import json
import time
from collections.abc import Mapping
from typing import Any

from tokentime import _native
from tokentime._measuring import read_settings
from tokentime._native import Request
from tokentime._options import measuring_keywords
from tokentime._streams import ending
from tokentime._waiting import interruptible
from tokentime.adapters import Engine, Prompt

LONGEST_WAIT_S = 0.1
SOURCES_OF_LENGTHS = ("preset", "dataset", "trace", "config")


class Driver:
    def __init__(self, engine: Engine, options: Mapping[str, Any]) -> None:
        if options.get("progress"):
            raise _native.Error(
                "progress needs a server; leave it out for an engine in this process"
            )
        defaults: dict[str, Any] = {"no_ignore_eos": not engine.can_ignore_eos}
        if engine.default_length and not any(map(options.get, SOURCES_OF_LENGTHS)):
            defaults |= dict.fromkeys(("input_tokens", "output_tokens"), engine.default_length)
        settings = read_settings("run", measuring_keywords(defaults, options))
        about = (engine.model, engine.name, _text_of(engine.tokenizer), engine.has_chat_template)
        self._workload = interruptible(lambda: _native.Workload(settings, *about))
        self._recorder, folder = self._workload.start(time.perf_counter)
        self.folder = folder.absolute()
        self._engine = engine
        self._running: list[Request] = []
        self._has_added = False
        for note in engine.notes():
            self._recorder.note(note)

    def run(self) -> None:
        is_complete = False
        try:
            while self._workload.next_phase(self._recorder):
                self._run_phase()
            is_complete = True
        finally:
            self._recorder.close(is_complete)

    def _run_phase(self) -> None:
        try:
            with ending(self._running):
                while (due := self._workload.next(self._recorder)) is not None:
                    if isinstance(due, str):
                        self._add(Prompt(**json.loads(due)))
                    else:
                        self._step(min(due, LONGEST_WAIT_S))
        finally:
            for request in self._running:
                request.unfinished()
            if self._running:
                self._running.clear()
                self._engine.abort()

    def _add(self, prompt: Prompt) -> None:
        before = len(self._running)

        def submit(input_tokens: int | None) -> Request:
            self._running.append(self._workload.submit(self._recorder, input_tokens))
            return self._running[-1]

        try:
            self._engine.add(prompt, submit)
        except Exception as error:
            # One prompt may be refused for its length. If the first is, the engine is misused.
            if not self._has_added:
                raise
            (self._running[-1] if len(self._running) > before else submit(None)).failed(error)
        self._has_added = True

    def _step(self, seconds: float) -> None:
        if not self._running:
            time.sleep(seconds)
        elif not any(request.has_ended for request in self._running):
            self._engine.step(seconds)
        left = [request for request in self._running if not request.has_ended]
        for _ in range(len(self._running) - len(left)):
            self._workload.release(self._recorder)
        self._running[:] = left


def _text_of(tokenizer: Any) -> str | None:
    """Its tokenizer.json, if it has one."""
    backend = getattr(tokenizer, "backend_tokenizer", tokenizer)
    return str(backend.to_str()) if hasattr(backend, "to_str") else None
