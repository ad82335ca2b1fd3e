"""Exclude imported modules from garbage collection, in a process that runs only one command.

Imports make over 100,000 objects that live to the end. Searching them for cycles, again and again
while they load and once more at exit, takes longer than clustering a small table.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_owns_process = ContextVar("owns_process", default=False)


@contextmanager
def owning_process() -> Iterator[None]:
    """Mark work after which the process ends. Exit handlers still run and streams are flushed."""
    token = _owns_process.set(True)
    try:
        yield
    finally:
        _owns_process.reset(token)
        gc.freeze()


@contextmanager
def importing() -> Iterator[None]:
    """Freeze the objects made in the block. Later ones are collected, as cycles can hold data."""
    if not _owns_process.get():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
