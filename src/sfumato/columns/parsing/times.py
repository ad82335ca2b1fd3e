"""Durations and times of day as numbers: 4:57, 1:02:33, 23:40 and 9:15 PM."""

import numpy as np
import pandas as pd

from sfumato.columns.codebook import NUMBER_ENTRY
from sfumato.columns.notes import Note
from sfumato.columns.parsing.cells import MIN_DISTINCT, DistinctCells, Hints, ParsedColumn, matches
from sfumato.columns.parsing.marks import TIME_LIKE
from sfumato.columns.parsing.numbers import unit_symbol

SECONDS, HOURS, HOURS_FROM_NOON = TIME_UNITS = "s", "h", "h from noon"
_PARTS = r"^(?:(\d+):(\d\d):|(\d+):)(\d\d(?:[.,]\d+)?) ?(?i:([ap])m)?$"
_MIN_SHARE = 0.9  # of the filled cells that must be times


def parse_times(cells: DistinctCells, marks: frozenset[str], hints: Hints) -> ParsedColumn | None:
    """The column in seconds or hours, or None if its cells are better kept as labels.

    The entry's unit records the reading, so that later rows get the same one.
    """
    cells = cells.grouped()
    text, found = cells.without(marks)
    is_time = matches(text, f"^(?:{TIME_LIKE.compiled.pattern})$")
    is_word = ~is_time & np.asarray(text.is_valid())
    times = pd.Series(text.filter(is_time).to_pylist(), dtype=object)
    if hints.unit:
        are_times = len(times) > 0 and unit_symbol(hints.unit) in TIME_UNITS
    else:
        are_times = _are_mostly_times(cells, is_time, is_word)
    if not are_times or (hints.kind is None and _are_labels(times)):
        return None
    unit = hints.unit or _guess_unit(times)
    values = np.full(len(text), np.nan)
    values[is_time] = _in_unit(times, unit_symbol(unit))
    words = text.filter(is_word).to_pylist()
    values[is_word] = pd.to_numeric(words, errors="coerce")
    example = f"{values[is_time][0]:.4g} {unit}"
    notes = [Note.quoting(f"{{0}} is read as {example}", times.tolist()[:1])]
    if lost := text.filter(is_word & np.isnan(values)).to_pylist():
        notes.append(Note.quoting("no time in {cells}, read as missing: {0}", lost))
    entry = NUMBER_ENTRY._replace(unit=unit, marks_found=found, notes=notes)
    return ParsedColumn(cells.spread(values), entry)


def _are_labels(times: pd.Series) -> bool:
    """A few round values are time slots, or ratios such as 1:10."""
    return len(times) < MIN_DISTINCT and bool(times.str.fullmatch(r"\d+:\d[05](:00)?\D*").all())


def _are_mostly_times(cells: DistinctCells, is_time: np.ndarray, is_word: np.ndarray) -> bool:
    """58.3 beside 1:02.1 is seconds, but 8 beside 7:30 may be hours."""
    if matches(cells.levels.filter(is_word), r"^1?\d$").any():
        return False
    counts, is_seconds = cells.counts(), matches(cells.levels, r"^[0-5]?\d(\.\d+)?$")
    n_filled = counts[is_time | is_word].sum()
    n_times, n_readable = counts[is_time].sum(), counts[is_time | is_seconds].sum()
    return bool(n_times >= n_filled / 4 and n_readable >= _MIN_SHARE * n_filled)


def _guess_unit(times: pd.Series) -> str:
    """Hours for times of day, and seconds for durations."""
    if not times.str.fullmatch(r"([01]?\d|2[0-3]):\d\d(:\d\d)?\D*").all():
        return SECONDS
    # Bedtimes such as 23:40 and 00:20 are close, and stay so if they are counted from noon.
    if np.ptp(_in_unit(times, HOURS_FROM_NOON)) < np.ptp(_in_unit(times, HOURS)) - 6:
        return HOURS_FROM_NOON
    return HOURS if times.str.fullmatch(r"\d\d:\d\d|.*[mM]").all() else SECONDS


def _in_unit(times: pd.Series, unit: str) -> np.ndarray:
    """Two parts are minutes and seconds in a column of seconds, else hours and minutes."""
    parts = times.str.replace(",", ".").str.extract(_PARTS)
    hours, minutes, first_of_two, last = parts.iloc[:, :4].astype(float).fillna(0).to_numpy().T
    seconds = 3600 * hours + 60 * (minutes + first_of_two) + last
    if unit == SECONDS:
        return seconds
    values = seconds / np.where(parts[2].notna(), 60, 3600)
    values = np.where(parts[4].notna(), values % 12 + 12 * parts[4].isin(["p", "P"]), values)
    return (values + 12) % 24 if unit == HOURS_FROM_NOON else values
