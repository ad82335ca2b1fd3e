"""What a column's name says, however a program has spelled it.

What tells a column that names something from one that measures or answers something.
"""

import re
from collections.abc import Hashable
from functools import cache, lru_cache
from typing import Any

import numpy as np
import pandas as pd

from sfumato.arrays import Array
from sfumato.columns.codebook import Kind
from sfumato.columns.inputs.containers import Names
from sfumato.columns.parsing.cells import MIN_DISTINCT, nearly_all_distinct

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


# "id" as a word of its own, in snake_case or camelCase; "grid" and "PAID" are no match.
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uid|uuid|identifier)($|[\W_]))|[a-z](ID|Id)$")
_MEASUREMENT = re.compile(r"-?\d*[.,]\d+|.*\d:\d\d.*")
_LONGEST_ID, _ROWS_JUDGED = 64, 10_000

_OWNERS = (
    "account|case|client|customer|employee|household|invoice|member|order|participant|patient"
    "|person|policy|record|resp|respondent|sample code|serial|student|subject|ticket|user"
)
_ONE_PER_OWNER = phrases(
    r"(.*\b)?(id|uid|uuid|identifier)",
    f"({_OWNERS}) (id|number|num|no|nr)",
    "(cust|emp|fam|hh|ind|pers|rec|subj?|uniq|unique) (id|no|nr)|id (number|num|no|nr)",
    "mrn|seqn|[hp]idp|lfd nr?",
)
_ROW_NAME = phrases(
    r"row( names?| number| num| no)?|index|idx|obs|n[or]|(unnamed|level) 0|column 1",
    "[chprs] id|(obs|seq|ser) (id|num|no|nr)",
    _OWNERS,
)
_POSTCODE = phrases(
    r"(.*\b)?(zip|zip code|post code|postal code|plz|postleitzahl|code postal|c[oó]digo postal"
    r"|pin code|fips|census tract|area code)\b.*"
)
_SEED = phrases(r"((random|rng|randomi[sz]ation) )?seed|random state")
_AGE = phrases(r"(.*\b)?(age|alter|edad|âge|old)\b.*")


def has_id_name(name: Hashable) -> bool:
    return bool(_ID_NAME.search(str(name)) or any(map(_ONE_PER_OWNER.fullmatch, parts_of(name))))


def holds_whole_numbers(summary: Any) -> Array:
    """Judged by a column's two ends, which is enough beside a telling name."""
    return (summary.kinds == Kind.NUMBER) & (summary.low % 1 == 0) & (summary.high % 1 == 0)


def has_many_labels(summary: Any) -> Array:
    return (summary.n_levels >= MIN_DISTINCT) | summary.unlisted


def are_ids(summary: Any, names: Names) -> Array:
    """For each column of a `ColumnSummary`, whether it names the rows, or whose rows they are."""
    return _name_a_row_each(summary, names) | named(_ONE_PER_OWNER, names, _may_be_codes(summary))


def _name_a_row_each(summary: Any, names: Names) -> Array:
    n_distinct, n_cells = summary.n_distinct, summary.n_observed
    possible = summary.may_be_numeric_ids
    distinct = possible & nearly_all_distinct(n_distinct, n_cells)
    half_range = summary.high / 2 - summary.low / 2
    # In a small group, ages or marks may happen to differ. Numbering would leave no holes.
    like_ages = (summary.low >= 10) & (summary.high <= 120) & (n_distinct / 2 <= half_range)
    fills_range = distinct & (n_distinct / 2 >= 0.75 * half_range) & ~like_ages
    # Serial numbers and epoch times skip values, but are long and come in order.
    serial = distinct & summary.monotone & (summary.low >= 1e8)
    marks = (fills_range & ~named(_AGE, names, fills_range)) | serial
    marks |= named(_ROW_NAME, names, possible & (n_distinct >= n_cells))
    for column in np.flatnonzero(possible).tolist() if names is not None else ():
        marks[column] |= bool(_ID_NAME.search(str(names[column])))  # type: ignore[index]
    return marks


def _may_be_codes(summary: Any) -> Array:
    """Too many values, or too large, for a scale such as "party ID", and not counts of a word."""
    low, high = summary.low, summary.high
    is_spread = (low > 0) | (summary.mean > high / 4)
    numbers = (low >= 0) & is_spread & ((low >= 100) | (high >= low + MIN_DISTINCT))
    return (holds_whole_numbers(summary) & numbers) | has_many_labels(summary)


def are_codes(summary: Any, names: Names) -> Array:
    """Postcodes and random seeds: no row's own, and of no meaning as amounts."""
    whole = holds_whole_numbers(summary)
    postcodes = named(_POSTCODE, names, (whole & (summary.mean >= 200)) | has_many_labels(summary))
    return postcodes | named(_SEED, names, whole & (summary.mean >= 10_000))


def names_rows(column: pd.Series) -> bool:
    """Whether a column of text holds a short name for each row, and not comments or times."""
    head = column.iloc[:_ROWS_JUDGED]
    labels = [str(label) for label in head.dropna().unique()]
    return (
        nearly_all_distinct(len(labels), len(head))
        and max(map(len, labels)) <= _LONGEST_ID
        and not any(map(_MEASUREMENT.fullmatch, labels))
    )
