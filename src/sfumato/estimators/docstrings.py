"""An estimator inherits the descriptions of its parameters and attributes along with them."""

import inspect
import re
from dataclasses import dataclass, fields
from typing import Any, dataclass_transform

_INHERITED = "Parameters", "Attributes"
_HEADING = re.compile(r"\n\n([A-Z][\w ]+)\n-{3,}\n")
_FIRST = "n_clusters", "basis", "labels_", "membership_", "cluster_centers_"
_LAST = "init", "n_init", "max_iter", "tol", "n_jobs", "device", "verbose"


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
