import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.exceptions import NotFittedError

import sfumato
from sfumato.analysis import formatting
from sfumato.columns.inputs.partitions import open_table
from sfumato.columns.options import ColumnOptions
from sfumato.columns.pipeline import learn_table
from sfumato.datasets import make_bits, make_counts, make_survey


@pytest.fixture(scope="module")
def survey():
    table, _ = make_survey(400, missing=0.1)
    return sfumato.WeightedKernelFCM(4, random_state=0).fit(table), table


def counted_by_hand(table, labels, weights, trait):
    cells = table[trait.column]
    compare = {"is": cells.eq, "at least": cells.ge, "at most": cells.le}.get(trait.relation)
    values = compare(trait.level) if compare else cells
    return [
        np.average(values[rows], weights=weights[rows])
        for rows in (cells.notna() & (labels == trait.cluster), cells.notna())
    ]


@pytest.mark.parametrize("seed", [None, 1, 2])
def test_every_figure_equals_a_count_by_hand(survey, seed):
    model, table = survey
    weights = None if seed is None else np.random.default_rng(seed).exponential(size=len(table))
    description = sfumato.describe(model, table, weights, n_traits=20)
    weights = np.ones(len(table)) if weights is None else weights
    assert set(description.traits["relation"]) == {"is", "at least", "at most", "mean"}
    for trait in description.traits.itertuples():
        expected = counted_by_hand(table, model.labels_, weights, trait)
        assert [trait.in_cluster, trait.overall] == pytest.approx(expected)
    assert description.sizes["rows"].tolist() == np.bincount(model.labels_).tolist()
    shares = np.bincount(model.labels_, weights) / weights.sum()
    assert description.sizes["share"].to_numpy() == pytest.approx(shares)


def test_whole_weights_equal_repeated_rows(survey):
    model, table = survey
    counts = np.random.default_rng(0).integers(0, 4, len(table))
    weighted = sfumato.describe(model, table, counts)
    repeated = sfumato.describe(model, table.loc[table.index.repeat(counts)])
    pd.testing.assert_frame_equal(weighted.traits, repeated.traits)


def test_it_prints_in_the_users_labels():
    home = ["owns"] * 40 + ["rents"] * 10 + ["rents"] * 50
    table = pd.DataFrame({"home": home, "spend": [100.0] * 50 + [20.0] * 50})
    model = sfumato.FCM(2, init=table.iloc[[0, 99]], m=1.5).fit(table)
    assert str(sfumato.describe(model, table)).splitlines()[2:5] == [
        "Cluster 0: 50% (50 rows) - High spend, home: owns (suggested)",
        "  spend, average: 100 vs 60",
        "  home = owns: 80% vs 40%",
    ]


def test_irrelevant_columns_are_no_traits_and_separate_least(survey):
    description = sfumato.describe(*survey)
    irrelevant = {"Favourite season", "Handedness"}
    assert not irrelevant & set(description.traits["column"])
    assert set(description.separation.index[-2:]) == irrelevant
    assert not description.traits.duplicated(["cluster", "column"]).any()
    assert description.column_weights.sum() == pytest.approx(1)
    assert description.restated_columns == []


def test_separation_is_eta_squared(survey):
    model, table = survey
    separation = sfumato.describe(model, table).separation
    ranks = table["Age"].cat.codes.where(table["Age"].notna())
    levels = pd.get_dummies(table["Area"].dropna(), dtype=float)
    for name, cells in {
        "Weekly spend": table["Weekly spend"],
        "Age": ranks,
        "Area": levels,
    }.items():
        cells = pd.DataFrame(cells).dropna()
        means = cells.groupby(model.labels_[cells.index]).transform("mean")
        assert separation[name] == pytest.approx(means.var().sum() / cells.var().sum())


def test_the_profile_of_a_column_is_its_cross_table(survey):
    model, table = survey
    description = sfumato.describe(model, table)
    expected = pd.crosstab(table["Age"], model.labels_, normalize="columns", margins=True)
    assert description.profile("Age").to_numpy() == pytest.approx(expected.to_numpy())
    assert description.profile("Age").index.tolist() == ["18-29", "30-44", "45-59", "60+"]
    with pytest.raises(ValueError, match=r"left out \(identifier\)"):
        description.profile("Respondent ID")


def test_a_column_that_is_left_out_adds_to_no_level_of_another():
    """The command line describes the training rows' encoding, whose blocks keep such columns."""
    rng = np.random.default_rng(0)
    rating = pd.Categorical(rng.choice(["low", "mid", "top"], 200), ["low", "mid", "top"], True)
    table = pd.DataFrame({"rating": rating, "home": rng.choice(["a", "b"], 200), "constant": "x"})
    encoded = learn_table(open_table(table, None), ColumnOptions(screen=True))
    model = sfumato.FCM(2, random_state=0).fit(encoded)
    shares = sfumato.describe(model, encoded).profile("rating")["all"]
    assert shares.to_dict() == pytest.approx(table["rating"].value_counts(normalize=True).to_dict())


@pytest.mark.parametrize("estimator", [sfumato.WeightedKernelFCM, sfumato.FCM])
def test_sparse_rows_get_their_top_terms(estimator):
    counts, _ = make_counts(300, 400, 3, topical=0.7)
    model = estimator(3, random_state=0).fit(counts)
    terms = np.array([f"w{index}" for index in range(400)])
    traits = sfumato.describe(model, counts, terms=terms).traits
    assert len(traits) == 30
    for trait in traits.itertuples():
        has = counts[:, [int(trait.column[1:])]].toarray() > 0
        assert trait.in_cluster == pytest.approx(has[model.labels_ == trait.cluster].mean())
        assert trait.in_cluster > trait.overall == pytest.approx(has.mean())


