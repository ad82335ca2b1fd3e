"""Synthetic tables for the quality benchmark: each has a trait that the real sets may lack."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial.distance import pdist
from sklearn.datasets import load_iris

from benchmarks.suite import Dataset
from sfumato.datasets import add_outliers, make_categorical, make_counts

# Shapes of the tables on which the number of clusters is to be found.
SHAPES: dict[str, dict[str, Any]] = {
    "1,000 x 40": {"n_rows": 1000, "n_columns": 40, "fidelity": 0.5},
    "600 x 20": {"n_rows": 600, "n_columns": 20, "fidelity": 0.6},
    "300 x 100, weak": {"n_rows": 300, "n_columns": 100, "fidelity": 0.35},
    "2,000 x 300, 30 informative": {
        "n_rows": 2000, "n_columns": 300, "n_informative": 30, "fidelity": 0.5,
    },
    "1,000 x 60 yes/no, 20% missing": {
        "n_rows": 1000, "n_columns": 60, "n_levels": 2, "missing": 0.2,
    },
}  # fmt: skip


def shuffled(table: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Each column in an order of its own."""
    rng = np.random.default_rng(seed)
    return pd.DataFrame({name: rng.permutation(column) for name, column in table.items()})


def stress_sets() -> Iterator[Dataset]:
    """Tables that each need one step of the recipe. Their family is their name."""
    rng, iris = np.random.default_rng(0), load_iris(as_frame=True)

    def named(name: str, table: Any, classes: Any) -> Dataset:
        return Dataset(name, name, table, np.asarray(classes))

    few = make_categorical(2000, 500, 5, n_informative=20, fidelity=0.45)
    yield named("20 of 500", few.frame(), few.labels)
    unrelated = {name: rng.choice(["yes", "no"], 150) for name in ("a", "b")}
    yield named("Iris + yes/no", iris.data.assign(**unrelated), iris.target)
    classes = rng.integers(3, size=500)
    logarithms = rng.normal(0, 1.5, (3, 8))[classes] + rng.normal(size=(500, 8))
    yield named("long tails", np.exp(logarithms), classes)
    classes, habits = rng.integers(4, size=1000), rng.normal(0, 0.8, (1000, 1))
    opinions = rng.normal(3, 0.7, (4, 25))[classes] + habits + rng.normal(size=(1000, 25))
    yield named("yea-sayers", np.clip(np.round(opinions), 1, 5), classes)
    # The two wild rows take the first class, which costs every variant the same.
    wild = add_outliers(iris.data.to_numpy(), 2, reach=30)
    yield named("Iris + 2 wild", wild, np.append(iris.target, [0, 0]))
    yield named("20,000 documents", *make_counts(20_000, 20_000, 10, length=60))


def _yes_no_items(rng: np.random.Generator, n_rows: int) -> tuple[Any, int]:
    n_items = int(rng.integers(4, 9))
    n_classes = 2 if n_items < 6 else int(rng.integers(2, 4))
    own = np.arange(n_items) % n_classes == rng.integers(n_classes, size=(n_rows, 1))
    answers = rng.random(own.shape) < np.where(own, 0.87, 0.13)
    return pd.DataFrame(np.where(answers, "yes", "no")), n_classes


def _blobs(rng: np.random.Generator, n_rows: int, n_lines: int) -> tuple[Any, int]:
    centres = np.argwhere(np.ones((rng.integers(2, 7 if n_lines == 1 else 5), n_lines)))
    points = centres[rng.integers(len(centres), size=n_rows)] * rng.uniform(4.2, 8)
    return points + rng.normal(size=points.shape), len(centres)


def _unequal(rng: np.random.Generator, n_rows: int, kind: str) -> tuple[Any, int]:
    classes, shape = rng.choice(3, n_rows, p=[0.8, 0.15, 0.05]), (n_rows, rng.integers(15, 41))
    if kind == "numbers":
        return rng.normal(0, 0.8, (3, shape[1]))[classes] + rng.normal(size=shape), 3
    own, noise = rng.integers(4, size=(3, shape[1]))[classes], rng.integers(4, size=shape)
    return pd.DataFrame(np.where(rng.random(shape) < 0.55, own, noise)).astype("category"), 3


