"""`stability`: whether each cluster comes back when the model is fitted to other rows."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from sfumato.analysis.profiles import ratio
from sfumato.analysis.resampling.subsamples import Refit, Resampler
from sfumato.analysis.scored import ScoredTable, check_clusterer, check_count, score_table
from sfumato.arrays import Array
from sfumato.engines.data import draw_rows
from sfumato.engines.threads import running
from sfumato.estimators.inputs import is_precomputed
from sfumato.estimators.parameters import make_rng
from sfumato.optimize.resampling import Subsample, refit_halves

STABLE, FAIR = 0.75, 0.6  # Hennig's (2007) thresholds for the mean Jaccard index
BATCH_SIZE = 4  # refits between two checks of whether to stop
_MAX_RESAMPLES = 12
_CLEARLY_STABLE = 0.95  # a Jaccard index that allows an early stop
_LARGE_JOB_WORK = 2**21  # vector operations in a pass; beyond, each further batch takes seconds
_MANY_CLUSTERS = 24
# A large job is first tried on at most this share of the rows, with this many in every cluster.
_MAX_PILOT_SHARE, _PILOT_ROWS_PER_CLUSTER = 1 / 3, 50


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
    rng = make_rng(random_state)
    with running(model.n_jobs):
        if not is_precomputed(model):
            return stability_of(score_table(model, table, sample_weight), n_resamples, rng)
        labels = model.predict(table)
        resampler = Resampler.from_kernel(table, sample_weight, rng)
        return _resample(model, resampler, labels[resampler.positions], n_resamples, rng)


def stability_of(
    scored: ScoredTable, n_resamples: int | str, rng: np.random.Generator
) -> pd.DataFrame:
    """As `stability`, for a table that is already scored."""
    scored.require_answers()
    resampler = Resampler.from_table(scored.rows, scored.n_clusters, rng)
    model, labels = scored.estimator, scored.labels[resampler.positions]
    n_clusters = scored.n_clusters
    if n_resamples == "auto" and (subset := _pilot_rows(resampler, labels, n_clusters, rng)).size:
        pilot = Resampler(resampler.rows.take(subset), resampler.positions[subset])
        # A cluster is harder to recover from fewer rows, so the pilot can only prove stability.
        sizes = [BATCH_SIZE // 2] * 2
        overlaps = _overlaps(model, pilot, labels[subset], sizes, _is_in_doubt, rng)
        if not _is_in_doubt(overlaps):
            return stability_table(overlaps)
    return _resample(model, resampler, labels, n_resamples, rng)


def _is_in_doubt(overlaps: list[Array]) -> bool:
    return not np.mean(overlaps, axis=0).min() >= _CLEARLY_STABLE


def _pilot_rows(
    resampler: Resampler, labels: Array, n_clusters: int, rng: np.random.Generator
) -> Array:
    """Positions of a much smaller sample to try first. Empty if that would save little."""
    n_rows, smallest = resampler.rows.n_rows, np.bincount(labels, minlength=n_clusters).min()
    share = max(
        _LARGE_JOB_WORK / resampler.work(n_clusters), _PILOT_ROWS_PER_CLUSTER / max(smallest, 1)
    )
    if share > _MAX_PILOT_SHARE:
        return np.empty(0, np.int64)
    return draw_rows(n_rows, None, int(share * n_rows), rng)


def _resample(
    model: Any,
    resampler: Resampler,
    labels: Array,
    n_resamples: int | str,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """Refit in batches until the grades are clear, and return the table of results."""

    def is_clear(overlaps: list[Array]) -> bool:
        if len(overlaps) < BATCH_SIZE:
            return bool(np.min(overlaps) >= _CLEARLY_STABLE)
        return grades_are_clear(overlaps)

    n_clusters = model.n_clusters_
    sizes = _batch_sizes(resampler, n_clusters) if isinstance(n_resamples, str) else [n_resamples]
    return stability_table(_overlaps(model, resampler, labels, sizes, is_clear, rng))


def _overlaps(
    model: Any,
    resampler: Resampler,
    labels: Array,
    batch_sizes: list[int],
    should_stop: Callable[[list[Array]], bool],
    rng: np.random.Generator,
) -> list[Array]:
    """The clusters' overlaps with each refit to a random half."""

    def overlap(half: Subsample, _: Subsample, seed: int) -> Array:
        refit = resampler.refit(model, half, model.n_clusters_, seed)
        return refit_overlaps(refit, labels, resampler, model.n_clusters_)

    rows, are_counts = resampler.rows, resampler.has_counts
    return refit_halves(rows, are_counts, overlap, batch_sizes, should_stop, rng)


