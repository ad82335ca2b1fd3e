"""How close each search comes to the best objective, for the same work.

    python -m benchmarks.search --data DIR

Each set is put in the default method's own space once, so that J compares between searches. Work is
metered at the two block products, so seeding, breeding and the final polish all count. One step
is both products for one member's prototypes on all rows.
"""

import argparse
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd

import sfumato
from benchmarks.suite import read_dataset
from sfumato.blocks.matrix import Matrix
from sfumato.engines.data import LocalData
from sfumato.engines.threads import running
from sfumato.estimators.refit import encode_for_prediction
from sfumato.families.fuzzy import Fuzzy
from sfumato.optimize.em import run_em
from sfumato.optimize.restarts import SearchResult, SearchSettings, search

SETS = "soybean_large", "audiology", "semeion", "wap", "cnae9", "microbov"
POLISH_STEPS = 30
TARGET = 0.7


@dataclass
class Meter:
    """Steps spent so far."""

    cells_per_step: int
    steps: float = 0.0


@contextmanager
def metered(cells_per_step: int) -> Iterator[Meter]:
    meter, dot, sums = Meter(cells_per_step), Matrix.dot, Matrix.sums

    def counted_dot(rows, operand):
        meter.steps += operand.n_lanes * rows.n_rows / meter.cells_per_step
        return dot(rows, operand)

    def counted_sums(rows, weights):
        meter.steps += weights.size / meter.cells_per_step
        return sums(rows, weights)

    with patch.object(Matrix, "dot", counted_dot), patch.object(Matrix, "sums", counted_sums):
        yield meter


class OverBudget(Exception):
    """Carries the number of generations that the budget paid for."""


@dataclass(frozen=True)
class Arena:
    """One set in one space."""

    rows: Matrix
    family: Fuzzy
    n_clusters: int

    @classmethod
    def of(cls, model, table) -> "Arena":
        """The space that `model` learns for `table`."""
        with warnings.catch_warnings(action="ignore"):
            model.fit(table)
        if not isinstance(model.model_.family, Fuzzy):  # the search's own clusters are wanted
            model.set_params(m=model.m_).fit(table)
        rows = model.model_.apply_transforms(encode_for_prediction(model, table).source)
        return cls(rows, model.model_.family, model.n_clusters_)

    def metered(self):
        return metered(2 * self.n_clusters * self.rows.n_rows)

    def search(self, seed, **settings) -> SearchResult:
        plan = SearchSettings(self.n_clusters, **settings)
        return search(self.rows, self.family, plan, np.random.default_rng(seed))

    def generations_within(self, kind: str, budget: float, seed: int) -> int:
        """Found by a trial run, which the same seed then repeats."""
        with self.metered() as meter:

            def stop(stage: str, done: int, most: int) -> None:
                if meter.steps > budget:
                    raise OverBudget(max(done - 2, 0))

            try:
                self.search(seed, search=kind, n_generations=10**6, progress=stop)
            except OverBudget as over:
                return over.args[0]
        raise AssertionError("a search ended before its last generation")

    def restarts(self, meter: Meter, budget: float, seed: int) -> SearchResult:
        """The start that crosses the budget still counts, which favours restarts."""
        rng, found = np.random.default_rng(seed), []
        while meter.steps < budget or not found:
            found.append(self.search(rng, n_init=1))
        return min(found, key=lambda solution: solution.history[-1, 1])

    def run(self, kind: str, budget: float | None, seed: int) -> dict[str, float]:
        """The polished objective and its cost. With no budget, the search ends by itself."""
        generations = "auto"
        if budget is not None and kind != "restarts":
            generations = self.generations_within(kind, budget - POLISH_STEPS, seed)
        start = time.perf_counter()
        with self.metered() as meter:
            if kind == "restarts":
                found = self.restarts(meter, budget - POLISH_STEPS, seed)
            else:
                found = self.search(seed, search=kind, n_generations=generations)
            objective = self.polished(found)
        return {
            "objective": objective,
            "steps": meter.steps,
            "seconds": time.perf_counter() - start,
        }

    def polished(self, found: SearchResult) -> float:
        """J after the same number of further steps for every search."""
        final = run_em(LocalData.of(self.rows), found.family, POLISH_STEPS, tol=0)
        return float(final.objective[0])


def contest(arena: Arena, budget: int, seed: int) -> Iterator[dict]:
    """All searches at the budget; then the default as it stops itself, and restarts at its cost."""
    for kind in "restarts", "genetic-paper", "genetic":
        yield {"budget": f"{budget} steps", "search": kind} | arena.run(kind, budget, seed)
    default = {"budget": "the default's own", "search": "genetic"} | arena.run(
        "genetic", None, seed
    )
    yield default | {"search": "restarts"} | arena.run("restarts", default["steps"], seed)
    yield default


def report(runs: pd.DataFrame) -> None:
    best = runs.groupby("set")["objective"].transform("min")
    runs = runs.assign(excess=100 * (runs["objective"] / best - 1))
    for budget, part in runs.groupby("budget", sort=False):
        table = part.pivot_table("excess", "search", "set", sort=False)
        table["mean"] = table.mean(axis=1)
        ratio = table.loc["genetic", "mean"] / table.loc["restarts", "mean"]
        table = table.join(part.groupby("search")[["steps", "seconds"]].mean())
        print(f"\nPer cent above the best J found. Budget: {budget}.")
        print(table.round(3).round({"steps": 0}).to_string())
        print(
            f"genetic / restarts = {ratio:.2f}: {'meets' if ratio <= TARGET else 'misses'} {TARGET}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True, help="folder of the data sets")
    parser.add_argument("--sets", nargs="+", default=SETS)
    parser.add_argument("--seeds", type=int, default=8)
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument(
        "--space", choices=["WeightedKernelFCM", "KernelFCM", "FCM"], default="WeightedKernelFCM",
        help="the estimator whose space is searched",
    )  # fmt: skip
    arguments = parser.parse_args()
    runs = []
    for name in arguments.sets:
        table, labels = read_dataset(arguments.data, name)
        model = getattr(sfumato, arguments.space)(len(set(labels)), random_state=0)
        if hasattr(table, "nnz"):
            model.set_params(scale="tfidf")
        arena = Arena.of(model, table)
        with running(1):  # the meter is not shared between threads
            for seed in range(arguments.seeds):
                runs += [run | {"set": name} for run in contest(arena, arguments.steps, seed)]
    report(pd.DataFrame(runs))


if __name__ == "__main__":
    main()
