"""A start for an admixture: rows lie in a simplex, whose corners show along the principal axes."""

from dataclasses import dataclass, replace

import numpy as np

from sfumato.arrays import Array
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.lanes import LANES, n_panels
from sfumato.blocks.matrix import Matrix
from sfumato.families.admixture import Admixed, AdmixedTopics
from sfumato.families.fuzzy import Fuzzy
from sfumato.search.dividing import by_division
from sfumato.transforms.principal_axes import principal_axes

_FROM_MEAN = 0.02  # of each first source, so that nothing is impossible in it
_FEW_PASSES, _MOST_PASSES = 1, 20
_LEAD_WANTED = 2.0  # over the noise, in powers of e
_SPARE_AXES, _NEARLY_HARD = 3, 1.2
_LOPSIDED = 0.6  # of a fair share: a corner that holds less may be only a knot of odd rows
_CORNER_SHARE = 0.05  # of a source's fair share of the rows


@dataclass(frozen=True)
class Cloud:
    family: Admixed
    space: Euclidean
    rows: Matrix
    points: Array  # (rows, axes)

    @classmethod
    def of(cls, family: Admixed, rows: Matrix, n_axes: int) -> "Cloud":
        trust: Array | float = 1.0
        if type(family) is AdmixedTopics:
            family, rows, trust = _at_one_length(family, rows)
        features = family.space.features
        spread = family.spread(family.probabilities_of(features.mean[None])[0].astype(float))
        # A rare feature is noisy, so it does not get all the weight that its variance asks for.
        variance = (spread + spread.mean() / 10) * (family.units * family.draws) ** 2
        space = Euclidean(features, 1 / variance).centred_on(rows)
        if type(family) is AdmixedTopics:
            axes = principal_axes(space, rows, n_axes + 1 + _SPARE_AXES, 2 * _FEW_PASSES)[1]
        else:
            axes = _clear_axes(space, rows, max(n_axes, 1))
        return cls(family, space, rows, (trust * space.project(rows, axes)).T.astype(float))

    def sources(self, k: int, rng: np.random.Generator | None) -> Array:
        """By least squares, given rough proportions; `rng` varies those."""
        shares = self._between_corners(k, rng)
        is_lopsided = shares.mean(axis=0).min() < _LOPSIDED * shares.mean()
        if type(self.family) is AdmixedTopics and rng is None and is_lopsided:
            shares = self._by_direction(k)
        shares = shares + 1e-3
        shares /= shares.sum(axis=1, keepdims=True)
        weighted = shares.T * self.rows.row_weights
        solver = np.linalg.pinv(weighted @ shares, 1e-6) @ weighted
        mean, family = self.space.features.mean[None], self.family
        found = family.probabilities_of(
            mean + self.space.combine(self.rows, self.rows.asarray(solver))
        )
        return family.feasible(
            (1 - _FROM_MEAN) * found + _FROM_MEAN * family.probabilities_of(mean)
        )

    def _between_corners(self, k: int, rng: np.random.Generator | None) -> Array:
        points = self.points[:, : k - 1]
        points = np.column_stack([points, np.full(len(points), 3 * self.points.std() + 1e-30)])
        return np.maximum(points @ np.linalg.pinv(_corners(points, k, rng)), 0)

    def _by_direction(self, k: int) -> Array:
        """Among documents a knot would keep its source for good, so they are clustered instead."""
        points = self.points[:, : k + _SPARE_AXES]
        points = points / (np.linalg.norm(points, axis=1, keepdims=True) + 1e-30)
        rows = Matrix.of(points.astype(np.float32), weights=self.rows.weights)
        order = np.random.default_rng(0).permutation(rows.n_rows)
        family = Fuzzy(Euclidean.plain(rows.width), m=_NEARLY_HARD)
        return by_division(family, rows.take(order), k).memberships(rows).T.astype(float)


def _at_one_length(family: Admixed, rows: Matrix) -> tuple[Admixed, Matrix, Array]:
    """Length is no topic. It says how much a document weighs, and how far to trust its place."""
    cells = family.cells(rows)
    lengths, usual, counts = cells.n_draws(), family.draws[0], cells.counts
    scales = usual / np.where(lengths > 0, lengths, 1)
    values = counts.values * np.repeat(scales, np.diff(counts.row_starts)).astype(np.float32)
    trust = lengths / (lengths + np.median(lengths) + 1e-30)
    block, weights = replace(counts, values=values), rows.row_weights * trust + 1e-30
    features = family.space.features
    features = replace(features, mean=(features.mean - family.zeros) / family.units)
    family = replace(
        family, space=Euclidean.of(features), zeros=0 * family.zeros, units=1 + 0 * family.units
    )
    return family, Matrix((block,), cells.width, weights=weights), trust


def _clear_axes(space: Euclidean, rows: Matrix, n_axes: int) -> Array:
    """The nearer the weakest axis is to the noise, the more passes it takes to part them."""
    rank = LANES * n_panels(n_axes + 4) - 4  # as many as the same passes give
    values, axes = principal_axes(space, rows, rank, _FEW_PASSES)
    if len(values) == rank and values[-1] > 0:
        lead = np.log(values[n_axes - 1] / values[-1]) + 1e-9
        if (n_passes := min(int(_LEAD_WANTED / lead), _MOST_PASSES)) > 2 * _FEW_PASSES + 1:
            axes = principal_axes(space, rows, rank, n_passes)[1]
    return axes[:n_axes]


def _corners(points: Array, k: int, rng: np.random.Generator | None) -> Array:
    """Successive projection: each is the mean of the rows farthest from the span of the others."""
    rest, corners = points.copy(), np.empty((k, points.shape[1]))
    n_near = max(int(_CORNER_SHARE * len(points) / k), 1)
    for corner in corners:
        lengths = np.einsum("ij,ij->i", rest, rest)
        if rng is None:
            near = np.argsort(-(rest @ rest[lengths.argmax()]))[:n_near]
        else:
            drawn = np.argmax(lengths**2 / rng.exponential(size=len(rest)))
            near = np.argsort(np.square(rest - rest[drawn]).sum(axis=1))[:n_near]
        corner[:], direction = points[near].mean(axis=0), rest[near].mean(axis=0)
        rest -= np.outer(rest @ direction, direction / (direction @ direction + 1e-300))
        rest[near] = 0  # or one far row among them would make the same corner again
    return corners
