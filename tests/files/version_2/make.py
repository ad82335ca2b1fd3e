"""How these version 2 files were written, by release 0.2.0 (commit eb12a17). Never run it again.

Together they hold every part that a model of that release could have. `expected.json.gz` has what
each model said of later rows. All inputs are synthetic. That commit still called itself 0.1.0, so
`written_by` does too.
"""

import gzip
import json
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
from observations import PARTS, frame_of
from scipy import sparse

import sfumato
from sfumato.cli import main
from sfumato.datasets import make_counts

SCALE = ["Strongly disagree", "Disagree", "Neutral", "Agree", "Strongly agree"]
TOPICS = [
    "coffee breakfast bread butter cheese omelette pastry juice",
    "beach sand waves sunset swimming harbour boats cliffs",
    "pillow mattress shower towels balcony curtains carpet lamp",
]


class Draws:
    """Cells for rows of three groups."""

    def __init__(self, n_rows, seed):
        self.n_rows, self.rng = n_rows, np.random.default_rng(seed)
        self.group, self.ids = np.arange(n_rows) % 3, 1000 * seed + np.arange(n_rows)

    def pick(self, levels, fidelity=0.7):
        chance = self.rng.integers(len(levels), size=self.n_rows)
        own = self.group * (len(levels) - 1) // 2
        return np.array(levels, object)[np.where(self.some(fidelity), own, chance)]

    def some(self, share):
        return self.rng.random(self.n_rows) < share

    def marred(self, cells, mark, share=0.08):
        return np.where(self.some(share), mark, np.asarray(cells, object))

    def normal(self, start, step, spread):
        return (start + step * self.group + self.rng.normal(0, spread, self.n_rows)).round(1)

    def days(self):
        days = self.rng.integers(300, size=self.n_rows)
        return pd.Timestamp("2024-01-13") + pd.to_timedelta(days, "D")


def survey(d):
    """An export with a column for every reason to leave one out, and cells for every rule."""
    pick, marred, rows = d.pick, d.marred, np.arange(d.n_rows)
    pets = d.rng.choice(["Yes", "No", "Not sure"], d.n_rows, p=[0.6, 0.2, 0.2])
    boxes = [(pets == "Yes") & (d.some(0.3) | (d.group == box)) for box in range(3)]
    home = marred(marred(pick(["Owns", "Rents", "Shares"]), " OWNS "), "n/a")
    home[[7, 11]] = "ask@example.org", "with my aunt for now"
    age = d.normal(30, 10, 5).round()
    age[4] = 4500
    return pd.DataFrame({
        "Respondent ID": d.ids,
        "Collector ID": pick([411, 412], 0),
        "Visited": d.days().strftime("%d/%m/%Y"),
        "Contact": [f"p{row % 9}@example.org" for row in rows],
        "Postcode": d.rng.choice(np.arange(10115, 14199, 97), d.n_rows),
        "Remarks": [f"remark {row} on this and that" for row in d.ids],
        "Nothing": "",
        "Country": "Utopia",
        "Wave": np.where(rows % 10 == 9, "Pilot", "Main"),
        "Weight": d.rng.uniform(0.5, 1.5, d.n_rows).round(2),
        "Design weight": d.rng.uniform(0.5, 1.5, d.n_rows).round(2),
        "Zone": pick(["007", "012", "120"]),
        "Region": marred(pick(["EU", "AS", "NA"]), ""),
        "Home": home,
        "Trust": marred(pick(SCALE), "Prefer not to say"),
        "Care": marred(pick(SCALE), "Not applicable"),
        "Rating": marred(pick([1, 2, 3, 4, 5]), -99),
        "Visits": marred(pick([0, 2, 4, 6]), 55),
        "Age": age,
        "Mass": marred([f"{mass} kg" for mass in d.normal(60, 9, 4)], "?"),
        "Saves": [f"{share:.0f}%" for share in d.normal(20, 25, 4)],
        "Income": np.exp(d.normal(7, 0.5, 1.4)).round(2),
        "Travels by": pick(["bus;tram", "bus", "tram;bike", "car", "car;bike", "bus;car"], 0.5),
        "Any pets": pets,
        **{f"Pets_{box + 1}": np.where(ticked, "x", "") for box, ticked in enumerate(boxes)},
    })  # fmt: skip


