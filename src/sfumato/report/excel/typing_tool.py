"""A short form as a workbook, whose formulas assign respondents to segments with no macro."""

from collections.abc import Sequence

from scipy.special import softmax
from xlsxwriter.utility import xl_col_to_name as letter

from sfumato.analysis.names import shown_names
from sfumato.analysis.short_form.form import ShortForm
from sfumato.files.writing import PathLike
from sfumato.report.excel import typing_formulas as layout
from sfumato.report.excel.typing_formulas import Formulas, TypingQuestion, typing_questions
from sfumato.report.excel.workbook import (
    HEADER,
    INK,
    NOTE,
    PERCENT,
    RULE,
    SECTION,
    TITLE,
    WHOLE,
    WRAPPED,
    Book,
    Sheet,
    Style,
    workbook,
)

_LINED: Style = {"bottom": 1, "bottom_color": RULE}
_LEFT: Style = {"align": "left"}
_RIGHT: Style = {"align": "right"}
_CENTRED: Style = {"align": "center"}
_INPUT: Style = _LEFT | {"bg_color": "#FFF9E5", "border": 1, "border_color": RULE}
_ALARM: Style = {"font_color": "#9C0006", "bg_color": "#FFC7CE"}
_TENTHS: Style = {"num_format": "0.0%"}
_POINTS: Style = {"num_format": "0.000"}
_DATE: Style = {"num_format": "yyyy-mm-dd"}
_HEADER_ROW = 3  # from 0, below the title and its note


def write_typing_workbook(form: ShortForm, path: PathLike, n_rows: int = 1000) -> None:
    """Write typing.xlsx, with `n_rows` rows that are ready to have answers pasted into them."""
    formulas, names = Formulas(typing_questions(form), form.n_clusters_), shown_names(form)
    with workbook(path, "Typing tool") as book:
        # In Excel 2007, a drop-down can list another sheet's cells only through a named range.
        for question in range(len(formulas.questions)):
            book.raw.define_name(f"Answers_{question + 1}", f"={formulas.answers(question)}")
        _write_one_respondent(book, formulas, form, names)
        _write_many_respondents(book, formulas, names, n_rows)
        _write_hit_rates(book, formulas, form, names)
        _write_points(book, formulas, form, names)
        _write_spellings(book, formulas)


def _add_titled_sheet(
    book: Book, name: str, widths: Sequence[float], note: str, across: int
) -> Sheet:
    """A new sheet with its name as title, and a note wrapped over the first `across` columns."""
    sheet = book.add_sheet(name, widths, landscape=sum(widths) > 120)
    sheet.put(0, 0, name, TITLE)
    sheet.put_across(1, 0, across - 1, note, NOTE | WRAPPED | {"valign": "top"})
    sheet.fit_height(1, [note], sum(widths[:across]))
    return sheet


def _input_style(question: TypingQuestion) -> Style:
    """Text answers get Excel's text format, so that 1-2 is no date and =1+1 no formula."""
    if question.is_date:
        return _INPUT | _DATE
    has_text = any(isinstance(answer, str) for answer in question.answers)
    return _INPUT | {"num_format": "@"} if has_text else _INPUT


def _add_drop_down(sheet: Sheet, cells: str, number: int, question: TypingQuestion) -> None:
    """List the question's answers in the cells. Another spelling can still be typed."""
    if not question.is_measured:
        rule = {"validate": "list", "source": f"=Answers_{number + 1}", "show_error": False}
        sheet.raw.data_validation(cells, rule)


def _highlight_if(sheet: Sheet, cells: str, condition: str) -> None:
    rule = {
        "type": "formula",
        "criteria": f"={condition}",
        "format": sheet.book.raw.add_format(_ALARM),
    }
    sheet.raw.conditional_format(cells, rule)


