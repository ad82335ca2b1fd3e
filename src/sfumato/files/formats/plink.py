"""PLINK .bed genotypes, a range of individuals at a time."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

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
_UNKNOWN = "0", "."  # for an ID, and for an allele that nobody in the file has


class _Variant(NamedTuple):
    id: str
    chromosome: str
    position: int
    first: str
    second: str

    @property
    def site(self) -> str:
        return f"{self.chromosome.removeprefix('chr')}:{self.position}"

    @property
    def name(self) -> str:
        stem = self.id
        if stem in _UNKNOWN:
            stem = ":".join([self.site, *sorted([self.first, self.second])])
        return f"{stem}_{self.first}"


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
        facts = bed.sid, bed.chromosome, bed.bp_position, bed.allele_1, bed.allele_2
        variants = list(map(_Variant, *(fact.tolist() for fact in facts)))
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


def _counted_alleles(variants: list[_Variant], like: Reading | None) -> tuple[list[str], Array]:
    """Each variant's name, and the variants at which the second allele is the one to count."""
    names = unique([variant.name for variant in variants])
    known = like.columns if like else {}
    if any(name.startswith("._") for name in known):
        names = _names_by_order(variants, known)
    unmatched = defaultdict(list)
    for name in sorted(known.keys() - set(names)):
        stem = name.rpartition("_")[0]
        unmatched[stem].append(name)
        if len(parts := stem.split(":")) == 4:
            unmatched[":".join(parts[:2])].append(name)
    flipped = []
    for place, variant in enumerate(variants if unmatched else ()):
        if names[place] in known:
            continue
        for name in unmatched.get(variant.id) or unmatched.get(variant.site) or ():
            if (allele := _allele_counted(variant, name)) is not None:
                names[place] = name
                flipped += [place] * allele
                break
    return unique(names), np.array(flipped, dtype=int)


def _allele_counted(variant: _Variant, name: str) -> int | None:
    """Which of a variant's alleles, 0 or 1, an earlier column counts; None for another variant.

    Two files may list the alleles in either order, and one that nobody has may be unknown.
    """
    stem, _, counted = name.rpartition("_")
    own = variant.first, variant.second
    alleles = {counted, *own, *(stem.split(":")[2:] if stem != variant.id else ())}
    if len(alleles - set(_UNKNOWN)) > 2:
        return None
    if counted in own:
        return own.index(counted)
    if counted in _UNKNOWN:  # the earlier file had only one allele, so the column is not used
        return 0
    return next((place for place in (0, 1) if own[place] in _UNKNOWN), None)


def _names_by_order(variants: list[_Variant], known: Collection[str]) -> list[str]:
    """Version 1 of the model file knew variants without an ID only by their order."""
    names = unique([f"{variant.id}_{variant.first}" for variant in variants])
    if {n for n in names if n.startswith("._")} != {n for n in known if n.startswith("._")}:
        raise ValueError(
            "This model knows the variants without an ID only by their order, and this file has "
            "other variants or alleles. Fit the model again, to match them by position."
        )
    return names
