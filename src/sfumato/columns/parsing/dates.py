"""Dates and timestamps in their common spellings."""

import re
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from sfumato.columns.lexicon import LazyPattern, any_of, in_each_language, synonyms, words
from sfumato.columns.parsing.cells import AmbiguousError
from sfumato.columns.parsing.marks import DATE_LIKE, phrase_key
from sfumato.columns.parsing.phrases import UNSPACED
from sfumato.wording import spelled


def _date_name_pattern() -> str:
    names = any_of(words("dates.names")).replace(r"\ ", "[ _]")
    letter = rf"[^\W_{UNSPACED}]"
    start = rf"(?<!{letter})|(?<=[a-z])(?=[A-Z])"  # of a word, also in camelCase
    return rf"(?:{start})(?i:{names})(?!{letter})|_(?i:{{dates.name_endings}})$"


DATE_NAME = LazyPattern(_date_name_pattern)


class Dates(NamedTuple):
    values: np.ndarray  # datetime64[us]; NaT for a null and for what is no date
    order: str | None = None  # "dmy" or "mdy", if these cells prove it
    note: str | None = None


def parse_dates(text: pa.Array, example: str, order: str | None) -> Dates:
    """Parse cells spelled like `example`. `order` settles 01/02/2024 if the others do not."""
    cells = pd.Series(text.to_pandas())
    spelling = DATE_LIKE.fullmatch(example)
    if spelling is None or not spelling["year_last"]:
        return Dates(_parse(cells))
    parts = cells.str.extract(r"^(\d\d?)[-/.](\d\d?)[-/.](\d\d(?:\d\d)?)\b,?(.*)").astype(object)
    first, second, year, time = (parts[place].fillna("").astype(str) for place in range(4))
    year = year.map({text: _full_year(text) for text in year.unique()})
    either = {
        "dmy": _parse((year + "-" + second + "-" + first + time).where(first != "")),
        "mdy": _parse((year + "-" + first + "-" + second + time).where(first != "")),
    }
    n_failed = {name: int(np.isnat(values).sum()) for name, values in either.items()}
    if n_failed["dmy"] != n_failed["mdy"]:
        proven = min(n_failed, key=n_failed.__getitem__)
        return Dates(either[proven], proven)
    if np.array_equal(either["dmy"], either["mdy"], equal_nan=True):
        return Dates(either["dmy"])
    if order is None:
        raise _ambiguity(example, either, has_time=bool(spelling["time"]))
    how = "day first" if order == "dmy" else "month first"
    return Dates(either[order], note=f"{example!r} is read {how} ({spelled('date_order')})")


def from_serials(numbers: np.ndarray) -> np.ndarray | None:
    """The dates that these numbers stand for in a spreadsheet, if all fall in 1995 to 2049."""
    if (
        numbers[0] < 34_700
        or not 34_700 <= np.fmin.reduce(numbers) <= np.fmax.reduce(numbers) < 54_789
    ):
        return None
    seconds = np.round(numbers.astype(float) * 86_400).astype("timedelta64[s]")
    return np.datetime64("1899-12-30", "us") + seconds


def _full_year(year: str) -> str:
    """Two digits stand for 1950 to 2049."""
    return year if len(year) != 2 else ("19" if year >= "50" else "20") + year


def _parse(cells: pd.Series) -> np.ndarray:
    """Times with an offset become UTC; none depends on the machine's time zone."""
    dates = pd.to_datetime(cells, format="ISO8601", errors="coerce", utc=True)
    values = dates.to_numpy("datetime64[us]", copy=True)
    rest = cells[np.isnat(values)].dropna()
    rest = rest.map(lambda cell: (date := DATE_LIKE.fullmatch(cell)) and _respelled(date)).dropna()
    if len(rest):
        # The name of a zone, as in "3:15 PM EST", is dropped, since its offset is ambiguous.
        rest = rest.str.replace(r" (?![AP]M$)[A-Z]{2,5}([-+]\d\d?)?$", "", regex=True)
        rest = rest[~rest.str.match(r"\d{4}[-/.](1[3-9]|[2-9]\d)|\d\d?[-/.]\d")]
        dates = pd.to_datetime(rest, format="mixed", errors="coerce", utc=True)
        values[rest.index] = dates.to_numpy("datetime64[us]")
    return values


def _respelled(date: re.Match[str]) -> str:
    """The date without the words and signs that pandas does not know."""
    time = date["time"] or ""
    if date["year_first"]:
        return "-".join(re.findall(r"\d+", date["year_first"])) + time
    if not date["month"]:
        return date[0]
    month = _month_numbers()[phrase_key(date["month"])]
    return f"{_full_year(date['year'])}-{month}-{date['day']}{time}"


@cache
def _month_numbers() -> dict[str, int]:
    return {
        phrase_key(name): number
        for months in in_each_language("dates.months")
        for number, entry in enumerate(months, 1)
        for name in synonyms(entry)
    }


def _ambiguity(example: str, either: dict[str, np.ndarray], has_time: bool) -> AmbiguousError:
    usual = None
    if "." in example[:3]:
        usual = "dmy"
    elif has_time:
        # A timestamp is seldom clustered on, so it is no reason to stop. Take the shorter period.
        usual = min(either, key=lambda name: np.nanmax(either[name]) - np.nanmin(either[name]))
    return AmbiguousError(
        f"{example!r} has either the day or the month first. Give "
        f"{spelled('date_order', 'dmy')} or {spelled('date_order', 'mdy')}.",
        "date_order",
        usual,
    )
