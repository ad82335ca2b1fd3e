"""Everything that could be said of a cluster: a level's share, a range's share, or a mean."""

from typing import NamedTuple

import numpy as np

from sfumato.analysis.profiles import Profiles
from sfumato.arrays import Array
from sfumato.columns.column import Kind


class Candidates(NamedTuple):
    """Arrays have an entry for each candidate on their last axis."""

    column: Array  # among the columns in use
    level: Array  # a level's place in its column, or a code itself
    is_code: Array
    is_quotable: Array
    values: Array  # (clusters + 1, candidates)
    side: Array  # 0 for the level itself, 1 for it and above, -1 for it and below
    end: Array  # the level at which a range ends

    def take(self, which: Array | int) -> "Candidates":
        return Candidates(*(field[..., which] for field in self))


def levels_and_means(profiles: Profiles) -> Candidates:
    """A column of codes has a share for each code in place of its mean."""
    counter, codes = profiles.counter, profiles.counter.codes
    places = np.arange(len(counter.column)) - counter.starts[counter.column]
    quotable_entries, quotable_codes = profiles.quotable
    quotable_entries = quotable_entries & profiles.nameable[counter.column]
    entries = _single(counter.column, places, False, quotable_entries, profiles.values)
    if not (profiles.holds_codes | codes.is_list).any():
        return entries
    by_code = _single(codes.column, codes.code, True, quotable_codes, profiles.code_shares)
    is_held = profiles.holds_codes[codes.column] & (profiles.code_shares[-1] > 0)
    has_no_mean = profiles.holds_codes | (codes.is_list & ~profiles.is_share)
    return _joined([entries.take(~has_no_mean[counter.column]), by_code.take(is_held)])


def all_candidates(profiles: Profiles) -> Candidates:
    """With the ranges that run from an inner level to either end of its scale."""
    singles, counter = levels_and_means(profiles), profiles.counter
    has_order = (counter.kinds == Kind.ORDERED) | (profiles.holds_codes & ~counter.codes.is_list)
    steps = singles.take(has_order[singles.column])
    if not len(steps.column):
        return singles
    is_first = np.diff(steps.column, prepend=-1) != 0
    scale = np.cumsum(is_first) - 1
    first, last = np.flatnonzero(is_first)[scale], np.flatnonzero(np.roll(is_first, -1))[scale]
    running = np.cumsum(np.nan_to_num(steps.values), axis=1)
    up_to = running - running[:, first] + steps.values[:, first]
    above = (1 - up_to + steps.values).clip(0, 1)
    ranges = [
        steps._replace(values=above, side=steps.side + 1, end=steps.level[last]),
        steps._replace(values=up_to.clip(0, 1), side=steps.side - 1, end=steps.level[first]),
    ]
    is_inner = ~is_first & ~np.roll(is_first, -1)
    return _joined([singles, *(own.take(is_inner) for own in ranges)])


def _single(
    column: Array, level: Array, is_code: bool, is_quotable: Array, values: Array
) -> Candidates:
    marks, sides = np.full(len(column), is_code), np.zeros(len(column), np.int64)
    return Candidates(column, level, marks, is_quotable, values, sides, level)


def _joined(parts: list[Candidates]) -> Candidates:
    return Candidates(*(np.concatenate(fields, axis=-1) for fields in zip(*parts, strict=True)))
