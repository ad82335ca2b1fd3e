"""The number of clusters.

Where a mixture describes the rows, its likelihood rises steeply up to the true number and then
hardly at all. Real clusters seldom give such a knee, since each further one mends the model a
little. The number is then the one whose clusters best keep neighbours together.

Clusters at each number, from many down to two, by joining one pair at a time.

Clusters that differ only in which columns their rows answered.

Rows that lack the same columns, as after a break-off or in a split ballot, are all misplaced in the
same way. Each cluster then has a double among them.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import entr

from sfumato.arrays import Array
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.matrix import Matrix
from sfumato.default.mixture.gaussian import run_em_from
from sfumato.default.mixture.latent_classes import family_for
from sfumato.default.pipeline import PipelineSettings
from sfumato.default.sample import Sample
from sfumato.engines.data import LocalData
from sfumato.families.fuzzy import Fuzzy
from sfumato.families.gaussian import TiedGaussian, whiten
from sfumato.optimize.em import run_em
from sfumato.optimize.initialization import kmeans_plusplus
from sfumato.optimize.request import count_distinct
from sfumato.optimize.ward import merge_cheapest, merge_least, ward_rises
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

_CRISP_M = 1.02  # no prototypes coincide, whatever the rank
_STEPS, _TOL = 3, 1e-2

_ALIKE = 1 / 3  # the distance in the columns that both have, over the one that the count saw
_LEAST_SHARED = 0.1  # of the variance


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


def count_clusters(sample: Sample, recipe: PipelineSettings, rng: np.random.Generator) -> Count:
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


def _placed(sample: Sample, recipe: PipelineSettings, most: int) -> Matrix:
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
    return _Curve(*by_likelihood(whiten(rows)[0], finest, least), penalty, steep)


def _half_bic(n_parameters: int, rows: Matrix) -> float:
    """Uneven weights make the rows worth fewer, and every chance gain larger."""
    unevenness = float(np.mean(rows.row_weights**2))
    return unevenness * n_parameters * float(np.log(rows.n_rows / unevenness)) / 2


def _extended(
    curve: _Curve, sample: Sample, recipe: PipelineSettings, rng: np.random.Generator
) -> _Curve:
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
    alone = run_em_from(family, table.rows, np.ones((1, 1, rows.n_rows)), 2)
    share, steep = _LATENT_KNEE
    curve = _Curve({1: 0.0}, {}, share * _half_bic(alone.family.n_parameters + 1, rows), steep)

    def fitted(views: Array) -> Array:
        found = run_em_from(family, table.rows, views + 1e-3, _LATENT_STEPS, _LATENT_TOL).best()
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


def by_distance(
    rows: Matrix, most: int, n_start: int, rng: np.random.Generator, least: int = 2
) -> dict[int, Array]:
    """Labels of dense `rows`, by number. Starting with far too many leaves few poor optima."""
    data, space = LocalData.of(rows), Euclidean.plain(rows.width)
    crisp, labels = Fuzzy(space, m=_CRISP_M), {}
    (prototypes,) = kmeans_plusplus(crisp, rows, 1, n_start, rng)
    for n_clusters in range(n_start, least - 1, -1):
        if n_clusters <= most or n_clusters == n_start:
            found = run_em(data, crisp.with_prototypes(prototypes[None]), _STEPS, _TOL)
            prototypes, mass = found.family.prototypes[0], found.mass[0]
        if n_clusters <= most:
            labels[n_clusters] = space.distances(rows, prototypes).argmin(axis=0)
        freed = merge_cheapest(prototypes, mass, space.weights)
        prototypes, mass = np.delete(prototypes, freed, axis=0), np.delete(mass, freed)
    return dict(sorted(labels.items()))


def by_likelihood(
    whiten: Matrix, finest: Array, least: int = 2
) -> tuple[dict[int, float], dict[int, Array]]:
    """By number: normal clusters' gain in log-likelihood over a single one, and their labels.

    It starts from the labels `finest`. Unlike distance, the likelihood would sooner join the halves
    of a large cluster than two small ones, and it does not depend on the axes' scales.
    """
    view = (finest == np.unique(finest)[:, None]) + 1e-6
    family = run_em_from(TiedGaussian(Euclidean.plain(whiten.width)), whiten, view[None], 1).family
    data, gains, labels = LocalData.of(whiten), {1: 0.0}, {}
    for n_clusters in range(len(view), least - 1, -1):
        found = run_em(data, family, _STEPS, 0)
        gains[n_clusters] = -float(found.objective[0])
        labels[n_clusters] = found.family.distances(whiten)[0].argmin(axis=0)
        family = _joined(found.family)
    return dict(sorted(gains.items())), labels


def _joined(family: TiedGaussian) -> TiedGaussian:
    (axes,), (within,) = family.discriminants()
    (prototypes,), (shares,) = family.prototypes.copy(), family.shares.copy()
    means = prototypes @ axes.T / np.sqrt(within)
    together = np.add.outer(shares, shares)
    entropy = np.add.outer(entr(shares), entr(shares)) - entr(together)
    rises = np.log1p(ward_rises(means, shares, np.ones(len(axes)))) / 2 - entropy
    freed = merge_least(prototypes, shares, rises)
    moved = replace(family, prototypes=prototypes[None], shares=shares[None])
    return moved.reordered(np.delete(np.arange(len(shares)), freed))


def without_doubles(found: Count, sample: Sample) -> Count:
    if not sample.rows.has_gaps or found.n_clusters < 3:
        return found
    space, features = sample.space, sample.space.features
    labels = np.unique(found.labels, return_inverse=True)[1]
    members = (labels == np.arange(labels.max() + 1)[:, None]).astype(sample.rows.dtype)
    sums, sizes = sample.first_rows(len(labels)).sums(members), members.sum(axis=1)
    answered = features.by_feature(1 - sums[:, features.width :] / sizes[:, None])
    filled = space.centre_sums(sums, sizes) / sizes[:, None]
    means, variances = filled / np.maximum(answered, 1e-6), space.weights * features.variance
    order = np.argsort(-sizes * (answered @ variances), kind="stable")
    kept, owners = [order[0]], np.arange(len(sizes))
    for own in order[1:]:
        both = np.minimum(answered[kept], answered[own])
        shared = both @ variances / np.maximum(variances.sum(), 1e-30)
        apart = (both * np.square(means[kept] - means[own])) @ space.weights
        seen = np.square(filled[kept] - filled[own]) @ space.weights
        ratios = np.where(shared > _LEAST_SHARED, apart / (shared * seen + 1e-30), np.inf)
        if ratios.min() < _ALIKE:
            owners[own] = kept[ratios.argmin()]
        else:
            kept.append(own)
    if len(kept) == len(sizes):
        return found
    scores = {count: score for count, score in found.scores.items() if count <= max(len(kept), 2)}
    return Count(scores, owners[labels]) if scores else found
