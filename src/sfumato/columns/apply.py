"""Carrying out a codebook. Files, training rows and new rows all pass through `apply_codebook`."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from sfumato.arrays import Array
from sfumato.columns.codebook import (
    TICK_LEVELS,
    UNTICKED,
    Codebook,
    Entry,
    Kind,
    MultiSelect,
    Pattern,
    Recode,
    SkipRule,
)
from sfumato.columns.encoding.vocabulary import loosely
from sfumato.columns.inputs.genotypes import unpacked
from sfumato.columns.inputs.partitions import Partition, PartitionedTable, each
from sfumato.columns.parsing.labels import categorical
from sfumato.columns.parsing.table import parse_columns
from sfumato.columns.parsing.ticks import are_ticks, split_options
from sfumato.columns.user_codebook.relabelling import relabelled

NO_TICK = [None, UNTICKED, 0, "Unchecked"]  # what a box holds that was not ticked

Cells = Mapping[Any, Any]  # by column name, a NumPy or pandas array


def apply_codebook(codebook: Codebook, columns: Cells) -> dict[Any, Any]:
    """The columns as the codebook means them. Applying it to the result changes nothing more.

    In order: relabel answers, parse text, split multi-selects, recode values, and blank the boxes
    that respondents never saw. A column that does not change is returned as the same object.
    """
    columns = dict(columns)
    for name, entry in codebook.entries.items():
        if (entry.relabel or entry.is_edited) and name in columns:
            columns[name] = with_labels(columns[name], entry)
    columns |= _parse(codebook, columns)
    columns = _split(codebook.multi_selects, columns)
    for name, entry in codebook.entries.items():
        if (recode := entry.full_recode) and name in columns:
            columns[name] = _recode(columns[name], recode)
    return columns | apply_skip_rules(codebook.skip_rules or (), columns)


def changes_cells(entry: Entry) -> bool:
    """Whether `apply_codebook` has anything to do for this entry."""
    return bool(entry.recode or entry.relabel or entry.is_edited) or (
        entry.from_text and entry.kind != Kind.TEXT
    )


def with_labels(cells: Any, entry: Entry) -> Any:
    """The cells under the user's labels. They are then text, unless they were and stay numbers."""
    if entry.kind == Kind.DATE and cells.dtype.kind == "M":
        return cells
    if entry.kind == Kind.NUMBER and cells.dtype.kind in "iuf":
        return pd.to_numeric(relabelled(cells, entry.relabel), "coerce") if entry.relabel else cells
    is_retyped = entry.is_edited and entry.kind in (Kind.NUMBER, Kind.TICK, Kind.TEXT)
    if entry.relabel or (is_retyped and not are_ticks(cells)):
        return relabelled(cells, entry.relabel, entry.separator)
    return cells


def is_text(cells: Any) -> bool:
    """Whether a column holds strings and blanks, perhaps among numbers. A Categorical does not."""
    if cells.dtype.kind not in "OU":
        return False
    if (content := pd.api.types.infer_dtype(cells)) not in ("mixed", "mixed-integer"):
        return content in ("string", "empty")
    types = set(map(type, pd.Series(cells, copy=False).dropna()))
    return bool not in types and all(issubclass(kind, (str, Real)) for kind in types)


def text_array(cells: Any) -> pa.Array:
    try:
        texts = pa.array(cells, pa.string(), from_pandas=True)
    except pa.ArrowTypeError:  # there are numbers among the strings
        texts = pa.array(pd.Series(cells, copy=False).astype("string"), pa.string())
    return texts.cast(pa.string())  # older pyarrow keeps the type of a column that it backs


def _parse(codebook: Codebook, columns: Cells) -> dict[Any, Any]:
    """Text as the kind that its entry gives, and labels in the order that it gives."""
    texts, ordered = {}, {}
    for name, entry in codebook.entries.items():
        if name not in columns or not entry.from_text or entry.kind == Kind.TEXT:
            continue
        if is_text(cells := columns[name]):
            texts[name] = entry
        elif isinstance(cells, pd.Categorical) and entry.kind in (Kind.ORDERED, Kind.CATEGORY):
            ordered[name] = _with_levels(cells, entry.levels, entry.kind == Kind.ORDERED)
    if not texts:
        return ordered
    arrays = [text_array(columns[name]) for name in texts]
    parsed, _ = parse_columns(list(texts), arrays, list(texts.values()), codebook.file)
    return ordered | {name: column.values for name, column in zip(texts, parsed, strict=True)}


