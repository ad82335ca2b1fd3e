"""The words that the rules know, from one TOML file for each language in `languages/`.

A table's language is not detected: the words of all languages apply at once. A language may leave
out any key. To add one, copy `en.toml` and translate its words.
"""

import re
import tomllib
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache, cached_property, reduce
from importlib.resources import files
from typing import Any

DIRECTORY = files(__name__).joinpath("languages")


@cache
def _languages() -> list[dict[str, Any]]:
    paths = sorted(DIRECTORY.iterdir(), key=lambda path: path.name)
    return [tomllib.loads(path.read_text("utf-8")) for path in paths if path.name.endswith(".toml")]


def in_each_language(key: str) -> list[Any]:
    """The value under a key such as "scales.ladders", in each language that has it."""
    values = (reduce(lambda table, part: table.get(part, {}), key.split("."), language)
              for language in _languages())  # fmt: skip
    if not (found := [value for value in values if value != {}]):
        raise KeyError(f"No language has the key {key!r}.")
    return found


@cache
def words(key: str) -> tuple[str, ...]:
    """The list of words or phrases under this key, in all languages together."""
    return tuple(dict.fromkeys(word for listed in in_each_language(key) for word in listed))


def synonyms(entry: str) -> list[str]:
    """The wordings in an entry such as "rarely / seldom"."""
    return entry.split(" / ")


def any_of(phrases: Iterable[str]) -> str:
    """A regular expression for any of the phrases, longest first. In them, * is any text."""
    escaped = map(re.escape, sorted(dict.fromkeys(phrases), key=len, reverse=True))
    return "(?:" + "|".join(escaped).replace(r"\*", ".*") + ")"


def pattern_of_names(phrases: Iterable[str]) -> re.Pattern[str]:
    """A pattern for column names that are written in lower case, with spaces between the words.

    Words may be run together, and a number may follow. `* zip` matches a name whose last word is
    "zip", `* zip *` one that has that word anywhere, and `*zip` one that ends in those letters.
    """
    # Phrases share their wildcards, so that a long name is not scanned once for each.
    by_wildcards = defaultdict(list)
    for phrase in phrases:
        text = re.sub(r"[^\w*]+", " ", phrase.lower())
        start = r"(.*\b)?" if text.startswith("* ") else ".*" if text.startswith("*") else ""
        end = r"(\b.*)?" if text.endswith(" *") else ""
        by_wildcards[start, end].append(text.lstrip("* " if start else "").removesuffix(" *"))
    groups = "|".join(start + any_of(texts) + end for (start, end), texts in by_wildcards.items())
    return re.compile(rf"({groups or '(?!)'})( ?\d+)?".replace(r"\ ", " ?"))


class LazyPattern:
    """A regular expression that is built on first use, so that no import reads the lexicon.

    In it, a key in braces such as `{layout.totals}` stands for any of the phrases under that key.
    A function may give the expression instead.
    """

    def __init__(self, source: str | Callable[[], str]) -> None:
        self._source = source

    @cached_property
    def compiled(self) -> re.Pattern[str]:
        source = self._source if isinstance(self._source, str) else self._source()
        return re.compile(re.sub(r"\{(\w+\.\w+)\}", lambda key: any_of(words(key[1])), source))

    def match(self, text: str) -> re.Match[str] | None:
        return self.compiled.match(text)

    def fullmatch(self, text: str) -> re.Match[str] | None:
        return self.compiled.fullmatch(text)

    def search(self, text: str) -> re.Match[str] | None:
        return self.compiled.search(text)

    def sub(self, replacement: str, text: str) -> str:
        return self.compiled.sub(replacement, text)
