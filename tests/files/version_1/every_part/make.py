"""How these version 1 files were written, by the code of commit f78f5ec. Never run it again.

Together they hold every part that a version 1 model could have. `expected.npz` has what each
model said of later rows.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

import sfumato
from sfumato.datasets import make_counts

FOLDER = Path(__file__).parent
SCALE = ["Strongly disagree", "Disagree", "Neutral", "Agree", "Strongly agree"]


def export(n_rows, seed):
    """A synthetic export, with cells that a reader has to decide on."""
    rng = np.random.default_rng(seed)
    group = np.arange(n_rows) % 3

    def pick(levels, fidelity=0.7):
        chance = rng.integers(len(levels), size=n_rows)
        own = group * (len(levels) - 1) // 2
        return np.array(levels, object)[np.where(rng.random(n_rows) < fidelity, own, chance)]

    def marred(cells, mark, share=0.08):
        return np.where(rng.random(n_rows) < share, mark, np.asarray(cells, object))

    days = pd.Timestamp("2024-01-13") + pd.to_timedelta(rng.integers(300, size=n_rows), "D")
    return pd.DataFrame({
        "Respondent ID": 1000 * seed + np.arange(n_rows),
        "Started": days.strftime("%d/%m/%Y"),
        "Progress": pick([40, 100, 100]),
        "Browser": pick(["Chrome", "Firefox", "Safari"], 0),
        "Zone": pick(["007", "012", "120"]),
        "Region": marred(pick(["EU", "AS", "NA"]), ""),
        "Home": marred(marred(pick(["Owns", "Rents", "Shares"]), " OWNS "), "n/a"),
        "Trust": marred(pick(SCALE), "Prefer not to say"),
        "Care": marred(pick(SCALE), "Not applicable"),
        "Rating": marred(pick([1, 2, 3, 4, 5]), -99),
        "Visits": marred(pick([0, 2, 4, 6]), 77),
        "Mass": marred([f"{60 + 9 * g + rng.normal(0, 4):.1f} kg" for g in group], "?"),
        "Saves": [f"{10 + 25 * g + rng.integers(20)}%" for g in group],
        "Income": np.exp(rng.normal(7 + group / 2, 1.4)).round(2),
        "Travels by": pick(["bus;tram", "bus", "car", "car;bike"]),
        "Pets_1": pick(["x", "", ""]),
        "Pets_2": pick(["", "", "x"]),
        "Wave": "First",
    })  # fmt: skip


def read(name, **options):
    return sfumato.read_table(FOLDER / name, **options)


training, later = export(90, 1), export(24, 2).astype(object)
later.loc[3, "Home"], later.iloc[5, 1:] = "Houseboat", ""
training.to_csv(FOLDER / "synthetic_training.csv", index=False)
later.to_csv(FOLDER / "synthetic_later.csv", index=False)
table = read("synthetic_training.csv", missing={"Visits": [77]})
plain = pd.read_csv(FOLDER / "synthetic_training.csv").drop(columns=["Started", "Mass", "Saves"])

rng = np.random.default_rng(0)
points = rng.normal(size=(80, 4)) + 3 * (np.arange(80) % 3)[:, None]
gappy = np.where(rng.random(points.shape) < 0.05, np.nan, points).astype(np.float32)
counts = sparse.csr_array(make_counts(80, 60, 3, topical=0.6)[0])
gram = np.exp(-0.1 * np.square(points[:, None] - points[:60]).sum(axis=2))
matrices = {"points": points, "gappy": gappy, "counts": counts, "gram": gram}
np.savez_compressed(
    FOLDER / "synthetic_later.npz",
    **{
        name: (rows.toarray() if name == "counts" else rows)[60:] for name, rows in matrices.items()
    },
)
inputs = {"table": table, "frame": plain} | {name: rows[:60] for name, rows in matrices.items()}

unused = {"ignore": ["Respondent ID", "Started"]}
Default = sfumato.WeightedKernelFCM
models = {
    "table-default": Default(),
    "table-dates": Default(3, keep=["Started"]),
    "table-rbf": Default(3, kernel="rbf", rank=6),
    "table-smoothed_kernel": Default(3, kernel="tanimoto", rank=6, smoothing=2),
    "table-unmapped": Default(3, kernel="linear", rank=None, feature_weights={"Home": 3}),
    "table-fcm": sfumato.FCM(3, **unused),
    "table-possibilistic": sfumato.PFCM(3, **unused),
    "table-intuitionistic": sfumato.IntuitionisticFCM(3, **unused),
    "table-modes": sfumato.FuzzyKModes(3, **unused),
    "table-noise": sfumato.IKFCM(3, **unused),
    "table-input_kernel": sfumato.KernelFCM(3, prototypes="input", **unused),
    "table-poly": sfumato.KernelFCM(3, kernel="poly", degree=2, rank=6, **unused),
    "table-spectral": sfumato.NJWSpectral(3, **unused),
    "frame-default": Default(3),
    "points-spectral": sfumato.NJWSpectral(3, n_neighbors=8),
    "gappy-default": Default(3),
    "gappy-kernel": sfumato.KernelFCM(3, rank=6),
    "counts-default": Default(3),
    "counts-kernel": sfumato.KernelFCM(3, scale="tfidf", rank=6, m=1.05),
    "counts-modes": sfumato.FuzzyKModes(3),
    "gram-kernel": sfumato.KernelFCM(3, kernel="precomputed", rank=6),
    "gram-smoothed": Default(3, kernel="precomputed", rank=6, smoothing=1),
}
expected = {}
for name, model in models.items():
    kind = name.partition("-")[0]
    sfumato.save(model.set_params(random_state=0).fit(inputs[kind]), FOLDER / f"{name}.npz")
    if name == "gram-smoothed":  # that commit wrote this file, but could not score with it
        vars(model.model_.embedding)["unit_diagonal"] = True
    else:
        model = sfumato.load(FOLDER / f"{name}.npz")
    rows = matrices[kind][60:] if kind in matrices else read("synthetic_later.csv", like=model)
    expected[f"{name}.membership"] = model.predict_proba(rows)
    expected[f"{name}.typicality"] = model.score_samples(rows)
    expected[f"{name}.score"] = model.score(rows)
    if kind == "frame":
        rows = pd.read_csv(FOLDER / "synthetic_later.csv")
        expected[f"{name}.membership_of_frame"] = model.predict_proba(rows)
    if kind != "gram":
        expected[f"{name}.centres"] = pd.DataFrame(model.cluster_centers_).to_csv()

selector = sfumato.ReliefF(4, **unused).fit(table, np.arange(90) % 3)
sfumato.save(selector, FOLDER / "selector.npz")
expected["selector.columns"] = selector.get_feature_names_out().astype(str)
np.savez_compressed(FOLDER / "expected.npz", **expected)
