"""A fit follows the user's codebook: its roles, and its edits of a frame's cells."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import attrgetter
from typing import Any

from sfumato.columns.codebook import (
    FRAME_OF_TEXT,
    ROLE_BY_REASON,
    Codebook,
    Entry,
    Kind,
    Reason,
    Role,
    attached_codebook,
    positions_by_name,
)
from sfumato.columns.encoding.packing import as_label
from sfumato.columns.encoding.table import EncodedTable
from sfumato.columns.inputs.partitions import PartitionedTable, each
from sfumato.columns.options import AS_USUAL, ColumnOptions
from sfumato.columns.user_codebook.declarations import (
    DOCUMENTS,
    MULTI,
    CodebookError,
    Declaration,
    Declarations,
    by_column,
    check_one_weight,
    number_in,
    overlaid,
)
from sfumato.columns.user_codebook.edits import (
    REASON_BY_ROLE,
    edited_entry,
    read_until_agreed,
    restored_answers,
    with_confirmed_marks,
    with_label_and_question,
    without_guesses,
)
from sfumato.columns.user_codebook.guesses import NO_GUESS, Guess, table_guesses
from sfumato.columns.user_codebook.relabelling import as_text

_IN_USE = Role.BASIS, Role.DESCRIBED


Learn = Callable[[ColumnOptions, Codebook], EncodedTable]


def learn_as_declared(
    table: PartitionedTable, options: ColumnOptions, learn: Learn
) -> EncodedTable:
    """`learn` the table from the entries that the user's options and codebook stand for."""
    of_options, read = options.to_codebook(table), attached_codebook(table.source) or Codebook()
    roles: Declarations = {
        name: Declaration(
            role=entry.role, why="given to the reader" if entry.role_has_why else None
        )
        for name, entry in read.entries.items()
        if entry.role is not None
    }
    if not (options.codebook or roles):
        return learn(options, of_options)
    if options.guesses_otherwise:
        stated, roles = _without_default_guesses(table, learn, options.codebook or {}, roles)
        options = replace(options, codebook=stated)
    editor = _Editor(table, options, of_options, read, roles)
    encoded = read_until_agreed(
        editor.by_exact_name, of_options, partial(learn, options), editor.edit, editor.edit_unread
    )
    # An ignored column that names the rows would pass for an ID.
    columns, lines = encoded.columns, editor.lines_for(encoded)
    left_out = [name for name, line in lines.items() if line.role == Role.LEFT_OUT]
    for column in positions_by_name(left_out, columns.names).tolist():
        if column >= 0 and columns.reasons[column] == Reason.IGNORED:
            columns.roles[column] = Role.LEFT_OUT
    return replace(encoded, inferred=with_confirmed_marks(encoded.inferred, lines))


def _without_default_guesses(
    table: PartitionedTable, learn: Learn, *codebooks: Declarations
) -> Sequence[Declarations]:
    """The codebooks without what they only repeat of `sfumato.codebook(table)`.

    A line with no `why` was typed by the user, so it holds whatever was guessed.
    """
    written = [(name, line) for lines in codebooks for name, line in lines.items() if line.why]
    defaults = {}
    if written:
        with suppress(ValueError):  # the table may need its options
            encoded = learn(AS_USUAL, AS_USUAL.to_codebook(table))
            counted = {str(name) for name, line in written if _needs_counts(line)}
            names = table.names or range(table.n_columns)
            guesses = table_guesses(encoded, {name for name in names if str(name) in counted})
            defaults = {str(name): guess for name, guess in guesses.items()}
    return [
        {
            name: without_guesses(line, defaults[name]) if line.why and name in defaults else line
            for name, line in lines.items()
        }
        for lines in codebooks
    ]


