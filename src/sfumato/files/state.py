"""Fitted state as JSON and plain arrays, and back. Only the classes listed here can be built."""

import dataclasses
import datetime
import inspect
import math
import types
import typing
from collections.abc import Callable, Mapping
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

# Dataclasses and named tuples, by their name in the file, with the module that holds each.
STATE_CLASSES = {
    "Codes": "blocks.codes",
    "Dense": "blocks.dense",
    "Features": "blocks.features",
    "Matrix": "blocks.matrix",
    "Packed": "blocks.packing",
    "Sparse": "blocks.sparse",
    "Model": "model",
    "Fuzzy": "solver.rules",
    "Intuitionistic": "solver.rules",
    "NoiseCluster": "solver.rules",
    "Possibilistic": "solver.rules",
    "Euclidean": "spaces.euclidean",
    "GaussianInput": "spaces.input_space",
    "Modes": "spaces.input_space",
    "KernelMap": "spaces.kernel_map",
    "PrecomputedMap": "spaces.kernel_map",
    "Kernel": "spaces.kernels",
    "SpectralModel": "solver.spectral",
    "Bends": "spaces.conditioning",
    "Graph": "spaces.graph",
    "Nodes": "spaces.graph",
    "LowRankMap": "spaces.low_rank",
    "SpectralMap": "spaces.spectral_map",
    "Schema": "columns.description",
    "Vocabulary": "columns.vocabulary",
}
ARRAY_KINDS = "biuf"


class Encoder:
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
        name = type(value).__name__.replace("Columns", "Schema")
        if name in STATE_CLASSES and type(value) is _state_class(name):
            fields = {field: self(getattr(value, field)) for field in _field_types(name)}
            return {"state": [name, fields]}
        if isinstance(value, Mapping):
            return {"dict": [[self(key), self(item)] for key, item in value.items()]}
        if isinstance(value, tuple):
            return {"tuple": list(map(self, value))}
        if isinstance(value, list | range | set | frozenset | pd.Index):
            return list(map(self, value))
        if isinstance(value, datetime.date):
            return {"timestamp": value.isoformat()}
        return self._array_like(value)

    def _array_like(self, value: Any) -> Any:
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
        what = "a function" if inspect.isroutine(value) else f"a {type(value).__name__}"
        raise ValueError(f"A model file holds only data, and cannot hold {what}.")


def decode(tree: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    """The value that `Encoder` was given. A malformed tree raises."""
    if isinstance(tree, list):
        return [decode(item, arrays) for item in tree]
    if not isinstance(tree, dict):
        return tree
    ((tag, content),) = tree.items()
    if tag == "array":
        return arrays[content]
    if tag == "state":
        name, fields = content
        return _build(name, {field: decode(item, arrays) for field, item in fields.items()})
    return _BUILDERS[tag](decode(content, arrays))


def _objects(content: list[Any]) -> np.ndarray:
    shape, items = content
    return np.fromiter(items, object, len(items)).reshape(shape)


def _csr(content: list[Any]) -> sparse.csr_array:
    *parts, shape = content
    matrix = sparse.csr_array(tuple(parts), shape)
    matrix.check_format(full_check=True)
    return matrix


def _series(content: list[Any]) -> pd.Series:
    values, index, index_name, name = content
    return pd.Series(list(values), pd.Index(list(index), name=index_name), name=name)


_BUILDERS: dict[str, Callable[[Any], Any]] = {
    "float": float,
    "tuple": tuple,
    "dict": dict,
    "timestamp": pd.Timestamp,
    "objects": _objects,
    "csr": _csr,
    "series": _series,
    "frame": pd.DataFrame,
}


@cache
def _state_class(name: str) -> Any:
    if name not in STATE_CLASSES:
        raise ValueError(f"{name!r} is no part of a model.")
    return getattr(
        import_module(f"sfumato.{STATE_CLASSES[name]}"), name.replace("Schema", "Columns")
    )


@cache
def _field_types(name: str) -> dict[str, Any]:
    cls = _state_class(name)
    hints = typing.get_type_hints(cls)
    if dataclasses.is_dataclass(cls):  # a field that is no argument is a cache
        return {field.name: hints[field.name] for field in dataclasses.fields(cls) if field.init}
    return hints


def _build(name: str, fields: dict[str, Any]) -> Any:
    hints = _field_types(name)
    for field, value in fields.items():
        if not conforms(value, hints[field]):
            raise ValueError(f"{name}.{field} is a {type(value).__name__}.")
    return _state_class(name)(**fields)


def conforms(value: Any, hint: Any) -> bool:
    """Whether a value has the type that its field declares."""
    hint = getattr(hint, "__value__", hint)  # an alias, such as NumPy's NDArray
    origin, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return any(conforms(value, argument) for argument in arguments)
    if origin is Any:
        return True
    if getattr(origin, "_is_protocol", False):
        return type(value).__name__ in STATE_CLASSES and hasattr(value, "check")
    if not isinstance(value, int | float if origin is float else origin):
        return False
    if isinstance(value, list | tuple) and arguments and arguments[1:] in ((), (...,)):
        return all(conforms(item, arguments[0]) for item in value)
    return True
