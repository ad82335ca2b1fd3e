"""The number of sources, by how well a fit to most of the cells predicts the others."""

from dataclasses import replace
from typing import Any

import numpy as np

from sfumato.arrays import Array
from sfumato.auto.choosing import Choice
from sfumato.blocks.matrix import Matrix
from sfumato.engines.one_part import OnePart
from sfumato.families.admixture import Admixed
from sfumato.search.admixture import fit_from
from sfumato.search.alternating import State
from sfumato.search.corners import Cloud
from sfumato.search.searches import Plan

MOST_SOURCES = 20
_PATIENCE = 2
_DRAWS_WANTED, _MOST_SPLITS = 2**17, 6  # a small table is split several times
_TOL = 3e-4  # predictions settle long before the likelihood does
_STANDARD_ERRORS = 2.0
# A few cells overstate their row's proportions, and a few rows their source. So each fit is drawn
# towards the table's mean by whichever of these suits it best.
_SHRINKAGES = 0.003, 0.03, 0.1, 0.25, 0.5
_UNMIXED = 0.8


def choose_n_sources(family: Admixed, rows: Matrix, plan: Plan, rng: np.random.Generator) -> Choice:
    """A further source must gain more than chance would, judged over the rows."""
    cells, weights = family.cells(rows), rows.row_weights
    n_splits = int(np.clip(_DRAWS_WANTED / (cells.n_draws().sum() + 1), 1, _MOST_SPLITS))
    splits = [cells.split(rng) for _ in range(n_splits)]
    cloud = Cloud.of(family, rows, MOST_SOURCES - 1)
    quiet = replace(plan, tol=max(plan.tol, _TOL), progress=None)
    states, fits, best = {}, {}, 1
    for k in range(1, min(MOST_SOURCES, rows.n_rows) + 1):
        plan.report("choosing the number of sources", k, MOST_SOURCES)
        start = cloud.sources(k, None)
        states[k] = [fit_from(family, OnePart(seen), start, quiet).state for seen, _ in splits]
        fits[k] = weights * sum(
            _predicted(family, held, state, alone.sources)
            for (_, held), state, alone in zip(splits, states[k], states[1], strict=True)
        )
        gains = fits[k] - fits[best]
        if gains.sum() > _STANDARD_ERRORS * gains.std() * np.sqrt(len(gains)):
            best = k
        elif k - best >= _PATIENCE:
            break
    n_draws = max(sum(held.n_draws() @ weights for _, held in splits), 1e-300)
    scores = {k: float((own - fits[1]).sum() / n_draws) for k, own in fits.items()}
    highest = np.average(states[best][0].proportions.max(axis=1), weights=weights)
    return Choice(
        best, scores, "none" if best == 1 else "groups" if highest >= _UNMIXED else "continuum"
    )


def _predicted(family: Admixed, held: Any, state: State, mean: Array) -> Array:
    """Each row's log-likelihood."""
    fits = [
        held.by_rows(
            state.proportions, family.feasible((1 - share) * state.sources + share * mean)
        )[0]
        for share in _SHRINKAGES
    ]
    return max(fits, key=np.sum)
