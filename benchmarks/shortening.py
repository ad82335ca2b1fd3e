"""`shorten` beside forward selection with linear discriminant analysis, on real surveys.

python -m benchmarks.shortening --data DIR [--surveys bfi ...] [--segments 3 5] [--splits 2]

DIR/surveys holds the CSV files. The model and both short forms are fitted on half of the rows, and
the hit rates are those of the other half.
"""

import argparse
import warnings
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import sfumato

N_QUESTIONS, N_FOLDS = 6, 5
BASES = {
    "nonvoters_data": ["Q2_*", "Q3_*", "Q4_*"],
    "bfi": [f"{trait}{item}" for trait in "ACENO" for item in range(1, 6)],
}
WEIGHTS = {"nonvoters_data": "weight"}


def as_numbers(answers: pd.Series) -> np.ndarray:
    """(rows, terms): a number, a rank or one-hot levels. A blank number is the mean."""
    if answers.dtype.kind in "iufb":
        terms = answers.astype(float).to_frame()
    elif getattr(answers.dtype, "ordered", False):
        terms = answers.cat.codes.where(answers.notna()).to_frame()
    else:
        terms = pd.get_dummies(answers).astype(float)
    return terms.fillna(terms.mean()).to_numpy()


def discriminate(known: np.ndarray, labels: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Linear discriminant analysis, written out since the search runs it thousands of times."""
    classes, places, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    means = np.array([known[labels == own].mean(axis=0) for own in classes])
    apart = known - means[places]
    within = apart.T @ apart / (len(known) - len(classes))
    slopes = np.linalg.pinv(within, 1e-8, hermitian=True) @ means.T
    return classes[(new @ slopes - (means.T * slopes).sum(axis=0) / 2 + np.log(sizes)).argmax(1)]


def forward_selection(
    questions: list[np.ndarray], labels: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Labels for the rows after the labelled ones. Each step adds the most cross-validated hits."""
    n_known, chosen = len(labels), []
    folds = np.arange(n_known) % N_FOLDS == np.arange(N_FOLDS)[:, None]

    def hits_with(question: int) -> float:
        terms = np.hstack([questions[own][:n_known] for own in [*chosen, question]])
        return sum(
            weights[out] @ (discriminate(terms[~out], labels[~out], terms[out]) == labels[out])
            for out in folds
        )

    for _ in range(min(N_QUESTIONS, len(questions))):
        chosen.append(max(sorted({*range(len(questions))} - {*chosen}), key=hits_with))
    terms = np.hstack([questions[own] for own in chosen])
    return discriminate(terms[:n_known], labels, terms[n_known:])


def hit_rates(name: str, table: pd.DataFrame, n_segments: int, seed: int) -> dict[str, Any]:
    table, half = table.iloc[np.random.default_rng(seed).permutation(len(table))], len(table) // 2
    weights = table[WEIGHTS[name]].to_numpy() if name in WEIGHTS else np.ones(len(table))
    known, new = table.iloc[:half], table.iloc[half:]
    model = sfumato.WeightedKernelFCM(n_segments, basis=BASES.get(name), random_state=seed)
    model.fit(known, sample_weight=weights[:half])
    basis = [model.columns_.name(column) for column in model.columns_.used]
    truth, counted = model.predict(new), weights[half:] * new[basis].notna().any(axis=1)
    short = sfumato.shorten(model, known, N_QUESTIONS, weights[:half])
    questions = [as_numbers(table[column]) for column in basis]
    by_discriminants = forward_selection(questions, model.labels_, weights[:half])
    return {
        "stated": short.hit_rate,
        "true": np.average(short.predict(new[short.columns]) == truth, weights=counted),
        "lda": np.average(by_discriminants == truth, weights=counted),
    }


def table_row(name: str, trials: pd.DataFrame) -> str:
    means = " | ".join(f"{rate:.3f}" for rate in trials.mean())
    as_good, off = trials["true"] >= trials["lda"], (trials["stated"] - trials["true"]).abs()
    return f"| {name} | {means} | {as_good.sum()} of {len(trials)} | {off.max():.3f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds surveys/")
    parser.add_argument("--surveys", nargs="+", help="names without .csv; by default all")
    parser.add_argument("--segments", type=int, nargs="+", default=[3, 5])
    parser.add_argument("--splits", type=int, default=2, help="for each number of segments")
    given = parser.parse_args()
    folder, found = given.data / "surveys", []
    if not (names := given.surveys or sorted(path.stem for path in folder.glob("*.csv"))):
        parser.error(f"{folder} holds no CSV file")
    warnings.simplefilter("ignore")
    print("| Survey | Stated | True | LDA | At least as good | Stated is off by at most |")
    print("|---" * 6 + "|")
    for name in names:
        table = sfumato.read_table(folder / f"{name}.csv")
        cases = product(given.segments, range(given.splits))
        found.append(pd.DataFrame([hit_rates(name, table, *case) for case in cases]))
        print(table_row(name, found[-1]), flush=True)
    print(table_row("All", pd.concat(found)))


if __name__ == "__main__":
    main()
