"""Matching column names against the lexicon, and finding the columns that identify something."""

import re
from collections.abc import Hashable, Iterable
from functools import cache, lru_cache

import numpy as np
import pandas as pd

from sfumato.arrays import Array
from sfumato.columns.codebook import Kind
from sfumato.columns.inputs.containers import Names
from sfumato.columns.lexicon import pattern_of_names, words
from sfumato.columns.parsing.cells import MIN_DISTINCT, nearly_all_distinct
from sfumato.columns.summary import ColumnSummary

_BETWEEN_WORDS = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])")
_LONGEST_NAME = 300
_AT_EACH_END = 1000
_MEASUREMENT = re.compile(r"-?\d*[.,]\d+|.*\d:\d\d.*")
_LONGEST_ID, _ROWS_JUDGED = 64, 10_000
_SERIAL_DIGITS, _ROWS_PER_SERIAL = 7, 10


def words_of(name: Hashable) -> str:
    """`RespondentID`, `respondent_id` and `Respondent.Id` are all "respondent id"."""
    return _BETWEEN_WORDS.sub(" ", str(name)[:_LONGEST_NAME]).strip().lower()


@cache
def name_pattern(*keys: str) -> re.Pattern[str]:
    """`pattern_of_names` the phrases under these keys of the lexicon."""
    return pattern_of_names(phrase for key in keys for phrase in words(key))


@lru_cache(maxsize=2**14)
def parts_of(name: Hashable) -> tuple[str, ...]:
    """The words of the name, and of both halves of "code (question)" or "code. question"."""
    text = str(name)
    return tuple(map(words_of, dict.fromkeys([text, *re.split(r" \(|\. ", text, maxsplit=1)])))


def at_the_ends(columns: Array) -> list[int]:
    """The first and last of very many columns. Metadata stands there, and genes in between."""
    return np.delete(columns, np.s_[_AT_EACH_END:-_AT_EACH_END]).tolist()


def named(pattern: re.Pattern[str], names: Names, among: Array) -> Array:
    """Those of the columns marked in `among` whose name, or a half of it, is this pattern."""
    marks = np.zeros(len(among), bool)
    for column in at_the_ends(np.flatnonzero(among)) if names is not None else ():
        marks[column] = any(map(pattern.fullmatch, parts_of(names[column])))  # type: ignore[index]
    return marks


def named_as(key: str, names: Names, among: Array) -> Array:
    """`named`, for the phrases under a key of the lexicon."""
    return named(name_pattern(key), names, among) if among.any() else among.copy()


def has_id_name(name: Hashable) -> bool:
    return any(map(name_pattern("roles.ids").fullmatch, parts_of(name)))


def holds_whole_numbers(summary: ColumnSummary) -> Array:
    """Judged by a column's minimum and maximum, which is enough beside a telling name."""
    return (summary.kinds == Kind.NUMBER) & (summary.low % 1 == 0) & (summary.high % 1 == 0)


def has_many_labels(summary: ColumnSummary) -> Array:
    return (summary.n_levels >= MIN_DISTINCT) | summary.unlisted


def are_ids(summary: ColumnSummary, names: Names) -> Array:
    """The columns that identify each row, or a subject that has several rows."""
    return _number_rows(summary, names) | _identify_subjects(summary, names)


def _number_rows(summary: ColumnSummary, names: Names) -> Array:
    n_distinct, low, high = summary.n_distinct, summary.low, summary.high
    distinct = summary.may_be_numeric_ids & nearly_all_distinct(n_distinct, summary.n_observed)
    # In a small group, ages or marks may all differ by chance.
    like_ages = (low >= 10) & (low < 100) & (high <= 120)
    fills_range = (n_distinct / 2 >= 0.75 * (high / 2 - low / 2)) & ~like_ages
    # Serial numbers and epoch times skip values, but are long and come in order.
    is_serial = summary.monotone & (low >= 1e8)
    by_cells = distinct & (fills_range | is_serial)
    # Several columns that each put the rows in another order are rankings.
    shuffled = by_cells & ~summary.monotone & (low == 1)
    by_cells &= ~shuffled | (shuffled.sum() < 2)
    by_name = named_as("roles.row_names", names, distinct & (n_distinct >= summary.n_observed))
    return by_name | (by_cells & ~named_as("roles.amounts", names, by_cells))


def _identify_subjects(summary: ColumnSummary, names: Names) -> Array:
    """A name such as "party ID" needs more values, or larger ones, than a scale or a count has."""
    low, high = summary.low, summary.high
    is_spread = (low > 0) | (summary.mean > high / 4)
    is_wide = (low >= 0) & is_spread & ((low >= 100) | (high >= low + MIN_DISTINCT))
    numbers = summary.may_be_numeric_ids | (holds_whole_numbers(summary) & is_wide)
    labels = has_many_labels(summary)
    is_seldom_repeated = _ROWS_PER_SERIAL * summary.n_levels >= summary.n_observed
    n_digits = np.zeros(len(labels), int)
    for column in at_the_ends(np.flatnonzero(labels & ~summary.unlisted)):
        levels = summary.levels.of_column(column).values
        n_digits[column] = _digits_of_serials(levels)
        # Letters that many rows share, such as those of a "species ID", are a category.
        labels[column] = is_seldom_repeated[column] or not all(map(str.isalpha, map(str, levels)))
    return (
        named_as("roles.ids", names, numbers | labels)
        | named_as("roles.subjects", names, numbers | (n_digits > 0))
        | ((n_digits >= _SERIAL_DIGITS) & is_seldom_repeated)
    )


def _digits_of_serials(labels: Iterable[object]) -> int:
    """The fewest digits in a label, if the labels differ only in digits, as `01-701-1015` does."""
    stems, counts = set(), []
    for label in labels:
        stem, n_digits = re.subn(r"\d", "", label) if isinstance(label, str) else ("", 0)
        stems.add(stem)
        if len(stems) > 1 or not n_digits:
            return 0
        counts.append(n_digits)
    return min(counts, default=0)


def are_codes(summary: ColumnSummary, names: Names) -> Array:
    """Postcodes and random seeds, which neither identify a row nor measure anything."""
    whole = holds_whole_numbers(summary)
    may_be_postcodes = (whole & (summary.mean >= 200)) | has_many_labels(summary)
    seeds = named_as("roles.seeds", names, whole & (summary.mean >= 10_000))
    postcodes = named_as("roles.postcodes", names, may_be_postcodes)
    for column in np.flatnonzero(postcodes & (summary.n_levels > 0)).tolist():
        labels = summary.levels.of_column(column).values  # without digits, they name regions
        postcodes[column] = any(re.search(r"\d", str(label)) for label in labels)
    return seeds | postcodes


def names_rows(column: pd.Series) -> bool:
    """Whether a column of text holds short names or serial numbers, and not comments or times."""
    head = column.iloc[:_ROWS_JUDGED]
    labels = [str(label) for label in head.dropna().unique()]
    are_serials = len(labels) >= MIN_DISTINCT and _digits_of_serials(labels) > 0
    return (
        (nearly_all_distinct(len(labels), len(head)) or are_serials)
        and max(map(len, labels)) <= _LONGEST_ID
        and not any(map(_MEASUREMENT.fullmatch, labels))
    )
