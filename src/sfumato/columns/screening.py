"""Which columns say nothing about clusters, and why."""

import re
from enum import IntEnum

import numpy as np

from sfumato.arrays import Array
from sfumato.columns.inputs import Names
from sfumato.columns.options import Declared
from sfumato.columns.parsing import Kind
from sfumato.columns.profile import Profile

# "id" as a word of its own, in snake_case or camelCase; "grid" and "PAID" are no match.
ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uid|uuid|identifier)($|[\W_]))|[a-z](ID|Id)$")
_MIN_DISTINCT = 12  # fewer distinct values may well be a scale or a set of answers


class Reason(IntEnum):
    """Why a column is left out."""

    USED = 0
    IGNORED = 1
    EMPTY = 2
    CONSTANT = 3
    IDENTIFIER = 4
    TIMESTAMP = 5
    FREE_TEXT = 6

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
}


def screen(
    profile: Profile, n_levels: Array, declared: Declared, names: Names, strict: bool
) -> Array:
    """A `Reason` for each column. Unless `strict`, only ignored and empty columns are left out."""
    reasons = np.zeros(len(profile.kinds), np.int8)
    reasons[profile.observed == 0] = Reason.EMPTY
    reasons[declared.ignored] = Reason.IGNORED
    if not strict:
        return reasons
    nominal = profile.kinds == Kind.NOMINAL
    n_observed = np.round(profile.n_rows * profile.observed / profile.total_weight)
    n_levels = np.maximum(n_levels, nominal * profile.n_distinct)  # counted, but too many to list
    mostly_distinct = (n_levels >= _MIN_DISTINCT) & (n_levels >= n_observed / 2)
    suspects = {
        Reason.CONSTANT: np.where(nominal, n_levels == 1, profile.low == profile.high),
        Reason.FREE_TEXT: nominal & mostly_distinct,
        Reason.IDENTIFIER: _identifiers(profile, n_observed, names),
        Reason.TIMESTAMP: profile.kinds == Kind.DATE,
    }
    for reason, marks in suspects.items():
        marks = marks & (reasons == Reason.USED) & ~declared.kept
        # A suspect stays if it is all that there is to cluster on.
        if marks.sum() < np.sum(reasons == Reason.USED):
            reasons[marks] = reason
    return reasons


def _identifiers(profile: Profile, n_observed: Array, names: Names) -> Array:
    n_distinct = np.where(profile.kinds == Kind.NUMBER, profile.n_distinct, 0)
    varied = n_distinct >= _MIN_DISTINCT
    distinct = varied & (n_distinct >= 0.9 * n_observed)
    fills_range = n_distinct / 2 >= 0.75 * (profile.high / 2 - profile.low / 2)
    # Serial numbers and epoch times skip values, but are long and come in order.
    serial = profile.monotone & (profile.low >= 1e8)
    marks = distinct & (fills_range | serial)
    if names is not None:
        for column in np.flatnonzero(varied & (n_distinct >= n_observed / 4)).tolist():
            marks[column] |= bool(ID_NAME.search(str(names[column])))
    return marks
