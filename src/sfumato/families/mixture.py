"""The base class of finite mixture models, in which each cluster is a probability distribution.

`shares` are the mixing proportions. A distance is -2 ln(share x density), memberships and
responsibilities are posterior probabilities, and the objective is the negative log-likelihood.
"""

from abc import abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import logsumexp

from sfumato.arrays import Array, Record, all_positive, namespace, require
from sfumato.blocks.matrix import Matrix
from sfumato.engines.data import Statistics
from sfumato.families.base import Family
from sfumato.families.memberships import posterior

_LEAST_SHARE = 1e-12


def not_fitted() -> Array:
    """The placeholder for a parameter that `with_prototypes` has yet to initialise."""
    return np.empty(0)


@dataclass(frozen=True, kw_only=True)
class Mixture(Family):
    """A mixture whose subclass defines the densities (`deviances`) and the M step.

    Log densities are divided by `temperature`, and log shares by `share_temperature`. Above 1 they
    soften the memberships, and do not change the fit. If they are equal, no label changes either.
    """

    shares: Array = field(default_factory=not_fitted)  # (restarts, clusters)
    temperature: float = 1.0
    share_temperature: float = 1.0
    # The negative log-likelihood per row before the last M step, shape (restarts,).
    mean_nll: Array = field(default_factory=not_fitted)

    saved: ClassVar[dict[str, str]] = {
        "shares": "shares",
        "temperature": "temperature",
        "share_temperature": "share_temperature",
    }
    if_not_saved: ClassVar[Record] = {"share_temperature": 1.0}
    per_restart: ClassVar[tuple[str, ...]] = ("prototypes", "shares", "mean_nll")
    gives_probabilities: ClassVar[bool] = True
    starts_at_means: ClassVar[bool] = True
    perturbs_best: ClassVar[bool] = True
    ranking_tol: ClassVar[float] = 1e-6

    @abstractmethod
    def deviances(self, chunk: Matrix) -> Any:
        """-2 ln of each cluster's density at each row, shape (restarts, clusters, rows)."""

    def _prior_deviances(self, like: Any) -> Any:
        """-2 ln(shares), as an array of the same type and device as `like`."""
        xp = namespace(like)
        return xp.asarray(-2 * np.log(self.shares)[..., None], dtype=like.dtype, device=like.device)

    def distances(self, chunk: Matrix) -> Any:
        return self.add_priors(self.deviances(chunk), chunk)

    def add_priors(self, distance: Any, chunk: Matrix) -> Any:
        """Turn `deviances` into distances, in place. A row with no observed cell gets the prior."""
        prior = self._prior_deviances(distance)
        if self.temperature != 1:
            distance /= self.temperature
        distance += prior / self.share_temperature
        if chunk.blank is not None:
            # The offset, which no posterior sees, keeps such a row out of the log-likelihood.
            distance[:, :, chunk.blank] = prior + self._blank_offset
        return distance

    @property
    def _blank_offset(self) -> float:
        power = self.share_temperature
        return 0.0 if power == 1 else float(2 * logsumexp(power * np.log(self.shares)) / power)

    def predict_distances(self, chunk: Matrix) -> Any:
        return self.distances(chunk)

    @property
    def responsibilities_are_memberships(self) -> bool:
        return self.temperature == 1

    def memberships_from(self, distance: Any) -> Any:
        return posterior(distance)[0]

    def responsibilities(self, distance: Any) -> tuple[Any, Any]:
        """Posteriors at a temperature of 1, so that EM maximises the true likelihood."""
        if self.temperature != 1:
            distance *= self.temperature
            excess = self.temperature / self.share_temperature - 1
            distance -= excess * self._prior_deviances(distance)
        return posterior(distance)

    def tempered(self, temperature: float) -> Self:
        """The mixture with its log posteriors divided by `temperature`."""
        return replace(self, temperature=temperature, share_temperature=temperature)

    def slopes(self) -> Array:
        """How fast each cluster's log density rises with each feature, (clusters, features).

        Variances are pooled, and a term that all clusters share is left out.
        """
        raise NotImplementedError

    def update_shares(self, totals: Statistics) -> Self:
        """The M step for the mixing proportions. It also records `mean_nll`."""
        objective, mass = totals[0], totals[1].reshape(self.n_restarts, -1).astype(float)
        weight = np.maximum(mass.sum(axis=1), 1e-300)
        shares = np.maximum(mass / weight[:, None], _LEAST_SHARE)
        return replace(self, shares=shares, mean_nll=objective / weight)

    def has_converged(self, before: Self, tol: float) -> Array:
        """For each restart, whether the log-likelihood per row changed by less than `tol`."""
        rounding = np.finfo(self.prototypes.dtype).eps * np.abs(self.mean_nll) / 8
        return np.abs(before.mean_nll - self.mean_nll) <= tol + rounding

    def with_prototypes(self, prototypes: Array) -> Self:
        n_restarts, n_clusters, _ = prototypes.shape
        shares = np.full((n_restarts, n_clusters), 1 / n_clusters)
        unknown = np.full(n_restarts, np.inf)
        return replace(self, prototypes=prototypes, shares=shares, mean_nll=unknown)

    def reordered(self, clusters: Array) -> Self:
        per_cluster = [name for name in self.per_restart if name != "mean_nll"]
        return replace(self, **{name: getattr(self, name)[:, clusters] for name in per_cluster})

    def check(self) -> None:
        super().check()
        require(self.shares.shape == self.prototypes.shape[:2], "shares")
        require(all_positive(self.shares), "shares")
        require(all_positive(self.temperature), "temperature")
        require(all_positive(self.share_temperature), "temperature")
