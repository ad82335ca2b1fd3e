"""SPSS and Stata files, whose variables come with labels, measurement levels and missing codes."""

import codecs
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyreadstat

from sfumato import limits
from sfumato.columns.codebook import Codebook, Entry, FileInfo, Kind, Reason
from sfumato.columns.inputs.matching import match_columns
from sfumato.columns.notes import Note
from sfumato.columns.parsing.marks import tidy
from sfumato.columns.rules.scales import find_scale
from sfumato.columns.user_codebook.declarations import Answer, Declaration, by_column
from sfumato.files.formats.value_labels import (
    Labels,
    code_and_label,
    code_text,
    is_anchored_rating,
    level_names,
    non_answer_codes,
)
from sfumato.files.layout.grid import Grid
from sfumato.files.layout.names import column_names, unique
from sfumato.files.options import ReadOptions
from sfumato.files.source import Source, format_of, parsing
from sfumato.files.stored import StoredColumn, StoredTable
from sfumato.wording import spelled

_MAX_NOMINAL_CODES = 100
_MAX_RATING_POINTS, _MIN_BATTERY_ITEMS = 11, 3
# By display format: the date from which a variable counts, and its unit in microseconds.
_EPOCHS = {
    r"[AEJS]?DATE|QYR|MOYR|WKYR|YMDHMS": ("1582-10-14", 10**6),
    r"%-?t?d": ("1960-01-01", 86_400 * 10**6),
    r"%-?t[cC]": ("1960-01-01", 10**3),
}
_DURATION = re.compile(r"[DM]?TIME")
WEIGHT_FIELD = 76  # where the header of an SPSS file gives the position of the weight variable
_SEGMENT_BYTES = 252  # of a string that is too long for one SPSS variable


class _Variable(NamedTuple):
    """One variable without its user-missing codes."""

    values: pd.Series
    labels: Labels
    measure: str  # "nominal", "ordinal", "scale" or "unknown"
    is_in_battery: bool  # several variables have these value labels
    unmarked: Collection[Any]  # the codes that the user's codebook says are not missing

    @property
    def holds_numbers(self) -> bool:
        return self.values.dtype.kind in "iuf"

    def distinct(self) -> list[Any]:
        return self.values.dropna().unique().tolist()

    def refusals(self) -> list[Any]:
        codes = non_answer_codes(set(self.distinct()), self.labels)
        return [code for code in codes if code not in self.unmarked]


def read_grid(source: Source, options: ReadOptions) -> tuple[Grid, FileInfo]:
    format_name = options.format or format_of(source)
    frame, metadata = _read(source, format_name, options.encoding)
    stored_names = list(frame.columns)
    questions = [tidy(metadata.column_names_to_labels.get(name) or "") for name in stored_names]
    names = column_names([stored_names, questions], len(stored_names))
    names = _match_earlier_names(names, stored_names, options.like)
    given = _given_entries(names, options)
    value_labels = metadata.variable_value_labels
    n_sharing = Counter(tuple(labels.items()) for labels in value_labels.values())
    weight = _weight_variable(source, metadata) if format_name == "spss" else None
    columns, declared = [], {}
    lines = by_column(stated := options.codebook or {}, names, elsewhere=stated)
    for name, stored in zip(names, stored_names, strict=True):
        all_labels = value_labels.get(stored, {})
        unmarked = _unmarked_codes(frame[stored], all_labels, lines.get(name, Declaration()))
        values, labels, user_missing = _mask_user_missing(
            frame[stored], all_labels, metadata.missing_ranges.get(stored, ()), unmarked
        )
        # A code that the user calls missing keeps its number, so that the parser finds it.
        marks = given[name].missing_marks
        labels = {code: label for code, label in labels.items() if code_text(code) not in marks}
        is_in_battery = n_sharing[tuple(all_labels.items())] >= _MIN_BATTERY_ITEMS
        variable = _Variable(
            values, labels, metadata.variable_measure[stored], is_in_battery, unmarked
        )
        column, entry = _convert(variable, metadata.original_variable_types[stored], given[name])
        entry = entry._replace(marks_found=[*user_missing, *entry.marks_found])
        spelled_as = {code_and_label(code, all_labels): code_text(code) for code in unmarked}
        codes = {text: entry.codes.get(code, code) for text, code in spelled_as.items()}
        entry = entry._replace(codes={**codes, **entry.codes})
        if stored == weight:
            note = Note(f"the file is weighted by it; {spelled('weight')} applies it")
            entry = entry._replace(reason=Reason.LIKELY_WEIGHT, notes=[note])
        columns.append(column)
        declared[name] = entry
    return Grid(names, columns, [], declared=declared), FileInfo(source.name, format_name)


