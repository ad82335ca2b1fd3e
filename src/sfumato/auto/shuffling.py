"""Whether a table has any structure that its columns, each shuffled by itself, would lack."""

import numpy as np

from sfumato.arrays import Array
from sfumato.auto.one_topic import length_shares
from sfumato.auto.recentring import recentred
from sfumato.auto.sample import Sample
from sfumato.auto.shuffles import shuffled
from sfumato.auto.totals import Total
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.matrix import Matrix
from sfumato.transforms.neighbours import nearest
from sfumato.transforms.principal_axes import principal_axes

_SHUFFLES, _FIRST_SHUFFLES = 9, 3
_DEVIATIONS = 4.5  # beyond the shuffled tables' mean; about 1 in 200 gets there by chance
# By sign. Linked markers and distant kin widen all eigenvalues a little, which in a wide table is
# far beyond chance, and yet nothing to cluster.
_LEAST_EXCESS = np.array([0.03, 0.03, 1e-3])
_BLURRED = 0.1  # drawn documents show up to so much less of the trend with length
_PLAINLY_MORE = 1.25  # times one shuffled table's top eigenvalue, in a table that is not tiny
_NOT_TINY, _GLANCE_ROWS = 100, 300
_RANK, _PASSES = 12, 4
_CROWD_ROWS, _CROWD = 300, 4


def leading_axes(space: Euclidean, rows: Matrix) -> tuple[Array, Array]:
    return principal_axes(space, rows, _RANK, _PASSES)


def beats_shuffled(
    sample: Sample,
    leading: tuple[Array, Array],
    inflation: float,
    totals: list[Total],
    rng: np.random.Generator,
) -> bool:
    """Whether the rows pass the shuffled tables clearly, on any of three signs of dependence.

    `leading` is from `leading_axes`. Chance is taken to have `inflation` times its variance.
    """
    space, rows = sample.space, sample.rows
    units, _, _, has_ticks = sample.centred or (None, None, None, False)
    if any(total.is_ranking for total in totals):  # shuffled rankings repeat as often
        inflation = 1.0

    def by_luck(some: Matrix) -> Matrix:
        return recentred(shuffled(space.features, some, totals, rng), units)

    def plainly_beats(top: float, n_rows: int) -> bool:
        margin = _PLAINLY_MORE + 3 * np.sqrt(inflation / n_rows)
        return n_rows >= _NOT_TINY and leading[0][0] > margin * top

    if rows.n_rows > 2 * _GLANCE_ROWS:  # fewer rows are quicker, and only raise the eigenvalue
        few = by_luck(rows.take(slice(_GLANCE_ROWS)))
        if plainly_beats(leading_axes(space, few)[0][0], rows.n_rows):
            return True
    n_signs = 2 if has_ticks else 3  # centred ticks crowd on a few points anyway
    signs, by_chance = _signs(space, rows, *leading)[:n_signs], []
    for count in range(1, _SHUFFLES + 1):
        mixed = by_luck(rows)
        by_chance.append(_signs(space, mixed, *leading_axes(space, mixed))[:n_signs])
        most = np.max(by_chance, axis=0)
        if plainly_beats(most[0], rows.n_rows):
            return True
        if count >= _FIRST_SHUFFLES and np.all(signs <= most + np.std(by_chance, axis=0)):
            return False
    mean, deviation = np.mean(by_chance, axis=0), np.std(by_chance, axis=0, ddof=1)
    margin = np.maximum(_DEVIATIONS * inflation * deviation, _LEAST_EXCESS[:n_signs] * np.abs(mean))
    margin[0] += _BLURRED * length_shares(space, rows, leading[1][:1])[0] * mean[0]
    return bool(np.any(signs > mean + margin))


def _signs(space: Euclidean, rows: Matrix, values: Array, axes: Array) -> Array:
    """The top eigenvalue, the length of the top few, and how closely rows crowd along their axes.

    The last finds groups that leave no correlation, such as five blobs in a plane.
    """
    some = rows.take(np.arange(0, rows.n_rows, -(-rows.n_rows // _CROWD_ROWS)))
    points = some.with_values(space.project(some, axes).T)
    distances = Euclidean.plain(len(axes)).pairwise(points, points)
    apart = nearest(distances, min(_CROWD + 1, some.n_rows))[1]
    # A trend with length is there by chance too, and would hide any weaker one.
    others = values * (1 - length_shares(space, rows, axes))
    return np.array([values[0], np.linalg.norm(others), -np.sqrt(apart).mean()])
