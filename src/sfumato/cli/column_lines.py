"""Lines that commands share: on columns left out, cells changed, doubts and selected rows."""

import shlex
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

from sfumato.analysis.formatting import column_text
from sfumato.columns.codebook import Reason
from sfumato.columns.encoding.table import EncodedTable

_SHOWN_COLUMNS, SHOWN_DECISIONS = 5, 5
# A column that is left out for any other reason is left out by a heuristic; --keep overrides it.
_CERTAIN = Reason.USED, Reason.DESCRIBED, Reason.IGNORED, Reason.EMPTY, Reason.ROW_WEIGHTS
_HEURISTIC = {reason.word for reason in Reason if reason not in _CERTAIN}


def override_option(reason: str | None) -> str | None:
    """The option that brings back a column which was left out for this reason."""
    return "--keep" if reason in _HEURISTIC else None


def left_out_lines(left_out: dict[Hashable, str]) -> list[str]:
    """A line for each reason, the commonest first."""
    by_reason = defaultdict(list)
    for name, reason in left_out.items():
        by_reason[reason].append(name)
    lines = []
    for reason, names in sorted(by_reason.items(), key=lambda item: -len(item[1])):
        lines.append(f"Left out ({reason}): {first_columns(names)}")
    weights = by_reason[Reason.LIKELY_WEIGHT.word]
    if weights and not by_reason[Reason.ROW_WEIGHTS.word]:
        name = shlex.quote(str(weights[0]))
        lines.append(f"The rows are not weighted. To weight them, give --weight {name}.")
    if not _HEURISTIC.isdisjoint(left_out.values()):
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


def first_columns(names: Sequence[Hashable]) -> str:
    more = f" and {len(names) - _SHOWN_COLUMNS:,} more" if len(names) > _SHOWN_COLUMNS else ""
    return ", ".join(map(column_text, names[:_SHOWN_COLUMNS])) + more


def decision_lines(decisions: Sequence[str], limit: int, see_also: str) -> list[str]:
    if not decisions:
        return []
    return ["Decisions that changed the most cells:", *_first_lines(decisions, limit, see_also)]


def doubt_lines(
    doubts: Sequence[str], limit: int = SHOWN_DECISIONS, see_also: str = "sfumato inspect"
) -> list[str]:
    """What no rule was sure enough to act on, and how to settle it."""
    if not doubts:
        return []
    advice = (
        "To settle these, write a codebook with inspect -o, edit it, and give it as --codebook."
    )
    return ["Please check:", *_first_lines(doubts, limit, see_also), advice, ""]


def _first_lines(texts: Sequence[str], limit: int, see_also: str) -> list[str]:
    more = [f"{len(texts) - limit:,} more; see {see_also}."] * (len(texts) > limit)
    return [f"  {text}" for text in (*texts[:limit], *more)]
