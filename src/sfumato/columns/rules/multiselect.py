"""Several options in one cell, as in `bus;tram`. Each option becomes a tick column."""

import math
import re
from collections import Counter
from collections.abc import Collection, Hashable, Mapping, Sequence
from itertools import chain, combinations, pairwise
from typing import Any

import numpy as np
import pandas as pd

from sfumato.arrays import Array
from sfumato.columns.codebook import Change, Options
from sfumato.columns.parsing.marks import MISSING_MARKS, digits_first, spelling_key, tidy
from sfumato.columns.rules.private import is_private
from sfumato.columns.rules.ticks import as_ticks

MOST_OPTIONS = 1000
_SEPARATORS = ";", "|", ",", " "
_ANY_MARK = re.compile("[;|,]")
_MOST_GUESSED, _CELLS_JUDGED, _CELLS_DRAWN = 100, 500, 2000
_LEAST_CELLS_OF_WORDS = 12


def split_change(n_cells: float) -> Change:
    return Change("a cell that lists several options is split into ticks", round(n_cells))


def may_list_options(cells: Sequence[Any]) -> bool:
    """A quick look at distinct cells, which few columns pass."""
    sample = [cell for cell in cells[:: len(cells) // _CELLS_JUDGED + 1] if isinstance(cell, str)]
    text = "".join(sample)
    if not (_ANY_MARK.search(text) or (len(sample) >= _LEAST_CELLS_OF_WORDS and " " in text)):
        return False
    return any(
        len(set(separator.join(sample).split(separator))) <= 2 * len(sample) + 2
        for separator in _SEPARATORS
        if separator in text
    )


def cells_may_list_options(cells: Any) -> bool:
    """The same for a whole column."""
    return may_list_options(cells[:: len(cells) // _CELLS_JUDGED + 1].dropna().unique().tolist())


def find_options(
    name: Hashable, counts: Mapping[Any, float], taken: Collection[Hashable], declared: bool = False
) -> Options | None:
    """The options in cells that occur `counts` times. Their columns avoid the `taken` names."""
    counts = {str(cell): n for cell, n in counts.items() if str(cell).strip() not in MISSING_MARKS}
    text = "".join(map(str.strip, counts))
    present = [mark for mark in _SEPARATORS if mark in text]
    if not declared and len(counts) > _CELLS_DRAWN:
        present = [mark for mark in present if _few_parts_fill(counts, mark)]
    for separator in present or [";"] * declared:
        lists = _lists(counts, separator)
        choosers = _choosers(lists, separator)
        # What hardly anyone gave is their own answer under "Other", and may be private.
        least = max(2, lists.total() / 200)
        labels = [part for part, n in choosers.items() if n >= least and not is_private(part, n)]
        labels = sorted(labels or (choosers if declared else ()), key=digits_first)
        if declared or _are_options(labels, lists, choosers, separator):
            shown = labels + ["any other"] * (len(labels) < len(choosers))
            return Options(separator, labels, _column_names(name, shown, taken))
    return None


def _few_parts_fill(counts: Mapping[str, float], separator: str) -> bool:
    """A looser test than `_are_options`, on a sample of the rows. It spares splitting comments."""
    cells, ends = list(counts), np.cumsum(list(counts.values()))
    drawn = ends.searchsorted(np.linspace(0, ends[-1], _CELLS_DRAWN))
    choosers = _choosers(_lists(Counter(cells[at] for at in drawn), separator), separator)
    return sum(n for _, n in choosers.most_common(_MOST_GUESSED)) >= 0.7 * choosers.total()


def _lists(counts: Mapping[str, float], separator: str) -> Counter[tuple[str, ...]]:
    lists = Counter[tuple[str, ...]]()
    for cell, n in counts.items():
        lists[_parts(cell, separator)] += round(n)
    return lists


def _parts(cell: str, separator: str) -> tuple[str, ...]:
    return tuple(filter(None, map(tidy, cell.split(separator))))


def _choosers(lists: Counter[tuple[str, ...]], separator: str) -> Counter[str]:
    """How many cells list each option. `lists` is changed to hold options that are whole."""
    parts, pairs = Counter[str](), Counter[tuple[str, str]]()
    for listed, n in lists.items():
        for part in listed:
            parts[part] += n
        for pair in pairwise(listed):
            pairs[pair] += n
    # Two parts that never occur apart are one option with a comma in it.
    bound = {pair for pair, n in pairs.items() if parts[pair[0]] == n == parts[pair[1]]}
    if bound and separator == ",":
        for listed in list(lists):
            whole = list(listed[:1])
            for pair in pairwise(listed):
                whole.append(f"{whole.pop()}, {pair[1]}" if pair in bound else pair[1])
            n_cells = lists.pop(listed)
            lists[tuple(whole)] += n_cells
        return _choosers(lists, "")
    return parts


def _are_options(
    labels: Sequence[str], lists: Counter[tuple[str, ...]], choosers: Counter[str], separator: str
) -> bool:
    """Options combine freely. The parts of "Portland, OR" or "Yes, very rude" do not."""
    known = set(labels)
    n_known = sum(choosers[label] for label in known)
    if not 2 <= len(known) <= _MOST_GUESSED or n_known < 0.8 * choosers.total():
        return False
    chosen = list({tuple(filter(known.__contains__, listed)) for listed in lists} - {()})
    sizes, n_sets = set(map(len, chosen)), len(set(map(frozenset, chosen)))
    if any(len(set(listed)) < len(listed) for listed in chosen):
        return False
    if all(re.fullmatch(r"\d+(,5)?", ",".join(listed)) for listed in chosen):
        return False  # halves, with a decimal comma
    judged = sorted(chosen)[:: len(chosen) // (4 * _CELLS_JUDGED) + 1]
    pairs = set(chain.from_iterable(combinations(listed, 2) for listed in judged))
    unordered = set(map(frozenset, pairs))
    together = _share_together(known, unordered)
    if separator == " ":  # a tool keeps the order of its options, and prose does not
        common = {label for label in known if choosers[label] >= lists.total() / 10}
        is_varied = n_sets >= max(_LEAST_CELLS_OF_WORDS, 2 * len(known)) and len(sizes) > 1
        is_free = together >= 0.5 and _share_together(common, unordered) >= 0.8
        return is_varied and is_free and len(pairs) == len(unordered)
    if len(sizes) == 1:  # "choose three"
        return n_sets >= 2 * len(known) and together >= 0.75
    return n_sets >= len(known) + (separator == ",") and together >= 0.25


def _share_together(labels: set[str], pairs: set[frozenset[str]]) -> float:
    """Of all pairs of these labels, the share that some cell lists."""
    return sum(pair <= labels for pair in pairs) / max(math.comb(len(labels), 2), 1)


def _column_names(name: Hashable, labels: Sequence[str], taken: Collection[Hashable]) -> list[str]:
    if len(labels) > MOST_OPTIONS:
        raise ValueError(
            f"Column {name!r} lists {len(labels):,} options; the limit is {MOST_OPTIONS:,}."
        )
    names: list[str] = []
    for label in labels:
        while (column := f"{label} ({name})") in taken or column in names:
            label += "_"
        names.append(column)
    return names


def split_options(cells: Any, options: Options) -> dict[str, pd.Categorical]:
    """The tick columns. A blank cell ticks none."""
    codes, distinct = pd.factorize(pd.Series(cells, copy=False))
    texts = [
        str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
        for cell in distinct.tolist()
    ]
    whole, marks = "".join(texts), [options.separator]
    if options.separator not in whole:  # a later file may part the options in another way
        marks += [mark for mark in _SEPARATORS if mark != " " and mark in whole]
    splits = (_ticked(texts, options.labels, mark) for mark in marks)
    ticked = max(splits, key=lambda own: own[:-1].sum())
    return {name: as_ticks(row[codes]) for name, row in zip(options.columns, ticked, strict=False)}


def _ticked(texts: Sequence[str], labels: Sequence[str], separator: str) -> Array:
    """(options and any other answer, texts and a blank)."""
    places = {_key(label, separator): n for n, label in enumerate(labels)}
    places |= {_parts(label, separator): n for n, label in enumerate(labels)}
    longest = max(map(len, places), default=1)
    ticked = np.zeros((len(labels) + 1, len(texts) + 1), bool)
    for level, text in enumerate(texts):
        parts = () if text.strip() in MISSING_MARKS else _parts(text, separator)
        ticked[_places_of(parts, places, longest), level] = True
    return ticked


def _key(label: str, separator: str) -> tuple[str, ...]:
    return tuple(map(spelling_key, _parts(label, separator)))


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


def split_names(names: Sequence[Hashable], options: Mapping[Any, Options]) -> list[list[Any]]:
    """For each column, those that it becomes."""
    return [list(options[name].columns) if name in options else [name] for name in names]


def split_frame(
    frame: pd.DataFrame, names: Sequence[Hashable], options: Mapping[Any, Options]
) -> pd.DataFrame:
    """`frame`, whose columns have these names, with tick columns where the lists stood."""
    columns: dict[Hashable, Any] = {}
    for name, (_, cells) in zip(names, frame.items(), strict=True):
        columns |= split_options(cells, options[name]) if name in options else {name: cells.array}  # type: ignore[arg-type]
    return pd.DataFrame(columns, frame.index, copy=False)