def ratings(d):
    """A small questionnaire, for the models whose columns are not the point."""
    return pd.DataFrame({
        "ID": d.ids,
        "Home": d.pick(["Owns", "Rents", "Shares"]),
        "Age": d.marred(d.normal(30, 10, 5).round(), ""),
        "Cars": d.pick([0, 1, 2]),
        "Q1": d.pick(SCALE),
        "Q2": d.marred(d.pick(SCALE[::-1]), ""),
        "Q3": d.pick(SCALE[1:]),
        "Q4": d.pick([SCALE[place] for place in (2, 1, 4, 3, 0)]),
    })  # fmt: skip


def frame(d):
    """For the rules that the default method applies where no file was read."""
    return pd.DataFrame({
        "Joined": d.days(),
        "Size": d.pick(["S", "M", "L"]),
        "Member": d.pick([True, True, False]),
        "Trust": d.marred(d.pick(SCALE), "Don't know"),
        "Rating": d.marred(d.pick([1, 2, 3, 4, 5]), -99),
        "Spend": d.marred(d.normal(20, 10, 4), ""),
        "Travels by": d.pick(["bus;tram", "bus", "tram;bike", "car", "car;bike"], 0.5),
        "Pets_1": d.pick(["x", "", ""]),
        "Pets_2": d.pick(["", "", "x"]),
        "Agreed": d.pick([1, -1, -1]),
    })  # fmt: skip


def short_export(d):
    return pd.DataFrame({
        "Größe": d.normal(160, 10, 4),
        "Tag": d.days(),
        "Getränk": d.pick(["Tee", "Kaffee", "Glühwein"]),
        "Notiz": d.pick(["a", "b"], 0),
    })  # fmt: skip


def write_spss(d, path):
    codes = {
        "q1": d.marred(d.pick([1, 2, 3, 4, 5]), 9),
        "q2": d.pick([1, 2, 3]),
        "q3": d.pick([1, 2, 3, 4, 5, 6, 7]),
        "age": d.marred(d.normal(30, 10, 5), 999),
    }
    pyreadstat.write_sav(
        pd.DataFrame(codes).astype(float),
        path,
        column_labels=["I trust it", "Your home", "How likely?", "Age in years"],
        variable_value_labels={
            "q1": dict(enumerate(SCALE, 1)) | {9: "Refused"},
            "q2": {1: "Owns", 2: "Rents", 3: "Shares"},
            "q3": {1: "Not at all", 7: "Very"},
        },
        missing_ranges={"q1": [9], "age": [999]},
        variable_measure={"q1": "ordinal", "q2": "nominal", "q3": "scale", "age": "scale"},
    )


def write_plink(d, stem, swapped):
    """The `swapped` variants count the other allele, which `like=` has to turn round."""
    frequencies = np.random.default_rng(0).beta(0.6, 0.6, (3, 60)).clip(0.05, 0.95)
    counts = d.rng.binomial(2, frequencies[d.group]).T
    counts[swapped] = 2 - counts[swapped]
    calls = np.where(d.rng.random(counts.shape) < 0.02, 1, np.array([3, 2, 0])[counts])
    packed = (calls.reshape(60, -1, 4) << [0, 2, 4, 6]).sum(axis=2).astype(np.uint8)
    Path(f"{stem}.bed").write_bytes(b"\x6c\x1b\x01" + packed.tobytes())
    alleles = ["G A" if variant in swapped else "A G" for variant in range(60)]
    variants = (f"1 rs{n} 0 {100 * n + 100} {own}\n" for n, own in enumerate(alleles))
    Path(f"{stem}.bim").write_text("".join(variants))
    people = (f"F{group} P{row} 0 0 1 -9\n" for group, row in zip(d.group, d.ids, strict=True))
    Path(f"{stem}.fam").write_text("".join(people))


def loci(d):
    def genotypes():
        pairs = zip(d.pick([181, 183, 185], 0.6), d.pick([181, 183, 185], 0.6), strict=True)
        return d.marred(["{}/{}".format(*sorted(pair)) for pair in pairs], "", 0.03)

    return pd.DataFrame({f"locus{n}": genotypes() for n in range(6)})


def reviews(d):
    everything = " ".join(TOPICS).split()
    texts = [
        " ".join([*d.rng.choice(TOPICS[group].split(), 7), "and the", *d.rng.choice(everything, 2)])
        for group in d.group
    ]
    texts[5] = "it was as it is"  # no known word
    return pd.DataFrame({"Title": d.pick(everything), "Review": texts, "Stars": d.pick([1, 3, 5])})


