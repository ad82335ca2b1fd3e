"""The codebook: the one record of how a table's columns are read.

The user's options, the file's format and the rules all add entries to it, and `apply_codebook`
carries them out. A table from `read_table` carries its codebook, and so does a fitted model.
"""

import json
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from sfumato.arrays import Array
from sfumato.columns.notes import Change, Note, restore_notes

TICK_LEVELS = UNTICKED, TICKED = "not ticked", "ticked"

# The codebook travels in `DataFrame.attrs` as JSON text: pandas deep-copies attrs in every
# operation, which costs nothing for a string, and `to_parquet` can store it.
ATTRIBUTE = "sfumato.codebook"

# For one column, from a cell's value to what it means. None is a missing cell, on either side.
Recode = Mapping[Any, Any]
# A row matches if each of these columns holds one of the values listed for it. None is a blank.
Pattern = Mapping[Any, Sequence[Any]]


class Word(IntEnum):
    """An enumeration that is a small integer in arrays, and a word for users and model files."""

    @property
    def word(self) -> str:
        return self.name.lower().replace("_", " ")


class Kind(Word):
    """What a column holds. From ORDERED on it has levels, and from CATEGORY on they lack order."""

    NUMBER = 0
    DATE = 1  # a number of days since 1970
    ORDERED = 2
    CATEGORY = 3
    TICK = 4
    TEXT = 5  # each cell as it was typed


class Role(Word):
    """What a column is for."""

    BASIS = 0  # the clusters are found in these
    DESCRIBED = 1
    ID = 2
    WEIGHT = 3
    LEFT_OUT = 4


class Reason(Word):
    """Why a column is not in the basis."""

    USED = 0
    IGNORED = 1
    EMPTY = 2
    CONSTANT = 3
    IDENTIFIER = 4
    TIMESTAMP = 5
    FREE_TEXT = 6
    ROW_WEIGHTS = 7
    BOOKKEEPING = 8
    PERSONAL = 9
    CODE = 10
    LIKELY_WEIGHT = 11
    DESCRIBED = 12  # usable, but outside the basis that the user chose

    @property
    def word(self) -> str:
        longer = {
            "IGNORED": "ignored on request",
            "FREE_TEXT": "identifier or free text",
            "BOOKKEEPING": "survey tool's own",
            "PERSONAL": "personal details",
            "CODE": "postcode or seed",
            "LIKELY_WEIGHT": "likely a survey weight",
        }
        return longer.get(self.name, super().word)


_ROLES = {
    Reason.USED: Role.BASIS,
    Reason.DESCRIBED: Role.DESCRIBED,
    Reason.IDENTIFIER: Role.ID,
    Reason.ROW_WEIGHTS: Role.WEIGHT,
}
ROLE_BY_REASON = np.array([_ROLES.get(reason, Role.LEFT_OUT) for reason in Reason], np.int8)


