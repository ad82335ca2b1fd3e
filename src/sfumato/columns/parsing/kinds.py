"""The kind of one column of text, and its values: numbers, dates, labels or plain text."""

import math
import re
from bisect import bisect_left
from collections.abc import Collection, Mapping
from functools import lru_cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sfumato import limits
from sfumato.columns.codebook import NUMBER_ENTRY, TEXT_ENTRY, Entry, Kind
from sfumato.columns.lexicon import LazyPattern
from sfumato.columns.notes import Note
from sfumato.columns.parsing.bands import parse_band
from sfumato.columns.parsing.cells import (
    MIN_DISTINCT,
    AmbiguousError,
    CodedText,
    DistinctCells,
    Hints,
    ParsedColumn,
    is_free_text,
    matches,
    nearly_all_distinct,
    trimmed,
)
from sfumato.columns.parsing.dates import from_serials, parse_dates
from sfumato.columns.parsing.labels import parse_labels
from sfumato.columns.parsing.marks import (
    DATE_LIKE,
    MISSING_AMONG_NUMBERS,
    MISSING_MARKS,
    NUMBER_LIKE,
    TIME_LIKE,
    Phrases,
    is_non_answer,
)
from sfumato.columns.parsing.numbers import (
    in_percent,
    parse_numbers,
    parse_plain_decimals,
    refuse_other_units,
    units_in,
)
from sfumato.columns.parsing.ticks import parse_ticks
from sfumato.columns.parsing.times import TIME_UNITS, parse_times
from sfumato.wording import listed, spelled

_FEW_CODES = 20
_FEW_NUMBERS = 12
_FEW_LABELS = 50
_FEW_LISTS = 4096
_DIAGNOSIS = re.compile(r"^(\d{3}|[A-Z]\d{2,3})(\.\d{1,4})?$")
_CODE = re.compile(r"[A-Za-z]+[-_]?\d+\w*|\d+[-_]?[A-Za-z]\w?")
_BELOW_DETECTION = Phrases("quantities.below_detection")


class _NeedsCountsError(Exception):
    """The reading depends on how many rows hold each cell, so it cannot be cached."""


class _UncountedCells(DistinctCells):
    """Distinct cells whose rows are unknown."""

    def grouped(self) -> DistinctCells:
        return self

    def counts(self) -> np.ndarray:
        raise _NeedsCountsError


def parse_text(text: pa.Array | CodedText, hints: Hints) -> ParsedColumn:
    """Parse a column of text that has no nulls."""
    if isinstance(text, CodedText):
        return _parse_by_levels(text, hints) or _parse_cells(DistinctCells.of(text), hints)
    if hints.kind == Kind.TEXT:
        return _parse_cells(DistinctCells(text, None), hints)
    may_be_numbers = not hints.missing and hints.kind in (None, Kind.NUMBER) and hints.unit != "%"
    if may_be_numbers and (values := parse_plain_decimals(text)) is not None:
        return ParsedColumn(values, NUMBER_ENTRY, ".")
    return _parse_cells(DistinctCells.of(text), hints)


def _parse_by_levels(text: CodedText, hints: Hints) -> ParsedColumn | None:
    """Parse each set of levels once, since the columns of a wide table repeat a few sets."""
    labels = tuple(sorted(text.labels))
    parsed = _parse_levels(labels, hints)
    if parsed is None:
        return None
    places = [bisect_left(labels, label) for label in text.labels]
    if isinstance(parsed.values, pd.Categorical):
        codes = parsed.values.codes.take(places).take(text.codes)
        values = pd.Categorical.from_codes(codes, dtype=parsed.values.dtype, validate=False)
    else:
        values = parsed.values.take(places).take(text.codes)
    return ParsedColumn(values, *parsed[1:])


@lru_cache(maxsize=4096)
def _parse_levels(labels: tuple[str, ...], hints: Hints) -> ParsedColumn | None:
    try:
        return _parse_cells(_UncountedCells(trimmed(labels), None), hints)
    except _NeedsCountsError:
        return None


