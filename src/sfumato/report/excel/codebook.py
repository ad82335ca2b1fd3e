"""The codebook as a workbook to edit."""

import pandas as pd

from sfumato.columns.codebook import Role
from sfumato.columns.user_codebook.declarations import FIELDS, KINDS
from sfumato.files.writing import PathLike
from sfumato.report.excel.workbook import HEADER, INK, NOTE, TINT, WRAPPED, Style, workbook

_WIDTHS = 40, 30, 11, 11, 22, 22, 8, 9, 8, 70
# In a cell formatted as text, 1-2, 007 and =x stay as they are typed.
_TEXT: Style = {"num_format": "@"}
_COLUMN_LINE: Style = {"bold": True, "font_color": INK, "bg_color": TINT}
_CHOICES = {"kind": list(KINDS), "role": [role.word for role in Role], "missing": ["yes", "no"]}
_HELP = (
    ("Field", "On a column's line", "On an answer's line"),
    ("kind", ", ".join(_CHOICES["kind"]), ""),
    ("role", ", ".join(_CHOICES["role"]), ""),
    ("question", "The same text joins tick boxes, or the items of a battery.", ""),
    (
        "label",
        "The name to show. A later file's column is matched to the model's by it.",
        "The answer to show. Answers with one label are merged, and a later file's new wording is "
        "mapped by it.",
    ),
    ("order", "", "A number. Ordered answers make a scale."),
    ("missing", "", "yes or no"),
    ("rows, why", "For you to read. They change nothing.", "The same"),
    ("", "What you delete or leave blank is guessed. Give this file to sfumato as --codebook.", ""),
)


def write_codebook_workbook(frame: pd.DataFrame, path: PathLike) -> None:
    with workbook(path, "Codebook") as book:
        sheet = book.add_sheet("Codebook", _WIDTHS, landscape=True)
        styles = [{} if field in ("order", "rows") else _TEXT for field in FIELDS]
        for column, (field, width, style) in enumerate(zip(FIELDS, _WIDTHS, styles, strict=True)):
            sheet.raw.set_column(column, column, width, book.format(style))
            if field in _CHOICES:
                choices = {"validate": "list", "source": _CHOICES[field]}
                sheet.raw.data_validation(1, column, len(frame), column, choices)
        sheet.put_row(0, 0, FIELDS, HEADER)
        for row, line in enumerate(frame.itertuples(index=False), 1):
            for column, (field, cell, style) in enumerate(zip(FIELDS, line, styles, strict=True)):
                is_grey = field in ("column", "rows", "why")
                emphasis = _COLUMN_LINE if line.answer is None else NOTE if is_grey else {}
                sheet.put(row, column, cell, style | emphasis)
        sheet.raw.freeze_panes(1, 2)
        sheet.raw.hide_gridlines(0)
        sheet.raw.ignore_errors({"number_stored_as_text": f"A1:F{len(frame) + 1}"})
        help_sheet = book.add_sheet("How to edit", (12, 60, 60), landscape=True)
        for row, texts in enumerate(_HELP):
            help_sheet.put_row(row, 0, texts, WRAPPED if row else HEADER)
