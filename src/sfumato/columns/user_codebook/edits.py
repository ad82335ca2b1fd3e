"""Turning the lines that a user has edited into a column's `Entry`.

A line that agrees with the guess leaves the column to the rules. So an unedited codebook changes no
result, and a partial one changes only what it names.
"""

import difflib
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import suppress
from typing import Any, TypeVar

import pandas as pd
import pyarrow as pa

from sfumato.columns.codebook import (
    FRAME_OF_TEXT,
    TICK_LEVELS,
    TICKED,
    UNTICKED,
    Codebook,
    Entry,
    Kind,
    Reason,
    Recode,
    Role,
)
from sfumato.columns.encoding.encoder import MOST_RARE_ROWS
from sfumato.columns.encoding.packing import as_label
from sfumato.columns.parsing.cells import ParsedColumn
from sfumato.columns.parsing.marks import MISSING_AMONG_NUMBERS, digits_first
from sfumato.columns.parsing.table import parse_columns
from sfumato.columns.user_codebook.declarations import (
    KINDS,
    MULTI,
    Answer,
    CodebookError,
    Declaration,
    Declarations,
    number_in,
    overlaid,
)
from sfumato.columns.user_codebook.guesses import NO_GUESS, Guess
from sfumato.columns.user_codebook.relabelling import answer_key, as_text
from sfumato.wording import listed

Result = TypeVar("Result")

_NUMBER, _ORDERED, _CATEGORY, _TICK, _TEXT = (
    kind.word for kind in (Kind.NUMBER, Kind.ORDERED, Kind.CATEGORY, Kind.TICK, Kind.TEXT)
)
REASON_BY_ROLE = {
    Role.BASIS: Reason.USED,
    Role.DESCRIBED: Reason.DESCRIBED,
    Role.ID: Reason.IDENTIFIER,
    Role.WEIGHT: Reason.ROW_WEIGHTS,
    Role.LEFT_OUT: Reason.IGNORED,
}
_MOST_LABELLED_NUMBERS = 20


def read_until_agreed(
    declarations: Declarations,
    given: Codebook,
    read: Callable[[Codebook], Result],
    edit: Callable[[Codebook, Result], Codebook],
    edit_unread: Callable[[Codebook, list[Any]], Codebook],
) -> Result:
    """`read` a table, add to the `given` codebook where the user disagrees, and read it again.

    An edit can change the guesses on other columns, so this goes on until nothing is added. If the
    guesses fail, the columns that the error names are declared without them, by `edit_unread`.
    """
    was_read, of_options = False, given
    while True:
        try:
            result = read(given)
        except ValueError as error:
            named = [name for name in declarations if repr(name) in str(error)]
            culprits = [name for name in named if _is_overruled(given, of_options, name)]
            if was_read and culprits:
                raise CodebookError(declarations[culprits[0]].place, str(error)) from error
            if (edited := edit_unread(given, named)) == given:
                raise
        else:
            was_read = True
            if (edited := edit(given, result)) == given:
                return result
        given = edited


def _is_overruled(given: Codebook, of_options: Codebook, name: Hashable) -> bool:
    """Whether the codebook has changed the column's cells, or has made it the weights."""
    entry = given.entry(name)
    return entry.is_edited or entry.reason == Reason.ROW_WEIGHTS != of_options.entry(name).reason


def without_guesses(stated: Declaration, default: Guess) -> Declaration:
    """Drop the role, and the kind with the answers, where they only repeat the default guess.

    An option or a textbook method guesses otherwise, and an unedited line must not undo that.
    """
    if stated.role == default.lines.role:
        stated = stated._replace(role=None)
    with suppress(CodebookError):  # it is raised again when the lines are followed
        if edited_entry(stated, default, Entry()) is None:
            return stated._replace(kind=None, answers={})
    return stated


def with_confirmed_marks(codebook: Codebook, lines: Declarations) -> Codebook:
    """Note which answers the user has called missing, where a rule has found them too."""
    entries = {
        name: codebook.entry(name)._replace(confirmed=[x for x in answers if answers[x].missing])
        for name, line in lines.items()
        if (answers := line.answers) and codebook.entry(name).changes
    }
    return codebook.with_entries(entries)


