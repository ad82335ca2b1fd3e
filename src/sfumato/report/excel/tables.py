"""tables.xlsx: the contents, every question by cluster, charts, and notes on the method.

It is made in two steps. `tables_content` takes from a tabulation just the values that the cells
show, as plain data that `sfumato fit` saves. `write_tables` lays those out.
"""

import math
import zipfile
from collections.abc import Iterator, Sequence
from itertools import groupby
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from sfumato import limits
from sfumato.analysis.crosstabs.questions import DATE, MEAN, MEDIAN, SHARE
from sfumato.analysis.crosstabs.tabulation import LETTERS, MOVED, Crosstab, Tabulation
from sfumato.analysis.formatting import day
from sfumato.analysis.inference.relations import Relations
from sfumato.analysis.significance import LEAST_BASE, LEVEL, effective_base
from sfumato.arrays import Array
from sfumato.files.writing import PathLike
from sfumato.report.excel import workbook
from sfumato.report.excel.batteries import batteries_content, write_batteries
from sfumato.report.excel.charts import MOST_SERIES, Cells, cluster_chart, write_charts
from sfumato.report.excel.relations import relations_content, write_relations
from sfumato.report.excel.workbook import (
    DAYS_TO_1970,
    HEADER,
    NOTE,
    PERCENT,
    SECTION,
    WHOLE,
    WRAPPED,
    Book,
    Sheet,
    Style,
    plain_figures,
)

_LABEL_WIDTH, _TOTAL_WIDTH, _FIGURE_WIDTH, _TEXT_WIDTH = 42, 10, 14, 80
_MOST_IN_PORTRAIT = 4  # with more clusters the page is in landscape
_PORTRAIT, _LANDSCAPE = (523, 748), (770, 501)  # points of an A4 page within the margins
_POINTS_PER_CHARACTER = 5.5
_MOST_CHARTS, _MOST_CHARTED_ANSWERS = 60, 15
_FIRST_EXCEL_DAY = 61  # 1 March 1900; before it, Excel counts a leap day that never was
_TITLE, _CONTENTS_SHEET, _TABLES_SHEET = "Tables by cluster", "Contents", "Tables"
_FIRST_CLUSTER_ROW = 4  # on the contents sheet, from 0

_RIGHT: Style = {"align": "right"}
_RULED: Style = {"top": 1, "top_color": workbook.RULE}
_LETTERS: Style = {"bold": True, "font_size": 9, "font_color": "#B42318", "indent": 1}
_SMALL: Style = NOTE | {"italic": True}
_BASES = "Base: rows that answered", "Weighted base", "Effective base"
_METHOD = {
    "Clusters": "Each row counts in the one cluster that it most likely belongs to. Some "
    "rows are assigned wrongly, so the figures of assigned rows understate the differences in "
    "described questions, and overstate those in the basis.",
    "Corrected": "Where memberships are probabilities, a described question also has figures that "
    "allow for the wrong assignments, by the method of Bolck, Croon and Hagenaars (BCH). They are "
    "less precise, and are not tested here: --outcome gives their intervals and tests.",
    "Shares": "Of the rows in that column that answered the question, so a column adds up to "
    "100%. In a multi-select it may add up to more, and the base is those who were asked, "
    "also if they ticked nothing. Blanks, and codes for no answer, are in no base. "
    "Cells hold the exact figures, and only their display is rounded.",
    "Scales": "Top two and bottom two name the answers that they add up. For numbered answers the "
    "top is the highest numbers: see the questionnaire for which end is which.",
    "Letters": "A letter beside a figure says that it is significantly higher than the same figure "
    f"of the cluster with that letter, at the {LEVEL:.0%} level, two-sided. Holm's correction "
    "covers all tests of a question: if the clusters do not differ in it, the chance of any "
    f"letter in its table is at most {LEVEL:.0%}.",
    "Tests": "Shares: the pooled z test, or Fisher's exact test where fewer than 5 rows are "
    "expected in a cell. Means: both Welch's and Student's t test must find the difference. "
    "No test allows for a sample that was drawn in clusters or strata.",
    "Basis": "The clusters were made from the basis questions, and differ in them by "
    "construction. So these get no letters. The other questions are only described.",
    "Small bases": f"Figures in grey italics with * rest on an effective base below {LEAST_BASE}. "
    "They are rough, and are not tested.",
}
_WEIGHTS = {
    False: "None: every row counts once, so the effective base is the base.",
    True: "All shares and means are weighted. The effective base is Kish's: the squared sum of "
    "the weights over the sum of their squares. Tests use it in place of the number of rows, and "
    "reduce it further for a figure whose unusual answers carry the heavy weights.",
}


