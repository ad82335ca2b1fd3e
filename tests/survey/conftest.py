import io

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import sfumato
from sfumato.columns.inputs.partitions import open_table
from sfumato.columns.pipeline import learn_table


@pytest.fixture
def read():
    """`read_table` on a frame that was saved as CSV."""
    return lambda frame, **options: sfumato.read_table(
        io.BytesIO(frame.to_csv(index=False).encode()), **options
    )


@pytest.fixture
def judge():
    """The default method's descriptions of a table."""

    def judge(table, **parameters):
        options = sfumato.WeightedKernelFCM(**parameters).column_options()
        return learn_table(open_table(table), options).columns

    return judge


@pytest.fixture
def assert_alike(read, judge, tmp_path):
    """A raw frame, its file, its pieces and a saved model all give what `clean` does."""

    def fit(table):
        return sfumato.WeightedKernelFCM(2, search="restarts", random_state=0).fit(table)

    def assert_alike(raw, clean):
        untouched, table, expected = raw.copy(), read(raw), fit(clean).membership_
        pd.testing.assert_frame_equal(table, clean, check_dtype=False, check_categorical=False)
        for given in raw, table:
            assert_allclose((model := fit(given)).membership_, expected, atol=1e-6)
            sfumato.save(model, tmp_path / "model.npz")
            model = sfumato.load(tmp_path / "model.npz")
            assert_allclose(model.predict_proba(given.iloc[:, ::-1]), expected, atol=1e-6)
            for rows in slice(1), slice(1, 2), slice(None):
                found = model.predict_proba(read(raw[rows], like=model))
                assert_allclose(found, expected[rows], atol=1e-6)
        pd.testing.assert_frame_equal(raw, untouched)
        assert judge(raw).named_changes() == judge(table).named_changes()

        lazy = pytest.importorskip("dask.dataframe").from_pandas(raw, npartitions=3)
        assert judge(lazy).named_changes() == judge(raw).named_changes()
        assert_allclose(judge(lazy).missing_share, judge(raw).missing_share)
        for form in "csv", "parquet":
            (folder := tmp_path / form).mkdir(exist_ok=True)
            for part, rows in enumerate((slice(2), slice(2, 40), slice(40, None))):
                getattr(raw[rows], f"to_{form}")(folder / f"{part}.{form}", index=False)
            pieces = sfumato.read_partitions(folder).compute().reset_index(drop=True)
            pd.testing.assert_frame_equal(pieces, table, check_dtype=False)

    return assert_alike
