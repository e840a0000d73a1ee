"""What `tokentime.run` needs of an engine."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from tokentime._native import Error, Request
from tokentime._options import StrPath
from tokentime._recorder import Recorder

Submit = Callable[[int | None], Request]
"""Starts a request's clock. It takes the prompt's length, if the engine knows it."""


@dataclass(frozen=True)
class Prompt:
    """One request of a workload. Send the first that it has of `token_ids`, `messages`, `text`."""

    text: str
    messages: list[dict[str, Any]] | None
    token_ids: list[int] | None
    max_tokens: int
    ignore_eos: bool
    sampling: dict[str, Any]
    """`temperature`, `top_p`, `top_k` and the members of `extra_body`, where they were given."""


class Engine(ABC):
    """Subclass this to run tokentime's workloads on an engine of your own."""

    name: str | None = None
    model: str | None = None
    tokenizer: Any = None
    """One of Hugging Face's, which makes the lengths of prompts exact."""
    can_ignore_eos: bool = True
    takes_token_ids: bool = True
    default_length: int | None = None
    """The tokens in each prompt and reply, if tokentime's own default is too long for it."""

    @abstractmethod
    def add(self, prompt: Prompt, submit: Submit) -> None:
        """Calls `submit` once, and hands the prompt to the engine without waiting for it."""

    @abstractmethod
    def step(self, timeout: float) -> None:
        """Does some work and records its events. One that only waits does so for `timeout` s."""

    def abort(self) -> None:  # noqa: B027
        """Drops the requests that are still running."""

    def notes(self) -> list[str]:
        """What a reader of the report should know of how this engine is timed."""
        return []

    @property
    def has_chat_template(self) -> bool:
        return bool(getattr(self.tokenizer, "chat_template", None))

    def recorder(self, out: StrPath | None = None, *, save_text: bool = False) -> Recorder:
        """One that names this engine and its model."""
        recorder = Recorder(out, model=self.model, engine=self.name, save_text=save_text)
        for note in self.notes():
            recorder.note(note)
        return recorder

    def _text(self, prompt: Prompt) -> str:
        return prompt.text if prompt.messages is None else self._chat_text(prompt.messages)

    def _chat_text(self, messages: list[dict[str, Any]]) -> str:
        if not self.has_chat_template:
            raise Error('the tokenizer has no chat template; use api="completions"')
        settings = {"tokenize": False, "add_generation_prompt": True}
        return str(self.tokenizer.apply_chat_template(messages, **settings))

    def _ids(self, prompt: Prompt) -> list[int]:
        if prompt.token_ids is not None:
            return prompt.token_ids
        if self.tokenizer is None:
            raise Error("the adapter has no tokenizer; give it one, or use token_ids=True")
        # A chat template has the special tokens in it.
        is_plain = prompt.messages is None
        return list(self.tokenizer.encode(self._text(prompt), add_special_tokens=is_plain))


def prompt_text(prompt: Any) -> str | None:
    """A prompt in any of the forms that vLLM and TensorRT-LLM take, as text to be hashed."""
    if isinstance(prompt, Mapping):
        prompt = prompt.get("prompt") or prompt.get("prompt_token_ids")
    if isinstance(prompt, list):
        return " ".join(map(str, prompt))
    return prompt if isinstance(prompt, str) else None


def refuse_several(what: str, count: int | None) -> None:
    if count not in (None, 1):
        raise Error(
            f"{what} asks for several replies, which cannot be timed as one; repeat the prompt"
        )
