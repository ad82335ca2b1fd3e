"""The result of `estimates`, as frames, as text and in a notebook."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from sfumato.analysis import formatting
from sfumato.analysis.display import as_html, as_text
from sfumato.wording import counted

INDEX_TITLES = {
    "log_likelihood": "Log-likelihood",
    "n_parameters": "Parameters",
    "aic": "AIC",
    "bic": "BIC",
    "sabic": "SABIC",
    "entropy": "Entropy",
    "g2": "G²",
    "chi2": "X²",
    "df": "df",
    "blrt_p": "BLRT p",
}
_MOST_ITEMS, _MOST_RESIDUALS = 40, 3  # lines that are printed


@dataclass(frozen=True, repr=False, eq=False)
class Estimates:
    """What `estimates` found. Print it, or take its frames. What does not apply is NaN.

    Attributes
    ----------
    fit : Series
        `log_likelihood`, `n_parameters`, `aic`, `bic`, the sample-size adjusted `sabic`, and the
        relative `entropy`. For complete rows of categorical columns, `g2`, Pearson's `chi2` and
        their `df`.
    shares : DataFrame
        For each `cluster`: its share of the population as `estimate`, with `se` and the 95%
        interval from `low` to `high`. `assigned` is the share of rows that have it as their label.
    items : DataFrame
        For each `column`, `level` and `cluster`: the probability of that level as `estimate`, or
        the mean if `level` is None, with `se`, `low` and `high`. `overall` and `sd` are the whole
        table's figure and standard deviation.
    variances : DataFrame
        For each normal `column`, `other` and `cluster`: their covariance as `estimate`, with `se`.
        It is a variance where the two are the same.
    residuals : DataFrame
        For each `column` and `other`: Pearson's `chi2` of their two-way table against the model's,
        its `df`, and the bivariate residual `bvr`, which is their ratio. The largest come first.
    classification : DataFrame of shape (n_clusters, n_clusters)
        For the rows that are assigned to each cluster, the mean probability of each class.
    sample_size : float
        The n of the fit indices: rows, or the effective sample size of sampling weights.
    names : list of str
        The clusters' names.
    notes : list of str
        How the figures were made, and why any is blank.

    Examples
    --------
    >>> import sfumato
    >>> table = sfumato.datasets.make_symptoms()[0].filter(like="Symptom")
    >>> result = sfumato.estimates(sfumato.LatentClass(3, random_state=0).fit(table), table)
    >>> result.classification.shape
    (3, 3)
    """

    fit: pd.Series
    shares: pd.DataFrame
    items: pd.DataFrame
    variances: pd.DataFrame
    residuals: pd.DataFrame
    classification: pd.DataFrame
    sample_size: float
    names: list[str]
    notes: list[str]

    def leading_items(self, most: int) -> tuple[pd.DataFrame, int]:
        """The lines of `items` for the `most` answers that differ most, and the number of all.

        Of a column's two levels only the second is given, since the first follows from it.
        """
        k, items = len(self.shares), self.items
        by_column = items.groupby("column", sort=False)
        # Anonymous estimates can have two levels left of several, which then add up to less than 1.
        is_binary = by_column["cluster"].transform("size") == 2 * k
        is_whole = by_column["overall"].transform("sum") > 0.995 * k
        is_implied = is_binary & is_whole & (by_column.cumcount() < k)
        items = items[~is_implied]
        effects = ((items["estimate"] - items["overall"]) / items["sd"]).to_numpy().reshape(-1, k)
        spread = np.nan_to_num(effects) ** 2 @ self.shares["estimate"].to_numpy()
        is_leading = np.argsort(np.argsort(-spread, kind="stable")) < most
        return items[is_leading.repeat(k)], len(is_leading)

    def __repr__(self) -> str:
        return as_text(self._tables(), self.notes)

    def _repr_html_(self) -> str:
        return as_html(self._tables(), self.notes)

    def _tables(self) -> dict[str, pd.DataFrame]:
        """Frames of text by their titles."""
        names = [formatting.shortened(name, 24) for name in self.names]
        indices = {INDEX_TITLES[x]: index_text(x, value) for x, value in self.fit.dropna().items()}
        shares = [with_errors(self.shares), self.shares["assigned"].map(formatting.figure)]
        lines, n_lines = self.leading_items(_MOST_ITEMS)
        n_more = n_lines - len(lines) // len(names)
        labels = list(map(item_text, lines["column"], lines["level"]))[:: len(names)]
        items = pd.DataFrame(np.reshape(with_errors(lines), (-1, len(names))), labels, names)
        errors = " (standard errors)" * bool(self.shares["se"].notna().any())
        more = f"; `items` has {counted(n_more, 'more line')}" * bool(n_more)
        classes = pd.DataFrame(self.classification.to_numpy(), names, names)
        residuals = self.residuals.head(_MOST_RESIDUALS)
        pairs = residuals[["column", "other"]].map(formatting.shortened).to_numpy().tolist()
        residuals = residuals.iloc[:, 2:].round(3).set_axis(list(map(" with ".join, pairs)))
        tables = {
            "Fit": pd.DataFrame(indices, [f"n = {self.sample_size:,.0f}"]),
            f"Class shares{errors}": pd.DataFrame(np.array(shares), ["Model", "Assigned"], names),
            f"Probabilities and means in the model{errors}{more}": items,
            "Mean probability of each class, by assigned cluster": classes.map(formatting.figure),
            "Largest bivariate residuals": residuals,
        }
        return {title: table for title, table in tables.items() if table.size}


def index_text(name: str, value: float) -> str:
    """A fit index with the decimals that papers give it."""
    decimals = {"n_parameters": 0, "df": 0, "entropy": 3, "blrt_p": 3}.get(name, 2)
    if not math.isfinite(value) or abs(value) >= 1e10:
        return formatting.number(value)
    return f"{value:z,.{decimals}f}"


def fit_table(solutions: list[dict[Any, Any]]) -> list[dict[str, str]]:
    """For each compared solution, the fit indices that any of them has, as text by their titles."""
    names = [x for x in INDEX_TITLES if any(math.isfinite(s.get(x, np.nan)) for s in solutions)]
    return [{INDEX_TITLES[x]: index_text(x, solution[x]) for x in names} for solution in solutions]


def item_text(column: object, level: object, most: int = 50) -> str:
    name = formatting.column_text(column, most)
    return f"{name}, mean" if level is None else f"{name} = {formatting.cell_text(level)}"


def with_errors(frame: pd.DataFrame) -> list[str]:
    """Each `estimate` as text, with its standard error in brackets if it has one."""
    texts = []
    for row in frame.itertuples():
        is_mean = getattr(row, "level", "") is None
        shown = formatting.number if is_mean and abs(row.estimate) < 0.01 else formatting.figure
        texts.append(shown(row.estimate) + f" ({shown(row.se)})" * math.isfinite(row.se))
    return texts
