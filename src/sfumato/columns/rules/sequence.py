"""Rules that change how a column is read, in the light of the whole table's summary.

A rule returns the decisions with its own added, or None if it has nothing to add. It may declare a
column nominal, give it an order, or recode its cells. The table is then summarised anew, and the
rules are asked again. One that guesses applies only with `options.screen`, and only to the
columns that are `open`. Rules see only training rows: a model holds their outcome as data.
"""

from collections.abc import Callable, Hashable
from dataclasses import replace

import numpy as np

from sfumato.arrays import Array
from sfumato.columns.codebook import TICK_LEVELS, Kind
from sfumato.columns.encoding.packing import as_label
from sfumato.columns.inputs.containers import Names
from sfumato.columns.options import ColumnOptions, Declared
from sfumato.columns.rules.missing_codes import are_boxes, code_changes, find_codes
from sfumato.columns.rules.scales import MOST_ANSWERS, judge_answers, non_answer_change
from sfumato.columns.rules.ticks import OneValue, find_ticks, tick_change
from sfumato.columns.summary import ColumnSummary

Rule = Callable[[ColumnSummary, Declared, Names], Declared | None]


def revised(
    summary: ColumnSummary, declared: Declared, names: Names, options: ColumnOptions
) -> Declared | None:
    """The decisions after every rule; None if no rule adds any."""
    if (agreed := _agree_across_partitions(summary, declared)) or not options.screen:
        return agreed
    latest = declared
    for rule in RULES:
        latest = rule(summary, latest, names) or latest
    return None if latest is declared else latest


def _agree_across_partitions(summary: ColumnSummary, declared: Declared) -> Declared | None:
    """As in one frame, a column of numbers here and words there holds labels."""
    mixed, orders = summary.mixed.copy(), {}
    for column, seen in summary.orders_seen.items():
        if len(seen) > 1 and not mixed[column]:
            longest = max(seen, key=len)
            if all(_keeps_to(order, longest) for order in seen):
                orders[column] = longest
            else:
                mixed[column] = True
    if not (orders or mixed.any()):
        return None
    return replace(declared, nominal=declared.nominal | mixed, orders=declared.orders | orders)


def _keeps_to(order: list[Hashable], longer: list[Hashable]) -> bool:
    remaining = iter(longer)
    return all(level in remaining for level in order)


def _read_ticks(summary: ColumnSummary, declared: Declared, names: Names) -> Declared | None:
    """Columns of one value and blanks, which their names or neighbours show to be boxes."""
    is_whole = (
        (summary.kinds == Kind.NUMBER) & (summary.low == summary.high) & (summary.low % 1 == 0)
    )
    has_one = declared.open & (summary.observed > 0) & (is_whole | (summary.n_levels == 1))
    if names is None or not has_one.any():
        return None
    values = {column: as_label(summary.low[column]) for column in np.flatnonzero(has_one).tolist()}
    owners, labels, _ = summary.levels.of(has_one)
    values |= dict(zip(owners.tolist(), map(as_label, labels), strict=True))
    n_filled = summary.n_observed
    found = {c: OneValue(value, n_filled[c], summary.n_rows) for c, value in values.items()}
    if not (ticks := find_ticks(names, found)):
        return None
    recodes = {c: {None: TICK_LEVELS[0], values[c]: TICK_LEVELS[1]} for c in ticks}
    changes = {c: [tick_change("", summary.n_rows - n_filled[c])] for c in ticks}
    return declared.recoded(recodes).changed(changes)


def _read_signs(summary: ColumnSummary, declared: Declared, names: Names) -> Declared | None:
    """Beside only 1, -1 is an unticked box."""
    low, high = _ranges(summary, declared)
    signs = (low == -1) & (high == 1) & summary.coded
    signs[signs] = np.hypot(summary.mean[signs], summary.deviation[signs]) > 1 - 1e-12
    columns = np.flatnonzero(are_boxes(signs, low, high))
    if names is None or not len(columns):
        return None
    n_unticked = summary.n_observed * (1 - summary.mean) / 2
    recodes = {column: {-1: TICK_LEVELS[0], 1: TICK_LEVELS[1]} for column in columns.tolist()}
    return declared.recoded(recodes).changed(
        {c: [tick_change("-1", n_unticked[c])] for c in recodes}
    )


def _read_codes(summary: ColumnSummary, declared: Declared, names: Names) -> Declared | None:
    if not (codes := summary.tallies and find_codes(summary.tallies, *_ranges(summary, declared))):
        return None
    recodes = {column: dict.fromkeys(own) for column, own in codes.items()}
    return declared.recoded(recodes).changed({c: code_changes(own) for c, own in codes.items()})


def _ranges(summary: ColumnSummary, declared: Declared) -> Array:
    """The least and the greatest number of each open column; NaN for the others."""
    is_judged = declared.open & (summary.kinds == Kind.NUMBER)
    return np.where(is_judged, [summary.low, summary.high], np.nan)


def _read_scales(summary: ColumnSummary, declared: Declared, names: Names) -> Declared | None:
    """Labels that are a scale get its order, and "Don't know" beside it is a gap."""
    is_judged = declared.open & ~declared.nominal & (summary.n_levels <= MOST_ANSWERS)
    orders, recodes, changes = {}, {}, {}
    for column, labels, weights in summary.text_levels(is_judged & (summary.n_levels > 1)):
        texts = tuple(map(str, labels))
        order, non_answers = judge_answers(texts)
        if order:
            orders[column] = [labels[texts.index(text)] for text in order]
        if non_answers:
            places = list(map(texts.index, non_answers))
            recodes[column] = {labels[place]: None for place in places}
            n_cells = summary.n_cells(weights[places])
            changes[column] = list(map(non_answer_change, non_answers, n_cells))
    if not (orders or recodes):
        return None
    return replace(declared, orders=declared.orders | orders).recoded(recodes).changed(changes)


RULES: list[Rule] = [_read_ticks, _read_signs, _read_codes, _read_scales]
