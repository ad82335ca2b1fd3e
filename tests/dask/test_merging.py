"""The columns and the sample of a table in partitions are those of the table in one piece."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sfumato import FCM
from sfumato.columns import evidence, summary
from sfumato.columns.codebook import Reason
from sfumato.columns.inputs import partitions
from sfumato.columns.options import ColumnOptions
from sfumato.estimators import inputs

SCREENED = ColumnOptions(screen=True, scale_numbers=True)


def assert_read_alike(lazy, whole, options=SCREENED):
    table, data = inputs.training_rows(lazy, options, None, "cpu")
    expected, local = inputs.training_rows(whole, options, None, "cpu")
    columns, expected = table.columns, expected.columns
    assert columns.left_out() == expected.left_out()
    assert_array_equal(columns.kinds, expected.kinds)
    assert columns.vocabulary.labels.tolist() == expected.vocabulary.labels.tolist()
    for name in "centre", "factor", "missing_share":
        assert_allclose(getattr(columns, name), getattr(expected, name), 1e-7, 1e-12)
    assert_allclose(columns.features.mean, expected.features.mean, atol=1e-9)
    ours, theirs = (rows.sample(50, np.random.default_rng(1)) for rows in (data, local))
    assert_allclose(ours.toarray(), theirs.toarray(), atol=1e-5)
    return columns


def random_column(rng, n_rows):
    steps = np.arange(n_rows)
    column = [
        lambda: rng.normal(1e9, 3, n_rows),
        lambda: rng.normal(0, 1e200, n_rows),
        lambda: rng.integers(-3, 4, n_rows),
        lambda: steps // 7,  # few values in a partition, many in all
        lambda: rng.permutation(n_rows) + 1000,
        lambda: 10**9 + 977 * steps,
        lambda: rng.random(n_rows) < 0.3,
        lambda: np.full(n_rows, 2.5),
        lambda: np.sort(rng.choice(list("abcdefg"), n_rows)),
        lambda: [f"town {town}" for town in rng.integers(300, size=n_rows)],
        lambda: [f"remark {step}" for step in steps],
        lambda: pd.Categorical(rng.choice(list("xyz"), n_rows), list("zyxw"), ordered=True),
        lambda: pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(900, size=n_rows), "D"),
    ][rng.integers(13)]()
    gaps = [steps < 0, rng.random(n_rows) < 0.1, steps < n_rows // 2][rng.integers(3)]
    return pd.Series(column).mask(gaps)


@pytest.mark.parametrize("seed", range(12))
def test_any_table_cut_anywhere(monkeypatch, cut, seed):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(summary, "_MOST_LISTED_LEVELS", 100 if seed % 2 else 4096)
    n_rows = int(rng.choice([40, 1500]))
    table = pd.DataFrame({f"c{place}": random_column(rng, n_rows) for place in range(9)})
    cuts = [0, *np.sort(rng.integers(n_rows, size=rng.integers(1, 12))), n_rows]
    options = SCREENED if seed % 3 else ColumnOptions(scale="range")
    assert_read_alike(cut(table, cuts), table, options)


def test_numbers_here_and_words_there_are_labels(cut):
    frames = [
        pd.DataFrame({"code": [1, 2, 500], "x": [0.5, 1.5, 0.1], "late": [np.nan] * 3}),
        pd.DataFrame({"code": ["A", 2, "A"], "x": [3, 4, 4], "late": ["u", "v", None]}),
    ]
    columns = assert_read_alike(cut(frames), pd.concat(frames))
    assert columns.vocabulary.levels(0) == [1, 2, 500, "A"]


@pytest.mark.parametrize(
    ("second", "levels"), [("low mid high", "low mid high"), ("high low", "high low")]
)
def test_orders_that_differ_between_partitions(cut, second, levels):
    frames = [
        pd.DataFrame({"size": pd.Categorical(order, order, ordered=True)})
        for order in (["low", "high"], second.split())
    ]
    columns = inputs.training_rows(cut(frames), ColumnOptions(), None, "cpu")[0].columns
    assert columns.vocabulary.levels(0) == levels.split()
    assert columns.features.nominal[0] == (second == "high low")


def test_identifiers_are_judged_on_all_partitions_and_their_values_do_not_travel(monkeypatch, cut):
    rows, merge, most = np.arange(30_000), evidence.merge_summaries, []
    table = pd.DataFrame(
        {"serial": rows, "name": np.char.add("n", rows.astype(str)), "answer": rows % 3}
    )
    # Each of these is distinct within a partition, but repeats in all of them.
    table["day"], table["shop"] = rows % 5000, np.char.add("s", (rows % 5000).astype(str))

    def watched(summaries):
        most.append(max(np.sum(part.levels.columns == 1) for part in summaries))
        return merge(summaries)

    monkeypatch.setattr(evidence, "merge_summaries", watched)
    columns = assert_read_alike(cut(table, range(0, 30_001, 5000)), table)
    assert columns.left_out() == {"serial": Reason.IDENTIFIER.word, "name": Reason.FREE_TEXT.word}
    assert most and not any(most)


def test_a_memory_mapped_array_is_read_in_chunks(monkeypatch, tmp_path):
    X = np.random.default_rng(0).normal(size=(3000, 5)) + 4 * (np.arange(3000) // 1000)[:, None]
    np.save(tmp_path / "rows.npy", X)
    mapped = np.load(tmp_path / "rows.npy", mmap_mode="r")
    monkeypatch.setattr(partitions, "_LARGE_MAPPED_BYTES", 0)
    monkeypatch.setattr(partitions, "_MAPPED_CHUNK_BYTES", 0)
    assert len(partitions.open_table(mapped).parts) == 6
    assert_read_alike(mapped, X)
    chunked, whole = (FCM(3, random_state=0).fit(table) for table in (mapped, X))
    assert isinstance(chunked.membership_, np.ndarray)
    assert_allclose(chunked.membership_, whole.membership_, atol=1e-9)
    assert_array_equal(chunked.predict(mapped), whole.labels_)


def test_memory_mapped_arrays_need_no_dask(tmp_path):
    script = f"""
import sys; sys.modules["dask"] = sys.modules["distributed"] = None
import numpy as np, sfumato, sfumato.columns.inputs.partitions as partitions
partitions._LARGE_MAPPED_BYTES = 0
X = np.memmap({str(tmp_path / "rows")!r}, float, "w+", shape=(20, 2))
X[:] = np.linspace(0, 1, 40).reshape(20, 2)
assert sfumato.FCM().fit(X).labels_.sum() == 10 and not partitions.open_table(X).in_memory
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("weighted", [False, True])
def test_partitions_draw_the_rows_that_memory_does(cut, weighted):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(3000, 2)), columns=["x", "y"])
    table[:500] = np.nan
    table["w"] = rng.lognormal(0, 2, 3000) * (rng.random(3000) < 0.9)
    table, weights = (table, "w") if weighted else (table[["x", "y"]], None)
    ours, theirs = (
        inputs.training_rows(own, ColumnOptions(), weights, "cpu")[1].sample(
            400, np.random.default_rng(1)
        )
        for own in (cut(table, [0, 300, 300, 302, 1700, 3000]), table)
    )
    assert 300 < theirs.n_rows <= 400 and not theirs.blank.any()
    assert np.allclose(ours.toarray(), theirs.toarray())
    assert np.allclose(ours.row_weights, theirs.row_weights)
    if weighted:  # each row stands for the others that had its chance
        mean = table["w"][500:].replace(0, np.nan).mean()
        assert theirs.weights.mean() == pytest.approx(mean, rel=0.15)
