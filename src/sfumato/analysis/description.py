"""`describe`: how large each cluster is, and what sets it apart."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from sfumato.analysis import words
from sfumato.analysis.profiles import EntryCounter, Profiles, Totals, ratio
from sfumato.analysis.scored import Scored, check_clusterer, column_names, score_table
from sfumato.analysis.traits import Trait, find_traits
from sfumato.arrays import Array
from sfumato.columns.inputs import positions_of
from sfumato.engines.threads import running
from sfumato.estimators.sources import encoded_for

N_TRAITS, N_TERMS = 6, 10
_DECISIVE, _SLIGHT = 0.4, 0.1  # separations


@dataclass(frozen=True, repr=False, eq=False)
class Description:
    """What `describe` found. Print it, or take its tables.

    A row counts in the cluster of its highest membership, with its sample weight. Shares and
    means are of the rows that have the cell.

    Attributes
    ----------
    sizes : DataFrame of shape (n_clusters, 5)
        Each cluster's rows, weight and share.
    traits : DataFrame of shape (n_traits_found, 9)
        What sets each cluster apart, the strongest first.
    separation : Series of shape (n_columns_used,)
        The share of each column's variance that lies between the clusters.
    column_weights : Series of shape (n_columns_used,), or None
        The model's weight on each column, if it has any.

    Examples
    --------
    >>> import sfumato
    >>> table, _ = sfumato.datasets.make_survey()
    >>> model = sfumato.WeightedKernelFCM(4, random_state=0).fit(table)
    >>> list(sfumato.describe(model, table).profile("Home").index)
    ['Lives with family', 'Owns', 'Rents']
    """

    profiles: Profiles
    names: pd.Index  # of all the table's columns
    found: list[Trait]
    weights: Array | None  # the model's, by column

    @cached_property
    def sizes(self) -> pd.DataFrame:
        """By cluster: `rows`, their `weight` and `share` of it all, their mean `membership` in
        it, and the share of their cells that are `blank`."""
        totals = self.profiles.totals
        sizes = {
            "rows": totals.rows,
            "weight": totals.weight,
            "share": totals.weight / totals.weight.sum(),
            "membership": ratio(totals.membership, totals.weight),
            "blank": ratio(totals.gaps.mean(axis=1), totals.weight),
        }
        return pd.DataFrame(sizes).rename_axis("cluster")

    @cached_property
    def traits(self) -> pd.DataFrame:
        """A row for each trait: `cluster`, `column`, `level`, `relation`, its value `in_cluster`
        and `overall`, the share of the cluster that `answered`, its `strength` and its `text`."""
        rows = [(*trait[:-2], trait.text) for trait in self.found]
        frame = pd.DataFrame(rows, columns=[*Trait._fields[:-2], "text"], dtype=object)
        numbers = dict.fromkeys(["in_cluster", "overall", "answered", "strength"], float)
        return frame.astype({"cluster": int, "relation": str, "text": str, **numbers})

    @cached_property
    def column_weights(self) -> pd.Series | None:
        """The model's weight on each column in use, largest first; None if it has no weights."""
        if self.weights is None:
            return None
        return self._ranked(self.weights[self.profiles.counter.columns.used], "weight")

    @cached_property
    def separation(self) -> pd.Series:
        """The share of each column's variance that lies between the clusters, largest first."""
        return self._ranked(self.profiles.separation(), "separation")

    @property
    def shown_names(self) -> list[str]:
        """What to call each cluster."""
        return [f"Cluster {cluster}" for cluster in self.sizes.index]

    @property
    def restated_columns(self) -> list[Hashable]:
        """The few columns that the clusters merely split on, if they differ in nothing else."""
        separation = self.separation
        leading = separation[separation >= _DECISIVE]
        others = separation.iloc[len(leading) :]
        few = len(leading) < min(len(self.sizes), 4) and len(leading) < len(others)
        return leading.index.tolist() if few and others.max() < _SLIGHT else []

    @property
    def counts_terms(self) -> bool:
        """Whether the table is sparse, and its traits are terms that a row has or lacks."""
        return self.profiles.counter.counts_terms

    def _ranked(self, by_used_column: Array, name: str) -> pd.Series:
        index = self.names[self.profiles.counter.columns.used].rename("column")
        series = pd.Series(by_used_column, index, name=name)
        return series.sort_values(ascending=False, kind="stable")

    def profile(self, column: Hashable) -> pd.DataFrame:
        """One column in full: a row for each level, and a column for each cluster and "all"."""
        counter, columns = self.profiles.counter, self.profiles.counter.columns
        (position,) = positions_of([column], self.names.tolist(), columns.n_columns, "column")
        if columns.reasons[position]:
            reason = columns.left_out()[columns.name(position)]
            raise ValueError(f"Column {column!r} has no profile: it was left out ({reason}).")
        used = columns.used_index[position]
        values = self.profiles.values[:, counter.starts[used] : counter.starts[used + 1]]
        levels = columns.vocabulary.levels(position) or ["has" if counter.counts_terms else "mean"]
        index = pd.Index(levels, dtype=object, name=self.names[position])
        return pd.DataFrame(values.T, index, [*self.sizes.index, "all"])

    def traits_of(self, cluster: int) -> list[Trait]:
        if cluster not in self.sizes.index:
            raise ValueError(f"cluster={cluster!r} is not one of 0 to {len(self.sizes) - 1}.")
        return [trait for trait in self.found if trait.cluster == cluster]

    def headline(self, cluster: int, n_traits: int = 2) -> str:
        """The cluster in one line."""
        traits = self.traits_of(cluster)
        if self.counts_terms and traits:
            return ", ".join(trait.subject for trait in traits[: 3 * n_traits])
        return "; ".join(trait.text for trait in traits[:n_traits]) or self.without_traits(cluster)

    def without_traits(self, cluster: int) -> str:
        empty = self.profiles.totals.weight[cluster] == 0
        return "No row counts here." if empty else "Close to the average in every column."

    def blank_note(self, cluster: int) -> str:
        """A sentence if the cluster has far more missing cells than everyone, else nothing."""
        sizes = self.sizes
        own, overall = sizes["blank"][cluster], (sizes["blank"] * sizes["share"]).sum()
        if not own > overall + 0.15:
            return ""
        return f"Blank cells: {words.percent(own)} vs {words.percent(overall)}"

    def __repr__(self) -> str:
        lines = ["Each line compares the cluster with everyone."]
        for cluster, rows, share in self.sizes[["rows", "share"]].itertuples():
            facts = [trait.text for trait in self.traits_of(cluster)]
            facts = [*(facts or [self.without_traits(cluster)]), self.blank_note(cluster)]
            size = f"{words.percent(share)} ({rows:,} row{'s' * (rows != 1)})"
            lines += ["", f"Cluster {cluster}: {size}", *(f"  {fact}" for fact in facts if fact)]
        return "\n".join(lines)


