"""How many rows, and how much weight, each cluster holds."""

from typing import Any

from sfumato.arrays import namespace
from sfumato.blocks.matrix import Matrix


def cluster_sizes(labels: Any, rows: Matrix, n_clusters: int) -> Any:
    """Shape (3, clusters): the rows that have weight, their weights, and the squares of those."""
    xp, weights = namespace(labels), (rows.source or rows).weights  # a map may give blank rows none
    if weights is None:
        return xp.stack([xp.asarray(xp.bincount(labels, None, n_clusters), dtype=xp.float64)] * 3)
    weights = xp.asarray(weights, dtype=xp.float64)
    powers = xp.sign(weights), weights, weights * weights
    return xp.stack([xp.bincount(labels, power, n_clusters) for power in powers])
