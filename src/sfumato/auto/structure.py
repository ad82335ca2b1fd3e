"""Whether the rows form distinct groups, a continuum, or neither."""

from typing import Literal

import numpy as np

from sfumato.arrays import Array
from sfumato.auto.sample import Sample
from sfumato.auto.shuffling import beats_shuffled
from sfumato.transforms.kernel_map import PrecomputedMap

Structure = Literal["groups", "continuum", "none"]


def has_structure(structure: Structure | None) -> bool | None:
    return None if structure is None else structure != "none"


def structure_of(sample: Sample, labels: Array, rng: np.random.Generator) -> Structure | None:
    """None where there are no two columns to shuffle. `labels` are those of the first rows."""
    if sample.space.features.n_columns < 2 or PrecomputedMap in map(type, sample.before):
        return None
    return "groups" if beats_shuffled(sample.space, sample.rows, rng) else "none"
