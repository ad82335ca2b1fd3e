"""IKFCM against PFCM: outliers, sensitivity to parameters, and what memberships mean.

The last part is the library's own claim, not the paper's: that typicality finds careless rows.
"""

from itertools import product

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from scipy.stats import spearmanr
from sklearn.datasets import make_blobs
from sklearn.metrics import roc_auc_score

from benchmarks.paper.findings import Finding, bars, lines, panels, verdict
from benchmarks.paper.iris import IRIS, errors
from sfumato import FCM, IKFCM, PFCM, WeightedKernelFCM
from sfumato.datasets import add_outliers, make_categorical

_SEEDS = range(20)
_METHODS = FCM, PFCM, IKFCM


def _with_outliers(points: np.ndarray, per_cent: float, seed: int) -> np.ndarray:
    """`per_cent` of all rows are then outliers."""
    return add_outliers(points, round(len(points) * per_cent / (100 - per_cent)), random_state=seed)


def _mean_errors(method, m, per_cent: float) -> float:
    return np.mean([
        errors(method(3, m=m, random_state=seed).fit(_with_outliers(IRIS, per_cent, seed)))
        for seed in _SEEDS
    ])  # fmt: skip


def _among_thirty(m) -> str:
    counts, areas = [], []
    for seed in range(40):
        table = add_outliers(IRIS, 30, random_state=seed)
        model = IKFCM(3, m=m, random_state=seed).fit(table)
        counts.append(errors(model))
        areas.append(roc_auc_score(np.arange(len(table)) < len(IRIS), model.score_samples(table)))
    return (
        f"At m={m}, with 30 outliers and 40 seeds, IKFCM makes {np.mean(counts):.1f} errors "
        f"({max(counts)} at worst) and ranks the outliers with an AUC of {min(areas):.3f} or more."
    )


def outliers() -> Finding:
    shares = pd.Index(range(0, 31, 5), name="outliers, % of rows")
    tables = {
        f"m={m}": pd.DataFrame(
            {
                kind.__name__: [_mean_errors(kind, m, share) for share in shares]
                for kind in _METHODS
            },
            shares,
        )
        for m in (2, "auto")
    }
    figure, axes = panels(2, sharey=True)
    for ax, (name, table) in zip(axes, tables.items(), strict=True):
        lines(ax, table, title=name, ylabel="misclassified flowers")
    noisy = pd.concat([table[1:] for table in tables.values()])
    return Finding(
        f"Mean errors among the flowers over {len(_SEEDS)} seeds, with outliers drawn from "
        f"within 15 of the mean. Each method picks its own start. {_among_thirty(2)} "
        f"{_among_thirty('auto')}",
        pd.concat(tables, axis=1).round(1),
        {
            f"with outliers, IKFCM makes fewer errors than {name}": verdict(
                noisy["IKFCM"] < noisy[name]
            )
            for name in ("PFCM", "FCM")
        },
        figure,
    )


def _over_parameters(table: np.ndarray) -> dict[str, list[int]]:
    fuzzifiers, factors = (1.5, 2, 3), (0.25, 0.5, 1, 2, 4)
    usual = IKFCM(3, random_state=0).fit(table).gamma_
    grids = {
        "PFCM": [
            PFCM(3, m=m, eta=eta, a=a, b=b)
            for m, eta, a, b in product(fuzzifiers, fuzzifiers, factors[::2], factors[::2])
        ],
        "IKFCM": [IKFCM(3, m=m, gamma=usual * by) for m, by in product(fuzzifiers, factors)],
    }
    return {
        name: [errors(model.set_params(random_state=0).fit(table)) for model in grid]
        for name, grid in grids.items()
    }


