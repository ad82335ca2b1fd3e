"""Time and memory: IKFCM against spectral clustering, and ours against scikit-learn's."""

import time
import tracemalloc
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from sklearn.cluster import SpectralClustering
from sklearn.datasets import make_blobs, make_circles
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import kneighbors_graph
from threadpoolctl import threadpool_limits

from benchmarks.paper.findings import Finding, bars, lines, panels, verdict
from sfumato import IKFCM, NJWSpectral
from sfumato.datasets import make_categorical

_SIZES = 1000, 2000, 5000, 10_000, 30_000, 100_000
_MOST_ROWS_IN_FULL = 5000
_NEIGHBOURS = 15


def _timed(work: Callable[[], np.ndarray]) -> tuple[float, np.ndarray]:
    """The least seconds of up to 20 runs, and the result. Slow work is not repeated."""
    times = []
    while len(times) < 20 and sum(times) < 1:
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return min(times), result


def _peak_megabytes(work: Callable[[], np.ndarray]) -> float:
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def against_njw() -> Finding:
    runs = []
    for n_rows in _SIZES:
        planted = make_categorical(n_rows, 40, 3)
        models = {
            "IKFCM": IKFCM(3),
            "NJW, full graph": NJWSpectral(3, n_neighbors=n_rows),
            "NJW, sparse graph": NJWSpectral(3, n_neighbors=_NEIGHBOURS, n_samples=None),
            "NJW, defaults": NJWSpectral(3),
        }
        for name, model in models.items():
            if name != "NJW, full graph" or n_rows <= _MOST_ROWS_IN_FULL:
                work = partial(model.set_params(random_state=0).fit_predict, planted.frame())
                seconds, labels = _timed(work)
                ari = adjusted_rand_score(planted.labels, labels)
                runs.append((n_rows, name, seconds, _peak_megabytes(work), ari))
    frame = pd.DataFrame(runs, columns=["rows", "method", "seconds", "peak MB", "ari"])
    tables = {
        unit: frame.pivot_table(unit, "rows", "method", sort=False)
        for unit in ("seconds", "peak MB")
    }
    figure, axes = panels(2)
    verdicts = {}
    for ax, (unit, table), gain in zip(axes, tables.items(), ("time", "memory"), strict=True):
        lines(ax, table, ax is axes[0], ylabel=unit, xscale="log", yscale="log")
        for name in table.columns.drop("IKFCM"):
            both = table[["IKFCM", name]].dropna()
            verdicts[f"IKFCM takes less {gain} than {name}"] = verdict(both["IKFCM"] < both[name])
    return Finding(
        "Fits of a planted table with 40 four-level columns and 3 clusters. Memory is the peak "
        "of traced allocations. NJW's default graph has at most 10,000 rows. The lowest "
        f"adjusted Rand index of any fit is {frame['ari'].min():.3f}.",
        pd.concat({"seconds": tables["seconds"].round(3), "peak MB": tables["peak MB"].round(1)}),
        verdicts,
        figure,
    )


def _scikit_learn(points, n_clusters: int, gamma: float, full: bool, solver: str) -> np.ndarray:
    """Its own neighbour graph has no Gaussian weights, so it gets ours, built with its tools."""
    model = SpectralClustering(n_clusters, gamma=gamma, eigen_solver=solver, random_state=0)
    with warnings.catch_warnings(action="ignore"):
        if full:
            return model.fit_predict(points)
        graph = kneighbors_graph(points, _NEIGHBOURS, mode="distance", n_jobs=-1)
        graph.data = np.exp(-gamma * graph.data**2)
        return model.set_params(affinity="precomputed").fit_predict(graph.maximum(graph.T))


def _side_by_side(points: np.ndarray, classes: np.ndarray, full: bool) -> dict[str, float]:
    n_clusters, n_neighbors = classes.max() + 1, len(points) if full else _NEIGHBOURS
    model = NJWSpectral(n_clusters, n_neighbors=n_neighbors, n_samples=None, random_state=0)
    model.set_params(gamma=model.fit(points).gamma_ / 4)  # one width for all rows must be wider
    theirs = partial(_scikit_learn, points, n_clusters, model.gamma, full)
    runs = {"ours": _timed(partial(model.fit_predict, points))}
    for solver in "arpack", "lobpcg":
        # Its BLAS and OpenMP threads get in each other's way, so one thread is often faster.
        with threadpool_limits(1):
            alone = _timed(partial(theirs, solver))
        runs[solver] = min(alone, _timed(partial(theirs, solver)), key=lambda run: run[0])
    row = {f"{name} s": seconds for name, (seconds, _) in runs.items()}
    row["speed-up"] = min(row["arpack s"], row["lobpcg s"]) / row["ours s"]
    return row | {f"{name} ARI": adjusted_rand_score(classes, run[1]) for name, run in runs.items()}


def against_scikit_learn() -> Finding:
    rings = partial(make_circles, factor=0.5, noise=0.06, random_state=0)
    blobs = partial(make_blobs, n_features=20, centers=5, cluster_std=5, random_state=0)
    cases = {
        "full, rings, 500": (*rings(500), True),
        "full, rings, 2,000": (*rings(2000), True),
        "full, blobs, 2,000 x 20": (*blobs(2000), True),
        "sparse, rings, 10,000": (*rings(10_000), False),
        "sparse, rings, 50,000": (*rings(50_000), False),
        "sparse, blobs, 5,000 x 20": (*blobs(5000), False),
    }
    table = pd.DataFrame({name: _side_by_side(*case) for name, case in cases.items()}).T
    figure, (ax,) = panels(height=2.4)
    bars(ax, table["speed-up"], "times as fast as scikit-learn", "%.1f")
    ax.axvline(1, color="grey", linestyle=":")
    return Finding(
        "NJWSpectral and scikit-learn's SpectralClustering on the same affinity, with every row in "
        "the graph. The speed-up is against the faster of scikit-learn's two built-in solvers, "
        "each on one thread or all, whichever is faster.",
        table.round(3),
        {
            "NJWSpectral is no slower": verdict(table["speed-up"] >= 1),
            "it is at least twice as fast": verdict(table["speed-up"] >= 2),
        },
        figure,
    )
