"""Estimate the number of clusters, k.

Clusterings for every k come from merging one pair of clusters at a time. Where a mixture model
describes the rows, its likelihood rises steeply up to the true k and then hardly at all, and that
knee gives k. The model is a Gaussian mixture with a tied covariance, or latent classes for a table
of a few discrete columns.

Real clusters seldom give a knee, since each further cluster makes up a little for a wrong model.
The estimate is then the k with the highest modularity in the nearest-neighbour graph.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import entr

from sfumato.arrays import Array
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.matrix import Matrix
from sfumato.default.mixture.gaussian import run_em_from
from sfumato.default.mixture.latent_classes import latent_class_family
from sfumato.default.pipeline import PipelineSettings, project_for_pilot
from sfumato.default.sample import Sample
from sfumato.engines.data import LocalData
from sfumato.families.fuzzy import Fuzzy
from sfumato.families.gaussian import TiedGaussian, whiten
from sfumato.optimize.em import run_em
from sfumato.optimize.initialization import kmeans_plusplus
from sfumato.optimize.request import count_distinct
from sfumato.optimize.ward import merge_by_ward, merge_lowest_cost, ward_costs
from sfumato.transforms.neighbours import nearest

# The range of k.
DEFAULT_MAX_K = 20
EXTRA_AXES = 8  # beyond one for each cluster
_MIN_ROWS_PER_CLUSTER = 5

# Its extension, while the likelihood still rises steeply.
_RANGE_GROWTH = 2.2
_EXTENDED_MAX_K = 220
_EXTENDED_MIN_ROWS_PER_CLUSTER = 10
_TAIL_STEPS = 6  # the end of the curve, where its slope is measured
_MIN_TAIL_SLOPE = 0.7  # as a fraction of the whole curve's
_MAX_LOW_RANK = 3
_LOW_RANK_MAX_K = 80

# The knee. A step is the gain from one more cluster, in units of the penalty for a cluster.
_GAUSSIAN_BIC_FRACTION = 0.75  # the penalty, as a fraction of BIC's
_LATENT_BIC_FRACTION = 0.5
_MIN_KNEE_STEP = 1.5
_GAUSSIAN_STEEP_STEP = 3.0  # needed instead if the likelihood falls after the knee
_LATENT_STEEP_STEP = 2.0
_MIN_KNEE_CONTRAST = 3.0  # the knee's step, over the mean of the following ones
_FOLLOWING_STEPS = 3
_MAX_PATTERN_COLUMNS = 64  # in so few discrete columns, Gaussians fit single answer patterns

# The fits at each k.
_NEARLY_HARD_M = 1.02  # so that no prototypes coincide, whatever the rank
_ITER_PER_MERGE = 3
_MERGE_TOL = 1e-2
_LATENT_MAX_ITER = 15
_LATENT_TOL = 1e-4

# Modularity.
_MAX_GRAPH_ROWS = 1000
_MIN_NEIGHBOURS = 5
_RESOLUTION = 0.3

# Clusters that differ only in their missing values.
_MAX_OBSERVED_DISTANCE = 1 / 3  # in the columns that both have, over that with imputed means
_MIN_SHARED_VARIANCE = 0.1  # the fraction of the variance in those columns


class ClusterCount(NamedTuple):
    scores: dict[int, float]  # by k; higher is better
    labels: Array  # of the sample's first rows, at the best k

    @property
    def n_clusters(self) -> int:
        return max(self.scores, key=self.scores.__getitem__)


class _LikelihoodCurve(NamedTuple):
    gains: dict[int, float]  # by k: the log-likelihood, less that of one cluster
    labels: dict[int, Array]  # by k
    penalty: float  # for each cluster
    steep_step: float  # in penalties: a step that makes a knee even if the curve then falls

    @property
    def penalised(self) -> dict[int, float]:
        return {k: gain - (k - 1) * self.penalty for k, gain in self.gains.items()}

    @property
    def best_k(self) -> int:
        return max(penalised := self.penalised, key=penalised.__getitem__)

    def knee(self, may_be_last: bool) -> ClusterCount | None:
        """The best k, if the curve rises steeply up to it and flattens after it.

        A k at the end of the curve has nothing after it, and counts only if `may_be_last`.
        """
        best = self.best_k
        earlier_gains = [gain for k, gain in self.gains.items() if k < best]
        is_last = best >= max(self.gains) - 1 and not may_be_last
        if is_last or not earlier_gains:
            return None
        step = self.gains[best] - max(earlier_gains)
        later = [k for k in self.gains if best < k <= best + _FOLLOWING_STEPS]
        slope = max(((self.gains[k] - self.gains[best]) / (k - best) for k in later), default=0)
        # The curve falls only where the model is wrong, and a small step then proves nothing.
        min_step = (_MIN_KNEE_STEP if slope > 0 else self.steep_step) * self.penalty
        if step < max(min_step, _MIN_KNEE_CONTRAST * slope):
            return None
        penalised = self.penalised
        losses = {k: penalised[best] - value for k, value in penalised.items() if k > 1}
        scores = {k: self.penalty / (self.penalty + loss) for k, loss in losses.items()}
        return ClusterCount(scores, self.labels[best])

    def still_rises(self) -> bool:
        """Whether the last clusters gained about as much as the earlier ones."""
        last = max(self.gains)
        if (earlier := self.gains.get(last - _TAIL_STEPS)) is None:
            return False
        mean_slope = self.gains[last] / (last - 1)
        tail_slope = (self.gains[last] - earlier) / _TAIL_STEPS
        return tail_slope > max(_MIN_TAIL_SLOPE * mean_slope, _LATENT_STEEP_STEP * self.penalty)


def estimate_n_clusters(
    sample: Sample, settings: PipelineSettings, rng: np.random.Generator
) -> ClusterCount:
    """A score for each k that was tried, and the labels at the best."""
    return _merge_missingness_splits(_knee_or_modularity(sample, settings, rng), sample)


def _knee_or_modularity(
    sample: Sample, settings: PipelineSettings, rng: np.random.Generator
) -> ClusterCount:
    rows = _embed(sample, settings, DEFAULT_MAX_K)
    max_k = int(np.clip(rows.n_rows // _MIN_ROWS_PER_CLUSTER, 2, DEFAULT_MAX_K))
    if (n_distinct := count_distinct(LocalData.of(rows), 2 * max_k)) < 2:
        return ClusterCount({1: 0.0}, np.zeros(rows.n_rows, int))
    labels = _merge_by_distance(rows, max_k, n_distinct, rng)
    scores = _modularities(rows, labels, sample.profile.neighbour_fraction)
    by_modularity = ClusterCount(scores, labels[max(scores, key=scores.__getitem__)])

    curve, covers_every_k = _gaussian_curve(rows, labels[max(labels)]), n_distinct <= max_k
    features = sample.space.features
    has_patterns = 0 < np.count_nonzero(features.by_column(sample.spacing)) <= _MAX_PATTERN_COLUMNS
    if not has_patterns or features.n_columns > DEFAULT_MAX_K:
        curve = _extend_curve(curve, sample, settings, rng)
    knee = curve.knee(covers_every_k)
    if not has_patterns and rows.width <= _MAX_LOW_RANK:
        knee = _low_rank_knee(rows, curve, rng) or knee
    if not has_patterns or max(curve.gains) > DEFAULT_MAX_K:
        return knee or by_modularity

    # Latent classes assume independent columns, which centred rows never have.
    may_be_independent = not sample.centring.couples_columns
    if may_be_independent and (latent := _latent_class_curve(sample, [labels, curve.labels], rng)):
        return latent.knee(covers_every_k or max(latent.gains) < max_k) or by_modularity
    # Answer patterns can only move the Gaussian knee up, so trust it if it is the lower estimate.
    return knee if knee and knee.n_clusters <= by_modularity.n_clusters else by_modularity


def _embed(sample: Sample, settings: PipelineSettings, max_k: int) -> Matrix:
    """The search rows, on enough axes for `max_k` clusters."""
    if sample.profile.rank_follows_max_clusters:
        settings = replace(settings, rank=settings.rank or max_k + EXTRA_AXES)
    axes = settings.pilot_axes(sample, (max_k + EXTRA_AXES) // 2)
    return project_for_pilot(sample, axes, max_k).rows


def _merge_by_distance(
    rows: Matrix, max_k: int, start_k: int, rng: np.random.Generator, min_k: int = 2
) -> dict[int, Array]:
    """Labels for each k, from Ward merges with a few k-means steps between them.

    Starting from `start_k` clusters, far more than are wanted, avoids most poor local optima.
    """
    data, space = LocalData.of(rows), Euclidean.plain(rows.width)
    family, labels = Fuzzy(space, m=_NEARLY_HARD_M), {}
    (prototypes,) = kmeans_plusplus(family, rows, 1, start_k, rng)
    for k in range(start_k, min_k - 1, -1):
        if k <= max_k or k == start_k:
            fit = run_em(
                data, family.with_prototypes(prototypes[None]), _ITER_PER_MERGE, _MERGE_TOL
            )
            prototypes, mass = fit.family.prototypes[0], fit.mass[0]
        if k <= max_k:
            labels[k] = space.distances(rows, prototypes).argmin(axis=0)
        freed = merge_by_ward(prototypes, mass, space.weights)
        prototypes, mass = np.delete(prototypes, freed, axis=0), np.delete(mass, freed)
    return dict(sorted(labels.items()))


def _modularities(
    rows: Matrix, labels_by_k: dict[int, Array], neighbour_fraction: float
) -> dict[int, float]:
    """The modularity of each clustering in the nearest-neighbour graph of the first rows."""
    nodes = rows.take(slice(_MAX_GRAPH_ROWS))
    degree = min(max(int(neighbour_fraction * nodes.n_rows), _MIN_NEIGHBOURS), nodes.n_rows - 1)
    distances = Euclidean.plain(rows.width).pairwise(nodes, nodes)
    # Duplicates of a row always share its cluster, so they are its last choice of neighbour.
    distances[distances <= 1e-5 * distances.mean()] = distances.max() + 1
    neighbours, weights = nearest(distances, degree)[0], nodes.row_weights / nodes.row_weights.sum()
    scores = {}
    for k, labels in labels_by_k.items():
        sources, targets = labels[: nodes.n_rows], labels[neighbours]
        incoming = np.bincount(targets.ravel(), np.repeat(weights / degree, degree), k)
        volumes = (np.bincount(sources, weights, k) + incoming) / 2
        internal = (sources[:, None] == targets).mean(axis=1) @ weights
        scores[k] = float(internal - _RESOLUTION * volumes @ volumes)
    return scores


def _gaussian_curve(rows: Matrix, finest_labels: Array, min_k: int = 2) -> _LikelihoodCurve:
    """The curve of a tied-covariance mixture, by merging down from `finest_labels`.

    Unlike distance, the likelihood merges the halves of a large cluster before two small clusters,
    and it does not depend on the scales of the axes.
    """
    points = whiten(rows)[0]
    init = (finest_labels == np.unique(finest_labels)[:, None]) + 1e-6
    family = run_em_from(TiedGaussian(Euclidean.plain(points.width)), points, init[None], 1).family
    data, gains, labels = LocalData.of(points), {1: 0.0}, {}
    for k in range(len(init), min_k - 1, -1):
        fit = run_em(data, family, _ITER_PER_MERGE, 0)
        gains[k] = -float(fit.objective[0])
        labels[k] = fit.family.distances(points)[0].argmin(axis=0)
        family = _merge_by_likelihood(fit.family)
    penalty = _GAUSSIAN_BIC_FRACTION * _bic_penalty(rows.width + 1, rows)
    return _LikelihoodCurve(dict(sorted(gains.items())), labels, penalty, _GAUSSIAN_STEEP_STEP)


def _merge_by_likelihood(family: TiedGaussian) -> TiedGaussian:
    """Merge the two clusters whose union costs the least log-likelihood."""
    (axes,), (within,) = family.discriminants()
    (prototypes,), (shares,) = family.prototypes.copy(), family.shares.copy()
    means = prototypes @ axes.T / np.sqrt(within)
    entropy = np.add.outer(entr(shares), entr(shares)) - entr(np.add.outer(shares, shares))
    costs = np.log1p(ward_costs(means, shares, np.ones(len(axes)))) / 2 - entropy
    freed = merge_lowest_cost(prototypes, shares, costs)
    merged = replace(family, prototypes=prototypes[None], shares=shares[None])
    return merged.reordered(np.delete(np.arange(len(shares)), freed))


def _bic_penalty(n_parameters: int, rows: Matrix) -> float:
    """BIC's penalty on the log-likelihood, allowing for the design effect of uneven weights."""
    design_effect = float(np.mean(rows.row_weights**2))
    return design_effect * n_parameters * float(np.log(rows.n_rows / design_effect)) / 2


