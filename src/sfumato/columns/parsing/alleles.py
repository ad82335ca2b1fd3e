"""Genotypes that are written as labels, such as "180/184" or "AG"."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from sfumato.arrays import Array

_GENOTYPE = re.compile(r"(\w+) ?[/|] ?(\w+)|([ACGTID])([ACGTID])")


def allele_pairs(levels: Sequence[Any]) -> Array | None:
    """Each level's two allele indices (levels, 2) if the levels are genotypes, else None.

    Dates, blood pressures and "car/bus" look like genotypes too. So some level must be homozygous,
    and at least a third of the alleles must occur in both positions.
    """
    pairs = []
    for level in levels:
        if not (isinstance(level, str) and (match := _GENOTYPE.fullmatch(level))):
            return None
        pairs.append([allele for allele in match.groups() if allele])
    firsts, seconds = map(set, zip(*pairs, strict=True))
    shared = 3 * len(firsts & seconds) >= len(firsts | seconds)
    if not (shared and any(first == second for first, second in pairs)):
        return None
    return np.unique(pairs, return_inverse=True)[1].reshape(-1, 2)


def alleles_of(genotypes: Sequence[str]) -> list[str]:
    """The sorted allele names, to which the indices of `allele_pairs` refer."""
    matches = filter(None, map(_GENOTYPE.fullmatch, genotypes))
    return sorted({allele for pair in matches for allele in pair.groups() if allele})
