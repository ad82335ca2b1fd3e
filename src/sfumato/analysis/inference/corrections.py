"""The third step: class means and a multinomial logit, corrected for wrong labels.

Means take the weights of Bolck, Croon and Hagenaars, which assume nothing of the outcome's
distribution. The logit maximises the likelihood of the labels, since negative weights can leave a
weighted logit with no maximum.
"""

import numpy as np
import scipy
from scipy.special import chdtrc, softmax

from sfumato.analysis.inference.misclassification import Misclassification
from sfumato.arrays import Array

# A coefficient with a greater variance for one row, in standard units, has run off to infinity.
_UNBOUNDED_VARIANCE = 1e6


def class_means(errors: Misclassification, y: Array, answered: Array) -> tuple[Array, Array]:
    """The means (classes, columns) of `y` in the `answered` rows, and their flat covariance."""
    bch = errors.inverse[errors.labels] * answered[:, None]
    weighted = bch * errors.weights[:, None]
    sizes = weighted.sum(axis=0)[:, None]
    means = weighted.T @ y / sizes
    residuals = (y[:, None] - means) / sizes
    slopes = -np.einsum("ac,tcl->tacl", errors.inverse, np.tensordot(weighted.T, residuals, 1))
    residuals *= bch[:, :, None]
    flat_slopes = slopes.reshape(*errors.matrix.shape, -1)
    return means, errors.covariance(residuals.reshape(len(y), -1), flat_slopes)


def class_logit(
    errors: Misclassification, x: Array, complete: Array, reference: int
) -> tuple[Array, Array]:
    """Coefficients (other classes, 1 + columns of `x`) with the intercept first, and their flat
    covariance. One without a finite estimate is NaN.
    """
    weights = errors.weights * complete / (errors.weights @ complete)
    centre = weights @ x
    deviation = np.sqrt(weights @ (x - centre) ** 2)
    design = np.column_stack([np.ones(len(x)), (x - centre) / deviation])
    others = np.delete(np.arange(len(errors.matrix)), reference)
    label_chances = errors.matrix.T[errors.labels] + 1e-300

    def chances(flat: Array) -> tuple[Array, Array, Array]:
        """Of each class given x, and given the label too; and of the label."""
        logits = np.insert(design @ flat.reshape(len(others), -1).T, reference, 0, axis=1)
        prior = softmax(logits, axis=1)
        likelihood = (prior * label_chances).sum(axis=1, keepdims=True)
        return prior, prior * label_chances / likelihood, likelihood

    def loss(flat: Array) -> tuple[float, Array]:
        prior, posterior, likelihood = chances(flat)
        gradient = ((prior - posterior)[:, others].T * weights) @ design
        return -weights @ np.log(likelihood[:, 0]), gradient.ravel()

    def information(flat: Array) -> Array:
        prior, posterior = (part[:, others] for part in chances(flat)[:2])
        blocks = [
            [(design.T * (weights * cell)) @ design for cell in _curvature(prior, posterior, c).T]
            for c in range(len(others))
        ]
        return np.block(blocks)

    start = np.zeros(len(others) * design.shape[1])
    flat = scipy.optimize.minimize(
        loss, start, jac=True, hess=information, method="trust-exact", options={"gtol": 1e-10}
    ).x
    prior, posterior, likelihood = chances(flat)
    scores = (posterior - prior)[:, others, None] * (design * complete[:, None])[:, None]
    slopes = np.zeros((*errors.matrix.shape, len(flat)))
    for t, by_class in enumerate((weights[:, None] * prior / likelihood).T):
        shifts = ((others == t) - posterior[:, others]) * by_class[:, None]
        for a in range(len(errors.matrix)):
            assigned = errors.labels == a
            slopes[t, a] = (shifts[assigned].T @ design[assigned]).ravel()

    # From standard units back to those of `x`.
    rescale = np.diag(np.append(1, 1 / deviation))
    rescale[0, 1:] = -centre / deviation
    rescale = np.kron(np.eye(len(others)), rescale)
    values, axes = np.linalg.eigh(information(flat))
    inverse = rescale @ (axes / np.maximum(values, _UNBOUNDED_VARIANCE**-2)) @ axes.T
    is_unbounded = (inverse * rescale).sum(axis=1) > _UNBOUNDED_VARIANCE * (rescale**2).sum(axis=1)
    influence = scores.reshape(len(x), -1) / (errors.weights @ complete)
    covariance = errors.covariance(influence @ inverse.T, slopes @ inverse.T)
    covariance[is_unbounded] = covariance[:, is_unbounded] = np.nan
    return np.where(is_unbounded, np.nan, rescale @ flat).reshape(len(others), -1), covariance


def _curvature(prior: Array, posterior: Array, c: int) -> Array:
    """(rows, classes) the row `c` of the prior's covariance matrix less the posterior's."""
    is_c = np.arange(prior.shape[1]) == c
    return prior[:, [c]] * (is_c - prior) - posterior[:, [c]] * (is_c - posterior)


def wald_test(estimates: Array, covariance: Array) -> tuple[float, int, float]:
    """The statistic, degrees of freedom and p-value for the hypothesis that all are 0."""
    errors = np.sqrt(np.diag(covariance).clip(0))
    if not len(estimates) or not (np.isfinite(estimates) & (errors > 0)).all():
        return np.nan, len(estimates), np.nan
    z, correlation = estimates / errors, covariance / np.outer(errors, errors)
    statistic = float(z @ np.linalg.pinv(correlation, hermitian=True) @ z)
    return statistic, len(z), float(chdtrc(len(z), statistic))
