"""The lines of a log as compact arrays: each piece is encoded alone, and the pieces are joined.

Arrow's hash tables group the cells. Only the distinct IDs, items and dates are ever parsed.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sfumato.arrays import Array
from sfumato.columns.codebook import Aggregation, Entry, FileInfo, Kind
from sfumato.columns.parsing.marks import MISSING_MARKS, tidy
from sfumato.columns.parsing.table import parse_columns
from sfumato.wording import listed

BLANK = -1  # the code of a missing cell
_COUNTRY_CODE = 2  # letters. Among such codes, NA is one
_COMPACT_DATES = 1900_01_01, 2199_12_31


class Coded(NamedTuple):
    """A column as its distinct values, and each cell's position among them."""

    codes: Array
    values: pa.Array

    @classmethod
    def of(cls, cells: pa.Array) -> "Coded":
        coded = cells if pa.types.is_dictionary(cells.type) else cells.dictionary_encode()
        return cls(coded.indices.cast(pa.int32()).fill_null(BLANK).to_numpy(), coded.dictionary)

    def by_line(self, by_value: Array, blank: Any = BLANK) -> Array:
        """For each cell, the element of `by_value` that belongs to its value."""
        return np.append(by_value, np.array([blank], by_value.dtype))[self.codes]

    def with_values(self, values: pa.Array) -> "Coded":
        """The column after its values were changed, so that some may be equal or null."""
        changed = Coded.of(values)
        return Coded(self.by_line(changed.codes), changed.values)

    def cells(self) -> pa.Array:
        return self.values.take(pa.array(self.codes, mask=self.codes == BLANK))


class Lines(NamedTuple):
    ids: Coded
    items: Coded | None
    dates: Coded | None
    amounts: Array | None  # NaN where blank
    constants: dict[str, pa.Array]  # by column that no ID has two values of: that of each ID
    varying: list[str]  # the other columns


def encode_piece(plan: Aggregation, file: FileInfo, piece: Mapping[str, Any]) -> Lines:
    """`piece` has a pandas or Arrow column under each name."""
    columns = {str(name): _as_arrow(cells) for name, cells in piece.items()}
    ids = Coded.of(_whole_if_possible(columns[plan.per]))
    others = {name: cells for name, cells in columns.items() if name not in plan.columns}
    constants = _constants(others, ids, plan.constants)
    return Lines(
        ids,
        Coded.of(_whole_if_possible(columns[plan.items])) if plan.items else None,
        Coded.of(_without_time(columns[plan.date])) if plan.date else None,
        _amounts(plan.amount, columns[plan.amount], file) if plan.amount else None,
        constants,
        [name for name in others if name not in constants],
    )


def join_pieces(pieces: list[Lines], plan: Aggregation) -> Lines:
    """All lines, with IDs and items tidied and in order. `pieces` is emptied, to save memory."""
    ids, items, dates, amounts, constants, varying = map(list, zip(*pieces, strict=True))
    pieces.clear()
    owners = _in_order(_without_blanks(Coded.of(_concatenate([part.values for part in ids]))))
    lacking = list(dict.fromkeys(name for names in varying for name in names))
    shared = [name for name in constants[0] if all(name in part for part in constants)]
    candidates = {name: _concatenate([part[name] for part in constants]) for name in shared}
    kept = _constants(candidates, owners, plan.constants)
    return Lines(
        _recode(ids, owners),
        _recode(items, _item_names(items)) if plan.items else None,
        _recode(dates, Coded.of(_concatenate([x.values for x in dates]))) if plan.date else None,
        np.concatenate(amounts) if plan.amount else None,
        kept,
        lacking + [name for name in shared if name not in kept],
    )


