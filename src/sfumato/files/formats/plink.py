"""PLINK .bed genotypes, a range of individuals at a time."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sfumato import limits
from sfumato.arrays import Array, spans
from sfumato.columns.column import ColumnReading
from sfumato.columns.reading import Reading
from sfumato.files.names import unique
from sfumato.files.options import ReadOptions
from sfumato.files.source import Source, parsing

ID_COLUMNS = "FID", "IID"
PIECE_CELLS = 2**23
_LEAST_ROWS = 256  # with fewer, codes pack loosely
_NOTE = "A column such as rs123_A counts the copies of allele A at variant rs123."


def is_plink(location: Any) -> bool:
    return Path(location).suffix.lower() == ".bed"


def _open_bed(path: Path, **known: Any) -> Any:
    try:
        from bed_reader import open_bed
    except ImportError as error:
        raise ImportError('PLINK files need bed-reader: pip install "sfumato[plink]".') from error
    return open_bed(path, num_threads=1, **known)


@dataclass(frozen=True)
class Genotypes:
    path: Path
    n_individuals: int
    names: pd.Index
    flipped: Array  # variants at which the second allele is counted
    id_columns: list[str]

    def read(self, piece: tuple[slice, pd.DataFrame]) -> pd.DataFrame:
        """Counts as float32, NaN for a missing call. The index is the individual's ID."""
        rows, ids = piece
        with parsing(Source(self.path.name, self.path), "PLINK", OSError):
            bed = _open_bed(self.path, iid_count=self.n_individuals, sid_count=len(self.names))
            counts = bed.read(np.s_[rows, :], np.float32)
        counts[:, self.flipped] = 2 - counts[:, self.flipped]
        frame = pd.DataFrame(counts, columns=self.names, copy=False)
        frame = pd.concat([ids[self.id_columns].reset_index(drop=True), frame], axis=1)
        return frame.set_axis(pd.Index(ids["IID"], name="individual"))


def open_genotypes(
    path: Path, options: ReadOptions
) -> tuple[Genotypes, list[tuple[slice, pd.DataFrame]], Reading]:
    """The file, its pieces and its reading. FID and IID are columns if `as_typed` names them."""
    for option in "missing", "ordinal", "numeric":
        if getattr(options, option):
            raise ValueError(f"{option} applies to tables, but {path.name} holds genotypes.")
    for needed in path, path.with_suffix(".bim"), path.with_suffix(".fam"):
        if not needed.is_file():
            raise ValueError(f"{needed} does not exist. PLINK data is a .bed, a .bim and a .fam.")
    with parsing(Source(path.name, path), "PLINK", OSError, IndexError):
        bed = _open_bed(path)
        ids = pd.DataFrame({"FID": bed.fid, "IID": bed.iid}, dtype=str)
        variants = list(zip(bed.sid, bed.allele_1, bed.allele_2, strict=True))
    limits.refuse_above(len(variants), limits.MAX_COLUMNS, "variants")
    if not (len(ids) and variants):
        raise ValueError(f"{path.name} has no genotypes.")
    names, flipped = _counted_alleles(variants, options.like)
    id_columns = [name for name in ID_COLUMNS if name in options.as_typed]
    columns = dict.fromkeys(id_columns, ColumnReading("text"))
    columns |= dict.fromkeys(names, ColumnReading("number"))
    genotypes = Genotypes(path.absolute(), len(ids), pd.Index(names), flipped, id_columns)
    rows = spans(len(ids), max(PIECE_CELLS // len(names), _LEAST_ROWS))
    reading = Reading(columns, path.name, "plink", notes=[_NOTE])
    return genotypes, [(span, ids.iloc[span]) for span in rows], reading


def _counted_alleles(
    variants: list[tuple[str, str, str]], like: Reading | None
) -> tuple[list[str], Array]:
    """Two files may list a variant's alleles in either order; count the one that `like` did."""
    known = like.columns if like else {}
    first = unique([f"{variant}_{allele}" for variant, allele, _ in variants])
    second = [f"{variant}_{allele}" for variant, _, allele in variants]
    flipped = [a not in known and b in known for a, b in zip(first, second, strict=True)]
    names = [b if flip else a for a, b, flip in zip(first, second, flipped, strict=True)]
    return unique(names), np.flatnonzero(flipped)
