"""Columns outside the basis are described, and touch nothing else."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import sfumato
from sfumato.analysis.profiles import EncodedAnswers
from sfumato.analysis.scored import score_table
from sfumato.blocks.decoding import decode_cells
from sfumato.columns.codebook import Kind, Role
from sfumato.columns.options import ColumnOptions
from sfumato.columns.pipeline import encode, learn

QUESTIONS = ["Q1_a", "Q1_b", "Q1_c", "Q2_a"]
TICKS = ["Cat (pets)", "Dog (pets)", "Fish (pets)"]
DESCRIBED = ["age", "region", "trust", *TICKS, "late"]
PRIVATE = "write to ann.lee@example.com"


@pytest.fixture(scope="module")
def table():
    rng, n_rows = np.random.default_rng(0), 150
    high = rng.random(n_rows) < 0.5
    answers = {name: (2 + 2 * high + rng.integers(-1, 2, n_rows)) for name in QUESTIONS}
    pets = [";".join(np.array(["Cat", "Dog", "Fish"])[rng.random(3) < 0.6]) for _ in high]
    region = rng.choice(["North", "South", "East"], n_rows).astype(object)
    region[3] = PRIVATE
    others = {
        "age": rng.normal(45, 12, n_rows).round(1),
        "region": region,
        "trust": rng.choice(["Agree", "Disagree", "Strongly agree", "Don't know"], n_rows),
        "pets": pets,
        "late": rng.choice([1, 2, 3, 4, 5, -99], n_rows),
        "comment": [f"my own words, number {row}" for row in range(n_rows)],
        "skip": rng.random(n_rows),
        "w": rng.uniform(0.2, 9, n_rows),
    }
    return pd.DataFrame({"id": np.arange(n_rows) + 1000} | answers | others)


@pytest.fixture(scope="module")
def model(table):
    model = sfumato.WeightedKernelFCM(2, basis=["q*"], ignore=["sk*"], random_state=0)
    return model.fit(table, sample_weight="w")


@pytest.mark.parametrize(
    "name", ["WeightedKernelFCM", "FCM", "LatentClass", "FuzzyKModes", "GustafsonKessel"]
)
def test_the_fit_is_that_of_the_basis_alone(table, name):
    alone = getattr(sfumato, name)(2, random_state=0).fit(table[QUESTIONS])
    model = getattr(sfumato, name)(2, random_state=0, basis="Q*").fit(table)
    assert np.array_equal(model.membership_, alone.membership_)
    assert np.array_equal(model.predict_proba(table[QUESTIONS]), alone.membership_)
    assert model.described_columns_ == [*DESCRIBED, "skip", "w"]


def test_each_other_column_is_judged_as_usual(model):
    columns = model.columns_
    assert model.described_columns_ == DESCRIBED
    assert set(model.ignored_columns_) == {"id", "comment", "skip", "w"}
    assert "id" in columns.with_role(Role.ID) and columns.with_role(Role.WEIGHT) == ["w"]
    kinds = [columns.kinds[columns.names.index(name)] for name in DESCRIBED]
    assert kinds == [Kind.NUMBER, Kind.CATEGORY, Kind.ORDERED, *[Kind.TICK] * 3, Kind.NUMBER]
    assert columns.ranges[:, columns.names.index("late")].tolist() == [1, 5]


def answers_of(columns, table):
    cells = decode_cells(encode(columns, table).matrix, columns.features)
    numbers = cells / columns.factor[columns.used] + columns.centre[columns.used]
    names = [columns.name(column) for column in columns.used]
    return pd.DataFrame(np.where(columns.features.nominal, cells, numbers), columns=names)


def test_profiled_columns_encode_both_also_after_saving(table, model, tmp_path):
    sfumato.save(model, tmp_path / "model.npz")
    loaded = sfumato.load(tmp_path / "model.npz")
    assert loaded.described_columns_ == DESCRIBED
    answers = answers_of(loaded.columns_.profiled_in(None), table)
    assert list(answers) == QUESTIONS + DESCRIBED
    assert np.allclose(answers[[*QUESTIONS, "age"]], table[[*QUESTIONS, "age"]])
    assert np.allclose(answers["late"], table["late"].mask(table["late"] < 0), equal_nan=True)
    assert answers["Dog (pets)"].tolist() == table["pets"].str.contains("Dog").tolist()
    fewer = table[[*QUESTIONS, "pets"]]
    in_fewer = answers_of(loaded.columns_.profiled_in(list(fewer)), fewer)
    pd.testing.assert_frame_equal(in_fewer, answers[QUESTIONS + TICKS])


def test_no_private_text_reaches_the_model(table, tmp_path):
    table.to_csv(tmp_path / "survey.csv", index=False)
    read = sfumato.read_table(tmp_path / "survey.csv")
    for rows in table, read, read.drop(index=3):
        model = sfumato.FCM(2, basis="Q*", random_state=0).fit(rows)
        sfumato.save(model, tmp_path / "model.npz")
        for content in pickle.dumps(model), (tmp_path / "model.npz").read_bytes():
            assert b"ann.lee" not in content and b"own words" not in content


def test_a_pattern_means_the_files_own_headers(table, tmp_path):
    renamed = table.rename(columns={"pets": "Q3_pets", "Q2_a": "Colour"})
    renamed.to_csv(tmp_path / "survey.csv", index=False)
    ticks = [name.replace("pets", "Q3_pets") for name in TICKS]
    for rows in renamed, sfumato.read_table(tmp_path / "survey.csv"):
        for basis, expected in (
            ("Q*", QUESTIONS[:3] + ticks),
            ("Q3_pets", ticks),
            ("C*", ["Colour"]),
        ):
            columns, _ = learn(rows, ColumnOptions(basis=basis, screen=True))
            assert columns.with_role(Role.BASIS) == expected


def test_a_named_weight_acts_as_its_numbers_and_analyses_follow_it(table, model):
    given = sfumato.WeightedKernelFCM(2, random_state=0)
    given.fit(table[QUESTIONS], sample_weight=table["w"])
    assert np.array_equal(model.membership_, given.membership_)
    assert model.score(table, sample_weight="w") == given.score(table, sample_weight=table["w"])
    assert np.array_equal(score_table(model, table).rows.weights, table["w"])
    assert score_table(model, table.drop(columns="w")).rows.weights is None
    assert np.array_equal(model.predict(table.assign(w="none")), model.labels_)


def test_compare_and_stability_keep_the_basis(table):
    plain = {"random_state": 0, "n_init": 1}
    compared = sfumato.compare(table, [2], sfumato.FCM(basis="Q*", **plain), sample_weight="w")
    alone = sfumato.compare(table[QUESTIONS], [2], sfumato.FCM(**plain), table["w"])
    assert compared.models[2].described_columns_ == [*DESCRIBED, "skip"]
    pd.testing.assert_frame_equal(compared.summary, alone.summary)
    found, expected = (
        sfumato.stability(own, rows, n_resamples=2, random_state=0, sample_weight=table["w"])
        for own, rows in ((compared.models[2], table), (alone.models[2], table[QUESTIONS]))
    )
    assert repr(found) == repr(expected)


def test_arrays_and_partitions(table, model):
    numbers = table[[*QUESTIONS, "age"]].to_numpy()
    by_position = sfumato.FCM(2, basis=[0, 2], random_state=0).fit(numbers)
    alone = sfumato.FCM(2, random_state=0).fit(numbers[:, [0, 2]])
    assert by_position.described_columns_ == [1, 3, 4]
    assert np.array_equal(by_position.membership_, alone.membership_)
    lazy = pytest.importorskip("dask.dataframe").from_pandas(table, 2)
    in_parts = sfumato.WeightedKernelFCM(**model.get_params()).fit(lazy, sample_weight="w")
    assert in_parts.ignored_columns_ == model.ignored_columns_
    assert np.allclose(np.asarray(in_parts.membership_), model.membership_, atol=1e-6)
    found, expected = (
        EncodedAnswers.of(score_table(model, rows)).tables[1][1] for rows in (lazy, table)
    )
    assert np.allclose(found.toarray(), expected.toarray())


def test_word_counts_beside_described_columns(table):
    counts = np.random.default_rng(0).poisson(0.3, (len(table), 30))
    both = pd.DataFrame(counts).add_prefix("word_").join(table[["age", "region"]])
    with warnings.catch_warnings(action="ignore"):
        columns = sfumato.FCM(2, basis="word_*", scale="tfidf", random_state=0).fit(both).columns_
    assert columns.sparse and columns.profiled_in(None) is columns
    assert np.allclose(answers_of(columns.described_in(None), both)["age"], table["age"])


@pytest.mark.parametrize(
    ("parameters", "weight", "message"),
    [
        ({"basis": "Q7*"}, None, "basis names 'Q7\\*', but there is no such column"),
        ({"basis": []}, None, "basis names no column"),
        ({"basis": "id"}, None, "None of the 1 columns is left to cluster on .column 'id'"),
        ({}, "wt", "sample_weight names 'wt'"),
        ({}, "Q1*", "matches several columns"),
        ({}, "region", "holds no number in data row 1"),
        ({"basis": [0], "kernel": "precomputed"}, None, "no columns for basis"),
    ],
)
def test_refusals(table, parameters, weight, message):
    with pytest.raises(ValueError, match=message):
        sfumato.WeightedKernelFCM(2, **parameters).fit(table, sample_weight=weight)


def test_matrices_without_names_or_room_are_refused():
    with pytest.raises(ValueError, match="basis does not apply to a sparse matrix"):
        sfumato.FCM(2, basis=[0]).fit(sparse.csr_array(np.eye(4)))
    with pytest.raises(ValueError, match="only a data frame has columns to name"):
        sfumato.FCM(2).fit(np.eye(4), sample_weight="w")


def test_a_pattern_prefers_its_own_letter_case():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 4)))
    table.columns = ["A1", "A2", "age", "B1"]
    model = sfumato.FCM(2, basis=["A*", "b*"], center_rows="A*", random_state=0).fit(table)
    assert model.described_columns_ == ["age"]
    assert model.columns_.centred.tolist() == [0, 1]


def test_a_later_wave_may_part_its_options_otherwise():
    rng, options = np.random.default_rng(0), np.array(["Cat", "Dog", "Fish, cold", "Bird"])
    lists = [options[rng.random(4) < 0.5] for _ in range(80)]
    waves = [pd.DataFrame({"pets": list(map(mark.join, lists))}) for mark in (";", ", ", "|")]
    model = sfumato.WeightedKernelFCM(2, random_state=0).fit(waves[0])
    for wave in waves[1:]:
        assert np.array_equal(model.predict_proba(wave), model.predict_proba(waves[0]))


def test_no_label_of_a_dropped_row_is_saved(tmp_path):
    rows = {"x": np.arange(60) % 7, "y": np.arange(60) % 5, "firm": ["Acme", "Bolt", "Zeta"] * 20}
    pd.DataFrame(rows).to_csv(tmp_path / "all.csv", index=False)
    table = sfumato.read_table(tmp_path / "all.csv").query("firm != 'Zeta'")
    sfumato.save(sfumato.FCM(2, basis=["x", "y"]).fit(table), tmp_path / "model.npz")
    saved = (tmp_path / "model.npz").read_bytes()
    assert b"Acme" in saved and b"Zeta" not in saved
