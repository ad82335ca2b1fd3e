"""The record of how a file was read, for `inspect`, the report and next month's file."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from sfumato.arrays import Array
from sfumato.columns.codebook import Change, ColumnReading, Options, Question
from sfumato.wording import counted, listed

# The record travels in `DataFrame.attrs` as JSON text: pandas deep-copies attrs in every
# operation, which costs nothing for a string, and `to_parquet` can store it.
ATTRIBUTE = "sfumato.reading"

_SEPARATOR_NAMES = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}


class Reading(NamedTuple):
    """How one file was read."""

    columns: dict[str, ColumnReading]
    source: str = ""
    format: str = "parquet"
    encoding: str | None = None
    separator: str | None = None
    sheet: str | None = None
    header_rows: int | None = None
    decimal: str | None = None
    date_order: str | None = None
    notes: Sequence[str] = ()
    epoch: int | None = None  # a workbook's date system, 1900 or 1904
    # Where rows were skipped: each data row that follows a gap, with its number in the file.
    row_jumps: Sequence[tuple[int, int]] = ()
    options: Mapping[str, Options] = {}  # by the name of a column that was split into ticks
    questions: Sequence[Question] = ()  # whose boxes may be unseen
    # What the format itself says of its columns. The user's word overrules it.
    ids: Sequence[str] = ()
    described: Sequence[str] = ()  # such as a population, which must not shape the clusters
    kept: Sequence[str] = ()  # such as a locus, whose many genotypes are no free text
    documents: Sequence[str] = ()  # to be clustered by their words

    def summary(self) -> str:
        """The decisions about the whole file, in one line."""
        parts = [self.format, self.encoding]
        if self.separator:
            parts.append(f"separated by {_SEPARATOR_NAMES.get(self.separator, self.separator)}")
        if self.sheet:
            parts.append(f"sheet {self.sheet!r}")
        if self.header_rows is not None:
            parts.append(counted(self.header_rows, "header row"))
        if self.decimal == ",":
            parts.append("decimal commas")
        return ", ".join(filter(None, parts))

    def all_notes(self) -> list[str]:
        """Every decision that a reader of the result should know of, a sentence each."""
        notes = list(self.notes)
        marks = sorted({mark for column in self.columns.values() for mark in column.missing})
        if marks:
            notes.append(f"Read as missing: {listed(marks)}.")
        for name, column in self.columns.items():
            notes += [f"{name}: {note}." for note in column.notes]
        return notes

    def row_numbers(self, positions: Array) -> Array:
        """The numbers that a spreadsheet shows for these data rows, given any `row_jumps`."""
        starts, numbers = np.array(self.row_jumps).T
        return positions + (numbers - starts)[np.searchsorted(starts, positions, "right") - 1]

    def to_json(self) -> str:
        return json.dumps(self._asdict())

    @classmethod
    def from_json(cls, text: str) -> "Reading":
        fields = json.loads(text)
        columns = {name: ColumnReading(*column) for name, column in fields.pop("columns").items()}
        for name, column in columns.items():
            if column.changes:
                columns[name] = column._replace(changes=[Change(*own) for own in column.changes])
        fields["options"] = {name: Options(*own) for name, own in fields.get("options", {}).items()}
        fields["questions"] = [Question(*own) for own in fields.get("questions", ())]
        # A Parquet file may hold the record of another version.
        return cls(columns, **{key: fields[key] for key in fields.keys() & cls._fields})


def attached_reading(table: Any) -> Reading | None:
    """The record that a table from `read_table` carries."""
    attrs = getattr(table, "attrs", None)
    text = attrs.get(ATTRIBUTE) if isinstance(attrs, dict) else None
    if isinstance(text, Reading):  # genotypes, whose many columns are slow to spell out
        return text
    return Reading.from_json(text) if isinstance(text, str) else None
