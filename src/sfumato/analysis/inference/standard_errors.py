"""Standard errors of a latent class model, from the observed information by Louis's identity.

A class's parameters are a logit for each level, a mean for each other feature, the variances or
covariances of the normal features, and the logit of its share. The information is what known
classes would give, less the variance of the scores over each row's possible classes.
"""

from typing import NamedTuple

import numpy as np

from sfumato.arrays import Array, spans
from sfumato.blocks.matrix import Matrix
from sfumato.estimators.weights import SampleSize
from sfumato.families.latent_class import LatentClasses
from sfumato.families.latent_profile import CorrelatedProfiles, LatentProfiles

MOST_PARAMETERS = 3000  # the work grows with their square for each row
# A probability or rate that fewer rows are expected to show is on the boundary, and taken as known.
_BOUNDARY_ROWS = 0.05
_SINGULAR = 1e-7  # an eigenvalue of the information, scaled to a unit diagonal, that counts as 0
_CELLS_AT_A_TIME = 2**21


class StandardErrors(NamedTuple):
    """In the units of the features. NaN where the rows do not determine an estimate."""

    shares: Array  # (classes,)
    prototypes: Array  # (classes, features)
    spreads: Array  # (classes, pairs), as `normal_pairs` lists them


def normal_pairs(family: LatentClasses) -> tuple[Array, Array]:
    """The two features of each variance or covariance."""
    normal = np.flatnonzero(family.is_normal)
    if not isinstance(family, CorrelatedProfiles):
        return normal, normal
    first, second = np.triu_indices(len(normal))
    return normal[first], normal[second]


def spreads(family: LatentClasses) -> Array:
    """(classes, pairs) the variances and covariances."""
    if not isinstance(family, CorrelatedProfiles):
        return family.variances[0][:, family.is_normal]
    return family.covariances[0][:, *np.triu_indices(int(family.is_normal.sum()))]


def feature_variances(family: LatentClasses) -> Array:
    """(classes, features) the variance of a number, and the probability of a level."""
    means = family.prototypes[0].astype(float)
    poisson = (means - family.zeros) * family.units
    variances = np.select([family.is_level, family.is_count], [means, poisson], family.variances[0])
    return np.maximum(variances, 1e-100)


def standard_errors(
    family: LatentClasses, rows: Matrix, size: SampleSize, answered: Array, prior_rows: float
) -> StandardErrors:
    """`rows` may be a sample of those that `size` counts. Sampling weights get the sandwich.

    `answered` (classes, features) is the expected number of each class's rows that have a feature.
    """
    free = _free_parameters(family, answered)
    weights = rows.row_weights * (size.n / rows.row_weights.sum(dtype=float))
    is_sampling = size.weight_type == "sampling"
    information, meat = _information(family, rows, weights, free, prior_rows, is_sampling)
    covariance, is_undetermined = _inverse(information)
    if is_sampling:
        covariance = covariance @ meat @ covariance * (size.n / (weights @ weights))
    covariance[is_undetermined] = covariance[:, is_undetermined] = np.nan
    covariance = np.pad(covariance, (0, 1))  # a fixed parameter has the index -1

    features = family.space.features
    variances = np.diagonal(covariance)[free]
    for column in np.flatnonzero(features.nominal):
        levels = slice(*features.starts[column : column + 2])
        chances = family.prototypes[0, :, levels]
        variances[:, levels] = _through_softmax(chances, free[:, levels], covariance)
    shares = _through_softmax(family.shares, free[None, :, -1], covariance)[0]
    errors = np.sqrt(variances.clip(0))
    return StandardErrors(np.sqrt(shares.clip(0)), *np.split(errors[:, :-1], [features.width], 1))


def is_on_boundary(family: LatentClasses, answered: Array) -> Array:
    """(classes, features) whether a probability or a Poisson rate is as good as 0."""
    expected = feature_variances(family) / np.where(family.is_count, family.units**2, 1) * answered
    return ~family.is_normal & (expected < _BOUNDARY_ROWS)


def _free_parameters(family: LatentClasses, answered: Array) -> Array:
    """(classes, parameters) the index of each among the free parameters, or -1 if it is fixed.

    Logits are against the likeliest level, and the largest class. Tied variances share an index.
    """
    features, k, pairs = family.space.features, family.n_clusters, normal_pairs(family)[0]
    is_fixed = np.zeros((k, features.width + len(pairs) + 1), bool)
    of_spreads = slice(features.width, -1)
    is_fixed[:, : features.width] = is_on_boundary(family, answered)
    for column in np.flatnonzero(features.nominal):
        start, stop = features.starts[column : column + 2]
        is_fixed[np.arange(k), start + family.prototypes[0, :, start:stop].argmax(axis=1)] = True
    is_fixed[family.shares[0].argmax(), -1] = True
    places = np.arange(is_fixed.size).reshape(is_fixed.shape)
    if isinstance(family, LatentProfiles):
        is_fixed[:, of_spreads] = family.is_at_bound[0][:, pairs]
        if family.is_tied:
            places[:, of_spreads] = places[0, of_spreads]
    # One share is always fixed, so -1 is the first of the distinct values.
    return np.unique(np.where(is_fixed, -1, places), return_inverse=True)[1] - 1


