"""All rules, in the order in which they are asked.

A rule reads the `Evidence` and returns its codebook with any entries added. It changes no cell:
`apply_codebook` does that. Rules see only training rows, and a model keeps their outcome as data.
"""

from collections.abc import Callable
from dataclasses import replace
from enum import Flag, auto
from typing import Any, NamedTuple

from sfumato.columns.codebook import Codebook
from sfumato.columns.evidence import Evidence
from sfumato.columns.rules.frequencies import leave_out_frequencies
from sfumato.columns.rules.kinds import parse_text_columns, reconcile_partitions
from sfumato.columns.rules.missing_codes import find_missing_codes
from sfumato.columns.rules.multiselect import find_lists, find_multi_selects
from sfumato.columns.rules.outliers import clip_outliers
from sfumato.columns.rules.private import withhold_private_labels
from sfumato.columns.rules.questions import find_questions
from sfumato.columns.rules.roles import leave_out_empty, leave_out_unsuitable
from sfumato.columns.rules.scales import order_scales
from sfumato.columns.rules.ticks import find_marked_boxes, find_tick_columns
from sfumato.columns.rules.unseen_boxes import find_unseen_boxes


class Caller(Flag):
    """Who asks for a rule."""

    READER = auto()  # `read_table` and `read_partitions`, which return every column
    SCREENING_FIT = auto()  # the default method, `LatentClass`, `Admixture` and the command line
    PLAIN_FIT = auto()  # a textbook method in Python, which takes cells as they are


_ANY_FIT = Caller.SCREENING_FIT | Caller.PLAIN_FIT
_GUESSING = Caller.READER | Caller.SCREENING_FIT


class Rule(NamedTuple):
    propose: Callable[[Any], Codebook]
    callers: Caller
    # Whether it must see the cells as the earlier rules left them. That can cost a pass over the
    # table, so rules that look at different columns share one.
    needs_refresh: bool = False


def _split_declared(evidence: Evidence) -> Codebook:
    """Rule: a method that guesses nothing splits only the columns that the user calls lists."""
    if evidence.declared_multi_selects:
        evidence.codebook = evidence.codebook.with_fields(evidence.names or (), keep_cells=True)
        return find_multi_selects(evidence)
    return evidence.codebook


RULES = (
    # What kind of cells each column has.
    Rule(reconcile_partitions, _ANY_FIT),
    Rule(parse_text_columns, Caller.SCREENING_FIT, needs_refresh=True),
    # What the cells mean.
    Rule(order_scales, _GUESSING, needs_refresh=True),
    Rule(find_tick_columns, _GUESSING),
    Rule(find_marked_boxes, _GUESSING),
    Rule(find_missing_codes, _GUESSING),
    Rule(find_lists, _GUESSING | Caller.PLAIN_FIT),
    Rule(find_multi_selects, _GUESSING),
    Rule(_split_declared, Caller.PLAIN_FIT),
    Rule(find_questions, _GUESSING, needs_refresh=True),
    Rule(find_unseen_boxes, _GUESSING),
    # Which columns are clustered on.
    Rule(leave_out_empty, _ANY_FIT, needs_refresh=True),
    Rule(leave_out_unsuitable, Caller.SCREENING_FIT),
    Rule(leave_out_frequencies, Caller.SCREENING_FIT),
    # What the model keeps of those.
    Rule(withhold_private_labels, Caller.SCREENING_FIT),
    Rule(clip_outliers, Caller.SCREENING_FIT),
)


def run_rules(evidence: Evidence, caller: Caller) -> Codebook:
    """The evidence's codebook, after each of the caller's rules has added to it."""
    for rule in RULES:
        if caller in rule.callers:
            if rule.needs_refresh:
                evidence.refresh()
            earlier = evidence.codebook
            evidence.codebook = _copy_entries_to_boxes(earlier, rule.propose(evidence))
    return evidence.codebook


def _copy_entries_to_boxes(earlier: Codebook, codebook: Codebook) -> Codebook:
    """Where a rule has split a column, what the user said of it and of its boxes still holds."""
    for name in [name for name in codebook.multi_selects if name not in earlier.multi_selects]:
        source, options, entries = earlier.entry(name), codebook.multi_selects[name], {}
        for box in options.columns:
            given, entry = earlier.entry(box), codebook.entry(box)
            entries[box] = entry._replace(
                reason=given.reason or entry.reason,
                label=given.label or entry.label,
                question=given.question or source.label or source.question or entry.question,
                keep_column=given.keep_column or source.keep_column,
            )
        splits = {**codebook.multi_selects, name: options._replace(relabel=source.relabel)}
        codebook = replace(codebook.with_entries(entries), multi_selects=splits)
    return codebook
