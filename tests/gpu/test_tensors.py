"""Tensors are read exactly as arrays are."""

from dataclasses import asdict

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas import read_csv
from pandas.testing import assert_frame_equal

import sfumato
from sfumato.blocks.operand import Operand
from sfumato.cli import main
from sfumato.columns.options import ColumnOptions
from sfumato.columns.pipeline import encode, learn
from sfumato.datasets import make_categorical, make_counts
from sfumato.estimators.inputs import new_rows, training_rows


def awkward_table(n_rows=280):
    """An ID, answers, two kinds of level, a measurement, a constant, an empty column; NaN."""
    rng, index = np.random.default_rng(0), np.arange(n_rows)
    answers, noise = rng.integers(-1, 3, n_rows), rng.normal(size=n_rows)
    columns = index + 1000, answers, answers / 2, index % 270 * 3, 1e3 + noise, 0 * noise
    table = np.column_stack([*columns, np.full(n_rows, np.nan)])
    table[:, 1:5][rng.random((n_rows, 4)) < 0.02] = table[9, 1:] = np.nan
    return table


def assert_same_tree(actual, expected):
    if isinstance(expected, dict):
        for name in expected:
            assert_same_tree(actual[name], expected[name])
    elif isinstance(expected, np.ndarray) and expected.dtype.kind == "f":
        assert_allclose(actual, expected, rtol=1e-5, atol=1e-7)
    elif isinstance(expected, tuple):
        assert actual == expected
    else:
        assert_array_equal(actual, expected)


def assert_same_rows(data, matrix):
    operand = Operand(np.random.default_rng(0).normal(size=(2, matrix.width)))
    (actual,) = data.collect(lambda rows: (rows.dot(operand).T,))
    assert_allclose(actual, matrix.dot(operand).T, rtol=1e-5, atol=1e-5)


def assert_read_alike(table, tensor, options, weights=None):
    columns, matrix = learn(table, options, weights)
    actual, data = training_rows(tensor, options, weights, "cuda")
    assert_same_tree(asdict(actual.columns), asdict(columns))
    assert_same_rows(data, matrix)
    return data, matrix


@pytest.mark.parametrize("weighted", [False, True])
def test_an_awkward_tensor(torch, gpu, weighted):
    table = awkward_table()
    options = ColumnOptions(categorical=[2, 3], screen=True)
    weights = np.arange(len(table)) % 29 / 2 if weighted else None
    data, matrix = assert_read_alike(table, torch.tensor(table, device=gpu), options, weights)
    assert_array_equal(data.collect(lambda rows: (rows.blank,))[0], matrix.blank)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "float16"])
def test_narrow_types(torch, gpu, dtype):
    table = (make_categorical(30, 3).table * [1, 1, 40] - [0, 0, 1]).clip(0).astype(dtype)
    assert_read_alike(table, torch.from_numpy(table).to(gpu), ColumnOptions(scale="range"))


@pytest.mark.parametrize("scale", [None, "tfidf", "presence"])
def test_sparse_tensors(torch, gpu, scale):
    table = make_counts(30, 40, length=5)[0].astype(np.float32)
    tensor = torch.tensor(table.toarray(), device=gpu).to_sparse_coo()
    data, matrix = assert_read_alike(table, tensor, ColumnOptions(sparse_scale=scale))
    sample = data.sample(30, np.random.default_rng(0))
    assert_allclose(sample.toarray(), matrix.toarray(), rtol=1e-5)


def test_unseen_levels_are_reported(torch, gpu):
    table = make_categorical(30, 3).table.astype(float)
    columns = learn(table, ColumnOptions(categorical="all"))[0]
    table[0, 0], table[1, 2] = 9, 0.5
    with pytest.warns(sfumato.UnseenLevelsWarning) as warned:
        data = new_rows(columns, torch.tensor(table, device=gpu), None, "cuda", "FCM")
    assert warned[0].message.levels == {0: [9], 2: [0.5]}
    assert_same_rows(data, encode(columns, table)[0])


def test_a_tensor_that_tracks_gradients(torch, gpu):
    table = np.random.default_rng(0).normal(size=(1000, 9)).astype(np.float32)
    settings = {"m": 1.1, "max_iter": 2, "init": table[:2]}
    expected = sfumato.FCM(2, **settings).fit(table)
    tensor = torch.tensor(table, device=gpu, requires_grad=True)
    actual = sfumato.FCM(2, device="cuda", **settings).fit(tensor)
    assert_allclose(actual.membership_, expected.membership_, atol=1e-4)


def test_a_tensor_on_the_host_needs_no_gpu(torch):
    table = make_categorical(40, 5).table
    tensor, weights = torch.tensor(table, dtype=torch.bfloat16), torch.ones(40)
    actual = sfumato.FCM(random_state=0).fit(tensor, sample_weight=weights)
    assert_array_equal(actual.labels_, sfumato.FCM(random_state=0).fit_predict(table))


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([[0.5, 1], [2, np.inf]], "infinity .* column 1"),
        ([1.0, 2, 3], "2D array"),
        ([[1j, 2], [3, 4]], "Complex"),
        ([[np.nan], [np.nan]], "None of the 1 columns"),
        (np.empty((0, 2)), "0 rows"),
    ],
)
def test_bad_tensors_get_the_usual_errors(torch, gpu, cells, message):
    with pytest.raises(ValueError, match=message):
        sfumato.FCM(device="cuda").fit(torch.tensor(cells, device=gpu))


def test_the_commands_score_on_the_gpu(gpu, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_categorical(40, 4, 2, fidelity=0.9).frame().to_csv("rows.csv")
    fit = ["fit", "rows.csv", "-k", "2", "--no-report", "--method"]
    assert (
        main(
            [
                *fit,
                "fcm",
                "--set",
                "n_init=1",
                "--set",
                "max_iter=2",
                "--device",
                "cuda",
                "-o",
                "fcm",
            ]
        )
        == 0
    )
    for device in "cpu", "cuda":
        assert main(["predict", "fcm", "rows.csv", "--device", device, "-o", f"{device}.csv"]) == 0
        assert_frame_equal(read_csv(f"{device}.csv"), read_csv("fcm/memberships.csv"), atol=1e-4)
    assert main([*fit, "spectral", "-o", "spectral"]) == 0
    assert main(["predict", "spectral", "rows.csv", "--device", "cuda"]) == 1
    assert "CPU only" in capsys.readouterr().err
