"""How many parameters of a latent class model a table of categorical columns can determine."""

import math

import numpy as np

from sfumato.arrays import Array
from sfumato.families.latent_class import LatentClasses

# The known cases in which counting misleads are all small tables, such as four yes/no columns.
_MOST_CELLS_FOR_RANK = 256


def n_cells(family: LatentClasses) -> float:
    """The possible patterns of answers. Infinite if a column is a count or is normal."""
    if not family.is_level.all():
        return math.inf
    return math.prod(np.diff(family.space.features.starts).astype(float).tolist())


def n_identified(family: LatentClasses) -> int:
    """The rank of the Jacobian of the patterns' probabilities, at parameters in general position.

    It is the number of parameters if the model is locally identified.
    """
    cells, features, k = n_cells(family), family.space.features, family.n_clusters
    if cells > _MOST_CELLS_FOR_RANK:
        return int(min(family.n_parameters, cells - 1))
    patterns = _all_patterns(np.diff(features.starts), features.starts)
    # A pattern's probability is a sum of products. Leaving the factors unnormalised adds rank 1.
    logs = np.random.default_rng(0).normal(size=(features.width, k))
    products = np.exp(patterns @ logs)
    jacobian = (products / products.sum(axis=1, keepdims=True))[:, :, None] * patterns[:, None]
    return int(np.linalg.matrix_rank(jacobian.reshape(len(patterns), -1))) - 1


def _all_patterns(sizes: Array, starts: Array) -> Array:
    """Every pattern, one-hot encoded: (cells, features)."""
    strides = np.cumprod(sizes) // sizes
    levels = np.arange(sizes.prod())[:, None] // strides % sizes
    return np.eye(starts[-1])[levels + starts[:-1]].sum(axis=1)
