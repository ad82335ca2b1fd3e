"""`crosstabs`: every question by cluster, as frames, as text and as a workbook."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from sfumato.analysis import formatting
from sfumato.analysis.crosstabs.questions import DATE, MEAN, MEDIAN
from sfumato.analysis.crosstabs.tabulation import LETTERS, Crosstab, Tabulation, tabulate
from sfumato.analysis.display import as_html
from sfumato.analysis.names import shown_names
from sfumato.analysis.scored import check_table_model
from sfumato.analysis.significance import effective_base, is_small
from sfumato.engines.threads import running
from sfumato.estimators.inputs import encode_new_table, resolve_sample_weight
from sfumato.files.writing import PathLike
from sfumato.report.excel.tables import tables_content, write_tables
from sfumato.wording import counted, listed

_QUESTIONS_PRINTED = 5
_AS_TEXT: dict[str, Any] = {
    MEAN: formatting.number,
    MEDIAN: formatting.number,
    DATE: formatting.day,
}
_KEYS = ["question", "column", "answer", "statistic"]


@dataclass(frozen=True, repr=False, eq=False)
class Crosstabs:
    """What `crosstabs` found. Print it, take its frames, or call `to_excel`.

    `tables[question]` gives one question's figures, with a column for each cluster and "all".

    Attributes
    ----------
    questions : list
        The titles, in the table's order. A multi-select is one question.
    frame : DataFrame
        A row for each figure of each cluster and of "all", with its bases and letters.
    tests : DataFrame
        A row for each comparison of two clusters that was made, with its p-values.
    sizes : DataFrame of shape (n_clusters + 1, 6)
        Each cluster's name, letter, share and bases.

    Methods
    -------
    letters(question)
        For each figure of one question, the clusters that it is significantly above.
    to_excel(path)
        The workbook.

    Examples
    --------
    >>> import sfumato
    >>> table, _ = sfumato.datasets.make_survey()
    >>> model = sfumato.WeightedKernelFCM(4, random_state=0).fit(table)
    >>> sfumato.crosstabs(model, table)["Home"].index.tolist()
    ['Lives with family', 'Owns', 'Rents']
    """

    tabulation: Tabulation

    @property
    def questions(self) -> list[Hashable]:
        return list(self._by_title)

    @cached_property
    def sizes(self) -> pd.DataFrame:
        """By cluster and for "all": `name`, `letter`, the weighted `share`, and the three bases."""
        names, sizes = self.tabulation.names, self.tabulation.sizes
        letters = list(LETTERS[: len(names)]) if len(names) <= len(LETTERS) else [""] * len(names)
        columns = {
            "name": [*names, "Total"],
            "letter": [*letters, ""],
            "share": sizes[1] / sizes[1, -1],
        }
        return pd.DataFrame(columns | _bases(sizes), self._clusters)

    @cached_property
    def frame(self) -> pd.DataFrame:
        """`question`, its `column` in the table, `answer`, `statistic`, `cluster` and its `name`,
        `value`, a mean's `deviation`, the three bases, `small_base`, `letters` and `in_basis`."""
        return pd.concat(map(self._figures_of, self.tabulation.tables), ignore_index=True)

    @cached_property
    def tests(self) -> pd.DataFrame:
        """The figure as in `frame`, `cluster` and `other`, the `p_value`, and Holm's `adjusted`."""
        rows = [row for table in self.tabulation.tables for row in _tests_of(table)]
        frame = pd.DataFrame(rows, columns=[*_KEYS, "cluster", "other", "p_value", "adjusted"])
        return frame.astype({"cluster": int, "other": int, "p_value": float, "adjusted": float})

    def __getitem__(self, question: Hashable) -> pd.DataFrame:
        table = self._table(question)
        return self._by_answer(table, table.values)

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._by_title)

    def __len__(self) -> int:
        return len(self._by_title)

    def letters(self, question: Hashable) -> pd.DataFrame:
        """For each figure of one question, the clusters that it is significantly above."""
        table = self._table(question)
        return self._by_answer(table, table.letters)

    def to_excel(self, path: PathLike) -> None:
        """Write the workbook. An earlier file is replaced only once the new one is complete."""
        write_tables(tables_content(self.tabulation), path)

    def __repr__(self) -> str:
        tables, sizes = self.tabulation.tables, self.sizes[:-1]
        weighted = ", weighted" * self.tabulation.is_weighted
        lines = [f"{counted(len(tables), 'question')} by cluster{weighted}."]
        for cluster, name, letter, share, rows in sizes.iloc[:, :4].itertuples():
            size = f"{formatting.percent(share)}, {counted(rows, 'row')}"
            lines.append(f"  {letter or cluster}  {formatting.printable(name)} ({size})")
        headings = [letter or str(cluster) for cluster, letter in sizes["letter"].items()]
        for table in self._shown_tables:
            lines += ["", _title_of(table), *_aligned([["", *headings, "Total"], *_text_of(table)])]
        return "\n".join([*lines, "", *self._footnotes]).rstrip()

    def _repr_html_(self) -> str:
        headings = ["", *(self.sizes["name"] + " " + self.sizes["letter"])]
        frames = {
            _title_of(table): pd.DataFrame(_text_of(table), columns=headings).set_index("")
            for table in self._shown_tables
        }
        return as_html(frames, self._footnotes)

    @property
    def _shown_tables(self) -> list[Crosstab]:
        tables = sorted(self.tabulation.tables, key=lambda table: table.question.is_basis)
        return tables[:_QUESTIONS_PRINTED]

    @property
    def _footnotes(self) -> list[str]:
        lines, tables = [], self.tabulation.tables
        if any(table.is_tested for table in tables):
            lines.append("A letter: significantly above that cluster. *: small base, not tested.")
        if (more := len(tables) - _QUESTIONS_PRINTED) > 0:
            lines.append(f"{more:,} more: see .questions, [question], .frame and .to_excel(path).")
        return [*lines, *map(formatting.printable, self.tabulation.notes)]

    @cached_property
    def _by_title(self) -> dict[Hashable, Crosstab]:
        return {table.question.title: table for table in self.tabulation.tables}

    @cached_property
    def _clusters(self) -> pd.Index:
        return pd.Index([*range(len(self.tabulation.names)), "all"], name="cluster")

    def _table(self, question: Hashable) -> Crosstab:
        if question not in self._by_title:
            raise KeyError(f"No question is called {question!r}; some are {listed(self.questions)}")
        return self._by_title[question]

    def _by_answer(self, table: Crosstab, cells: np.ndarray) -> pd.DataFrame:
        answers = [line.answer for line in table.question.lines]
        index = pd.Index(answers, dtype=object, name=table.question.title)
        return pd.DataFrame(cells, index, self._clusters, copy=True)

    def _figures_of(self, table: Crosstab) -> pd.DataFrame:
        """One question's rows of `frame`."""
        moments, lines = table.moments, table.question.lines
        keys = [
            (table.question.title, *line[:3], cluster, name)
            for line in lines
            for cluster, name in self.sizes["name"].items()
        ]
        is_mean = np.array([[line.statistic in (MEAN, DATE)] for line in lines])
        figures = {
            "value": table.values,
            "deviation": np.where(is_mean, moments.deviation, np.nan),
            **_bases(moments.sums[0]),
            "small_base": is_small(moments.effective),
            "letters": table.letters,
        }
        frame = pd.DataFrame(keys, columns=[*_KEYS, "cluster", "name"], dtype=object)
        flat = {name: values.ravel() for name, values in figures.items()}
        return frame.assign(**flat, in_basis=table.question.is_basis)


