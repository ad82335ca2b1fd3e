"""Recognise text genotype formats, and unsupported formats, by a file's name or first bytes."""

import codecs
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from sfumato.wording import spelled

_TRAW = rb"CHR\s+SNP\s+\(C\)M\s+POS\s+COUNTED\s+ALT\s"  # the header of PLINK's .traw files
_GENOTYPE_HEADERS = {
    "raw": rb"#?FID\s+IID\s+(SID\s+)?PAT\s+MAT\s+SEX\s+PHENOTYPE\s|" + _TRAW,
    "genepop": rb"(.*\n){2,}? *(?i:pop)\s*\n[^,\n]*,\s*\d{2,6}(?![^\s])",
    "vcf": rb"(##.*+\s++)*+#CHROM\sPOS\sID\sREF\s",  # without its ##fileformat line
}
_INTEGER = re.compile(rb"-?\d+")
_SAMPLE_LINES = 41

_AS_TABLE = "Save the table as CSV or Parquet."
_AS_BED = "Convert it with `plink2 --make-bed`, and give the .bed file."
_UNPACK = "Unpack it first; only gzip and zip are read packed."


class _Format(NamedTuple):
    name: str
    start: bytes | None  # a pattern for the first bytes, or for the first text in UTF-8
    suffixes: str = ""
    fix: str = _AS_TABLE


_UNSUPPORTED = (
    _Format("a PLINK file", rb"\x6c\x1b\x01", "", "Give the path of the .bed itself."),
    _Format("a PLINK 2 file", rb"\x6c\x1b[\x02-\x21]", ".pgen", _AS_BED),
    _Format("a PLINK .ped file", None, ".ped .tped", _AS_BED),
    _Format("a BGEN file", None, ".bgen", _AS_BED),
    _Format("a FASTA file", rb">.*\n[ACGTUNacgtun-]{20,}\s", ".fasta .fa"),
    _Format("a SAS file", rb"\0{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}LIB", ".sas7bdat .xpt"),
    _Format("an SPSS portable file", None, ".por", "Save it as a .sav file."),
    _Format("an R data file (RDS or RData)", rb"RD[XAB][23]\n|X\n\0\0\0", ".rds .rdata .rda"),
    _Format("a MATLAB file", rb"MATLAB \d\.\d MAT-file"),
    _Format("a Feather or Arrow file", rb"ARROW1\0|FEA1\0"),
    _Format("a Python pickle", rb"\x80[\x02-\x05]"),
    _Format("an SQLite database", rb"SQLite format 3\0"),
    _Format("a PDF document", rb"%PDF-\d"),
    _Format("a Word document", None, ".doc .docx"),
    _Format("JSON", rb'\s*(\[\s*)?\{\s*"|\s*\[\s*\[', ".json .jsonl .ndjson"),
    _Format("ARFF", rb"(%.*+\s++)*+(?i:@relation) "),
    _Format("HTML or XML", rb"\s*<(?i:!doctype|html|table\b|\?xml)"),
    _Format("packed with bzip2", rb"BZh\d1AY&SY", "", _UNPACK),
    _Format("packed with xz", rb"\xfd7zXZ\0", "", _UNPACK),
    _Format("packed with Zstandard", rb"\x28\xb5\x2f\xfd", "", _UNPACK),
    _Format("a 7z, RAR or tar archive", rb"7z\xbc\xaf|Rar!\x1a|(?s:.{257})ustar[ \0]", "", _UNPACK),
)


def refuse_unsupported(name: str, start: bytes) -> None:
    """Raise if a file's name or first bytes show an unsupported format.

    Read as CSV, such a file might give a meaningless table instead of an error.
    """
    suffix = Path(name.lower().removesuffix(".gz")).suffix
    for known in _UNSUPPORTED:
        if suffix in known.suffixes.split() or (
            known.start and re.match(known.start, start[: 2**16])
        ):
            raise ValueError(
                f"{name} is {known.name}, which is not read. {known.fix} If it is a plain table "
                f"after all, give {spelled('format', 'csv')}."
            )


def genotype_format(start: bytes) -> str | None:
    """ "raw", "genepop", "vcf" or "structure" if a file starts like one, and otherwise None."""
    is_utf16 = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    start = start.decode("utf-16" if is_utf16 else "utf-8-sig", "ignore").encode()
    for name, pattern in _GENOTYPE_HEADERS.items():
        if re.match(pattern, start):
            return name
    lines = [line for line in start.splitlines()[:-1][:_SAMPLE_LINES] if line.strip()]
    cells = [line.split() for line in lines if not line.startswith(b"# ")]
    return "structure" if _is_two_row_structure(cells) or _is_one_row_structure(cells) else None


def _is_two_row_structure(lines: Sequence[Sequence[bytes]]) -> bool:
    """Whether this is STRUCTURE's layout with two rows for each individual, under one label."""
    rows = lines[1:] if len(lines) > 1 and len(lines[0]) < len(lines[1]) else lines
    pairs = list(zip(rows[::2], rows[1::2], strict=False))
    return (
        len({first[0] for first, _ in pairs}) == len(pairs) >= 5
        and all(first[0] == second[0] and len(first) > 4 for first, second in pairs)
        and _are_alleles(rows)
        and not any(_is_wave_column(pairs, column) for column in (1, 2))
    )


def _is_one_row_structure(lines: Sequence[Sequence[bytes]]) -> bool:
    """Whether this is STRUCTURE's layout with two columns for each locus.

    The first line names the loci. Each name holds a digit, which the words of a title would not.
    """
    return (
        len(lines) > 3
        and len(lines[0]) >= 3
        and all(re.search(rb"\d", name) and not name.isdigit() for name in lines[0])
        and 1 <= len(lines[-1]) - 2 * len(lines[0]) <= 6
        and _are_alleles(lines[-2:])
    )


def _are_alleles(rows: Sequence[Sequence[bytes]]) -> bool:
    """Whether the first rows hold only integers after their two label columns."""
    return all(_INTEGER.fullmatch(cell) for row in rows[:4] for cell in row[2:50])


def _is_wave_column(pairs: Sequence[tuple[Sequence[bytes], Sequence[bytes]]], column: int) -> bool:
    """Whether a column numbers the waves of a panel survey, which also has two rows a person."""
    waves = {(first[column], *second[column:][:1]) for first, second in pairs}
    return len(waves) == 1 and len(set(*waves)) == 2
