"""The textbook methods whose prototypes are points of the table."""

from dataclasses import KW_ONLY
from typing import Any, ClassVar

import numpy as np

from sfumato.estimators.base import SoftClusterer
from sfumato.estimators.tabular import with_parameters
from sfumato.model import summarise
from sfumato.solver.rules import Intuitionistic, Possibilistic
from sfumato.solver.task import Fit, Task
from sfumato.spaces.euclidean import Euclidean
from sfumato.spaces.input_space import Modes


@with_parameters
class FCM(SoftClusterer):
    """Fuzzy c-means (Bezdek): minimises J = sum u^m d, with d the squared Euclidean distance."""

    def _solve(self, task: Task) -> Fit:
        return task.fit(Euclidean.of(self.columns_.features))


@with_parameters
class PFCM(FCM):
    """Possibilistic fuzzy c-means (Pal, Pal, Keller and Bezdek). It starts from a finished FCM.

    `cluster_typicality_` (rows x clusters) says how well each row fits each cluster by itself.

    Parameters
    ----------
    a : float
        Weight of the memberships on a prototype. 0 gives possibilistic c-means (PCM).
    b : float
        Weight of the typicalities on a prototype.
    eta : float above 1
        What m is to memberships, for typicalities.
    """

    _: KW_ONLY
    a: float = 1.0
    b: float = 1.0
    eta: float = 2.0

    def _solve(self, task: Task) -> Fit:
        fuzzy = super()._solve(task)
        summary = summarise(fuzzy.model, fuzzy.data)
        scales = summary.scatter / np.maximum(summary.mass, 1e-30)
        # A cluster of identical rows has no scatter, but its scale must be positive.
        scales = np.maximum(scales, 1e-6 * summary.distances / summary.total_weight + 1e-30)
        rule = Possibilistic(fuzzy.solution.m, self.a, self.b, self.eta, scales)
        return task.refit(fuzzy, rule)


@with_parameters
class IntuitionisticFCM(FCM):
    """Intuitionistic fuzzy c-means (Chaira). It starts from a finished FCM.

    `hesitation_` (rows x clusters) is what each membership gains before it weighs on a prototype.

    Parameters
    ----------
    alpha : float in (0, 1]
        Smaller values hesitate more. 1 gives FCM.
    """

    _: KW_ONLY
    alpha: float = 0.85

    def _solve(self, task: Task) -> Fit:
        fuzzy = super()._solve(task)
        return task.refit(fuzzy, Intuitionistic(fuzzy.solution.m, self.alpha))

    def _store(self, fit: Fit, task: Task) -> None:
        super()._store(fit, task)
        (self.hesitation_,) = fit.data.collect(self.model_.hesitation)


@with_parameters
class FuzzyKModes(SoftClusterer):
    """Fuzzy k-modes (Huang and Ng): the distance counts a row's mismatches with a cluster's mode.

    Integer columns that span at most 64 values are levels here, and a sparse cell is present or
    absent. Other numbers keep their means, as in k-prototypes.
    """

    _habits: ClassVar[dict[str, Any]] = {
        "small_integers_are_levels": True,
        "sparse_scale": "presence",
    }

    def _solve(self, task: Task) -> Fit:
        features, binary = self.columns_.features, self.columns_.scale == "presence"
        # A mismatch changes two of a column's one-hot features.
        weights = np.full(features.width, 1.0 if binary else 0.5)
        return task.fit(Modes(features, weights, binary=binary))
