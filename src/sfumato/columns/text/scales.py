"""The order of English answer scales, from their words."""

import re
from collections.abc import Sequence

from sfumato.columns.text.marks import spelling_key

_LADDERS = [
    [rung.split("/") for rung in ladder.split(", ")]
    for ladder in (
        "never, almost never/very rarely/hardly ever, rarely/seldom, occasionally/once in a while, "
        "sometimes/some of the time, about half the time, often/frequently, "
        "very often/usually/most of the time, almost always, always/all of the time",
        "never, yearly/annually/once a year, a few times a year, quarterly, monthly/once a month, "
        "a few times a month, weekly/once a week, a few times a week, daily/every day",
        "terrible/very poor/very bad, poor/bad, below average, fair/average/ok/neutral, "
        "above average, good, very good, excellent",
        "none, very low, low, medium/moderate/average/normal/middle, high, very high",
        "none, mild, moderate, severe, very severe",
        "very small, small, medium, large/big, very large",
        "not at all/none at all, not much/not too much, slightly/a little, somewhat/some, "
        "moderately/a moderate amount, very/quite a bit/a lot, very much, extremely/a great deal",
        "definitely not, probably not, might or might not/maybe, probably/probably yes, "
        "definitely/definitely yes",
    )
]
_STRENGTHS = {
    adverb: strength
    for adverbs, strength in {
        "slightly/a little/a bit": 1,
        "somewhat/tend to": 2,
        "moderately/fairly/mostly/quite/pretty/rather": 3,
        "": 4,
        "very/strongly/much": 5,
        "extremely/completely/totally": 6,
        "not very/not so/not too/not that/not really": -0.25,
        "not": -4,
        "not at all": -7,
    }.items()
    for adverb in adverbs.split("/")
}
_OPPOSITES = {
    "difficult": "easy", "hard": "easy", "oppose": "support", "worse": "better", "bad": "good",
    "negative": "positive", "conservative": "liberal", "false": "true", "ineffective": "effective",
    "inaccurate": "accurate", "inappropriate": "appropriate", "irrelevant": "relevant",
}  # fmt: skip
_ADVERB = "|".join(sorted(filter(None, _STRENGTHS), key=len, reverse=True))
_GRADED = re.compile(rf"(?:(?:yes|no),? )?(?:({_ADVERB}) )?(.+?)(?: (at all|{_ADVERB}))?")
_HAS_ADVERB = re.compile(rf"({_ADVERB}) ")
_NUMBERED = re.compile(r"\(?(\d\d?)(?:[-.:=) (]+([^\W\d][^()]*)\)?)?")
_NEUTRAL = re.compile(
    r"neutral|undecided|moderate|(about )?the same|neither \w+ n?or \w+( \(neutral\))?"
)


def order_scale(labels: Sequence[str]) -> list[str] | None:
    if len(labels) < 3:
        return None
    keys = [spelling_key(label) for label in labels]
    numbered = list(filter(None, map(_NUMBERED.fullmatch, keys)))
    if len(numbered) == len(keys) == len({int(found[1]) for found in numbered}):
        keys, codes = [found[2] or "" for found in numbered], [int(found[1]) for found in numbered]
        if _ranks(keys) is None:
            is_rating = _is_rating([key for _, key in sorted(zip(codes, keys, strict=True))])
            return _by_rank(codes, labels) if is_rating else None
    return None if (ranks := _ranks(keys)) is None else _by_rank(ranks, labels)


def _by_rank(ranks: Sequence[float], labels: Sequence[str]) -> list[str]:
    return [label for _, label in sorted(zip(ranks, labels, strict=True))]


def _is_rating(words: Sequence[str]) -> bool:
    """Words at the ends only mark a rating; words on all codes may just name regions."""
    if not all(words):
        return bool(words[0] and words[-1]) and sum(map(bool, words)) <= 3
    n_graded = sum(bool(_HAS_ADVERB.match(own)) for own in words if not own.startswith("not "))
    return n_graded >= max(2, len(words) / 2)


def _ranks(keys: Sequence[str]) -> list[float] | None:
    for ranks in (*(_ladder_ranks(keys, ladder) for ladder in _LADDERS), _graded_ranks(keys)):
        if ranks is not None and len(set(ranks)) == len(keys):
            return ranks
    return None


def _ladder_ranks(keys: Sequence[str], ladder: Sequence[Sequence[str]]) -> list[float] | None:
    ranks: list[float] = []
    for key in keys:
        rank = next((rank for rank, words in enumerate(ladder) if key in words), None)
        if rank is None:
            return None
        ranks.append(rank)
    return ranks


def _graded_ranks(keys: Sequence[str]) -> list[float] | None:
    """Ranks on a scale made of one phrase, its opposite, and adverbs: strongly disagree, agree."""
    ranks: list[float] = []
    stems = set()
    for key in keys:
        if _NEUTRAL.fullmatch(key):
            ranks.append(0)
            continue
        if (graded := _GRADED.fullmatch(key)) is None:
            return None
        stem = _OPPOSITES.get(graded[2]) or re.sub("^(dis|un)", "", graded[2])
        if (strength := _STRENGTHS.get(" ".join(filter(None, graded.group(1, 3))))) is None:
            return None
        stems.add(stem)
        ranks.append(strength * (1 if stem == graded[2] else -1))
    return ranks if len(stems) == 1 else None
