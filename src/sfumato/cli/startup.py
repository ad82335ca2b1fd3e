"""Cheaper imports, in a process that runs only one command. They outlast clustering a small table.

Imports make over 100,000 objects that live to the end, so these are kept from the garbage
collector. And large modules that our libraries import but seldom use are loaded on first use.
"""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module
from types import ModuleType
from typing import Any

_SELDOM_USED = "scipy.stats", "numpy.f2py", "numpy.testing"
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
    for name in _SELDOM_USED:
        if name not in sys.modules:
            _defer(name)
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _defer(name: str) -> None:
    """Put a stand-in for the module `name`, which imports it when something in it is needed.

    `importlib.util.LazyLoader` does not serve, since an import statement loads its modules.
    """

    def load(attribute: str) -> Any:
        # Tools that walk over all modules ask for attributes such as __file__.
        if attribute.startswith("__") and attribute not in ("__path__", "__all__"):
            raise AttributeError(attribute)
        if sys.modules.get(name) is stand_in:
            del sys.modules[name]
        return getattr(import_module(name), attribute)

    stand_in = sys.modules[name] = ModuleType(name)
    vars(stand_in)["__getattr__"] = load
    package, _, module = name.rpartition(".")
    setattr(import_module(package), module, stand_in)
