"""Multinomial logistic regression, and the search for the few questions that serve it best."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from sfumato.arrays import Array, owners_of, starts_of

_INTERCEPT = 10.0  # as a term, whose coefficient has a standard normal prior like any other
_TRIED = 3  # of the questions that promise most, at each step
_MOST_EXCHANGED = 12  # in a longer form, no one question matters enough


class Regression(NamedTuple):
    questions: tuple[int, ...]
    coefficients: Array  # (segments, 1 + the questions' terms)
    probabilities: Array  # (segments, rows)
    risk: float  # the log loss to expect of as many new rows, by Akaike's correction

    @property
    def intercept(self) -> Array:
        return _INTERCEPT * self.coefficients[:, 0]


@dataclass(frozen=True)
class Search:
    """The training rows of one search. Questions are known by their place in `sizes`."""

    terms: Array  # (terms, rows), question after question
    sizes: Array  # (questions,) the number of terms of each
    targets: Array  # (segments, rows) 1 for a row's segment
    weights: Array  # (rows,) that add up to the effective number of rows

    def best(self, n_questions: int) -> list[Regression]:
        """The regressions on the first question, the first two, and so on."""
        path = self._forward(n_questions, np.arange(len(self.sizes)))
        if not 1 < n_questions <= min(_MOST_EXCHANGED, len(self.sizes) - 1):
            return path
        # An early choice may be needless beside the later ones.
        best = path[-1]
        for question in path[-1].questions[:-1]:
            rest = self._fit([q for q in best.questions if q != question], best)
            others = np.setdiff1d(np.arange(len(self.sizes)), best.questions)
            best = min(best, self._extended(rest, others, _TRIED - 1), key=lambda fit: fit.risk)
        return path if best is path[-1] else self._forward(n_questions, np.array(best.questions))

    def by_question(self, fit: Regression) -> list[Array]:
        """Each question's coefficients, shape (its terms, segments)."""
        return np.split(fit.coefficients.T[1:], np.cumsum(self.sizes[[*fit.questions]])[:-1])

    def _forward(self, n_questions: int, allowed: Array) -> list[Regression]:
        path = [self._fit([], None)]
        for _ in range(n_questions):
            others = np.setdiff1d(allowed, path[-1].questions)
            path.append(self._extended(path[-1], others, _TRIED))
        return path[1:]

    def _extended(self, fit: Regression, others: Array, n_tried: int) -> Regression:
        tried = others[np.argsort(-self._promise(fit)[others], kind="stable")[:n_tried]]
        fits = (self._fit([*fit.questions, question], fit) for question in tried.tolist())
        return min(fits, key=lambda fit: fit.risk)

    def _promise(self, fit: Regression) -> Array:
        """Each question's gain by Rao's score test, as if all rows curved the loss in one shape."""
        chances, n_segments = fit.probabilities, len(self.targets)
        curvature = self.weights * (chances * (1 - chances)).sum(axis=0)
        shape = np.diag(chances @ self.weights) - chances * self.weights @ chances.T
        scales, axes = np.linalg.eigh(shape / curvature.sum())
        design = self._design(fit.questions)
        errors = axes.T @ (self.targets - chances) * self.weights
        factors = np.vstack([errors, design * curvature]).astype(self.terms.dtype)
        slopes, shared = np.split(factors @ self.terms.T, [n_segments])
        gram = design * curvature @ design.T + n_segments * np.eye(len(design))
        own = self._squares @ curvature.astype(self.terms.dtype)
        new = own - (shared * np.linalg.solve(gram, shared)).sum(axis=0)
        information = np.outer(scales, new).clip(0)
        gains = (slopes**2 / 2 - information) / (information + 1)
        return np.bincount(self._owners, gains.sum(axis=0), len(self.sizes))

    def _fit(self, questions: Sequence[int], near: Regression | None) -> Regression:
        """L-BFGS from the fit `near`, in coordinates in which the loss is about round there."""
        design, (start, chances) = self._design(questions), self._start(questions, near)
        spreads = np.sqrt(self.weights * chances * (1 - chances))
        grams = np.array([(own := design * spread) @ own.T for spread in spreads])
        roots = np.linalg.inv(np.linalg.cholesky(grams + np.eye(len(design))))
        observed = self.targets * self.weights @ design.T

        def moved(step: Array) -> Array:
            return start + np.einsum("sji,sj->si", roots, step.reshape(start.shape))

        def loss(step: Array) -> tuple[float, Array]:
            coefficients = moved(step)
            chances, normaliser = _softmax(coefficients @ design)
            value = self.weights @ normaliser + np.vdot(coefficients / 2 - observed, coefficients)
            slope = chances * self.weights @ design.T - observed + coefficients
            return value, np.einsum("sij,sj->si", roots, slope).ravel()

        options = {"gtol": 0.03, "maxiter": 100}  # in standard errors
        found = minimize(loss, np.zeros(start.size), jac=True, method="L-BFGS-B", options=options)
        coefficients = moved(found.x)
        n_free = (start.size - np.square(roots).sum()) * (1 - 1 / len(start))
        risk = found.fun - np.square(coefficients).sum() / 2 + n_free
        return Regression(tuple(questions), coefficients, _softmax(coefficients @ design)[0], risk)

    def _start(self, questions: Sequence[int], near: Regression | None) -> tuple[Array, Array]:
        start = np.zeros((len(self.targets), 1 + self.sizes[[*questions]].sum()))
        if near is None:
            return start, np.full(self.targets.shape, 1 / len(start))
        known = np.zeros((len(start), len(self.terms)))
        known[:, self._terms_of(near.questions)] = near.coefficients[:, 1:]
        start[:, 0], start[:, 1:] = near.coefficients[:, 0], known[:, self._terms_of(questions)]
        return start, near.probabilities

    def _design(self, questions: Sequence[int]) -> Array:
        intercept = np.full(len(self.weights), _INTERCEPT)
        return np.vstack([intercept, self.terms[self._terms_of(questions)]])

    def _terms_of(self, questions: Sequence[int]) -> list[int]:
        return [term for own in questions for term in np.flatnonzero(self._owners == own).tolist()]

    @cached_property
    def _owners(self) -> Array:
        return owners_of(starts_of(self.sizes))

    @cached_property
    def _squares(self) -> Array:
        return np.square(self.terms)


def _softmax(scores: Array) -> tuple[Array, Array]:
    """Of (segments, rows): the probabilities, and the logarithm of what they were divided by."""
    highest = scores.max(axis=0)
    odds = np.exp(scores - highest)
    total = odds.sum(axis=0)
    return odds / total, highest + np.log(total)
