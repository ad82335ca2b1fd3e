"""How many rows of a long table the last estimates need. More would only cost time."""

from dataclasses import replace

import numpy as np

from sfumato.auto import normal_clusters as normal
from sfumato.auto.sample import SAMPLE_ROWS, Sample
from sfumato.engines.data import LocalData
from sfumato.families.fuzzy import Fuzzy
from sfumato.search.request import FitRequest
from sfumato.transforms.projection import Projection
from sfumato.transforms.transform import transformed

_LEAST_ROWS, _ROWS_EACH = 40_000, 400
_ROWS_FOR_A_MEAN = 20  # of one feature in one cluster; its noise is then 5% of a row's
_MOST_CELLS = 2**26  # that are brought into this process


def enough_rows(
    request: FitRequest, sample: Sample, projection: Projection, fuzzy: Fuzzy
) -> tuple[FitRequest, bool]:
    """The request on a larger sample, or as it is if all rows are needed; and whether the clusters
    lie so far apart there that better axes would move no row.

    Weighted rows are all needed, since a few may hold much of the weight.
    """
    features, k = sample.space.features, fuzzy.n_clusters
    size = max(_LEAST_ROWS, _ROWS_EACH * k)
    is_long = request.data.n_rows >= 2 * size and size * features.n_columns <= _MOST_CELLS
    if not is_long or sample.is_sparse or sample.rows.weights is not None:
        return request, False
    rows = request.data.sample(size, request.rng)
    some = replace(request, data=LocalData.of(rows))
    if size >= _ROWS_FOR_A_MEAN * k * features.width:
        return some, False
    # The rows that gave the axes lie further apart along them than others do.
    fresh = rows.take(np.arange(0, size, 2 * size // SAMPLE_ROWS))
    fresh = transformed((*sample.before, projection), fresh)
    view = normal.hardened(fuzzy.memberships(fresh))[None]
    clusters = normal.settled(normal.round_family(fuzzy, projection), fresh, view).family
    return (some, True) if normal.are_clear(clusters, fresh) else (request, False)
