"""The type of one column of text: number, date, label or plain text."""

import math
import re
from bisect import bisect_left
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sfumato import limits
from sfumato.columns.codebook import ColumnReading
from sfumato.columns.parsing.cells import (
    AmbiguousError,
    CodedText,
    DistinctCells,
    TypedColumn,
    matches,
    trimmed,
)
from sfumato.columns.parsing.dates import from_serials, parse_dates
from sfumato.columns.parsing.labels import read_labels
from sfumato.columns.parsing.marks import DATE_LIKE, GAP_MARKS, MISSING_MARKS, NUMBER_LIKE
from sfumato.columns.parsing.numbers import (
    in_percent,
    parse_numbers,
    parse_plain_decimals,
    refuse_other_units,
    units_in,
)
from sfumato.columns.rules.identifiers import MIN_DISTINCT, is_free_text, nearly_all_distinct
from sfumato.columns.rules.scales import parse_band
from sfumato.columns.rules.ticks import read_ticks
from sfumato.wording import counted, listed, spelled

_FEW_CODES = 20
_FEW_NUMBERS = 12
_FEW_LABELS = 50
_FEW_LISTS = 4096
_DIAGNOSIS = re.compile(r"^(\d{3}|[A-Z]\d{2,3})(\.\d{1,4})?$")
_CODE = re.compile(r"[A-Za-z]+[-_]?\d+\w*|\d+[-_]?[A-Za-z]\w?")


class Hints(NamedTuple):
    """What is known before a column's cells are looked at."""

    plan: ColumnReading | None = None  # from the user, or from an earlier file
    declared: frozenset[str] = frozenset()  # the user's missing marks
    decimal: str | None = None
    date_order: str | None = None
    keep: bool = False  # no guess makes a cell missing


class _NeedsCountsError(Exception):
    pass


class _Levels(DistinctCells):
    """Distinct cells without their rows."""

    def grouped(self) -> DistinctCells:
        return self

    def counts(self) -> np.ndarray:
        raise _NeedsCountsError


def type_column(text: pa.Array | CodedText, hints: Hints) -> TypedColumn:
    """Type a column of text that has no nulls."""
    if isinstance(text, CodedText):
        return _type_by_levels(text, hints) or _type_cells(DistinctCells.of(text), hints)
    if hints.plan and hints.plan.kind == "text":
        return _type_cells(DistinctCells(text, None), hints)
    may_be_numbers = not hints.declared and (
        not hints.plan or (hints.plan.kind == "number" and hints.plan.unit != "%")
    )
    if may_be_numbers and (values := parse_plain_decimals(text)) is not None:
        return TypedColumn(values, ColumnReading("number"), ".")
    return _type_cells(DistinctCells.of(text), hints)


def _type_by_levels(text: CodedText, hints: Hints) -> TypedColumn | None:
    """Wide tables repeat a few sets of levels, and most sets have only one reading."""
    labels = tuple(sorted(text.labels))
    plan = hints.plan and ColumnReading(
        hints.plan.kind,
        tuple(hints.plan.levels),
        unit=hints.plan.unit,
        unticked=hints.plan.unticked,
    )
    typed = _type_levels(labels, hints._replace(plan=plan))
    if typed is None:
        return None
    places = [bisect_left(labels, label) for label in text.labels]
    if isinstance(typed.values, pd.Categorical):
        codes = typed.values.codes.take(places).take(text.codes)
        values = pd.Categorical.from_codes(codes, dtype=typed.values.dtype, validate=False)
    else:
        values = typed.values.take(places).take(text.codes)
    return TypedColumn(values, *typed[1:])


@lru_cache(maxsize=4096)
def _type_levels(labels: tuple[str, ...], hints: Hints) -> TypedColumn | None:
    try:
        return _type_cells(_Levels(trimmed(labels), None), hints)
    except _NeedsCountsError:
        return None


