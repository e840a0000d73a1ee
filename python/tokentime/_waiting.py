"""Waits for native work in a way that Ctrl-C can end."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

T = TypeVar("T")


def started(work: Callable[[], T]) -> Future[T]:
    """On a thread that does not keep the program from exiting."""
    future: Future[T] = Future()

    def do() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=do, daemon=True, name="tokentime").start()
    return future


def awaited(future: Future[T]) -> T:
    # A signal that lands on another thread is handled only when this one wakes.
    while not wait([future], timeout=0.1).done:
        pass
    return future.result()


def interruptible(work: Callable[[], T]) -> T:
    return awaited(started(work))
