"""VCF, BCF and PLINK's .raw files."""

import gzip
import zlib

import numpy as np
import pytest

from sfumato import FCM, WeightedKernelFCM, read_table
from sfumato.files.reading import reading_of
from sfumato.files.source import Source, format_of

NAN = np.nan
HEADER = (
    '##fileformat=VCFv4.2\n##contig=<ID=1>\n##FORMAT=<ID=GT,Number=1,Type=String,Description="">\n'
)
COLUMNS = "#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT"
RAW = "FID IID PAT MAT SEX PHENOTYPE "


@pytest.fixture
def cyvcf2():
    return pytest.importorskip("cyvcf2")


def vcf(*records, samples="a b c d e"):
    """Each record is `ID REF ALT` and its calls."""
    lines = [f"{COLUMNS} {samples}"]
    for position, record in enumerate(records, 1):
        *site, calls = record.split(" ", 3)
        lines.append(f"1 {position} {' '.join(site)} . PASS . GT {calls}")
    return HEADER + "\n".join(lines).replace(" ", "\t") + "\n"


def bgzip(data, is_whole=True):
    def block(content):
        packer = zlib.compressobj(wbits=-15)
        body = packer.compress(content) + packer.flush()
        start = bytes.fromhex("1f8b08040000000000ff060042430200")
        end = np.array([zlib.crc32(content), len(content)], "<u4").tobytes()
        return start + (len(body) + 25).to_bytes(2, "little") + body + end

    return block(data) + block(b"") * is_whole


def as_frame(table):
    return table.to_frame() if hasattr(table, "to_frame") else table


def check(table, **columns):
    frame = as_frame(table).drop(columns=["FID", "IID", "SEX", "PHENOTYPE"], errors="ignore")
    assert list(frame) == list(columns)
    np.testing.assert_array_equal(frame.to_numpy(float).T, list(columns.values()))


PLAIN = vcf("rs1 A G 0/0 0/1 1|0 1|1 ./.", "rs2 C T 1/1 0/0 0/1 0/0 1/1")


@pytest.mark.parametrize("pack", [bytes, gzip.compress, bgzip, lambda t: t.replace(b"\n", b"\r\n")])
def test_samples_are_rows_and_alt_is_counted(cyvcf2, read, tmp_path, pack):
    (path := tmp_path / "calls##idx##a.txt").write_bytes(pack(PLAIN.encode()))
    for table in read_table(path), read(path.read_bytes()):
        check(table, rs1_G=[0, 1, 1, 2, NAN], rs2_T=[2, 0, 1, 0, 2])
        assert as_frame(table)["IID"].tolist() == list("abcde")


def test_bcf(cyvcf2, tmp_path):
    (tmp_path / "a.vcf").write_text(PLAIN)
    source = cyvcf2.VCF(str(tmp_path / "a.vcf"))
    writer = cyvcf2.Writer(str(tmp_path / "a.bcf"), source, mode="wb")
    for record in source:
        writer.write_record(record)
    writer.close()
    check(read_table(tmp_path / "a.bcf"), rs1_G=[0, 1, 1, 2, NAN], rs2_T=[2, 0, 1, 0, 2])


def test_calls_of_every_kind(cyvcf2, read, capfd):
    text = vcf(
        "half A G ./1 1/. 0|. . 0/1",
        "male A G 1 0 0/1 . 1/1",
        "chrY A G 1 0 0 . 1",
        "many A G,T,* 0/2 1/2 2/2 1/3 ./2",
        "depth A G 1 2 3 4 5",
    ).replace("GT\t1\t2\t3", "DP\t1\t2\t3")
    check(
        table := read(text.replace("PASS", "q10", 1)),
        half_G=[NAN, NAN, NAN, NAN, 1],
        male_G=[2, 0, 1, NAN, 2],
        chrY_G=[2, 0, 0, NAN, 2],
        many_G=[0, 1, 0, 1, NAN],
        many_T=[1, 1, 2, 0, NAN],
    )
    notes = " ".join(reading_of(table).all_notes())
    for said in "Skipped 1 variant with no", "at 1 variant with several", "1 variant whose FILTER":
        assert said in notes
    assert not capfd.readouterr().err


