"""Rare labels and personal columns are in no model and no report."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyreadstat
import pytest

import sfumato
from sfumato.analysis.crosstabs.tabulation import tabulate
from sfumato.cli import main
from sfumato.columns.encoding.encoder import WITHHELD
from sfumato.columns.inputs.partitions import open_table
from sfumato.columns.pipeline import encode, encode_table, learn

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
    "drink": [{1: "Zelda", 2: "zelda"}.get(row, ["Tea", "Milk"][row % 3 > 0]) for row in ROWS],
    "visits": ["Zelda" if row == 4 else str(row * 11 % 70) for row in ROWS],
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


def columns_of(table, weights=None, **options):
    return learn(table, sfumato.WeightedKernelFCM(**options).column_options(), weights)[0]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("method", [sfumato.WeightedKernelFCM, sfumato.LatentClass])
def test_withheld_labels_stay_answers_also_in_a_saved_model(method, tmp_path):
    table = ratings().assign(travel=with_write_ins())
    table.loc[[20, 21], "travel"] = "自転車", None
    model = method(2, random_state=0).fit(table)
    assert model.columns_.vocabulary.levels(5) == ["By bus or by tram", "On foot", WITHHELD]
    assert model.columns_.withheld == {5: 4}
    assert model.columns_.missing_share[5] == pytest.approx(1 / N)
    sfumato.save(model, tmp_path / "model.npz")
    for scorer in model, sfumato.load(tmp_path / "model.npz"):
        assert np.array_equal(scorer.predict(table), model.labels_)
        assert np.allclose(scorer.predict_proba(table), model.membership_, atol=1e-5)
    encoded = encode_table(model.columns_, open_table(table), "the model")
    (question,) = tabulate(model, encoded, ["a", "b"], ["travel"]).tables
    assert [line.answer for line in question.question.lines][-1] == WITHHELD
    assert question.values[-1, -1] == pytest.approx(4 / (N - 1))


def test_a_new_label_joins_the_withheld_and_is_reported_if_common():
    columns = columns_of(ratings().assign(travel=with_write_ins()))

    def encoded(label, n_rows):
        return encode(columns, ratings().head(n_rows).assign(travel=label))

    assert encoded("By boat", 2).unseen == {}
    assert encoded("By boat", 3).unseen == {"travel": ["By boat"]}
    assert not encoded("By boat", 3).matrix.has_missing
    assert encoded("N/A", 3).matrix.has_missing


def test_rarity_goes_by_rows_and_not_by_weights():
    table = ratings().assign(pet=["cat"] * 295 + ["dog"] * 3 + ["gecko"] * 2)
    columns = columns_of(table, np.r_[np.ones(295), [0.1] * 3, [50] * 2])
    assert columns.vocabulary.levels(5) == ["cat", "dog", WITHHELD]
    assert columns.features.mean[-1] == pytest.approx(100 / 395.3)


def test_a_tiny_table_keeps_its_labels():
    table = pd.DataFrame({"colour": ["red", "red", "blue", "blue", "green", "grey"], "x": range(6)})
    assert columns_of(table).vocabulary.levels(0) == ["blue", "green", "grey", "red"]


@pytest.mark.parametrize(
    ("labels", "options"),
    [
        (["tea", "milk", "mead"], {"keep": ["x"]}),
        (["tea", "milk", "mead"], {"categorical": ["x"]}),
        (["tea", "milk", "mead"], {"ordinal": {"x": ["tea", "milk", "mead"]}}),
        (["Agree", "Disagree", "Strongly agree"], {}),
        (["180/180", "180/184", "184/192"], {}),
        (["A", "G", "T"], {}),
        (["AA", "Aa", "aa"], {}),
        (["No", "No", "Yes"], {}),
    ],
)
def test_declared_labels_scales_and_alleles_stay_however_rare(labels, options):
    columns = columns_of(ratings().assign(x=[*np.resize(labels[:2], N - 1), labels[2]]), **options)
    assert columns.withheld == {}
    assert set(columns.vocabulary.levels(5)) >= set(labels)


def test_a_files_value_labels_and_a_codebooks_answers_stay(tmp_path):
    table = ratings().assign(faith=[1] * 150 + [2] * 149 + [3], pet=["cat"] * 298 + ["ox", "yak"])
    pyreadstat.write_sav(
        table,
        tmp_path / "a.sav",
        variable_value_labels={"faith": {1: "Hindu", 2: "Sikh", 3: "Jain"}},
        variable_measure={"faith": "nominal"},
    )
    lines = pd.DataFrame({"column": ["pet"], "answer": ["yak"], "label": ["Yak"]})
    model = sfumato.WeightedKernelFCM(2, codebook=lines).fit(sfumato.read_table(tmp_path / "a.sav"))
    assert model.columns_.vocabulary.levels(5) == ["Hindu", "Jain", "Sikh"]
    assert model.columns_.vocabulary.levels(6) == ["Yak", "cat", WITHHELD]


def repeated(pattern, n_labels):
    return [pattern.format(row % n_labels + 10) for row in ROWS]


def few(*cells):
    return [*cells, *[None] * (N - len(cells))]


def test_personal_columns_are_left_out_whole():
    personal = {
        "Nachname": np.resize(["Adler", "Berg", "Cohn"], N),
        "¿Cuál es su apellido?": few("Alba", "Bravo", "Cano"),
        "手机号码": 13_800_000_000 + np.arange(N) % 50,
        "Anmerkungen": few(*["keine"] * 90, "zu laut", "zu kalt", "gut"),
        "a": repeated("123-45-67{}", 20),
        "b": few(4111111111111111, 5500000000000004, 4012888888881881),
        "c": repeated("DE89 3704 0044 0532 0130 {}", 9),
        "d": repeated("Lindenstraße {}", 9),
        "e": repeated("06 12 34 56 {}", 4),
    }
    assert columns_of(ratings().assign(**personal)).left_out() == dict.fromkeys(
        personal, "personal details"
    )


def test_columns_that_only_resemble_personal_ones_are_used():
    ordinary = {
        "revenue_mobile": np.random.default_rng(0).integers(10**6, 10**7, N),
        "phone": np.resize(["Apple", "Samsung", "Nokia"], N),
        "Do you use your first name?": np.resize(["Yes", "No"], N),
        "top_note": [*np.resize(["citrus", "rose"], N - 3), "oud", "fig", "tar"],
        "Note": repeated("Stufe {}x", 15),
        "country": np.resize(["Saint Vincent and the Grenadines", "Isle of Man", "Peru"], N),
        "product": [f"Blue cotton shirt model {chr(97 + row % 26) * 2}" for row in ROWS],
    }
    columns = columns_of(ratings().assign(**ordinary))
    assert columns.left_out() == {}
    assert not columns.missing_share.any()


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
    assert sorted(columns_of(table).vocabulary.levels(5)) == sorted(options)


def test_a_rare_answer_that_other_questions_offer_too_stays():
    cells = np.array([["Tea", "Tea"], ["Milk", "Milk"]] * 20, object)
    cells[0, 0] = cells[1:4, 1] = "Something else to drink"
    assert "Something else to drink" in columns_of(pd.DataFrame(cells)).vocabulary.levels(0)


@pytest.mark.parametrize(
    ("contact", "n_rows"),
    [("zelda@example.org", 40), ("+44 20 7946 0018", 3), ("7 Zelda Street", 9)],
)
def test_a_contact_detail_that_repeats_is_withheld_too(contact, n_rows):
    answers = [contact if row < n_rows else ["By post", "Never"][row % 2] for row in ROWS]
    table = ratings().assign(reach=answers)
    model = sfumato.WeightedKernelFCM(2, random_state=0).fit(table)
    assert model.columns_.vocabulary.levels(5) == ["By post", "Never", WITHHELD]
    assert contact.encode() not in pickle.dumps(model)
    assert contact not in sfumato.html_report(model, table)
    assert np.allclose(model.predict_proba(table), model.membership_)
    assert encode(model.columns_, table).unseen == {}


@pytest.mark.parametrize("dropped", ["a", "c", "d", "Last name", "travel"])
def test_a_model_holds_no_label_of_a_column_that_was_dropped(dropped, tmp_path):
    ratings().assign(**{dropped: TYPED[dropped]}).to_csv(path := tmp_path / "a.csv", index=False)
    model = sfumato.FCM(2, random_state=0).fit(sfumato.read_table(path).drop(columns=dropped))
    assert TYPED[dropped][7].encode() not in pickle.dumps(model)
    assert sfumato.read_table(path, like=model)[dropped].tolist() == TYPED[dropped]