def declare(codebook: Codebook, names: Iterable[Hashable], declaration: Declaration) -> Codebook:
    """The codebook in which these columns have a role, or else such cells, whatever the guess."""
    if declaration.role is not None:
        return codebook.with_fields(names, reason=REASON_BY_ROLE[declaration.role])
    return codebook.with_changed(names, lambda entry: declared_entry(declaration, entry))


def declared_entry(declaration: Declaration, entry: Entry) -> Entry:
    """`entry` with the kind, order, labels and missing marks of a declaration."""
    answers = declaration.answers
    marks = [text for text, answer in answers.items() if answer.missing]
    if declaration.kind is None:
        relabel = _relabelling(answers) or entry.relabel
        return entry._replace(missing=sorted({*entry.missing, *marks}), relabel=relabel)
    declared = Entry(
        KINDS[declaration.kind],
        missing=sorted({*entry.missing_marks, *marks}),
        relabel=_relabelling(answers),
        reason=entry.reason if entry.kind is None else Reason.USED,
        label=entry.label,
        question=entry.question,
        keep_cells=entry.keep_cells,
        keep_column=entry.keep_column,
    )
    if declared.kind == Kind.TEXT:  # in which only a blank is missing
        relabel = {**declared.relabel, **dict.fromkeys(marks, "")}
        separator = (entry.separator or ";") if declaration.kind == MULTI else None
        return declared._replace(relabel=relabel, separator=separator)
    if declared.kind == Kind.TICK:
        recode = {text: answer.label for text, answer in answers.items() if answer.label}
        return declared._replace(relabel={}, recode=recode)
    if declared.kind == Kind.ORDERED:
        return declared._replace(levels=_levels(answers))
    labels = {answer.label or text for text, answer in answers.items() if not answer.missing}
    if declared.kind == Kind.CATEGORY and not MISSING_AMONG_NUMBERS.isdisjoint(labels):
        # The parser takes "NA" for an answer only if it is a known level.
        return declared._replace(levels=sorted(labels, key=digits_first))
    return declared


def _relabelling(answers: Mapping[str, Answer]) -> dict[str, str]:
    """The label of each relabelled answer. Answers that are spelled much like one of these, or like
    a label, map to themselves, so that loose matching leaves them apart."""
    labels = {text: answer.label or text for text, answer in answers.items() if not answer.missing}
    changed = {text: label for text, label in labels.items() if text != label}
    keys = set(map(answer_key, [*changed, *changed.values()]))
    return {text: label for text, label in labels.items() if keys and answer_key(text) in keys}


def _levels(answers: Mapping[str, Answer]) -> list[str]:
    """The labels in order. A label has the place of the answer that it is, or else its lowest."""
    given = {text: answer for text, answer in answers.items() if not answer.missing}
    orders: dict[str, tuple[bool, float, str]] = {}
    for text, answer in given.items():
        if answer.order is not None:
            label = answer.label or text
            claim = label != text, answer.order, text
            orders[label] = min(orders.get(label, claim), claim)
    for text, answer in given.items():
        if (answer.label or text) not in orders:
            raise CodebookError(
                answer.place,
                f"the column is a scale, but {listed([text])} has no order. Give it one, merge it "
                "into another answer or mark it missing; or make the column a category.",
            )
    taken: dict[float, str] = {}
    for label, (_, order, text) in orders.items():
        if taken.setdefault(order, label) != label:
            raise CodebookError(
                given[text].place,
                f"{listed([taken[order]])} has the order {order:g} too. Give each its own order, "
                "or give both one label to merge them.",
            )
    return [taken[order] for order in sorted(taken)]


