"""`split_cluster` and `merge_clusters`: change some clusters of a model, and keep the others."""

import warnings
from collections.abc import Iterable
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import chain, count, repeat
from numbers import Integral
from typing import Any

import numpy as np

from sfumato.analysis import formatting
from sfumato.analysis.admixture.sources import gives_proportions
from sfumato.analysis.resampling.stability import stability_of
from sfumato.analysis.scored import ScoredTable, check_table_model, score_table
from sfumato.arrays import Array
from sfumato.blocks.matrix import Matrix
from sfumato.columns.encoding.table import EncodedTable
from sfumato.engines.data import Statistics
from sfumato.engines.threads import running
from sfumato.estimators.inputs import encode_new_table, resolve_sample_weight
from sfumato.estimators.nesting import after_merge, after_split, contingency, fit_within, rescored
from sfumato.estimators.warnings import NoStructureWarning, warn
from sfumato.families.nested import Merge, steps_of
from sfumato.model import Model
from sfumato.wording import counted

_LONGEST_STEM = 75  # a name may have 80 characters, and a number may be added
_MAX_FEWER = 4  # smaller numbers of parts to try; each takes a fit and its refits
_NO_STRUCTURE = (
    "No structure was found in cluster {}, so it stays whole. "
    "Give the number of parts for a split, which will be arbitrary."
)


def split_cluster(
    model: Any, table: Any, cluster: int, n_clusters: int | str = "auto", sample_weight: Any = None
) -> Any:
    """Open one cluster: fit the model's method to its rows, with axes and weights of their own.

    A row's membership in the cluster is shared out among the parts. The largest part keeps the
    cluster's number, and the others take the next free numbers. All other clusters keep their
    numbers, names and memberships. A row that was in doubt may now be likeliest in one of those.

    Parameters
    ----------
    model : fitted clusterer
        Any of sfumato's but `Admixture`, also one that was split or merged. It is not changed.
    table : DataFrame, array, sparse matrix or Dask collection
        The training rows. If it is read in partitions, the parts are learnt from the cluster's
        rows in a sample of at most 50,000, and then all rows are scored.
    cluster : int
        The number of the cluster to split.
    n_clusters : int or "auto", default="auto"
        The number of parts. "auto" chooses as `fit` does, but takes fewer if some parts would not
        come back in refits. If it finds no structure, it warns and leaves the cluster whole.
    sample_weight : array-like of shape (n_rows,), or a column's name, default=None
        How much each row counts. None takes the model's weight column, if the table has it.

    Returns
    -------
    model : fitted clusterer
        A new one of the same class, with `labels_` and `membership_` for `table`. Its
        `score_samples` and `score` stay those of the first fit, and `fit` starts afresh.

    Examples
    --------
    >>> import sfumato
    >>> table, _ = sfumato.datasets.make_survey()
    >>> model = sfumato.WeightedKernelFCM(3, random_state=0).fit(table)
    >>> sfumato.split_cluster(model, table, 0).membership_.shape
    (600, 4)
    """
    (cluster,) = check_clusters(model, [cluster])
    if n_clusters != "auto" and not (isinstance(n_clusters, Integral) and int(n_clusters) > 1):
        raise ValueError(f'n_clusters={n_clusters!r} is not valid. Give 2 or more, or "auto".')
    with running(model.n_jobs):
        scored = score_table(model, table, sample_weight)
        positions = np.flatnonzero((scored.labels == cluster) & (scored.answered_weights > 0))
        if len(positions) < (least := 2 if n_clusters == "auto" else int(n_clusters)):
            raise ValueError(
                f"Cluster {cluster} has {counted(len(positions), 'row')} in this table, which is "
                f"too few for {least} parts."
            )
        rows = scored.rows.take(positions)
        with warnings.catch_warnings(action="ignore", category=NoStructureWarning):
            inner = fit_within(model, rows, n_clusters)
        if n_clusters == "auto" and inner.n_clusters_ > 2:
            inner = _with_parts_that_hold(inner, replace(scored, rows=rows))
        if inner.n_clusters_ == 1:
            warn(NoStructureWarning(_NO_STRUCTURE.format(cluster)))
            return rescored(copy(model), scored.table)
        split = after_split(model, cluster, inner, rows, scored.table)
    if names := _given_names(model):
        names += [""] * (inner.n_clusters_ - 1)
        parts = steps_of(split.model_.family)[-1].results(model.n_clusters_)
        split.cluster_names_ = _completed(names, parts, names[cluster])
    return split


def _with_parts_that_hold(automatic: Any, within: ScoredTable) -> Any:
    """The fit, or else the best one with fewer parts, of which none is unstable.

    This is the rule of `compare`. A needless part costs more than a missing one, since a further
    split can find that.
    """
    scores = automatic.k_scores_
    fewer = sorted((k for k in scores if 1 < k < automatic.n_clusters_), key=scores.get)[::-1]
    others = (fit_within(within.estimator, within.rows, k) for k in fewer[:_MAX_FEWER])
    for fit in chain([automatic], others):
        scored = replace(within, estimator=fit, membership=fit.membership_, labels=fit.labels_)
        if "unstable" not in set(stability_of(scored, "auto", np.random.default_rng(0))["grade"]):
            fit.structure_ = automatic.structure_
            return fit
    return automatic


