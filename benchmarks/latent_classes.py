"""The coverage of `estimates`' intervals, and the level and speed of the bootstrap test.

python -m benchmarks.latent_classes coverage --draws 300
python -m benchmarks.latent_classes level --draws 300
python -m benchmarks.latent_classes speed gss82.csv 3    (needs stepmix; a table of categories)
"""

import argparse
import time
import warnings

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

import sfumato
from sfumato.estimators.refit import encode_for_prediction
from sfumato.optimize.restarts import SearchSettings
from sfumato.selection.likelihood_ratio import bootstrap_p_value

SHARES = np.array([0.5, 0.3, 0.2])
CHANCES = np.array([[0.2] * 8, [0.8] * 4 + [0.25] * 4, [0.3, 0.7] * 2 + [0.8] * 4])
MEANS = np.array([[0, 0, 0, 0], [2, 2, 0, 1], [0, 2, 2.5, -1.5]])
# Each design's parameters for each class, and its settings.
DESIGNS = {
    "yes/no": (CHANCES, {}),
    "yes/no, 10% missing": (CHANCES, {}),
    "yes/no, sampling weights": (CHANCES, {}),
    "normal, diag": (MEANS, {"covariance_type": "diag"}),
    "normal, tied": (MEANS, {"covariance_type": "tied"}),
}


def simulate(design, n_rows, n_classes, rng):
    """A table, and its weights or None. Weights undo a sampling rate that depends on an answer."""
    truth, shares = DESIGNS[design][0], SHARES[:n_classes] / SHARES[:n_classes].sum()
    n_people = 2 * n_rows if "weights" in design else n_rows
    expected = truth[rng.choice(n_classes, n_people, p=shares)]
    if design.startswith("normal"):
        return pd.DataFrame(rng.normal(expected)), None
    table = pd.DataFrame((rng.random(expected.shape) < expected).astype(float))
    if "weights" in design:
        rates = np.where(table[0] == 1, 0.3, 0.65)
        is_drawn = rng.random(n_people) < rates
        return table[is_drawn], 1 / rates[is_drawn]
    return table.mask(rng.random(table.shape) < 0.1 * ("missing" in design)), None


def coverage(arguments):
    for design, (truth, settings) in DESIGNS.items():
        covered = []
        for seed in range(arguments.draws):
            table, weights = simulate(design, 1000, 3, np.random.default_rng(seed))
            model = sfumato.LatentClass(3, n_init=4, random_state=0, **settings)
            found = sfumato.estimates(model.fit(table, sample_weight=weights), table, weights)
            items = found.items[found.items["level"] != 0]
            figures = items[["estimate", "low", "high"]].to_numpy().reshape(-1, 3, 3).T
            order = linear_sum_assignment(np.square(truth[:, None] - figures[0]).sum(axis=2))[1]
            shares = found.shares.loc[order]
            in_items = (figures[1, order] < truth) & (truth < figures[2, order])
            in_shares = (shares["low"] < SHARES) & (shares["high"] > SHARES)
            covered.append([*in_shares, *in_items.ravel()])
        rates = np.mean(covered, axis=0)
        print(
            f"{design}: shares {rates[:3].mean():.1%}, items {rates[3:].mean():.1%}; "
            f"single figures {rates.min():.1%} to {rates.max():.1%}"
        )


def level(arguments):
    for design in "yes/no", "normal, tied":
        for n_classes in 1, 2:
            p_values, settings = [], DESIGNS[design][1]
            for seed in range(arguments.draws):
                table, _ = simulate(design, 300, n_classes, np.random.default_rng(seed))
                model = sfumato.LatentClass(n_classes, n_init=4, random_state=seed, **settings)
                rows = encode_for_prediction(model.fit(table), table).source
                # `compare` would spend most of its time on stability.
                search, rng = (
                    SearchSettings(n_classes + 1, n_init=20),
                    np.random.default_rng([seed, 1]),
                )
                p_values.append(bootstrap_p_value(model.model_, rows, 19, search, rng))
            rejected = np.mean(np.array(p_values) <= 0.05)
            print(f"{design}, {n_classes} true classes: {rejected:.1%} rejected at 5%")


def speed(arguments):
    """Each time includes the fits to the real table, and ours all else that `compare` does."""
    from stepmix.bootstrap import blrt
    from stepmix.stepmix import StepMix

    table, k, draws = pd.read_csv(arguments.table).dropna(), arguments.k, arguments.draws
    table = table.iloc[:, : arguments.columns]
    codes = table.apply(lambda column: column.factorize()[0]).to_numpy()
    sfumato.compare(table, [k], sfumato.LatentClass(n_init=1), n_bootstraps=1)  # loads the kernels
    for n_init in arguments.starts:
        start = time.perf_counter()
        model = sfumato.LatentClass(n_init=n_init, random_state=0)
        ours = sfumato.compare(table, [k], model, n_bootstraps=draws).summary["blrt_p"][k]
        middle = time.perf_counter()
        quiet = {"verbose": 0, "progress_bar": 0, "random_state": 0}
        pair = [StepMix(n, measurement="categorical", n_init=n_init, **quiet) for n in (k - 1, k)]
        theirs = blrt(*pair, codes, n_repetitions=draws)
        seconds = middle - start, time.perf_counter() - middle
        print(
            f"{n_init} starts: {seconds[0]:.2f} s (p = {ours:.2f}) against {seconds[1]:.1f} s "
            f"(p = {theirs:.2f}): {seconds[1] / seconds[0]:.0f} times as fast"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=["coverage", "level", "speed"])
    parser.add_argument("table", nargs="?")
    parser.add_argument("k", nargs="?", type=int, default=3)
    parser.add_argument("--draws", type=int, default=99)
    parser.add_argument("--columns", type=int, help="use only the first so many")
    parser.add_argument("--starts", type=int, nargs="+", default=[1, 20])
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    {"coverage": coverage, "level": level, "speed": speed}[arguments.part](arguments)


if __name__ == "__main__":
    main()
