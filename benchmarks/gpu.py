"""On a GPU: agreement with the CPU, and speed beside plain PyTorch.

    python -m benchmarks.gpu

Prints Markdown tables, and exits with status 1 if a figure misses its bound. The bounds on time
are for an H100. Plain PyTorch's one-hot matrix needs 20 GB on the card.
"""

import argparse
import sys
import time
import warnings
from functools import partial

import numpy as np
import torch
from sklearn.base import clone
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.metrics import adjusted_rand_score

import sfumato
from sfumato.blocks.euclidean import Euclidean
from sfumato.columns.options import ColumnOptions
from sfumato.datasets import make_categorical, make_counts, make_survey
from sfumato.engines.devices import find_device
from sfumato.engines.threads import running
from sfumato.estimators.inputs import training_rows
from sfumato.families.fuzzy import Fuzzy
from sfumato.optimize.em import run_em

N_CLUSTERS, FUZZIFIER = 10, 1.3
LEAST_ARI = 0.99
METHODS = (
    sfumato.WeightedKernelFCM, sfumato.FCM, sfumato.KernelFCM, sfumato.PFCM, sfumato.IKFCM,
    sfumato.IntuitionisticFCM, sfumato.FuzzyKModes,
)  # fmt: skip


class Report:
    def __init__(self):
        self.n_misses = 0

    def table(self, *headings):
        print("\n| " + " | ".join(headings) + " |\n" + "|---" * len(headings) + "|")

    def row(self, *cells, holds=True):
        self.n_misses += not holds
        print("| " + " | ".join(cells) + " |" + ("" if holds else " MISS"), flush=True)


def make_blobs(n_rows, n_columns, n_clusters, dtype=np.float32, missing=0.0):
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(n_clusters, n_columns)).astype(dtype)
    table = rng.standard_normal((n_rows, n_columns), dtype)
    table += centres[rng.integers(n_clusters, size=n_rows)]
    if missing:
        table[rng.random(table.shape) < missing] = np.nan
    return table


def awkward_tables():
    """Name, table and number of clusters. No size is a multiple of a tile."""
    levels = make_categorical(50_021, 333, 7, fidelity=0.4, missing=0.1)
    yield "50,021 x 333, 4 levels, 10% missing", levels.frame(), 7
    yield "12,345 x 37, 50 levels", make_categorical(12_345, 37, 17, n_levels=50).frame(), 17
    genotypes = make_categorical(1_003, 9_001, 3, n_levels=3, fidelity=0.2, missing=0.02)
    yield "1,003 x 9,001 counts of 0 to 2, 2% missing", genotypes.table, 3
    yield "100,003 x 29 float32", make_blobs(100_003, 29, 11), 11
    yield "20,011 x 131 float64, 5% missing", make_blobs(20_011, 131, 5, np.float64, 0.05), 5
    yield "30,011 x 14 mixed, 3% missing", make_survey(30_011)[0].iloc[:, 1:], 4
    # On short or raw counts some textbook fits collapse, and their labels are rounding noise.
    counts = make_counts(20_003, 5_003, 6, length=200, topical=0.8)[0].astype(np.float32)
    yield "20,003 x 5,003 sparse tf-idf", TfidfTransformer().fit_transform(counts), 6


def on_both(model, table):
    return [clone(model).set_params(device=device).fit(table) for device in ("cuda", "cpu")]


def step_errors(table, n_clusters, m):
    """The largest differences in prototypes and memberships, one step after the same start."""
    model = sfumato.FCM(n_clusters, m=m, init=table[:n_clusters], max_iter=1)
    ours, reference = on_both(model, table)
    return (
        np.abs(ours.model_.centres - reference.model_.centres).max(),
        np.abs(ours.membership_ - reference.membership_).max(),
    )


def check_agreement(report):
    fuzzifiers = 1.001, 1.02, 1.3, 2
    report.table("Table", *(f"One step, m={m}" for m in fuzzifiers), "Whole fits, least ARI")
    for name, table, n_clusters in awkward_tables():
        errors = [max(step_errors(table, n_clusters, m)) for m in fuzzifiers]
        models = [method(n_clusters, random_state=0) for method in METHODS]
        models.append(sfumato.FCM(n_clusters, m=1.01, random_state=0))
        scores = [adjusted_rand_score(*(fit.labels_ for fit in on_both(m, table))) for m in models]
        close = all(e <= max(1e-4, 1e-5 / (m - 1)) for e, m in zip(errors, fuzzifiers, strict=True))
        worst = min(scores)
        culprit = "" if worst >= LEAST_ARI else f" ({type(models[np.argmin(scores)]).__name__})"
        cells = *(f"{error:.0e}" for error in errors), f"{worst:.4f}{culprit}"
        report.row(name, *cells, holds=close and not culprit)


