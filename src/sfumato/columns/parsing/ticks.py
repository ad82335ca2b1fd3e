"""Tick boxes from text: a column for one box, or cells that list options as in `bus;tram`."""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from sfumato.arrays import Array
from sfumato.columns.codebook import TICK_LEVELS, TICKED, UNTICKED, Entry, Kind, MultiSelect
from sfumato.columns.lexicon import words
from sfumato.columns.parsing.cells import DistinctCells, Hints, ParsedColumn
from sfumato.columns.parsing.labels import categorical
from sfumato.columns.parsing.lists import TAGS, VECTOR, split_vectors, tags_in
from sfumato.columns.parsing.marks import MISSING_MARKS, NEVER_ASKED, spelling_key, tidy

# Between the options in one cell. The first that gives options is taken, so commas come late.
SEPARATORS = "┋", ";", "；", "|", "｜", "、", "，", "،", ",", " "  # noqa: RUF001
COMMAS = frozenset(SEPARATORS[5:-1])  # they also occur inside options
_SIGNS = {
    "ticked": {"x", "✓", "✔", "☑", "√"},
    "unticked": {"☐"},
    "yes": {"1"},
    "no": {"0", UNTICKED},
}
_UNTICKED_CODES = "-1", "-99"


@cache
def marks(*meanings: str) -> frozenset[str]:
    """The spelling keys of the words and signs for "ticked", "unticked", "yes" or "no"."""
    found = (mark for key in meanings for mark in (*words(f"ticks.{key}"), *_SIGNS[key]))
    return frozenset(map(spelling_key, found))


def is_option_label(cell: Any) -> bool:
    """Whether a cell of a tick box names its option, and is no mere mark."""
    is_word = isinstance(cell, str) and any(map(str.isalnum, cell)) and not cell.isdecimal()
    return is_word and spelling_key(cell) not in marks(*_SIGNS)


def as_ticks(ticked: Array, missing: Array) -> pd.Categorical:
    return categorical(np.where(missing, -1, ticked).astype(np.int8), TICK_LEVELS)


def are_ticks(cells: Any) -> bool:
    """Whether a column is ticks already, so that its blanks are missing and not unticked."""
    return isinstance(cells, pd.Categorical) and tuple(cells.categories[:3]) == TICK_LEVELS


def parse_ticks(cells: DistinctCells, hints: Hints) -> ParsedColumn:
    """A column that is known to hold one box.

    If its mark of a tick is known too, a cell that says neither yes nor no is an unseen level.
    Otherwise any cell that does not say no is a tick. A blank is not ticked, unless the column has
    a mark for that: then it is missing.
    """
    texts = [re.sub(r"^(-\d+)\.0$", r"\1", tidy(text)) for text in cells.levels.to_pylist()]
    keys = list(map(spelling_key, texts))
    unticked = hints.unticked_mark
    if not hints.levels:  # the user has declared the box, and no earlier file shows its marks
        known = {*_UNTICKED_CODES, *marks("unticked")}
        unticked = min(compress(texts, map(known.__contains__, keys)), default=None)
    is_blank = np.isin(keys, [spelling_key(mark) for mark in MISSING_MARKS | hints.missing])
    ticked = ~is_blank & ~np.isin(keys, [*marks("no", "unticked"), spelling_key(unticked or "")])
    ticked |= np.isin(keys, list(map(spelling_key, hints.ticked_marks)))
    known_ticks = [*marks("yes", "ticked"), *map(spelling_key, hints.ticked_marks), TICKED]
    is_unknown = ticked & ~np.isin(keys, known_ticks)
    codes, levels = np.where(is_blank & bool(unticked), -1, ticked), list(TICK_LEVELS)
    if hints.ticked_marks and is_unknown.any():
        codes[is_unknown] = -1
        is_unseen = is_unknown & ~np.array(list(map(NEVER_ASKED.fullmatch, texts)))
        places, unseen = pd.factorize(np.array(texts, object)[is_unseen])
        codes[is_unseen], levels = len(levels) + places, [*levels, *unseen]
    values = categorical(cells.spread(codes.astype(np.min_scalar_type(-len(levels)))), levels)
    recode: dict[Any, str] = {}
    if unticked:
        recode = {unticked: UNTICKED} | ({} if is_unknown.any() else {1: TICKED})
    label, *others = set(compress(texts, ticked)) or {""}
    # A text that only one row holds may be a private comment.
    if not others and is_option_label(label) and (unticked or _n_rows(cells, ticked) > 1):
        recode = {unticked: UNTICKED, label: TICKED}
    return ParsedColumn(values, Entry(Kind.TICK, TICK_LEVELS, from_text=True, recode=recode))


def _n_rows(cells: DistinctCells, marked_levels: Array) -> int:
    return int(cells.counts()[marked_levels].sum())


def options_in(cell: str, separator: str) -> tuple[str, ...]:
    """The options that one cell lists."""
    parts = tags_in(cell) if separator == TAGS else cell.split(separator)
    return tuple(filter(None, map(tidy, parts)))


def split_options(cells: Any, options: MultiSelect) -> dict[str, Any]:
    """The columns that a column of lists becomes. A blank cell ticks no option.

    In a column of tags that is what `[]` does, and a blank is missing.
    """
    if options.separator == VECTOR:
        return split_vectors(cells, options.columns)
    codes, distinct = pd.factorize(pd.Series(cells, copy=False))
    texts = [
        str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
        for cell in distinct.tolist()
    ]
    whole, separators = "".join(texts), [options.separator]
    if options.separator not in whole:  # a later file may part the options in another way
        separators += [mark for mark in SEPARATORS if mark != " " and mark in whole]
    splits = (_ticked(texts, options.labels, separator) for separator in separators)
    ticked = max(splits, key=lambda ticks: ticks[:-1].sum())
    no_answer = {*options.missing, *(MISSING_MARKS if options.separator == TAGS else ())}
    is_missing = np.array([text.strip() in no_answer for text in (*texts, "")])[codes]
    columns = zip(options.columns, ticked, strict=False)
    return {name: as_ticks(row[codes], is_missing) for name, row in columns}


def _ticked(texts: Sequence[str], labels: Sequence[str], separator: str) -> Array:
    """Which options each text lists. The last row is any other answer; the last column, a blank."""
    places = {_key(label, separator): n for n, label in enumerate(labels)}
    places |= {options_in(label, separator): n for n, label in enumerate(labels)}
    places |= {(label,): n for n, label in enumerate(labels)}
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
    """Each option's place, or -1 for any other answer. An option may span `longest` parts."""
    found = []
    while parts:
        for size in range(min(longest, len(parts)), 0, -1):
            head = parts[:size]
            if (place := places.get(head, places.get(tuple(map(spelling_key, head)), -1))) >= 0:
                break
        found.append(place)
        parts = parts[size:]
    return found
