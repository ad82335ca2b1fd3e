"""Other libraries' clusterers, each given the preparation that a skilled user would give it.

Every peer maps (data set, seed) to memberships (rows, clusters), or to None where it does not
apply or the set is past its size limit.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.cluster import KMeans, SpectralClustering
from sklearn.feature_extraction.text import TfidfTransformer

from benchmarks.suite import Dataset, harden

SKFUZZY_MAX_CELLS = 7_000_000  # it needs a dense matrix
KMODES_MAX_WORK = 3_000_000  # rows x columns x clusters
STEPMIX_MAX_WORK = 20_000_000  # rows x columns x levels of the largest column x clusters


def split_columns(dataset: Dataset) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Standardised numbers and category codes, with gaps as NaN. Only mixed sets have numbers."""
    table = dataset.table
    numbers = table.select_dtypes("number") if dataset.family == "mixed" else table.iloc[:, :0]
    categories = table.drop(columns=numbers.columns)
    codes = {name: pd.factorize(column)[0] for name, column in categories.items()}
    coded = pd.DataFrame(codes, index=table.index, dtype=float)
    return (numbers - numbers.mean()) / numbers.std(ddof=0), coded.where(coded >= 0)


def vectors(dataset: Dataset) -> Any:
    """Sublinear tf-idf for text; otherwise standardised numbers beside one-hot categories."""
    if dataset.family == "text":
        return TfidfTransformer(sublinear_tf=True).fit_transform(dataset.table)
    numbers, codes = split_columns(dataset)
    one_hot = [column[:, None] == np.arange(np.nanmax(column) + 1) for column in codes.to_numpy().T]
    return np.hstack([numbers.fillna(0).to_numpy(dtype=float), *one_hot])


def kmeans(dataset: Dataset, seed: int) -> np.ndarray:
    model = KMeans(dataset.n_classes, n_init=10, random_state=seed)
    return harden(model.fit_predict(vectors(dataset)))


def spectral(dataset: Dataset, seed: int) -> np.ndarray:
    model = SpectralClustering(
        dataset.n_classes, affinity="nearest_neighbors", n_neighbors=10, random_state=seed
    )
    return harden(model.fit_predict(vectors(dataset)))


def skfuzzy(dataset: Dataset, seed: int) -> np.ndarray | None:
    from skfuzzy import cmeans

    points = vectors(dataset)
    if np.prod(points.shape) > SKFUZZY_MAX_CELLS:
        return None
    dense = points.toarray() if sparse.issparse(points) else points
    return cmeans(dense.T, dataset.n_classes, 2.0, error=1e-5, maxiter=300, seed=seed)[1].T


def kmodes(dataset: Dataset, seed: int) -> np.ndarray | None:
    from kmodes.kmodes import KModes
    from kmodes.kprototypes import KPrototypes

    k = dataset.n_classes
    if dataset.family == "text" or dataset.table.size * k > KMODES_MAX_WORK:
        return None
    numbers, codes = split_columns(dataset)
    if codes.empty:
        return None
    cells = np.hstack([codes.fillna(-1), numbers.fillna(0)])
    if numbers.empty:
        labels = KModes(k, n_init=1, random_state=seed).fit_predict(cells)
    else:
        model = KPrototypes(k, n_init=2, random_state=seed)
        labels = model.fit_predict(cells, categorical=list(range(codes.shape[1])))
    return harden(labels.astype(int))


def stepmix(dataset: Dataset, seed: int) -> np.ndarray | None:
    from stepmix.stepmix import StepMix
    from stepmix.utils import get_mixed_descriptor

    if dataset.family == "text":
        return None
    numbers, codes = split_columns(dataset)
    levels = 1 if codes.empty else np.nanmax(codes.to_numpy()) + 1
    if dataset.table.size * levels * dataset.n_classes > STEPMIX_MAX_WORK:
        return None
    parts = {"continuous_nan": list(numbers), "categorical_nan": list(codes)}
    cells, measurement = get_mixed_descriptor(
        pd.concat([numbers, codes], axis=1), **{kind: part for kind, part in parts.items() if part}
    )
    model = StepMix(
        dataset.n_classes, measurement=measurement, n_init=5, random_state=seed, progress_bar=0
    )
    return model.fit(cells).predict_proba(cells)


PEERS: dict[str, Callable[[Dataset, int], np.ndarray | None]] = {
    peer.__name__: peer for peer in (kmeans, spectral, skfuzzy, kmodes, stepmix)
}
