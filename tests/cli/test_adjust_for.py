import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

import sfumato


def test_a_batch_is_taken_out_and_a_new_one_is_reported(run):
    table, types = sfumato.datasets.make_batches(300, 120, type_effect=0.8)
    table.to_csv("cells.csv", index=False)
    fitted = run("fit", "cells.csv", "-k", 4, "--adjust-for", "batch", "--no-report", "-o", "fit")
    assert "Adjusted for: batch" in fitted.out
    assert adjusted_rand_score(types, pd.read_csv("fit/memberships.csv")["cluster"]) > 0.9

    table.assign(batch="run 3").to_csv("new.csv", index=False)
    scored = run("predict", "fit", "new.csv", "-o", "scored.csv", "--json").json
    assert scored["unseen_levels"]["batch"] == ["run 3"]
    assert "as an average training row" in scored["not_adjusted"]["batch"]


@pytest.mark.parametrize("method", ["fcm", "spectral", "admixture"])
def test_other_methods_refuse_it(run, survey, method):
    outcome = run("fit", survey, "--method", method, "--adjust-for", "Home")
    assert outcome.code != 0
    assert "cannot honour --adjust-for" in outcome.err