def _parse_cells(cells: DistinctCells, hints: Hints) -> ParsedColumn:
    kind = hints.kind
    if kind == Kind.TEXT:
        return _as_text(cells, frozenset({""}))
    if kind == Kind.TICK:
        return parse_ticks(cells, hints)
    if kind in (None, Kind.NUMBER, Kind.DATE) and (column := _as_quantity(cells, hints)):
        return column
    cells = cells.grouped()
    n_levels = len(cells.levels)
    if kind is None and n_levels >= MIN_DISTINCT:
        n_filled = cells.counts()[np.asarray(cells.without(MISSING_MARKS)[0].is_valid())].sum()
        if stays_text(n_levels, n_filled):
            return _as_text(cells, MISSING_MARKS | hints.missing)
    limits.refuse_above(n_levels, limits.MAX_LEVELS, "levels")
    return parse_labels(cells, hints)


def stays_text(n_labels: float, n_cells: float) -> bool:
    """Whether a column is left as it was typed, and gets no levels."""
    # A few labels that repeat get levels even so, in case the user keeps the column.
    is_untidy = n_labels > _FEW_LABELS or n_labels >= n_cells >= MIN_DISTINCT
    return bool((is_free_text(n_labels, n_cells) and is_untidy) or n_labels > limits.MAX_LEVELS)


def _as_text(cells: DistinctCells, marks: frozenset[str]) -> ParsedColumn:
    levels, found = cells.without(marks)
    text = levels if cells.codes is None else levels.take(cells.codes)
    return ParsedColumn(text.to_pandas().array, TEXT_ENTRY._replace(marks_found=found))


def _as_quantity(cells: DistinctCells, hints: Hints) -> ParsedColumn | None:
    marks = MISSING_AMONG_NUMBERS | hints.missing if hints.missing else MISSING_AMONG_NUMBERS
    sample = cells.sample(marks)
    kind = hints.kind
    if kind is None and not sample:
        is_empty = not cells.sample(MISSING_MARKS | hints.missing)
        return _as_numbers(cells, marks, sample, hints) if is_empty else None
    has_time = hints.unit in TIME_UNITS or any(map(TIME_LIKE.fullmatch, sample[:9]))
    if has_time and kind != Kind.DATE and (column := parse_times(cells, marks, hints)):
        return column
    if kind == Kind.NUMBER or (kind is None and _are_mostly_numbers(sample)):
        column = _as_numbers(cells, marks, sample, hints)
        if column is not None:
            return column
    if kind == Kind.DATE and _mostly(NUMBER_LIKE, sample) and not _mostly(DATE_LIKE, sample):
        serials = parse_numbers(cells.without(marks)[0], sample, ".").values
        if (dates := from_serials(serials)) is not None:
            return ParsedColumn(cells.spread(dates), Entry(Kind.DATE, from_text=True))
    if kind == Kind.DATE or _mostly(DATE_LIKE, sample):
        return _as_dates(cells.grouped(), marks, sample, hints)
    return None


def _are_mostly_numbers(sample: list[str]) -> bool:
    """Cells such as "<LOD" count neither for nor against."""
    if not any(map(NUMBER_LIKE.fullmatch, sample[:9])):
        return False
    return _mostly(NUMBER_LIKE, [cell for cell in sample[:9] if not _is_below_detection(cell)])


def _is_below_detection(cell: str) -> bool:
    return not cell[-1:].isdigit() and _BELOW_DETECTION.fullmatch(cell.lstrip("< "))


def _mostly(pattern: LazyPattern, sample: list[str]) -> bool:
    return 2 * sum(pattern.fullmatch(cell) is not None for cell in sample[:9]) > len(sample[:9])


