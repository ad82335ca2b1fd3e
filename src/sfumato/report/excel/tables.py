"""tables.xlsx: the contents, every question by cluster, and notes on the method."""

import math
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

import numpy as np

from sfumato import limits
from sfumato.analysis.crosstabs.questions import DATE, MEAN, SHARE
from sfumato.analysis.crosstabs.tabulation import LETTERS, Crosstab, Tabulation
from sfumato.analysis.formatting import day
from sfumato.analysis.significance import LEAST_BASE, LEVEL, effective_base, is_small
from sfumato.arrays import Array
from sfumato.files.writing import PathLike
from sfumato.report.excel import workbook
from sfumato.report.excel.workbook import (
    HEADER,
    NOTE,
    PERCENT,
    SECTION,
    WHOLE,
    WRAPPED,
    Book,
    Sheet,
    Style,
)

_LABEL_WIDTH, _TOTAL_WIDTH, _FIGURE_WIDTH, _TEXT_WIDTH = 42, 10, 14, 80
_MOST_UPRIGHT = 4  # clusters, on a page in portrait
_PORTRAIT, _LANDSCAPE = (523, 748), (770, 501)  # points of an A4 page within the margins
_CHARACTER = 5.5  # points
_EXCEL_DAYS_TO_1970, _FIRST_SOUND_DAY = 25_569, 61
_STRINGS, _TABLES = "xl/sharedStrings.xml", "xl/worksheets/sheet2.xml"
# A cluster's name stands only in these headings, which `rename_clusters` can therefore find.
_HEADING = re.compile(r"<t(?: [^>]*)?>[A-Z#] · Cluster (\d+)(?:\s[^<]*|&#10;[^<]*)?</t>")
_HEADER_HEIGHT = re.compile(rb'(<row r="1" [^>]*?\bht=")[\d.]+')

