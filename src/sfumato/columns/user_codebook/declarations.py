"""The lines of a codebook as users see them: one for each column, and one for each of its answers.

A `Declaration` holds the lines of one column. The user's codebook is read into declarations, the
options are shorthands for them, and the guesses are shown as them.
"""

import difflib
import math
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from datetime import date, time, timedelta
from typing import Any, NamedTuple, TypeVar

import pandas as pd

from sfumato.columns.codebook import Kind, Role
from sfumato.columns.inputs.matching import match_columns
from sfumato.columns.parsing.marks import tidy
from sfumato.columns.user_codebook.relabelling import as_text
from sfumato.wording import listed

FIELDS = "column answer kind role question label order missing rows why".split()  # noqa: SIM905
MULTI, DOCUMENTS = "multi", "documents"
KINDS = {kind.word: kind for kind in Kind} | {MULTI: Kind.TEXT, DOCUMENTS: Kind.TEXT}
_ROLES = {role.word: role for role in Role}
_YES_OR_NO = {"yes": True, "no": False, "true": True, "false": False, "1": True, "0": False}


class Answer(NamedTuple):
    """An answer's line. None is a blank field, which is guessed."""

    label: str | None = None
    order: float | None = None
    missing: bool | None = None
    rows: int | None = None
    why: str | None = None
    place: str | None = None  # names the line in an error


class Declaration(NamedTuple):
    """A column's line, and those of its answers."""

    kind: str | None = None  # a key of KINDS
    role: Role | None = None
    question: str | None = None
    label: str | None = None
    rows: int | None = None
    why: str | None = None
    place: str | None = None
    answers: Mapping[str, Answer] = {}

    @classmethod
    def scale(cls, levels: Iterable[Any]) -> "Declaration":
        answers = {level: Answer(order=order) for order, level in enumerate(levels)}
        return cls(Kind.ORDERED.word, answers=answers)

    @classmethod
    def missing(cls, marks: Iterable[str]) -> "Declaration":
        return cls(answers=dict.fromkeys(marks, Answer(missing=True)))


Declarations = Mapping[Any, Declaration]  # by column
Line = TypeVar("Line", Answer, Declaration)


class CodebookError(ValueError):
    """A mistake in the user's codebook."""

    def __init__(self, place: str | None, problem: str = "") -> None:
        super().__init__(": ".join(filter(None, [place, problem])))


def overlaid(lower: Line, upper: Line) -> Line:
    """`lower`, with the fields that `upper` fills in."""
    filled = {name: value for name, value in upper._asdict().items() if value is not None}
    if isinstance(lower, Declaration):
        answers = filled["answers"].items()
        changed = {key: overlaid(lower.answers.get(key, Answer()), line) for key, line in answers}
        filled["answers"] = {**lower.answers, **changed}
    return lower._replace(**filled)


def to_frame(declarations: Declarations) -> pd.DataFrame:
    lines: list[dict[str, Any]] = []
    for name, column in declarations.items():
        role = None if column.role is None else column.role.word
        lines.append(column._asdict() | {"column": str(name), "role": role})
        for text, answer in column.answers.items():
            missing = "yes" if answer.missing else "no"
            lines.append(
                answer._asdict() | {"column": str(name), "answer": text, "missing": missing}
            )
    # Columns of objects take whatever a user assigns to them.
    cells = [[line.get(field) for field in FIELDS] for line in lines]
    return pd.DataFrame(cells, columns=FIELDS, dtype=object)


def from_lines(header: Sequence[Any], lines: Iterable[tuple[str, Sequence[Any]]]) -> Declarations:
    """Check and read a codebook. Each line comes with the words that name it in an error."""
    fields = _fields_of(header)
    columns: dict[str, Declaration] = {}
    answers: dict[str, dict[str, Answer]] = {}
    name = None
    for place, cells in lines:
        pairs = (pair for pair in zip(fields, cells, strict=False) if pair[0] in FIELDS)
        line = {field: text for field, cell in pairs if (text := _text_of(cell, field, place))}
        if not line.keys() - {"rows", "why"}:
            continue
        # An answer may leave out its column, which is then that of the line above.
        if not (name := line.get("column", name if "answer" in line else None)):
            raise CodebookError(place, "it names no column.")
        place += f", column {listed([name])}"
        column = columns.setdefault(name, Declaration(place=place))
        of_column = answers.setdefault(name, {})
        if answer := line.get("answer"):
            found = _answer_of(line, f"{place}, answer {listed([answer])}")
            of_column[answer] = _merge_lines(of_column.get(answer, Answer()), found)
        elif not _is_answer_read_as_nan(line):
            columns[name] = _merge_lines(column, _column_of(line, place))
    return {name: column._replace(answers=answers[name]) for name, column in columns.items()}