def _write_one_respondent(
    book: Book, formulas: Formulas, form: ShortForm, names: list[str]
) -> None:
    note = (
        "Choose or type the answers in the yellow cells; leave one empty if it is not known. "
        f"With these questions, about {form.hit_rate:.0%} of respondents get the segment that the "
        "whole questionnaire would give them."
    )
    sheet = _add_titled_sheet(book, "One respondent", [5, 56, 30, 26], note, across=4)
    sheet.raw.set_column("F:G", 12, None, {"hidden": True})
    sheet.put_row(_HEADER_ROW, 0, ["No.", "Question", "Answer", ""], HEADER)
    rows = [f"$G${_HEADER_ROW + 2 + n}" for n in range(len(formulas.questions))]
    for number in range(len(rows)):
        _write_question(sheet, formulas, number, _HEADER_ROW + 1 + number)
    top = _HEADER_ROW + len(rows) + 2
    n_blank, segment = f"$F${top + 1}", f"$A${top + 2}"
    totals = f"$G${top + 5}:$G${top + 4 + len(names)}"

    def if_valid(formula: str) -> str:
        return f'=IF({n_blank}<0,"",{formula})'

    # The stored results are those of the empty cells.
    blanks = sum(question.empty == question.blank for question in formulas.questions)
    scores = sum(
        (question.points[question.empty] for question in formulas.questions), form.scorecard.start
    )
    scores = form.scorecard.unanswered if blanks == len(rows) else scores
    best, large = int(scores.argmax()), {"bold": True, "font_size": 14, "font_color": INK}
    count_blanks = f"=IF(MIN({rows[0]}:{rows[-1]})=0,-1,{formulas.n_blank(rows)})"
    sheet.put_formula(top, 5, count_blanks, value=blanks)
    sheet.put_row(top, 0, ["Segment", *[""] * 3], HEADER | {"text_wrap": False})
    sheet.put_formula(top + 1, 0, if_valid(formulas.segment(totals)), large | _LEFT, best)
    sheet.put_formula(top + 1, 1, if_valid(formulas.name(segment)), large, names[best])
    sheet.raw.set_row(top + 1, 26)
    message = f'=IF({n_blank}<0,"No segment until every answer is valid or empty",'
    message += f'IF({n_blank}={len(rows)},"{layout.NO_ANSWERS}",""))'
    sheet.put_formula(top + 2, 1, message, NOTE, layout.NO_ANSWERS * (blanks == len(rows)))
    sheet.put_row(top + 3, 0, ["No.", "Each segment", "Probability", ""], HEADER)
    for n, (name, stored) in enumerate(zip(names, softmax(scores), strict=True)):
        row = top + 4 + n
        sheet.put_row(row, 0, [n, name, "", ""], _LINED | _LEFT | WRAPPED)
        sheet.fit_height(row, [name], 56)
        sheet.put_formula(row, 6, if_valid(formulas.total(n, rows, n_blank)), value=scores[n])
        probability = if_valid(formulas.probability(f"$G${row + 1}", totals))
        sheet.put_formula(row, 2, probability, _LINED | _LEFT | PERCENT, stored)
    bar = {"type": "data_bar", "bar_color": "#B7C9E2"}
    bar_ends = {"min_type": "num", "min_value": 0, "max_type": "num", "max_value": 1}
    sheet.raw.conditional_format(top + 4, 2, top + 3 + len(names), 2, bar | bar_ends)


def _write_question(sheet: Sheet, formulas: Formulas, number: int, row: int) -> None:
    """A question, its input cell and a hint. Hidden columns F and G hold the formulas' steps."""
    question, text, points_row = formulas.questions[number], f"$F${row + 1}", f"$G${row + 1}"
    sheet.put_row(row, 0, [number + 1, question.name], _LINED | _LEFT | WRAPPED)
    sheet.put(row, 2, None, _input_style(question) | WRAPPED)
    sheet.fit_height(row, [question.name], 56, least=2)
    _add_drop_down(sheet, f"C{row + 1}", number, question)
    sheet.put_formula(row, 5, f"={formulas.text('C')}")
    empty = formulas.first_rows[number] + question.empty
    sheet.put_formula(row, 6, f"={formulas.row(number, text)}", value=empty)
    hint = _hint(question)
    message = f'"{hint}"'
    if question.is_measured:
        message = (
            f'IF({formulas.is_outside(number, text, points_row)},"{layout.OUTSIDE}",{message})'
        )
    message = f'=IF({points_row}=0,"{layout.INVALID}",{message})'
    sheet.put_formula(row, 3, message, _LINED | NOTE | WRAPPED | {"indent": 1}, hint)
    _highlight_if(sheet, f"C{row + 1}:D{row + 1}", f"{points_row}=0")


def _hint(question: TypingQuestion) -> str:
    if question.is_date:
        return "A date"
    if question.is_measured:
        return f"A number; it counts from {question.answers[0]:g} to {question.answers[-1]:g}"
    if question.empty != question.blank:
        return "Empty is not ticked"
    return "Choose from the list"


