"""Synthetic tables for the quality benchmark: each has a trait that the real sets may lack."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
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
