"""VCF and BCF files, through htslib: a row for each sample, and a column for each ALT allele."""

import gzip
import re
import tempfile
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager, suppress
from itertools import count, dropwhile, islice
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd

from sfumato import limits
from sfumato.arrays import Array
from sfumato.columns.codebook import FileInfo
from sfumato.columns.inputs.genotypes import GenotypeTable
from sfumato.columns.notes import Note
from sfumato.files.formats.genotypes.variants import Variant, genotype_table
from sfumato.files.options import ReadOptions
from sfumato.files.source import Source, is_vcf, parsing
from sfumato.wording import counted

_MISSING, _NO_ALLELE = -1, -2  # cyvcf2's codes: a `.`, and the second of a haploid call
_PLACEHOLDERS = "*", "<*>", "<NON_REF>"  # symbolic alleles, which get no column
_BED_CODES = np.array([3, 2, 0, 1], np.uint8)  # for 0, 1 and 2 copies, and for a missing call
_BGZF_START = b"\x1f\x8b\x08\x04"
_BGZF_END = bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000")
_NO_CALLS = "Skipped {} with no genotypes (GT)."
_SPLIT = "Each ALT allele has a column of its own at {} with several."
_FILTERED = "Kept {} whose FILTER is not PASS; `bcftools view -f PASS,.` removes them."


def read(source: Source, options: ReadOptions) -> GenotypeTable:
    variants: list[Variant] = []
    packed, tally = bytearray(), Counter[str]()
    with _open_vcf(source) as file:
        if not (samples := [name.strip() for name in file.samples]):
            raise ValueError(f"{source.name} lists variants, but has no samples to cluster.")
        for record in _records(file, source):
            if "GT" not in record.FORMAT:
                tally[_NO_CALLS] += 1
                continue
            alleles = _counted_alleles(record, options.like.entries if options.like else ())
            tally[_SPLIT] += len(alleles) > 1
            tally[_FILTERED] += record.FILTER is not None
            first, second = _calls(record, source.name)
            for number, variant in alleles.items():
                variants.append(variant)
                packed += _pack_calls(first, second, number)
            limits.refuse_above(len(variants), limits.MAX_COLUMNS, "variants", "Thin them first.")
    if not variants:
        raise ValueError(
            f"{source.name} has no genotypes (GT). Likelihoods and dosages are not read."
        )
    variants = _drop_shared_ids(variants)
    notes = [note.format(counted(n, "variant")) for note, n in tally.items() if n]
    rows = np.frombuffer(packed, np.uint8).reshape(len(variants), -1)
    ids = pd.DataFrame({"IID": samples}, dtype=str)
    file = FileInfo(source.name, "vcf", notes=list(map(Note, notes)))
    return genotype_table(rows, ids, variants, options, file)


def _counted_alleles(record: Any, known: Collection[str]) -> dict[int, Variant]:
    """The alleles that get a column, by number. Among several, REF does if a model counts it."""
    site = record.ID or ".", record.CHROM, record.POS
    alleles = {
        number: Variant(*site, allele, record.REF)
        for number, allele in enumerate(record.ALT, 1)
        if allele not in _PLACEHOLDERS
    }
    for variant in list(alleles.values()) if len(record.ALT) > 1 else ():
        if (other := Variant(*site, variant.second, variant.first)).name in known:
            alleles[0] = other
    return alleles or {len(record.ALT) + 1: Variant(*site, ".", record.REF)}


def _drop_shared_ids(variants: list[Variant]) -> list[Variant]:
    """Blank each ID that occurs at two sites, so that those variants go by their positions."""
    sites = Counter(name for name, _ in {(variant.id, variant.site) for variant in variants})
    return [variant._replace(id=".") if sites[variant.id] > 1 else variant for variant in variants]


@contextmanager
def _open_vcf(source: Source) -> Iterator[Any]:
    """A cyvcf2 reader. htslib follows URLs in names and other formats, so it gets an open VCF."""
    try:
        import cyvcf2
    except ImportError as error:
        raise ImportError('VCF and BCF files need cyvcf2: pip install "sfumato[vcf]".') from error
    if not is_vcf(source):
        raise ValueError(
            f"{source.name} does not start with a line such as ##fileformat=VCFv4.2, as a VCF file "
            "must. Add it, and save the file as plain text with no byte order mark."
        )
    _refuse_cut_off(source)
    cyvcf2.cyvcf2.set_htslib_log_level(0)  # it would warn of every contig that no header lists
    with source.open() if isinstance(source.content, Path) else tempfile.TemporaryFile() as raw:
        if isinstance(source.content, bytes):
            raw.write(source.content)
            raw.seek(0)
        try:
            file = cyvcf2.VCF(raw.fileno())
        except Exception as error:  # cyvcf2 has no narrower class
            raise ValueError(
                f"The header of {source.name} is damaged. It must end in the line #CHROM, with "
                "tabs between its cells, none after the last, and no sample named twice."
            ) from error
        with closing(file):
            _declare_chromosomes(file, source)
            yield file


