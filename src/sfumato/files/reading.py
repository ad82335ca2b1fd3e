"""`reading_of`: a view of the codebook of a table or a model, in plain words and text."""

from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from sfumato.columns.codebook import Codebook, Entry, Kind, attached_codebook
from sfumato.columns.description import Columns
from sfumato.wording import counted, listed

_SEPARATOR_NAMES = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}


class ColumnReading(NamedTuple):
    """How one column was read, or is to be."""

    kind: str
    levels: Sequence[str]
    missing: Sequence[str]  # the marks that were found, other than blanks
    notes: Sequence[str]
    unit: str | None

    @classmethod
    def of(cls, entry: Entry) -> "ColumnReading":
        kind = Kind.TEXT if entry.kind is None else entry.kind
        notes = [note.text() for note in entry.notes]
        return cls(kind.word, list(entry.levels), list(entry.marks_found), notes, entry.unit)


@dataclass(frozen=True)
class Reading:
    """How one file was read."""

    codebook: Codebook

    @cached_property
    def columns(self) -> dict[str, ColumnReading]:
        return {name: ColumnReading.of(entry) for name, entry in self.codebook.entries.items()}

    def summary(self) -> str:
        """The decisions about the whole file, in one line."""
        file = self.codebook.file
        parts = [file.format or "frame", file.encoding]
        if file.separator:
            parts.append(f"separated by {_SEPARATOR_NAMES.get(file.separator, file.separator)}")
        if file.sheet:
            parts.append(f"sheet {file.sheet!r}")
        if file.header_rows is not None:
            parts.append(counted(file.header_rows, "header row"))
        if file.decimal == ",":
            parts.append("decimal commas")
        return ", ".join(filter(None, parts))

    def all_notes(
        self, left_out: Collection[Hashable] = (), hide: Callable[[str], bool] | None = None
    ) -> list[str]:
        """Every decision that a reader of the result should know of, a sentence each.

        Nothing is said of the columns `left_out`, and no cell is quoted for which `hide` is true.
        """
        entries = {n: entry for n, entry in self.codebook.entries.items() if n not in left_out}
        notes = [note.text(hide) for note in self.codebook.file.notes]
        if marks := sorted({mark for entry in entries.values() for mark in entry.marks_found}):
            notes.append(f"Read as missing: {listed(marks)}.")
        for name, entry in entries.items():
            notes += [f"{name}: {note.text(hide)}." for note in entry.notes]
        return notes


def reading_of(holder: Any) -> Reading | None:
    r"""The decisions that were taken in reading a file.

    Parameters
    ----------
    holder : DataFrame or fitted estimator
        A table from `read_table` or `read_partitions`, also after most operations of pandas. Of
        an estimator, the result says how `like=` reads a file for it.

    Returns
    -------
    reading : Reading or None
        `summary()` gives the decisions on the whole file in one line, and `all_notes()` a
        sentence for each that a reader of the result should know of. `columns[name]` has a
        column's `kind`, `levels`, `unit`, the `missing` marks that were found, and `notes`.
        None for a matrix, for a frame from elsewhere, and for a model of unnamed columns.

    Examples
    --------
    >>> import io, sfumato
    >>> from sfumato.files.reading import reading_of
    >>> file = io.BytesIO(b"age;spend\n30-44;1,5\n18-29;?\n45+;2,25\n")
    >>> reading = reading_of(sfumato.read_table(file))
    >>> reading.columns["age"].levels
    ['18-29', '30-44', '45+']
    >>> reading.all_notes()
    ["Read as missing: '?'."]
    """
    return None if (codebook := codebook_of(holder)) is None else Reading(codebook)


def codebook_of(holder: Any) -> Codebook | None:
    """The codebook by which a table was read, or by which a model would have the next one read."""
    if isinstance(columns := getattr(holder, "columns_", None), Columns):
        return columns.codebook_for_files()
    return holder.codebook if isinstance(holder, Reading) else attached_codebook(holder)


def notes_of(table: Any, left_out: Collection[Hashable] = ()) -> list[str]:
    """The notes on how `table` was read, but for the columns `left_out`; none for a matrix."""
    return [] if (reading := reading_of(table)) is None else reading.all_notes(left_out)
