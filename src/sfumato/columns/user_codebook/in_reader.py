"""The reader follows the user's codebook: it edits the cells, and hands the roles to the fit."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from sfumato.columns.codebook import Codebook, Kind, Role
from sfumato.columns.user_codebook.declarations import (
    DOCUMENTS,
    CodebookError,
    Declaration,
    Declarations,
    by_column,
    check_one_weight,
    number_in,
)
from sfumato.columns.user_codebook.edits import (
    edited_entry,
    read_until_agreed,
    restored_answers,
    with_confirmed_marks,
    with_label_and_question,
    without_guesses,
)
from sfumato.columns.user_codebook.guesses import NO_GUESS, Guess, file_guess
from sfumato.wording import listed

Table = tuple[Mapping[str, Any], Codebook]  # the columns, and how they were read


def read_as_declared(
    stated: Declarations, of_options: Codebook, read: Callable[[Codebook], Table]
) -> Table:
    """`read` a file with the entries that the user's options and codebook stand for."""
    if overruled := [name for name in of_options.entries if name in stated and stated[name].why]:
        with suppress(ValueError):  # the file may need its options
            columns, codebook = read(Codebook())
            defaults = {name: file_guess(codebook, columns, name) for name in overruled}
            stated = {**stated, **{x: without_guesses(stated[x], defaults[x]) for x in defaults}}
    edit, edit_unread = partial(_with_edits, stated), partial(_with_unread_edits, stated)
    columns, codebook = read_until_agreed(stated, of_options, read, edit, edit_unread)
    return columns, _with_roles(stated, codebook)


def _with_edits(stated: Declarations, given: Codebook, table: Table) -> Codebook:
    """`given`, with an entry wherever the user disagrees with how the table was read."""
    columns, read = table
    lines = _lines_for(stated, read)
    guesses = {name: file_guess(read, columns, name) for name in lines}
    for name, line in lines.items():
        lost = restored_answers(line, guesses[name]) if given.entry(name).is_edited else {}
        for answer in lost.values():
            problem = "a column of this kind cannot hold it. Give it a label, or change the kind."
            raise CodebookError(answer.place, problem)
    return _edited(given, lines, guesses)


def _with_unread_edits(stated: Declarations, given: Codebook, names: list[str]) -> Codebook:
    """`given`, with entries for columns that could not be read. One that is not used stays text."""
    unused = [name for name in names if stated[name].role in (Role.ID, Role.LEFT_OUT)]
    lines = {name: stated[name] for name in names}
    return _edited(given, lines | dict.fromkeys(unused, Declaration(Kind.TEXT.word)), {})


def _edited(given: Codebook, lines: Declarations, guesses: Mapping[str, Guess]) -> Codebook:
    entries = {}
    for name, line in lines.items():
        earlier, guess = given.entry(name), guesses.get(name, NO_GUESS)
        entry = with_label_and_question(edited_entry(line, guess, earlier) or earlier, line, guess)
        if entry != earlier:
            entries[name] = entry
    documents = [name for name, line in lines.items() if line.kind == DOCUMENTS]
    documents = list(dict.fromkeys([*given.documents, *documents]))
    return replace(given.with_entries(entries), documents=documents)


def _with_roles(stated: Declarations, read: Codebook) -> Codebook:
    """The reader returns every column, so it only notes the roles."""
    splits, lines = read.multi_selects, _lines_for(stated, read)
    check_one_weight(lines)
    for name, line in lines.items():
        levels = read.entry(name).levels if line.role == Role.WEIGHT else ()
        if words := [level for level in levels if number_in(level) is None]:
            raise CodebookError(line.place, f"weights are numbers, but it has {listed(words)}.")
    read = with_confirmed_marks(read, lines)
    entries = {
        column: read.entry(column)._replace(role=line.role, role_has_why=bool(line.why))
        for name, line in lines.items()
        if line.role is not None
        for column in (splits[name].columns if name in splits else [name])
    }
    return read.with_entries(entries)


def _lines_for(stated: Declarations, read: Codebook) -> Declarations:
    """Columns that are split come first, so that a box's own line goes over theirs."""
    splits = read.multi_selects
    lines = by_column(stated, [*splits, *read.entries])
    return {name: lines[name] for name in sorted(lines, key=lambda name: name not in splits)}
