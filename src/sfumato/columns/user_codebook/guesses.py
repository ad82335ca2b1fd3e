"""What was decided of each column, as the lines of a codebook with their reasons."""

from collections.abc import Collection, Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from sfumato.columns.apply import apply_codebook, array_of
from sfumato.columns.codebook import TICKED, Codebook, Entry, Kind, MultiSelect, Reason, Role
from sfumato.columns.counting import ValueCounts
from sfumato.columns.description import Columns
from sfumato.columns.encoding.encoder import WITHHELD
from sfumato.columns.encoding.table import EncodedTable
from sfumato.columns.inputs.genotypes import column_at
from sfumato.columns.parsing.lists import VECTOR
from sfumato.columns.user_codebook.declarations import DOCUMENTS, MULTI, Answer, Declaration
from sfumato.columns.user_codebook.relabelling import as_text

Counts = Mapping[Any, float]  # the rows that hold each value of a column

_LEFT_UNREAD = Reason.IGNORED, Reason.IDENTIFIER
_EDITED = "set in the codebook"
_WITHHELD = "rare or a contact detail, so the model withholds it"
_WHY_KIND = {
    Kind.NUMBER: "its cells are numbers",
    Kind.DATE: "its cells are dates",
    Kind.ORDERED: "its answers form a scale",
    Kind.CATEGORY: "its answers have no known order",
    Kind.TICK: "it holds one tick box",
    Kind.TEXT: "its cells are kept as they were typed",
}


class Guess(NamedTuple):
    """A column as it was read."""

    entry: Entry
    lines: Declaration
    counts: Counts = {}  # noqa: RUF012 (empty unless its cells were counted)


NO_GUESS = Guess(Entry(), Declaration())


def file_guess(codebook: Codebook, columns: Mapping[Any, Any], name: Hashable) -> Guess:
    """How the reader took one of its `columns`, or the column that it split into some."""
    if options := codebook.multi_selects.get(name):
        boxes = [file_guess(codebook, columns, box) for box in options.columns]
        return _multi_select_guess(options, boxes)
    entry = codebook.entry(name)
    guess = _guess(entry, _counts(columns[name]))
    return _as_documents(guess) if name in codebook.documents else guess


def table_guesses(table: EncodedTable, counted: Collection[Hashable]) -> dict[Any, Guess]:
    """How a fit took each column of its table. Only the `counted` columns list their answers."""
    names = table.original.names or range(table.original.n_columns)
    splits = table.columns.codebook.multi_selects
    wanted = {
        *counted,
        *(box for name in splits if name in counted for box in splits[name].columns),
    }
    counts = {}
    if wanted and not table.original.sparse:
        rows, n_rows = table.original.sample()
        cells = {
            name: array_of(column_at(rows, place))
            for place, name in enumerate(names)
            if name in wanted
        }
        entries = {name: table.inferred.entry(name) for name in cells}
        cells = apply_codebook(Codebook(entries, file=table.inferred.file), cells)
        counts = {name: _counts(cells[name], n_rows / len(rows)) for name in cells}
    return model_guesses(table.columns, table.codebook, counts)


def model_guesses(
    columns: Columns, codebook: Codebook, counts: Mapping[Any, Counts]
) -> dict[Any, Guess]:
    """A guess for each of the `columns`. A column that was split comes before its boxes."""
    columns = columns.uncentred
    texts, words = columns.documents or ((), ())
    guesses = {}
    for column in range(columns.n_columns - len(words)):
        entry = codebook.entry(name := columns.name(column))
        reason, levels = Reason(columns.reasons[column]), columns.vocabulary.levels(column)
        # The fit may not have looked at an ignored column or an ID, so its kind is left blank.
        is_unknown = entry.kind is None and reason in _LEFT_UNREAD
        if columns.are_read[column] or entry.kind is None:
            kind, levels = Kind(columns.kinds[column]), [x for x in levels if x != WITHHELD]
            in_order = (
                entry.levels if kind == Kind.CATEGORY and {*entry.levels} >= {*levels} else ()
            )
            entry = entry._replace(kind=kind, levels=in_order or levels)
        guess = _guess(entry._replace(reason=reason), counts.get(name))
        lines = Declaration() if is_unknown else guess.lines
        left_out = None if columns.are_read[column] else f"left out: {reason.word}"
        role, why = Role(columns.roles[column]), "; ".join(filter(None, [left_out, lines.why]))
        guesses[name] = guess._replace(lines=lines._replace(role=role, why=why))
    for name in texts:
        guesses[name] = _as_documents(Guess(Entry(Kind.TEXT), Declaration(role=Role.BASIS)))
    splits = columns.codebook.multi_selects.items()
    by_first_box = {s.columns[0]: (name, s) for name, s in splits if guesses.keys() >= {*s.columns}}
    ordered = {}
    for name, guess in guesses.items():
        if name in by_first_box:
            source, options = by_first_box[name]
            ordered[source] = _multi_select_guess(options, [guesses[x] for x in options.columns])
        ordered[name] = guess
    return ordered


