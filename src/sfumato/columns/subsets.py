"""The features and levels of some columns, picked from those of several tables."""

from collections.abc import Sequence

import numpy as np

from sfumato.arrays import Array, starts_of
from sfumato.blocks.features import Features
from sfumato.columns.encoding.vocabulary import Vocabulary

_BY_COLUMN = "nominal", "extent"
_BY_FEATURE = "mean", "variance", "origin", "presence"


def picked_features(parts: Sequence[Features], picks: Array) -> Features:
    """The features of the columns `picks`, which index the concatenated columns of `parts`."""
    starts, entries = _picked([part.starts for part in parts], picks)
    fields = {
        name: np.concatenate([getattr(part, name) for part in parts])[places]
        for names, places in ((_BY_COLUMN, picks), (_BY_FEATURE, entries))
        for name in names
    }
    return Features(starts, **fields)


def picked_levels(parts: Sequence[Vocabulary], picks: Array) -> Vocabulary:
    starts, entries = _picked([part.starts for part in parts], picks)
    return Vocabulary(starts, np.concatenate([part.labels for part in parts])[entries])


def _picked(all_starts: list[Array], picks: Array) -> tuple[Array, Array]:
    """The new offsets of the picked columns, and the old indices of their entries."""
    sizes = np.concatenate(list(map(np.diff, all_starts)))
    starts = starts_of(sizes[picks])
    shifts = starts_of(sizes)[picks] - starts[:-1]
    return starts, np.arange(starts[-1]) + shifts.repeat(sizes[picks])
