"""Tokenising documents in any script, and choosing a model's vocabulary."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from sfumato.arrays import Array
from sfumato.columns import lexicon
from sfumato.columns.parsing.phrases import UNSPACED

MAX_WORDS = 50_000
_SHORT_WORD, _LONGEST_WORD = 5, 40
_FEW_DOCUMENTS = 30  # below this, a word must occur in 2 documents rather than 3
_MIN_STOP_SHARE, _MIN_STOP_WORDS, _COMMONEST = 0.15, 5, 2000

# An email address, a link or a handle, from the space before it to the space after it.
_ADDRESS = re.compile(r"(?<![!-~])(?=[!-~]*?(?:@|://|www\.))[!-~]+")
_ADDRESS_OF_ANY_LETTERS = re.compile(r"(?<![\w.+'-])[\w.+'-]+@[\w.-]+")
_ASCII_WORD = re.compile(r"(?<![a-z\d])[a-z][a-z\d_]*[a-z\d]", re.ASCII)
_LONG_NUMBER = re.compile(r"\d{7}")
_UNSPACED_RUN = re.compile(f"[{UNSPACED}]+")
_TURKISH_LETTER = re.compile("[İ\u0131Ğğ]")


def words_of(text: str) -> list[str]:
    """Lower-case tokens, without numbers or addresses. Unspaced scripts give character bigrams."""
    is_ascii = text.isascii()
    text = text.lower() if is_ascii else _lower_case(unicodedata.normalize("NFKC", text))
    if "@" in text or "://" in text or "www." in text:
        text = _ADDRESS.sub(" ", text if is_ascii else _without_any_address(text))
    if is_ascii:
        return _ASCII_WORD.findall(text)
    pairs = [
        run[start : start + 2]
        for run in _UNSPACED_RUN.findall(text)
        for start in range(max(len(run) - 1, 1))
    ]
    return _unicode_word().findall(_UNSPACED_RUN.sub(" ", text) if pairs else text) + pairs


def _lower_case(text: str) -> str:
    """In Turkish, the capital of i has a dot, and the small letter of I has none."""
    if _TURKISH_LETTER.search(text):
        text = text.replace("I", "\u0131").replace("İ", "i")
    return text.lower()


def _without_any_address(text: str) -> str:
    return _ADDRESS_OF_ANY_LETTERS.sub(" ", _UNSPACED_RUN.sub(r" \g<0> ", text))


@cache
def _unicode_word() -> re.Pattern[str]:
    """Python takes no combining mark for a letter, and would cut Hindi words at each vowel."""
    characters = map(chr, range(0x300, 0x2000))
    marks = "".join(mark for mark in characters if unicodedata.category(mark)[0] == "M")
    return re.compile(rf"(?<![^\W_])[^\W\d_][\w{marks}]+(?<!_)")


def count_words(texts: Iterable[str], words: Sequence[str]) -> csr_array:
    """Shape (texts, words)."""
    return csr_array(_vectorizer(vocabulary=words).transform(texts))


def learn_words(texts: pd.Series, authors: Sequence[Array] = ()) -> tuple[list[str], csr_array]:
    """The sorted vocabulary, which may be empty, and the document-term counts.

    A word must occur in several distinct texts. Each array in `authors` gives every text's author
    code, and a word that only one author uses is dropped.
    """
    if not any(map(words_of, texts)):
        return [], csr_array((len(texts), 0))
    vectorizer = _vectorizer()
    counts = csr_array(vectorizer.fit_transform(texts))
    words = vectorizer.get_feature_names_out()
    distinct = counts[np.flatnonzero(~texts.duplicated())]
    n_texts = np.bincount(distinct.indices, minlength=len(words))
    is_shared = n_texts >= (2 if distinct.shape[0] < _FEW_DOCUMENTS else 3)
    for author in authors:
        is_shared &= _count_authors(counts, author) > 1
    stop_words = _stop_words(pd.Series(counts.sum(axis=0), words))
    kept = [
        place
        for place, word in zip(np.flatnonzero(is_shared).tolist(), words[is_shared], strict=True)
        if word not in stop_words and len(word) <= _LONGEST_WORD and not _LONG_NUMBER.search(word)
    ]
    chosen = np.sort(np.array(kept, int)[np.argsort(-n_texts[kept], kind="stable")[:MAX_WORDS]])
    return words[chosen].tolist(), counts[:, chosen].sorted_indices()


def _vectorizer(**settings: Any) -> Any:
    from sklearn.feature_extraction.text import CountVectorizer

    return CountVectorizer(analyzer=words_of, dtype=np.int32, **settings)


def _count_authors(counts: csr_array, author: Array) -> Array:
    wrote = csr_array((np.ones(len(author)), (author, np.arange(len(author)))))
    return np.bincount((wrote @ counts).indices, minlength=counts.shape[1])


def _stop_words(uses: pd.Series) -> set[str]:
    """The stop words of each language whose stop words make up a large share of the text.

    In prose they are about half of it. In lists of keywords they are rare, and may be content.
    """
    lists, stop_words = _stop_lists(), set[str]()
    threshold, common = _MIN_STOP_SHARE * uses.sum(), uses.nlargest(_COMMONEST).to_dict()
    while True:
        matches = [(words - stop_words) & common.keys() for words in lists]
        # One frequent word is no evidence of a language: "dog" is a stop word in Danish.
        matches[1:] = [words if len(words) >= _MIN_STOP_WORDS else set() for words in matches[1:]]
        covered = [sum(map(common.get, words)) for words in matches]
        if max(covered) < threshold:
            return stop_words
        stop_words |= lists[int(np.argmax(covered))]


@cache
def _stop_lists() -> list[set[str]]:
    """The stop words of each language, English first."""
    import stopwordsiso
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    english = ENGLISH_STOP_WORDS.union(lexicon.words("stop_words.added"))
    english = set(english.difference(lexicon.words("stop_words.kept")))
    # These lists are generous. Their longer words, such as "verdad", may be what a text is about.
    others = map(stopwordsiso.stopwords, sorted(stopwordsiso.langs() - {"en"}))
    return [english, *({word for word in words if len(word) <= _SHORT_WORD} for words in others)]