def _many(rng: np.random.Generator, n_rows: int, n_clusters: int) -> tuple[Any, int]:
    n_rows = max(n_rows, 30 * n_clusters)
    if rng.random() < 0.5:
        centres = rng.normal(0, 1.5, (n_clusters, 30))[rng.integers(n_clusters, size=n_rows)]
        return centres + rng.normal(size=centres.shape), n_clusters
    return make_categorical(n_rows, 60, n_clusters, random_state=rng).frame(), n_clusters


def _of_shape(rng: np.random.Generator, _: int, shape: dict[str, Any]) -> tuple[Any, int]:
    n_clusters = int(rng.integers(2, 13))
    return make_categorical(n_clusters=n_clusters, random_state=rng, **shape).frame(), n_clusters


def _shaped(rng: np.random.Generator, n_rows: int, shape: str) -> tuple[Any, int]:
    """Two to five groups whose nearest centres are 7 to 9 standard deviations apart."""
    n_clusters, size = int(rng.integers(2, 6)), (n_rows, int(rng.integers(3, 11)))
    classes, centres = rng.integers(n_clusters, size=n_rows), rng.normal(size=(n_clusters, size[1]))
    if rng.random() < 0.3:  # in a row, along one column
        centres = np.outer(np.arange(n_clusters), np.arange(size[1]) == 0)
    centres = centres * rng.uniform(7, 9) / pdist(centres).min()
    if shape == "flat":
        offsets = rng.uniform(-1.7, 1.7, size)
    elif shape == "skewed":
        offsets = rng.gamma(4, 0.5, size)
    elif shape == "heavy tails":
        offsets = rng.standard_t(4, size) / 2**0.5
    elif shape == "unequal spread":
        offsets = (
            rng.normal(size=size)
            * rng.permutation(np.geomspace(0.3, 1.3, n_clusters))[classes, None]
        )
    else:  # normal, but for three stray rows
        offsets = rng.normal(size=size)
        offsets[:3, -1] += 15
    return centres[classes] + offsets, n_clusters


def _customers(rng: np.random.Generator, n_rows: int) -> tuple[Any, int]:
    """Recency, frequency and spend of three segments."""
    classes = rng.choice(3, n_rows, p=rng.dirichlet([20, 14, 6]))
    logs = np.array([[5, 0, 4.5], [3.5, 1.5, 6.5], [2.2, 2.8, 8.5]]) + rng.normal(0, 0.1, (3, 3))
    recency, rate, spend = rng.lognormal(logs[classes], [0.55, 0.4, 0.6]).T
    return np.column_stack([recency.round(), 1 + rng.poisson(rate), spend.round(2)]), 3


_SHAPED = "flat", "skewed", "heavy tails", "unequal spread", "stray rows"
_KINDS = {name: partial(_of_shape, shape=shape) for name, shape in SHAPES.items()} | {
    "4 to 8 yes/no items": _yes_no_items,
    "blobs in a row": partial(_blobs, n_lines=1),
    "blobs on a grid": lambda rng, n_rows: _blobs(rng, n_rows, int(rng.integers(2, 4))),
    "80/15/5, levels": partial(_unequal, kind="levels"),
    "80/15/5, numbers": partial(_unequal, kind="numbers"),
    "30 clusters": partial(_many, n_clusters=30),
    "60 clusters": partial(_many, n_clusters=60),
    **{shape: partial(_shaped, shape=shape) for shape in _SHAPED},
    "customers": _customers,
}


def with_known_number(
    seeds: Iterable[int], only: list[str] | None = None
) -> Iterator[tuple[str, Any, int]]:
    """Each kind's name, a table of that kind, and its number of clusters."""
    for position, (name, draw) in enumerate(_KINDS.items()):
        for seed in seeds if not only or name in only else ():
            rng = np.random.default_rng([position, seed])
            yield name, *draw(rng, int(500 * 12 ** rng.random()))
