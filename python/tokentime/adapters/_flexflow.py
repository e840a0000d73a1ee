"""FlexFlow Serve's `generate`, which returns only when every request has ended."""

from collections.abc import Callable
from dataclasses import dataclass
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
# Under this max_seq_length, tokentime's default lengths and a chat template may not fit.
MIN_ROOMY_LENGTH = 512


@dataclass(frozen=True)
class _Text:
    text: str
    is_chat: bool
    """A chat template has the start token in it, so FlexFlow must not add one."""


class FlexFlow(Engine):
    """Around a compiled `LLM` whose server has been started. The tokenizer is its model's."""

    name = "FlexFlow"
    can_ignore_eos = False
    takes_token_ids = False

    def __init__(self, llm: Any, tokenizer: Any = None) -> None:
        self._llm, self.model = llm, llm.model_name
        self.tokenizer = _tokenizer_of(llm) if tokenizer is None else tokenizer
        if llm.max_seq_length < MIN_ROOMY_LENGTH:
            self.default_length = llm.max_seq_length // 4
        self._waiting: list[tuple[_Text, int, Request]] = []

    def generate(self, recorder: Recorder, prompts: str | list[Any], **settings: Any) -> Any:
        """Calls `llm.generate`, and records each text or chat as a request."""
        is_one = isinstance(prompts, str) or (bool(prompts) and isinstance(prompts[0], dict))
        texts = [self._given(prompt) for prompt in ([prompts] if is_one else prompts)]
        asked = max(settings.get("max_new_tokens", 0), 0)
        lengths = [self._checked_length(text, asked) for text in texts]
        requests = [
            recorder.submitted(text.text, input_tokens=length, max_tokens=asked or None)
            for text, length in zip(texts, lengths, strict=True)
        ]
        echoes = [_left_of_chat(text.text) if text.is_chat else text.text for text in texts]
        return self._call(echoes, requests, lambda: self._llm.generate(prompts, **settings))

    def add(self, prompt: Prompt, submit: Submit) -> None:
        if prompt.token_ids is not None or prompt.sampling:
            raise Error("FlexFlow's generate takes neither token ids nor sampling options")
        text = _Text(self._text(prompt), is_chat=prompt.messages is not None)
        length = self._checked_length(text, prompt.max_tokens)
        self._waiting.append((text, prompt.max_tokens, submit(length)))

    def step(self, timeout: float) -> None:
        import flexflow.serve as ff

        batch, self._waiting = self._waiting, []
        own = [
            ff.Request(
                ff.RequestType.REQ_INFERENCE,
                prompt=text.text,
                max_new_tokens=limit,
                add_special_tokens=not text.is_chat,
            )
            for text, limit, _ in batch
        ]
        echoes = [text.text for text, _, _ in batch]
        self._call(echoes, [request for _, _, request in batch], lambda: self._llm.generate(own))

    def abort(self) -> None:
        self._waiting.clear()

    def notes(self) -> list[str]:
        return [WHOLE_CALLS]

    def _given(self, prompt: Any) -> _Text:
        if isinstance(prompt, str):
            return _Text(prompt, is_chat=False)
        if not isinstance(prompt, list):
            raise Error("give each prompt as text, or as a list of messages")
        return _Text(self._chat_text(prompt), is_chat=True)

    def _count(self, text: str) -> int:
        return len(self.tokenizer.encode(text, add_special_tokens=False))

    def _checked_length(self, text: _Text, reply_tokens: int) -> int:
        """FlexFlow drops a request that is too long, and then reads a result that is not there."""
        llm = self._llm
        has_start = llm.hf_config.bos_token_id is not None and llm.model_type.name != "FALCON"
        length = self._count(text.text) + (has_start and not text.is_chat)
        if length + reply_tokens >= llm.max_seq_length:
            raise Error(
                f"a prompt of {length} tokens and a reply of {reply_tokens} must together be under "
                f"FlexFlow's max_seq_length of {llm.max_seq_length}; shorten them, or compile the "
                "model with a larger max_seq_length"
            )
        return length

    def _call(self, echoes: list[str], requests: list[Request], call: Callable[[], Any]) -> Any:
        """`echoes` has what each result repeats before its reply."""
        with ending(requests):
            results = call()
        ended = perf_counter()
        for echo, request, result in zip(echoes, requests, results, strict=True):
            whole = result.output_text
            whole = whole.decode(errors="replace") if isinstance(whole, bytes) else whole
            start = whole.find(echo)
            reply = whole if start < 0 else whole[start + len(echo) :]
            # No token ids come back, so the reply is counted again.
            request.estimated()
            count = None if start < 0 else self._count(reply)
            request.finished(reply=reply, output_tokens=count, at=ended)
        return results


def _left_of_chat(text: str) -> str:
    """FlexFlow cuts a chat's prompt from its result, but only one byte for each character."""
    return text.encode()[len(text) :].decode(errors="replace")


def _tokenizer_of(llm: Any) -> Any:
    """FlexFlow loads one for Python only at its first chat."""
    if llm.tokenizer is not None:
        return llm.tokenizer
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(llm.model_name)
