"""Native charts of a workbook's cells, which can be edited and pasted into slides."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sfumato.analysis.formatting import shortened
from sfumato.report.colours import colour_of
from sfumato.report.excel.workbook import RULE, Book, Sheet

MOST_SERIES = 12  # as many as there are colours
# In pixels: a chart, a row of a sheet, a bar, and what fits on a printed page.
_WIDTH, _LEAST_HEIGHT, _ROW_HEIGHT, _BAR_HEIGHT, _PAGE_HEIGHT = 860, 300, 20, 13, 1200
_FONT = {"name": "Arial", "size": 9}


class Cells(NamedTuple):
    """What a chart shows: rows with their labels in column 0, and a column for each cluster."""

    sheet: Sheet
    heading_row: int
    rows: range
    columns: Sequence[int]


def cluster_chart(
    book: Book, title: str, cells: Cells, number_format: str, as_lines: bool = False
) -> Any:
    """A series for each cluster. Bars are horizontal, which leaves room for long labels."""
    chart, name = book.raw.add_chart({"type": "line" if as_lines else "bar"}), cells.sheet.raw.name
    first, last = cells.rows[0], cells.rows[-1]
    for cluster, column in enumerate(cells.columns):
        colour = {"color": colour_of(cluster)}
        marker = {"type": "circle", "fill": colour, "border": colour}
        look = {"line": colour, "marker": marker} if as_lines else {"fill": colour, "gap": 80}
        series = {
            "name": [name, cells.heading_row, column],
            "categories": [name, first, 0, last, 0],
            "values": [name, first, column, last, column],
        }
        chart.add_series(series | look)
    # XlsxWriter takes a title such as Sheet!A1 for a formula, unless it is broken up.
    text = shortened(title.replace("!", "!\u200b"), 110)
    chart.set_title({"name": text, "name_font": _FONT | {"size": 11}})
    gridlines = {"visible": True, "line": {"color": RULE}}
    figures = {"num_format": number_format, "num_font": _FONT, "major_gridlines": gridlines}
    labels = {"num_font": _FONT, "reverse": not as_lines, "interval_unit": 1}
    chart.set_x_axis(labels if as_lines else figures)
    chart.set_y_axis(figures if as_lines else labels)
    chart.set_legend({"position": "bottom", "font": _FONT})
    n_bars = 0 if as_lines else len(cells.rows) * (len(cells.columns) + 1)
    height = min(_LEAST_HEIGHT + _BAR_HEIGHT * max(n_bars - 8, 0), _PAGE_HEIGHT - 2 * _ROW_HEIGHT)
    chart.set_size({"width": _WIDTH, "height": height + 100 * as_lines})
    return chart


def write_charts(book: Book, charts: Sequence[Any]) -> None:
    """Add the sheet Charts, with one under the other. No chart is cut when it is printed."""
    sheet, row, page_starts = book.add_sheet("Charts", [_WIDTH / 7 + 4]), 0, [0]
    sheet.raw.set_default_row(0.75 * _ROW_HEIGHT)  # in points
    for chart in charts:
        n_rows = chart.height // _ROW_HEIGHT + 2
        if (row + n_rows - page_starts[-1]) * _ROW_HEIGHT > _PAGE_HEIGHT:
            page_starts.append(row)
        sheet.raw.insert_chart(row, 0, chart)
        row += n_rows
    sheet.raw.print_area(0, 0, row, 0)
    sheet.raw.set_h_pagebreaks(page_starts[1:])
