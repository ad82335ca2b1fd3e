"""Nothing that a respondent typed is in the model file or the report."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import sfumato
from sfumato.cli import main
from sfumato.columns.pipeline import learn

N = 300
ROWS = range(N)


def ratings():
    rng = np.random.default_rng(0)
    return pd.DataFrame(rng.integers(1, 4, (N, 5)) + 2 * (np.arange(N) % 2)[:, None]).add_prefix(
        "Q"
    )


def with_write_ins():
    typed = {7: "Zelda drives me there", 8: "ask zelda@example.org", 9: "on Zelda's old scooter"}
    return [typed.get(row, ["By bus or by tram", "On foot"][row % 2]) for row in ROWS]


TYPED = {
    "a": [f"zelda{row // 3}@example.org" for row in ROWS],
    "b": [f"Remark {row} on Zelda's health" if row % 4 == 0 else "none" for row in ROWS],
    "c": [f"+44 20 7946 {row // 20:04}" for row in ROWS],
    "d": [f"{row // 5 + 1} Zelda Street" for row in ROWS],
    "e": [f"Zelda {row // 3} said the same thrice" for row in ROWS],
    "f": ["Zelda alone wrote here" if row == 5 else None for row in ROWS],
    "g": ["zelda@example.org"] * N,
    "h": [
        {3: "Zelda", 4: "n"}.get(row, "no") + " 今日は病院で検査を受けました" * (row == 3)
        for row in ROWS
    ],
    "Other (please specify)": [{1: "Zelda", 2: "Zelda Doe"}.get(row, "Aldi") for row in ROWS],
    "Last name": [f"Zelda{row // 5}" for row in ROWS],
    "phone": [2079460000.0 if row == 1 else None for row in ROWS],
    "travel": with_write_ins(),
    "spend": ["ring Zelda on (555) 010-4477" if row == 2 else str(row * 7 % 90) for row in ROWS],
}


def secrets_in(path):
    content = path.read_bytes().lower()
    secrets = b"zelda", b"7946", np.float64(2079460000).tobytes().lower()
    return [secret for secret in secrets if secret in content]


def test_the_commands_files_hold_no_typed_text(tmp_path):
    table = ratings().assign(**TYPED, key=[f"zelda.{row}@example.org" for row in ROWS])
    table.to_csv(tmp_path / "in.csv", index=False)
    assert main(["fit", str(tmp_path / "in.csv"), "-k2", "--id", "key", "-o", str(tmp_path)]) == 0
    assert secrets_in(tmp_path / "model.npz") == secrets_in(tmp_path / "report.html") == []


@pytest.mark.parametrize("weights", [None, np.arange(N) % 7 + 1.0])
def test_a_frames_model_holds_none_whatever_the_weights(tmp_path, weights):
    table = ratings().assign(**TYPED).drop(columns="spend")
    model = sfumato.WeightedKernelFCM(2, random_state=0).fit(table, sample_weight=weights)
    sfumato.save(model, tmp_path / "model.npz")
    assert secrets_in(tmp_path / "model.npz") == []


def test_nor_does_a_pickle_or_a_model_of_partitions(tmp_path):
    ratings().assign(**TYPED).to_csv(tmp_path / "in.csv", index=False)
    whole = sfumato.WeightedKernelFCM(2, random_state=0).fit(
        sfumato.read_table(tmp_path / "in.csv")
    )
    assert b"zelda" not in pickle.dumps(whole).lower()
    lazy = dd.from_pandas(ratings().assign(**TYPED).drop(columns="spend"), npartitions=4)
    sfumato.save(sfumato.WeightedKernelFCM(2, random_state=0).fit(lazy), tmp_path / "model.npz")
    assert secrets_in(tmp_path / "model.npz") == []


@pytest.mark.filterwarnings("error")
def test_a_question_keeps_its_options_beside_write_ins():
    table = ratings().assign(travel=with_write_ins())
    model = sfumato.WeightedKernelFCM(2, random_state=0).fit(table)
    assert model.columns_.vocabulary.levels(5) == ["By bus or by tram", "On foot"]
    assert model.columns_.withheld == {5: 3}
    assert np.array_equal(model.predict(table), model.labels_)
    kept = sfumato.WeightedKernelFCM(2, keep=["travel"]).fit(table)
    assert len(kept.columns_.vocabulary.levels(5)) == 5


@pytest.mark.parametrize(
    "options",
    [
        ["$10,000 to $24,999", "100000-199999", "0-10000", "000-100", "01-02-2024 10:00"],
        ["4 wheel drive", "2 lane road", "122.0.0.0"],
        ["Yes, write to me at info@example.org", "No, I would rather you did not"],
        [f"Trade number {number} of the list" for number in range(20)],
    ],
)
def test_offered_answers_stay_levels(options):
    table = ratings().assign(answer=np.resize(options, N))
    columns, _ = learn(table, sfumato.WeightedKernelFCM().column_options())
    assert sorted(columns.vocabulary.levels(5)) == sorted(options)


def test_a_rare_answer_that_other_questions_offer_too_stays():
    cells = np.array([["Tea", "Tea"], ["Milk", "Milk"]] * 20, object)
    cells[0, 0] = cells[1, 1] = "Something else to drink"
    columns, _ = learn(pd.DataFrame(cells), sfumato.WeightedKernelFCM().column_options())
    assert len(columns.vocabulary.labels) == 6
