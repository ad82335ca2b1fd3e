"""Seeded generators of example data with planted clusters. All of this data is synthetic."""

from sfumato.datasets.batches import make_batches
from sfumato.datasets.logs import make_orders
from sfumato.datasets.planted import (
    Planted,
    add_outliers,
    make_bits,
    make_categorical,
    make_counts,
    make_survey,
)
from sfumato.datasets.symptoms import make_symptoms

__all__ = [
    "Planted",
    "add_outliers",
    "make_batches",
    "make_bits",
    "make_categorical",
    "make_counts",
    "make_orders",
    "make_survey",
    "make_symptoms",
]
