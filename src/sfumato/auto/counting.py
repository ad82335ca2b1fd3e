"""The number of clusters.

Where a mixture describes the rows, its likelihood rises steeply up to the true number and then
hardly at all. Real clusters seldom give such a knee, since each further one mends the model a
little. The number is then the one whose clusters best keep neighbours together.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sfumato.arrays import Array
from sfumato.auto.independent_clusters import family_for
from sfumato.auto.normal_clusters import settled
from sfumato.auto.recipe import Recipe
from sfumato.auto.sample import Sample
from sfumato.auto.sweep import by_distance, by_likelihood
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.matrix import Matrix
from sfumato.engines.data import LocalData
from sfumato.families.sphered import sphered
from sfumato.search.distinct import count_distinct
from sfumato.transforms.neighbours import nearest

USUAL_MOST, SPARE_AXES = 20, 8
_GROWTH, _VERY_MOST = 2.2, 220  # of the range, while the likelihood rises as steeply as ever
_FEW_AXES, _MOST_IN_A_PLANE = 3, 80
_LEAST_ROWS_EACH, _LEAST_ROWS_OF_MANY = 5, 10
_FEW_DISCRETE = 64  # columns, whose patterns of answers a normal model would take for clusters
_NORMAL_KNEE, _LATENT_KNEE = (0.75, 3.0), (0.5, 2.0)  # share of BIC's penalty; penalties gained
_LEAST_STEP, _CONTRAST, _NEXT_STEPS = 1.5, 3.0, 3  # in penalties, and in times any later step
_LAST_STEPS, _AS_STEEP = 6, 0.7
_LATENT_STEPS, _LATENT_TOL = 15, 1e-4
_GRAPH_ROWS, _LEAST_NEIGHBOURS, _RESOLUTION = 1000, 5, 0.3
# Shares of the rows. Documents have been averaged with their nearest, so those prove little.
_NEIGHBOURS, _SMOOTHED_NEIGHBOURS = 0.025, 0.05


class Count(NamedTuple):
    scores: dict[int, float]  # by number of clusters; higher is better
    labels: Array  # of the sample's first rows, at the best

    @property
    def n_clusters(self) -> int:
        return max(self.scores, key=self.scores.__getitem__)


class _Curve(NamedTuple):
    """By number of clusters, the gain in log-likelihood over a single one, and the labels."""

    gains: dict[int, float]
    labels: dict[int, Array]
    penalty: float  # for each cluster
    steep: float  # a step of so many penalties is a knee's even if the next ones lose

    @property
    def net(self) -> dict[int, float]:
        return {count: gain - (count - 1) * self.penalty for count, gain in self.gains.items()}

    @property
    def best(self) -> int:
        return max(net := self.net, key=net.__getitem__)

    def knee(self, may_be_last: bool) -> Count | None:
        best = self.best
        before = [gain for count, gain in self.gains.items() if count < best]
        is_last = best >= max(self.gains) - 1 and not may_be_last
        if is_last or not before:
            return None
        step = self.gains[best] - max(before)
        later = [count for count in self.gains if best < count <= best + _NEXT_STEPS]
        after = max(((self.gains[k] - self.gains[best]) / (k - best) for k in later), default=0)
        # The next steps lose only where the model is wrong, so a small step then proves nothing.
        least = (_LEAST_STEP if after > 0 else self.steep) * self.penalty
        if step < max(least, _CONTRAST * after):
            return None
        behind = {count: self.net[best] - net for count, net in self.net.items() if count > 1}
        scores = {count: self.penalty / (self.penalty + loss) for count, loss in behind.items()}
        return Count(scores, self.labels[best])

    def still_rises(self) -> bool:
        """Whether the last clusters gained about as much as the earlier ones."""
        last = max(self.gains)
        if (earlier := self.gains.get(last - _LAST_STEPS)) is None:
            return False
        usual = self.gains[last] / (last - 1)
        step = (self.gains[last] - earlier) / _LAST_STEPS
        return step > max(_AS_STEEP * usual, _LATENT_KNEE[1] * self.penalty)


def count_clusters(sample: Sample, recipe: Recipe, rng: np.random.Generator) -> Count:
    rows = _placed(sample, recipe, USUAL_MOST)
    most = int(np.clip(rows.n_rows // _LEAST_ROWS_EACH, 2, USUAL_MOST))
    if (n_distinct := count_distinct(LocalData.of(rows), 2 * most)) < 2:
        return Count({1: 0.0}, np.zeros(rows.n_rows, int))
    labels = by_distance(rows, most, n_distinct, rng)
    scores = _modularities(rows, labels, _SMOOTHED_NEIGHBOURS if sample.is_sparse else _NEIGHBOURS)
    by_neighbours = Count(scores, labels[max(scores, key=scores.__getitem__)])
    curve, is_all = _normal_curve(rows, labels[max(labels)]), n_distinct <= most
    features = sample.space.features
    has_patterns = 0 < np.count_nonzero(features.by_column(sample.steps)) <= _FEW_DISCRETE
    if not has_patterns or features.n_columns > USUAL_MOST:
        curve = _extended(curve, sample, recipe, rng)
    knee = curve.knee(is_all)
    if not has_patterns and rows.width <= _FEW_AXES:
        knee = _many_in_a_plane(rows, curve, rng) or knee
    if not has_patterns or max(curve.gains) > USUAL_MOST:
        return knee or by_neighbours
    # Centred answers are never independent in a class.
    if not sample.centred and (latent := _latent_curve(sample, [labels, curve.labels], rng)):
        return latent.knee(is_all or max(latent.gains) < most) or by_neighbours
    # Patterns of answers only ever add clusters.
    return knee if knee and knee.n_clusters <= by_neighbours.n_clusters else by_neighbours


def _placed(sample: Sample, recipe: Recipe, most: int) -> Matrix:
    wide = recipe if sample.is_sparse else replace(recipe, rank=recipe.rank or most + SPARE_AXES)
    axes = wide.axes(sample, (most + SPARE_AXES) // 2)
    return recipe.for_first_look(sample, axes, most).rows


def _modularities(rows: Matrix, labels: dict[int, Array], reach: float) -> dict[int, float]:
    """The share of the links between neighbours that stay in a cluster, less a part of chance's."""
    some = rows.take(slice(_GRAPH_ROWS))
    count = min(max(int(reach * some.n_rows), _LEAST_NEIGHBOURS), some.n_rows - 1)
    distances = Euclidean.plain(rows.width).pairwise(some, some)
    # Copies of a row always share its cluster, so they are the last to be its neighbours.
    distances[distances <= 1e-5 * distances.mean()] = distances.max() + 1
    neighbours, weights = nearest(distances, count)[0], some.row_weights / some.row_weights.sum()
    scores = {}
    for n_clusters, own in labels.items():
        starts, ends = own[: some.n_rows], own[neighbours]
        arriving = np.bincount(ends.ravel(), np.repeat(weights / count, count), n_clusters)
        volumes = (np.bincount(starts, weights, n_clusters) + arriving) / 2
        kept = (starts[:, None] == ends).mean(axis=1) @ weights
        scores[n_clusters] = float(kept - _RESOLUTION * volumes @ volumes)
    return scores


