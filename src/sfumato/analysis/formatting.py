"""Numbers, column names and labels as short text that is safe to print."""

import math
import re
from functools import lru_cache
from typing import Any

import pandas as pd

from sfumato.columns.lexicon import LazyPattern

# Control characters drive terminals, and direction marks reorder the text that follows them.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
# The name that a column gets under a two-row header: "option (question)".
_UNDER_QUESTION = re.compile(r"(.+?) \(((?:[^()]|\([^()]*\)){25,})\)")
# Survey tools write "question? - option", and Google Forms "question [option]".
_BEFORE_OPTION = re.compile(r"(.{20,}?[?.:)]|.{40,}?) - (.+)|(.{20,}?) \[([^\[\]]+)\]")
_INSTRUCTION = LazyPattern(  # such as "(Select all that apply.)"
    r"(?i) ?[ (\[\uff08]{question_wording.instructions}[.)\]\uff09]*$"
)
_GRID_ITEM = re.compile(r"([A-Za-z]{1,3}\d+)[_.r]\d+")  # such as Q27_3
_MAX_NAME_LENGTH = 2000


def printable(value: Any) -> str:
    """`value` as text, with spaces in place of control characters."""
    return _UNPRINTABLE.sub(" ", str(value)).strip()


def shortened(value: Any, most: int = 60) -> str:
    """At most `most` characters. Both ends stay, as either may be what tells two labels apart."""
    text = printable(value)
    if len(text) <= most:
        return text
    head, tail = text[: (most - 3) * 3 // 5], text[len(text) - (most - 3) * 2 // 5 :]
    return f"{head.rsplit(' ', 1)[0]} … {tail.split(' ', 1)[-1]}"


def name_parts(name: Any) -> tuple[str, str]:
    """Split a column's name into its item, and the question that it stands under or ""."""
    if not isinstance(name, str):
        return f"column {name}", ""
    text = printable(name)
    return _split_name(text) if 20 < len(text) < _MAX_NAME_LENGTH else (text, "")


@lru_cache(maxsize=2**12)
def _split_name(text: str) -> tuple[str, str]:
    under = _UNDER_QUESTION.fullmatch(text)
    code, text = under.groups() if under else ("", text)
    if match := _BEFORE_OPTION.fullmatch(text):
        question, option = filter(None, match.groups())
        return f"{code} {option}".strip(), _INSTRUCTION.sub("", question)
    return (code, _INSTRUCTION.sub("", text)) if under else (text, "")


def grid_of(name: Any) -> str:
    """The question or the code that a column shares with the other items of its grid, if any."""
    item, question = name_parts(name)
    return question or (code[1] if (code := _GRID_ITEM.fullmatch(item)) else "")


def column_text(name: Any, most: int = 70) -> str:
    """A column's name, shortened, as "item (question)"."""
    item, question = name_parts(name)
    if not question:
        return shortened(item, most)
    return f"{shortened(item, most * 2 // 3)} ({shortened(question, most * 2 // 3)})"


def percent(share: float) -> str:
    """Whole percentages, in which 0% means none and 100% means all."""
    if 1e-9 < share < 0.005:
        return "<1%"
    return ">99%" if 0.995 <= share < 1 - 1e-6 else f"{abs(share):.0%}"


def number(value: float, beside: float | None = None, digits: int = 3) -> str:
    """`value` to `digits` significant digits, or more if needed to tell it from `beside`."""
    if not math.isfinite(value):
        return "–"  # noqa: RUF001
    size = max(abs(value), abs(beside or 0))
    if size == 0:
        return "0"
    first = math.floor(math.log10(size))
    last = first - digits + 1
    if beside is not None and (difference := abs(value - beside)) > 1e-12 * size:
        last = min(last, math.floor(math.log10(difference)))
    if not -5 < first < 13:
        return f"{value:.{first - last + 1}g}"
    separator = "," if first > 3 else ""  # a year gets no comma
    text = f"{value:z{separator}.{max(-last, 0)}f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def figure(value: float) -> str:
    """`value` with three decimals, or none from 1,000 on, for aligned tables."""
    if not math.isfinite(value):
        return number(value)
    return f"{value:z,.{0 if abs(value) >= 1000 else 3}f}"


def day(days: float) -> str:
    """A number of days since 1970 as a date."""
    return str(pd.Timestamp(round(days), unit="D").date()) if math.isfinite(days) else number(days)


def cell_text(value: Any) -> str:
    """A cell or a level as short text. A date at midnight is shown without its time."""
    if isinstance(value, float):
        return f"{value:.10g}"
    return shortened(value).removesuffix(" 00:00:00")


def joined(items: list[str]) -> str:
    """The items as "a, b and c"."""
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))
