"""Keep the garbage collector off the libraries, in a process that only runs one command.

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
    """For work after which the process ends. Exit handlers still run and streams are flushed."""
    token = _owns_process.set(True)
    try:
        yield
    finally:
        _owns_process.reset(token)
        gc.freeze()


@contextmanager
def importing() -> Iterator[None]:
    """What is made within is never searched. The work after it is, since cycles can hold rows."""
    if not _owns_process.get():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
