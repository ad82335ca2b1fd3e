"""Dates and timestamps in their common spellings."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from sfumato.columns.parsing.cells import AmbiguousError
from sfumato.columns.parsing.marks import DATE_LIKE
from sfumato.wording import spelled

DATE_NAME = re.compile(r"(?i:(\b|_)(date|datum|fecha|timestamp)(\b|_)|_(at|on)$)|[a-z]Date\b")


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
    gaps = {name: int(np.isnat(values).sum()) for name, values in either.items()}
    if gaps["dmy"] != gaps["mdy"]:
        proven = min(gaps, key=gaps.__getitem__)
        return Dates(either[proven], proven)
    if np.array_equal(either["dmy"], either["mdy"], equal_nan=True):
        return Dates(either["dmy"])
    if order is None:
        raise _ambiguity(example, either, has_time=bool(spelling["time"]))
    words = "day first" if order == "dmy" else "month first"
    return Dates(either[order], note=f"{example!r} is read {words} ({spelled('date_order')})")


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
    rest = rest[[bool(DATE_LIKE.fullmatch(cell)) for cell in rest]]
    if len(rest):
        # A zone's name, as in "3:15 PM EST", does not tell its offset.
        rest = rest.str.replace(r" (?![AP]M$)[A-Z]{2,5}([-+]\d\d?)?$", "", regex=True)
        rest = rest[~rest.str.match(r"\d{4}[-/.](1[3-9]|[2-9]\d)|\d\d?[-/.]\d")]
        dates = pd.to_datetime(rest, format="mixed", errors="coerce", utc=True)
        values[rest.index] = dates.to_numpy("datetime64[us]")
    return values


def _ambiguity(example: str, either: dict[str, np.ndarray], has_time: bool) -> AmbiguousError:
    usual = None
    if "." in example[:3]:
        usual = "dmy"
    elif has_time:
        # A timestamp is not clustered on, so it is no reason to stop: take the shorter period.
        usual = min(either, key=lambda name: np.nanmax(either[name]) - np.nanmin(either[name]))
    return AmbiguousError(
        f"{example!r} has either the day or the month first. Give "
        f"{spelled('date_order', 'dmy')} or {spelled('date_order', 'mdy')}.",
        "date_order",
        usual,
    )
