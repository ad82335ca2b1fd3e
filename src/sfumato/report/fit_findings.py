"""What the findings on clusters and on an admixture share: the input, its reading, and the run."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sfumato.analysis.resampling.compare import Comparison
from sfumato.analysis.scored import ScoredTable, column_names
from sfumato.columns.codebook import positions_by_name
from sfumato.columns.encoding.encoder import MOST_RARE_ROWS, is_withheld
from sfumato.columns.encoding.table import EncodedTable
from sfumato.columns.notes import summarise_changes
from sfumato.columns.parsing.marks import is_non_answer, is_quantity
from sfumato.columns.rules.private import may_be_typed
from sfumato.files.reading import doubts_of, reading_of
from sfumato.selection.choice import Choice
from sfumato.selection.structure_test.verdict import has_structure

_LONGEST_QUOTE = 60


@dataclass(frozen=True, repr=False, eq=False)
class FitFindings:
    """The base class of `Findings` and `SourceFindings`."""

    model: Any
    description: Any
    choice: Choice
    comparison: Comparison | None
    n_rows: int
    n_examined: int
    n_blank: int
    n_used: int  # columns
    weighted: bool
    left_out: dict[Hashable, str]
    doubts: list[str]  # about columns, which no rule was sure enough to act on
    decisions: list[str]  # the changes that cleaning made to the training cells
    reading_summary: str | None  # None unless the table came from a file
    reading_notes: list[str]
    source: str
    command: str | None
    selection: str  # which of the file's rows were clustered, if not all
    anonymous: bool

    @property
    def n_clusters(self) -> int:
        return len(self.description.sizes)

    def to_dict(self) -> dict[str, Any]:
        """Plain lists, numbers and text, ready for JSON."""
        return {
            "rows": self.n_rows,
            "rows_examined": self.n_examined,
            "blank_rows": self.n_blank,
            "structure": self.choice.structure,
            "has_structure": has_structure(self.choice.structure),
            "k_scores": {str(k): float(score) for k, score in self.choice.scores.items()},
            "k_ties": list(self.choice.tied),
            "structure_p_values": dict(self.choice.p_values or {}),
            "weighted": self.weighted,
        }


def fitted_choice(model: Any) -> Choice:
    """What `n_clusters="auto"` found. It has no scores if the user set the number."""
    scores, structure = getattr(model, "k_scores_", {}), getattr(model, "structure_", None)
    tied, p_values = getattr(model, "k_ties_", ()), getattr(model, "structure_p_values_", None)
    return Choice(model.n_clusters_, scores, structure, tuple(tied), p_values)


def shared_fields(
    scored: ScoredTable,
    comparison: Comparison | None,
    terms: Sequence[Hashable] | None,
    left_out: Mapping[Hashable, str] | None,
    source: str | None,
    command: str | None,
    anonymous: bool,
) -> dict[str, Any]:
    """The fields of `FitFindings` but `description` and `choice`. If anonymous, none has a cell."""
    columns, table = scored.columns, scored.table
    unread = column_names(columns, terms)[~columns.are_read]
    left_out = dict(zip(unread, columns.left_out().values(), strict=True)) | dict(left_out or {})
    reading = None if anonymous else reading_of(table.original.source)
    is_private = _private_cell_test(table)
    selection = table.original.selection
    return {
        "model": scored.estimator,
        "comparison": comparison,
        "n_rows": scored.n_rows,
        "n_examined": scored.rows.n_rows,
        "n_blank": int(np.sum(scored.blank_share == 1)),
        "n_used": len(columns.used),
        "weighted": scored.rows.weights is not None,
        "left_out": left_out,
        "doubts": [] if anonymous else doubts_of(table.codebook, is_private),
        "decisions": [] if anonymous else summarise_changes(columns.named_changes()),
        "reading_summary": reading and reading.summary(),
        "reading_notes": reading.all_notes(left_out, is_private) if reading else [],
        "source": source or (reading.codebook.file.source if reading else ""),
        "command": None if anonymous else command,
        "selection": ("(withheld)" if anonymous else selection.text) if selection else "",
        "anonymous": anonymous,
    }


def _private_cell_test(table: EncodedTable) -> Callable[[str], bool]:
    """A test of whether a cell that a note or a doubt quotes could identify someone."""
    columns, rare = table.columns, set()
    entries = {name: x for name, x in table.codebook.entries.items() if x.notes or x.doubts}
    positions = positions_by_name(entries, columns.names or table.original.names)
    for column, entry in zip(positions, entries.values(), strict=True):
        for note in (*entry.notes, *entry.doubts):
            quotes = [cell for cells, _ in note.quotes for cell in cells]
            rare |= {cell for cell in quotes if is_withheld(columns, column, cell)}
            n_distinct = len(quotes) + sum(n_more for _, n_more in note.quotes)
            if note.n_cells is not None and note.n_cells <= MOST_RARE_ROWS * n_distinct:
                rare |= {cell for cell in quotes if not (is_quantity(cell) or is_non_answer(cell))}
    return lambda cell: cell in rare or len(cell) > _LONGEST_QUOTE or may_be_typed(cell)