def seconds(work, repeats):
    """The median time on the host's clock, after one run that warms up."""
    times = []
    for _ in range(repeats + 1):
        torch.cuda.synchronize()
        start = time.perf_counter()
        work()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return float(np.median(times[1:]))


def our_iteration(table, options, device, repeats):
    """All that the solver's loop does, from prototypes on the host to the next ones there."""
    with running():
        columns, data = training_rows(table, options, None, device)
        space = Euclidean.of(columns.features)
        start = space.as_points(data.sample(N_CLUSTERS, np.random.default_rng(0)))[None] / 2
        return seconds(lambda: run_em(data, Fuzzy(space, start, m=FUZZIFIER), 1, 0), repeats)


def plain_iteration(rows):
    lengths, centres = torch.linalg.vector_norm(rows, dim=1) ** 2, rows[:N_CLUSTERS] / 2

    def step():
        distance = torch.addmm(lengths[:, None], rows, centres.T, alpha=-2) + (centres**2).sum(1)
        membership = torch.softmax(distance.clamp_(min=1e-30).log_() / (1 - FUZZIFIER), dim=1)
        weights = membership.pow_(FUZZIFIER)
        return weights.T @ rows / weights.sum(dim=0)[:, None]

    return seconds(step, 10)


def one_hot(table):
    cells = torch.from_numpy(table).cuda()
    return (cells[:, :, None] == torch.arange(4, device="cuda").byte()).flatten(1).float()


def check_iterations(report, planted):
    blobs, counts = make_blobs(10_000_000, 32, N_CLUSTERS), make_counts(200_000, 50_000, length=100)
    cases = [
        ("1M x 1,024, 4 levels", planted.table, ColumnOptions(categorical="all"), one_hot, 2),
        (
            "10M x 32 float32",
            blobs,
            ColumnOptions(),
            lambda rows: torch.from_numpy(rows).cuda(),
            1.3,
        ),
        (
            "200,000 x 50,000 sparse, 100 a row",
            counts[0],
            ColumnOptions(scale="tfidf"),
            None,
            np.inf,
        ),
    ]
    report.table("One iteration", "GPU", "Plain PyTorch", "CPU")
    for name, table, options, as_tensor, most_ms in cases:
        ours = 1e3 * our_iteration(table, options, "cuda", 50)
        plain = f"{1e3 * plain_iteration(as_tensor(table)):.1f} ms" if as_tensor else ""
        cpu = 1e3 * our_iteration(table, options, "cpu", 5)
        report.row(name, f"{ours:.2f} ms", plain, f"{cpu:.0f} ms", holds=ours <= most_ms)


def check_whole_fits(report, planted):
    def time_fit(name, table, most=np.inf, **settings):
        settings = {"n_clusters": N_CLUSTERS, "device": "cuda", "random_state": 0} | settings
        model = sfumato.WeightedKernelFCM(categorical="all", **settings)
        taken = seconds(partial(model.fit, table), 3)
        score = adjusted_rand_score(planted.labels, model.labels_)
        report.row(name, f"{taken:.2f} s", f"{score:.3f}", holds=taken < most)

    report.table("Default fit of the 1M x 1,024 table", "Time", "ARI")
    time_fit("From a NumPy array", planted.table, 2)
    time_fit("From a NumPy array, choosing k too", planted.table, 2, n_clusters="auto")
    time_fit("From a categorical frame", planted.frame(), 2)
    time_fit("From a CUDA tensor", torch.from_numpy(planted.table).cuda(), 2)
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(2**29 / torch.cuda.mem_get_info()[1])
    time_fit("From a NumPy array, streamed through 512 MB", planted.table)
    torch.cuda.set_per_process_memory_fraction(1.0)
    time_fit("On the CPU", planted.table, device="cpu")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", choices=["agreement", "speed"])
    only, report = parser.parse_args().only, Report()
    print(f"{torch.cuda.get_device_name(find_device('cuda'))}, PyTorch {torch.__version__}")
    warnings.simplefilter("ignore", sfumato.CollapseWarning)
    if only != "speed":
        check_agreement(report)
    if only != "agreement":
        planted = make_categorical(1_000_000, 1024, N_CLUSTERS, n_informative=50)
        check_iterations(report, planted)
        check_whole_fits(report, planted)
    return 1 if report.n_misses else 0


if __name__ == "__main__":
    sys.exit(main())
