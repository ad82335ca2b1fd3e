"""What the clusterers with a fuzzifier share."""

from dataclasses import KW_ONLY

from sfumato.estimators.base import SoftClusterer
from sfumato.estimators.docstrings import with_parameters
from sfumato.families.fuzzy import Fuzzy
from sfumato.search.fuzzifier import automatic_fuzzifier
from sfumato.search.request import Fit, FitRequest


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

    def _store(self, fit: Fit, request: FitRequest) -> None:
        self.m_ = fit.search_m or fit.solution.family.m
        super()._store(fit, request)

    def _against_collapse(self, fit: Fit, request: FitRequest) -> str:
        if not isinstance(family := fit.solution.family, Fuzzy):
            return super()._against_collapse(fit, request)
        sample = fit.data.sample(request.plan.sample_size, request.rng)
        safe_m = automatic_fuzzifier(family.space, sample, self.n_clusters_)
        if safe_m < 0.999 * self.m_ and self.m != "auto":
            return f' at m={self.m_:.6g}. Use m={safe_m:.6g}, or m="auto".'
        return f" at m={self.m_:.6g}" + super()._against_collapse(fit, request)
