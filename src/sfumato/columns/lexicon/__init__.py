"""The words that the rules know, from one TOML file for each language in `languages/`.

A table's language is not detected: the words of all languages apply at once. A language may leave
out any key. To add one, copy `en.toml` and translate its words.
"""

import re
import tomllib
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


class LazyPattern:
    """A regular expression that is built on first use, so that no import reads the lexicon."""

    def __init__(self, build: Callable[[], str]) -> None:
        self._build = build

    @cached_property
    def compiled(self) -> re.Pattern[str]:
        return re.compile(self._build())

    def fullmatch(self, text: str) -> re.Match[str] | None:
        return self.compiled.fullmatch(text)

    def search(self, text: str) -> re.Match[str] | None:
        return self.compiled.search(text)

    def sub(self, replacement: str, text: str) -> str:
        return self.compiled.sub(replacement, text)
