"""What is known of one column."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple


class Kind(IntEnum):
    NUMBER = 0
    DATE = 1  # a number of days since 1970
    ORDERED = 2
    CATEGORY = 3


class Reason(IntEnum):
    """Why a column is left out."""

    USED = 0
    IGNORED = 1
    EMPTY = 2
    CONSTANT = 3
    IDENTIFIER = 4
    TIMESTAMP = 5
    FREE_TEXT = 6
    WEIGHT = 7

    @property
    def text(self) -> str:
        return _TEXTS[self]


_TEXTS = {
    Reason.USED: "used",
    Reason.IGNORED: "ignored on request",
    Reason.EMPTY: "empty",
    Reason.CONSTANT: "constant",
    Reason.IDENTIFIER: "identifier",
    Reason.TIMESTAMP: "timestamp",
    Reason.FREE_TEXT: "identifier or free text",
    Reason.WEIGHT: "row weights",
}


class ColumnReading(NamedTuple):
    """How one column was read."""

    kind: str  # "number", "category", "ordered", "tick", "date" or "text"
    levels: Sequence[str] = ()
    missing: Sequence[str] = ()  # the marks that were found, blank cells aside
    notes: Sequence[str] = ()
    declared_missing: Sequence[str] = ()  # the user's own marks, found or not
