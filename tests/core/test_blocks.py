"""Every block equals its plain dense form."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from sfumato.blocks.euclidean import Euclidean
from sfumato.blocks.operand import Operand, row_major
from sfumato.blocks.packing import pack
from sfumato.columns.options import ColumnOptions
from sfumato.columns.pipeline import learn
from sfumato.engines.data import LocalData
from sfumato.engines.threads import parallel_map, running
from sfumato.families.memberships import nearest_cluster
from sfumato.transforms.neighbours import nearest
from sfumato.transforms.pca import principal_axes
from tests.core.support import one_hot, random_table


@pytest.fixture(params=["kernels", "numpy"])
def route(request, monkeypatch):
    """Small blocks are multiplied by NumPy. The kernels must give the same on them."""
    if request.param == "kernels":
        for module in "dense", "operand":
            monkeypatch.setattr(f"sfumato.blocks.{module}.FEW_ROWS", 16)


def encoded(seed):
    rng = np.random.default_rng(seed)
    table = random_table(rng, rng.choice([2, 17, 130, 700]))
    columns, matrix = learn(table, ColumnOptions(scale=None))
    dense = np.nan_to_num(one_hot(table))
    if matrix.has_missing:
        dense = np.hstack([dense, table.isna().to_numpy(float)])
    return rng, table, columns, matrix, dense


def assert_products(matrix, dense, rng, tolerance):
    n_lanes = rng.choice([1, 3, 10, 16, 17, 40])
    coefficients, weights = (
        rng.normal(size=(n_lanes, dense.shape[1])),
        rng.random((n_lanes, len(dense))),
    )
    squares, bias = rng.random(dense.shape[1]), rng.normal(size=n_lanes)
    distances = coefficients @ dense.T + dense**2 @ squares + bias[:, None]
    for actual, expected in [
        (matrix.dot(Operand(coefficients)), coefficients @ dense.T),
        (matrix.dot(Operand(coefficients, squares, bias)), distances),
        (matrix.sums(weights), weights @ dense),
        (matrix.toarray(), dense),
    ]:
        assert_allclose(actual, expected, atol=tolerance * (1 + np.abs(expected).max()))


@pytest.mark.parametrize("seed", range(25))
def test_a_table_multiplies_like_its_one_hot_form(seed, route):
    rng, _, _, matrix, dense = encoded(seed)
    matrix.check()
    assert_products(matrix, dense, rng, 1e-12)
    rows = rng.integers(len(dense), size=9)
    assert_products(matrix.take(rows), dense[rows], rng, 1e-12)
    assert_products(matrix.take(slice(1, None)), dense[1:], rng, 1e-12)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(1, 1), (5, 3), (67, 16), (1100, 33), (300, 200)])
def test_arrays_multiply_in_their_own_precision(dtype, shape, route):
    rng = np.random.default_rng(0)
    values = rng.normal(size=shape).astype(dtype)
    counts = sparse.csr_array(values * (rng.random(shape) < 0.3) + np.eye(*shape, dtype=dtype))
    for table in values, counts:
        columns, matrix = learn(table, ColumnOptions(scale=None))
        assert matrix.dtype == dtype
        dense = (
            table.toarray()[:, columns.used] if table is counts else values - values.mean(axis=0)
        )
        for _ in range(4):
            assert_products(matrix, dense.astype(float), rng, 100 * np.finfo(dtype).eps)


def test_sums_lose_nothing_by_skipping_negligible_responsibilities():
    rng = np.random.default_rng(0)
    values, labels = rng.normal(size=(3000, 50)), rng.integers(60, size=3000)
    resp = np.where(labels == np.arange(60)[:, None], 1.0, 1e-30)
    resp[0] *= 1e-40  # a cluster that is nearly empty still has a mean
    matrix = learn(values, ColumnOptions(scale=None))[1]
    assert_allclose(matrix.sums(resp), resp @ matrix.toarray(), rtol=1e-9)


def test_threads_share_the_columns_of_a_wide_table():
    rng = np.random.default_rng(0)
    table = rng.integers(4, size=(24, 18_000))
    table[:4] = np.arange(4)[:, None]
    _, matrix = learn(table, ColumnOptions(categorical="all"))
    assert matrix.blocks[0].is_wide
    with running(2):
        assert_products(matrix, np.eye(4)[table].reshape(24, -1), rng, 1e-5)


@pytest.mark.parametrize("seed", range(10))
def test_packing_loses_nothing(seed):
    rng = np.random.default_rng(seed)
    n_slots = rng.choice([1, 2, 3, 4, 5, 11, 50, 256], size=rng.integers(1, 60))
    cells = rng.integers(n_slots, size=(rng.choice([1, 30, 600]), len(n_slots)))
    packed = pack(cells - 7, np.arange(len(n_slots)), np.full(len(n_slots), -7), n_slots)
    assert_array_equal(packed.unpack().T, cells)


def test_four_level_columns_take_a_third_of_a_byte():
    table = np.random.default_rng(0).integers(4, size=(2000, 240))
    (block,) = learn(table, ColumnOptions(categorical="all"))[1].blocks
    assert block.packed.words.nbytes == table.size / 3


@pytest.mark.parametrize("n_lanes", [3, 16, 20, 47])
def test_many_rows_are_turned_and_labelled_as_numpy_would(n_lanes):
    lanes = np.random.default_rng(0).integers(50, size=(n_lanes, 5003)).astype(np.float32)
    assert row_major(lanes.T).flags.c_contiguous
    assert_array_equal(row_major(lanes.T), lanes.T)
    assert_array_equal(nearest_cluster(lanes), lanes.argmin(axis=0))


def test_extremes_are_found_in_any_row_of_a_long_narrow_table():
    table = np.random.default_rng(0).random((5003, 3))
    table[0, 0], table[2500, 1], table[-1, 2], table[7, 1] = -4, 9, 6, np.nan
    columns, _ = learn(table, ColumnOptions())
    assert_allclose(columns.features.extent, np.nanmax(table, 0) - np.nanmin(table, 0))


def test_chunks_cover_the_rows_in_order():
    table = np.random.default_rng(0).normal(size=(40_001, 20))
    _, matrix = learn(table, ColumnOptions(), np.arange(1, 40_002))
    data = LocalData.of(matrix)
    assert len(data.chunks) > 1
    with running(2):
        values, weights = data.collect(lambda chunk: (chunk.toarray(), chunk.weights))
    assert_array_equal(values, matrix.toarray())
    assert_array_equal(weights, matrix.weights)


@pytest.mark.parametrize("seed", range(10))
def test_distances_skip_missing_cells_and_prototypes_average_observed_cells(seed):
    rng, table, columns, matrix, _ = encoded(seed)
    space = Euclidean.of(columns.features, rng.random(table.shape[1]))
    cells = one_hot(table)
    missing, variance = np.isnan(cells), np.nanvar(cells, axis=0)
    points = rng.random((3, cells.shape[1]))
    squared = np.where(missing, variance, (cells - points[:, None]) ** 2)
    assert_allclose(space.distances(matrix, points), squared @ space.weights, atol=1e-9)

    weights = rng.random((3, len(cells))) + 0.1
    means = weights @ np.nan_to_num(cells) / (weights @ ~missing)
    assert_allclose(
        space.means(matrix.sums(weights), weights.sum(axis=1), points), means, atol=1e-9
    )

    filled = np.where(missing, np.nanmean(cells, axis=0), cells)[:20]
    unknown = (missing * variance @ space.weights)[:20]
    expected = (filled[:, None] - filled) ** 2 @ space.weights + unknown + unknown[:, None]
    head = matrix.take(slice(20))
    assert_allclose(space.pairwise(head, head), expected, atol=1e-9)


@pytest.mark.parametrize("width", [5, 120])
def test_principal_axes_match_the_covariance(width):
    rng = np.random.default_rng(0)
    table = rng.normal(size=(400, 3)) @ rng.normal(size=(3, width)) + rng.normal(
        0, 0.1, (400, width)
    )
    columns, matrix = learn(table, ColumnOptions())
    space = Euclidean.of(columns.features)
    values, axes = principal_axes(space, matrix, 3)
    assert_allclose(values, np.linalg.eigvalsh(np.cov(table.T, bias=True))[::-1][:3], rtol=1e-6)
    assert_allclose(space.project(matrix, axes).var(axis=1), values, rtol=1e-6)


def test_nearest_prefers_the_earlier_of_two_ties():
    distances = np.random.default_rng(0).integers(9, size=(20, 300)).astype(np.float32)
    positions, least = nearest(distances, 7, 40, 250)
    assert_array_equal(positions, 40 + np.argsort(distances[:, 40:250], kind="stable")[:, :7])
    assert_array_equal(least, np.take_along_axis(distances, positions, axis=1))


def test_an_error_in_any_thread_reaches_the_caller():
    with running(2), pytest.raises(ZeroDivisionError):
        parallel_map(lambda item: 1 / item, [3, 2, 1, 0, 1, 2])
