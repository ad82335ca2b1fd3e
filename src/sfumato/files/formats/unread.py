"""Formats that are not read. Taken for CSV, some would give a table that means nothing."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from sfumato.wording import spelled

_AS_TABLE = "Save the table as CSV or Parquet."
_AS_BED = "Convert it with `plink2 --make-bed`, and give the .bed file."
_AS_COUNTS = "Save it as CSV, with a row for each individual and a column for each allele's count."
_UNPACK = "Unpack it first; only gzip and zip are read packed."


class _Format(NamedTuple):
    name: str
    start: bytes | None  # a pattern for the first bytes, or for the first text in UTF-8
    suffixes: str = ""
    fix: str = _AS_TABLE


_STRUCTURE = _Format("a STRUCTURE file", None, ".str .stru .structure", _AS_COUNTS)
_FORMATS = (
    _Format("a VCF file", rb"##fileformat=VCF|(##.*\s+)*#CHROM\sPOS\sID\sREF\s", ".vcf", _AS_BED),
    _Format("a BCF file", rb"BCF[\x02\x04]", ".bcf", _AS_BED),
    _Format(
        "a PLINK file", rb"\x6c\x1b\x01", "", "Give the .bed to a command or to read_partitions."
    ),
    _Format("a PLINK 2 file", rb"\x6c\x1b[\x02-\x21]", ".pgen", _AS_BED),
    _Format("a PLINK .ped file", None, ".ped .tped", _AS_BED),
    _Format("a BGEN file", None, ".bgen", _AS_BED),
    _Format("a Genepop file", rb"(.*\n){2,}? *(?i:pop)\s*\n.*,\s*\d{2,6}\s", "", _AS_COUNTS),
    _Format("a Genepop or Oxford .gen file", None, ".gen", _AS_COUNTS),
    _STRUCTURE,
    _Format("a FASTA file", rb">.*\n[ACGTUNacgtun-]{20,}\s", ".fasta .fa"),
    _Format("an h5ad file", None, ".h5ad", "Save its matrix with scipy.sparse.save_npz."),
    _Format("an HDF5 file, as h5ad and loom files are", rb"\x89HDF\r\n"),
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
    _Format("ARFF", rb"(%.*\s+)*(?i:@relation) "),
    _Format("HTML or XML", rb"\s*<(?i:!doctype|html|table\b|\?xml)"),
    _Format("packed with bzip2", rb"BZh\d1AY&SY", "", _UNPACK),
    _Format("packed with xz", rb"\xfd7zXZ\0", "", _UNPACK),
    _Format("packed with Zstandard", rb"\x28\xb5\x2f\xfd", "", _UNPACK),
    _Format("a 7z, RAR or tar archive", rb"7z\xbc\xaf|Rar!\x1a|(?s:.{257})ustar[ \0]", "", _UNPACK),
)
_INTEGER = re.compile(rb"-?\d+")


def refuse_unread(name: str, start: bytes) -> None:
    """Raise if a file's name or its first bytes show one of these formats."""
    suffix = Path(name.lower().removesuffix(".gz")).suffix
    for known in _FORMATS:
        if suffix in known.suffixes.split() or (
            known.start and re.match(known.start, start[: 2**16])
        ):
            raise ValueError(_refusal(name, known))
    if _has_two_rows_each([line.split() for line in start.splitlines()[:-1][:41] if line.strip()]):
        raise ValueError(_refusal(name, _STRUCTURE))


def _refusal(name: str, known: _Format) -> str:
    return (
        f"{name} is {known.name}, which is not read. {known.fix} If it is a plain table after "
        f"all, give {spelled('format', 'csv')}."
    )


def _has_two_rows_each(lines: Sequence[Sequence[bytes]]) -> bool:
    """STRUCTURE's layout: a label and alleles, twice, under no header or the loci's names only."""
    rows = lines[1:] if len(lines) > 1 and len(lines[0]) < len(lines[1]) else lines
    pairs = list(zip(rows[::2], rows[1::2], strict=False))
    return (
        len({first[0] for first, _ in pairs}) == len(pairs) >= 5
        and all(first[0] == second[0] and len(first) > 4 for first, second in pairs)
        and all(_INTEGER.fullmatch(cell) for row in rows[:4] for cell in row[2:50])
    )
