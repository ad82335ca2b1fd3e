"""The order of labels that plainly have one: bands of numbers and answer scales.

The order of English answer scales, from their words.
"""

import math
import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from sfumato.columns.codebook import Change
from sfumato.columns.parsing.marks import (
    CURRENCY,
    MISSING_MARKS,
    STATA_MARKS,
    is_non_answer,
    spelling_key,
)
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

_LADDERS = [
    [rung.split("/") for rung in ladder.split(", ")]
    for ladder in (
        "never, almost never/very rarely/hardly ever, rarely/seldom, occasionally/once in a while, "
        "sometimes/some of the time, about half the time, often/frequently, "
        "very often/usually/most of the time, almost always, always/all of the time",
        "never, yearly/annually/once a year, a few times a year, quarterly, monthly/once a month, "
        "a few times a month, weekly/once a week, a few times a week, daily/every day",
        "terrible/very poor/very bad, poor/bad, below average, fair/average/ok/neutral, "
        "above average, good, very good, excellent",
        "none, very low, low, medium/moderate/average/normal/middle, high, very high",
        "none, mild, moderate, severe, very severe",
        "very small, small, medium, large/big, very large",
        "not at all/none at all, not much/not too much, slightly/a little, somewhat/some, "
        "moderately/a moderate amount, very/quite a bit/a lot, very much, extremely/a great deal",
        "definitely not, probably not, might or might not/maybe, probably/probably yes, "
        "definitely/definitely yes",
    )
]
_STRENGTHS = {
    adverb: strength
    for adverbs, strength in {
        "slightly/a little/a bit": 1,
        "somewhat/tend to": 2,
        "moderately/fairly/mostly/quite/pretty/rather": 3,
        "": 4,
        "very/strongly/much": 5,
        "extremely/completely/totally": 6,
        "not very/not so/not too/not that/not really": -0.25,
        "not": -4,
        "not at all": -7,
    }.items()
    for adverb in adverbs.split("/")
}
_OPPOSITES = {
    "difficult": "easy", "hard": "easy", "oppose": "support", "worse": "better", "bad": "good",
    "negative": "positive", "conservative": "liberal", "false": "true", "ineffective": "effective",
    "inaccurate": "accurate", "inappropriate": "appropriate", "irrelevant": "relevant",
}  # fmt: skip
_ADVERB = "|".join(sorted(filter(None, _STRENGTHS), key=len, reverse=True))
_GRADED = re.compile(rf"(?:(?:yes|no),? )?(?:({_ADVERB}) )?(.+?)(?: (at all|{_ADVERB}))?")
_HAS_ADVERB = re.compile(rf"({_ADVERB}) ")
_NUMBERED = re.compile(r"\(?(\d\d?)(?:[-.:=) (]+([^\W\d][^()]*)\)?)?")
_NEUTRAL = re.compile(
    r"neutral|undecided|moderate|(about )?the same|neither \w+ n?or \w+( \(neutral\))?"
)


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


def order_scale(labels: Sequence[str]) -> list[str] | None:
    if len(labels) < 3:
        return None
    keys = [spelling_key(label) for label in labels]
    numbered = list(filter(None, map(_NUMBERED.fullmatch, keys)))
    if len(numbered) == len(keys) == len({int(found[1]) for found in numbered}):
        keys, codes = [found[2] or "" for found in numbered], [int(found[1]) for found in numbered]
        if _ranks(keys) is None:
            is_rating = _is_rating([key for _, key in sorted(zip(codes, keys, strict=True))])
            return _by_rank(codes, labels) if is_rating else None
    return None if (ranks := _ranks(keys)) is None else _by_rank(ranks, labels)


def _by_rank(ranks: Sequence[float], labels: Sequence[str]) -> list[str]:
    return [label for _, label in sorted(zip(ranks, labels, strict=True))]


def _is_rating(words: Sequence[str]) -> bool:
    """Words at the ends only mark a rating; words on all codes may just name regions."""
    if not all(words):
        return bool(words[0] and words[-1]) and sum(map(bool, words)) <= 3
    n_graded = sum(bool(_HAS_ADVERB.match(own)) for own in words if not own.startswith("not "))
    return n_graded >= max(2, len(words) / 2)


def _ranks(keys: Sequence[str]) -> list[float] | None:
    for ranks in (*(_ladder_ranks(keys, ladder) for ladder in _LADDERS), _graded_ranks(keys)):
        if ranks is not None and len(set(ranks)) == len(keys):
            return ranks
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
    """Ranks on a scale made of one phrase, its opposite, and adverbs: strongly disagree, agree."""
    ranks: list[float] = []
    stems = set()
    for key in keys:
        if _NEUTRAL.fullmatch(key):
            ranks.append(0)
            continue
        if (graded := _GRADED.fullmatch(key)) is None:
            return None
        stem = _OPPOSITES.get(graded[2]) or re.sub("^(dis|un)", "", graded[2])
        if (strength := _STRENGTHS.get(" ".join(filter(None, graded.group(1, 3))))) is None:
            return None
        stems.add(stem)
        ranks.append(strength * (1 if stem == graded[2] else -1))
    return ranks if len(stems) == 1 else None
