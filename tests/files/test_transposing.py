import io

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from scipy import sparse

from sfumato import read_partitions, read_table
from sfumato.columns.codebook import Reason
from sfumato.files.reading import reading_of

UPRIGHT = "id,Actb,Cd4,sex\ns1,1.5,0,F\ns2,2,,M\ns3,7,3,F\n"


@pytest.mark.parametrize(
    "text",
    [
        "gene,s1,s2,s3\nActb,1.5,2,7\nCd4,0,,3\nsex,F,M,F\n",
        ";s1;s2;s3\nActb;1,5;2;7\n\nCd4;0;NA;3\nsex;F;M;F\n",
        "s1\ts2\ts3\nActb\t1.5\t2\t7\nCd4\t0\t\t3\nsex\tF\tM\tF\n",
    ],
)
def test_a_table_on_its_side_equals_the_upright_one(read, text):
    table = read(text, transpose=True)
    assert_frame_equal(table, read(UPRIGHT, as_typed="id"))
    assert reading_of(table).codebook.names_with(Reason.IDENTIFIER) == ["id"]


def test_options_name_the_columns_as_they_come_out(read):
    table = read("gene,7,8\nA,1,-99\nB,3,4\n", transpose=True, missing={"A": -99}, categorical="B")
    assert table["id"].tolist() == ["7", "8"]
    assert table["A"].isna().tolist() == [False, True]
    assert table["B"].dtype == "category"


@pytest.mark.parametrize(
    "text",
    [
        "entrez,symbol,s1,s2\n60,A,1,2\n920,B,3,NA\n",
        "s1,s2,gene\n1,2,A\n3,,B\n",
        "gene,s1,s2,remark\nA,1,2,\nB,3,,checked\n",
    ],
)
def test_the_names_are_found_and_other_text_makes_no_row(read, text):
    assert_frame_equal(read(text, transpose=True), read("id,A,B\ns1,1,3\ns2,2,\n", as_typed="id"))


def test_numbered_genes_and_genotypes(read):
    table = read("entrez,s1,s2\n60,1,2\n920,3,4\n", transpose=True)
    assert table.to_dict("list") == {"id": ["s1", "s2"], "60": [1, 2], "920": [3, 4]}
    table = read("snp,s1,s2\nrs1,AA,AG\nrs2,CT,TT\n", transpose=True)
    assert table.to_dict("list") == {"id": ["s1", "s2"], "rs1": ["AA", "AG"], "rs2": ["CT", "TT"]}


def test_no_cell_is_lost_where_there_are_no_names(read):
    assert read("1,2,3\n4,5,6\n", transpose=True).to_numpy().tolist() == [[1, 4], [2, 5], [3, 6]]
    table = read("a,1,2\nb,3,4\n", transpose=True, header_rows=0)
    assert table.to_dict("list") == {"a": [1, 2], "b": [3, 4]}


def test_many_distinct_numbers_in_text_and_in_parquet(read):
    genes = pd.DataFrame(np.random.default_rng(0).normal(size=(3, 300)), list("abc"))
    genes = genes.add_prefix("s")
    for saved in genes.to_csv(), genes.to_parquet():
        table = read(saved, transpose=True).set_index("id")
        np.testing.assert_allclose(table.loc[genes.columns, list("abc")], genes.T, rtol=1e-14)


def test_matrices(read):
    matrix, dense, stored = np.arange(6).reshape(2, 3), io.BytesIO(), io.BytesIO()
    np.save(dense, matrix)
    sparse.save_npz(stored, sparse.csr_array(matrix))
    assert read(dense.getvalue(), transpose=True).tolist() == matrix.T.tolist()
    turned = read(stored.getvalue(), transpose=True)
    assert turned.format == "csr" and turned.toarray().tolist() == matrix.T.tolist()


def test_what_cannot_be_turned(tmp_path):
    (tmp_path / "a.gen").write_text("t\nA\nPop\nx, 0101\n")
    with pytest.raises(ValueError, match="a row for each individual as it is"):
        read_table(tmp_path / "a.gen", transpose=True)
    with pytest.raises(ValueError, match="needs one file"):
        read_partitions(tmp_path, transpose=True)


def side_table(header, about, values):
    rows = [[*about(n), *own] for n, own in enumerate(values)]
    return "\n".join("\t".join(map(str, row)) for row in [header.split(), *rows])


RANDOM = np.random.default_rng(0)
COUNTS = RANDOM.poisson(RANDOM.gamma(1, 200, (40, 1)), (40, 8))
COPIES = RANDOM.integers(0, 3, (40, 8))
LETTERS = np.array(["AA", "AG", "GG"])[COPIES]
SAMPLES = [f"s{n}" for n in range(8)]


@pytest.mark.parametrize(
    ("header", "about", "values"),
    [
        ("Geneid Chr Start End Strand Length", lambda n: (f"g{n}", 1, n, 9 * n, "+", n), COUNTS),
        ("gene size biotype", lambda n: (f"g{n}", 7 * n, "coding"), COUNTS),
        ("chrom pos snp", lambda n: ("chr1", 100 * n, f"g{n}"), COPIES),
        ("marker where", lambda n: (f"g{n}", 100 * n), COPIES),
        (
            "rs# alleles chrom pos center QCcode",
            lambda n: (f"g{n}", "A/G", 1, n, "x", "+"),
            LETTERS,
        ),
    ],
)
def test_what_describes_the_genes_or_markers_makes_no_row(read, header, about, values):
    table = read(side_table(" ".join([header, *SAMPLES]), about, values), transpose=True)
    assert table.pop("id").tolist() == SAMPLES
    assert list(table) == [f"g{n}" for n in range(40)]
    assert table.to_numpy().tolist() == values.T.tolist()


@pytest.mark.parametrize("own", ["Pos Neg", "Start Mid", "x1 Ref"])
def test_samples_with_such_names_stay(read, own):
    text = side_table(" ".join(["gene", own, *SAMPLES[2:]]), lambda n: [f"g{n}"], COUNTS)
    table = read(text, transpose=True)
    assert len(table) == 8 and len(reading_of(table).all_notes()) == 1


def test_a_column_that_may_be_no_sample_is_named(read):
    text = side_table(" ".join(["gene size", *SAMPLES]), lambda n: (f"g{n}", n), COUNTS)
    assert reading_of(read(text, transpose=True)).all_notes()[0].startswith("'size' became a row")


def test_a_hapmap_table_of_few_samples(read):
    header = "rs# alleles chrom pos strand assembly# center protLSID QCcode a b"
    text = side_table(header, lambda n: (f"rs{n}", "A/G", 1, n, "+", *["NA"] * 4), LETTERS[:, :2])
    assert read(text, transpose=True).iloc[:, 1:].to_numpy().tolist() == LETTERS.T[:2].tolist()
