"""Which tick boxes form one question, and what each box's option is called.

This is the only place that reads either from the columns' names. Skip rules and cross-tabs go by
`Entry.question` and `Entry.label`, which the user's codebook may set instead.
"""

import re
from collections.abc import Collection, Hashable, Mapping, Sequence
from functools import cache, lru_cache
from itertools import groupby, pairwise, takewhile, zip_longest
from typing import Any

import numpy as np

from sfumato.columns.codebook import TICKED, Codebook, Entry, Kind
from sfumato.columns.evidence import Evidence
from sfumato.columns.lexicon import words
from sfumato.columns.parsing.ticks import is_option_label
from sfumato.columns.rules.exports import tools
from sfumato.columns.rules.multiselect import MAX_GUESSED_OPTIONS, split_entries

_JOINT = r"_|\.|: | - | \[|/"  # between a question and its option, as in "Pets - Cat"
_MAX_STEP = 3  # from one box to the next: text boxes such as "Other" may stand between them
_MAX_BINARY_COLUMNS = 1000  # a table with more holds genes or pixels


def find_questions(evidence: Evidence) -> Codebook:
    """Rule: neighbouring tick boxes, or columns of 0 and 1, whose names share a part are joined."""
    if (names := evidence.names) is None:
        return evidence.codebook
    low, high = evidence.ranges
    from_0_to_1 = np.flatnonzero(np.isin(low, (0, 1)) & np.isin(high, (0, 1))).tolist()
    groups = group_by_name(names, from_0_to_1) if len(from_0_to_1) <= _MAX_BINARY_COLUMNS else []
    named_alike = [
        column
        for group in groups
        if 1 < len(group) <= MAX_GUESSED_OPTIONS and are_siblings(names[group[0]], names[group[1]])
        for column in group
    ]
    counts = evidence.count_values(named_alike)
    binary = [column for column in counts if {*counts[column].values.tolist()} <= {0, 1}]
    ticks = np.flatnonzero(evidence.entries.have_kind(Kind.TICK)).tolist()
    return with_questions(evidence.codebook, names, ticks, binary)


def with_questions(
    codebook: Codebook, names: Sequence[Hashable], ticks: Collection[int], binary: Collection[int]
) -> Codebook:
    """The codebook with a question and a label for those boxes that have none.

    `ticks` and `binary` are positions in `names`. Ticks need only be neighbours to be joined.
    """
    for name, split in codebook.multi_selects.items():
        codebook = _with_defaults(codebook, split_entries(name, split, from_text=False))
    boxes = [c for c in sorted({*ticks, *binary}) if not codebook.entry(names[c]).question]
    taken = {entry.question for entry in codebook.entries.values()}
    for group in group_by_name(names, boxes):
        columns = [names[column] for column in group]
        question, options = question_and_options(list(map(str, columns)))
        if len(group) < 2 or not (question or set(group).issubset(ticks)):
            continue
        if not question or question in taken:
            span = f"{columns[0]} … {columns[-1]}"
            question = f"{question} ({span})" if question else span
        taken.add(question)
        in_cells = _labels_in_cells(list(map(codebook.entry, columns)))
        guesses = {
            name: Entry(question=question, label=label or option)
            for name, label, option in zip_longest(columns, in_cells, options)
        }
        codebook = _with_defaults(codebook, guesses)
    return codebook


def _with_defaults(codebook: Codebook, guesses: Mapping[Any, Entry]) -> Codebook:
    """Take the question and the label of each guess, where the codebook has none."""
    entries = {}
    for name, guess in guesses.items():
        entry = codebook.entry(name)
        if guess.question and not entry.question:
            entries[name] = entry._replace(
                question=guess.question, label=entry.label or guess.label
            )
    return codebook.with_entries(entries)


def _labels_in_cells(entries: list[Entry]) -> list[str | None]:
    """Some tools write a box's option in its ticked cells. A text that boxes share is no option."""
    marks = ((mark for mark in entry.recode if entry.recode[mark] == TICKED) for entry in entries)
    labels = [next(filter(is_option_label, ticked), None) for ticked in marks]
    return [label if label and labels.count(label) == 1 else None for label in labels]


