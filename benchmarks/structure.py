"""The verdict on structure, over seeded families of tables whose truth is known.

python -m benchmarks.structure [--tables 40] [--first-seed 1000] [--data FOLDER]
"""

import argparse
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from benchmarks.suite import load_suite
from sfumato import WeightedKernelFCM

ROWS = 300, 600, 1200, 2500, 5000
BAYES_ACCURACY = 0.95
Rng = np.random.Generator


def noise(n_rows: int, rng: Rng) -> np.ndarray:
    """Independent ratings, yes/no answers, or normal, even or skewed numbers."""
    shape = n_rows, rng.integers(5, 41)
    return [
        lambda: rng.integers(1, 6, shape),
        lambda: (rng.random(shape) < rng.uniform(0.2, 0.8, shape[1])).astype(int),
        lambda: rng.normal(size=shape),
        lambda: rng.random(shape),
        lambda: rng.lognormal(size=shape),
    ][rng.integers(5)]()


def weighted_noise(n_rows: int, rng: Rng) -> tuple[np.ndarray, np.ndarray]:
    return noise(n_rows, rng), rng.integers(1, rng.integers(4, 7), n_rows)


def noise_with_duplicates(n_rows: int, rng: Rng) -> np.ndarray:
    table = noise(n_rows, rng)
    return np.vstack([table, table[rng.integers(n_rows // 20, size=n_rows // 10)]])


def population_with_relatives(n_rows: int, rng: Rng) -> np.ndarray:
    """Genotypes, with one to three pairs of parent and child. A fifth of the rows, for time."""
    chances = rng.uniform(0.1, 0.9, 2000)
    table = (rng.random((2, max(n_rows // 5, 150), len(chances))) < chances).sum(axis=0)
    for parent in range(rng.integers(1, 4)):
        table[-1 - parent] = rng.binomial(1, table[parent] / 2) + rng.binomial(1, chances)
    return table.astype(np.int8)


def noise_with_break_offs(n_rows: int, rng: Rng) -> np.ndarray:
    """Some rows lack the last columns. In a split ballot, the others lack the first."""
    table = noise(n_rows, rng).astype(float)
    cut, half = int(n_rows * rng.uniform(0.05, 0.5)), table.shape[1] // 2
    table[:cut, half:] = np.nan
    table[cut:, : half * rng.integers(2)] = np.nan
    return table


def noise_with_odd_rows(n_rows: int, rng: Rng) -> np.ndarray:
    """One row far out, and 2.5% copies of another."""
    table = rng.normal(size=(n_rows, rng.integers(5, 41)))
    table[: n_rows // 40], table[-1] = table[0], rng.uniform(4, 10)
    return table


def noise_with_dummies(n_rows: int, rng: Rng) -> np.ndarray:
    """Beside one category as 0/1 columns, of which the first may be left out."""
    count = rng.integers(3, 9)
    dummies = np.eye(count)[rng.integers(count, size=n_rows), rng.integers(2) :]
    return np.hstack([dummies, noise(n_rows, rng)])


def rankings(n_rows: int, rng: Rng) -> np.ndarray:
    """Of 4 to 12 items, which differ in appeal in half of the tables."""
    appeal = rng.normal(0, 0.5 * rng.integers(2), rng.integers(4, 13))
    return rng.normal(appeal, 1, (n_rows, len(appeal))).argsort(axis=1).argsort(axis=1) + 1


def compositions(n_rows: int, rng: Rng) -> np.ndarray:
    return rng.dirichlet(rng.uniform(0.5, 2, rng.integers(3, 13)) * rng.choice([0.5, 2]), n_rows)


def one_topic(n_rows: int, rng: Rng) -> csr_array:
    """Documents of very uneven lengths. Half of the rows, for time."""
    lengths = rng.lognormal(rng.uniform(3, 5), rng.uniform(0.5, 1), (n_rows // 2, 1))
    words = 1 / np.arange(1, 1001)
    return csr_array(rng.poisson(lengths * words / words.sum()))


def _covariance(width: int, rng: Rng) -> np.ndarray:
    """Columns that correlate evenly, in a chain, or by one to five factors."""
    apart, rho = np.abs(np.subtract.outer(*[np.arange(width)] * 2)), rng.uniform(0.3, 0.7)
    loadings = rng.normal(0, 0.7, (width, rng.integers(1, 6)))
    return [rho ** (apart > 0), rho**apart, loadings @ loadings.T + np.eye(width)][rng.integers(3)]


def cloud(n_rows: int, rng: Rng) -> np.ndarray:
    width = rng.integers(4, 31)
    return rng.multivariate_normal(np.zeros(width), _covariance(width, rng), n_rows)


def rated_cloud(n_rows: int, rng: Rng) -> np.ndarray:
    """Cut to scales of 2 to 7 points, with floors and ceilings."""
    points, top = cloud(n_rows, rng), rng.choice([2, 4, 5, 5, 7])
    points = points / points.std(axis=0) + rng.normal(0, 0.5, points.shape[1])
    return np.round((top + 1) / 2 + points * top * rng.uniform(0.2, 0.35)).clip(1, top)


def skewed_cloud(n_rows: int, rng: Rng) -> np.ndarray:
    points = cloud(n_rows, rng)
    return np.exp(points / points.std(axis=0) * rng.uniform(0.3, 1))


def _classes(n_rows: int, rng: Rng) -> tuple[np.ndarray, np.ndarray]:
    count = rng.integers(2, 7)
    shares = 0.1 + (1 - 0.1 * count) * rng.dirichlet(np.full(count, 2))
    return shares, rng.choice(count, n_rows, p=shares)


def _at_accuracy(draw: Callable[[float], tuple[Any, np.ndarray]]) -> Any:
    """`draw` takes a strength, and gives a table and its log odds (rows, classes)."""
    low, high = 0.02, 20.0
    for _ in range(10):
        table, logs = draw(middle := np.sqrt(low * high))
        accuracy = np.mean(1 / np.exp(logs - logs.max(axis=1, keepdims=True)).sum(axis=1))
        low, high = (middle, high) if accuracy < BAYES_ACCURACY else (low, middle)
    return table


def latent_classes(n_rows: int, rng: Rng) -> pd.DataFrame:
    (shares, classes), width = _classes(n_rows, rng), rng.integers(8, 31)
    own = rng.normal(size=(len(shares), width, rng.choice([2, 2, 3, 4, 5])))
    usual, luck = rng.normal(0, 0.5, own.shape[1:]), rng.random((n_rows, width, 1))

    def draw(strength: float) -> tuple[np.ndarray, np.ndarray]:
        odds = np.exp(usual + strength * own)
        chances = odds / odds.sum(axis=2, keepdims=True)
        codes = (chances.cumsum(axis=2)[classes, :, :-1] < luck).sum(axis=2)
        return codes, np.log(shares) + np.log(chances)[:, np.arange(width), codes].sum(axis=2).T

    return pd.DataFrame(np.array(list("vwxyz"))[_at_accuracy(draw)])


def normal_classes(n_rows: int, rng: Rng) -> np.ndarray:
    """Round in half of the tables, and with correlated columns in the others."""
    (shares, classes), width = _classes(n_rows, rng), rng.integers(2, 21)
    root = np.linalg.cholesky(_covariance(width, rng) if rng.random() < 0.5 else np.eye(width))
    means = np.linalg.solve(root, rng.normal(size=(width, len(shares)))).T
    luck = rng.normal(size=(n_rows, width))

    def draw(strength: float) -> tuple[np.ndarray, np.ndarray]:
        points = luck + strength * means[classes]
        distances = np.square(points[:, None] - strength * means).sum(axis=2)
        return points @ root.T, np.log(shares) - distances / 2

    return _at_accuracy(draw)


def age_groups(n_rows: int, rng: Rng) -> np.ndarray:
    """Two narrow peaks in one column of whole numbers, beside noise."""
    ages = rng.normal(25 + 40 * rng.integers(2, size=n_rows), rng.uniform(1.5, 4))
    return np.column_stack([ages.round(), rng.normal(size=(n_rows, rng.integers(2, 8)))])


def small_cloud(n_rows: int, rng: Rng) -> np.ndarray:
    """40 to 196 rows."""
    return cloud(30 + n_rows // 30, rng)


def wide_cloud(n_rows: int, rng: Rng) -> np.ndarray:
    """100 to 600 yes/no columns that follow one to three strong trends, in at most 600 rows."""
    n_rows, width, n_trends = min(n_rows, 600), rng.choice([100, 300, 600]), rng.integers(1, 4)
    points = rng.normal(size=(n_rows, n_trends)) @ rng.normal(0, 0.9, (n_trends, width))
    return (points + rng.normal(size=points.shape) > rng.normal(0, 0.5, width)).astype(int)


FAMILIES: dict[Callable[[int, Rng], Any], str] = {
    noise: "none",
    weighted_noise: "none",
    noise_with_duplicates: "none",
    population_with_relatives: "none",
    noise_with_break_offs: "none",
    noise_with_odd_rows: "none",
    noise_with_dummies: "none",
    rankings: "none",
    compositions: "none",
    one_topic: "none",
    cloud: "continuum",
    rated_cloud: "continuum",
    skewed_cloud: "continuum",
    small_cloud: "continuum",
    wide_cloud: "continuum",
    latent_classes: "groups",
    normal_classes: "groups",
    age_groups: "groups",
}


def verdict_on(table: Any, weights: np.ndarray | None = None) -> str:
    with warnings.catch_warnings(action="ignore"):
        return WeightedKernelFCM(random_state=0).fit(table, sample_weight=weights).structure_


def verdict_for(family: Callable[[int, Rng], Any], seed: int) -> str:
    drawn = family(ROWS[seed % len(ROWS)], np.random.default_rng(seed))
    return verdict_on(*drawn) if isinstance(drawn, tuple) else verdict_on(drawn)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=40, help="of each family")
    parser.add_argument("--first-seed", type=int, default=1000, help="tuning used those below 50")
    parser.add_argument("--data", type=Path, help="judge this folder's labelled sets instead")
    given = parser.parse_args()
    if given.data:
        verdicts = pd.Series({each.name: verdict_on(each.table) for each in load_suite(given.data)})
        for verdict, names in verdicts.groupby(verdicts).groups.items():
            print(f"{verdict} ({len(names)}): {', '.join(names)}")
        return
    print("| Family | Truth | none | continuum | groups | Right |\n" + "|---" * 6 + "|")
    for family, truth in FAMILIES.items():
        found = [verdict_for(family, given.first_seed + seed) for seed in range(given.tables)]
        counts = " | ".join(str(found.count(each)) for each in ("none", "continuum", "groups"))
        name, right = family.__name__.replace("_", " "), found.count(truth) / len(found)
        print(f"| {name} | {truth} | {counts} | {right:.0%} |", flush=True)


if __name__ == "__main__":
    main()
