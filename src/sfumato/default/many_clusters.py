"""A short way to many clusters that are well separated.

Feature weighting, whitening and a search cost much when there are many clusters, and cannot improve
on clusters that leave no row in doubt. So a quick clustering is tried first.
"""

from copy import deepcopy

import numpy as np

from sfumato.default.embedding import PipelineSettings, project_for_pilot
from sfumato.default.mixture.candidate import Candidate, Start
from sfumato.default.mixture.gaussian import pilot_family, separation_margins, spherical
from sfumato.default.sample import SAMPLE_ROWS, Sample
from sfumato.optimize.request import FitRequest
from sfumato.optimize.restarts import SearchResult
from sfumato.optimize.ward import MANY_CLUSTERS, from_farthest_rows
from sfumato.transforms.base import transformed

# By the Johnson-Lindenstrauss lemma, clusters stay apart on a number of axes that grows only as the
# logarithm of their number. This many serve thousands.
_MAX_RANK = 96


def well_separated_clusters(
    request: FitRequest, sample: Sample, settings: PipelineSettings
) -> tuple[Candidate, SearchResult] | None:
    """A spherical mixture on the principal axes and its fuzzy start, or None if rows are in doubt.

    It is not tried where the user has configured the method.
    """
    k = request.settings.n_clusters
    if k <= MANY_CLUSTERS or not sample.profile.accept_well_separated:
        return None
    if not _is_default(request, settings):
        return None
    axes = sample.principal_axes(min(k, _MAX_RANK))
    projection, rows = project_for_pilot(sample, axes, k)
    pilot = from_farthest_rows(pilot_family(rows.width), rows, k)
    start = Start.of(sample, projection, pilot.family, request.rng)
    model = spherical(start)
    if separation_margins(model, start.table).min() <= 0:
        return None
    if request.data.n_rows > SAMPLE_ROWS:
        # Rows that gave the axes lie further apart along them than others do.
        fresh = request.data.sample(start.table.n_rows, deepcopy(request.rng))
        if separation_margins(model, transformed(sample.transforms, fresh)).min() < 0:
            return None
    return model, SearchResult(pilot.family, np.array([[pilot.n_iter[0], pilot.objective[0]]]))


def _is_default(request: FitRequest, settings: PipelineSettings) -> bool:
    plan = request.settings
    search = plan.search, plan.n_generations, isinstance(plan.init, str) and plan.init
    is_searched_by_default = search == ("genetic", "auto", "auto") and request.start is None
    has_default_axes = settings.weigh and settings.rank is None and not settings.smoothing
    return is_searched_by_default and has_default_axes and isinstance(request.m, str)
