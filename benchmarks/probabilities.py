"""Whether memberships can be believed, and LatentClass beside StepMix.

python -m benchmarks.probabilities [--data DIR] [--plot FILE] [--parts bayes rare stepmix]
"""

import argparse
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from benchmarks import mixtures
from benchmarks.paper.findings import panels, save
from benchmarks.quality import show
from benchmarks.suite import load_suite
from sfumato import FCM, LatentClass, WeightedKernelFCM
from sfumato.datasets import make_categorical

METHODS = {"default": WeightedKernelFCM, "LatentClass": LatentClass, "FCM": FCM}
SURVEYS = {"vacmot": (20, 3), "election": (12, 3)}  # leading columns, and classes


def like_survey(path: Path, n_columns: int, n_classes: int) -> Callable[[int], mixtures.Drawn]:
    """Draws from the latent class model of a real survey."""
    table = pd.read_csv(path).iloc[:, :n_columns]
    family = LatentClass(n_classes, categorical="all", random_state=0).fit(table).model_.family
    levels = np.split(family.prototypes[0].astype(float), family.space.features.starts[1:-1], 1)
    return partial(mixtures.from_latent_classes, family.shares[0] / family.shares.sum(), levels)


def claims(membership: np.ndarray, classes: np.ndarray) -> pd.DataFrame:
    """Each row's top membership, and whether its cluster is the one matched with its class."""
    labels, counts = membership.argmax(axis=1), np.zeros((membership.shape[1],) * 2)
    np.add.at(counts, (classes, labels), 1)
    right = linear_sum_assignment(-counts)[1][classes] == labels
    return pd.DataFrame({"claimed": membership.max(axis=1), "right": right})


def bayes(options: argparse.Namespace) -> None:
    draws = {"latent classes": mixtures.latent_classes, "normal": mixtures.correlated_normals}
    counts = dict.fromkeys(draws, 30)
    for name, shape in SURVEYS.items() if options.data else ():
        draws[name], counts[name] = like_survey(options.data / f"surveys/{name}.csv", *shape), 5
    parts = []
    for name, draw in draws.items():
        for seed in range(100, 100 + counts[name]):
            drawn = draw(seed)
            for method, estimator in METHODS.items():
                model = estimator(drawn.bayes.shape[1], random_state=0).fit(drawn.table)
                facts = {"tables": name, "method": method, "seed": seed}
                own = claims(model.membership_, drawn.classes)
                parts.append(own.assign(Bayes=drawn.bayes_accuracy, **facts))
    rows = pd.concat(parts)
    fits = rows.groupby(["tables", "method", "seed"], sort=False).mean()
    fits["within .03 of Bayes"] = fits["right"] >= fits["Bayes"] - 0.03
    fits["claim within .04"] = (fits["claimed"] - fits["right"]).abs() <= 0.04
    summary = fits.groupby(["tables", "method"], sort=False).mean()
    show("Beside the Bayes rule", summary.set_axis(summary.index.map(", ".join)))
    if options.plot:
        draw_calibration(rows, options.plot)


def draw_calibration(rows: pd.DataFrame, path: Path) -> None:
    titles = {"latent classes": "Latent classes", "normal": "Correlated measurements"}
    figure, axes = panels(2, height=3.6, sharey=True)
    for ax, (tables, title) in zip(axes, titles.items(), strict=True):
        ax.plot([0.2, 1], [0.2, 1], color="grey", linewidth=0.8)
        for method, own in rows[rows["tables"] == tables].groupby("method", sort=False):
            bins = own.groupby(pd.qcut(own["claimed"], 12, duplicates="drop"), observed=True)
            ax.plot("claimed", "right", "o-", data=bins[["claimed", "right"]].mean(), label=method)
        ax.set(title=title, xlabel="Highest membership")
    axes[0].set_ylabel("Share of those rows that are right")
    axes[0].legend(frameon=False)
    save(figure, path)


def rare(_: argparse.Namespace) -> None:
    found = {}
    for kind, seed in ((kind, seed) for kind in ("numbers", "levels") for seed in range(10)):
        rng = np.random.default_rng(seed)
        classes, shape = rng.choice(4, 10**6, p=[0.333, 0.333, 0.333, 0.001]), (10**6, 30)
        if kind == "numbers":
            table = rng.standard_normal(shape, np.float32)
            table += rng.normal(0, 1.5, (4, 30)).astype(np.float32)[classes]
        else:
            own, noise = (
                rng.integers(4, size=(4, 30), dtype="i1"),
                rng.integers(4, size=shape, dtype="i1"),
            )
            table = np.where(rng.random(shape, np.float32) < 0.8, own[classes], noise)
        given = {"categorical": "all"} if kind == "levels" else {}
        labels = WeightedKernelFCM(4, random_state=seed, **given).fit_predict(table)
        cluster = labels == np.bincount(labels[classes == 3]).argmax()
        found[kind, seed] = np.sum(cluster & (classes == 3)) / np.sum(cluster | (classes == 3))
    overlap = pd.Series(found).groupby(level=0)
    summary = {
        "found": overlap.agg(lambda own: np.mean(own > 0.9)),
        "median overlap": overlap.median(),
    }
    show("A group of 0.1% among a million rows", pd.DataFrame(summary))


def both_fits(codes: np.ndarray, n_classes: int, n_init: dict[str, int]) -> dict[str, float]:
    """Log-likelihoods at the maximum-likelihood settings, and seconds."""
    from stepmix.stepmix import StepMix

    measurement = "categorical_nan" if np.isnan(codes).any() else "categorical"
    models = {
        "ours": LatentClass(n_classes, smoothing=0, categorical="all", keep="all"),
        "StepMix": StepMix(n_classes, measurement=measurement, progress_bar=0),
    }
    result = {}
    for name, model in models.items():
        start = time.perf_counter()
        model.set_params(n_init=n_init[name], random_state=0).fit(codes)
        result[f"{name}, s"] = time.perf_counter() - start
        result[name] = model.score(codes) * (1 if name == "ours" else len(codes))
    return result


def stepmix(options: argparse.Namespace) -> None:
    equal, usual = {"ours": 5, "StepMix": 5}, {"ours": LatentClass().n_init, "StepMix": 5}
    codes = make_categorical(20_000, 40, 5, fidelity=0.3).table.astype(float)
    LatentClass(2, categorical="all").fit(codes[:5000])  # compiling is not part of the time
    results = {"20,000 x 40, 5 starts each": both_fits(codes, 5, equal)}
    for dataset in load_suite(options.data, ["categorical"]) if options.data else ():
        coded = dataset.table.apply(lambda column: column.factorize()[0])
        coded = coded.loc[:, coded.max() > 0]
        if coded.size * dataset.n_classes < 10**6:
            codes = coded.where(coded >= 0).to_numpy(float)
            results[dataset.name] = both_fits(codes, dataset.n_classes, usual)
    table = pd.DataFrame(results).T
    table["gain"], table["speed-up"] = (
        table.eval("ours - StepMix"),
        table["StepMix, s"] / table["ours, s"],
    )
    show("LatentClass beside StepMix", table)


def main() -> None:
    parts = {part.__name__: part for part in (bayes, rare, stepmix)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder of benchmarks.quality, with surveys/")
    parser.add_argument("--plot", type=Path, help="where to draw the calibration")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    options = parser.parse_args()
    with warnings.catch_warnings(action="ignore"):
        for name in options.parts:
            parts[name](options)


if __name__ == "__main__":
    main()