_RIGHT: Style = {"align": "right"}
_RULED: Style = {"top": 1, "top_color": workbook.RULE}
_LETTERS: Style = {"bold": True, "font_size": 9, "font_color": "#B42318", "indent": 1}
_SMALL: Style = NOTE | {"italic": True}
_BASES = "Base: rows that answered", "Weighted base", "Effective base"
_METHOD = {
    "Clusters": "Each row counts in the one cluster that it most likely belongs to.",
    "Shares": "Of the rows in that column that answered the question, so a column adds up to "
    "100%. In a multi-select it may add up to more, and the base takes in those who ticked "
    "nothing, also after an earlier “no”. Blanks, and codes for no answer, are in no base. "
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


def write_tables(found: Tabulation, path: PathLike) -> None:
    if Path(path).suffix.lower() != ".xlsx":
        raise ValueError(f"Cannot write {path}; the name of a workbook ends in .xlsx.")
    n_clusters = len(found.names)
    letters_width = 2 + 1.3 * (n_clusters - 1) if any(t.is_tested for t in found.tables) else 3
    widths = [_LABEL_WIDTH, _TOTAL_WIDTH, *[_FIGURE_WIDTH, letters_width] * n_clusters]
    with workbook.workbook(path, "Tables by cluster") as book:
        contents = book.add_sheet("Contents", [10, _TEXT_WIDTH, 13, 12, 14, 14])
        tables = _TablesSheet(
            book.add_sheet("Tables", widths, n_clusters > _MOST_UPRIGHT), found, sum(widths)
        )
        starts = tables.write()
        _write_contents(contents, found, tables.sheet, starts)
        _write_notes(book, found)


def _heading(cluster: int, name: str) -> str:
    number = f"Cluster {cluster}"
    letter = LETTERS[cluster] if cluster < len(LETTERS) else "#"
    return f"{letter} · {number}" + f"\n{name}" * (name != number)


def _header_height(names: Sequence[str]) -> float:
    return workbook.height_for([_heading(*own) for own in enumerate(names)], _FIGURE_WIDTH - 1)


class _TablesSheet:
    """All questions under one frozen header. A cluster has a column of figures and one of marks."""

    def __init__(self, sheet: Sheet, found: Tabulation, width: float) -> None:
        self.sheet, self.found, self.width = sheet, found, width
        self.last_column = 2 * len(found.names) + 1
        self.row, self.height = 0, 0.0

    def write(self) -> list[int]:
        """Returns the row at which each question starts."""
        self._header()
        starts, heights = [], []
        for number, table in enumerate(self.found.tables, 1):
            starts.append(self.row)
            self.height = 0.0
            self._question(number, table)
            heights.append(self.height)
        self.sheet.raw.set_h_pagebreaks(list(self._page_breaks(starts, heights)))
        return starts

    def _header(self) -> None:
        sheet, sizes = self.sheet, self.found.sizes
        headings = [_heading(*own) for own in enumerate(self.found.names)]
        sheet.put(0, 0, "Weighted" if self.found.is_weighted else "Unweighted", HEADER)
        sheet.put_row(
            0, 1, ["Total", *(c for own in headings for c in (own, None))], HEADER | _RIGHT
        )
        sheet.raw.set_row(0, _header_height(self.found.names))
        self.row = 1
        self._line("Share of all rows", sizes[1] / sizes[1, -1], PERCENT, NOTE)
        sheet.raw.freeze_panes(2, 1)
        sheet.raw.repeat_rows(0, 1)

    def _question(self, number: int, table: Crosstab) -> None:
        question, moments = table.question, table.moments
        remarks = ["multi-select"] * (question.kind == "multi-select")
        remarks += ["basis, not tested"] * question.is_basis
        title = f"{number}. {question.title}" + f"  [{'; '.join(remarks)}]" * bool(remarks)
        self.sheet.put_across(self.row, 0, self.last_column, title, SECTION)
        self._next_row(title, min(self.width, 130))
        small = is_small(moments.effective)
        marks = np.where(small, "*", table.letters)
        # The options of a multi-select may each have a base of their own.
        for _, group in groupby(range(len(marks)), lambda n: moments.rows[n].tobytes()):
            for n in group:
                line, values = question.lines[n], table.values[n]
                if line.statistic == DATE:
                    dates = list(map(_excel_date, values))
                    self._line(line.answer, dates, {"num_format": "yyyy-mm-dd"}, marks=marks[n])
                elif line.statistic == MEAN:
                    shown = _number_format(values[-1], moments.deviation[n, -1])
                    self._line(line.answer, values, shown, {"bold": True}, marks[n])
                    stars = np.where(small[n], "*", "")
                    self._line("Standard deviation", moments.deviation[n], shown, marks=stars)
                else:
                    style = {"bold": line.statistic != SHARE}
                    self._line(line.answer, values, PERCENT, style, marks[n])
            self._bases(moments.sums[0, :, n])
        self._next_row()

    def _bases(self, sizes: Array) -> None:
        self._line(_BASES[0], sizes[0], WHOLE, NOTE | _RULED)
        if self.found.is_weighted:
            self._line(_BASES[1], sizes[1], WHOLE, NOTE)
            self._line(_BASES[2], effective_base(sizes), WHOLE, NOTE)

    def _line(
        self,
        label: Any,
        values: Any,
        shown: Style,
        style: Style = workbook.PLAIN,
        marks: Any = None,
    ) -> None:
        """`values` and `marks` have the total last, and the sheet has it first."""
        sheet, row = self.sheet, self.row
        sheet.put(row, 0, label, style | WRAPPED | {"align": "left", "indent": 1})
        for cluster, value in enumerate(values):
            mark = "" if marks is None else str(marks[cluster])
            own = style | _SMALL if mark == "*" else style
            is_total = cluster == len(values) - 1
            sheet.put(row, 1 if is_total else 2 + 2 * cluster, value, own | shown | _RIGHT)
            if not is_total and (mark or "top" in style):
                sheet.put(row, 3 + 2 * cluster, mark, own if mark in "*" else _LETTERS)
        self._next_row(label, _LABEL_WIDTH - 2)

    def _next_row(self, text: Any = "", width: float = 1) -> None:
        self.height += self.sheet.fit_height(self.row, [text], width)
        self.row += 1

    def _page_breaks(self, starts: list[int], heights: list[float]) -> Iterator[int]:
        """Before each question that would be cut in two."""
        across, down = _LANDSCAPE if len(self.found.names) > _MOST_UPRIGHT else _PORTRAIT
        shrinking = max(_CHARACTER * self.width / across, 1)
        room = 0.97 * down * shrinking - max(_header_height(self.found.names), 60) - 20
        used = 0.0
        for start, height in zip(starts, heights, strict=True):
            if used and used + height > room:
                yield start
                used = 0
            used += height


def _number_format(mean: float, deviation: float) -> Style:
    """Decimals enough to show a hundredth of the spread."""
    scale = next((abs(own) for own in (deviation, mean) if own and math.isfinite(own)), 1)
    if not (scale > 1e-6 and abs(mean) + scale < 1e11):
        return {"num_format": "0.00E+00"}
    decimals = max(2 - math.floor(math.log10(scale * 3)), 0)
    return {"num_format": ("#,##0" if abs(mean) >= 1e4 else "0") + f".{'0' * decimals}".rstrip(".")}


def _excel_date(days: float) -> Any:
    """Excel has no dates before March 1900."""
    return (
        day(days) if days + _EXCEL_DAYS_TO_1970 < _FIRST_SOUND_DAY else days + _EXCEL_DAYS_TO_1970
    )


def _write_contents(sheet: Sheet, found: Tabulation, target: Sheet, starts: list[int]) -> None:
    sheet.put(0, 0, "Tables by cluster", workbook.TITLE)
    sheet.put(
        1, 0, "A letter beside a figure: significantly higher than that cluster. See Notes.", NOTE
    )
    sizes = found.sizes
    heads = ["Share", "Rows", "Weighted base", "Effective base"][: 4 if found.is_weighted else 2]
    sheet.put_row(3, 0, [None, "Cluster"], HEADER)
    sheet.put_row(3, 2, [*heads, None, None][:4], HEADER | _RIGHT)
    labels = [*(_heading(*own) for own in enumerate(found.names)), "Total"]
    bases = np.vstack([sizes[:2], effective_base(sizes)])[: len(heads) - 1]
    for cluster, label in enumerate(labels):
        style = _RULED | {"bold": cluster == len(found.names)}
        sheet.put_row(4 + cluster, 0, [None, label, None, None, None, None], style | WRAPPED)
        sheet.put(4 + cluster, 2, sizes[1, cluster] / sizes[1, -1], style | PERCENT)
        sheet.put_row(4 + cluster, 3, bases[:, cluster].tolist(), style | WHOLE)
        sheet.fit_height(4 + cluster, [], _TEXT_WIDTH, least=2)  # room for a later name
    row = len(labels) + 5
    sheet.put_row(row, 0, ["Table", "Question", "Type", "Use", "Differences"], HEADER)
    sheet.put(row, 5, "Base", HEADER | _RIGHT)
    for number, (table, start) in enumerate(zip(found.tables, starts, strict=True), 1):
        question = table.question
        sheet.put_link(row + number, 0, f"Table {number}", target, start)
        sheet.put(row + number, 1, str(question.title), WRAPPED)
        use = "basis" if question.is_basis else "described"
        sheet.put_row(row + number, 2, [question.kind, use, _differences(table)])
        sheet.put(row + number, 5, table.moments.rows[:, -1].max(), WHOLE)
        sheet.fit_height(row + number, [question.title], _TEXT_WIDTH)


def _differences(table: Crosstab) -> str:
    if not table.is_tested or np.isnan(table.p_values).all():
        return "not tested"
    return "significant" if table.letters.any() else "none found"


def _write_notes(book: Book, found: Tabulation) -> None:
    sheet = book.add_sheet("Notes", [14, _TEXT_WIDTH])
    sheet.put(0, 0, "How to read the tables", workbook.TITLE)
    notes = [("These tables", note) for note in found.notes]
    notes += [("Weights", _WEIGHTS[found.is_weighted]), *_METHOD.items()]
    for row, (topic, text) in enumerate(notes, 2):
        sheet.put(row, 0, topic, _RULED | {"bold": True})
        sheet.put(row, 1, text, _RULED | WRAPPED)
        sheet.fit_height(row, [text + "\n"], _TEXT_WIDTH)


def is_another_workbook(path: Path) -> bool:
    """Whether something is there that `write_tables` did not write. The name is a common one."""
    return path.exists() and not _HEADING.search(_strings_of(_members_of(path)))


def _members_of(path: Path) -> dict[str, bytes]:
    try:
        with zipfile.ZipFile(path) as archive:
            limits.check_archive(archive, path.stat().st_size)
            return {name: archive.read(name) for name in archive.namelist()}
    except (zipfile.BadZipFile, zlib.error, IsADirectoryError, RuntimeError, ValueError):
        return {}


def _strings_of(members: dict[str, bytes]) -> str:
    return members.get(_STRINGS, b"").decode(errors="replace")


def rename_clusters(source: Path, target: Path, names: Sequence[str]) -> None:
    """Copy a workbook of `write_tables` with other names for its clusters. It needs no data."""
    strings = _strings_of(members := _members_of(source))
    if {int(number) for number in _HEADING.findall(strings)} != set(range(len(names))):
        raise ValueError(f"it does not hold the tables of these {len(names)} clusters")

    def renamed(found: re.Match[str]) -> str:
        heading = _heading(int(found[1]), names[int(found[1])])
        # Excel reads _x0041_ as a character's code, and XML lacks the last two characters.
        coded = re.sub(
            "_(?=x[0-9a-fA-F]{4}_)|[\ufffe\uffff]", lambda c: f"_x{ord(c[0]):04X}_", heading
        )
        return f"<t>{escape(coded)}</t>"

    members[_STRINGS] = _HEADING.sub(renamed, strings).encode()
    if _TABLES in members:
        height = rb"\g<1>%g" % _header_height(names)
        members[_TABLES] = _HEADER_HEIGHT.sub(height, members[_TABLES], 1)
    with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as copy:
        for name, content in members.items():
            copy.writestr(name, content)
