"""Genepop files: a title, the names of the loci, and a block of individuals after each `Pop`."""

import re
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pandas as pd

from sfumato.arrays import Array
from sfumato.columns.codebook import FileInfo
from sfumato.files.formats.genotypes.loci import (
    INDIVIDUAL,
    MISSING,
    POPULATION,
    declared_missing,
    frame_of_loci,
    numbered_lines,
)
from sfumato.files.options import ReadOptions
from sfumato.files.source import Source
from sfumato.wording import counted, listed

_POP = re.compile(r"pop(\s+[^,]*)?", re.IGNORECASE)
_NOT_A_GENOTYPE = re.compile(r"[^0-9\s]|[0-9]{7}")


@dataclass
class _Individual:
    line: int
    label: str
    block: int  # the number of `Pop` lines above it
    genotypes: list[str]  # a text for each of its lines


def read(source: Source, options: ReadOptions) -> pd.DataFrame:
    lines, encoding = numbered_lines(source, options)
    start = next((at for at, (_, line) in enumerate(lines) if at and _POP.fullmatch(line)), None)
    if start is None:
        raise ValueError(
            f"{source.name} has no line 'Pop', so it is no Genepop file. If it is an Oxford .gen "
            "file, convert it with `plink2 --make-bed`."
        )
    individuals = _individuals(lines[start:])
    if not individuals:
        raise ValueError(f"{source.name} has no individuals.")
    loci = _loci([line for _, line in lines[:start]], len(_cells(individuals[0])))
    alleles, haploid = _alleles(individuals, loci)
    alleles[(alleles == 0) | declared_missing(alleles, options)] = MISSING
    labels = [individual.label for individual in individuals]
    descriptions = {INDIVIDUAL: labels, POPULATION: _populations(individuals)}
    file = FileInfo(source.name, "genepop", encoding)
    return frame_of_loci(descriptions, loci, alleles, file, options, haploid)


def _individuals(lines: list[tuple[int, str]]) -> list[_Individual]:
    individuals: list[_Individual] = []
    block = 0
    for number, line in lines:
        label, comma, genotypes = line.rpartition(",")
        if _POP.fullmatch(line):
            block += 1
        elif comma:
            individuals.append(_Individual(number, label.strip(), block, [genotypes]))
        elif individuals and individuals[-1].block == block and not _NOT_A_GENOTYPE.search(line):
            individuals[-1].genotypes.append(line)
        else:
            raise ValueError(
                f"Line {number:,} has no comma between an individual's label and its genotypes: "
                f"{listed([line])}."
            )
    return individuals


def _cells(individual: _Individual) -> list[str]:
    return " ".join(individual.genotypes).split()


def _loci(lines: list[str], n_genotypes: int) -> list[str]:
    """The names of the loci, read in the way that gives one for each genotype.

    The first line is a title, unless that was blank. Spaces may part names, or be part of them.
    """
    readings = [
        [name.strip() for line in lines[start:] for name in re.split(marks, line) if name.strip()]
        for start, marks in ((1, "[,\t]"), (1, r"[,\s]"), (0, "[,\t]"), (0, r"[,\s]"))
    ]
    return next((names for names in readings if len(names) == n_genotypes), readings[0])


def _alleles(individuals: list[_Individual], loci: list[str]) -> tuple[Array, Array]:
    """The alleles, (individuals, loci, 2), and which loci are haploid. Each has 2 or 3 digits."""
    parsed = [_numbers_and_digits(individual, len(loci)) for individual in individuals]
    numbers, digits = np.stack(parsed, axis=1)
    widths = np.where(numbers > 0, digits, 0).max(axis=0)
    is_odd = (numbers > 0) & ((digits != widths) | np.isin(digits, (1, 5)))
    for row, locus in np.argwhere(is_odd)[:1]:
        raise ValueError(
            f"Line {individuals[row].line:,} has {_cells(individuals[row])[locus]!r} at locus "
            f"{loci[locus]!r}. All genotypes of a locus have 4 digits or all have 6 (haploid ones, "
            "2 or 3). A spreadsheet may have dropped a leading zero."
        )
    haploid = widths <= 3
    pairs = np.stack(np.divmod(numbers, 10 ** (widths // 2)), axis=2)
    return np.where(haploid[:, None], numbers[..., None], pairs), haploid


def _numbers_and_digits(individual: _Individual, n_loci: int) -> tuple[Array, Array]:
    cells = _cells(individual)
    if any(map(_NOT_A_GENOTYPE.search, individual.genotypes)):
        raise ValueError(
            f"Line {individual.line:,} has {listed([next(filter(_NOT_A_GENOTYPE.search, cells))])} "
            "for a genotype. Write it as 0409 or 183185, and as 0000 if it is missing."
        )
    if len(cells) != n_loci:
        raise ValueError(
            f"Line {individual.line:,} has {counted(len(cells), 'genotype')}, but {n_loci:,} loci "
            "are named between the title line and the first 'Pop'."
        )
    return np.array(cells, np.int32), np.fromiter(map(len, cells), np.int32, n_loci)


def _populations(individuals: list[_Individual]) -> list[str]:
    """Each individual's population: the label that its whole block shares, or else a number."""
    labels = defaultdict(set)
    for individual in individuals:
        labels[individual.block].add(individual.label)
    names = {min(in_block) for in_block in labels.values() if len(in_block) == 1} - {""}
    are_named = len(names) == len(labels)
    return [individual.label if are_named else str(individual.block) for individual in individuals]
