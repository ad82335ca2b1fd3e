"""One fit's rows and settings, with the steps that every method builds its model from."""

from dataclasses import dataclass, replace

import numpy as np

from sfumato.blocks.matrix import Matrix
from sfumato.engines.data import Data
from sfumato.model import Embedding, Model
from sfumato.solver.iteration import Problem
from sfumato.solver.rules import Fuzzy
from sfumato.solver.search import Plan, Solution, polish, solve
from sfumato.spaces.euclidean import Euclidean


@dataclass(frozen=True)
class Fit:
    model: Model
    data: Data  # the training rows, already in the model's space if they were mapped
    solution: Solution


@dataclass(frozen=True)
class Task:
    data: Data
    m: float | str
    plan: Plan
    rng: np.random.Generator
    start: Matrix | None = None  # the user's centres, as rows of the table

    def plan_in(self, space: Euclidean, embedding: Embedding | None = None) -> Plan:
        """The plan, with the user's centres as points of `space` if there are any."""
        if self.start is None:
            return self.plan
        rows = self.start if embedding is None else embedding(self.start)
        return replace(self.plan, init=space.locate(rows))

    def fit(self, space: Euclidean) -> Fit:
        """Fuzzy c-means with prototypes among the table's own features."""
        solution = solve(self.data, space, self.m, self.plan_in(space), self.rng)
        return Fit(Model(space, Fuzzy(solution.m), solution.prototypes), self.data, solution)

    def fit_mapped(self, embedding: Embedding) -> Fit:
        """Fuzzy c-means on the rows' images under `embedding`."""
        data, space = self.data.map(embedding), Euclidean.plain(embedding.width)
        solution = solve(data, space, self.m, self.plan_in(space, embedding), self.rng)
        return Fit(Model(space, Fuzzy(solution.m), solution.prototypes, embedding), data, solution)

    def refit(self, fit: Fit, rule: Fuzzy) -> Fit:
        """Go on from a finished fit under another membership rule."""
        solution = polish(Problem(fit.data, fit.model.space, rule), fit.solution, self.plan)
        return Fit(
            replace(fit.model, rule=rule, prototypes=solution.prototypes), fit.data, solution
        )
