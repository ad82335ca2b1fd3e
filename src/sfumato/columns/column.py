"""What is known of one column."""

from collections.abc import Sequence
from typing import NamedTuple


class ColumnReading(NamedTuple):
    """How one column was read."""

    kind: str  # "number", "category", "ordered", "tick", "date" or "text"
    levels: Sequence[str] = ()
    missing: Sequence[str] = ()  # the marks that were found, blank cells aside
    notes: Sequence[str] = ()
    declared_missing: Sequence[str] = ()  # the user's own marks, found or not
