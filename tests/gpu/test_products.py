"""The device's products and membership step against the CPU's."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array, random_array

from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.matrix import Matrix
from sfumato.blocks.operand import Operand
from sfumato.blocks.packing import pack
from sfumato.columns.options import ColumnOptions
from sfumato.columns.pipeline import encode, learn
from sfumato.datasets import make_categorical, make_survey
from sfumato.engines.data import LocalData
from sfumato.estimators.inputs import training_rows
from sfumato.families.fuzzy import Fuzzy
from sfumato.families.memberships import fuzzy_memberships
from sfumato.optimize.em import run_em


def many_levels(rng):
    return pd.DataFrame({"code": (np.arange(301) % 290).astype(str), "x": rng.normal(size=301)})


def counts(rng):
    table = random_array((300, 400), density=0.02, rng=rng, dtype=np.float32).toarray()
    table[:, 7], table[3], table[4] = 1, 2, 0  # a long column, a long row and an empty one
    return csr_array(table)


TABLES = {
    "levels": lambda rng: make_categorical(131, 70, missing=0.1).frame(),
    "whole numbers": lambda rng: rng.integers(3, size=(77, 9)).astype(np.float32),
    "dense": lambda rng: rng.normal(size=(300, 5)).astype(np.float32),
    "mixed": lambda rng: make_survey(90)[0],
    "many levels": many_levels,
    "sparse": counts,
    "one cell": lambda rng: np.ones((1, 1)),
}


def on_gpu(matrix, gpu):
    from sfumato.blocks.cuda.matrix import DeviceMatrix

    return DeviceMatrix.streaming(matrix, gpu)


def assert_close(actual, expected, digits=None):
    actual = actual.cpu().numpy() if hasattr(actual, "cpu") else actual
    tolerance = 10.0 ** -(digits or (5 if expected.dtype == np.float32 else 12))
    assert actual.shape == expected.shape
    assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())


@pytest.mark.parametrize("kind", TABLES)
def test_products_equal_those_of_the_cpu_blocks(gpu, kind):
    rng = np.random.default_rng(0)
    matrix = learn(TABLES[kind](rng), ColumnOptions())[1]
    n_lanes = 19 if kind == "whole numbers" else 3
    lanes, bias = rng.normal(size=(n_lanes, matrix.width)), rng.normal(size=n_lanes)
    operand = Operand(lanes, rng.random(matrix.width), bias)
    weights = rng.random((n_lanes, matrix.n_rows)) ** 8 * 10.0 ** rng.integers(-9, 9, (n_lanes, 1))
    rows = on_gpu(matrix, gpu).loaded()
    assert_close(rows.dot(operand), matrix.dot(operand))
    for actual, expected in zip(rows.sums(weights), matrix.sums(weights), strict=True):
        assert_close(actual, expected)


@pytest.mark.parametrize("kind", ["mixed", "many levels"])
@pytest.mark.parametrize("loaded", [False, True])
def test_a_slice_of_the_rows_is_the_same_wherever_it_is_cut(gpu, kind, loaded):
    matrix = learn(TABLES[kind](np.random.default_rng(0)), ColumnOptions())[1]
    operand = Operand(np.random.default_rng(1).normal(size=(2, matrix.width)))
    rows = on_gpu(matrix, gpu).take(slice(5, 80))
    part = (rows.loaded() if loaded else rows).take(slice(6, 37))
    assert_close(part.dot(operand), matrix.dot(operand)[:, 11:42])


def test_a_long_sum_of_bits_is_exact(torch, gpu, monkeypatch):
    from sfumato.blocks.cuda import codes
    from sfumato.blocks.cuda import codes as bits

    monkeypatch.setattr(bits, "_MIN_STEPS", 2)
    monkeypatch.setattr(bits, "_MAX_STEPS", 2)  # several programs share each sum
    cells = np.random.default_rng(0).integers(256, size=(1300, 1), dtype=np.uint8)
    packed = pack(cells, np.array([0]), np.array([0]), np.array([256]))
    actual = codes.bits_of_packed(packed, slice(None), gpu)
    counted = actual.transposed.dot(torch.ones((1, len(cells)), device=gpu))
    assert_array_equal(counted.cpu().numpy()[0], np.bincount(cells[:, 0], minlength=256))


def test_one_far_value_does_not_blur_the_other_rows(gpu):
    table = make_categorical(60, 4).table.astype(np.float32)
    columns = learn(table, ColumnOptions())[0]
    table[:, 0], table[0, 0] = np.nan, 99_999
    matrix = encode(columns, table)[0]
    operand = Euclidean.of(columns.features).distance_operand(np.eye(2, 4, dtype=np.float32), True)
    assert_close(on_gpu(matrix, gpu).dot(operand)[:, 1:], matrix.dot(operand)[:, 1:])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("m", "settings"),
    [
        (2, {}),
        (1 + 1e-12, {}),
        (1.001, {"raised": True}),
        (1.3, {"noise": 2.0}),
        (7, {"raised": True, "noise": 1}),
    ],
)
def test_memberships_equal_the_cpus(torch, gpu, dtype, m, settings):
    distance = np.random.default_rng(0).uniform(1, 3, (2, 5, 301)).astype(dtype)
    distance[0, 1, 0], distance[0, :2, 1], distance[1, 0, 2], distance[1, :, 3] = 0, 0, -1e-7, 1e30
    actual = fuzzy_memberships(torch.tensor(distance, device=gpu), m, **settings)
    membership, cost = fuzzy_memberships(distance, m, **settings)
    assert_close(actual[0], membership, 4 if dtype == np.float32 else 10)
    assert_allclose(actual[1].cpu().numpy(), cost, rtol=1e-5, atol=1e-20)


def one_step(data, family):
    moved = run_em(data, family, 1, 0)
    return moved.family.prototypes, moved.objective, moved.mass


@pytest.mark.parametrize(("width", "n_clusters"), [(1, 1), (32, 10), (45, 17)])
def test_the_fused_step_equals_the_cpus(gpu, monkeypatch, width, n_clusters):
    from sfumato.blocks.cuda.matrix import DeviceDense
    from sfumato.engines.cuda import DeviceData

    monkeypatch.setattr("sfumato.families.cuda._FUSED_PROGRAMS", 2)
    monkeypatch.delattr(DeviceDense, "dot")  # only the fused kernel can take the step
    rng = np.random.default_rng(0)
    values = rng.normal(size=(203, width)).astype(np.float32)
    per_row = {"weights": rng.random(203), "residuals": rng.random(203, np.float32)}
    matrix = Matrix.of(values, **per_row if width > 32 else {})
    space = Euclidean.of(Euclidean.plain(width).features, rng.random(width))
    actual, expected = (
        one_step(data, Fuzzy(space, values[None, :n_clusters] + 0.1, m=1.4))
        for data in (DeviceData.of(on_gpu(matrix, gpu), matrix), LocalData.of(matrix))
    )
    for on_device, on_cpu in zip(actual, expected, strict=True):
        assert_allclose(on_device, on_cpu, rtol=1e-4, atol=1e-5)


def test_the_programs_own_low_precision_does_not_leak_in(torch, gpu, request):
    matmul = torch.backends.cuda.matmul
    request.addfinalizer(partial(setattr, matmul, "fp32_precision", matmul.fp32_precision))
    matmul.fp32_precision = "tf32"
    table = np.random.default_rng(0).normal(size=(64, 64)).astype(np.float32)
    data, operand = training_rows(table, ColumnOptions(), None, "cuda")[1], Operand(table)
    with torch.autocast(gpu.type):
        (actual,) = data.collect(lambda rows: (rows.dot(operand).T,))
    assert_close(actual, (table - table.mean(axis=0)) @ table.T)
    assert matmul.fp32_precision == "tf32"


@pytest.mark.parametrize("m", [1.01, 2])
def test_one_step_agrees_with_the_cpu(gpu, m):
    table = make_categorical(150, 21, missing=0.2).frame().assign(x=np.linspace(0, 1, 150))
    encoded, data = training_rows(table, ColumnOptions(), None, "cuda")
    columns = encoded.columns
    matrix, space = encode(columns, table)[0], Euclidean.of(columns.features)
    start = (space.as_points(matrix.take(slice(6))) / 2).reshape(2, 3, -1)
    actual, expected = (
        one_step(rows, Fuzzy(space, start, m=m)) for rows in (data, LocalData.of(matrix))
    )
    for on_device, on_cpu in zip(actual, expected, strict=True):
        assert_allclose(on_device, on_cpu, rtol=1e-9, atol=1e-9)
