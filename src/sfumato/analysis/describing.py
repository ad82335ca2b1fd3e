"""`describe`: from a model and a table to the description of its clusters."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from sfumato.analysis.answers import Answers, profiles_of_all_rows
from sfumato.analysis.description import Description
from sfumato.analysis.profiles import Profiles
from sfumato.analysis.scored import Scored, check_clusterer, check_count, column_names, score_table
from sfumato.engines.threads import running
from sfumato.estimators.sources import encoded_for, weights_for


def describe(
    model: Any,
    table: Any,
    sample_weight: Any = None,
    *,
    n_traits: int | None = None,
    terms: Sequence[Hashable] | None = None,
) -> Description:
    """Each cluster's size, and what sets it apart from everyone, in the table's own labels.

    Columns outside the model's `basis` are profiled too, and marked as not used for the clusters.
    So are those of an AnnData's `obs`.

    Parameters
    ----------
    model : fitted clusterer
        Any of sfumato's.
    table : DataFrame, array, sparse matrix or Dask collection
        Any rows that the model can score. For a precomputed kernel, its training rows.
    sample_weight : array-like of shape (n_rows,), or a column's name, default=None
        How much each row counts. None takes the model's weight column, if the table has it.
    n_traits : int, default=None
        The most traits for a cluster, in the basis and again in the described columns. None gives
        6, or 10 terms of a sparse table, and 4 of the described columns.
    terms : sequence of shape (n_columns,), default=None
        A name for each column, such as a vectorizer's `get_feature_names_out()`.

    Returns
    -------
    description : Description

    Examples
    --------
    >>> import sfumato
    >>> table, _ = sfumato.datasets.make_survey()
    >>> model = sfumato.WeightedKernelFCM(4, random_state=0).fit(table)
    >>> description = sfumato.describe(model, table, n_traits=2)
    >>> int(description.sizes["rows"].sum()), len(description.traits)
    (600, 8)
    """
    check_clusterer(model)
    if n_traits is not None:
        check_count("n_traits", n_traits)
    with running(model.n_jobs):
        if not hasattr(model, "columns_"):
            return describe_scored(score_table(model, table, sample_weight), n_traits, terms)
        sample_weight = weights_for(model.columns_, table, sample_weight)
        encoded = encoded_for(model.columns_, table, sample_weight, type(model).__name__)
        return _description(model, profiles_of_all_rows(model, encoded), n_traits, terms)


def describe_scored(
    scored: Scored,
    n_traits: int | None = None,
    terms: Sequence[Hashable] | None = None,
    answers: Answers | None = None,
) -> Description:
    profiles = (answers or Answers.of(scored)).profiles(scored.membership, scored.labels)
    return _description(scored.estimator, profiles, n_traits, terms)


def _description(
    model: Any, profiles: list[Profiles], n_traits: int | None, terms: Sequence[Hashable] | None
) -> Description:
    basis, *described = profiles
    weights, names = (getattr(model, name, None) for name in ("feature_weights_", "cluster_names_"))
    return Description(
        profiles=basis,
        described=next(iter(described), None),
        names=column_names(basis.counter.columns, terms),
        n_traits=n_traits,
        weights=None if weights is None else np.asarray(weights),
        cluster_names=list(names) if names and len(names) == len(basis.totals.rows) else None,
        is_centred=hasattr(model, "columns_") and len(model.columns_.centred) > 0,
    )
