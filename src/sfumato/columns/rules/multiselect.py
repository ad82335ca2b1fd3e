"""Several options in one cell, as in `bus;tram`. Each option becomes a tick column."""

import math
import re
from collections import Counter
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from itertools import chain, combinations, pairwise
from typing import Any

import numpy as np

from sfumato.columns.codebook import TICK_LEVELS, UNTICKED, Codebook, Entry, Kind, MultiSelect
from sfumato.columns.evidence import Evidence
from sfumato.columns.notes import Change
from sfumato.columns.parsing.marks import MISSING_MARKS, digits_first
from sfumato.columns.parsing.ticks import SEPARATORS, options_in
from sfumato.columns.rules.private import is_private

MOST_OPTIONS = 1000
_ANY_MARK = re.compile("[;|,]")
_MOST_GUESSED, _CELLS_JUDGED, _CELLS_DRAWN = 100, 500, 2000
_LEAST_CELLS_OF_WORDS = 12


def find_multi_selects(evidence: Evidence) -> Codebook:
    """Rule: a column whose cells list options that combine freely becomes a column for each."""
    codebook, names = evidence.codebook, evidence.names
    if names is None:
        return codebook
    is_declared = evidence.mask_of(evidence.declared_multi_selects)
    may_list = evidence.changeable & evidence.have_labels & (not evidence.may_be_unsplit_rows)
    suspects = [c for c, cells in evidence.sampled_labels(may_list) if _may_list_options(cells)]
    entries: dict[Any, Entry] = {}
    found = {}
    for column, counts in evidence.count_values([*suspects, *np.flatnonzero(is_declared)]).items():
        name, entry = names[column], evidence.entry(column)
        cells = {cell: n for cell, n in counts.items() if cell not in entry.recode}
        if options := find_options(name, cells, names, bool(is_declared[column])):
            found[name] = options
            entries |= _tick_entries(entry, options, round(sum(cells.values())))
    if not found:
        return codebook
    unsplit = {name: entry for name, entry in codebook.entries.items() if name not in found}
    multi_selects = {**codebook.multi_selects, **found}
    return replace(codebook, entries=unsplit | entries, multi_selects=multi_selects)


def _tick_entries(source: Entry, options: MultiSelect, n_cells: int) -> dict[str, Entry]:
    """The entries of the columns that `source` is split into. The first tells of the split."""
    tick = Entry(Kind.TICK, TICK_LEVELS, source.from_text, recode={None: UNTICKED})
    change = Change("a cell that lists several options is split into ticks", n_cells)
    first = options.columns[0]
    return dict.fromkeys(options.columns, tick) | {first: tick._replace(changes=[change])}


def _may_list_options(cells: Sequence[Any]) -> bool:
    """A quick look at distinct cells, which few columns pass."""
    sample = [cell for cell in cells[:: len(cells) // _CELLS_JUDGED + 1] if isinstance(cell, str)]
    text = "".join(sample)
    if not (_ANY_MARK.search(text) or (len(sample) >= _LEAST_CELLS_OF_WORDS and " " in text)):
        return False
    return any(
        len(set(separator.join(sample).split(separator))) <= 2 * len(sample) + 2
        for separator in SEPARATORS
        if separator in text
    )


def find_options(
    name: Hashable, counts: Mapping[Any, float], taken: Collection[Hashable], declared: bool = False
) -> MultiSelect | None:
    """The options in cells that occur `counts` times. Their columns avoid the `taken` names."""
    counts = {str(cell): n for cell, n in counts.items() if str(cell).strip() not in MISSING_MARKS}
    text = "".join(map(str.strip, counts))
    present = [mark for mark in SEPARATORS if mark in text]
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
            return MultiSelect(separator, labels, _column_names(name, shown, taken))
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
        lists[options_in(cell, separator)] += round(n)
    return lists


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