def parameters() -> Finding:
    figure, axes = panels(3, sharey=True)
    found = {}
    for ax, per_cent in zip(axes, (0, 2, 10), strict=True):
        runs = [_over_parameters(_with_outliers(IRIS, per_cent, seed)) for seed in range(4)]
        counts = {name: np.array([run[name] for run in runs]) for name in runs[0]}
        for name, values in counts.items():
            found[f"{per_cent}% outliers", name] = {
                "least": values.min(),
                "median": np.median(values),
                "most": values.max(),
                "spread": values.std(axis=1).mean(),
            }
        ax.boxplot([values.ravel() for values in counts.values()], tick_labels=counts, widths=0.5)
        ax.set_title(f"{per_cent}% outliers")
    axes[0].set(ylabel="misclassified flowers", ylim=(0, None))
    table = pd.DataFrame.from_dict(found, orient="index")
    spread = table["spread"].unstack()
    return Finding(
        "Errors on Iris over grids of parameters, for 4 draws of outliers. m and eta are 1.5, 2 or "
        "3; a, b and gamma run from a quarter to four times their defaults. The spread is the "
        "standard deviation over a grid.",
        table.round(1),
        {"IKFCM depends less on its parameters": verdict(spread["IKFCM"] < spread["PFCM"])},
        figure,
    )


def _agreements(per_cent: float, seed: int) -> dict[tuple[str, str], float]:
    centres = np.array([[0, 0], [5, 0], [1.5, 4.5]])
    points, _ = make_blobs(450, centers=centres, random_state=seed)
    truth, found = -cdist(points, centres), {}
    for method in PFCM, IKFCM:
        model = method(3, m=2, random_state=seed).fit(_with_outliers(points, per_cent, seed))
        match = linear_sum_assignment(cdist(centres, model.cluster_centers_))[1]
        for name, values in (
            ("membership", model.membership_),
            ("typicality", model.cluster_typicality_),
        ):
            pairs = zip(values[: len(points), match].T, truth.T, strict=True)
            found[name, method.__name__] = np.mean([spearmanr(*pair)[0] for pair in pairs])
    return found


def closeness() -> Finding:
    table = pd.DataFrame({
        f"{per_cent}% outliers": pd.DataFrame(_agreements(per_cent, seed) for seed in _SEEDS).mean()
        for per_cent in (0, 10, 30)
    })  # fmt: skip
    table = table.set_axis(pd.MultiIndex.from_tuples(table.index)).sort_index()
    figure, axes = panels(3, height=2.1, sharey=True, sharex=True)
    for ax, (name, column) in zip(axes, table.items(), strict=True):
        bars(ax, column, "rank correlation", "%.2f")
        ax.set(title=name, xlim=(0, 1.25), xticks=[0, 0.5, 1])
    return Finding(
        "Rank correlation between a cluster's values and the rows' closeness to its true centre, "
        f"on three Gaussians in the plane at m=2; mean of {len(_SEEDS)} seeds. The outliers "
        "are fitted, but not scored.",
        table.round(3),
        {
            f"IKFCM's {name} follows true closeness better than PFCM's": verdict(
                table.loc[name, "IKFCM"] > table.loc[name, "PFCM"]
            )
            for name in ("membership", "typicality")
        },
        figure,
    )


def _typicalities(n_clusters, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Of the real rows and of the random ones, from one fit of both."""
    real = make_categorical(2000, 40, 3, fidelity=0.6, random_state=seed).table
    table = np.vstack([real, np.random.default_rng([seed, 1]).integers(4, size=(200, 40))])
    model = WeightedKernelFCM(n_clusters, categorical="all", random_state=seed).fit(table)
    typicality = model.score_samples(table)
    return typicality[: len(real)], typicality[len(real) :]


def responders() -> Finding:
    runs = {f"n_clusters={k}": [_typicalities(k, seed) for seed in range(10)] for k in (3, "auto")}
    found = pd.DataFrame({
        name: [100 * np.mean(random < np.quantile(real, 0.01)) for real, random in pairs]
        for name, pairs in runs.items()
    })  # fmt: skip
    figure, (ax,) = panels(height=2.4)
    real, random = runs["n_clusters=3"][0]
    ax.hist([real, random], 50, stacked=True, label=["real rows", "random responders"])
    ax.axvline(np.quantile(real, 0.01), color="grey", linestyle=":", label="cut")
    ax.set(xlabel="typicality", ylabel="rows")
    ax.legend(frameon=False, fontsize="small")
    return Finding(
        "Per cent of 200 random responders that WeightedKernelFCM's score_samples finds among "
        "2,000 planted rows (40 four-level columns, 3 clusters, template probability 0.6), at a "
        "cut that flags 1% of the real rows. 10 seeds.",
        found.agg(["mean", "min"]).T,
        {"typicality finds 90% of the random responders": verdict(found >= 90)},
        figure,
    )
