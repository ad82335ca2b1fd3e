"""What single cells look like: missing marks, numbers, dates, numbered labels and non-answers."""

import math
import re
import unicodedata
from functools import cache, cached_property, lru_cache
from string import ascii_lowercase

from sfumato.columns.lexicon import LazyPattern, any_of, synonyms, words

MISSING_MARKS = frozenset(
    {"", "?", "NA", "na", "N/A", "n/a", "N/a", "N.A.", "n.a.", "<NA>", "NaN", "nan", "NAN"}
    | {"NaT", "NULL", "null", "Null", "\\N", "#N/A", "#NULL!", "#DIV/0!", "#VALUE!", "#REF!"}
    | {"#NAME?", "#NUM!", "#NV", "#WERT!", "./."}
)
STATA_MARKS = frozenset(f".{letter}" for letter in ["", *ascii_lowercase])
DASHES = frozenset({"-", "--", "---", "\u2013", "\u2014"})
# Missing among numbers and dates. Among labels some may be answers, as "-" is beside "+".
MISSING_AMONG_NUMBERS = MISSING_MARKS | STATA_MARKS | DASHES | {"..", "..."}

CURRENCY = "[$€£¥₹₩₽₺¢]"
_UNIT_SYMBOLS = "[kcm]?[gml]|lb|mi|ft|in|m?s|min|h|°[CF]|USD|EUR|GBP|CHF"


@cache
def unit_pattern() -> str:
    """A unit after a number. Only a word in another script than Latin needs no space before it."""
    units = [word for entry in words("quantities.units") for word in synonyms(entry)]
    attached = [word for word in units if word.isalpha() and not re.search("[a-z]", word)]
    return f"(?: (?:{_UNIT_SYMBOLS}|{any_of(units)})|{any_of(attached)})"


def _date_pattern() -> str:
    months = any_of(name for entry in words("dates.months") for name in synonyms(entry))
    month, link = rf"(?i:{months})", r"(?:[a-z]{2} )?"  # as in "31 de enero de 2024"
    return (
        r"(?=\D*\d)"  # spares trying every month on a label without digits
        r"(?:(?P<year_first>\d{4}[-/.年]\d\d?[-/.月]\d\d?日?)"
        r"|(?P<year_last>\d\d?(?:[-/]\d\d?[-/](?:\d\d)?|\.\d\d?\.\d\d|\.\d\d\.)\d\d)"
        rf"|(?P<day>\d\d?)\.?[- ]{link}(?P<month>{month})\.?,?[- ]{link}(?P<year>(?:\d\d)?\d\d)"
        rf"(?: ?\w\.)?|{month}\.? \d\d?,? \d{{4}})"
        r"(?P<time>(?:T|,? +)\d\d?:\d\d.{0,24})?"
    )


NUMBER_LIKE = LazyPattern(
    lambda: (
        rf"[-+(\u2212]?\s?{CURRENCY}?\s?-?[.,]?\d[\d.,'\u2019\uff0e\uff0c\s]*([eE][-+]?\d+)?"
        rf"(%|{CURRENCY}|{unit_pattern()})?[-)]?|[-+]?(?i:inf|infinity)"
    )
)
DATE_LIKE = LazyPattern(_date_pattern)
TIME_LIKE = LazyPattern(r"\d{1,3}(:[0-5]\d){1,2}([.,]\d+)?( ?(?i:[ap]m))?")

# "1 = Poor", "88.- No sabe", "(3) Often" and "2. 18-29", but not "18-29" or "1.5".
_CODE_FIRST = re.compile(
    r"[(\[]?(?P<code>[-+]?\d{1,3})"
    r"(?:[)\]]?|(?:[-.:=)\] (、]+(?=[^\W\d]|[$€£<>¿])|(?:[.:)\]]|\.-| ?=) |[=、])(?P<text>.+))"
)
_CODE_LAST = re.compile(r"(?P<text>\D+?) ?[(\[](?P<code>[-+]?\d{1,3})[)\]]")
_ASIDE = re.compile(r" ?[(\[][^()]*[)\]] ?")  # such as "(VOL.)"
_INVISIBLE = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1b\x7f\u200b\ufeff]")
# Turkish capitals swap the dot on i, and Greek capitals drop the accent.
_LOST_IN_CAPITALS = str.maketrans("\u0131άέήίόύώ", "iαεηιουω")  # noqa: RUF001
_DASH = re.compile(" ?[-\u2013\u2014] ?")
_NEEDLESS_ENDING = re.compile(r"(?<=[^\W\d])\.$|(?<=^\d)\.0$|(?<=^\d\d)\.0$")  # "Yes.", "5.0"
_ACCENT_OR_APOSTROPHE = re.compile("[\u0300-\u036f']")


