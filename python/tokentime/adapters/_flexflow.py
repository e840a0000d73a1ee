"""FlexFlow Serve's `generate`, which returns only when every request has ended."""

from collections.abc import Callable
from time import perf_counter
from typing import Any

from tokentime._native import Error, Request
from tokentime._recorder import Recorder
from tokentime._streams import ending
from tokentime.adapters._engine import Engine, Prompt, Submit

WHOLE_CALLS = (
    "FlexFlow's generate does not stream, so there is no TTFT, and each request ends when its "
    "whole call does. Its output_file has each request's own latency and steps: "
    "give that file to tokentime.load."
)


class FlexFlow(Engine):
    """Around a compiled `LLM` whose server has been started. Token counts need a tokenizer."""

    name = "FlexFlow"
    can_ignore_eos = False
    takes_token_ids = False

    def __init__(self, llm: Any, tokenizer: Any = None) -> None:
        self._llm, self.model = llm, llm.model_name
        self.tokenizer = getattr(llm, "tokenizer", None) if tokenizer is None else tokenizer
        self._waiting: list[tuple[str, int, Request]] = []

    def generate(self, recorder: Recorder, prompts: str | list[str], **settings: Any) -> Any:
        """Calls `llm.generate`, and records each text as a request."""
        texts = [prompts] if isinstance(prompts, str) else prompts
        if not all(isinstance(text, str) for text in texts):
            raise Error("give the prompts as text; for a chat, apply its template first")
        asked = settings.get("max_new_tokens", -1)
        requests = [
            recorder.submitted(text, input_tokens=length, max_tokens=asked if asked > 0 else None)
            for text, length in zip(texts, list(map(self._length, texts)), strict=True)
        ]
        return self._call(texts, requests, lambda: self._llm.generate(prompts, **settings))

    def add(self, prompt: Prompt, submit: Submit) -> None:
        if prompt.token_ids is not None or prompt.sampling:
            raise Error("FlexFlow's generate takes neither token ids nor sampling options")
        text = self._text(prompt)
        self._waiting.append((text, prompt.max_tokens, submit(self._length(text))))

    def step(self, timeout: float) -> None:
        import flexflow.serve as ff

        batch, self._waiting = self._waiting, []
        kind = ff.RequestType.REQ_INFERENCE
        own = [ff.Request(kind, prompt=text, max_new_tokens=limit) for text, limit, _ in batch]
        texts, requests = [text for text, _, _ in batch], [request for _, _, request in batch]
        self._call(texts, requests, lambda: self._llm.generate(own))

    def abort(self) -> None:
        self._waiting.clear()

    def notes(self) -> list[str]:
        return [WHOLE_CALLS]

    def _length(self, text: str, is_reply: bool = False) -> int | None:
        if self.tokenizer is None:
            return None
        return len(self.tokenizer.encode(text, add_special_tokens=not is_reply))

    def _call(self, texts: list[str], requests: list[Request], call: Callable[[], Any]) -> Any:
        with ending(requests):
            results = call()
        ended = perf_counter()
        for text, request, result in zip(texts, requests, results, strict=True):
            # The text starts with the prompt, and no token ids come back, so it is counted again.
            whole = result.output_text
            whole = whole.decode(errors="replace") if isinstance(whole, bytes) else whole
            _, found, reply = whole.partition(text)
            request.estimated()
            count = self._length(reply, is_reply=True) if found else None
            request.finished(reply=reply if found else whole, output_tokens=count, at=ended)
        return results
