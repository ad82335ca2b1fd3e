"""Many files are read as their rows would be in one, and the commands stream their results."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from pyarrow import parquet
from sklearn.metrics import adjusted_rand_score

from sfumato import read_partitions, read_table
from sfumato.cli import main
from sfumato.columns.codebook import NUMBER_ENTRY, Codebook
from sfumato.datasets import make_categorical, make_survey
from sfumato.files.pieces import cell_counts as pieces
from sfumato.files.reading import Reading, reading_of

pytest.importorskip("dask.dataframe")

CUTS = [(0, 150), (150, 150), (150, 152), (152, 400)]


@pytest.fixture(scope="module")
def table():
    """Sorted so that the first file misleads about nearly every column."""
    table = make_survey(400)[0].sort_values("Age", ascending=False, ignore_index=True)
    late = table.index >= 200
    table["Late answer"] = np.where(late, np.where(table.index % 2, "tea", "coffee"), None)
    table["Spelling"] = np.where(late, np.where(table.index % 3, "Yes", "No"), "yes")
    table.loc[:99, "Spelling"] = "No"
    table["Rooms"] = np.where(table.index % 3 == 0, np.nan, np.where(late, 2, 1))
    table["Code"] = np.where(late, "B2", np.where(table.index % 2, "10", "20"))
    return table


def save(table, folder, suffix):
    folder.mkdir()
    write = "to_parquet" if suffix == "parquet" else "to_csv"
    for number, (start, stop) in enumerate(CUTS, 8):
        getattr(table[start:stop], write)(folder / f"part-{number}.{suffix}", index=False)
    (folder / "_SUCCESS").write_text("done")
    getattr(table, write)(whole := folder.with_suffix(f".{suffix}"), index=False)
    return folder, whole


def assert_read_alike(location, whole, **options):
    lazy, expected = read_partitions(location, **options), read_table(whole, **options)
    pd.testing.assert_frame_equal(lazy.compute().reset_index(drop=True), expected)
    assert reading_of(lazy).columns == reading_of(expected).columns
    return lazy


@pytest.mark.parametrize("suffix", ["csv", "csv.gz", "parquet"])
def test_a_folder_is_read_as_one_file_would_be(tmp_path, table, suffix):
    folder, whole = save(table, tmp_path / "data", suffix)
    assert_read_alike(folder, whole)
    options = {"categorical": "Meals*", "missing": {"Rooms": 2}, "as_typed": "Spelling"}
    assert_read_alike(folder / "part-*", whole, **options)


def test_a_long_csv_file_is_cut_between_records(monkeypatch, tmp_path, table):
    monkeypatch.setattr(pieces, "PIECE_BYTES", 9000)
    notes = [f'line, "one"\nline {row}\n\nend' for row in range(400)]
    (path := tmp_path / "long.csv").write_text(table.assign(Note=notes).to_csv(index=False))
    assert assert_read_alike(path, path).npartitions > 4


@pytest.mark.parametrize("separator", ",\t")
def test_quotes_are_judged_alike_in_pieces(monkeypatch, tmp_path, separator):
    monkeypatch.setattr(pieces, "PIECE_BYTES", 1000)
    monkeypatch.setattr("sfumato.files.formats.csv.pieces._HEAD_BYTES", 1000)
    rows = [["id", "q", "item"]] + [[str(row), "ab"[row % 2], "ok"] for row in range(600)]

    def written():
        text = "\n".join(map(separator.join, rows))
        (path := tmp_path / "long.csv").write_text(text, encoding="utf-8")
        return path

    rows[20][2], rows[590][2] = '12" pipe', "Zürich"
    rows[300][2] = '"' + "a long cell\n" * 200 + '"'
    assert assert_read_alike(written(), written()).npartitions > 4
    rows[300][2], rows[400][2], rows[550][2] = "ok", '"great', 'about 6"'
    if separator == "\t":
        assert len(assert_read_alike(written(), written())) == 600
    else:
        with pytest.raises(ValueError, match=r"long\.csv: The quote that opens on line 401"):
            read_partitions(written())


def test_row_groups_are_joined_and_cut(monkeypatch, tmp_path, table):
    table.to_parquet(path := tmp_path / "rows.parquet", row_group_size=180)
    assert assert_read_alike(path, path).npartitions == 1
    monkeypatch.setattr("sfumato.files.formats.parquet._ROW_GROUP_BYTES", 5000)
    monkeypatch.setattr("sfumato.files.formats.parquet._CELLS_AT_A_TIME", 1000)
    assert assert_read_alike(path, path).npartitions > 3


def test_a_total_closes_only_the_last_piece(monkeypatch, tmp_path):
    monkeypatch.setattr(pieces, "PIECE_BYTES", 500)
    rows = "".join(f"firm {row % 5},{row % 7}\n" for row in range(350))
    (path := tmp_path / "long.csv").write_text(f"firm,n\n{rows}Total,1050\n")
    assert len(assert_read_alike(path, path)) == 350


def test_odd_parquet_columns_are_read_alike(tmp_path):
    table = pd.DataFrame({"tags": [[], ["a"], None, []], "word": list("abab")}, index=[7, 2, 9, 4])
    delta = {"use_dictionary": False, "column_encoding": {"word": "DELTA_BYTE_ARRAY"}}
    table.to_parquet(path := tmp_path / "a.parquet", **delta)
    assert list(assert_read_alike(tmp_path, path)) == ["tags", "word"]
    table.set_axis(list("wxyz")).to_parquet(path)
    assert assert_read_alike(tmp_path, path).compute()["index"].tolist() == list("wxyz")


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_folder_names_above_the_data(tmp_path, suffix):
    root = tmp_path / "run=3" / "data"
    for shop in "007", "012":
        (folder := root / f"_shop={shop}" / "year=2024").mkdir(parents=True)
        write = getattr(pd.DataFrame({"a": [1, 2], "b": [4, 3]}), f"to_{suffix}")
        write(path := folder / f"0.{suffix}", index=False)
    whole = read_partitions(root)
    assert (
        list(whole)
        == list(read_partitions(root / "*012" / "*" / "*"))
        == ["a", "b", "_shop", "year"]
    )
    assert list(assert_read_alike(folder, path)) == ["a", "b"]
    assert assert_read_alike(folder, path, like=whole).compute()["_shop"].tolist() == ["012"] * 2


def test_long_files_keep_their_rare_levels_and_their_identifiers(tmp_path):
    rows = np.arange(12_000)
    table = pd.DataFrame({"who": [f"u{row}" for row in rows], "amount": rows / 8})
    table["often"] = np.where(rows == 11_999, "Never", np.where(rows % 2, "Always", "Sometimes"))
    table.to_csv(whole := tmp_path / "whole.csv", index=False)
    for half in 0, 1:
        table[6000 * half :][:6000].to_csv(tmp_path / f"half{half}.csv", index=False)
    lazy = assert_read_alike(sorted(tmp_path.glob("half*")), whole)
    assert list(reading_of(lazy).columns["often"].levels) == ["Never", "Sometimes", "Always"]


def test_one_file_of_codes_among_many_of_numbers_is_noticed(monkeypatch, tmp_path):
    monkeypatch.setattr("sfumato.files.pieces.cell_counts.MOST_VALUES", 200)
    for number in range(10):
        codes = [f"{'X' * (number == 2)}{1000 * number + row + 1}" for row in range(300)]
        pd.DataFrame({"code": codes, "a": 1}).to_csv(tmp_path / f"{number}.csv", index=False)
    assert read_partitions(tmp_path).compute()["code"].notna().all()


def test_folder_names_are_columns_and_types_may_differ(tmp_path):
    for region, columns in {
        "north": {"a": [1, 2], "b": [None, None], "c": [1, 2], "__null_dask_index__": [0, 1]},
        "south%20east": {"c": ["x", "y"], "b": ["u", "v"], "a": [0.5, 1.5]},
    }.items():
        (folder := tmp_path / f"region={region}").mkdir()
        parquet.write_table(pa.table(columns), folder / "0.parquet")
    found = read_partitions(tmp_path).compute()
    assert list(found) == ["a", "b", "c", "region"]
    assert found["region"].tolist() == ["north", "north", "south east", "south east"]
    assert found["a"].tolist() == [1, 2, 0.5, 1.5] and found["c"].tolist() == ["1", "2", "x", "y"]
    assert found["b"].isna().tolist() == [True, True, False, False]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"notes.txt": "a"}, "Found no Parquet or CSV file"),
        ({"1.csv": "a,b\n", "2.csv": "a,b\n"}, "no data rows"),
        ({"1.csv": "a,b\n1,2\n", "2.csv": "a,c\n1,2\n"}, "2.csv lacks the columns 'b'"),
        ({"1.csv": "a,b\n1,2\n3,4\n", "2.csv": "a,b\n1,2\n3\n"}, "2.csv: Line 3"),
        ({"1.csv": "a,b\n1,2\n", "2.parquet": "PAR1\0"}, "'csv', 'parquet' files"),
        ({"1.parquet": "PAR1\0"}, "1.parquet is damaged"),
    ],
)
def test_bad_folders_are_refused(tmp_path, capsys, files, message):
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    assert main(["fit", str(tmp_path), "-o", str(tmp_path / "out")]) == 1
    assert message in capsys.readouterr().err


def run(capsys, *words):
    assert main([*map(str, words), "--json"]) == 0, capsys.readouterr().err
    return json.loads(capsys.readouterr().out)


def assert_same_results(first, second):
    pd.testing.assert_frame_equal(pd.read_csv(first), pd.read_csv(second), atol=1e-4, rtol=0)


def test_fit_and_predict_on_a_folder(tmp_path, capsys, table):
    folder, whole = save(table.assign(w=table.index % 3), tmp_path / "data", "csv")
    options = "-k", 4, "--weight", "w"
    facts = run(capsys, "fit", folder, "-o", tmp_path / "lazy", *options)
    run(capsys, "fit", whole, "-o", tmp_path / "local", "--no-report", *options)
    assert facts["rows"] == 400 and (tmp_path / "lazy/report.html").exists()
    assert_same_results(tmp_path / "lazy/memberships.csv", tmp_path / "local/memberships.csv")

    table[:5].assign(Home="Igloo", w=1).to_csv(folder / "part-99.csv", index=False)
    files = sorted(folder.glob("*.csv"))  # as a shell expands a pattern
    scored = run(capsys, "predict", tmp_path / "lazy", *files, "-o", tmp_path / "scored.csv")
    assert scored["rows"] == 405 and scored["unseen_levels"] == {"Home": ["Igloo"]}
    shares = [
        [c[key] for c in f["clusters"]] for f, key in ((scored, "training_share"), (facts, "share"))
    ]
    assert shares[0] == shares[1]
    expected = (tmp_path / "lazy/memberships.csv").read_text()
    assert (tmp_path / "scored.csv").read_text().startswith(expected)
    assert run(capsys, "inspect", folder)["rows"] == 405

    assert main(["predict", str(tmp_path / "lazy"), str(folder), "-o", str(files[0])]) == 1
    assert "also an input" in capsys.readouterr().err
    assert main(["fit", str(folder), "--method", "spectral", "-o", str(tmp_path / "none")]) == 1
    assert "cannot be distributed" in capsys.readouterr().err


def test_fit_on_a_scheduler(cluster, tmp_path, capsys, table):
    folder, whole = save(table, tmp_path / "data", "parquet")
    options = "-k", 4, "--no-report", "--method", "fcm"
    before = cluster.scheduler.n_tasks
    run(
        capsys,
        "fit",
        folder,
        "-o",
        tmp_path / "lazy",
        "--scheduler",
        cluster.scheduler_address,
        *options,
    )
    run(capsys, "fit", whole, "-o", tmp_path / "local", *options)
    assert cluster.scheduler.n_tasks > before
    assert_same_results(tmp_path / "lazy/memberships.csv", tmp_path / "local/memberships.csv")


def test_plink_genotypes(monkeypatch, tmp_path, capsys):
    bed_reader = pytest.importorskip("bed_reader")
    monkeypatch.setattr("sfumato.files.pieces.partitioned._FRAME_CELLS", 1)
    planted = make_categorical(300, 60, 3, n_levels=3, missing=0.02)

    def write(name, counts, first, second):
        alleles = {"allele_1": [first] * 60, "allele_2": [second] * 60}
        families = {"fid": [f"family{row % 2}" for row in range(300)]}
        bed_reader.to_bed(tmp_path / name, counts, properties=alleles | families)
        return tmp_path / name

    lazy = read_partitions(path := write("panel.bed", planted.table, "A", "G"))
    assert lazy.npartitions == 2 and lazy.columns[0] == "sid1_A"
    assert_array_equal(lazy.compute().to_numpy(), planted.table)

    facts = run(capsys, "fit", path, "-k", 3, "-o", tmp_path, "--no-report")
    result = pd.read_csv(tmp_path / "memberships.csv")
    assert facts["n_used"] == 60 and list(result)[:3] == ["FID", "IID", "cluster"]
    assert adjusted_rand_score(result["cluster"], planted.labels) > 0.95
    # The same people, in a file that lists each variant's alleles the other way round.
    other = write("other.bed", 2 - planted.table, "G", "A")
    run(capsys, "predict", tmp_path, other, "-o", tmp_path / "scored.csv")
    assert_same_results(tmp_path / "scored.csv", tmp_path / "memberships.csv")

    path.with_suffix(".fam").unlink()
    with pytest.raises(ValueError, match=r"panel\.fam does not exist"):
        read_partitions(path)


def test_variants_without_an_id_or_an_allele(tmp_path):
    bed_reader = pytest.importorskip("bed_reader")

    def read(variants, counts, like=None):
        names = "sid", "bp_position", "allele_1", "allele_2"
        facts = dict(zip(names, map(list, zip(*variants, strict=True)), strict=True))
        facts["chromosome"] = ["1"] * len(variants)
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.bed"
        bed_reader.to_bed(path, np.array([counts], float), properties=facts)
        return read_partitions(path, like=like)

    sites = [(".", 5, "G", "A"), (".", 5, "T", "A"), (".", 9, "C", "T"), ("rs1", 12, "G", "A")]
    first = read(sites, [0, 1, 2, 0])
    assert list(first) == ["1:5:A:G_G", "1:5:A:T_T", "1:9:C:T_C", "rs1_G"]
    others = [(".", 2, "G", "A"), (".", 5, "A", "T"), ("rs7", 5, "G", "A"), (".", 9, "0", "C")]
    later = read([*others, ("rs1", 12, "0", "A")], [1, 1, 0, 0, 0], first)
    assert later.compute()[list(first)].to_numpy().tolist() == [[0, 1, 2, 0]]
    assert "1:9:C:T_C" not in read([(".", 9, "C", "G")], [1], first).columns

    names = ["._G", "._T", "._C", "rs1_G"]  # as in a version 1 model
    by_order = Reading(Codebook(dict.fromkeys(names, NUMBER_ENTRY)))
    assert list(read(sites, [0, 1, 2, 0], by_order)) == names
    with pytest.raises(ValueError, match="only by their order"):
        read([others[0], *sites], [0] * 5, by_order)