def read_stored(source: Source, format_name: str, encoding: str | None) -> StoredTable:
    """The variables with their codes, labels and formats, to be written back."""
    frame, metadata = _read(source, format_name, encoding, with_letters=True)
    is_spss, columns = format_name == "spss", []
    for name in frame.columns:
        values, letters = frame[name], None
        if name in metadata.missing_user_values:
            is_letter = values.map(type).eq(str)
            letters = pa.array(values.where(is_letter), pa.string(), from_pandas=True)
            values = values.mask(is_letter).astype(float)
        display_format, dates = metadata.original_variable_types[name], None
        ranges = metadata.missing_ranges.get(name, ())
        if values.dtype.kind in "iuf" and (epoch := _epoch_of(display_format)):
            dates = _as_dates(_mask_user_missing(values, {}, ranges, [])[0], *epoch)
            days = dates.cast(pa.date32())
            dates = days if days.cast(dates.type).equals(dates) else dates
        is_whole = metadata.readstat_variable_types[name].startswith("int")
        column = StoredColumn(
            name,
            pa.array(values, pa.int64() if is_whole else None, from_pandas=True),
            label=metadata.column_names_to_labels.get(name),
            value_labels=metadata.variable_value_labels.get(name, {}),
            missing_ranges=ranges,
            missing_letters=letters,
            measure=metadata.variable_measure[name],
            display_format=display_format,
            display_width=metadata.variable_display_width.get(name) if is_spss else None,
            dates=dates,
        )
        columns.append(column)
    weight = _weight_variable(source, metadata) if is_spss else None
    label = metadata.file_label or ""
    return StoredTable(columns, format_name, label, metadata.notes, weight, bool(metadata.mr_sets))


def _read(
    source: Source, format_name: str, encoding: str | None, with_letters: bool = False
) -> tuple[pd.DataFrame, Any]:
    """The stored codes, and pyreadstat's metadata. Stata's .a to .z are NaN, or else letters."""
    is_spss = format_name == "spss"
    read: Any = pyreadstat.read_sav if is_spss else pyreadstat.read_dta

    def parse(**settings: bool) -> Any:
        errors = pyreadstat.ReadstatError, pyreadstat.PyreadstatError
        with parsing(source, "SPSS" if is_spss else "Stata", *errors), source.open() as file:
            return read(file, encoding=encoding and codecs.lookup(encoding).name, **settings)

    metadata = parse(metadataonly=True)[1]
    n_cells = (metadata.number_rows or 0) * metadata.number_columns
    limits.refuse_above(n_cells, limits.MAX_LABELLED_CELLS, "cells", "Save it as Parquet.")
    # pyreadstat's conversion of times would wrap a duration at 24 hours, and turn a missing code
    # into a date.
    frame, metadata = parse(user_missing=is_spss or with_letters, disable_datetime_conversion=True)
    if None in frame.columns:
        raise ValueError(f"{source.name} is damaged: a variable has no name.")
    if frame.empty:
        raise ValueError(f"{source.name} has no data rows.")
    return frame.infer_objects(), metadata  # integers with missing cells come as objects


def _weight_variable(source: Source, metadata: Any) -> str | None:
    """The variable of SPSS's WEIGHT BY, which pyreadstat does not report."""
    header = source.read(WEIGHT_FIELD + 4)
    position = int.from_bytes(header[WEIGHT_FIELD:], "little" if header[64] else "big")
    return {start: name for name, start in variable_positions(metadata).items()}.get(position)


