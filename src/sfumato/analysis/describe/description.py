"""`describe`: how large each cluster is, and what sets it apart."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from sfumato.analysis import formatting
from sfumato.analysis.describe.lift import lift_text
from sfumato.analysis.describe.response_style import ResponseStyle, response_style
from sfumato.analysis.describe.suggested_names import suggested_names
from sfumato.analysis.describe.traits import Trait, find_traits, in_one_line, trait_lines
from sfumato.analysis.display import as_html
from sfumato.analysis.profiles import (
    EncodedAnswers,
    Profiles,
    profiles_of_all_rows,
    ratio,
)
from sfumato.analysis.scored import (
    ScoredTable,
    can_score,
    check_clusterer,
    check_count,
    column_names,
    score_table,
)
from sfumato.analysis.suppression import LEAST_QUOTED, suppressed
from sfumato.arrays import Array
from sfumato.columns.inputs.containers import positions_of
from sfumato.engines.threads import running
from sfumato.estimators.inputs import encode_new_table, resolve_sample_weight
from sfumato.wording import counted

# The default number of traits: in the basis, in a basis of terms, and in the described columns.
N_TRAITS, N_TERMS, N_DESCRIBED = 6, 10, 4
LEAST_SHOWN_WEIGHT = 0.005  # column weights are shown only if the largest reaches this
SUGGESTED = " (suggested)"
_HIGH_ETA_SQUARED, _LOW_ETA_SQUARED = 0.4, 0.1
_FEW_ROWS = 30  # effective rows
_TRAIT_TYPES = {
    "cluster": int, "column": object, "level": object, "relation": str, "in_cluster": float,
    "overall": float, "answered": float, "strength": float, "text": str, "question": str,
    "used": bool,
}  # fmt: skip


@dataclass(frozen=True, repr=False, eq=False)
class Description:
    """What `describe` found. Print it, or take its tables.

    A row counts in the cluster of its highest membership, with its sample weight. Shares and
    means are of the rows that have the cell.

    Attributes
    ----------
    sizes : DataFrame of shape (n_clusters, 5)
        Each cluster's rows, weight and share; and its `name`, if names were set.
    traits : DataFrame of shape (n_traits_found, 11)
        What sets each cluster apart, the strongest first. Those of described columns follow.
    suggested_names : list of str
        A short name for each cluster, made from its traits.
    separation : Series of shape (n_columns_used,)
        The share of each basis column's variance that lies between the clusters.
    described_separation : Series of shape (n_columns_described,)
        The same for the columns that were not used for the clusters.
    column_weights : Series of shape (n_columns_used,), or None
        The model's weight on each column, if it has any.

    Methods
    -------
    profile(column)
        One column in full, for each cluster and for everyone.
    headline(cluster)
        The cluster in one line.

    Examples
    --------
    >>> import sfumato
    >>> table, _ = sfumato.datasets.make_survey()
    >>> model = sfumato.WeightedKernelFCM(4, random_state=0).fit(table)
    >>> list(sfumato.describe(model, table).profile("Home").index)
    ['Lives with family', 'Owns', 'Rents']
    """

    profiles: Profiles  # of the basis
    described: Profiles | None
    names: pd.Index  # of all the table's columns
    n_traits: int | None
    weights: Array | None  # the model's, by column
    cluster_names: list[str] | None
    is_centred: bool  # whether the model takes out each row's mean

    @cached_property
    def found(self) -> list[Trait]:
        """Every cluster's traits, in the basis and then in the described columns."""
        default = N_TERMS if self.counts_terms else N_TRAITS
        traits = find_traits(self.profiles, self.names, self.n_traits or default)
        if self.described:
            traits += find_traits(
                self.described, self.names_in(self.described), self.n_traits or N_DESCRIBED
            )
        return sorted(traits, key=lambda trait: trait.cluster)

    @cached_property
    def sizes(self) -> pd.DataFrame:
        """By cluster: `rows`, their `weight` and `share` of it all, their mean `membership` in
        it, and the share of their cells that are `blank`."""
        totals = self.profiles.totals
        sizes: dict[str, Any] = {
            "rows": totals.rows,
            "weight": totals.weight,
            "share": totals.weight / totals.weight.sum(),
            "membership": ratio(totals.membership, totals.weight),
            "blank": self._blank_shares[:-1],
        }
        named = {"name": self.cluster_names} if self.cluster_names else {}
        return pd.DataFrame(sizes | named).rename_axis("cluster")

    @cached_property
    def _blank_shares(self) -> Array:
        """The share of missing cells in each cluster, then in all rows."""
        missing = self.profiles.totals.missing.mean(axis=1)
        return ratio(np.append(missing, missing.sum()), self.profiles.weight)

    @property
    def _clusters(self) -> range:
        return range(len(self.profiles.totals.rows))

    @cached_property
    def traits(self) -> pd.DataFrame:
        """A row for each trait: `cluster`, `column`, `level`, `relation`, its value `in_cluster`
        and `overall`, the share of the cluster that `answered`, its `strength`, its `text` under
        its `question`, if any, and whether the column was `used` for the clusters. Items also
        have their `lift`, which is `in_cluster` over `overall`."""
        types = _TRAIT_TYPES | ({"lift": float} if self.profiles.counter.columns.lift else {})
        rows = [[getattr(trait, name) for name in types] for trait in self.found]
        return pd.DataFrame(rows, columns=list(types), dtype=object).astype(types)

    @cached_property
    def suggested_names(self) -> list[str]:
        """A short name for each cluster, made from its traits in the basis. No two are alike."""
        fallbacks = list(map(self._fallback_name, self._clusters))
        return suggested_names(list(map(self.traits_of, self._clusters)), fallbacks)

    def _fallback_name(self, cluster: int) -> str:
        """The name for a cluster that has no traits."""
        if self._is_suppressed[cluster]:
            return "Not described"
        if self.profiles.effective_rows[cluster] < _FEW_ROWS:
            return "Few rows" if self.profiles.weight[cluster] else "No rows"
        return "Many blanks" if self.blank_note(cluster) else "Near the average"

    @property
    def shown_names(self) -> list[str]:
        """The names that were set, or else the suggestions, marked as such."""
        return self.cluster_names or [name + SUGGESTED for name in self.suggested_names]

    @property
    def titles(self) -> list[str]:
        """Each cluster's number, with its name if names were set."""
        if self.cluster_names is None:
            return [f"Cluster {cluster}" for cluster in self._clusters]
        return [f"{cluster} · {name}" for cluster, name in enumerate(self.cluster_names)]

    @cached_property
    def column_weights(self) -> pd.Series | None:
        """The model's weight on each column in use, largest first; None if it has no weights."""
        if self.weights is None:
            return None
        used = self.profiles.counter.columns.used
        return self._ranked(self.profiles, self.weights[used], "weight")

    @cached_property
    def separation(self) -> pd.Series:
        """The share of each basis column's variance between the clusters, largest first."""
        return self._ranked(self.profiles, self.profiles.separation(), "separation")

    @cached_property
    def described_separation(self) -> pd.Series:
        """The same for each column that was described, and not used for the clusters."""
        if self.described is None:
            return self.separation.iloc[:0]
        return self._ranked(self.described, self.described.separation(), "separation")

    @property
    def restated_columns(self) -> list[Hashable]:
        """The few columns that alone determine the clusters, or [] if others differ too."""
        separation = self.separation
        leading = separation[separation >= _HIGH_ETA_SQUARED]
        others = separation.iloc[len(leading) :]
        are_few = len(leading) < min(len(self.sizes), 4) and len(leading) < len(others)
        return leading.index.tolist() if are_few and others.max() < _LOW_ETA_SQUARED else []

    @cached_property
    def response_style(self) -> ResponseStyle | None:
        """None, unless the clusters mostly differ in how high rows rate or how much they tick."""
        return None if self.is_centred else response_style(self.profiles, self.names)

    @property
    def counts_terms(self) -> bool:
        """Whether the table is sparse, and its traits are terms that a row has or lacks."""
        return self.profiles.counter.counts_terms

    def names_in(self, profiles: Profiles) -> pd.Index:
        """`names`, unless these are the profiles of an AnnData's `obs`, which is another table."""
        names = profiles.counter.columns.names
        is_same = names == self.profiles.counter.columns.names
        return self.names if is_same else pd.Index(names, dtype=object)

    def _ranked(self, profiles: Profiles, by_used_column: Array, name: str) -> pd.Series:
        """The values by column name, largest first, without the names that are withheld."""
        index = self.names_in(profiles)[profiles.counter.columns.used].rename("column")
        series = pd.Series(by_used_column, index, name=name)[profiles.nameable]
        return series.sort_values(ascending=False, kind="stable")

    def profile(self, column: Hashable) -> pd.DataFrame:
        """One column in full: a row for each level, and a column for each cluster and "all"."""
        parts = list(filter(None, [self.profiles, self.described]))
        basis = self.profiles.counter.columns
        column = next((x for at, x in basis.labels.items() if basis.name(at) == column), column)
        if column not in self.names and column in self.names_in(parts[-1]):
            parts = parts[-1:]  # a column of an AnnData's `obs`
        columns, names = parts[0].counter.columns, self.names_in(parts[0])
        (position,) = positions_of([column], names.tolist(), columns.n_columns, "column")
        for profiles in parts:
            counter, profiled = profiles.counter, profiles.counter.columns
            if self.names_in(profiles).equals(names) and not profiled.reasons[position]:
                used = profiled.used_index[position]
                values = profiles.values[:, counter.starts[used] : counter.starts[used + 1]]
                statistic = "has" if counter.counts_terms else "mean"
                levels = profiled.vocabulary.levels(position) or [statistic]
                index = pd.Index(levels, dtype=object, name=names[position])
                return pd.DataFrame(values.T, index, [*self._clusters, "all"])
        reason = columns.left_out().get(columns.name(position), "this table lacks it")
        raise ValueError(f"Column {column!r} has no profile: it was left out ({reason}).")

    @cached_property
    def _by_cluster(self) -> dict[tuple[int, bool], list[Trait]]:
        groups = defaultdict(list)
        for trait in self.found:
            groups[trait.cluster, trait.used].append(trait)
        return groups

    def traits_of(self, cluster: int, used: bool = True) -> list[Trait]:
        """The cluster's traits in the basis, or with `used=False` in the described columns."""
        if cluster not in self._clusters:
            raise ValueError(f"cluster={cluster!r} is not one of 0 to {self._clusters[-1]}.")
        return list(self._by_cluster[cluster, used])

    def headline(self, cluster: int, n_traits: int = 2) -> str:
        """The cluster in one line."""
        traits = self.traits_of(cluster)
        if items := [trait for trait in traits[: 2 * n_traits] if trait.lift]:
            return ", ".join(f"{item.subject} ({lift_text(item.lift or 0)})" for item in items)
        if self.counts_terms and traits:
            return ", ".join(trait.subject for trait in traits[: 3 * n_traits])
        return in_one_line(traits[:n_traits]) or self.without_traits(cluster)

    def without_traits(self, cluster: int) -> str:
        """A sentence that says why the cluster has no traits."""
        if self.profiles.weight[cluster] == 0:
            return "No row counts here."
        if (people := self.profiles.unweighted) and people.weight[cluster] < LEAST_QUOTED:
            return f"Not described, since it has fewer than {LEAST_QUOTED} rows."
        if self._is_suppressed[cluster]:
            return "Not described, since subtraction would then reveal a tiny cluster's answers."
        if self.profiles.effective_rows[cluster] < _FEW_ROWS:
            return "In so few rows, no difference stands out from chance."
        return "Close to the average in every column."

    @cached_property
    def _is_suppressed(self) -> Array:
        people = self.profiles.unweighted
        return suppressed(people.weight) if people else np.zeros(len(self._clusters), bool)

    def blank_note(self, cluster: int) -> str:
        """A sentence if the cluster has far more missing cells than everyone, else nothing."""
        share, overall = self._blank_shares[[cluster, -1]]
        if not share > overall + 0.15 or self._is_suppressed[cluster]:
            return ""
        return f"Blank cells: {formatting.percent(share)} vs {formatting.percent(overall)}"

    def _facts(self, cluster: int) -> Iterator[str]:
        """The lines that are printed under the cluster's heading."""
        yield from list(trait_lines(self.traits_of(cluster))) or [self.without_traits(cluster)]
        yield from filter(None, [self.blank_note(cluster)])
        if others := self.traits_of(cluster, used=False):
            yield "Not used for the clusters:"
            yield from (f"  {line}" for line in trait_lines(others))

    def __repr__(self) -> str:
        lines, names = ["Each line compares the cluster with everyone."], self.shown_names
        for cluster, rows, share in self.sizes[["rows", "share"]].itertuples():
            size = f"{formatting.percent(share)} ({counted(rows, 'row')})"
            lines += ["", f"Cluster {cluster}: {size} - {names[cluster]}"]
            lines += [f"  {fact}" for fact in self._facts(cluster)]
        return "\n".join(lines + (["", style.sentence] if (style := self.response_style) else []))

    def _repr_html_(self) -> str:
        headings, facts = [], []
        for cluster, share in self.sizes["share"].items():
            lines = list(self._facts(cluster))
            heading = f"{cluster} · {self.shown_names[cluster]}, {formatting.percent(share)}"
            headings += [heading] + [""] * (len(lines) - 1)
            facts += lines
        table = pd.DataFrame({"Compared with everyone": facts}, headings)
        notes = [self.response_style.sentence] if self.response_style else []
        return as_html({"What sets each cluster apart": table}, notes)


def describe(
    model: Any,
    table: Any,
    sample_weight: Any = None,
    *,
    n_traits: int | None = None,
    terms: Sequence[Hashable] | None = None,
) -> Description:
    """Each cluster's size, and what sets it apart from everyone, in the table's labels.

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
        if not can_score(model, table):
            return describe_scored(score_table(model, table, sample_weight), n_traits, terms)
        sample_weight = resolve_sample_weight(model.columns_, table, sample_weight)
        encoded = encode_new_table(model.columns_, table, sample_weight, type(model).__name__)
        return _description(model, profiles_of_all_rows(model, encoded), n_traits, terms)


def describe_scored(
    scored: ScoredTable,
    n_traits: int | None = None,
    terms: Sequence[Hashable] | None = None,
    answers: EncodedAnswers | None = None,
) -> Description:
    """`describe` for rows that are scored already. Given `answers`, they are not encoded again."""
    profiles = (answers or EncodedAnswers.of(scored)).profiles(scored.membership, scored.labels)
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
        is_centred=hasattr(model, "answer_centres_"),
    )