def _type_cells(cells: DistinctCells, hints: Hints) -> TypedColumn:
    kind = hints.plan.kind if hints.plan else None
    if kind == "text":
        return _as_text(cells, frozenset({""}))
    if hints.plan and kind == "tick":
        return read_ticks(cells, hints.plan, hints.declared)
    if kind in (None, "number", "date") and (column := _as_quantity(cells, hints)):
        return column
    cells = cells.grouped()
    n_levels = len(cells.levels)
    if kind is None and n_levels >= MIN_DISTINCT:
        n_filled = cells.counts()[np.asarray(cells.without(MISSING_MARKS)[0].is_valid())].sum()
        # A few labels that repeat are cheap to tidy, and the user may yet keep them.
        is_untidy = n_levels > _FEW_LABELS or n_levels >= n_filled >= MIN_DISTINCT
        if (is_free_text(n_levels, n_filled) and is_untidy) or n_levels > limits.MAX_LEVELS:
            return _as_text(cells, MISSING_MARKS | hints.declared)
    limits.refuse_above(n_levels, limits.MAX_LEVELS, "levels")
    return read_labels(cells, hints.plan, hints.declared, hints.keep)


def _as_text(cells: DistinctCells, marks: frozenset[str]) -> TypedColumn:
    levels, found = cells.without(marks)
    text = levels if cells.codes is None else levels.take(cells.codes)
    return TypedColumn(text.to_pandas().array, ColumnReading("text", missing=found))


def _as_quantity(cells: DistinctCells, hints: Hints) -> TypedColumn | None:
    marks = GAP_MARKS | hints.declared if hints.declared else GAP_MARKS
    sample = cells.sample(marks)
    kind = hints.plan.kind if hints.plan else None
    if kind is None and not sample:
        is_empty = not cells.sample(MISSING_MARKS | hints.declared)
        return _as_numbers(cells, marks, sample, hints) if is_empty else None
    if kind == "number" or (kind is None and _mostly(NUMBER_LIKE, sample)):
        column = _as_numbers(cells, marks, sample, hints)
        if column is not None:
            return column
    if kind == "date" and _mostly(NUMBER_LIKE, sample) and not _mostly(DATE_LIKE, sample):
        serials = parse_numbers(cells.without(marks)[0], sample, ".").values
        if (dates := from_serials(serials)) is not None:
            return TypedColumn(cells.spread(dates), ColumnReading("date"))
    if kind == "date" or _mostly(DATE_LIKE, sample):
        return _as_dates(cells.grouped(), marks, sample, hints)
    return None


def _mostly(pattern: re.Pattern[str], sample: list[str]) -> bool:
    return 2 * sum(pattern.fullmatch(cell) is not None for cell in sample[:9]) > len(sample[:9])


def _as_numbers(
    cells: DistinctCells, marks: frozenset[str], sample: list[str], hints: Hints
) -> TypedColumn | None:
    text, found = cells.without(marks)
    values, decimal, note, unit = parse_numbers(text, sample, hints.decimal)
    if hints.plan and hints.plan.unit:
        refuse_other_units(units_in(text), unit := hints.plan.unit)
    notes = [note] if note else []
    # A model of version 1 knows no unit, and goes on reading such cells as it did.
    if unit == "%" and (hints.plan is None or hints.plan.unit):
        values, note = in_percent(text, values)
        notes += [note] if note else []
    is_gap = np.isnan(values)
    is_whole = bool((is_gap | (values == np.floor(values))).all())
    if hints.plan is None and _are_codes(cells, text, values, is_whole, decimal, hints):
        return None
    if is_gap.sum() > text.null_count:
        is_word = is_gap & text.is_valid().to_numpy(zero_copy_only=False)
        if hints.plan is None and not _are_stray_words(cells, values, is_word, is_whole):
            return None
        values = values.copy()
        notes += _settle_words(cells, values, is_word)
    if hints.declared:
        values = np.where(np.isin(values, declared_numbers(hints.declared)), np.nan, values)
    if is_whole and bool((np.abs(values) < 2**53).all()) and (values == np.floor(values)).all():
        values = values.astype(np.int64)
    reading = ColumnReading("number", (), found, notes, sorted(hints.declared), unit)
    return TypedColumn(cells.spread(values), reading, decimal)


