"""Mapping a later file's columns and wording to those of a model, by the user's codebook."""

import difflib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

from sfumato.columns.codebook import TICK_LEVELS, Codebook, Entry, Kind, Reason
from sfumato.columns.user_codebook.declarations import (
    Answer,
    CodebookError,
    Declaration,
    Declarations,
    by_column,
    number_in,
)
from sfumato.columns.user_codebook.relabelling import answer_key
from sfumato.wording import listed


def for_later_file(
    like: Codebook, names: Sequence[str], declarations: Declarations, declared: Mapping[str, Entry]
) -> Codebook:
    """The earlier codebook, with what reads a later file of these `names` as the same table.

    Kinds, roles and orders stay the earlier ones. `declared` is what the file itself says.
    """
    lines = by_column(declarations, names, [*like.entries, *like.multi_selects])
    aliases = _aliases(like, names, lines)
    entries, multi_selects = {}, dict(like.multi_selects)
    for name, line in lines.items():
        codes = declared[name].codes if name in declared else {}
        answers = {codes.get(text, text): answer for text, answer in line.answers.items()}
        if options := multi_selects.get(name := aliases.get(name, name)):
            dropped = {x: "" for x, answer in answers.items() if answer.missing}
            relabel = _relabelling(answers, options.relabel, options.labels) | dropped
            multi_selects[name] = options._replace(relabel=relabel)
        elif answers and name in like.entries:
            entries[name] = _with_answers(like.entries[name], answers)
    return replace(like.with_entries(entries), multi_selects=multi_selects, aliases=aliases)


def _aliases(like: Codebook, names: Sequence[str], lines: Declarations) -> dict[str, str]:
    """The earlier name of each column that has another one here."""
    by_label: dict[str, list[str]] = defaultdict(list)
    boxes = {box for options in like.multi_selects.values() for box in options.columns}
    for name, entry in like.entries.items():
        if entry.label and name not in boxes:  # those are no columns of a file
            by_label[entry.label].append(name)
    for name, options in like.multi_selects.items():
        by_label[like.entry(options.columns[0]).question or name].append(name)
    known, present = {*like.entries, *like.multi_selects}, set(names)
    owners: dict[str, str] = {}  # by earlier name
    for name in names:
        line = lines.get(name, Declaration())
        if line.label is None:  # a column may be named by its label
            matches = [] if name in known else by_label.get(name, [])
            if len(matches) == 1 and matches[0] not in present:
                owners.setdefault(matches[0], name)
            continue
        matches = by_label.get(line.label) or [line.label] * (line.label in known)
        if line.question:  # options such as "Other" recur from question to question
            same = [x for x in matches if like.entry(x).question == line.question]
            matches = same or [x for x in matches if x == name or x not in present]
        if not (matches or line.why or name in known):  # typed by hand, to map a new column
            absent = [*(known - present), *(x for x in by_label if by_label[x][0] not in present)]
            if close := difflib.get_close_matches(line.label, sorted(absent), 1, cutoff=0.8):
                problem = f"the model has no column {listed([line.label])}."
                raise CodebookError(line.place, f"{problem} Did you mean {listed(close)}?")
        if name in matches or not matches:
            matches = [name] * (name in matches)
        elif len(matches) > 1:
            raise CodebookError(
                line.place, f"{listed(matches)} all have this label. Give one's name as the label."
            )
        if matches and owners.setdefault(matches[0], name) != name:
            other = listed([owners[matches[0]]])
            raise CodebookError(line.place, f"{other} stands for {listed(matches)} already.")
    aliases = {name: earlier for earlier, name in owners.items() if name != earlier}
    # Where questions were numbered anew, a column may have the name that another one had.
    taken = present | known
    for name in [name for name in aliases.values() if name in present and name not in aliases]:
        aliases[name] = next(free for n in count(2) if (free := f"{name}_{n}") not in taken)
    return {**like.aliases, **aliases}


def _with_answers(entry: Entry, answers: Mapping[str, Answer]) -> Entry:
    marks = [text for text, answer in answers.items() if answer.missing]
    entry = entry._replace(missing=list(dict.fromkeys([*entry.missing, *marks])))
    labels = {x: answer for x, answer in answers.items() if answer.label and not answer.missing}
    if entry.kind == Kind.TICK:
        recode = {x: answer.label for x, answer in labels.items() if answer.label in TICK_LEVELS}
        return entry._replace(recode={**entry.recode, **recode})
    for answer in labels.values() if entry.kind == Kind.NUMBER else ():
        if number_in(str(answer.label)) is None:
            raise CodebookError(answer.place, "the model has numbers here; label it with one.")
    levels = entry.levels if entry.reason == Reason.USED else ()
    return entry._replace(relabel=_relabelling(answers, entry.relabel, levels))


def _relabelling(
    answers: Mapping[str, Answer], earlier: Mapping[str, str], levels: Sequence[Any]
) -> dict[str, str]:
    """A label may be one of the `levels`, or an answer that was relabelled `earlier`."""
    relabel, keys = dict(earlier), {answer_key(str(level)) for level in levels}
    for text, answer in answers.items():
        if not answer.label or answer.missing or earlier.get(text) == answer.label:
            continue
        relabel[text] = earlier.get(answer.label, answer.label)
        if keys and answer_key(relabel[text]) not in keys:
            raise CodebookError(
                answer.place,
                f"the model has no answer {listed([answer.label])}. It has {listed(levels, 10)}.",
            )
    return relabel
