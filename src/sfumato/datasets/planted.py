"""Tables of categories, bits, counts and survey answers."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from sfumato.arrays import Array, spans

_AGREEMENT = ["Strongly disagree", "Disagree", "Neutral", "Agree", "Strongly agree"]
# Each question's levels, whether they are ordered, and the modal level of each of four segments.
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


class Planted(NamedTuple):
    """Levels drawn around one template for each cluster: the result of `make_categorical`.

    Attributes
    ----------
    table : ndarray of shape (n_rows, n_columns)
        Levels from 0 as uint8, or as float32 with NaN if cells are missing.
    labels : ndarray of shape (n_rows,)
        Each row's planted cluster.
    templates : ndarray of shape (n_clusters, n_informative)
        Each cluster's level in each informative column.
    informative : ndarray of shape (n_informative,)
        The positions of the columns that follow the templates.

    Examples
    --------
    >>> import sfumato
    >>> planted = sfumato.datasets.make_categorical(100, 3)
    >>> list(planted.frame().columns), planted.bayes_labels().shape
    (['q0', 'q1', 'q2'], (100,))
    """

    table: Array
    labels: Array
    templates: Array
    informative: Array

    def frame(self) -> pd.DataFrame:
        """The table with categorical columns `q0`, `q1`, ... of levels `L0`, `L1`, ..."""
        codes = np.nan_to_num(self.table, nan=-1) if self.table.dtype.kind == "f" else self.table
        levels = pd.CategoricalDtype([f"L{level}" for level in range(int(codes.max()) + 1)])
        code_type = np.int8 if len(levels.categories) < 128 else np.int16
        columns = {
            f"q{position}": pd.Categorical.from_codes(column.astype(code_type), dtype=levels)
            for position, column in enumerate(codes.T)
        }
        return pd.DataFrame(columns, copy=False)

    def bayes_labels(self) -> Array:
        """The Bayes-optimal labels: the template that each row matches most often."""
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
    """A table of unordered levels, drawn around one template for each cluster.

    Parameters
    ----------
    n_rows : int, default=1000
        The number of rows.
    n_columns : int, default=40
        The number of columns.
    n_clusters : int, default=3
        The number of clusters. Each is as likely as the others.
    n_levels : int, default=4
        The levels of each column, at most 256.
    n_informative : int, default=None
        How many columns follow the templates; all by default.
    fidelity : float, default=0.6
        The chance that an informative cell copies its cluster's template. Every other cell is
        drawn uniformly from all levels, and so may match the template by chance.
    missing : float, default=0.0
        The chance that a cell is missing.
    random_state : int or None, default=0
        One seed gives one table. None follows `numpy.random.seed`.

    Returns
    -------
    Planted
        The `table`, its `labels`, the `templates` and the `informative` columns.

    Examples
    --------
    >>> import sfumato
    >>> planted = sfumato.datasets.make_categorical(200, 15, 3, n_informative=5)
    >>> planted.table.shape, planted.templates.shape
    ((200, 15), (3, 5))
    """
    rng = _generator(random_state)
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
    """Copies of random bit templates, with a share of the bits flipped.

    Parameters
    ----------
    n_rows : int, default=150
        The number of rows.
    n_columns : int, default=300
        The bits in a row.
    n_clusters : int, default=3
        The number of templates.
    flipped : float, default=0.25
        The chance that a bit differs from its template, at most 0.5.
    random_state : int or None, default=0
        One seed gives one table. None follows `numpy.random.seed`.

    Returns
    -------
    bits : ndarray of shape (n_rows, n_columns)
        0 or 1, as uint8.
    labels : ndarray of shape (n_rows,)
        Each row's template.

    Examples
    --------
    >>> import sfumato
    >>> bits, labels = sfumato.datasets.make_bits()
    >>> model = sfumato.FCM(3, random_state=0).fit(bits)
    >>> sfumato.metrics.matched_errors(labels, model.labels_)
    0
    """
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
    """Word counts of documents on several topics. Words follow Zipf's law.

    Parameters
    ----------
    n_rows : int, default=1000
        The number of documents.
    n_terms : int, default=2000
        The size of the vocabulary.
    n_clusters : int, default=4
        The number of topics. A document has one.
    length : int, default=50
        The words in a document.
    topical : float, default=0.25
        The share of words that follow the topic's ranking of terms, not the common one.
    random_state : int or None, default=0
        One seed gives one table. None follows `numpy.random.seed`.

    Returns
    -------
    counts : csr_array of shape (n_rows, n_terms)
        Each row sums to `length`.
    labels : ndarray of shape (n_rows,)
        Each document's topic.

    Examples
    --------
    >>> import sfumato
    >>> counts, topics = sfumato.datasets.make_counts(100, 500, length=20)
    >>> counts.shape, int(counts.sum())
    ((100, 500), 2000)
    """
    rng = _generator(random_state)
    labels = rng.integers(n_clusters, size=n_rows)
    rankings = np.array([rng.permutation(n_terms) for _ in range(n_clusters + 1)], np.int32)
    terms = np.empty((n_rows, length), np.int32)
    offset = 30  # makes the commonest words less dominant, as removing stop words does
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
    """Append outliers, drawn uniformly from a box around the mean of the points.

    Parameters
    ----------
    points : ndarray of shape (n_rows, n_columns)
        The clean rows.
    n_outliers : int, default=30
        How many rows to append.
    reach : float, default=15.0
        The farthest that an outlier lies from the mean, in each column.
    random_state : int or None, default=0
        One seed gives one table. None follows `numpy.random.seed`.

    Returns
    -------
    ndarray of shape (n_rows + n_outliers, n_columns)
        The points, then the outliers.

    Examples
    --------
    >>> import sfumato
    >>> from sklearn.datasets import load_iris
    >>> sfumato.datasets.add_outliers(load_iris().data).shape
    (180, 4)
    """
    offsets = _generator(random_state).uniform(-reach, reach, (n_outliers, points.shape[1]))
    return np.vstack([points, points.mean(axis=0) + offsets])


def make_survey(
    n_rows: int = 600, *, missing: float = 0.03, random_state: int | None = 0
) -> tuple[pd.DataFrame, Array]:
    """A shopping survey of four segments, as an analyst would hold it.

    It has an ID, nominal and ordered answers, two measurements, missing values and two irrelevant
    questions.

    Parameters
    ----------
    n_rows : int, default=600
        The number of respondents.
    missing : float, default=0.03
        The chance that a question is skipped. The ID and the measurements are never missing.
    random_state : int or None, default=0
        One seed gives one table. None follows `numpy.random.seed`.

    Returns
    -------
    survey : DataFrame of shape (n_rows, 15)
        The answers are categorical columns.
    segments : ndarray of shape (n_rows,)
        Each respondent's segment, from 0 to 3.

    Examples
    --------
    >>> import sfumato
    >>> survey, segments = sfumato.datasets.make_survey()
    >>> survey.shape, list(survey.columns[:3])
    ((600, 15), ['Respondent ID', 'Age', 'Home'])
    """
    rng = _generator(random_state)
    labels = rng.choice(4, n_rows, p=[0.32, 0.28, 0.22, 0.18])
    table = pd.DataFrame({"Respondent ID": np.arange(1001, 1001 + n_rows)})
    for question, (levels, ordered, favourites) in _QUESTIONS.items():
        codes = rng.integers(len(levels), size=n_rows)
        if favourites is not None:
            favourite = np.array(favourites)[labels]
            noise = rng.normal(0, 0.5 * ordered, n_rows)
            near = np.round(favourite + noise).clip(0, len(levels) - 1)
            codes = np.where(rng.random(n_rows) < 0.75, near.astype(int), codes)
        codes[rng.random(n_rows) < missing] = -1
        table[question] = pd.Categorical.from_codes(codes, levels, ordered)
    spend = np.array([70, 160, 95, 50])[labels] * rng.lognormal(0, 0.25, n_rows)
    table["Weekly spend"] = np.round(spend, 2)
    table["Meals out a month"] = rng.poisson(np.array([9, 4, 2, 1])[labels])
    return table, labels


def _generator(seed: int | None) -> np.random.Generator:
    return np.random.default_rng(np.random.randint(2**31) if seed is None else seed)  # noqa: NPY002
