"""Seeded generators of tables with planted clusters. All of this data is synthetic."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from sfumato.arrays import Array, spans


class Planted(NamedTuple):
    """Levels drawn around one template for each cluster."""

    table: Array  # (rows, columns) uint8 levels, or float32 with NaN if cells are missing
    labels: Array  # (rows,)
    templates: Array  # (clusters, informative columns)
    informative: Array  # positions of the columns that follow the templates

    def frame(self) -> pd.DataFrame:
        """The table with categorical columns `q0`, `q1`, ... of levels `L0`, `L1`, ..."""
        codes = np.nan_to_num(self.table, nan=-1) if self.table.dtype.kind == "f" else self.table
        levels = pd.CategoricalDtype([f"L{level}" for level in range(int(codes.max()) + 1)])
        narrow = np.int8 if len(levels.categories) < 128 else np.int16
        columns = {
            f"q{position}": pd.Categorical.from_codes(column.astype(narrow), dtype=levels)
            for position, column in enumerate(codes.T)
        }
        return pd.DataFrame(columns, copy=False)

    def bayes_labels(self) -> Array:
        """The best possible guess: the template that each row matches most often."""
        cells = self.table[:, self.informative]
        return np.argmax([(cells == template).sum(axis=1) for template in self.templates], axis=0)


def make_categorical(
    n_rows: int = 1000,
    n_columns: int = 40,
    n_clusters: int = 3,
    *,
    n_levels: int = 4,
    n_informative: int | None = None,
    fidelity: float = 0.6,
    missing: float = 0.0,
    random_state: int | None = 0,
) -> Planted:
    """An informative cell copies its cluster's template with probability `fidelity`.

    Every other cell is drawn evenly from all levels, and so may match the template by chance.
    Each cell is then missing with probability `missing`.
    """
    rng = np.random.default_rng(random_state)
    informative = np.sort(rng.choice(n_columns, n_informative or n_columns, replace=False))
    templates = rng.integers(n_levels, size=(n_clusters, len(informative)), dtype=np.uint8)
    labels = rng.integers(n_clusters, size=n_rows)
    table = np.empty((n_rows, n_columns), np.float32 if missing else np.uint8)
    for rows in spans(n_rows, 2**21 // n_columns):
        part = table[rows]
        part[:] = rng.integers(n_levels, size=part.shape, dtype=np.uint8)
        follows = rng.random((len(part), len(informative)), np.float32) < fidelity
        part[:, informative] = np.where(follows, templates[labels[rows]], part[:, informative])
        if missing:
            part[rng.random(part.shape, np.float32) < missing] = np.nan
    return Planted(table, labels, templates, informative)


def make_bits(
    n_rows: int = 150,
    n_columns: int = 300,
    n_clusters: int = 3,
    *,
    flipped: float = 0.25,
    random_state: int | None = 0,
) -> tuple[Array, Array]:
    """Copies of random bit templates with a share of the bits flipped, and their labels."""
    fidelity = 1 - 2 * flipped  # half of the redrawn bits come out unchanged
    planted = make_categorical(
        n_rows, n_columns, n_clusters, n_levels=2, fidelity=fidelity, random_state=random_state
    )
    return planted.table, planted.labels


def make_counts(
    n_rows: int = 1000,
    n_terms: int = 2000,
    n_clusters: int = 4,
    *,
    length: int = 50,
    topical: float = 0.25,
    random_state: int | None = 0,
) -> tuple[csr_array, Array]:
    """Word counts of documents of `length` words, and their labels.

    Words follow Zipf's law. A share `topical` of them follow the cluster's own ranking of terms.
    """
    rng = np.random.default_rng(random_state)
    labels = rng.integers(n_clusters, size=n_rows)
    rankings = np.array([rng.permutation(n_terms) for _ in range(n_clusters + 1)], np.int32)
    terms = np.empty((n_rows, length), np.int32)
    offset = 30  # flattens the head of the law, as dropping stop words does
    for rows in spans(n_rows, 2**21 // length):
        shape = terms[rows].shape
        ranks = (offset * ((n_terms / offset + 1) ** rng.random(shape) - 1)).astype(np.int32)
        sources = np.where(rng.random(shape) < topical, labels[rows, None], n_clusters)
        terms[rows] = rankings[sources, ranks]
    starts = np.arange(n_rows + 1) * length
    starts = starts.astype(np.int32) if starts[-1] < 2**31 else starts
    counts = csr_array((np.ones(terms.size, np.int32), terms.ravel(), starts), (n_rows, n_terms))
    counts.sum_duplicates()
    return counts, labels


def add_outliers(
    points: Array, n_outliers: int = 30, *, reach: float = 15.0, random_state: int | None = 0
) -> Array:
    """`points`, then outliers drawn evenly from within `reach` of their mean in each column."""
    offsets = np.random.default_rng(random_state).uniform(
        -reach, reach, (n_outliers, points.shape[1])
    )
    return np.vstack([points, points.mean(axis=0) + offsets])


_AGREEMENT = ["Strongly disagree", "Disagree", "Neutral", "Agree", "Strongly agree"]
# Each question's levels, whether they are ordered, and the favourite of each of four segments.
_QUESTIONS: dict[str, tuple[list[str], bool, tuple[int, ...] | None]] = {
    "Age": (["18-29", "30-44", "45-59", "60+"], True, (0, 1, 3, 2)),
    "Home": (["Rents", "Owns", "Lives with family"], False, (0, 1, 1, 0)),
    "Area": (["City centre", "Suburb", "Small town", "Countryside"], False, (0, 1, 3, 2)),
    "Main transport": (["Bicycle", "Car", "Bus", "Train", "On foot"], False, (0, 1, 1, 2)),
    "Shops at": (["Market", "Supermarket", "Discounter", "Online"], False, (3, 1, 0, 2)),
    "Children at home": (["No", "Yes"], False, (0, 1, 0, 0)),
    "Has a garden": (["No", "Yes"], False, (0, 1, 1, 0)),
    "Price matters most": (_AGREEMENT, True, (1, 2, 1, 4)),
    "Likes trying new things": (_AGREEMENT, True, (4, 2, 0, 1)),
    "Short of time": (_AGREEMENT, True, (3, 4, 0, 2)),
    "Favourite season": (["Spring", "Summer", "Autumn", "Winter"], False, None),
    "Handedness": (["Right", "Left"], False, None),
}


def make_survey(
    n_rows: int = 600, *, missing: float = 0.03, random_state: int | None = 0
) -> tuple[pd.DataFrame, Array]:
    """A shopping survey of four segments as an analyst would hold it, and the segments.

    It has an ID, nominal and ordered answers, two measurements, gaps and two irrelevant questions.
    """
    rng = np.random.default_rng(random_state)
    labels = rng.choice(4, n_rows, p=[0.32, 0.28, 0.22, 0.18])
    table = pd.DataFrame({"Respondent ID": np.arange(1001, 1001 + n_rows)})
    for question, (levels, ordered, favourites) in _QUESTIONS.items():
        codes = rng.integers(len(levels), size=n_rows)
        if favourites is not None:
            favourite = np.array(favourites)[labels]
            near = np.round(favourite + rng.normal(0, 0.5 * ordered, n_rows)).clip(
                0, len(levels) - 1
            )
            codes = np.where(rng.random(n_rows) < 0.75, near.astype(int), codes)
        codes[rng.random(n_rows) < missing] = -1
        table[question] = pd.Categorical.from_codes(codes, levels, ordered)
    spend = np.array([70, 160, 95, 50])[labels] * rng.lognormal(0, 0.25, n_rows)
    table["Weekly spend"] = np.round(spend, 2)
    table["Meals out a month"] = rng.poisson(np.array([9, 4, 2, 1])[labels])
    return table, labels
