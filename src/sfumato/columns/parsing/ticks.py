"""Tick boxes from text: a column for one box, or cells that list options as in `bus;tram`."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from sfumato.arrays import Array
from sfumato.columns.codebook import TICK_LEVELS, TICKED, UNTICKED, Entry, Kind, MultiSelect
from sfumato.columns.parsing.cells import DistinctCells, Hints, ParsedColumn
from sfumato.columns.parsing.labels import categorical
from sfumato.columns.parsing.marks import MISSING_MARKS, NEVER_ASKED, spelling_key, tidy

UNTICKED_MARKS = frozenset({"", "0", "no", "n", "false", "unchecked", "not ticked"})
# Where the user says that a column holds ticks, one of these may mean no.
_OTHER_UNTICKED = "-1", "-99", "not selected", "off"
TICK_SIGNS = frozenset({"x", "✓", "✔", "☑", "checked", "selected", "ticked", "on"})
YES_MARKS = frozenset({"1", "yes", "y", "true"})
TICKED_MARKS = TICK_SIGNS | YES_MARKS
SEPARATORS = ";", "|", ",", " "  # between the options in one cell


def as_ticks(ticked: Array, missing: Array | None = None) -> pd.Categorical:
    codes = ticked if missing is None else np.where(missing, -1, ticked)
    return categorical(codes.astype(np.int8), TICK_LEVELS)


def are_ticks(cells: Any) -> bool:
    """Whether a column is ticks already, so that its blanks are missing and not unticked."""
    return isinstance(cells, pd.Categorical) and tuple(cells.categories[:3]) == TICK_LEVELS


def parse_ticks(cells: DistinctCells, hints: Hints) -> ParsedColumn:
    """A column that is known to hold one box. Any cell that does not say no is a tick."""
    keys = [re.sub(r"^(-\d+)\.0$", r"\1", spelling_key(text)) for text in cells.levels.to_pylist()]
    unticked = hints.unticked_mark
    if not hints.levels:  # the user's word, and not an earlier file's
        unticked = next((mark for mark in _OTHER_UNTICKED if mark in keys), None)
    is_blank = np.isin(keys, [spelling_key(mark) for mark in MISSING_MARKS | hints.missing])
    ticked = ~is_blank & ~np.isin(keys, [*UNTICKED_MARKS, unticked or ""])
    ticked |= np.isin(keys, list(map(spelling_key, hints.ticked_marks)))
    values = as_ticks(cells.spread(ticked), cells.spread(is_blank) if unticked else None)
    recode = {unticked: UNTICKED, 1: TICKED} if unticked else {}
    return ParsedColumn(values, Entry(Kind.TICK, TICK_LEVELS, from_text=True, recode=recode))


def options_in(cell: str, separator: str) -> tuple[str, ...]:
    """The options that one cell lists."""
    return tuple(filter(None, map(tidy, cell.split(separator))))


def split_options(cells: Any, options: MultiSelect) -> dict[str, pd.Categorical]:
    """The tick columns. A blank cell ticks none."""
    codes, distinct = pd.factorize(pd.Series(cells, copy=False))
    texts = [
        str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
        for cell in distinct.tolist()
    ]
    whole, marks = "".join(texts), [options.separator]
    if options.separator not in whole:  # a later file may part the options in another way
        marks += [mark for mark in SEPARATORS if mark != " " and mark in whole]
    splits = (_ticked(texts, options.labels, mark) for mark in marks)
    ticked = max(splits, key=lambda ticks: ticks[:-1].sum())
    return {name: as_ticks(row[codes]) for name, row in zip(options.columns, ticked, strict=False)}


def _ticked(texts: Sequence[str], labels: Sequence[str], separator: str) -> Array:
    """(options and any other answer, texts and a blank)."""
    places = {_key(label, separator): n for n, label in enumerate(labels)}
    places |= {options_in(label, separator): n for n, label in enumerate(labels)}
    longest = max(map(len, places), default=1)
    ticked = np.zeros((len(labels) + 1, len(texts) + 1), bool)
    for level, text in enumerate(texts):
        parts = () if text.strip() in MISSING_MARKS else options_in(text, separator)
        chosen = _places_of(parts, places, longest)
        if not (set(chosen) == {-1} and NEVER_ASKED.fullmatch(spelling_key(text))):
            ticked[chosen, level] = True
    return ticked


def _key(label: str, separator: str) -> tuple[str, ...]:
    return tuple(map(spelling_key, options_in(label, separator)))


def _places_of(parts: tuple[str, ...], places: Mapping[Any, int], longest: int) -> list[int]:
    """Each option's place, or -1 for any other answer."""
    found = []
    while parts:
        for size in range(min(longest, len(parts)), 0, -1):
            head = parts[:size]
            if (place := places.get(head, places.get(tuple(map(spelling_key, head)), -1))) >= 0:
                break
        found.append(place)
        parts = parts[size:]
    return found
