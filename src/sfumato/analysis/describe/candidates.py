"""Everything that could be said of a cluster: a level's share, a range's share, or a mean.

How much a candidate tells about a cluster: nothing if it is slight, or may be chance.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, rel_entr

from sfumato.analysis.profiles import Profiles, ratio
from sfumato.arrays import Array
from sfumato.columns.codebook import Kind

_LEAST_GAP = 0.095  # between two shares, which is 10 points once they are rounded
_LEAST_SHIFT = 0.2  # of a mean, in standard deviations
_NEARLY_ALL = 0.85  # what so many have sets no cluster apart by being commoner still
_FALSE_ALARMS = 0.05  # the chance that a cluster of random rows gets any trait
_LEAST_STRENGTH = 0.06
# "Has it" reads better than "lacks it", and one level better than a range, if about as strong.
_LACK_DISCOUNT, _RANGE_DISCOUNT = 0.6, 0.9
_SHARED_DISCOUNT = 0.5  # for a trait that another cluster has as strongly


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


def strengths(profiles: Profiles, candidates: Candidates) -> Iterator[tuple[Array, Array]]:
    """For each cluster in turn, the candidates worth telling, and their strengths."""
    counter, values, columns = profiles.counter, candidates.values, candidates.column
    is_share = profiles.is_share[columns] | candidates.is_code
    deviation = profiles.deviation[columns]
    is_level = counter.counts_terms | candidates.is_code | (counter.kinds[columns] >= Kind.ORDERED)
    lack_discount = np.where(is_level, 0 if counter.counts_terms else _LACK_DISCOUNT, 1)
    # The more of everyone a range takes in, the less it says.
    range_discount = np.where(candidates.side, _RANGE_DISCOUNT * (1.4 - values[-1]).clip(0, 1), 1)
    least_score = -ndtri(_FALSE_ALARMS / 2 / max(int(np.sum(candidates.side == 0)), 1))
    for cluster, own in enumerate(values[:-1]):
        gap = own - values[-1]
        is_shifted = np.abs(gap) >= _LEAST_SHIFT * deviation
        is_wide = np.where(is_share, _is_wide(gap, values[-1]), is_shifted)
        is_telling = gap > 0 if counter.counts_terms else is_wide
        kept = np.flatnonzero(is_telling & candidates.is_quotable & np.isfinite(gap))
        used, shares = columns[kept], own[kept]
        error = _standard_error(profiles, cluster)[used]
        shift = np.abs(ratio(gap[kept], deviation[kept]))
        effect, evidence = np.where(is_share[kept], _of_shares(shares, values[-1, kept]), shift)
        # A column that few in the cluster have answered says little about the cluster.
        strength = (effect - error) * profiles.answered[cluster, used] / profiles.weight[cluster]
        strength *= np.where(gap[kept] < 0, lack_discount[kept], 1)
        strength *= range_discount[kept]
        is_sound = (evidence > least_score * error) & (strength > _LEAST_STRENGTH)
        kept, strength = kept[is_sound], strength[is_sound]
        yield kept, strength * _exclusiveness(values[:, kept], cluster)


def _is_wide(gap: Array, everyone: Array) -> Array:
    alike_already = np.where(gap > 0, everyone, 1 - everyone)
    return (np.abs(gap) >= _LEAST_GAP) & (alike_already < _NEARLY_ALL)


def _standard_error(profiles: Profiles, cluster: int) -> Array:
    """By column in use, of the cluster's difference from everyone, in standard deviations."""
    answered = profiles.answered[cluster]
    n_answers = ratio(answered * profiles.effective_rows[cluster], profiles.weight[cluster])
    others = 1 - ratio(answered, profiles.answered[-1])
    return np.sqrt(ratio(others.clip(0), n_answers))


def _of_shares(own: Array, everyone: Array) -> Array:
    """The size of a difference, and the evidence of one row for it, in standard deviations.

    Cohen's h makes much of a step towards all or none, and a plain z-score of a step away from
    there, so the size is the smaller. The evidence is the root of the binomial deviance.
    """
    own, everyone = own.clip(0, 1), everyone.clip(0, 1)
    cohens_h = 2 * np.abs(np.arcsin(np.sqrt(own)) - np.arcsin(np.sqrt(everyone)))
    z_score = ratio(np.abs(own - everyone), np.sqrt(everyone * (1 - everyone)))
    deviance = 2 * (rel_entr(own, everyone) + rel_entr(1 - own, 1 - everyone))
    return np.array([np.minimum(cohens_h, z_score), np.sqrt(deviance.clip(0))])


def _exclusiveness(values: Array, cluster: int) -> Array:
    """1 if no other cluster differs from everyone in the same way, and less as one comes close."""
    own, everyone, others = values[cluster], values[-1], np.delete(values, cluster, axis=0)
    lead = np.where(own > everyone, own - np.fmax.reduce(others), np.fmin.reduce(others) - own)
    alone = np.nan_to_num(ratio(lead, np.abs(own - everyone))).clip(0, 1)
    return _SHARED_DISCOUNT + (1 - _SHARED_DISCOUNT) * alone