def _batch_sizes(resampler: Resampler, n_clusters: int) -> list[int]:
    """The number of refits in each batch.

    A batch has four, because two refits can reach the same local optimum by chance. A large job
    with many clusters may stop after two, since each takes seconds: even if two more both lost
    half of a cluster, its mean overlap would stay near `STABLE`.
    """
    if is_large_job(resampler, n_clusters) and n_clusters > _MANY_CLUSTERS:
        return [BATCH_SIZE // 2] * 2
    return [BATCH_SIZE] * (max_resamples(resampler, n_clusters) // BATCH_SIZE)


def max_resamples(resampler: Resampler, n_clusters: int) -> int:
    return BATCH_SIZE if is_large_job(resampler, n_clusters) else _MAX_RESAMPLES


def is_large_job(resampler: Resampler, n_clusters: int) -> bool:
    return resampler.work(n_clusters) > _LARGE_JOB_WORK and not resampler.is_kernel


def refit_overlaps(
    refit: Refit | None, labels: Array, resampler: Resampler, n_clusters: int
) -> Array:
    """Each cluster's best Jaccard index in `refit`; NaN if there is no refit."""
    if refit is None:
        return np.full(n_clusters, np.nan)
    return best_overlaps(labels, refit.labels, resampler.rows.weights, n_clusters)


def best_overlaps(
    labels: Array, other_labels: Array, weights: Array | None, n_clusters: int
) -> Array:
    """Each cluster's highest Jaccard index with a cluster of `other_labels`; NaN if empty."""
    shared = shared_weight(labels, other_labels, weights, (n_clusters, n_clusters))
    sizes = shared.sum(axis=1, keepdims=True)
    union = np.where(sizes > 0, sizes + shared.sum(axis=0) - shared, 0)
    return ratio(shared, union).max(axis=1)


def shared_weight(
    labels: Array, other_labels: Array, weights: Array | None, shape: tuple[int, int]
) -> Array:
    """The weighted contingency table of two labellings."""
    cells = labels.astype(np.int64) * shape[1] + other_labels
    return np.bincount(cells, weights, shape[0] * shape[1]).reshape(shape)


def grades_are_clear(by_resample: list[Array]) -> bool:
    """Whether every cluster's mean overlap is 3 standard errors from both thresholds."""
    overlaps = pd.DataFrame(by_resample)
    distances = np.abs(overlaps.mean().to_numpy()[:, None] - [STABLE, FAIR]).min(axis=1)
    return not np.any(distances < 3 * overlaps.sem().to_numpy())


def not_measured(n_clusters: int) -> pd.DataFrame:
    """A result of `stability` in which every grade is "unknown"."""
    return stability_table([np.full(n_clusters, np.nan)])


def stability_table(by_resample: list[Array]) -> pd.DataFrame:
    """Summarise the refits' overlaps as the frame that `stability` returns."""
    overlaps = pd.DataFrame(by_resample)
    mean = overlaps.mean().round(12)
    shown = mean.round(2)  # so that a grade never contradicts the figure beside it
    cases = [shown >= STABLE, shown >= FAIR, shown < FAIR]
    grade = np.select(cases, ["stable", "fair", "unstable"], "unknown")
    columns = {"stability": mean, "lowest": overlaps.min(), "resamples": overlaps.count()}
    return pd.DataFrame({**columns, "grade": grade}).rename_axis("cluster")
