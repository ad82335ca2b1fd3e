"""Tables drawn from known mixtures, on which the Bayes rule says what can be reached."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

N_ROWS, LEAST_SHARE = 3000, 0.1
MOSTLY_BLANK, KEPT = 0.2, 0.2  # the share of such rows, and of their cells that stay


class Drawn(NamedTuple):
    table: pd.DataFrame
    classes: np.ndarray
    bayes: np.ndarray  # (rows, classes) the true posterior

    @property
    def bayes_accuracy(self) -> float:
        return float(np.mean(self.bayes.argmax(axis=1) == self.classes))


def _shares(n_classes: int, rng: np.random.Generator) -> np.ndarray:
    return LEAST_SHARE + (1 - LEAST_SHARE * n_classes) * rng.dirichlet(np.ones(n_classes))


def _answered(n_columns: int, rng: np.random.Generator) -> np.ndarray:
    return (rng.random((N_ROWS, 1)) > MOSTLY_BLANK) | (rng.random((N_ROWS, n_columns)) < KEPT)


def _posterior(logs: np.ndarray) -> np.ndarray:
    odds = np.exp(logs - logs.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


def from_latent_classes(shares: np.ndarray, levels: list[np.ndarray], seed: int) -> Drawn:
    """`levels` has each column's probabilities, shape (classes, levels)."""
    rng = np.random.default_rng(seed)
    classes, answered = rng.choice(len(shares), N_ROWS, p=shares), _answered(len(levels), rng)
    logs, table = np.tile(np.log(shares), (N_ROWS, 1)), {}
    for column, chances in enumerate(levels):
        codes = (chances[classes].cumsum(axis=1)[:, :-1] < rng.random((N_ROWS, 1))).sum(axis=1)
        logs += np.log(chances.T[codes] + 1e-300) * answered[:, [column]]
        names = list("abcdefghijkl"[: chances.shape[1]])
        table[f"q{column}"] = pd.Categorical.from_codes(
            np.where(answered[:, column], codes, -1), names
        )
    return Drawn(pd.DataFrame(table), classes, _posterior(logs))


def _at_accuracy(draw: Callable[[float], Drawn], accuracy: float) -> Drawn:
    """`draw` takes a strength, with which the Bayes accuracy rises."""
    low, high = 0.02, 10.0
    for _ in range(10):
        drawn = draw(middle := np.sqrt(low * high))
        low, high = (middle, high) if drawn.bayes_accuracy < accuracy else (low, middle)
    return drawn


def latent_classes(seed: int) -> Drawn:
    """10 to 40 columns of 2 to 5 levels, 2 to 6 classes, and a Bayes accuracy of .7 to .9."""
    rng = np.random.default_rng(seed)
    n_classes, n_levels = rng.integers(2, 7), rng.choice([2, 2, 3, 4, 5])
    shares = _shares(n_classes, rng)
    usual = rng.normal(0, 0.5, (rng.integers(10, 41), 1, n_levels))
    own = rng.normal(size=(len(usual), n_classes, n_levels))

    def draw(strength: float) -> Drawn:
        odds = np.exp(usual + strength * own)
        return from_latent_classes(shares, list(odds / odds.sum(axis=2, keepdims=True)), seed)

    return _at_accuracy(draw, rng.uniform(max(0.7, min(shares.max() + 0.05, 0.89)), 0.9))


def correlated_normals(seed: int) -> Drawn:
    """The same for numbers that correlate within a class: evenly, in a chain, or by 3 factors."""
    rng = np.random.default_rng(seed)
    n_classes, width = rng.integers(2, 7), rng.integers(10, 41)
    shares, apart = _shares(n_classes, rng), np.abs(np.subtract.outer(*[np.arange(width)] * 2))
    rho, loadings = rng.uniform(0.3, 0.7), rng.normal(0, 0.5, (width, 3))
    covariance = [rho ** (apart > 0), rho**apart, loadings @ loadings.T + np.eye(width)][seed % 3]
    classes, answered = rng.choice(n_classes, N_ROWS, p=shares), _answered(width, rng)
    noise, means = (
        rng.multivariate_normal(np.zeros(width), covariance, N_ROWS),
        rng.normal(size=(n_classes, width)),
    )
    precisions = np.linalg.inv(
        np.where(answered[:, None] & answered[..., None], covariance, np.eye(width))
    )

    def draw(strength: float) -> Drawn:
        points = noise + strength * means[classes]
        offsets = (points[:, None] - strength * means) * answered[:, None]
        logs = np.log(shares) - np.sum(offsets @ precisions * offsets, axis=2) / 2
        table = pd.DataFrame(np.where(answered, points, np.nan)).add_prefix("x")
        return Drawn(table, classes, _posterior(logs))

    return _at_accuracy(draw, rng.uniform(max(0.7, min(shares.max() + 0.05, 0.89)), 0.9))