def _as_numbers(
    cells: DistinctCells, marks: frozenset[str], sample: list[str], hints: Hints
) -> ParsedColumn | None:
    text, found = cells.without(marks)
    values, decimal, note, unit = parse_numbers(text, sample, hints.decimal)
    if hints.unit:
        refuse_other_units(units_in(text), unit := hints.unit)
    notes = [Note(note)] if note else []
    # Model files of version 1 store no unit, so their later files are not rescaled.
    if unit == "%" and (hints.kind is None or hints.unit):
        values, note = in_percent(text, values)
        notes += [Note(note)] if note else []
    is_missing = np.isnan(values)
    is_whole = bool((is_missing | (values == np.floor(values))).all())
    if hints.kind is None and _are_codes(cells, text, values, is_whole, decimal, hints):
        return None
    low: list[str] = []
    if is_missing.sum() > text.null_count:
        is_word = is_missing & text.is_valid().to_numpy(zero_copy_only=False)
        if hints.kind is None and not _are_stray_words(cells, values, is_word, is_whole):
            return None
        words = text.filter(is_word).to_pylist()
        bounds = {word: _bound(word) for word in dict.fromkeys(words)}
        # Beside negative numbers, ND is "no data". Later rows follow the entry's `relabel`.
        if hints.kind is None and not (values < 0).any():
            low = list(filter(_is_below_detection, bounds))
        bounds |= dict.fromkeys(low, 0)
        values = values.copy()
        values[is_word] = [bounds[word] for word in words]
        notes += _stray_word_notes(cells, values, is_word, bounds)
    if hints.missing:
        values = np.where(np.isin(values, numeric_marks(hints.missing)), np.nan, values)
    if is_whole and bool((np.abs(values) < 2**53).all()) and (values == np.floor(values)).all():
        values = values.astype(np.int64)
    entry = NUMBER_ENTRY
    if unit or found or notes:  # otherwise the columns of a wide table share one entry
        entry = entry._replace(
            relabel=dict.fromkeys(low, "0"), unit=unit, marks_found=found, notes=notes
        )
    return ParsedColumn(cells.spread(values), entry, decimal)


def numeric_marks(marks: Collection[str]) -> np.ndarray:
    """The marks that are numbers, so that -99 also covers -99.0."""
    return np.asarray(pd.to_numeric(sorted(marks), errors="coerce"), dtype=float)


def _are_codes(
    cells: DistinctCells,
    text: pa.Array,
    values: np.ndarray,
    is_whole: bool,
    decimal: str | None,
    hints: Hints,
) -> bool:
    """Whether the cells are codes, such as 007 or 250.10, that would change as numbers."""
    if decimal == "," and hints.decimal != "," and len(text) <= _FEW_LISTS:
        return _are_choices(text.drop_null().to_pylist(), hints.decimal)
    if not is_whole or decimal:
        return len(text) <= _FEW_LABELS and _are_diagnoses(text.drop_null().to_pylist())
    if np.fmax.reduce(np.abs(values)) >= 2**53:
        return bool(matches(text, r"^\d{16,}$").any())
    if len(text) <= _FEW_CODES:
        return any(cell and re.match(r"0\d|\+\d{7}", cell) for cell in text.to_pylist())
    if not matches(text, r"^(0\d|\+\d{7})").any():
        return False
    n_distinct = pc.count_distinct(text).as_py()
    n_cells = cells.counts()[~np.isnan(values)].sum()
    return n_distinct <= _FEW_CODES or nearly_all_distinct(n_distinct, n_cells)


def _are_choices(labels: list[str], decimal: str | None) -> bool:
    """1,3 and 2,4 and 1,2,4 are the ticked options of one question, not fractions."""
    if not all(re.fullmatch(r"[1-9]\d?(,[1-9]\d?)*", label) for label in labels):
        return False
    lists = [list(map(int, label.split(","))) for label in labels if "," in label]
    if any(parts != sorted(set(parts)) for parts in lists):
        return False
    if any(len(parts) > 2 for parts in lists):
        return True
    are_halves = all(parts[1] == 5 for parts in lists)
    if are_halves or not all(str(part) in labels for parts in lists for part in parts):
        return False
    if decimal is None:
        raise AmbiguousError(
            f"'{lists[0][0]},{lists[0][1]}' is either a fraction or two options. Give "
            f"{spelled('decimal', ',')}, or name the column in {spelled('multi')}.",
            "decimal",
            ".",
        )
    return True


def _are_diagnoses(labels: list[str]) -> bool:
    """250.1 beside 250.10: no program writes one number in two ways, but these are two codes."""
    has_twins = any(re.fullmatch(r"\d+\.[1-9]", code) and f"{code}0" in labels for code in labels)
    return has_twins and all(map(_DIAGNOSIS.fullmatch, labels))


