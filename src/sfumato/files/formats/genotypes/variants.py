"""What variants are called, and how those of a new file are matched with a model's."""

from collections import defaultdict
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sfumato import limits
from sfumato.arrays import Array
from sfumato.columns.codebook import NUMBER_ENTRY, TEXT_ENTRY, Codebook, FileInfo, Reason
from sfumato.columns.inputs.genotypes import GenotypeTable
from sfumato.columns.notes import Note
from sfumato.files.layout.names import unique
from sfumato.files.options import ReadOptions

NOTE = "A column such as rs123_A counts the copies of allele A at variant rs123."
_UNKNOWN = "0", "."  # for an ID, and for an allele that nobody in the file has


class Variant(NamedTuple):
    """A variant with two alleles, of which its column counts the first."""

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


def genotype_table(
    calls: Any, ids: pd.DataFrame, variants: list[Variant], options: ReadOptions, file: FileInfo
) -> GenotypeTable:
    """A table of packed calls, with its variants matched to those of `options.like`.

    `calls` count each variant's first allele, as in a .bed file. `ids` has the column IID.
    """
    for option in "missing", "ordinal", "numeric", "ticks", "multi":
        if getattr(options, option):
            raise ValueError(f"{option} applies to tables, but {file.source} holds genotypes.")
    limits.refuse_above(len(variants), limits.MAX_COLUMNS, "variants")
    if not (len(ids) and variants):
        raise ValueError(f"{file.source} has no genotypes.")
    names, flipped_places = counted_alleles(variants, options.like)
    flipped = np.zeros(len(names), bool)
    flipped[flipped_places] = True
    entries = dict.fromkeys(ids, TEXT_ENTRY._replace(reason=Reason.IDENTIFIER))
    entries |= dict.fromkeys(names, NUMBER_ENTRY)
    codebook = Codebook(entries, file=file._replace(notes=[Note(NOTE), *file.notes]))
    people = ids.set_axis(pd.Index(ids["IID"], name="individual"))
    return GenotypeTable(people, pd.Index(names, dtype=object), calls, flipped, codebook)


def counted_alleles(variants: list[Variant], like: Codebook | None) -> tuple[list[str], Array]:
    """Each variant's name, and the variants at which the second allele is the one to count."""
    names = unique([variant.name for variant in variants])
    known = like.entries if like else {}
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


def _allele_counted(variant: Variant, name: str) -> int | None:
    """Which of a variant's alleles, 0 or 1, an earlier column counts; None for another variant.

    Two files may list the alleles in either order, and one that nobody has may be unknown.
    """
    stem, _, counted = name.rpartition("_")
    pair = variant.first, variant.second
    alleles = {counted, *pair, *(stem.split(":")[2:] if stem != variant.id else ())}
    if len(alleles - set(_UNKNOWN)) > 2:
        return None
    if counted in pair:
        return pair.index(counted)
    if counted in _UNKNOWN:  # the earlier file had only one allele, so the column is not used
        return 0
    return next((place for place in (0, 1) if pair[place] in _UNKNOWN), None)


def _names_by_order(variants: list[Variant], known: Collection[str]) -> list[str]:
    """Version 1 of the model file knew variants without an ID only by their order."""
    names = unique([f"{variant.id}_{variant.first}" for variant in variants])
    if {n for n in names if n.startswith("._")} != {n for n in known if n.startswith("._")}:
        raise ValueError(
            "This model knows the variants without an ID only by their order, and this file has "
            "other variants or alleles. Fit the model again, to match them by position."
        )
    return names
