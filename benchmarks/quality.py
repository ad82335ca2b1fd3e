"""How well the default method recovers known classes, beside other libraries.

python -m benchmarks.quality --data DIR [--parts sets seeds refits peers halves auto planted]
python -m benchmarks.quality --data DIR --parts changes
python -m benchmarks.quality --data DIR --save
"""

import argparse
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score

from benchmarks import ablation, planted, saved_run
from benchmarks.runs import Method, refit_agreement, run, run_peers
from benchmarks.suite import Dataset, listed_scores, load_suite
from sfumato import WeightedKernelFCM
from sfumato.datasets import make_categorical

OURS = "sfumato"
STRONGEST = ["kmeans", "pca_kmeans", "umap_kmeans"]


def default(dataset: Dataset, seed: int, **given: Any) -> Any:
    """Memberships with nothing set but k. Tables go in as they were read, with nothing declared."""
    given.setdefault("n_clusters", dataset.n_classes)
    return WeightedKernelFCM(random_state=seed, **given).fit(dataset.table).membership_


@dataclass
class Benchmark:
    datasets: list[Dataset]
    n_seeds: int
    cache: Path
    listed: pd.DataFrame
    saved: Path = saved_run.PATH
    tolerance: float = saved_run.TOLERANCE

    def scores(self, methods: dict[str, Method], datasets: list[Dataset] | None = None) -> Any:
        datasets = datasets or self.datasets
        records = [
            run(name, method, dataset, seed)
            for name, method in methods.items()
            for dataset in datasets
            for seed in range(self.n_seeds)
        ]
        return means(records, datasets)

    @cached_property
    def peers(self) -> pd.DataFrame:
        return means(run_peers(self.datasets, self.n_seeds, self.cache), self.datasets)

    @cached_property
    def ours(self) -> pd.DataFrame:
        default(self.datasets[0], 0)  # compiling is not part of the time
        return self.scores({OURS: default})

    @cached_property
    def auto(self) -> pd.DataFrame:
        return self.scores({"sfumato, k chosen": partial(default, n_clusters="auto")})

    @cached_property
    def by_set(self) -> pd.DataFrame:
        return saved_run.by_set(self.ours, self.auto, self.n_seeds)


def means(records: list[dict[str, Any]], datasets: list[Dataset]) -> pd.DataFrame:
    """One row for each method and set, averaged over seeds."""
    table = pd.DataFrame(records).dropna(subset="ari").drop(columns="seed")
    table = table.groupby(["method", "dataset"], sort=False).mean().reset_index()
    facts = pd.DataFrame([dataset[:2] for dataset in datasets], columns=["dataset", "family"])
    return table.merge(facts)


def by_group(table: pd.DataFrame, value: str) -> pd.DataFrame:
    """Means of `value` for each method: by family, and over all sets."""
    families = table.pivot_table(value, "method", "family", sort=False)
    return families.assign(all=table.groupby("method")[value].mean())


def show(title: str, table: pd.DataFrame) -> None:
    """As a Markdown table."""

    def cell(value: Any) -> str:
        return (
            ("" if np.isnan(value) else f"{value:.3f}") if isinstance(value, float) else str(value)
        )

    rows = [["", *table.columns], ["---"] * (1 + table.shape[1]), *table.itertuples()]
    print(f"\n## {title}\n", *("| " + " | ".join(map(cell, row)) + " |" for row in rows), sep="\n")


def report_sets(bench: Benchmark) -> None:
    ours = bench.ours.set_index("dataset")
    listed = bench.listed.loc[ours.index]
    strongest = listed.filter(STRONGEST)
    table = pd.concat([ours["ari"].rename(OURS), strongest], axis=1)
    table["best peer"] = strongest.max(axis=1)
    show("ARI by set", table)
    show("Mean ARI", table.groupby(listed["family"], sort=False).mean().T.assign(all=table.mean()))
    show("Over .1 behind the best peer", table[table[OURS] < table["best peer"] - 0.1])
    rest = listed.drop(columns=["family", *strongest])
    others = pd.DataFrame({"count": rest.count(), "mean": rest.mean()})
    others["ours there"] = [ours["ari"][listed[peer].notna()].mean() for peer in others.index]
    show("Other peers", others)
    show("Our means", ours[["ari", "nmi", "accuracy", "brier", "brier_hard"]].mean().to_frame().T)