def _counts(cells: Any, weight: float = 1) -> Counts:
    counts = ValueCounts.of_cells(cells)
    return dict(zip(counts.values.tolist(), np.round(counts.counts * weight).tolist(), strict=True))


def _as_documents(guess: Guess) -> Guess:
    why = "its cells are documents, to cluster by their words"
    return guess._replace(lines=guess.lines._replace(kind=DOCUMENTS, why=why, answers={}))


def _guess(entry: Entry, counts: Counts | None) -> Guess:
    kind = Kind.TEXT if entry.kind is None else entry.kind
    reasons = [_EDITED if entry.is_edited else _WHY_KIND[kind]]
    reasons += [change.what for change in entry.changes] + [note.text() for note in entry.notes]
    reasons += [f"doubt: {doubt.text()}" for doubt in entry.doubts]
    n_rows = {as_text(value): int(n) for value, n in (counts or {}).items()}
    lines = Declaration(
        kind.word,
        question=entry.question,
        label=entry.label,
        rows=None if counts is None else sum(n_rows.values()),
        why="; ".join(dict.fromkeys(reasons)),
        answers=_answers(entry, n_rows) | _missing_answers(entry),
    )
    return Guess(entry, lines, counts or {})


def _answers(entry: Entry, n_rows: Mapping[str, int]) -> dict[str, Answer]:
    """The answers as they were typed. Those with one label share the count of its first."""
    labels = {answer: label for answer, label in entry.relabel.items() if label}
    labels |= {as_text(x): as_text(y) for x, y in entry.recode.items() if None not in (x, y)}
    typed: dict[str, list[str]] = {}
    for answer, label in labels.items():
        typed.setdefault(label, []).append(answer)
    withheld, answers = set(entry.withheld), {}
    listed = entry.kept_codes if entry.kind == Kind.NUMBER else map(as_text, entry.levels)
    levels = dict.fromkeys([*listed, *n_rows, *entry.withheld, *typed])
    for place, level in enumerate(levels, 1):
        order = place if entry.kind == Kind.ORDERED else None
        rows = n_rows.get(level, 0) if n_rows else None
        why = "a step of the scale" if order else "an answer"
        why = _WITHHELD if level in withheld else why
        for answer in typed.get(level, [] if entry.kind == Kind.TICK else [level]):
            is_same = answer == level
            reason = why if is_same else _EDITED if entry.is_edited else f"means {level}"
            answers[answer] = Answer(None if is_same else level, order, False, rows, reason)
            rows = None
    return answers


def _missing_answers(entry: Entry) -> dict[str, Answer]:
    answers = {}
    marks = [*entry.marks_found, *entry.missing]
    marks += [
        as_text(x) for x, meaning in entry.recode.items() if meaning is None and x is not None
    ]
    for mark in dict.fromkeys(marks):
        if change := next((change for change in entry.changes if change.is_about(mark)), None):
            answers[mark] = Answer(missing=True, rows=change.n_cells, why=change.what)
        else:
            why = "declared missing" if mark in entry.missing else "a mark of a missing cell"
            answers[mark] = Answer(missing=True, why=why)
    return answers


def _multi_select_guess(options: MultiSelect, boxes: list[Guess]) -> Guess:
    """The options are its answers, and its role is that of its foremost box."""
    ticks = [box.counts.get(TICKED, 0) if box.counts else None for box in boxes]
    n_rows = {
        label: int(n) for label, n in zip(options.labels, ticks, strict=False) if n is not None
    }
    entry = Entry(
        Kind.TEXT,
        options.labels,
        missing=[*options.missing, *(x for x, label in options.relabel.items() if not label)],
        relabel=options.relabel,
        separator=options.separator,
        reason=min(box.entry.reason for box in boxes),
        is_edited=bool(options.relabel),
    )
    lines = Declaration(
        MULTI,
        min((box.lines.role for box in boxes if box.lines.role is not None), default=None),
        boxes[0].lines.question,
        rows=boxes[0].lines.rows,
        why="its cells list several things, each of which becomes a column",
        answers=_answers(entry, n_rows) | _missing_answers(entry),
    )
    return Guess(entry, lines._replace(answers={}) if options.separator == VECTOR else lines)
