"""Fuzzy k-modes."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from sfumato.columns.decoding import modal_levels
from sfumato.engines.data import Statistics
from sfumato.families.fuzzy import Fuzzy


@dataclass(frozen=True, kw_only=True)
class Modes(Fuzzy):
    """Prototypes hold one level of each nominal column. With weights of 1/2, d counts mismatches.

    Number columns keep their means, as in k-prototypes, unless they are `binary` presence marks.
    """

    binary: bool = False

    kind: ClassVar[str] = "modes"
    saved: ClassVar[dict[str, str]] = Fuzzy.saved | {"presence_only": "binary"}

    def update(self, totals: Statistics) -> Self:
        means, features = super().update(totals).prototypes, self.space.features
        if self.binary:
            return self.at((means > 0.5).astype(means.dtype))
        modes = np.zeros_like(means)
        np.put_along_axis(modes, features.starts[:-1] + modal_levels(features, means), 1, axis=2)
        return self.at(np.where(features.by_feature(features.nominal), modes, means))