def report_seeds(bench: Benchmark) -> None:
    agreement = {}
    for dataset in bench.datasets:
        order = np.random.default_rng(0).permutation(len(dataset.classes))
        reordered = dataset._replace(table=getattr(dataset.table, "iloc", dataset.table)[order])
        first, second, third = (
            default(own, seed).argmax(axis=1)
            for seed, own in enumerate([dataset, dataset, reordered])
        )
        agreement[dataset.name] = {
            "another seed": adjusted_rand_score(first, second),
            "and another order of rows": adjusted_rand_score(first[order], third),
        }
    show("ARI between two fits", pd.DataFrame(agreement).T.agg(["mean", "median", "min"]))


def report_refits(bench: Benchmark) -> None:
    """How far the memberships claim more than independent refits bear out."""
    records = {}
    for dataset in bench.datasets:
        membership = default(dataset, 0)
        agreement = refit_agreement(dataset.table, membership.argmax(axis=1), dataset.n_classes)
        records[dataset.name] = {"top": membership.max(axis=1).mean(), "refits agree": agreement}
    table = pd.DataFrame(records).T
    table["excess"] = (table["top"] - table["refits agree"]).clip(lower=0)
    show("The mean top membership, beside refits on 80% of the rows", table)
    show("Over the sets", table.agg(["mean", "max"]))


def report_peers(bench: Benchmark) -> None:
    """Runs the peers, for the measures that are not listed."""
    peers = bench.peers
    table = pd.concat([bench.ours, peers])
    for value in "ari", "nmi", "accuracy", "brier", "seconds":
        show(f"{value} by set", table.pivot_table(value, "dataset", "method", sort=False))
        show(f"Mean {value}, over the sets that a method ran on", by_group(table, value))
    ours = bench.ours.set_index("dataset")
    for value in "ari", "brier":
        same_sets = peers.assign(ours=peers["dataset"].map(ours[value]))
        show(f"Our mean {value} on the sets that each peer ran on", by_group(same_sets, "ours"))


def half_and_half(dataset: Dataset, seed: int) -> dict[str, float]:
    order = np.random.default_rng(seed).permutation(len(dataset.classes))
    rows = getattr(dataset.table, "iloc", dataset.table)
    fitted, new = np.array_split(order, 2)
    with warnings.catch_warnings(action="ignore"):  # of levels that the fitted half lacks
        model = WeightedKernelFCM(dataset.n_classes, random_state=seed).fit(rows[fitted])
        return {
            "fitted half": adjusted_rand_score(dataset.classes[fitted], model.labels_),
            "other half": adjusted_rand_score(dataset.classes[new], model.predict(rows[new])),
        }


def report_halves(bench: Benchmark) -> None:
    records = [
        {"method": name, "dataset": dataset.name, "seed": seed, "ari": ari}
        for dataset in bench.datasets
        for seed in range(bench.n_seeds)
        for name, ari in half_and_half(dataset, seed).items()
    ]
    show(
        "ARI of a model fitted on half of the rows", by_group(means(records, bench.datasets), "ari")
    )


def report_auto(bench: Benchmark) -> None:
    auto = bench.auto
    show("ARI when k is not given", by_group(auto, "ari"))
    ratios = auto["seconds"].to_numpy() / bench.ours["seconds"].to_numpy()
    total = auto["seconds"].sum() / bench.ours["seconds"].sum()
    print(f"\nTime with k chosen / with k given: {total:.1f} in all, {ratios.max():.1f} at most")


def choose(table: Any, seed: int, n_clusters: int | str = "auto") -> tuple[Any, float]:
    """The fitted model, and the seconds that it took."""
    start = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        model = WeightedKernelFCM(n_clusters, random_state=seed).fit(table)
    return model, time.perf_counter() - start