def tables_content(tabulation: Tabulation, relations: Relations | None = None) -> dict[str, Any]:
    """The workbook's text and figures, as data that JSON can hold.

    A list of figures has one for each cluster and then the total, and None for a blank cell.
    """
    sizes, is_weighted = tabulation.sizes, tabulation.is_weighted
    return {
        "names": tabulation.names,
        "is_weighted": is_weighted,
        "shares": plain_figures(sizes[1] / sizes[1, -1]),
        "bases": _bases(sizes, is_weighted),
        "questions": [_question(table, is_weighted) for table in tabulation.tables],
        "batteries": batteries_content(tabulation.tables),
        "notes": tabulation.notes,
        "relations": relations and relations_content(relations),
    }


def _question(table: Crosstab, is_weighted: bool) -> dict[str, Any]:
    question, moments = table.question, table.moments
    marks = table.marks.tolist()
    lines = [
        {
            "label": _label(line.answer),
            "statistic": line.statistic,
            "figures": plain_figures(table.values[index]),
            "deviations": plain_figures(moments.deviation[index])
            if line.statistic == MEAN
            else None,
            "marks": marks[index],
            "corrected": None if table.corrected is None else plain_figures(table.corrected[index]),
        }
        for index, line in enumerate(question.lines)
    ]
    # The options of a multi-select can differ in their bases. Lines with equal ones form a block.
    blocks = []
    for _, run in groupby(range(len(lines)), lambda index: moments.rows[index].tobytes()):
        indices = list(run)
        bases = _bases(moments.sums[0, :, indices[-1]], is_weighted)
        blocks.append({"lines": [lines[index] for index in indices], "bases": bases})
    return {
        "title": str(question.title),
        "kind": question.kind,
        "is_basis": bool(question.is_basis),
        "differences": _differences(table),
        "blocks": blocks,
    }


def _label(answer: Any) -> float | str | None:
    """A numbered answer stays a number in its cell."""
    if isinstance(answer, Real) and not isinstance(answer, bool):
        return float(answer) if math.isfinite(answer) else None
    return None if answer is None else workbook.cell_text(answer)


def _bases(sizes: Array, is_weighted: bool) -> list[list[float | None]]:
    """The counts of rows and, if there are weights, the weighted and the effective bases."""
    bases = [sizes[0], sizes[1], effective_base(sizes)] if is_weighted else [sizes[0]]
    return list(map(plain_figures, bases))


def _differences(table: Crosstab) -> str:
    if not table.is_tested or np.isnan(table.p_values).all():
        return "not tested"
    return "significant" if table.letters.any() else "none found"


def write_tables(content: dict[str, Any], path: PathLike, names: list[str] | None = None) -> None:
    """Write the result of `tables_content`. `names` replace those that it gives the clusters."""
    if Path(path).suffix.lower() != ".xlsx":
        raise ValueError(f"Cannot write {path}; the name of a workbook ends in .xlsx.")
    names = names or content["names"]
    headings = [_heading(*cluster) for cluster in enumerate(names)]
    with workbook.workbook(path, _TITLE) as book:
        contents = book.add_sheet(_CONTENTS_SHEET, [10, _TEXT_WIDTH, 13, 12, 14, 14])
        tables = _TablesSheet(book, content, headings)
        starts = tables.write()
        _write_contents(contents, content, headings, tables.sheet, starts)
        batteries = content["batteries"]
        means = write_batteries(book, batteries, headings) if batteries else []
        if 1 < len(names) <= MOST_SERIES:
            charted = [("Share of all rows", tables.cells(range(1, 2)), "0%")]
            charted += [(f"{title} (means)", cells, "0.0") for title, cells in means]
            charted += [(title, cells, "0%") for title, cells in tables.shares]
            write_charts(book, [cluster_chart(book, *chart) for chart in charted[:_MOST_CHARTS]])
        if relations := content["relations"]:
            write_relations(book, relations, names)
        _write_notes(book, content)


