"""The array alias and index arithmetic that every layer shares."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Record = dict[str, Any]  # a part of a model file: plain values and arrays, by name


def namespace(array: Any) -> Any:
    """The module of `array`, NumPy or PyTorch, so that a computation stays on its device."""
    return np if isinstance(array, np.ndarray) else sys.modules["torch"]


def starts_of(sizes: Array) -> Array:
    """Boundaries, shape (n + 1,), of n consecutive runs with the given sizes."""
    starts = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=starts[1:])
    return starts


def owners_of(starts: Array) -> Array:
    """The run that each element belongs to, given the boundaries of the runs."""
    return np.repeat(np.arange(len(starts) - 1), starts[1:] - starts[:-1])


def spans(length: int, size: int) -> list[slice]:
    """Consecutive slices of at most `size` that cover `length`."""
    size = max(size, 1)
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


def require(condition: Any, what: str) -> None:
    """Raise ValueError unless `condition` holds. It guards kernels, which check no bounds."""
    if not condition:
        raise ValueError(f"Inconsistent {what}.")


def all_positive(values: Array | float) -> bool:
    """Whether all `values` are finite and above 0."""
    return bool(np.all((values > 0) & np.isfinite(values)))


def within(indices: Array, stop: int) -> bool:
    """Whether `indices` are integers in [0, stop)."""
    if indices.dtype.kind not in "iu":
        return False
    return not indices.size or bool(indices.min() >= 0 and indices.max() < stop)
