"""The words that the rules know, from one TOML file for each language in `languages/`.

A table's language is not detected: the words of all languages apply at once. A language may leave
out any key. To add one, copy `en.toml` and translate its words.
"""

import tomllib
from functools import cache, reduce
from importlib.resources import files
from typing import Any


@cache
def _languages() -> list[dict[str, Any]]:
    paths = sorted(files(__name__).joinpath("languages").iterdir(), key=lambda path: path.name)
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
