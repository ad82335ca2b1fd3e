"""A column of any Arrow type. Parquet files hold numbers and dates that are typed already."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sfumato.columns.column import ColumnReading
from sfumato.columns.text.distinct import CodedText, TypedColumn
from sfumato.columns.text.kinds import Hints, declared_numbers, type_column
from sfumato.columns.text.marks import tidy


def type_array(array: pa.Array, hints: Hints) -> TypedColumn:
    kind = hints.plan.kind if hints.plan else None
    types = pa.types
    if types.is_dictionary(array.type):
        if kind is None and array.type.ordered:
            levels = [tidy(level) for level in _as_text(array.dictionary).to_pylist()]
            hints = hints._replace(plan=ColumnReading("ordered", list(dict.fromkeys(levels))))
        elif kind is None and types.is_integer(array.type.value_type):
            hints = hints._replace(plan=ColumnReading("category"))
        return type_column(_as_coded(array), hints)
    is_number = types.is_integer(array.type) or types.is_floating(array.type)
    if kind in (None, "number") and (is_number or types.is_decimal(array.type)):
        return _stored_numbers(array if is_number else array.cast(pa.float64()), hints)
    if kind in (None, "date") and (types.is_timestamp(array.type) or types.is_date(array.type)):
        dates = array.to_numpy(zero_copy_only=False).astype("datetime64[us]")
        return TypedColumn(dates, ColumnReading("date"))
    if kind in (None, "number") and types.is_duration(array.type):
        seconds = array.to_numpy(zero_copy_only=False) / np.timedelta64(1, "s")
        return TypedColumn(seconds, ColumnReading("number"))
    if kind in ("category", "ordered", "tick") and (is_number or types.is_boolean(array.type)):
        return type_column(_as_coded(array.dictionary_encode()), hints)
    return type_column(_as_text(array), hints)


def _as_coded(array: pa.DictionaryArray) -> CodedText | pa.Array:
    labels = _as_text(array.dictionary)
    if len(labels) > 254:
        return labels.take(array.indices).fill_null("")
    codes = array.indices.cast(pa.uint8()).fill_null(len(labels)).to_numpy()
    return CodedText([*labels.to_pylist(), ""], codes).take(slice(None))


def _stored_numbers(array: pa.Array, hints: Hints) -> TypedColumn:
    values = array.to_numpy(zero_copy_only=False, writable=True)
    if array.null_count and pa.types.is_integer(array.type) and (np.abs(values) >= 2**53).any():
        return type_column(_as_text(array), hints)  # floats would round these IDs
    if hints.declared and (is_gap := np.isin(values, declared_numbers(hints.declared))).any():
        values = np.where(is_gap, np.nan, values)
    return TypedColumn(values, ColumnReading("number", declared_missing=sorted(hints.declared)))


def _as_text(array: pa.Array) -> pa.Array:
    if array.type != pa.string():
        try:
            array = pc.cast(array, pa.string())
        except (pa.ArrowNotImplementedError, pa.ArrowInvalid):  # lists, records, raw bytes
            cells = [None if cell is None else str(cell) for cell in array.to_pylist()]
            array = pa.array(cells, pa.string())
    return array.fill_null("") if array.null_count else array
