"""The default method, step by step. `fit_default` is the whole of it, given the number of clusters.

That number is chosen beforehand, in `sfumato.selection`. `profiles` lists what differs between
tables and documents.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sfumato.arrays import Array
from sfumato.blocks.euclidean import Euclidean
from sfumato.default.adjustment.sample import adjusted
from sfumato.default.calibration import NO_DOUBT, refit_agreement, temperature_for
from sfumato.default.embedding import (
    PipelineSettings,
    learn_embedding,
    pilot_memberships,
    project_for_pilot,
)
from sfumato.default.feature_weights import relieff_weights
from sfumato.default.importance import column_importance
from sfumato.default.long_tables import final_rows, has_enough_rows, larger_sample, refine_axes
from sfumato.default.many_clusters import well_separated_clusters
from sfumato.default.mixture.candidate import Candidate, Start, harden
from sfumato.default.mixture.choice import choose_mixture, with_more_starts
from sfumato.default.mixture.gaussian import (
    leaves_no_doubt,
    pilot_clustering,
    spherical,
)
from sfumato.default.mixture.rare_groups import add_rare_groups
from sfumato.default.sample import ROWS_PER_CLUSTER, SAMPLE_ROWS, Sample
from sfumato.engines.data import LocalData
from sfumato.families.fuzzy import Fuzzy
from sfumato.optimize.request import Fit, FitRequest
from sfumato.optimize.restarts import SearchResult, fit_all_rows, search_with_fuzzifier
from sfumato.transforms.projection import Projection


class DefaultFit(NamedTuple):
    fit: Fit
    rank: int  # of the embedding
    weights: Array  # (columns,) those that ReliefF gave, or 1
    importance: Array  # (columns,) how much each counts in the model that scores the rows


def fit_default(request: FitRequest, unweighted: Sample, settings: PipelineSettings) -> DefaultFit:
    """Fit the method to a preprocessed sample, and then to all rows."""
    k, rng = request.settings.n_clusters, request.rng

    # 0. Removal of the effects of covariates, which may first project the columns.
    n_columns, unweighted = unweighted.space.features.n_columns, adjusted(unweighted, k)
    if unweighted.space.features.n_columns != n_columns:
        settings = replace(settings, weigh=False)

    # Many well-separated clusters need only PCA, a quick clustering and step 9.
    if separated := well_separated_clusters(request, unweighted, settings):
        model, result = separated
        final = larger_sample(request, unweighted, max(2 * SAMPLE_ROWS, ROWS_PER_CLUSTER * k))
        fit = _fit_final_mixture(request, final, unweighted, model, result, temperature=1.0)
        weights, importance = unweighted.has_weight * 1.0, column_importance(unweighted, model)
        return DefaultFit(fit, model.transforms[0].width, weights, importance)

    # 1. Feature weighting: ReliefF on the labels of a pilot clustering.
    weights = column_weights(unweighted, settings, k)
    sample = unweighted.with_weights(weights / weights.mean())

    # 2. Principal component analysis.
    leading = settings.leading_axes(sample, k)

    # 3. Within-cluster whitening, or smoothing over the nearest-neighbour graph; norm clipping.
    projection, resp, settings = learn_embedding(sample, settings, leading, k)

    # 4. Fuzzy c-means, by a genetic search or restarts.
    result = _search(request, sample, projection, resp)

    # 5. Re-estimation of the axes from the cluster means of a table that is longer than the sample.
    final, should_refine = final_rows(request, sample, projection, result.family)
    for _ in range(n_refinements := should_refine * sample.profile.n_refinements):
        projection = refine_axes(sample, projection, result.family, final.data)

    if not isinstance(request.m, str):  # a given m asks for fuzzy memberships, not a mixture
        data = request.data_after(transforms := (*sample.transforms, projection))
        fit = Fit(transforms, fit_all_rows(data, result, request.settings), data)
        return DefaultFit(fit, projection.width, weights, weights)

    # 6. A spherical Gaussian mixture, with a split-and-merge move for each rare group.
    start = Start.of(sample, projection, result.family, rng)
    model = spherical(start)
    with_rare_groups = add_rare_groups(sample, model, request.data.n_rows)

    # 7. Model selection by AIC, unless the clusters are well separated already.
    is_settled = with_rare_groups is not None or leaves_no_doubt(model, start)
    model = with_rare_groups or model
    if not is_settled:
        model = choose_mixture(with_more_starts(start, leading))

    # 8. Temperature scaling, against refits to halves.
    temperature = 1.0
    if settings.calibrate and k > 1:
        agreement = _agreement(
            request,
            unweighted,
            settings,
            model,
            projection,
            n_refinements=n_refinements,
            is_settled=is_settled,
        )
        temperature = temperature_for(sample, model, agreement)

    # 9. EM on all rows, or on a larger sample of a long table.
    final = final if has_enough_rows(final, model.mixture) else request
    fit = _fit_final_mixture(request, final, sample, model, result, temperature)
    importance = weights if np.ptp(weights) == 0 else column_importance(sample, model)
    return DefaultFit(fit, projection.width, weights, importance)


def column_weights(sample: Sample, settings: PipelineSettings, k: int) -> Array:
    """ReliefF's weights for a pilot clustering into `k` clusters, or 1 where they do not apply."""
    if not (settings.weigh and sample.suits_relieff) or k < 2:
        return np.ones(sample.space.features.n_columns)
    projected = project_for_pilot(sample, settings.pilot_axes(sample, k)[:k], k)
    labels = pilot_memberships(sample, projected, k).argmax(axis=0)
    return relieff_weights(sample, labels, settings.n_neighbors) * sample.has_weight