def edited_entry(stated: Declaration, guess: Guess, given: Entry) -> Entry | None:
    """The entry that makes a column's cells what the user has `stated`; None if they are already.

    `given` is the entry from the user's options, which go over the codebook.
    """
    if given.is_edited:
        _check_box(stated, guess)
        return None
    if stated.kind in (None, guess.lines.kind) and not stated.answers:
        return None
    if given.kind is not None:
        answers = {text: line._replace(order=None) for text, line in stated.answers.items()}
        stated = stated._replace(kind=guess.lines.kind, answers=answers)
    stated = stated._replace(answers=_matched_answers(stated, guess))
    guessed = guess.lines._replace(place=stated.place)
    if stated.kind == _TEXT != guessed.kind:  # as typed, so no guess may blank a cell
        guessed = guessed._replace(answers={})
    lines = overlaid(guessed, stated)
    answers = {
        x: line._replace(place=line.place or stated.place) for x, line in lines.answers.items()
    }
    lines = _reconcile_kind(lines._replace(answers=answers), stated, guess)
    base = given._replace(separator=guess.entry.separator)
    entry = declared_entry(lines, base)
    if (lines.kind, entry) == (guess.lines.kind, declared_entry(guess.lines, base)):
        return None
    _check_labels(lines)
    restored = restored_answers(stated, guess)
    if entry.kind == Kind.NUMBER:
        entry = entry._replace(kept_codes=list(restored))
    elif entry.kind == Kind.DATE != guess.entry.kind:
        _check_dates(stated, guess, entry)
    if stated.kind is None and lines.kind in (_CATEGORY, _TEXT) and not restored:
        # Leave the kind open: once a slip is merged, the answers may be a scale or numbers.
        entry = declared_entry(lines._replace(kind=None), base)
    elif entry.kind == Kind.TICK:
        entry = entry._replace(
            levels=TICK_LEVELS, recode={**_tick_marks(entry, guess), **entry.recode}
        )
    elif entry.kind == guess.entry.kind:
        entry = entry._replace(unit=guess.entry.unit)
    labels = {line.label for line in stated.answers.values() if line.label and not line.missing}
    return entry._replace(is_edited=True, declared=sorted(labels))


def _parsed(values: Iterable[Any], entry: Entry) -> ParsedColumn:
    cells = pa.array(map(as_text, values), pa.string())
    return parse_columns([""], [cells], [entry], FRAME_OF_TEXT, strict=False)[0][0]


def _check_dates(stated: Declaration, guess: Guess, entry: Entry) -> None:
    if guess.counts and pd.isna(_parsed(guess.counts, entry).values).all():
        problem = f"the column has no date. It has {listed(list(guess.counts))}."
        raise CodebookError(stated.place, problem)


def _check_box(stated: Declaration, guess: Guess) -> None:
    """Refuse a column of several answers that, read as a box, is ticked in every row."""
    marks = [mark for mark, meaning in guess.entry.recode.items() if meaning == TICKED]
    if stated.kind == _TICK and len(marks) > 1 and list(guess.counts) == [TICKED]:
        raise CodebookError(
            stated.place,
            f"as a tick box it is ticked in every row, by {listed(marks)}. Give an answer the "
            f"label {UNTICKED!r}, or change the kind.",
        )


def _tick_marks(entry: Entry, guess: Guess) -> Recode:
    """Which cells are ticks, so that new rows are read alike as text and as numbers."""
    if guess.entry.kind == Kind.TICK or not guess.counts:
        return guess.entry.recode
    counts = {as_label(x): n for x, n in guess.counts.items() if as_text(x) not in entry.missing}
    values = list(counts)
    parsed = _parsed(values, entry)
    marks = {
        value: meaning
        for value, n_rows, meaning in zip(values, counts.values(), parsed.values, strict=True)
        if (meaning == TICKED or not value)
        and (n_rows > MOST_RARE_ROWS or not isinstance(value, str))  # no model keeps rare text
    }
    unticked = [
        as_text(x) for x, meaning in zip(values, parsed.values, strict=True) if meaning == UNTICKED
    ]
    if unticked and not MISSING_AMONG_NUMBERS.issuperset(entry.missing):
        # A box has missing cells only if it has a mark for not ticked.
        return {unticked[0]: UNTICKED, **marks}
    return {**(parsed.entry.recode or {None: UNTICKED}), **marks}


def restored_answers(stated: Declaration, guess: Guess) -> dict[str, Answer]:
    """The lines that say `missing` is no, of answers that were guessed to be missing."""
    marks = {text for text, answer in guess.lines.answers.items() if answer.missing}
    return {x: line for x, line in stated.answers.items() if line.missing is False and x in marks}