def parse_days(name: str, dates: Coded, file: FileInfo) -> tuple[Array, FileInfo]:
    """Each distinct date as a day, NaT if it is blank; and `file` with the order of dates."""
    values = _whole_if_possible(dates.values)
    if pa.types.is_integer(values.type) or pa.types.is_floating(values.type):
        numbers = values.to_numpy(zero_copy_only=False)
        if len(odd := numbers[(numbers < _COMPACT_DATES[0]) | (numbers > _COMPACT_DATES[1])]):
            raise ValueError(
                f"The date column {name!r} holds numbers such as {odd[0]}. Give dates such as "
                "2026-03-31 or 20260331; pandas.to_datetime converts others."
            )
        values = values.cast(pa.string())
    if pa.types.is_string(values.type):
        values = pc.replace_substring_regex(values, r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3")
        # The local day counts, as it does for a timestamp with a zone.
        values = pc.replace_substring_regex(values, r"(:\d\d(?:\.\d+)?)[-+]\d\d:?\d\d$", r"\1")
    days, file = _parse(name, values, Kind.DATE, file)
    return days.astype("datetime64[D]"), file


def _as_arrow(cells: Any) -> pa.Array:
    if isinstance(cells, pd.Series):
        if isinstance(cells.dtype, pd.PeriodDtype):
            cells = cells.dt.to_timestamp()
        try:
            cells = pa.array(cells, from_pandas=True)
        except (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError):  # numbers among text
            cells = pa.array(cells.astype("string"))
    cells = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
    if pa.types.is_floating(cells.type):
        return pc.if_else(pc.is_nan(cells), None, cells)
    is_text = pa.types.is_large_string(cells.type) or pa.types.is_string_view(cells.type)
    return cells.cast(pa.string()) if is_text or pa.types.is_null(cells.type) else cells


def _whole_if_possible(cells: pa.Array) -> pa.Array:
    """One blank makes pandas read the ID 17850 as 17850.0."""
    if pa.types.is_floating(cells.type) and pc.all(pc.equal(pc.floor(cells), cells)).as_py():
        return cells.cast(pa.int64(), safe=False)
    return cells


def _without_time(cells: pa.Array) -> pa.Array:
    if not pa.types.is_timestamp(cells.type):
        return cells
    return (pc.local_timestamp(cells) if cells.type.tz else cells).cast(pa.date32())


def _amounts(name: str, cells: pa.Array, file: FileInfo) -> Array:
    amounts = np.asarray(_parse(name, cells, Kind.NUMBER, file)[0], np.float64)
    if np.isinf(amounts).any():
        raise ValueError(f"The amount column {name!r} holds infinity. Mend or blank those cells.")
    return amounts


def _parse(name: str, cells: pa.Array, kind: Kind, file: FileInfo) -> tuple[Array, FileInfo]:
    (column,), file = parse_columns([name], [cells], [Entry(kind, from_text=True)], file)
    if column.entry.kind != kind:
        example = listed(cells.drop_null()[:1].to_pylist())
        raise ValueError(f"Column {name!r} must hold a {kind.word}, but holds {example}.")
    return column.values, file


def _constants(
    columns: Mapping[str, pa.Array], ids: Coded, forced: Collection[str]
) -> dict[str, pa.Array]:
    """Each ID's value in the columns where no ID has two, blanks aside.

    A `forced` column is kept anyway, with each ID's last value.
    """
    constants = {}
    for name, cells in columns.items():
        if pa.types.is_nested(cells.type):
            continue
        column = _without_blanks(Coded.of(cells))
        is_known = (column.codes != BLANK) & (ids.codes != BLANK)
        owners, codes = ids.codes[is_known], column.codes[is_known]
        by_id = np.full(len(ids.values), BLANK, np.int32)
        by_id[owners] = codes
        if name in forced or np.array_equal(by_id[owners], codes):
            constants[name] = Coded(by_id, column.values).cells()
    return constants


def _without_blanks(column: Coded) -> Coded:
    """Text is trimmed, and marks such as NULL are missing."""
    if not (pa.types.is_string(column.values.type) or pa.types.is_large_string(column.values.type)):
        return column
    values = pc.utf8_trim_whitespace(column.values.cast(pa.string()))
    are_codes = (pc.max(pc.utf8_length(values)).as_py() or 0) <= _COUNTRY_CODE
    is_blank = pc.is_in(values, pa.array([""] if are_codes else sorted(MISSING_MARKS)))
    if not pc.any(is_blank).as_py() and values.equals(column.values):
        return column
    return column.with_values(pc.if_else(is_blank, None, values))


def _in_order(column: Coded) -> Coded:
    """With its values sorted, so that the order of the lines changes nothing. 9 comes before 10."""
    keys = {"value": column.values}
    if (
        pa.types.is_string(column.values.type)
        and pc.all(pc.ascii_is_decimal(keys["value"])).as_py()
    ):
        keys = {"length": pc.binary_length(column.values), **keys}
    order = pc.sort_indices(pa.table(keys), [(key, "ascending") for key in keys]).to_numpy()
    ranks = np.empty(len(order), np.int32)
    ranks[order] = np.arange(len(order))
    return Coded(column.by_line(ranks), column.values.take(order))


def _item_names(parts: Sequence[Coded]) -> Coded:
    """Always text, so that the item 7 of a Parquet file is the "7" of a later CSV file."""
    items = Coded.of(_concatenate([part.values for part in parts]))
    names = pa.array([tidy(str(value)) for value in items.values.to_pylist()], pa.string())
    return _in_order(_without_blanks(items.with_values(names)))


def _concatenate(arrays: list[pa.Array]) -> pa.Array:
    """Pieces may disagree on a column's type. Then it is numbers if all are, and else text."""
    kinds = {array.type for array in arrays if array.null_count < len(array)} or {pa.string()}
    kind = pa.string()
    if len(kinds) == 1:
        (kind,) = kinds
    elif all(map(pa.types.is_integer, kinds)):
        kind = pa.int64()
    elif all(pa.types.is_integer(x) or pa.types.is_floating(x) for x in kinds):
        kind = pa.float64()
    return pa.concat_arrays(
        [x.cast(kind) if x.null_count < len(x) else pa.nulls(len(x), kind) for x in arrays]
    )


def _recode(parts: list[Coded], joined: Coded) -> Coded:
    """The cells of all `parts`, which is emptied. `joined` codes their values, end to end."""
    codes = np.empty(sum(len(part.codes) for part in parts), np.int32)
    line = value = 0
    while parts:
        part = parts.pop(0)
        new_codes = joined.codes[value : value + len(part.values)]
        codes[line : line + len(part.codes)] = part.by_line(new_codes)
        line, value = line + len(part.codes), value + len(part.values)
    return Coded(codes, joined.values)
