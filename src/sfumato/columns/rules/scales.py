"""Labels that form a scale, such as bands of numbers or degrees of agreement, and their order."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from sfumato.columns.codebook import Codebook, Kind
from sfumato.columns.evidence import Evidence
from sfumato.columns.notes import Change
from sfumato.columns.parsing.bands import parse_band
from sfumato.columns.parsing.marks import (
    MISSING_MARKS,
    NEVER_ASKED,
    STATA_MARKS,
    is_non_answer,
    spelling_key,
)
from sfumato.wording import listed

_MOST_ANSWERS = 100  # more labels are no scale

_DIGITS = re.compile(r"\d+|\d\d?(,\d\d?)+")  # a code, or a list of them
_CODE_FOR_NONE = re.compile(r"-?9+[789]|-77|-88")
_NOT_APPLICABLE = re.compile(
    r"not (applicable|answered)|inapplicable|(does not|doesn't) apply|no (answer|response)|skipped"
)
_SHORT_FOR_NONE = {"ref", "rf"}  # only beside a scale; elsewhere they are labels
_POLES = {"yes", "no", "true", "false", "agree", "disagree"}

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


class Scale(NamedTuple):
    order: tuple[str, ...] | None  # None unless every answer has one sure place
    non_answers: tuple[str, ...]  # such as "Don't know" beside a scale; they are missing


def order_scales(evidence: Evidence) -> Codebook:
    """Rule: labels that form a scale get its order, and "Don't know" beside it is missing."""
    codebook, scales = evidence.codebook, {}
    may_be_scales = evidence.undecided & evidence.have_labels & (not evidence.all_nominal)
    for column, labels in evidence.labels(may_be_scales, most=_MOST_ANSWERS):
        scale = find_scale(tuple(map(str, labels)))
        would_change_kept_cells = scale.non_answers and evidence.entry(column).keep_cells
        if any(scale) and not would_change_kept_cells:
            scales[column] = scale, {str(label): label for label in labels}
    counts = evidence.count_values([c for c, (scale, _) in scales.items() if scale.non_answers])
    entries = {}
    for column, ((order, non_answers), label_of) in scales.items():
        entry = evidence.entry(column)
        if non_answers:
            n_cells = [counts[column].count_of(label_of[text]) for text in non_answers]
            entry = entry._replace(
                levels=[level for level in entry.levels if level not in non_answers],
                recode={label_of[text]: None for text in non_answers},
                marks_found=sorted([*entry.marks_found, *non_answers]),
                changes=list(map(_non_answer_change, non_answers, n_cells)),
            )
        if order:
            entry = entry._replace(kind=Kind.ORDERED, levels=[label_of[text] for text in order])
        entries[evidence.name(column)] = entry
    return codebook.with_entries(entries)


@lru_cache(maxsize=4096)
def find_scale(labels: tuple[str, ...]) -> Scale:
    if not 2 <= len(labels) <= _MOST_ANSWERS:
        return Scale(None, ())
    if order := _order_bands(labels) or order_scale(labels):
        return Scale(tuple(order), ())
    worded = set(filter(_stands_for_none, labels))
    answers = [own for own in labels if own not in worded and not _CODE_FOR_NONE.fullmatch(own)]
    if 3 <= len(answers) < len(labels):
        digits = _order_digits(answers) if worded else None
        if order := _order_bands(answers) or order_scale(answers) or digits:
            return Scale(tuple(order), tuple(label for label in labels if label not in answers))
    return Scale(None, _never_asked(labels, answers))


def _non_answer_change(label: str, n_cells: int) -> Change:
    return Change(f"{listed([label])} is no answer and is missing", n_cells)


def _stands_for_none(label: str) -> bool:
    if label.strip() in MISSING_MARKS or label.strip() in STATA_MARKS or is_non_answer(label):
        return True
    parts = re.split(" ?/ ?", spelling_key(label))
    return all(part in _SHORT_FOR_NONE or is_non_answer(part) for part in parts)


def _never_asked(labels: Sequence[str], answers: Sequence[str]) -> tuple[str, ...]:
    """Among unordered labels "Don't know" is an answer. What stands for routing is none."""
    if len(answers) < 2:  # beside one answer, the other label is its opposite
        return ()
    is_polar = _POLES.issuperset(map(spelling_key, answers))
    patterns = [NEVER_ASKED, _NOT_APPLICABLE] if is_polar else [NEVER_ASKED]
    marks = STATA_MARKS if is_polar or all(map(_DIGITS.fullmatch, answers)) else ()
    return tuple(
        own
        for own in labels
        if own in marks or any(p.fullmatch(spelling_key(own)) for p in patterns)
    )


def _order_digits(labels: Sequence[str]) -> list[str] | None:
    """A rating from 0 or 1, whose column holds labels only because some say "Don't know"."""
    keys = {spelling_key(label): label for label in labels}
    order = [keys[key] for key in map(str, range(12)) if key in keys]
    return order if len(order) == len(labels) else None


def _order_bands(labels: Sequence[str]) -> list[str] | None:
    bands = {}
    for label in labels:
        if (band := parse_band(label)) is None or not band.low <= band.high:
            return None
        bands[label] = band
    units = {band.unit for band in bands.values()} - {""}
    only_numbers = not units and all(band.low == band.high for band in bands.values())
    if len(units) > 1 or len(bands) < 2 or (only_numbers and all(map(_DIGITS.fullmatch, labels))):
        return None
    levels = sorted(labels, key=lambda label: bands[label][:2])
    steps = [(bands[lower], bands[upper]) for lower, upper in pairwise(levels)]
    return levels if all(a.high <= b.low and a[:2] != b[:2] for a, b in steps) else None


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
