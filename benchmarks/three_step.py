"""Bias and coverage of `relate` in simulations, and its agreement with StepMix.

python -m benchmarks.three_step coverage --draws 200
python -m benchmarks.three_step stepmix election.csv    (needs stepmix; poLCA's election data)
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from scipy.special import softmax

import sfumato

ITEMS = list("abcdef")
SLOPES = np.array([0, 0.5, 1.0])  # of the covariate, against class 0


def simulate(rng, n_rows, chance, weighted):
    """Three classes, six binary items, a covariate x, and an outcome y with means -1, 0 and 1."""
    x = rng.normal(size=n_rows)
    shares = softmax(x[:, None] * SLOPES + [0, 0.1, 0], axis=1)
    classes = (rng.random((n_rows, 1)) > shares.cumsum(axis=1)).sum(axis=1)
    profiles = np.array([[chance] * 6, [chance] * 3 + [1 - chance] * 3, [1 - chance] * 6])
    table = pd.DataFrame((rng.random((n_rows, 6)) < profiles[classes]).astype(int), columns=ITEMS)
    table = table.assign(x=x, y=classes - 1 + rng.normal(size=n_rows))
    if weighted:
        table["y"] = table["y"].mask(rng.random(n_rows) < 0.1)
    return table, classes, rng.lognormal(0, 0.5, n_rows) if weighted else None


def one_draw(method, seed, n_rows, chance, weighted):
    """Each figure's name, its estimate less the truth, and its standard error."""
    table, classes, weights = simulate(np.random.default_rng(seed), n_rows, chance, weighted)
    settings = {"n_init": 4} if method == "LatentClass" else {}
    model = getattr(sfumato, method)(3, basis=ITEMS, random_state=0, **settings)
    model.fit(table, sample_weight=weights)
    agreement = np.eye(3)[classes].T @ model.membership_
    cluster_of = linear_sum_assignment(agreement, maximize=True)[1]
    found = sfumato.relate(model, table, "x", "y", sample_weight=weights, reference=cluster_of[0])
    means = found.outcomes.set_index("cluster").loc[cluster_of]
    for mean, truth in zip(means.itertuples(), (-1, 0, 1), strict=True):
        yield "class means", mean.estimate - truth, mean.se
    low, high = sorted(cluster_of[[0, 2]])
    gap = found.differences.set_index(["cluster", "other"]).loc[low, high]
    yield "gap of 2", abs(gap["estimate"]) - 2, gap["se"]
    yield "gap of 2, assigned rows", np.ptp(means["assigned"]) - 2, np.nan
    slopes = found.covariates.query("term == 'x'").set_index("cluster").loc[cluster_of[1:]]
    for slope, truth in zip(slopes.itertuples(), SLOPES[1:], strict=True):
        yield f"slope of {truth}", slope.estimate - truth, slope.se


def coverage(arguments):
    for chance in arguments.chance:
        settings = arguments.rows, chance, arguments.weighted
        draws = [one_draw(arguments.method, seed, *settings) for seed in range(arguments.draws)]
        frame = pd.DataFrame([row for d in draws for row in d], columns=["figure", "error", "se"])
        frame["covers"] = (frame["error"].abs() < 1.96 * frame["se"]).where(frame["se"].notna())
        summary = frame.groupby("figure").agg(
            bias=("error", "mean"), sd=("error", "std"), se=("se", "mean"), cover=("covers", "mean")
        )
        print(f"Item probability {chance}\n{summary.astype(float).round(3)}\n")


def stepmix(arguments):
    from stepmix.stepmix import StepMix

    table = pd.read_csv(arguments.file)
    items = list(table)[:12]
    table = table[[*items, "PARTY"]].dropna()
    model = sfumato.LatentClass(3, basis=items, smoothing=0, random_state=0).fit(table)
    codes = table[items].apply(lambda column: pd.factorize(column)[0])
    for structural, correction in ("gaussian_diag", "BCH"), ("covariate", "ML"):
        settings = {"method": "newton-raphson", "lr": 1, "intercept": True}
        peer = StepMix(
            3, measurement="categorical", structural=structural, n_steps=3, correction=correction,
            structural_params=settings if structural == "covariate" else None,
            n_init=10, random_state=0, progress_bar=0,
        ).fit(codes, table[["PARTY"]])  # fmt: skip
        agreement = model.membership_.T @ peer.predict_proba(codes)
        order = linear_sum_assignment(agreement, maximize=True)[1]
        parameters = peer.get_parameters()["structural"]
        if structural == "covariate":
            ours = sfumato.relate(model, table, covariates="PARTY").covariates["estimate"]
            theirs = (parameters["beta"][order[1:]] - parameters["beta"][order[0]]).T
        else:
            ours = sfumato.relate(model, table, outcomes="PARTY").outcomes["estimate"]
            theirs = parameters["means"][order]
        print(correction, "sfumato", ours.to_numpy().round(4), "StepMix", theirs.ravel().round(4))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    simulation = commands.add_parser("coverage")
    simulation.add_argument("--draws", type=int, default=200)
    simulation.add_argument("--rows", type=int, default=1000)
    simulation.add_argument("--chance", type=float, nargs="+", default=[0.9, 0.8, 0.7])
    simulation.add_argument("--method", default="LatentClass")
    simulation.add_argument("--weighted", action="store_true", help="and 10%% of y missing")
    simulation.set_defaults(run=coverage)
    peer = commands.add_parser("stepmix")
    peer.add_argument("file")
    peer.set_defaults(run=stepmix)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    arguments.run(arguments)


if __name__ == "__main__":
    main()