def _information(
    family: LatentClasses,
    rows: Matrix,
    weights: Array,
    free: Array,
    prior_rows: float,
    with_meat: bool,
) -> tuple[Array, Array]:
    """The observed information, and the sandwich's sum of the weighted scores' outer products."""
    n_free, shares = free.max() + 1, family.shares[0]
    information, meat = np.zeros((2, n_free + 1, n_free + 1))  # the last takes fixed parameters
    of_shares = np.ix_(free[:, -1], free[:, -1])
    information[of_shares] += weights.sum() * (np.diag(shares) - np.outer(shares, shares))
    for batch in spans(rows.n_rows, _CELLS_AT_A_TIME // free.size):
        chunk, weight = rows.take(batch), weights[batch]
        cells, observed = family.dense_cells(chunk)
        posterior, mean_scores = family.memberships(chunk), np.zeros((n_free + 1, chunk.n_rows))
        for c, mass in enumerate(posterior * weight):
            prior = prior_rows if batch.start == 0 else 0
            scores, known = _class_terms(family, c, cells, observed, mass, prior)
            information[np.ix_(free[c], free[c])] += known - (scores.T * mass) @ scores
            mean_scores[free[c]] += scores.T * posterior[c]
        scaled = mean_scores * np.sqrt(weight)
        information += scaled @ scaled.T
        if with_meat:
            mean_scores[free[:, -1]] -= shares[:, None]
            mean_scores *= weight
            meat += mean_scores @ mean_scores.T
    return information[:-1, :-1], meat[:-1, :-1]


def _class_terms(
    family: LatentClasses, c: int, cells: Array, observed: Array, mass: Array, prior_rows: float
) -> tuple[Array, Array]:
    """The scores (rows, parameters) in class `c`, and its information if `mass` were known."""
    features, is_level, normal = family.space.features, family.is_level, family.is_normal
    means, variances = family.prototypes[0, c].astype(float), feature_variances(family)[c]
    offsets, counts = (cells - means) * observed, mass @ observed + prior_rows * is_level
    scores = np.ones((len(cells), features.width + len(normal_pairs(family)[0]) + 1))
    known, of_means = np.zeros((scores.shape[1],) * 2), slice(features.width)
    scores[:, of_means] = offsets / np.where(is_level, 1, variances)
    share_a_column = (features.column[:, None] == features.column) & is_level
    known[of_means, of_means] = np.diag(counts * np.where(is_level, means, 1 / variances))
    known[of_means, of_means] -= share_a_column * np.outer(counts * means, means)
    of_spreads = np.arange(features.width, len(known) - 1)
    if isinstance(family, CorrelatedProfiles):
        both = np.append(np.flatnonzero(normal), of_spreads)
        scores[:, both], known[np.ix_(both, both)] = _multivariate_terms(
            family.covariances[0, c], offsets[:, normal], observed[:, normal], mass
        )
    else:
        variances = variances[normal]
        excess = offsets[:, normal] ** 2 - observed[:, normal] * variances
        scores[:, of_spreads] = excess / (2 * variances**2)
        known[of_spreads, of_spreads] = counts[normal] / (2 * variances**2)
    return scores, known


def _multivariate_terms(
    covariance: Array, offsets: Array, observed: Array, mass: Array
) -> tuple[Array, Array]:
    """As `_class_terms`, for the means and then the upper triangle of a covariance matrix.

    With P the precision matrix of a row's observed cells and s = P (x - mean), the scores are s
    and (s s' - P) / 2. Their negative derivatives are sums of P, of P s (`third`), and of
    P (s s' - P / 2) (`fourth`). A covariance stands twice in the matrix, and a variance once.
    """
    width, (a, b) = len(covariance), np.triu_indices(len(covariance))
    patterns, inverse = np.unique(observed, axis=0, return_inverse=True)
    has_both = patterns[:, :, None] & patterns[:, None]
    precisions = np.linalg.inv(np.where(has_both, covariance, np.eye(width))) * has_both
    precisions = precisions[inverse.ravel()]
    slopes, halved = np.einsum("rab,rb->ra", precisions, offsets), np.where(a == b, 0.5, 1)
    squares = slopes[:, :, None] * slopes[:, None]
    scores = np.hstack([slopes, (squares - precisions)[:, a, b] * halved])
    weighted = precisions.T * mass
    third = weighted @ slopes
    mixed = (third[:, a, b] + third[:, b, a]) * halved
    fourth = np.tensordot(weighted, squares - precisions / 2, 1)
    orders = (a, b), (b, a)
    of_pairs = sum(fourth[i[:, None], m, j[:, None], n] for i, j in orders for m, n in orders)
    of_pairs = of_pairs * np.outer(halved, halved)
    return scores, np.block([[weighted.sum(axis=2), mixed], [mixed.T, of_pairs]])


def _inverse(information: Array) -> tuple[Array, Array]:
    """The inverse where the likelihood curves down, and which parameters have a part elsewhere."""
    scale = 1 / np.sqrt(np.maximum(np.abs(np.diagonal(information)), 1e-100))
    values, axes = np.linalg.eigh(information * np.outer(scale, scale))
    is_flat = values < _SINGULAR
    root = axes[:, ~is_flat] / np.sqrt(values[~is_flat]) * scale[:, None]
    return root @ root.T, np.square(axes[:, is_flat]).sum(axis=1) > _SINGULAR


def _through_softmax(chances: Array, free: Array, covariance: Array) -> Array:
    """The delta method: the variances of `chances` (sets, levels), whose logits are at `free`."""
    jacobian = chances[:, :, None] * (np.eye(chances.shape[1]) - chances[:, None])
    return ((jacobian @ covariance[free[:, :, None], free[:, None]]) * jacobian).sum(axis=2)
