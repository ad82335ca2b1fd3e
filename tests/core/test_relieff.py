import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

from sfumato import ReliefF, WeightedKernelFCM, datasets


def plain_relieff(table, labels, n_neighbors):
    """The definition, with every pair of rows written out."""
    layers = []
    for _, column in table.items():
        cells, seen = column.to_numpy(), column.notna().to_numpy()
        if column.dtype.kind == "f":
            layer = np.abs(cells[:, None] - cells) / (column.max() - column.min())
        else:
            layer = (cells[:, None] != cells).astype(float)
        expected = layer[:, seen].mean(axis=1)
        expected[~seen] = expected[seen].mean()
        layer[~seen], layer[:, ~seen] = expected, expected[:, None]
        layers.append(layer)
    differences = np.stack(layers, axis=2)
    priors, score = np.bincount(labels) / len(labels), 0
    for row, own in enumerate(labels):
        order = np.argsort(differences[row].sum(axis=1), kind="stable")
        for label, prior in enumerate(priors):
            near = order[(labels[order] == label) & (order != row)][:n_neighbors]
            if len(near):
                share = -1 if label == own else prior / (1 - priors[own])
                score = score + share * differences[row, near].mean(axis=0)
    return score / len(labels)


@pytest.mark.parametrize("seed", range(4))
def test_mixed_columns_with_gaps_follow_the_definition(seed):
    rng = np.random.default_rng(seed)
    labels = np.append(rng.integers(3, size=69), 3)  # one class has a single row
    table = datasets.make_categorical(70, 5, random_state=seed).frame().astype(object)
    table["count"], table["size"] = rng.integers(5, size=70) * 1.0, rng.normal(labels)
    table = table.mask(rng.random(table.shape) < 0.15).assign(noise=rng.normal(size=70))
    found = ReliefF(n_neighbors=4).fit(table, labels).feature_importances_
    assert_allclose(found, plain_relieff(table, labels, 4), atol=1e-5)


def test_ties_go_to_the_earlier_row():
    planted = datasets.make_categorical(90, 6)
    found = ReliefF().fit(planted.frame(), planted.labels).feature_importances_
    assert_allclose(
        found, plain_relieff(planted.frame().astype(object), planted.labels, 10), atol=1e-6
    )


def test_long_rows_follow_the_definition():
    rng = np.random.default_rng(0)
    table, labels = pd.DataFrame(rng.normal(size=(90, 140))), rng.integers(3, size=90)
    table = table.mask(rng.random(table.shape) < 0.02)
    found = ReliefF().fit(table, labels).feature_importances_
    assert_allclose(found, plain_relieff(table, labels, 10), atol=1e-5)


def test_sparse_input_scores_like_dense():
    rng = np.random.default_rng(0)
    values, labels = (
        rng.normal(size=(80, 30)) * (rng.random((80, 30)) < 0.4),
        rng.integers(3, size=80),
    )
    dense = ReliefF().fit(values, labels).feature_importances_
    assert_allclose(
        ReliefF().fit(sparse.csr_array(values), labels).feature_importances_, dense, atol=1e-5
    )


@pytest.mark.parametrize("hold", [pd.DataFrame, pl.from_pandas])
def test_it_selects_the_informative_columns_by_name(hold):
    planted = datasets.make_categorical(400, 30, 6, n_informative=5, fidelity=0.8, random_state=1)
    table = planted.frame()
    selector = ReliefF(5, n_samples=200, random_state=0).fit(hold(table), planted.labels)
    kept = selector.transform(hold(table.iloc[:, ::-1]))
    assert list(kept.columns) == [f"q{position}" for position in planted.informative]
    assert list(selector.get_feature_names_out()) == list(kept.columns)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([1] * 4, "1 class"),
        ([0.5, 1.2, 3, 4], "continuous"),
        ([1, 2], "2 labels"),
        ([1, None, 2, 1], "row 1"),
    ],
)
def test_unusable_labels_are_named(labels, message):
    with pytest.raises(ValueError, match=message):
        ReliefF().fit(np.eye(4), labels)


def test_the_default_method_finds_twenty_informative_columns_among_five_hundred():
    planted = datasets.make_categorical(2000, 500, 5, n_informative=20, fidelity=0.45)
    model = WeightedKernelFCM(5, random_state=0).fit(planted.frame())
    weightiest = np.argsort(-model.feature_weights_)[:20]
    assert np.isin(weightiest, planted.informative).sum() >= 19
    bayes = adjusted_rand_score(planted.labels, planted.bayes_labels())
    assert adjusted_rand_score(planted.labels, model.labels_) > bayes - 0.03
