from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression

import sfumato
from sfumato.analysis.short_form import shorten as shortening
from sfumato.analysis.short_form.stepwise import StepwiseSelection
from sfumato.persistence.model_file import read_members, write_members


def shortened(table, segments, n_questions, weights=None):
    """The short form of a model whose segments are given, by a column that may not be chosen."""
    whole = table.assign(segment=1e4 * segments)
    starts = whole.groupby("segment").head(1).sort_values("segment")
    model = sfumato.FCM(len(starts), init=starts, scale=None).fit(whole)
    assert np.array_equal(model.labels_, segments)
    return sfumato.shorten(model, whole, n_questions, weights, candidates=list(table))


def survey(n_rows, seed=0):
    """`rating` tells the first segment from the others, and `shop` those two apart."""
    rng = np.random.default_rng(seed)
    segments = rng.integers(3, size=n_rows)
    table = pd.DataFrame({"noise": rng.normal(size=n_rows)})
    table["shop"] = np.where(
        segments + rng.integers(2, size=n_rows) * (segments == 0) == 1, "a", "b"
    )
    table["rating"] = np.where(segments == 0, 4, 1) + rng.integers(2, size=n_rows)
    table["rating again"] = table["rating"] + rng.normal(0, 0.5, n_rows)
    return table, segments


@pytest.fixture(scope="module")
def short():
    return shortened(*survey(150), 2)


def test_chooses_questions_that_complement_each_other(short):
    assert short.columns == ["rating", "shop"]
    assert short.hit_rate == pytest.approx(1)
    assert short.hit_rates["hit_rate"].tolist() == pytest.approx([2 / 3, 1], abs=0.07)
    assert short.segments["hit_rate"].tolist() == pytest.approx([1, 1, 1])
    new, segments = survey(50, seed=1)
    for rows in new, new[["shop", "rating"]], new[short.columns].to_numpy():
        assert np.array_equal(short.predict(rows), segments)


def test_regression_agrees_with_scikit_learn():
    rng = np.random.default_rng(0)
    terms, weights = rng.normal(size=(2, 200)), rng.uniform(0.5, 2, 200)
    labels = np.digitize(terms[0] + terms[1] + rng.normal(size=200), [-1, 1])
    fit = StepwiseSelection(terms, np.ones(2, int), np.eye(3)[labels].T, weights).best(2)[-1]
    design = np.column_stack([np.full(200, 10), terms.T])
    other = LogisticRegression(fit_intercept=False, tol=1e-8).fit(design, labels, weights)
    np.testing.assert_allclose(fit.probabilities.T, other.predict_proba(design), atol=0.005)


def test_hit_rate_is_chance_where_only_luck_can_be_chosen(monkeypatch):
    monkeypatch.setattr(shortening, "_MAX_CANDIDATES", 5)
    rng = np.random.default_rng(0)
    table, segments = pd.DataFrame(rng.normal(size=(60, 400))).add_prefix("q"), np.arange(60) % 2
    form = shortened(table, segments, 4)
    assert (form.predict(table) == segments).mean() > 0.75
    assert form.hit_rate < 0.62


def test_weights_decide_the_choice_and_the_rate():
    segments, is_heavy = np.arange(200) % 2, np.arange(200) < 60
    luck = np.arange(200) // 2 % 2
    table = pd.DataFrame(
        {"few": np.where(is_heavy, segments, luck), "many": np.where(is_heavy, luck, segments)}
    )
    weights = np.where(is_heavy, 21.0, 1.0)
    plain, weighted = shortened(table, segments, 1), shortened(table, segments, 1, weights / 1e6)
    assert (plain.columns, weighted.columns) == (["many"], ["few"])
    assert (plain.hit_rate, weighted.hit_rate) == pytest.approx((0.85, 0.95))


def test_a_sample_keeps_a_tiny_segment_and_the_true_shares(monkeypatch):
    monkeypatch.setattr(shortening, "_MAX_ROWS", 100)
    segments = np.repeat([0, 1, 2, 3], [1500, 479, 20, 1])
    form = shortened(pd.DataFrame({"answer": np.array([*"abcd"])[segments]}), segments, 6)
    assert form.segments["share"].tolist() == pytest.approx(np.bincount(segments) / 2000)
    assert form.segments["hit_rate"].tolist() == pytest.approx([1, 1, 1, 0])


