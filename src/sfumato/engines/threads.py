"""One thread pool for all kernels, with BLAS held to one thread while it is in use."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, TypeVar

from joblib import cpu_count
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

# Pool threads start from the default, so a nested map runs serially and cannot deadlock.
_n_threads: ContextVar[int] = ContextVar("n_threads", default=1)
_n_cores = cache(cpu_count)


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max(_n_cores(), 4), thread_name_prefix="sfumato")


class _SerialBlas:
    """Counts its users, because the limit is process-wide and fits may overlap."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.users = 0
        self.controller: ThreadpoolController | None = None
        self.limit: Any = None

    def __enter__(self) -> None:
        with self.lock:
            if self.users == 0:
                self.controller = self.controller or ThreadpoolController().select(user_api="blas")
                self.limit = self.controller.limit(limits=1)
            self.users += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.users -= 1
            if self.users == 0:
                self.limit.restore_original_limits()


_serial_blas = _SerialBlas()


def _after_fork() -> None:
    _pool.cache_clear()
    _serial_blas.lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


@contextmanager
def running(n_jobs: int | None = None) -> Iterator[None]:
    """Let `parallel_map` use `n_jobs` threads: None or -1 is every core, -2 all but one."""
    n_jobs = n_jobs or -1
    token = _n_threads.set(n_jobs if n_jobs > 0 else max(_n_cores() + 1 + n_jobs, 1))
    try:
        with _serial_blas:
            yield
    finally:
        _n_threads.reset(token)


def parallel_map(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`function` of each item, in order. The calling thread takes its share of the work."""
    n_helpers = min(_n_threads.get(), len(items)) - 1
    if n_helpers < 1:
        return [function(item) for item in items]
    results: list[Any] = [None] * len(items)
    waiting = list(reversed(range(len(items))))

    def work() -> None:
        while True:
            try:
                index = waiting.pop()
            except IndexError:
                return
            results[index] = function(items[index])

    helpers = [_pool().submit(work) for _ in range(n_helpers)]
    token = _n_threads.set(1)
    try:
        work()
    finally:
        waiting.clear()  # after an error or Ctrl-C the helpers stop too
        _n_threads.reset(token)
    for helper in helpers:
        if not helper.cancel():
            helper.result()
    return results
