"""Choose the mixture model that turns the search's fuzzy clusters into probabilities."""

from dataclasses import replace

import numpy as np

from sfumato.arrays import Array
from sfumato.default.mixture.candidate import Candidate, Start, harden
from sfumato.default.mixture.discriminants import tied_covariance
from sfumato.default.mixture.gaussian import (
    diffusion_clustering,
    full_covariances,
    pilot_clustering,
    spherical,
)
from sfumato.default.mixture.latent_classes import latent_classes

# Each is given the best model so far, and returns None if the rows break its assumptions.
CANDIDATES = latent_classes, tied_covariance, full_covariances


def choose_mixture(start: Start) -> Candidate:
    """The candidate with the lowest AIC. The spherical mixture is always among them."""
    best = spherical(start)
    for fit_candidate in CANDIDATES:
        candidate = fit_candidate(start, best)
        if candidate is not None and candidate.aic < best.aic:
            best = candidate
    return best


def with_more_starts(start: Start, leading: Array) -> Start:
    """Add two clusterings that fail in other ways than the search does.

    One follows neighbours, and one takes the `leading` axes as they were before any whitening.
    """
    sample, k = start.sample, start.n_clusters
    if sample.init_centres is not None:  # given centres allow no other start
        return start
    unwhitened = sample.project_clipped(leading[: max(k, 2)], start.table).rows
    others = diffusion_clustering(start.rows, k), pilot_clustering(unwhitened, k)
    return replace(start, inits=np.array([*start.inits, *map(harden, others)]))
