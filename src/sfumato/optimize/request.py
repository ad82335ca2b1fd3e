"""`FitRequest`, the rows and settings that an estimator hands to a method, and `Fit`, its result.

`count_distinct` checks beforehand that there are enough distinct rows for the clusters.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from sfumato.arrays import Array
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.matrix import Matrix
from sfumato.blocks.operand import Operand
from sfumato.engines.data import Data
from sfumato.families.base import Family, Typicality
from sfumato.families.fuzzy import Fuzzy
from sfumato.optimize.restarts import SearchResult, SearchSettings, fit_all_rows, solve
from sfumato.transforms.base import Transform, Transforms, transformed

_PILOT_ROWS = 64


@dataclass(frozen=True)
class Fit:
    """The transforms and the fitted family that a method produced."""

    transforms: Transforms
    solution: SearchResult
    data: Data  # the training rows; if they are untransformed, `Model` transforms them
    search_m: float | None = None  # the fuzzifier, if a fuzzy search initialised another family

    def with_typicality(self, typicality: Typicality) -> "Fit":
        family = replace(self.solution.family, typicality=typicality)
        return replace(self, solution=self.solution._replace(family=family))


@dataclass(frozen=True)
class FitRequest:
    """The encoded training rows, the fuzzifier, the search settings and the random generator."""

    data: Data
    m: float | str
    settings: SearchSettings
    rng: np.random.Generator
    start: Matrix | None = None  # the user's initial centres, as encoded rows

    def settings_in(self, space: Euclidean, transforms: Transforms = ()) -> SearchSettings:
        """The search settings, with any initial centres transformed to points of `space`."""
        if self.start is None:
            return self.settings
        return replace(self.settings, init=space.as_points(transformed(transforms, self.start)))

    def data_after(self, transforms: Transforms) -> Data:
        """The training rows after `transforms`."""
        return self.data.map(partial(transformed, transforms)) if transforms else self.data

    def fit(self, family: Family, transforms: Transforms = ()) -> Fit:
        """Fit `family` to the transformed rows."""
        data, settings = self.data_after(transforms), self.settings_in(family.space, transforms)
        return Fit(transforms, solve(data, family, self.m, settings, self.rng), data)

    def fit_after(self, *transforms: Transform) -> Fit:
        """Fit fuzzy c-means to the coordinates that the last transform gives."""
        return self.fit(Fuzzy(Euclidean.plain(transforms[-1].width)), transforms)

    def refit(self, fit: Fit, family: Family) -> Fit:
        """Continue a finished fit by EM with another, already initialised family."""
        solution = fit_all_rows(fit.data, fit.solution._replace(family=family), self.settings)
        converged = solution.converged and fit.solution.converged
        return replace(fit, solution=solution._replace(converged=converged))


def count_distinct(data: Data, enough: int) -> int:
    """The number of distinct rows of positive weight, counted no further than `enough`."""
    sample = data.sample(_PILOT_ROWS + 4 * enough, np.random.default_rng(0))
    # Distinct rows almost surely have distinct projections on a random direction.
    direction = Operand(np.random.default_rng(0).random((1, sample.width), sample.dtype) - 0.5)
    find = partial(_distinct_projections, direction, enough)
    if len(find(sample)[0]) == enough:
        return enough
    return min(len(_distinct(np.array(data.total(find)[0], sample.dtype))), enough)


def _distinct_projections(direction: Operand, enough: int, chunk: Matrix) -> tuple[list[float]]:
    """At most `enough` distinct projections of the chunk's rows of positive weight."""
    projections = np.array(chunk.dot(direction)[0].tolist(), direction.coefficients.dtype)
    if chunk.weights is not None:
        projections = projections[np.array(chunk.weights.tolist()) > 0]
    # Return values that lie far apart, since close ones might merge when chunks are joined.
    distinct = _distinct(projections)
    return (distinct[:: max(len(distinct) // enough, 1)][:enough].tolist(),)


def _distinct(projections: Array) -> Array:
    """The sorted distinct values, to a tolerance: BLAS may round equal rows differently."""
    projections = np.sort(projections)
    if len(projections) < 2:
        return projections
    magnitude = np.abs(projections[1:]) + np.median(np.abs(projections))
    tolerance = 8 * np.finfo(projections.dtype).eps * magnitude
    return projections[np.append(True, np.diff(projections) > tolerance)]
