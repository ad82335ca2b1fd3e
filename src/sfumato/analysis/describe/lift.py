"""Lift: how many times as common an item is in a cluster as among all rows."""

from dataclasses import replace

import numpy as np

from sfumato.arrays import owners_of
from sfumato.blocks.sparse import Sparse
from sfumato.columns.description import Columns


def as_shares(columns: Columns, block: Sparse) -> Sparse:
    """Encoded items as each one's share of its row's count or amount."""
    amounts = np.square(block.values / columns.factor[columns.used][block.features])
    rows = owners_of(block.row_starts)
    totals = np.bincount(rows, amounts)[rows]
    shares = np.divide(amounts, totals, np.zeros_like(amounts), where=totals > 0)
    return replace(block, values=shares.astype(block.values.dtype))


def lift_text(lift: float) -> str:
    return f"lift {lift:.1f}" if lift < 10 else f"lift {lift:,.0f}"
