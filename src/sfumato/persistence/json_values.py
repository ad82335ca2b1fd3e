"""Convert Python values to JSON trees and back.

A value that JSON lacks becomes an object with one key, its tag: {"tuple": [1, 2]}. A numeric array
is stored outside the tree, which holds only its name.
"""

import datetime
import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

ARRAY_KINDS = "biuf"  # the dtype kinds that a model file may hold


class JsonEncoder:
    """Turns values into JSON-ready trees, and collects their arrays in `arrays`."""

    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self._names: dict[int, str] = {}

    def __call__(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if value is None or isinstance(value, bool | int | str):
            return value
        if isinstance(value, float):
            return value if math.isfinite(value) else {"float": repr(value)}
        if isinstance(value, Mapping) and _is_plain_object(value):
            return {name: self(item) for name, item in value.items()}
        if isinstance(value, Mapping):
            return {"dict": [[self(key), self(item)] for key, item in value.items()]}
        if isinstance(value, tuple):
            return {"tuple": list(map(self, value))}
        if isinstance(value, list | range | set | frozenset | pd.Index):
            return list(map(self, value))
        if isinstance(value, datetime.date):
            return {"timestamp": value.isoformat()}
        return self._encode_array_like(value)

    def _encode_array_like(self, value: Any) -> Any:
        if isinstance(value, np.ndarray) and value.dtype.kind in ARRAY_KINDS:
            name = self._names.setdefault(id(value), f"array_{len(self._names)}")
            self.arrays[name] = value
            return {"array": name}
        if isinstance(value, np.ndarray):
            return {"objects": [list(value.shape), self(value.ravel().tolist())]}
        if sparse.issparse(value):
            matrix = sparse.csr_array(value)
            return {"csr": self([matrix.data, matrix.indices, matrix.indptr, matrix.shape])}
        if isinstance(value, pd.Series):
            return {"series": self([value.tolist(), value.index, value.index.name, value.name])}
        if isinstance(value, pd.DataFrame):
            return {"frame": self(dict(value.items()))}
        description = "a function" if inspect.isroutine(value) else f"a {type(value).__name__}"
        raise ValueError(f"A model file holds only data, and cannot hold {description}.")


def decode(tree: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    """Invert `JsonEncoder`. A malformed tree raises an exception."""
    if isinstance(tree, list):
        return [decode(item, arrays) for item in tree]
    if not isinstance(tree, dict):
        return tree
    if _is_plain_object(tree):
        return {name: decode(item, arrays) for name, item in tree.items()}
    ((tag, content),) = tree.items()
    return arrays[content] if tag == "array" else _BUILDERS[tag](decode(content, arrays))


def _is_plain_object(mapping: Mapping[Any, Any]) -> bool:
    """Whether `mapping` can be a JSON object as it is, and not be mistaken for a tagged value."""
    is_tagged = len(mapping) == 1 and mapping.keys() <= {"array", *_BUILDERS}
    return not is_tagged and all(isinstance(key, str) for key in mapping)


def _build_object_array(content: list[Any]) -> np.ndarray:
    shape, items = content
    return np.fromiter(items, object, len(items)).reshape(shape)


def _build_csr(content: list[Any]) -> sparse.csr_array:
    *parts, shape = content
    matrix = sparse.csr_array(tuple(parts), shape)
    matrix.check_format(full_check=True)
    return matrix


def _build_series(content: list[Any]) -> pd.Series:
    values, index, index_name, name = content
    return pd.Series(list(values), pd.Index(list(index), name=index_name), name=name)


_BUILDERS: dict[str, Callable[[Any], Any]] = {
    "float": float,
    "tuple": tuple,
    "dict": dict,
    "timestamp": pd.Timestamp,
    "objects": _build_object_array,
    "csr": _build_csr,
    "series": _build_series,
    "frame": pd.DataFrame,
}
