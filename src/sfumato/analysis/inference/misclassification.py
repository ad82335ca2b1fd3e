"""How often a mixture's labels are wrong, and how precisely that is known.

The three-step corrections undo the matrix D, in which D[c, a] is the probability that a member of
class c is assigned to cluster a. D comes from the fitted model, so its error belongs in their
standard errors. That error is given as each row's *influence*: its term in the linear
approximation of the estimate. The variance of an estimate is the sum of its squared influences.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from sfumato.arrays import Array, spans
from sfumato.blocks.matrix import Matrix
from sfumato.columns.encoding.encoder import collect
from sfumato.engines.data import Data, Statistics, draw_rows
from sfumato.families.base import apply_row_weights, restore_family
from sfumato.families.gaussian import FullGaussian
from sfumato.families.mixture import Mixture
from sfumato.families.nested import shares_of_first
from sfumato.model import Model

# With D's smallest singular value below this, the correction would multiply noise by over 20.
_LEAST_SINGULAR_VALUE = 0.05
_STEP = 0.004  # of the central difference: far above float32's rounding, and still nearly linear
_TOLERANCE, _MAX_ITER = 5e-4, 500  # influences that grow by less in an iteration have settled
_FITTED_ROWS = 5000  # enough for a direction in the parameters, which all rows are then scored on
_CELLS_AT_A_TIME = 2**23


def posteriors(model: Model, rows: Matrix) -> Statistics:
    """The posterior (rows, clusters) without tempering, which would overcorrect, and the labels."""
    untempered = replace(model, family=model.family.tempered(1.0))  # type: ignore[attr-defined]
    transformed = model.apply_transforms(rows)
    return untempered.memberships(transformed)[0], *model.labels(transformed)


def joint_counts(posterior: Array, labels: Array, weights: Array) -> Array:
    """(classes, clusters) the expected weight of each class's members that each cluster gets."""
    return posterior.T @ (np.eye(posterior.shape[1])[labels] * weights[:, None])


def error_matrix(counts: Array) -> Array | None:
    """D from `joint_counts`, or None if the labels cannot tell the classes apart."""
    matrix = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1e-300)
    return matrix if np.linalg.svd(matrix, compute_uv=False)[-1] >= _LEAST_SINGULAR_VALUE else None


def error_matrix_of(model: Model, data: Data) -> Array | None:
    """D over all rows. None if the memberships are no probabilities, or D cannot be undone."""
    if not model.family.gives_probabilities:
        return None
    return error_matrix(data.total(partial(_chunk_counts, model))[0])


def _chunk_counts(model: Model, chunk: Matrix) -> Statistics:
    posterior, labels = posteriors(model, chunk)
    return (joint_counts(posterior.astype(float), labels, chunk.answered_weights),)


@dataclass(frozen=True)
class Misclassification:
    """The second of the three steps, for rows in memory that all have weight and answers."""

    labels: Array  # (rows,)
    weights: Array  # (rows,)
    matrix: Array  # (classes, clusters) D
    influence: Array  # (rows, classes, clusters) on D, for each unit of a row's weight
    are_frequencies: bool  # whether a weight counts as that many rows

    @classmethod
    def of(cls, model: Model, rows: Matrix, are_frequencies: bool) -> "Misclassification":
        posterior, labels = collect(rows, partial(posteriors, model))
        posterior, weights = posterior.astype(float), rows.row_weights.astype(float)
        counts = joint_counts(posterior, labels, weights)
        if (matrix := error_matrix(counts)) is None:
            raise ValueError(
                "The clusters overlap so much, or one has so few of these rows, that their "
                "assignment cannot be corrected. Fit fewer clusters."
            )
        on_counts = posterior[:, :, None] * np.eye(len(matrix))[labels][:, None]
        on_counts += _influence_through_fit(model, rows, labels)
        on_counts -= matrix * on_counts.sum(axis=2, keepdims=True)
        on_counts /= counts.sum(axis=1, keepdims=True)
        return cls(labels, weights, matrix, on_counts, are_frequencies)

    @cached_property
    def inverse(self) -> Array:
        return np.linalg.inv(self.matrix)

    def covariance(self, influence: Array, slopes: Array) -> Array:
        """The covariance of some estimates, with the error of D.

        `influence` (rows, estimates) holds for a known D, and `slopes` (classes, clusters,
        estimates) are the estimates' derivatives by D.
        """
        influence = influence + np.tensordot(self.influence, slopes, 2)
        scale = self.weights if self.are_frequencies else self.weights**2
        return (influence.T * scale) @ influence


