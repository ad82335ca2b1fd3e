"""Unique, readable column names from one or more header rows."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from sfumato.columns.lexicon import LazyPattern, words
from sfumato.columns.parsing.marks import spelling_key, tidy

_IMPORT_ID = re.compile(r"""\{\s*["']*ImportId["']*\s*:\s*["']*([^"',}]+).*""", re.DOTALL)
# The end of a question, such as "(Select all that apply)".
_INSTRUCTION = LazyPattern(r"(?i)(?: \(?|[(\uff08]){question_wording.instructions}[.)\uff09]*$")
RULE = re.compile(":?-{3,}:?")  # the line under the header of a Markdown table
_MARKUP = re.compile(r"</?(br|p|b|i|u|em|strong|span|div)\b[^<>]*>", re.IGNORECASE)


def column_names(header: Sequence[Sequence[str]], width: int) -> list[str]:
    """A unique name for each column. `header` holds zero or more rows of `width` cells."""
    rows = [[tidy(_MARKUP.sub(" ", cell)) for cell in row] for row in header]
    if rows and any(ids := list(map(import_id, rows[-1]))):
        rows = rows[:-1] or [ids]
    names = rows[0] if rows else [""] * width
    for row in rows[1:]:
        names = _join_rows(names, ["" if _is_placeholder(cell) else cell for cell in row])
    return unique([name or f"column_{number}" for number, name in enumerate(names, 1)])


def import_id(cell: str) -> str:
    """The ID in a cell of Qualtrics' last header row, or "" for any other cell."""
    return match[1] if (match := _IMPORT_ID.fullmatch(cell)) else ""


def is_filler(cell: str) -> bool:
    """Whether a cell is what survey tools put under a question that has no options to name."""
    return cell in words("layout.fillers")


def _is_placeholder(cell: str) -> bool:
    return bool(cell == "-" or RULE.fullmatch(cell) or is_filler(cell))


def _join_rows(upper: Sequence[str], lower: Sequence[str]) -> list[str]:
    """Join two header rows into one. A blank heading above a label continues the one to its left.

    A heading that spans several columns goes last, as in "Cat (Which pets?)", so that the names
    differ in their first words.
    """
    headings: list[str] = []
    for heading, label in zip(upper, lower, strict=True):
        headings.append(heading or (headings[-1] if headings and label else ""))
    span = Counter(headings)
    names = []
    for heading, label in zip(headings, lower, strict=True):
        if not heading or not label or heading == label:
            names.append(heading or label)
        elif span[heading] > 1:
            names.append(f"{label} ({_INSTRUCTION.sub('', heading)})")
        else:
            names.append(f"{heading} {label}" if label[0] in "([" else f"{heading} ({label})")
    return names


def unique(names: Sequence[str]) -> list[str]:
    """Number the repeats: age, age_2, age_3."""
    taken, seen = set(names), Counter[str]()
    result = []
    for name in names:
        seen[name] += 1
        if seen[name] > 1:
            while f"{name}_{seen[name]}" in taken:
                seen[name] += 1
            name = f"{name}_{seen[name]}"
            taken.add(name)
        result.append(name)
    return result


def respell(names: Sequence[str], known: Collection[str]) -> list[str]:
    """Replace each name by the `known` one that differs only in letter case or spacing, if any."""
    present = set(names)
    absent = {_name_key(name): name for name in known if name not in present}
    return [name if name in known else absent.pop(_name_key(name), name) for name in names]


def _name_key(name: str) -> str:
    """What the spellings of a name share. A model may know it with a filler or an instruction."""
    stem, bracket, inner = name.removesuffix(")").partition(" (")
    if bracket and name.endswith(")"):
        name = stem if is_filler(inner) else f"{stem} ({_INSTRUCTION.sub('', inner)})"
    return spelling_key(name)
