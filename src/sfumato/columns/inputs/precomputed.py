"""Precomputed kernel matrices. Each row's K(x, x) is stored in `Matrix.residuals`."""

from typing import Any

import numpy as np
from sklearn.utils import check_array

from sfumato.arrays import Array
from sfumato.blocks.matrix import Matrix
from sfumato.columns.inputs.containers import check_weights, refuse_lazy
from sfumato.columns.inputs.distances import are_distances


def _as_gram(X: Any) -> Array:
    refuse_lazy(X)
    return check_array(X, dtype=[np.float64, np.float32], input_name="the precomputed kernel")


def _is_symmetric(gram: Array) -> bool:
    if gram.shape[0] != gram.shape[1]:
        return False
    probe = np.random.default_rng(0).random(len(gram), gram.dtype)
    left, right = gram @ probe, probe @ gram
    return bool(np.linalg.norm(left - right) <= 1e-4 * np.linalg.norm(left))


def training_gram(X: Any, sample_weight: Any) -> Matrix:
    gram = _as_gram(X)
    if not _is_symmetric(gram):
        raise ValueError(
            f'kernel="precomputed" needs the square, symmetric matrix K(rows, rows); this one has '
            f"shape {gram.shape} and is not symmetric."
        )
    if are_distances(gram):
        raise ValueError(
            'kernel="precomputed" takes similarities, but these are distances. Pass '
            'kernel="distances".'
        )
    weights = check_weights(sample_weight, len(gram))
    return Matrix.of(gram, weights=weights, residuals=np.diagonal(gram).copy())


def new_gram(X: Any, sample_weight: Any, width: int, diagonal_optional: bool, owner: str) -> Matrix:
    """`X` is K(new rows, training rows), or a pair of that and the new rows' K(x, x)."""
    is_pair = isinstance(X, tuple) and len(X) == 2 and np.ndim(X[0]) == 2
    gram = _as_gram(X[0] if is_pair else X)
    if gram.shape[1] != width:
        raise ValueError(
            f"X has {gram.shape[1]} features, but {owner} is expecting {width} features as input: "
            "the kernel with each training row."
        )
    if is_pair:
        diagonal = np.asarray(X[1], gram.dtype)
    elif _is_symmetric(gram):  # the training rows again
        diagonal = np.diagonal(gram)
    elif diagonal_optional:
        diagonal = np.ones(len(gram), gram.dtype)
    else:
        raise ValueError(
            "This kernel's diagonal is not 1, so memberships need K(x, x) of the new rows. "
            "Pass the pair (K, diagonal)."
        )
    if diagonal.shape != (len(gram),) or not np.isfinite(diagonal).all():
        raise ValueError(
            f"The diagonal must be {len(gram)} finite numbers; got shape {diagonal.shape}."
        )
    return Matrix.of(gram, weights=check_weights(sample_weight, len(gram)), residuals=diagonal)
