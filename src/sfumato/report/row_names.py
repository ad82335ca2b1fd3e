"""What the report calls the few rows that it shows."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from sfumato.analysis import words
from sfumato.analysis.scored import Scored
from sfumato.arrays import Array
from sfumato.columns.inputs import row_names_of
from sfumato.columns.private import has_personal_name, holds_contact

_FAMILY, _INDIVIDUAL = "FID", "IID"


def row_names(scored: Scored, rows: list[int]) -> dict[int, str]:
    """By ID, else by a frame's own index, else by number. Free text may be private, and is none."""
    shown = np.unique(np.array(rows, np.int64))
    positions = scored.positions[shown]
    if rows and (selection := scored.table.original.selection):
        positions = selection.positions_of(positions)
    if (cells := row_names_of(scored.table.original.source)) is not None:
        named = [f"Cell {words.cell_text(cells[position])}" for position in positions]
        return dict(zip(shown.tolist(), named, strict=True))
    is_whole = scored.n_rows == scored.table.rows.n_rows
    names = [f"{'Row' if is_whole else 'Sample row'} {position + 1:,}" for position in positions]
    numbered = dict(zip(shown.tolist(), names, strict=True))
    if not rows or scored.table.original.names is None:
        return numbered
    title, labels = _labels(scored, scored.original_rows(shown), positions)
    if not title or has_personal_name(title) or any(holds_contact(str(own)) for own in labels):
        return numbered
    known = [pair for pair in zip(numbered, labels, strict=True) if pd.isna(pair[1]) is not True]
    return numbered | {row: f"{title} {words.cell_text(label)}" for row, label in known}


def _labels(scored: Scored, shown: Any, positions: Array) -> tuple[str, Any]:
    if not isinstance(shown, pd.DataFrame):
        return "", []
    ids: list[Hashable] = [name for name in scored.columns.impersonal_ids() if name in shown]
    if _INDIVIDUAL in ids:
        return _INDIVIDUAL, _individuals(scored, shown)
    if ids:
        return words.column_text(ids[0], 24), shown[ids[0]].array
    if np.array_equal(shown.index, positions):
        return "", []
    return words.shortened(shown.index.name or "Index", 24), shown.index


def _individuals(scored: Scored, shown: pd.DataFrame) -> list[Any]:
    """Relatives share a FID, and an IID need only be unique within its family."""
    if _FAMILY not in shown:
        return shown[_INDIVIDUAL].tolist()
    batches = scored.table.stream(id, [_INDIVIDUAL])
    uses = pd.concat([batch.cells[_INDIVIDUAL] for batch in batches]).value_counts()
    return [
        f"{own} ({_FAMILY} {family})" if uses.get(own, 0) > 1 else own
        for family, own in zip(shown[_FAMILY], shown[_INDIVIDUAL], strict=True)
    ]