def _extend_curve(
    curve: _LikelihoodCurve, sample: Sample, settings: PipelineSettings, rng: np.random.Generator
) -> _LikelihoodCurve:
    """Move on to higher ranges of k for as long as the curve rises steeply."""
    max_k = DEFAULT_MAX_K
    limit = min(sample.rows.n_rows // _EXTENDED_MIN_ROWS_PER_CLUSTER, _EXTENDED_MAX_K)
    while max_k < limit and curve.still_rises():
        min_k, max_k = max_k - _TAIL_STEPS, min(int(_RANGE_GROWTH * max_k), limit)
        curve = _curve_between(_embed(sample, settings, max_k), min_k, max_k, rng)
    return curve


def _low_rank_knee(
    rows: Matrix, curve: _LikelihoodCurve, rng: np.random.Generator
) -> ClusterCount | None:
    """A knee beyond the default range, for many clusters in two or three dimensions.

    Those look like a uniform spread, or like stripes, until nearly all of them have been found.
    """
    max_k = min(rows.n_rows // _EXTENDED_MIN_ROWS_PER_CLUSTER // 2, _LOW_RANK_MAX_K)
    if max_k <= DEFAULT_MAX_K or curve.gains[max(curve.gains)] < curve.gains[curve.best_k]:
        return None
    higher = _curve_between(rows, DEFAULT_MAX_K - _TAIL_STEPS, max_k, rng)
    is_better = higher.penalised[higher.best_k] > curve.penalised[curve.best_k] + curve.penalty
    return higher.knee(may_be_last=False) if is_better else None


def _curve_between(
    rows: Matrix, min_k: int, max_k: int, rng: np.random.Generator
) -> _LikelihoodCurve:
    start_k = count_distinct(LocalData.of(rows), 2 * max_k)
    max_k = min(max_k, start_k)
    return _gaussian_curve(rows, _merge_by_distance(rows, max_k, start_k, rng, max_k)[max_k], min_k)


def _latent_class_curve(
    sample: Sample, starts: list[dict[int, Array]], rng: np.random.Generator
) -> _LikelihoodCurve | None:
    """The curve of latent classes, up to two past the best k. None for a table of measurements.

    Each of `starts` has initial labels by k.
    """
    table = sample.as_categorical(rows := sample.search_rows(), rng)
    if (family := latent_class_family(table)) is None:
        return None
    one_class = run_em_from(family, table.rows, np.ones((1, 1, rows.n_rows)), 2)
    penalty = _LATENT_BIC_FRACTION * _bic_penalty(one_class.family.n_parameters + 1, rows)
    curve = _LikelihoodCurve({1: 0.0}, {}, penalty, _LATENT_STEEP_STEP)

    def fit_and_record(inits: Array) -> Array:
        fit = run_em_from(family, table.rows, inits + 1e-3, _LATENT_MAX_ITER, _LATENT_TOL).best()
        k, gain = inits.shape[1], float(one_class.objective[0] - fit.objective[0])
        membership = fit.family.memberships(table.rows)
        if gain > curve.gains.get(k, -np.inf):
            curve.gains[k], curve.labels[k] = gain, membership.argmax(axis=0)
        return membership

    memberships = {}
    for k in starts[0]:
        inits = [labels[k] == np.arange(k)[:, None] for labels in starts if k in labels]
        memberships[k] = fit_and_record(np.array(inits))
        if curve.best_k <= k - 2:
            break
    if curve.best_k > 2:  # the last class may only have made up for a poor start with one fewer
        fit_and_record(_merge_most_overlapping(memberships[curve.best_k])[None])
    return curve


def _merge_most_overlapping(membership: Array) -> Array:
    overlap = np.triu(membership @ membership.T, 1) / (membership.sum(axis=1) + 1e-30)
    kept, freed = np.unravel_index(overlap.argmax(), overlap.shape)
    membership[kept] += membership[freed]
    return np.delete(membership, freed, axis=0)


def _merge_missingness_splits(count: ClusterCount, sample: Sample) -> ClusterCount:
    """Merge clusters that differ only in which columns their rows answered.

    Rows that lack the same columns, as after a break-off or in a split ballot, are all displaced in
    the same way. Each real cluster then appears a second time among them.
    """
    if not sample.rows.has_missing or count.n_clusters < 3:
        return count
    space, features = sample.space, sample.space.features
    labels = np.unique(count.labels, return_inverse=True)[1]
    one_hot = (labels == np.arange(labels.max() + 1)[:, None]).astype(sample.rows.dtype)
    sums, sizes = sample.first_rows(len(labels)).sums(one_hot), one_hot.sum(axis=1)
    observed = features.by_feature(1 - sums[:, features.width :] / sizes[:, None])
    imputed_means = space.centre_sums(sums, sizes) / sizes[:, None]
    means = imputed_means / np.maximum(observed, 1e-6)
    variances = space.weights * features.variance
    order = np.argsort(-sizes * (observed @ variances), kind="stable")
    kept, merged_into = [order[0]], np.arange(len(sizes))
    for cluster in order[1:]:
        in_both = np.minimum(observed[kept], observed[cluster])
        shared = in_both @ variances / np.maximum(variances.sum(), 1e-30)
        distances = (in_both * np.square(means[kept] - means[cluster])) @ space.weights
        imputed = np.square(imputed_means[kept] - imputed_means[cluster]) @ space.weights
        is_comparable = shared > _MIN_SHARED_VARIANCE
        ratios = np.where(is_comparable, distances / (shared * imputed + 1e-30), np.inf)
        if ratios.min() < _MAX_OBSERVED_DISTANCE:
            merged_into[cluster] = kept[ratios.argmin()]
        else:
            kept.append(cluster)
    if len(kept) == len(sizes):
        return count
    scores = {k: score for k, score in count.scores.items() if k <= max(len(kept), 2)}
    return ClusterCount(scores, merged_into[labels]) if scores else count
