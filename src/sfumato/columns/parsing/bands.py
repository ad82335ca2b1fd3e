"""Labels that stand for a range of numbers, such as "18-29", "under $25k" or "60+"."""

import math
import re
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import NamedTuple

from sfumato.columns.lexicon import LazyPattern, any_of, in_each_language, words
from sfumato.columns.parsing.marks import CURRENCY, phrase_key
from sfumato.columns.parsing.phrases import Tokens, find_phrases, phrase_table, tokens_of


def _amount_pattern() -> str:
    return rf"(\d+(?:[,. ]\d{{3}})*(?:[.,]\d+)?)(?: ?({any_of(_multipliers())})(?![a-z]))?"


_AMOUNT = LazyPattern(_amount_pattern)
_ONE = LazyPattern("(?<= ){bands.one}(?= )")
_INTERVAL = re.compile(r"[(\[](-?[\d.]+), ?(-?[\d.]+)[)\]]")  # as pandas and R write them
_DASH = re.compile("[-~\u301c]")
_SIGNS = {"below": ["<", "≤"], "above": [">", "≥", "+"]}


class Band(NamedTuple):
    """A range of numbers. An open end is infinite."""

    low: float
    high: float
    unit: str


@lru_cache(maxsize=2**14)
def parse_band(label: str) -> Band | None:
    """The bounds of "18-29", "under $25k" or "60+". A plain number has equal bounds."""
    text = re.sub(rf"(\br)?{CURRENCY}|%", "", phrase_key(label)).strip()
    if text in _words_for_zero():
        return Band(0, 0, "")
    if interval := _INTERVAL.match(text):
        return Band(_number(interval[1]), _number(interval[2]), text[interval.end() :].strip())
    if re.search(r"(?<!\w)-\d", text):  # a minus sign
        return None
    match _AMOUNT.compiled.split(text if re.search(r"\d", text) else _ONE.sub("1", text)):
        case [before, digits, multiplier, after]:
            return _with_one_bound(before, _number(digits, multiplier), after)
        case [before, low, low_multiplier, between, high, multiplier, after]:
            # In "20-100k" the multiplier serves both numbers, but not in "500-2k".
            if not low_multiplier and _number(low) < _number(high):
                low_multiplier = multiplier
            bounds = _number(low, low_multiplier), _number(high, multiplier)
            return _with_two_bounds(before, between, after, *bounds)
    return None


def in_one_unit(bands: Sequence[Band]) -> list[Band] | None:
    """The bands with comparable bounds, or None if their units cannot be converted."""
    units = {band.unit for band in bands}
    if len(units - {""}) <= 1:
        return list(bands)
    if not (sizes := _unit_sizes(units)):
        return None
    return [Band(low * sizes[unit], high * sizes[unit], "") for low, high, unit in bands]


def _with_one_bound(before: str, number: float, after: str) -> Band | None:
    table = _table("below", "above", "fillers")
    (roles, unknown), (more, unit) = (find_phrases(tokens_of(t), table) for t in (before, after))
    sides = {*roles, *more} - {"fillers"}
    if unknown or len(sides) > 1:
        return None
    if sides:
        low, high = (-math.inf, number) if "below" in sides else (number, math.inf)
        return Band(low, high, _unit(unit))
    is_code = re.match(r"[!-~]", after) or (before and not roles)  # "1a", "#1"
    return None if is_code else Band(number, number, _unit(unit))


def _with_two_bounds(before: str, between: str, after: str, low: float, high: float) -> Band | None:
    table = _table("below", "above", "fillers", "to")
    unknown, first_unit, unit = (
        find_phrases(tokens_of(text), table)[1] for text in (before, between, after)
    )
    is_joined = _DASH.search(between) or "to" in find_phrases(tokens_of(between), _table("to"))[0]
    sizes = _unit_sizes({_unit(first_unit), _unit(unit)} if first_unit else set())
    if unknown or not is_joined or sizes is None:
        return None
    if sizes:  # "6 months to 1 year"
        low *= sizes[_unit(first_unit)] / sizes[_unit(unit)]
    if 1000 * low < high <= 3000 * low:  # "10 to under $20,000"
        low *= 1000
    return Band(low, high, _unit(unit))


def _unit(tokens: Tokens) -> str:
    """The first letters of each word, so that a unit equals its plural."""
    return " ".join(token.removesuffix("s")[:3] or token for token in tokens)


def _unit_sizes(units: set[str]) -> dict[str, float] | None:
    """The sizes of several units, such as months and years. None if they are not known."""
    if len(units) <= 1:
        return {}
    return next((sizes for sizes in _tables_of_sizes() if units <= sizes.keys()), None)


def _number(digits: str, multiplier: str | None = None) -> float:
    digits = re.sub(r"(?<=\d)(?<!^0)[,. ](?=\d{3}(\D|$))", "", digits).replace(",", ".")
    try:
        return float(digits) * (_multipliers()[multiplier] if multiplier else 1)
    except ValueError:
        return math.nan


@cache
def _table(*roles: str) -> dict[Tokens, str]:
    """The phrases under these keys of the lexicon's `bands`, each with its key."""
    return phrase_table(
        (text, role) for role in roles for text in (*words(f"bands.{role}"), *_SIGNS.get(role, ()))
    )


@cache
def _tables_of_sizes() -> list[dict[str, float]]:
    return [
        {_unit(tokens): size for tokens, size in phrase_table(table.items()).items()}
        for tables in in_each_language("bands.unit_sizes")
        for table in tables
    ]


@cache
def _multipliers() -> dict[str, float]:
    tables = in_each_language("bands.multipliers")
    return {phrase_key(word): factor for table in tables for word, factor in table.items()}


@cache
def _words_for_zero() -> frozenset[str]:
    return frozenset(map(phrase_key, words("bands.zero")))
