"""Pieces of messages that every layer shares."""

from collections.abc import Sequence
from typing import Any


def counted(count: int, noun: str) -> str:
    """A count with its noun, as in "1 row" or "1,200 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(values: Sequence[Any], most: int = 5) -> str:
    """The first few values, quoted and cut short, for a message."""
    texts = (str(value) for value in values[:most])
    shown = ", ".join(repr(text if len(text) <= 60 else text[:57] + "...") for text in texts)
    return shown if len(values) <= most else f"{shown} and {len(values) - most:,} more"


def spelled(option: str, value: str | None = None) -> str:
    """An option as it is typed on the command line and in Python, for a message."""
    flag = "--" + option.replace("_", "-")
    if value is None:
        return f"{flag} ({option}= in Python)"
    return f"{flag} {value!r} ({option}={value!r} in Python)"