def _fields_of(header: Sequence[Any]) -> list[str]:
    """Other headings are the user's own notes, unless they look like slips."""
    fields = [str(heading).strip().lower() for heading in header]
    for field in fields:
        if field in FIELDS and fields.count(field) > 1:
            raise ValueError(f"Line 1 of the codebook has the heading {field!r} twice.")
        lacking = [name for name in FIELDS if name not in fields]
        if field not in FIELDS and (close := difflib.get_close_matches(field, lacking, cutoff=0.8)):
            raise ValueError(f"Line 1 of the codebook has {field!r}. Did you mean {close[0]!r}?")
    if "column" not in fields:
        raise ValueError(
            f"Line 1 of the codebook has no heading 'column'. A codebook has {listed(FIELDS, 10)}; "
            "`sfumato inspect DATA -o codebook.xlsx` writes one."
        )
    return fields


def _text_of(cell: Any, field: str, place: str) -> str:
    if pd.api.types.is_scalar(cell) and pd.isna(cell):
        return ""
    if isinstance(cell, date | time | timedelta):
        raise CodebookError(
            place,
            f"its {field} has become the date or time {cell}. Format the cell as text, and type "
            "it again.",
        )
    return tidy(as_text(cell))


def _is_answer_read_as_nan(line: Mapping[str, str]) -> bool:
    """pandas reads answers such as NA and None as blanks. What was guessed of them holds anyway."""
    return line.keys() >= {"missing", "why"} and line.keys().isdisjoint(["kind", "role", "label"])


def _column_of(line: Mapping[str, str], place: str) -> Declaration:
    for field in line.keys() & {"order", "missing"}:
        raise CodebookError(place, f"{field} belongs on an answer's line, and this has no answer.")
    kind = _choice(line, "kind", {word: word for word in KINDS}, place)
    role = _choice(line, "role", _ROLES, place)
    return Declaration(
        kind, role, line.get("question"), line.get("label"), why=line.get("why"), place=place
    )


def _answer_of(line: Mapping[str, str], place: str) -> Answer:
    for field in line.keys() & {"kind", "role", "question"}:
        raise CodebookError(place, f"{field} belongs on the column's line, which has no answer.")
    order = None
    if "order" in line and (order := number_in(line["order"].replace(",", "."))) is None:
        raise CodebookError(place, f"order is {line['order']!r}; use a number.")
    missing = _choice(line, "missing", _YES_OR_NO, place)
    return Answer(line.get("label"), order, missing, why=line.get("why"), place=place)


def number_in(text: str) -> float | None:
    try:
        return number if math.isfinite(number := float(text)) else None
    except ValueError:
        return None


def _choice(line: Mapping[str, str], field: str, allowed: Mapping[str, Any], place: str) -> Any:
    if field not in line:
        return None
    if (word := line[field].lower().replace("_", " ")) not in allowed:
        words = ["yes", "no"] if allowed is _YES_OR_NO else list(allowed)
        raise CodebookError(place, f"{field} is {line[field]!r}; use one of {listed(words, 10)}.")
    return allowed[word]


def _merge_lines(earlier: Line, later: Line) -> Line:
    """Two lines on one column or answer, which must not contradict each other."""
    for field in set(earlier._fields) - {"place", "why", "answers"}:
        values = getattr(earlier, field), getattr(later, field)
        if None not in values and values[0] != values[1]:
            first = str(earlier.place).partition(", column ")[0].replace("Line", "line", 1)
            raise CodebookError(later.place, f"its {field} differs from that on {first}.")
    return overlaid(earlier, later)


def by_column(
    declarations: Declarations, names: Iterable[Hashable], elsewhere: Collection[Hashable] = ()
) -> dict[Any, Declaration]:
    """The declarations under the table's names. A line may be a pattern, as an option may.

    Lines on the columns `elsewhere`, which the table had once or has in another wave, are skipped.
    """
    names = list(names)
    by_text = {tidy(str(name)): name for name in names} | {str(name): name for name in names}
    known = {tidy(str(name)) for name in elsewhere}
    found: dict[Any, Declaration] = {}
    # A column's own line goes over a pattern.
    for text, declaration in sorted(declarations.items(), key=lambda item: item[0] in by_text):
        matches = [key for key in (text, text.removeprefix("'")) if key in by_text][:1]
        if not matches and text not in known and not _names_a_box(text, [*by_text, *known]):
            try:
                matches = match_columns([text], list(by_text), "it")
            except ValueError as error:
                raise CodebookError(declaration.place, str(error)) from None
        for name in map(by_text.__getitem__, matches):
            found[name] = overlaid(found[name], declaration) if name in found else declaration
    return found


def check_one_weight(lines: Declarations) -> None:
    weights = [line for line in lines.values() if line.role == Role.WEIGHT]
    if len(weights) > 1:
        raise CodebookError(weights[1].place, "only one column can have the role weight.")


def _names_a_box(text: str, names: Iterable[str]) -> bool:
    """`Bus (Travel)` is gone once the user relabels that option, or leaves the column whole."""
    return any(text.endswith(f" ({name})") for name in names)