def _write_many_respondents(book: Book, formulas: Formulas, names: list[str], n_rows: int) -> None:
    questions, first, last = formulas.questions, _HEADER_ROW + 2, _HEADER_ROW + 1 + n_rows
    segment = len(questions) + 1
    results = ["Segment", "Name", "Check", *names]
    widths = [12, *[22] * len(questions), 10, 24, 32, *[13] * len(names)]
    note = (
        "Paste answers as values into the yellow cells, one respondent to a row, with the "
        f"questions in this order. An ID is optional. {n_rows:,} rows are ready; for more, copy "
        "the whole last row down."
    )
    sheet = _add_titled_sheet(book, "Many respondents", widths, note, across=4)
    sheet.put_row(_HEADER_ROW, 0, ["ID", *(question.name for question in questions)], HEADER)
    sheet.put_row(_HEADER_ROW, segment, results[:3], SECTION)
    sheet.put_row(_HEADER_ROW, segment + 3, names, SECTION | _RIGHT)
    sheet.fit_height(_HEADER_ROW, [*(q.name[:260] for q in questions), *(2 * n for n in names)], 20)
    sheet.put_row(_HEADER_ROW - 1, 1, [f"Question {n}" for n in range(1, segment)], NOTE)
    sheet.put(_HEADER_ROW - 1, segment + 3, "Probability of each segment", NOTE)
    sheet.raw.freeze_panes(_HEADER_ROW + 1, 1)
    sheet.raw.repeat_rows(_HEADER_ROW)
    cells = _row_formulas(formulas, hidden := len(widths))
    sheet.raw.set_column(hidden, segment + len(cells) - 1, 12, None, {"hidden": True})
    styles = [_INPUT, *map(_input_style, questions)]
    for row in range(first, last + 1):
        for column, style in enumerate(styles):
            sheet.put(row - 1, column, None, style)
        for column, (formula, style) in enumerate(cells, segment):
            sheet.put_formula(row - 1, column, formula.replace("{}", str(row)), style)
    for number, question in enumerate(questions):
        inputs = "{0}{1}:{0}{2}".format(letter(number + 1), first, last)
        _add_drop_down(sheet, inputs, number, question)
        _highlight_if(sheet, inputs, f"${letter(hidden + 1 + len(questions) + number)}{first}=0")
    check, n_blank = letter(segment + 2), letter(hidden + 1 + 2 * len(questions))
    _highlight_if(sheet, f"{check}{first}:{check}{last}", f"${n_blank}{first}=-1")
    _warn_of_rows_below(sheet, letter(segment - 1), letter(hidden), segment)


def _row_formulas(formulas: Formulas, hidden: int) -> list[tuple[str, Style]]:
    """A respondent's results, then hidden steps from column `hidden`. `{}` is the row number."""
    n, k = len(formulas.questions), formulas.n_segments
    is_used, *cells = (f"${letter(hidden + place)}{{}}" for place in range(2 * n + k + 2))
    texts, rows, n_blank, totals = cells[:n], cells[n : 2 * n], cells[2 * n], cells[-k:]
    all_totals, segment = f"{totals[0]}:{totals[-1]}", f"${letter(n + 1)}{{}}"

    def if_used(formula: str) -> str:
        return f'=IF({is_used}="","",{formula})'

    def if_valid(formula: str) -> str:
        return f'=IF(OR({n_blank}="",{n_blank}=-1),"",{formula})'

    steps = [f'=IF({formulas.text("A")}&{"&".join(texts)}="","",1)']
    steps += [f"={formulas.text(letter(1 + question))}" for question in range(n)]
    steps += [if_used(formulas.row(*pair)) for pair in enumerate(texts)]
    steps += [if_used(f"IF(MIN({rows[0]}:{rows[-1]})=0,-1,{formulas.n_blank(rows)})")]
    steps += [if_valid(formulas.total(index, rows, n_blank)) for index in range(k)]
    return [
        (if_valid(formulas.segment(all_totals)), _LINED | _CENTRED | {"bold": True}),
        (if_valid(formulas.name(segment)), _LINED),
        (if_used(formulas.check(texts, rows, n_blank)), _LINED | NOTE | {"shrink": True}),
        *(
            (if_valid(formulas.probability(total, all_totals)), _LINED | PERCENT)
            for total in totals
        ),
        *((step, NOTE) for step in steps),
    ]


def _warn_of_rows_below(sheet: Sheet, last_input: str, is_used: str, column: int) -> None:
    """Warn of answers pasted below the formulas, whose rows are counted in column `is_used`."""
    end = f"COUNTA(${is_used}:${is_used})+{_HEADER_ROW + 2}"
    below = f"INDEX($A:$A,{end}):INDEX(${last_input}:${last_input},ROWS($A:$A))"
    warning = "Some answers stand below the last row with formulas. Copy that row down first."
    style = {"bold": True, "font_color": _ALARM["font_color"]}
    sheet.put_formula(0, 2, f'=IF(COUNTA({below})>0,"{warning}","")', style)


