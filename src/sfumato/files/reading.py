"""`reading_of`: a view of the codebook of a table or a model, in plain words and text."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from sfumato.columns.codebook import Codebook, Entry, FileInfo, Kind, Reason, attached_codebook
from sfumato.columns.description import Columns
from sfumato.columns.notes import Change, summarise_changes
from sfumato.wording import counted, listed

_MOST_DECISIONS = 12
# The user has asked for these, or will expect them.
_UNSURPRISING = Reason.IGNORED, Reason.ROW_WEIGHTS, Reason.IDENTIFIER, Reason.CONSTANT, Reason.EMPTY
_SEPARATOR_NAMES = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}


class ReadingWarning(UserWarning):
    r"""Guesses have changed cells, or have left out a column other than an ID or a constant.

    `read_table` warns once of its own guesses, and `fit` once of any further ones. To overrule
    them, edit the `codebook`.

    Parameters
    ----------
    decisions : list of str
        A sentence for each doubt and each guess. It is kept as the attribute `decisions`.

    Examples
    --------
    >>> import io, sfumato, warnings
    >>> file = io.BytesIO(b"pet,age\nCat,3\nCat,1\ncat,4\nDog,2\n")
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     table = sfumato.read_table(file)
    >>> caught[0].message.decisions
    ["pet: 'cat' read as 'Cat'."]
    """

    def __init__(self, decisions: list[str]) -> None:
        super().__init__(decisions)
        self.decisions = decisions

    def __str__(self) -> str:
        shown = self.decisions[:_MOST_DECISIONS]
        if n_more := len(self.decisions) - len(shown):
            shown = [*shown, f"{n_more:,} more."]
        advice = "sfumato.codebook(table) lists every guess; edit it, and pass it as codebook=."
        return "\n  ".join(["Some cells or columns were read by a guess:", *shown, advice])


def reading_warning(codebook: Codebook, left_out: Mapping[Any, Reason]) -> ReadingWarning | None:
    """The warning of what the codebook's guesses changed, and of the columns `left_out`."""
    entries = {name: entry for name, entry in codebook.entries.items() if name not in left_out}
    by_reason = defaultdict(list)
    for name, reason in left_out.items():
        by_reason[reason].append(name)
    decisions = [
        f"Left out ({reason.word}): {listed(names, _MOST_DECISIONS)}."
        for reason, names in by_reason.items()
        if reason not in _UNSURPRISING
    ]
    changes: dict[Any, list[Change]] = defaultdict(list)
    for name, entry in entries.items():
        for change in entry.changes:
            if not any(map(change.is_about, entry.confirmed)):
                is_box = entry.question and entry.kind == Kind.TICK  # named by their question
                changes[entry.question if is_box else name].append(change)
    decisions += summarise_changes(changes, _MOST_DECISIONS)
    for name, entry in entries.items():
        # A note quotes cells where it changed them.
        decisions += [f"{name}: {note.text()}." for note in entry.notes if note.quotes]
    return ReadingWarning([*doubts_of(codebook), *decisions]) if decisions else None


def warn_of_reading(table: Any) -> None:
    """Warn the caller of the function that has read `table`."""
    if (codebook := attached_codebook(table)) and (warning := reading_warning(codebook, {})):
        warnings.warn(warning, stacklevel=3)


def doubts_of(codebook: Codebook, hide: Callable[[str], bool] | None = None) -> list[str]:
    """A sentence for each doubt, with the columns that share it. Editing a column settles it."""
    names = defaultdict(list)
    for name, entry in codebook.entries.items():
        for doubt in () if entry.is_edited else entry.doubts:
            names[doubt.text(hide).removesuffix(".")].append(name)
    return [f"{listed(columns, 3)}: {text}." for text, columns in names.items()]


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

    @property
    def notes(self) -> list[str]:
        """The notes on the whole file."""
        return [note.text() for note in self.codebook.file.notes]

    def __getattr__(self, name: str) -> Any:
        """The other facts about the file, such as `format`, `encoding` and `separator`."""
        if name not in FileInfo._fields:
            raise AttributeError(f"'Reading' object has no attribute {name!r}")
        return getattr(self.codebook.file, name)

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
        The file has `format`, `encoding`, `separator`, `sheet`, `header_rows`, `decimal`,
        `date_order` and `notes`. None for a matrix, for a frame from elsewhere, and for a model of
        unnamed columns.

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
