"""Several options in one cell, as in `bus;tram`. Each option becomes a tick column.

A list of numbers is split in the same way, into a column for each of its places.
"""

import math
import re
from collections import Counter
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from itertools import chain, combinations, islice, pairwise
from typing import Any

import numpy as np

from sfumato.columns.codebook import (
    TICK_LEVELS,
    UNTICKED,
    Codebook,
    Entry,
    Kind,
    MultiSelect,
    Reason,
)
from sfumato.columns.evidence import Evidence
from sfumato.columns.notes import Change, Note
from sfumato.columns.parsing.cells import MIN_DISTINCT
from sfumato.columns.parsing.contacts import holds_contact
from sfumato.columns.parsing.lists import TAGS, VECTOR, is_list, numbers_in
from sfumato.columns.parsing.marks import MISSING_MARKS, NEVER_ASKED, digits_first, spelling_key
from sfumato.columns.parsing.ticks import COMMAS, SEPARATORS, options_in
from sfumato.columns.rules.private import is_rare

MOST_OPTIONS = 1000
MAX_GUESSED_OPTIONS = 100
_CELLS_PROBED, _CELLS_SAMPLED = 500, 2000
_MIN_CELLS_WITH_SPACES = 12  # distinct ones; a few labels of several words prove nothing
_MIN_OPTION_SHARE = 0.005


def find_lists(evidence: Evidence) -> Codebook:
    """Rule: cells such as `['bus', 'tram']` become tick boxes, and `[0.1, 0.7]` numbers."""
    if (names := evidence.names) is None:
        return evidence.codebook
    suspects = [
        column
        for column, cells in evidence.sampled_labels(evidence.changeable & evidence.have_labels)
        if cells and all(is_list(cell) or cell in MISSING_MARKS for cell in cells)
    ]
    codebook = evidence.codebook
    for column, counts in evidence.count_values(suspects).items():
        cells = {cell: n for cell, n in counts.items() if is_list(cell)}
        if split := _vector(names[column], cells, names) or _tags(names[column], cells, names):
            codebook = _with_split(codebook, names[column], split, sum(cells.values()))
    return codebook


def _vector(name: Hashable, cells: Collection[str], taken: Collection[Any]) -> MultiSelect | None:
    """Lists of equally many numbers. A few such as `[0, 5]` are the labels of intervals."""
    vectors = [numbers_in(cell) for cell in islice(cells, _CELLS_PROBED) if cell != "[]"]
    lengths = {0 if vector is None else len(vector) for vector in vectors}
    if len(lengths) != 1 or 0 in lengths or (max(lengths) <= 2 and len(vectors) < MIN_DISTINCT):
        return None
    places = list(map(str, range(lengths.pop())))
    return MultiSelect(VECTOR, places, _column_names(name, places, taken))


def _tags(name: Hashable, cells: Mapping[str, float], taken: Collection[Any]) -> MultiSelect | None:
    """Lists of differing lengths or with quotes, in which most tags recur."""
    lists = _count_lists(cells, TAGS)
    has_quotes = any(cell[1] in "'\"" for cell in cells)
    choosers = _count_parts(lists)
    labels = _common_options(choosers, lists.total())[: MOST_OPTIONS - 1]
    n_listed = sum(choosers[label] for label in labels)
    if not (has_quotes or len(set(map(len, lists))) > 1) or 2 * n_listed <= choosers.total():
        return None
    return _multi_select(name, TAGS, labels, len(choosers), taken)


def find_multi_selects(evidence: Evidence) -> Codebook:
    """Rule: a column whose cells list options that combine freely becomes a column for each."""
    if (names := evidence.names) is None:
        return evidence.codebook
    codebook = evidence.codebook = _leave_out_copies(evidence, names)
    is_declared = evidence.mask_of(evidence.declared_multi_selects)
    may_list = evidence.changeable & evidence.have_labels & (not evidence.may_be_unsplit_rows)
    suspects = [c for c, cells in evidence.sampled_labels(may_list) if _may_list_options(cells)]
    for column, counts in evidence.count_values([*suspects, *np.flatnonzero(is_declared)]).items():
        name, entry = names[column], evidence.entry(column)
        if name in codebook.multi_selects and not is_declared[column]:  # `find_lists` has split it
            continue
        cells = dict(counts.items())
        missing = [
            c for c in cells if c in entry.recode or NEVER_ASKED.fullmatch(spelling_key(str(c)))
        ]
        cells = {cell: n for cell, n in cells.items() if cell not in missing}
        if split := find_options(name, cells, names, bool(is_declared[column])):
            split = split._replace(missing=list(map(str, missing)))
            codebook = _with_split(codebook, name, split, sum(cells.values()))
    return codebook