def _matched_answers(stated: Declaration, guess: Guess) -> dict[str, Answer]:
    """The stated answers, spelled as the column has them."""
    known, codes = guess.lines.answers, guess.entry.codes
    by_key = {answer_key(text): text for text in known}
    answers = {}
    for text, line in stated.answers.items():
        spelling = text if text in known else codes.get(text) or by_key.get(answer_key(text), text)
        # Two spellings that each have a line stay two answers.
        answers[text if spelling in stated.answers else spelling] = line
    labels = {
        line.label or text for text, line in [*known.items(), *answers.items()] if text in known
    }
    unlisted = [text for text in known if text not in answers]
    for text, line in answers.items() if guess is not NO_GUESS else ():
        if text in known or line.why or number_in(text) is not None:
            continue
        # An answer that nobody gave may be a step of the scale, or a later wave's code or wording.
        close = difflib.get_close_matches(text, unlisted[:1000], cutoff=0.85)
        has_use = line.missing or line.order is not None or line.label in labels
        if close or not (has_use or answer_key(text) in by_key or _lists_no_answers(guess)):
            hint = f"Did you mean {listed(close)}?" if close else f"It has {listed(list(known))}."
            raise CodebookError(line.place, f"the column has no such answer. {hint}")
    return answers


def _lists_no_answers(guess: Guess) -> bool:
    """Whether cells may hold answers that the guess lacks, such as the rare options of a list."""
    return guess.lines.kind in (_TICK, MULTI)


def _reconcile_kind(lines: Declaration, stated: Declaration, guess: Guess) -> Declaration:
    """Reconcile a column's kind with its answers' orders and labels. What was edited decides."""
    answers = {text: line for text, line in lines.answers.items() if not line.missing}
    kind, guessed = lines.kind, guess.lines.kind
    if kind != _TICK and (guessed == _TICK or guess.entry.is_edited):
        answers = {
            text: line._replace(label=None) if line.label in TICK_LEVELS else line
            for text, line in answers.items()
        }
    has_order = any(line.order is not None for line in stated.answers.values())
    has_words = any(line.label and number_in(line.label) is None for line in answers.values())
    numbers = {text: number_in(text) for text in answers}
    if guess.entry.is_edited and (has_order or has_words) and kind in (_NUMBER, _CATEGORY, _TEXT):
        kind = guessed  # the reader has reconciled them
    elif guessed == _ORDERED and kind == _NUMBER:
        codes = {label: code for code, label in guess.entry.codes.items()}
        for text, line in answers.items():
            if number_in(line.label or text) is None and line.order is not None:
                answers[text] = line._replace(label=codes.get(text, f"{line.order:g}"))
    elif guessed != _ORDERED and has_order and kind in (None, _NUMBER, _CATEGORY, _TEXT):
        kind = _ORDERED
    elif kind == _NUMBER and has_words and len(answers) <= _MOST_LABELLED_NUMBERS:
        kind = _ORDERED  # labelled numbers keep their order
    if kind == _ORDERED and not any(line.order is not None for line in answers.values()):
        answers = {text: line._replace(order=numbers[text]) for text, line in answers.items()}
    return lines._replace(kind=kind, answers={**lines.answers, **answers})


def _check_labels(lines: Declaration) -> None:
    for line in lines.answers.values():
        if line.missing or not (label := line.label):
            continue
        if lines.kind == _TICK:
            if label not in TICK_LEVELS:
                problem = f"the label of a tick box's answer is {TICKED!r} or {UNTICKED!r}."
                raise CodebookError(line.place, f"{problem} Label the column to name the box.")
        elif lines.kind == _NUMBER and number_in(label) is None:
            raise CodebookError(line.place, "the column holds numbers, so its label must be one.")
        elif (other := lines.answers.get(label)) and (
            other.missing or (other.label or label) != label
        ):
            # Rows that were relabelled once could not be told from those that were not.
            raise CodebookError(
                line.place,
                f"its label {listed([label])} is another answer, which is itself relabelled or "
                "missing. Choose a label that is no answer's text, or give both the same.",
            )


def with_label_and_question(entry: Entry, stated: Declaration, guess: Guess) -> Entry:
    """`entry` with the label and the question that the user has changed."""
    fields = {field: getattr(stated, field) for field in ("label", "question")}
    changed = {f: x for f, x in fields.items() if x not in (None, getattr(guess.lines, f))}
    return entry._replace(**changed) if changed else entry
