"""What a candidate mixture is fitted from, what it returns, and the EM runs that all share."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sfumato.arrays import Array
from sfumato.blocks.matrix import Matrix
from sfumato.default.sample import Sample
from sfumato.engines.data import LocalData
from sfumato.families.fuzzy import Fuzzy
from sfumato.families.mixture import Mixture
from sfumato.optimize.collapse import are_all_used
from sfumato.optimize.em import EMResult, F, run_em
from sfumato.optimize.initialization import from_responsibilities, random_classes
from sfumato.optimize.restarts import SearchSettings
from sfumato.transforms.base import Transforms, transformed
from sfumato.transforms.projection import Projection

# A short run is enough to rank the starts.
_SHORT_RUN_ITER = 30
SHORT_RUN_TOL = 1e-3
_N_RANDOM_STARTS = 4  # each costs as much as another start, and few of them win
_N_FINALISTS = 3  # the best of a short run is not always the best in the end


@dataclass(frozen=True)
class Start:
    """A sample, its embedding, and the clusterings from which EM starts."""

    sample: Sample
    projection: Projection
    inits: Array  # responsibilities (starts, clusters, search rows); the search's come first
    rng: np.random.Generator

    @classmethod
    def of(
        cls, sample: Sample, projection: Projection, fuzzy: Fuzzy, rng: np.random.Generator
    ) -> "Start":
        """The start from the clusters that a search found."""
        membership = fuzzy.memberships(projection(sample.search_rows(fuzzy.n_clusters)))
        return cls(sample, projection, harden(membership)[None], rng)

    @property
    def n_clusters(self) -> int:
        return self.inits.shape[1]

    @cached_property
    def table(self) -> Matrix:
        """The search rows, in their columns."""
        return self.sample.search_rows(self.n_clusters)

    @cached_property
    def rows(self) -> Matrix:
        """The search rows, in the embedding."""
        return self.projection(self.table)

    def random_inits(self, count: int = _N_RANDOM_STARTS) -> Array:
        """Random responsibilities, for clusters that the embedding does not show."""
        return random_classes(count, self.n_clusters, self.table.n_rows, self.rng)


class Candidate(NamedTuple):
    """A fitted mixture, with the transforms that follow the sample's."""

    transforms: Transforms
    mixture: Mixture
    refit: Callable[[Start], "Candidate"]  # fits the same kind of model to other rows
    aic: float = np.nan  # half of Akaike's criterion, as a model of the embedded rows
    # False if the embedding does not show its clusters. A refit then starts from those clusters.
    starts_from_embedding: bool = True

    def distances(self, rows: Matrix) -> Array:
        return self.mixture.distances(transformed(self.transforms, rows))[0]

    def memberships(self, rows: Matrix) -> Array:
        return self.mixture.memberships(transformed(self.transforms, rows))


def harden(membership: Array) -> Array:
    """Nearly one-hot memberships. The small remainder keeps a cluster that wins no row alive."""
    remainder = 1e-6 * np.maximum(membership, 1e-24)  # denormal numbers would be slow
    return remainder + (membership == membership.max(axis=0))


def run_em_from(
    family: F,
    rows: Matrix,
    inits: Array,
    max_iter: int = _SHORT_RUN_ITER,
    tol: float = SHORT_RUN_TOL,
) -> EMResult[F]:
    """Run EM from each of the initial responsibilities `inits` (restarts, clusters, rows)."""
    return run_em(LocalData.of(rows), from_responsibilities(family, rows, inits), max_iter, tol)


def converge_best(fits: EMResult[F], rows: Matrix) -> EMResult[F]:
    """Run the best few of some short runs to convergence, and return the likeliest."""
    finalists = fits.family.take(np.argsort(_shortfall(fits), kind="stable")[:_N_FINALISTS])
    results = run_em(LocalData.of(rows), finalists, SearchSettings.max_iter, Mixture.ranking_tol)
    return likeliest(results, rows)


def likeliest(fits: EMResult[F], rows: Matrix) -> EMResult[F]:
    """The fit of the highest likelihood, among those with no empty cluster if there are any."""
    if fits.family.n_restarts == 1:
        return fits
    memberships = fits.family.memberships_from(fits.family.distances(rows))
    has_empty = np.array([not are_all_used(membership) for membership in memberships])
    return fits.take(np.lexsort((_shortfall(fits), has_empty))[:1])


def _shortfall(fits: EMResult) -> Array:
    """Whole units of log-likelihood behind the best, so that rounding error decides no tie."""
    return np.floor(fits.objective - fits.objective.min())