def _leave_out_copies(evidence: Evidence, names: Sequence[Hashable]) -> Codebook:
    """Some tools export a multi-select twice: `Pets` as a list, then `Pets/Cat` as 0 or 1."""
    may_be_left_out = evidence.entries.array_of(lambda e: not (e.reason or e.keep_column))
    entries = {}
    for column in np.flatnonzero(evidence.have_labels & may_be_left_out).tolist():
        name, options = str(names[column]), {}
        for box in range(column + 1, len(names)):
            if not str(names[box]).startswith((f"{name}/", f"{name}.", f"{name}_")):
                break
            options[box] = str(names[box])[len(name) + 1 :].lstrip("_")
        if len(options) > 1 and _repeats_boxes(evidence, column, options):
            entry, note = evidence.entry(column), Note("lists the ticks of the columns after it")
            notes = [*entry.notes, note]
            entries[names[column]] = entry._replace(reason=Reason.BOOKKEEPING, notes=notes)
    return evidence.codebook.with_entries(entries)


def _repeats_boxes(evidence: Evidence, column: int, options: Mapping[int, str]) -> bool:
    """Whether some rows tick several boxes, and the column names each option at least as often."""
    counts = evidence.count_values([column, *options])
    n_ticks = {
        option: counts[box].count_of(1)
        for box, option in options.items()
        if {*counts[box].values.tolist()} <= {0, 1}
    }
    lists = counts[column]
    return sum(n_ticks.values()) > lists.total and all(
        sum(n for cell, n in lists.items() if option in str(cell)) >= 0.9 * n_ticked
        for option, n_ticked in n_ticks.items()
    )


def _with_split(codebook: Codebook, name: Hashable, split: MultiSelect, n_cells: float) -> Codebook:
    """The codebook with the columns of `split` in place of `name`. The first tells of the split."""
    entries = split_entries(name, split, codebook.entry(name).from_text)
    what = "a cell that lists several options is split into ticks"
    what = "a cell that holds a vector is split into numbers" if split.separator == VECTOR else what
    first = split.columns[0]
    entries[first] = entries[first]._replace(changes=[Change(what, round(n_cells))])
    others = {other: entry for other, entry in codebook.entries.items() if other != name}
    multi_selects = {**codebook.multi_selects, name: split}
    return replace(codebook, entries=others | entries, multi_selects=multi_selects)


def split_entries(name: Hashable, split: MultiSelect, from_text: bool) -> dict[str, Entry]:
    """The entries of the columns that the column `name` is split into."""
    if split.separator == VECTOR:
        return dict.fromkeys(split.columns, Entry(Kind.NUMBER, from_text=from_text))
    recode = {"[]" if split.separator == TAGS else None: UNTICKED}
    box = Entry(Kind.TICK, TICK_LEVELS, from_text, recode=recode, question=str(name))
    labelled = zip(split.columns, [*split.labels, "Any other"], strict=False)
    return {column: box._replace(label=label) for column, label in labelled}