def variable_positions(metadata: Any) -> dict[str, int]:
    """Where each SPSS variable starts in a row, in units of 8 bytes and counted from 1."""

    def n_units(name: str) -> int:
        width = re.fullmatch(r"A(\d+)", metadata.original_variable_types[name] or "")
        n_bytes = int(width[1]) if width else 8
        n_full_segments = (n_bytes - 1) // _SEGMENT_BYTES if n_bytes > 255 else 0
        return (n_bytes + n_full_segments * (256 - _SEGMENT_BYTES) + 7) // 8

    starts = accumulate(map(n_units, metadata.column_names), initial=1)
    return dict(zip(metadata.column_names, starts, strict=False))


def _match_earlier_names(
    names: list[str], stored_names: list[str], like: Codebook | None
) -> list[str]:
    """A variable keeps its name in the next wave, even if its question was reworded."""
    known = {name.partition(" ")[0]: name for name in like.entries} if like else {}
    pairs = zip(stored_names, names, strict=True)
    return unique([known.get(stored, name) for stored, name in pairs])


def _given_entries(names: list[str], options: ReadOptions) -> dict[str, Entry]:
    """What the user or `like` says of each column: its kind, levels and missing codes."""
    codebook = options.like or Codebook()
    for option, fields in {
        "categorical": {"kind": Kind.CATEGORY},
        "numeric": {"kind": Kind.NUMBER},
        "keep": {"keep_cells": True},
    }.items():
        matched = match_columns(getattr(options, option), names, option)
        codebook = codebook.with_fields(matched, **fields)  # type: ignore[arg-type]
    entries = {name: codebook.entry(name) for name in names}
    for pattern, marks in options.missing.items():
        for name in match_columns([pattern], names, "missing"):
            entries[name] = entries[name]._replace(missing=[*entries[name].missing, *marks])
    return entries


def _unmarked_codes(values: pd.Series, labels: Labels, lines: Declaration) -> list[Any]:
    """The codes whose lines say that they are not missing, by code, by label or by both."""

    def is_unmarked(code: Any) -> bool:
        texts = code_and_label(code, labels), code_text(code), labels.get(code, "")
        line = next((lines.answers[text] for text in texts if text in lines.answers), Answer())
        return line.missing is False

    return list(filter(is_unmarked, values.dropna().unique().tolist())) if lines.answers else []


def _mask_user_missing(
    values: pd.Series, labels: Labels, ranges: Sequence[Mapping[str, Any]], unmarked: list[Any]
) -> tuple[pd.Series, Labels, list[str]]:
    """The values and labels outside the user-missing ranges, and the codes found inside them."""

    def is_missing(value: Any) -> bool:
        return value not in unmarked and any(span["lo"] <= value <= span["hi"] for span in ranges)

    codes = sorted(filter(is_missing, values.dropna().unique().tolist())) if ranges else []
    is_numeric = values.dtype.kind in "iuf"  # then a label keyed by a letter is of Stata's .a to .z
    valid_labels = {
        code: tidy(label)
        for code, label in labels.items()
        if isinstance(code, str) != is_numeric and not is_missing(code)
    }
    blanks = [] if is_numeric or "" in valid_labels else [""]
    marks = [code_and_label(code, labels) for code in codes]
    return values.mask(values.isin(codes + blanks)), valid_labels, marks


def _convert(
    variable: _Variable, display_format: str | None, given: Entry
) -> tuple[pa.Array, Entry]:
    """The variable as dates, numbers or labels, and what that did to its cells."""
    display_format = display_format if display_format and variable.holds_numbers else ""
    if _DURATION.match(display_format):
        column, entry = _as_numbers(variable, given)
        return column, entry._replace(notes=[Note("times are read as seconds")])
    if epoch := _epoch_of(display_format):
        return _as_dates(variable.values, *epoch), Entry()
    if given.kind in (None, Kind.TEXT):
        has_levels = _has_levels(variable)
    else:
        has_levels = given.kind not in (Kind.NUMBER, Kind.DATE)
    return _as_levels(variable, given) if has_levels else _as_numbers(variable, given)


