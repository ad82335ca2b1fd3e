"""Packed genotypes give what their frame gives, in memory and from disk."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sfumato
from sfumato import read_table
from sfumato.columns.options import ColumnOptions
from sfumato.columns.pipeline import learn
from sfumato.files.formats.genotypes import plink

bed_reader = pytest.importorskip("bed_reader")  # an independent writer


def write(path, counts, first="A", second="G"):
    alleles = {"allele_1": [first] * counts.shape[1], "allele_2": [second] * counts.shape[1]}
    bed_reader.to_bed(path, counts, properties=alleles)
    return path


def genotypes(n_people, n_variants):
    rng = np.random.default_rng(n_people)
    counts = rng.binomial(2, rng.random((3, n_variants))[np.arange(n_people) % 3]).astype(float)
    counts[(rng.random(counts.shape) < 0.1) & (rng.random(n_variants) < 0.5)] = np.nan
    return counts


@pytest.mark.parametrize("shape", [(1, 1), (6, 70), (131, 33), (600, 101)])
def test_packed_rows_are_encoded_as_their_frame_is(tmp_path, shape):
    counts = genotypes(*shape)
    table = read_table(write(tmp_path / "a.bed", counts))
    turned = read_table(write(tmp_path / "b.bed", 2 - counts, "G", "A"), like=table)
    rows, options = np.arange(len(counts))[::-2], ColumnOptions(ignore=["FID", "IID"])
    for packed, cells in (table, counts), (turned, counts), (turned[rows], counts[rows]):
        assert_array_equal(packed.to_frame().iloc[:, 2:], cells)
        expected = learn(cells.astype(np.float32), ColumnOptions())[1]
        assert_allclose(learn(packed, options)[1].toarray(), expected.toarray(), atol=1e-6)
    assert table[["sid1_A", "IID"]].columns.tolist() == ["sid1_A", "IID"]


@pytest.mark.parametrize("name", ["Admixture", "FCM"])
def test_a_file_on_disk_is_fitted_as_one_in_memory(tmp_path, monkeypatch, name):
    counts, weights = genotypes(601, 50), np.arange(601) % 3
    counts[:, 3], counts[:, 4] = np.nan, 2
    path, model = write(tmp_path / "a.bed", counts), getattr(sfumato, name)(2, random_state=0)
    expected = model.fit(read_table(path), sample_weight=weights).membership_
    monkeypatch.setattr(plink, "MEMORY_BYTES", 0)
    monkeypatch.setattr("sfumato.columns.inputs.genotypes.PIECE_CELLS", 0)
    table = read_table(path)
    assert len(table.pieces()) == 3 and not table.in_memory
    assert_allclose(model.fit(table, sample_weight=weights).membership_, expected, atol=2e-3)
    pd.testing.assert_frame_equal(table[[5, 600]].to_frame(), table.to_frame().iloc[[5, 600]])


def test_a_call_is_two_draws_though_nobody_has_two_copies(tmp_path):
    counts = genotypes(30, 20).clip(0, 1)
    model = sfumato.Admixture(1).fit(read_table(write(tmp_path / "a.bed", counts)))
    assert_allclose(model.profiles_.iloc[0], np.nanmean(counts, axis=0) / 2, atol=1e-4)


@pytest.mark.parametrize(
    ("suffix", "damage", "message"),
    [
        (".bed", lambda content: content[:-1], "One of the three is cut off"),
        (".bed", lambda content: b"chr1\t5\t9\n", "is no PLINK .bed file"),
        (".bim", lambda content: content + content, "18 variants of its .bim"),
        (".bim", lambda content: content[:-3], "six cells on each line"),
        (".fam", lambda content: b"", r"a\.fam is damaged"),
    ],
)
def test_damaged_files(tmp_path, suffix, damage, message):
    path = write(tmp_path / "a.bed", genotypes(9, 9))
    path.with_suffix(suffix).write_bytes(damage(path.with_suffix(suffix).read_bytes()))
    with pytest.raises(ValueError, match=message):
        read_table(path)
