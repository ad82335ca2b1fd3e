"""The settings in which the default method treats documents differently from tables.

A sample has one profile, and each step reads from it what it needs.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sfumato.arrays import Array
from sfumato.blocks.features import Features
from sfumato.blocks.matrix import Matrix
from sfumato.blocks.sparse import Sparse
from sfumato.transforms.projection import clipping_radius, document_radius

_MAX_ONE_HOT_LEVELS = 50  # per variable, on average


@dataclass(frozen=True)
class Profile:
    """Settings for one kind of data. `TABLE` and `DOCUMENTS` are the two in use."""

    # The embedding.
    min_rank: int  # of the PCA
    smoothing_steps: int  # of averaging each row with its nearest neighbours
    smooth_directions: bool  # scale rows to unit length before averaging them
    radius: Callable[[Array], float | None]  # gives the norm at which projected rows are clipped
    shrink_unique_variance: bool  # before a pilot clustering
    weigh_columns: bool  # by ReliefF
    whiten: bool  # by the pooled within-cluster covariance

    # The final model.
    subsample_long_tables: bool  # estimate it from a larger sample, not from all rows
    n_refinements: int  # passes that re-estimate the axes from the cluster means
    equal_variances: bool  # all clusters are spherical, with one variance
    accept_well_separated: bool  # try no other model if the first leaves no row in doubt
    max_refits: int  # for the temperature; as many as cost less than the fit itself

    # The number of clusters, and the test for structure.
    neighbour_fraction: float  # of the rows, that each is linked to in the modularity graph
    examine_columns: bool  # look for groups of columns, and for bimodal columns


TABLE = Profile(
    min_rank=12,
    smoothing_steps=0,
    smooth_directions=False,
    radius=clipping_radius,
    shrink_unique_variance=True,
    weigh_columns=True,
    whiten=True,
    subsample_long_tables=True,
    n_refinements=1,
    equal_variances=False,
    accept_well_separated=True,
    max_refits=3,
    neighbour_fraction=0.025,
    examine_columns=True,
)

DOCUMENTS = Profile(
    min_rank=60,
    smoothing_steps=3,
    smooth_directions=True,  # a short document has small coordinates, but the same direction
    radius=document_radius,
    shrink_unique_variance=False,
    weigh_columns=False,  # ReliefF makes clusters of documents worse
    whiten=False,
    subsample_long_tables=False,
    n_refinements=3,
    equal_variances=True,  # a wide cluster would gather the vague documents of all others
    accept_well_separated=False,
    max_refits=2,
    neighbour_fraction=0.05,  # smoothing has already made the very nearest agree
    examine_columns=False,
)


def profile_of(features: Features, rows: Matrix) -> Profile:
    """Sparse counts are documents, unless they are a one-hot encoded table."""
    return DOCUMENTS if rows.holds_counts(features) and not is_one_hot(rows) else TABLE


def is_one_hot(rows: Matrix) -> bool:
    """Whether sparse rows all have one number of entries, and that is not tiny beside the width."""
    (block,) = rows.blocks
    assert isinstance(block, Sparse)
    sizes = np.diff(block.row_starts)
    return bool(np.all(sizes == sizes[0]) and sizes[0] * _MAX_ONE_HOT_LEVELS >= rows.width)


def count_block(features: Features, rows: Matrix) -> Sparse | None:
    """The one sparse block that holds every cell, or None if the rows are stored otherwise."""
    block = rows.blocks[0]
    return block if isinstance(block, Sparse) and rows.holds_counts(features) else None
