"""PLINK's .bed, .bim and .fam files. The calls stay packed, and on disk if they are many."""

import csv
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from sfumato.arrays import Array, spans
from sfumato.columns.codebook import FileInfo
from sfumato.columns.inputs.genotypes import GenotypeTable
from sfumato.files.formats.genotypes.variants import Variant, genotype_table
from sfumato.files.options import ReadOptions
from sfumato.files.source import Source, parsing

ID_COLUMNS = "FID", "IID"
MEMORY_BYTES = 2**26
_MAPPED_BYTES = 2**23  # at a time, since mapped pages count towards the process's memory
_MAGIC = b"\x6c\x1b\x01"


def is_plink(location: Any) -> bool:
    return isinstance(location, str | os.PathLike) and Path(location).suffix.lower() == ".bed"


@dataclass(frozen=True)
class _CallsOnDisk:
    """A lazy array of packed calls: the same range of bytes from each variant's line."""

    path: Path
    n_variants: int
    line_bytes: int
    byte_range: range

    def __getitem__(self, key: tuple[slice, slice]) -> Self:
        return replace(self, byte_range=self.byte_range[key[1]])

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        calls = np.empty((self.n_variants, len(self.byte_range)), np.uint8)
        for lines in spans(self.n_variants, _MAPPED_BYTES // self.line_bytes):
            start = len(_MAGIC) + lines.start * self.line_bytes
            shape = len(calls[lines]), self.line_bytes
            mapped = np.memmap(self.path, np.uint8, "r", start, shape)
            calls[lines] = mapped[:, self.byte_range.start : self.byte_range.stop]
        return calls


def read_bed(location: Any, options: ReadOptions, lazy: bool = False) -> GenotypeTable:
    """The genotypes of a .bed file. They stay on disk if `lazy`, or if they are many."""
    path = Path(location).expanduser()
    fam, bim = path.with_suffix(".fam"), path.with_suffix(".bim")
    for needed in path, bim, fam:
        if not needed.is_file():
            raise ValueError(f"{needed} does not exist. PLINK data is a .bed, a .bim and a .fam.")
    ids = _read_six_columns(fam)[[0, 1]].set_axis(ID_COLUMNS, axis=1).astype(str)
    with parsing(Source(bim.name, bim), "PLINK"):
        chromosomes, names, _, positions, *alleles = _read_six_columns(bim).to_numpy().T.tolist()
        variants = list(map(Variant, names, chromosomes, map(int, map(float, positions)), *alleles))
    line_bytes = -(-len(ids) // 4)
    _check_bed(path, len(ids), len(variants), line_bytes)
    calls: Any = _CallsOnDisk(path.absolute(), len(variants), line_bytes, range(line_bytes))
    if not lazy and len(variants) * line_bytes <= MEMORY_BYTES:
        calls = np.asarray(calls)
    return genotype_table(calls, ids, variants, options, FileInfo(path.name, "plink"))


def _read_six_columns(path: Path) -> pd.DataFrame:
    with parsing(Source(path.name, path), "PLINK"):
        cells = pd.read_csv(
            path, sep=r"\s+", header=None, dtype=object, na_filter=False, quoting=csv.QUOTE_NONE,
            encoding_errors="replace",
        )  # fmt: skip
    if cells.shape[1] < 6 or (cells[5] == "").any():
        raise ValueError(f"{path.name} needs six cells on each line, with tabs or spaces between.")
    return cells.iloc[:, :6]


def _check_bed(path: Path, n_people: int, n_variants: int, line_bytes: int) -> None:
    with path.open("rb") as file:
        start, size = file.read(len(_MAGIC)), file.seek(0, 2)
    if start != _MAGIC:
        raise ValueError(
            f"{path.name} is no PLINK .bed file with a line for each variant. If an old PLINK "
            "wrote it, write it again with plink --make-bed."
        )
    if size != (expected := len(_MAGIC) + n_variants * line_bytes):
        raise ValueError(
            f"{path.name} has {size:,} bytes, but the {n_people:,} individuals of its .fam and the "
            f"{n_variants:,} variants of its .bim need {expected:,}. One of the three is cut off, "
            "or belongs to other data."
        )
