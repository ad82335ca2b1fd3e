"""One fit's rows and settings, with the steps that every method builds its model from."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.matrix import Matrix
from sfumato.engines.data import Data
from sfumato.families.family import Family
from sfumato.families.fuzzy import Fuzzy
from sfumato.families.typicality import Typicality
from sfumato.search.searches import Plan, Solution, polish, solve
from sfumato.transforms.transform import Transform, Transforms, transformed


@dataclass(frozen=True)
class Fit:
    transforms: Transforms
    solution: Solution
    data: Data  # the training rows; after the transforms, unless only one pass over them is left
    search_m: float | None = None  # the fuzzifier of a search that came before another family

    def with_typicality(self, typicality: Typicality) -> "Fit":
        family = replace(self.solution.family, typicality=typicality)
        return replace(self, solution=self.solution._replace(family=family))


@dataclass(frozen=True)
class FitRequest:
    data: Data
    m: float | str
    plan: Plan
    rng: np.random.Generator
    start: Matrix | None = None  # the user's centres, as rows of the table

    def plan_in(self, space: Euclidean, transforms: Transforms = ()) -> Plan:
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
