"""The sheet Batteries: for each battery, one grid of its items' means, top two and index."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sfumato.analysis.crosstabs.batteries import find_batteries
from sfumato.analysis.crosstabs.questions import MEAN, TOP
from sfumato.analysis.crosstabs.tabulation import Crosstab
from sfumato.analysis.profiles import ratio
from sfumato.report.excel.charts import Cells
from sfumato.report.excel.workbook import (
    HEADER,
    NOTE,
    PERCENT,
    SECTION,
    TITLE,
    WHOLE,
    WRAPPED,
    Book,
    Sheet,
    Style,
    height_for,
    plain_figures,
)

_LABEL_WIDTH, _FIGURE_WIDTH = 42, 12
_HIGH_INDEX, _LOW_INDEX = 120, 80
_PARTS: dict[str, tuple[str, Style]] = {
    "means": ("Mean", {"num_format": "0.00"}),
    "top_two": ("Top two", PERCENT),
    "index": ("Index", WHOLE),
}
_METHOD = (
    "Figures are of the assigned rows. The index is a cluster's top two as a percentage of "
    f"everyone's: blue from {_HIGH_INDEX} up, and orange from {_LOW_INDEX} down. The sheet Tables "
    "has each item's answers, bases and tests."
)


def batteries_content(tables: Sequence[Crosstab]) -> list[dict[str, Any]]:
    """Each battery's title and items. A list of figures has the clusters, and then the total."""
    return [
        {"title": title, "items": list(map(_item, labels, items))}
        for title, labels, items in find_batteries(tables)
    ]


def _item(label: str, table: Crosstab) -> dict[str, Any]:
    """A scale of three answers has no top two, and an anonymous table may have no mean."""
    statistics = [line.statistic for line in table.question.lines]
    figures, blank = dict(zip(statistics, table.values, strict=True)), table.values[0] * np.nan
    means, tops = figures.get(MEAN, blank), figures.get(TOP, blank)
    parts = {"means": means, "top_two": tops, "index": 100 * ratio(tops, tops[-1:])}
    return {"label": label} | {name: plain_figures(values) for name, values in parts.items()}


def write_batteries(
    book: Book, batteries: list[dict[str, Any]], headings: list[str]
) -> list[tuple[str, Cells]]:
    """Add the sheet. Returns each battery's title, and where its means are."""
    width = len(headings) + 1
    widths = [_LABEL_WIDTH, *[_FIGURE_WIDTH] * (width * len(_PARTS))]
    sheet = book.add_sheet("Batteries", widths, landscape=True)
    sheet.put(0, 0, "Batteries by cluster", TITLE)
    sheet.put(1, 0, _METHOD, NOTE)
    sheet.raw.freeze_panes(0, 1)
    top, means = 3, []
    for battery in batteries:
        sheet.put_across(top, 0, len(widths) - 1, battery["title"], SECTION)
        sheet.put_row(top + 1, 0, [None], HEADER)
        sheet.put_row(top + 2, 0, ["Item"], HEADER)
        sheet.raw.set_row(top + 2, height_for(headings, _FIGURE_WIDTH - 1))
        rows = range(top + 3, top + 3 + len(battery["items"]))
        for place, (part, (title, _)) in enumerate(_PARTS.items()):
            left = 1 + place * width
            sheet.put_across(top + 1, left, left + width - 1, title, HEADER | {"align": "center"})
            sheet.put_row(top + 2, left, ["Total", *headings], HEADER | {"align": "right"})
            for row, item in zip(rows, battery["items"], strict=True):
                _write_figures(sheet, row, left, part, item[part])
        for row, item in zip(rows, battery["items"], strict=True):
            sheet.put(row, 0, item["label"], WRAPPED)
            sheet.fit_height(row, [item["label"]], _LABEL_WIDTH)
        means.append((battery["title"], Cells(sheet, top + 2, rows, range(2, 1 + width))))
        top = rows.stop + 1
    sheet.raw.set_h_pagebreaks([cells.heading_row - 2 for _, cells in means[1:]])
    return means


def _write_figures(sheet: Sheet, row: int, left: int, part: str, figures: list[Any]) -> None:
    style = _PARTS[part][1]
    sheet.put(row, left, figures[-1], style | NOTE | {"left": 1})
    for column, figure in enumerate(figures[:-1], left + 1):
        is_marked = part == "index" and figure is not None and not _LOW_INDEX < figure < _HIGH_INDEX
        tint = {"bg_color": "#D6E6F7" if figure > 100 else "#FBE3CC"} if is_marked else {}
        sheet.put(row, column, figure, style | tint)
