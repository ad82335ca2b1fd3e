import numpy as np
import pytest

from sfumato.report.excel import workbook

openpyxl = pytest.importorskip("openpyxl")


def test_text_stays_text(tmp_path):
    texts = ["=1+1", "{=1+1}", "+1", "@a", "007", "mailto:a", "<r><t>a</t></r>", "a & <b>"]
    with workbook.workbook(tmp_path / "a.xlsx") as book:
        sheet = book.add_sheet("Sheet", [10])
        for row, text in enumerate(texts):
            sheet.put(row, 0, text)
            sheet.put_link(row, 1, text, sheet, row)
            sheet.put_across(row, 2, 3, text)
    read = openpyxl.load_workbook(tmp_path / "a.xlsx").active
    for text, row in zip(texts, read.iter_rows(max_col=3), strict=True):
        assert {(cell.value.strip(), cell.data_type) for cell in row} == {(text, "s")}
        assert row[1].hyperlink.location == f"'Sheet'!A{row[1].row}"


def test_what_excel_cannot_hold_is_cut_or_refused(tmp_path):
    with workbook.workbook(tmp_path / "a.xlsx") as book:
        sheet = book.add_sheet("Sheet", [10])
        sheet.put_row(0, 0, ["😀" * 20_000, "a\udc80", np.nan, np.int64(3), np.float32(0.5), True])
        with pytest.raises(ValueError, match="limit is 1,048,576"):
            sheet.put(workbook.MAX_ROWS, 0, 1)
    read = openpyxl.load_workbook(tmp_path / "a.xlsx")
    assert next(read.active.values) == ("😀" * 16_383 + "…", "a\ufffd", None, 3, 0.5, "True")


def test_a_failure_leaves_the_earlier_file(tmp_path):
    (path := tmp_path / "a.xlsx").write_text("earlier")
    with pytest.raises(ValueError, match="16,384"), workbook.workbook(path) as book:
        book.add_sheet("Wide", [1] * 20_000)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]