def describe(
    model: Any,
    table: Any,
    sample_weight: Any = None,
    *,
    n_traits: int | None = None,
    terms: Sequence[Hashable] | None = None,
) -> Description:
    """Each cluster's size, and what sets it apart from everyone, in the table's own labels.

    Parameters
    ----------
    model : fitted clusterer
        Any of sfumato's.
    table : DataFrame, array, sparse matrix or Dask collection
        Any rows that the model can score. For a precomputed kernel, its training rows.
    sample_weight : array-like of shape (n_rows,), default=None
        How much each row counts.
    n_traits : int, default=None
        The most traits for a cluster. None gives 6, or 10 terms of a sparse table.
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
        counter = EntryCounter(model.columns_)
        rows = encoded_for(model.columns_, table, sample_weight, type(model).__name__).rows
        totals = Totals(*rows.total(partial(counter.of_predicted, model.model_)))
    return _described(model, Profiles(counter, totals), n_traits, terms)


def describe_scored(
    scored: Scored, n_traits: int | None = None, terms: Sequence[Hashable] | None = None
) -> Description:
    counter = EntryCounter(scored.columns)
    profiles = Profiles(counter, Totals(*counter.of_scored(scored)))
    return _described(scored.estimator, profiles, n_traits, terms)


def _described(
    model: Any, profiles: Profiles, n_traits: int | None, terms: Sequence[Hashable] | None
) -> Description:
    names = column_names(profiles.counter.columns, terms)
    n_traits = n_traits or (N_TERMS if profiles.counter.counts_terms else N_TRAITS)
    weights = getattr(model, "feature_weights_", None)
    weights = None if weights is None else np.asarray(weights)
    return Description(profiles, names, find_traits(profiles, names, n_traits), weights)


def check_count(name: str, value: Any) -> None:
    if not isinstance(value, Integral) or value < 1:
        raise ValueError(f"{name}={value!r} is not valid. Use a whole number of 1 or more.")