def _with_levels(cells: pd.Categorical, levels: Sequence[str], ordered: bool) -> pd.Categorical:
    """The cells with exactly these levels. Any other label becomes missing."""
    present = cells.categories.tolist()
    if present == list(levels) and cells.ordered == ordered:
        return cells
    places = {level: place for place, level in enumerate(levels)}
    codes = np.array([*(places.get(label, -1) for label in present), -1], cells.codes.dtype)
    return categorical(codes[cells.codes], levels, ordered)


def _split(multi_selects: Mapping[Any, MultiSelect], columns: Cells) -> dict[Any, Any]:
    if not multi_selects:
        return dict(columns)
    split: dict[Any, Any] = {}
    for name, cells in columns.items():
        if (options := multi_selects.get(name)) and options.relabel:
            cells = relabelled(cells, options.relabel, options.separator)
        split |= split_options(cells, options) if options else {name: cells}
    return split


def _only_blanks(recode: Recode) -> bool:
    return all(meaning is None for meaning in recode.values())


def _recode(cells: Any, recode: Recode) -> Any:
    if _only_blanks(recode):
        return _blanked(cells, rows) if (rows := holds(cells, recode)).any() else cells
    if are_ticks(cells):
        return cells
    codes, values = _factorize(cells)
    by_key = {loosely(value): meaning for value, meaning in recode.items()}
    by_key[""] = recode.get(None)
    meanings = [by_key.get(loosely(value), value) for value in [*values, ""]]
    if set(meanings) <= {*TICK_LEVELS, None}:
        places = [-1 if meaning is None else TICK_LEVELS.index(meaning) for meaning in meanings]
        return categorical(np.array(places, np.int8)[codes], TICK_LEVELS)
    return pd.Categorical(meanings).take(codes)


def apply_skip_rules(skip_rules: Sequence[SkipRule], columns: Cells) -> dict[Any, Any]:
    """The columns that change, with the boxes that respondents never saw made missing."""
    changed: dict[Any, Any] = {}
    for rule in skip_rules:
        # A column that is lacking might have spoken against the skip, and cannot speak for it.
        if not all(name in columns for name in chain(rule.boxes, *rule.denied)):
            continue
        patterns = [pattern for pattern in rule.skipped if columns.keys() >= pattern.keys()]
        rows = matches_pattern(columns, dict.fromkeys(rule.boxes, NO_TICK))
        rows &= np.any([matches_pattern(columns, pattern) for pattern in patterns], axis=0)
        rows &= ~np.any([matches_pattern(columns, pattern) for pattern in rule.denied], axis=0)
        if rows.any():
            changed |= {box: _blanked(columns[box], rows) for box in rule.boxes}
    return changed


def matches_pattern(columns: Cells, pattern: Pattern) -> Array:
    """Whether each row matches."""
    return np.all([holds(columns[name], values) for name, values in pattern.items()], axis=0)


def holds(cells: Any, values: Collection[Any]) -> Array:
    """Whether each cell is one of `values`, however a program spelled it. None is a blank."""
    cells = array_of(cells) if isinstance(cells, pd.Series) else cells
    wanted = {value if value is None else loosely(value) for value in values}
    if _is_plain_numbers(cells.dtype):
        found = cells != cells if None in wanted else np.zeros(len(cells), bool)
        for number in (value for value in wanted if isinstance(value, float)):
            found |= cells == number
        return found
    codes, distinct = _factorize(cells)
    keys = (None if (key := loosely(value)) == "" else key for value in distinct)
    return np.array([key in wanted for key in (*keys, None)])[codes]


def _factorize(cells: Any) -> tuple[Array, list[Any]]:
    """Each cell's place among the distinct values, or -1 for a missing one; and those values."""
    if isinstance(cells, pd.Categorical):
        return cells.codes, cells.categories.tolist()
    if type(cells) is pd.arrays.NumpyExtensionArray:  # pandas 2 warns of these
        cells = np.asarray(cells)
    codes, values = pd.factorize(cells)
    return codes, values.tolist()


def _blanked(cells: Any, rows: Array) -> Any:
    """A copy in which the marked rows are missing."""
    if _is_plain_numbers(cells.dtype):
        return np.where(rows, np.nan, cells)
    return array_of(pd.Series(cells, copy=False).mask(rows))


