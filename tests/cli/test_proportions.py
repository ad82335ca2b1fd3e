import re
from pathlib import Path

import numpy as np
import pandas as pd

import sfumato


def write_bed(counts):
    """`counts` are of the first allele."""
    codes = np.array([3, 2, 0], np.uint8)[counts.T].reshape(counts.shape[1], -1, 4)
    packed = (codes << np.arange(0, 8, 2, dtype=np.uint8)).sum(axis=2, dtype=np.uint8)
    Path("g.bed").write_bytes(b"\x6c\x1b\x01" + packed.tobytes())
    Path("g.bim").write_text("".join(f"1 rs{n} 0 {n + 1} A G\n" for n in range(counts.shape[1])))
    Path("g.fam").write_text("".join(f"f{n} p{n} 0 0 0 -9\n" for n in range(len(counts))))


def test_q_and_p_files_are_those_of_admixture(run):
    rng = np.random.default_rng(0)
    counts = rng.binomial(2, rng.random((2, 200))[np.arange(40) % 2])
    counts[:, 0] = 0  # everyone has the second allele twice
    write_bed(counts)
    places = "".join(f"p{n},{'AB'[n % 2]}\n" for n in range(39, -1, -1))
    Path("places.csv").write_text("IID,place\n" + places)
    fit = "fit", "g.bed", "--method", "admixture", "-o", "out"
    facts = run(*fit, "-k", 2, "--order-by", "places.csv", "--json").json
    groups = facts["findings"]["groups"]
    assert sorted((group["column"], group["label"], group["rows"]) for group in groups) == [
        ("place", "A", 20),
        ("place", "B", 20),
    ]
    assert min(max(group["mean"]) for group in groups) > 0.95

    for kind in "QP":
        assert re.fullmatch(r"(0\.\d{6} 0\.\d{6}\n)+", Path(f"out/sfumato.2.{kind}").read_text())
    q, p = (np.loadtxt(f"out/sfumato.2.{kind}") for kind in "QP")
    memberships = pd.read_csv("out/memberships.csv").filter(like="membership")
    np.testing.assert_allclose(q, memberships, atol=1e-3)
    first = sfumato.load("out/model.npz").profiles_.T
    np.testing.assert_allclose(p, 1 - first, atol=1.1e-5)
    assert p[0].tolist() == [0.99999, 0.99999]
    sources = pd.read_csv("out/sfumato.sources.csv", index_col="column")
    np.testing.assert_allclose(sources, first, atol=1e-6)

    Path("out/g.2.Q").write_text("ADMIXTURE's own")
    assert "Mean proportion" in run(*fit, "-k", "1,3", "--no-report").out
    names = sorted(path.name for path in Path("out").glob("*.Q"))
    assert names == ["g.2.Q", "sfumato.1.Q", "sfumato.3.Q"]
    assert "admixture" in run("fit", "g.bed", "--order-by", "FID").err


def test_the_column_that_orders_the_bars_does_not_shape_them(run):
    counts = np.random.default_rng(0).binomial(2, 0.5, (30, 20))
    table = pd.DataFrame(counts).add_prefix("rs").assign(Place=list("ABC") * 10)
    table.to_csv("g.csv", index=False)
    words = "fit g.csv --method admixture -k 2 --order-by place --json"
    facts = run(*words.split()).json
    assert facts["n_used"] == 20
    assert sorted(group["label"] for group in facts["findings"]["groups"]) == ["A", "B", "C"]