def declared_numbers(marks: frozenset[str]) -> np.ndarray:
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
    """Whether these digits are names, which a number would not keep as typed."""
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
    has_twins = any(re.fullmatch(r"\d+\.[1-9]", own) and f"{own}0" in labels for own in labels)
    return has_twins and all(map(_DIAGNOSIS.fullmatch, labels))


def _are_stray_words(
    cells: DistinctCells, values: np.ndarray, is_word: np.ndarray, is_whole: bool
) -> bool:
    """Whether this is a measurement with a few remarks, and not labels of which some are digits."""
    counts, is_number = cells.counts(), ~np.isnan(values)
    words = cells.levels.filter(is_word).unique()
    n_cells, n_distinct = counts[is_number].sum(), len(np.unique(values[is_number]))
    if len(words) > max(3, n_distinct / 10) or n_cells <= counts[is_word].sum():
        return False
    if is_whole and any(map(_CODE.fullmatch, words.to_pylist())):
        return False
    if matches(cells.levels.filter(is_word | is_number), _DIAGNOSIS.pattern).all():
        return False
    if n_distinct > _FEW_NUMBERS:
        return True
    is_varied = not is_whole or (n_distinct == n_cells and np.nanmax(values) > _FEW_NUMBERS)
    return is_varied and not all(map(parse_band, words.to_pylist()))


def _settle_words(cells: DistinctCells, values: np.ndarray, is_word: np.ndarray) -> list[str]:
    """Give "90+" and "<0.1" their bound, in place. Other words stay missing."""
    words = cells.levels.filter(is_word).to_pylist()
    bounds = {word: _open_bound(word) for word in dict.fromkeys(words)}
    values[is_word] = [bounds[word] for word in words]
    notes = []
    if bounded := [word for word, bound in bounds.items() if not math.isnan(bound)]:
        notes.append(f"{listed(bounded, 3)} read as the bound itself")
    if lost := [word for word, bound in bounds.items() if math.isnan(bound)]:
        n_cells = int(cells.counts()[is_word & np.isnan(values)].sum())
        if n_cells >= 10 and n_cells > cells.counts()[~np.isnan(values)].sum():
            raise ValueError(
                f"numbers are expected, but most cells hold text such as {listed(lost, 3)}. "
                "Mend the cells, or declare that text missing."
            )
        notes.append(f"no number in {counted(n_cells, 'cell')}, read as missing: {listed(lost, 3)}")
    return notes


def _open_bound(word: str) -> float:
    band = parse_band(word)
    if band is None or band.unit or math.isinf(band.low) == math.isinf(band.high):
        return math.nan
    return band.high if math.isinf(band.low) else band.low


def _as_dates(
    cells: DistinctCells, marks: frozenset[str], sample: list[str], hints: Hints
) -> TypedColumn | None:
    text, found = cells.without(marks)
    example = next(filter(DATE_LIKE.fullmatch, sample), "")
    values, order, note = parse_dates(text, example, hints.date_order)
    notes = [note] if note else []
    is_word = np.isnat(values) & text.is_valid().to_numpy(zero_copy_only=False)
    if is_word.any():
        n_cells = int(cells.counts()[is_word].sum())
        if hints.plan is None and n_cells > cells.counts()[~np.isnat(values)].sum() / 3:
            return None
        words = listed(text.filter(is_word).to_pylist(), 3)
        notes.append(f"no date in {counted(n_cells, 'cell')}, read as missing: {words}")
    reading = ColumnReading("date", (), found, notes, sorted(hints.declared))
    return TypedColumn(cells.spread(values), reading, date_order=order)
