"""STRUCTURE and Genepop files."""

import numpy as np
import pytest
from pandas.testing import assert_frame_equal

from sfumato import FCM, WeightedKernelFCM, read_table
from sfumato.files.reading import reading_of

LOCI = ["fca8", "fca23", "fca43"]
PEOPLE = [  # label, population, and two alleles at each locus
    ("ann", 1, [(183, 185), (-9, -9), (90, 90)]),
    ("bob", 1, [(185, 183), (101, 103), (92, 90)]),
    ("cy", 1, [(183, 183), (103, 101), (90, 94)]),
    ("di", 2, [(187, 185), (101, 101), (-9, 90)]),
    ("ed", 2, [(185, 185), (105, 103), (94, 94)]),
    ("flo", 2, [(183, 187), (103, 103), (92, 92)]),
]
CELLS = [
    ["183/185", "", "90/90"],
    ["183/185", "101/103", "90/92"],
    ["183/183", "101/103", "90/94"],
    ["185/187", "101/101", ""],
    ["185/185", "103/105", "94/94"],
    ["183/187", "103/103", "92/92"],
]


def cells(table, n_loci=3):
    return table.iloc[:, -n_loci:].astype(object).fillna("").to_numpy().tolist()


def structure(n_lines=2, n_extra=1, header=(), glue=" "):
    lines = list(header)
    for label, population, pairs in PEOPLE:
        for alleles in np.transpose(pairs) if n_lines == 2 else [np.ravel(pairs)]:
            lines.append(glue.join(map(str, [label, *[population, 1, 7][:n_extra], *alleles])))
    return "\n".join(lines) + "\n"


def genepop(names="fca8\nfca23\nfca43", glue=" "):
    lines = ["Cats, of Nancy", names]
    for row, (label, _, pairs) in enumerate(PEOPLE):
        calls = [f"{max(a, 0):03}{max(b, 0):03}" for a, b in pairs]
        lines += ["POP"] * (row % 3 == 0) + [f"{label} , {glue.join(calls)}"]
    return "\n".join(lines) + "\n"


@pytest.mark.parametrize("n_lines", [1, 2])
@pytest.mark.parametrize("n_extra", [0, 1, 2, 3])
@pytest.mark.parametrize("header", [[], ["\t\t" + " ".join(LOCI)], [" ".join(LOCI), "-1 .5 2"]])
def test_structure_layouts(read, n_lines, n_extra, header):
    table = read(structure(n_lines, n_extra, header), format="structure")
    about = ["individual", *["population", "extra_1", "extra_2"][:n_extra]]
    assert list(table) == about + (LOCI if header else ["locus_1", "locus_2", "locus_3"])
    assert cells(table) == CELLS
    assert table["individual"].tolist() == [person[0] for person in PEOPLE]


@pytest.mark.parametrize(
    ("n_lines", "header"),
    [
        (2, "id pop fca8 fca23 fca43"),
        (2, "pop fca8 fca23 fca43"),
        (1, "fca8 fca8 fca23 fca23 fca43 fca43"),
        (1, "id pop fca8_a fca8_b fca23_a fca23_b fca43_a fca43_b"),
        (1, "id pop fca8 fca8.1 fca23 fca23.1 fca43 fca43.1"),
    ],
)
def test_structure_headers_from_spreadsheets(read, n_lines, header):
    table = read(structure(n_lines, header=[header]), format="structure")
    assert list(table) == ["individual", "population", *LOCI]
    assert cells(table) == CELLS


@pytest.mark.parametrize(
    "text", [structure(glue="\t"), structure(1, header=[" ".join(LOCI)]), genepop()]
)
def test_known_by_content_however_saved(read, text):
    table = read(text)
    assert cells(table) == CELLS
    assert table["population"].tolist() == list("111222")
    assert "1 genotype with only one allele" in str(reading_of(table).all_notes())
    for saved in text.replace("\n", "\r\n\r\n").encode("utf-8-sig"), text.encode("utf-16"):
        assert_frame_equal(read(saved), table)


def test_zero_is_missing_only_where_it_cannot_be_an_allele(read):
    stacks = "# Stacks v2\n" + structure().replace("di 2 187 101 -9", "di 2 187 101 90")
    assert cells(read(stacks.replace("-9", "0")))[0] == CELLS[0]
    assert cells(read(structure().replace("-9", "0")))[3][2] == "0/90"
    assert cells(read(structure().replace("-9", "0"), missing=0)) == CELLS


