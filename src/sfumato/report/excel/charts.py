"""Native charts of a workbook's cells, which can be edited and pasted into slides."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sfumato.analysis.formatting import shortened
from sfumato.report.colours import colour_of
from sfumato.report.excel.workbook import RULE, Book, Sheet

MOST_SERIES = 12  # as many as there are colours
WIDTH, HEIGHT = 760, 400  # pixels
_FONT = {"name": "Arial", "size": 9}


class Cells(NamedTuple):
    """What a chart shows: rows with their labels in column 0, and a column for each cluster."""

    sheet: Sheet
    heading_row: int
    rows: range
    columns: Sequence[int]


def cluster_chart(book: Book, title: str, cells: Cells, kind: str, number_format: str) -> Any:
    """A series for each cluster. `kind` is "column" or "line"."""
    chart, name = book.raw.add_chart({"type": kind}), cells.sheet.raw.name
    first, last = cells.rows[0], cells.rows[-1]
    for cluster, column in enumerate(cells.columns):
        colour = {"color": colour_of(cluster)}
        marker = {"type": "circle", "fill": colour, "border": colour}
        look = {"line": colour, "marker": marker} if kind == "line" else {"fill": colour, "gap": 80}
        series = {
            "name": [name, cells.heading_row, column],
            "categories": [name, first, 0, last, 0],
            "values": [name, first, column, last, column],
        }
        chart.add_series(series | look)
    # XlsxWriter takes a title that looks like a cell's address for a formula. This prevents it.
    text = shortened(title.replace("!", "!\u200b"), 110)
    chart.set_title({"name": text, "name_font": _FONT | {"size": 11}})
    chart.set_x_axis({"num_font": _FONT})
    gridlines = {"visible": True, "line": {"color": RULE}}
    chart.set_y_axis({"num_format": number_format, "num_font": _FONT, "major_gridlines": gridlines})
    chart.set_legend({"position": "bottom", "font": _FONT})
    chart.set_size({"width": WIDTH, "height": HEIGHT})
    return chart


def write_charts(book: Book, charts: Sequence[Any]) -> None:
    """Add the sheet Charts, with one chart under the other and two on a printed page."""
    sheet, n_rows = book.add_sheet("Charts", [WIDTH / 7]), HEIGHT // 20 + 1
    for place, chart in enumerate(charts):
        sheet.raw.insert_chart(place * n_rows, 0, chart)
    sheet.raw.set_h_pagebreaks(list(range(2 * n_rows, len(charts) * n_rows, 2 * n_rows)))
