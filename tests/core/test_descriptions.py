"""One description for each column, whichever way the table came."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sfumato
from sfumato import FCM, WeightedKernelFCM, read_table
from sfumato.columns.codebook import Kind, Role
from sfumato.columns.inputs.partitions import open_table
from sfumato.columns.pipeline import learn_table
from sfumato.files.reading import reading_of
from sfumato.persistence.model_file import read_members
from sfumato.report import examine

ROWS = np.arange(60)
TABLE = pd.DataFrame(
    {
        "code": [f"r{row}" for row in ROWS],
        "remark": [f"{row}: " + "A long and private remark." * 3 for row in ROWS],
        "mass": [f"{50 + 30 * (row % 2) + row % 7} kg" for row in ROWS],
        "often": np.array(["Never", "Always", "Sometimes", "Always"])[ROWS % 4],
        "bus": np.where(ROWS % 2, "x", ""),
        "rating": np.where(ROWS % 10 == 3, -99, 1 + 3 * (ROWS % 2) + (ROWS % 3 == 0)),
    }
)


def read(table=TABLE, **options):
    return read_table(io.BytesIO(table.to_csv(index=False).encode()), **options)


def reloaded(model, folder):
    sfumato.save(model, folder / "model.npz")
    return sfumato.load(folder / "model.npz")


def test_what_the_reader_knew_is_in_the_descriptions_and_is_saved_once(tmp_path):
    table = read(missing={"rating": -99})
    model = reloaded(WeightedKernelFCM(2, random_state=0).fit(table), tmp_path)
    columns = model.columns_
    kinds = [Kind(kind).word for kind in columns.kinds]
    assert kinds == ["text", "text", "number", "ordered", "tick", "number"]
    assert (columns.with_role(Role.ID), columns.with_role(Role.LEFT_OUT)) == (["code"], ["remark"])
    assert columns.by_position("unit") == {2: "kg"} and columns.by_position("missing") == {
        5: ["-99"]
    }
    pd.testing.assert_frame_equal(read(TABLE[3:4], like=model), table[3:4].reset_index(drop=True))

    with (tmp_path / "model.npz").open("rb") as file:
        header = json.dumps(read_members(file, "")[0])
    assert header.count('"Sometimes"') == 1


@pytest.mark.parametrize("saved", [False, True])
def test_a_column_that_was_changed_before_the_fit_is_read_as_it_was(saved, tmp_path):
    def prepared(table):
        return table.assign(often=table["often"].cat.codes, mass=table["mass"] > 70).iloc[:, 2:]

    model = FCM(2, random_state=0).fit(prepared(read()))
    expected = model.membership_[1:2]
    model = reloaded(model, tmp_path) if saved else model
    assert_allclose(model.predict_proba(prepared(read(TABLE[1:2], like=model))), expected)


def test_a_frame_that_an_earlier_release_read_is_a_plain_frame():
    table = read()
    expected = WeightedKernelFCM(2, random_state=0).fit(table).membership_
    table.attrs = {"sfumato.reading": json.dumps({"columns": {"mass": ["number"]}})}
    assert reading_of(table) is None
    assert_allclose(WeightedKernelFCM(2, random_state=0).fit(table).membership_, expected)


@pytest.mark.parametrize("n_partitions", [None, 4])
def test_an_encoded_table_stands_in_for_the_table(n_partitions):
    table, weights = read(missing=-99), ROWS % 5 / 2
    given = table
    if n_partitions:
        given = pytest.importorskip("dask.dataframe").from_pandas(table, npartitions=n_partitions)
    expected = WeightedKernelFCM(2, random_state=0).fit(table, sample_weight=weights)
    encoded = learn_table(open_table(given, weights), expected.column_options())
    model = WeightedKernelFCM(2, random_state=0).fit(encoded)
    for membership in (
        model.membership_,
        model.predict_proba(encoded),
        expected.predict_proba(encoded),
    ):
        assert_allclose(membership, expected.membership_, atol=1e-6)
    assert repr(sfumato.describe(model, encoded)) == repr(
        sfumato.describe(expected, table, weights)
    )
    assert sfumato.stability(model, encoded).equals(sfumato.stability(expected, table, weights))
    assert examine(model, encoded).row_names == examine(expected, table, weights).row_names

    batches = list(encoded.stream(lambda rows: rows.n_rows, ["code"]))
    assert [batch.result for batch in batches] == [len(batch.cells) for batch in batches]
    assert_array_equal(pd.concat(batch.cells for batch in batches)["code"], TABLE["code"])
    with pytest.raises(ValueError, match="holds its weights already"):
        model.fit(encoded, sample_weight=weights)