def test_a_later_file_is_counted_by_the_earlier_alleles(cyvcf2, read):
    earlier = read(vcf("rs1 A G 0/0 0/1 1/1", ". C T 1/1 0/0 0/1", samples="a b c"))
    later = read(vcf("rs1 G A 0/0 0/1 1/1", ". T C 1/1 0/0 0/1", samples="d e f"), like=earlier)
    check(later, **{"rs1_G": [2, 1, 0], "1:2:C:T_T": [0, 2, 1]})


def test_ref_is_counted_itself_where_alt_has_several_alleles(cyvcf2, read):
    earlier = read(vcf("rs1 T A 0/0 0/1 1/1", samples="a b c"))
    later = read(vcf("rs1 A G,T 0/0 0/2 2/2", samples="d e f"), like=earlier)
    assert later["rs1_A"].tolist() == [2, 1, 0]


def test_one_result_from_bed_and_from_vcf(cyvcf2, read, tmp_path):
    rng = np.random.default_rng(0)
    codes = rng.choice([0, 2, 3, 1], (30, 12), p=[0.3, 0.35, 0.3, 0.05]).astype(np.uint8)
    packed = (codes.reshape(30, 3, 4) << np.uint8([0, 2, 4, 6])).sum(axis=2, dtype=np.uint8)
    (tmp_path / "a.bed").write_bytes(b"\x6c\x1b\x01" + packed.tobytes())
    (tmp_path / "a.bim").write_text("".join(f"1 . 0 {n + 1} G A\n" for n in range(30)))
    (tmp_path / "a.fam").write_text("".join(f"f s{n} 0 0 0 -9\n" for n in range(12)))
    calls = np.array(["1/1", "./.", "0|1", "0/0"])[codes]
    samples = " ".join(f"s{n}" for n in range(12))
    text = vcf(*(". A G " + " ".join(own) for own in calls), samples=samples)
    tables = read_table(tmp_path / "a.bed"), read(text)
    first, second = (FCM(2, m=1.1, random_state=0).fit(table) for table in tables)
    np.testing.assert_array_equal(first.membership_, second.membership_)
    np.testing.assert_allclose(first.predict_proba(tables[1]), first.membership_)


def test_flipped_alleles_are_never_scored_in_silence(cyvcf2, read):
    model = FCM(2, random_state=0).fit(read(PLAIN))
    flipped = vcf("rs1 G A 1/1 0/1 1|0 0|0 ./.", "rs2 C T 1/1 0/0 0/1 0/0 1/1")
    np.testing.assert_allclose(model.predict_proba(read(flipped, like=model)), model.membership_)
    other = PLAIN.replace("A\tG", "A\tC")
    for table in read(other, like=model), read(other):
        with pytest.raises(ValueError, match=r"lacks 1 of the columns.*rs1_G"):
            model.predict(table)


