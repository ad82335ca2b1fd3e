"""Latent classes whose answers also depend on covariates: a mixture of regressions.

A covariate has one direct effect on each answer, the same in all classes. It adds to the log odds
of a level, to the log rate of a count, and to the mean of a normal column. The prototypes are those
of a row with average covariates. The classes' shares follow a multinomial logit, or else a batch
that holds more of one class would be taken for a batch whose answers are shifted towards it.

Rows with the same covariates form a *pattern*, for which the densities are computed once.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array
from scipy.special import log_softmax

from sfumato.arrays import Array, Record, require, spans
from sfumato.blocks.features import Features
from sfumato.blocks.matrix import Matrix
from sfumato.engines.data import Statistics
from sfumato.families.latent_profile import LatentProfiles, _on_host
from sfumato.families.mixture import not_fitted
from sfumato.transforms.adjustment import Design, dense_cells

_CELLS_AT_A_TIME = 2**19  # of an array by lane, pattern and feature; it then stays in the cache
_RIDGE_ROWS = 0.01  # keeps the effect finite where a batch never gives an answer
_SHARE_RIDGE_ROWS = 0.1  # so that a class that a batch lacks stays possible in its new rows
_LEAST_MEAN = 1e-15  # of a probability or a rate
_MOST_SHIFT = 30.0  # of a log odds or log rate, so that its exponential cannot overflow


class _Patterns(NamedTuple):
    """Some patterns of covariates, and the rows that have them."""

    rows: Array
    terms: Array  # (patterns, terms)
    # (rows, patterns x slots). In the slots of its own pattern, a row has its features, then
    # a 1 for each number that it holds, and a 1 unless it is blank.
    cells: csr_array


@dataclass(frozen=True, kw_only=True)
class LatentRegressions(LatentProfiles):
    """`LatentProfiles` with direct effects of the rows' covariates."""

    design: Design
    n_free_terms: int  # the rank of the design matrix
    effects: Array = field(default_factory=not_fitted)  # (restarts, terms, features)
    share_effects: Array = field(default_factory=not_fitted)  # (restarts, clusters, 1 + terms)

    kind: ClassVar[str] = "latent regressions"
    saved: ClassVar[dict[str, str]] = LatentProfiles.saved | {
        name: name for name in ("design", "n_free_terms", "effects", "share_effects")
    }
    per_restart: ClassVar[tuple[str, ...]] = (
        *LatentProfiles.per_restart,
        "effects",
        "share_effects",
    )

    @property
    def n_parameters(self) -> int:
        n_free = len(self.zeros) - int(self.space.features.nominal.sum())
        return super().n_parameters + self.n_free_terms * (n_free + self.n_clusters - 1)

    def with_prototypes(self, prototypes: Array) -> Self:
        effects = np.zeros((len(prototypes), len(self.design.mean), len(self.zeros)))
        start, logits = super().with_prototypes(prototypes), np.zeros(prototypes.shape[:2])
        share_effects = np.dstack([logits] * (1 + len(self.design.mean)))
        return replace(start, effects=effects, share_effects=share_effects)

    def reordered(self, clusters: Array) -> Self:
        placeholder = replace(self, effects=self.prototypes)  # the effects have no cluster axis
        return replace(LatentProfiles.reordered(placeholder, clusters), effects=self.effects)

    @property
    def _origin_and_unit(self) -> tuple[Array, Array]:
        """These turn a feature back into a count. Other features stay as they are."""
        return np.where(self.is_count, self.zeros, 0), np.where(self.is_count, self.units, 1)

    @property
    def _means(self) -> Array:
        """(restarts, clusters, features) probabilities, rates and means at average covariates."""
        origin, unit = self._origin_and_unit
        means = (self.prototypes - origin) / unit
        return np.where(self.is_normal, means, np.maximum(means, _LEAST_MEAN))

    def _patterns(self, chunk: Matrix) -> Iterator[_Patterns]:
        cells, observed, _ = dense_cells(self.space.features, chunk)
        cells, (origin, unit) = _on_host(cells), self._origin_and_unit
        observed = _on_host(observed) if chunk.has_missing else np.ones(cells.shape)
        held = observed[:, ~self.is_level], observed.any(axis=1, keepdims=True)
        slots = np.hstack([(cells - origin) / unit * observed, *held])
        terms = _on_host(self.design.terms(chunk)).astype(float)
        # Distinct rows almost surely have distinct projections on a random direction.
        keys = (terms * np.random.default_rng(0).random(terms.shape[1])).sum(axis=1)
        _, firsts, pattern = np.unique(keys, return_index=True, return_inverse=True)
        for span in spans(len(firsts), _CELLS_AT_A_TIME // self.prototypes.size):
            rows = np.flatnonzero((pattern >= span.start) & (pattern < span.stop))
            own, width = csr_array(slots[rows]), slots.shape[1]
            places = own.indices + ((pattern[rows] - span.start) * width).repeat(
                np.diff(own.indptr)
            )
            shape = len(rows), len(firsts[span]) * width
            spread = csr_array((own.data, places, own.indptr), shape)
            yield _Patterns(rows, terms[firsts[span]], spread)

    def _shifts(self, terms: Array) -> Array:
        """(restarts, 1, patterns, features) the sum of the effects."""
        return (terms @ self.effects).clip(-_MOST_SHIFT, _MOST_SHIFT)[:, None]

    def _column_totals(self, by_feature: Array) -> Array:
        """For each feature, the sum over its column's features."""
        features = self.space.features
        return np.add.reduceat(by_feature, features.starts[:-1], axis=-1)[..., features.column]

    def _expected(self, shifts: Array) -> Array:
        """(restarts, clusters, patterns, features) probabilities, rates and means."""
        means, numbers, normal = self._means[:, :, None], ~self.is_level, self.is_normal
        expected = means * np.exp(shifts)
        totals = self._column_totals(expected)
        totals[..., numbers] = 1
        expected /= totals
        expected[..., normal] = means[..., normal] + shifts[..., normal]
        return expected

    def _log_shares(self, terms: Array) -> Array:
        """(restarts, clusters, patterns)"""
        return log_softmax(self.share_effects @ _with_intercept(terms).T, axis=1)

    def deviances(self, chunk: Matrix) -> Any:
        """Those at average covariates, plus a change that is linear in a row's slots."""
        means, numbers, normal = self._means[:, :, None], ~self.is_level, self.is_normal
        precisions = 1 / self.variances[:, :, None, normal]
        change = np.empty((self.shares.size, chunk.n_rows))
        for rows, terms, cells in self._patterns(chunk):
            expected = self._expected(shifts := self._shifts(terms))
            linear = np.log(np.where(normal, 1, expected) / np.where(normal, 1, means))
            linear[..., normal] = shifts[..., normal] * precisions
            constant = (means - expected)[..., numbers]
            constant[..., normal[numbers]] *= (means + expected)[..., normal] * precisions / 2
            prior = (self._log_shares(terms) - np.log(self.shares)[..., None])[..., None]
            by_slot = np.concatenate([linear, constant, prior], axis=-1).reshape(len(change), -1)
            change[:, rows] = -2 * (cells @ by_slot.T).T
        deviance = super().deviances(chunk)
        deviance += chunk.asarray(change).reshape(deviance.shape)
        return deviance

    def sums(self, chunk: Matrix, resp: Any) -> Statistics:
        """The gradient and Hessian of each feature's regression, and its squared residuals.

        A level is taken as a Poisson count with its column's total fixed. That has the gradient of
        a multinomial logit, and lets each level be solved for alone.
        """
        weights, width, normal = _on_host(resp), len(self.zeros), self.is_normal
        precisions = np.where(normal, 1 / np.where(normal, self.variances, 1), 0)[:, :, None]
        totals: list[Any] = [0] * 9
        for rows, terms, cells in self._patterns(chunk):
            sums = (weights[:, rows] @ cells).reshape(*self.shares.shape, len(terms), -1)
            sums, observed, sizes = sums[..., :width], sums[..., width:-1], sums[..., -1]
            counts = self._column_totals(sums)
            counts[..., ~self.is_level] = observed
            expected = self._expected(self._shifts(terms))
            score, information = sums - counts * expected, counts * expected
            cross_products = -(expected * (sums + score)).sum(axis=2)
            score[..., normal] *= precisions[..., normal]
            information[..., normal] = counts[..., normal] * precisions[..., normal]
            expected_sizes = sizes.sum(axis=1, keepdims=True) * np.exp(self._log_shares(terms))
            parts = (
                (sizes - expected_sizes) @ _with_intercept(terms),
                expected_sizes @ _products(_with_intercept(terms)),
                score.sum(axis=2),
                information.sum(axis=2),
                score.sum(axis=1).mT @ terms,
                information.mT @ terms,
                information.sum(axis=1).mT @ _products(terms),
                counts.sum(axis=2),
                cross_products,
            )
            totals = [total + part for total, part in zip(totals, parts, strict=True)]
        if normal.any():
            squares = _on_host(chunk.with_cells(lambda cells, _: cells * cells).sums(resp))
            totals[-1] += squares[:, :width].reshape(self.prototypes.shape)
        return resp.sum(axis=1), *map(chunk.asarray, totals)

    def m_step(self, totals: Statistics) -> Self:
        """One Newton step for the prototypes and the effects together."""
        mass, *derivatives, observed, squares = (np.asarray(t, float) for t in totals[1:])
        score, information, effect_score, cross, effect_information = derivatives[2:]
        features, normal, means = self.space.features, self.is_normal, self._means
        (origin, unit), total = self._origin_and_unit, mass.sum() / self.n_restarts
        pseudo_count = (self.smoothing + 1e-12) * total
        precisions = 1 / np.where(normal, self.variances, 1)
        to_table = (features.mean - origin) / unit - means
        score = score + pseudo_count * precisions * to_table
        information = information + pseudo_count * np.where(normal, precisions, means)

        # The classes' block of the Hessian is diagonal, so it is eliminated first.
        n_terms, ridge = len(self.design.mean), _RIDGE_ROWS * total / self.n_rows
        cross = cross.swapaxes(1, 2)  # (restarts, features, clusters, terms)
        slopes = cross / information.mT[..., None]
        schur = effect_information.reshape(*cross.shape[:2], n_terms, n_terms) - cross.mT @ slopes
        rounding = 10 * np.finfo(self.prototypes.dtype).eps * information.sum(axis=1)
        schur += (ridge + rounding)[..., None, None] * np.eye(n_terms)
        gradient = (effect_score - ridge * self.effects.mT)[..., None] - slopes.mT @ score.mT[
            ..., None
        ]
        effect_step = np.linalg.solve(schur, gradient)
        step = score / information - (slopes @ effect_step)[..., 0].mT
        effect_step = effect_step[..., 0].mT

        longest = np.maximum(step.max(axis=1), np.abs(effect_step).max(axis=1))[:, None]
        damping = np.where(normal, 1, _damping(longest))
        scaled = np.maximum(means * np.exp((damping * step).clip(-3, _MOST_SHIFT)), _LEAST_MEAN)
        scaled /= np.where(self.is_level, self._column_totals(scaled), 1)
        prototypes = np.where(normal, means + step, scaled) * unit + origin
        # A shift of all of a column's levels changes no probability. The ridge is least without it.
        effects = self.effects + damping * effect_step
        effects -= self.is_level * self._column_totals(effects) / self._column_totals(unit)
        updated = replace(
            self.update_shares(totals),
            prototypes=prototypes.astype(self.prototypes.dtype),
            effects=effects,
            share_effects=self._next_share_effects(derivatives[0], derivatives[1], total),
        )
        if not normal.any():
            return updated
        squares = squares + pseudo_count * (features.variance + to_table**2)
        variances = np.where(normal, squares / (observed + pseudo_count), self.variances)
        return updated._with_variances(variances, observed)

    def _next_share_effects(self, score: Array, information: Array, total: float) -> Array:
        size = self.share_effects.shape[2]
        ridge = np.append(_RIDGE_ROWS, [_SHARE_RIDGE_ROWS] * (size - 1)) * total / self.n_rows
        information = information.reshape(*score.shape, size) + np.diag(ridge)
        step = np.linalg.solve(information, (score - ridge * self.share_effects)[..., None])[..., 0]
        updated = self.share_effects + step * _damping(np.abs(step).max(axis=2, keepdims=True))
        return updated - updated.mean(axis=1, keepdims=True)

    def record(self) -> Record:
        return super().record() | {"design": self.design.record()}

    @classmethod
    def restore(cls, record: Record, features: Features, table_features: Features) -> Self:
        record = record | {"design": Design.restore(record["design"])}
        return super().restore(record, features, table_features)

    def check(self) -> None:
        super().check()
        n_terms = len(self.design.mean)
        require(self.effects.shape == (1, n_terms, len(self.zeros)), "effects")
        require(np.isfinite(self.effects).all() and 0 <= self.n_free_terms <= n_terms, "effects")
        require(self.share_effects.shape == (*self.shares.shape, 1 + n_terms), "effects")
        require(np.isfinite(self.share_effects).all(), "effects")


def _damping(length: Array) -> Array:
    """Newton's method overshoots on a log scale. For one rising parameter, this factor is exact."""
    return np.log1p(length + 1e-12) / (length + 1e-12)


def _with_intercept(terms: Array) -> Array:
    return np.column_stack([np.ones(len(terms)), terms])


def _products(terms: Array) -> Array:
    """(patterns, terms x terms)"""
    return (terms[:, :, None] * terms[:, None]).reshape(len(terms), -1)
