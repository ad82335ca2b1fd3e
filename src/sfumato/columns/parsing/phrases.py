"""Finding the lexicon's phrases within a label."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import TypeVar

from sfumato.columns.lexicon import synonyms
from sfumato.columns.parsing.marks import phrase_key

# Thai, Lao, Burmese, Khmer, Japanese and Chinese put no space between words.
UNSPACED = "\u0e01-\u0ecd\u1000-\u103f\u1780-\u17d3\u3041-\u30fa\u30fc\u3400-\u9fff"
_TOKEN = rf"\d+|[<>≤≥+#]|[{UNSPACED}]|[^\W\d{UNSPACED}]+"

Tokens = tuple[str, ...]
Meaning = TypeVar("Meaning")


@lru_cache(maxsize=2**16)
def tokens_of(text: str) -> Tokens:
    """The words, numbers and comparison signs. In unspaced scripts each character is a token."""
    return tuple(re.findall(_TOKEN, phrase_key(text)))


def phrase_table(entries: Iterable[tuple[str, Meaning]]) -> dict[Tokens, Meaning]:
    """A table for `find_phrases`, from entries of the lexicon and what each means."""
    return {tokens_of(text): meaning for entry, meaning in entries for text in synonyms(entry)}


def find_phrases(tokens: Tokens, table: Mapping[Tokens, Meaning]) -> tuple[list[Meaning], Tokens]:
    """The meanings of the table's phrases among the tokens, and the tokens that are left over.

    The search goes from left to right, and takes the longest phrase at each place.
    """
    meanings, rest, start = [], [], 0
    while start < len(tokens):
        for end in range(len(tokens), start, -1):
            if tokens[start:end] in table:
                meanings.append(table[tokens[start:end]])
                break
        else:
            rest.append(tokens[start])
        start = end
    return meanings, tuple(rest)
