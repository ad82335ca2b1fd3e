"""From the search's fuzzy clusters to a probability model, on the sample.

How far a model's evidence is to be believed, judged by other fits that are about as good.

Where the model describes the data, every view leads to one fit, and its posterior stands. Real
clusters seldom follow a model, and then the posterior is near 1 for rows that an equally good fit
puts elsewhere.
"""

from dataclasses import replace

import numpy as np
from scipy.optimize import linear_sum_assignment

from sfumato.arrays import Array
from sfumato.blocks.matrix import Matrix
from sfumato.default.feature_weights import are_all_faint, variance_ratio
from sfumato.default.mixture import gaussian
from sfumato.default.mixture.discriminants import along_discriminants
from sfumato.default.mixture.latent_classes import faded, is_firm, latent_classes
from sfumato.default.mixture.rare_groups import with_rare_groups
from sfumato.default.sample import Sample
from sfumato.families.fuzzy import Fuzzy
from sfumato.families.gaussian import SphericalGaussian
from sfumato.families.memberships import posterior
from sfumato.families.mixture import Mixture
from sfumato.optimize.collapse import are_all_used
from sfumato.optimize.em import F, Population
from sfumato.optimize.request import FitRequest
from sfumato.transforms.base import Transforms
from sfumato.transforms.projection import Projection

_AS_GOOD = 0.8  # share of the best fit's gain over a single cluster

_TEMPERATURES = 2 ** np.arange(0, 4.1, 0.5)
_MOST_ROWS = 1500


def probability_model(
    sample: Sample, projection: Projection, fuzzy: Fuzzy, plain: Array, request: FitRequest
) -> tuple[Transforms, Mixture]:
    """The transforms that follow the sample's own, and the clusters after them.

    The models are tried from the most particular to the most forgiving, and the first that
    describes the rows is kept. `plain` are the leading axes, before any whitening or smoothing.
    """
    rng = request.rng
    k, searching = fuzzy.n_clusters, sample.start is None
    few = sample.few_rows(k)
    rows, rounded = projection(few), gaussian.round_family(fuzzy, projection)
    if sample.is_sparse:  # a wide cluster would gather the vague documents of all others
        rounded = replace(rounded, own_share=0)
    views = gaussian.hardened(fuzzy.memberships(rows))[None]
    first = gaussian.run_em_from(rounded, rows, views).family
    may_hide = searching and k > 1 and sample.plain is None and few.n_rows < sample.rows.n_rows
    if may_hide and (rare := with_rare_groups(sample, projection, first, request.data.n_rows)):
        return rare[:1], rare[1]
    if not sample.is_sparse and gaussian.are_clear(first, rows):
        return (projection,), first
    is_free = searching and sample.draws is not None
    if is_free and (apart := along_discriminants(sample, views[0], rng)):
        return apart[:1], apart[1]
    if searching:
        leading = sample.placed(plain[: max(k, 2)], few).rows
        others = gaussian.by_neighbours(rows, k), gaussian.pilot_clustering(leading, k)
        views = np.array([*views, *map(gaussian.hardened, others)])
    if _can_tell_classes(sample, views[0].argmax(axis=0)):
        table = sample.recoded(few, rng)
        if classes := latent_classes(table, views, searching, rng):
            best, rivals = _likeliest(classes, table.rows)
            smoothed = faded(best, table.rows)
            best = smoothed if are_all_used(smoothed.memberships(table.rows)) else best
            if are_all_used(best.memberships(table.rows)):
                # A model that fits, and has the rows to be estimated from, needs no tempering.
                firm = is_firm(best, few)
                return table.steps, best if firm else tempered(best, table.rows, rivals)
    chosen, rivals = _likeliest_normal(sample, projection, first, rounded, rows, views)
    return (projection,), tempered(chosen, rows, np.concatenate([rivals, views]))


def _can_tell_classes(sample: Sample, labels: Array) -> bool:
    """Latent classes are estimated a column at a time. Where no column says much, or they outnumber
    the rows, the estimates are mostly noise, and a few axes place new rows far better.

    Rare alleles are the exception, since the axes miss them.
    """
    if sample.draws is None or not sample.can_be_weighed:
        return sample.draws is not None
    if sample.space.features.n_columns > len(labels):
        return False
    return not are_all_faint(sample, labels, variance_ratio(sample, labels))


def _likeliest_normal(
    sample: Sample,
    projection: Projection,
    first: Mixture,
    rounded: SphericalGaussian,
    rows: Matrix,
    views: Array,
) -> tuple[Mixture, Array]:
    """Clusters of their own shapes if those pay, and do more than take up a ceiling."""
    if not sample.is_sparse:
        k, floor = first.n_clusters, sample.rounding_spread(projection.axes)
        shaped = gaussian.shaped_family(rows, k, projection, floor)
        if shaped and gaussian.shapes_pay(shaped, rounded, rows, views[0]):
            chosen, rivals = _likeliest(gaussian.run_em_from(shaped, rows, views), rows)
            if sample.is_measured or gaussian.lie_as_far_apart(
                chosen.memberships(rows), first.memberships(rows), sample.space, sample.few_rows(k)
            ):
                return chosen, rivals
    return _likeliest(gaussian.run_em_from(rounded, rows, views), rows)


def _likeliest(found: Population[F], rows: Matrix) -> tuple[F, Array]:
    """The likeliest member with no empty cluster, and the probabilities of all about as good."""
    alone = gaussian.run_em_from(found.family, rows, np.ones((1, 1, rows.n_rows)), 2).objective[0]
    gains, memberships = (
        alone - found.objective,
        found.family.memberships_from(found.family.distances(rows)),
    )
    best = int(np.lexsort((-gains, [not are_all_used(own) for own in memberships]))[0])
    return found.family.take([best]), memberships[gains >= min(_AS_GOOD * gains[best], gains[best])]


def tempered(family: Mixture, rows: Matrix, rivals: Array) -> Mixture:
    """At the temperature that best predicts the probabilities `rivals` (fits, clusters, rows)."""
    rows, rivals = rows.take(slice(_MOST_ROWS)), rivals[..., :_MOST_ROWS]
    (misfits,), surprise = family.deviances(rows), -2 * np.log(family.shares[0, :, None])
    own = posterior(misfits + surprise)[0]
    target = np.mean([_aligned(rival, own) for rival in rivals], axis=0)
    best, least = 1.0, np.inf
    for temperature in _TEMPERATURES.tolist():
        softer = posterior(misfits / temperature + surprise)[0]
        error = np.square(softer - target).sum(axis=0) @ rows.row_weights
        if error < least and are_all_used(softer):  # or the largest cluster would take the rest
            best, least = temperature, error
    return replace(family, temperature=best)


def _aligned(rival: Array, own: Array) -> Array:
    return rival[linear_sum_assignment(own @ rival.T, maximize=True)[1]]
