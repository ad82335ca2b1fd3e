"""What `inspect` and `fit` say of the columns that were left out, and the cells that changed."""

import shlex
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

from sfumato.analysis.words import column_text
from sfumato.columns.column import Reason
from sfumato.columns.encoded import EncodedTable

_SHOWN_COLUMNS = 5
_NO_GUESSES = Reason.USED, Reason.DESCRIBED, Reason.IGNORED, Reason.EMPTY, Reason.ROW_WEIGHTS
_GUESSES = {reason.word for reason in Reason if reason not in _NO_GUESSES}


def overruling(reason: str | None) -> str | None:
    """The option that brings back a column which was left out for this reason."""
    return "--keep" if reason in _GUESSES else None


def left_out_lines(left_out: dict[Hashable, str]) -> list[str]:
    """A line for each reason, the commonest first."""
    by_reason = defaultdict(list)
    for name, reason in left_out.items():
        by_reason[reason].append(name)
    lines = []
    for reason, names in sorted(by_reason.items(), key=lambda item: -len(item[1])):
        lines.append(f"Left out ({reason}): {_some_columns(names)}")
    weights = by_reason[Reason.LIKELY_WEIGHT.word]
    if weights and not by_reason[Reason.ROW_WEIGHTS.word]:
        name = shlex.quote(str(weights[0]))
        lines.append(f"The rows are not weighted. To weight them, give --weight {name}.")
    if not _GUESSES.isdisjoint(left_out.values()):
        lines.append("To cluster on a column that was left out, give --keep COLUMN.")
    if by_reason[Reason.FREE_TEXT.word]:
        lines.append("To cluster documents by their words, give --text COLUMN.")
    return lines


def selection_facts(table: EncodedTable) -> dict[str, Any] | None:
    selection = table.original.selection
    return selection and {"condition": selection.text, "rows_in_all": selection.n_rows}


def selection_lines(where: dict[str, Any] | None) -> list[str]:
    if where is None:
        return []
    chosen = f"Of all {where['rows_in_all']:,} rows, only those where {where['condition']}."
    return [f"{chosen} Changed cells are counted in the whole file."]


def described_lines(names: Sequence[Hashable]) -> list[str]:
    return [f"Described, but not clustered on: {_some_columns(names)}"] if names else []


def _some_columns(names: Sequence[Hashable]) -> str:
    more = f" and {len(names) - _SHOWN_COLUMNS:,} more" if len(names) > _SHOWN_COLUMNS else ""
    return ", ".join(map(column_text, names[:_SHOWN_COLUMNS])) + more


def decision_lines(decisions: Sequence[str], most: int, where_all_are: str) -> list[str]:
    if not decisions:
        return []
    lines = ["Decisions that changed the most cells:", *(f"  {own}" for own in decisions[:most])]
    if len(decisions) > most:
        lines.append(f"  {len(decisions) - most:,} more; see {where_all_are}.")
    return lines
