"""The labelled data sets of the quality benchmark, and the scores of a clustering on them."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score


class Dataset(NamedTuple):
    name: str
    family: str  # mixed, categorical, numeric, genotype, wide or text
    table: Any  # a DataFrame, or CSR counts for text
    classes: np.ndarray  # (rows,) integers from 0

    @property
    def n_classes(self) -> int:
        return int(self.classes.max()) + 1


def load_suite(folder: Path, only: list[str] | None = None) -> Iterator[Dataset]:
    """Yield the sets listed in the folder's peer-scores.csv; `only` names sets or families."""
    for name, family in listed_scores(folder)["family"].items():
        if not only or {name, family} & set(only):
            table, labels = read_dataset(folder, name)
            yield Dataset(name, family, table, pd.factorize(labels)[0])


def listed_scores(folder: Path) -> pd.DataFrame:
    """By set: its family, and the adjusted Rand index of each peer that was run on it."""
    return pd.read_csv(folder / "peer-scores.csv", index_col="dataset")


def read_dataset(folder: Path, name: str) -> tuple[Any, np.ndarray]:
    if (folder / f"{name}.npz").exists():
        labels = (folder / f"{name}.labels.txt").read_text().splitlines()
        return sparse.load_npz(folder / f"{name}.npz").tocsr(), np.array(labels)
    table = pd.read_csv(folder / f"{name}.csv", na_values=["?", "NA"], keep_default_na=False)
    return table.drop(columns="label"), table["label"].to_numpy()


def harden(labels: np.ndarray) -> np.ndarray:
    """Labels (rows,) as memberships of 0 and 1 (rows, clusters)."""
    return np.eye(labels.max() + 1)[labels]


def score(membership: np.ndarray, classes: np.ndarray) -> dict[str, float]:
    """ARI, NMI, accuracy and Brier scores, after the best one-to-one matching to the classes.

    The Brier score is the squared distance to the true class's one-hot vector: 0 is perfect and 2
    is certain and wrong. `brier_hard` is that of the hard labels.
    """
    labels = membership.argmax(axis=1)
    size = max(membership.shape[1], classes.max() + 1)
    counts = np.zeros((size, size))
    np.add.at(counts, (classes, labels), 1)
    cluster_of_class = linear_sum_assignment(-counts)[1]
    truth = np.eye(size)[cluster_of_class[classes]]
    padded = np.pad(membership, ((0, 0), (0, size - membership.shape[1])))
    accuracy = float((cluster_of_class[classes] == labels).mean())
    return {
        "ari": float(adjusted_rand_score(classes, labels)),
        "nmi": float(normalized_mutual_info_score(classes, labels)),
        "accuracy": accuracy,
        "brier": float(((padded - truth) ** 2).sum(axis=1).mean()),
        "brier_hard": 2 * (1 - accuracy),
    }
