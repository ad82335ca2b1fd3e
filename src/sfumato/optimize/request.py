"""One fit's rows and settings, with the steps that every method builds its model from.

Whether a table has enough distinct rows for the clusters asked of it.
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
from sfumato.optimize.restarts import SearchResult, SearchSettings, polish, solve
from sfumato.transforms.base import Transform, Transforms, transformed

_FIRST_LOOK = 64


@dataclass(frozen=True)
class Fit:
    transforms: Transforms
    solution: SearchResult
    data: Data  # the training rows; after the transforms, unless only one pass over them is left
    search_m: float | None = None  # the fuzzifier of a search that came before another family

    def with_typicality(self, typicality: Typicality) -> "Fit":
        family = replace(self.solution.family, typicality=typicality)
        return replace(self, solution=self.solution._replace(family=family))


@dataclass(frozen=True)
class FitRequest:
    data: Data
    m: float | str
    plan: SearchSettings
    rng: np.random.Generator
    start: Matrix | None = None  # the user's centres, as rows of the table

    def plan_in(self, space: Euclidean, transforms: Transforms = ()) -> SearchSettings:
        """The plan, with the user's centres as points of `space` if there are any."""
        if self.start is None:
            return self.plan
        return replace(self.plan, init=space.locate(transformed(transforms, self.start)))

    def data_after(self, transforms: Transforms) -> Data:
        return self.data.map(partial(transformed, transforms)) if transforms else self.data

    def fit(self, family: Family, transforms: Transforms = ()) -> Fit:
        """Clusters of `family`, among the rows that come out of `transforms`."""
        data, plan = self.data_after(transforms), self.plan_in(family.space, transforms)
        return Fit(transforms, solve(data, family, self.m, plan, self.rng), data)

    def fit_after(self, *transforms: Transform) -> Fit:
        """Fuzzy c-means in the coordinates that the last step gives."""
        return self.fit(Fuzzy(Euclidean.plain(transforms[-1].width)), transforms)

    def refit(self, fit: Fit, family: Family) -> Fit:
        """Go on from a finished fit with another family."""
        solution = polish(fit.data, fit.solution._replace(family=family), self.plan)
        converged = solution.converged and fit.solution.converged
        return replace(fit, solution=solution._replace(converged=converged))


def count_distinct(data: Data, enough: int) -> int:
    """The number of distinct rows of positive weight, counted no further than `enough`."""
    sample = data.sample(_FIRST_LOOK + 4 * enough, np.random.default_rng(0))
    # Rows that differ have different lengths along a random direction.
    direction = Operand(np.random.default_rng(0).random((1, sample.width), sample.dtype) - 0.5)
    find = partial(_distinct_lengths, direction, enough)
    if len(find(sample)[0]) == enough:
        return enough
    return min(len(_distinct(np.array(data.total(find)[0], sample.dtype))), enough)


def _distinct_lengths(direction: Operand, enough: int, chunk: Matrix) -> tuple[list[float]]:
    lengths = np.array(chunk.dot(direction)[0].tolist(), direction.coefficients.dtype)
    counted = lengths if chunk.weights is None else lengths[np.array(chunk.weights.tolist()) > 0]
    distinct = _distinct(counted)  # spread out, or joining the chunks might merge some
    return (distinct[:: max(len(distinct) // enough, 1)][:enough].tolist(),)


def _distinct(lengths: Array) -> Array:
    """BLAS may round the same row differently in different places, hence the tolerance."""
    lengths = np.sort(lengths)
    if len(lengths) < 2:
        return lengths
    tolerance = 8 * np.finfo(lengths.dtype).eps * (np.abs(lengths[1:]) + np.median(np.abs(lengths)))
    return lengths[np.append(True, np.diff(lengths) > tolerance)]
