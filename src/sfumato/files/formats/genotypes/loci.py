"""What STRUCTURE and Genepop files share: two alleles become one cell, such as 183/185."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from sfumato import limits
from sfumato.arrays import Array
from sfumato.columns.codebook import FileInfo, Reason
from sfumato.columns.notes import Note
from sfumato.columns.parsing.cells import CodedText, TextColumn
from sfumato.files.formats.csv.dialect import as_utf8
from sfumato.files.frame import read_columns
from sfumato.files.layout.grid import Grid
from sfumato.files.layout.names import respell, unique
from sfumato.files.options import ReadOptions
from sfumato.files.source import Source
from sfumato.wording import counted

INDIVIDUAL, POPULATION = "individual", "population"
MISSING = -1


def numbered_lines(source: Source, options: ReadOptions) -> tuple[list[tuple[int, str]], str]:
    """The lines that are not blank, each with its number, and the file's encoding."""
    data, encoding = as_utf8(source, options.encoding)
    lines = enumerate((line.decode().strip() for line in data[:].splitlines()), 1)
    skipped = options.skip_rows or 0
    return [(number, line) for number, line in lines if line and number > skipped], encoding


def declared_missing(alleles: Array, options: ReadOptions) -> Array:
    """Where an allele is a code that the user calls missing."""
    marks = options.missing.get("*", ())
    return np.isin(alleles, [int(mark) for mark in marks if mark.removeprefix("-").isdecimal()])


def frame_of_loci(
    descriptions: Mapping[str, Sequence[str]],
    loci: Sequence[str],
    alleles: Array,
    file: FileInfo,
    options: ReadOptions,
    haploid: Array | bool = False,
) -> pd.DataFrame:
    """A frame with the `descriptions`, and then a column of genotypes for each locus.

    The first description holds the individuals' labels. `alleles` is (individuals, loci, 2); at a
    `haploid` locus the one allele is given twice.
    """
    limits.refuse_above(len(loci), limits.MAX_COLUMNS, "loci")
    low, high = alleles.min(axis=2).T, alleles.max(axis=2).T
    notes = list(file.notes)
    if n_halves := int(np.sum((low == MISSING) & (high != MISSING))):
        halves = counted(n_halves, "genotype")
        notes.append(Note(f"Read as missing: {halves} with only one allele."))
    columns: list[TextColumn] = [pa.array(cells, pa.string()) for cells in descriptions.values()]
    columns += map(_genotypes, low, high, np.broadcast_to(haploid, len(loci)))
    names = unique([*descriptions, *loci])
    names = respell(names, options.like.entries) if options.like else names
    kept = [POPULATION] * (len(set(descriptions.get(POPULATION, ()))) > 1) + names[
        len(descriptions) :
    ]
    options = replace(
        options,
        categorical=[*names[1:], *options.categorical],
        as_typed=[names[0], *options.as_typed],
    )
    table = read_columns(Grid(names, columns, notes), file, options)
    codebook = table.codebook.with_fields(names[:1], reason=Reason.IDENTIFIER)
    codebook = codebook.with_fields(names[1 : len(descriptions)], reason=Reason.DESCRIBED)
    # A locus may have so many genotypes that it would pass for free text.
    return table._replace(codebook=codebook.with_fields(kept, keep_column=True)).to_frame()


def _genotypes(low: Array, high: Array, is_haploid: bool) -> TextColumn:
    """One locus as text, from each individual's lower and higher allele."""
    codes, pairs = pd.factorize(np.where(low == MISSING, MISSING, low.astype(int) << 32 | high))
    spelling = "{}" if is_haploid else "{}/{}"
    labels = [spelling.format(*divmod(pair, 2**32)) * (pair != MISSING) for pair in pairs.tolist()]
    if len(labels) < 256:
        return CodedText(labels, codes.astype(np.uint8))
    return pa.array(labels).take(codes)