def test_an_id_at_two_sites_is_matched_by_position(cyvcf2, read):
    text = vcf("x A G 0/0 0/1", "x A G 1/1 1/1", samples="a b")
    lines = text.splitlines(keepends=True)
    later = read("".join(lines[:-2] + lines[-1:]), like=read(text))
    check(later, **{"1:2:A:G_G": [2, 2]})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (PLAIN[:-9], "cut off: line 6 has 12 cells, but needs 14"),
        (PLAIN[: PLAIN.rindex("\tGT")], "cut off: line 6 has 8 cells"),
        (gzip.compress(PLAIN.replace("./.", "./. ").encode()), "line 5 ends in a space"),
        (PLAIN.replace("./.", "./.\n"), "line 6 is blank"),
        (PLAIN.replace("./.", "NA"), "line 5 has a cell that is not valid"),
        (bgzip(PLAIN.encode(), is_whole=False), "cut off before its end"),
        (gzip.compress(PLAIN.encode())[:-12], "damaged"),
        (vcf(), r"no genotypes \(GT\)"),
        (HEADER + COLUMNS[:-7].replace(" ", "\t") + "\n", "no samples"),
        (vcf("rs1 A G 0/0 0/1", samples="a a"), "no sample named twice"),
        (vcf("rs1 A G 0/0 0/1/1", samples="a b"), "1:1 .* call of 3 alleles"),
        (vcf("rs1 A G 0/0 0/2", samples="a b"), "allele 2, which its ALT does not list"),
        (PLAIN.partition("\n")[2], "does not start with a line such as ##fileformat"),
    ],
    ids=range(13),
)
def test_bad_vcf_files(cyvcf2, read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


def test_htslib_gets_only_open_files_of_variants(cyvcf2, read, monkeypatch):
    monkeypatch.setattr(cyvcf2, "VCF", lambda *given: pytest.fail(f"htslib got {given}"))
    with pytest.raises(FileNotFoundError):
        read_table("data:,a.vcf")
    with pytest.raises(ValueError, match="does not start with"):
        read('{"htsget": {"urls": []}}', format="vcf")


PEOPLE = ["f1 007 0 0 1 -9", "f1 b 0 0 2 -9", "f2 c 007 b 0 -9"]


def raw(names, *calls):
    return "\n".join([RAW + names, *map(" ".join, zip(PEOPLE, calls, strict=True))]) + "\n"


@pytest.mark.parametrize("glue", [" ", "\t"])
def test_raw_files_are_clustered_on_their_variants_alone(read, glue):
    table = read(raw("rs1_A rs1_HET 1:5_T(/C)", "0 0 NA", "1 1 2", "2 0 0.25").replace(" ", glue))
    check(table, **{"rs1_A": [0, 1, 2], "1:5_T": [NAN, 2, 0.25]})
    assert list(table)[:3] == ["FID", "IID", "SEX"]
    assert table["IID"].tolist() == ["007", "b", "c"]
    model = FCM(2, random_state=0).fit(table)
    assert list(model.ignored_columns_) == ["FID", "IID"]
    assert list(model.described_columns_) == ["SEX"]
    assert not WeightedKernelFCM(2, keep="SEX").fit(table).described_columns_


def test_a_traw_file_has_its_individuals_across(read):
    start = "CHR\tSNP\t(C)M\tPOS\tCOUNTED\tALT\tf_a\tf_b\tg_c\n"
    earlier = read(start + "1 rs1 0 5 A G 0 1 2\n1 . 0 9 C T 1 NA 0.5\n")
    check(earlier, rs1_A=[0, 1, 2], **{"1:9:C:T_C": [1, NAN, 0.5]})
    assert earlier["IID"].tolist() == ["f_a", "f_b", "g_c"]
    check(read(start + "1 rs1 0 5 G A 0 0 1\n", like=earlier), rs1_A=[2, 2, 1])


@pytest.mark.parametrize("mark", ["##", "%"])
def test_many_lines_of_remarks_with_windows_line_ends_are_quickly_no_genotypes(mark):
    text = f"{mark} remark\r\n" * 80 + "a,b\r\n1,2\r\n"
    assert format_of(Source("table", text.encode())) == "csv"


def test_a_panel_of_two_waves_is_no_structure_file(read):
    lines = [f"p{n}\t{wave}\t{n % 5}\t{n % 3}\t{wave + n}\n" for n in range(9) for wave in (1, 2)]
    assert read("".join(lines)).shape == (18, 5)


def test_a_raw_file_that_counts_the_other_allele(read):
    earlier = read(raw("rs1_A rs2_C", "0 1", "1 1", "2 0"))
    later = read(raw("rs1_G rs2_C", "0 1", "NA 1", "2 0"), like=earlier)
    check(later, rs1_A=[2, NAN, 0], rs2_C=[1, 1, 0])
    assert "At 1 variant this file counts another allele" in reading_of(later).all_notes()[-1]
    with pytest.raises(ValueError, match="no positions to match them by"):
        read(raw("._G", "0", "1", "2"), like=read(raw("._A", "0", "1", "2")))


@pytest.mark.parametrize(
    ("last", "message"),
    [("2", "Line 4 has 1 genotype, but"), ("2 3", "'3' copies"), ("2 A", "Line 4 .* no number")],
)
def test_bad_raw_files(read, last, message):
    with pytest.raises(ValueError, match=message):
        read(raw("rs1_A rs2_C", "0 1", "1 1", last))


@pytest.mark.parametrize("contig", ["", "##contig=<ID=other>\n"])
def test_a_faulty_call_on_a_chromosome_that_the_header_lacks(cyvcf2, read, contig):
    text = f"##fileformat=VCFv4.2\n{contig}" + f"{COLUMNS} a b\n".replace(" ", "\t")
    text = text.replace("#CHROM", '##FORMAT=<ID=GT,Number=1,Type=String,Description="">\n#CHROM')
    text += "1 5 . A G . . . GT 0/0 0/1\n2 5 . A G . . . GT NA 0/1\n".replace(" ", "\t")
    with pytest.raises(
        ValueError, match=f"line {text.count(chr(10))} has a cell that is not valid"
    ):
        read(text)
