"""Candidate traits (a level's share, a range's share, or a mean), and how strong each is.

A candidate's strength is its effect size less one standard error, times a few penalty factors.
Candidates that are weak or not significant are dropped.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, rel_entr

from sfumato.analysis.profiles import Profiles, ratio
from sfumato.arrays import Array
from sfumato.columns.codebook import Kind

_MIN_DIFFERENCE = 0.095  # between two shares: 10 points, once they are rounded
_MIN_SHIFT = 0.2  # of a mean, in standard deviations
_NEARLY_ALL = 0.85  # an answer this common overall is a trait only of clusters that lack it
_FAMILYWISE_ERROR = 0.05  # the chance that a cluster of random rows gets any trait
_MIN_STRENGTH = 0.06
# "Has it" reads better than "lacks it", and one level better than a range, if about as strong.
_LACK_DISCOUNT, _RANGE_DISCOUNT = 0.6, 0.9
_SHARED_DISCOUNT = 0.5  # for a trait that another cluster has as strongly


class Candidates(NamedTuple):
    """Arrays have an entry for each candidate on their last axis."""

    column: Array  # among the columns in use
    level: Array  # a level's position in its column, or the code itself
    is_code: Array
    is_quotable: Array  # whether enough rows hold it for an anonymous report
    values: Array  # (clusters + 1, candidates)
    side: Array  # 0 for the level itself, 1 for it and above, -1 for it and below
    end: Array  # the level at which a range ends

    def take(self, which: Array | int) -> "Candidates":
        return Candidates(*(field[..., which] for field in self))


def levels_and_means(profiles: Profiles) -> Candidates:
    """Each level's share and each mean. A column of codes has each code's share, and no mean."""
    counter, codes = profiles.counter, profiles.code_bins
    quotable_entries, quotable_codes = profiles.quotable
    quotable_entries = quotable_entries & profiles.nameable[counter.column]
    entries = _single_levels(
        counter.column, counter.level, False, quotable_entries, profiles.values
    )
    if not (profiles.holds_codes | profiles.has_nominal_name).any():
        return entries
    by_code = _single_levels(codes.column, codes.value, True, quotable_codes, profiles.code_shares)
    is_held = profiles.holds_codes[codes.column] & (profiles.code_shares[-1] > 0)
    has_no_mean = profiles.holds_codes | (profiles.has_nominal_name & ~profiles.is_share)
    return _concatenate([entries.take(~has_no_mean[counter.column]), by_code.take(is_held)])


def all_candidates(profiles: Profiles) -> Candidates:
    """`levels_and_means`, and the ranges from each inner level of a scale to either end."""
    singles, counter = levels_and_means(profiles), profiles.counter
    may_be_rating = profiles.holds_codes & ~profiles.has_nominal_name
    has_order = (counter.kinds == Kind.ORDERED) | may_be_rating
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
    return _concatenate([singles, *(part.take(is_inner) for part in ranges)])


def _single_levels(
    column: Array, level: Array, is_code: bool, is_quotable: Array, values: Array
) -> Candidates:
    """Candidates for single levels, codes or means, as opposed to ranges."""
    are_codes, sides = np.full(len(column), is_code), np.zeros(len(column), np.int64)
    return Candidates(column, level, are_codes, is_quotable, values, sides, level)


def _concatenate(parts: list[Candidates]) -> Candidates:
    return Candidates(*(np.concatenate(fields, axis=-1) for fields in zip(*parts, strict=True)))


def strengths(profiles: Profiles, candidates: Candidates) -> Iterator[tuple[Array, Array]]:
    """For each cluster, the positions of the candidates worth reporting, and their strengths."""
    counter, values, columns = profiles.counter, candidates.values, candidates.column
    is_share = profiles.is_share[columns] | candidates.is_code
    deviation = profiles.deviation[columns]
    is_level = counter.counts_terms | candidates.is_code | (counter.kinds[columns] >= Kind.ORDERED)
    lack_discount = np.where(is_level, 0 if counter.counts_terms else _LACK_DISCOUNT, 1)
    # A range that covers most rows is less informative.
    range_discount = np.where(candidates.side, _RANGE_DISCOUNT * (1.4 - values[-1]).clip(0, 1), 1)
    # Bonferroni's correction, over the single levels and means.
    critical_z = -ndtri(_FAMILYWISE_ERROR / 2 / max(int(np.sum(candidates.side == 0)), 1))
    for cluster, in_cluster in enumerate(values[:-1]):
        difference = in_cluster - values[-1]
        is_shifted = np.abs(difference) >= _MIN_SHIFT * deviation
        is_large = np.where(is_share, _is_large_difference(difference, values[-1]), is_shifted)
        is_notable = difference > 0 if counter.counts_terms else is_large
        kept = np.flatnonzero(is_notable & candidates.is_quotable & np.isfinite(difference))
        used, shares = columns[kept], in_cluster[kept]
        error = _standard_error(profiles, cluster)[used]
        shift = np.abs(ratio(difference[kept], deviation[kept]))
        effect, statistic = np.where(
            is_share[kept], _effect_of_shares(shares, values[-1, kept]), shift
        )
        # A column that few in the cluster have answered says little about the cluster.
        strength = (effect - error) * profiles.answered[cluster, used] / profiles.weight[cluster]
        strength *= np.where(difference[kept] < 0, lack_discount[kept], 1)
        strength *= range_discount[kept]
        is_significant = (statistic > critical_z * error) & (strength > _MIN_STRENGTH)
        kept, strength = kept[is_significant], strength[is_significant]
        yield kept, strength * _exclusiveness(values[:, kept], cluster)


def _is_large_difference(difference: Array, overall: Array) -> Array:
    """Whether a difference in shares is large, and in a direction that most rows do not share."""
    alike_already = np.where(difference > 0, overall, 1 - overall)
    return (np.abs(difference) >= _MIN_DIFFERENCE) & (alike_already < _NEARLY_ALL)


def _standard_error(profiles: Profiles, cluster: int) -> Array:
    """By column in use, the standard error of (cluster - overall), in standard deviations."""
    answered = profiles.answered[cluster]
    n_answers = ratio(answered * profiles.effective_rows[cluster], profiles.weight[cluster])
    others = 1 - ratio(answered, profiles.answered[-1])
    return np.sqrt(ratio(others.clip(0), n_answers))


def _effect_of_shares(share: Array, overall: Array) -> Array:
    """The effect size of a difference in shares, and its test statistic for n = 1, stacked.

    Cohen's h exaggerates a step towards 0 or 1, and a z-score a step away from there, so the effect
    size is the smaller of the two. The statistic is the root of the binomial deviance.
    """
    share, overall = share.clip(0, 1), overall.clip(0, 1)
    cohens_h = 2 * np.abs(np.arcsin(np.sqrt(share)) - np.arcsin(np.sqrt(overall)))
    z_score = ratio(np.abs(share - overall), np.sqrt(overall * (1 - overall)))
    deviance = 2 * (rel_entr(share, overall) + rel_entr(1 - share, 1 - overall))
    return np.array([np.minimum(cohens_h, z_score), np.sqrt(deviance.clip(0))])


def _exclusiveness(values: Array, cluster: int) -> Array:
    """A discount: 1 if no other cluster differs in this direction, less as one comes close."""
    value, overall, others = values[cluster], values[-1], np.delete(values, cluster, axis=0)
    highest, lowest = np.fmax.reduce(others), np.fmin.reduce(others)
    lead = np.where(value > overall, value - highest, lowest - value)
    relative_lead = np.nan_to_num(ratio(lead, np.abs(value - overall))).clip(0, 1)
    return _SHARED_DISCOUNT + (1 - _SHARED_DISCOUNT) * relative_lead
