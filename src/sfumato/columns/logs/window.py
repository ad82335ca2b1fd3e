"""The days of a log that count. Frequencies and totals compare only over windows of one length."""

import datetime
import warnings
from typing import Any

import numpy as np
import pandas as pd

from sfumato.arrays import Array
from sfumato.columns.codebook import Aggregation
from sfumato.wording import counted, spelled

# Months of 28 and 31 days, or a log with a quiet first week, are the same span. Half a year for a
# whole one is not.
_MAX_SPAN_RATIO = 4 / 3
_MOST_STRAY = 0.001  # of the lines at either end


def usual_span(days: Array, n_lines: Array) -> tuple[Any, Any]:
    """The log's first and last day, without stray dates such as 1970-01-01 or a mistyped year.

    A few lines are stray if a gap parts them from the rest that is longer than it, and a year.
    """
    order = np.argsort(days)[: np.count_nonzero(~np.isnat(days))]
    days, reached = days[order], np.cumsum(n_lines[order])
    most = _MOST_STRAY * reached[-1]
    first, last = np.searchsorted(reached, [most, reached[-1] - most], "right").clip(
        max=len(days) - 1
    )
    gaps = np.flatnonzero(np.diff(days) > max(days[last] - days[first], np.timedelta64(366, "D")))
    first, last = (
        gaps[gaps < first].max(initial=-1) + 1,
        gaps[gaps >= last].min(initial=len(days) - 1),
    )
    return days[first], days[last]


def parse_as_of(as_of: Any) -> str | None:
    """The day in ISO format. 01/02/2026 is refused, since it may be in either of two months."""
    if as_of is None:
        return None
    try:
        is_day = isinstance(as_of, datetime.date | np.datetime64) and not pd.isna(as_of)
        day = pd.Timestamp(as_of) if is_day else datetime.datetime.fromisoformat(as_of)
    except (TypeError, ValueError):
        raise ValueError(f"{spelled('as_of')} is {as_of!r}; write it as 2026-03-31.") from None
    return day.date().isoformat()


def are_alike(days: int, other_days: int) -> bool:
    return max(days, other_days) <= _MAX_SPAN_RATIO * min(days, other_days)


def with_window(plan: Aggregation, first: np.datetime64, last: np.datetime64) -> Aggregation:
    """The plan with `as_of` and `days` set, for a log that runs from `first` to `last`.

    A plan that has `days` already is a model's.
    """
    end = np.datetime64(plan.as_of, "D") if plan.as_of else last
    covers = f"The log runs from {first} to {last}"
    if end < first:
        raise ValueError(f"{covers}, so nothing had happened by {spelled('as_of', plan.as_of)}.")
    if plan.days is None:
        return plan._replace(as_of=str(end), days=_n_days(first, end))
    window = f"the model's window of {counted(plan.days, 'day')}"
    if plan.as_of is None and not are_alike(_n_days(first, last), plan.days):
        raise ValueError(
            f"{covers}, which is {counted(_n_days(first, last), 'day')} and very unlike {window}. "
            f"To score the window that ends on a day, give {spelled('as_of', str(last))}."
        )
    plan = plan._replace(as_of=str(end))
    if (n_covered := _n_days(max(first, first_day(plan)), min(last, end))) < 1:
        raise ValueError(f"{covers}, and has no line in {window} up to {end}.")
    if not are_alike(n_covered, plan.days or 0):
        warnings.warn(
            f"{covers}, and covers only {n_covered:,} of {window} up to {end}. If it lacks "
            "the other days' lines, frequencies and totals will be lower than in training.",
            stacklevel=2,
        )
    return plan


def first_day(plan: Aggregation) -> np.datetime64:
    assert plan.as_of and plan.days
    return np.datetime64(plan.as_of, "D") - np.timedelta64(plan.days - 1, "D")


def _n_days(first: np.datetime64, last: np.datetime64) -> int:
    return int((last - first).astype(int)) + 1