def test_measurements_in_a_sparse_matrix_keep_their_means():
    points = np.repeat([[1.0, 9.0], [5.0, 3.0]], 20, axis=0)
    model = sfumato.FCM(2, init=points[[0, -1]]).fit(sparse.csr_array(points))
    profile = sfumato.describe(model, sparse.csr_array(points)).profile(1)
    assert profile.loc["mean"].tolist() == pytest.approx([9, 3, 6])


def test_columns_of_zeros_and_ones_are_shares():
    bits, _ = make_bits(90, 60, flipped=0.1)
    model = sfumato.FCM(3, random_state=0).fit(bits)
    trait = sfumato.describe(model, bits).found[0]
    assert trait.text.startswith(f"column {trait.column} = 1: ")
    assert trait.in_cluster == pytest.approx(bits[model.labels_ == 0, trait.column].mean())


def test_many_levels_many_chunks_and_dates():
    rng = np.random.default_rng(0)
    group = np.arange(40_000) % 2
    table = pd.DataFrame(rng.normal(size=(len(group), 6))).add_prefix("x")
    table["step"] = pd.Categorical(150 * group + rng.integers(150, size=len(group)), ordered=True)
    table["joined"] = pd.to_datetime(["2020-01-01", "2022-01-01"])[group]
    model = sfumato.FCM(2, init=table[:2], m=1.1, max_iter=3).fit(table)
    texts = sfumato.describe(model, table).traits["text"].tolist()
    assert "step = 149 or below: 100% vs 50%" in texts
    assert any(text.startswith("joined, average: 2020-01-01 vs 202") for text in texts)


def test_a_cluster_of_blanks_says_so_and_rests_on_no_few_answers():
    table = pd.DataFrame({"gate": ["no"] * 50 + ["yes"] * 50, "again": ["no"] * 50 + ["yes"] * 50})
    table["rating"] = ["low"] + [None] * 49 + ["high"] * 50
    model = sfumato.FCM(2, init=table.iloc[[1, 99]]).fit(table)
    description = sfumato.describe(model, table)
    assert [trait.column for trait in description.traits_of(0)] == ["gate", "again"]
    assert description.blank_note(0) == "Blank cells: 33% vs 16%"


def test_new_rows_may_leave_a_cluster_empty(survey):
    model, table = survey
    description = sfumato.describe(model, table[model.labels_ == 1].iloc[:, ::-1])
    assert description.sizes["share"].tolist() == [0, 1, 0, 0]
    assert description.traits.empty
    assert "No row counts here." in str(description)


def test_a_precomputed_kernel_is_described_by_its_training_rows():
    bits, _ = make_bits(60, 40, flipped=0.1)
    model = sfumato.KernelFCM(3, kernel="precomputed", random_state=0).fit(1.0 * bits @ bits.T)
    assert sfumato.describe(model, bits).sizes["rows"].tolist() == [*np.bincount(model.labels_)]
    with pytest.raises(ValueError, match=r"60 rows.*this table has 5"):
        sfumato.describe(model, bits[:5])


def test_dask_input_is_described_in_full(survey):
    frames = pytest.importorskip("dask.dataframe")
    model, table = survey
    assert str(sfumato.describe(model, frames.from_pandas(table, 3))) == str(
        sfumato.describe(model, table)
    )


def test_bad_arguments_are_named(survey):
    with pytest.raises(NotFittedError):
        sfumato.describe(sfumato.FCM(), survey[1])
    with pytest.raises(ValueError, match="n_traits=0"):
        sfumato.describe(*survey, n_traits=0)
    with pytest.raises(ValueError, match="terms has 1 names"):
        sfumato.describe(*survey, terms=["a"])
    with pytest.raises(ValueError, match="cluster=4"):
        sfumato.describe(*survey).headline(4)
    with pytest.raises(ValueError, match="model is a DataFrame"):
        sfumato.describe(survey[1], survey[0])


@pytest.mark.parametrize(
    ("value", "beside", "text"),
    [
        (164.7, 102.2, "165"),
        (2.763, 3.73, "2.76"),
        (1987.4, 1990.0, "1987"),
        (52_340.0, 41_000.0, "52,340"),
        (1e9 + 0.25, 1e9 + 0.5, "1,000,000,000.2"),
        (1.234e-8, 3e-8, "1.23e-08"),
        (2e150, 1e150, "2e+150"),
        (-1e-17, 5.0, "0"),
        (0.0, None, "0"),
    ],
)
def test_numbers_are_short_but_tell_values_apart(value, beside, text):
    assert formatting.number(value, beside) == text


def test_percentages_keep_none_and_all_for_themselves():
    shown = [formatting.percent(share) for share in (0, 0.001, 0.384, 0.999, 1)]
    assert shown == ["0%", "<1%", "38%", ">99%", "100%"]


def test_labels_cannot_drive_a_terminal():
    table = pd.DataFrame({"a\x1b[2J": ["x\x07\u202e"] * 9 + ["y\nz"] * 9})
    text = str(sfumato.describe(sfumato.FCM(2, random_state=0).fit(table), table))
    assert "a [2J = y z: 100% vs 50%" in text
    assert text.replace("\n", "").isprintable()