def _is_plain_numbers(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "iuf"


# The same for frames, arrays and partitions.


def array_of(series: pd.Series) -> Any:
    """A NumPy array where that is what the series holds, else its extension array."""
    return series.to_numpy() if isinstance(series.dtype, np.dtype) else series.array


def cells_by_name(frame: pd.DataFrame, names: Sequence[Hashable]) -> dict[Any, Any]:
    return {name: array_of(cells) for name, (_, cells) in zip(names, frame.items(), strict=True)}


def apply_to_table(codebook: Codebook, table: Any, positions: Mapping[Any, int]) -> Any:
    """`apply_codebook` for a frame or an array whose multi-selects are split already.

    `positions` says where the columns stand that the codebook mentions. `table` is not changed.
    """
    table, entries = _blank_codes_in_bulk(codebook.entries, table, positions)
    names = [name for name in {*entries, *columns_tested(codebook)} if name in positions]
    if not names:
        return table
    frame = pd.DataFrame(unpacked(table), copy=False)
    columns = cells_by_name(frame.take([positions[name] for name in names], axis=1), names)
    applied = apply_codebook(replace(codebook, entries=entries, multi_selects={}), columns)
    changed = {positions[n]: cells for n, cells in applied.items() if cells is not columns[n]}
    return _with_columns(frame, pd.DataFrame(changed, frame.index, copy=False))


def columns_tested(codebook: Codebook) -> set[Any]:
    """The columns that the skip rules read or change."""
    rules = codebook.skip_rules or ()
    return {name for rule in rules for name in chain(rule.boxes, *rule.skipped, *rule.denied)}


def _blank_codes_in_bulk(
    entries: Mapping[Any, Entry], table: Any, positions: Mapping[Any, int]
) -> tuple[Any, dict[Any, Entry]]:
    """Blank missing codes a dtype at a time, since thousands of columns may share them.

    Returns the table, and the entries that are still to be applied.
    """
    if not (entries := {name: entry for name, entry in entries.items() if name in positions}):
        return table, {}
    table = unpacked(table)
    is_array = isinstance(table, np.ndarray)
    dtypes = [table.dtype] * table.shape[1] if is_array else table.dtypes.tolist()
    by_dtype: dict[Any, dict[int, Recode]] = defaultdict(dict)
    others = {}
    for name, entry in entries.items():
        dtype = dtypes[positions[name]]
        is_retyped = entry.relabel or (entry.is_edited and entry.kind in (Kind.TICK, Kind.TEXT))
        if is_retyped or not (_is_plain_numbers(dtype) and _only_blanks(entry.recode)):
            others[name] = entry
        elif recode := entry.full_recode:
            by_dtype[dtype][positions[name]] = recode
    for dtype, recodes in by_dtype.items():
        if is_array:
            table = _blank_codes(table.astype(np.promote_types(dtype, np.float32)), recodes)
            continue
        numbers = table.take(list(recodes), axis=1).to_numpy().astype(np.result_type(dtype, np.nan))
        numbers = _blank_codes(numbers, dict(enumerate(recodes.values())))
        table = _with_columns(table, pd.DataFrame(numbers, table.index, list(recodes), copy=False))
    return table, others


def _blank_codes(numbers: Array, recodes: Mapping[int, Recode]) -> Array:
    """Set the codes of the columns at these positions to NaN, in place."""
    positions_by_code = defaultdict(list)
    for position, recode in recodes.items():
        for code in recode:
            positions_by_code[code].append(position)
    for code, positions in positions_by_code.items():
        if code is not None and isinstance(number := loosely(code), float):
            has_code = np.bincount(positions, minlength=numbers.shape[1]) > 0
            np.copyto(numbers, np.nan, where=(numbers == number) & has_code)
    return numbers


def _with_columns(frame: pd.DataFrame, changed: pd.DataFrame) -> pd.DataFrame:
    """`frame` with the columns of `changed`, which are named by their positions in it.

    Setting them one by one would take quadratic time.
    """
    if not changed.shape[1]:
        return frame
    kept = np.delete(np.arange(frame.shape[1]), changed.columns)
    both = pd.concat([frame.take(kept, axis=1), changed], axis=1) if len(kept) else changed
    order = np.argsort(np.append(kept, changed.columns))
    return both.take(order, axis=1).set_axis(frame.columns, axis=1)


def split_names(names: Sequence[Hashable], multi_selects: Mapping[Any, MultiSelect]) -> list[Any]:
    """The names, with those of its tick columns in place of each multi-select."""
    groups = (multi_selects[name].columns if name in multi_selects else [name] for name in names)
    return list(chain.from_iterable(groups))


def split_table(
    table: PartitionedTable, multi_selects: Mapping[Any, MultiSelect]
) -> PartitionedTable:
    """The table with tick columns in place of any multi-selects that it has."""
    if table.names is None or multi_selects.keys().isdisjoint(table.names):
        return table
    names = split_names(table.names, multi_selects)
    parts = each(table.parts, _split_partition, table.names, Codebook(multi_selects=multi_selects))
    return replace(table, parts=parts, names=names, n_columns=len(names))


def _split_partition(names: list[Any], codebook: Codebook, partition: Any) -> Partition:
    columns = apply_codebook(codebook, cells_by_name(partition.table, names))
    return partition._replace(table=pd.DataFrame(columns, partition.table.index, copy=False))
