"""PLINK's allele counts as text: .raw has a line for each individual, .traw for each variant."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from sfumato import limits
from sfumato.arrays import Array
from sfumato.columns.codebook import (
    NUMBER_ENTRY,
    TEXT_ENTRY,
    Codebook,
    Entry,
    FileInfo,
    Kind,
    Reason,
    attach_codebook,
)
from sfumato.columns.notes import Note
from sfumato.files.formats.genotypes.loci import numbered_lines
from sfumato.files.formats.genotypes.variants import NOTE, Variant, counted_alleles
from sfumato.files.options import ReadOptions
from sfumato.files.source import Source
from sfumato.wording import counted, listed

_IDS, _DESCRIBED = ("FID", "IID"), ("SEX", "PHENOTYPE")
_TRAW_START = ["CHR", "SNP", "(C)M", "POS", "COUNTED", "ALT"]
_VARIANT = re.compile(r"(.+)_([^_(]+)(?:\(/(.+)\))?")  # rs1_A, or rs1_A(/G) with the other allele
_UNNAMED = "unnamed_"
_COPIES = np.full(256, -1, np.float32)
_COPIES[list(b"012N")] = 0, 1, 2, np.nan
_FLIPPED = (
    "At {} this file counts another allele than the earlier one, so the counts were turned round. "
    "That is right if both files are of one strand."
)


def read(source: Source, options: ReadOptions) -> pd.DataFrame:
    for option in "missing", "ordinal", "ticks", "multi":
        if getattr(options, option):
            raise ValueError(f"{option} applies to tables, but {source.name} holds genotypes.")
    lines, encoding = numbered_lines(source, options)
    header = lines[0][1].removeprefix("#").split() if lines else []
    file = FileInfo(source.name, "raw", encoding)
    if header[:6] == _TRAW_START:
        return _read_traw(header[6:], lines[1:], options, file)
    if not {*_IDS, *_DESCRIBED} <= set(header[:7]):
        raise ValueError(f"{source.name} does not start with FID IID PAT MAT SEX PHENOTYPE.")
    n_leading = header.index("PHENOTYPE") + 1
    names, lines = header[n_leading:], lines[1:]
    limits.refuse_above(len(names), limits.MAX_COLUMNS, "variants")
    if not (names and lines):
        raise ValueError(f"{source.name} has no genotypes.")
    additive = np.flatnonzero([not name.endswith("_HET") for name in names])
    counts, leading_cells = np.empty((len(lines), len(additive)), np.float32), []
    for row, (number, line) in enumerate(lines):
        *leading, calls = line.split(None, n_leading)
        counts[row] = _parse_counts(calls, len(names), number)[additive]
        leading_cells.append(leading)
    variants = _variants([names[place] for place in additive], options.like)
    people = _people(pd.DataFrame(leading_cells, columns=header[:n_leading], dtype=str))
    return _build_frame(counts, people, variants, options, file)


def _read_traw(
    labels: list[str], lines: list[tuple[int, str]], options: ReadOptions, file: FileInfo
) -> pd.DataFrame:
    """Read a .traw file. Its labels, FID_IID, stay whole: either part may hold an underscore."""
    limits.refuse_above(len(lines), limits.MAX_COLUMNS, "variants")
    if not (labels and lines):
        raise ValueError(f"{file.source} has no genotypes.")
    counts, variants = np.empty((len(lines), len(labels)), np.float32), []
    for place, (number, line) in enumerate(lines):
        *leading, calls = line.split(None, len(_TRAW_START))
        counts[place] = _parse_counts(calls, len(labels), number)
        chromosome, name, _, position, *alleles = leading
        variants.append(Variant(name, chromosome, int(position), *alleles))
    return _build_frame(counts.T, pd.DataFrame({"IID": labels}, dtype=str), variants, options, file)


def _build_frame(
    counts: Array,
    people: pd.DataFrame,
    variants: list[Variant],
    options: ReadOptions,
    file: FileInfo,
) -> pd.DataFrame:
    names, flipped = counted_alleles(variants, options.like)
    counts[:, flipped] = 2 - counts[:, flipped]
    notes = [NOTE]
    if any(variants[place].second == "." for place in flipped):
        notes.append(_FLIPPED.format(counted(len(flipped), "variant")))
    entries = {name: _entry_of(people[name]) for name in people}
    entries |= dict.fromkeys(names, NUMBER_ENTRY)
    frame = pd.concat([people, pd.DataFrame(counts, columns=names, copy=False)], axis=1)
    return attach_codebook(
        frame, Codebook(entries, file=file._replace(notes=list(map(Note, notes))))
    )


def _entry_of(column: pd.Series) -> Entry:
    """The entry of a column that describes the people."""
    if column.name in _IDS:
        return TEXT_ENTRY._replace(reason=Reason.IDENTIFIER)
    entry = NUMBER_ENTRY
    if column.dtype == "category":
        entry = Entry(Kind.CATEGORY, list(column.cat.categories), from_text=True)
    return entry._replace(reason=Reason.DESCRIBED) if column.name in _DESCRIBED else entry


def _parse_counts(calls: str, n_calls: int, line: int) -> Array:
    """The allele counts on one line. Hard calls take a fast path; dosages are parsed as floats."""
    short = np.frombuffer(calls.replace("NA", "N").encode(), np.uint8)
    if len(short) == 2 * n_calls - 1 and (short[1::2] <= ord(" ")).all():
        copies = _COPIES[short[::2]]
        if not (copies < 0).any():
            return copies
    if len(cells := calls.replace("NA", "nan").split()) != n_calls:
        raise ValueError(
            f"Line {line:,} has {counted(len(cells), 'genotype')}, but the header names "
            f"{n_calls:,}. The file may be cut off."
        )
    try:
        copies = pa.array(cells).cast(pa.float32()).to_numpy()
    except pa.ArrowInvalid as error:
        raise ValueError(f"Line {line:,} has a genotype that is no number. {error}.") from None
    if len(odd := np.flatnonzero((copies < 0) | (copies > 2))):
        raise ValueError(
            f"Line {line:,} has {listed([cells[odd[0]]])} copies of an allele. Write 0 to 2, or NA."
        )
    return copies


def _variants(names: Sequence[str], like: Codebook | None) -> list[Variant]:
    """The file gives no positions, so a variant with no ID is known only by its place."""
    variants = []
    for place, name in enumerate(names, 1):
        if not (match := _VARIANT.fullmatch(name)):
            raise ValueError(f"Column {name!r} does not end in its allele, as rs123_A does.")
        variant_id = f"{_UNNAMED}{place}" if match[1] == "." else match[1]
        variants.append(Variant(variant_id, "", 0, match[2], match[3] or "."))
    unnamed = {variant.name for variant in variants if variant.id.startswith(_UNNAMED)}
    earlier = {name for name in like.entries if name.startswith(_UNNAMED)} if like else set()
    if earlier and unnamed != earlier:
        raise ValueError(
            "The variants with the ID '.' are not those of the earlier file, and a .raw file has "
            "no positions to match them by. Use .bed or VCF files."
        )
    return variants


def _people(cells: pd.DataFrame) -> pd.DataFrame:
    """The IDs, and sex and phenotype where any is known. Parents' IDs say nothing of a cluster."""
    people = cells[list(_IDS)].copy()
    for name in _DESCRIBED:
        values = cells[name].mask(cells[name].isin(["-9", "NA", "nan"]))
        numbers = pd.to_numeric(values, errors="coerce")
        if values.dropna().isin(["0", "1", "2"]).all():  # 0 is unknown, for sex or case status
            people[name] = values.mask(values == "0").astype("category")
        else:
            people[name] = (
                numbers if numbers.count() == values.count() else values.astype("category")
            )
    return people.dropna(axis=1, how="all")