def _heading(cluster: int, name: str) -> str:
    """The cluster's letter and number, and below them its name if it has one."""
    number = f"Cluster {cluster}"
    letter = LETTERS[cluster] if cluster < len(LETTERS) else "#"
    return f"{letter} · {number}" + f"\n{name}" * (name != number)


def _header_height(headings: Sequence[str]) -> float:
    return workbook.height_for(headings, _FIGURE_WIDTH - 1)


class _TablesSheet:
    """All questions under one frozen header.

    A cluster has a column of figures and one of marks. Any corrected figures follow on the right.
    """

    def __init__(self, book: Book, content: dict[str, Any], headings: list[str]) -> None:
        self.content, self.headings = content, headings
        n_clusters = len(headings)
        has_letters = 1 < n_clusters <= len(LETTERS) and not all(
            question["is_basis"] for question in content["questions"]
        )
        marks_width = 2 + 1.3 * (n_clusters - 1) if has_letters else 3
        widths = [_LABEL_WIDTH, _TOTAL_WIDTH, *[_FIGURE_WIDTH, marks_width] * n_clusters]
        self.first_corrected = len(widths)
        self.has_corrected = any(
            line["corrected"] for question in content["questions"] for line in _lines(question)
        )
        widths += [_FIGURE_WIDTH] * n_clusters * self.has_corrected
        self.is_landscape = n_clusters > _MOST_IN_PORTRAIT or self.has_corrected
        self.sheet = book.add_sheet(_TABLES_SHEET, widths, self.is_landscape)
        self.width, self.last_column = sum(widths), len(widths) - 1
        self.row = 0  # the next to write
        self.height = 0.0  # of the current question so far, in points
        self.shares: list[tuple[str, Cells]] = []  # the questions that suit a chart

    def cells(self, rows: range) -> Cells:
        return Cells(self.sheet, 0, rows, range(2, self.first_corrected, 2))

    def write(self) -> list[int]:
        """Write the sheet, and return the row at which each question starts."""
        self._write_header()
        starts, heights = [], []
        for number, question in enumerate(self.content["questions"], 1):
            starts.append(self.row)
            self.height = 0.0
            self._write_question(number, question)
            heights.append(self.height)
        self.sheet.raw.set_h_pagebreaks(list(self._page_breaks(starts, heights)))
        return starts

    def _write_header(self) -> None:
        sheet = self.sheet
        weighting = "weighted" if self.content["is_weighted"] else "unweighted"
        sheet.put(0, 0, f"Assigned rows, {weighting}", HEADER)
        cells = [cell for heading in self.headings for cell in (heading, None)]
        cells += ["Corrected\n" + x.partition("\n")[0] for x in self.headings] * self.has_corrected
        sheet.put_row(0, 1, ["Total", *cells], HEADER | _RIGHT)
        sheet.raw.set_row(0, _header_height(self.headings))
        self.row = 1
        self._write_row("Share of all rows", self.content["shares"], PERCENT, NOTE)
        sheet.raw.freeze_panes(2, 1)
        sheet.raw.repeat_rows(0, 1)

    def _write_question(self, number: int, question: dict[str, Any]) -> None:
        remarks = ["multi-select"] if question["kind"] == "multi-select" else []
        if any(MOVED in line["marks"][-1] for line in _lines(question)):
            remarks.append(f"{MOVED} an outlier has moved the mean")
        remarks += ["basis, not tested"] if question["is_basis"] else []
        title = f"{number}. {question['title']}" + f"  [{'; '.join(remarks)}]" * bool(remarks)
        self.sheet.put_across(self.row, 0, self.last_column, title, SECTION)
        self._next_row(title, min(self.width, 130))
        n_shares = sum(line["statistic"] == SHARE for line in _lines(question))
        if len(question["blocks"]) == 1 and 0 < n_shares <= _MOST_CHARTED_ANSWERS:
            self.shares.append(
                (question["title"], self.cells(range(self.row, self.row + n_shares)))
            )
        for block in question["blocks"]:
            for line in block["lines"]:
                self._write_line(line)
            for label, bases in zip(_BASES, block["bases"], strict=False):
                self._write_row(label, bases, WHOLE, NOTE | _RULED if label == _BASES[0] else NOTE)
        self._next_row()

    def _write_line(self, line: dict[str, Any]) -> None:
        label, figures, marks = line["label"], line["figures"], line["marks"]
        if line["statistic"] == DATE:
            dates = list(map(_excel_date, figures))
            self._write_row(label, dates, {"num_format": "yyyy-mm-dd"}, marks=marks)
        elif line["statistic"] == MEDIAN:
            self._write_row(
                label, figures, _number_format(figures[-1], None), {"bold": True}, marks
            )
        elif line["statistic"] == MEAN:
            number_format = _number_format(figures[-1], line["deviations"][-1])
            self._write_corrected(line, number_format)
            self._write_row(label, figures, number_format, {"bold": True}, marks)
            stars = [mark if mark == "*" else "" for mark in marks]
            self._write_row("Standard deviation", line["deviations"], number_format, marks=stars)
        else:
            self._write_corrected(line, PERCENT)
            self._write_row(label, figures, PERCENT, {"bold": line["statistic"] != SHARE}, marks)

    def _write_corrected(self, line: dict[str, Any], number_format: Style) -> None:
        figures = line["corrected"] or ()
        self.sheet.put_row(self.row, self.first_corrected, figures, number_format | _RIGHT)

    def _write_row(
        self,
        label: Any,
        figures: Sequence[Any],
        number_format: Style,
        style: Style = workbook.PLAIN,
        marks: Sequence[str] | None = None,
    ) -> None:
        """`figures` and `marks` have the total last, and the sheet has it first."""
        sheet, row = self.sheet, self.row
        sheet.put(row, 0, label, style | WRAPPED | {"align": "left", "indent": 1})
        for cluster, figure in enumerate(figures):
            mark = "" if marks is None else marks[cluster]
            cell_style = style | _SMALL if mark == "*" else style
            is_total = cluster == len(figures) - 1
            column = 1 if is_total else 2 + 2 * cluster
            sheet.put(row, column, figure, cell_style | number_format | _RIGHT)
            if not is_total and (mark or "top" in style):  # a border spans blank cells too
                sheet.put(row, column + 1, mark, cell_style if mark in ("", "*") else _LETTERS)
        self._next_row(label, _LABEL_WIDTH - 2)

    def _next_row(self, text: Any = "", width: float = 1) -> None:
        self.height += self.sheet.fit_height(self.row, [text], width)
        self.row += 1

    def _page_breaks(self, starts: list[int], heights: list[float]) -> Iterator[int]:
        """The first row of each question that would otherwise be cut in two when printed."""
        page_width, page_height = _LANDSCAPE if self.is_landscape else _PORTRAIT
        shrinking = max(_POINTS_PER_CHARACTER * self.width / page_width, 1)
        room = 0.97 * page_height * shrinking - max(_header_height(self.headings), 60) - 20
        used = 0.0
        for start, height in zip(starts, heights, strict=True):
            if used and used + height > room:
                yield start
                used = 0
            used += height


