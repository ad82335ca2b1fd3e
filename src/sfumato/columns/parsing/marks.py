"""What single cells look like: missing marks, numbers, dates, and spellings of one label."""

import math
import re
import unicodedata
from functools import lru_cache
from string import ascii_lowercase

MISSING_MARKS = frozenset(
    {"", "?", "NA", "na", "N/A", "n/a", "N/a", "N.A.", "n.a.", "<NA>", "NaN", "nan", "NAN"}
    | {"NaT", "NULL", "null", "Null", "\\N", "#N/A", "#NULL!", "#DIV/0!", "#VALUE!", "#REF!"}
    | {"#NAME?", "#NUM!", "#NV", "#WERT!", "./."}
)
# Among labels these may be answers ("-" beside "+"); among numbers and dates they are gaps.
STATA_MARKS = frozenset(f".{letter}" for letter in ["", *ascii_lowercase])
GAP_MARKS = MISSING_MARKS | STATA_MARKS | {"..", "...", "-", "--", "---", "\u2013", "\u2014"}

CURRENCY = "[$€£¥₹₩₽₺¢]"
UNIT = " (?:[kcm]?[gml]|lbs?|mi|ft|in|m?s|sec|min|h|hrs|hours|days|years|yrs|°[CF]|USD|EUR|GBP|CHF)"
NUMBER_LIKE = re.compile(
    rf"[-+(\u2212]?\s?{CURRENCY}?\s?-?[.,]?\d[\d.,'\u2019\uff0e\uff0c\s]*([eE][-+]?\d+)?"
    rf"(%|{CURRENCY}|{UNIT})?[-)]?|[-+]?(?i:inf|infinity)"
)
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-zA-Z]{0,6}\.?"
DATE_LIKE = re.compile(
    r"(?:(?P<year_first>\d{4}[-/.]\d\d?[-/.]\d\d?)"
    r"|(?P<year_last>\d\d?(?:[-/]\d\d?[-/](?:\d\d)?|\.\d\d?\.\d\d|\.\d\d\.)\d\d)"
    rf"|\d\d?[- ]{_MONTH},?[- ](?:\d\d)?\d\d|{_MONTH} \d\d?,? \d{{4}})"
    r"(?P<time>(?:T|,? +)\d\d?:\d\d.{0,24})?"
)
_NON_ANSWER = re.compile(
    r"(\(?-?\d+[-.:=) ]+)?((i |i'd |i would )?((prefer|rather) not( to)? \w+"
    r"|(don'?t|do not|can'?t|cannot) (know|say|remember|recall|choose))|refus(ed|al)|dk|n/?a"
    r"|declined?( to \w+)?|no (answer|response|opinion)|unknown|missing|unsure|skipped"
    r"|not (applicable|asked|answered|shown|displayed|stated|sure)|(does not|doesn'?t) apply"
    r"|inapplicable|.+ \(n/a\)|keine angabe|weiss nicht|ne sait pas|no sabe)"
)
NEVER_ASKED = re.compile(r"not (asked|shown|displayed)|-9+[789]")
_INVISIBLE = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1b\x7f\u200b\ufeff]")


def is_quantity(cell: str) -> bool:
    """Whether a cell looks like a number or a date."""
    return bool(NUMBER_LIKE.fullmatch(cell) or DATE_LIKE.fullmatch(cell))


def is_non_answer(cell: str) -> bool:
    """Whether a cell says that there is no answer, as "Don't know" or "Not sure/Refused" do."""
    key = spelling_key(cell)
    return bool(_NON_ANSWER.fullmatch(key)) or all(
        map(_NON_ANSWER.fullmatch, re.split(" ?/ ?| or ", key))
    )


@lru_cache(maxsize=2**16)
def tidy(text: str) -> str:
    """The text as it looks: composed accents, single spaces, nothing invisible."""
    return " ".join(unicodedata.normalize("NFC", _INVISIBLE.sub("", text)).split())


@lru_cache(maxsize=2**16)
def spelling_key(text: str) -> str:
    """What all spellings of one label share."""
    key = unicodedata.normalize("NFKC", tidy(text)).casefold().replace("\u2019", "'")
    key = re.sub(r" ?[-\u2013\u2014] ?", "-", key)
    return re.sub(r"(?<=[^\W\d])\.$|(?<=^\d)\.0$|(?<=^\d\d)\.0$", "", key)


def digits_first(label: str) -> tuple[float, str]:
    """Sorts 2 before 10."""
    return len(label) if label.isdigit() else math.inf, label
