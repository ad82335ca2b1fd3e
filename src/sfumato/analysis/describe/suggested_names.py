"""A short name for each cluster, made from its traits, to stand until the user gives one."""

import re
from collections import Counter
from collections.abc import Sequence

from sfumato.analysis import formatting
from sfumato.analysis.describe.traits import Trait
from sfumato.columns.codebook import TICK_LEVELS

_SHORT, _LONGEST_PART = 44, 30
_YES, _NO = {"yes", "true", "1", TICK_LEVELS[1]}, {"no", "false", TICK_LEVELS[0]}
_VAGUE = re.compile(r"(none|other)( \(| of |$)", re.IGNORECASE)  # without its question
_OPENING = re.compile(
    r"^(?:(?:how (?:often|much|many|far|likely) )?(?:do|did|have|are|will|would|were) you"
    r"|is it|what(?: is|'s) your)(?: ever| typically| usually| currently)? (?=\w)",
    re.IGNORECASE,
)


def suggested_names(traits: Sequence[Sequence[Trait]], otherwise: Sequence[str]) -> list[str]:
    """`traits` are each cluster's, strongest first. One that has none is called `otherwise`."""
    parts = [list(map(_phrase, _clearest_first(own))) for own in traits]
    are_terms = any(trait.relation == "has" for own in traits for trait in own)
    lengths = [_n_that_fit(own, 3 if are_terms else 2) for own in parts]
    names = [_name(*own) for own in zip(parts, lengths, otherwise, strict=True)]
    for cluster in _alike(names):
        names[cluster] = _name(parts[cluster], lengths[cluster] + 1, otherwise[cluster])
    for cluster in _alike(names):
        names[cluster] += f" #{cluster}"
    return names


def _clearest_first(traits: Sequence[Trait]) -> list[Trait]:
    """What a cluster has names it better than what it lacks, if that is about as strong."""

    def merit(trait: Trait) -> float:
        is_lack = trait.is_share and trait.in_cluster < trait.overall
        return trait.strength * (0.7 if is_lack or trait.answer == TICK_LEVELS[0] else 1)

    telling = [own for own in traits if not _VAGUE.match(formatting.name_parts(own.column)[0])]
    return sorted(telling or traits, key=merit, reverse=True)


def _n_that_fit(parts: list[str], most: int) -> int:
    return next((n for n in range(most, 1, -1) if len(", ".join(parts[:n])) <= _SHORT), 1)


def _name(parts: list[str], length: int, otherwise: str) -> str:
    return ", ".join(parts[:length]) or otherwise


def _alike(names: list[str]) -> list[int]:
    uses = Counter(name.casefold() for name in names)
    return [cluster for cluster, name in enumerate(names) if uses[name.casefold()] > 1]


def _phrase(trait: Trait) -> str:
    topic, is_more = _topic(trait), trait.in_cluster > trait.overall
    if trait.relation == "has":
        return topic
    if not trait.is_share:
        low, high = ("Low", "High") if trait.relation == "mean" else ("Early", "Late")
        return f"{high if is_more else low} {topic}"
    answer = trait.answer.casefold()
    if trait.last_code is not None:
        return f"{topic} {'=' if is_more else 'not'} {answer}"
    if answer in _YES | _NO:
        return topic if (answer in _YES) == is_more else f"{topic}: no"
    return f"{topic}: {'' if is_more else 'not '}{_cut(trait.answer, _LONGEST_PART + 9)}"


def _topic(trait: Trait) -> str:
    """A question without the words that any question starts with."""
    own = formatting.name_parts(trait.column)[0]
    topic = _OPENING.sub("", own).rstrip("?:. ") or own
    return _cut(topic if topic == own[: len(topic)] else topic[0].upper() + topic[1:])


def _cut(text: str, most: int = _LONGEST_PART) -> str:
    return text if len(text) <= most else text[:most].rsplit(" ", 1)[0].rstrip(",;:") + "…"
