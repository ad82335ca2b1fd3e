"""Which columns matter in a fitted mixture."""

import numpy as np

from sfumato.arrays import Array
from sfumato.default.mixture.candidate import Candidate
from sfumato.default.sample import Sample
from sfumato.transforms.base import transformed
from sfumato.transforms.projection import Projection


def column_importance(sample: Sample, model: Candidate) -> Array:
    """The log odds that each column adds, on average, in favour of a row's cluster.

    It is the column's coefficient times its cluster means, as in Pratt's measure for a regression.
    For latent classes that is the symmetric Kullback-Leibler divergence of the column's answers
    between a class and the table. A column that only corrects others can subtract, and gets 0.
    """
    rows, slopes = sample.search_rows(model.mixture.n_clusters), model.mixture.slopes()
    resp = model.memberships(rows).astype(rows.dtype, copy=False)
    resp *= rows.row_weights.astype(rows.dtype)
    if isinstance(projection := next(iter(model.transforms), None), Projection):
        space, slopes = projection.space, slopes @ projection.axes
    else:
        space, rows = model.mixture.space, transformed(model.transforms, rows)
    by_feature = (slopes * space.centred_on(rows).combine(rows, resp)).sum(axis=0)
    importance = np.maximum(space.features.by_column(by_feature.astype(float)), 0)
    return importance if importance.any() else sample.has_weight.astype(float)
