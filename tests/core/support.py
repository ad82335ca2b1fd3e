"""Tables, estimators and plain dense references that the core tests share."""

import numpy as np
import pandas as pd
import pytest

import sfumato

TEXTBOOK = [
    "FCM",
    "KernelFCM",
    "PFCM",
    "IKFCM",
    "IntuitionisticFCM",
    "FuzzyKModes",
    "NJWSpectral",
    "GustafsonKessel",
]
FUZZY = [*TEXTBOOK, "WeightedKernelFCM"]
every_fuzzy_clusterer = pytest.mark.parametrize("name", FUZZY)
every_clusterer = pytest.mark.parametrize("name", [*FUZZY, "LatentClass"])


def make(name, n_clusters=3, **parameters):
    return getattr(sfumato, name)(n_clusters, **{"random_state": 0, **parameters})


def mixed_table(n_rows=180, seed=0, missing=0.0):
    """Three clear clusters in text, integer and float columns."""
    planted = sfumato.datasets.make_categorical(n_rows, 10, 3, fidelity=0.9, random_state=seed)
    rng = np.random.default_rng(seed)
    table = planted.frame().astype(object)
    table["height"] = planted.labels * 4.0 + rng.normal(size=n_rows)
    table["visits"] = planted.labels * 3 + rng.integers(3, size=n_rows)
    if missing:
        table = table.mask(rng.random(table.shape) < missing)
    return table, planted.labels


def random_table(rng, n_rows):
    """Columns of every kind of storage, in random order, some with gaps."""
    columns = {}
    for index in range(rng.integers(1, 30)):
        kind = rng.choice(["level", "level", "many", "small", "real"])
        n_levels = {"many": 400, "level": rng.integers(1, 12)}.get(kind, 5)
        values = rng.integers(n_levels, size=n_rows).astype(float)
        values = rng.normal(3, 2, n_rows) if kind == "real" else values
        values[1:][rng.random(n_rows - 1) < rng.choice([0, 0.2])] = np.nan
        is_text = kind in ("level", "many")
        columns[f"c{index}"] = (
            pd.Series(values).map("{:03.0f}".format, "ignore") if is_text else values
        )
    return pd.DataFrame(columns)


def one_hot(table):
    """The table written out, centred where it is numeric, with NaN in every feature of a gap."""
    parts = []
    for _, column in table.items():
        if column.dtype.kind == "f":
            parts.append((column - column.mean()).to_numpy()[:, None])
        else:
            levels = pd.get_dummies(column).to_numpy(float)
            parts.append(np.where(column.isna().to_numpy()[:, None], np.nan, levels))
    return np.hstack(parts)
