"""What the paper says of its genetic search."""

from itertools import islice
from unittest.mock import patch

import numpy as np
import pandas as pd

from benchmarks.paper.findings import Finding, bars, lines, panels, verdict
from benchmarks.paper.iris import FACTOR, IRIS, relieff_weights, weighted_fcm
from benchmarks.search import Arena
from sfumato import KernelFCM
from sfumato.datasets import make_categorical
from sfumato.engines.threads import running
from sfumato.optimize import genetic as genetic_paper

_SEEDS = range(8)
_STEPS = 600
_GENERATIONS, _POPULATION = 300, 20


def _planted() -> Arena:
    """Many small clusters, and so many local optima."""
    table = make_categorical(600, 30, 20, fidelity=0.55).frame()
    return Arena.of(KernelFCM(20, rank=64, random_state=0), table)


def local_optima() -> Finding:
    arena = _planted()

    def objectives(seed: int) -> dict[str, float]:
        return {
            "one random start": arena.polished(arena.search(seed, n_init=1, init="random")),
            "paper's search": arena.run("genetic-paper", _STEPS, seed)["objective"],
            "restarts": arena.run("restarts", _STEPS, seed)["objective"],
            "default search": arena.run("genetic", _STEPS, seed)["objective"],
        }

    with running(1):
        runs = pd.DataFrame(map(objectives, _SEEDS))
    table = (100 * (runs / runs.min(axis=None) - 1)).agg(["mean", "min", "max"]).T
    mean = table["mean"]
    figure, (ax,) = panels(height=1.9)
    bars(ax, mean, "per cent above the best J found", "%.2f")
    return Finding(
        f"Per cent above the best J found, over {len(_SEEDS)} seeds, on 600 planted rows of "
        f"30 four-level columns and 20 clusters. Each search gets {_STEPS} steps.",
        table.round(3),
        {
            "the paper's search ends lower than one start": verdict(
                mean["paper's search"] < mean["one random start"]
            ),
            "it ends lower than restarts for the same work": verdict(
                mean["paper's search"] < mean["restarts"]
            ),
            "the default search does": verdict(mean["default search"] < mean["restarts"]),
        },
        figure,
    )


def _stay(distance: np.ndarray, membership: np.ndarray, m: float) -> tuple[np.ndarray, np.ndarray]:
    return membership, (membership**m * distance).sum(axis=1)


def _progress(arena: Arena, local_step: bool, seed: int) -> np.ndarray:
    """The best J so far in each generation."""
    rng = np.random.default_rng(seed)
    generations = genetic_paper.evolve_memberships(
        arena.family, arena.rows, arena.n_clusters, _POPULATION, rng
    )
    with patch.object(
        genetic_paper, "local_step", genetic_paper.local_step if local_step else _stay
    ):
        leaders = [population.objective[0] for population, _ in islice(generations, _GENERATIONS)]
    return np.minimum.accumulate(leaders)


def kernel_step() -> Finding:
    iris = weighted_fcm(IRIS, FACTOR, relieff_weights(IRIS, FACTOR))
    arenas = {"Iris": Arena.of(iris, IRIS), "planted": _planted()}
    figure, axes = panels(2)
    found = {}
    for ax, (name, arena) in zip(axes, arenas.items(), strict=True):
        curves = pd.DataFrame(
            {
                label: np.mean([_progress(arena, step, seed) for seed in range(3)], axis=0)
                for label, step in [("with the step", True), ("without", False)]
            },
            pd.RangeIndex(1, _GENERATIONS + 1, name="generation"),
        )
        lines(ax, curves, marker="", title=name, ylabel="best J", xscale="log")
        last = curves.iloc[-1]
        passed = curves["with the step"] <= last["without"]
        found[name] = {
            "final J with the step": last["with the step"],
            "final J without": last["without"],
            "generations to pass the latter": passed.idxmax() if passed.any() else np.inf,
        }
    table = pd.DataFrame.from_dict(found, orient="index")
    return Finding(
        f"The paper's search with and without its kernel FCM step: {_POPULATION} members, "
        f"{_GENERATIONS} generations, mean of 3 seeds. A generation costs one pass either way.",
        table.round(3),
        {
            "the kernel FCM step speeds the search up": verdict(
                table["generations to pass the latter"] < _GENERATIONS / 2
            )
        },
        figure,
    )