@lru_cache(maxsize=2**16)
def tidy(text: str) -> str:
    """The text as it looks: composed accents, single spaces, nothing invisible."""
    return " ".join(unicodedata.normalize("NFC", _INVISIBLE.sub("", text)).split())


@lru_cache(maxsize=2**16)
def spelling_key(text: str) -> str:
    """A key that is equal for spellings that differ in case, spacing or a final full stop."""
    key = unicodedata.normalize("NFKC", tidy(text)).casefold()
    if not key.isascii():
        key = key.replace("\u2019", "'").replace("i\u0307", "i").translate(_LOST_IN_CAPITALS)
    key = _DASH.sub("-", key)
    return _NEEDLESS_ENDING.sub("", key) if "." in key else key


@lru_cache(maxsize=2**16)
def phrase_key(text: str) -> str:
    """The key for looking text up in the lexicon. It also ignores accents and apostrophes."""
    if (key := spelling_key(text.replace("_", " "))).isascii():
        return key.replace("'", "")
    decomposed = unicodedata.normalize("NFD", key)
    return unicodedata.normalize("NFC", _ACCENT_OR_APOSTROPHE.sub("", decomposed))


def is_quantity(cell: str) -> bool:
    """Whether a cell looks like a number or a date."""
    return bool(NUMBER_LIKE.fullmatch(cell) or DATE_LIKE.fullmatch(cell))


@lru_cache(maxsize=2**14)
def split_code(label: str) -> tuple[int | None, str]:
    """A numbered label's code and its text, which may be empty. Other labels have no code."""
    key = spelling_key(label)
    found = _CODE_FIRST.fullmatch(key) or _CODE_LAST.fullmatch(key)
    return (int(found["code"]), found["text"] or "") if found else (None, key)


class Phrases:
    """The labels that consist of a phrase from these keys of the lexicon, or match `codes`."""

    def __init__(self, *keys: str, codes: str = "(?!)") -> None:
        self._keys = keys
        # Only wildcards need a pattern. A set is quicker both to build and to search.
        self._wildcards = LazyPattern(
            lambda: "|".join([codes, *(any_of([text]) for text in self._texts if "*" in text)])
        )

    @cached_property
    def _texts(self) -> frozenset[str]:
        return frozenset(phrase_key(text) for key in self._keys for text in words(key))

    def fullmatch(self, label: str) -> bool:
        for form in _forms(label):
            if form in self._texts or self._wildcards.compiled.fullmatch(form):
                return True
        return False


@lru_cache(maxsize=2**14)
def _forms(label: str) -> tuple[str, ...]:
    """The label's key, also without a code, brackets or an aside as in "9. Refused (VOL.)"."""
    text = phrase_key(split_code(label)[1])
    without_aside = phrase_key(_ASIDE.sub(" ", text)) if "(" in text or "[" in text else text
    return tuple({phrase_key(label), text, text.strip("()[]"), without_aside})


NEVER_ASKED = Phrases("no_answer.never_asked", codes="-9+[789]")
UNANSWERED = Phrases("no_answer.unanswered")
NOT_APPLICABLE = Phrases("no_answer.not_applicable")
_NON_ANSWER_KEYS = [
    f"no_answer.{key}" for key in ("never_asked", "unanswered", "not_applicable", "declined")
]
_NON_ANSWER = Phrases(*_NON_ANSWER_KEYS)
_NON_ANSWER_BESIDE_SCALE = Phrases(*_NON_ANSWER_KEYS, "no_answer.abbreviations")
_OR = LazyPattern(" ?[/,;・] ?| {no_answer.or} ")


@lru_cache(maxsize=2**14)
def is_non_answer(cell: str, beside_scale: bool = False) -> bool:
    """Whether a cell says that there is no answer, as "Don't know" or "Not sure/Refused" do."""
    is_known = (_NON_ANSWER_BESIDE_SCALE if beside_scale else _NON_ANSWER).fullmatch
    parts = _OR.compiled.split(split_code(cell)[1])
    return is_known(cell) or (len(parts) > 1 and all(map(is_known, parts)))


def digits_first(label: str) -> tuple[float, str]:
    """A sort key that puts 2 before 10, and "2. Bus" before "10. Tram"."""
    number = re.match(r"\d+(?=$|[-.:=) ]+[^\W\d])", label)
    return len(number[0]) if number else math.inf, label