def _normal_curve(rows: Matrix, finest: Array, least: int = 2) -> _Curve:
    share, steep = _NORMAL_KNEE
    penalty = share * _half_bic(rows.width + 1, rows)
    return _Curve(*by_likelihood(sphered(rows)[0], finest, least), penalty, steep)


def _half_bic(n_parameters: int, rows: Matrix) -> float:
    """Uneven weights make the rows worth fewer, and every chance gain larger."""
    unevenness = float(np.mean(rows.row_weights**2))
    return unevenness * n_parameters * float(np.log(rows.n_rows / unevenness)) / 2


def _extended(curve: _Curve, sample: Sample, recipe: Recipe, rng: np.random.Generator) -> _Curve:
    most, limit = USUAL_MOST, min(sample.rows.n_rows // _LEAST_ROWS_OF_MANY, _VERY_MOST)
    while most < limit and curve.still_rises():
        least, most = most - _LAST_STEPS, min(int(_GROWTH * most), limit)
        curve = _wider_curve(_placed(sample, recipe, most), most, least, rng)
    return curve


def _many_in_a_plane(rows: Matrix, curve: _Curve, rng: np.random.Generator) -> Count | None:
    """Such clusters look like an even spread, or like stripes, until nearly all have been found."""
    most = min(rows.n_rows // _LEAST_ROWS_OF_MANY // 2, _MOST_IN_A_PLANE)
    if most <= USUAL_MOST or curve.gains[max(curve.gains)] < curve.gains[curve.best]:
        return None
    wider = _wider_curve(rows, most, USUAL_MOST - _LAST_STEPS, rng)
    return (
        wider.knee(False) if wider.net[wider.best] > curve.net[curve.best] + curve.penalty else None
    )


def _wider_curve(rows: Matrix, most: int, least: int, rng: np.random.Generator) -> _Curve:
    most = min(most, n_start := count_distinct(LocalData.of(rows), 2 * most))
    return _normal_curve(rows, by_distance(rows, most, n_start, rng, most)[most], least)


def _latent_curve(
    sample: Sample, starts: list[dict[int, Array]], rng: np.random.Generator
) -> _Curve | None:
    """Latent classes from the labels `starts`, until two more of them have not paid."""
    table = sample.recoded(rows := sample.few_rows(), rng)
    if (family := family_for(table)) is None:
        return None
    alone = settled(family, table.rows, np.ones((1, 1, rows.n_rows)), 2)
    share, steep = _LATENT_KNEE
    curve = _Curve({1: 0.0}, {}, share * _half_bic(alone.family.n_parameters + 1, rows), steep)

    def fitted(views: Array) -> Array:
        found = settled(family, table.rows, views + 1e-3, _LATENT_STEPS, _LATENT_TOL).best()
        count, gain = views.shape[1], float(alone.objective[0] - found.objective[0])
        membership = found.family.memberships(table.rows)
        if gain > curve.gains.get(count, -np.inf):
            curve.gains[count], curve.labels[count] = gain, membership.argmax(axis=0)
        return membership

    finer = {}
    for count in starts[0]:
        views = [own[count] == np.arange(count)[:, None] for own in starts if count in own]
        finer[count] = fitted(np.array(views))
        if curve.best <= count - 2:
            break
    if curve.best > 2:  # one class too many may only have made up for a poor start
        fitted(_with_closest_joined(finer[curve.best])[None])
    return curve


def _with_closest_joined(membership: Array) -> Array:
    overlap = np.triu(membership @ membership.T, 1) / (membership.sum(axis=1) + 1e-30)
    kept, freed = np.unravel_index(overlap.argmax(), overlap.shape)
    membership[kept] += membership[freed]
    return np.delete(membership, freed, axis=0)
