"""The bootstrap likelihood-ratio test of a latent class model against one with a further class.

Tables are simulated from the smaller model, and both models are fitted to each. The real table is
fitted in just the same way, so the test keeps its level even where a fit stops short.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from sfumato.arrays import Array, spans
from sfumato.blocks.matrix import Matrix
from sfumato.engines.data import LocalData, Statistics
from sfumato.families.base import as_lanes
from sfumato.families.identification import n_cells
from sfumato.families.latent_class import LatentClasses
from sfumato.families.latent_profile import CorrelatedProfiles
from sfumato.model import Model
from sfumato.optimize.em import run_em
from sfumato.optimize.restarts import SearchSettings

_MOST_ROWS = 10_000  # of a simulated table; a larger table is tested on a sample
_SHORT_RUN = 15  # iterations of every start, after which only the best one goes on
_TOLERANCE = 1e-5
_TABLES_AT_A_TIME = 100


def bootstrap_p_value(
    model: Model,
    rows: Matrix,
    n_bootstraps: int,
    settings: SearchSettings,
    rng: np.random.Generator,
) -> float:
    """The p-value of the hypothesis that `model` has enough classes, against one more."""
    family = model.family
    assert isinstance(family, LatentClasses)
    family = replace(family, prototypes=family.prototypes.astype(float))
    cells, observed = family.dense_cells(model.apply_transforms(_unweighted(rows, rng)))
    # Tables of few possible patterns share them, and so can be fitted together.
    n_patterns = n_cells(family) * len(np.unique(observed, axis=0))
    batches = spans(1 + n_bootstraps, _TABLES_AT_A_TIME if n_patterns <= len(cells) else 1)

    ratios: list[float] = []
    for batch in batches:
        numbers = range(batch.start, batch.stop)
        tables = [_simulate(family, len(cells), rng) if number else cells for number in numbers]
        patterns, counts = _as_patterns(family, np.array(tables), observed)
        ratios.extend(_likelihood_ratios(settings, family, patterns, counts, rng))
    return float(np.mean(np.array(ratios) >= ratios[0]))


def _unweighted(rows: Matrix, rng: np.random.Generator) -> Matrix:
    """At most `_MOST_ROWS` of the cases that the rows stand for."""
    ends = np.cumsum(rows.answered_weights, dtype=float)
    n_cases = round(ends[-1])
    cases = rng.choice(n_cases, min(n_cases, _MOST_ROWS), replace=False)
    return replace(rows.take(np.searchsorted(ends, np.sort(cases) + 0.5)), weights=None)


def _simulate(family: LatentClasses, n_rows: int, rng: np.random.Generator) -> Array:
    """(rows, features) a complete table from the model."""
    features, count, normal = family.space.features, family.is_count, family.is_normal
    shares = family.shares[0] / family.shares[0].sum()
    classes, means = rng.choice(len(shares), n_rows, p=shares), family.prototypes[0]
    # A level is drawn where a uniform number falls in its part of the column's unit interval.
    upper = np.cumsum(means * family.is_level, axis=1)
    lower = upper - means * family.is_level
    draws = features.by_feature(rng.random((n_rows, features.n_columns)))
    draws += features.by_feature(lower[:, features.starts[:-1]])[classes]
    cells = ((lower[classes] <= draws) & (draws < upper[classes])).astype(float)
    rates = ((means - family.zeros) / family.units)[:, count].clip(0)
    cells[:, count] = family.zeros[count] + family.units[count] * rng.poisson(rates[classes])
    noise = rng.standard_normal((n_rows, normal.sum()))
    if isinstance(family, CorrelatedProfiles):
        roots = np.linalg.cholesky(family.covariances[0])
        noise = np.einsum("rab,rb->ra", roots[classes], noise)
    else:
        noise *= np.sqrt(family.variances[0][:, normal])[classes]
    cells[:, normal] = means[:, normal][classes] + noise
    return cells


def _as_patterns(family: LatentClasses, tables: Array, observed: Array) -> tuple[Matrix, Array]:
    """The distinct rows of `tables` (tables, rows, features), and each table's counts of them.

    Every table lacks the cells that the real one lacks.
    """
    n_tables, n_rows, _ = tables.shape
    tables, is_missing = tables * observed, ~observed[:, family.space.features.starts[:-1]]
    if has_missing := bool(is_missing.any()):
        tables = np.dstack([tables, np.broadcast_to(is_missing, (n_tables, *is_missing.shape))])
    rows = tables.reshape(n_tables * n_rows, -1)
    # Distinct rows almost surely have distinct projections on a random direction.
    projections = rows @ np.random.default_rng(0).random(rows.shape[1])
    _, first, pattern = np.unique(projections, return_index=True, return_inverse=True)
    counts = [np.bincount(part, minlength=len(first)) for part in pattern.reshape(n_tables, -1)]
    return replace(Matrix.of(rows[first]), has_missing=has_missing), np.array(counts, float)


def _likelihood_ratios(
    settings: SearchSettings,
    smaller: LatentClasses,
    patterns: Matrix,
    counts: Array,
    rng: np.random.Generator,
) -> Array:
    """For each table, twice the log-likelihood that one more class gains."""
    n_tables, n_starts, features = len(counts), settings.n_init, smaller.space.features
    run: Any = partial(run_em, LocalData(patterns, [patterns]), tol=_TOLERANCE)
    start = replace(smaller, mean_nll=np.full(1, np.inf)).take(np.zeros(n_tables, int))
    null = run(_WithCounts(start, counts), settings.max_iter)

    shape = n_starts, smaller.n_clusters + 1
    seeds = np.vstack([rng.choice(len(row), shape, p=row / row.sum()) for row in counts])
    cells, observed = smaller.dense_cells(patterns)
    prototypes = np.where(observed, cells, features.mean)[seeds]
    # Classes that start from equal rows would stay equal, so each moves a random part of the way.
    prototypes += rng.uniform(0, 0.5, (*seeds.shape, 1)) * (features.mean - prototypes)
    starts = _WithCounts(smaller.with_prototypes(prototypes), counts.repeat(n_starts, axis=0))
    short = run(starts, _SHORT_RUN)
    best = short.objective.reshape(n_tables, -1).argmin(axis=1) + n_starts * np.arange(n_tables)
    larger = run(short.family.take(best), settings.max_iter)
    return 2 * (null.objective - larger.objective).clip(0)


@dataclass(frozen=True)
class _WithCounts:
    """A family, as `run_em` uses it, in which each restart has its own counts of the rows."""

    family: LatentClasses
    counts: Array  # (restarts, rows)

    @property
    def n_restarts(self) -> int:
        return len(self.counts)

    def statistics(self, rows: Matrix) -> Statistics:
        resp, cost = self.family.e_step(rows)
        resp *= self.counts[:, None]
        return (cost * self.counts).sum(axis=1), *self.family.sums(rows, as_lanes(resp))

    def m_step(self, totals: Statistics) -> Self:
        return replace(self, family=self.family.m_step(totals))

    def has_converged(self, before: Self, tol: float) -> Array:
        return self.family.has_converged(before.family, tol)

    def take(self, restarts: Any) -> "_WithCounts":
        return _WithCounts(self.family.take(restarts), self.counts[restarts])

    def joined(self, others: list[Self]) -> "_WithCounts":
        family = self.family.joined([other.family for other in others])
        return _WithCounts(family, np.vstack([part.counts for part in (self, *others)]))