def report_planted(bench: Benchmark) -> None:
    records = []
    choose(make_categorical().frame(), 0)  # compiling is not part of the time
    for name, table, n_clusters in planted.with_known_number(range(100, 100 + 4 * bench.n_seeds)):
        (model, seconds), given = choose(table, 0), choose(table, 0, n_clusters)[1]
        records.append((name, model.n_clusters_ == n_clusters, seconds / given))
    table = pd.DataFrame(records, columns=["shape", "true k", "time / one fit"]).set_index("shape")
    summary = table.astype(float).groupby("shape", sort=False).mean()
    summary.loc[f"all {len(table)}"] = table.mean()
    show("Planted tables", summary)


def report_ablation(bench: Benchmark) -> None:
    methods: dict[str, Method] = {"the whole recipe": default}
    methods |= {f"no {step}": ablation.without(step)(default) for step in ablation.STEPS}
    methods["restarts for the genetic search"] = partial(default, search="restarts")
    methods['feature_weights="relieff"'] = partial(default, feature_weights="relieff")
    methods['kernel="rbf"'] = partial(default, kernel="rbf")
    table = bench.scores(methods)
    show("Ablation: ARI", by_group(table, "ari").assign(brier=by_group(table, "brier")["all"]))
    stress = bench.scores(methods, list(planted.stress_sets()))
    show(
        "Ablation: ARI on synthetic tables",
        stress.pivot_table("ari", "method", "dataset", sort=False),
    )


def report_changes(bench: Benchmark) -> None:
    """Exits with an error if any set loses more than the tolerance."""
    saved = saved_run.read(bench.saved)
    if lacking := [own.name for own in bench.datasets if own.name not in saved.index]:
        raise SystemExit(f"{bench.saved.name} lacks {', '.join(lacking)}. Write it with --save.")
    if (n_seeds := saved["seeds"].iloc[0]) != bench.n_seeds:
        raise SystemExit(f"{bench.saved.name} has other seeds. Give --seeds {n_seeds}.")
    now = bench.by_set
    changed, lost = saved_run.changed(saved, now), saved_run.losses(saved, now)
    show(f"{len(changed)} of {len(now)} sets changed", changed)
    both = {"saved": saved.loc[now.index].mean(), "now": now.mean()}
    show("Means", pd.DataFrame(both).drop("seeds").T)
    worst = lost.iloc[0]
    if worst.max() > 0:
        print(f"\nWorst loss: {worst.max():.4f} in {worst.idxmax()}, on {worst.name}")
    else:
        print("\nWorst loss: none")
    if failed := list(lost.index[lost.max(axis=1) > bench.tolerance]):
        raise SystemExit(f"Lost more than {bench.tolerance}: {', '.join(failed)}")


PARTS: dict[str, Callable[[Benchmark], None]] = {
    "sets": report_sets,
    "seeds": report_seeds,
    "refits": report_refits,
    "peers": report_peers,
    "halves": report_halves,
    "auto": report_auto,
    "planted": report_planted,
    "ablation": report_ablation,
    "changes": report_changes,
}


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="folder with peer-scores.csv")
    parser.add_argument("--parts", nargs="+", choices=PARTS, help="default: all but changes")
    parser.add_argument("--only", nargs="+", help="names of sets or families")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument(
        "--cache",
        type=Path,
        default=Path("out/quality-peers.jsonl"),
        help="peers' scores; delete it to run them again",
    )
    parser.add_argument("--saved", type=Path, default=saved_run.PATH, help="the saved run")
    parser.add_argument("--save", action="store_true", help="write this run as the saved one")
    parser.add_argument(
        "--tolerance",
        type=float,
        default=saved_run.TOLERANCE,
        help="the most ARI or Brier score that one set may lose (default: %(default)s)",
    )
    options = parser.parse_args(arguments)
    if options.save and options.only and options.saved == saved_run.PATH:
        parser.error("--save with --only would drop the other sets; give another file as --saved")
    datasets = list(load_suite(options.data, options.only))
    listed = listed_scores(options.data)
    bench = Benchmark(
        datasets, options.seeds, options.cache, listed, options.saved, options.tolerance
    )
    usual = [] if options.save else [part for part in PARTS if part != "changes"]
    for part in options.parts or usual:
        PARTS[part](bench)
    if options.save:
        bench.by_set.to_csv(options.saved, lineterminator="\n")


if __name__ == "__main__":
    main()