def _influence_through_fit(model: Model, rows: Matrix, labels: Array) -> Array:
    """(rows, classes, clusters) how each row moves `joint_counts` by moving the parameters.

    For a statistic g, that is the row's score times the inverse information times g's gradient.
    The last two factors are the direction in which the maximum of (log-likelihood + t g) moves
    with t. EM finds that maximum, and the change in the row's log-likelihood there is the whole
    product. So no family has to supply derivatives. The transforms are taken as known, and so is
    a split that was made after the fit.
    """
    family, rows = _as_maximum_likelihood(model, rows.n_rows), model.apply_transforms(rows)
    k = model.family.n_clusters
    positions = draw_rows(rows.n_rows, None, _FITTED_ROWS, np.random.default_rng(0))
    sample, influence = rows.take(positions), np.zeros((rows.n_rows, k, k))
    shares = shares_of_first(model.family, sample)
    # A cluster's counts add up to its size, which is fixed. So the diagonal follows from the rest.
    classes, clusters = np.nonzero(~np.eye(k, dtype=bool))
    cells_each = 2 * k * max(sample.n_rows, rows.width)
    for batch in spans(len(classes), _CELLS_AT_A_TIME // cells_each):
        is_cluster = clusters[batch, None, None] == labels[positions]
        tilted = _maximise_tilted(family, sample, shares[classes[batch]] * is_cluster)
        (slopes,) = collect(rows, partial(_likelihood_slopes, tilted))
        influence[:, classes[batch], clusters[batch]] = slopes
    influence[:, np.arange(k), np.arange(k)] = -influence.sum(axis=1)
    return influence - np.average(influence, axis=0, weights=rows.row_weights)


def _as_maximum_likelihood(model: Model, n_rows: int) -> Any:
    """The family as a model file holds it, so that a loaded model gives the same errors."""
    assert model.columns is not None
    features = model.family.space.features
    family = restore_family(model.family.first_fit.record(), features, model.columns.features)
    assert isinstance(family, Mixture)
    if isinstance(family, FullGaussian):
        family = replace(family, n_rows=n_rows)
    return replace(family.tempered(1.0), mean_nll=np.full(1, np.inf))


def _maximise_tilted(family: Any, rows: Matrix, counted: Array) -> Any:
    """Two restarts for each statistic, tilted up and down by `_STEP`.

    A statistic is the sum of the posteriors that `counted` (statistics, classes, rows) weighs. Its
    gradient is a sum of the classes' scores, as the likelihood's is, so it adds to their weights.
    """
    posterior = family.e_step(rows)[0]
    tilt = _STEP * posterior * (counted - (posterior * counted).sum(axis=1, keepdims=True))
    tilt = np.concatenate([tilt, -tilt]).astype(posterior.dtype)
    family, before = family.take(np.zeros(len(tilt), np.int64)), 0.0
    for iteration in range(_MAX_ITER):
        resp, cost = family.e_step(rows)
        size = np.linalg.norm(np.subtract(*np.split(cost, 2)), axis=1)
        if iteration and abs(size - before).sum() <= _TOLERANCE * max(size.sum(), _STEP):
            break
        resp += tilt
        objective, resp = apply_row_weights(rows, resp.clip(0, out=resp), cost)
        family, before = family.m_step((objective, *family.sums(rows, resp))), size
    return family


def _likelihood_slopes(tilted: Any, chunk: Matrix) -> Statistics:
    """(rows, statistics) the derivative of each row's log-likelihood by the tilt."""
    up, down = np.split(tilted.e_step(chunk)[1], 2)
    return ((down - up).T / (2 * _STEP),)
