"""Rules that change how a column is read, in the light of the whole table's summary.

A rule returns the decisions with its own added, or None if it has nothing to add. It may declare a
column nominal, give it an order, or recode its cells. The table is then summarised anew, and the
rules are asked again. One that guesses applies only with `options.screen`, and passes over the
columns that are `kept`. Rules see only training rows: a model holds their outcome as data.
"""

from collections.abc import Callable, Hashable
from dataclasses import replace

from sfumato.columns.inputs import Names
from sfumato.columns.options import ColumnOptions, Declared
from sfumato.columns.summary import ColumnSummary

Rule = Callable[[ColumnSummary, Declared, Names, ColumnOptions], Declared | None]


def revised(
    summary: ColumnSummary, declared: Declared, names: Names, options: ColumnOptions
) -> Declared | None:
    """The decisions after every rule; None if no rule adds any."""
    latest = declared
    for rule in RULES:
        latest = rule(summary, latest, names, options) or latest
    return None if latest is declared else latest


def _agree_across_partitions(
    summary: ColumnSummary, declared: Declared, names: Names, options: ColumnOptions
) -> Declared | None:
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


RULES: list[Rule] = [_agree_across_partitions]