class Entry(NamedTuple):
    """What the codebook says of one column. The defaults say nothing."""

    kind: Kind | None = None
    levels: Sequence[Any] = ()  # lowest first, if the kind is ORDERED
    from_text: bool = False  # whether its cells come as text, to be parsed as `kind`
    missing: Sequence[str] = ()  # further marks of a missing cell, for the parser
    # Answers under another label. They are renamed before they are parsed, and "" drops an option.
    relabel: Mapping[str, str] = {}
    separator: str | None = None  # set if the user says that its cells list options
    unit: str | None = None  # beside the numbers, such as "kg" or "%"
    recode: Recode = {}  # noqa: RUF012 (it is never changed in place)
    bounds: tuple[float, float] | None = None  # to which numbers are clipped
    reason: Reason = Reason.USED  # from which its role follows
    label: str | None = None  # the name to show, if not the column's
    question: str | None = None  # shared by the tick boxes, or a battery's items, of one question
    role: Role | None = None  # from a codebook that was given to the reader; the fit applies it
    role_has_why: bool = False  # that role's line gave a reason, so it may be an unedited guess
    is_edited: bool = False  # the user's codebook has overruled a guess about its cells
    keep_cells: bool = False  # no rule may change a cell
    keep_column: bool = False  # no rule may leave it out, clip it or withhold its labels
    withheld: Sequence[str] = ()  # private labels; a model keeps only `n_withheld`
    n_withheld: int = 0  # cells
    declared: Sequence[str] = ()  # labels that the user or the file gives, and are never withheld
    kept_codes: Sequence[str] = ()  # numbers such as 99 that the user's codebook calls answers

    # What happened to this table's cells, for the user to read:
    codes: Mapping[str, str] = {}
    marks_found: Sequence[str] = ()  # the missing marks that occur, other than blanks
    # On the first box of a later wave's multi-select: the shares of its common new options.
    new_options: Mapping[str, float] = {}
    confirmed: Sequence[str] = ()  # the user's codebook calls them missing too, so nothing warns
    notes: Sequence[Note] = ()
    changes: Sequence[Change] = ()
    doubts: Sequence[Note] = ()  # weak evidence on which no rule acted, and how to settle it

    @property
    def missing_marks(self) -> list[str]:
        """All text that stands for a missing cell in this column, beyond the usual marks."""
        codes = (str(value) for value, meaning in self.recode.items() if meaning is None)
        return list(dict.fromkeys([*self.missing, *codes]))

    @property
    def full_recode(self) -> Recode:
        """With the marks of a user's codebook, which also hold for cells that need no parsing."""
        return {**dict.fromkeys(self.missing), **self.recode} if self.is_edited else self.recode

    def with_fitted(self, fitted: "Entry") -> "Entry":
        """The reader's entry, with what a fit has added to it."""
        fields: dict[str, Any] = {
            name: value
            for name, value, blank in zip(Entry._fields, fitted, BLANK_ENTRY, strict=True)
            if value != blank
        }
        for name in fields.keys() & {"notes", "changes", "doubts"}:
            fields[name] = [*getattr(self, name), *fields[name]]
        for name in "kind", "levels", "from_text", "recode":
            fields[name] = getattr(fitted if fitted.is_edited else self, name)
        return self._replace(**fields)

    @property
    def unticked_mark(self) -> str | None:
        """What marks an unticked box, such as -1. If there is a mark, a blank is missing."""
        marks = (value for value, meaning in self.recode.items() if value and meaning == UNTICKED)
        return next(map(str, marks), None)


BLANK_ENTRY = Entry()
TEXT_ENTRY = Entry(Kind.TEXT, from_text=True)
NUMBER_ENTRY = Entry(Kind.NUMBER, from_text=True)


class MultiSelect(NamedTuple):
    """A column whose cells list several things, and the columns that it becomes: a tick box for
    each option in `bus;tram`, or a number for each place in a vector."""

    separator: str
    labels: Sequence[str]
    columns: Sequence[str]  # one for each label; a further one is for any other answer
    missing: Sequence[str] = ()  # cells that give no answer, such as "Not asked"
    relabel: Mapping[str, str] = {}


class SkipRule(NamedTuple):
    """Tells which respondents never saw the tick boxes of one question.

    The boxes are missing in a row that ticks none and matches any pattern in `skipped`, unless it
    matches one in `denied`. Those are answers that imply an unticked box: a respondent who has
    seen no film was not asked which, but has seen none of them.
    """

    boxes: Sequence[Any]
    skipped: Sequence[Pattern]
    denied: Sequence[Pattern]


class Aggregation(NamedTuple):
    """How a log becomes a row for each ID. The first fields are the parameters of `aggregate`."""

    per: str
    items: str | None = None
    amount: str | None = None
    date: str | None = None
    as_of: str | None = None  # in ISO format
    days: int | None = None  # of the window, which ends on `as_of`
    constants: Sequence[str] = ()  # the columns that had one value for each ID

    @property
    def columns(self) -> list[str]:
        return list(filter(None, [self.per, self.items, self.amount, self.date]))


