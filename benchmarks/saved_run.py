"""Each set's scores beside those of a saved run, since a mean can hide a large loss on one set."""

from pathlib import Path

import numpy as np
import pandas as pd

PATH = Path(__file__).with_name("saved_run.csv")
TOLERANCE = 0.02
DECIMALS = 4
# A higher ARI is better, and a lower Brier score. `auto` means that k was chosen.
SIGNS = pd.Series({"ari": 1, "brier": -1, "auto_ari": 1, "auto_brier": -1})


def by_set(given: pd.DataFrame, chosen: pd.DataFrame, n_seeds: int) -> pd.DataFrame:
    """A run as it is saved, from the means over seeds with k given and with k chosen."""
    auto = chosen.set_index("dataset")[["ari", "brier", "k"]].add_prefix("auto_")
    scores = given.set_index("dataset")[["ari", "brier"]].join(auto)
    return scores.round(DECIMALS).assign(seeds=n_seeds)


def read(path: Path) -> pd.DataFrame:
    return pd.read_csv(path, index_col="dataset")


def losses(saved: pd.DataFrame, now: pd.DataFrame) -> pd.DataFrame:
    """By set of `now`, how much worse each score is, worst set first. A gain is negative."""
    lost = ((saved.loc[now.index] - now)[SIGNS.index] * SIGNS).round(DECIMALS)
    lost = lost.fillna(np.inf)  # a score that is missing must not pass as unchanged
    return lost.loc[lost.max(axis=1).sort_values(ascending=False, kind="stable").index]


def changed(saved: pd.DataFrame, now: pd.DataFrame) -> pd.DataFrame:
    """The sets in which k or a score moved by 0.001 or more, worst first."""
    lost = losses(saved, now)
    before, after = (run.loc[lost.index, [*SIGNS.index, "auto_k"]] for run in (saved, now))
    same = (before - after).round(DECIMALS).abs() < 0.001
    cells = before.map("{:.3f}".format) + " to " + after.map("{:.3f}".format)
    return cells.mask(same, "").assign(loss=lost.max(axis=1))[~same.all(axis=1)]
