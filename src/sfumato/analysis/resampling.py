"""`stability`: whether each cluster comes back when the model is fitted to other rows."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from sfumato.analysis.description import check_count
from sfumato.analysis.profiles import ratio
from sfumato.analysis.scored import Scored, check_clusterer, score_table
from sfumato.arrays import Array
from sfumato.blocks.matrix import Matrix
from sfumato.columns.precomputed import training_gram
from sfumato.engines.data import draw_rows
from sfumato.engines.threads import parallel_map, running
from sfumato.estimators.parameters import generator_of
from sfumato.estimators.reuse import refitted_labels

STABLE, FAIR = 0.75, 0.6  # Hennig's (2007) marks for the mean Jaccard index
POOL_ROWS = 10_000
_ROUND, _MOST_ROUNDS = 4, 3
_WORK_FOR_ONE_ROUND = 2**21  # vector operations in a pass; beyond, more rounds take seconds

# Fits afresh, with a seed, to some rows of the pool, with their weights, and labels the whole pool.
Refit = Callable[[int, Array, Array | None], Array | None]


def stability(
    model: Any,
    table: Any,
    sample_weight: Any = None,
    *,
    n_resamples: int | str = "auto",
    random_state: Any = 0,
) -> pd.DataFrame:
    """Fit the model afresh to random halves of the rows, and look for each cluster again.

    Only the number of clusters is held fixed: column weights, the kernel and m are chosen anew.
    Beyond 10,000 rows, the halves are those of a sample of that size.

    Parameters
    ----------
    model : fitted clusterer
        Any of sfumato's.
    table : DataFrame, array, sparse matrix or Dask collection
        For a precomputed kernel, the kernel matrix of the training rows.
    sample_weight : array-like of shape (n_rows,), default=None
        How much each row counts.
    n_resamples : int or "auto", default="auto"
        "auto" takes 4 to 12, and stops when every cluster's grade is clear. A large job gets 4.
    random_state : int or generator, default=0
        Draws the halves and seeds the refits.

    Returns
    -------
    by_cluster : DataFrame of shape (n_clusters, 4)
        The `stability`, which is the mean overlap (Jaccard index, 0 to 1) with the closest cluster
        of a refit; the `lowest` overlap; the number of `resamples`; and the `grade`: "stable" from
        0.75, "fair" from 0.6, "unstable" below, and "unknown" if there were too few rows.

    References
    ----------
    Hennig (2007). Cluster-wise assessment of cluster stability. Computational Statistics & Data
    Analysis 52, 258-271.

    Examples
    --------
    >>> import sfumato
    >>> table, _ = sfumato.datasets.make_survey()
    >>> model = sfumato.WeightedKernelFCM(4, random_state=0).fit(table)
    >>> sfumato.stability(model, table)["grade"].tolist()
    ['stable', 'stable', 'stable', 'stable']
    """
    check_clusterer(model)
    if n_resamples != "auto":
        check_count("n_resamples", n_resamples)
    rng = generator_of(random_state)
    with running(model.n_jobs):
        if hasattr(model, "columns_"):
            return stability_of(score_table(model, table, sample_weight), n_resamples, rng)
        return _stability_of_kernel(model, table, sample_weight, n_resamples, rng)


def stability_of(scored: Scored, n_resamples: int | str, rng: np.random.Generator) -> pd.DataFrame:
    chosen = scored.draw(max(POOL_ROWS, 40 * scored.n_clusters), rng)
    model, pool = scored.estimator, scored.rows.take(chosen)

    def refit(seed: int, half: Array, weights: Array | None) -> Array | None:
        return refitted_labels(model, replace(pool.take(half), weights=weights), pool, seed)

    work = pool.n_rows * (sum(block.cost for block in pool.blocks) + 4 * scored.n_clusters)
    if n_resamples == "auto" and work > _WORK_FOR_ONE_ROUND:
        n_resamples = _ROUND
    return _resample(model, refit, scored.labels[chosen], pool.weights, n_resamples, rng)


def _stability_of_kernel(
    model: Any, kernel: Any, sample_weight: Any, n_resamples: int | str, rng: np.random.Generator
) -> pd.DataFrame:
    labels = model.predict(kernel)
    if np.shape(kernel)[0] != np.shape(kernel)[1]:
        raise ValueError(f"Pass the square kernel of the training rows, not {np.shape(kernel)}.")
    gram = training_gram(kernel, sample_weight)
    chosen = draw_rows(gram.n_rows, gram.weights, POOL_ROWS, rng)
    pool = gram.take(chosen)

    def refit(seed: int, half: Array, weights: Array | None) -> Array | None:
        rows = Matrix.of(pool.values[:, chosen[half]], residuals=pool.residuals)
        return refitted_labels(model, replace(rows.take(half), weights=weights), rows, seed)

    return _resample(model, refit, labels[chosen], pool.weights, n_resamples, rng)


def _resample(
    model: Any,
    refit: Refit,
    labels: Array,
    weights: Array | None,
    n_resamples: int | str,
    rng: np.random.Generator,
) -> pd.DataFrame:
    n_clusters = model.n_clusters_

    def overlap(seed: int) -> Array:
        half = _half(len(labels), weights, np.random.default_rng(seed))
        found = refit(seed, *half) if len(half[0]) >= n_clusters else None
        if found is None:
            return np.full(n_clusters, np.nan)
        return best_overlaps(labels, found, weights, n_clusters)

    overlaps: list[Array] = []
    rounds = [_ROUND] * _MOST_ROUNDS if isinstance(n_resamples, str) else [n_resamples]
    for size in rounds:
        overlaps += parallel_map(overlap, rng.integers(2**31, size=size).tolist())
        if _grades_are_clear(pd.DataFrame(overlaps)):
            break
    return _summary(pd.DataFrame(overlaps))


def _half(
    n_rows: int, weights: Array | None, rng: np.random.Generator
) -> tuple[Array, Array | None]:
    """Positions and weights of a half, which varies as much as a bootstrap sample does.

    A bootstrap's repeated rows would be each other's nearest neighbours. Small whole weights may
    be counts of repeats, and a table of a few distinct rows needs those halved, not its rows.
    """
    if weights is not None and not np.any(weights % 1) and n_rows <= 200:
        counts = rng.binomial(weights.astype(np.int64), 0.5)
        return np.flatnonzero(counts), counts[counts > 0].astype(np.float64)
    half = draw_rows(n_rows, None, (n_rows + 1) // 2, rng)
    return half, None if weights is None else weights[half]


def best_overlaps(labels: Array, others: Array, weights: Array | None, n_clusters: int) -> Array:
    """Each cluster's Jaccard index with the closest of the `others`; NaN if it has no rows."""
    shared = np.bincount(labels * n_clusters + others, weights, n_clusters**2)
    shared = shared.reshape(n_clusters, n_clusters)
    sizes = shared.sum(axis=1, keepdims=True)
    either = np.where(sizes > 0, sizes + shared.sum(axis=0) - shared, 0)
    return ratio(shared, either).max(axis=1)


def _grades_are_clear(overlaps: pd.DataFrame) -> bool:
    distances = np.abs(overlaps.mean().to_numpy()[:, None] - [STABLE, FAIR]).min(axis=1)
    return not np.any(distances < 3 * overlaps.sem().to_numpy())


def not_measured(n_clusters: int) -> pd.DataFrame:
    return _summary(pd.DataFrame([np.full(n_clusters, np.nan)]))


def _summary(overlaps: pd.DataFrame) -> pd.DataFrame:
    mean = overlaps.mean().round(12)
    shown = mean.round(2)  # so that a grade never contradicts the figure beside it
    cases = [shown >= STABLE, shown >= FAIR, shown < FAIR]
    grade = np.select(cases, ["stable", "fair", "unstable"], "unknown")
    columns = {"stability": mean, "lowest": overlaps.min(), "resamples": overlaps.count()}
    return pd.DataFrame({**columns, "grade": grade}).rename_axis("cluster")