def _epoch_of(display_format: str | None) -> tuple[str, int] | None:
    matches = (_EPOCHS[pattern] for pattern in _EPOCHS if re.match(pattern, display_format or ""))
    return next(matches, None)


def _as_dates(values: pd.Series, epoch: str, unit: int) -> pa.Array:
    offsets = (values.to_numpy(float) * unit).round().astype("timedelta64[us]")
    return pa.array(np.datetime64(epoch, "us") + offsets)


def _has_levels(variable: _Variable) -> bool:
    """A scale that is labelled only at its ends, or an age with one labelled code, is numbers."""
    if not variable.holds_numbers:
        return bool(variable.labels)
    codes = variable.distinct()
    if variable.labels and variable.labels.keys() >= set(codes):
        return True
    most_codes = min(_MAX_NOMINAL_CODES, max(variable.values.count() / 2, len(variable.labels)))
    return variable.measure == "nominal" and len(codes) <= most_codes


def _as_numbers(variable: _Variable, given: Entry) -> tuple[pa.Array, Entry]:
    """The stored values. A code such as 99 (Refused) is missing, though not declared so."""
    values, labels, entry = variable.values, variable.labels, Entry()
    if labels and not given.keep_cells:
        codes = set(variable.distinct())
        refusals = [code for code in variable.refusals() if code in codes]
        values = values.mask(values.isin(refusals))
        entry = Entry(marks_found=[code_and_label(code, labels) for code in refusals])
    if values.dtype.kind == "f" and (values.abs() < 2**53).all() and (values % 1 == 0).all():
        values = values.astype(np.int64)
    return pa.array(values, from_pandas=True), entry


def _as_levels(variable: _Variable, given: Entry) -> tuple[pa.Array, Entry]:
    """The labels in the order of their codes. A refusal is no point of an ordered scale."""
    values, labels, present = variable.values, variable.labels, set(variable.distinct())
    if not labels and variable.holds_numbers and all(code % 1 == 0 for code in present):
        return pa.array(values, from_pandas=True).cast(pa.int64()).dictionary_encode(), Entry()
    codes = sorted({*present, *labels})
    names = dict(zip(codes, level_names(codes, labels, given.levels), strict=True))
    refusals = [c for c in variable.refusals() if names[c] not in given.levels]
    points = [code for code in codes if code not in refusals]
    if given.kind in (None, Kind.TEXT):
        is_ordered = _is_ordered(variable, points, [names[code] for code in points])
    else:
        is_ordered = given.kind == Kind.ORDERED
    if not is_ordered:
        codes = sorted(present)
    elif not given.keep_cells:
        codes = points
    levels, places = [names[code] for code in codes], pd.Index(codes).get_indexer(values)
    column = pa.DictionaryArray.from_arrays(
        places, pa.array(levels, pa.string()), places < 0, ordered=is_ordered
    )
    marks = [code_and_label(code, labels) for code in sorted(present.difference(codes))]
    may_be_a_scale = variable.measure == "scale" and 2 < len(points) <= _MAX_RATING_POINTS
    doubts = []
    if may_be_a_scale and not is_ordered and given.kind is None:
        fix = f"{spelled('ordinal')} orders them"
        doubts.append(Note(f"the file calls it a scale, but its labels show no order; {fix}"))
    by_code = {code_text(code): names[code] for code in codes}
    declared = [names[code] for code in codes if variable.holds_numbers or code in labels]
    return column, Entry(
        levels=levels, codes=by_code, declared=declared, marks_found=marks, doubts=doubts
    )


def _is_ordered(variable: _Variable, codes: list[Any], names: list[str]) -> bool:
    """Whether these codes are the points of a scale.

    SPSS calls any variable "scale" or "nominal" until told otherwise, and Stata has no measurement
    levels. So except for "ordinal", the labels must bear the order out.
    """
    if variable.measure == "ordinal" or is_anchored_rating(codes, variable.labels):
        return True
    if (order := find_scale(tuple(names)).order) is not None:
        return list(order) in (names, names[::-1])
    is_rating = variable.is_in_battery and 2 < len(codes) <= _MAX_RATING_POINTS
    return variable.measure == "scale" and is_rating and names != sorted(names)
