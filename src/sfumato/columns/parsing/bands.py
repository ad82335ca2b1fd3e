"""Labels that stand for a range of numbers, such as "18-29", "under $25k" or "60+"."""

import math
import re
from functools import lru_cache
from typing import NamedTuple

from sfumato.columns.parsing.marks import CURRENCY, spelling_key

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


class Band(NamedTuple):
    """A range of numbers. An open end is infinite."""

    low: float
    high: float
    unit: str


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