def crosstabs(
    model: Any,
    table: Any,
    sample_weight: Any = None,
    *,
    columns: Any = None,
    anonymous: bool = False,
) -> Crosstabs:
    """Each basis and described question by cluster and in total, with tests of the differences.

    A row counts in the cluster that `predict` gives it. Shares and means are weighted, and are of
    the rows that answered. Clusters are compared in pairs on their effective bases, at the 5%
    level after Holm's correction for all tests of the question. The basis is not tested, and
    neither is a cluster whose effective base is below 30.

    Parameters
    ----------
    model : fitted clusterer
        Any of sfumato's, unless its kernel was precomputed.
    table : DataFrame, array or Dask collection
        Any rows that the model can score. All of them are counted.
    sample_weight : array-like of shape (n_rows,), or a column's name, default=None
        Survey weights. None takes the model's weight column if the table has it; 1 takes none.
    columns : list of names, positions or patterns, default=None
        The columns to tabulate. None takes all, but for a basis of over 200 columns or of word
        counts, and for columns of over 200 different answers.
    anonymous : bool, default=False
        Tables for passing on, which quote no choice that fewer than 10 rows gave, and have no
        figure on a base below 10, nor any from which subtraction would give one.

    Returns
    -------
    tables : Crosstabs

    Examples
    --------
    >>> import sfumato
    >>> table, _ = sfumato.datasets.make_survey()
    >>> model = sfumato.WeightedKernelFCM(4, random_state=0).fit(table)
    >>> tables = sfumato.crosstabs(model, table)
    >>> round(float(tables["Home"]["all"].sum()), 6)
    1.0
    >>> tables.to_excel("tables.xlsx")
    """
    check_table_model(model, "crosstabs")
    with running(model.n_jobs):
        weights = resolve_sample_weight(model.columns_, table, sample_weight)
        encoded = encode_new_table(model.columns_, table, weights, type(model).__name__)
        return Crosstabs(tabulate(model, encoded, shown_names(model), columns, anonymous))


def _bases(sizes: np.ndarray) -> dict[str, Any]:
    """`sizes` holds the counts of rows, the sums of weights, and the sums of their squares."""
    rows = sizes[0] if np.isnan(sizes[0]).any() else sizes[0].astype(np.int64)  # NaN if suppressed
    return {"base": rows, "weighted_base": sizes[1], "effective_base": effective_base(sizes)}


def _tests_of(table: Crosstab) -> Iterator[tuple[Any, ...]]:
    """One question's rows of `Crosstabs.tests`."""
    for line, pair in np.argwhere(np.isfinite(table.p_values)) if table.is_tested else ():
        figure = table.question.title, *table.question.lines[line][:3]
        clusters = (side[pair] for side in table.pairs)
        yield *figure, *clusters, table.p_values[line, pair], table.adjusted[line, pair]


def _title_of(table: Crosstab) -> str:
    return formatting.column_text(table.question.title, 100) + " (basis)" * table.question.is_basis


def _text_of(table: Crosstab) -> list[list[str]]:
    """For each answer: its label, and its figures with their letters."""
    rows = []
    for line, values, line_marks in zip(
        table.question.lines, table.values, table.marks, strict=True
    ):
        as_text = _AS_TEXT.get(line.statistic, formatting.percent)
        figures = ("" if np.isnan(value) else as_text(value) for value in values)
        cells = map("{} {}".format, figures, line_marks)
        rows.append([formatting.shortened(line.answer, 40), *cells])
    return rows


def _aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [("  " + "  ".join(map(str.ljust, row, widths))).rstrip() for row in rows]