def merge_clusters(
    model: Any, clusters: Iterable[int], table: Any = None, sample_weight: Any = None
) -> Any:
    """Join clusters into one, whose membership is the sum of theirs.

    It takes the lowest of their numbers. The other clusters keep their order, names and
    memberships, and their numbers close the gaps. A row that lay between the joined clusters may
    now be likeliest in the new one, though it was in a third.

    Parameters
    ----------
    model : fitted clusterer
        Any of sfumato's but `Admixture`, also one that was split or merged. It is not changed.
    clusters : list of int
        The numbers of two or more clusters.
    table : DataFrame, array, sparse matrix or Dask collection, default=None
        The training rows, from which to count the clusters' sizes exactly for `track`. Without it,
        a row that changes its label counts with its cluster's mean weight. A loaded model, or one
        fitted in partitions, then only adds up its sizes.
    sample_weight : array-like of shape (n_rows,), or a column's name, default=None
        The weights of `table`. None takes the model's weight column, if the table has it.

    Returns
    -------
    model : fitted clusterer
        A new one of the same class. Its `score_samples` and `score` stay those of the first fit,
        and `fit` starts afresh.

    Examples
    --------
    >>> import sfumato
    >>> table, _ = sfumato.datasets.make_survey()
    >>> model = sfumato.WeightedKernelFCM(4, random_state=0).fit(table)
    >>> sfumato.merge_clusters(model, [1, 3]).membership_.shape
    (600, 3)
    """
    given = list(clusters) if isinstance(clusters, Iterable) else [clusters]
    step = Merge(tuple(check_clusters(model, given)))
    if len(step.clusters) < 2:
        raise ValueError(f"clusters={given!r} is not valid. Give two or more different clusters.")
    if table is None and sample_weight is not None:
        raise ValueError("sample_weight is for the rows of table. Give both, or neither.")
    merged = after_merge(model, step)
    if names := _given_names(model):
        joined = " + ".join(filter(None, (names[cluster] for cluster in step.clusters)))
        kept = [names[cluster] for cluster in step.kept(len(names))]
        merged.cluster_names_ = _completed(kept, step.results(len(names)), joined)
    if table is None:
        return merged
    with running(model.n_jobs):
        weights = resolve_sample_weight(model.columns_, table, sample_weight)
        return rescored(merged, encode_new_table(model.columns_, table, weights, "the model"))


def count_moves(before: Any, after: Any, table: EncodedTable) -> Array:
    """The number of rows by their labels under two models, shape (clusters, clusters)."""
    shape = before.n_clusters_, after.n_clusters_
    return table.rows.total(partial(_moves, before.model_, after.model_, shape))[0].astype(np.int64)


def _moves(before: Model, after: Model, shape: tuple[int, int], rows: Matrix) -> Statistics:
    return (contingency(before.labels(rows)[0], after.labels(rows)[0], shape),)


def check_clusters(model: Any, clusters: Iterable[Any]) -> list[int]:
    """The distinct numbers in order, or a ValueError if they cannot be split or merged."""
    check_table_model(model, "A split or a merge")
    if gives_proportions(model):
        raise ValueError(
            "The sources of an Admixture are not clusters of rows, and cannot be split or merged. "
            "Fit it again with another number of sources."
        )
    return sorted({_checked_cluster(model, cluster) for cluster in clusters})


def _checked_cluster(model: Any, cluster: Any) -> int:
    is_number = isinstance(cluster, Integral) and not isinstance(cluster, bool)
    if not (is_number and 0 <= cluster < model.n_clusters_):
        raise ValueError(
            f"There is no cluster {cluster if is_number else repr(cluster)}. "
            f"The numbers are 0 to {model.n_clusters_ - 1}."
        )
    return int(cluster)


def _given_names(model: Any) -> list[str]:
    """The model's names, with "" for one that only states the number, since that may change."""
    names = model.cluster_names_ or ()
    return ["" if name == f"Cluster {cluster}" else name for cluster, name in enumerate(names)]


def _completed(names: list[str], new: list[int], stem: str) -> list[str]:
    """Name the `new` clusters after `stem`, and the others that have no name by their number.

    Names must differ, so a number is added to one that several would share.
    """
    names = ["" if cluster in new else name for cluster, name in enumerate(names)]
    for cluster in [cluster for cluster, name in enumerate(names) if not name]:
        is_derived = cluster in new and bool(stem)
        name = formatting.shortened(stem, _LONGEST_STEM) if is_derived else f"Cluster {cluster}"
        plain = [] if is_derived and len(new) > 1 else [name]
        variants = chain(plain, map("{} {}".format, repeat(name), count(1 + len(plain))))
        taken = set(map(str.casefold, names))
        names[cluster] = next(variant for variant in variants if variant.casefold() not in taken)
    return names