def _are_stray_words(
    cells: DistinctCells, values: np.ndarray, is_word: np.ndarray, is_whole: bool
) -> bool:
    """Whether this is a measurement with a few remarks, and not labels of which some are digits."""
    counts, is_number = cells.counts(), ~np.isnan(values)
    words = cells.levels.filter(is_word).unique()
    low = [
        word
        for word in words[:_FEW_CODES].to_pylist()
        if _is_below_detection(word) or (word.startswith("<") and not is_whole)
    ]
    # Most of a column of concentrations may be too low to detect.
    n_remarks = counts[is_word & ~np.asarray(pc.is_in(cells.levels, trimmed(low)))].sum()
    n_cells, n_distinct = counts[is_number].sum(), len(np.unique(values[is_number]))
    if len(words) > max(3, n_distinct / 10) or n_cells <= n_remarks:
        return False
    if is_whole and any(map(_CODE.fullmatch, words.to_pylist())):
        return False
    if matches(cells.levels.filter(is_word | is_number), _DIAGNOSIS.pattern).all():
        return False
    if n_distinct > _FEW_NUMBERS:
        return True
    if n_remarks > max(2, n_cells / 10) and not all(map(is_non_answer, words.to_pylist())):
        return False  # such as "placebo" beside a few doses
    is_varied = not is_whole or (n_distinct == n_cells and np.nanmax(values) > _FEW_NUMBERS)
    return is_varied and not all(map(parse_band, words.to_pylist()))


def _stray_word_notes(
    cells: DistinctCells, values: np.ndarray, is_word: np.ndarray, bounds: Mapping[str, float]
) -> list[Note]:
    """Tell how the words among numbers were read, and refuse a column of mostly other text."""
    notes = []
    numbers = [word for word, bound in bounds.items() if not math.isnan(bound)]
    if low := list(filter(_is_below_detection, numbers)):
        notes.append(Note.quoting("{0} read as 0, for too low to detect", low))
    if bounded := [word for word in numbers if word not in low]:
        notes.append(Note.quoting("{0} read as the bound itself", bounded))
    if lost := [word for word, bound in bounds.items() if math.isnan(bound)]:
        n_cells = int(cells.counts()[is_word & np.isnan(values)].sum())
        if n_cells >= 10 and n_cells > cells.counts()[~np.isnan(values)].sum():
            raise ValueError(
                f"numbers are expected, but most cells hold text such as {listed(lost, 3)}. "
                "Mend the cells, or declare that text missing."
            )
        notes.append(
            Note.quoting("no number in {cells}, read as missing: {0}", lost, n_cells=n_cells)
        )
    return notes


def _bound(word: str) -> float:
    """90 for "90+" and 0.1 for "<0.1". NaN for other words."""
    band = parse_band(word)
    if band is None or band.unit or math.isinf(band.low) == math.isinf(band.high):
        return math.nan
    return band.high if math.isinf(band.low) else band.low


def _as_dates(
    cells: DistinctCells, marks: frozenset[str], sample: list[str], hints: Hints
) -> ParsedColumn | None:
    text, found = cells.without(marks)
    example = next(filter(DATE_LIKE.fullmatch, sample), "")
    values, order, note = parse_dates(text, example, hints.date_order)
    notes = [Note(note)] if note else []
    is_word = np.isnat(values) & text.is_valid().to_numpy(zero_copy_only=False)
    if is_word.any():
        n_cells = int(cells.counts()[is_word].sum())
        n_dates = cells.counts()[~np.isnat(values)].sum()
        # Cells with a year, such as ranges of dates, hold values that would be lost.
        n_with_year = cells.counts()[is_word & matches(text, r"\d.*\d{4}|\d{4}.*[1-9]")].sum()
        if hints.kind is None and (n_cells > n_dates / 3 or n_with_year > max(2, n_dates / 10)):
            return None
        words = text.filter(is_word).to_pylist()
        notes.append(
            Note.quoting("no date in {cells}, read as missing: {0}", words, n_cells=n_cells)
        )
    entry = Entry(Kind.DATE, from_text=True, marks_found=found, notes=notes)
    return ParsedColumn(cells.spread(values), entry, date_order=order)