class FileInfo(NamedTuple):
    """What holds for a whole file. `format` is None for a table that was never text."""

    source: str = ""
    format: str | None = None
    encoding: str | None = None
    separator: str | None = None
    sheet: str | None = None
    header_rows: int | None = None
    decimal: str | None = None
    date_order: str | None = None
    epoch: int | None = None  # a workbook's date system, 1900 or 1904
    notes: Sequence[Note] = ()
    # Where rows were skipped: each data row after a skipped one, with its number in the file.
    row_jumps: Sequence[tuple[int, int]] = ()
    aggregation: Aggregation | None = None  # if the file is a log

    def row_numbers(self, positions: Array) -> Array:
        """The numbers that a spreadsheet shows for these data rows. It needs some `row_jumps`."""
        starts, numbers = np.array(self.row_jumps).T
        return positions + (numbers - starts)[np.searchsorted(starts, positions, "right") - 1]


# A frame's text is read as the cells of a comma-separated file are.
FRAME_OF_TEXT = FileInfo(format="frame", separator=",")


@dataclass(frozen=True)
class Codebook:
    """Entries by column name, or by position in a table without names.

    A column may have no entry, and an entry no column. So a codebook still holds after columns
    are dropped, added or reordered.
    """

    entries: Mapping[Any, Entry] = field(default_factory=dict)
    multi_selects: Mapping[Any, MultiSelect] = field(default_factory=dict)  # by the split column
    skip_rules: Sequence[SkipRule] | None = None  # None until they have been looked for
    documents: Sequence[str] = ()  # the columns that are to be clustered by their words
    file: FileInfo = field(default_factory=FileInfo)
    aliases: Mapping[str, str] = field(default_factory=dict)  # from a later file's names to these

    def entry(self, name: Hashable) -> Entry:
        return self.entries.get(name, BLANK_ENTRY)

    def names_with(self, reason: Reason) -> list[Any]:
        return [name for name, entry in self.entries.items() if entry.reason == reason]

    def with_entries(self, entries: Mapping[Any, Entry]) -> "Codebook":
        """The codebook with these entries in place of any earlier ones."""
        return replace(self, entries={**self.entries, **entries}) if entries else self

    def with_fields(self, names: Iterable[Hashable], **fields: Any) -> "Codebook":
        """The codebook in which each of these columns' entries has these fields changed."""
        return self.with_changed(names, lambda entry: entry._replace(**fields))

    def with_changed(
        self, names: Iterable[Hashable], change: Callable[[Entry], Entry]
    ) -> "Codebook":
        changed: dict[int, Entry] = {}  # the columns of a wide table share a few entries
        entries = {}
        for name in names:
            if id(entry := self.entry(name)) not in changed:
                changed[id(entry)] = change(entry)
            entries[name] = changed[id(entry)]
        return self.with_entries(entries)

    def with_fitted(self, fitted: "Codebook") -> "Codebook":
        """The reader's codebook, with what a fit has added to it."""
        joined: dict[tuple[int, int], Entry] = {}  # the columns of a wide table share a few entries
        entries = dict(fitted.entries)
        for name in entries.keys() & self.entries.keys():
            read, added = self.entries[name], entries[name]
            if (key := (id(read), id(added))) not in joined:
                joined[key] = read.with_fitted(added)
            entries[name] = joined[key]
        return self.with_entries(entries)

    def to_json(self) -> str:
        distinct, places = _distinct_entries(self.entries.values())
        entries = [entry._replace(recode=list(entry.recode.items())) for entry in distinct]  # type: ignore[arg-type]
        columns = {"names": list(self.entries), "places": places.tolist(), "entries": entries}
        return json.dumps(vars(self) | columns)


