"""TensorRT-LLM's LLM API."""

from __future__ import annotations

import copy
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import cache
from typing import TYPE_CHECKING, Any

from tokentime._native import Request
from tokentime._recorder import Recorder
from tokentime._streams import ending
from tokentime._waiting import awaited
from tokentime.adapters._engine import Engine, Prompt, Submit, prompt_text, refuse_several

if TYPE_CHECKING:
    import asyncio


class TensorRtLlm(Engine):
    name = "TensorRT-LLM"

    def __init__(self, llm: Any) -> None:
        self._llm, self.model = llm, str(llm.args.model)
        # Its tokenizer wraps one of Hugging Face's.
        self.tokenizer = getattr(llm.tokenizer, "tokenizer", llm.tokenizer)
        self._running: set[Future[Any]] = set()

    def generate(
        self,
        recorder: Recorder,
        inputs: Any,
        sampling_params: Any = None,
        use_tqdm: bool = False,
        **settings: Any,
    ) -> Any:
        """Like `llm.generate`, but each prompt is streamed, and recorded as a request.

        No progress is shown, whatever `use_tqdm` is.
        """
        from tensorrt_llm import SamplingParams

        is_one = isinstance(inputs, str | Mapping) or (bool(inputs) and isinstance(inputs[0], int))
        prompts = [inputs] if is_one else inputs
        each = (
            sampling_params
            if isinstance(sampling_params, Sequence)
            else [sampling_params or SamplingParams()] * len(prompts)
        )
        for params in each:
            refuse_several("n", params.n)
            refuse_several("best_of", params.best_of)
        requests: list[Request] = []
        futures = []
        try:
            with ending(requests):
                for index, (prompt, params) in enumerate(zip(prompts, each, strict=True)):
                    # A list, such as one of `lora_request`s, has a value for each prompt.
                    own = {
                        name: value[index] if isinstance(value, list) else value
                        for name, value in settings.items()
                    }
                    requests.append(
                        recorder.submitted(prompt_text(prompt), max_tokens=params.max_tokens)
                    )
                    futures.append(self._start(requests[-1], prompt, params, own))
                outputs = [awaited(future) for future in futures]
        finally:
            self.abort()
        return outputs[0] if is_one else outputs

    def add(self, prompt: Prompt, submit: Submit) -> None:
        from tensorrt_llm import SamplingParams

        own = {"max_tokens": prompt.max_tokens, "ignore_eos": prompt.ignore_eos}
        if self.tokenizer is None and prompt.ignore_eos:
            # Without a tokenizer, the engine must be told its end token. This one never comes.
            own["end_id"] = -1
        params, ids = SamplingParams(**(own | prompt.sampling)), self._ids(prompt)
        self._start(submit(len(ids)), ids, params, {})

    def step(self, timeout: float) -> None:
        self._running = wait(self._running, timeout, FIRST_COMPLETED).not_done

    def abort(self) -> None:
        for future in self._running:
            future.cancel()
        self._running = set()

    def _start(
        self, request: Request, prompt: Any, params: Any, settings: dict[str, Any]
    ) -> Future[Any]:
        import asyncio

        params = copy.copy(params)
        params.return_perf_metrics = True
        future = asyncio.run_coroutine_threadsafe(
            self._follow(request, prompt, params, settings), _loop()
        )
        self._running.add(future)
        return future

    async def _follow(
        self, request: Request, prompt: Any, params: Any, settings: dict[str, Any]
    ) -> Any:
        with ending([request]):
            # A result belongs to the event loop that it was made in.
            result, made = self._llm.generate_async(prompt, params, streaming=True, **settings), 0
            try:
                async for output in result:
                    if request.has_ended:
                        return result
                    # At the end it removes a stop word's tokens, which took time all the same.
                    total = max(made, len(output.outputs[0].token_ids))
                    request.tokens(total - made)
                    made = total
                _end(request, result)
            finally:
                if not result.finished:
                    result.abort()
        return result


@cache
def _loop() -> asyncio.AbstractEventLoop:
    """One of our own, since a notebook's is already running."""
    import asyncio

    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True, name="tokentime").start()
    return loop


def _end(request: Request, result: Any) -> None:
    reply = result.outputs[0]
    if error := getattr(result, "error", None):
        request.failed(error)
        return
    if reply.finish_reason in ("cancelled", "timeout"):
        request.failed(f"TensorRT-LLM ended it with {reply.finish_reason!r}")
        return
    metrics = getattr(reply, "request_perf_metrics", None)
    timing, drafts = (
        getattr(metrics, name, None) for name in ("timing_metrics", "speculative_decoding")
    )
    # Its times are on a clock of its own, so only their difference is used. Zero means never set.
    if timing is not None and timing.arrival_time and timing.first_scheduled_time:
        queue = timing.first_scheduled_time - timing.arrival_time
        request.scheduled(at=request.submitted_at + queue.total_seconds())
    did_draft = drafts is not None and drafts.total_draft_tokens > 0
    request.finished(
        reason=reply.finish_reason,
        reply=reply.text,
        input_tokens=len(result.prompt_token_ids),
        drafted=getattr(drafts, "total_draft_tokens", None) if did_draft else None,
        accepted=getattr(drafts, "total_accepted_draft_tokens", None) if did_draft else None,
    )
