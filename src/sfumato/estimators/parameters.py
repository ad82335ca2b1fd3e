"""Declare, document and validate the estimators' parameters.

A parameter means the same in every estimator, so one table holds the constraints. An estimator
inherits the docstring entries of its parameters and attributes along with them.
"""

import inspect
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any, dataclass_transform

import numpy as np
from sklearn.utils import check_random_state

from sfumato.optimize.restarts import INITS, SEARCHES
from sfumato.transforms.kernels import KERNEL_NAMES

Constraint = tuple[Callable[[Any], bool], str]  # a predicate, and its wording in the error message

_INHERITED_SECTIONS = "Parameters", "Attributes"
_HEADING = re.compile(r"\n\n([A-Z][\w ]+)\n-{3,}\n")
_LISTED_FIRST = "n_clusters", "basis", "labels_", "membership_", "cluster_centers_"
_LISTED_LAST = "init", "n_init", "max_iter", "tol", "n_jobs", "device", "verbose"


def _integer(minimum: int) -> Constraint:
    def test(value: Any) -> bool:
        return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= minimum

    return test, f"an integer of {minimum} or more"


def _number(test: Callable[[Any], bool], text: str) -> Constraint:
    return lambda value: isinstance(value, Real) and math.isfinite(value) and test(value), text


def _one_of(*words: str | None) -> Constraint:
    def test(value: Any) -> bool:
        return isinstance(value, str | None) and value in words

    return test, ", ".join(map(repr, words))


def _sequence(text: str) -> Constraint:
    return lambda value: hasattr(value, "__len__") and not isinstance(value, str), text


_AUTO, _NONE = _one_of("auto"), _one_of(None)
_POSITIVE = _number(lambda value: value > 0, "a number above 0")
_ABOVE_1 = _number(lambda value: value > 1, "a number above 1")
_NON_NEGATIVE = _number(lambda value: value >= 0, "a number of 0 or more")
_FRACTION = _number(lambda value: 0 < value <= 1, "a number above 0 and at most 1")
_GENERATOR: Constraint = (
    lambda value: isinstance(value, np.random.Generator | np.random.RandomState),
    "a generator",
)
_DEVICE: Constraint = lambda value: str(value).partition(":")[0] == "cuda", "'cuda'"

# A value must meet one of its constraints. A key of "Class.name" overrides "name" in that class.
_CONSTRAINTS: dict[str, list[Constraint]] = {
    "n_clusters": [_integer(1), _AUTO],
    "m": [_ABOVE_1, _AUTO],
    "ordinal": [(lambda value: isinstance(value, Mapping), "a dict of column to levels"), _NONE],
    "scale": [_one_of("auto", "range", "standard", "tfidf", "hellinger", None)],
    "kernel": [_one_of("auto", *KERNEL_NAMES, "distances"), (callable, "a callable")],
    "gamma": [_POSITIVE, _AUTO],
    "degree": [_integer(1)],
    "coef0": [_NON_NEGATIVE],
    "rank": [_integer(1), _one_of("auto", None)],
    "smoothing": [_integer(0), _one_of("auto", None)],
    "LatentClass.smoothing": [_NON_NEGATIVE, _AUTO],
    "covariance_type": [_one_of("diag", "tied_diag", "tied", "full")],
    "weight_type": [_one_of("auto", "frequency", "sampling")],
    "distribution": [_one_of("auto", "binomial", "categorical", "multinomial")],
    "prototypes": [_one_of("feature", "input")],
    "feature_weights": [_one_of("auto", "relieff", None), _sequence("a weight for each column")],
    "n_neighbors": [_integer(1), _AUTO],
    "search": [_one_of(*SEARCHES)],
    "population_size": [_integer(2)],
    "n_generations": [_integer(0), _AUTO],
    "init": [_one_of(*INITS), (lambda value: np.ndim(value) == 2, "one row for each cluster")],
    "n_init": [_integer(1)],
    "max_iter": [_integer(1)],
    "tol": [_NON_NEGATIVE],
    "Admixture.tol": [_NON_NEGATIVE, _AUTO],
    "a": [_NON_NEGATIVE],
    "b": [_POSITIVE],
    "eta": [_ABOVE_1],
    "alpha": [_FRACTION],
    "shrinkage": [_FRACTION],
    "n_features_to_select": [_integer(1), _number(lambda v: 0 < v < 1, "a share below 1"), _AUTO],
    "n_samples": [_integer(1), _NONE],
    "random_state": [_integer(0), _GENERATOR, _NONE],
    "n_jobs": [
        (lambda value: isinstance(value, Integral) and value != 0, "a non-zero integer"),
        _NONE,
    ],
    "device": [_one_of("cpu"), _DEVICE],
}


def check_parameters(estimator: Any) -> None:
    """Raise a ValueError for the first parameter that meets none of its constraints."""
    for name, value in estimator.get_params(deep=False).items():
        keys = [*(f"{cls.__name__}.{name}" for cls in type(estimator).__mro__), name]
        constraints = next(filter(None, map(_CONSTRAINTS.get, keys)), None)
        if constraints is not None and not any(test(value) for test, _ in constraints):
            allowed = ", or ".join(text for _, text in constraints)
            raise ValueError(f"{name}={value!r} is not valid. Use {allowed}.")


def make_rng(random_state: Any) -> np.random.Generator:
    """Turn `random_state` into a Generator. Only None takes a seed from NumPy's global state."""
    if random_state is None or isinstance(random_state, np.random.RandomState):
        random_state = check_random_state(random_state).randint(2**31)
    return np.random.default_rng(random_state)


@dataclass_transform(eq_default=False)
def with_parameters(cls: Any) -> Any:
    """Build `__init__` from the class's fields and its parents', and complete its docstring.

    A class describes only what it adds or changes. Defaults are taken from the fields.
    """
    summary, *pieces = _HEADING.split(inspect.cleandoc(cls.__doc__ or ""))
    sections = dict(zip(pieces[::2], pieces[1::2], strict=True))
    cls._doc_entries = {
        heading: _parse_entries(sections.pop(heading, "")) for heading in _INHERITED_SECTIONS
    }
    cls = dataclass(repr=False, eq=False)(cls)
    sections = {heading: _merge_section(cls, heading) for heading in _INHERITED_SECTIONS} | sections
    parts = (f"{name}\n{'-' * len(name)}\n{text}" for name, text in sections.items() if text)
    cls.__doc__ = "\n\n".join([summary, *parts])
    return cls


def _parse_entries(section: str) -> dict[str, str]:
    """Split a numpydoc section into its entries, by name."""
    return {entry.partition(" ")[0]: entry for entry in re.findall(r"\w.*(?:\n .*)*", section)}


def _merge_section(cls: Any, heading: str) -> str:
    """The section `heading` with the entries of all base classes, and with default values.

    Between `_LISTED_FIRST` and `_LISTED_LAST`, a class's entries precede the inherited ones.
    """
    entries: dict[str, str] = {}
    for parent in cls.__mro__:
        for name, entry in vars(parent).get("_doc_entries", {}).get(heading, {}).items():
            entries.setdefault(name, entry)
    for field in fields(cls):
        if field.name in entries:
            default = f", default={field.default!r}\n".replace("'", '"')
            entries[field.name] = entries[field.name].replace("\n", default, 1)
    middle = [name for name in entries if name not in _LISTED_FIRST + _LISTED_LAST]
    return "\n".join(
        entries[name] for name in (*_LISTED_FIRST, *middle, *_LISTED_LAST) if name in entries
    )
