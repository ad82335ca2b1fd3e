"""estimates.xlsx: the tables of a paper on a latent class model.

`estimates_content` gives plain data that `sfumato fit` saves, and `write_estimates` lays it out.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from sfumato.analysis.inference.model_tables import INDEX_TITLES, Estimates, item_text
from sfumato.analysis.inference.relations import Relations
from sfumato.files.writing import PathLike
from sfumato.report.excel import workbook
from sfumato.report.excel.charts import MOST_SERIES, Cells, cluster_chart, write_charts
from sfumato.report.excel.relations import relations_content, write_relations
from sfumato.report.excel.workbook import (
    HEADER,
    NOTE,
    TITLE,
    WHOLE,
    WRAPPED,
    Book,
    Sheet,
    Style,
    plain_rows,
)

_LABEL_WIDTH, _FIGURE_WIDTH = 46, 14
_MOST_RESIDUALS, _MOST_PLOTTED = 1000, 40
_FIGURE: Style = {"num_format": "0.000"}
_INDEX_STYLES = {"n_parameters": WHOLE, "df": WHOLE, "entropy": _FIGURE, "blrt_p": _FIGURE}
_RIGHT_HEADER = HEADER | {"align": "right"}


def estimates_content(
    estimates: Estimates, summary: pd.DataFrame | None, relations: Relations | None
) -> dict[str, Any]:
    """The workbook's rows. `summary` is that of a comparison, if numbers were compared."""
    k, items, variances = len(estimates.shares), estimates.items, estimates.variances
    fits = pd.DataFrame([estimates.fit], [k]) if summary is None else summary
    fits = fits.reindex(columns=list(INDEX_TITLES)).dropna(axis=1, how="all")
    pairs = zip(variances["column"], variances["other"], strict=True)
    spreads = [f"{a}, variance" if a == b else f"{a} with {b}, covariance" for a, b in pairs]
    plotted = estimates.leading_items(_MOST_PLOTTED)[0].dropna(subset="level")
    residuals = estimates.residuals.head(_MOST_RESIDUALS).astype({"column": str, "other": str})
    return {
        "names": estimates.names,
        "sample_size": estimates.sample_size,
        "indices": list(fits.columns),
        "fits": plain_rows(fits.reset_index()),
        "shares": plain_rows(estimates.shares.drop(columns="cluster")),
        "classification": plain_rows(estimates.classification),
        "items": _by_class(_item_labels(items), items, k) + _by_class(spreads, variances, k),
        "profiles": _by_class(_item_labels(plotted), plotted, k),
        "residuals": plain_rows(residuals),
        "relations": relations and relations_content(relations),
        "notes": estimates.notes,
    }


def _item_labels(items: pd.DataFrame) -> list[str]:
    return [
        item_text(*pair, most=300) for pair in zip(items["column"], items["level"], strict=True)
    ]


def _by_class(labels: list[str], frame: pd.DataFrame, k: int) -> list[list[Any]]:
    """A row for each label: the label, and then each class's estimate and standard error."""
    figures = np.reshape(frame[["estimate", "se"]].to_numpy(float), (-1, 2 * k))
    return plain_rows(pd.DataFrame(figures, labels[::k]).reset_index())


def write_estimates(content: dict[str, Any], path: PathLike, names: list[str] | None) -> None:
    """Write the result of `estimates_content`. `names` replace those that it gives the classes."""
    names = names or content["names"]
    with workbook.workbook(path, "Latent class estimates") as book:
        _write_fit(book, content, len(names))
        _write_classes(book, content, names)
        headings = [heading for name in names for heading in (name, "SE")]
        sheet = _add_sheet(book, "Items", "Probabilities and means in the model", len(headings))
        _write_table(sheet, 2, ["Item", *headings], content["items"])
        sheet.raw.freeze_panes(3, 1)
        sheet = _add_sheet(book, "Residuals", "Bivariate residuals, the largest first", 4)
        sheet.raw.set_column(1, 1, _LABEL_WIDTH)
        headings = ["Column", "Other column", "X²", "df", "X² / df"]
        _write_table(sheet, 2, headings, content["residuals"], [WRAPPED, _FIGURE, WHOLE, _FIGURE])
        if content["relations"]:
            write_relations(book, content["relations"], names)
        if content["profiles"] and len(names) <= MOST_SERIES:
            _write_profiles(book, content["profiles"], names)


def _add_sheet(book: Book, name: str, title: str, n_figures: int) -> Sheet:
    sheet = book.add_sheet(name, [_LABEL_WIDTH, *[_FIGURE_WIDTH] * n_figures], landscape=True)
    sheet.put(0, 0, title, TITLE)
    return sheet


def _write_table(
    sheet: Sheet,
    top: int,
    headings: Sequence[str],
    rows: Sequence[Sequence[Any]],
    styles: Sequence[Style] = (),
) -> int:
    """Each row is a label and its figures. Returns the row at which the next table can start."""
    sheet.put(top, 0, headings[0], HEADER)
    sheet.put_row(top, 1, headings[1:], _RIGHT_HEADER)
    sheet.fit_height(top, headings[1:], _FIGURE_WIDTH - 1)
    for row, (label, *figures) in enumerate(rows, top + 1):
        sheet.put(row, 0, label, WRAPPED | {"align": "left"})
        sheet.fit_height(row, [label], _LABEL_WIDTH)
        for column, figure in enumerate(figures):
            sheet.put(row, column + 1, figure, styles[column] if styles else _FIGURE)
    return top + len(rows) + 2


def _write_fit(book: Book, content: dict[str, Any], n_classes: int) -> None:
    indices = content["indices"]
    sheet = _add_sheet(book, "Fit", f"Fit indices, n = {content['sample_size']:,.0f}", len(indices))
    styles = [_INDEX_STYLES.get(name, {"num_format": "#,##0.00"}) for name in indices]
    row = _write_table(
        sheet, 2, ["Classes", *(INDEX_TITLES[x] for x in indices)], content["fits"], styles
    )
    notes = [f"The other sheets are of the {n_classes}-class model.", *content["notes"]]
    for offset, note in enumerate(notes):
        sheet.put_across(row + offset, 0, len(indices), note, NOTE | WRAPPED)
        sheet.fit_height(row + offset, [note], _LABEL_WIDTH + _FIGURE_WIDTH * len(indices))


def _write_classes(book: Book, content: dict[str, Any], names: list[str]) -> None:
    sheet = _add_sheet(book, "Classes", "Class shares and classification", max(len(names), 5))
    headings = ["Class", "Share in the model", "SE", "95% from", "to", "Share of assigned rows"]
    row = _write_table(sheet, 2, headings, _named(names, content["shares"]))
    sheet.put(row, 0, "The mean probability of each class", NOTE)
    _write_table(
        sheet, row + 1, ["Rows assigned to", *names], _named(names, content["classification"])
    )


def _named(names: list[str], rows: list[list[Any]]) -> list[list[Any]]:
    return [[name, *row] for name, row in zip(names, rows, strict=True)]


def _write_profiles(book: Book, rows: list[list[Any]], names: list[str]) -> None:
    """The profile plot, and a sheet with just its figures."""
    sheet = _add_sheet(book, "Profiles", "The figures of the profile plot", len(names))
    _write_table(sheet, 2, ["Item", *names], [[row[0], *row[1::2]] for row in rows])
    cells = Cells(sheet, 2, range(3, 3 + len(rows)), range(1, 1 + len(names)))
    as_lines = all(len(row[0]) <= _LABEL_WIDTH for row in rows)
    write_charts(book, [cluster_chart(book, "Probabilities by class", cells, "0.0", as_lines)])