def _may_list_options(cells: Sequence[Any]) -> bool:
    """A quick test of distinct cells, which few columns pass: their parts must recur."""
    sample = [cell for cell in cells[:: len(cells) // _CELLS_PROBED + 1] if isinstance(cell, str)]
    text = "".join(sample)
    return any(
        len(set(separator.join(sample).split(separator))) <= 2 * len(sample) + 2
        for separator in SEPARATORS
        if separator in text and (separator != " " or len(sample) >= _MIN_CELLS_WITH_SPACES)
    )


def find_options(
    name: Hashable, counts: Mapping[Any, float], taken: Collection[Hashable], declared: bool = False
) -> MultiSelect | None:
    """The options in cells that occur `counts` times. Their columns avoid the `taken` names."""
    counts = {str(cell): n for cell, n in counts.items() if str(cell).strip() not in MISSING_MARKS}
    text = "".join(map(str.strip, counts))
    separators = [separator for separator in SEPARATORS if separator in text]
    if declared and counts and all(map(is_list, counts)):
        separators = [TAGS]
    if not declared and len(counts) > _CELLS_SAMPLED:
        separators = [separator for separator in separators if _parts_recur(counts, separator)]
    for separator in separators or [";"] * declared:
        lists = _count_lists(counts, separator)
        choosers = _count_parts(lists)
        labels = _common_options(choosers, lists.total()) or list(choosers if declared else ())
        if declared or _combine_freely(set(labels), lists, choosers, separator):
            if (n_columns := len(labels) + (len(labels) < len(choosers))) > MOST_OPTIONS:
                raise ValueError(
                    f"Column {name!r} lists {n_columns:,} options; the limit is {MOST_OPTIONS:,}."
                )
            return _multi_select(name, separator, labels, len(choosers), taken)
    return None


def _common_options(choosers: Counter[str], n_rows: int) -> list[str]:
    """The commonest first. What hardly anyone gave was typed under "Other", and may be private."""
    least = max(2, n_rows * _MIN_OPTION_SHARE)
    return [
        part
        for part, n in choosers.most_common()
        if n >= least and not (is_rare(n, n_rows) or holds_contact(part))
    ]


def _multi_select(
    name: Hashable, separator: str, labels: list[str], n_parts: int, taken: Collection[Hashable]
) -> MultiSelect:
    labels = sorted(labels, key=digits_first)
    shown = labels + ["any other"] * (len(labels) < n_parts)
    return MultiSelect(separator, labels, _column_names(name, shown, taken))


def _parts_recur(counts: Mapping[str, float], separator: str) -> bool:
    """A looser test than `_combine_freely`, on a sample of rows. It spares splitting comments."""
    cells, ends = list(counts), np.cumsum(list(counts.values()))
    drawn = ends.searchsorted(np.linspace(0, ends[-1], _CELLS_SAMPLED))
    choosers = _count_parts(_count_lists(Counter(cells[at] for at in drawn), separator))
    return sum(n for _, n in choosers.most_common(MAX_GUESSED_OPTIONS)) >= 0.7 * choosers.total()


def _count_lists(counts: Mapping[str, float], separator: str) -> Counter[tuple[str, ...]]:
    """How many rows hold each list of options."""
    lists = Counter[tuple[str, ...]]()
    for cell, n in counts.items():
        lists[options_in(cell, separator)] += round(n)
    return _rejoined(lists, separator) if separator in COMMAS else lists


def _count_parts(lists: Counter[tuple[str, ...]]) -> Counter[str]:
    """How many rows list each part."""
    parts = Counter[str]()
    for listed, n in lists.items():
        for part in listed:
            parts[part] += n
    return parts


def _rejoined(lists: Counter[tuple[str, ...]], comma: str) -> Counter[tuple[str, ...]]:
    """Two parts that never occur apart are one option with a comma in it."""
    parts, pairs = _count_parts(lists), Counter[tuple[str, str]]()
    for listed, n in lists.items():
        for pair in pairwise(listed):
            pairs[pair] += n
    inseparable = {pair for pair, n in pairs.items() if parts[pair[0]] == n == parts[pair[1]]}
    joint, rejoined = ", " if comma == "," else comma, Counter[tuple[str, ...]]()
    for listed, n in lists.items():
        whole = list(listed[:1])
        for pair in pairwise(listed):
            whole.append(whole.pop() + joint + pair[1] if pair in inseparable else pair[1])
        rejoined[tuple(whole)] += n
    return rejoined


def _combine_freely(
    options: set[str], lists: Counter[tuple[str, ...]], choosers: Counter[str], separator: str
) -> bool:
    """Options occur in many combinations. The parts of "Portland, OR" or "Yes, often" do not."""
    n_listed = sum(choosers[option] for option in options)
    if not 2 <= len(options) <= MAX_GUESSED_OPTIONS or n_listed < 0.8 * choosers.total():
        return False
    chosen = list({tuple(filter(options.__contains__, listed)) for listed in lists} - {()})
    if any(len(set(listed)) < len(listed) for listed in chosen):
        return False  # genotypes such as A|A
    if all(re.fullmatch(r"\d+(,5)?", ",".join(listed)) for listed in chosen):
        return False  # halves, with a decimal comma
    lengths, n_combinations = set(map(len, chosen)), len(set(map(frozenset, chosen)))
    sample = sorted(chosen)[:: len(chosen) // _CELLS_SAMPLED + 1]
    ordered_pairs = set(chain.from_iterable(combinations(listed, 2) for listed in sample))
    pairs = set(map(frozenset, ordered_pairs))
    together = _share_together(options, pairs)
    if separator == " ":  # a tool keeps the order of its options, and prose does not
        common = {option for option in options if choosers[option] >= lists.total() / 10}
        is_varied = n_combinations >= max(_MIN_CELLS_WITH_SPACES, 2 * len(options))
        is_free = together >= 0.5 and _share_together(common, pairs) >= 0.8
        return is_varied and len(lengths) > 1 and is_free and len(ordered_pairs) == len(pairs)
    if len(lengths) == 1:  # "choose three"
        return n_combinations >= 2 * len(options) and together >= 0.75
    return n_combinations >= len(options) + (separator in COMMAS) and together >= 0.25


def _share_together(options: set[str], pairs: set[frozenset[str]]) -> float:
    """Of all pairs of these options, the share that some cell lists."""
    return sum(pair <= options for pair in pairs) / max(math.comb(len(options), 2), 1)


def _column_names(name: Hashable, labels: Sequence[str], taken: Collection[Hashable]) -> list[str]:
    names: dict[str, None] = {}
    for label in labels:
        while (column := f"{label} ({name})") in taken or column in names:
            label += "_"
        names[column] = None
    return list(names)
