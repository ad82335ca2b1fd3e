import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import sfumato
from sfumato.datasets import make_counts, make_survey


@pytest.fixture(scope="module")
def survey():
    table, _ = make_survey(300)
    return sfumato.WeightedKernelFCM(4, random_state=0).fit(table), table


def test_a_typing_error_is_the_first_cell_of_the_first_row(survey):
    model, table = survey
    table = table.copy()
    table.loc[17, "Weekly spend"] = 12345.0
    first = sfumato.explain(model, table).iloc[0]
    assert (first["row"], first["column"], first["value"]) == (17, "Weekly spend", 12345.0)
    assert first["share"] > 0.99
    assert first["usual"] == pytest.approx(model.cluster_centers_["Weekly spend"][first["cluster"]])
    assert first["text"].startswith("Weekly spend = 12345 (usually about ")


def test_only_cells_that_depart_from_the_cluster_are_named(survey):
    model, _ = survey
    row = model.cluster_centers_.iloc[[0]].reset_index(drop=True)
    usual = row["Area"][0]
    odd = "Countryside" if usual != "Countryside" else "Suburb"
    row = row.assign(**{"Area": odd, "Weekly spend": np.nan, "Meals out a month": np.nan})
    cells = sfumato.explain(model, row.iloc[:, ::-1], n_cells=9)
    assert cells["text"].tolist() == [f"Area = {odd} (usually {usual})"]


def test_a_row_is_explained_alike_in_any_batch(survey):
    model, table = survey
    alone, among = sfumato.explain(model, table.iloc[[5]]), sfumato.explain(model, table, rows=[5])
    pd.testing.assert_frame_equal(alone.drop(columns="row"), among.drop(columns="row"))
    assert among["typicality"][0] == pytest.approx(model.score_samples(table)[5])


def test_the_default_rows_are_the_least_typical_that_have_cells(survey):
    model, table = survey
    with_blank = table.reindex(range(len(table) + 1))
    rows = sfumato.explain(model, with_blank, n_rows=4)["row"].unique()
    assert rows.tolist() == np.argsort(model.score_samples(table))[:4].tolist()


def test_a_sparse_row_is_explained_by_terms_that_it_has():
    counts, _ = make_counts(200, 300, 2, topical=0.7)
    model = sfumato.WeightedKernelFCM(2, random_state=0).fit(counts)
    row = counts[[0]].toarray()
    rare = int(np.argmin(np.where(counts.sum(axis=0) > 0, counts.sum(axis=0), np.inf)))
    row[0, rare] = 50
    cells = sfumato.explain(model, sparse.csr_array(row), n_cells=300)
    assert cells["text"][0] == f"column {rare} = 50 (rare in the cluster)"
    assert (cells["value"] > 0).all()


@pytest.mark.parametrize("rows", [[300], ["a"], [0.5]])
def test_bad_positions_are_refused(survey, rows):
    with pytest.raises(ValueError, match="positions from 0 to 299"):
        sfumato.explain(*survey, rows=rows)
