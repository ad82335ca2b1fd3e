"""`sfumato fit --known`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest


@pytest.mark.parametrize("known", ["breed", "labels.pop", "blanks.pop"])
def test_known_rows_are_held_and_name_the_sources(run, known):
    rng = np.random.default_rng(0)
    shares = np.repeat([[1, 0], [0, 1], [0.5, 0.5]], 20, axis=0)
    table = pd.DataFrame(rng.binomial(2, shares @ rng.random((2, 200)))).add_prefix("rs")
    labels = ["wolf"] * 10 + ["-"] * 10 + ["dog"] * 10 + ["-"] * 30
    Path("labels.pop").write_text("\n".join(labels))
    Path("blanks.pop").write_text("\n".join(["", *labels[1:], ""]).replace("-", ""))
    (table.assign(breed=labels) if known == "breed" else table).to_csv("a.csv", index=False)
    fit = "fit", "a.csv", "--known", known, "-o", "out", "--no-report", "--json"
    assert run(*fit, "--method", "admixture").json["n_used"] == 200
    result = pd.read_csv("out/memberships.csv")
    assert result["name"][:40].tolist() == ["wolf"] * 20 + ["dog"] * 20
    assert (result["membership_1"][1:10] == 1).all()
    assert result["membership_1"][40:].mean() == pytest.approx(0.5, abs=0.05)
    refusal = run("fit", "a.csv", "--method", "admixture", "--known", "other.pop").err
    assert "--known names 'other.pop', but there is no such file or column" in refusal
    assert "--method admixture" in run(*fit).err
