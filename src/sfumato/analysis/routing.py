"""Tick boxes that only some people were asked, such as the kinds of pet after "Any pets?"."""

from dataclasses import replace

from sfumato.columns.codebook import SkipRule
from sfumato.columns.description import Columns


def routed_questions(columns: Columns) -> list[SkipRule]:
    """The questions that a no routes people past. A single box may just go with that answer."""
    rules = columns.codebook.skip_rules or ()
    return [rule for rule in rules if rule.denied and len(rule.boxes) > 1]


def as_asked(columns: Columns) -> Columns:
    """The columns in which a box is missing for those who were routed past it.

    The model reads such a box as not ticked, since someone with no pet has no cat.
    """
    routed = routed_questions(columns)
    rules = [rule for rule in columns.codebook.skip_rules or () if rule not in routed]
    rules += [SkipRule(rule.boxes, [*rule.skipped, *rule.denied], []) for rule in routed]
    return replace(columns, codebook=replace(columns.codebook, skip_rules=rules))
