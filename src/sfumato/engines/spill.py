"""Where this process keeps partitions between passes: in memory, then in a temporary file."""

import pickle
import shutil
import sys
import tempfile
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from typing import IO, Any

import numpy as np

# The rest goes to the file, which the system holds in its cache for as long as it has room.
MEMORY_BYTES = 2**28


def size_of(value: Any) -> int:
    """Bytes in the arrays of a tree of dataclasses, lists and tuples."""
    if isinstance(value, np.ndarray):
        return value.nbytes * (8 if value.dtype == object else 1)  # labels lie behind pointers
    if is_dataclass(value):
        return sum(size_of(getattr(value, field.name)) for field in fields(value))
    return sum(map(size_of, value)) if isinstance(value, list | tuple) else sys.getsizeof(value)


@dataclass(frozen=True)
class Kept:
    """A value that knows its size, by which a Dask worker decides what to spill."""

    value: Any

    def __call__(self) -> Any:
        return self.value

    def __sizeof__(self) -> int:
        return size_of(self.value)


class SpillStore:
    """The file has no name, so that nothing is left behind however the process ends."""

    def __init__(self, folder: str | None = None, memory_bytes: int | None = None) -> None:
        self.folder = folder or tempfile.gettempdir()
        self.memory_left = MEMORY_BYTES if memory_bytes is None else memory_bytes
        self.disk_left = shutil.disk_usage(self.folder).free // 2
        self.file: IO[bytes] | None = None
        self.lock = threading.Lock()

    def put(self, value: Any) -> Callable[[], Any] | None:
        """A function that gives the value back, or None if there is no room for it."""
        size = size_of(value)
        with self.lock:
            if size <= self.memory_left:
                self.memory_left -= size
                return Kept(value)
            if size > self.disk_left:
                return None
            self.disk_left -= size
            if self.file is None:
                self.file = tempfile.TemporaryFile(dir=self.folder)  # noqa: SIM115
                weakref.finalize(self, self.file.close)
            start = self.file.seek(0, 2)
            pickle.dump(value, self.file, pickle.HIGHEST_PROTOCOL)
        return _Spilled(self, start)

    def get(self, start: int) -> Any:
        assert self.file is not None
        with self.lock:
            self.file.seek(start)
            return pickle.load(self.file)


@dataclass(frozen=True)
class _Spilled:
    store: SpillStore
    start: int

    def __call__(self) -> Any:
        return self.store.get(self.start)

    def __reduce__(self) -> tuple[Any, ...]:
        return Kept, (self(),)  # another process cannot reach the file