@contextmanager
def _unpacked(source: Source) -> Iterator[IO[bytes] | gzip.GzipFile]:
    with source.open() as raw, parsing(source, "VCF"):
        yield gzip.GzipFile(fileobj=raw) if source.read(2) == _BGZF_START[:2] else raw


def _declare_chromosomes(reader: Any, source: Source) -> None:
    """Add the variants' chromosomes to the reader's header. That of BCF lists them already.

    cyvcf2 crashes the process at a faulty line on a chromosome that the header does not list.
    """
    with _unpacked(source) as file:
        if file.read(3) == b"BCF":
            return
        file.readline()
        names = dict.fromkeys(line[: line.find(b"\t")] for line in file if line[:1] != b"#")
    declared = set(re.findall(r"##contig=<ID=([^,>]+)", reader.raw_header))
    for name in (name.decode(errors="replace") for name in names):
        if name not in declared:
            with suppress(Exception):  # a name that is not valid fails again on its line
                reader.add_to_header(f"##contig=<ID={name}>")


def _refuse_cut_off(source: Source) -> None:
    """bgzip's blocks each unpack alone, so only the last one shows that a file is whole."""
    start = source.read(14)
    if start.startswith(_BGZF_START) and start.endswith(b"BC"):
        with source.open() as file:
            file.seek(max(source.size - len(_BGZF_END), 0))
            if file.read() != _BGZF_END:
                raise ValueError(f"{source.name} is cut off before its end. Copy it again.")


def _records(file: Any, source: Source) -> Iterator[Any]:
    for n_read in count():
        try:
            if (record := next(file, None)) is None:
                return
            if not record.FORMAT:
                raise ValueError("the line ends before its samples")
        except Exception as error:
            fault = _describe_fault(source, n_read, len(file.samples))
            raise ValueError(f"{source.name} is damaged or cut off{fault}.") from error
        yield record


def _describe_fault(source: Source, n_read: int, n_samples: int) -> str:
    """What is wrong with the line after `n_read` variants, which htslib does not say."""
    with _unpacked(source) as file:
        if file.read(3) == b"BCF":
            return f" after {counted(n_read, 'variant')}"
        lines = dropwhile(lambda line: not line[1].startswith(b"#CHROM"), enumerate(file, 1))
        number, line = next(islice(lines, n_read + 1, None), (0, b""))
    line = line.rstrip(b"\r\n")
    if not line.strip():
        return f": line {number:,} is blank. Delete it" if number else " at its end"
    if line != line.rstrip():
        return f": line {number:,} ends in a space or a tab. Remove those from all lines"
    if (n_cells := line.count(b"\t") + 1) != 9 + n_samples:
        return (
            f": line {number:,} has {counted(n_cells, 'cell')}, but needs {9 + n_samples:,}: nine, "
            "and one for each sample, with tabs between them"
        )
    return f": line {number:,} has a cell that is not valid. Write calls as ./. or 0/1"


def _calls(record: Any, name: str) -> tuple[Array, Array]:
    """Each sample's two alleles. A haploid call counts twice, as in PLINK."""
    calls = record.genotype.array()[:, :-1]  # the last column is the phase
    where = f"Variant {record.CHROM}:{record.POS} of {name}"
    if calls.shape[1] > 2:
        raise ValueError(f"{where} has a call of {calls.shape[1]} alleles; at most two are read.")
    first, second = calls[:, 0].copy(), calls[:, -1].copy()
    if (highest := max(first.max(), second.max())) > len(record.ALT):
        raise ValueError(f"{where} has a call of allele {highest}, which its ALT does not list.")
    return first, np.where(second == _NO_ALLELE, first, second)


def _pack_calls(first: Array, second: Array, allele: int) -> bytes:
    """The copies of `allele`, packed as in a .bed file. A half-missing call is missing."""
    copies = np.zeros(-(-len(first) // 4) * 4, np.uint8)
    np.add(first == allele, second == allele, out=copies[: len(first)], dtype=np.uint8)
    copies[: len(first)][np.minimum(first, second) <= _MISSING] = 3
    codes = _BED_CODES.take(copies).view("<u4")
    return (codes | codes >> 6 | codes >> 12 | codes >> 18).astype(np.uint8).tobytes()
