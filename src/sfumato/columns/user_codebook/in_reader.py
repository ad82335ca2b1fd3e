"""The reader follows the user's codebook: it edits the cells, and hands the roles to the fit."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from sfumato.columns.codebook import Codebook, Kind, Role
from sfumato.columns.user_codebook.declarations import (
    DOCUMENTS,
    CodebookError,
    Declaration,
    Declarations,
    by_column,
)
from sfumato.columns.user_codebook.edits import edited_entry, unmarked_answers, with_names
from sfumato.columns.user_codebook.guesses import NO_GUESS, Guess, file_guess


def with_edits(
    stated: Declarations, given: Codebook, read: Codebook, columns: Mapping[str, Any]
) -> Codebook:
    """`given`, with an entry wherever the user disagrees with how the `columns` were `read`."""
    lines = _lines_for(stated, read)
    guesses = {name: file_guess(read, columns, name) for name in lines}
    for name, line in lines.items():
        if given.entry(name).is_edited and (lost := unmarked_answers(line, guesses[name])):
            problem = "a column of this kind cannot hold it. Give it a label, or change the kind."
            raise CodebookError(lost[0].place, problem)
    return _edited(given, lines, guesses)


def with_unread_edits(stated: Declarations, given: Codebook, names: list[str]) -> Codebook:
    """The same for columns on which the guesses failed. One that is not used stays text."""
    unused = [name for name in names if stated[name].role in (Role.ID, Role.LEFT_OUT)]
    lines = {name: stated[name] for name in names}
    return _edited(given, lines | dict.fromkeys(unused, Declaration(Kind.TEXT.word)), {})


def _edited(given: Codebook, lines: Declarations, guesses: Mapping[str, Guess]) -> Codebook:
    entries = {}
    for name, line in lines.items():
        earlier, guess = given.entry(name), guesses.get(name, NO_GUESS)
        entry = with_names(edited_entry(line, guess, earlier) or earlier, line, guess)
        if entry != earlier:
            entries[name] = entry
    documents = [name for name, line in lines.items() if line.kind == DOCUMENTS]
    documents = list(dict.fromkeys([*given.documents, *documents]))
    return replace(given.with_entries(entries), documents=documents)


def with_roles(stated: Declarations, read: Codebook) -> Codebook:
    """The reader returns every column, so it only notes the roles."""
    splits = read.multi_selects
    entries = {
        column: read.entry(column)._replace(role=line.role)
        for name, line in _lines_for(stated, read).items()
        if line.role is not None
        for column in (splits[name].columns if name in splits else [name])
    }
    return read.with_entries(entries)


def _lines_for(stated: Declarations, read: Codebook) -> Declarations:
    """Columns that are split come first, so that a box's own line goes over theirs."""
    splits = read.multi_selects
    lines = by_column(stated, [*splits, *read.entries])
    return {name: lines[name] for name in sorted(lines, key=lambda name: name not in splits)}