@dataclass(frozen=True)
class _Editor:
    """Adds to a fit's entries wherever the user's codebook disagrees with its guesses."""

    table: PartitionedTable
    options: ColumnOptions
    of_options: Codebook  # the entries that the other options stand for
    of_reader: Codebook  # how the table was read from its file
    roles: Declarations  # those of a codebook that was given to the reader

    @cached_property
    def by_exact_name(self) -> Declarations:
        stated, names = self.options.codebook or {}, self.table.names or range(self.table.n_columns)
        return {**self.roles, **{name: stated[str(name)] for name in names if str(name) in stated}}

    def lines_for(self, encoded: EncodedTable) -> Declarations:
        names = encoded.original.names or range(encoded.original.n_columns)
        dropped = [*self.of_reader.entries, *self.of_reader.multi_selects]
        lines = {name: self.roles[name] for name in names if name in self.roles}
        every = [*encoded.columns.codebook.multi_selects, *names]
        for name, line in by_column(self.options.codebook or {}, every, dropped).items():
            lines[name] = overlaid(lines.get(name, Declaration()), line)
        check_one_weight(lines)
        return lines

    def edit(self, given: Codebook, encoded: EncodedTable) -> Codebook:
        lines = self.lines_for(encoded)
        guesses = table_guesses(encoded, {name for name in lines if _needs_counts(lines[name])})
        return self._edited(given, lines, guesses)

    def edit_unread(self, given: Codebook, names: list[Any]) -> Codebook:
        return self._edited(given, {name: self.by_exact_name[name] for name in names}, {})

    def _edited(
        self, given: Codebook, lines: Declarations, guesses: Mapping[Any, Guess]
    ) -> Codebook:
        entries = {}
        for name, line in lines.items():
            guess = guesses.get(name, NO_GUESS)
            if name not in self.of_reader.multi_selects:
                entry = _with_cells(given.entry(name), line, guess, name in self.of_reader.entries)
                entries[name] = self._with_role(
                    name, with_label_and_question(entry, line, guess), line.role, guess
                )
                continue
            # The reader has split it, so its line is about its boxes, unless they have their own.
            _with_cells(Entry(), line, guess, was_read=True)
            question = Declaration(question=line.label or line.question)
            for box in self.of_reader.multi_selects[name].columns:
                entry = with_label_and_question(entries.get(box, given.entry(box)), question, guess)
                has_role = lines.get(box, Declaration()).role is not None
                entries[box] = entry if has_role else self._with_role(box, entry, line.role, guess)
        changed = {name: entry for name, entry in entries.items() if entry != given.entry(name)}
        if given.file.format is None and any(entry.from_text for entry in changed.values()):
            given = replace(given, file=FRAME_OF_TEXT)
        return given.with_entries(changed)

    def _with_role(self, name: Any, entry: Entry, role: Role | None, guess: Guess) -> Entry:
        if role is None or role == guess.lines.role or guess.entry.reason == Reason.EMPTY:
            return entry
        reason = self.of_options.entry(name).reason
        if ROLE_BY_REASON[reason] not in _IN_USE and reason != self.of_reader.entry(name).reason:
            return entry  # an option gives its role
        if role == Role.WEIGHT and self._has_weights:
            role = Role.LEFT_OUT
        # Keeping a column also keeps its rare labels, so it is asked only where a rule left it out.
        if role in _IN_USE and guess.lines.role not in _IN_USE:
            entry = entry._replace(keep_column=True)
        if role in _IN_USE and self.options.basis is not None:
            return entry
        return entry._replace(reason=REASON_BY_ROLE[role])

    @cached_property
    def _has_weights(self) -> bool:
        """Whether the user has given weights in another way."""
        (weights,) = each(self.table.parts.select([0]), attrgetter("weights")).gather()
        return self.options.weight is not None or weights is not None


def _needs_counts(line: Declaration) -> bool:
    return bool(line.answers) or line.kind in (
        Kind.ORDERED.word,
        Kind.TICK.word,
        Kind.DATE.word,
        MULTI,
    )


def _with_cells(given: Entry, stated: Declaration, guess: Guess, was_read: bool) -> Entry:
    """`given` with the kind and answers that the user has `stated`. Raises if it is too late."""
    if ROLE_BY_REASON[given.reason] not in _IN_USE:  # its cells are not looked at
        return given
    if (entry := edited_entry(stated, guess, given)) is None:
        return given
    if was_read or stated.kind == DOCUMENTS:
        _refuse_if_too_late(stated, guess, entry)
    if entry.kind in (Kind.NUMBER, Kind.DATE, Kind.TICK):
        return entry._replace(from_text=True)
    return entry if entry.relabel else entry._replace(levels=_as_cells(entry.levels, guess))


def _refuse_if_too_late(stated: Declaration, guess: Guess, entry: Entry) -> None:
    """The table no longer holds what the reader blanked, merged, split or took for ticks."""
    lost = list(restored_answers(stated, guess).values())
    is_relabelled = any(entry.relabel.get(x) != label for x, label in guess.entry.relabel.items())
    is_recoded = guess.lines.kind == MULTI or guess.entry.kind == Kind.TICK
    if lost or is_relabelled or is_recoded or stated.kind == DOCUMENTS:
        raise CodebookError(
            lost[0].place if lost else stated.place,
            "this needs the cells as the file has them. Give the codebook to read_table.",
        )


def _as_cells(levels: Any, guess: Guess) -> list[Any]:
    """The levels, which are text, as numbers if the frame's cells are numbers."""
    by_text = {as_text(value): as_label(value) for value in guess.counts}
    are_numbers = bool(by_text) and not any(isinstance(value, str) for value in by_text.values())
    return [
        by_text.get(level, as_label(number_in(level)) if are_numbers else level) for level in levels
    ]
