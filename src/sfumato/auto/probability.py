"""From the search's fuzzy clusters to a probability model, on the sample."""

from dataclasses import replace

import numpy as np

from sfumato.arrays import Array
from sfumato.auto import normal_clusters as normal
from sfumato.auto.correlated_clusters import along_discriminants
from sfumato.auto.independent_clusters import faded, is_firm, latent_classes
from sfumato.auto.rare_group import with_rare_groups
from sfumato.auto.sample import Sample
from sfumato.auto.temperature import tempered
from sfumato.auto.weighing import are_all_faint, variance_ratio
from sfumato.blocks.matrix import Matrix
from sfumato.families.fuzzy import Fuzzy
from sfumato.families.mixture import Mixture
from sfumato.families.normal import RoundNormal
from sfumato.search.iteration import F, Population
from sfumato.search.overlap import are_all_used
from sfumato.search.request import FitRequest
from sfumato.transforms.projection import Projection
from sfumato.transforms.transform import Transforms

_AS_GOOD = 0.8  # share of the best fit's gain over a single cluster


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
    rows, rounded = projection(few), normal.round_family(fuzzy, projection)
    if sample.is_sparse:  # a wide cluster would gather the vague documents of all others
        rounded = replace(rounded, own_share=0)
    views = normal.hardened(fuzzy.memberships(rows))[None]
    first = normal.settled(rounded, rows, views).family
    may_hide = searching and k > 1 and sample.plain is None and few.n_rows < sample.rows.n_rows
    if may_hide and (rare := with_rare_groups(sample, projection, first, request.data.n_rows)):
        return rare[:1], rare[1]
    if not sample.is_sparse and normal.are_clear(first, rows):
        return (projection,), first
    is_free = searching and sample.draws is not None
    if is_free and (apart := along_discriminants(sample, views[0], rng)):
        return apart[:1], apart[1]
    if searching:
        leading = sample.placed(plain[: max(k, 2)], few).rows
        others = normal.by_neighbours(rows, k), normal.quick_clusters(leading, k)
        views = np.array([*views, *map(normal.hardened, others)])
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
    rounded: RoundNormal,
    rows: Matrix,
    views: Array,
) -> tuple[Mixture, Array]:
    """Clusters of their own shapes if those pay, and do more than take up a ceiling."""
    if not sample.is_sparse:
        k, floor = first.n_clusters, sample.rounding_spread(projection.axes)
        shaped = normal.shaped_family(rows, k, projection, floor)
        if shaped and normal.shapes_pay(shaped, rounded, rows, views[0]):
            chosen, rivals = _likeliest(normal.settled(shaped, rows, views), rows)
            if sample.is_measured or normal.lie_as_far_apart(
                chosen.memberships(rows), first.memberships(rows), sample.space, sample.few_rows(k)
            ):
                return chosen, rivals
    return _likeliest(normal.settled(rounded, rows, views), rows)


def _likeliest(found: Population[F], rows: Matrix) -> tuple[F, Array]:
    """The likeliest member with no empty cluster, and the probabilities of all about as good."""
    alone = normal.settled(found.family, rows, np.ones((1, 1, rows.n_rows)), 2).objective[0]
    gains, memberships = (
        alone - found.objective,
        found.family.share_out(found.family.distances(rows)),
    )
    best = int(np.lexsort((-gains, [not are_all_used(own) for own in memberships]))[0])
    return found.family.take([best]), memberships[gains >= min(_AS_GOOD * gains[best], gains[best])]
