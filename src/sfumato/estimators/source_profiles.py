"""The sources of an admixture, by the names of the table's columns and levels."""

from typing import Any

import numpy as np
import pandas as pd

from sfumato.arrays import starts_of
from sfumato.columns.column import Kind, Reason
from sfumato.columns.description import Columns
from sfumato.families.admixture import Admixed, AdmixedGenotypes, AdmixedLevels
from sfumato.model import Model
from sfumato.transforms.alleles import Alleles, alleles_of
from sfumato.transforms.levels import Levels


def source_profiles(model: Model) -> pd.DataFrame:
    family, columns = model.family, model.columns
    assert isinstance(family, Admixed) and columns is not None
    sources, index = family.sources.astype(float), pd.RangeIndex(family.n_clusters, name="source")
    if isinstance(family, AdmixedLevels):
        labels = pd.MultiIndex.from_tuples(_levels(model, columns), names=["column", "level"])
        return pd.DataFrame(sources, index, labels)
    # Variants and terms that say nothing keep their place, so that lines match those of the file.
    is_constant, is_empty = (columns.reasons == own for own in (Reason.CONSTANT, Reason.EMPTY))
    are_genotypes = isinstance(family, AdmixedGenotypes)
    is_constant &= columns.kinds == Kind.NUMBER
    is_constant &= np.isin(columns.centre, (0, 1, 2) if are_genotypes else 0)  # and so no year
    profiles = columns.for_all_columns(sources)
    shown = (columns.reasons == 0) | is_empty | is_constant
    if are_genotypes:
        profiles[:, is_constant] = (columns.centre[is_constant] / family.draws[0]).clip(0, 1)
        profiles[:, is_empty] = 0 if columns.sparse else np.nan
    positions = np.flatnonzero(shown)
    return pd.DataFrame(profiles[:, shown], index, list(map(columns.name, positions.tolist())))


def _levels(model: Model, columns: Columns) -> list[tuple[Any, Any]]:
    used = columns.used.tolist()
    levels = [columns.vocabulary.levels(column) for column in used]
    for step in model.transforms:
        if isinstance(step, Alleles):
            for place in np.flatnonzero(step.is_genotype):
                levels[place] = alleles_of(levels[place])
        elif isinstance(step, Levels):
            values = np.split(step.values, starts_of(step.n_values)[1:-1])
            for place in np.flatnonzero(step.n_values):
                numbers = values[place] / columns.factor[used[place]] + columns.centre[used[place]]
                if columns.discrete[used[place]]:
                    levels[place] = [levels[place][round(rank)] for rank in numbers]
                else:
                    noise = 1e-4 * np.abs(numbers).max()
                    levels[place] = [float(f"{x * (abs(x) > noise):.4g}") for x in numbers]
    return [(columns.name(c), level) for c, own in zip(used, levels, strict=True) for level in own]