def question_and_options(names: list[str]) -> tuple[str, list[str]]:
    """Split names such as `Pets - Cat` or `Cat (Pets)`. `Q3_1` and `Q3_2` name no options."""
    ending = _common_prefix([name[::-1] for name in names])[::-1]
    if bracket := re.search(r" \((.+)\)$", ending):
        return bracket[1], [name.removesuffix(bracket[0]) for name in names]
    # Qualtrics and SPSS put the whole text after a code, as in `Q3_1 (Pets - Cat)`.
    texts = [match[1] for name in names if (match := re.fullmatch(r"\S+ \((.+)\)", name))]
    if len(texts) == len(names) and not redcap_field(names[0]):
        question, options = question_and_options(texts)
        if options:
            return question, options
    joints = "|".join([*map(re.escape, tools()["REDCap"].box_joints), _JOINT])
    if not (stem := re.match(f"(?s)(.*)({joints})", _common_prefix(names))):
        return "", []
    closing = "]" if "[" in stem[2] else ")" if "(" in stem[2] else ""
    options = [name[stem.end() :].removesuffix(closing) for name in names]
    are_words = all(options) and not any(map(str.isdecimal, options))
    return stem[1].rstrip("_:-[/ "), options if are_words else []


def _common_prefix(texts: list[str]) -> str:
    alike = takewhile(lambda letters: len(set(letters)) == 1, zip(*texts, strict=False))
    return "".join(letters[0] for letters in alike)


def group_by_name(names: Sequence[Hashable], columns: Sequence[int]) -> list[list[int]]:
    """These rising positions in groups: of siblings, or else of neighbours that have no sibling."""
    are_joined = [
        second - first <= _MAX_STEP and are_siblings(names[first], names[second])
        for first, second in pairwise(columns)
    ]
    has_sibling = [before or after for before, after in pairwise([False, *are_joined, False])]
    groups = [[column] for column in columns[:1]]
    for n, (previous, column) in enumerate(pairwise(columns)):
        if are_joined[n] or (column == previous + 1 and not any(has_sibling[n : n + 2])):
            groups[-1].append(column)
        else:
            groups.append([column])
    return [part for group in groups for part in _subgroups(names, group)]


def _subgroups(names: Sequence[Hashable], group: list[int]) -> list[list[int]]:
    """Questions may share a section's name, as `home/pets/cat` and `home/cars/van` do."""
    texts = {column: str(names[column]) for column in group}
    start = len(_common_prefix(list(texts.values())))
    runs = groupby(group, lambda column: re.split(_JOINT, texts[column][start:], maxsplit=1)[0])
    parts = [list(run) for _, run in runs]
    if len(parts) == 1 or min(map(len, parts)) == 1:
        return [group]
    return [subgroup for part in parts for subgroup in _subgroups(names, part)]


def are_siblings(first: Hashable, second: Hashable) -> bool:
    """Whether two names share a part that may be their question."""
    return not _stems(str(first)).isdisjoint(_stems(str(second)))


@lru_cache(maxsize=1024)
def _stems(name: str) -> frozenset[str]:
    """The parts of a name that may be its question: Q3 of `Q3_1`, or Pets of `Cat (Pets)`."""
    if field := redcap_field(name):
        return frozenset({field})
    starts = [name[: joint.start()] for joint in re.finditer(_JOINT, name)]
    brackets = [name[start.start() :] for start in re.finditer(r" \(", name) if name.endswith(")")]
    if name.endswith(_specify_endings()):  # many questions have an "Other (please specify)"
        brackets = brackets[:-1]
    return frozenset(starts + brackets) - {""}


@cache
def _specify_endings() -> tuple[str, ...]:
    return tuple(f"{word})" for word in words("ticks.specify"))


def redcap_field(name: Hashable) -> str:
    """The field of a box that is named as REDCap does, `field___2`; else the empty string."""
    return max(str(name).rpartition(joint)[0] for joint in tools()["REDCap"].box_joints)