def _write_hit_rates(book: Book, formulas: Formulas, form: ShortForm, names: list[str]) -> None:
    note = (
        "The share of respondents who get the segment that the whole questionnaire would give "
        f"them: {form.hit_rate:.1%}, give or take {100 * form.margin:.1f} points. It is "
        "cross-validated: no respondent helped to choose or weigh the questions that typed them."
    )
    sheet = _add_titled_sheet(book, "Hit rates", [11, 56, 12, 12, 14, 14], note, across=6)
    row = _HEADER_ROW
    sheet.put_row(row, 0, ["Questions", "The one that is added"], HEADER)
    sheet.put(row, 2, "Hit rate", HEADER | _RIGHT)
    titles = [
        "None: everyone in the largest segment",
        *(question.name for question in formulas.questions),
    ]
    rates = [form.segments["share"].max(), *form.hit_rates["hit_rate"]]
    for length, (title, rate) in enumerate(zip(titles, rates, strict=True)):
        sheet.put_row(row := row + 1, 0, [length, title], _LINED | _LEFT | WRAPPED)
        sheet.put(row, 2, rate, _LINED | _TENTHS)
        sheet.fit_height(row, [title], 56)
    sheet.put_row(row := row + 2, 0, ["Segment", "Name"], HEADER)
    headers = ["Rows", "Share", "Members who are found", "Right, of those put here"]
    sheet.put_row(row, 2, headers, HEADER | _RIGHT)
    sheet.fit_height(row, headers, 13)
    for segment, (_, n_rows, *shares) in enumerate(form.segments.itertuples(index=False)):
        sheet.put_row(row := row + 1, 0, [segment, names[segment]], _LINED | _LEFT | WRAPPED)
        sheet.put(row, 2, n_rows, _LINED | WHOLE)
        sheet.put_row(row, 3, shares, _LINED | _TENTHS)
        sheet.fit_height(row, [names[segment]], 56)


def _write_points(book: Book, formulas: Formulas, form: ShortForm, names: list[str]) -> None:
    note = (
        "A segment's total is its start plus the points of each answer, and the highest total "
        "wins. Its probability is EXP(total) as a share of the sum over all segments. A number "
        "between two that are listed gets points in proportion. These are the coefficients of a "
        "multinomial logistic regression."
    )
    widths, first = [5, 48, *[13] * len(names)], layout.FIRST_SEGMENT_COLUMN
    sheet = _add_titled_sheet(book, layout.POINTS, widths, note, across=4)
    sheet.put_row(layout.NAMES_ROW - 1, 0, ["No.", "Answer"], HEADER)
    sheet.put_row(layout.NAMES_ROW - 1, first, names, HEADER | _RIGHT)
    sheet.fit_height(layout.NAMES_ROW - 1, names, 12)
    lines = [
        (layout.START_ROW, "Start", form.scorecard.start, _LEFT),
        (layout.UNANSWERED_ROW, "The totals if all is blank", form.scorecard.unanswered, _LEFT),
    ]
    for number, (question, top) in enumerate(
        zip(formulas.questions, formulas.first_rows, strict=False)
    ):
        sheet.put(top - 2, 0, number + 1, SECTION | _LEFT)
        sheet.put_across(top - 2, 1, len(widths) - 1, question.name, SECTION)
        sheet.fit_height(top - 2, [question.name], 0.9 * sum(widths[1:]))
        style = _LEFT | _DATE if question.is_date else _LEFT
        for place, answer in enumerate(question.answers):
            lines.append((top + place, answer, question.points[place], style))
        if question.empty == question.blank:
            lines.append((top + question.blank, "(blank)", question.points[-1], NOTE))
        else:
            sheet.raw.set_row(top + question.blank - 1, None, None, {"hidden": True})
    for row, answer, points, style in lines:
        sheet.put(row - 1, 1, answer, _LINED | WRAPPED | style)
        sheet.put_row(row - 1, first, points.tolist(), _LINED | _POINTS)
        sheet.fit_height(row - 1, [answer], 48)
    sheet.raw.freeze_panes(layout.NAMES_ROW, 0)
    sheet.raw.repeat_rows(layout.NAMES_ROW - 1)
    sheet.raw.protect()  # a row that is inserted would change the results


def _write_spellings(book: Book, formulas: Formulas) -> None:
    note = (
        "What may stand in a cell. Extra spaces do not matter, nor does letter case unless two "
        "answers differ only in that. A question for a measurement also takes any number."
    )
    sheet = _add_titled_sheet(book, layout.SPELLINGS, [10, 44, 44, 14], note, across=4)
    sheet.put_row(_HEADER_ROW, 0, ["Question", "In a cell", "Counts as", "Row in Points"], HEADER)
    for number, question in enumerate(formulas.questions):
        meanings, top = [*question.answers, "(blank)"], formulas.first_spellings[number] - 1
        for row, (spelling, place) in enumerate(question.spellings, top):
            line = [number + 1, spelling, meanings[place], formulas.first_rows[number] + place]
            sheet.put_row(row, 0, line, _LINED | _LEFT)
    sheet.raw.freeze_panes(_HEADER_ROW + 1, 0)
    sheet.raw.repeat_rows(_HEADER_ROW)
    sheet.raw.protect()
