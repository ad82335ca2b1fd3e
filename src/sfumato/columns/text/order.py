"""The order of labels that plainly have one: bands of numbers and answer scales."""

import math
import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from sfumato.columns.column import Change
from sfumato.columns.text.marks import (
    CURRENCY,
    MISSING_MARKS,
    STATA_MARKS,
    is_non_answer,
    spelling_key,
)
from sfumato.columns.text.scales import order_scale
from sfumato.wording import listed

MOST_ANSWERS = 100  # more labels are no scale

_AMOUNT = r"\d+(?:[,. ']\d{3})*(?:[.,]\d+)?(?:k\b)?"
_UNIT = r"(?: ?(?P<unit>[^\W\d][^\d]{0,24}))?"
_BELOW = r"<=?|≤|under|less than|fewer than|below|up to|younger than|unter|bis|lt-"
_ABOVE = r">=?|≥|over|more than|above|at least|greater than|older than|über|ab|gt-"
_BANDS = [
    re.compile(pattern)
    for pattern in (
        rf"(?P<low>{_AMOUNT})(?:-| to | bis | to (?:under|less than) )(?P<high>{_AMOUNT}){_UNIT}",
        rf"[(\[](?P<low>-?[\d.]+), ?(?P<high>-?[\d.]+)[)\]]{_UNIT}",
        rf"(?:{_BELOW}) ?(?P<high>{_AMOUNT}){_UNIT}",
        rf"(?:{_ABOVE}) ?(?P<low>{_AMOUNT}){_UNIT}",
        rf"(?P<high>{_AMOUNT}){_UNIT} (?:or|and) (?:less|fewer|under|below|younger)(?: \w+)?",
        rf"(?P<low>{_AMOUNT}){_UNIT} (?:or|and) (?:more|over|above|older|up|higher)(?: \w+)?",
        rf"(?P<low>{_AMOUNT}) ?\+{_UNIT}",
        rf"(?P<point>{_AMOUNT})(?: (?P<unit>[^\W\d][^\d]{{0,24}}))?",
    )
]
_DIGITS = re.compile(r"\d+|\d\d?(,\d\d?)+")  # a code, or a list of them
_CODE_FOR_NONE = re.compile(r"-?9+[789]|-77|-88")
_NEVER_ASKED = re.compile(r"not (asked|shown|displayed)|-9+[789]")
_NOT_APPLICABLE = re.compile(
    r"not (applicable|answered)|inapplicable|(does not|doesn't) apply|no (answer|response)|skipped"
)
_SHORT_FOR_NONE = {"ref", "rf"}  # only beside a scale; elsewhere they are labels
_POLES = {"yes", "no", "true", "false", "agree", "disagree"}


class Band(NamedTuple):
    low: float
    high: float
    unit: str


class Answers(NamedTuple):
    order: tuple[str, ...] | None  # None unless every answer has one sure place
    non_answers: tuple[str, ...]  # such as "Don't know" beside a scale; they are missing


@lru_cache(maxsize=4096)
def judge_answers(labels: tuple[str, ...]) -> Answers:
    if not 2 <= len(labels) <= MOST_ANSWERS:
        return Answers(None, ())
    if order := _order_bands(labels) or order_scale(labels):
        return Answers(tuple(order), ())
    worded = set(filter(_stands_for_none, labels))
    answers = [own for own in labels if own not in worded and not _CODE_FOR_NONE.fullmatch(own)]
    if 3 <= len(answers) < len(labels):
        digits = _order_digits(answers) if worded else None
        if order := _order_bands(answers) or order_scale(answers) or digits:
            return Answers(tuple(order), tuple(label for label in labels if label not in answers))
    return Answers(None, _never_asked(labels, answers))


def _stands_for_none(label: str) -> bool:
    if label.strip() in MISSING_MARKS or label.strip() in STATA_MARKS or is_non_answer(label):
        return True
    parts = re.split(" ?/ ?", spelling_key(label))
    return all(part in _SHORT_FOR_NONE or is_non_answer(part) for part in parts)


def _never_asked(labels: Sequence[str], answers: Sequence[str]) -> tuple[str, ...]:
    """Among unordered labels "Don't know" is an answer. What stands for routing is none."""
    if len(answers) < 2:  # beside one answer, the other label is its opposite
        return ()
    is_polar = _POLES.issuperset(map(spelling_key, answers))
    patterns = [_NEVER_ASKED, _NOT_APPLICABLE] if is_polar else [_NEVER_ASKED]
    marks = STATA_MARKS if is_polar or all(map(_DIGITS.fullmatch, answers)) else ()
    return tuple(
        own
        for own in labels
        if own in marks or any(p.fullmatch(spelling_key(own)) for p in patterns)
    )


def _order_digits(labels: Sequence[str]) -> list[str] | None:
    """A rating from 0 or 1, whose column holds labels only because some say "Don't know"."""
    keys = {spelling_key(label): label for label in labels}
    order = [keys[key] for key in map(str, range(12)) if key in keys]
    return order if len(order) == len(labels) else None


def non_answer_change(label: str, n_cells: float) -> Change:
    return Change(f"{listed([label])} is no answer and is missing", round(n_cells))


@lru_cache(maxsize=2**14)
def parse_band(label: str) -> Band | None:
    """The bounds of "18-29", "under $25k" or "60+". A plain number has equal bounds."""
    text = re.sub(f"{CURRENCY}|%|^aged? ", "", spelling_key(label))
    text = re.sub(" ?- ?", "-", " ".join(text.split()))
    if text in ("none", "never"):
        return Band(0, 0, "")
    for pattern in _BANDS:
        if found := pattern.fullmatch(text):
            parts = found.groupdict()
            low, high = (parts.get("point") or parts.get(side) for side in ("low", "high"))
            if low and high and high.endswith("k") and low.isdecimal() and len(low) <= 3:
                low += "k" if int(low) < _amount(high) / 1000 else ""
            unit = re.sub(r"s?( old)?$|s(?= )", "", parts["unit"] or "")
            return Band(_amount(low or "-inf"), _amount(high or "inf"), unit)
    return None


def _amount(text: str) -> float:
    digits = re.sub(r"(?<=\d)(?<!^0)[,. '](?=\d{3}(\D|$))", "", text).replace(",", ".")
    try:
        return float(digits.removesuffix("k")) * (1000 if text.endswith("k") else 1)
    except ValueError:
        return math.nan


def _order_bands(labels: Sequence[str]) -> list[str] | None:
    bands = {}
    for label in labels:
        if (band := parse_band(label)) is None or not band.low <= band.high:
            return None
        bands[label] = band
    units = {band.unit for band in bands.values()} - {""}
    only_numbers = not units and all(band.low == band.high for band in bands.values())
    if len(units) > 1 or len(bands) < 2 or (only_numbers and all(map(_DIGITS.fullmatch, labels))):
        return None
    levels = sorted(labels, key=lambda label: bands[label][:2])
    steps = [(bands[lower], bands[upper]) for lower, upper in pairwise(levels)]
    return levels if all(a.high <= b.low and a[:2] != b[:2] for a, b in steps) else None
