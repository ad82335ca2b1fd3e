"""The order of labels that plainly have one: bands of numbers and answer scales."""

import math
import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from sfumato.columns.text.marks import CURRENCY, spelling_key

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
_NON_ANSWER = re.compile(
    r"(i |i'd |i would )?(prefer|rather) not to \w+|rather not say|refused|declined?( to \w+)?"
    r"|no answer|not stated|keine angabe"
)
_NO_AMOUNT = re.compile(r"(i )?(don't|do not) know|not sure|unsure|unknown")

_LADDERS = [
    [rung.split("/") for rung in ladder.split(", ")]
    for ladder in (
        "never, almost never/very rarely, rarely/seldom, occasionally, sometimes, "
        "about half the time, often/frequently, very often/usually/most of the time, "
        "almost always, always",
        "never, yearly/annually, quarterly, monthly, weekly, daily",
        "terrible/very poor/very bad, poor/bad, below average, fair/average/ok/neutral, "
        "above average, good, very good, excellent",
        "none, very low, low, medium/moderate/average/normal/middle, high, very high",
        "none, mild, moderate, severe, very severe",
        "very small, small, medium, large/big, very large",
        "not at all, slightly/a little, somewhat, moderately, very/quite a bit/a lot, "
        "very much, extremely/a great deal",
    )
]
_STRENGTHS = {
    "slightly": 1,
    "somewhat": 2,
    "tend to": 2,
    "moderately": 3,
    "fairly": 3,
    "mostly": 3,
    "": 4,
    "very": 5,
    "strongly": 5,
    "extremely": 6,
    "completely": 6,
    "totally": 6,
    "not very": -0.25,
    "not so": -0.25,
    "not too": -0.25,
    "not": -4,
    "not at all": -7,
}
_GRADED = re.compile(rf"(?:({'|'.join(sorted(filter(None, _STRENGTHS), key=len)[::-1])}) )?(\w+)")
_NUMBERED = re.compile(r"(\d\d?)(?:[-.:=) (]+([^\W\d][^()]*)\)?)?")
_NEUTRAL = re.compile(r"neutral|undecided|neither \w+ n?or \w+( \(neutral\))?")


class Band(NamedTuple):
    low: float
    high: float
    unit: str


class Order(NamedTuple):
    levels: list[str]
    non_answers: list[str]  # such as "Prefer not to say", which has no place in the order


def find_order(labels: Sequence[str]) -> Order | None:
    """The order of the labels, or None unless every label has one sure place in it."""
    if not 2 <= len(labels) <= 100:
        return None
    answers = [label for label in labels if not _NON_ANSWER.fullmatch(spelling_key(label))]
    amounts = [label for label in answers if not _NO_AMOUNT.fullmatch(spelling_key(label))]
    levels = _order_bands(amounts) or _order_scale(answers)
    if levels is None or (len(levels) < 3 and len(levels) < len(labels)):
        return None
    return Order(levels, [label for label in labels if label not in levels])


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
    if len(units) > 1 or len(bands) < 2 or (only_numbers and all(map(str.isdigit, labels))):
        return None
    levels = sorted(labels, key=lambda label: bands[label][:2])
    steps = [(bands[lower], bands[upper]) for lower, upper in pairwise(levels)]
    return levels if all(a.high <= b.low and a[:2] != b[:2] for a, b in steps) else None


def _order_scale(labels: Sequence[str]) -> list[str] | None:
    if len(labels) < 3:
        return None
    keys = [spelling_key(label) for label in labels]
    numbered = list(filter(None, map(_NUMBERED.fullmatch, keys)))
    if len(numbered) == len(keys) == len({int(found[1]) for found in numbered}):
        keys = [found[2] or "" for found in numbered]
        rungs = sorted(zip((int(found[1]) for found in numbered), keys, labels, strict=True))
        # Words at the ends only mark a rating; words on all codes may just name regions.
        if rungs[0][1] and rungs[-1][1] and not all(keys) and sum(map(bool, keys)) <= 3:
            return [label for *_, label in rungs]
    for ranks in (*(_ladder_ranks(keys, ladder) for ladder in _LADDERS), _graded_ranks(keys)):
        if ranks is not None and len(set(ranks)) == len(labels):
            return [label for _, label in sorted(zip(ranks, labels, strict=True))]
    return None


def _ladder_ranks(keys: Sequence[str], ladder: Sequence[Sequence[str]]) -> list[float] | None:
    ranks: list[float] = []
    for key in keys:
        rank = next((rank for rank, words in enumerate(ladder) if key in words), None)
        if rank is None:
            return None
        ranks.append(rank)
    return ranks


def _graded_ranks(keys: Sequence[str]) -> list[float] | None:
    """Ranks on a scale made of one word, its opposite, and adverbs: strongly disagree, agree."""
    ranks: list[float] = []
    stems = set()
    for key in keys:
        if _NEUTRAL.fullmatch(key):
            ranks.append(0)
            continue
        if (graded := _GRADED.fullmatch(key)) is None:
            return None
        stem = re.sub("^(dis|un)", "", graded[2])
        stems.add(stem)
        ranks.append(_STRENGTHS[graded[1] or ""] * (1 if stem == graded[2] else -1))
    return ranks if len(stems) == 1 else None
