"""Statistics of the dependence between columns, which permuting them would destroy."""

import numpy as np
from scipy.sparse import csr_array
from scipy.special import entr

from sfumato.arrays import Array
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.matrix import Matrix
from sfumato.blocks.sparse import Sparse
from sfumato.default.profiles import count_block
from sfumato.default.sample import Sample
from sfumato.selection.structure_test.constant_sum import Parts
from sfumato.selection.structure_test.monte_carlo import monte_carlo_p_value
from sfumato.selection.structure_test.permutation import MIN_VOCABULARY, permuted
from sfumato.transforms.neighbours import nearest
from sfumato.transforms.pca import principal_axes

_RANK = 12  # enough to show that there are clusters, if not all of them
_PCA_PASSES = 4  # the eigenvalues need not be exact, as the null tables' are found alike
_CROWDING_ROWS = 300  # the time grows with their square
_CROWDING_NEIGHBOURS = 5  # few enough to lie within a small cluster
# Linked markers and distant relatives raise all eigenvalues a little. In a wide table that is
# highly significant, and yet nothing to cluster.
_MIN_RATIO = 1.03
_LENGTH_ALLOWANCE = 0.15  # null documents show up to so much less of the trend with length
_COMMON_TERMS = 400  # rarer ones seldom meet twice
_CO_OCCURRENCE_ROWS = 2000  # they are made dense


def leading_axes(space: Euclidean, rows: Matrix) -> tuple[Array, Array]:
    """The eigenvalues and axes of the PCA that the structure test works in."""
    return principal_axes(space, rows, _RANK, _PCA_PASSES)


def dependence_p_value(
    sample: Sample,
    pca: tuple[Array, Array],
    sums: list[Parts],
    inflation: float,
    rng: np.random.Generator,
) -> float:
    """The p-value under the null model of independent columns. `pca` is from `leading_axes`."""

    def draw(n_tables: int) -> Array:
        tables = (permuted(sample, sums, rng) for _ in range(n_tables))
        null = [_statistics(sample, rows, *leading_axes(sample.space, rows)) for rows in tables]
        return np.array(null)

    observed = _statistics(sample, sample.rows, *pca, _LENGTH_ALLOWANCE)
    observed[observed > 0] /= _MIN_RATIO  # all but the neighbour distance
    if any(parts.is_ranking for parts in sums):  # null rankings repeat as often as real ones
        inflation = 1.0
    return monte_carlo_p_value(observed, draw, inflation)


def _statistics(
    sample: Sample, rows: Matrix, values: Array, axes: Array, allowance: float = 0
) -> Array:
    """The top eigenvalue, the norm of the leading ones, and one for what those would miss."""
    counts, top = count_block(sample.space.features, rows), values[0]
    if counts is not None and rows.width >= MIN_VOCABULARY:
        # The null has a trend with document length too, though a little weaker. It must neither
        # count as structure nor hide a weaker trend.
        length_r2 = _length_r2(counts, sample.space.project(rows, axes))
        top, values = top * (1 - allowance * length_r2[0]), values * (1 - length_r2)
        others = [_co_occurrence(counts.to_csr(rows.width)[:_CO_OCCURRENCE_ROWS])]
    elif sample.centring.has_ticks:  # centred ticks are always crowded
        others = []
    else:
        others = [-_neighbour_distance(sample.space, rows.take(slice(_CROWDING_ROWS)), axes)]
    return np.array([top, np.linalg.norm(values), *others])


def _neighbour_distance(space: Euclidean, rows: Matrix, axes: Array) -> float:
    """It is low for clusters that leave the columns uncorrelated, such as five blobs in a plane.

    It is relative to the rows' spread. Columns that are less correlated than by chance, such as
    principal components, have short leading axes, and that is no crowding.
    """
    points = rows.with_values(space.project(rows, axes).T)
    distances = Euclidean.plain(len(axes)).pairwise(points, points)
    closest = nearest(distances, min(_CROWDING_NEIGHBOURS, rows.n_rows))[1]
    return float(np.sqrt(closest / (distances.mean() + 1e-30)).mean())


def _length_r2(counts: Sparse, points: Array) -> Array:
    """The fraction of each axis' variance that document length explains."""
    lengths = np.log1p(np.diff(counts.row_starts))
    lengths -= lengths.mean()
    return (points @ lengths) ** 2 / (np.square(points).sum(axis=1) * (lengths @ lengths) + 1e-30)


def _co_occurrence(counts: csr_array) -> float:
    """The mutual information of two common terms in one document.

    Short texts on many topics give no topic an axis, and yet each has its pairs of words.
    """
    holds = counts != 0
    common = np.argsort(-holds.sum(axis=0), kind="stable")[:_COMMON_TERMS]
    present = holds[:, common].toarray().astype(np.float32)
    pairs = present.T @ present
    np.fill_diagonal(pairs, 0)
    pairs /= pairs.sum() + 1e-30
    return float(2 * entr(pairs.sum(axis=0)).sum() - entr(pairs).sum())
