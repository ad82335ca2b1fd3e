"""The words in which a column is described, by the reader, the estimators and the model file.

What the rules did to a table's cells, in sentences.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

from sfumato.wording import counted, listed, spelled

TICK_LEVELS = "not ticked", "ticked"


class Word(IntEnum):
    """A small integer in arrays, and a word for users and files."""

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


class Change(NamedTuple):
    """What a rule did to the cells of one column."""

    what: str  # without the column's name, so that equal changes can be told together
    n_cells: int
    overrule: str = "keep"  # the option that does


class Options(NamedTuple):
    """What the cells of a column list, as in `bus;tram`, and the tick columns that it becomes."""

    separator: str
    labels: Sequence[str]
    columns: Sequence[str]  # one for each label; a further one is for any other answer


class Documents(NamedTuple):
    """The columns whose text is a row's document, and the words that are counted in it."""

    columns: Sequence[Any]
    words: Sequence[str]  # they are the last of the described columns, in this order


# A row fits if each of these columns holds one of the values listed for it. None is a blank.
Pattern = Mapping[Any, Sequence[Any]]


class Question(NamedTuple):
    """The tick boxes of one question. They are missing in a row that ticks none and fits any of
    `skipped`, unless it fits any of `denied`: who has seen no film has not seen this one."""

    boxes: Sequence[Any]
    skipped: Sequence[Pattern]
    denied: Sequence[Pattern]


class ColumnReading(NamedTuple):
    """How one column's text was read, or is to be."""

    kind: str  # the word of a Kind
    levels: Sequence[str] = ()
    missing: Sequence[str] = ()  # the marks that were found, blank cells aside
    notes: Sequence[str] = ()
    declared_missing: Sequence[str] = ()  # the user's own marks, found or not
    unit: str | None = None  # that stood beside the numbers, such as "kg" or "%"
    unticked: str | None = None  # the mark of an unticked box, where a blank is a gap
    changes: Sequence[Change] = ()
    optional: bool = False  # scoring does not need it, so cells that cannot be read stay text


def summarised(changes: Mapping[Hashable, Sequence[Change]]) -> list[str]:
    """A sentence for each decision, first those that changed the most cells."""
    cells: dict[tuple[str, str], dict[Hashable, int]] = defaultdict(dict)
    for name, own in changes.items():
        for change in own:
            cells[change.what, change.overrule][name] = change.n_cells
    ranked = sorted(cells.items(), key=lambda item: -sum(item[1].values()))
    return [
        f"{what[0].upper()}{what[1:]}: {counted(sum(by_name.values()), 'cell')} in "
        f"{_some_names(list(by_name))}. {spelled(overrule)} overrules that."
        for (what, overrule), by_name in ranked
    ]


def _some_names(names: list[Hashable]) -> str:
    """The long names of one question's columns would look alike when cut short."""
    return listed(names, 2 if len(str(names[0])) <= 30 else 1)
