"""Turns a stream's items, and whatever ends it, into a request's events."""

import inspect
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from tokentime._native import Request

Count = Callable[[Any], int] | None


@contextmanager
def ending(requests: Iterable[Request]) -> Iterator[None]:
    """Ends those that are still running, in the way that an exception calls for."""
    try:
        yield
    except BaseException as error:
        for request in [one for one in requests if not one.has_ended]:
            if isinstance(error, Exception):
                request.failed(error)
            elif isinstance(error, KeyboardInterrupt | SystemExit):
                request.unfinished()
            else:
                # The reader left its loop, or its task was cancelled.
                request.cancelled()
        raise


class _Reader:
    def __init__(self, request: Request, count: Count) -> None:
        self.request, self._count, self._total = request, count, 0
        if count is None:
            request.estimated()

    def take(self, item: Any) -> None:
        if self._count is not None:
            tokens = self._count(item)
        else:
            tokens = int(item is not None and not (isinstance(item, str | bytes) and not item))
        self.request.tokens(tokens)
        self._total += tokens

    def end(self) -> None:
        if self._total:
            self.request.finished()
        else:
            self.request.failed("the stream ended without a token")


def follow(source: Any, submit: Callable[[], Request], count: Count) -> Any:
    is_async = isinstance(source, AsyncIterable) or inspect.isawaitable(source)
    return (_follow_async if is_async else _follow_sync)(source, submit, count)


def _follow_sync(source: Any, submit: Callable[[], Request], count: Count) -> Iterator[Any]:
    reader = _Reader(submit(), count)
    try:
        with ending([reader.request]):
            for item in source:
                reader.take(item)
                yield item
        reader.end()
    finally:
        if inspect.isgenerator(source):
            source.close()


async def _follow_async(
    source: Any, submit: Callable[[], Request], count: Count
) -> AsyncIterator[Any]:
    reader = _Reader(submit(), count)
    try:
        with ending([reader.request]):
            if not isinstance(source, AsyncIterable):
                source = await source
            async for item in source:
                reader.take(item)
                yield item
        reader.end()
    finally:
        if inspect.isasyncgen(source):
            await source.aclose()
