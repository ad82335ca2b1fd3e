"""Rows below a table that are no data: a total, or a footnote."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from sfumato.columns.text.distinct import DistinctCells, TextColumn, cell_at, equal_to
from sfumato.columns.text.marks import GAP_MARKS, is_quantity
from sfumato.columns.text.numbers import parse_numbers

FOOTNOTE = re.compile(
    r"```|[*†©] ?\w.* |(sources?|notes?|quelle) ?:|(generated|exported|downloaded) |\(\d+ rows\)",
    re.IGNORECASE,
)
_TOTAL = re.compile(r"((grand )?totals?|sum|summe|gesamt|totaal|totale|合计|合計):?", re.IGNORECASE)
_JUDGED_COLUMNS = 30


def closing_label(columns: Sequence[TextColumn], place: int, is_whole: bool) -> str | None:
    """The text that marks this row as a total or a footnote, if it is one."""
    label, quantities = None, []
    for column in columns:
        if is_quantity(cell := cell_at(column, place).strip()):
            quantities.append(column)
        elif cell not in GAP_MARKS:
            is_mark = _TOTAL.fullmatch(cell) or FOOTNOTE.match(cell)
            if label or not is_mark or equal_to(column, cell).sum() > 1:
                return None
            label = cell
    if label is None or len(columns) == 1:
        return None
    if not quantities:
        return label
    # A firm may be called Total. Not every cell of a total is a sum, though: some are ratios.
    judged = quantities[:_JUDGED_COLUMNS] if _TOTAL.fullmatch(label) else []
    n_sums = sum(_sums_up(column, place, is_whole) for column in judged)
    return label if n_sums and 3 * n_sums >= len(judged) else None


def _sums_up(column: TextColumn, place: int, is_whole: bool) -> bool:
    """Whether a cell is the sum, the mean or the count of those above it, after rounding."""
    rows = column.take(np.arange(place + 1))
    cells = DistinctCells.of(rows.combine_chunks() if isinstance(rows, pa.ChunkedArray) else rows)
    text, sample = cells.without(GAP_MARKS)[0], cells.sample(GAP_MARKS)
    for decimal in ".,":
        values = cells.spread(parse_numbers(text, sample, decimal).values)
        above, total = values[:-1][np.isfinite(values[:-1])], values[-1]
        if not above.any():
            continue
        if not is_whole and total >= above.sum() > 0:  # the other pieces hold the rest
            return True
        is_sum = np.isclose(total, above.sum(), rtol=0.01)
        is_mean = np.isclose(total, above.mean(), rtol=0.002) and np.ptp(above) > 0
        if is_sum or is_mean or (total == len(above) > above.max()):
            return True
    return False