def write_inputs(part, n_rows, seed):
    d, is_later = Draws(n_rows, seed), part == "later"
    for make in survey, ratings, frame, loci, reviews:
        table = make(d).astype(object)
        if is_later and make in (survey, ratings):
            table.loc[3, "Home"], table.iloc[5, 1:] = "Houseboat", ""
        table.to_csv(f"inputs/{make.__name__}_{part}.csv", index=False)
    table = short_export(d)
    if is_later:  # only the training file tells the day from the month
        table["Tag"] = pd.Timestamp("2024-03-01") + pd.to_timedelta(d.group, "D")
    layout = {"sep": ";", "decimal": ",", "encoding": "cp1252", "date_format": "%d/%m/%Y"}
    table.to_csv(f"inputs/german_{part}.csv", index=False, **layout)
    with pd.ExcelWriter(f"inputs/workbook_{part}.xlsx", engine="xlsxwriter") as book:
        pd.DataFrame(np.ones((n_rows + 5, 6))).to_excel(book, sheet_name="Larger", index=False)
        table.to_excel(book, sheet_name="Answers", index=False)
    write_spss(d, f"inputs/spss_{part}.sav")
    write_plink(d, f"inputs/plink_{part}", [2, 7] if is_later else [])


def matrices():
    """Of each, the last 12 rows are the later ones."""
    rng = np.random.default_rng(0)
    points = rng.normal(size=(72, 4)) + 3 * (np.arange(72) % 3)[:, None]
    counts = sparse.csr_array(make_counts(72, 120, 3, topical=0.6)[0]).toarray()
    counts[[3, -2]] = 0
    side = (np.arange(412) % 2)[:, None]
    correlated = rng.normal(size=(412, 1)) * 4 + rng.normal(size=(412, 4)) + side * [3, -3, 0, 0]
    correlated[rng.random(correlated.shape) < 0.04] = np.nan
    return {
        "points": points,
        "gappy": np.where(rng.random(points.shape) < 0.05, np.nan, points).astype(np.float32),
        "correlated": correlated,
        "spreads": rng.normal(size=(412, 3)) * np.where(side, [3, 3, 2], 0.5) + 2 * side,
        "counts": counts,
        "shares": counts / counts.sum(axis=1, keepdims=True).clip(1),
        "dense_counts": counts,
        "bits": rng.random((72, 16)) < np.where(np.arange(16) % 3 == side[:72], 0.8, 0.2),
        "gram": np.exp(-0.1 * np.square(points[:, None] - points[:-12]).sum(axis=2)),
        "products": points @ points[:-12].T,
    }


def read(name, **options):
    return sfumato.read_table(f"inputs/{name}", **options)


def run(command):
    assert main(command.split()) == 0


# Paths stay relative, so that no result names this machine's folders.
os.chdir(Path(__file__).parent)
for folder in "inputs", "models", "released_folder", "released_admixture_folder":
    shutil.rmtree(folder, ignore_errors=True)
    os.mkdir(folder)
write_inputs("training", 120, 1)
write_inputs("later", 12, 2)
arrays = matrices()
later = {name: rows[-12:] for name, rows in arrays.items()}
later["products_diagonal"] = np.square(later["points"]).sum(axis=1)
np.savez_compressed("inputs/matrices_later.npz", **later)

inputs = {name: rows[:-12] for name, rows in arrays.items()}
inputs |= {name: sparse.csr_array(inputs[name]) for name in ("counts", "shares")}
inputs |= {
    "numbered": pd.DataFrame(inputs["points"], columns=[10, 20, 30, 40]),
    "survey": read("survey_training.csv", missing={"Visits": [55]}),
    "ratings": read("ratings_training.csv"),
    "frame": frame_of("inputs/frame_training.csv"),
    "german": read("german_training.csv").drop(columns="Notiz"),
    "workbook": read("workbook_training.xlsx", sheet="Answers"),
    "spss": read("spss_training.sav"),
    "plink": read("plink_training.bed"),
    "loci": read("loci_training.csv"),
    "reviews": read("reviews_training.csv", text=["Title", "Review"]),
    "strings": pd.read_csv("inputs/reviews_training.csv")["Review"].tolist(),
}
# Read one way and fitted another, which `file` records.
inputs["german"]["Getränk"] = inputs["german"]["Getränk"].cat.as_ordered()

