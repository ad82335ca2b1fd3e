"""The result of `relate`, as frames, as text and in a notebook."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from sfumato.analysis import formatting
from sfumato.analysis.display import as_html, as_text
from sfumato.arrays import Array

INTERCEPT = "(intercept)"


@dataclass(frozen=True, repr=False, eq=False)
class Relations:
    """What `relate` found. Print it, or take its frames. Intervals are at 95%.

    Attributes
    ----------
    covariates : DataFrame
        For each `term` and `cluster` but the reference: the log odds ratio as `estimate`, its `se`
        and `p_value`, and the `odds_ratio` with its interval from `low` to `high`.
    outcomes : DataFrame
        For each `column`, `level` and `cluster`: the share of that level as `estimate`, or the
        mean if `level` is None, with `se`, `low` and `high`. `assigned` is the uncorrected figure.
    differences : DataFrame
        The same for the outcome in `cluster` less that in `other`, with a `p_value` that is not
        adjusted for the number of pairs.
    tests : DataFrame
        For each `column`, its `role`, the `rows` used, and the `wald` statistic, `df` and `p_value`
        of the hypothesis that it is unrelated to the classes.
    reference : int
        The cluster that odds are against.
    names : list of str
        The clusters' names.
    notes : list of str
        Which rows were left out, and why any figure is blank.

    Examples
    --------
    >>> import sfumato
    >>> table, _ = sfumato.datasets.make_survey()
    >>> model = sfumato.LatentClass(4, ignore=["Home"], random_state=0).fit(table)
    >>> sfumato.relate(model, table, outcomes="Home").tests["df"].tolist()
    [6]
    """

    covariates: pd.DataFrame
    outcomes: pd.DataFrame
    differences: pd.DataFrame
    tests: pd.DataFrame
    reference: int
    names: list[str]
    notes: list[str]

    def __repr__(self) -> str:
        return as_text(self._tables(), self.notes)

    def _repr_html_(self) -> str:
        return as_html(self._tables(), self.notes)

    def _tables(self) -> dict[str, pd.DataFrame]:
        """Frames of text by their titles."""
        names, tables = [formatting.shortened(name, 24) for name in self.names], {}
        if len(slopes := self.covariates[self.covariates["term"] != INTERCEPT]):
            title = f"Odds ratios against {names[self.reference]}, with 95% intervals"
            tables[title] = _by_cluster(slopes, slopes["term"], "odds_ratio", names)
        if len(outcomes := self.outcomes):
            title = "Outcomes, corrected for wrong assignment, with 95% intervals"
            tables[title] = _by_cluster(outcomes, outcome_labels(outcomes), "estimate", names)
        if len(self.tests):
            tests = self.tests.set_index("column").rename_axis(None).rename(formatting.shortened)
            tables["Wald tests"] = tests.assign(
                wald=tests["wald"].map(formatting.number),
                p_value=["<0.001" if p < 0.001 else formatting.figure(p) for p in tests["p_value"]],
            )
        return tables


def outcome_labels(frame: pd.DataFrame) -> list[str]:
    """What each row of `outcomes` or `differences` is about."""
    return [
        f"{column}, mean" if level is None else f"{column} = {level}"
        for column, level in zip(frame["column"], frame["level"], strict=True)
    ]


def _by_cluster(frame: pd.DataFrame, labels: Any, figure: str, names: list[str]) -> pd.DataFrame:
    """A row for each label, and a column of figures and intervals for each cluster."""
    is_share = frame["level"].notna() if "level" in frame else np.zeros(len(frame), bool)
    cells = list(map(_with_interval, frame[[figure, "low", "high"]].to_numpy(float), is_share))
    clusters = frame["cluster"].unique()
    index = [formatting.shortened(label, 80) for label in list(labels)[:: len(clusters)]]
    return pd.DataFrame(np.reshape(cells, (len(index), -1)), index, [names[c] for c in clusters])


def _with_interval(figures: Array, is_share: bool) -> str:
    if not np.isfinite(figures[0]):
        return ""
    return "{} ({} to {})".format(*map("{:.0%}".format if is_share else formatting.number, figures))
