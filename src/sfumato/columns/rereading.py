"""What the reader knew goes into the descriptions, and they say how to read the next file."""

from dataclasses import replace

import numpy as np

from sfumato.columns.column import TICK_LEVELS, ColumnReading, Kind, Reason
from sfumato.columns.description import Columns
from sfumato.columns.reading import Reading
from sfumato.columns.text.marks import digits_first

_AS_TYPED = ColumnReading("text")


def described(columns: Columns, column: int) -> ColumnReading:
    """One description in the reader's terms. A column that is not used stays as it is typed, so
    that no doubt about its cells can stop a model from scoring."""
    if columns.reasons[column]:
        return _AS_TYPED
    kind, levels = Kind(columns.kinds[column]), list[str]()
    if kind == Kind.TICK:
        levels = list(TICK_LEVELS)
    elif kind in (Kind.ORDERED, Kind.CATEGORY):
        levels = list(map(str, columns.vocabulary.levels(column)))
        levels = levels if kind == Kind.ORDERED else sorted(levels, key=digits_first)
    marks, unit = columns.missing_marks.get(column, ()), columns.units.get(column)
    return ColumnReading(kind.word, levels, declared_missing=marks, unit=unit)


def reading_from(columns: Columns) -> Reading | None:
    """How to read a file whose rows are to be encoded by `columns`."""
    if columns.names is None:
        return None
    file = columns.file or Reading({})
    by_name = {str(name): described(columns, column) for column, name in enumerate(columns.names)}
    for column in columns.used.tolist() if file.columns else ():
        if other := file.columns.get(name := str(columns.names[column])):
            by_name[name] = by_name[name]._replace(kind=other.kind, levels=other.levels)
    used = {str(columns.name(column)) for column in columns.used.tolist()}
    unused = {name: other for name, other in file.columns.items() if name not in used}
    return file._replace(columns=by_name | unused)


def with_reading(columns: Columns, reading: Reading | None) -> Columns:
    """Add what a frame's dtypes cannot say: ticks, text, missing marks, units, conventions."""
    if reading is None or columns.names is None:
        return columns
    found = {c: reading.columns[n] for c, n in enumerate(columns.names) if n in reading.columns}
    kinds, unused = columns.kinds.copy(), columns.reasons > 0
    is_open = (kinds == Kind.CATEGORY) | np.isin(
        columns.reasons, (Reason.IGNORED, Reason.IDENTIFIER)
    )
    for column, read in found.items():
        if read.kind in ("tick", "text") and is_open[column]:
            kinds[column] = Kind[read.kind.upper()]
    used = {column: read for column, read in found.items() if not unused[column]}
    marks = {c: list(read.declared_missing) for c, read in used.items() if read.declared_missing}
    units = {column: read.unit for column, read in used.items() if read.unit}
    columns = replace(columns, kinds=kinds, missing_marks=marks, units=units)
    alike = {columns.name(c) for c, read in found.items() if _reads_alike(columns, c, read)}
    others = {
        name: read._replace(missing=(), notes=())
        for name, read in reading.columns.items()
        if name not in alike
    }
    return replace(
        columns, file=reading._replace(columns=others, source="", notes=(), row_jumps=())
    )


def _reads_alike(columns: Columns, column: int, read: ColumnReading) -> bool:
    own = described(columns, column)
    return own.kind == read.kind and list(own.levels) == list(read.levels)