def test_a_later_structure_file_has_the_earlier_loci(read):
    earlier = read(structure())
    later = read("gus 1 183 101 90\ngus 1 183 101 90\n", format="structure", like=earlier)
    assert cells(later) == [["183/183", "101/101", "90/90"]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (structure().replace("bob 1 185", "bob 1"), "Line 3 has 4 cells, but most have 5"),
        (structure().replace("bob 1 185 101 92\n", ""), "'bob' is on 1 line from line 3"),
        (structure().replace("105", "1o5"), "Line 9 has '1o5' for an allele"),
        (structure(header=["A title of six words here"]), "first line has 6|names"),
        ("a 1 2 3\na 1 2 3\nb 1 3 3\nb 1 3 3\n", "in which column the alleles start"),
        ("a 1 1 5 6\nb 2 1 6 5\nc 1 1 5 5\n", "a locus, or a population and a flag"),
        ("1 5 6\n1 6 6\n1 5 5\n2 5 6\n", "label of its own"),
        ("L1 L2\n", "no lines of a label"),
    ],
)
def test_doubtful_structure_files(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text, format="structure")


@pytest.mark.parametrize("names", ["\n".join(LOCI), ", ".join(LOCI)])
@pytest.mark.parametrize("glue", [" ", "\t", "\n "])
def test_genepop_layouts(read, names, glue):
    table = read(genepop(names, glue))
    assert list(table) == ["individual", "population", *LOCI]
    assert cells(table) == CELLS


def test_genepop_with_two_digits_a_haploid_locus_and_named_populations(read):
    table = read("\nA, mt\npop\nnorth, 0409 012\nnorth, 0 013\nPop\nsouth, 1004 000\n")
    assert cells(table) == [["north", "4/9", "12"], ["north", "", "13"], ["south", "4/10", ""]]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("092090", "92090", "Line 7 has '92090' at locus 'fca43'.*leading zero"),
        (" 092090", "", "Line 7 has 2 genotypes, but 3 loci"),
        ("092090", "92/90", "Line 7 has '92/90' for a genotype"),
        ("bob ,", "bob", "Line 7 has no comma"),
        ("POP\n", "", "no line 'Pop'"),
    ],
)
def test_damaged_genepop_files(read, old, new, message):
    with pytest.raises(ValueError, match=message):
        read(genepop().replace(old, new), format="genepop")


@pytest.mark.parametrize("method", [FCM, WeightedKernelFCM])
def test_only_the_loci_are_clustered_however_many_alleles_they_have(read, method):
    alleles = np.random.default_rng(0).integers(100, 120, (60, 4))
    text = "".join(f"c{n // 2} {n // 30} {' '.join(map(str, a))}\n" for n, a in enumerate(alleles))
    model = method(2, random_state=0).fit(read(text))
    assert model.ignored_columns_ == {"individual": "identifier"}
    assert list(model.described_columns_) == ["population"]


def allele_ranks(table):
    pairs = [[(cell or "0/0").split("/") for cell in row] for row in cells(table, 9)]
    loci = np.array(pairs, int).transpose(1, 2, 0)
    return np.vstack([np.unique(own, return_inverse=True)[1].reshape(2, -1) for own in loci])


def test_the_cats_of_nancy_give_one_result(shared_data):
    tables = [read_table(shared_data / f"genotypes/nancycats.{end}") for end in ("gen", "str")]
    assert [len(table) for table in tables] == [237, 237]
    # The files list the cats in another order, and number the alleles differently.
    ordered = [table.iloc[np.lexsort(allele_ranks(table))] for table in tables]
    np.testing.assert_array_equal(*map(allele_ranks, ordered))
    first, second = (WeightedKernelFCM(3, random_state=0).fit(table) for table in ordered)
    np.testing.assert_allclose(first.membership_, second.membership_, atol=1e-3)


@pytest.mark.parametrize(
    ("names", "loci"),
    [("locA locB", ["locA", "locB"]), ("loc A\nloc B", ["loc A", "loc B"])],
)
def test_spaces_in_the_loci_of_genepop(read, names, loci):
    table = read(f"My cats\n{names}\nPop\na, 0102 0303\nb, 0101 0304\n", format="genepop")
    assert list(table)[2:] == loci and table[loci[1]].tolist() == ["3/3", "3/4"]


def test_a_structure_file_that_is_cut_short(read):
    rows = (f'"cat{row}" 1 101 10{row} 208 210\n' for row in range(4))
    text = "fca8 fca23\n" + "".join(rows)
    assert read(text[:-1], format="structure").shape == (4, 4)
    for end in range(text.index('"cat3') + 2, len(text) - 1):
        with pytest.raises(ValueError, match="Line 5 "):
            read(text[:end], format="structure")
    with pytest.raises(ValueError, match="has no lines of a label"):
        read('"', format="structure")
