"""The fit of an admixture: a few starts on a sample, then the best of them on all rows."""

from functools import partial
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from sfumato.arrays import Array
from sfumato.engines.one_part import OnePart
from sfumato.engines.partitions import Parts
from sfumato.families.admixture import Admixed
from sfumato.search.alternating import Alternation, Run, State
from sfumato.search.corners import Cloud
from sfumato.search.searches import Plan


def first_sources(cloud: Cloud, cells: Any, plan: Plan, rng: np.random.Generator) -> Array:
    """`cells` are those of the cloud's rows."""
    family, k = cloud.family, plan.n_clusters
    starts = [
        cloud.sources(k, rng if trial else None) for trial in range(plan.n_init if k > 1 else 1)
    ]
    if len(starts) == 1:
        return starts[0]
    runs = [fit_from(family, OnePart(cells), start, plan, stage="searching") for start in starts]
    return max(runs, key=lambda run: run.log_likelihood).state.sources


def fit_from(
    family: Admixed,
    parts: Parts,
    sources: Array,
    plan: Plan,
    known: Array | None = None,
    stage: str = "fitting",
) -> Run:
    """`known` gives each row's source, or -1."""
    proportions = np.concatenate(parts.apply(partial(family.rough, sources)).gather())
    if known is None:
        return Alternation.of(family, parts).run(State(proportions, sources), plan, stage)
    is_known, k = known >= 0, len(sources)
    given = np.eye(k)[known[is_known]]
    overlap = (given / np.maximum(given.sum(axis=0), 1)).T @ proportions[is_known]
    order = linear_sum_assignment(overlap, maximize=True)[1]
    proportions = proportions[:, order]
    proportions[is_known] = given
    state = State(proportions, sources[order])
    return Alternation.of(family, parts, ~is_known).run(state, plan, stage)