Default, no_id = sfumato.WeightedKernelFCM, {"ignore": ["ID"]}
models = {
    "survey-default": Default(),
    "survey-basis": Default(3, basis=["Trust", "Home", "Age", "Travels by"], ignore=["Zone"]),
    "survey-classes": sfumato.LatentClass(3, counts=["Visits"], keep=["Visited"]),
    "ratings-centred": Default(3, center_rows="Q*"),
    "ratings-rbf": Default(3, kernel="rbf", rank=4, feature_weights={"Home": 3}),
    "ratings-tanimoto": sfumato.KernelFCM(3, kernel="tanimoto", rank=4, **no_id),
    "ratings-fcm": sfumato.FCM(3, scale="range", **no_id),
    "ratings-possibilistic": sfumato.PFCM(3, **no_id),
    "ratings-intuitionistic": sfumato.IntuitionisticFCM(3, **no_id),
    "ratings-modes": sfumato.FuzzyKModes(3, **no_id),
    "ratings-noise": sfumato.IKFCM(3, **no_id),
    "ratings-input_kernel": sfumato.KernelFCM(3, prototypes="input", **no_id),
    "ratings-spectral": sfumato.NJWSpectral(3, n_samples=40, **no_id),
    "ratings-admixture": sfumato.Admixture(3),
    "ratings-selector": sfumato.ReliefF(3, **no_id),
    "frame-default": Default(3, keep=["Joined"]),
    "frame-fcm": sfumato.FCM(3, init=inputs["frame"][:3]),
    "german-default": Default(3, keep=["Tag"]),
    "workbook-default": Default(3, keep=["Tag"]),
    "spss-default": Default(3),
    "plink-default": Default(3),
    "plink-admixture": sfumato.Admixture(3),
    "loci-default": Default(3),
    "loci-admixture": sfumato.Admixture(3),
    "reviews-default": Default(3),
    "strings-admixture": sfumato.Admixture(3),
    "numbered-fcm": sfumato.FCM(3, scale=None, ignore=[40]),
    "points-shaped": sfumato.GustafsonKessel(3),
    "points-poly": sfumato.KernelFCM(3, kernel="poly", degree=2, rank=4),
    "points-spectral": sfumato.NJWSpectral(3, gamma=0.5),
    "gappy-default": Default(3),
    "correlated-default": Default(2),
    "spreads-default": Default(2),
    "bits-kernel": sfumato.KernelFCM(2, kernel="linear", rank=4),
    "counts-classes": sfumato.LatentClass(3),
    "counts-kernel": sfumato.KernelFCM(3, scale="tfidf", rank=4, m=1.05),
    "counts-modes": sfumato.FuzzyKModes(3, init=inputs["counts"][:3]),
    "shares-default": Default(3, scale="tfidf"),
    "dense_counts-fcm": sfumato.FCM(3, scale="tfidf", m=1.03),
    "gram-default": Default(3, kernel="precomputed", rank=4, smoothing=1),
    "products-kernel": sfumato.KernelFCM(3, kernel="precomputed", rank=3),
}
groups = np.arange(120) % 3
known = pd.Series(np.array(["North", "South", "East"])[groups]).where(np.arange(120) < 60)
arguments = {
    "survey-basis": {"sample_weight": "Weight"},
    "ratings-selector": {"y": groups},
    "plink-admixture": {"known": known},
}
for name, model in models.items():
    model.set_params(random_state=0).fit(inputs[name.partition("-")[0]], **arguments.get(name, {}))
sfumato.name_clusters(models["survey-basis"], ["Careful", "Undecided", "Très sûrs"])
models["survey-short_form"] = sfumato.shorten(models["survey-basis"], inputs["survey"], 5)
models["spss-short_form"] = sfumato.shorten(models["spss-default"], inputs["spss"], 3)
for name, model in models.items():
    sfumato.save(model, f"models/{name}.npz")

with tempfile.TemporaryDirectory() as scratch:
    options = "-k 3 --where Wave=Main --weight Weight --id Zone --missing Visits=55 --no-report"
    run(f"fit inputs/survey_training.csv {options} -o {scratch}")
    shutil.copy(f"{scratch}/model.npz", "models/survey-command.npz")
run("fit inputs/ratings_training.csv -k 3-4 -o released_folder")
run("fit inputs/plink_training.bed --method admixture -k 3 -o released_admixture_folder")

expected = {}
for path in sorted(Path("models").glob("*.npz")):
    model = sfumato.load(path)
    expected[path.stem] = {part: observe(path.stem, model) for part, observe in PARTS.items()}
Path("expected.json.gz").write_bytes(gzip.compress(json.dumps(expected).encode(), mtime=0))
