"""Genotype files that are plain text, known by their first lines whatever they are called."""

import codecs
import re
from collections.abc import Sequence

_TRAW = rb"CHR\s+SNP\s+\(C\)M\s+POS\s+COUNTED\s+ALT\s"  # of a .traw file
_STARTS = {
    "raw": rb"#?FID\s+IID\s+(SID\s+)?PAT\s+MAT\s+SEX\s+PHENOTYPE\s|" + _TRAW,
    "genepop": rb"(.*\n){2,}? *(?i:pop)\s*\n[^,\n]*,\s*\d{2,6}(?![^\s])",
    "vcf": rb"(##.*+\s++)*+#CHROM\sPOS\sID\sREF\s",  # whose first line is lost
}
_INTEGER = re.compile(rb"-?\d+")
_LINES_JUDGED = 41


def genotype_format(start: bytes) -> str | None:
    is_wide = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    start = start.decode("utf-16" if is_wide else "utf-8-sig", "ignore").encode()
    for name, pattern in _STARTS.items():
        if re.match(pattern, start):
            return name
    lines = [line for line in start.splitlines()[:-1][:_LINES_JUDGED] if line.strip()]
    cells = [line.split() for line in lines if not line.startswith(b"# ")]
    return "structure" if _has_two_rows_each(cells) or _has_two_columns_each(cells) else None


def _are_alleles(rows: Sequence[Sequence[bytes]]) -> bool:
    return all(_INTEGER.fullmatch(cell) for row in rows[:4] for cell in row[2:50])


def _has_two_rows_each(lines: Sequence[Sequence[bytes]]) -> bool:
    """A label and alleles, twice, under no header or the loci's names only."""
    rows = lines[1:] if len(lines) > 1 and len(lines[0]) < len(lines[1]) else lines
    pairs = list(zip(rows[::2], rows[1::2], strict=False))
    return (
        len({first[0] for first, _ in pairs}) == len(pairs) >= 5
        and all(first[0] == second[0] and len(first) > 4 for first, second in pairs)
        and _are_alleles(rows)
        and not any(_tells_waves(pairs, column) for column in (1, 2))
    )


def _tells_waves(pairs: Sequence[tuple[Sequence[bytes], Sequence[bytes]]], column: int) -> bool:
    """As 1 and 2 do in a panel survey, which also has two rows for each person."""
    waves = {(first[column], *second[column:][:1]) for first, second in pairs}
    return len(waves) == 1 and len(set(*waves)) == 2


def _has_two_columns_each(lines: Sequence[Sequence[bytes]]) -> bool:
    """Names of loci above twice as many alleles. Unlike a title's words, each holds a digit."""
    return (
        len(lines) > 3
        and len(lines[0]) >= 3
        and all(re.search(rb"\d", name) and not name.isdigit() for name in lines[0])
        and 1 <= len(lines[-1]) - 2 * len(lines[0]) <= 6
        and _are_alleles(lines[-2:])
    )
