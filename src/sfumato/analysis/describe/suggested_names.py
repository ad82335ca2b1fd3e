"""A short name for each cluster, made from its traits, for use until the user gives one."""

from collections import Counter
from collections.abc import Sequence

from sfumato.analysis import formatting
from sfumato.analysis.describe.traits import Trait
from sfumato.columns.codebook import UNTICKED
from sfumato.columns.encoding.vocabulary import yes_or_no
from sfumato.columns.lexicon import LazyPattern, any_of, words
from sfumato.columns.parsing.marks import Phrases
from sfumato.columns.parsing.phrases import UNSPACED

_LONGEST_NAME, _LONGEST_PART = 44, 30  # characters
_VAGUE = Phrases("question_wording.vague_options")


def _opening_pattern() -> str:
    keys = "before_openings", "openings", "after_openings"
    before, opening, after = (any_of(words(f"question_wording.{key}")) for key in keys)
    return rf"(?i)^(?:{before} )?{opening}(?: {after})?(?: (?=\w)|(?=[{UNSPACED}]))"


_OPENING = LazyPattern(_opening_pattern)


def suggested_names(traits: Sequence[Sequence[Trait]], fallbacks: Sequence[str]) -> list[str]:
    """Distinct names from each cluster's `traits`. A cluster without any gets its fallback."""
    parts = [list(map(_phrase, _clearest_first(of_cluster))) for of_cluster in traits]
    are_terms = any(trait.relation == "has" for of_cluster in traits for trait in of_cluster)
    lengths = [_n_that_fit(phrases, 3 if are_terms else 2) for phrases in parts]
    names = [_name(*arguments) for arguments in zip(parts, lengths, fallbacks, strict=True)]
    for cluster in _duplicates(names):
        names[cluster] = _name(parts[cluster], lengths[cluster] + 1, fallbacks[cluster])
    for cluster in _duplicates(names):
        names[cluster] += f" #{cluster}"
    return names


def _clearest_first(traits: Sequence[Trait]) -> list[Trait]:
    """Sort by strength, but prefer what a cluster has to what it lacks, and drop vague traits."""

    def merit(trait: Trait) -> float:
        is_lack = trait.is_share and trait.in_cluster < trait.overall
        return trait.strength * (0.7 if is_lack or trait.answer == UNTICKED else 1)

    clear = [t for t in traits if not _VAGUE.fullmatch(formatting.name_parts(t.column)[0])]
    return sorted(clear or traits, key=merit, reverse=True)


def _n_that_fit(parts: list[str], most: int) -> int:
    """How many of the first phrases fit in a name: from 1 to `most`."""
    return next((n for n in range(most, 1, -1) if len(", ".join(parts[:n])) <= _LONGEST_NAME), 1)


def _name(parts: list[str], length: int, fallback: str) -> str:
    return ", ".join(parts[:length]) or fallback


def _duplicates(names: list[str]) -> list[int]:
    """The clusters whose name is also another's."""
    uses = Counter(name.casefold() for name in names)
    return [cluster for cluster, name in enumerate(names) if uses[name.casefold()] > 1]


def _phrase(trait: Trait) -> str:
    """The trait in a few words, such as "High spend" or "home: owns"."""
    topic, is_more = _topic(trait), trait.in_cluster > trait.overall
    if trait.relation == "has":
        return topic
    if not trait.is_share:
        low, high = ("Low", "High") if trait.relation == "mean" else ("Early", "Late")
        return f"{high if is_more else low} {topic}"
    answer = trait.answer.casefold()
    if trait.last_code is not None:
        return f"{topic} {'=' if is_more else 'not'} {answer}"
    if answer != "0" and (is_yes := yes_or_no(answer)) is not None:
        return topic if is_yes == is_more else f"{topic}: no"
    return f"{topic}: {'' if is_more else 'not '}{_truncate(trait.answer, _LONGEST_PART + 9)}"


def _topic(trait: Trait) -> str:
    """The column's name without an opening such as "How often do you"."""
    item = formatting.name_parts(trait.column)[0]
    topic = _OPENING.sub("", item).rstrip("?:. ") or item
    return _truncate(topic if topic == item[: len(topic)] else topic[0].upper() + topic[1:])


def _truncate(text: str, most: int = _LONGEST_PART) -> str:
    return text if len(text) <= most else text[:most].rsplit(" ", 1)[0].rstrip(",;:") + "…"
