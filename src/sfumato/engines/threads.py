"""One thread pool for all kernels, with BLAS held to one thread while it is in use."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, TypeVar

import numpy as np
from joblib import cpu_count
from threadpoolctl import ThreadpoolController

from sfumato import _OMP_NUM_THREADS

Item = TypeVar("Item")
Result = TypeVar("Result")

_n_threads: ContextVar[int] = ContextVar("n_threads")
_n_cores = cache(cpu_count)


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max(_n_cores(), 4), thread_name_prefix="sfumato")


@cache
def _blas() -> tuple[ThreadpoolController, threading.Lock]:
    return ThreadpoolController().select(user_api="blas"), threading.Lock()


@contextmanager
def _serial_blas() -> Iterator[None]:
    """Limit BLAS to one thread.

    If the limit is already in place it is left alone. Otherwise an overlapping call would save the
    limit as the original value, and restore it for good.
    """
    controller, lock = _blas()
    with ExitStack() as stack:
        with lock:
            if any(library.num_threads != 1 for library in controller.lib_controllers):
                stack.enter_context(controller.limit(limits=1))
        yield


@cache
def _keep_freed_memory() -> None:
    """Allocate and free one large block, which raises glibc's dynamic trim threshold.

    glibc returns free memory beyond twice the largest block that was ever freed. Without this, each
    chunk's temporary arrays cause new page faults, which can double the time of a long fit.
    """
    np.empty(2**25 - 2**16, np.uint8)  # glibc ignores a block of 32 MB or more


def _after_fork() -> None:
    _pool.cache_clear()
    _blas.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def _default_n_jobs() -> int:
    # The variable may list a number for each nesting level.
    outermost = _OMP_NUM_THREADS.partition(",")[0].strip()
    return (outermost.isdecimal() and int(outermost)) or -1


@contextmanager
def running(n_jobs: int | None = None) -> Iterator[None]:
    """Let `parallel_map` use `n_jobs` threads: -1 is every core, -2 all but one.

    None is what an enclosing call allows, or else OMP_NUM_THREADS, or else every core.
    """
    _keep_freed_memory()
    n_jobs = n_jobs or _n_threads.get(None) or _default_n_jobs()
    token = _n_threads.set(n_jobs if n_jobs > 0 else max(_n_cores() + 1 + n_jobs, 1))
    try:
        with _serial_blas():
            yield
    finally:
        _n_threads.reset(token)


def n_threads() -> int:
    """How many threads the enclosing `running` allows."""
    return _n_threads.get(1)


def parallel_map(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`function` of each item, in order. The calling thread does a share of the work."""
    n_workers = min(n_threads(), len(items)) - 1
    if n_workers < 1:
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

    def work_in_pool() -> None:
        with running(1):  # some builds of BLAS keep a limit for each thread
            work()

    futures = [_pool().submit(work_in_pool) for _ in range(n_workers)]
    token = _n_threads.set(1)  # a nested map runs serially, so it cannot deadlock
    try:
        work()
    finally:
        waiting.clear()  # after an error or Ctrl-C the workers stop too
        _n_threads.reset(token)
    for future in futures:
        if not future.cancel():
            future.result()
    return results
