"""A fit follows the user's codebook: its roles, and its edits of a frame's cells."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from sfumato.columns.codebook import (
    FRAME_OF_TEXT,
    Codebook,
    Entry,
    Kind,
    Reason,
    Role,
    attached_codebook,
    positions_by_name,
)
from sfumato.columns.declarations import (
    DOCUMENTS,
    MULTI,
    CodebookError,
    Declaration,
    Declarations,
    by_column,
    number_in,
    overlaid,
)
from sfumato.columns.edits import columns_of, edited_entry, follow, unmarked_answers, with_names
from sfumato.columns.encoding.packing import as_label
from sfumato.columns.encoding.table import EncodedTable
from sfumato.columns.guesses import NO_GUESS, Guess, table_guesses
from sfumato.columns.inputs.partitions import PartitionedTable
from sfumato.columns.options import ColumnOptions
from sfumato.columns.relabelling import as_text

_REASON_BY_ROLE = {
    Role.ID: Reason.IDENTIFIER,
    Role.WEIGHT: Reason.ROW_WEIGHTS,
    Role.LEFT_OUT: Reason.IGNORED,
}


def learn_as_declared(
    table: PartitionedTable, options: ColumnOptions, learn: Callable[[Codebook], EncodedTable]
) -> EncodedTable:
    """`learn` the table from the entries that the user's options and codebook stand for."""
    of_options, read = options.to_codebook(table), attached_codebook(table.source) or Codebook()
    roles = {n: Declaration(role=e.role) for n, e in read.entries.items() if e.role is not None}
    if not (options.codebook or roles):
        return learn(of_options)
    stated = options.codebook or {}

    def declarations_for(names: Any) -> Declarations:
        found = by_column(stated, names, [*read.entries, *read.multi_selects])
        for name in roles.keys() & set(names):
            found[name] = overlaid(roles[name], found.get(name, Declaration()))
        return found

    def edited(given: Codebook, lines: Declarations, guesses: Any) -> Codebook:
        _check_weights(lines)
        for name, declaration in lines.items():
            guess = guesses.get(name, NO_GUESS)
            given = _with_cells(given, name, declaration, guess, read)
            for column in columns_of(read, name):
                is_box = column != name
                entry = given.entry(column)
                if is_box:  # the label of the whole column names its question
                    question = declaration.label or declaration.question
                    entry = with_names(entry, Declaration(question=question), guess)
                else:
                    entry = with_names(entry, declaration, guess)
                has_own_role = is_box and lines.get(column, Declaration()).role is not None
                if not has_own_role and not _is_named(column, of_options, read):
                    entry = _with_role(entry, declaration.role, guess, options)
                if entry != given.entry(column):
                    given = given.with_entries({column: entry})
        return given

    def edit(given: Codebook, encoded: EncodedTable) -> Codebook:
        columns = encoded.columns
        names = [*(encoded.original.names or range(table.n_columns))]
        lines = declarations_for([*names, *columns.codebook.multi_selects])
        counted = [name for name, line in lines.items() if _needs_counts(line)]
        guesses = table_guesses(encoded, counted)
        # An ignored column that names the rows would pass for an ID.
        left_out = [name for name, line in lines.items() if line.role == Role.LEFT_OUT]
        for column in positions_by_name(left_out, columns.names).tolist():
            if column >= 0 and columns.reasons[column] == Reason.IGNORED:
                columns.roles[column] = Role.LEFT_OUT
        return edited(given, lines, guesses)

    def edit_unread(given: Codebook, named: list[Any]) -> Codebook:
        return edited(given, {name: in_table[name] for name in named}, {})

    names = table.names or range(table.n_columns)
    in_table = roles | {name: stated[str(name)] for name in names if str(name) in stated}
    return follow(in_table, of_options, learn, edit, edit_unread)


def _needs_counts(line: Declaration) -> bool:
    return bool(line.answers) or line.kind in (Kind.ORDERED.word, Kind.TICK.word, MULTI)


def _is_named(name: Any, of_options: Codebook, read: Codebook) -> bool:
    """Whether an option gives the column's role, which then goes over the codebook's."""
    reason = of_options.entry(name).reason
    return reason in _REASON_BY_ROLE.values() and reason != read.entry(name).reason


def _check_weights(lines: Declarations) -> None:
    weights = [line for line in lines.values() if line.role == Role.WEIGHT]
    if len(weights) > 1:
        raise CodebookError(weights[1].place, "only one column can have the role weight.")


def _with_role(entry: Entry, role: Role | None, guess: Guess, options: ColumnOptions) -> Entry:
    if role is None or role == guess.lines.role or guess.entry.reason == Reason.EMPTY:
        return entry
    if role in _REASON_BY_ROLE:
        is_replaced = role == Role.WEIGHT and options.weight is not None
        return entry._replace(reason=Reason.IGNORED if is_replaced else _REASON_BY_ROLE[role])
    # Keeping a column also keeps its rare labels, so it is asked only where a rule left it out.
    if guess.lines.role not in (Role.BASIS, Role.DESCRIBED):
        entry = entry._replace(keep_column=True)
    if options.basis is not None:
        return entry
    return entry._replace(reason=Reason.USED if role == Role.BASIS else Reason.DESCRIBED)


def _with_cells(
    given: Codebook, name: Any, stated: Declaration, guess: Guess, read: Codebook
) -> Codebook:
    if guess.entry.reason and given.entry(name).reason not in (Reason.USED, Reason.DESCRIBED):
        return given  # its cells are not looked at
    if (entry := edited_entry(stated, guess, given.entry(name))) is None:
        return given
    if name in read.entries or name in read.multi_selects or stated.kind == DOCUMENTS:
        _refuse_if_too_late(stated, guess, entry)
    if entry.kind in (Kind.NUMBER, Kind.DATE, Kind.TICK):
        entry = entry._replace(from_text=True)
    elif entry.levels and not entry.relabel:
        entry = entry._replace(levels=_as_cells(entry.levels, guess))
    file = FRAME_OF_TEXT if entry.from_text and given.file.format is None else given.file
    return replace(given.with_entries({name: entry}), file=file)


def _refuse_if_too_late(stated: Declaration, guess: Guess, entry: Entry) -> None:
    """The table no longer holds what the reader blanked, merged or split."""
    lost = unmarked_answers(stated, guess)
    is_relabelled = any(entry.relabel.get(x) != label for x, label in guess.entry.relabel.items())
    if lost or is_relabelled or guess.lines.kind == MULTI or stated.kind == DOCUMENTS:
        raise CodebookError(
            lost[0].place if lost else stated.place,
            "this needs the cells as the file has them. Give the codebook to read_table.",
        )


def _as_cells(levels: Any, guess: Guess) -> list[Any]:
    """Levels in the type of the frame's cells."""
    by_text = {as_text(value): as_label(value) for value in guess.counts}
    are_numbers = bool(by_text) and not any(isinstance(value, str) for value in by_text.values())
    return [
        by_text.get(level, as_label(number_in(level)) if are_numbers else level) for level in levels
    ]
