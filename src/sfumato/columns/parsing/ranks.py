"""The ranks that words give to labels: "rarely" is below "often", "very good" above "good".

The lexicon has three kinds of table from phrases to numbers: ladders, adverbs of degree and rates.
A label's rank is the product of the numbers of its phrases. Labels form a scale if one table gives
them distinct ranks, and the words that are left over are the same in each.
"""

import math
import re
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain
from typing import Any, NamedTuple

from sfumato.columns.lexicon import in_each_language, synonyms, words
from sfumato.columns.parsing.marks import Phrases, phrase_key
from sfumato.columns.parsing.phrases import Tokens, find_phrases, phrase_table, tokens_of

_MAX_TOKENS = 16  # a longer label is a sentence
_STEM_LETTERS = 6  # endings vary with gender and number
_NEUTRAL = Phrases("scales.neutral")


class _Reading(NamedTuple):
    rank: float
    rest: Tokens = ()


class _Language(NamedTuple):
    ladders: list[dict[Tokens, int]]
    rates: dict[Tokens, float]
    degrees: dict[Tokens, _Reading]  # an opposite counts -1, and leaves the word that it negates
    negative_prefixes: list[str]
    tokens: frozenset[str]  # all that occur in the tables


def ranks_by_wording(labels: Sequence[str]) -> list[float] | None:
    """Each label's rank, if all are points of one scale in one language."""
    if not any(map(has_scale_word, labels)):
        return None
    texts = list(map(_without_yes_or_no, labels))
    if not all(0 < len(tokens_of(text)) <= _MAX_TOKENS for text in texts):
        return None
    for readings in _readings(texts):
        if len(readings) < len(labels):
            continue
        ranks = [reading.rank for reading in readings]
        stems = [tuple(word[:_STEM_LETTERS] for word in rest) for _, rest in readings if rest]
        # Words in one label alone make it something else: "No answer" is not "No".
        if len(set(ranks)) == len(labels) and len(set(stems)) <= 1 and len(stems) != 1:
            return ranks
    return None


def has_scale_word(label: str) -> bool:
    """Whether any table of any language has a word of the label."""
    return not _all_tokens().isdisjoint(tokens_of(label))


def _without_yes_or_no(label: str) -> str:
    """A label such as "Yes, often" ranks as "often" does."""
    first, comma, rest = phrase_key(label).partition(",")
    is_qualified = len(tokens_of(rest)) > 0 and first in _yes_and_no()
    return rest if is_qualified else first + comma + rest


def _readings(texts: Sequence[str]) -> Iterator[list[_Reading]]:
    """For each table, the readings of the labels that it can read."""
    labels = list(map(tokens_of, texts))
    for language in _languages():
        if not any(map(language.tokens.isdisjoint, labels)):  # a quick test
            for ladder in language.ladders:
                found = (find_phrases(tokens, ladder) for tokens in labels)
                yield [_Reading(ranks[0], rest) for ranks, rest in found if len(ranks) == 1]
            yield [reading for text in texts if (reading := _as_rate(text, language))]
    all_words = {word for tokens in labels for word in tokens}
    all_stems = {word[:_STEM_LETTERS] for word in all_words}
    for language in _languages():
        if not language.tokens.isdisjoint(all_words):
            yield [_as_degree(text, language, all_stems) for text in texts]


def _as_rate(text: str, language: _Language) -> _Reading | None:
    """How often a year. "2-3 times a week" counts by its first number."""
    tokens = tokens_of(re.sub(r"\d+(\D{1,4}\d+)?\+?", "#", text))
    factors, rest = find_phrases(tokens, language.rates)
    count = re.search(r"\d+", text)
    return None if rest else _Reading(math.prod(factors) * (int(count[0]) if count else 1))


def _as_degree(text: str, language: _Language, all_stems: set[str]) -> _Reading:
    """How strongly the label affirms a word; negative for its opposite."""
    if _NEUTRAL.fullmatch(text):
        return _Reading(0)
    phrases, rest = find_phrases(tokens_of(text), language.degrees)
    rank = math.prod(phrase.rank for phrase in phrases)
    stem = [word for phrase in phrases for word in phrase.rest]
    for word in rest:
        roots = {word.removeprefix(prefix) for prefix in language.negative_prefixes} - {word}
        root = min((root for root in roots if root[:_STEM_LETTERS] in all_stems), default=word)
        rank *= 1 if root == word else -1
        stem.append(root)
    return _Reading(rank, tuple(sorted(stem)))


@cache
def _yes_and_no() -> frozenset[str]:
    return frozenset(map(phrase_key, words("yes_no.yes") + words("yes_no.no")))


@cache
def _all_tokens() -> frozenset[str]:
    return frozenset().union(*(language.tokens for language in _languages()))


@cache
def _languages() -> list[_Language]:
    return list(map(_language, in_each_language("scales")))


def _language(scales: dict[str, Any]) -> _Language:
    ladders = [
        phrase_table((entry, rank) for rank, entry in enumerate(ladder))
        for ladder in scales.get("ladders", ())
    ]
    rates = phrase_table(scales.get("rates", {}).items())
    degrees = [(entry, _Reading(rank)) for entry, rank in scales.get("degrees", {}).items()]
    for entry, opposites in scales.get("opposites", {}).items():
        word = tokens_of(synonyms(entry)[0])
        degrees += [(entry, _Reading(1, word)), (opposites, _Reading(-1, word))]
    prefixes = list(map(phrase_key, scales.get("negative_prefixes", ())))
    adverbs = phrase_table(degrees)
    phrases = chain(*ladders, rates, adverbs)
    return _Language(ladders, rates, adverbs, prefixes, frozenset(chain.from_iterable(phrases)))
