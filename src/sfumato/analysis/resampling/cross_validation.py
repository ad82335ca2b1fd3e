"""Repeated two-fold cross-validation of several numbers of clusters, on the same splits.

Each refit gives the clusters' stability, and a held-out log-likelihood. A method's objective cannot
be compared across numbers of clusters: it falls with each one, or is measured after different
transforms. So every solution is scored as a latent class model of the same columns.
"""

from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from sfumato.analysis.resampling.stability import (
    BATCH_SIZE,
    FAIR,
    grades_are_clear,
    max_resamples,
    refit_overlaps,
    stability_table,
)
from sfumato.analysis.resampling.subsamples import Resampler, Subsample
from sfumato.arrays import Array
from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.features import Features
from sfumato.blocks.matrix import Matrix
from sfumato.columns.description import Columns
from sfumato.default.preprocessing import Recoded
from sfumato.families.latent_class import LatentClasses, Multinomial
from sfumato.families.mixture import Mixture
from sfumato.optimize.initialization import from_responsibilities

# A floor on the standard deviation of an overlap, since two refits may agree by chance.
_MIN_DEVIATION = 0.1


@dataclass(frozen=True)
class HeldOutScorer:
    """Scores a clustering by the held-out log-likelihood of the latent classes that it implies."""

    features: Features
    rows: Matrix  # the resampler's rows, recoded for the latent class model

    @staticmethod
    def for_rows(columns: Columns, rows: Matrix) -> "HeldOutScorer | None":
        """The scorer that suits these rows; None for a sparse matrix that cannot be counts."""
        if not columns.sparse:
            table = Recoded.of(columns.features, rows).with_discrete_as_levels(None)
            return HeldOutScorer(table.features, table.rows)
        if any(np.any(block.values < 0) for block in rows.blocks):
            return None
        # Scaling has lost the counts, but not which terms a row holds.
        present = rows.with_cells(lambda cells, _: (cells != 0).astype(cells.dtype))
        return _TermScorer(columns.features, present)

    def log_likelihood(self, probabilities: Array, train: Subsample, test: Subsample) -> float:
        """The mean log-likelihood of `test`, after one M-step from the memberships of `train`."""
        if not (len(train.positions) and len(test.positions)):
            return np.nan
        responsibilities = probabilities[train.positions].T[None].astype(np.float64, order="C")
        train_rows, test_rows = train.take_from(self.rows), test.take_from(self.rows)
        classes = from_responsibilities(self._family(train_rows), train_rows, responsibilities)
        return -float(np.average(classes.e_step(test_rows)[1][0], weights=test_rows.weights))

    def _family(self, train_rows: Matrix) -> Mixture:
        """Latent classes, smoothed with one average row."""
        space, zeros = Euclidean.of(self.features), np.zeros(self.features.width)
        return LatentClasses(
            space, is_count=zeros > 0, units=zeros + 1, zeros=zeros, smoothing=1 / train_rows.n_rows
        )


class _TermScorer(HeldOutScorer):
    """The scorer of a sparse matrix, whose rows say which terms are present."""

    def _family(self, train_rows: Matrix) -> Mixture:
        """Multinomials, smoothed with as many pseudo-counts as there are terms."""
        n_rows = train_rows.n_rows
        mean = Euclidean.of(self.features).centred_on(train_rows).features.mean + 0.5 / n_rows
        smoothing = len(mean) / (mean.sum() * n_rows)
        return Multinomial(Euclidean.of(replace(self.features, mean=mean)), smoothing=smoothing)


@dataclass
class CrossValidation:
    """The results so far. In each split, every solution is refitted to both halves of the rows.

    The dicts are keyed by the number of clusters.
    """

    estimator: Any
    resampler: Resampler
    labels: dict[int, Array]  # of the resampler's rows, from the fits to the whole table
    scorer: HeldOutScorer | None
    seed: int
    overlaps: dict[int, list[Array]] = field(default_factory=dict)  # an array for each refit
    gains: dict[int, float] = field(default_factory=dict)  # held-out log-likelihood over k = 1

    def screen(self) -> None:
        """Run one split for every solution, and a second for those that may be stable."""
        scores = self._run_split(list(self.labels), with_scores=True)
        one_cluster = np.ones((self.resampler.rows.n_rows, 1))
        baseline = np.mean([self._score(one_cluster, *self._fold(0, fold)[:2]) for fold in (0, 1)])
        self.gains = {
            k: float(by_fold.mean() - baseline)
            for k, by_fold in zip(self.labels, scores, strict=True)
        }
        self._run_split([k for k in self.labels if not self._is_clearly_unstable(k)])

    def confirm(self, n_clusters: int) -> None:
        """Run more splits of one solution, as `stability` would, until its grades are clear."""
        overlaps = self.overlaps[n_clusters]
        while len(overlaps) < max_resamples(self.resampler, n_clusters):
            if len(overlaps) % BATCH_SIZE == 0 and grades_are_clear(overlaps):
                return
            self._run_split([n_clusters])

    def stability(self, n_clusters: int) -> pd.DataFrame:
        return stability_table(self.overlaps[n_clusters])

    def _is_clearly_unstable(self, n_clusters: int) -> bool:
        """Two refits can show instability, but not stability: both may reach one local optimum."""
        overlaps = np.nan_to_num(self.overlaps[n_clusters])
        margin = np.maximum(overlaps.std(axis=0, ddof=1), _MIN_DEVIATION)
        return bool(np.any(overlaps.mean(axis=0) + margin < FAIR))

    def _run_split(self, numbers: list[int], with_scores: bool = False) -> Array:
        """Run each solution's next split. Returns held-out log-likelihoods, (solutions, 2)."""

        def run_fold(task: tuple[int, int]) -> tuple[Array, float]:
            k, fold = task
            train, test, seed = self._fold(len(self.overlaps.get(k, ())) // 2, fold)
            refit = self.resampler.refit(self.estimator, train, k, seed)
            score = np.nan
            if refit and with_scores:
                score = self._score(refit.probabilities, train, test)
            return refit_overlaps(refit, self.labels[k], self.resampler, k), score

        tasks = list(product(numbers, (0, 1)))
        results = self.resampler.map(run_fold, tasks)
        for (k, _), (overlap, _) in zip(tasks, results, strict=True):
            self.overlaps.setdefault(k, []).append(overlap)
        return np.reshape([score for _, score in results], (-1, 2))

    def _fold(self, split: int, fold: int) -> tuple[Subsample, Subsample, int]:
        """The training rows, the test rows and the refit's seed, for fold 0 or 1 of a split."""
        rng = np.random.default_rng([self.seed, split])
        halves = self.resampler.halves(rng)
        return halves[fold], halves[1 - fold], int(rng.integers(2**31, size=2)[fold])

    def _score(self, probabilities: Array, train: Subsample, test: Subsample) -> float:
        if self.scorer is None:
            return np.nan
        return self.scorer.log_likelihood(probabilities, train, test)
