"""What each parameter may be. A name means the same in every estimator, so it is checked once.

An estimator inherits the descriptions of its parameters and attributes along with them.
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

Test = tuple[Callable[[Any], bool], str]

_INHERITED = "Parameters", "Attributes"
_HEADING = re.compile(r"\n\n([A-Z][\w ]+)\n-{3,}\n")
_FIRST = "n_clusters", "basis", "labels_", "membership_", "cluster_centers_"
_LAST = "init", "n_init", "max_iter", "tol", "n_jobs", "device", "verbose"


def _whole(least: int) -> Test:
    def test(value: Any) -> bool:
        return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least

    return test, f"an integer of {least} or more"


def _number(test: Callable[[Any], bool], text: str) -> Test:
    return lambda value: isinstance(value, Real) and math.isfinite(value) and test(value), text


def _one_of(*words: str | None) -> Test:
    def test(value: Any) -> bool:
        return isinstance(value, str | None) and value in words

    return test, ", ".join(map(repr, words))


def _listing(text: str) -> Test:
    return lambda value: hasattr(value, "__len__") and not isinstance(value, str), text


_AUTO, _NONE = _one_of("auto"), _one_of(None)
_ABOVE_0 = _number(lambda value: value > 0, "a number above 0")
_ABOVE_1 = _number(lambda value: value > 1, "a number above 1")
_FROM_0 = _number(lambda value: value >= 0, "a number of 0 or more")
_SHARE = _number(lambda value: 0 < value <= 1, "a number above 0 and at most 1")
_SEED: Test = (
    lambda value: isinstance(value, np.random.Generator | np.random.RandomState),
    "a generator",
)
_DEVICE: Test = lambda value: str(value).partition(":")[0] == "cuda", "'cuda'"

_ALLOWED: dict[str, list[Test]] = {
    "n_clusters": [_whole(1), _AUTO],
    "m": [_ABOVE_1, _AUTO],
    "ordinal": [(lambda value: isinstance(value, Mapping), "a dict of column to levels"), _NONE],
    "scale": [_one_of("auto", "range", "standard", "tfidf", None)],
    "kernel": [_one_of("auto", *KERNEL_NAMES), (callable, "a callable")],
    "gamma": [_ABOVE_0, _AUTO],
    "degree": [_whole(1)],
    "coef0": [_FROM_0],
    "rank": [_whole(1), _one_of("auto", None)],
    "smoothing": [_whole(0), _one_of("auto", None)],
    "LatentClass.smoothing": [_FROM_0],
    "distribution": [_one_of("auto", "binomial", "categorical", "multinomial")],
    "prototypes": [_one_of("feature", "input")],
    "feature_weights": [_one_of("auto", "relieff", None), _listing("a weight for each column")],
    "n_neighbors": [_whole(1), _AUTO],
    "search": [_one_of(*SEARCHES)],
    "population_size": [_whole(2)],
    "n_generations": [_whole(0), _AUTO],
    "init": [_one_of(*INITS), (lambda value: np.ndim(value) == 2, "one row for each cluster")],
    "n_init": [_whole(1)],
    "max_iter": [_whole(1)],
    "tol": [_FROM_0],
    "Admixture.tol": [_FROM_0, _AUTO],
    "a": [_FROM_0],
    "b": [_ABOVE_0],
    "eta": [_ABOVE_1],
    "alpha": [_SHARE],
    "shrinkage": [_SHARE],
    "n_features_to_select": [_whole(1), _number(lambda v: 0 < v < 1, "a share below 1"), _AUTO],
    "n_samples": [_whole(1), _NONE],
    "random_state": [_whole(0), _SEED, _NONE],
    "n_jobs": [
        (lambda value: isinstance(value, Integral) and value != 0, "a non-zero integer"),
        _NONE,
    ],
    "device": [_one_of("cpu"), _DEVICE],
}


def check_parameters(estimator: Any) -> None:
    for name, value in estimator.get_params(deep=False).items():
        keys = [*(f"{cls.__name__}.{name}" for cls in type(estimator).__mro__), name]
        tests = next(filter(None, map(_ALLOWED.get, keys)), None)
        if tests is not None and not any(test(value) for test, _ in tests):
            allowed = ", or ".join(text for _, text in tests)
            raise ValueError(f"{name}={value!r} is not valid. Use {allowed}.")


def generator_of(random_state: Any) -> np.random.Generator:
    """A generator of the fit's own. Only None draws on NumPy's global one, for a seed."""
    if random_state is None or isinstance(random_state, np.random.RandomState):
        random_state = check_random_state(random_state).randint(2**31)
    return np.random.default_rng(random_state)


@dataclass_transform(eq_default=False)
def with_parameters(cls: Any) -> Any:
    """Build `__init__` from the class's fields and its parents', and complete its docstring.

    A class describes only what it adds or changes. Defaults are taken from the fields.
    """
    summary, *rest = _HEADING.split(inspect.cleandoc(cls.__doc__ or ""))
    sections = dict(zip(rest[::2], rest[1::2], strict=True))
    cls._described = {heading: _entries(sections.pop(heading, "")) for heading in _INHERITED}
    cls = dataclass(repr=False, eq=False)(cls)
    sections = {heading: _with_inherited(cls, heading) for heading in _INHERITED} | sections
    parts = (f"{name}\n{'-' * len(name)}\n{text}" for name, text in sections.items() if text)
    cls.__doc__ = "\n\n".join([summary, *parts])
    return cls


def _entries(section: str) -> dict[str, str]:
    return {entry.partition(" ")[0]: entry for entry in re.findall(r"\w.*(?:\n .*)*", section)}


def _with_inherited(cls: Any, heading: str) -> str:
    """The most important first: a class's own entries come before most that it inherits."""
    entries: dict[str, str] = {}
    for parent in cls.__mro__:
        for name, entry in vars(parent).get("_described", {}).get(heading, {}).items():
            entries.setdefault(name, entry)
    for field in fields(cls):
        if field.name in entries:
            default = f", default={field.default!r}\n".replace("'", '"')
            entries[field.name] = entries[field.name].replace("\n", default, 1)
    middle = [name for name in entries if name not in _FIRST + _LAST]
    return "\n".join(entries[name] for name in (*_FIRST, *middle, *_LAST) if name in entries)
