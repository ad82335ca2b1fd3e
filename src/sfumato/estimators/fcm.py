"""Fuzzy c-means and its textbook variants, whose prototypes are points of the input space."""

from dataclasses import KW_ONLY
from typing import Any, ClassVar

import numpy as np

from sfumato.blocks.euclidean import Euclidean
from sfumato.estimators.base import SoftClusterer
from sfumato.estimators.parameters import with_parameters
from sfumato.estimators.training import TrainingSet
from sfumato.families.fuzzy import Fuzzy, Intuitionistic, Modes, Possibilistic
from sfumato.model import Model
from sfumato.optimize.collapse import automatic_fuzzifier
from sfumato.optimize.request import Fit, FitRequest
from sfumato.optimize.summary import total_distances


@with_parameters
class FuzzyClusterer(SoftClusterer):
    """A clusterer that searches with fuzzy memberships.

    Parameters
    ----------
    m : float above 1, or "auto"
        The fuzzifier: larger is softer. "auto" stays below the value at which clusters merge.

    Attributes
    ----------
    m_ : float
        The fuzzifier that was used.
    """

    _: KW_ONLY
    m: float | str = "auto"

    def _store(self, fit: Fit, request: FitRequest, training: TrainingSet) -> None:
        self.m_ = fit.search_m or fit.solution.family.m
        super()._store(fit, request, training)

    def _collapse_advice(self, fit: Fit, request: FitRequest) -> str:
        if (family := fit.solution.family).fuzzifier is None:
            return super()._collapse_advice(fit, request)
        sample = fit.data.sample(request.settings.sample_size, request.rng)
        safe_m = automatic_fuzzifier(family.space, sample, self.n_clusters_)
        if safe_m < 0.999 * self.m_ and self.m != "auto":
            return f' at m={self.m_:.6g}. Use m={safe_m:.6g}, or m="auto".'
        return f" at m={self.m_:.6g}" + super()._collapse_advice(fit, request)


@with_parameters
class FCM(FuzzyClusterer):
    """Fuzzy c-means: minimises J = sum u^m d, with d the squared Euclidean distance.

    References
    ----------
    .. [1] Bezdek, J. C. (1981). Pattern Recognition with Fuzzy Objective Function Algorithms.

    Examples
    --------
    >>> import sfumato
    >>> from sklearn.datasets import load_iris
    >>> flowers, species = load_iris(return_X_y=True)
    >>> model = sfumato.FCM(3, m=2, random_state=0).fit(flowers)
    >>> round(model.objective_, 2), sfumato.metrics.matched_errors(species, model.labels_)
    (60.51, 16)
    """

    def _solve(self, request: FitRequest) -> Fit:
        return request.fit(Fuzzy(Euclidean.of(self.columns_.features)))


@with_parameters
class PFCM(FCM):
    """Possibilistic fuzzy c-means. It is initialised with a converged `FCM`.

    Parameters
    ----------
    a : float
        Weight of the memberships in the prototype update. 0 gives possibilistic c-means (PCM).
    b : float
        Weight of the typicalities in the prototype update.
    eta : float above 1
        The fuzzifier of the typicalities, as m is of the memberships.

    Attributes
    ----------
    cluster_typicality_ : ndarray of shape (n_rows, n_clusters_)
        How well each training row fits each cluster by itself.

    References
    ----------
    .. [1] Pal, N. R., Pal, K., Keller, J. M. and Bezdek, J. C. (2005). A possibilistic fuzzy
       c-means clustering algorithm. IEEE Transactions on Fuzzy Systems 13(4).

    Examples
    --------
    >>> import sfumato
    >>> from sklearn.datasets import load_iris
    >>> flowers, species = load_iris(return_X_y=True)
    >>> sfumato.PFCM(3, random_state=0).fit(flowers).cluster_typicality_.shape
    (150, 3)
    """

    _: KW_ONLY
    a: float = 1.0
    b: float = 1.0
    eta: float = 2.0

    _row_results: ClassVar[tuple[str, ...]] = ("cluster_typicality",)

    def _solve(self, request: FitRequest) -> Fit:
        fuzzy = super()._solve(request)
        start = fuzzy.solution.family
        totals = total_distances(Model(None, (), start), fuzzy.data)
        scales = totals.scatter / np.maximum(totals.mass, 1e-30)
        # A cluster of identical rows has no scatter, but its scale must be positive.
        scales = np.maximum(scales, 1e-6 * totals.distances / totals.total_weight + 1e-30)
        settings = {"m": start.m, "a": self.a, "b": self.b, "eta": self.eta, "scales": scales}
        return request.refit(fuzzy, Possibilistic(start.space, start.prototypes, **settings))


@with_parameters
class IntuitionisticFCM(FCM):
    """Intuitionistic fuzzy c-means. It is initialised with a converged `FCM`.

    Parameters
    ----------
    alpha : float in (0, 1]
        Smaller values give larger degrees of hesitation. 1 gives FCM.

    Attributes
    ----------
    hesitation_ : ndarray of shape (n_rows, n_clusters_)
        The degree of hesitation, which is added to each membership when prototypes are updated.

    References
    ----------
    .. [1] Chaira, T. (2011). A novel intuitionistic fuzzy C means clustering algorithm and its
       application to medical images. Applied Soft Computing 11(2).

    Examples
    --------
    >>> import sfumato
    >>> from sklearn.datasets import load_iris
    >>> flowers, species = load_iris(return_X_y=True)
    >>> sfumato.IntuitionisticFCM(3, random_state=0).fit(flowers).hesitation_.shape
    (150, 3)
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
class FuzzyKModes(FuzzyClusterer):
    """Fuzzy k-modes: the distance counts a row's mismatches with a cluster's mode.

    Integer columns that span at most 64 values are levels here, and a sparse cell is present or
    absent. Other numbers keep their means, as in k-prototypes.

    References
    ----------
    .. [1] Huang, Z. and Ng, M. K. (1999). A fuzzy k-modes algorithm for clustering categorical
       data. IEEE Transactions on Fuzzy Systems 7(4).

    Examples
    --------
    >>> import sfumato
    >>> planted = sfumato.datasets.make_categorical(200, 15, 3, fidelity=0.7)
    >>> model = sfumato.FuzzyKModes(3, random_state=0).fit(planted.table)
    >>> sorted(model.cluster_centers_.tolist()) == sorted(planted.templates.tolist())
    True
    """

    _column_defaults: ClassVar[dict[str, Any]] = {
        "small_integers_are_levels": True,
        "sparse_scale": "presence",
    }

    def _solve(self, request: FitRequest) -> Fit:
        features, binary = self.columns_.features, self.columns_.scale == "presence"
        # A mismatch changes two of a column's one-hot features.
        weights = np.full(features.width, 1.0 if binary else 0.5)
        return request.fit(Modes(Euclidean(features, weights), binary=binary))
