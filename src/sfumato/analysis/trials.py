"""Several solutions tried on the same halves of the rows, for their stability and held-out fit."""

from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from sfumato.analysis import resampling
from sfumato.analysis.held_out import HeldOut
from sfumato.analysis.pool import Part, Pool
from sfumato.arrays import Array

_LEAST_DEVIATION = 0.1  # of an overlap between refits; two that agree may do so by chance


@dataclass
class Trials:
    """A split of the pool gives two refits of a solution, each tested on the other's rows."""

    estimator: Any
    pool: Pool
    labels: dict[int, Array]  # of the pool's rows, by number of clusters
    held_out: HeldOut | None
    seed: int
    overlaps: dict[int, list[Array]] = field(default_factory=dict)
    gains: dict[int, float] = field(default_factory=dict)  # log-likelihood over one cluster's

    def screen(self) -> None:
        """One split for all, and a second for those that may hold."""
        fits = self._try(list(self.labels), with_fit=True)
        one_cluster = np.ones((self.pool.rows.n_rows, 1))
        alone = np.mean([self._fit(one_cluster, *self._split(0, side)[:2]) for side in (0, 1)])
        self.gains = {
            k: float(own.mean() - alone) for k, own in zip(self.labels, fits, strict=True)
        }
        self._try([k for k in self.labels if not self._is_plainly_unstable(k)])

    def confirm(self, n_clusters: int) -> None:
        """Go on as `stability` would, until every cluster's grade is clear."""
        overlaps = self.overlaps[n_clusters]
        while len(overlaps) < resampling.most_resamples(self.pool, n_clusters):
            if len(overlaps) % resampling.ROUND == 0 and resampling.grades_are_clear(overlaps):
                return
            self._try([n_clusters])

    def stability(self, n_clusters: int) -> pd.DataFrame:
        return resampling.graded(self.overlaps[n_clusters])

    def _is_plainly_unstable(self, n_clusters: int) -> bool:
        """Two refits cannot show the reverse: where optima compete, they often meet the same."""
        overlaps = np.nan_to_num(self.overlaps[n_clusters])
        margin = np.maximum(overlaps.std(axis=0, ddof=1), _LEAST_DEVIATION)
        return bool(np.any(overlaps.mean(axis=0) + margin < resampling.FAIR))

    def _try(self, numbers: list[int], with_fit: bool = False) -> Array:
        """The next split of each solution. Returns held-out log-likelihoods, (solutions, 2)."""

        def trial(task: tuple[int, int]) -> tuple[Array, float]:
            k, side = task
            training, held, seed = self._split(len(self.overlaps.get(k, ())) // 2, side)
            found = self.pool.refit(self.estimator, training, k, seed)
            fit = self._fit(found.probabilities, training, held) if found and with_fit else np.nan
            return resampling.overlaps_with(found, self.labels[k], self.pool, k), fit

        tasks = list(product(numbers, (0, 1)))
        results = self.pool.map(trial, tasks)
        for (k, _), (overlap, _) in zip(tasks, results, strict=True):
            self.overlaps.setdefault(k, []).append(overlap)
        return np.reshape([fit for _, fit in results], (-1, 2))

    def _split(self, index: int, side: int) -> tuple[Part, Part, int]:
        """The rows to fit, the others, and a seed."""
        rng = np.random.default_rng([self.seed, index])
        halves = self.pool.halves(rng)
        return halves[side], halves[1 - side], int(rng.integers(2**31, size=2)[side])

    def _fit(self, probabilities: Array, training: Part, held: Part) -> float:
        if self.held_out is None:
            return np.nan
        return self.held_out.log_likelihood(probabilities, training, held)
