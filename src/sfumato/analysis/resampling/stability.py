"""`stability`: whether each cluster comes back when the model is fitted to other rows."""

from typing import Any

import numpy as np
import pandas as pd

from sfumato.analysis.profiles import ratio
from sfumato.analysis.resampling.subsamples import Pool, Refit
from sfumato.analysis.scored import Scored, check_clusterer, check_count, score_table
from sfumato.arrays import Array
from sfumato.engines.data import draw_rows
from sfumato.engines.threads import running
from sfumato.estimators.parameters import generator_of

STABLE, FAIR = 0.75, 0.6  # Hennig's (2007) marks for the mean Jaccard index
ROUND, _MOST_RESAMPLES, _DOZENS = 4, 12, 24
_WORK_FOR_ONE_ROUND = 2**21  # vector operations in a pass; beyond, more rounds take seconds
_PLAINLY_STABLE, _ROWS_EACH, _FAR_SMALLER = 0.95, 50, 1 / 3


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
    Beyond 10,000 rows, the halves are those of a sample of that size. A very wide table is first
    tried on fewer rows, and that result stands if every cluster's overlap is 0.95 or more.

    Parameters
    ----------
    model : fitted clusterer
        Any of sfumato's.
    table : DataFrame, array, sparse matrix or Dask collection
        For a precomputed kernel, the kernel matrix of the training rows.
    sample_weight : array-like of shape (n_rows,), or a column's name, default=None
        How much each row counts. None takes the model's weight column, if the table has it.
    n_resamples : int or "auto", default="auto"
        "auto" takes 4 to 12, and stops when every cluster's grade is clear. A large job gets 4.
        If it has over 24 clusters, which all come back twice with an overlap of 0.95, it gets 2.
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
        labels = model.predict(table)
        pool = Pool.of_kernel(table, sample_weight, rng)
        return _resample(model, pool, labels[pool.positions], n_resamples, rng)


def stability_of(scored: Scored, n_resamples: int | str, rng: np.random.Generator) -> pd.DataFrame:
    scored.require_answers()
    pool = Pool.of_table(scored.rows, scored.n_clusters, rng)
    model, labels = scored.estimator, scored.labels[pool.positions]
    if n_resamples == "auto" and (few := _enough_rows(pool, labels, scored.n_clusters, rng)).size:
        small = Pool(pool.rows.take(few), pool.positions[few])
        overlaps: list[Array] = []
        # Fewer rows make a cluster harder to find again, so only a success counts.
        while not overlaps or np.mean(overlaps, axis=0).min() >= _PLAINLY_STABLE:
            if len(overlaps) == ROUND:
                return graded(overlaps)
            overlaps += _refit_halves(model, small, labels[few], ROUND // 2, rng)
    return _resample(model, pool, labels, n_resamples, rng)


def _enough_rows(pool: Pool, labels: Array, n_clusters: int, rng: np.random.Generator) -> Array:
    """Positions of a far smaller pool that holds every cluster, if the job is large; else none."""
    n_rows, smallest = pool.rows.n_rows, np.bincount(labels, minlength=n_clusters).min()
    share = max(_WORK_FOR_ONE_ROUND / pool.work(n_clusters), _ROWS_EACH / max(smallest, 1))
    if share > _FAR_SMALLER:
        return np.empty(0, np.int64)
    return draw_rows(n_rows, None, int(share * n_rows), rng)


def _resample(
    model: Any, pool: Pool, labels: Array, n_resamples: int | str, rng: np.random.Generator
) -> pd.DataFrame:
    overlaps: list[Array] = []
    for size in _rounds(pool, model.n_clusters_) if isinstance(n_resamples, str) else [n_resamples]:
        overlaps += _refit_halves(model, pool, labels, size, rng)
        is_plain = np.min(overlaps) >= _PLAINLY_STABLE
        if grades_are_clear(overlaps) if len(overlaps) >= ROUND else is_plain:
            break
    return graded(overlaps)


def _refit_halves(
    model: Any, pool: Pool, labels: Array, n_halves: int, rng: np.random.Generator
) -> list[Array]:
    """Each cluster's overlap in each refit."""

    def overlap(seed: int) -> Array:
        half, _ = pool.halves(np.random.default_rng(seed))
        found = pool.refit(model, half, model.n_clusters_, seed)
        return overlaps_with(found, labels, pool, model.n_clusters_)

    return pool.map(overlap, rng.integers(2**31, size=n_halves).tolist())


def _rounds(pool: Pool, n_clusters: int) -> list[int]:
    """Where optima compete, two refits may meet the same one, however many clusters there are.

    But a large job ends after four. Two more that both lost half of a cluster would still leave
    its mean near `STABLE`, and with dozens of clusters they take seconds each.
    """
    if is_large_job(pool, n_clusters) and n_clusters > _DOZENS:
        return [ROUND // 2] * 2
    return [ROUND] * (most_resamples(pool, n_clusters) // ROUND)


def most_resamples(pool: Pool, n_clusters: int) -> int:
    return ROUND if is_large_job(pool, n_clusters) else _MOST_RESAMPLES


def is_large_job(pool: Pool, n_clusters: int) -> bool:
    return pool.work(n_clusters) > _WORK_FOR_ONE_ROUND and not pool.is_kernel


def overlaps_with(refit: Refit | None, labels: Array, pool: Pool, n_clusters: int) -> Array:
    if refit is None:
        return np.full(n_clusters, np.nan)
    return best_overlaps(labels, refit.labels, pool.rows.weights, n_clusters)


def best_overlaps(labels: Array, others: Array, weights: Array | None, n_clusters: int) -> Array:
    """Each cluster's Jaccard index with the closest of the `others`; NaN if it has no rows."""
    shared = shared_weight(labels, others, weights, (n_clusters, n_clusters))
    sizes = shared.sum(axis=1, keepdims=True)
    either = np.where(sizes > 0, sizes + shared.sum(axis=0) - shared, 0)
    return ratio(shared, either).max(axis=1)


def shared_weight(
    labels: Array, others: Array, weights: Array | None, shape: tuple[int, int]
) -> Array:
    """The rows that each cluster has in common with each of the `others`."""
    cells = labels.astype(np.int64) * shape[1] + others
    return np.bincount(cells, weights, shape[0] * shape[1]).reshape(shape)


def grades_are_clear(by_resample: list[Array]) -> bool:
    overlaps = pd.DataFrame(by_resample)
    distances = np.abs(overlaps.mean().to_numpy()[:, None] - [STABLE, FAIR]).min(axis=1)
    return not np.any(distances < 3 * overlaps.sem().to_numpy())


def not_measured(n_clusters: int) -> pd.DataFrame:
    return graded([np.full(n_clusters, np.nan)])


def graded(by_resample: list[Array]) -> pd.DataFrame:
    overlaps = pd.DataFrame(by_resample)
    mean = overlaps.mean().round(12)
    shown = mean.round(2)  # so that a grade never contradicts the figure beside it
    cases = [shown >= STABLE, shown >= FAIR, shown < FAIR]
    grade = np.select(cases, ["stable", "fair", "unstable"], "unknown")
    columns = {"stability": mean, "lowest": overlaps.min(), "resamples": overlaps.count()}
    return pd.DataFrame({**columns, "grade": grade}).rename_axis("cluster")
