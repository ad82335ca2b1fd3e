"""Files of format version 1 say what they said when they were written."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import sfumato

FOLDER = Path(__file__).parent / "version_1"
PARTS = FOLDER / "every_part"
EXPECTED = dict(np.load(PARTS / "expected.npz"))
NAMES = sorted(key.removesuffix(".score") for key in EXPECTED if key.endswith(".score"))

pytestmark = pytest.mark.filterwarnings("ignore::sfumato.UnseenLevelsWarning")


def later_rows(name, model):
    kind = name.partition("-")[0]
    if kind in ("table", "frame"):
        return sfumato.read_table(PARTS / "synthetic_later.csv", like=model)
    rows = np.load(PARTS / "synthetic_later.npz")[kind]
    return sparse.csr_array(rows) if kind == "counts" else rows


@pytest.mark.parametrize("saved_again", [False, True])
@pytest.mark.parametrize("name", NAMES)
def test_old_results(name, saved_again, tmp_path):
    model = sfumato.load(PARTS / f"{name}.npz")
    if saved_again:
        sfumato.save(model, tmp_path / "model.npz")
        model = sfumato.load(tmp_path / "model.npz")
    rows, tolerance = later_rows(name, model), 1e-4 if name.startswith("gappy") else 1e-9
    assert_allclose(model.predict_proba(rows), EXPECTED[f"{name}.membership"], atol=tolerance)
    assert_allclose(model.score_samples(rows), EXPECTED[f"{name}.typicality"], atol=tolerance)
    assert_allclose(model.score(rows), EXPECTED[f"{name}.score"], rtol=tolerance)
    if centres := str(EXPECTED.get(f"{name}.centres", "")):
        found = pd.DataFrame(model.cluster_centers_).to_csv()
        pd.testing.assert_frame_equal(*(pd.read_csv(io.StringIO(t)) for t in (found, centres)))


def test_a_frame_that_pandas_read():
    found = sfumato.load(PARTS / "frame-default.npz").predict_proba(
        pd.read_csv(PARTS / "synthetic_later.csv")
    )
    assert_allclose(found, EXPECTED["frame-default.membership_of_frame"], atol=1e-9)


def test_the_selector_keeps_its_columns():
    selector = sfumato.load(PARTS / "selector.npz")
    kept = selector.transform(later_rows("table", selector))
    assert list(kept.columns) == EXPECTED["selector.columns"].tolist()


@pytest.mark.parametrize("name", ["weighted", "kernel", "pfcm"])
def test_the_survey_models(name):
    model = sfumato.load(FOLDER / f"{name}.npz")
    rows = sfumato.read_table(FOLDER / "synthetic_rows.csv", like=model)[:20]
    assert_allclose(model.predict_proba(rows), np.loadtxt(FOLDER / f"{name}.txt"), atol=1e-4)
