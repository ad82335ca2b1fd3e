"""Numbers as people write them: 1,234.5 or 1.234,5, $12, 7%, (3)."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sfumato.columns.lexicon import synonyms, words
from sfumato.columns.parsing.cells import AmbiguousError, matches
from sfumato.columns.parsing.marks import CURRENCY, unit_pattern
from sfumato.wording import spelled


def _pattern(decimal: str, thousands: str) -> str:
    whole = rf"\d+|[1-9]\d{{0,2}}([{thousands} ']\d{{3}})+|[1-9]\d?(,\d\d)+,\d{{3}}"
    if decimal == ",":
        whole = whole.rpartition("|")[0]  # lakhs and crores go with a decimal point
    digits = rf"(({whole})([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?"
    return rf"^[-+]?({digits}|(?i:inf|infinity))$"


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_MAY_BE_THOUSANDS = r"^[-+]?(0|[1-9]\d{0,2}(\.\d{3})?)$"
_may_be_thousands = re.compile(_MAY_BE_THOUSANDS).match
_is_surely_decimal = re.compile(r"-?(?![1-9]\d{0,2}\.\d{3}$)\d{1,9}\.\d{0,5}[1-9]\d*").fullmatch
_CURRENCY_SIGNS = {"USD": "$", "EUR": "€", "GBP": "£"}
# On a wide table, building these options for each column would take as long as the cast.
_TO_FLOAT = pc.CastOptions(pa.float64())


class Numbers(NamedTuple):
    values: np.ndarray  # float64; NaN for a null and for a word
    decimal: str | None = None  # the mark that these cells prove
    note: str | None = None
    unit: str | None = None


def parse_plain_decimals(text: pa.Array) -> np.ndarray | None:
    """The fast path for plain decimals. A blank is NaN. None if any other cell is no number."""
    if text.type != pa.string() or text.offset:
        return None
    if not any(_is_surely_decimal(text[row].as_py()) for row in range(min(len(text), 8))):
        return None
    _, offsets, characters = text.buffers()
    bounds = np.frombuffer(offsets, np.int32, len(text) + 1)
    is_filled = pa.py_buffer(np.packbits(bounds[1:] > bounds[:-1], bitorder="little"))
    filled = pa.Array.from_buffers(pa.string(), len(text), [is_filled, offsets, characters])
    try:
        values = pc.call_function("cast", [filled], _TO_FLOAT).to_numpy(
            zero_copy_only=False, writable=True
        )
    except pa.ArrowInvalid:
        return None
    return values if np.count_nonzero(np.isnan(values)) == filled.null_count else None


def parse_numbers(text: pa.Array, sample: list[str], decimal: str | None) -> Numbers:
    """Parse cells. `decimal` settles those such as 1,234 if the others do not."""
    with suppress(ValueError):
        for cell in sample:  # Arrow is slow to fail
            float(cell)
        values = text.cast(pa.float64()).to_numpy(zero_copy_only=False)
        if not pc.match_substring(text, ".").true_count:
            return Numbers(values)
        if not all(map(_may_be_thousands, sample)):
            return Numbers(values, ".")
    return _parse_formatted(text, decimal)


def _parse_formatted(text: pa.Array, decimal: str | None) -> Numbers:
    fits = {mark: matches(text, pattern) for mark, pattern in _PATTERNS.items()}
    unit = None
    if (fits["."] | fits[","]).sum() < len(text) - text.null_count:
        text, unit = _undecorate(text)
        fits = {mark: matches(text, pattern) for mark, pattern in _PATTERNS.items()}
    only = {".": fits["."] & ~fits[","], ",": fits[","] & ~fits["."]}
    proven = [mark for mark in only if only[mark].any()]
    mark = proven[0] if len(proven) == 1 else decimal
    note = None
    if len(proven) != 1 and (ambiguous := fits["."] & fits[","] & matches(text, "[.,]")).any():
        example = text[int(ambiguous.argmax())].as_py()
        if mark is None:
            raise _ambiguity(example, text, ambiguous)
        if mark not in example:
            note = f"{example!r} is read as {re.sub('[.,]', '', example)}"
    values = np.full(len(text), np.nan)
    mark = mark or "."
    other = "," if mark == "." else "."
    values[fits[mark]] = _cast(text.filter(fits[mark]), mark, other)
    values[only[other]] = _cast(text.filter(only[other]), other, mark)
    return Numbers(values, proven[0] if len(proven) == 1 else None, note, unit)


def _cast(text: pa.Array, decimal: str, thousands: str) -> np.ndarray:
    for old, new in ((thousands, ""), (" ", ""), ("'", ""), (decimal, ".")):
        text = pc.replace_substring(text, old, new)
    return text.cast(pa.float64()).to_numpy()


def _undecorate(text: pa.Array) -> tuple[pa.Array, str | None]:
    """Plain digits and a leading minus; and the currency or unit, if the column has only one."""
    text = pc.replace_substring_regex(pc.utf8_normalize(text, "NFKC"), r"^\pC+|\pC+$", "")
    text = pc.replace_substring(pc.replace_substring(text, "\u2212", "-"), "\u2019", "'")
    units = units_in(text)
    if unit := units[0] if len(units) == 1 else None:
        text = pc.replace_substring_regex(text, rf" ?\Q{unit}\E ?", "")
    text = pc.replace_substring_regex(text, r"^\(([\d., ']+)\)$", r"-\1")
    # Accounts write 12- for -12. Where every cell ends so, it is the start of a band, as in "50-".
    if not pc.all(pc.ends_with(text, "-")).as_py():
        text = pc.replace_substring_regex(text, r"^([\d., ']+)-$", r"-\1")
    return text, unit and unit.strip()


def units_in(text: pa.Array) -> list[str]:
    found = pc.extract_regex(text, f"(?P<unit>%|{CURRENCY}|{unit_pattern()}$)")
    return found.drop_null().field("unit").unique().to_pylist()


def unit_symbol(unit: str) -> str:
    """One name for all spellings of a unit: "h" for "hrs" and "Stunden"."""
    symbols = (names[0] for names in map(synonyms, words("quantities.units")) if unit in names)
    return next(symbols, _CURRENCY_SIGNS.get(unit, unit))


def refuse_other_units(found: Iterable[str], expected: str) -> None:
    for unit in map(str.strip, found):
        if unit_symbol(unit) != unit_symbol(expected):
            raise ValueError(
                f"its numbers are in {unit!r}, but were in {expected!r} in the earlier table. "
                f"Convert them to {expected!r}."
            )


def in_percent(text: pa.Array, values: np.ndarray) -> tuple[np.ndarray, str | None]:
    """In a column of percentages, 0.51 with no sign is how a spreadsheet stores 51%."""
    is_signed = matches(text, "[%\uff05]")
    bare = values[~is_signed & ~np.isnan(values)]
    are_small = is_signed.any() and not (np.abs(values[is_signed]) > 1).any()
    if are_small or not (bare % 1).any() or np.abs(bare).max() > 1:
        return values, None
    example = bare[bare % 1 > 0][0]
    scaled = np.where(is_signed, values, np.round(values * 100, 12))
    return scaled, f"{example:g} among percentages is read as {100 * example:g}%"


def _ambiguity(example: str, text: pa.Array, ambiguous: np.ndarray) -> AmbiguousError:
    # A program that writes three decimals does so in every cell. So 250 beside 1,234 suggests
    # a thousands mark.
    has_hundreds = matches(text, r"^-?[1-9]\d\d$").any()
    usual = None
    if "," in example and has_hundreds and ambiguous.sum() >= 5:
        usual = "."
    if "." in example and not has_hundreds:
        usual = "."
    return AmbiguousError(
        f"{example!r} has either three decimals or a thousands mark. Give "
        f"{spelled('decimal', '.')} or {spelled('decimal', ',')}.",
        "decimal",
        usual,
    )