class EntriesByPosition:
    """A codebook's entries for the columns of one table, as arrays over those columns."""

    def __init__(self, codebook: Codebook, names: Sequence[Hashable] | None, n_columns: int):
        self._entries, places = _distinct_entries([BLANK_ENTRY, *codebook.entries.values()])
        self._places = np.full(n_columns + 1, places[0])
        self._places[positions_by_name(codebook.entries, names)] = places[1:]
        self._places = self._places[:-1]  # the last took the entries that have no column

    def array_of(self, value: Callable[[Entry], Any], dtype: Any = bool) -> Array:
        """`value(entry)` for each column."""
        return np.array(list(map(value, self._entries)), dtype)[self._places]

    @property
    def reasons(self) -> Array:
        return self._reasons.copy()

    def have_kind(self, *kinds: Kind) -> Array:
        return np.any([self._kinds == kind for kind in kinds], axis=0)

    @cached_property
    def _reasons(self) -> Array:
        return self.array_of(lambda entry: entry.reason, np.int8)

    @cached_property
    def _kinds(self) -> Array:
        return self.array_of(lambda entry: -1 if entry.kind is None else entry.kind, np.int8)


def positions_by_name(wanted: Iterable[Hashable], names: Sequence[Hashable] | None) -> Array:
    """Where each wanted column stands, or -1. Without names, columns go by their positions."""
    if names is None or not (wanted := list(wanted)):
        return np.array(list(wanted), np.int64)
    positions = {name: position for position, name in enumerate(names)}
    return np.array([positions.get(name, -1) for name in wanted], np.int64)


def _distinct_entries(entries: Iterable[Entry]) -> tuple[list[Entry], Array]:
    """The distinct objects among `entries`, and the place of each entry among them."""
    entries = list(entries)
    identities = np.fromiter(map(id, entries), np.uint64, len(entries))
    _, firsts, places = np.unique(identities, return_index=True, return_inverse=True)
    order = np.argsort(firsts)  # addresses differ from run to run
    return [entries[first] for first in firsts[order].tolist()], np.argsort(order)[places]


def attach_codebook(table: Any, codebook: Codebook) -> Any:
    """Let a pandas or Dask frame carry `codebook`. Returns the frame."""
    table.attrs = {ATTRIBUTE: codebook.to_json()}
    return table


def attached_codebook(table: Any) -> Codebook | None:
    """The codebook that a table from `read_table` carries."""
    attrs = getattr(table, "attrs", None)
    codebook = attrs.get(ATTRIBUTE) if isinstance(attrs, dict) else None
    return _from_json(codebook) if isinstance(codebook, str) else codebook


@lru_cache(maxsize=2)  # one fit asks several times
def _from_json(text: str) -> Codebook:
    fields = json.loads(text)
    entries = [_restore_entry(Entry(*values)) for values in fields["entries"]]
    file, skip_rules = FileInfo(*fields["file"]), fields["skip_rules"]
    file = file._replace(aggregation=file.aggregation and Aggregation(*file.aggregation))
    return Codebook(
        dict(zip(fields["names"], map(entries.__getitem__, fields["places"]), strict=True)),
        {name: MultiSelect(*values) for name, values in fields["multi_selects"].items()},
        skip_rules and [SkipRule(*values) for values in skip_rules],
        fields["documents"],
        file._replace(notes=restore_notes(file.notes)),
        fields["aliases"],
    )


def _restore_entry(entry: Entry) -> Entry:
    """JSON has turned enumerations into numbers, and tuples and the recode into lists."""
    return entry._replace(
        kind=None if entry.kind is None else Kind(entry.kind),
        levels=entry.levels or (),
        missing=entry.missing or (),
        recode=dict(entry.recode),
        reason=Reason(entry.reason),
        role=None if entry.role is None else Role(entry.role),
        withheld=entry.withheld or (),
        declared=entry.declared or (),
        kept_codes=entry.kept_codes or (),
        confirmed=entry.confirmed or (),
        marks_found=entry.marks_found or (),
        notes=restore_notes(entry.notes),
        doubts=restore_notes(entry.doubts),
        changes=tuple(Change(*values) for values in entry.changes),
    )
