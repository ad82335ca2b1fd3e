"""Temperature scaling, so that memberships allow for the uncertainty of the fit.

A posterior takes the weights, the axes and the clusters as known, though all were fitted to the
same rows. So the model is refitted to random halves of the sample, and each refit labels the other
half. The temperature then lowers the mean top membership to the share of labels that agree.
"""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import scipy

from sfumato.arrays import Array
from sfumato.default.mixture.candidate import Candidate
from sfumato.default.sample import Sample
from sfumato.families.memberships import posterior
from sfumato.optimize.resampling import Subsample, refit_halves

NO_DOUBT = 0.98  # two refits that agree this well, or as claimed, need no third
_TEMPERATURES = np.geomspace(1, 10_000, 100).tolist()  # steps of 10%, up to equal memberships

Refit = Callable[[Sample, np.random.Generator], Candidate]  # to a half of the sample


def refit_agreement(
    sample: Sample, model: Candidate, refit: Refit, rng: np.random.Generator
) -> float:
    """The share of held-out rows that refits put in the same cluster as `model` does."""
    membership, k = model.memberships(sample.rows), model.mixture.n_clusters
    labels, claimed = membership.argmax(axis=0), membership.max(axis=0).mean()

    def agreement(train: Subsample, test: Subsample, seed: int) -> float:
        if min(len(train.positions), len(test.positions)) < k:
            return np.nan
        half = sample.with_rows(train.take_from(sample.rows)).with_mean_weight_of_1()
        refitted = refit(half, np.random.default_rng(seed))
        predicted = refitted.memberships(test.take_from(sample.rows)).argmax(axis=0)
        return _matched_share(labels[test.positions], predicted, test.weights, k)

    def is_clear(shares: list[float]) -> bool:
        return min(shares) >= min(claimed, NO_DOUBT)

    rows, unit = sample.rows, sample.unit_count
    if rows.weights is not None and unit:
        rows = replace(rows, weights=np.rint(rows.weights * unit))
    batch_sizes = [2] + [1] * (sample.profile.max_refits - 2)
    shares = refit_halves(rows, unit > 0, agreement, batch_sizes, is_clear, rng)
    return float(np.nan_to_num(np.mean(shares), nan=1))


def temperature_for(sample: Sample, model: Candidate, agreement: float) -> float:
    """The lowest temperature, from 1, at which the mean top membership is at most `agreement`."""
    if agreement == 1:
        return 1.0
    rows = sample.search_rows(model.mixture.n_clusters)
    distances = model.distances(rows)

    def is_soft_enough(temperature: float) -> bool:
        top = posterior(distances / temperature)[0].max(axis=0)
        return bool(np.average(top, weights=rows.weights) <= agreement)

    return _TEMPERATURES[bisect_left(_TEMPERATURES[:-1], True, key=is_soft_enough)]


def _matched_share(labels: Array, others: Array, weights: Array | None, k: int) -> float:
    """The share of rows with the same label, after the best one-to-one matching of the labels."""
    table = np.bincount(labels * k + others, weights, k * k).reshape(k, k)
    return float(
        table[scipy.optimize.linear_sum_assignment(table, maximize=True)].sum() / table.sum()
    )
