"""The sheet of a workbook that holds the result of `relate`.

As for the tables, `relations_content` gives plain data that `sfumato fit` can save, and
`write_relations` lays that out under the clusters' present names.
"""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from sfumato.analysis.inference.relations import Relations, outcome_labels
from sfumato.report.excel.workbook import (
    HEADER,
    NOTE,
    SECTION,
    TITLE,
    WHOLE,
    WRAPPED,
    Book,
    Style,
    plain_rows,
)

_WIDTHS = [44, 24, 24, *[12] * 5]
_FIGURE: Style = {"num_format": "0.000"}
_P_VALUE: Style = {"num_format": '[<0.001]"<0.001";0.000'}
_STYLES = {"p_value": _P_VALUE, "rows": WHOLE, "df": WHOLE, "role": WRAPPED}
_INTERVAL = {"low": "95% from", "high": "to"}
# By frame: its title, and the heading of each column that follows the label.
_TABLES = {
    "covariates": (
        "Covariates: odds ratios from one multinomial logit",
        {"cluster": "Cluster", "other": "Against", "odds_ratio": "Odds ratio", **_INTERVAL}
        | {"se": "SE of its log", "p_value": "p"},
    ),
    "outcomes": (
        "Outcomes: means and shares by cluster",
        {"cluster": "Cluster", "assigned": "In assigned rows", "estimate": "Corrected", **_INTERVAL}
        | {"se": "SE"},
    ),
    "differences": (
        "Outcomes: differences, with p not adjusted for the number of pairs",
        {"cluster": "Cluster", "other": "Less", "estimate": "Difference", **_INTERVAL}
        | {"se": "SE", "p_value": "p"},
    ),
    "tests": (
        "Wald tests that a column is unrelated to the clusters",
        {"role": "Role", "rows": "Rows", "wald": "Wald", "df": "df", "p_value": "p"},
    ),
}
_METHOD = (
    "Three-step estimates, corrected for rows that are assigned wrongly: maximum likelihood for "
    "covariates, and BCH for outcomes. Standard errors include the error of the fitted model."
)


def relations_content(relations: Relations) -> dict[str, Any]:
    """The rows of each table, a label and then its figures, and the notes."""
    covariates = relations.covariates.assign(other=relations.reference)
    return {
        "covariates": _rows(covariates, covariates["term"], "covariates"),
        "outcomes": _rows(relations.outcomes, outcome_labels(relations.outcomes), "outcomes"),
        "differences": _rows(
            relations.differences, outcome_labels(relations.differences), "differences"
        ),
        "tests": _rows(relations.tests, relations.tests["column"], "tests"),
        "notes": relations.notes,
    }


def _rows(frame: pd.DataFrame, labels: Any, table: str) -> list[list[Any]]:
    rows = plain_rows(frame[list(_TABLES[table][1])])
    return [[str(label), *row] for label, row in zip(labels, rows, strict=True)]


def write_relations(book: Book, content: dict[str, Any], names: Sequence[str]) -> None:
    """Add the sheet Relations. `names` are the clusters'."""
    sheet, last = book.add_sheet("Relations", _WIDTHS, landscape=True), len(_WIDTHS) - 1
    sheet.put(0, 0, "Covariates and outcomes", TITLE)
    row = 1
    for note in _METHOD, *content["notes"]:
        sheet.put_across(row, 0, last, note, NOTE | WRAPPED)
        sheet.fit_height(row, [note], sum(_WIDTHS))
        row += 1
    for table, (title, headings) in _TABLES.items():
        if not content[table]:
            continue
        sheet.put_across(row + 1, 0, last, title, SECTION)
        row += 2
        sheet.put_row(row, 0, [None] * len(_WIDTHS), HEADER)
        for column, (key, heading) in enumerate(headings.items(), 1):
            is_text = key in ("cluster", "other", "role")
            sheet.put(row, column, heading, HEADER | {"align": "left" if is_text else "right"})
        for label, *cells in content[table]:
            sheet.put(row := row + 1, 0, label, WRAPPED)
            for column, (key, cell) in enumerate(zip(headings, cells, strict=True), 1):
                if key in ("cluster", "other"):
                    sheet.put(row, column, names[cell], WRAPPED)
                else:
                    sheet.put(row, column, cell, _STYLES.get(key, _FIGURE))
        row += 1
