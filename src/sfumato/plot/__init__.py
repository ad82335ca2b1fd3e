"""The report's charts in matplotlib. Each draws on `ax` or a new figure, and returns the axes."""

from sfumato.plot.admixture import markers, proportions
from sfumato.plot.clusters import (
    column_weights,
    comparison,
    k_scores,
    membership_map,
    profile,
    sizes,
    stability,
)

__all__ = [
    "column_weights",
    "comparison",
    "k_scores",
    "markers",
    "membership_map",
    "profile",
    "proportions",
    "sizes",
    "stability",
]