def _lines(question: dict[str, Any]) -> Iterator[dict[str, Any]]:
    return (line for block in question["blocks"] for line in block["lines"])


def _number_format(mean: float | None, deviation: float | None) -> Style:
    """Decimals enough to show a hundredth of the spread."""
    scale = abs(deviation or mean or 1)
    if mean is None or not (scale > 1e-6 and abs(mean) + scale < 1e11):
        return {"num_format": "0.00E+00"}
    decimals = max(2 - math.floor(math.log10(scale * 3)), 0)
    return {"num_format": ("#,##0" if abs(mean) >= 1e4 else "0") + f".{'0' * decimals}".rstrip(".")}


def _excel_date(days: float | None) -> float | str | None:
    """Days since 1970 as Excel's serial number, or as text if the date is too early for one."""
    if days is None:
        return None
    return day(days) if days + DAYS_TO_1970 < _FIRST_EXCEL_DAY else days + DAYS_TO_1970


def _write_contents(
    sheet: Sheet, content: dict[str, Any], headings: list[str], tables: Sheet, starts: list[int]
) -> None:
    """The clusters' sizes, and a link to each question's first row (`starts`) in `tables`."""
    sheet.put(0, 0, _TITLE, workbook.TITLE)
    sheet.put(
        1, 0, "A letter beside a figure: significantly higher than that cluster. See Notes.", NOTE
    )
    weighted = _BASES[1:] if content["is_weighted"] else (None, None)
    sheet.put_row(_FIRST_CLUSTER_ROW - 1, 0, [None, "Cluster"], HEADER)
    sheet.put_row(_FIRST_CLUSTER_ROW - 1, 2, ["Share", "Rows", *weighted], HEADER | _RIGHT)
    for cluster, label in enumerate([*headings, "Total"]):
        row, style = _FIRST_CLUSTER_ROW + cluster, _RULED | {"bold": cluster == len(headings)}
        sheet.put_row(row, 0, [None, label, None, None, None, None], style | WRAPPED)
        sheet.put(row, 2, content["shares"][cluster], style | PERCENT)
        sheet.put_row(row, 3, [bases[cluster] for bases in content["bases"]], style | WHOLE)
        sheet.fit_height(row, [], _TEXT_WIDTH, least=2)  # the number, and the name below it
    top = _FIRST_CLUSTER_ROW + len(headings) + 2
    sheet.put_row(top, 0, ["Table", "Question", "Type", "Use", "Differences"], HEADER)
    sheet.put(top, 5, "Base", HEADER | _RIGHT)
    for number, (question, start) in enumerate(zip(content["questions"], starts, strict=True), 1):
        row, use = top + number, "basis" if question["is_basis"] else "described"
        sheet.put_link(row, 0, f"Table {number}", tables, start)
        sheet.put(row, 1, question["title"], WRAPPED)
        sheet.put_row(row, 2, [question["kind"], use, question["differences"]])
        sheet.put(row, 5, max(block["bases"][0][-1] for block in question["blocks"]), WHOLE)
        sheet.fit_height(row, [question["title"]], _TEXT_WIDTH)


