"""How well the verdict's advice to split works, and how the cost of a split grows.

python -m benchmarks.steering [--seeds 3] [--data FOLDER]
"""

import argparse
import time
import tracemalloc
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

import sfumato
from sfumato import datasets
from sfumato.analysis.scored import score_table
from sfumato.analysis.subgroups import clusters_with_groups


def blobs(noise, seed, n_rows=1500, n_columns=12, apart=3.0):
    rng = np.random.default_rng(seed)
    labels = rng.integers(4, size=n_rows)
    centres = apart * rng.normal(size=(4, n_columns))
    return centres[labels] + noise(rng, (n_rows, n_columns)), labels


def normal(rng, shape):
    return rng.normal(size=shape)


def correlated(rng, shape):
    return rng.normal(size=shape) + rng.normal(size=(shape[0], 1))


def amounts(seed):
    table, labels = blobs(normal, seed, apart=2)
    return np.exp(table / 2), labels


def ratings(seed):
    table, labels = blobs(correlated, seed, apart=1.5)
    return np.clip(np.round(table / 1.5 + 3), 1, 5), labels


def categories(seed, **options):
    planted = datasets.make_categorical(1500, 40, 4, random_state=seed, **options)
    return planted.table, planted.labels


# Each has four clusters, with no groups inside them.
PLANTED = {
    "normal": lambda seed: blobs(normal, seed),
    "overlapping": lambda seed: blobs(normal, seed, apart=0.8),
    "a plane": lambda seed: blobs(normal, seed, n_columns=2, apart=8),
    "correlated": lambda seed: blobs(correlated, seed),
    "uniform": lambda seed: blobs(lambda rng, shape: rng.uniform(-2, 2, shape), seed),
    "heavy tails": lambda seed: blobs(lambda rng, shape: rng.standard_t(3, shape), seed),
    "skewed": lambda seed: blobs(lambda rng, shape: rng.lognormal(0, 0.8, shape), seed),
    "amounts": amounts,
    "ratings": ratings,
    "categories": categories,
    "blanks": lambda seed: categories(seed, missing=0.2, n_informative=20),
    "bits": lambda seed: datasets.make_bits(600, 200, 4, random_state=seed),
    "counts": lambda seed: datasets.make_counts(length=200, random_state=seed),
    "survey": lambda seed: datasets.make_survey(1500, random_state=seed),
}


def advised(model, table):
    return clusters_with_groups(score_table(model, table))


def advice(n_seeds):
    print("Tables          false alarms   found when two were merged   CPU s: advice, fit")
    for name, make in PLANTED.items():
        alarms = found = advice_time = fit_time = 0
        for seed in range(n_seeds):
            table, _ = make(seed)
            start = time.process_time()
            model = sfumato.WeightedKernelFCM(4, random_state=0).fit(table)
            fitted = time.process_time()
            alarms += bool(advised(model, table))
            advice_time += (time.process_time() - fitted) / n_seeds
            fit_time += (fitted - start) / n_seeds
            scored = score_table(model, table)
            joined = replace(scored, labels=np.where(scored.labels == 1, 0, scored.labels))
            found += 0 in clusters_with_groups(joined)
        print(
            f"{name:15} {alarms:7} of {n_seeds} {found:23} of {n_seeds} "
            f"{advice_time:15.2f} {fit_time:5.2f}"
        )


def cells(folder):
    for name in "bladder", "pbmc", "hmp_v13", "mixology":
        counts = sparse.load_npz(folder / "cells" / f"{name}.npz")
        if name == "pbmc":
            labels = pd.read_csv(folder / "cells" / "pbmc.cells.csv")["celltype"]
        else:
            labels = (folder / "cells" / f"{name}.labels.txt").read_text().splitlines()
        model = sfumato.WeightedKernelFCM(random_state=0).fit(counts)
        score = adjusted_rand_score(labels, model.labels_)
        print(f"{name}: k {model.n_clusters_}, ARI {score:.3f}")
        for cluster in (clusters := advised(model, counts)):
            model = sfumato.split_cluster(model, counts, cluster)
        score = adjusted_rand_score(labels, model.labels_)
        print(f"  after splitting {clusters}: k {model.n_clusters_}, ARI {score:.3f}")


def growth():
    for n_rows, n_columns in (20_000, 30), (200_000, 30), (20_000, 300):
        table, _ = blobs(normal, 0, n_rows, n_columns)
        model = sfumato.WeightedKernelFCM(3, random_state=0).fit(table)
        tracemalloc.start()
        start = time.process_time()
        sfumato.merge_clusters(sfumato.split_cluster(model, table, 0), [1, 2], table)
        seconds, peak = time.process_time() - start, tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(f"Split and merge, {n_rows:,} x {n_columns}: {seconds:.2f} s, {peak / 1e6:.0f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--data", type=Path, help="the folder of real data sets")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    advice(arguments.seeds)
    growth()
    if arguments.data:
        cells(arguments.data)
