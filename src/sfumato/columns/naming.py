"""What a column's name says, however a program has spelled it."""

import re
from collections.abc import Hashable
from functools import cache, lru_cache

import numpy as np

from sfumato.arrays import Array
from sfumato.columns.inputs import Names

_BETWEEN_WORDS = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])")
_LONGEST_NAME = 300
_AT_EACH_END = 1000


def words_of(name: Hashable) -> str:
    """`RespondentID`, `respondent_id` and `Respondent.Id` are all "respondent id"."""
    return _BETWEEN_WORDS.sub(" ", str(name)[:_LONGEST_NAME]).strip().lower()


@cache
def phrases(*alternatives: str) -> re.Pattern[str]:
    """A pattern for the result of `words_of`, in which words may also be run together."""
    return re.compile("|".join(alternatives).replace(" ", " ?"))


@lru_cache(maxsize=2**14)
def parts_of(name: Hashable) -> tuple[str, ...]:
    """The words of the name, and of both halves of "code (question)" or "code. question"."""
    text = str(name)
    return tuple(map(words_of, {text: 0, **dict.fromkeys(re.split(r" \(|\. ", text, maxsplit=1))}))


def at_the_ends(columns: Array) -> list[int]:
    """What describes a row stands before or after its genes, whose names need not be read."""
    return np.delete(columns, np.s_[_AT_EACH_END:-_AT_EACH_END]).tolist()


def named(pattern: re.Pattern[str], names: Names, among: Array) -> Array:
    """Those of the columns marked in `among` whose name, or a half of it, is this pattern."""
    marks = np.zeros(len(among), bool)
    for column in at_the_ends(np.flatnonzero(among)) if names is not None else ():
        marks[column] = any(map(pattern.fullmatch, parts_of(names[column])))  # type: ignore[index]
    return marks
