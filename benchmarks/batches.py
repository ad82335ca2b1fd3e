"""`adjust_for` against harmonypy with k-means, on planted batches and on the mixology cells.

    python -m benchmarks.batches quality [SEEDS]   the mean ARI with the planted types
    python -m benchmarks.batches speed [CELLS]     CPU seconds, from counts and from an embedding

It needs anndata, scanpy and harmonypy. Mixology is read from SFUMATO_DATA, if that is set.
"""

import os
import sys
import time
import warnings
from functools import partial
from itertools import product
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

import sfumato

MIXES = {
    "equal mixes": np.ones((2, 4)),
    "unequal mixes": [[6, 3, 1], [1, 3, 6]],
    "90/10 and 10/90": [[9, 1], [1, 9]],
    "a type in one batch": [[1, 1, 1, 0], [1, 1, 1, 1]],
    "a type of its own in each": [[1, 1, 1, 0], [1, 1, 0, 1]],
    "one shared type": [[1, 1, 0], [1, 0, 1]],
    "6 batches, 8 types": np.random.default_rng(0).dirichlet(np.ones(8), 6),
}


BATCH_OVER_TYPE = {"mild": 0.6, "strong": 1.5}  # the size of the batches' effects


def as_anndata(counts, batches):
    obs = pd.DataFrame({"batch": np.asarray(batches)}, map(str, range(len(batches))))
    return anndata.AnnData(sparse.csr_matrix(counts), obs)


def planted_counts(mixes, seed, n_cells=1200, n_genes=600, ratio=1.5):
    effects = {"type_effect": 0.4, "batch_effect": 0.4 * ratio}
    table, types = sfumato.datasets.make_batches(
        n_cells, n_genes, mixes=mixes, random_state=seed, **effects
    )
    return as_anndata(table.iloc[:, 1:].to_numpy(), table["batch"]), types


def planted_embedding(mixes, seed, n_cells=1200, rank=30, ratio=1.5):
    """Normal clusters that lie about 6 deviations apart, and batches `ratio` times as far."""
    cells, types = planted_counts(mixes, seed, n_cells, n_genes=1)
    rng, codes = np.random.default_rng(seed), pd.factorize(cells.obs["batch"])[0]
    centres, shifts = (rng.normal(size=(size, rank)) for size in np.shape(mixes)[::-1])
    points = 0.8 * (centres[types] + ratio * shifts[codes]) + rng.normal(size=(n_cells, rank))
    return pd.DataFrame(points).add_prefix("x").assign(batch=cells.obs["batch"].array), types


def mixology():
    stem = Path(os.environ["SFUMATO_DATA"]) / "cells" / "mixology"
    batches, types = (
        Path(f"{stem}.{name}.txt").read_text().splitlines() for name in ("batch", "labels")
    )
    return as_anndata(sparse.load_npz(f"{stem}.npz"), batches), np.array(types)


def ours(data, k):
    return sfumato.WeightedKernelFCM(k, adjust_for="batch", random_state=0).fit(data).labels_


def harmony(data, k):
    """The usual steps: logs of normalised counts, 50 components, Harmony, and k-means."""
    import harmonypy
    import scanpy

    if isinstance(data, pd.DataFrame):
        points, obs = data.drop(columns="batch").to_numpy(), data[["batch"]]
    else:
        cells = anndata.AnnData(data.X.astype(np.float32), data.obs)
        scanpy.pp.normalize_total(cells, target_sum=1e4)
        scanpy.pp.log1p(cells)
        scanpy.pp.pca(cells, 50)
        points, obs = cells.obsm["X_pca"], cells.obs
    corrected = np.asarray(harmonypy.run_harmony(points, obs, "batch", verbose=False).Z_corr)
    corrected = corrected if len(corrected) == len(points) else corrected.T
    return KMeans(k, n_init=10, random_state=0).fit_predict(corrected)


def scores(data, types):
    k, chosen = len(np.unique(types)), ours(data, "auto")
    labels = {"adjust_for": ours(data, k), "k chosen": chosen, "harmonypy": harmony(data, k)}
    found = {name: adjusted_rand_score(types, each) for name, each in labels.items()}
    return found | {"right k": float(len(np.unique(chosen)) == k)}


def quality(n_seeds=1):
    rows, kinds = {}, {"counts": planted_counts, "embedding": planted_embedding}
    for kind, effect, name in product(kinds, BATCH_OVER_TYPE, MIXES):
        plant = partial(kinds[kind], MIXES[name], ratio=BATCH_OVER_TYPE[effect])
        runs = [scores(*plant(seed)) for seed in range(n_seeds)]
        rows[kind, effect, name] = pd.DataFrame(runs).mean()
    if os.environ.get("SFUMATO_DATA"):
        rows["counts", "real", "mixology"] = pd.Series(scores(*mixology()))
    print(pd.DataFrame(rows).T.round(3).to_string())


def speed(n_cells=50_000):
    kinds = {"counts": (planted_counts, 2000), "embedding": (planted_embedding, 50)}
    for kind, effect in product(kinds, BATCH_OVER_TYPE):
        planted, width = kinds[kind]
        plant = partial(planted, MIXES["6 batches, 8 types"], 0, ratio=BATCH_OVER_TYPE[effect])
        data, types = plant(n_cells, width)
        for method in ours, harmony:
            method(plant(1200, width)[0], 8)  # imports and compiles
            start = time.process_time()
            labels = method(data, 8)
            seconds, score = time.process_time() - start, adjusted_rand_score(types, labels)
            print(f"{kind:10} {effect:7} {method.__name__:8} {seconds:6.2f} s   ARI {score:.3f}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    command, *numbers = sys.argv[1:] or ["quality"]
    {"quality": quality, "speed": speed}[command](*map(int, numbers))
