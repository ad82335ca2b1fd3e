"""What a table that is longer than the sample adds: better axes, and the last estimates."""

from dataclasses import replace
from functools import partial

import numpy as np

from sfumato.arrays import Array
from sfumato.blocks.matrix import Matrix
from sfumato.default.mixture.candidate import Start
from sfumato.default.mixture.gaussian import is_well_separated, spherical
from sfumato.default.sample import ROUNDING, SAMPLE_ROWS, Sample
from sfumato.engines.data import Data, LocalData, Statistics
from sfumato.families.base import Family
from sfumato.families.fuzzy import Fuzzy
from sfumato.families.mixture import Mixture
from sfumato.optimize.request import FitRequest
from sfumato.transforms.base import Transforms, transformed
from sfumato.transforms.projection import Projection

_SAMPLES = 4  # the last estimates take this many times the sample, which halves their error
_MIN_CLUSTER_ROWS = 100  # among those rows; with fewer in any cluster, all rows are used
_MAX_CELLS = 67_000_000  # of those rows, which are brought into this process
_ROWS_PER_MEAN = 20  # of one feature in one cluster; its variance is then 5% of a row's


def final_rows(
    request: FitRequest, sample: Sample, projection: Projection, fuzzy: Fuzzy
) -> tuple[FitRequest, bool]:
    """The request for the last estimates: on a larger sample if that is enough, or on all rows.

    Also returns whether those rows would give better axes than the sample did.
    """
    features, k = sample.space.features, fuzzy.n_clusters
    size = _SAMPLES * max(SAMPLE_ROWS, _MIN_CLUSTER_ROWS * k)
    if (subsampled := larger_sample(request, sample, size)) is request:
        return request, request.data.n_rows > SAMPLE_ROWS
    if size >= _ROWS_PER_MEAN * k * features.width:
        return subsampled, True
    # Judge by fresh rows: those that gave the axes lie further apart along them than others do.
    assert isinstance(subsampled.data, LocalData)
    rows = subsampled.data.source.take(np.arange(0, size, 2 * size // SAMPLE_ROWS))
    fresh = transformed(sample.transforms, rows)
    start = Start.of(replace(sample, rows=fresh), projection, fuzzy, request.rng)
    return (subsampled, False) if is_well_separated(spherical(start), fresh) else (request, True)


def larger_sample(request: FitRequest, sample: Sample, size: int) -> FitRequest:
    """The request with `size` of its rows, or as it is if that would not save half of them.

    Weighted rows are all needed, since a few of them may hold much of the weight.
    """
    n_cells = size * sample.space.features.n_columns
    is_long = request.data.n_rows >= 2 * size and n_cells <= _MAX_CELLS
    if not (is_long and sample.profile.subsample_long_tables) or sample.rows.weights is not None:
        return request
    return replace(request, data=LocalData.of(request.data.sample(size, request.rng)))


def has_enough_rows(final: FitRequest, mixture: Mixture) -> bool:
    return bool(final.data.n_rows * mixture.shares.min() >= _MIN_CLUSTER_ROWS)


def refine_axes(sample: Sample, projection: Projection, family: Family, data: Data) -> Projection:
    """Rebuild the between-cluster axes from the cluster means of `data`, in one pass.

    The new axes are the least-squares fit to the old coordinates of the search rows, so the
    prototypes of `family` stay valid.
    """
    space, axes, rows = projection.space, projection.axes, sample.search_rows(family.n_clusters)
    sums, mass = data.total(partial(_cluster_sums, (*sample.transforms, projection), family))
    means = space.centre_sums(sums, mass) / np.maximum(mass, 1e-30)[:, None]
    if rows.holds_counts(space.features):  # a common term varies more, so its mean says less
        means /= space.features.variance + space.features.variance.mean() + 1e-30
    between, within = _between_and_within(family.prototypes[0])
    basis = np.vstack([means * space.weights, within @ axes], dtype=axes.dtype)
    old, new = (space.project(rows, part).astype(np.float64) for part in (axes, basis))
    norms = np.maximum(np.linalg.norm(new, axis=1), 1e-30)[:, None]
    coefficients = np.linalg.lstsq((new / norms).T, (between @ old).T, rcond=ROUNDING)[0] / norms
    refined = between.T @ coefficients.T @ basis + within.T @ within @ axes
    return replace(projection, axes=refined.astype(axes.dtype))


def _cluster_sums(transforms: Transforms, family: Family, rows: Matrix) -> Statistics:
    """Each cluster's sum of the rows before the last transform, and its total weight."""
    unprojected = transformed(transforms[:-1], rows)
    projected = transforms[-1](unprojected)
    (resp,), _ = family.e_step(projected)
    if projected.weights is not None:
        resp *= projected.weights
    return unprojected.sums(resp), resp.sum(axis=1)


def _between_and_within(prototypes: Array) -> tuple[Array, Array]:
    """Orthonormal bases of the span of the prototypes' differences, and of its complement."""
    directions = np.linalg.svd(prototypes - prototypes.mean(axis=0))[2]
    return directions[: len(prototypes) - 1], directions[len(prototypes) - 1 :]
