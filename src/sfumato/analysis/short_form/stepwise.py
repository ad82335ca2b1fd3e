"""Stepwise selection of questions for a multinomial logistic regression with a ridge prior."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy

from sfumato.arrays import Array, owners_of, starts_of

_INTERCEPT = 10.0  # the value of the constant term, and so the intercept's prior standard deviation
_N_CANDIDATES = 3  # questions that are fitted in full at each step, the best by the score test
_MAX_SWAP_LENGTH = 12  # in a longer form, swapping one question gains too little


class Regression(NamedTuple):
    questions: tuple[int, ...]
    coefficients: Array  # (segments, 1 + the questions' terms)
    probabilities: Array  # (segments, rows)
    risk: float  # the expected log loss of new rows: the training loss plus Akaike's penalty

    @property
    def intercept(self) -> Array:
        return _INTERCEPT * self.coefficients[:, 0]


@dataclass(frozen=True)
class StepwiseSelection:
    """Forward selection, then one round of swaps. A question is an index into `sizes`."""

    terms: Array  # (terms, rows), question after question
    sizes: Array  # (questions,) the number of terms of each
    targets: Array  # (segments, rows) 1 for a row's segment
    weights: Array  # (rows,) that add up to the effective number of rows

    def best(self, n_questions: int) -> list[Regression]:
        """Select `n_questions`. Returns the regressions on the first, the first two, and so on."""
        path = self._forward(n_questions, np.arange(len(self.sizes)))
        if not 1 < n_questions <= min(_MAX_SWAP_LENGTH, len(self.sizes) - 1):
            return path
        # An early choice may be redundant given the later ones, so try to swap each.
        best = path[-1]
        for question in path[-1].questions[:-1]:
            reduced = self._fit([q for q in best.questions if q != question], best)
            others = np.setdiff1d(np.arange(len(self.sizes)), best.questions)
            swapped = self._add_best(reduced, others, _N_CANDIDATES - 1)
            best = min(best, swapped, key=lambda fit: fit.risk)
        return path if best is path[-1] else self._forward(n_questions, np.array(best.questions))

    def by_question(self, fit: Regression) -> list[Array]:
        """Each question's coefficients, shape (its terms, segments)."""
        return np.split(fit.coefficients.T[1:], np.cumsum(self.sizes[[*fit.questions]])[:-1])

    def _forward(self, n_questions: int, allowed: Array) -> list[Regression]:
        path = [self._fit([], None)]
        for _ in range(n_questions):
            others = np.setdiff1d(allowed, path[-1].questions)
            path.append(self._add_best(path[-1], others, _N_CANDIDATES))
        return path[1:]

    def _add_best(self, fit: Regression, others: Array, n_tried: int) -> Regression:
        """Add one of `others` to `fit`: the best of the top `n_tried` by the score test."""
        tried = others[np.argsort(-self._score_test(fit)[others], kind="stable")[:n_tried]]
        fits = (self._fit([*fit.questions, question], fit) for question in tried.tolist())
        return min(fits, key=lambda fit: fit.risk)

    def _score_test(self, fit: Regression) -> Array:
        """Estimate each question's gain by Rao's score test, without fitting it.

        All rows' Hessians over the segments are approximated as multiples of one matrix.
        """
        probabilities, n_segments = fit.probabilities, len(self.targets)
        curvature = self.weights * (probabilities * (1 - probabilities)).sum(axis=0)
        products = probabilities * self.weights @ probabilities.T
        hessian = np.diag(probabilities @ self.weights) - products
        scales, axes = np.linalg.eigh(hessian / curvature.sum())
        design = self._design(fit.questions)
        errors = axes.T @ (self.targets - probabilities) * self.weights
        factors = np.vstack([errors, design * curvature]).astype(self.terms.dtype)
        gradients, shared = np.split(factors @ self.terms.T, [n_segments])
        gram = design * curvature @ design.T + n_segments * np.eye(len(design))
        total = self._squares @ curvature.astype(self.terms.dtype)
        unexplained = total - (shared * np.linalg.solve(gram, shared)).sum(axis=0)
        information = np.outer(scales, unexplained).clip(0)
        gains = (gradients**2 / 2 - information) / (information + 1)
        return np.bincount(self._question_of_term, gains.sum(axis=0), len(self.sizes))

    def _fit(self, questions: Sequence[int], warm_start: Regression | None) -> Regression:
        """Fit by L-BFGS, preconditioned with the block-diagonal Hessian at `warm_start`."""
        design, (start, probabilities) = self._design(questions), self._start(questions, warm_start)
        spreads = np.sqrt(self.weights * probabilities * (1 - probabilities))
        grams = np.array([(scaled := design * spread) @ scaled.T for spread in spreads])
        roots = np.linalg.inv(np.linalg.cholesky(grams + np.eye(len(design))))
        observed = self.targets * self.weights @ design.T

        def coefficients_at(step: Array) -> Array:
            return start + np.einsum("sji,sj->si", roots, step.reshape(start.shape))

        def loss(step: Array) -> tuple[float, Array]:
            coefficients = coefficients_at(step)
            probabilities, normaliser = _softmax(coefficients @ design)
            value = self.weights @ normaliser + np.vdot(coefficients / 2 - observed, coefficients)
            gradient = probabilities * self.weights @ design.T - observed + coefficients
            return value, np.einsum("sij,sj->si", roots, gradient).ravel()

        options = {"gtol": 0.03, "maxiter": 100}  # gtol is in standard errors
        result = scipy.optimize.minimize(
            loss, np.zeros(start.size), jac=True, method="L-BFGS-B", options=options
        )
        coefficients = coefficients_at(result.x)
        n_free = (start.size - np.square(roots).sum()) * (1 - 1 / len(start))
        risk = result.fun - np.square(coefficients).sum() / 2 + n_free
        return Regression(tuple(questions), coefficients, _softmax(coefficients @ design)[0], risk)

    def _start(
        self, questions: Sequence[int], warm_start: Regression | None
    ) -> tuple[Array, Array]:
        """The initial coefficients and probabilities. Terms that `warm_start` lacks start at 0."""
        start = np.zeros((len(self.targets), 1 + self.sizes[[*questions]].sum()))
        if warm_start is None:
            return start, np.full(self.targets.shape, 1 / len(start))
        previous = np.zeros((len(start), len(self.terms)))
        previous[:, self._term_positions(warm_start.questions)] = warm_start.coefficients[:, 1:]
        start[:, 0] = warm_start.coefficients[:, 0]
        start[:, 1:] = previous[:, self._term_positions(questions)]
        return start, warm_start.probabilities

    def _design(self, questions: Sequence[int]) -> Array:
        intercept = np.full(len(self.weights), _INTERCEPT)
        return np.vstack([intercept, self.terms[self._term_positions(questions)]])

    def _term_positions(self, questions: Sequence[int]) -> list[int]:
        return [
            term
            for question in questions
            for term in np.flatnonzero(self._question_of_term == question).tolist()
        ]

    @cached_property
    def _question_of_term(self) -> Array:
        return owners_of(starts_of(self.sizes))

    @cached_property
    def _squares(self) -> Array:
        return np.square(self.terms)


def _softmax(scores: Array) -> tuple[Array, Array]:
    """The softmax and the log-sum-exp of `scores`, which are (segments, rows)."""
    highest = scores.max(axis=0)
    odds = np.exp(scores - highest)
    total = odds.sum(axis=0)
    return odds / total, highest + np.log(total)
