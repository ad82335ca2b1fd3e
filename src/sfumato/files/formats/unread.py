"""Formats that are not read. Taken for CSV, some would give a table that means nothing."""

import re
from pathlib import Path
from typing import NamedTuple

from sfumato.wording import spelled

_AS_TABLE = "Save the table as CSV or Parquet."
_AS_BED = "Convert it with `plink2 --make-bed`, and give the .bed file."
_UNPACK = "Unpack it first; only gzip and zip are read packed."


class _Format(NamedTuple):
    name: str
    start: bytes | None  # a pattern for the first bytes, or for the first text in UTF-8
    suffixes: str = ""
    fix: str = _AS_TABLE


_FORMATS = (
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


def refuse_unread(name: str, start: bytes) -> None:
    """Raise if a file's name or its first bytes show one of these formats."""
    suffix = Path(name.lower().removesuffix(".gz")).suffix
    for known in _FORMATS:
        if suffix in known.suffixes.split() or (
            known.start and re.match(known.start, start[: 2**16])
        ):
            raise ValueError(_refusal(name, known))


def _refusal(name: str, known: _Format) -> str:
    return (
        f"{name} is {known.name}, which is not read. {known.fix} If it is a plain table after "
        f"all, give {spelled('format', 'csv')}."
    )
