"""Run a clusterer over data sets and seeds. Peers are slow, so their scores are kept in a file."""

import json
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.peers import PEERS
from benchmarks.suite import Dataset, score
from sfumato import WeightedKernelFCM
from sfumato.estimators.weighted import uncalibrated
from sfumato.metrics import matched_errors

Method = Callable[[Dataset, int], np.ndarray | None]


def run(name: str, method: Method, dataset: Dataset, seed: int) -> dict[str, Any]:
    """One record; it has no scores where the method does not apply."""
    record = {"method": name, "dataset": dataset.name, "seed": seed}
    start = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        membership = method(dataset, seed)
    seconds = time.perf_counter() - start
    if membership is None:
        return record
    return (
        record | score(membership, dataset.classes) | {"seconds": seconds, "k": membership.shape[1]}
    )


def run_peers(datasets: list[Dataset], n_seeds: int, cache: Path) -> list[dict[str, Any]]:
    """Every peer's records, running only those that the cache (JSON lines) lacks."""
    cache.parent.mkdir(parents=True, exist_ok=True)
    cache.touch()
    known = {
        (record["method"], record["dataset"], record["seed"]): record
        for record in map(json.loads, cache.read_text().splitlines())
    }
    records = []
    for seed in range(n_seeds):
        for name, peer in PEERS.items():
            for dataset in datasets:
                record = known.get((name, dataset.name, seed))
                if record is None:
                    record = run(name, peer, dataset, seed)
                    with cache.open("a") as file:
                        file.write(json.dumps(record) + "\n")
                records.append(record)
    return records


def refit_agreement(table: Any, labels: np.ndarray, n_clusters: int, n_refits: int = 8) -> float:
    """The share of rows that independent fits to 80% of them put in the cluster of `labels`."""
    rows, shares = getattr(table, "iloc", table), []
    for seed in range(100, 100 + n_refits):
        kept = np.random.default_rng(seed).permutation(len(labels))[: int(0.8 * len(labels))]
        with warnings.catch_warnings(action="ignore"):  # of levels that those rows lack
            model = uncalibrated(WeightedKernelFCM(n_clusters, random_state=seed)).fit(rows[kept])
            shares.append(1 - matched_errors(labels, model.predict(table)) / len(labels))
    return float(np.mean(shares))
