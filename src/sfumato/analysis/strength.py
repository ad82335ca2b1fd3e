"""How much a candidate tells about a cluster: nothing if it is slight, or may be chance."""

from collections.abc import Iterator

import numpy as np
from scipy.special import ndtri, rel_entr

from sfumato.analysis.candidates import Candidates
from sfumato.analysis.profiles import Profiles, ratio
from sfumato.arrays import Array
from sfumato.columns.column import Kind

_LEAST_GAP = 0.095  # between two shares, which is 10 points once they are rounded
_LEAST_SHIFT = 0.2  # of a mean, in standard deviations
_NEARLY_ALL = 0.85  # what so many have sets no cluster apart by being commoner still
_FALSE_ALARMS = 0.05  # the chance that a cluster of random rows gets any trait
_LEAST_STRENGTH = 0.06
# "Has it" reads better than "lacks it", and one level better than a range, if about as strong.
_LACK_DISCOUNT, _RANGE_DISCOUNT = 0.6, 0.9
_SHARED_DISCOUNT = 0.5  # for a trait that another cluster has as strongly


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