def test_finds_a_segment_of_the_middle_and_one_of_blanks():
    answers = np.tile([1, 2, 3, 4, 5, np.nan], 20)
    segments = np.tile([0, 0, 1, 0, 0, 2], 20)
    assert shortened(pd.DataFrame({"rating": answers}), segments, 1).hit_rate == pytest.approx(1)


def test_blank_and_unseen_answers(short):
    rows = pd.DataFrame({"rating": [1, 1, None, 1e9, 5], "shop": [None, "new", None, "a", "a"]})
    with pytest.warns(sfumato.UnseenLevelsWarning, match="new"):
        blank, unseen, nothing, beyond, highest = short.predict_proba(rows)
    assert np.array_equal(blank, unseen) and np.array_equal(beyond, highest)
    assert blank[0] < 0.05 and blank[1:].min() > 0.2
    np.testing.assert_allclose(nothing, short.segments["share"], atol=0.01)
    with pytest.raises(ValueError, match=r"lacks 1 .* 'shop'"):
        short.predict(rows[["rating"]])


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_columns_without_names_go_by_position(container):
    segments = np.arange(60) % 3
    counts = np.random.default_rng(0).poisson(0.2, (60, 6)).astype(float)
    counts[:, 4], counts[:, 1] = 9 * (segments == 0), 9 * (segments == 1)
    counts[:, 2] += 1
    model = sfumato.FCM(3, scale=None, random_state=0).fit(container(counts))
    form = sfumato.shorten(model, container(counts), 2)
    assert form.columns == [1, 4]
    for rows in counts, counts[:, form.columns]:
        assert np.array_equal(form.predict(container(rows)), model.labels_)
    with pytest.raises(ValueError, match="short form's 2, or all 6"):
        form.predict(counts[:, :3])


def test_a_list_of_options_is_asked_as_it_came():
    lists = ["bus", "bus;tram", "car", "car;tram", "bus;car", "tram", "bus;car;tram"] * 10
    table = pd.DataFrame({"travel": lists})
    model = sfumato.WeightedKernelFCM(2, random_state=0).fit(table)
    form = sfumato.shorten(model, table, 3)
    assert form.columns == ["travel"] and "bus (travel)" in form.questions
    assert np.array_equal(form.predict(table), model.labels_)


@pytest.mark.parametrize(
    ("n_clusters", "n_rows", "options", "message"),
    [
        (2, 20, {"n_questions": 0}, "whole number from 1"),
        (2, 20, {"n_questions": 2.5}, "whole number from 1"),
        (2, 20, {"candidates": ["ratng"]}, "Did you mean 'rating'"),
        (2, 20, {"candidates": ["noise"]}, "no column that the model uses"),
        (2, 9, {}, "at least 10 rows"),
        (1, 20, {}, "one segment"),
    ],
)
def test_refusals(n_clusters, n_rows, options, message):
    table = survey(n_rows)[0]
    model = sfumato.FCM(n_clusters, ignore=["noise"], n_init=1, random_state=0).fit(table)
    with pytest.raises(ValueError, match=message):
        sfumato.shorten(model, table, **options)


def test_words_of_documents_are_not_questions():
    topics = ["cheap", "fares", "night", "bus", "late"], ["fresh", "bread", "cake", "oven", "flour"]
    texts = [" ".join(words) for topic in topics for words in combinations(topic, 3)]
    with pytest.raises(ValueError, match="no questions to ask"):
        sfumato.shorten(sfumato.FCM(2, random_state=0).fit(texts), texts)


def test_saved_and_loaded(short, tmp_path):
    sfumato.save(short, tmp_path / "short.npz")
    loaded, rows = sfumato.load(tmp_path / "short.npz"), survey(20, seed=2)[0]
    assert np.array_equal(loaded.predict_proba(rows), short.predict_proba(rows))
    assert loaded.hit_rates.equals(short.hit_rates) and loaded.segments.equals(short.segments)


def test_a_file_whose_parts_do_not_fit_is_refused(short, tmp_path):
    sfumato.save(short, path := tmp_path / "short.npz")
    with path.open("rb") as file:
        header, arrays = read_members(file, path.name)
    for name in [name for name, array in arrays.items() if array.size]:
        with path.open("wb") as file:
            write_members(header, arrays | {name: arrays[name][:-1]}, file)
        with pytest.raises(ValueError, match="damaged"):
            sfumato.load(path)
