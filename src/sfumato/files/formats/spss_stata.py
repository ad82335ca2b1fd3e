"""SPSS and Stata files, whose columns come with labels, levels of measurement and missing codes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyreadstat

from sfumato import limits
from sfumato.columns.codebook import (
    Codebook,
    Entry,
    FileInfo,
    Kind,
)
from sfumato.columns.inputs.matching import match_columns
from sfumato.columns.parsing.marks import is_non_answer, tidy
from sfumato.files.layout.grid import Grid
from sfumato.files.layout.names import column_names, unique
from sfumato.files.options import ReadOptions
from sfumato.files.source import Source, format_of, parsing

_MOST_NOMINAL_CODES = 100


def read_grid(source: Source, options: ReadOptions) -> tuple[Grid, FileInfo]:
    format_name = options.format or format_of(source)
    frame, facts = _read(source, format_name)
    codes = list(frame.columns)
    questions = [tidy(facts.column_names_to_labels.get(code) or "") for code in codes]
    names = _as_known(column_names([codes, questions], len(codes)), codes, options.like)
    kinds, marks = _kinds_wanted(names, options), _marks_given(names, options)
    columns, declared = [], {}
    for name, code in zip(names, codes, strict=True):
        labels = facts.variable_value_labels.get(code, {})
        measure = facts.variable_measure.get(code, "").replace("unknown", "")
        values, labels, gaps = _without_missing(frame[code], labels, facts.missing_ranges.get(code))
        # A code that the user calls missing keeps its number, by which it is then known.
        labels = {
            value: label for value, label in labels.items() if _text(value) not in marks[name]
        }
        has_levels = (
            kinds[name] not in (Kind.NUMBER, Kind.DATE)
            if name in kinds
            else _are_levels(values, labels, measure)
        )
        column, refusals = (
            _as_levels(values, labels, measure) if has_levels else _as_stored(values, labels)
        )
        columns.append(column)
        declared[name] = Entry(marks_found=gaps + refusals)
    grid = Grid(names, columns, [], declared=declared)
    return grid, FileInfo(source.name, format_name)


def _read(source: Source, format_name: str) -> tuple[pd.DataFrame, Any]:
    is_spss = format_name == "spss"
    read: Any = pyreadstat.read_sav if is_spss else pyreadstat.read_dta

    def parsed(**settings: bool) -> Any:
        errors = pyreadstat.ReadstatError, pyreadstat.PyreadstatError
        with parsing(source, "SPSS" if is_spss else "Stata", *errors), source.open() as file:
            return read(file, **settings)

    facts = parsed(metadataonly=True)[1]
    cells = (facts.number_rows or 0) * facts.number_columns
    limits.refuse_above(cells, limits.MAX_LABELLED_CELLS, "cells", "Save it as Parquet.")
    # Stata's own missing codes, .a to .z, are no values, and come as gaps.
    frame, facts = parsed(user_missing=is_spss, dates_as_pandas_datetime=True)
    if None in frame.columns:
        raise ValueError(f"{source.name} is damaged: a variable has no name.")
    if frame.empty:
        raise ValueError(f"{source.name} has no data rows.")
    return frame.infer_objects(), facts  # integers with gaps come as objects


def _as_known(names: list[str], codes: list[str], like: Codebook | None) -> list[str]:
    """A variable is the same in the next wave, even if its question was reworded."""
    known = {name.partition(" ")[0]: name for name in like.entries} if like else {}
    return unique([known.get(code, name) for code, name in zip(codes, names, strict=True)])


def _kinds_wanted(names: list[str], options: ReadOptions) -> dict[str, Kind | None]:
    """Whether the user or `like` has said that a column holds numbers, or levels."""
    earlier = options.like.entries if options.like else {}
    kinds = {name: plan.kind for name, plan in earlier.items() if plan.kind != Kind.TEXT}
    kinds |= dict.fromkeys(match_columns(options.categorical, names, "categorical"), Kind.CATEGORY)
    return kinds | dict.fromkeys(match_columns(options.numeric, names, "numeric"), Kind.NUMBER)


def _marks_given(names: list[str], options: ReadOptions) -> dict[str, set[str]]:
    earlier = options.like.entries if options.like else {}
    marks = {name: set(earlier[name].missing_marks if name in earlier else ()) for name in names}
    for pattern, given in options.missing.items():
        for name in match_columns([pattern], names, "missing"):
            marks[name].update(given)
    return marks


def _text(value: Any) -> str:
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _without_missing(
    values: pd.Series, labels: Mapping[Any, str], ranges: Sequence[Mapping[str, Any]] | None
) -> tuple[pd.Series, dict[Any, str], list[str]]:
    """The values and labels outside the user-missing ranges, and the codes found inside them."""

    def is_missing(value: Any) -> bool:
        return any(span["lo"] <= value <= span["hi"] for span in ranges or ())

    found = sorted(filter(is_missing, values.dropna().unique().tolist())) if ranges else []
    is_numeric = values.dtype.kind in "iuf"  # then a label keyed by a letter is of Stata's .a to .z
    own = [code for code in labels if isinstance(code, str) != is_numeric]
    kept = {code: labels[code] for code in own if not is_missing(code)}
    return values.mask(values.isin(found)), kept, [_shown(value, labels) for value in found]


def _shown(value: Any, labels: Mapping[Any, str]) -> str:
    return f"{_text(value)} ({labels[value]})" if value in labels else _text(value)


def _are_levels(values: pd.Series, labels: Mapping[Any, str], measure: str) -> bool:
    """A scale that is labelled only at its ends, or an age with one labelled code, is numbers."""
    found = values.dropna().unique().tolist()
    if measure == "nominal" and values.dtype.kind in "iuf":
        is_varied = len(found) > min(_MOST_NOMINAL_CODES, max(values.count() / 2, len(labels)))
        return not is_varied or all(value in labels for value in found)
    return bool(labels) and (values.dtype.kind not in "iuf" or all(map(labels.__contains__, found)))


def _as_stored(values: pd.Series, labels: Mapping[Any, str]) -> tuple[pa.Array, list[str]]:
    """Among numbers, a code such as 99 (Refused) is missing though nobody declared it so."""
    refusals = [
        code for code, text in labels.items() if is_non_answer(text) and code in values.array
    ]
    values = values.mask(values.isin(refusals)) if refusals else values
    if values.dtype.kind == "f" and (values.abs() < 2**53).all() and (values % 1 == 0).all():
        values = values.astype(np.int64)
    return pa.array(values, from_pandas=True), [_shown(code, labels) for code in refusals]


def _as_levels(
    values: pd.Series, labels: Mapping[Any, str], measure: str
) -> tuple[pa.Array, list[str]]:
    """The labels as text. Ordinal ones follow their codes, among which a refusal has no place."""
    found = values.dropna().unique().tolist()
    if not labels and values.dtype.kind in "iuf" and all(value % 1 == 0 for value in found):
        return pa.array(values, from_pandas=True).cast(pa.int64()).dictionary_encode(), []
    is_ordered = measure in ("ordinal", "scale")
    codes = sorted({*found, *labels} if is_ordered else found)
    refusals = [code for code in codes if is_ordered and is_non_answer(labels.get(code, ""))]
    codes = [code for code in codes if code not in refusals]
    texts = pa.array([labels.get(code) or _text(code) for code in codes], pa.string())
    places = pd.Index(codes).get_indexer(values)
    column = pa.DictionaryArray.from_arrays(places, texts, places < 0, ordered=is_ordered)
    return column, [_shown(code, labels) for code in refusals if code in found]
