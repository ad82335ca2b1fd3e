"""The paper's one experiment: 16, 10 and 6 misclassified flowers."""

import numpy as np
import pandas as pd
from sklearn.datasets import load_iris

from benchmarks.paper.findings import Finding, bars, lines, panels, verdict
from sfumato import FCM, KernelFCM, ReliefF, WeightedKernelFCM
from sfumato.metrics import matched_errors
from sfumato.optimize.collapse import coinciding_pairs

IRIS, SPECIES = load_iris(return_X_y=True)
PUBLISHED = {"FCM": 16, "kernel FCM": 10, "full method": 6}
FACTOR = 8  # found by a scan against the labels; the paper gives no width
_LITERAL = {"m": 2, "kernel": "rbf", "smoothing": None}
_SEEDS = range(10)


def errors(model) -> int:
    """Among the flowers, which come before any outliers."""
    return matched_errors(SPECIES, model.labels_[: len(SPECIES)])


def gamma_at(factor: float, table: np.ndarray) -> float:
    """`factor` over the mean squared distance between two rows."""
    return factor / (2 * table.var(axis=0).sum())


def kernel_fcm(table, factor, seed=0) -> KernelFCM:
    return KernelFCM(3, m=2, gamma=gamma_at(factor, table), random_state=seed).fit(table)


def relieff_weights(table, factor, seed=0) -> np.ndarray:
    """From a first clustering, never from the species. Their mean is 1."""
    labels = kernel_fcm(table, factor, seed).labels_
    scores = ReliefF().fit(table, labels).feature_importances_.clip(0)
    return scores / scores.mean()


def weighted_fcm(table, factor, weights, seed=0, search="genetic-paper", **settings):
    """The width is taken again after weighting."""
    gamma = gamma_at(factor, table * np.sqrt(weights))
    given = {"gamma": gamma, "feature_weights": weights, "scale": None, "search": search}
    return WeightedKernelFCM(3, random_state=seed, **_LITERAL, **given, **settings).fit(table)


def headline() -> Finding:
    def counts(seed: int) -> dict[str, int]:
        untuned = WeightedKernelFCM(
            3, scale="range", feature_weights="relieff", random_state=seed, **_LITERAL
        )
        weights = relieff_weights(IRIS, FACTOR, seed)
        return {
            "FCM": errors(FCM(3, m=2, random_state=seed).fit(IRIS)),
            "kernel FCM": errors(kernel_fcm(IRIS, FACTOR, seed)),
            "full method": errors(weighted_fcm(IRIS, FACTOR, weights, seed)),
            "full method, untuned": errors(untuned.fit(IRIS)),
        }

    runs = pd.DataFrame(map(counts, _SEEDS))
    table = runs.agg(["min", "max"]).T.assign(paper=pd.Series(PUBLISHED, dtype=object))
    figure, (ax,) = panels(height=1.9)
    bars(ax, table["max"], "misclassified flowers, worst of 10 seeds")
    return Finding(
        f"Iris, unscaled, m=2, {len(_SEEDS)} seeds. gamma = {FACTOR} / mean squared distance. That "
        "width was found by a scan against the labels. The untuned row has columns scaled to "
        "[0, 1] and the automatic width.",
        table,
        {
            "the three methods misclassify 16, 10 and 6": verdict(
                [(runs[name] == count).all() for name, count in PUBLISHED.items()]
            ),
            "6 errors need no tuned width": verdict(runs["full method, untuned"] <= 6),
        },
        figure,
    )


def _sweep(table: np.ndarray) -> pd.DataFrame:
    found = {}
    for factor in 0.25, 0.5, 1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 16, 32:
        plain = kernel_fcm(table, factor)
        full = weighted_fcm(table, factor, relieff_weights(table, factor))
        merged = any(coinciding_pairs(fit.membership_.T @ fit.membership_) for fit in (plain, full))
        found[factor] = {"kernel FCM": errors(plain), "full method": errors(full), "merged": merged}
    return pd.DataFrame.from_dict(found, orient="index").rename_axis("width factor")


def width_sweep() -> Finding:
    scales = {"unscaled": 1, "range": np.ptp(IRIS, axis=0), "standard": IRIS.std(axis=0)}
    sweeps = {name: _sweep(IRIS / scale) for name, scale in scales.items()}
    figure, axes = panels(3, sharey=True)
    for ax, (name, sweep) in zip(axes, sweeps.items(), strict=True):
        lines(ax, sweep.drop(columns="merged"), False, title=name, xscale="log")
        ax.axhline(6, color="grey", linestyle=":", label="the paper's 6")
        if sweep["merged"].any():
            first = sweep["merged"].idxmax()
            ax.axvspan(first, sweep.index[-1], color="0.92", label="clusters coincide")
    axes[0].set(ylabel="misclassified flowers", ylim=(0, None))
    axes[0].legend(frameon=False, fontsize="small")
    unscaled = sweeps["unscaled"]
    every = pd.concat(sweeps.values()).query("not merged")
    return Finding(
        "Errors on Iris at m=2 and gamma = factor / mean squared distance, for three scalings. "
        "'merged' marks widths at which two clusters coincide, so that labels mean little.",
        pd.concat(sweeps, axis=1),
        {
            "unscaled, the full method makes 6 errors at any width": verdict(
                unscaled["full method"] <= 6
            ),
            "where clusters stay apart, the full method beats kernel FCM": verdict(
                every["full method"] < every["kernel FCM"]
            ),
        },
        figure,
    )


def ablation() -> Finding:
    searches = {
        "one random start": {"search": "restarts", "n_init": 1, "init": "random"},
        "10 restarts": {"search": "restarts"},
        "paper's search": {"search": "genetic-paper"},
        "default search": {"search": "genetic"},
    }
    runs = [
        (kind, name, errors(weighted_fcm(IRIS, FACTOR, weights, seed, **settings)))
        for seed in _SEEDS
        for kind, weights in [
            ("equal", np.ones(4)),
            ("ReliefF", relieff_weights(IRIS, FACTOR, seed)),
        ]
        for name, settings in searches.items()
    ]
    frame = pd.DataFrame(runs, columns=["weights", "search", "errors"])
    table = frame.pivot_table("errors", "search", "weights", sort=False)
    figure, (ax,) = panels()
    bars(ax, table.unstack(sort=False), "misclassified flowers, mean of 10 seeds")
    return Finding(
        f"Mean errors on unscaled Iris at width factor {FACTOR}, over {len(_SEEDS)} seeds.",
        table,
        {
            "the weights lower the errors": verdict(table["ReliefF"] < table["equal"]),
            "the genetic search lowers the errors": verdict(
                table.loc["paper's search"] < table.loc["one random start"]
            ),
        },
        figure,
    )