def _search(
    request: FitRequest, sample: Sample, projection: Projection, resp: Array | None
) -> SearchResult:
    """Search for fuzzy clusters in the embedding, with the responsibilities `resp` as one start."""
    space = Euclidean.plain(projection.width)
    rows = projection(sample.search_rows(request.settings.n_clusters))
    plan = replace(request.settings_in(space, (*sample.transforms, projection)), initial_resp=resp)
    # Distances grow alike as the rank rises, so the fuzzifier must fall.
    family = Fuzzy(space, m=1 + 1 / rows.width)
    return search_with_fuzzifier(rows, family, request.m, plan, request.rng)


def _agreement(
    request: FitRequest,
    unweighted: Sample,
    settings: PipelineSettings,
    model: Candidate,
    projection: Projection,
    *,
    n_refinements: int,
    is_settled: bool,
) -> float:
    """How often refits to halves of the sample agree with the `model`.

    A refit repeats the steps, with a pilot clustering for the search and the sample for the table.
    If the model `is_settled`, the only doubt left is whether it joined groups that could be joined
    otherwise. Refits along the unweighted principal axes show that at little cost.
    """
    k = model.mixture.n_clusters

    def pilot(half: Sample, axes: Projection) -> Array:
        return pilot_clustering(axes(half.search_rows(k)), k)

    def refit(half: Sample, rng: np.random.Generator) -> Candidate:
        weights = column_weights(half, settings, k)
        half = half.with_weights(weights / weights.mean())
        axes, resp, _ = learn_embedding(half, settings, settings.leading_axes(half, k), k)
        init = pilot(half, axes) if resp is None else resp[0]
        if n_refinements:
            mixture = spherical(Start(half, axes, harden(init)[None], rng)).mixture
            preprocessed, data = replace(half, transforms=()), LocalData.of(unweighted.rows)
            for _ in range(n_refinements):
                axes = refine_axes(preprocessed, axes, mixture, data)
            init = mixture.memberships(axes(half.search_rows(k)))
        return model.refit(Start(half, axes, harden(init)[None], rng))

    def refit_along_fixed_axes(half: Sample, rng: np.random.Generator) -> Candidate:
        return model.refit(Start(half, fixed, harden(pilot(half, fixed))[None], rng))

    def refit_from_model(half: Sample, rng: np.random.Generator) -> Candidate:
        init = model.memberships(half.search_rows(k))
        return model.refit(Start(half, projection, init[None], rng))

    if not model.starts_from_embedding:
        return refit_agreement(unweighted, model, refit_from_model, request.rng)
    if is_settled:
        fixed = project_for_pilot(unweighted, settings.pilot_axes(unweighted, k)[:k], k).projection
        if refit_agreement(unweighted, model, refit_along_fixed_axes, request.rng) >= NO_DOUBT:
            return 1.0
    return refit_agreement(unweighted, model, refit, request.rng)


def _fit_final_mixture(
    request: FitRequest,
    final: FitRequest,
    sample: Sample,
    model: Candidate,
    result: SearchResult,
    temperature: float,
) -> Fit:
    """Maximise the likelihood on the `final` rows, sort the clusters by size, and temper them."""
    data = final.data_after(transforms := (*sample.transforms, *model.transforms))
    solution = fit_all_rows(data, result._replace(family=model.mixture), request.settings)
    mixture = solution.family.tempered(temperature)
    if request.start is None:
        mixture = mixture.reordered(np.argsort(-mixture.shares[0], kind="stable"))
    data = data if final is request else request.data
    return Fit(transforms, solution._replace(family=mixture), data, result.family.m)