def _write_notes(book: Book, content: dict[str, Any]) -> None:
    sheet = book.add_sheet("Notes", [14, _TEXT_WIDTH])
    sheet.put(0, 0, "How to read the tables", workbook.TITLE)
    notes = [("These tables", note) for note in content["notes"]]
    notes += [("Weights", _WEIGHTS[content["is_weighted"]]), *_METHOD.items()]
    for row, (topic, text) in enumerate(notes, 2):
        sheet.put(row, 0, topic, _RULED | {"bold": True})
        sheet.put(row, 1, text, _RULED | WRAPPED)
        sheet.fit_height(row, [text + "\n"], _TEXT_WIDTH)


def is_tables_workbook(path: Path) -> bool:
    """Whether `write_tables` wrote this file. Other programs use the name tables.xlsx too."""
    if not path.is_file():
        return False
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with zipfile.ZipFile(path) as archive:
            limits.check_archive(archive, path.stat().st_size)
        with CalamineWorkbook.from_path(path) as book:
            if not {_CONTENTS_SHEET, _TABLES_SHEET} <= set(book.sheet_names):
                return False
            sheet = book.get_sheet_by_name(_CONTENTS_SHEET, load_merged_cells=False)
            rows = sheet.to_python(nrows=_FIRST_CLUSTER_ROW + 1)
        return rows[0][0] == _TITLE and str(rows[-1][1]).startswith(_heading(0, "Cluster 0"))
    except (zipfile.BadZipFile, CalamineError, IndexError, RuntimeError, ValueError):
        return False
