"""The textbook methods whose prototypes are points of the table."""

from dataclasses import KW_ONLY
from typing import Any, ClassVar

import numpy as np

from sfumato.blocks.euclidean import Euclidean
from sfumato.estimators.base import SoftClusterer
from sfumato.estimators.tabular import with_parameters
from sfumato.families.fuzzy import Fuzzy, Intuitionistic
from sfumato.families.modes import Modes
from sfumato.families.possibilistic import Possibilistic
from sfumato.model import Model
from sfumato.search.finishing import summarise
from sfumato.search.request import Fit, FitRequest


@with_parameters
class FCM(SoftClusterer):
    """Fuzzy c-means (Bezdek): minimises J = sum u^m d, with d the squared Euclidean distance."""

    def _solve(self, request: FitRequest) -> Fit:
        return request.fit(Fuzzy(Euclidean.of(self.columns_.features)))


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

    _row_results: ClassVar[tuple[str, ...]] = ("cluster_typicality",)

    def _solve(self, request: FitRequest) -> Fit:
        fuzzy = super()._solve(request)
        start = fuzzy.solution.family
        summary = summarise(Model(None, (), start), fuzzy.data)
        scales = summary.scatter / np.maximum(summary.mass, 1e-30)
        # A cluster of identical rows has no scatter, but its scale must be positive.
        scales = np.maximum(scales, 1e-6 * summary.distances / summary.total_weight + 1e-30)
        settings = {"m": start.m, "a": self.a, "b": self.b, "eta": self.eta, "scales": scales}
        return request.refit(fuzzy, Possibilistic(start.space, start.prototypes, **settings))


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

    _row_results: ClassVar[tuple[str, ...]] = ("hesitation",)

    def _solve(self, request: FitRequest) -> Fit:
        fuzzy = super()._solve(request)
        start = fuzzy.solution.family
        family = Intuitionistic(start.space, start.prototypes, m=start.m, alpha=self.alpha)
        return request.refit(fuzzy, family)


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

    def _solve(self, request: FitRequest) -> Fit:
        features, binary = self.columns_.features, self.columns_.scale == "presence"
        # A mismatch changes two of a column's one-hot features.
        weights = np.full(features.width, 1.0 if binary else 0.5)
        return request.fit(Modes(Euclidean(features, weights), binary=binary))
